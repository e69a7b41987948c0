"""Remembered fixes."""

import io

import invoices
import pytest

from loadbay import UsageError

FIELDS = {"id": {"pattern": "[0-9]+"}, "name": {"one_of": ["Ann", "Bob"]}}


def listed(bay):
    return [(fix.column, fix.old, fix.new, fix.uses) for fix in bay.project.remembered("test")]


@pytest.mark.both_stages
def test_a_fix_mends_open_rows_and_later_files_until_it_is_forgotten(staged, small_batches):
    staged.feed(FIELDS)
    staged.take("1,Anne", "2,Anne", "3,Rob")
    assert staged.cli("fix", "1:2", "name=Ann", "--remember").status == 0
    assert staged.take("4,Bob", "5,Ann", "6, Anne ").exit_status == 0
    assert (staged.sql("SELECT id FROM t WHERE name = 'Ann'"), staged.project.file(2).status) == (
        [("1",), ("2",), ("5",), ("6",)],
        "SUCCESS",
    )
    (fix,), history = staged.project.remembered("test"), staged.project.history("2:4")
    assert (fix.uses, history.row.original["name"].strip()) == (2, "Anne")
    assert [event.reason for event in history.events] == [f"Remembered fix {fix.id} by {fix.author}"]
    assert "Anne" in staged.cli("remembered", "test").out
    assert staged.cli("remembered", "test", "--forget", fix.id).status == 0
    assert (staged.take("7,Anne").exit_status, listed(staged)) == (3, [])


def test_it_applies_only_where_the_field_would_be_in_error(bay):
    bay.feed(FIELDS)
    bay.project.remember("test", "name", "Bob", "Ann")
    bay.take("1,Bob")
    assert (bay.sql(), listed(bay)) == ([("1", "Bob")], [("name", "Bob", "Ann", 0)])


def test_one_undo_takes_back_the_fix_its_other_rows_and_the_memory(staged):
    staged.feed(FIELDS)
    staged.take("1,Anne", "2,Anne")
    change = staged.project.fix("1:2", {"name": "Bob"}, remember=True)
    assert staged.project.undo(change.id, dry_run=True).rows == {"ERROR": 2} and listed(staged)
    staged.project.undo(change.id)
    assert (listed(staged), staged.statuses()) == ([], {"1:2": "ERROR", "1:3": "ERROR"})


def test_a_dry_run_counts_and_keeps_nothing(bay):
    bay.feed(FIELDS)
    bay.take("1,Anne", "2,Anne")
    assert bay.project.remember("test", "name", "Anne", "Ann", dry_run=True).rows == {"READY": 2}
    assert (listed(bay), set(bay.statuses().values())) == ([], {"ERROR"})


@pytest.mark.parametrize(("row", "cell", "words"), [("1:2", {"name": "Ann"}, "empty"), ("1:3", {"id": "2"}, "key")])
def test_empty_values_and_keys_are_not_remembered(bay, row, cell, words):
    bay.feed(FIELDS | {"name": {"required": True}})
    bay.take("1,", "x,Ann")
    with pytest.raises(UsageError, match=words):
        bay.project.fix(row, cell, remember=True)
    assert (listed(bay), bay.row(row).edits) == ([], {})


def test_mended_rows_do_not_count_against_the_limit_on_errors(bay):
    bay.feed(FIELDS, limits={"max_errors": 1})
    bay.project.remember("test", "name", "Anne", "Ann")
    bay.take("1,Anne", "2,Anne", "3,Anne")
    assert len(bay.sql()) == 3


def test_erase_removes_the_fixes_that_came_from_its_rows_and_rename_keeps_the_rest(bay):
    bay.feed(FIELDS)
    bay.take("1,Anne", "2,Rob")
    bay.project.fix("1:2", {"name": "Ann"}, remember=True)
    bay.project.fix("1:3", {"name": "Bob"}, remember=True)
    bay.project.deliver()
    bay.project.erase("test", "1")
    bay.project.rename("test", "other")
    assert [fix.old for fix in bay.project.remembered("other")] == ["Rob"]


def test_the_list_goes_out_and_comes_back(bay):
    bay.feed(FIELDS)
    bay.project.remember("test", "name", "=A1", "Ann")
    bay.project.write_remembered(out := io.BytesIO(), "test")
    assert b"'=A1" in out.getvalue()
    with pytest.raises(UsageError, match=r"Line 3.*two meanings"):
        bay.project.remember_list("test", io.BytesIO(out.getvalue() + b"name,=A1,Bob,,\r\n"))
    bay.take("1,Rob")
    assert bay.project.remember_list("test", io.BytesIO(out.getvalue() + b"name,Rob,Bob,,\r\n")).rows == {"READY": 1}
    assert listed(bay) == [("name", "=A1", "Ann", 0), ("name", "Rob", "Bob", 1)]


def test_a_lines_cell_is_remembered(bay):
    invoices.declare(bay)
    bay.take("A,3,1,1", "A,3,2,two", header=invoices.HEADER)
    bay.project.fix("1:3", {"amount": "2"}, remember=True)
    bay.take("B,4,1,two", "B,4,2,two", header=invoices.HEADER)
    assert invoices.booked(bay) == [("A", "3", "1", "2"), ("B", "4", "2", "2")]
