"""Compares a snapshot that has just been read with the feed's keys, and adds a delete for each that it lacks."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from decimal import Decimal
from itertools import chain

import polars as pl

from loadbay.core.reasons import Reason
from loadbay.core.records import DELETES, ERASED, KEY, RANKS_IN_A_FILE, VALID, VALUES_HASH
from loadbay.duplicates.erased_keys import ERASED_KEY_PATTERN, build_notices
from loadbay.duplicates.snapshots import describe_scope, numbered, scopes_of
from loadbay.importing.erased_keys import find_missing_erased_keys
from loadbay.importing.truncation import detect_missing_last_keys
from loadbay.job import Job, durable
from loadbay.results import Forecast
from loadbay.rules.deletes import missing_rows
from loadbay.rules.keys import HASHED
from loadbay.settings import Feed
from loadbay.stage import Packed, Read, Session, StagedFile, Transaction
from loadbay.stage.ledger import Side

_FEW = 5  # a file may lack this many keys without waiting, unless it lacks all keys
_ROWS_IN_A_BATCH = 50_000
_OWN = {KEY: pl.String, VALID: pl.Boolean, VALUES_HASH: pl.Int64}


class _Comparison:
    def __init__(self, feed: Feed, file: StagedFile) -> None:
        self._feed, self._first_rank = feed, file.id * RANKS_IN_A_FILE
        self.new = self.changed = self.unchanged = 0
        self._lacking: list[pl.Series] = []
        self._known: list[pl.DataFrame] = []  # how many keys each scope had
        self._scope_files: list[pl.DataFrame] = []
        self._erased_entries: list[pl.DataFrame] = []
        self._scopes = [pl.Series([] if feed.snapshot and feed.snapshot.within else [""], dtype=pl.String)]

    def add(self, sent: pl.DataFrame, unsent: pl.DataFrame, own: pl.DataFrame) -> None:
        """Takes one share of the keys: the ledger's entries, those of earlier files that still wait, and the file's."""
        known = sent.filter(~pl.col("is_delete")).select(KEY, sent_hash=VALUES_HASH, was_sent=True, rank="rank")
        erased_entries = known.filter(pl.col(KEY).str.starts_with(ERASED), pl.col("rank") < self._first_rank)
        self._erased_entries.append(
            erased_entries.filter(pl.col(KEY).str.contains(ERASED_KEY_PATTERN)).select(KEY, "rank")
        )
        if len(unsent := unsent.filter(~pl.col("is_delete"))):
            self._add_scope_files(scopes_of(unsent[KEY], self._feed), unsent["rank"])
            waiting = unsent.join(sent.select(KEY, last="rank", is_gone="is_delete"), on=KEY, how="left")
            waiting = waiting.filter(pl.col("last").is_null() | (pl.col("is_gone") & (pl.col("last") < pl.col("rank"))))
            known = pl.concat([known, waiting.select(KEY, "rank").unique(KEY)], how="diagonal")
        both = own.join(known, on=KEY, how="full", coalesce=True)
        is_written, is_equal = pl.col(VALID).fill_null(False), pl.col(VALUES_HASH) == pl.col("sent_hash")
        was_sent = is_written & pl.col("was_sent")
        written, again, equal = both.select(a=is_written.sum(), b=was_sent.sum(), c=(was_sent & is_equal).sum()).row(0)
        self.new, self.changed = self.new + written - again, self.changed + again - equal
        self.unchanged += equal
        lacking = both.filter(pl.col(VALID).is_null(), pl.col("rank") < self._first_rank)[KEY]
        self._lacking.append(lacking.filter(_is_deletable(lacking)))
        deletable = known.select(KEY, "rank").filter(_is_deletable(known[KEY]))
        known_scopes = scopes_of(deletable[KEY], self._feed)
        self._known.append(known_scopes.value_counts(name="had"))
        self._add_scope_files(known_scopes, deletable["rank"])
        self._scopes.append(scopes_of(own[KEY], self._feed).unique())

    def _add_scope_files(self, scopes: pl.Series, ranks: pl.Series) -> None:
        scope_files = pl.DataFrame({"scope": scopes, "file_id": ranks // RANKS_IN_A_FILE})
        self._scope_files.append(scope_files.filter(ranks < self._first_rank).unique())

    @property
    def scope_files(self) -> pl.DataFrame:
        """Each `scope`, with the `file_id` of each earlier file that has a key's last sent row, or an unsent row."""
        return pl.concat(self._scope_files).unique()

    @property
    def scopes(self) -> pl.Series:
        """The scopes that the file covers."""
        return pl.concat(self._scopes).unique()

    @property
    def erased_entries(self) -> pl.DataFrame:
        """KEY and `rank` of the erased keys that the target holds."""
        return pl.concat(self._erased_entries)

    def lacking(self) -> pl.Series:
        keys = pl.concat(self._lacking)
        return keys.filter(scopes_of(keys, self._feed).is_in(pl.concat(self._scopes).implode())).sort()

    def detect_too_many_missing(self, missing_keys: pl.Series) -> Reason | None:
        """Return a hold reason if one scope lacks too many keys, or all scopes of the file together do."""
        known = pl.concat(self._known).group_by("scope").agg(pl.sum("had"))
        counts = scopes_of(missing_keys, self._feed).value_counts(name="rows").join(known, on="scope")
        for scope, missing_count, known_count in counts.sort("rows", "scope", descending=[True, False]).iter_rows():
            if missing_count == known_count or self._exceeds_limit(missing_count, known_count):
                facts = {"rows": missing_count, "had": known_count, "scope": describe_scope(scope, self._feed)}
                return Reason("missing", facts)
        total_count = int(known.filter(pl.col("scope").is_in(self.scopes.implode()))["had"].sum())
        if self._exceeds_limit(len(missing_keys), total_count):
            return Reason("missing", {"rows": len(missing_keys), "had": total_count, "scope": ""})
        return None

    def _exceeds_limit(self, missing_count: int, known_count: int) -> bool:
        assert self._feed.snapshot
        max_percent = Decimal(str(self._feed.snapshot.max_missing_percent))
        return missing_count > _FEW and 100 * missing_count > max_percent * known_count


