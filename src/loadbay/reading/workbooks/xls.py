"""The sheets of an old `.xls` workbook. It is read into memory whole, and a sheet has at most 65,536 rows.

Calamine tells no display formats, and this format cannot be cut into pieces that carry them. So xlrd reads it.
"""

import io
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import polars as pl
import xlrd

from loadbay.errors import FileFailed
from loadbay.messages import workbook_errors
from loadbay.reading.workbooks.display import BUILT_IN
from loadbay.reading.workbooks.sheet import CELLS, MERGED, Extent, Sheet

_LARGEST = 50 * 1000**2
_CELLS_IN_BLOCK = 10_000  # each may show a text of 32 kB


def sheets_in(stream: IO[bytes]) -> list[Sheet]:
    if len(content := stream.read(_LARGEST + 1)) > _LARGEST:
        raise FileFailed(workbook_errors.XLS_TOO_LARGE())
    book = xlrd.open_workbook(file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    formats = BUILT_IN | {id: own.format_str for id, own in book.format_map.items() if own.format_str}
    formats = {id: "mm-dd-yy" if text == "m/d/yy" else text for id, text in formats.items()}  # as .xlsx names it
    return [
        Sheet(
            sheet.name,
            not sheet.visibility,
            formats,
            bool(book.datemode),
            partial(int, sheet.ncols),
            partial(_extent, sheet),
            partial(_blocks, book, sheet),
        )
        for sheet in book.sheets()
    ]


def _extent(sheet: Any) -> Extent:
    ranges = [(first + 1, last, column) for first, last, column, _ in sheet.merged_cells]
    return Extent(sheet.nrows, pl.DataFrame(ranges, MERGED, orient="row"))


def _blocks(book: Any, sheet: Any) -> Iterator[pl.DataFrame]:
    cells: list[tuple[int, int, str, int | None]] = []
    for number, row in enumerate(sheet.get_rows(), 1):
        cells += [(number, column, *_cell(book, cell)) for column, cell in enumerate(row) if cell.value != ""]
        if number == sheet.nrows or len(cells) >= _CELLS_IN_BLOCK:
            yield pl.DataFrame(cells, CELLS, orient="row")
            cells = []


def _cell(book: Any, cell: Any) -> tuple[str, int | None]:
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return xlrd.error_text_from_code.get(cell.value, "#VALUE!"), None
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return str(bool(cell.value)).upper(), None
    return str(cell.value), None if cell.ctype == xlrd.XL_CELL_TEXT else book.xf_list[cell.xf_index].format_key
