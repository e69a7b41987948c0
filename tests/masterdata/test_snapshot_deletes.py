"""What protects a snapshot's keys: the limits on missing keys, malformed records, and erased keys."""

import pytest
from bay import TABLE, interrupted_at

from loadbay import UsageError

DELETING = TABLE | {"on_delete": "delete"}
RECORDS = [f"K{number},{number}" for number in range(1, 10)]


def declare_feed(harness, fields="id name", **settings):
    harness.feed(fields, **{"target": DELETING, "on_duplicate": "replace", "snapshot": {}} | settings)


def declare_scoped_feed(harness):
    declare_feed(harness, "branch id", key=["branch", "id"], snapshot={"within": ["branch"]})


def import_scopes(harness, **ids_by_branch):
    records = [f"{branch},{number}" for branch, numbers in ids_by_branch.items() for number in numbers]
    return harness.take(*records, header="branch,id").files[-1]


def read_keys(harness):
    return [row[0] for row in harness.sql()]


def test_missing_limit_applies_to_all_scopes_together(bay):
    declare_scoped_feed(bay)
    branches = [f"b{number}" for number in range(200)]
    import_scopes(bay, **dict.fromkeys(branches, range(6)), other=range(20_000))
    file = import_scopes(bay, **dict.fromkeys(branches, (5,)))
    assert "lacks 1,000 of the 1,200 keys," in file.gate
    assert len(bay.sql()) == 21_200


@pytest.mark.both_stages
def test_snapshot_cut_at_line_end_waits_after_purge(staged, small_batches):
    declare_feed(staged)
    staged.take(*RECORDS)
    staged.take(*reversed(RECORDS))
    staged.project.purge(older_than="0s")
    preview = staged.project.check("test", staged.drop("cut.csv", "\n".join(["id,name", *RECORDS[2:], ""]), "samples"))
    assert preview.file.reasons == ["missing_last_keys"]
    assert staged.take(*RECORDS[2:]).files[0].reasons == ["missing_last_keys"]
    assert len(staged.sql()) == 9


@pytest.mark.thorough
def test_snapshot_that_keeps_one_of_last_keys_passes(bay):
    declare_feed(bay)
    bay.take(*RECORDS)
    assert bay.take(*RECORDS[2:-1]).exit_status == 0
    assert len(bay.sql()) == 6


@pytest.mark.thorough
def test_held_snapshot_is_no_baseline_for_truncation(bay):
    declare_feed(bay)
    bay.take(*RECORDS)
    bay.take(*RECORDS[:-2])
    bay.take(*RECORDS[:-2], "K0,0")
    bay.project.withdraw(2, reason="cut")
    bay.project.run()
    assert bay.project.file(3).reasons == ["missing_last_keys"]
    assert len(bay.sql()) == 9


@pytest.mark.thorough
def test_truncation_uses_previous_file_of_scope(bay):
    declare_scoped_feed(bay)
    import_scopes(bay, a=range(5), b=range(5))
    import_scopes(bay, c=range(5))
    assert "last two keys of branch a in file 1" in import_scopes(bay, a=range(3)).gate


@pytest.mark.thorough
def test_trailer_rules_out_truncation(bay):
    declare_feed(bay, format={"trailer": r"END (?P<count>\d+)"})
    bay.take(*RECORDS, "END 9")
    assert bay.take(*RECORDS[:-2], "END 7").exit_status == 0


def test_approver_declares_missing_last_keys_usual(bay):
    declare_feed(bay)
    bay.take(*RECORDS)
    bay.take(*RECORDS[:7])
    bay.project.approve(2, reason="expired", usual=True, dry_run=True)
    bay.project.approve(2, reason="expired")
    assert bay.take(*RECORDS[:5]).files[-1].reasons == ["missing_last_keys"]
    assert bay.cli("approve", 3, "--reason", "the oldest offers expire", "--usual").status == 0
    assert bay.take(*RECORDS[:3]).exit_status == 0
    assert read_keys(bay) == ["K1", "K2", "K3"]
    bay.project.withdraw(3, reason="not usual after all")
    assert bay.take(*RECORDS[:1]).files[-1].reasons == ["missing_last_keys"]


@pytest.mark.thorough
def test_usual_needs_file_that_lacks_last_keys(bay):
    declare_feed(bay, gate={"approve": True})
    bay.take(*RECORDS)
    with pytest.raises(UsageError, match="without `--usual`"):
        bay.project.approve(1, reason="checked", usual=True)
    assert bay.project.file(1).needs_approval


@pytest.mark.sampled
@pytest.mark.parametrize("record", ["K7,7,extra", "K7", "extra,K7,7", '"K7,7', "k7;7"])
def test_dismissed_malformed_record_keeps_its_key(bay, record):
    declare_feed(bay, {"id": {"case": "upper"}, "name": {}})
    bay.take("K6,6", "K7,7", "K8,8", "K9,9")
    bay.take("K8,8", "K9,9", record)
    bay.project.dismiss(["2:4"], reason="unreadable", release_key=record == "K7")
    assert bay.project.run().exit_status == 0
    assert read_keys(bay) == ["K7", "K8", "K9"]
    assert bay.project.verify() == []


