import csv
import io

import openpyxl
import pytest
from bay import TABLE, interrupted_at

from loadbay import UsageError
from loadbay.clearing.revalidate import draft
from loadbay.errors import NotFound


def test_a_fix_keeps_the_original_and_is_recorded(staged):
    staged.feed()
    staged.take("1,")
    staged.project.acting_as("kim").fix("1:2", {"NAME": "Ann"})
    staged.project.deliver()
    history = staged.project.history("1:2")
    assert (history.row.original, history.row.edits) == ({"id": "1", "name": ""}, {"name": "Ann"})
    assert [(e.action, e.author, e.edits) for e in history.events] == [("fix", "kim", {"name": ("", "Ann")})]
    assert history.delivered_at and history.file.status == "SUCCESS"
    said = staged.cli("history", "1:2").out
    assert history.file.sha256 in said and history.rules in said and "fix by kim" in said


def test_a_fix_dodges_no_rule(staged):
    staged.feed()
    staged.take("1,Ann", "1,Anne", ",Bob")
    assert staged.cli("fix", "1:3", "name=Annie").status == 3
    assert staged.cli("fix", "1:4", "id=1").status == 3
    assert staged.cli("fix", "1:2", "name=Late").status == 2
    assert "Did you mean" in staged.cli("fix", "1:3", "nmae=x").err
    assert list(staged.statuses().values()) == ["COMPLETED", "REJECTED", "REJECTED"]


def test_the_second_of_two_editors_is_told(staged):
    staged.feed()
    staged.take("1,")
    version = staged.row("1:2").version
    staged.project.acting_as("kim").fix("1:2", {"name": "Ann"}, version=version)
    with pytest.raises(UsageError, match="changed by kim"):
        staged.project.fix("1:2", {"name": "Anne"}, version=version)


def test_a_malformed_record_is_mended_as_text(staged):
    staged.feed()
    staged.take("1,Ann, Jr", "2")
    assert "--raw" in staged.cli("fix", "1:2", "name=Ann").err
    assert staged.cli("retry").status == 3
    assert staged.cli("fix", "1:2", "--raw", '1,"Ann, Jr"').status == 0
    assert (staged.row("1:2").entity["name"], staged.row("1:2").raw) == ("Ann, Jr", "1,Ann, Jr")


def test_a_dismissed_row_holds_its_key_until_someone_accepts(staged):
    staged.feed()
    staged.take("1,")
    staged.project.dismiss(["1:2"], reason="booked by hand")
    staged.take("1,Ann")
    assert staged.cli("retry").status == 3
    change = staged.project.accept("2:2", reason="it was not")
    assert staged.statuses() == {"1:2": "DISMISSED", "2:2": "READY"}
    staged.project.undo(change.id)
    assert staged.row("2:2").error_detail == "1 is held by f1.csv line 2"


def test_a_released_or_edited_key_goes_to_the_rejected_row_on_retry(staged):
    staged.feed()
    staged.take("1,", "1,Ann", "2,", "2,Bob")
    staged.cli("dismiss", "1:2", "--release-key", "--reason", "a test row")
    staged.cli("fix", "1:4", "id=3")
    assert staged.project.retry(status="REJECTED").rows == {"READY": 2}


def test_accept_sends_a_delivered_key_again_only_as_an_update(staged):
    staged.feed()
    staged.take("1,Ann", "1,Anne")
    assert "would get 1 twice" in staged.cli("accept", "1:3", "--reason", "newer").err
    staged.feed(target=TABLE | {"mode": "upsert"})
    assert staged.cli("accept", "1:3", "--reason", "newer").status == 0
    staged.project.deliver()
    assert staged.sql() == [("1", "Anne")]


@pytest.mark.both_stages
def test_a_bulk_change_is_previewed_and_undone(staged, monkeypatch):
    monkeypatch.setattr("loadbay.clearing.changeset.PAGE", 2)
    staged.feed({"id": {}, "name": {"pattern": "[A-Z].*"}}, target=TABLE | {"batch_size": 1})
    staged.take(*(f"{n},xa{n}" for n in range(5)), "5,y")
    before = list(staged.project.rows())
    preview = staged.project.fix_all("name", "X", find="x", dry_run=True)
    assert (preview.rows, sum(preview.skipped.values()), list(staged.project.rows())) == ({"READY": 5}, 1, before)
    change = staged.project.fix_all("name", "X", find="x")
    staged.project.fix("1:2", {"name": "Changed again"})
    assert staged.project.undo(change.id).rows == {"ERROR": 4}
    assert staged.row("1:3").edits == {} and staged.row("1:2").status == "READY"
    staged.project.deliver()
    assert "cannot be undone" in staged.cli("undo", change.id + 1).err


def test_retry_applies_todays_rules_to_the_backlog(staged):
    staged.feed()
    staged.take("1,Ann", "2,Bobby", "3,", deliver=False)
    staged.feed({"id": {}, "name": {"max_length": 3, "case": "upper"}})
    assert staged.cli("retry", "--status", "READY").status == 3
    assert staged.cli("retry", "1:4").status == 0
    staged.project.deliver()
    assert staged.sql() == [("1", "ANN"), ("3", None)]


def test_retry_never_takes_a_column_that_the_file_lacks_for_empty(staged):
    staged.feed()
    staged.take("1,Ann", deliver=False)
    staged.feed({"id": {}, "name": {"from": "FullName"}})
    assert staged.project.retry(status="READY").rows == {"ERROR": 1}
    assert "lacks this column" in staged.row("1:2").error_detail


