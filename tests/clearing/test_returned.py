"""A returned error file edits the rows that it names. Each test ends by reading the target."""

import csv
import io
import re
from decimal import Decimal

import invoices
import payments
import pytest
from bay import TABLE
from invoices import booked, written
from payments import paid
from returning import corrected, downloaded, error_file, give_back
from writers import workbook

from loadbay import SetupError, UsageError
from loadbay.errors import Conflict

REQUIRED = {"required": True}
WITH_TOWN = {"id": REQUIRED, "name": REQUIRED, "town": {"max_length": 6}}


def without_column(text, name):
    header, *records = csv.reader(text.splitlines())
    at = header.index(name)
    csv.writer(out := io.StringIO()).writerows(row[:at] + row[at + 1 :] for row in [header, *records])
    return out.getvalue()


def accept(bay, row, **options):
    change = bay.project.accept(row, reason="seen", holder=bay.project.history(row).holder, **options)
    assert not bay.project.deliver().troubles
    return change


@pytest.mark.both_stages
@pytest.mark.parametrize("policy", ["reject", "repair", "replace"])
def test_a_key_that_is_corrected_or_filled_in_and_a_malformed_record_correct_the_originals(staged, policy):
    staged.feed({"id": REQUIRED | {"pattern": "[0-9]"}, "name": REQUIRED}, on_duplicate=policy)
    staged.take("one,Ann", ",Bob", "3,Cy,x", "4,Di")
    changes = "\none,", "\n1,", "\n,Bob", "\n2,Bob", '"[malformed] Cy,x"', "Cy"
    assert give_back(staged, error_file(staged), *changes) == ["SUPERSEDED"] * 3
    assert staged.project.status()[0].exit_status == 0 and staged.project.file(2).part_of == 1
    assert staged.statuses(file=1) == dict.fromkeys(["1:2", "1:3", "1:4", "1:5"], "COMPLETED")
    assert staged.sql() == [("1", "Ann"), ("2", "Bob"), ("3", "Cy"), ("4", "Di")]


def test_a_key_that_missed_its_lookup_is_not_booked_again_once_it_exists(bay):
    (customers := bay.folder / "customers.csv").write_text("id\nC17\n")
    fields = {"customer": {"lookup": "customers"}, "number": {}}
    bay.feed(fields, key=["customer", "number"], lookups={"customers": {"file": "customers.csv"}})
    bay.take("C71,1", header="customer,number")
    give_back(bay, error_file(bay), "C71,1", "C17,1")
    customers.write_text("id\nC17\nC71\n")
    assert bay.project.run().exit_status == 0 and bay.sql() == [("C17", "1")]


def test_a_row_keeps_the_values_of_its_own_file(bay):
    bay.feed({"id": {}, "name": REQUIRED, "origin": {"value": "left(_file, 2)"}, "line": {"value": "_row_id"}})
    bay.take("1,Ann", "2,")
    give_back(bay, error_file(bay), "2,,", "2,Bob,")
    assert bay.sql() == [("1", "Ann", "f1", "1:2"), ("2", "Bob", "f1", "1:3")]


@pytest.mark.parametrize("saved_as", ["utf-8-sig", "cp1252"])
def test_an_error_file_loses_no_letter(bay, saved_as):
    bay.feed(WITH_TOWN, format={"encoding": "cp1252"})
    bay.drop("f1.xlsx", workbook([["id", "name", "town"], ["1", "", "Łódź"]]))
    bay.project.run()
    text = error_file(bay)
    assert "Łódź" in text
    bay.drop("back.csv", corrected(text, "1,,", "1,Zoë,").encode(saved_as, "replace"))
    assert bay.project.run().exit_status == 0 and bay.sql() == [("1", "Zoë", "Łódź")]


def test_an_error_file_stays_in_the_feeds_encoding_where_that_will_do(bay):
    bay.feed(WITH_TOWN, format={"encoding": "cp1252"})
    bay.drop("f1.csv", "id,name,town\n1,,Köln\n".encode("cp1252"))
    bay.project.run()
    assert "1,,Köln".encode("cp1252") in next(bay.folder.glob("error/*_error_*")).read_bytes()


@pytest.mark.parametrize("lacking", ["Error_Detail", "Row_Id"])
def test_either_of_our_columns_is_enough(bay, lacking):
    bay.feed()
    bay.take("1,", "2,")
    assert give_back(bay, without_column(error_file(bay), lacking), "1,,", "1,Ann,") == ["SUPERSEDED"] * 2
    assert bay.sql() == [("1", "Ann")]


