"""Marks the numbers that a merged range would repeat in several rows. The rules make a marked cell an error."""

from collections.abc import Mapping

import polars as pl

from loadbay.core.documents import OF_LINES
from loadbay.core.records import MERGED_NUMBER
from loadbay.reading.workbooks.sheet import MERGE_START
from loadbay.settings import Feed, Shape

_ROW = pl.col("row")
_COLUMN = pl.col("column")
_TEXT = pl.col("text")


class MergedNumbers:
    """A number may be merged if it is part of the key, or if it is a head's and stays within one document."""

    def __init__(self, shape: Shape, column_indexes: Mapping[str, int]) -> None:
        """`shape` is flat, and `column_indexes` has the column of each field that is read."""
        self._key_columns = [index for name, index in column_indexes.items() if name in shape.key_inputs]
        self._row_columns: list[int] = []
        self._head_columns: list[int] = []
        self._last_keys = pl.DataFrame(schema={"column": pl.Int64, MERGE_START: pl.Int64, "key": pl.String})
        if not isinstance(shape, Feed):  # nothing adds up the rows of a look-up
            return
        has_lines = any(name.startswith(OF_LINES) for name in shape.fields)
        for name, index in column_indexes.items():
            field = shape.fields[name]
            is_identifier = index in self._key_columns and field.type == "integer"
            if not field.is_number or is_identifier:
                continue
            if has_lines and not name.startswith(OF_LINES):
                self._head_columns.append(index)
            else:
                self._row_columns.append(index)

    def mark_cells(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Take the blocks of a sheet in order, with their texts spelled."""
        if not cells[MERGE_START].count():
            self._last_keys = self._last_keys.clear()
            return cells
        is_repeated = pl.col(MERGE_START).is_not_null() & _COLUMN.is_in(self._row_columns)
        if self._head_columns:
            shared_ranges = self._find_ranges_of_several_documents(cells)
            is_repeated |= pl.struct("column", MERGE_START).is_in(shared_ranges.to_struct().implode())
        return cells.with_columns(text=pl.when(is_repeated).then(f"{MERGED_NUMBER} " + _TEXT).otherwise(_TEXT))

    def _find_ranges_of_several_documents(self, cells: pl.DataFrame) -> pl.DataFrame:
        key_cells = cells.filter(_COLUMN.is_in(self._key_columns), _TEXT.str.strip_chars() != "")
        keys = key_cells.group_by("row").agg(key=_TEXT.str.strip_chars().str.join("\0"))
        merged_cells = cells.filter(_COLUMN.is_in(self._head_columns)).drop_nulls(MERGE_START)
        range_keys = merged_cells.join(keys, on="row").select(self._last_keys.columns)
        continued_keys = self._last_keys.join(
            merged_cells.filter(pl.col(MERGE_START) < _ROW.min()), on=["column", MERGE_START], how="semi"
        )
        self._last_keys = pl.concat([continued_keys, range_keys]).unique()
        return self._last_keys.group_by("column", MERGE_START).len().filter(pl.col("len") > 1).drop("len")
