"""A file that has changed without a word waits at the gate, and a healthy one does not."""

import gzip
import random
from datetime import date, timedelta

import polars as pl
import pytest
from bay import TABLE
from support import IS_THOROUGH, ROTATION, shared

from loadbay import SetupError

DATES = {"id": {}, "name": {"type": "date", "format": "dd/MM/yyyy"}}
AMOUNTS = {"id": {}, "name": {"type": "decimal", "decimal": ","}}


@pytest.mark.parametrize(
    ("fields", "cells", "mend", "right"),
    [
        (DATES, ["12/14/2026", "12/03/2026"], ("date", "MM/dd/yyyy"), ["2026-12-14", "2026-12-03"]),
        (AMOUNTS, ["12.50", "1.250"], ("mark", "."), ["12.50", "1.250"]),
    ],
)
def test_a_column_that_reads_the_other_way_waits_and_is_mended_whole(staged, small_batches, fields, cells, mend, right):
    (bay := staged).feed(fields)
    (file,) = bay.take("0,", *(f"{id},{cell}" for id, cell in enumerate(cells, 1))).files
    assert file.needs_approval and f"loadbay mend name {' '.join(mend)} --file 1" in file.gate
    for _ in range(2):
        bay.cli("mend", "name", *mend, "--file", 1)
    bay.project.approve(1, reason="They did change it")
    assert (bay.project.run().exit_status, [name for _, name in bay.sql()]) == (0, [None, *right])


@pytest.mark.parametrize(
    ("fields", "cells"),
    [
        (DATES, ["12/14/2026", "12/03/2026", "14/12/2026"]),
        (DATES, ["12/14/2026", "03/03/2026"]),
        ({"id": {}, "name": {"type": "date"}}, ["2026-14-12", "2026-03-12"]),
        (AMOUNTS, ["12.50", "1.250", '"3,50"']),
        (AMOUNTS, ["12.50", "7"]),
    ],
)
def test_a_typing_error_is_only_a_row_in_error(bay, fields, cells):
    bay.feed(fields)
    (file,) = bay.take(*(f"{id},{cell}" for id, cell in enumerate(cells))).files
    assert (file.gate, file.rows) == (None, {"ERROR": 1, "COMPLETED": len(cells) - 1})


def test_the_lines_of_a_document_show_the_sign_too(bay):
    bay.feed(lines={"fields": {"due": DATES["name"]}}, target=TABLE | {"lines_table": "l"})
    assert bay.take("1,A,12/14/2026", "2,B,12/03/2026", header="id,name,due").files[0].reasons == ["swapped_dates"]


def test_a_renamed_optional_column_waits_until_the_feed_knows_it(bay):
    bay.feed({"id": {}, "discount": {"optional_column": True}})
    bay.take("1,5", header="id,discount")
    assert bay.take("2,6", header="id,rebate").files[0].reasons == ["renamed"]
    bay.feed({"id": {}, "discount": {"optional_column": True, "from": ["discount", "rebate"]}})
    assert bay.cli("retry", "--file", 2, "--status", "READY,ERROR").status == 0
    bay.project.approve(2, reason="renamed")
    assert bay.take("3,7", header="id,discount").exit_status == bay.take("4", header="id").exit_status == 0
    assert bay.sql() == [("1", "5"), ("2", "6"), ("3", "7"), ("4", None)]


def test_same_columns(bay):
    bay.feed(gate={"same_columns": True})
    bay.take("1,Ann")
    assert bay.take("Bob,2", header="Name,ID").exit_status == 0
    assert 'it also has "x"' in bay.take("3,Cy,", header="id,name,x").files[0].gate


@pytest.mark.parametrize("purged", [False, True])
def test_last_weeks_file_waits_if_it_would_undo_a_change(staged, purged):
    (bay := staged).feed(on_duplicate="replace")
    bay.take("1,Ann", "2,Bob")
    bay.take("3,Cy")
    assert bay.take("1,Ann", "2,Bob").exit_status == 0
    bay.take("1,Anne")
    if purged:
        bay.project.purge(older_than="0s")
    assert bay.take("1,Ann", "2,Bob").files[0].reasons == ["undoing"]
    assert bay.sql()[0] == ("1", "Anne")