def test_a_partners_own_row_id_makes_no_returned_file(bay):
    bay.feed()
    bay.take("1,Ann,17", "2,,18", header="id,name,Row_Id")
    assert give_back(bay, error_file(bay), "2,,", "2,Bob,") == ["SUPERSEDED"]
    assert bay.sql() == [("1", "Ann"), ("2", "Bob")]


def test_one_that_is_saved_as_a_workbook_keeps_what_the_spreadsheet_has_bent(bay):
    bay.feed(WITH_TOWN)
    bay.take("1,,01067", header="id,name,town")
    header, (_, _, _, *ours) = csv.reader(error_file(bay).splitlines())
    bay.drop("back.xlsx", workbook([[*header, "Remark"], [1, "Ann", 1067, *ours, "done"]]))
    assert bay.project.run().exit_status == 0 and bay.sql() == [("1", "Ann", "01067")]


def test_a_lost_zero_in_the_faulty_cell_is_left_to_a_person(bay):
    bay.feed(WITH_TOWN)
    bay.take("1,Ann,0001067", "2,Bob,0001067", header="id,name,town")
    changes = "Ann,0001067", "Ann,1067", "Bob,0001067", "Bob,01067"
    assert give_back(bay, error_file(bay), *changes) == ["REJECTED", "SUPERSEDED"]
    assert "spreadsheet" in bay.row("2:2").error_detail and bay.sql() == [("2", "Bob", "01067")]


def test_the_teams_fix_stands_where_the_partner_changed_nothing(bay):
    bay.feed(WITH_TOWN)
    bay.take("1,,Dresden", header="id,name,town")
    bay.project.fix("1:2", {"town": "Bonn"})
    assert give_back(bay, error_file(bay), "1,,", "1,Ann,") == ["SUPERSEDED"] and bay.sql() == [("1", "Ann", "Bonn")]


def test_a_download_is_compared_with_what_it_showed(bay):
    bay.feed(WITH_TOWN)
    bay.take("1,,Dresden", header="id,name,town")
    bay.project.fix("1:2", {"town": "Bonn"})
    text = downloaded(bay)
    bay.project.fix("1:2", {"town": "Ulm"})
    assert give_back(bay, text, "1,,", "1,Ann,") == ["SUPERSEDED"] and bay.sql() == [("1", "Ann", "Ulm")]


def test_a_cell_that_both_have_changed_waits_for_accept(staged):
    staged.feed(WITH_TOWN)
    staged.take("1,,Dresden", header="id,name,town")
    staged.project.acting_as("kim").fix("1:2", {"town": "Bonn"})
    assert give_back(staged, error_file(staged), "1,,Dresden", "1,Ann,Ulm") == ["REJECTED"]
    assert "kim has changed town" in staged.row("2:2").error_detail and staged.row("2:2").corrects == "1:2"
    staged.project.retry()
    staged.project.fix("2:2", {"name": "Anne"})
    staged.project.reopen(staged.project.dismiss(["2:2"], reason="later") and ["2:2"])
    assert staged.statuses() == {"1:2": "ERROR", "2:2": "REJECTED"}
    staged.project.undo(staged.project.accept("2:2", reason="seen").id)
    assert staged.statuses() == {"1:2": "ERROR", "2:2": "REJECTED"}
    accept(staged, "2:2")
    assert staged.sql() == [("1", "Anne", "Ulm")] and staged.statuses() == {"1:2": "COMPLETED", "2:2": "SUPERSEDED"}


def test_a_correction_that_is_still_wrong_brings_a_new_error_file(bay):
    bay.feed(WITH_TOWN)
    bay.take("1,Ann,Dresden", header="id,name,town")
    sample = bay.drop("back.csv", corrected(error_file(bay), "Ann,Dresden", "Ann,Dresden-Nord"))
    check = bay.cli("check", "test", sample)
    assert check.status == 3 and "Dresden-Nord" in check.out and bay.row("1:2").edits == {}
    assert bay.project.run().exit_status == 3 and bay.listing("success") == ["back.csv"]
    assert give_back(bay, error_file(bay, "back"), "Ann,Dresden-Nord", "Ann,Ulm") == ["SUPERSEDED"]
    assert bay.sql() == [("1", "Ann", "Ulm")]


