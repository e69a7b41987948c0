import pytest

pytestmark = pytest.mark.usefixtures("small_batches")


def listed(bay):
    return " ".join(status[:3] for status in bay.statuses().values())


def test_reject_keeps_the_first_row_valid_or_not(staged):
    staged.feed()
    staged.take("1,", "2,Bob", "1,Ann", ",Cy", ",Di")
    staged.take("2,", "3,Cy")
    assert listed(staged) == "ERR COM REJ ERR ERR REJ COM"
    assert staged.row("2:2").error_detail == "2 is held by f1.csv line 3; name is empty"


def test_repair_takes_a_whole_file_again(staged):
    staged.feed(on_duplicate="repair")
    staged.take("1,", "2,Bob", "3,Cy", "4,")
    staged.take("Ann,1", "Bob,2", "Cyrus,3", ",4", header="NAME,id")
    assert listed(staged) == "SUP COM COM ERR COM SUP REJ SUP"


def test_replace_lets_the_last_valid_row_win(staged):
    staged.feed(on_duplicate="replace")
    staged.take("1,Ann", "2,", "1,Anne", "1,", "3,Cy", deliver=False)
    staged.take("2,Bob", "3,Cyrus")
    assert listed(staged) == "SUP SUP COM ERR COM COM COM"
    assert staged.sql() == [("1", "Anne"), ("2", "Bob"), ("3", "Cyrus")]


@pytest.mark.parametrize(("policy", "winners"), [("reject", range(5)), ("replace", range(15, 20))])
def test_a_key_is_known_throughout_a_file_of_several_sweeps(staged, set_limits, policy, winners):
    set_limits(max_lines_per_sweep=6)
    staged.feed(on_duplicate=policy)
    staged.take(*(f"{at % 5},row {at}" for at in range(20)))
    assert sorted(staged.sql()) == [(str(at % 5), f"row {at}") for at in winners]


def test_a_corrected_old_row_never_overwrites_newer_data(staged):
    staged.feed(on_duplicate="replace")
    staged.take(",Old", "2,", "2,Bob")
    staged.take("1,New")
    staged.project.fix("1:2", {"id": "1"})
    staged.project.fix("1:3", {"name": "Old"})
    staged.project.deliver()
    assert (listed(staged), staged.sql()) == ("SUP SUP COM COM", [("1", "New"), ("2", "Bob")])


def test_checking_the_backlog_again_supersedes_none_of_it(staged):
    staged.feed(on_duplicate="replace")
    staged.take("1,Ann", deliver=False)
    staged.take("1,Anne", deliver=False)
    staged.feed({"id": {}, "name": {"case": "upper"}}, on_duplicate="replace")
    staged.project.retry(status="READY")
    assert listed(staged) == "REA REA"


def test_keys_compare_by_value_and_by_parts(staged):
    staged.feed({"id": {"type": "integer"}, "name": {}, "more": {}}, key=["id", "name", "more"], target=None)
    staged.take("7,a|b,c", "7,a,b|c", "007,a,b|c", f"8,{'x' * 9000},c", f"8,{'x' * 9000},c", header="id,name,more")
    assert listed(staged) == "REA REA REJ REA REJ"
    assert list(staged.statuses(key="07|a|b|c")) == ["1:3", "1:4"]


@pytest.mark.parametrize(
    ("before", "after"),
    [({}, {"key": "name"}), ({"on_duplicate": "replace"}, {}), ({}, {"fields": {"id": {"case": "upper"}}})],
)
def test_a_change_that_the_stage_cannot_follow_is_refused(staged, before, after):
    staged.feed(**before)
    staged.take("1,Ann")
    staged.feed(**after)
    report = staged.take("2,Bob")
    assert report.exit_status == 2 and "cannot follow" in report.troubles[0].message
    assert staged.listing("in") == ["f2.csv"]


def test_a_dry_run_knows_the_stages_keys_and_changes_nothing(staged):
    staged.feed()
    staged.take("1,Ann")
    check = staged.cli("check", "test", staged.drop("a.csv", "id,name\n1,Ann\n2,Bob\n3,\n"), "--format", "jsonl")
    assert (check.status, [row["status"] for row in check.json()]) == (3, ["REJECTED", "READY", "ERROR"])
    assert (len(staged.project.files()), staged.listing("in")) == (1, ["a.csv"])


def test_adopted_keys_are_rejected_and_never_sent(staged):
    staged.feed()
    assert staged.cli("adopt", "test", staged.drop("old.csv", "id\n1\n2\n", "before")).status == 0
    staged.take("2,Bob", "3,Cy")
    assert (listed(staged), staged.sql()) == ("COM COM REJ COM", [("3", "Cy")])


def test_an_adoption_is_whole_and_can_be_withdrawn(staged):
    staged.feed()
    assert "nothing was adopted" in staged.cli("adopt", "test", staged.drop("a.csv", "id,x\n1,a\n,b\n", "before")).out
    staged.cli("adopt", "test", staged.drop("b.csv", "id\n1\n", "before"))
    staged.project.withdraw("b.csv", reason="the wrong list")
    staged.take("1,Ann")
    assert staged.sql() == [("1", "Ann")]