@pytest.mark.both_stages
def test_dismissed_json_record_keeps_composite_key(staged):
    fields = {"branch": {}, "id": {"type": "integer"}}
    declare_feed(staged, fields, key=["branch", "id"], format={"kind": "jsonl"})
    lines = [f'{{"branch": "{branch}", "id": {number}}}\n' for branch in ("a b", "c") for number in (7, 8, 9)]
    staged.drop("1.jsonl", "".join(lines))
    staged.drop("2.jsonl", "".join([*lines[1:3], *lines[4:], '{"branch": "a b", "id": "007",\n', "junk\n"]))
    staged.project.run()
    staged.project.dismiss(["2:5"], reason="unreadable")
    staged.project.purge(older_than="0s")
    staged.project.dismiss(["2:6"], reason="unreadable")
    assert staged.project.run().exit_status == 0
    assert staged.sql("SELECT branch FROM t WHERE id = 7") == [("a b",)]


@pytest.mark.sampled
@pytest.mark.parametrize("action", ["undo", "reopen"])
def test_record_repaired_to_other_key_frees_delete(bay, action):
    declare_feed(bay)
    bay.take("K7,7", "K8,8")
    bay.take("K7,7,extra", "K8,8")
    change = bay.project.dismiss(["2:2"], reason="unreadable")
    if action == "undo":
        bay.project.undo(change.id)
    else:
        bay.project.reopen(["2:2"], reason="readable after all")
    bay.project.fix("2:2", raw="K1,1")
    assert bay.project.run().exit_status == 0
    assert read_keys(bay) == ["K1", "K8"]


def list_notices(harness):
    return [row for row in harness.project.rows(status="ERROR") if row.problems[0].rule == "erased"]


@pytest.mark.both_stages
def test_missing_erased_key_is_reported_once(staged):
    declare_feed(staged, {"id": {"type": "integer"}, "name": {}})
    staged.take("987654,Ann", "2,Bob")
    staged.project.erase("test", "987654", reason="request 17")
    with interrupted_at("deletes staged"):
        staged.take("2,Bob")
    assert staged.project.run().exit_status == 3
    (notice,) = list_notices(staged)
    assert "by hand. It is the key of row 1:2" in notice.error_detail
    assert "987654" not in repr(notice)
    staged.project.retry([notice.id])
    assert staged.take("2,Bobby").exit_status == 0
    assert [row.id for row in list_notices(staged)] == [notice.id]
    staged.project.dismiss([notice.id], reason="deleted by hand")
    staged.project.purge(older_than="0s")
    assert staged.take("2,Bo").exit_status == 0
    assert staged.sql() == [(2, "Bo"), (987654, "Ann")]
    assert staged.project.verify() == []


@pytest.mark.thorough
def test_erased_key_that_came_again_is_deleted_normally(bay):
    declare_feed(bay)
    bay.take("1,Ann", "2,Bob")
    bay.project.erase("test", "1")
    assert bay.take("1,Anne", "2,Bob").exit_status == 0
    assert bay.take("2,Bob").exit_status == 0
    assert bay.take("2,Bobby").exit_status == 0
    assert read_keys(bay) == ["2"]


@pytest.mark.thorough
def test_notice_follows_withdrawal_and_returning_key(bay):
    declare_feed(bay)
    bay.take("1,Ann", "2,Bob")
    bay.project.erase("test", "1")
    bay.take("2,Bob")
    bay.project.withdraw(2, reason="wrong file")
    bay.take("2,Bobby")
    assert [row.id for row in list_notices(bay)] == ["3:3"]
    bay.take("1,Anne", "2,Bob")
    assert list_notices(bay) == []


@pytest.mark.sampled
@pytest.mark.parametrize("has_stored_scope", [True, False])
def test_erased_key_is_missing_only_from_its_scope(bay, has_stored_scope):
    declare_scoped_feed(bay)
    import_scopes(bay, a=range(3), b=range(3))
    bay.project.erase("test", "a|0")
    if not has_stored_scope:  # as after an upgrade
        with bay.project.services.stage.write("test") as tx:
            tx.keys.record_erased_key("test", bay.row("1:2").key, [], None)
    import_scopes(bay, b=range(3))
    assert list_notices(bay) == []
    import_scopes(bay, a=range(1, 3))
    assert len(list_notices(bay)) == 1


def test_repaired_record_supersedes_notice_of_its_erased_key(bay):
    declare_feed(bay)
    bay.take("1,Ann", "2,Bob", "3,Cy")
    bay.project.erase("test", "1")
    bay.take("1,Anne,surplus", "2,Bob", "3,Cy")
    (notice,) = list_notices(bay)
    bay.project.fix("2:2", raw="1,Anne")
    assert bay.project.run().exit_status == 0
    assert bay.row(notice.id).status == "SUPERSEDED"
    assert bay.sql() == [("1", "Anne"), ("2", "Bob"), ("3", "Cy")]
