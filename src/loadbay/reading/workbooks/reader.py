"""The sheets of a workbook. Each row is one record, and its number is the record's line."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, pairwise
from typing import IO

import polars as pl

from loadbay.core.records import ABSENT_MARK, LINE, ORIGINAL
from loadbay.errors import FileFailed, suggest
from loadbay.messages import workbook_errors
from loadbay.reading import header as headers
from loadbay.reading.dialect import Dialect, comma_separated
from loadbay.reading.headed import FindHeader, HeadedReader
from loadbay.reading.header import Header, layout_of
from loadbay.reading.text import MOST_TEXT, SAMPLE, TEXT
from loadbay.reading.workbooks import xls, xlsx
from loadbay.reading.workbooks.merged_numbers import MergedNumbers
from loadbay.reading.workbooks.sheet import FILLED_CELLS, Sheet
from loadbay.reading.workbooks.spelling import Speller
from loadbay.settings import Shape, fold

_ROW, _COLUMN, _TEXT = pl.col("row"), pl.col("column"), pl.col("text")
_BYTES_OF_CELL = 4  # what an empty one counts as, so that a block of wide rows is short
_SPARE_COLUMNS = 20
_ALL = "*"


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (FileFailed, MemoryError):
        raise
    except BaseException as error:  # the libraries let out whatever a damaged part causes, also as a panic of Rust
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0][:100]
        raise FileFailed(workbook_errors.UNREADABLE(cause=cause)) from None


def sheets_of(stream: IO[bytes], kind: str, shape: Shape) -> list[Sheet]:
    with _readable():
        return xlsx.sheets_in(stream, shape.limits) if kind == "xlsx" else xls.sheets_in(stream)


class _Table:
    """A sheet whose first rows have been read, so that a header can be looked for."""

    header: Header
    before = 0  # the lines of the sheets before it

    def __init__(self, sheet: Sheet, shape: Shape) -> None:
        self.sheet, self._rest, most = sheet, sheet.filled(), shape.format.header_within + SAMPLE
        self._first = pl.DataFrame(schema=FILLED_CELLS)
        for cells in self._rest:
            if (self._first.vstack(cells, in_place=True))["row"].n_unique() >= most:
                break
        first = self._first.filter(_ROW.rank("dense") <= most)
        # A stray value far to the right makes its own row malformed, and no other.
        used = first.select((_COLUMN.filter(shape.limits.max_columns + 2 > _COLUMN) + 1).max()).item() or 0
        self.width = max(used, min(sheet.stated_width(), used + _SPARE_COLUMNS, shape.limits.max_columns))
        first = first.filter(most >= _ROW, _TEXT.str.len_bytes().cum_sum() <= MOST_TEXT)
        texts = dict(zip(first.select("row", "column").rows(), Speller({}, {}).texts(first, sheet), strict=True))
        numbers = range(1, max((row for row, _ in texts), default=0) + 1)
        self.head = [comma_separated(texts.get((row, at), "") for at in range(self.width)) for row in numbers]

    def has_header(self, shape: Shape) -> bool:
        with suppress(FileFailed):
            self.header = headers.find_header(self.head, shape, [Dialect()])
            return bool(self.header.end or self.width >= len(self.header.cells))
        return False

    def has_rows(self) -> bool:
        return bool((self._first["row"] > self.header.end).any())

    def blocks(self, width: int) -> Iterator[pl.DataFrame]:
        """Yields the cells below the header, in blocks whose rows take little memory."""
        for cells in chain([self._first], self._rest):
            cells = cells.filter(self.header.end < _ROW)
            size = _TEXT.str.len_bytes().cast(pl.Int64) + _ROW.is_first_distinct() * (width * _BYTES_OF_CELL)
            block = pl.when(_ROW.is_first_distinct()).then(size.cum_sum() // MOST_TEXT).forward_fill()
            yield from cells.with_columns(block=block).partition_by("block", include_key=False)


def _tables(sheets: list[Sheet], shape: Shape, find_header: FindHeader) -> tuple[list[_Table], list[str]]:
    """Gives the sheets to read, and the names of the visible ones that lack the columns."""
    name = shape.format.sheet
    chosen = [sheet for sheet in sheets if (sheet.is_visible if name in (None, _ALL) else sheet.name == name)]
    if not chosen and name in (None, _ALL):
        raise FileFailed(workbook_errors.NO_VISIBLE_SHEET())
    if not chosen:
        suggestion = suggest(name or "", [sheet.name for sheet in sheets])
        raise FileFailed(workbook_errors.NO_SUCH_SHEET(sheet=name, suggestion=suggestion))
    first, *others = tables = [_Table(sheet, shape) for sheet in chosen]
    if name != _ALL or not (fitting := [table for table in tables if table.has_header(shape)]):
        first.header, fitting = find_header(first.head, shape, [Dialect()]), [first]
        if second := next((table for table in others if table.has_header(shape) and table.has_rows()), None):
            raise FileFailed(workbook_errors.SEVERAL_SHEETS(first=first.sheet.name, second=second.sheet.name))
    for earlier, table in pairwise(fitting):
        table.before = earlier.before + earlier.sheet.extent().last_row
    fitting_tables = set(fitting)
    return fitting, [table.sheet.name for table in tables if table not in fitting_tables and table.head]


def _identities(header: Header, shape: Shape) -> list[str]:
    """Names each column so that it has the same name on every sheet."""
    fields = {column: name for name, column in reversed(shape.columns_of(header.cells).items())}
    names = zip(header.cells, headers.name_columns(header), strict=True)
    return [f"field {fields[cell]}" if cell in fields else fold(name or cell) for cell, name in names]


class WorkbookReader(HeadedReader):
    def __init__(self, sheets: list[Sheet], shape: Shape, find_header: FindHeader, mark: str = "") -> None:
        """`mark` is put before each cell that is a number or a date."""
        with _readable():
            self._tables, left_out = _tables(sheets, shape, find_header)
        first, *others = self._tables
        self._order, cells = _identities(first.header, shape), list(first.header.cells)
        for table in others:
            for identity, cell in zip(_identities(table.header, shape), table.header.cells, strict=True):
                if identity not in self._order:
                    self._order.append(identity)
                    cells.append(cell)
        header = replace(first.header, cells=cells)
        sheet_lines = {table.sheet.name: table.before for table in self._tables if others}
        super().__init__(shape, header, replace(layout_of(header), kind="workbook", sheets=sheet_lines), first.head)
        self.skipped_lines += len(left_out)
        self.skipped += [f'sheet "{name}": it lacks the columns' for name in left_out[:10]]
        # Where a text field shares its column, it decides: it must not lose a leading zero.
        read = sorted(shape.columns_of(cells).items(), key=lambda pair: shape.fields[pair[0]].type == "string")
        is_computed = any(shape.fields[name].value for name in shape.key)
        of_key = {cells.index(column): column.strip() for name, column in read if is_computed or name in shape.key}
        self._speller = Speller({cells.index(column): shape.fields[name] for name, column in read}, of_key)
        self.respelled, self._mark = self._speller.respelled, mark
        self._merged_numbers = MergedNumbers(shape, {name: cells.index(column) for name, column in read})

    def _blocks(self) -> Iterator[pl.DataFrame]:
        with _readable():
            for table in self._tables:
                self._preamble_check.check_titles(table.head[: table.header.start], table.before + 1)
                own = _identities(table.header, self._shape)
                places = range(len(own)) if table is self._tables[0] else map(self._order.index, own)
                in_order = dict(enumerate(places))
                yield from (self._rows(cells, table, in_order) for cells in table.blocks(len(self._order)))

    def _rows(self, cells: pl.DataFrame, table: _Table, places: dict[int, int]) -> pl.DataFrame:
        """Puts cells into rows, in the first sheet's order of columns. Those beyond the header come last."""
        width, is_number = len(self._order), pl.col("format").is_not_null()
        cells = cells.with_columns(_COLUMN.replace_strict(places, default=None).fill_null(width + _COLUMN))
        cells = cells.with_columns(text=self._speller.texts(cells, table.sheet))
        cells = self._merged_numbers.mark_cells(cells)
        if self._mark:
            cells = cells.with_columns(text=pl.when(is_number).then(self._mark + _TEXT).otherwise(_TEXT))
        inside = cells.select(at=_ROW.rle_id().cast(pl.Int64) * width + _COLUMN, text=_TEXT).filter(
            cells["column"] < width
        )
        numbers, present = cells["row"].unique(maintain_order=True), set(places.values())
        blank = pl.Series(["" if at in present else ABSENT_MARK for at in range(width)])
        grid = blank.gather(pl.int_range(len(numbers) * width, eager=True) % width).scatter(*inside.sort("at"))
        rows = pl.DataFrame({"row": numbers, "cells": grid.reshape((-1, width)).arr.to_list()})
        if len(inside) < len(cells):
            beyond = cells.filter(width <= _COLUMN).group_by("row").agg(_TEXT)
            rows = rows.join(beyond, on="row", how="left", maintain_order="left")
            rows = rows.select("row", cells=pl.concat_list("cells", _TEXT.fill_null([])))
        text, cell = pl.col("cells"), pl.element()
        if cells["text"].str.contains('[",\r\n]').any():
            quoted = '"' + cell.str.replace_all('"', '""', literal=True) + '"'
            text = text.list.eval(pl.when(cell.str.contains('[",\r\n]')).then(quoted).otherwise(cell))
        return rows.select((_ROW + table.before).alias(LINE), text.list.join(",").alias(TEXT), "cells")

    def _records(self, block: pl.DataFrame) -> pl.DataFrame:
        records: pl.DataFrame = self._cutter.spread(block)
        unmarked = pl.col(f"^{ORIGINAL}(?s:.*)$").replace(ABSENT_MARK, None)
        return records.with_columns(unmarked) if self._tables[1:] else records
