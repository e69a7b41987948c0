"""Partial updates: rows that lack an optional column, which an upsert into a table leaves unchanged.

Under `replace`, the last row of a key wins column by column. A later row *covers* an earlier one if it writes every
column that the earlier one writes. Only a covering row supersedes.
"""

from collections.abc import Iterable

import polars as pl

from loadbay.core.documents import LINES_FIELD
from loadbay.core.records import (
    ABSENT,
    DELETES,
    KEY,
    LINE,
    MISSING,
    RAW,
    SUPERSEDED_BY,
    RowId,
    StagedRow,
    from_json,
    note_of,
    ranks,
    to_json,
)
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction

_ROW_COLUMNS = ["file_id", LINE, KEY, DELETES]
_NOTE_SCHEMA = {"file_id": pl.Int64, LINE: pl.Int64, ABSENT: pl.String}


def allows_partial_updates(feed: Feed) -> bool:
    """Return whether a row of `feed` can update only some columns. Targets other than tables get null instead."""
    if feed.on_duplicate != "replace" or not feed.upserts:
        return False
    if feed.target and feed.target.kind != "table":
        return False
    return any(field.may_be_absent for field in feed.fields.values())


def may_repeat_keys(feed: Feed, file: StagedFile) -> bool:
    """Return whether `file` may have several READY rows of one key, so that its batches must be written in order."""
    has_uniform_rows = file.layout.kind == "delimited" and not feed.delete_when
    has_computed_fields = any(field.value for field in feed.fields.values())
    return allows_partial_updates(feed) and (has_computed_fields or not has_uniform_rows)


def _get_value_fields(feed: Feed) -> list[str]:
    return [name for name in feed.delivered if name not in feed.key]


def _read_absent_notes(tx: Transaction, file_id: int, lines: pl.Series) -> pl.DataFrame:
    """Return `file_id`, LINE and the current ABSENT note of these `lines`. A purged row has no note."""
    frames = [pl.DataFrame(schema=_NOTE_SCHEMA)]
    for batch in tx.batches.of_file(file_id):
        if not lines.is_between(batch.first_line, batch.last_line).any():
            continue
        records = tx.batches.packed(batch).records([ABSENT, RAW])
        if ABSENT not in records.columns:
            records = records.with_columns(pl.lit(None, pl.String).alias(ABSENT))
        rows = tx.view.of_batch(batch, records.filter(pl.col(LINE).is_in(lines.implode())).select(LINE, ABSENT))
        frames.append(rows.filter(is_loose=False).select(pl.lit(file_id, pl.Int64).alias("file_id"), LINE, ABSENT))
        overrides = tx.rows.get(RowId(file_id, line) for line in rows.filter("is_loose")[LINE])
        notes = [(file_id, row.line, note_of(row.entity, ABSENT)) for row in overrides]
        frames.append(pl.DataFrame(notes, _NOTE_SCHEMA, orient="row"))
    return pl.concat(frames)


def _add_absent_fields(tx: Transaction, feed: Feed, rows: pl.DataFrame) -> pl.DataFrame:
    """Add `rank`, and ABSENT as the list of delivered fields that each row leaves unchanged. A delete has none."""
    rows = rows.select(_ROW_COLUMNS).with_columns(pl.col("file_id").cast(pl.Int64))
    notes = [pl.DataFrame(schema=_NOTE_SCHEMA)]
    for (file_id,), file_rows in rows.filter(pl.col(DELETES).is_null()).group_by("file_id"):
        notes.append(_read_absent_notes(tx, file_id, file_rows[LINE]))
    is_value_field = pl.element().is_in(_get_value_fields(feed))
    absent_fields = pl.col(ABSENT).fill_null("").str.split(",").list.eval(pl.element().filter(is_value_field))
    rows = rows.join(pl.concat(notes), on=["file_id", LINE], how="left")
    return rows.with_columns(absent_fields, ranks(pl.col("file_id")))


