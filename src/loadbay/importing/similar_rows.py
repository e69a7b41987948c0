"""Holds a file whose rows have new keys, but resemble rows that were staged before: `[[gate.similar_rows]]`."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from loadbay.core.reasons import Reason
from loadbay.core.records import KEY, LINE, VALUE, RowId
from loadbay.importing import signatures
from loadbay.importing.signatures import Balances, Criterion
from loadbay.job import Job
from loadbay.results import RowStatus
from loadbay.settings import Feed
from loadbay.stage import Session, StagedFile, Transaction

_MAX_LISTED_RANGES = 20
_TIME_ZONE_MARGIN = timedelta(days=1)
_ROW_SCHEMA = {"file_id": pl.Int64, LINE: pl.Int64, KEY: pl.String, "is_held": pl.Boolean}

_EntriesByCriterion = dict[Criterion, pl.DataFrame]


class SimilarRowDetector:
    """Collects the signatures of `file` while it is read, and then compares them with those of earlier files."""

    def __init__(self, job: Job, file: StagedFile) -> None:
        self._job = job
        self._file = file
        self._criteria = signatures.list_criteria(job.feed)
        self._entries: dict[Criterion, list[pl.DataFrame]] = {}
        self._predecessors: dict[Balances, list[pl.DataFrame]] = {}

    def add_batch(self, batch: pl.DataFrame) -> None:
        """Compute the entries of a validated `batch`, with each row's KEY and the earliest `date` in that key."""
        if not self._criteria:
            return
        records = signatures.select_keyed_rows(batch)
        if records.is_empty():
            return
        date_fields = _list_date_fields(self._job.feed)
        names = {*signatures.list_compared_fields(self._criteria), *date_fields}
        field_values = {name: records[VALUE + name] for name in names}
        texts = signatures.format_compared_values(self._job.feed, records, field_values)
        dates = [pl.col(VALUE + name).cast(pl.Date) for name in date_fields]
        keys = records.select(KEY, date=pl.min_horizontal(pl.lit(None, pl.Date), *dates))
        for criterion in self._criteria:
            entries = signatures.compute_entries(self._file.id, records[LINE], texts, criterion)
            self._entries.setdefault(criterion, []).append(entries.hstack(keys))
        for balances in {criterion.balances for criterion in self._criteria if criterion.balances}:
            entries = signatures.compute_predecessor_entries(self._file.id, records[LINE], texts, balances)
            self._predecessors.setdefault(balances, []).append(entries)

    def detect_hold_reasons(self, real: Session | None) -> list[Reason]:
        """Index the file, and return a hold reason if any of its new rows resembles another row.

        A dry run stages the file in a scratch stage, and only reads the `real` one.
        """
        if not self._entries:
            return []
        job = self._job
        own_entries = {criterion: pl.concat(frames) for criterion, frames in self._entries.items()}
        unstored_entries = _index_earlier_files(job, real, self._criteria)
        predecessors = {balances: pl.concat(frames) for balances, frames in self._predecessors.items()}
        with (real or job.session).read() as tx:
            earlier_entries = _load_earlier_entries(tx, job.feed, own_entries, predecessors, unstored_entries)
        _store_own_entries(job, self._file, own_entries)
        continuing_lines = {
            balances: _find_continuing_lines(balances, entries, own_entries, earlier_entries)
            for balances, entries in predecessors.items()
        }
        matches = list(_find_matches(job.feed, own_entries, earlier_entries, continuing_lines))
        if not matches:
            return []
        return [_build_reason(self._file, pl.concat(matches))]


def _index_earlier_files(job: Job, real: Session | None, criteria: list[Criterion]) -> list[pl.DataFrame]:
    """Index the files that were staged before `criteria` were set. A dry run returns the entries instead."""
    digest = signatures.compute_settings_digest(criteria)
    session = real or job.session
    with session.read() as tx:
        file_ids = tx.signatures.list_unindexed_files(job.feed.name, digest)
    unstored_entries = []
    for file_id in file_ids:
        job.raise_if_stopped()
        with session.read() as tx:
            entries = signatures.compute_file_entries(tx, job.rules, tx.files.get(file_id), criteria)
        if real:
            unstored_entries.append(entries)
        else:
            with session.write(job.feed.name) as tx:
                tx.signatures.replace(job.feed.name, file_id, digest, entries)
    return unstored_entries