def test_an_old_snapshot_that_would_delete_a_new_key_waits(bay):
    bay.feed(on_duplicate="replace", snapshot={}, target=TABLE | {"on_delete": "delete"})
    bay.take("1,Ann")
    bay.take("1,Ann", "2,Bob")
    assert (bay.take("1,Ann").files[0].reasons, len(bay.sql())) == (["undoing"], 2)


SUMS = {"id": {}, "name": {}, "amount": {"type": "decimal"}, "stated": {"type": "decimal", "deliver": False}}


def test_a_check_of_the_file_holds_for_each_group_and_follows_corrections(staged, small_batches):
    check = {"name": "sums", "expect": "sum(amount) = max(stated)", "per": ["name"], "message": "The sums differ"}
    (bay := staged).feed(SUMS, gate={"checks": [check]})
    assert bay.take("1,a,0.1,0.3", "2,b,5,5", "3,a,0.2,0.3", header=",".join(SUMS)).exit_status == 0
    (file,) = bay.take("4,a,1,3", "5,b,5,5", "6,a,x,3", header=",".join(SUMS)).files
    assert "until line 4 has been corrected" in file.gate
    bay.project.fix("2:4", {"amount": "1"})
    assert "The sums differ (name a: " in bay.project.file(2).gate
    bay.project.fix("2:4", {"amount": "2"})
    assert (bay.project.run().exit_status, len(bay.sql())) == (0, 6)


def test_a_file_that_fails_a_check_can_be_approved(bay):
    bay.feed(SUMS, gate={"checks": [{"name": "two", "expect": "count(*) = 2"}]})
    assert bay.take(header=",".join(SUMS)).files[0].reasons == ["check"]
    assert bay.take("1,a,1,1", header=",".join(SUMS)).files[0].reasons == ["check"]
    bay.project.approve(2, reason="seen")
    bay.project.run()
    assert len(bay.sql()) == 1


@pytest.mark.parametrize("expect", ["amount > 0", "sum(amount)", "sum(nothing) = 1", "sum(amount) = stated"])
def test_a_check_must_aggregate(bay, expect):
    bay.feed(SUMS, gate={"checks": [{"name": "a", "expect": expect}]})
    with pytest.raises(SetupError, match=r"gate\.checks\.a\.expect"):
        bay.project.rules("test")


def numbered(bay, *numbers):
    for number in numbers:
        bay.drop(f"orders_{number}.csv", f"id,name\n{number},Ann\n")
    return bay.project.run()


def test_files_are_taken_in_the_order_of_their_numbers_and_wait_after_a_gap(staged):
    (bay := staged).feed(source={"sequence": r"orders_(\d+)"})
    report = numbered(bay, 10, 9, 12, 14)
    assert [file.name for file in report.files] == ["orders_9.csv", "orders_10.csv"]
    assert report.exit_status == 4 and "number 11 is missing" in report.troubles[0].message
    assert len(numbered(bay, 11).files) == 2
    assert bay.cli("resume", "test", "--next", 14).status == 0
    assert (bay.project.run().exit_status, len(bay.sql())) == (0, 5)
    assert numbered(bay, 3).files[0].reasons == ["out_of_sequence"]


def test_under_replace_a_lower_number_fails_and_that_of_a_failed_file_may_come_again(bay):
    bay.feed(source={"sequence": r"orders_(\d+)"}, on_duplicate="replace")
    numbered(bay, 5)
    assert numbered(bay, 5).files[0].status == "FAILED"
    bay.drop("orders_6.csv", "id,nom\n6,Ann\n")
    assert bay.project.run().files[0].status == "FAILED"
    assert numbered(bay, 6, 7).exit_status == 0
    bay.project.resume("test", next=1)
    assert numbered(bay, 1, 2).exit_status == 0


