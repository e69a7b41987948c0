"""Today's rules, tried on what has come."""

import invoices


def test_it_shows_other_verdicts_and_values_and_changes_nothing(staged, small_batches):
    staged.feed({"id": {}, "name": {"max_length": 3}})
    staged.take("1,ANN", "2,bob", "3,CARL", "4,X", "5,EVE")
    assert staged.project.replay("test").different == 0
    before = list(staged.project.rows()), staged.sql()
    staged.feed({"id": {}, "name": {"pattern": "..+", "case": "upper"}})
    found = staged.project.replay("test", since="30d")
    assert found.replayed == 5 and [(d.row, d.was_valid, d.valid) for d in found.differences] == [
        ("1:3", True, True),
        ("1:4", False, True),
        ("1:5", True, False),
    ]
    assert found.differences[0].values == {"name": ("bob", "BOB")} and "BOB" in staged.cli("replay", "test").out
    assert (list(staged.project.rows()), staged.sql()) == before
    assert staged.project.replay("test", since="0s").replayed == 0


def test_it_says_how_many_rows_are_purged(bay):
    bay.feed()
    bay.take("1,Ann")
    bay.project.purge(older_than="0s")
    assert ((found := bay.project.replay("test")).replayed, found.purged) == (0, 1)


def test_documents_are_replayed_with_their_lines(bay):
    invoices.declare(bay, checks=[])
    bay.take("A,3,1,1", "A,3,2,2", "B,9,1,1", header=invoices.HEADER)
    invoices.declare(bay, checks=[{"name": "adds_up", "expect": "sum(amount) = total", "message": "No"}])
    assert [(each.key, each.valid) for each in bay.project.replay("test").differences] == [("B", False)]
