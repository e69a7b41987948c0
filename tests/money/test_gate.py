"""Which files wait at the gate, and what waiting means."""

import io

import pytest
from bay import TABLE, at_step, interrupted_at
from payments import HEADER, declare, paid, take

from loadbay.errors import Conflict, UsageError


def test_a_complete_file_waits_while_a_row_is_open_and_then_goes_by_itself(staged):
    declare(staged, gate={"complete": True})
    report = take(staged, "1,Ann,1", "2,,2", "3,,3")
    assert (report.exit_status, paid(staged)) == (3, {}) and "2 rows are open" in report.files[0].gate
    with pytest.raises(UsageError, match="no approval ends"):
        staged.project.approve(1, reason="hurry")
    staged.project.fix("1:3", {"name": "Bob"})
    assert paid(staged) == {} and staged.project.status()[0].at_gate == 1
    staged.project.dismiss(["1:4"], reason="void")
    assert paid(staged) == {"1": "1.00", "2": "2.00"} and staged.project.file(1).gate is None


def test_an_undo_brings_a_file_back_to_the_gate(bay):
    declare(bay, gate={"complete": True})
    take(bay, "1,Ann,1", "2,,2")
    bay.project.undo(bay.project.fix("1:3", {"name": "Bob"}).id)
    assert paid(bay) == {} and bay.project.file(1).gate


@pytest.mark.both_stages
def test_a_file_waits_for_a_person_who_gives_a_reason(staged):
    declare(staged, gate={"approve": True})
    assert (take(staged, "1,Ann,1", "2,,2").exit_status, paid(staged)) == (3, {})
    assert staged.cli("approve", 1).status == 2
    assert "would pass" in staged.cli("approve", 1, "--reason", "seen", "--dry-run").out and paid(staged) == {}
    assert staged.cli("approve", "f1.csv", "--reason", "seen").status == 0 and paid(staged) == {"1": "1.00"}
    assert [(line.action, line.file, line.reason) for line in staged.project.changes()] == [
        ("approve", "f1.csv", "seen")
    ]


@pytest.mark.parametrize(
    ("gate", "sizes", "waiting"),
    [({"min_rows": 2}, [2, 1, 0], [2, 3]), ({"max_shrink_percent": 50}, [4, 1, 1, 2, 1], [2, 3])],
)
def test_a_small_file_waits_and_sets_no_standard(bay, gate, sizes, waiting):
    declare(bay, gate=gate)
    for file, size in enumerate(sizes, 1):
        take(bay, *(f"{file}-{n},Ann,1" for n in range(size)))
    assert [file.id for file in bay.project.files_at_gate()] == waiting
    assert len(paid(bay)) == sum(size for file, size in enumerate(sizes, 1) if file not in waiting)


@pytest.mark.parametrize("policy", ["reject", "repair", "replace"])
def test_a_file_with_a_shared_key_waits_behind_and_goes_after_a_withdrawal(staged, policy):
    declare(staged, gate={"min_rows": 2}, on_duplicate=policy)
    take(staged, "1,Ann,1")
    assert "loadbay withdraw 1" in take(staged, "1,Ann,5", "2,Bob,2").files[0].gate
    take(staged, "3,Cy,3", "4,Di,4")
    assert paid(staged) == {"3": "3.00", "4": "4.00"}
    staged.project.withdraw(1, reason="cut short")
    assert paid(staged) == {"1": "5.00", "2": "2.00", "3": "3.00", "4": "4.00"}
    assert staged.project.files_at_gate() == []


@pytest.mark.parametrize("policy", ["repair", "replace"])
def test_a_waiting_file_supersedes_nothing_until_it_passes(staged, policy):
    declare(staged, gate={"min_rows": 2}, on_duplicate=policy)
    take(staged, "1,,1", "2,Bob,2")
    take(staged, "1,Ann,5")
    assert staged.row("1:2").status == "ERROR"
    staged.project.approve(2, reason="a correction")
    assert (staged.row("1:2").status, paid(staged)) == ("SUPERSEDED", {"1": "5.00", "2": "2.00"})


@pytest.mark.parametrize(("policy", "key"), [("reject", "id"), ("repair", "id"), ("replace", "id"), ("reject", None)])
@pytest.mark.parametrize(("wrong", "old", "new"), [("2,,2", "2,,2", "2,Bob,2"), (",Bob,2", ",Bob,2", "2,Bob,2")])
def test_a_corrected_error_file_mends_its_own_rows(bay, policy, key, wrong, old, new):
    settings = {"on_duplicate": policy} if key else {}
    declare(bay, gate={"complete": True, "min_rows": 2}, key=key, fields={"id": {"required": True}}, **settings)
    take(bay, "1,Ann,1", wrong)
    (errors,) = (bay.folder / "error").glob("*_error_*")
    bay.drop(errors.name, errors.read_bytes().replace(old.encode(), new.encode(), 1))
    assert bay.project.run().exit_status == 0
    assert paid(bay) == {"1": "1.00", "2": "2.00"} and bay.project.verify() == []


