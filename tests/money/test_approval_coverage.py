"""Under `gate.approve`, a row is delivered only with values that an approver saw as deliverable."""

import io
import random
from contextlib import suppress

import formats
import invoices
import pytest
from bay import TABLE, interrupted_at
from payments import declare, paid, take
from returning import error_file, give_back
from support import IS_THOROUGH

from loadbay.errors import Conflict, UsageError

APPROVE = {"approve": True}
SNAPSHOT_SETTINGS = {"on_duplicate": "replace", "snapshot": {}, "target": TABLE | {"on_delete": "delete"}}


def approve_file(harness, file_id=1, approver="bob"):
    return harness.project.acting_as(approver).approve(file_id, reason="seen")


def get_waiting_ids(harness):
    return [approval.row.id for approval in harness.project.approvals()]


def create_refusing_table(harness):
    harness.sql("CREATE TABLE t (id text PRIMARY KEY, name text, total text, currency text)")
    harness.sql(
        "CREATE TRIGGER refuse BEFORE INSERT ON t WHEN new.name = 'refused' BEGIN SELECT RAISE(ABORT, 'no'); END"
    )


@pytest.mark.both_stages
def test_reopened_row_waits(staged):
    declare(staged, gate=APPROVE)
    take(staged, "1,Ann,100", "2,Bob,90000")
    staged.project.dismiss(["1:3"], reason="suspicious")
    approve_file(staged)
    change = staged.project.reopen(["1:3"])
    assert change.awaiting == 1
    assert get_waiting_ids(staged) == ["1:3"]
    assert "total=90000.00" in staged.cli("approvals").out
    assert staged.cli("approvals", "--format", "jsonl").json()[0]["row"]["id"] == "1:3"
    assert paid(staged) == {"1": "100.00"}
    assert staged.cli("approve", "1:3").status == 0
    assert paid(staged) == {"1": "100.00", "2": "90000.00"}


def apply_fix(harness):
    harness.project.fix("1:3", {"name": "Bob", "total": "77777"})


def apply_bulk_fix(harness):
    harness.project.fix_all("name", "Bob", feed="test")


def apply_mend(harness):
    harness.project.mend("name", "copy", "id", feed="test")


def apply_sheet(harness):
    sheet = io.BytesIO()
    harness.project.write_sheet(sheet, "csv", feed="test")
    corrected_sheet = sheet.getvalue().replace(b",2,,20", b",2,Bob,20")
    harness.project.fix_from_sheet("test", "sheet.csv", io.BytesIO(corrected_sheet))


def apply_relaxed_rules(harness):
    declare(harness, gate=APPROVE, fields={"name": {}})
    harness.project.retry(feed="test")


def apply_error_file(harness):
    give_back(harness, error_file(harness), "2,,20", "2,Bob,77777")


def apply_accepted_record(harness):
    harness.project.dismiss(["1:3"], reason="void")
    assert give_back(harness, error_file(harness), "2,,20", "2,Bob,77777") == ["REJECTED"]
    harness.project.accept("2:2", reason="confirmed")


def apply_undo(harness):
    apply_fix(harness)
    harness.project.approve("1:3")
    approval = harness.project.change_log(last=1)[0]
    harness.project.undo(approval.id)


@pytest.mark.parametrize(
    "make_valid",
    [
        apply_fix,
        apply_bulk_fix,
        apply_mend,
        apply_sheet,
        apply_relaxed_rules,
        apply_error_file,
        apply_accepted_record,
        apply_undo,
    ],
)
def test_open_row_waits_once_valid(bay, make_valid):
    declare(bay, gate=APPROVE)
    take(bay, "1,Ann,100", "2,,20")
    approve_file(bay)
    make_valid(bay)
    assert get_waiting_ids(bay) == ["1:3"]
    assert paid(bay) == {"1": "100.00"}
    bay.project.retry(["1:3"])
    assert paid(bay) == {"1": "100.00"}
    approve_file(bay)
    assert list(paid(bay)) == ["1", "2"]
    assert bay.project.verify() == []