def _list_date_fields(feed: Feed) -> list[str]:
    return [name for name in feed.key if feed.fields[name].type in ("date", "datetime")]


def _store_own_entries(job: Job, file: StagedFile, own_entries: _EntriesByCriterion) -> None:
    entries = pl.concat(frame for criterion, frame in own_entries.items() if criterion.evidence == "cells")
    digest = signatures.compute_settings_digest(list(own_entries))
    with job.session.write(job.feed.name) as tx:
        tx.signatures.replace(job.feed.name, file.id, digest, entries)


def _is_bounded_by_arrival(feed: Feed, criterion: Criterion) -> bool:
    """Return whether an earlier row counts only if its file arrived after the new row's date.

    That applies if a purge has left no date to compare. Otherwise a recurring amount would be similar for ever.
    """
    return criterion.evidence != "cells" and not set(criterion.fields) & set(_list_date_fields(feed))


def _load_earlier_entries(
    tx: Transaction,
    feed: Feed,
    own_entries: _EntriesByCriterion,
    predecessors: dict[Balances, pl.DataFrame],
    unstored_entries: list[pl.DataFrame],
) -> pl.DataFrame:
    """Return the entries of other files that share a signature with `own_entries`, with the columns of _ROW_SCHEMA.

    `latest_date` is the latest date that a row of an entry's file can have.
    """
    min_dates = pl.concat(
        entries.select("signature", min_date=pl.when(_is_bounded_by_arrival(feed, criterion)).then("date"))
        for criterion, entries in own_entries.items()
    )
    min_dates = pl.concat(
        [min_dates, *(entries.select("signature") for entries in predecessors.values())], how="diagonal"
    )
    min_dates = min_dates.group_by("signature").min()
    entries = pl.concat([tx.signatures.find_entries(feed.name, min_dates["signature"]), *unstored_entries])
    entries = entries.join(min_dates, on="signature")
    # An interrupted reading leaves entries behind, and its id may have gone to another feed's file.
    files = tx.files.by_id(entries["file_id"].unique())
    latest_dates = {
        file.id: (file.arrived_at + _TIME_ZONE_MARGIN).date()
        for file in files.values()
        if file.feed == feed.name and file.step != "reading"
    }
    latest_date = pl.col("file_id").replace_strict(latest_dates, default=None, return_dtype=pl.Date)
    entries = entries.with_columns(latest_date=latest_date).drop_nulls("latest_date")
    entries = entries.filter((pl.col("min_date") <= pl.col("latest_date")).fill_null(True))
    rows = [pl.DataFrame(schema=_ROW_SCHEMA)]
    for file_id in entries["file_id"].unique():
        rows += _load_live_rows(tx, files[file_id])
    return entries.join(pl.concat(rows), on=["file_id", LINE]).sort("file_id", LINE)


def _load_live_rows(tx: Transaction, file: StagedFile) -> Iterator[pl.DataFrame]:
    """Yield the rows of `file` that are neither duplicates nor withdrawn, with the columns of _ROW_SCHEMA."""
    is_duplicate = pl.col("status").is_in([RowStatus.SUPERSEDED.value, RowStatus.REJECTED.value])
    for rows in tx.view.of_file(file.id):
        live_rows = rows.filter(~is_duplicate, ~pl.col("released"))
        yield live_rows.with_columns(file_id=pl.lit(file.id, pl.Int64), is_held=bool(file.gate)).select(*_ROW_SCHEMA)


def _find_continuing_lines(
    balances: Balances, predecessors: pl.DataFrame, own_entries: _EntriesByCriterion, earlier_entries: pl.DataFrame
) -> pl.Series:
    """Return the lines of the statements that open where another one closed, and where no other one opened."""
    own_openings = own_entries[balances.opening]
    indexed_frames = (earlier_entries, own_openings, own_entries[balances.closing])
    indexed = pl.concat(entries.select("signature", other_scope="scope") for entries in indexed_frames)
    # Two scopes of a signature are enough to find one that differs.
    indexed = indexed.unique().group_by("signature").head(2)

    def find_lines_with_other_scope(entries: pl.DataFrame) -> pl.Series:
        return entries.join(indexed, on="signature").filter(pl.col("scope") != pl.col("other_scope"))[LINE]

    has_earlier_predecessor = predecessors["signature"].is_in(earlier_entries["signature"].implode())
    lines = pl.concat([find_lines_with_other_scope(predecessors), predecessors[LINE].filter(has_earlier_predecessor)])
    return lines.filter(~lines.is_in(find_lines_with_other_scope(own_openings).implode()))