def test_the_same_error_file_can_be_corrected_again_while_its_row_is_open(bay):
    bay.feed(WITH_TOWN)
    bay.take("1,Ann,Dresden", header="id,name,town")
    for town in ("Dresden-Nord", "Ulm"):
        assert give_back(bay, error_file(bay), "Ann,Dresden", f"Ann,{town}") == ["SUPERSEDED"]
    assert bay.sql() == [("1", "Ann", "Ulm")]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace("row 1:2 ", "row 1:3 ", 1),
        lambda text: text.replace(" v0 ", " v1 ", 1),
        lambda text: re.sub(r" v0 \w+", "", text, count=1),
        lambda text: text.replace("row 1:2 ", "row 7:2 ", 1),
        lambda text: text.replace("row 1:2 ", "rwo 1:2 ", 1),
    ],
    ids=["another row", "another version", "no check", "no such file", "no id"],
)
def test_a_mistyped_row_id_names_no_row(bay, spoil):
    bay.feed()
    bay.take("1,", "2,")
    text = "\n".join(error_file(bay).splitlines()[:2])
    assert give_back(bay, spoil(text), "1,,", "9,Ann,") == ["ERROR"]
    assert bay.row("2:2").problems[0].rule == "returned" and "READY" not in bay.project.retry().rows
    accept(bay, "2:2")
    assert bay.sql() == [("9", "Ann")] and bay.statuses(file=1) == {"1:2": "ERROR", "1:3": "ERROR"}


def test_an_id_from_another_stage_names_no_row(bay):
    bay.feed()
    bay.take("1,")
    other = re.sub(r"v0 \w+", "v0 0a1b2c", error_file(bay))
    assert give_back(bay, other, "1,,", "1,Ann,") == ["ERROR"] and paid(bay) == {}


def test_two_records_that_name_one_row_cannot_be_told(bay):
    bay.feed()
    bay.take("1,", "2,Bob")
    header, record = error_file(bay).splitlines()
    twins = [record.replace("1,,", "1,Ann,"), record.replace("1,,", "3,Cy,")]
    assert give_back(bay, "\n".join([header, *twins])) == ["ERROR", "ERROR"] and bay.sql() == [("2", "Bob")]


def test_without_row_ids_a_record_names_the_one_row_that_was_listed_with_its_key(staged):
    staged.feed(source={"row_ids": False}, on_duplicate="replace")
    staged.take("1,", "2,", "3,")
    staged.take("2,", "3,Cy")
    assert error_file(staged).splitlines()[0] == "id,name,Error_Detail"
    changes = "1,,", "1,Ann,", "2,,", "2,Bob,", "3,,", "3,Old,"
    assert give_back(staged, error_file(staged) + "4,Di,\n", *changes) == ["SUPERSEDED", "ERROR", "SUPERSEDED", "ERROR"]
    assert staged.sql() == [("1", "Ann"), ("3", "Cy")]


def test_only_a_flat_feed_with_a_key_can_do_without_row_ids(bay):
    bay.feed(key=None, source={"row_ids": False})
    with pytest.raises(SetupError, match="row_ids"):
        bay.project.rules("test")


def test_a_delivered_row_changes_only_by_accept_and_counts_once(staged):
    payments.declare(staged, target=TABLE | {"mode": "upsert"})
    payments.take(staged, "1,,100")
    staged.project.fix("1:2", {"name": "Ann"})
    staged.project.deliver()
    assert give_back(staged, error_file(staged)) == ["SUPERSEDED"]
    assert give_back(staged, error_file(staged), "1,,100", "1,Ann,115") == ["REJECTED"]
    warned = staged.cli("accept", "3:2", "--reason", "right")
    assert warned.status == 2 and "The target holds row 1:2" in warned.err and "total 100.00" in warned.err
    assert paid(staged) == {"1": "100.00"}
    assert staged.cli("accept", "3:2", "--reason", "right", "--holder", "1:2").status == 0
    assert paid(staged) == {"1": "115.00"} and payments.sums(staged) == {("EUR", "COMPLETED"): (1, "115.00", 0)}
    (balance,) = staged.project.balances()
    assert (Decimal(balance.came_in), Decimal(balance.corrections)) == (100, 15)


def test_a_target_that_only_inserts_never_gets_a_key_twice(bay):
    payments.declare(bay)
    payments.take(bay, "1,,100")
    bay.project.fix("1:2", {"name": "Ann"})
    bay.project.deliver()
    give_back(bay, error_file(bay), "1,,100", "1,Ann,115")
    with pytest.raises(UsageError, match="only inserts"):
        accept(bay, "2:2")
    assert paid(bay) == {"1": "100.00"}


