"""Finds rows for a person who knows a key only roughly."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import KEY, LINE, RowId, StagedRow
from loadbay.results import OPEN, FileStatus
from loadbay.stage.batches import Batches
from loadbay.stage.files import Files
from loadbay.stage.fingerprints import bare, ends_like
from loadbay.stage.loose import raw_has, unindexed
from loadbay.stage.queries import Queries
from loadbay.stage.rows import Rows
from loadbay.stage.tables import files, rows

_EDITED = {"file_id": pl.Int64, LINE: pl.Int64, KEY: pl.String}
# A search opens batches of so many lines in all. Opening a small one takes as long as this many lines do.
_MOST_LINES, _SMALL_BATCH = 180_000, 7_000


@dataclass(eq=False)
class KeySearch(Queries):
    _files: Files
    _batches: Batches
    _rows: Rows

    def like(self, feeds: list[str], texts: list[str], since: datetime, limit: int) -> tuple[list[StagedRow], bool]:
        """Finds the keys that end like these texts, among open rows and those of files that came `since`.

        It starts at the latest file, and also tells whether it has stopped before the earliest.
        """
        wanted, ids, is_cut = pl.Series(texts), list[RowId](), False
        spread = ("%".join(["", *text[-100:], ""]) for text in set(bare(wanted)))
        edited = sa.select(rows.c.file_id, rows.c.line, rows.c.edited_key).where(rows.c.edited_key.is_not(None))
        keys = self._frame(edited.where(sa.or_(*map(rows.c.edited_key.like, spread))), _EDITED)
        ids += (RowId(*id) for *id, _ in keys.filter(ends_like(pl.col(KEY), wanted)).tail(limit).rows())
        searched = files.c.feed.in_(feeds), (files.c.arrived_at >= since) | (files.c.status == FileStatus.ERROR)
        lines = 0
        for batch, keys in self._batches.with_like(wanted, *searched):
            if is_cut := len(ids) >= limit or lines > _MOST_LINES:
                break
            ids += [RowId(batch.file_id, line) for line in keys[LINE].tail(limit)]
            lines += max(_SMALL_BATCH, batch.last_line - batch.first_line)
        found, owners = self._rows.get(ids)[::-1], self._files.by_id(id.file_id for id in ids)
        alike = pl.select(ends_like(pl.lit(pl.Series([row.key for row in found], dtype=pl.String)), wanted)).to_series()
        found = [row for row, fits in zip(found, alike, strict=True) if fits and owners[row.file_id].feed in feeds]
        return found, is_cut

    def in_malformed(self, feeds: list[str], text: str, limit: int) -> list[StagedRow]:
        """Finds the open malformed records that hold this text."""
        query = sa.select(rows.c.file_id, rows.c.line).where(rows.c.raw.is_not(None), raw_has(text))
        own = unindexed(rows.c.feed).in_(feeds), unindexed(rows.c.status).in_(OPEN)
        return self._rows.get(RowId(*id) for id in self._db.execute(query.where(*own).limit(limit)))