def test_rejected_rows_wait_after_withdrawal(staged):
    declare(staged, gate=APPROVE)
    take(staged, "1,Ann,1", "2,Bob,2")
    take(staged, "1,Ann,1100", "2,Bob,2200", "3,Cy,33")
    approve_file(staged, 2)
    staged.project.withdraw(1, reason="sent again")
    assert get_waiting_ids(staged) == ["2:2", "2:3"]
    assert paid(staged) == {"3": "33.00"}
    preview = staged.project.approve(2, reason="seen", dry_run=True)
    assert preview.rows == {"READY": 2, "COMPLETED": 1}
    assert [(total.status, total.amount) for total in preview.totals] == [("READY", "3300.00"), ("COMPLETED", "33.00")]
    assert paid(staged) == {"3": "33.00"}
    staged.project.approve(2, reason="seen", versions=preview.versions)
    assert paid(staged) == {"1": "1100.00", "2": "2200.00", "3": "33.00"}


def test_reinstated_row_waits(bay):
    declare(bay, gate=APPROVE, on_duplicate="replace")
    take(bay, "1,Ann,90000", "1,Ann,1", "2,Bob,2")
    approve_file(bay)
    bay.project.dismiss(["1:3"], reason="void", release_key=True)
    assert get_waiting_ids(bay) == ["1:2"]
    assert paid(bay) == {"2": "2.00"}


def test_waiting_row_displaces_nothing(bay):
    declare(bay, gate=APPROVE, on_duplicate="replace")
    take(bay, "1,Ann,1", "1,,90000")
    approve_file(bay)
    bay.project.fix("1:3", {"name": "Ann"})
    assert paid(bay) == {"1": "1.00"}
    bay.project.approve("1:3")
    assert paid(bay) == {"1": "90000.00"}


def test_accepted_duplicate_waits(bay):
    declare(bay, gate=APPROVE)
    take(bay, "1,Ann,1", "1,Ann,90000")
    approve_file(bay)
    bay.project.accept("1:3", reason="the later one counts")
    assert bay.statuses() == {"1:2": "READY", "1:3": "ERROR"}
    approve_file(bay)
    assert paid(bay) == {"1": "90000.00"}
    assert bay.project.verify() == []


def test_lookup_match_waits(bay):
    lookup_file = bay.folder / "people.csv"
    lookup_file.write_text("Name\nAnn\n")
    declare(bay, gate=APPROVE, fields={"name": {"lookup": "people"}}, lookups={"people": {"file": "people.csv"}})
    take(bay, "1,Ann,1", "2,Bob,2")
    approve_file(bay)
    lookup_file.write_text("Name\nAnn\nBob\n")
    bay.project.run()
    assert get_waiting_ids(bay) == ["1:3"]
    assert paid(bay) == {"1": "1.00"}


def test_remembered_fix_waits_only_after_approval(bay):
    declare(bay, gate=APPROVE)
    take(bay, "1,Ann,ten", "2,Bob,ten")
    approve_file(bay)
    bay.project.fix("1:2", {"total": "10"}, remember=True)
    take(bay, "3,Cy,ten")
    approve_file(bay, 2)
    assert get_waiting_ids(bay) == ["1:2", "1:3"]
    assert paid(bay) == {"3": "10.00"}


@pytest.mark.parametrize(
    ("edited_fields", "expected_waiting"),
    [
        pytest.param({"fee": {"value": "total * 2"}}, ["1:2", "1:3"], id="new field"),
        pytest.param({"id": {"strip": "-"}}, ["1:2"], id="key"),
    ],
)
def test_automatic_recheck_waits(bay, edited_fields, expected_waiting):
    declare(bay, gate=APPROVE)
    take(bay, "A-1,Ann,1", "B2,Bob,2")
    approve_file(bay)
    declare(bay, gate=APPROVE, fields=edited_fields)
    assert len(paid(bay)) == 2 - len(expected_waiting)
    assert get_waiting_ids(bay) == expected_waiting
    approve_file(bay)
    assert len(paid(bay)) == 2


def test_approval_excludes_values_from_edited_rules(bay):
    declare(bay, gate=APPROVE)
    take(bay, "1,,1")
    approve_file(bay)
    bay.project.fix("1:2", {"name": "Ann"})
    declare(bay, gate=APPROVE, fields={"currency": {"default": "USD"}})
    assert bay.project.approve("1:2").awaiting == 1
    assert paid(bay) == {}
    bay.project.approve("1:2")
    assert paid(bay) == {"1": "1.00"}


