"""In a snapshot, a record that omits an optional column which other records have has an empty value there.

Only a column that the whole file lacks is absent, and so leaves the target's values unchanged.
"""

from collections.abc import Iterable, Iterator

import polars as pl

from loadbay.core.records import ORIGINAL
from loadbay.settings import Feed
from loadbay.stage import StagedFile


class OptionalColumns:
    """Fills the omitted cells of one file as it is read."""

    def __init__(self, feed: Feed, file: StagedFile, present_columns: Iterable[str] = ()) -> None:
        """`present_columns` are those that a first pass over the file has found in some record."""
        self.present_columns = set(present_columns)
        self._unfilled_columns: set[str] = set()
        self._columns: set[str] = set()
        # A sheet has a header of its own, so a column that it lacks is absent.
        if feed.snapshot and not (file.adopted or file.is_returned or file.layout.kind == "workbook"):
            columns_by_field = feed.columns_of(file.layout.head_columns)
            for name, column in columns_by_field.items():
                if feed.fields[name].may_be_absent:
                    self._columns.add(ORIGINAL + column)

    def fill_omitted_cells(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for records in frames:
            self.present_columns.update(column for column in self._columns if records[column].count())
            if len(records):
                self._unfilled_columns |= self._columns - self.present_columns
            if self.present_columns:
                records = records.with_columns(records[column].fill_null("") for column in self.present_columns)
            yield records

    @property
    def needs_second_pass(self) -> bool:
        """Whether a column first appeared after a batch that lacks it had been staged."""
        return bool(self._unfilled_columns & self.present_columns)
