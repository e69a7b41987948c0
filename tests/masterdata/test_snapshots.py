"""A snapshot deletes what it lacks, and nothing that should stay."""

from contextlib import suppress

import pytest
from bay import TABLE, interrupted_at

from loadbay import SetupError, UsageError
from loadbay.results import Forecast

DELETING = TABLE | {"on_delete": "delete"}
TEN = [f"{number},Name" for number in range(10, 20)]


def declare(bay, fields="id name", *, target=(), snapshot=(), **settings):
    bay.feed(fields, target=DELETING | dict(target), on_duplicate="replace", snapshot=dict(snapshot), **settings)


def held(bay):
    return [str(id) for id, *_ in bay.sql()]


@pytest.mark.both_stages
@pytest.mark.parametrize("rows_in_a_share", [10**6, 3])
def test_a_missing_key_becomes_a_row_after_the_last_line(staged, small_batches, monkeypatch, rows_in_a_share):
    monkeypatch.setattr("loadbay.core.partitions.ROWS_IN_A_SHARE", rows_in_a_share)
    declare(bay := staged)
    bay.take("1,Ann", "2,Bob", "3,Cy", "4,Di")
    bay.sql("INSERT INTO t VALUES ('9', 'Theirs')")
    (file,) = bay.take("1,Ann", "3,Cyd", "5,Eve").files
    assert (file.records, file.deletes, file.snapshot) == (5, 2, Forecast(new=1, changed=1, unchanged=1, deleted=2))
    assert [(row.id, row.key, row.status) for row in bay.project.rows(deletes=True)] == [
        ("2:5", "2", "COMPLETED"),
        ("2:6", "4", "COMPLETED"),
    ]
    assert bay.sql() == [("1", "Ann"), ("3", "Cyd"), ("5", "Eve"), ("9", "Theirs")]
    assert bay.take("1,Ann", "3,Cyd", "5,Eve").files[0].snapshot == Forecast(0, 0, 3, 0)


def test_check_tells_what_would_go_and_changes_nothing(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob", "3,Cy")
    said = bay.cli("check", "test", bay.drop("next.csv", "id,name\n1,Anne\n3,Cy\n4,Di\n", "elsewhere"))
    assert "1 new, 1 changed, 1 unchanged, 1 deleted" in said.err and "It would delete: 2" in said.err
    assert (said.status, held(bay), len(bay.project.files())) == (0, ["1", "2", "3"], 1)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("id,name\n", "missing"),
        ("id,name\n10,Name\n11,Name\n12,Name\n13,Name\n", "missing"),
        ("id,name\n" + "\n".join(TEN[:9]), "cut"),
        ("id,name\n" + "\n".join(TEN[:9])[:-2], "cut"),
    ],
)
def test_an_empty_or_cut_file_waits(bay, content, reason):
    declare(bay)
    bay.take(*TEN)
    bay.drop("cut.csv", content)
    (file,) = bay.project.run().files
    assert (file.reasons, len(held(bay))) == ([reason], 10)
    bay.project.withdraw(file.id, reason="cut")
    assert (bay.take(*TEN).exit_status, len(held(bay))) == (0, 10)


def test_a_file_without_a_byte_deletes_nothing(bay):
    declare(bay)
    bay.take(*TEN)
    bay.drop("empty.csv", "")
    assert (bay.project.run().exit_status, len(held(bay))) == (3, 10)


def test_an_approved_file_deletes_what_it_lacks(bay):
    declare(bay)
    bay.take(*TEN)
    bay.take(TEN[0])
    bay.project.approve(2, reason="They have closed")
    assert (bay.project.run().exit_status, held(bay)) == (0, ["10"])