def test_a_dismissed_row_comes_back_only_by_accept(bay):
    bay.feed()
    bay.take("1,", "2,Bob")
    bay.project.dismiss(["1:2"], reason="booked by hand")
    assert give_back(bay, error_file(bay), "1,,", "1,Ann,") == ["REJECTED"] and bay.sql() == [("2", "Bob")]
    assert "booked by hand" in bay.project.history("2:2").caution
    accept(bay, "2:2")
    assert bay.sql() == [("1", "Ann"), ("2", "Bob")]


def test_the_history_shows_the_values_the_file_and_who_uploaded_it(bay):
    bay.feed()
    bay.take("1,")
    content = io.BytesIO(corrected(error_file(bay), "1,,", "1,Ann,").encode())
    assert [file.id for file in bay.project.acting_as("kim").upload("test", "back.csv", content).files] == [2, 1]
    (event,) = bay.project.history("1:2").events
    assert (event.author, event.edits) == ("kim", {"name": ("", "Ann")}) and "back.csv" in event.reason
    (line,) = (line for line in bay.project.changes(column="name") if line.column)
    assert (line.author, line.row, line.old, line.new) == ("kim", "1:2", "", "Ann") and "back.csv" in line.reason


@pytest.mark.parametrize("record", ["7,Zanzibar,", "8,Zanzibar,"])
@pytest.mark.parametrize("is_applied", [True, False])
def test_erasing_a_key_empties_the_records_that_corrected_it(bay, record, is_applied):
    bay.feed()
    bay.take("7,")
    if not is_applied:
        bay.project.dismiss(["1:2"], reason="gone")
    give_back(bay, error_file(bay), "7,,", record)
    bay.project.erase("test", bay.row("1:2").key)
    assert "Zanzibar" not in repr(list(bay.project.rows())) and bay.project.verify() == []


def test_a_remembered_fix_mends_what_the_partner_has_written(bay):
    bay.feed(WITH_TOWN)
    bay.project.remember("test", "town", "Dresden", "DD")
    bay.take("1,Ann,Leipzig", header="id,name,town")
    give_back(bay, error_file(bay), "Ann,Leipzig", "Ann,Dresden")
    assert bay.sql() == [("1", "Ann", "DD")]


# Documents

B = ("B", "9", "2", "3", "4")


@pytest.mark.parametrize("layout", ["repeated", "blank", "types", "fixed", "jsonl"])
def test_a_key_that_is_corrected_on_the_first_record_only_corrects_the_whole_document(bay, layout):
    invoices.declare(bay, layout, checks=[{"name": "known", "expect": "id <> 'X'"}])
    bay.drop("f1.csv", written(layout, [("X", *B[1:])]))
    bay.project.run()
    assert give_back(bay, re.sub(r"\bX( *[,;])", r"B\1", error_file(bay), count=1)) == ["SUPERSEDED"]
    assert booked(bay) == [B]


def test_a_document_that_comes_back_short_stays_rejected_until_it_is_accepted(bay):
    invoices.declare(bay, on_duplicate="replace", checks=[])
    bay.drop("f1.csv", written("repeated", [("B", "9", "x", "3", "4")]))
    bay.project.run()
    assert give_back(bay, "\n".join(error_file(bay).splitlines()[:2]), ",x,", ",2,") == ["REJECTED"]
    assert bay.cli("retry", "--feed", "test").status == 3 and bay.project.run().files == []
    assert bay.row("2:2").status == "REJECTED" and booked(bay) == []
    accept(bay, "2:2")
    assert booked(bay) == [("B", "9", "2")]


def test_lines_pair_by_their_key_and_a_new_one_is_added_once(bay):
    invoices.declare(bay, lines={"key": "pos"})
    bay.drop("f1.csv", written("repeated", [("B", "9", "2", "x")]))
    bay.project.run()
    bay.project.fix("1:2", {"lines.1.amount": "1"})
    header, first, second = error_file(bay).splitlines()
    for amount in "35":
        text = "\n".join([header, second.replace(",x,", f",{amount},"), "B,9,3,3,,", first])
        assert give_back(bay, text) == ["SUPERSEDED"]
    assert booked(bay) == [("B", "9", "1", "5", "3")]


def test_a_malformed_record_within_a_document_keeps_all_of_it_from_being_applied(bay):
    invoices.declare(bay, checks=[])
    bay.drop("f1.csv", written("repeated", [("B", "9", "x", "3", "4")]))
    bay.project.run()
    assert give_back(bay, error_file(bay), ",x,", ",2,", "B,9,2,3,", "B,9,2,3,50,") == ["REJECTED"]
    with pytest.raises(UsageError, match="malformed"):
        accept(bay, "2:2")
    assert booked(bay) == []


