"""`replace`: the last valid row of a key wins. There is no index; the batches' key columns are searched."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import polars as pl

from loadbay.core.records import DELETES, KEY, LINE, SUPERSEDED_BY, VALID, RowId, StagedRow
from loadbay.core.transitions import UNSENT, RowChanges
from loadbay.duplicates import order, snapshots
from loadbay.duplicates.erased_keys import supersede_notices, supersede_notices_by_corrections
from loadbay.duplicates.malformed_keys import close_protected_deletes
from loadbay.duplicates.partial_updates import Coverage, allows_partial_updates, find_covering_rows
from loadbay.duplicates.policy import NONE_SUPERSEDED, Gated, Policy, Resolution, open_before
from loadbay.results import OPEN
from loadbay.settings import Feed
from loadbay.stage import StagedBatch, StagedFile, Transaction

_ROWS_IN_A_PARTITION = 4_000_000
_HASH = pl.col(KEY).hash()


def _supersede_open_rows(tx: Transaction, feed: Feed, open_rows: list[StagedRow], later_rows: pl.DataFrame) -> None:
    """Supersede each of `open_rows` by the last of `later_rows`, which are in order, that covers it."""
    later_rows = later_rows.filter(pl.col(KEY).is_in([row.key for row in open_rows]))
    coverage = Coverage(tx, feed, later_rows)
    later_ids = defaultdict[str | None, list[RowId]](list)
    for key, file_id, line in later_rows.select(KEY, "file_id", LINE).rows():
        later_ids[key].append(RowId(file_id, line))
    changes = RowChanges()
    for row in open_rows:
        covering_ids = [later_id for later_id in later_ids[row.key] if coverage.covers_row(later_id, row)]
        if covering_ids:
            changes.supersede(row, covering_ids[-1])
    tx.rows.save(feed.name, changes)


class _Replacing(Resolution):
    _repeated: pl.DataFrame | None = None

    def look_ahead(self, batches: list[StagedBatch]) -> None:
        if self._repeated is None:
            self._repeated = pl.concat(list(self._repeats()) or [NONE_SUPERSEDED])

    def _keys(self) -> Iterator[pl.DataFrame]:
        return (self.packed(batch, with_records=False).keys() for batch in self._batches)

    def _repeats(self) -> Iterator[pl.DataFrame]:
        """Yields the valid lines of the file that a later line supersedes, with that line."""
        partitions = -(-self._file.records // _ROWS_IN_A_PARTITION)
        if not self._batches[1:] and all(keys[KEY].n_unique() == len(keys) for keys in self._keys()):
            return
        for partition in range(partitions):
            own = _HASH.filter(pl.col(VALID) & (_HASH % partitions == partition))
            hashes = pl.concat([batch.select(own).to_series() for batch in self._keys()]).sort()
            if len(repeated := hashes.filter(hashes == hashes.shift()).unique()):
                rows = pl.concat([batch.filter(VALID, _HASH.is_in(repeated.implode())) for batch in self._keys()])
                yield self._find_superseded_lines(rows)

    def _find_superseded_lines(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return LINE and SUPERSEDED_BY for those of the file's `rows` that another of them supersedes."""
        if allows_partial_updates(self._feed):
            rows = rows.with_columns(file_id=self._file.id)
            with self._job.session.read() as tx:
                return find_covering_rows(tx, self._feed, rows, rows)
        lines = rows.select(LINE, pl.col(LINE).max().over(KEY).alias(SUPERSEDED_BY))
        lost = lines.filter(pl.col(LINE) < pl.col(SUPERSEDED_BY))
        return lost.with_columns(pl.format(f"{self._file.id}:{{}}", SUPERSEDED_BY).alias(SUPERSEDED_BY))

    def judge(self, tx: Transaction, keys: pl.DataFrame, records: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        feed, file, repeated = self._feed, self._file, NONE_SUPERSEDED if self._repeated is None else self._repeated
        superseded = own = (
            repeated.filter(pl.col(LINE).is_between(keys[LINE][0], keys[LINE][-1])) if len(repeated) else repeated
        )
        if set(feed.spellings) <= set(feed.key):
            self.equal_rows += len(own)
        if tx.files.has_rows(feed.name, after_file=file.id):  # the file is being imported again
            snapshots.add_late_deletes(tx, feed, file.id, keys.filter(VALID, pl.col(DELETES).is_null())[KEY])
            overtaken = order.overtaken(tx, feed, file.id, keys, after_file=True, only_covering=True)
            superseded = pl.concat([superseded, overtaken]).unique(LINE, keep="last").sort(LINE)
        winners = keys.filter(keys[VALID])
        if len(own):
            winners = winners.filter(~pl.col(LINE).is_in(own[LINE].implode()))
        if earlier := tx.rows.open_with_keys(feed.name, winners[KEY], file.id):
            gated = Gated(tx, feed.name)
            open_rows = [row for row in earlier if gated.may_displace(file.id, row.file_id)]
            _supersede_open_rows(tx, feed, open_rows, winners.with_columns(file_id=file.id))
        if not file.gate:
            supersede_notices(tx, feed, file.id, [keys])
        return superseded, records.clear()


class LastWins(Policy):
    resolution = _Replacing

    def take_effect(self, tx: Transaction, file: StagedFile) -> None:
        for page in filter(None, open_before(tx, file)):
            standing = order.standing(tx, self.feed, pl.Series([row.key for row in page], dtype=pl.String), file.id)
            _supersede_open_rows(tx, self.feed, page, standing.filter(file_id=file.id))
        if self.feed.snapshot:
            supersede_notices(tx, self.feed, file.id, tx.view.of_file(file.id))

    def check_again(self, tx: Transaction, changes: RowChanges) -> None:
        close_protected_deletes(tx, self.feed, changes.contending(), changes)
        supersede_notices_by_corrections(tx, self.feed, changes.contending(), changes)
        if not (rows := changes.contending()):
            return
        for file_id, own in groupby(rows, lambda row: row.file_id):
            written = pl.Series([row.key for row in own if row.valid and not row.deletes], dtype=pl.String)
            snapshots.add_late_deletes(tx, self.feed, file_id, written)
        keys = pl.Series([row.key for row in rows], dtype=pl.String).unique()
        valid, gated = defaultdict[str | None, list[tuple[int, RowId]]](list), Gated(tx, self.feed.name)
        standing = order.standing(tx, self.feed, keys, rows[0].file_id)
        for rank, file_id, line, key in standing.select("rank", "file_id", LINE, KEY).rows():
            if RowId(file_id, line) not in changes.after:
                valid[key].append((rank, RowId(file_id, line)))
        for row in rows:
            valid[row.key] += [(row.rank, row.id)] if row.valid else []
        coverage = Coverage(tx, self.feed, standing, rows)

        def newest(row: StagedRow) -> tuple[int, RowId]:
            rivals = (each for each in valid[row.key] if gated.may_displace(each[1].file_id, row.file_id))
            rivals = (rival for rival in rivals if coverage.covers_row(rival[1], row))
            return max(rivals, default=(row.rank, row.id))

        winners = {row.key: row.id for row in rows if row.valid and newest(row)[1] == row.id}
        of_own_file = (id for key, won in winners.items() for _, id in valid[key] if id.file_id == won.file_id)
        older = tx.rows.get(id for id in of_own_file if id not in changes.after)
        older += tx.rows.open_with_keys(
            self.feed.name, pl.Series(list(winners), dtype=pl.String), besides=changes.after
        )
        in_flight = tx.sends.in_flight(older)
        for row in [*rows, *dict.fromkeys(row for row in older if row.id not in in_flight)]:
            rank, winner = newest(row)
            if winner.file_id == row.file_id:
                loses = (row.valid or row.is_missing) and row.status in UNSENT
            else:
                # A READY row of an earlier file is delivered first, unless it has only now become READY.
                was = changes.before.get(row.id, row)
                loses = row.status in OPEN or (was.status, was.key) != (row.status, row.key)
            if rank > row.rank and loses:
                changes.supersede(row, winner)