def mistyped(chance, text):
    at = chance.randrange(len(text) - 1)
    ways = [
        text[:at] + text[at + 1 :],
        text[:at] + text[at + 1] + text[at] + text[at + 2 :],
        text[:at] + chance.choice("0123456789") + text[at + 1 :],
        text.replace(",", "."),
        text[3:6] + text[:3] + text[6:] if "/" in text else text + " EUR",
    ]
    return chance.choice(ways)


def test_ordinary_typing_errors_hardly_ever_stop_a_file(bay):
    """One cell in fifty is mistyped, among them swapped dates and wrong marks."""
    chance, files = random.Random(ROTATION), 300 if IS_THOROUGH else 40
    fields = {"id": {}, "due": DATES["name"], "price": AMOUNTS["name"], "note": {"optional_column": True}}
    bay.feed(fields, on_duplicate="replace", target=None, format={"delimiter": ";"})
    for number in range(files):
        lines = ["id;due;price" + chance.choice(["", ";note"])]
        for id in range(chance.choice([1, 5, 30, 200])):
            day = date(2026, 1, 1) + timedelta(number + chance.choice([0, 0, 14, 30]))
            cells = f"{day:%d/%m/%Y}", f"{chance.lognormvariate(5, 2):,.2f}".translate(str.maketrans(",.", ".,"))
            typed = (mistyped(chance, cell) if chance.random() < 0.02 else cell for cell in cells)
            lines.append(";".join([f"{number}-{id}", *typed]) + ";" * ("note" in lines[0]))
        bay.drop(f"{number:03}.csv", "\n".join([*lines, ""]))
    taken = bay.project.import_files().files
    assert sum("ERROR" in file.rows for file in taken) > files / 5
    assert sum(file.needs_approval for file in taken) <= files / 30


def test_no_sign_fires_on_a_public_shops_invoices_month_by_month(bay):
    invoices = pl.read_csv(shared("data/chinook/Invoice.csv"), separator="\t", infer_schema=False)
    day = pl.col("InvoiceDate").str.head(10).str.to_date()
    invoices = invoices.with_columns(InvoiceDate=day.dt.to_string("%d/%m/%Y"), month=day.dt.to_string("%Y-%m"))
    fields = {"InvoiceId": {}, "InvoiceDate": DATES["name"], "Total": {"type": "decimal"}}
    bay.feed(fields | {"BillingState": {"optional_column": True}}, key="InvoiceId", on_duplicate="replace")
    for (month,), own in invoices.partition_by("month", as_dict=True).items():
        bay.drop(f"{month}.csv", own.write_csv())
    assert (bay.project.run().exit_status, len(bay.sql())) == (0, len(invoices))


@pytest.mark.parametrize(
    ("settings", "habit"), [({"snapshot": {}, "target": TABLE | {"on_delete": "delete"}}, 1), ({}, 3)]
)
def test_a_file_that_is_cut_within_its_last_value_waits(bay, settings, habit):
    bay.feed(on_duplicate="replace", **settings)
    for night in range(habit):
        bay.take(f"1,{night}", "2,125.50")
    bay.drop("cut.csv", "id,name\n1,0\n2,12")
    assert bay.project.run().files[-1].reasons == ["cut"] and bay.sql()[1] == ("2", "125.50")


@pytest.mark.parametrize("saved", [gzip.compress, lambda text: text.replace(b"\n", b"\r\n").replace(b",", b";")])
def test_last_weeks_file_waits_however_it_was_saved(bay, small_batches, saved):
    bay.feed(on_duplicate="replace")
    old = "id,name\n" + "".join(f"{id},Ann\n" for id in range(20))
    bay.take(*old.split()[1:])
    bay.take("1,Bob")
    bay.drop("old.csv", saved(old.encode()))
    assert bay.project.run().files[-1].reasons == ["undoing"] and ("1", "Bob") in bay.sql()
