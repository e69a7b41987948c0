"""The one order of a key's rows: by their `rank`, whenever they were corrected or approved.

`supersede_overtaken` comes before every send, so that no send overwrites a row that is later in that order.
Policies use the same order to close a row early, once it is clear that it will never be sent. For partial updates the
order applies to each column; see `partial_updates.py`.
"""

import polars as pl

from loadbay.core.records import DELETES, KEY, LINE, MISSING, SUPERSEDED_BY, VALID, RowId, StagedRow, ranks
from loadbay.core.transitions import RowChanges
from loadbay.duplicates import partial_updates
from loadbay.duplicates.malformed_keys import close_protected_deletes, find_protected_deletes
from loadbay.results import RowStatus
from loadbay.settings import Feed
from loadbay.stage import Transaction

_STATUS, _FILE = pl.col("status"), pl.col("file_id")
_STANDS = ~_STATUS.is_in([RowStatus.DISMISSED.value, RowStatus.SUPERSEDED.value, RowStatus.REJECTED.value])


def may_overwrite(feed: Feed) -> bool:
    """Tells whether one row can take the place of another in the feed's target."""
    return bool(feed.key) and (feed.upserts or feed.on_duplicate == "replace")


def standing(tx: Transaction, feed: Feed, keys: pl.Series, from_file: int) -> pl.DataFrame:
    """Gives the valid rows with these keys that are delivered, or may still be. The columns are the view's."""
    return tx.view.with_keys(feed.name, keys, from_file).filter(VALID, _STANDS)


def _sent(tx: Transaction, feed: Feed, keys: pl.Series, from_file: int) -> pl.DataFrame:
    """As `standing`, but gives the rows that the target holds or may hold."""
    found = tx.view.with_keys(feed.name, keys, from_file).filter(VALID)
    unsure = found.filter(_FILE.is_in(list(tx.sends.in_doubt(feed.name))), status=RowStatus.READY.value)
    in_flight = tx.sends.in_flight(tx.rows.get(RowId(*id) for id in unsure.select("file_id", LINE).rows()))
    is_in_flight = pl.format("{}:{}", _FILE, LINE).is_in(list(map(str, in_flight)))
    return found.filter((RowStatus.COMPLETED.value == _STATUS) | pl.col("may_be_in_target") | is_in_flight)


def overtaken(
    tx: Transaction,
    feed: Feed,
    file_id: int,
    rows: pl.DataFrame,
    *,
    only_sent: bool = False,
    after_file: bool = False,
    only_covering: bool = False,
) -> pl.DataFrame:
    """Finds those of one file's rows that a later row of their key overtakes.

    `rows` has LINE, KEY and DELETES, and the result has LINE and SUPERSEDED_BY. A later row counts if it is valid and
    has passed the gate, or with `only_sent` if it has been sent. With `after_file`, later rows of the same file do not
    count. With `only_covering`, a partial update counts only if it writes every column that the earlier row writes.
    """
    keys, first = rows[KEY].drop_nulls(), file_id + after_file
    if not (may_overwrite(feed) and len(keys)):
        return pl.DataFrame(schema={LINE: pl.Int64, SUPERSEDED_BY: pl.String})
    later = (_sent if only_sent else standing)(tx, feed, keys, first)
    if not only_sent:
        later = _past_the_gate(tx, feed, later)
    if only_covering and partial_updates.allows_partial_updates(feed):
        return partial_updates.find_covering_rows(tx, feed, rows.with_columns(file_id=file_id), later)
    return _overtaken_by(later, file_id, rows)


def _past_the_gate(tx: Transaction, feed: Feed, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(~_FILE.is_in([file.id for file in tx.files.at_gate(feed.name)]))


def _overtaken_by(others: pl.DataFrame, file_id: int, rows: pl.DataFrame) -> pl.DataFrame:
    newest = others.unique(KEY, keep="last").select(KEY, "file_id", newer=LINE, newer_rank="rank")
    found = rows.select(LINE, KEY, ranks(pl.lit(file_id))).join(newest, on=KEY)
    by = pl.format("{}:{}", _FILE, "newer").alias(SUPERSEDED_BY)
    return found.filter(pl.col("newer_rank") > pl.col("rank")).select(LINE, by).sort(LINE)


def _present_again(tx: Transaction, feed: Feed, file_id: int, deletes: pl.DataFrame) -> pl.DataFrame:
    """As `overtaken`, for a snapshot's deletes.

    A later record with the key overtakes a delete, even if that record is open or dismissed.
    """
    later = tx.view.with_keys(feed.name, deletes[KEY], file_id)
    records = later.filter(~pl.col("released"), pl.col(DELETES).is_null(), RowStatus.SUPERSEDED.value != _STATUS)
    return _overtaken_by(_past_the_gate(tx, feed, records), file_id, deletes)


def newer_than(
    tx: Transaction, feed: Feed, rows: list[StagedRow], *, only_sent: bool = False, only_covering: bool = False
) -> dict[RowId, RowId]:
    """As `overtaken`, for single rows of one file."""
    schema = {LINE: pl.Int64, KEY: pl.String, DELETES: pl.String}
    frame = pl.DataFrame([(row.line, row.key, row.deletes) for row in rows], schema, orient="row")
    if not rows:
        return {}
    found = overtaken(tx, feed, rows[0].file_id, frame, only_sent=only_sent, only_covering=only_covering).rows()
    return {RowId(rows[0].file_id, line): RowId.parse(by) for line, by in found}


def supersede_overtaken(tx: Transaction, feed: Feed, file_id: int, ready: pl.DataFrame) -> bool:
    """Takes LINE, KEY and DELETES of rows that are about to be sent, and closes those that would undo a later one.

    A row of which later partial updates have written only some columns is restricted to the other columns instead.
    Returns whether any row was changed.
    """
    newer = dict(overtaken(tx, feed, file_id, ready, only_sent=True).rows())
    changes = RowChanges()
    deletes = ready.filter(pl.col(DELETES) == MISSING)
    if len(deletes):
        newer = dict(_present_again(tx, feed, file_id, deletes).rows()) | newer
        protected_ids = find_protected_deletes(tx, feed, file_id)
        ready_ids = [row_id for row_id in protected_ids if row_id.line in deletes[LINE] and row_id.line not in newer]
        if ready_ids:
            close_protected_deletes(tx, feed, tx.rows.get(ready_ids), changes)
    if newer:
        rows = tx.rows.get(RowId(file_id, line) for line in newer)
        for row, fields in zip(rows, _find_unwritten_fields(tx, feed, rows), strict=True):
            if fields:
                changes.restrict_entity(row, partial_updates.restrict_entity(feed, row, fields))
            else:
                changes.supersede(row, RowId.parse(newer[row.line]))
    has_changes = any(changes)
    if has_changes:
        tx.rows.save(feed.name, changes)
    return has_changes


def _find_unwritten_fields(tx: Transaction, feed: Feed, rows: list[StagedRow]) -> list[set[str]]:
    """Return for each of one file's overtaken `rows` the fields that it must still write."""
    if not partial_updates.allows_partial_updates(feed):
        return [set() for _ in rows]
    keys = pl.Series([row.key for row in rows], dtype=pl.String)
    return partial_updates.find_unwritten_fields(tx, feed, rows, _sent(tx, feed, keys, rows[0].file_id))