def test_an_open_or_dismissed_row_keeps_its_key(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob", "3,Cy")
    bay.take("1,Ann", "2,")
    bay.project.dismiss(["2:3"], reason="later")
    bay.project.run()
    assert bay.sql() == [("1", "Ann"), ("2", "Bob")]
    bay.take("1,Ann")
    assert held(bay) == ["1"]


@pytest.mark.parametrize("record", ["2,Bob,x", "2x,Bob", ",Bob"])
@pytest.mark.parametrize("way", ["repair", "dismiss", "return"])
def test_deletes_wait_for_a_record_that_could_have_any_key(staged, record, way):
    declare(bay := staged, {"id": {"pattern": "[0-9]"}, "name": {}})
    bay.take("2,Bob", "3,Cy", "1,Ann")
    assert bay.take("1,Anne", record).exit_status == 3
    assert bay.sql() == [("1", "Anne"), ("2", "Bob"), ("3", "Cy")]
    assert {row.problems[0].rule for row in bay.project.rows(deletes=True)} == {"snapshot"}
    bay.project.retry(feed="test")
    bay.project.run()
    assert held(bay) == ["1", "2", "3"]
    is_key_lost = way == "dismiss" and record != "2,Bob,x"
    if way == "dismiss":
        assert (
            f"would then delete {1 + is_key_lost} key"
            in bay.project.dismiss(["2:3"], reason="x", dry_run=True).notes[0]
        )
        bay.project.dismiss(["2:3"], reason="junk")
    elif way == "return":
        header, listed = next(bay.folder.glob("error/f2_error*")).read_text().splitlines()
        bay.drop("back.csv", f"{header}\n2,Bob,{listed[listed.index('row 2:3') :]}\n")
    else:
        bay.project.fix("2:3", raw="2,Bob") if record.endswith("x") else bay.project.fix("2:3", {"id": "2"})
    assert bay.project.run().exit_status == 0
    assert held(bay) == (["1"] if is_key_lost else ["1", "2"])


def test_undoing_a_dismissal_stops_the_deletes_again(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob")
    bay.take("1,Ann", "x,y,z")
    bay.project.undo(bay.project.dismiss(["2:3"], reason="junk").id)
    bay.project.run()
    assert held(bay) == ["1", "2"]


def test_a_row_that_gains_a_deleted_key_is_sent_after_the_delete(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob")
    bay.take("1,Ann", "22,")
    assert held(bay) == ["1"]
    bay.project.fix("2:3", {"id": "2", "name": "Bob"})
    assert (bay.project.run().exit_status, held(bay)) == (0, ["1", "2"])
    assert not any(finding.is_fault for finding in bay.project.verify_target())


def test_an_older_file_never_deletes_what_a_later_one_has(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob", "3,Cy")
    bay.take("1,Ann", "x,y,z")
    bay.take("1,Ann", "2,Bob", "3,")
    bay.project.dismiss(["2:3"], reason="junk")
    bay.project.run()
    assert held(bay) == ["1", "2", "3"]


@pytest.mark.parametrize("record", ["2,", ",Bob"])
def test_a_late_correction_brings_back_nothing_that_a_later_file_lacks(staged, record):
    declare(bay := staged)
    bay.take("1,Ann", record)
    bay.take("1,Ann")
    with suppress(UsageError):  # a row whose key is known has been superseded by the delete
        bay.project.fix("1:3", {"id": "2", "name": "Bob"})
    bay.project.run()
    assert (held(bay), bay.row("1:3").status) == (["1"], "SUPERSEDED")


def test_a_file_that_is_imported_late_leaves_the_target_as_the_newest_has_it(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob")
    bay.take("1,Old", "3,Cy", header="id,nom")
    bay.take("1,Anne", "2,Bob")
    bay.edit("error/f2.csv", "nom", "name")
    bay.project.reimport("f2.csv")
    bay.project.run()
    assert bay.sql() == [("1", "Anne"), ("2", "Bob")]


def test_a_key_of_another_writer_stays_though_a_refused_row_had_it(bay):
    declare(bay)
    bay.take("1,Ann", "9,")
    bay.sql("INSERT INTO t VALUES ('9', 'Theirs')")
    assert (bay.take("1,Ann").exit_status, held(bay)) == (0, ["1", "9"])
    assert not any(finding.is_fault for finding in bay.project.verify_target())


def test_keys_are_deleted_after_a_purge_but_never_once_erased(staged):
    declare(bay := staged)
    bay.take("1,Ann", "2,Bob", "3,Cy")
    bay.take("1,Ann", "2,Bob", "3,Cy")
    bay.project.purge(older_than="0s")
    bay.project.erase("test", "3", reason="asked")
    assert (bay.take("1,Ann").files[0].rows, held(bay)) == ({"COMPLETED": 2, "ERROR": 1}, ["1", "3"])


def test_adopted_keys_are_deleted_unless_the_adoption_is_withdrawn(bay):
    declare(bay)
    bay.sql("CREATE TABLE t (id text PRIMARY KEY, name text)")
    bay.sql("INSERT INTO t VALUES ('1', 'Ann'), ('2', 'Bob'), ('3', 'Theirs')")
    bay.project.adopt("test", bay.drop("wrong.csv", "id\n3\n", "elsewhere"))
    bay.project.adopt("test", bay.drop("keys.csv", "id\n1\n2\n", "elsewhere"))
    bay.project.withdraw(1, reason="not ours")
    assert (bay.take("1,Anne").exit_status, bay.sql()) == (0, [("1", "Anne"), ("3", "Theirs")])


def test_a_withdrawn_file_deletes_nothing_and_the_next_one_does(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob", "3,Cy")
    bay.take("1,Ann", deliver=False)
    bay.project.withdraw(2, reason="wrong")
    assert (bay.project.run().exit_status, held(bay)) == (0, ["1", "2", "3"])
    bay.take("1,Ann", "2,Bob")
    assert held(bay) == ["1", "2"]


def test_files_that_wait_together_go_in_order(bay):
    declare(bay)
    for lines in (["1,Ann", "2,Bob"], ["1,Ann", "3,Cy"], ["1,Ann", "2,Bobby"]):
        bay.take(*lines, deliver=False)
    assert (bay.project.run().exit_status, bay.sql()) == (0, [("1", "Ann"), ("2", "Bobby")])


def test_within_counts_each_supplier_apart(bay):
    declare(bay, "supplier id", key=["supplier", "id"], snapshot={"within": ["supplier"]})
    bay.take("a|,1", "a|,2", "b,1", "c,1", header="supplier,id")
    bay.take("a|,1", header="supplier,id")
    assert sorted(bay.sql()) == [("a|", "1"), ("b", "1"), ("c", "1")]
    (file,) = bay.take("a|,1", "b,2", header="supplier,id").files
    assert "lacks 1 of the 1 keys of supplier b" in file.gate


@pytest.mark.parametrize("transaction", ["batch", "file"])
def test_a_document_takes_its_lines_with_it(bay, transaction):
    declare(bay, lines={"fields": {"item": {}}}, target={"lines_table": "l", "transaction": transaction})
    bay.take("1,Ann,a", "1,Ann,b", "2,Bob,c", "2,Bob,d", header="id,name,item")
    assert bay.take("2,Bob,c", "2,Bob,e", header="id,name,item").exit_status == 0
    assert (held(bay), bay.sql("SELECT * FROM l")) == (["2"], [("2", "c"), ("2", "e")])
    assert bay.row("2:4").deletes and bay.cli("history", "2:4").status == 0


def test_a_refused_delete_is_an_open_row_that_can_be_retried(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob")
    bay.sql("CREATE TRIGGER no BEFORE DELETE ON t BEGIN SELECT RAISE(ABORT, 'has orders'); END")
    assert bay.take("1,Ann").exit_status == 3
    assert "has orders" in bay.row("2:3").error_detail
    assert not bay.row("2:3").editable
    bay.sql("DROP TRIGGER no")
    bay.project.retry(["2:3"])
    assert (bay.project.run().exit_status, held(bay)) == (0, ["1"])


def test_trailers_totals_and_the_gates_other_reasons_ignore_deletes(bay):
    fields = {"id": {}, "name": {"type": "decimal"}}
    declare(bay, fields, amount="name", gate={"min_rows": 2}, source={"reply": "../out"})
    bay.take("2,2", "3,4", "1,1")
    assert bay.take("1,1").files[0].reasons == ["few_rows"]
    bay.project.approve(2, reason="seen")
    bay.project.run()
    assert [(each.status, each.rows, each.amount) for each in bay.project.totals()] == [("COMPLETED", 4, "8")]
    assert next(bay.folder.glob("out/f2_reply*")).read_text("utf-8-sig").split()[1:] == [
        "2,1,COMPLETED,,,write",
        "3,2,COMPLETED,,,delete",
        "4,3,COMPLETED,,,delete",
    ]


def test_verify_finds_a_deleted_key_that_is_still_there(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob")
    bay.take("1,Ann")
    assert bay.cli("verify", "--target").status == 0
    bay.sql("INSERT INTO t VALUES ('2', 'Bob')")
    said = bay.cli("verify", "--target")
    assert said.status == 5 and "2 (row 2:3) was deleted, but is still in the target" in said.out


def test_an_edit_that_makes_a_row_delete_needs_a_second_person(bay):
    fields = {"op": {"deliver": False}, "id": {}, "name": {"required": True, "approve": True}}
    bay.feed(fields, target=DELETING, on_duplicate="replace", delete_when="op = 'D'")
    bay.take("I,1,Ann", header="op,id,name")
    bay.take("U,1,", header="op,id,name")
    bay.project.acting_as("ann").fix("2:2", {"op": "D"})
    bay.project.run()
    assert held(bay) == ["1"] and "deletes its key" in bay.row("2:2").error_detail
    bay.project.acting_as("bob").approve("2:2")
    bay.project.run()
    assert (held(bay), bay.project.file(2).deletes) == ([], 1)


def test_a_delete_with_a_faulty_key_or_mark_is_an_error(bay):
    fields = {"op": {"deliver": False, "one_of": ["I", "D"]}, "id": {"pattern": "[0-9]"}, "name": {"required": True}}
    bay.feed(fields, target=DELETING, on_duplicate="replace", delete_when="op <> 'I'")
    bay.take("I,1,Ann", "I,2,Bob", header="op,id,name")
    bay.take("X,1,", "D,2x,", header="op,id,name")
    assert (held(bay), bay.statuses(file=2)) == (["1", "2"], {"2:2": "ERROR", "2:3": "ERROR"})


def test_an_interrupted_snapshot_is_compared_again(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob")
    with interrupted_at("deletes staged"):
        bay.take("1,Ann")
    assert (bay.project.run().files[0].deletes, held(bay)) == (1, ["1"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"on_duplicate": "reject"}, 'on_duplicate = "replace"'),
        ({"target": TABLE}, "target.on_delete"),
        ({"target": {"url": "http://127.0.0.1:1/x"}}, "target.delete_url"),
        ({"target": {"call": "a:b"}}, "target.delete_call"),
        ({"target": TABLE | {"on_delete": {"active": False}}}, "a field that every row delivers"),
        ({"target": TABLE | {"on_delete": {"name": 1}}}, "must be of its type"),
        ({"snapshot": {"within": ["name"]}}, "snapshot.within"),
    ],
)
def test_a_feed_that_cannot_delete_safely_is_refused(bay, settings, words):
    bay.feed(**{"on_duplicate": "replace", "snapshot": {}, "target": DELETING} | settings)
    with pytest.raises(SetupError, match=words):
        bay.project.rules("test")


def test_adopting_waits_for_unsent_rows(bay):
    declare(bay)
    bay.take("1,Ann", deliver=False)
    with pytest.raises(UsageError, match="not delivered"):
        bay.project.adopt("test", bay.drop("keys.csv", "id\n1\n", "elsewhere"))


def test_quality_counts_only_the_records_that_the_partner_sent(bay):
    declare(bay)
    bay.take("1,Ann", "2,Bob", "3,Cy")
    bay.take("1,Ann", ",Bob")
    (quality,) = bay.project.quality()
    assert (quality.rows, quality.right_first_time, sum(cause.rows for cause in quality.causes)) == (5, 4, 1)