@pytest.mark.parametrize("transaction", ["batch", "file"])
def test_refused_row_stays_covered(staged, transaction):
    create_refusing_table(staged)
    declare(staged, gate=APPROVE, target=TABLE | {"transaction": transaction})
    take(staged, "1,refused,1", "2,refused,2")
    approve_file(staged)
    assert paid(staged) == {}
    staged.sql("DROP TRIGGER refuse")
    staged.project.retry(["1:2"])
    staged.project.fix("1:3", {"total": "77777"})
    assert get_waiting_ids(staged) == ["1:3"]
    staged.project.dismiss(["1:3"], reason="void")
    assert paid(staged) == {"1": "1.00"}


def test_undo_restores_coverage(bay):
    declare(bay, gate=APPROVE)
    take(bay, "1,,1", "2,Bob,2", "3,Cy,3")
    bay.project.fix("1:2", {"name": "Ann"})
    approve_file(bay)
    bay.project.undo(bay.project.fix("1:2", {"total": "77777"}).id)
    bay.project.undo(bay.project.dismiss(["1:3"], reason="mistake").id)
    bay.project.undo(bay.project.withdraw(1, reason="mistake").id)
    assert paid(bay) == {"1": "1.00", "2": "2.00", "3": "3.00"}


def test_undone_withdrawal_needs_approval(bay):
    declare(bay, gate=APPROVE)
    take(bay, "1,Ann,1")
    bay.project.undo(bay.project.withdraw(1, reason="mistake").id)
    assert paid(bay) == {}
    assert get_waiting_ids(bay) == []
    approve_file(bay)
    assert paid(bay) == {"1": "1.00"}


def test_split_records_wait(bay):
    declare(bay, gate=APPROVE)
    take(bay, "1,Ann,1", "2,Bob,2,EUR3,Cy,3,EUR")
    approve_file(bay)
    bay.project.fix("1:3", raw="2,Bob,2,EUR\n3,Cy,3,EUR")
    assert get_waiting_ids(bay) == ["1:3", "1:4"]
    assert paid(bay) == {"1": "1.00"}
    approve_file(bay)
    assert len(paid(bay)) == 3


def test_document_with_repaired_line_waits(bay):
    invoices.declare(bay, gate=APPROVE)
    bay.take("Z,1,1,1", "Y,1,1,1", "A,3,1,1", "A,3,2,2,x", "B,5,1,5", header=invoices.HEADER)
    approve_file(bay)
    bay.project.fix("1:5", raw="A,3,2,2")
    assert "1:4" in get_waiting_ids(bay)
    bay.project.deliver()
    assert "A" not in dict(bay.sql())
    approve_file(bay)
    bay.project.deliver()
    assert bay.sql() == [("A", "3"), ("B", "5"), ("Y", "1"), ("Z", "1")]
    assert len(bay.sql("SELECT * FROM l")) == 5


def test_freed_snapshot_delete_waits(bay):
    declare(bay, gate=APPROVE, **SNAPSHOT_SETTINGS)
    take(bay, "1,Ann,1", "2,Bob,2")
    approve_file(bay)
    assert len(paid(bay)) == 2
    take(bay, "1,Ann,1", ",Cy,3")
    approve_file(bay, 2)
    bay.project.dismiss(["2:3"], reason="void")
    assert get_waiting_ids(bay) == ["2:4"]
    assert list(paid(bay)) == ["1", "2"]
    approve_file(bay, 2)
    assert list(paid(bay)) == ["1"]


@pytest.mark.both_stages
def test_delete_appended_by_reimport_waits(staged):
    declare(staged, gate=APPROVE, limits={"max_errors": 0}, **SNAPSHOT_SETTINGS)
    take(staged, "1,Ann,1", "2,Bob,2", "3,,3")
    take(staged, "1,Ann,1")
    approve_file(staged, 2)
    assert paid(staged) == {"1": "1.00"}
    declare(staged, gate=APPROVE, **SNAPSHOT_SETTINGS)
    staged.project.reimport(1)
    assert staged.project.file(1).reasons == ["every_file"]
    assert get_waiting_ids(staged) == ["2:3"]
    approve_file(staged)
    approve_file(staged, 2)
    assert paid(staged) == {"1": "1.00"}
    assert staged.row("2:3").status == "COMPLETED"