def get_absent_fields(feed: Feed, row: StagedRow) -> set[str]:
    """Return the delivered fields that `row` leaves unchanged."""
    if row.deletes:
        return set()
    return set((note_of(row.entity, ABSENT) or "").split(",")).intersection(_get_value_fields(feed))


def find_covering_rows(tx: Transaction, feed: Feed, rows: pl.DataFrame, candidates: pl.DataFrame) -> pl.DataFrame:
    """Return LINE and SUPERSEDED_BY for each of one file's `rows` that a later row in `candidates` covers.

    Both frames have `file_id`, LINE, KEY and DELETES. SUPERSEDED_BY is the last covering row.
    """
    earlier = _add_absent_fields(tx, feed, rows.filter(pl.col(KEY).is_in(candidates[KEY].implode())))
    later = _add_absent_fields(tx, feed, candidates).sort("rank")
    # One candidate for each set of absent fields keeps the join small when a key repeats often.
    later = later.filter(pl.struct(KEY, pl.col(ABSENT).list.join(",")).is_last_distinct())
    pairs = earlier.join(later, on=KEY, suffix="_later").filter(pl.col("rank_later") > pl.col("rank"))
    is_covered = pl.col(f"{ABSENT}_later").list.set_difference(ABSENT).list.len() == 0
    pairs = pairs.filter(is_covered | pl.col(DELETES).eq_missing(MISSING))
    last_pairs = pairs.sort(LINE, "rank_later").unique(LINE, keep="last", maintain_order=True)
    return last_pairs.select(LINE, pl.format("{}:{}", "file_id_later", f"{LINE}_later").alias(SUPERSEDED_BY))


class Coverage:
    """Tells which later rows cover a row. In a feed without partial updates, every later row does."""

    def __init__(
        self, tx: Transaction, feed: Feed, stored_rows: pl.DataFrame, changed_rows: Iterable[StagedRow] = ()
    ) -> None:
        """Load the later rows: `stored_rows` as the stage has them, overridden by the unsaved `changed_rows`."""
        self._feed = feed
        self._absent_fields: dict[RowId, set[str]] = {}
        if allows_partial_updates(feed):
            stored_rows = _add_absent_fields(tx, feed, stored_rows)
            for file_id, line, absent_fields in stored_rows.select("file_id", LINE, ABSENT).rows():
                self._absent_fields[RowId(file_id, line)] = set(absent_fields)
            for row in changed_rows:
                self._absent_fields[row.id] = get_absent_fields(feed, row)

    def covers_row(self, later_id: RowId, row: StagedRow) -> bool:
        later_absent_fields = self._absent_fields.get(later_id)
        if not later_absent_fields or row.is_missing:
            return True
        return later_absent_fields <= get_absent_fields(self._feed, row)


def find_unwritten_fields(
    tx: Transaction, feed: Feed, rows: list[StagedRow], sent_rows: pl.DataFrame
) -> list[set[str]]:
    """Return for each of `rows` the fields that it writes, and that no later row in `sent_rows` has written.

    The set is empty for a delete, which must never follow a later row.
    """
    later_by_key: dict[str | None, list[tuple[int, list[str]]]] = {}
    for key, rank, absent_fields in _add_absent_fields(tx, feed, sent_rows).select(KEY, "rank", ABSENT).rows():
        later_by_key.setdefault(key, []).append((rank, absent_fields))
    value_fields = set(_get_value_fields(feed))
    results = []
    for row in rows:
        written_fields = set() if row.deletes else value_fields - get_absent_fields(feed, row)
        later_absent_fields = [fields for rank, fields in later_by_key.get(row.key, []) if rank > row.rank]
        results.append(written_fields.intersection(*later_absent_fields))
    return results


def restrict_entity(feed: Feed, row: StagedRow, fields: set[str]) -> str:
    """Return the entity of `row` with a note that makes an upsert write only the key and `fields`."""
    absent_fields = [name for name in _get_value_fields(feed) if name not in fields]
    if feed.lines:
        absent_fields.append(LINES_FIELD)
    return to_json(from_json(row.entity) | {"_absent": ",".join(absent_fields)})
