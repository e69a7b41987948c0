"""What the partner is told."""

import csv

import pytest
from payments import declare, take
from servers.endpoint import Endpoint

pytestmark = pytest.mark.usefixtures("small_batches")


def collected(folder):
    """Takes the replies away, as a partner does."""
    found = []
    for path in sorted(folder.glob("*_reply_*")):
        found.append(list(csv.reader(path.read_text("utf-8-sig").splitlines())))
        path.unlink()
    return found


def test_one_reply_follows_the_delivery_and_one_the_last_open_row(staged):
    staged.sql("CREATE TABLE t (id, name CONSTRAINT ours CHECK (name <> 'bad'), total text, currency)")
    declare(staged, source={"reply": "../out"})
    take(staged, "=1,Ann,1", "2,,2", "3,bad,3", deliver=False)
    assert not (out := staged.folder / "out").exists()
    staged.project.run()
    assert staged.listing("out") == ["f1_reply_TIME.csv"]
    assert collected(out) == [
        [
            ["Line", "Key", "Status", "Error_Detail", "Answer"],
            ["2", "'=1", "COMPLETED", "", ""],
            ["3", "2", "ERROR", "name is empty", ""],
            ["4", "3", "ERROR", "The receiving system did not take this row", ""],
        ]
    ]
    for row, expected in (("1:3", []), ("1:4", [["Status", *["COMPLETED"] * 3]])):
        staged.project.fix(row, {"name": "good"})
        staged.project.run()
        assert [[line[2] for line in reply] for reply in collected(out)] == expected
    assert staged.project.run().exit_status == 0 and collected(out) == []


def test_a_reply_that_no_longer_holds_is_followed_by_another(bay):
    declare(bay, source={"reply": "../out"})
    take(bay, "1,Ann,1", deliver=False)
    change, statuses = bay.project.withdraw(1, reason="wrong"), []
    for step in (lambda: None, lambda: bay.project.undo(change.id)):
        step()
        bay.project.run()
        statuses += [reply[1][2] for reply in collected(bay.folder / "out")]
    assert statuses == ["DISMISSED", "COMPLETED"]


def test_a_reply_in_the_inbox_is_no_arrival(bay):
    declare(bay, source={"reply": "."})
    take(bay, "1,Ann,1")
    bay.project.run()
    assert (bay.listing("in"), len(bay.project.files())) == (["f1_reply_TIME.csv"], 1)


def test_a_reply_over_sftp_has_the_targets_answer(bay, openssh, stack):
    api = stack.enter_context(Endpoint(lambda request: (200, '{"number": "B-7"}')))
    source = openssh.source(bay.folder / "in") | {"reply": "../out"}
    declare(bay, source=source, target={"url": api.url, "answer": "number"})
    take(bay, "1,Ann,1")
    assert [reply[1] for reply in collected(bay.folder / "out")] == [["2", "1", "COMPLETED", "", "B-7"]]


def test_a_reply_that_cannot_be_written_is_written_later(bay):
    declare(bay, source={"reply": "../out"})
    (out := bay.folder / "out").write_text("in the way")
    assert "source.reply" in take(bay, "1,Ann,1").troubles[0].message
    out.unlink()
    assert bay.project.run().exit_status == 0 and len(collected(out)) == 1
