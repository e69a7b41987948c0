"""A workbook's number that is merged over several rows must not count once for each."""

import io

import pytest
import xlwt
from bay import TABLE
from openpyxl.utils import range_boundaries
from writers import workbook

DECIMAL = {"type": "decimal"}
INTEGER = {"type": "integer"}
HEADER = ["id", "total", "item", "amount"]


def write_xls(rows, merged):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sheet", cell_overwrite_ok=True)
    for first_column, first_row, last_column, last_row in map(range_boundaries, merged):
        sheet.merge(first_row - 1, last_row - 1, first_column - 1, last_column - 1)
    for row_index, row in enumerate(rows):
        for column_index, value in enumerate(row):
            sheet.write(row_index, column_index, value)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def write_document_feed(bay):
    lines = {"fields": {"item": {}, "amount": DECIMAL}}
    bay.feed({"id": INTEGER, "total": DECIMAL}, lines=lines, target=TABLE | {"lines_table": "l"})


@pytest.mark.parametrize("write", [workbook, write_xls])
def test_merged_line_amount_is_error(bay, write):
    write_document_feed(bay)
    rows = [HEADER, [1, 100, "a", 100], [None, None, "b"], [None, None, "c"], [2, 3, "d", 1], [None, None, "e", 2]]
    bay.drop("a.xlsx", write(rows, merged=["A2:A4", "B2:B4", "D2:D4", "A5:A6", "B5:B6"]))
    bay.project.run()
    assert "merged over several rows" in bay.row("1:2").error_detail
    assert bay.sql("SELECT id, amount FROM l ORDER BY 2") == [(2, "1"), (2, "2")]
    bay.project.fix("1:2", {"lines.1.amount": "100", "lines.2.amount": "0", "lines.3.amount": "0"})
    bay.project.run()
    assert bay.sql("SELECT sum(amount) FROM l WHERE id = 1") == [(100,)]


def test_total_merged_over_two_documents_is_error(bay):
    write_document_feed(bay)
    bay.drop("a.xlsx", workbook([HEADER, [1, 100, "a", 1], [2, None, "b", 1], [3, 5, "c", 5]], merged=["B2:B3"]))
    bay.project.run()
    assert bay.statuses() == {"1:2": "ERROR", "1:3": "ERROR", "1:4": "COMPLETED"}
    assert bay.sql() == [(3, "5")]


@pytest.mark.parametrize("amount", [DECIMAL | {"fallback": 0}, INTEGER])
def test_merged_amount_in_flat_rows_is_error(bay, amount):
    bay.feed({"id": INTEGER, "item": {}, "amount": amount}, key=["id", "item"])
    rows = [["id", "item", "amount"], [1, "a", 100], [None, "b"], [None, "c", 7], [], [2, "d", 8]]
    bay.drop("a.xlsx", workbook(rows, merged=["A2:A4", "C2:C3", "C4:C5"]))
    bay.project.run()
    assert list(bay.statuses(status="ERROR")) == ["1:2", "1:3"]
    assert [(row[1], int(row[2])) for row in bay.sql()] == [("c", 7), ("d", 8)]


def test_merged_key_on_lines_sheet_is_read(bay):
    lines = {"sheet": "Sheet", "fields": {"amount": DECIMAL}}
    bay.feed({"id": INTEGER}, format={"sheet": "Heads"}, lines=lines, target=TABLE | {"lines_table": "l"})
    bay.drop("a.xlsx", workbook([["id", "amount"], [1, 5], [None, 6]], merged=["A2:A3"], Heads=[["id"], [1]]))
    bay.project.run()
    assert bay.sql("SELECT id, amount FROM l ORDER BY 2") == [(1, "5"), (1, "6")]