@pytest.mark.parametrize("action", ["fix", "reopen"])
def test_four_eyes_exclude_editor(bay, action):
    declare(bay, gate=APPROVE, four_eyes=True)
    take(bay, "1,Ann,1", "2,,2", "3,Cy,3")
    bay.project.dismiss(["1:4"], reason="void")
    approve_file(bay)
    editor = bay.project.acting_as("ann")
    if action == "fix":
        editor.fix("1:3", {"name": "Bob"})
    else:
        editor.reopen(["1:4"])
    (approval,) = bay.project.approvals()
    assert approval.editors == ["ann"]
    with pytest.raises(UsageError, match="someone else"):
        editor.approve(approval.row.id)
    with pytest.raises(UsageError, match="someone else"):
        approve_file(bay, approver="Ann")
    assert len(paid(bay)) == 1
    approve_file(bay)
    assert len(paid(bay)) == 2


def test_file_approval_skips_guarded_and_own_edits(bay):
    declare(bay, gate=APPROVE, four_eyes=True)
    take(bay, "1,,1", "2,,2", "3,,3")
    approve_file(bay)
    bay.project.acting_as("ann").fix("1:2", {"name": "Ann"})
    bay.project.acting_as("ann").fix("1:3", {"name": "Bob", "total": "77777"})
    bay.project.acting_as("bob").fix("1:4", {"name": "Cy"})
    assert sum(approve_file(bay).skipped.values()) == 1
    assert paid(bay) == {"1": "1.00"}
    bay.project.acting_as("bob").approve("1:3")
    assert paid(bay) == {"1": "1.00", "2": "77777.00"}


def test_repeated_approval_is_bound_to_preview(bay):
    declare(bay, gate=APPROVE)
    take(bay, "1,,1")
    approve_file(bay)
    bay.project.fix("1:2", {"name": "Ann"})
    preview = bay.project.approve(1, reason="seen", dry_run=True)
    bay.project.fix("1:2", {"total": "77777"})
    with pytest.raises(Conflict):
        bay.project.approve(1, reason="seen", versions=preview.versions)
    assert paid(bay) == {}


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({}, id="batch"),
        pytest.param({"target": TABLE | {"transaction": "file"}}, id="whole file"),
        pytest.param(SNAPSHOT_SETTINGS, id="snapshot"),
    ],
)
def test_setting_enabled_later_holds_staged_files(bay, settings):
    declare(bay, **settings)
    take(bay, "1,Ann,1", deliver=False)
    take(bay, "1,Ann,1" if "snapshot" in settings else "3,Cy,3", "2,Bob,2", deliver=False)
    declare(bay, gate=APPROVE, **settings)
    assert bay.project.deliver().exit_status == 3
    assert [file.id for file in bay.project.files_at_gate()] == [1, 2]
    approve_file(bay)
    assert paid(bay) == {"1": "1.00"}


def test_planner_excludes_unapproved_file_from_group(bay):
    declare(bay, gate={"min_rows": 2})
    take(bay, "1,Ann,1", deliver=False)
    take(bay, "2,Bob,2", "3,Cy,3", deliver=False)
    approve_file(bay)
    declare(bay, gate=APPROVE)
    assert paid(bay) == {"1": "1.00"}
    assert bay.project.file(2).needs_approval


def test_planner_holds_row_edited_while_setting_was_off(bay):
    declare(bay, gate=APPROVE)
    take(bay, "1,,1")
    bay.project.fix("1:2", {"name": "Ann"})
    approve_file(bay)
    declare(bay)
    bay.project.fix("1:2", {"total": "77777"})
    declare(bay, gate=APPROVE)
    assert paid(bay) == {}
    approve_file(bay)
    assert paid(bay) == {"1": "77777.00"}


