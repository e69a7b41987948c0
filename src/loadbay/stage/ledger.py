"""The ledger: for each key, the last row that the target has taken or may have taken.

The rows themselves tell that, also after a purge. Reading all of them would cost more each night, so finished batches
are folded into a few frames. Those are only a summary, and can be dropped and made again. Loose rows are never folded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from loadbay.core.partitions import in_shares
from loadbay.core.records import DELETES, KEY, LINE, VALUES_HASH, RowId, ranks
from loadbay.core.transitions import UNSENT
from loadbay.results import RowStatus
from loadbay.stage.batches import Batches, StagedBatch
from loadbay.stage.feeds import Feeds
from loadbay.stage.files import IS_ERROR_FILE, Files, StagedFile
from loadbay.stage.loose import unindexed
from loadbay.stage.packing import to_parquet
from loadbay.stage.queries import Queries
from loadbay.stage.tables import batches, files, ledgers, rows
from loadbay.stage.view import View

# Of two entries with one `rank`, the one that `is_loose` is the row as it stands now.
ENTRIES = {KEY: pl.String, "rank": pl.Int64, "is_loose": pl.Boolean, "is_delete": pl.Boolean, VALUES_HASH: pl.Int64}
NO_ENTRIES = pl.DataFrame(schema=ENTRIES)
_MOST_UNFOLDED = 30  # batches
_ROWS_IN_A_PART = 500_000
_PART = sa.select(ledgers.c.content, ledgers.c.rows).filter_by(feed_id=sa.bindparam("feed"), part=sa.bindparam("part"))


def entries(records: pl.DataFrame, file_id: pl.Expr, *more: str, is_loose: bool = False) -> pl.DataFrame:
    """Turns records with LINE, KEY, DELETES and VALUES_HASH into entries. The columns in `more` are kept too."""
    own = pl.lit(is_loose).alias("is_loose"), pl.col(DELETES).is_not_null().alias("is_delete")
    return records.drop_nulls(KEY).with_columns(ranks(file_id), *own).select(*ENTRIES, *more)


def latest(folded: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Gives the last entry of each key. No key stands twice in `folded`."""
    if not len(others):
        return folded
    if 4 * len(others) < len(folded):
        is_contested = folded[KEY].is_in(others[KEY].implode())
        return pl.concat(
            [folded.filter(~is_contested), latest(NO_ENTRIES, pl.concat([folded.filter(is_contested), others]))]
        )
    both, order = pl.concat([folded, others]), 2 * pl.col("rank") + pl.col("is_loose")
    return both.filter(order == order.max().over(KEY))


class Side(NamedTuple):
    """Some entries that are read on demand, and about how many they are."""

    frames: Iterator[pl.DataFrame]
    size: int


class Folded(NamedTuple):
    edition: int
    batches: list[int]
    parts: list[tuple[int, bytes]]


def _lines_in(some: list[StagedBatch]) -> int:
    return sum(batch.last_line - batch.first_line + 1 for batch in some)