def return_error_file(bay, old, new):
    (errors,) = (bay.folder / "error").glob("f1_error_*")
    bay.drop(errors.name, errors.read_bytes().replace(old.encode(), new.encode(), 1))
    return bay.project.import_files().files[-1]


@pytest.mark.parametrize("key", ["id", None])
def test_the_error_file_of_a_withdrawn_file_does_not_go_alone(bay, key):
    declare(bay, gate={"complete": True}, key=key)
    take(bay, "1,Ann,1", "2,,2")
    bay.project.withdraw(1, reason="wrong")
    assert return_error_file(bay, "2,,2", "2,Bob,2").rows == {"REJECTED": 1}
    with pytest.raises(UsageError, match="no row of it goes alone"):
        bay.project.accept("2:2", reason="hurry", holder="1:3")
    assert paid(bay) == {}


def test_withdrawing_a_returned_file_takes_back_its_edits(bay):
    declare(bay, gate={"complete": True})
    take(bay, "1,Ann,1", "2,,2")
    return_error_file(bay, "2,,2", "2,Bob,2")
    bay.project.withdraw(2, reason="wrong")
    assert paid(bay) == {} and bay.project.file(1).reasons == ["incomplete"] and bay.row("1:3").edits == {}


@pytest.mark.parametrize("is_paid", [True, False])
def test_a_row_whose_key_both_sides_have_corrected_is_not_paid_twice(bay, is_paid):
    declare(bay, gate={"complete": True})
    take(bay, "1,Ann,1", "1,Bob,500")
    bay.project.fix("1:3", {"id": "2"})
    assert not is_paid or paid(bay)
    assert return_error_file(bay, "1,Bob", "3,Bob").rows == {"REJECTED": 1} and "3" not in paid(bay)
    bay.project.withdraw(2, reason="done already")
    assert paid(bay) == {"1": "1.00", "2": "500.00"}


def test_a_preview_tells_of_the_gate(bay):
    declare(bay, gate={"min_rows": 2})
    report = bay.project.upload("test", "a.csv", io.BytesIO(f"{HEADER}\n1,Ann,1,\n".encode()), dry_run=True)
    assert report.exit_status == 3 and "gate.min_rows" in report.files[0].gate


def test_a_check_ends_as_the_run_would(bay):
    declare(bay, gate={"min_rows": 2})
    for lines, status in {"1,Ann,1,\n": 3, "1,Ann,1,\n2,Bob,2,\n": 0}.items():
        assert bay.cli("check", "test", bay.drop("a.csv", f"{HEADER}\n{lines}", "samples")).status == status


@pytest.mark.parametrize("which", [{"rows": ["1:2", "1:3", "1:4", "1:5"]}, {"file": 1, "status": "ERROR,READY"}])
def test_a_long_dismissal_lets_none_of_its_rows_through_the_gate(bay, monkeypatch, which):
    monkeypatch.setattr("loadbay.clearing.changeset.PAGE", 1)
    declare(bay, gate={"complete": True})
    take(bay, "1,,1", "2,Bob,2", "3,,3", "4,Di,4")
    monkeypatch.setattr("loadbay.job.crash_points", [lambda step: step == "change recorded" and paid(bay)])
    bay.project.dismiss(**which, reason="void")
    assert paid(bay) == {} and bay.project.file(1).rows == {"DISMISSED": 4}


def test_a_long_dismissal_takes_a_row_that_was_fixed_meanwhile(bay, monkeypatch):
    monkeypatch.setattr("loadbay.clearing.changeset.PAGE", 1)
    declare(bay, gate={"complete": True})
    take(bay, "1,Ann,1", "2,,2")
    with at_step("change recorded", lambda: (bay.project.fix("1:3", {"name": "Bob"}), paid(bay))):
        bay.project.dismiss(file=1, status="ERROR,READY", reason="void")
    assert paid(bay) == {} and bay.project.file(1).rows == {"DISMISSED": 2}


def test_a_long_dismissal_leaves_the_rows_that_it_reopens(bay, monkeypatch):
    monkeypatch.setattr("loadbay.clearing.changeset.PAGE", 1)
    bay.feed(on_duplicate="replace")
    bay.take("1,", "2,", deliver=False)
    bay.take("1,Ann", "2,Bob", deliver=False)
    bay.project.dismiss(feed="test", status="ERROR,READY", release_key=True, reason="void")
    assert [file.rows for file in map(bay.project.file, (1, 2))] == [{"ERROR": 2}, {"DISMISSED": 2}]


