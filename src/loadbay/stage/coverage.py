"""Stores which rows an approval covers, and checks rows and writes against that.

The values in a batch are immutable, so one flag covers all of its READY rows. A row override can change, so it stores
the hash of its approved values. A row that leaves an approved batch gets its hash from `Rows`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import sqlalchemy as sa

from loadbay.core.approval_hash import compute_approval_hash, is_approved
from loadbay.core.records import LINE, StagedRow
from loadbay.core.send import Receipt
from loadbay.results import RowStatus
from loadbay.stage.batches import Batches, StagedBatch
from loadbay.stage.loose import LooseRows, unindexed
from loadbay.stage.queries import Queries
from loadbay.stage.tables import batches, files, rows
from loadbay.stage.view import View

_PAGE_SIZE = 10_000
_UPDATE_HASH = (
    rows.update()
    .where(rows.c.file_id == sa.bindparam("row_file"), rows.c.line == sa.bindparam("row_line"))
    .values(approved_hash=sa.bindparam("hash"))
)


@dataclass(eq=False)
class Coverage(Queries):
    _loose: LooseRows
    _batches: Batches
    _view: View

    def cover_ready_rows(self, file_id: int) -> None:
        """Record that the file's READY rows are approved with their current values."""
        is_ready_batch = batches.c.file_id == file_id, batches.c.status == RowStatus.READY
        self._db.execute(batches.update().where(*is_ready_batch).values(approved=True))
        for page in self._iter_ready_overrides(file_id):
            parameters = [
                {"row_file": file_id, "row_line": row.line, "hash": compute_approval_hash(row)} for row in page
            ]
            self._db.execute(_UPDATE_HASH, parameters)

    def is_file_covered(self, file_id: int) -> bool:
        """Return whether an approval covers each READY row of the file."""
        for batch in self._batches.of_file(file_id, RowStatus.READY):
            if len(self.find_uncovered_lines(batch)):
                return False
        return self._are_overrides_covered(file_id)

    def is_write_covered(self, receipt: Receipt) -> bool:
        """Return whether an approval covers each row of the write that `receipt` identifies."""
        if receipt.is_whole:
            return self.is_file_covered(receipt.file_id)
        if receipt.batch_id is not None:
            return self._batches.get(receipt.batch_id).approved
        is_in_range = rows.c.line.between(receipt.first_line, receipt.last_line)
        return self._are_overrides_covered(receipt.file_id, is_in_range, rows.c.send_id == receipt.id)

    def find_uncovered_lines(self, batch: StagedBatch) -> pl.Series:
        """Return the lines of the READY rows in `batch` that have neither an override nor an approval."""
        if batch.approved:
            return pl.Series(LINE, dtype=pl.Int64)
        keys = self._batches.packed(batch, with_records=False).keys()
        return self._view.batched(batch, keys).filter(status=RowStatus.READY.value)[LINE]

    def find_batches_added_after_approval(self, feed: str) -> list[StagedBatch]:
        """Return the READY batches that were appended to files of `feed` after the approval of those files."""
        query = (
            sa.select(batches.c.id)
            .join(files)
            .where(files.c.feed == feed, sa.text("ready > 0"))  # a literal, so that the partial index is used
            .where(files.c.approved_by.is_not(None), files.c.withdrawal.is_(None))
            .where(batches.c.status == RowStatus.READY, ~batches.c.approved)
        )
        return [self._batches.get(batch_id) for batch_id in self._db.scalars(query).all()]

    def _are_overrides_covered(self, file_id: int, *conditions: Any) -> bool:
        return all(is_approved(row) for page in self._iter_ready_overrides(file_id, *conditions) for row in page)

    def _iter_ready_overrides(self, file_id: int, *conditions: Any) -> Iterator[list[StagedRow]]:
        is_ready = rows.c.file_id == file_id, unindexed(rows.c.status) == RowStatus.READY
        last_line = 0
        while True:
            page = self._loose.where(*is_ready, *conditions, rows.c.line > last_line, limit=_PAGE_SIZE)
            if page:
                yield page
            if len(page) < _PAGE_SIZE:
                return
            last_line = page[-1].line
