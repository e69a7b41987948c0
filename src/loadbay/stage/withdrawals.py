"""Withdraws a batch as a whole, so that its rows need not each become a loose row."""

from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import KEY, LINE, SUPERSEDED_BY, to_json
from loadbay.results import OPEN, RowStatus
from loadbay.stage.batches import Batches, StagedBatch
from loadbay.stage.feeds import Feeds
from loadbay.stage.files import StagedFile
from loadbay.stage.queries import Queries
from loadbay.stage.tables import entries, keys, rows, sends
from loadbay.stage.view import View

_EARLIER = to_json({"status": RowStatus.READY, "released": False})


@dataclass(eq=False)
class Withdrawals(Queries):
    _feeds: Feeds
    _batches: Batches
    _view: View

    def ready_in(self, file: StagedFile, batch: StagedBatch) -> pl.DataFrame | None:
        """Gives LINE, KEY and `matters` of the READY rows that lie in a batch.

        It returns None if they must be withdrawn one by one: while a send of the file is unanswered, or if the index
        may have their keys in a second form. A row `matters` if it has superseded another, or if an open row has its
        key.
        """
        unanswered = sa.select(sends.c.id).filter_by(state="unanswered", file_id=file.id)
        if batch.status != RowStatus.READY or file.key_reading or self._db.scalar(unanswered.limit(1)):
            return None
        found = self._view.batched(batch, self._batches.packed(batch, with_records=False).keys())
        own = rows.c.feed == file.feed
        open = self._frame(sa.select(rows.c.key).where(rows.c.status.in_(OPEN), own), {KEY: pl.String})[KEY]
        loose = sa.select(rows.c.superseded_by).where(rows.c.status == RowStatus.SUPERSEDED, own)
        named = [self._frame(loose, {SUPERSEDED_BY: pl.String})[SUPERSEDED_BY]]
        named += [other.superseded_lines()[SUPERSEDED_BY] for other in self._batches.with_superseded(file.feed)]
        lines = pl.concat(named).str.strip_prefix(f"{file.id}:").cast(pl.Int64, strict=False).drop_nulls()
        matters = pl.col(KEY).is_in(open.implode()).fill_null(False) | pl.col(LINE).is_in(lines.implode())
        return found.filter(status=RowStatus.READY.value).select(LINE, KEY, matters=matters)

    def dismiss(self, file: StagedFile, batch: StagedBatch, ready: pl.DataFrame, change: int | None) -> None:
        """Dismisses the READY rows that still lie in a batch, all of which are in `ready`.

        They give up their keys, and each gets an entry in the history.
        """
        self._batches.withdraw(batch, len(ready))
        of_feed = keys.c.feed_id == self._feeds.get(file.feed).id
        if self._db.scalar(sa.select(keys.c.line).where(of_feed).limit(1)):
            wanted = self._backend.among(keys.c.key, ready[KEY].drop_nulls().sort())
            self._db.execute(keys.delete().where(of_feed, wanted, keys.c.file_id == file.id))
        if change:
            same = {"change_id": change, "file_id": file.id, "status": "DISMISSED", "earlier": _EARLIER, "stands": True}
            lines = self._backend.elements(ready[LINE]).add_columns(*map(sa.literal, same.values()))
            self._db.execute(
                entries.insert().prefix_with("OR FAIL", dialect="sqlite").from_select(["line", *same], lines)
            )