@pytest.mark.both_stages
@pytest.mark.parametrize(("line", "status"), [("2,Bo,2", 3), ("3,Cy,3", 0)])
def test_a_check_tells_of_a_file_that_would_wait_behind_another(staged, line, status):
    declare(staged, gate={"complete": True}, on_duplicate="replace")
    take(staged, "1,,1", "2,Bob,2")
    sample = staged.drop("a.csv", f"{HEADER}\n{line},\n", "samples")
    checked, preview = staged.cli("check", "test", sample), staged.project.check("test", sample)
    report = take(staged, line)
    assert (checked.status, preview.file.gate) == (status, report.files[0].gate) and report.exit_status == status


def test_a_check_tells_which_waiting_file_an_error_file_would_mend(bay):
    declare(bay, gate={"complete": True})
    take(bay, "1,,1", "2,Bob,2")
    (errors,) = bay.folder.glob("error/*_error_*")
    file = bay.project.check("test", bay.drop("a.csv", errors.read_text().replace("1,,1", "1,Ann,1"), "samples")).file
    assert (file.part_of, file.gate) == (1, None)


def stricter_retry(bay, monkeypatch):
    """The first page clears the only open row, and the last breaks the new rule."""
    monkeypatch.setattr("loadbay.clearing.changeset.PAGE", 2)
    target = TABLE | {"transaction": "file"}
    declare(bay, target=target, checks=[{"name": "large", "expect": "total > 1"}])
    take(bay, "1,Ann,1", "2,Bob,2", "3,Cy,3", "4,Di,4", "5,Ed,500")
    declare(bay, target=target, checks=[{"name": "small", "expect": "total < 100"}])
    return lambda: bay.project.retry(file=1, status="ERROR,READY")


@pytest.mark.both_stages
def test_a_bulk_change_keeps_the_gate_shut_until_its_last_page(staged, monkeypatch):
    retry = stricter_retry(staged, monkeypatch)
    monkeypatch.setattr("loadbay.job.crash_points", [lambda step: step == "change recorded" and paid(staged)])
    retry()
    assert paid(staged) == {} and staged.project.file(1).reasons == ["incomplete"]


def test_an_interrupted_bulk_change_keeps_it_shut_until_it_is_made_again(bay, monkeypatch):
    retry = stricter_retry(bay, monkeypatch)
    with interrupted_at("change recorded"):
        retry()
    assert paid(bay) == {} and bay.project.file(1).reasons == ["changing"]
    retry()
    bay.project.dismiss(["1:6"], reason="too large")
    assert list(paid(bay)) == ["1", "2", "3", "4"]


def test_an_approval_shows_the_amounts_and_every_edit_and_is_bound_to_them(staged):
    declare(staged, gate={"approve": True})
    take(staged, "1,,10", "2,Bob,2,USD", "3,,3")
    staged.project.acting_as("ann").fix("1:2", {"name": "Ann"})
    bob = staged.project.acting_as("bob")
    seen = bob.approve(1, reason="seen", dry_run=True)
    assert [(t.currency, t.status, t.amount) for t in seen.totals] == [
        ("EUR", "READY", "10.00"),
        ("EUR", "ERROR", "3.00"),
        ("USD", "READY", "2.00"),
    ]
    assert [(row.row, row.edits, row.editors) for row in seen.details] == [("1:2", {"name": ("", "Ann")}, ["ann"])]
    staged.project.acting_as("ann").fix("1:2", {"total": "50010"})
    with pytest.raises(Conflict):
        bob.approve(1, reason="seen", versions=seen.versions)
    assert paid(staged) == {} and "50,010.00 EUR" in staged.cli("approve", 1, "--reason", "x", "--dry-run").out
    bob.approve(1, reason="seen", versions=bob.approve(1, reason="seen", dry_run=True).versions)
    assert paid(staged) == {"1": "50010.00", "2": "2.00"}


@pytest.mark.parametrize("way", ["fix", "error file", "reopen"])
@pytest.mark.parametrize(
    ("gate", "expected_reason"), [({"min_rows": 9}, "few_rows"), ({"approve": True}, "incomplete")]
)
def test_a_change_in_a_file_that_still_waits_ends_its_approval(bay, way, gate, expected_reason):
    declare(bay, gate=gate | {"complete": True})
    take(bay, "1,Ann,1", "2,,2", "3,Cy,3")
    bay.project.dismiss(["1:4"], reason="void")
    bay.project.approve(1, reason="seen")
    if way == "reopen":
        bay.project.reopen(["1:4"])
        bay.project.dismiss(["1:3"], reason="void")
    elif way == "fix":
        change = bay.project.fix("1:3", {"name": "Bob", "total": "4456"})
        assert change.awaiting or "lost its approval" in change.notes[0]
    else:
        return_error_file(bay, "2,,2", "2,Bob,4456")
    assert paid(bay) == {}
    assert bay.project.file(1).reasons == [expected_reason]
    bay.project.approve(1, reason="seen again")
    assert len(paid(bay)) == 2