def _is_deletable(keys: pl.Series) -> pl.Series:
    """Return for each of `keys` whether more than its hash is known."""
    may_be_hash = keys.str.starts_with(ERASED) | keys.str.starts_with("sha256:")
    if not may_be_hash.any():
        return ~may_be_hash
    return ~keys.str.contains(f"{HASHED}|{ERASED_KEY_PATTERN}")


def _read_shares(tx: Transaction, known: Transaction, file: StagedFile) -> Iterator[list[pl.DataFrame]]:
    """Yield the arguments of `_Comparison.add`. `tx` has `file`, and `known` has the feed's earlier files."""
    batches = tx.batches.of_file(file.id)
    keys = (tx.batches.packed(batch, with_records=False).keys().drop_nulls(KEY) for batch in batches)
    written = (own.with_columns(pl.col(VALID) & pl.col(DELETES).is_null()).select(*_OWN) for own in keys)
    own = Side(chain([pl.DataFrame(schema=_OWN)], written), tx.files.get(file.id).records)
    yield from known.ledger.compared(file.feed, known.ledger.unsent(file.feed, file.id), own)


def _stage_notices(job: Job, file: StagedFile, erased_keys: pl.DataFrame, first_line: int) -> None:
    records = build_notices(
        job.feed.delivered, numbered(erased_keys[KEY], first_line).with_columns(erased_keys["row_id"])
    )
    with job.session.write(file.feed) as tx:
        tx.batches.add(file.id, records, Packed.of_arrival(records, {}))
        for hashed_key in erased_keys[KEY]:
            tx.keys.record_erased_key_notice(file.feed, hashed_key, file.id)


def with_deletes(job: Job, real: Session | None, file: StagedFile, read: Read, last_line: int) -> Read:
    """Adds the deletes after the file's last line. A dry run compares the file with the `real` stage."""
    feed, comparison = job.feed, _Comparison(job.feed, file)
    if not real:
        job.session.fold_ledger(feed.name)
    with job.session.read() as tx, real.read() if real else nullcontext(tx) as known:
        for share in _read_shares(tx, known, file):
            job.raise_if_stopped()
            comparison.add(*share)
        lacking = comparison.lacking()
        scope_files = comparison.scope_files
        reason = comparison.detect_too_many_missing(lacking) or detect_missing_last_keys(
            known, feed, lacking, scope_files
        )
        clear_keys = (pl.concat(frame[KEY] for frame in share) for share in _read_shares(tx, known, file))
        erased_keys = find_missing_erased_keys(
            known, feed, comparison.erased_entries, comparison.scopes, scope_files, clear_keys
        )
    for some in numbered(lacking, last_line + 1).iter_slices(_ROWS_IN_A_BATCH):
        packed = Packed.of_arrival(records := missing_rows(feed, feed.delivered, some), {})
        with job.session.write(feed.name) as tx:
            tx.batches.add(file.id, records, packed)
        durable("deletes staged")
    if len(erased_keys):
        _stage_notices(job, file, erased_keys, last_line + 1 + len(lacking))
        durable("deletes staged")
    forecast = Forecast(comparison.new, comparison.changed, comparison.unchanged, len(lacking))
    return replace(read, snapshot=forecast, doubts=[*read.doubts, reason] if reason else read.doubts)