def test_planner_holds_unapproved_repeat(bay):
    (bay.folder / "approval_receiver.py").write_text(
        "from pathlib import Path\n"
        "def receive(row):\n"
        "    with Path(__file__).with_name('received.txt').open('a') as output:\n"
        "        output.write(row['id'])\n"
    )
    target = {"call": "approval_receiver:receive"}
    declare(bay, target=target)
    with interrupted_at("send recorded"):
        take(bay, "1,Ann,1")
    declare(bay, gate=APPROVE, target=target)
    bay.project.deliver()
    assert not (bay.folder / "received.txt").exists()
    approve_file(bay)
    bay.project.deliver()
    assert (bay.folder / "received.txt").read_text() == "1"


@pytest.mark.both_stages
def test_upgrade_covers_only_ready_rows(staged):
    formats.restore_stage(staged, "3-approved")
    staged.project.undo(staged.project.dismiss(["2:2"], reason="mistake").id)
    staged.project.retry(["2:6"])
    staged.project.fix("2:3", {"name": "Di"})
    staged.project.reopen(["2:5"])
    staged.project.deliver()
    assert get_waiting_ids(staged) == ["2:3", "2:5"]
    assert staged.sql("SELECT id FROM payments ORDER BY id") == [("1",), ("3",), ("7",), ("8",)]


def test_approval_adds_no_row_overrides(bay):
    declare(bay, gate=APPROVE)
    take(bay, *(f"{number},Ann,1" for number in range(2000)))
    approve_file(bay)
    assert len(paid(bay)) == 2000
    assert bay.sql("SELECT count(*) FROM loadbay_row", database=".loadbay/stage.db") == [(0,)]


@pytest.mark.parametrize("policy", ["reject", "repair", "replace"])
@pytest.mark.parametrize("seed", range(20 if IS_THOROUGH else 1))
def test_random_history_delivers_only_approved_values(bay, policy, seed):
    generator = random.Random(f"{policy} {seed}")
    declare(bay, gate=APPROVE, on_duplicate=policy)
    project = bay.project
    approved_totals = {}

    def add_file():
        lines = [f"{generator.randrange(6)},{generator.choice(['Ann', 'Ann', ''])},{generator.randrange(999)}"]
        lines += [f"{generator.randrange(6)},Bob,{generator.randrange(999)}" for _ in range(2)]
        take(bay, *lines, deliver=False)

    def approve(file_or_row, **filters):
        seen_rows = {row.id: row for row in project.rows(**filters)}
        waiting_ids = get_waiting_ids(bay)
        project.approve(file_or_row, reason="seen")
        for row in seen_rows.values():
            if file_or_row in (row.id, filters["file"]) and (row.status == "READY" or row.id in waiting_ids):
                approved_totals[row.id] = row.entity["total"]

    add_file()
    actions = [
        lambda row_id, file_id: add_file(),
        lambda row_id, file_id: approve(file_id, file=file_id),
        lambda row_id, file_id: approve(file_id, file=file_id),
        lambda row_id, file_id: approve(row_id, file=file_id),
        lambda row_id, file_id: project.fix(row_id, {"name": "Cy", "total": str(generator.randrange(999))}),
        lambda row_id, file_id: project.dismiss([row_id], reason="void", release_key=generator.random() < 0.5),
        lambda row_id, file_id: project.reopen(file=file_id),
        lambda row_id, file_id: project.retry(feed="test"),
        lambda row_id, file_id: project.accept(row_id, reason="confirmed"),
        lambda row_id, file_id: project.withdraw(file_id, reason="void"),
        lambda row_id, file_id: [project.undo(change.id) for change in project.change_log(last=1)],
    ]
    for _ in range(5):
        for action in generator.choices(actions, k=8):
            row_id = generator.choice(list(bay.statuses()))
            with suppress(UsageError, Conflict):
                action(row_id, int(row_id.partition(":")[0]))
        gated_ids = {file.id for file in project.files_at_gate()}
        target_totals = paid(bay)
        assert {file.id for file in project.files_at_gate()} <= gated_ids, "only the planner noticed a row"
        completed_rows = list(project.rows(status="COMPLETED"))
        assert all(approved_totals.get(row.id) == row.entity["total"] for row in completed_rows)
        assert set(target_totals.items()) <= {(row.key, approved_totals[row.id]) for row in completed_rows}
    assert project.verify() == []
