"""The one view of rows as they stand, as frames. A loose row overrides its record in the batch.

Totals, replies, the audit and `rows.py` read rows here, so that none of them has to know where a row lies.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import (
    DELETES,
    KEY,
    LINE,
    PROBLEMS,
    SENT_NOTES,
    SUPERSEDED_BY,
    VALID,
    VALUE,
    StagedRow,
    note_of,
    ranks,
)
from loadbay.core.schema import Schema
from loadbay.results import RowStatus
from loadbay.stage.batches import Batches, StagedBatch
from loadbay.stage.keys import Keys
from loadbay.stage.loose import LooseRows
from loadbay.stage.queries import Queries
from loadbay.stage.tables import rows

_TEXTS = [KEY, "status", SUPERSEDED_BY, DELETES]
_FLAGS = {
    VALID: rows.c.valid,
    "released": rows.c.released,
    "is_loose": sa.true(),
    "is_changed": rows.c.version > 0,
    "is_emptied": rows.c.original == "{}",
    "is_malformed": rows.c.raw.is_not(None),
    "is_correction": rows.c.corrects.is_not(None),
}
_FOUND = {"file_id": pl.Int64, LINE: pl.Int64, KEY: pl.String, "status": pl.String, DELETES: pl.String}
_FOUND |= dict.fromkeys([VALID, "released", "may_be_in_target"], pl.Boolean)


def _with_status(batch: StagedBatch, records: pl.DataFrame) -> pl.DataFrame:
    status = pl.when(pl.col(SUPERSEDED_BY).is_not_null()).then(pl.lit(RowStatus.SUPERSEDED.value))
    is_done = pl.col(LINE) <= batch.sent_through
    if batch.unchanged and batch.sent_through < batch.last_line:
        is_done |= pl.col(LINE).is_in(batch.unchanged_lines().implode())
    is_sent = status.when(is_done).then(pl.lit(RowStatus.COMPLETED.value))
    records = records.join(batch.superseded_lines(), on=LINE, how="left", maintain_order="left")
    records = records.with_columns(status=is_sent.otherwise(pl.lit(batch.status.value)))
    return records.with_columns(released=pl.col("status") == RowStatus.DISMISSED.value)


def values_of_loose(loose: list[StagedRow], schema: Schema) -> pl.DataFrame:
    """Gives LINE, DELETES, SENT_NOTES and the delivered values of loose rows, in the columns of a batch."""
    values = schema.entities_from_json([row.entity for row in loose]).rename(lambda name: VALUE + name)
    notes = (pl.Series(note, [note_of(row.entity, note) for row in loose], pl.String) for note in SENT_NOTES)
    deletes = pl.Series(DELETES, [row.deletes for row in loose], pl.String)
    return values.with_columns(pl.Series(LINE, [row.line for row in loose], pl.Int64), deletes, *notes)


@dataclass(eq=False)
class View(Queries):
    _keys: Keys
    _loose: LooseRows
    _batches: Batches

    def of_batch(
        self, batch: StagedBatch, records: pl.DataFrame | None = None, *, with_problems: bool = False
    ) -> pl.DataFrame:
        """Gives each row of a batch with the columns in `_TEXTS` and `_FLAGS`, as they stand.

        `records` chooses the rows by their LINE, and may bring further columns, which stay as they are. With
        `with_problems`, loose rows also have their PROBLEMS.
        """
        records = self._batches.packed(batch, with_records=False).keys() if records is None else records
        texts = [*_TEXTS, PROBLEMS] if with_problems else _TEXTS
        query = sa.select(rows.c.line, *(rows.c[name] for name in texts), *_FLAGS.values())
        own = query.where(rows.c.file_id == batch.file_id, rows.c.line.between(batch.first_line, batch.last_line))
        loose = self._frame(own, {LINE: pl.Int64} | dict.fromkeys(texts, pl.String) | dict.fromkeys(_FLAGS, pl.Boolean))
        frame = _with_status(batch, records)
        lacking = {name: dtype for name, dtype in loose.schema.items() if name not in frame.columns}
        frame = frame.with_columns(
            pl.lit(False if n in _FLAGS else None, dtype).alias(n) for n, dtype in lacking.items()
        )
        return frame.update(loose, on=LINE, include_nulls=True) if len(loose) else frame

    def of_file(self, file_id: int) -> Iterator[pl.DataFrame]:
        return map(self.of_batch, self._batches.of_file(file_id))

    def batched(self, batch: StagedBatch, records: pl.DataFrame) -> pl.DataFrame:
        """Leaves out those of a batch's records that are loose, and gives the others their `status`."""
        first, last = records.select(first=pl.col(LINE).min(), last=pl.col(LINE).max()).fill_null(0).row(0)
        loose = self._loose.lines(batch.file_id, first, last)
        return _with_status(batch, records.filter(~pl.col(LINE).is_in(loose.implode())))

    def values(self, batch: StagedBatch, schema: Schema, lines: range, loose: list[StagedRow]) -> pl.DataFrame:
        """Gives the delivered values of `loose` and of a batch's READY rows on `lines`, in line order.

        The columns are those of `values_of_loose`.
        """
        parts = [values_of_loose(loose, schema)] if loose else []
        if batch.status == RowStatus.READY:
            records = self._batches.packed(batch).records([*schema.value_columns, *SENT_NOTES])
            ready = self.batched(batch, records.filter(pl.col(LINE).is_between(lines.start, lines.stop - 1)))
            wanted = pl.selectors.by_name(LINE, DELETES, *SENT_NOTES, *schema.value_columns, require_all=False)
            parts += [ready] if len(ready := ready.filter(status=RowStatus.READY.value).select(wanted)) else []
        return pl.concat(parts, how="diagonal_relaxed").sort(LINE) if parts else pl.DataFrame()

    def with_keys(self, feed: str, keys: pl.Series, from_file: int) -> pl.DataFrame:
        """Gives the columns in `_FOUND` of the rows with these keys, from one file on, in the order of their `rank`.

        Records of returned error files take no key, and so are left out.
        """
        erased = self._keys.erased_forms(feed, keys)
        keys = pl.concat([keys, erased["form"]])
        wanted = self._loose.has_key(feed, keys), (rows.c.file_id + 0) >= from_file, rows.c.corrects.is_(None)
        parts = [self._frame(sa.select(*(rows.c[name] for name in _FOUND)).where(*wanted), _FOUND)]
        for batch, found in self._batches.with_keys(feed, keys, from_file):
            batched = self.batched(batch, found.filter(VALID))
            parts.append(
                batched.with_columns(file_id=pl.lit(batch.file_id, pl.Int64), may_be_in_target=False).select(*_FOUND)
            )
        key = pl.col(KEY).replace(erased["form"], erased[KEY])
        return pl.concat(parts).with_columns(key, ranks(pl.col("file_id"))).sort("rank")