def test_a_row_with_errors_cannot_take_a_valid_rows_place(staged):
    staged.feed()
    staged.take("1,Ann", "1,", deliver=False)
    assert "Fix it first" in staged.cli("accept", "1:3", "--reason", "newer").err
    assert staged.statuses() == {"1:2": "READY", "1:3": "REJECTED"}


def test_a_withdrawn_update_leaves_its_key_with_the_delivered_row(staged):
    staged.feed(target=TABLE | {"mode": "upsert"})
    staged.take("1,Ann")
    staged.take("1,Anne")
    staged.project.accept("2:2", reason="newer")
    staged.project.withdraw(2, reason="it was not")
    staged.take("1,Annie")
    assert staged.row("3:2").error_detail == "1 is held by f1.csv line 2"


@pytest.mark.parametrize("filter", [("--key", ""), ("--file", "f2.csv")])
def test_a_mistaken_filter_changes_nothing(bay, filter):
    bay.feed()
    bay.take("1,")
    assert bay.cli("dismiss", "--feed", "test", *filter, "--reason", "no").status == 2
    assert bay.statuses() == {"1:2": "ERROR"}


def test_withdraw_takes_back_what_is_unsent(staged):
    staged.feed(target=TABLE | {"batch_size": 1})
    with interrupted_at("answer recorded"):
        staged.take("1,Ann", "2,Bob", "3,")
    said = staged.cli("withdraw", "f1.csv", "--reason", "wrong month").out
    assert "2 DISMISSED" in said and "still in the target:\n  1:2 1" in said
    assert staged.take("1,Ann", "2,Bob", "3,Cy").files[-1].rows == {"COMPLETED": 2, "REJECTED": 1}


def test_rows_of_an_unanswered_send_cannot_change(staged):
    staged.feed()
    with interrupted_at("send written"):
        staged.take("1,Ann")
    assert "on its way" in staged.cli("dismiss", "1:2", "--reason", "stop").err


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_a_corrected_sheet_fixes_those_same_rows(staged, format):
    staged.feed("id zip name")
    staged.take("007,01067,", "008,=1+1,", "009,3,", header="id,zip,name")
    staged.project.write_sheet(sheet := io.BytesIO(), format, feed="test")
    if format == "xlsx":
        book = openpyxl.load_workbook(sheet)
        assert [cell.data_type for cell in book.active["C"]] == ["s"] * 4
        book.active["D2"], book.active["D3"] = "Ann", "Bob"
        book.save(sheet := io.BytesIO())
    else:  # as a spreadsheet saves it: without leading zeros
        rows = list(csv.reader(sheet.getvalue().decode("utf-8-sig").splitlines()))
        rows[1][1:4], rows[2][3] = ["7", "1067", "Ann"], "Bob"
        sheet = io.BytesIO("\n".join(map(";".join, rows)).encode())
    sheet.seek(0)
    assert staged.project.fix_from_sheet("test", f"a.{format}", sheet).rows == {"READY": 2}
    staged.project.deliver()
    assert staged.sql() == [("007", "01067", "Ann"), ("008", "=1+1", "Bob")]


def test_rules_run_outside_the_write_and_a_row_that_changes_meanwhile_is_judged_again(staged, monkeypatch):
    staged.feed("id name city")
    staged.take("1,,", "2,,Rome", header="id,name,city")

    def interrupted(*arguments):
        monkeypatch.undo()
        drafts = draft(*arguments)
        staged.project.fix("1:2", {"city": "Oslo"})  # within the other's write, this would wait for ever
        return drafts

    monkeypatch.setattr("loadbay.clearing.changeset.draft", interrupted)
    assert staged.project.fix_all("name", "Ann").rows == {"READY": 2}
    staged.project.deliver()
    assert staged.sql() == [("1", "Ann", "Oslo"), ("2", "Ann", "Rome")]


def test_rows_are_grouped_by_the_cause_that_their_rule_gives(bay):
    bay.feed(
        {
            "id": {},
            "name": {"type": "integer"},
            "n": {"from": "name", "pattern": "x.*", "message": 'It is "odd", so no'},
        }
    )
    bay.take('1,"a"", expected b"', "2,xyz", "3,5")
    assert [(problem.cause, problem.rows) for problem in bay.project.problems()] == [
        ('name is "…", expected a whole number', 2),
        ('It is "odd", so no', 1),
    ]


def test_rows_that_match_and_are_all_left_alone_are_not_called_missing(bay):
    bay.feed()
    bay.take("1,")
    said = bay.cli("mend", "name", "pad", "5", "--file", 1).out
    assert said.startswith("No row can be changed.") and "1 left alone" in said


def test_all_filters_apply_together(staged):
    staged.feed("id name zip")
    staged.take("1,,01067", "2,Bob,", "3,Cy,01067", header="id,name,zip")
    assert staged.project.dismiss(key="1", cause="zip is empty", reason="old").changed == 0
    found = [list(staged.statuses(key=key, cause="zip is empty")) for key in "123"]
    assert found == [[], ["1:3"], []]
    with pytest.raises(NotFound, match="extends"):
        staged.project.retry(base="bases/mistyped.toml")


def test_only_a_change_that_can_be_undone_says_so(bay):
    bay.feed()
    bay.take("1,Ann,2,Bob", "3,")
    assert "loadbay undo 1" in bay.cli("fix", "1:3", "name=Cy").out
    assert "cannot be undone" in bay.cli("fix", "1:2", "--raw", "1,Ann\n2,Bob").out