def _find_matches(
    feed: Feed,
    own_entries: _EntriesByCriterion,
    earlier_entries: pl.DataFrame,
    continuing_lines: dict[Balances, pl.Series],
) -> Iterator[pl.DataFrame]:
    """Yield the LINE of each new row that resembles another, with `other_file` and `other_line`."""
    own_keys = next(iter(own_entries.values()))[KEY]
    is_repeated = pl.col(KEY).is_in(own_keys.implode()).fill_null(False)
    # The duplicate policy deals with a known key. But a file at the gate may be withdrawn, which frees its keys.
    known_keys = earlier_entries.filter(is_repeated, ~pl.col("is_held"))[KEY]
    for criterion, entries in own_entries.items():
        if criterion.is_balance:
            continue
        new_entries = entries.filter(~pl.col(KEY).is_in(known_keys.implode()))
        if criterion.balances:
            new_entries = new_entries.filter(~pl.col(LINE).is_in(continuing_lines[criterion.balances].implode()))
        if not criterion.across:
            candidates = earlier_entries.filter(~is_repeated)
        elif criterion.evidence == "cells":
            in_same_file = entries.with_columns(latest_date=pl.lit(None, pl.Date))
            candidates = pl.concat([earlier_entries, in_same_file], how="diagonal")
        else:
            candidates = earlier_entries
        if candidates.is_empty():
            continue
        matches = _match_entries(feed, criterion, new_entries, candidates)
        if len(matches):
            yield matches


def _match_entries(feed: Feed, criterion: Criterion, entries: pl.DataFrame, candidates: pl.DataFrame) -> pl.DataFrame:
    # Two scopes of a signature are enough to find one that differs. That keeps the join linear.
    candidates = candidates.sort("latest_date", descending=True, nulls_last=True, maintain_order=True)
    candidates = candidates.unique(["signature", "scope"], keep="first", maintain_order=True)
    candidates = candidates.group_by("signature").head(2)
    candidates = candidates.select(
        "signature", "latest_date", other_scope="scope", other_file="file_id", other_line=LINE
    )
    pairs = entries.join(candidates, on="signature")
    if criterion.across:
        is_later_in_same_file = pl.col("latest_date").is_null() & (pl.col("other_line") > pl.col(LINE))
        pairs = pairs.filter(pl.col("scope") != pl.col("other_scope"), ~is_later_in_same_file)
    if _is_bounded_by_arrival(feed, criterion):
        pairs = pairs.filter((pl.col("date") <= pl.col("latest_date")).fill_null(True))
    return pairs.select(LINE, "other_file", "other_line")


def _format_ranges(file_id: int, lines: pl.Series) -> str:
    """Format sorted `lines` like "2:1 to 2:40, 2:44"."""
    run_ids = (pl.col(LINE).diff() != 1).fill_null(True).cum_sum()
    runs = lines.to_frame(LINE).group_by(run_ids.alias("run"), maintain_order=True)
    bounds = runs.agg(first=pl.col(LINE).first(), last=pl.col(LINE).last())
    ranges = []
    for _, first_line, last_line in bounds.head(_MAX_LISTED_RANGES).rows():
        ranges.append(" to ".join(str(RowId(file_id, line)) for line in sorted({first_line, last_line})))
    return ", ".join(ranges) + (" and more" if len(bounds) > _MAX_LISTED_RANGES else "")


def _build_reason(file: StagedFile, matches: pl.DataFrame) -> Reason:
    matches = matches.unique(LINE, keep="first").sort(LINE)
    line, other_file, other_line = matches.row(0)
    facts = {
        "rows": len(matches),
        "row_ids": _format_ranges(file.id, matches[LINE]),
        "row": str(RowId(file.id, line)),
        "other_row": str(RowId(other_file, other_line)),
    }
    return Reason("similar_rows", facts)
