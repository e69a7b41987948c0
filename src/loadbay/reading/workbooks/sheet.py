"""What a workbook's reader needs of a sheet, whichever format holds it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from loadbay.errors import FileFailed
from loadbay.messages import workbook_errors

# A block of filled cells, in order. Rows count from 1 and columns from 0. A number stands as its digits, and has the
# id of a display format. So has a date, which is a number of days or ISO 8601. A text has no format.
CELLS = pl.Schema({"row": pl.Int64(), "column": pl.Int64(), "text": pl.String(), "format": pl.Int64()})
MERGED = pl.Schema({"row": pl.Int64(), "last": pl.Int64(), "column": pl.Int64()})
# `Sheet.filled` adds the first row of a cell's merged range. It is null unless that range covers other filled rows.
MERGE_START = "merge_start"
FILLED_CELLS = pl.Schema({**CELLS, MERGE_START: pl.Int64()})
_ROW = pl.col("row")

# A workbook stores a text once, however many cells show it. So a small one can hold more than any memory.
_FREE_TEXT, _TEXT_PER_CELL = 50 * 1000**2, 2000
_BYTES_OF_CELL = 40


class Extent(NamedTuple):
    last_row: int
    merged: pl.DataFrame  # the ranges that are merged over several rows


@dataclass(frozen=True)
class Sheet:
    name: str
    is_visible: bool
    formats: dict[int, str]
    counts_from_1904: bool
    stated_width: Callable[[], int]
    extent: Callable[[], Extent]
    blocks: Callable[[], Iterator[pl.DataFrame]]  # no row is in two of them

    def filled(self) -> Iterator[pl.DataFrame]:
        """Yields the blocks. A cell that is merged over several rows stands in each of them that has a value."""
        merged, open = self.extent().merged.sort("row"), pl.DataFrame(schema=CELLS | MERGED)
        last, text, count = 0, 0, 0
        for cells in filter(len, self.blocks()):
            if cells["row"][0] <= last:
                raise FileFailed(workbook_errors.UNORDERED_ROWS())
            last = cells["row"][-1]
            start, end = merged["row"].search_sorted(pl.Series([cells["row"][0], last + 1]), side="left")
            if start < end:
                open = pl.concat([open, cells.join(merged[start:end], on=["row", "column"])])
            cells = cells.with_columns(pl.lit(None, pl.Int64).alias(MERGE_START))
            if len(open):
                cells, open = _with_merged(cells, open), open.filter(pl.col("last") > last)
            text, count = text + int(_size(cells["text"]).sum()), count + len(cells)
            require_room(text, count)
            yield cells


def _size(texts: pl.Series) -> pl.Series:
    return texts.str.len_bytes().cast(pl.Int64)


def require_room(text: int, cells: int) -> None:
    """Is called before so many bytes of text are put into so many cells."""
    if text > _FREE_TEXT + _TEXT_PER_CELL * cells:
        raise FileFailed(workbook_errors.TOO_REPETITIVE())


def _with_merged(cells: pl.DataFrame, open: pl.DataFrame) -> pl.DataFrame:
    rows = cells["row"].unique(maintain_order=True)
    first, end = (rows.search_sorted(open[name], side="right").cast(pl.Int64) for name in ("row", "last"))
    require_room(int(((end - first).clip(0) * (_size(open["text"]) + _BYTES_OF_CELL)).sum()), len(cells))
    open = open.with_columns(_ROW.alias(MERGE_START))
    origins = open.filter((end > first) & (open["row"] >= rows[0])).select(FILLED_CELLS.names())
    copies = open.with_columns(row=pl.int_ranges(first, end)).explode("row").drop_nulls("row")
    copies = copies.with_columns(row=rows.gather(copies["row"])).select(FILLED_CELLS.names())
    return pl.concat([cells, origins, copies]).unique(["row", "column"], keep="last").sort("row", "column")
