"""Writes open rows as a sheet to correct in a spreadsheet."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Literal

import polars as pl

from loadbay.core.documents import OF_LINES
from loadbay.core.problems import is_malformed
from loadbay.core.records import ERROR_DETAIL, RAW_EDIT
from loadbay.reports.error_file import as_text, csv_header, csv_lines
from loadbay.results import Line, Row
from loadbay.settings import Feed

MOST_ROWS = 200_000
ID_COLUMN, RAW_COLUMN = "Loadbay_Row", "Loadbay_Raw_Record"
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_LONGEST_CELL = 32_000  # a workbook's limit, less room for the guard


def in_sheet(text: str | None) -> str:
    return _UNPRINTABLE.sub("␀", text or "").replace("\r\n", "\n").replace("\r", "\n")[:_LONGEST_CELL]


def sheet_columns(feed: Feed) -> dict[str, str]:
    """Gives each column of a sheet, with a field that reads it."""
    return {spellings[0]: field for field, spellings in feed.flat.spellings.items()}


def _pages(feed: Feed, rows: Iterator[Row]) -> Iterator[pl.DataFrame]:
    """Yields the sheet's rows in pages. Each line of a document has a row of its own, which repeats the head."""
    of_lines = feed.of_lines if feed.lines else None

    def lines(row: Row) -> Iterator[list[str]]:
        head, malformed = row.original | row.edits, is_malformed(row.problems)
        of_head = {field: head[column] for field, column in feed.columns_of(list(head)).items()}
        raw = head.get(RAW_EDIT, row.raw) if malformed else ""
        kept: list[Line | None] = [line for line in row.lines or () if not line.removed and not malformed]
        for line in kept or [None]:
            cells, id = dict(of_head), f"row {row.id} v{row.version}"  # a bare 3:17 would be taken for a time of day
            if line and of_lines:
                cells |= {
                    OF_LINES + field: line.cells[column]
                    for field, column in of_lines.columns_of(list(line.cells)).items()
                }
                id += f" line {line.number}"
            detail = "; ".join(p.message for p in row.problems if not line or p.record in (None, line.number))
            yield list(map(in_sheet, [id, *("" if malformed else cells.get(field) for field in fields), raw, detail]))

    fields, every = list(sheet_columns(feed).values()), (line for row in rows for line in lines(row))
    while page := list(islice(every, 5000)):
        yield pl.DataFrame(page, orient="row")


def write_sheet(feed: Feed, rows: Iterator[Row], format: Literal["csv", "xlsx"], out: IO[bytes]) -> None:
    names = [ID_COLUMN, *sheet_columns(feed), RAW_COLUMN, ERROR_DETAIL]
    if format == "csv":
        out.write(csv_header(names).encode("utf-8-sig"))
        out.writelines(csv_lines(page).encode() for page in _pages(feed, rows))
    else:
        _write_workbook(
            names, (row for page in _pages(feed, rows) for row in page.select(as_text(pl.all())).rows()), out
        )


def _write_workbook(names: list[str], rows: Iterable[tuple[str, ...]], out: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Open rows")
    sheet.freeze_panes = "B2"
    for number, name in enumerate(names, 1):
        sheet.column_dimensions[get_column_letter(number)].width = 70 if name == ERROR_DETAIL else 20

    def text(value: str) -> object:
        cell = WriteOnlyCell(sheet, value)
        cell.data_type, cell.number_format = "s", "@"  # so that what is typed keeps its leading zeros too
        return cell

    sheet.append(list(map(text, names)))
    for row in rows:
        sheet.append(list(map(text, row)))
    book.save(out)