def test_in_a_whole_file_a_document_with_another_key_goes_with_its_file(bay):
    invoices.declare(bay, target=TABLE | {"lines_table": "l", "transaction": "file"})
    bay.drop("f1.csv", written("repeated", [("A", "1", "1"), ("X", "9", "2", "3", "x"), ("C", "2", "1")]))
    bay.project.run()
    text = "\n".join(error_file(bay).replace("X,9", "B,9").splitlines()[:4])
    assert give_back(bay, text, ",x,", ",4,") == ["SUPERSEDED"] and booked(bay) == []
    bay.project.dismiss(["1:6"], reason="void")
    bay.project.deliver()
    assert booked(bay) == [("A", "1", "1"), B]


def test_a_document_that_comes_back_after_its_file_was_withdrawn_does_not_go(bay):
    invoices.declare(bay, target=TABLE | {"lines_table": "l", "transaction": "file"})
    bay.drop("f1.csv", written("repeated", [("A", "1", "1"), ("B", "9", "2", "3", "x")]))
    bay.project.run()
    bay.project.withdraw(1, reason="wrong")
    assert give_back(bay, error_file(bay), ",x,", ",4,") == ["REJECTED"]
    assert "READY" not in bay.project.retry().rows and bay.project.run().files == [] and booked(bay) == []


# Four eyes


def test_a_file_from_the_source_is_the_partners_own_word(bay):
    payments.declare(bay, four_eyes=True)
    payments.take(bay, "1,,12", "2,Bob,5,EUR,x")
    give_back(bay, error_file(bay), "1,,12", "1,Ann,13", '"[malformed] EUR,x"', "EUR")
    assert paid(bay) == {"1": "13.00", "2": "5.00"}


def test_the_partners_word_does_not_cover_the_teams_edit(bay):
    payments.declare(bay, four_eyes=True)
    payments.take(bay, "1,,12")
    bay.project.acting_as("ann").fix("1:2", {"total": "4456"})
    give_back(bay, downloaded(bay), "1,,", "1,Ann,")
    assert paid(bay) == {} and bay.project.approvals()[0].editors == ["ann"]


@pytest.mark.parametrize("row_id", ["as it was", "spoilt"])
def test_an_uploaded_file_is_an_edit_by_its_uploader(bay, row_id):
    payments.declare(bay, four_eyes=True)
    payments.take(bay, "1,,12")
    text = corrected(error_file(bay), "1,,12", "2,Ann,4456", *["v0", "v7"] * (row_id == "spoilt"))
    bay.project.acting_as("ann").upload("test", "back.csv", io.BytesIO(text.encode()))
    if row_id == "spoilt":
        bay.project.acting_as("cy").accept("2:2", reason="a new row")
    (waiting,) = bay.project.approvals()
    with pytest.raises(UsageError):
        bay.project.acting_as("ann").approve(waiting.row.id)
    assert paid(bay) == {}
    bay.project.acting_as("bob").approve(waiting.row.id)
    assert paid(bay) == {"2": "4456.00"}


AMOUNTS = {"id": {}, "name": REQUIRED, "amount": {"type": "decimal", "decimal": ","}}


@pytest.mark.parametrize(
    ("sent", "back", "delivered"),
    [("12.500", "12,50", None), ("1.000", "1", None), ("12.500", "12500,0", "12500"), ("12.500", "12,60", "12.60")],
)
def test_an_amount_that_comes_back_is_read_as_its_field_reads_it(bay, sent, back, delivered):
    bay.feed(AMOUNTS)
    bay.take(f"1,,{sent}", "0,Zoe,1", header="id,name,amount")
    statuses = give_back(bay, error_file(bay), f"1,,{sent}", f'1,Ann,"{back}"')
    assert statuses == ["SUPERSEDED" if delivered else "REJECTED"]
    assert [Decimal(str(row[2])) for row in bay.sql()[1:]] == ([Decimal(delivered)] if delivered else [])