@dataclass(eq=False)
class Ledger(Queries):
    _feeds: Feeds
    _files: Files
    _batches: Batches
    _view: View

    def _folded(self, feed: str) -> Side:
        id = self._feeds.get(feed).id
        sizes = dict(self._db.execute(sa.select(ledgers.c.part, ledgers.c.rows).filter_by(feed_id=id)).all())
        parts = (self._backend.blobs(self._db, _PART, feed=id, part=part)[0] for part in sizes)
        return Side(chain([NO_ENTRIES], map(pl.read_parquet, parts)), sum(sizes.values()))

    def _of_batches(self, some: list[StagedBatch], status: RowStatus, *more: str) -> Side:
        """Gives the entries for those rows with this status that lie in these batches."""

        def frames() -> Iterator[pl.DataFrame]:
            yield NO_ENTRIES.with_columns(pl.lit(0, pl.Int64).alias(name) for name in more)
            for batch in some:
                batched = self._view.batched(batch, self._batches.packed(batch, with_records=False).keys())
                yield entries(batched.filter(status=status.value), pl.lit(batch.file_id), *more)

        some = [batch for batch in some if status in batch.statuses()]
        return Side(frames(), _lines_in(some))

    def _of_loose(self, feed: str, *conditions: sa.ColumnElement[bool], more: tuple[str, ...] = ()) -> pl.DataFrame:
        """Gives the entries for the loose rows that match.

        If a row's send was never answered, its key counts as being in the target, with unknown values.
        """
        is_sure = ~rows.c.may_be_in_target & ((rows.c.status == RowStatus.COMPLETED) | rows.c.send_id.is_(None))
        columns = rows.c.file_id, rows.c.line, rows.c.key, rows.c.deletes, rows.c.values_hash, is_sure
        schema = {"file_id": pl.Int64, LINE: pl.Int64, KEY: pl.String, DELETES: pl.String, VALUES_HASH: pl.Int64}
        query = sa.select(*columns).where(rows.c.feed == feed, *conditions)
        found = self._frame(query, schema | {"is_sure": pl.Boolean}).drop_nulls(KEY)
        sure = pl.lit(found["is_sure"])
        own = entries(found, pl.col("file_id"), *more, is_loose=True)
        return own.with_columns(pl.col("is_delete") & sure, pl.when(sure).then(VALUES_HASH))

    def compared(self, feed: str, *sides: Side) -> Iterator[list[pl.DataFrame]]:
        """Yields a list of frames for each share of the keys.

        The first frame has the last entry that was sent for each key. The others have the entries of each side.
        """
        statuses = [status for status in RowStatus if status != RowStatus.IMPORTED]
        is_in_send = (unindexed(rows.c.status) == RowStatus.READY) & rows.c.send_id.is_not(None)
        was_sent = (unindexed(rows.c.status) == RowStatus.COMPLETED) | rows.c.may_be_in_target | is_in_send
        folded, loose = self._folded(feed), self._of_loose(feed, rows.c.status.in_(statuses), was_sent)
        unfolded = self._of_batches(self._batches.outside_ledger(feed), RowStatus.COMPLETED)
        size = len(loose) + sum(side.size for side in (folded, unfolded, *sides))
        others = chain(unfolded.frames, [loose])
        for summed_up, more, *rest in in_shares(size, folded.frames, others, *(side.frames for side in sides)):
            yield [latest(summed_up, more), *rest]

    def unsent(self, feed: str, before_file: int) -> Side:
        """Gives the entries for the rows of earlier files that may still be sent."""
        withdrawn = sa.select(files.c.id).where(files.c.feed == feed, files.c.withdrawal.is_not(None))
        earlier = rows.c.file_id < before_file, rows.c.file_id.not_in(withdrawn), rows.c.corrects.is_(None)
        loose, gone = self._of_loose(feed, rows.c.status.in_(UNSENT), *earlier), set(self._db.scalars(withdrawn))
        some = [b for b in self._batches.outside_ledger(feed) if b.file_id < before_file and b.file_id not in gone]
        ready = self._of_batches(some, RowStatus.READY)
        return Side(chain(ready.frames, [loose]), ready.size + len(loose))

    def find_dismissed_malformed_rows(self, file_id: int) -> list[RowId]:
        """Return the ids of a file's malformed records that were dismissed without a key."""
        is_dismissed = unindexed(rows.c.status) == RowStatus.DISMISSED
        conditions = rows.c.file_id == file_id, rows.c.raw.is_not(None), unindexed(rows.c.key).is_(None), is_dismissed
        return [RowId(file_id, line) for line in self._db.scalars(sa.select(rows.c.line).where(*conditions))]

    def find_newer_files(self, feed: str, after_id: int, before_id: int, min_time: float) -> list[int]:
        """Return the ids between `after_id` and `before_id` of the feed's files that were modified after `min_time`.

        Withdrawn files, returned error files and files without rows are left out.
        """
        is_between = files.c.feed == feed, files.c.id > after_id, files.c.id < before_id
        has_rows = files.c.records > 0, files.c.withdrawal.is_(None), ~IS_ERROR_FILE
        query = sa.select(files.c.id).where(*is_between, *has_rows, files.c.modified_at > min_time)
        return list(self._db.scalars(query))

    def to_send(self, file: StagedFile, some: list[StagedBatch], loose: list[sa.ColumnElement[bool]]) -> Side:
        """Gives the entries, each with its LINE, for the READY rows in these batches and for some loose rows."""
        ready, own = self._of_batches(some, RowStatus.READY, LINE), self._of_loose(file.feed, *loose, more=(LINE,))
        return Side(chain(ready.frames, [own]), ready.size + len(own))

    def fold(self, feed: str) -> Folded | None:
        """Works out a new ledger that includes the batches which have been finished since the last one.

        It returns None while those are too few to be worth it.
        """
        folded, some = (
            self._folded(feed),
            [b for b in self._batches.outside_ledger(feed) if b.status != RowStatus.READY],
        )
        if len(some) <= _MOST_UNFOLDED and 2 * _lines_in(some) <= folded.size:
            return None
        new = self._of_batches(some, RowStatus.COMPLETED)
        shares = (latest(*share) for share in in_shares(folded.size + new.size, folded.frames, new.frames))
        parts = [(len(part), to_parquet(part)) for share in shares for part in share.iter_slices(_ROWS_IN_A_PART)]
        return Folded(self._feeds.get(feed).ledger_edition, [batch.id for batch in some], parts)

    def keep(self, feed: str, folded: Folded) -> None:
        """Saves what `fold` has worked out, unless another process has written or dropped the ledger meanwhile."""
        if self._feeds.get(feed).ledger_edition == folded.edition:
            id = self._start_edition(feed)
            for part, (count, content) in enumerate(folded.parts):
                self._db.execute(ledgers.insert().values(feed_id=id, part=part, rows=count, content=content))
            among = self._backend.among(batches.c.id, pl.Series(folded.batches, dtype=pl.Int64))
            self._db.execute(batches.update().where(among).values(in_ledger=True))

    def drop(self, feed: str) -> None:
        """Has the ledger made again, because a row that is folded into it has been erased or taken back."""
        self._start_edition(feed)
        own = batches.c.file_id.in_(sa.select(files.c.id).where(files.c.feed == feed))
        self._db.execute(batches.update().where(own, batches.c.in_ledger).values(in_ledger=False))

    def _start_edition(self, feed: str) -> int:
        known = self._feeds.get(feed)
        self._feeds.note(feed, ledger_edition=known.ledger_edition + 1)
        self._db.execute(ledgers.delete().filter_by(feed_id=known.id))
        return known.id

    def forget_values(self, feed: str) -> None:
        """From now on, no row counts as unchanged for being equal to one that has been sent so far."""
        self._feeds.note(feed, forgotten_through=self._files.last_sent(feed))
