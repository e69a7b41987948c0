"""Recounts a file from its batches and loose rows, and checks the stage's invariants."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import ERASED, KEY, LINE, SUPERSEDED_BY, VALID, RowId
from loadbay.results import FileStatus, RowStatus, count_open, format_counts
from loadbay.stage.batches import Batches
from loadbay.stage.files import StagedFile
from loadbay.stage.keys import Keys
from loadbay.stage.queries import Queries
from loadbay.stage.tables import files, keys, rows
from loadbay.stage.view import View

_FLOWING = [RowStatus.READY.value, RowStatus.COMPLETED.value]


@dataclass(eq=False)
class Audit(Queries):
    _keys: Keys
    _batches: Batches
    _view: View

    def faults(self, file: StagedFile, *, is_indexed: bool) -> Iterator[str]:
        """Yields what is wrong with a staged file. `is_indexed` says whether its feed keeps an index of keys."""
        recount = Counter(dict.fromkeys(RowStatus, 0))
        last_line = loose_in_batches = 0
        for batch in self._batches.of_file(file.id):
            where = f"lines {batch.first_line} to {batch.last_line}"
            try:
                records = self._batches.packed(batch).records().select(LINE, KEY, VALID)
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, sa.exc.NoResultFound):
                yield f"{where} cannot be read"
                continue
            if records[LINE][0] <= last_line or not records[LINE].is_sorted():
                yield f"{where} overlap others, or are out of order"
            last_line = batch.last_line
            all_rows = self._view.of_batch(batch, records)
            loose_in_batches += int(all_rows["is_loose"].sum())
            recount.update({RowStatus(status): n for status, n in all_rows["status"].value_counts().rows()})
            flowing = all_rows.filter(pl.col("status").is_in(_FLOWING))
            if not flowing[VALID].all():
                yield f"{where}: an invalid row is READY or COMPLETED"
            yield from self._orphans(all_rows)
            if is_indexed and (keyless := self._without_key(file, flowing)):
                yield f"{where}: {keyless} READY or COMPLETED rows do not hold their key"
        if recount != Counter(file.rows) or recount.total() != file.records:
            yield f"its counts say {format_counts(file.rows)}, but a recount gives {format_counts(+recount)}"
        if loose_in_batches != self._db.scalar(sa.select(sa.func.count()).where(rows.c.file_id == file.id)):
            yield "it has loose rows that are none of its records"
        if file.status != (status := self._status(file)):
            yield f"it is {file.status}, but its rows make it {status}"

    def key_faults(self) -> Iterator[str]:
        usable = sa.select(files.c.id).where(files.c.status != FileStatus.FAILED)
        if count := self._db.scalar(sa.select(sa.func.count()).where(keys.c.file_id.not_in(usable))):
            yield f"{count} keys are held by files that are FAILED or missing"

    def _orphans(self, all_rows: pl.DataFrame) -> Iterator[str]:
        """Finds the rows that are superseded by one that was withdrawn or gave up its key."""
        superseded = all_rows.filter(status=RowStatus.SUPERSEDED.value, is_correction=False).select(LINE, SUPERSEDED_BY)
        in_files = superseded[SUPERSEDED_BY].str.split(":").list.first().cast(pl.Int64).unique()
        gone = sa.select(rows.c.file_id, rows.c.line).where(
            self._backend.among(rows.c.file_id, in_files), rows.c.released
        )
        names = [str(RowId(*id)) for id in self._db.execute(gone)] if len(superseded) else []
        if len(orphans := superseded.filter(pl.col(SUPERSEDED_BY).is_in(names)).sort(LINE)):
            line, by = orphans.row(0)
            yield (
                f"{len(orphans):,} rows are SUPERSEDED by nothing that stands, such as line {line} by row {by}. "
                "To have "
                f"them judged again, `withdraw` that row's file once more, or run: loadbay dismiss {by} --release-key"
            )

    def _without_key(self, file: StagedFile, flowing: pl.DataFrame) -> int:
        """Counts the rows that lack their key in the index, unless it went to a row that someone accepted."""
        flowing = flowing.filter(~pl.col(KEY).str.starts_with(ERASED))
        keyed = flowing.join(self._keys.holders(file.feed, flowing[KEY]), on=KEY, how="left")
        holds = (pl.col("holder_file") == file.id) & (pl.col("holder_line") == pl.col(LINE))
        others = keyed.filter(~holds.fill_null(False)).select("holder_file", "holder_line")
        holders = [RowId(*id) for id in others.drop_nulls().rows()]
        is_loose = sa.select(rows.c.file_id, rows.c.line)  # as every accepted row is
        accepted = {
            RowId(*id) for among in self._by_id(rows, holders) for id in self._db.execute(is_loose.where(among))
        }
        return len(others) - sum(id in accepted for id in holders)

    @staticmethod
    def _status(file: StagedFile) -> FileStatus:
        if not file.is_staged or RowStatus.IMPORTED in file.rows:
            return FileStatus.IMPORTING
        if file.status == FileStatus.FAILED and not file.rows:
            return FileStatus.FAILED
        return FileStatus.ERROR if count_open(file.rows) else FileStatus.SUCCESS