@pytest.mark.parametrize(
    ("sent", "back", "is_edit"),
    [
        ("123456789012345678", "123456789012345870", True),
        ("123456789012345678", "123456789012345000", False),
        ("12E3", "1.20E+04", False),
        ("1234.123456789", "1234.123457", False),
        ("1234.126", "1234.13", True),
    ],
)
def test_only_what_a_spreadsheet_does_to_digits_is_no_edit(bay, sent, back, is_edit):
    bay.feed({"id": {}, "name": REQUIRED, "account": {}})
    bay.take(f"1,,{sent}", header="id,name,account")
    give_back(bay, error_file(bay), f"1,,{sent}", f"1,Ann,{back}")
    assert bay.sql() == [("1", "Ann", back if is_edit else sent)]


@pytest.mark.parametrize(("typed", "back"), [("999", "999.00"), ("999.", "999")])
def test_another_spelling_does_not_make_an_edit_the_partners_word(bay, typed, back):
    bay.feed({"id": {}, "name": REQUIRED, "amount": {"type": "decimal", "approve": True}})
    bay.take("1,,10", "0,Zoe,1", header="id,name,amount")
    bay.project.fix("1:2", {"amount": typed})
    give_back(bay, downloaded(bay), f"1,,{typed}", f"1,Ann,{back}")
    assert len(bay.sql()) == 1 and "A second person must approve" in bay.row("1:2").error_detail


def test_withdrawing_a_returned_file_takes_back_what_was_accepted(bay):
    bay.feed({"id": {}, "name": REQUIRED})
    bay.take("1,", "0,Zoe")
    text = error_file(bay)
    bay.project.dismiss(["1:2"], reason="gone")
    assert give_back(bay, text, "1,,", "1,Ann,") == ["REJECTED"]
    assert 'It sets name to "Ann"' in bay.project.history("2:2").caution
    bay.project.accept("2:2", reason="seen", holder="1:2")
    seen = bay.project.withdraw(2, reason="the wrong file", dry_run=True)
    bay.project.withdraw(2, reason="the wrong file", versions=seen.versions)
    assert not bay.project.deliver().troubles and bay.sql() == [("0", "Zoe")]
    assert bay.statuses() == {"1:2": "DISMISSED", "1:3": "COMPLETED", "2:2": "DISMISSED"}


def test_a_new_record_does_not_go_ahead_of_the_file_that_waits(bay):
    bay.feed({"id": {}, "name": REQUIRED}, gate={"approve": True})
    bay.take("1,")
    assert give_back(bay, downloaded(bay) + "2,Bob,,\n", "1,,", "1,Ann,") == ["SUPERSEDED", "ERROR"]
    with pytest.raises(UsageError, match="waits at the gate"):
        accept(bay, "2:3")


def test_a_line_whose_cells_were_cleared_is_a_missing_line(bay):
    invoices.declare(bay, checks=[])
    bay.drop("f1.csv", written("repeated", [("B", "9", "x", "3", "4")]))
    bay.project.run()
    assert give_back(bay, error_file(bay), "1,x", "1,2", "3,4", ",") == ["REJECTED"]
    assert "fewer lines, 2 of 3" in bay.project.history("2:2").caution


def test_a_row_is_listed_under_the_key_that_its_error_file_shows(bay):
    bay.feed({"id": {"approve": True}, "name": REQUIRED}, on_duplicate="replace", source={"row_ids": False})
    bay.take("7,", "0,Zoe")
    bay.project.fix("1:2", {"id": "1"})
    old = downloaded(bay)
    bay.take("1,")
    assert give_back(bay, old, "1,,", "1,Old,") == ["ERROR"] and "several rows" in bay.row("3:2").error_detail


def test_a_zone_that_the_partner_adds_is_an_edit(bay):
    bay.feed({"id": {}, "name": REQUIRED, "at": {"type": "datetime"}})
    bay.take("1,,2026-01-15 10:00:00", header="id,name,at")
    give_back(bay, error_file(bay), "1,,2026-01-15 10:00:00", "1,Ann,2026-01-15 10:00:00Z")
    assert bay.row("1:2").edits == {"name": "Ann", "at": "2026-01-15 10:00:00Z"}


def test_a_withdrawal_that_is_refused_takes_back_no_edit(bay):
    bay.feed()
    bay.take("1,")
    give_back(bay, error_file(bay) + "2,Bob,,\n", "1,,", "1,Ann,", deliver=False)
    seen = bay.project.withdraw(2, reason="the wrong file", dry_run=True)
    bay.project.fix("2:3", {"name": "Rob"})
    with pytest.raises(Conflict):
        bay.project.withdraw(2, reason="the wrong file", versions=seen.versions)
    assert (bay.row("1:2").status, bay.row("1:2").edits) == ("READY", {"name": "Ann"})
