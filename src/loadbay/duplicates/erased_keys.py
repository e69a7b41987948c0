"""Erased keys in a snapshot feed. The stage has only a hash of such a key, and so cannot delete it from the target.

When it leaves the snapshot, the file gets a *notice*: an open delete that is never sent, and that a person dismisses
after deleting the key by hand.
"""

from collections.abc import Iterable

import polars as pl

from loadbay.core.message_columns import encode_messages
from loadbay.core.problems import problem_json
from loadbay.core.records import DELETES, ERASED, KEY, LINE, MISSING, PROBLEMS, START, VALID, VALUE, RowId, StagedRow
from loadbay.core.schema import Schema
from loadbay.core.transitions import RowChanges
from loadbay.duplicates.policy import Gated
from loadbay.duplicates.snapshots import scopes_of
from loadbay.messages.row_problems import ERASED_KEY_MISSING
from loadbay.results import RowStatus
from loadbay.settings import Feed
from loadbay.stage import RowFilter, Transaction

ERASED_KEY_PATTERN = f"^{ERASED}[0-9a-f]{{32}}$"
ERASED_KEY_RULE = "erased"
_MAX_ROWS = 2**31


def build_notices(schema: Schema, notices: pl.DataFrame) -> pl.DataFrame:
    """Return the records for `notices`, which has LINE, the hashed KEY, and the id of its last row in `row_id`."""
    message = encode_messages(ERASED_KEY_MISSING, row=pl.col("row_id"))
    problems = "[" + problem_json(None, ERASED_KEY_RULE, "error", message, pl.lit(ERASED_KEY_MISSING.summary)) + "]"
    records = notices.with_columns(pl.lit(False).alias(VALID), problems.alias(PROBLEMS), pl.lit(MISSING).alias(DELETES))
    values = schema.blank(len(notices)).rename(lambda name: VALUE + name)
    return records.select(LINE, KEY, VALID, PROBLEMS, DELETES).hstack(values)


def hash_scopes(tx: Transaction, feed: Feed, scopes: pl.Series) -> dict[str, str]:
    """Return the salted hash of each of `scopes`, since a scope is a part of the key."""
    hashes = tx.keys.erased_forms(feed.name, "scope\0" + scopes)
    return dict(hashes.select(pl.col(KEY).str.strip_prefix("scope\0"), "form").rows())


def record_erasure(tx: Transaction, feed: Feed, key: str, hashed_key: str) -> None:
    """Store the hash of the scope of `key`, so that only a snapshot of that scope can lack `hashed_key`."""
    within = feed.snapshot.within if feed.snapshot else []
    scope_hashes = hash_scopes(tx, feed, scopes_of(pl.Series([key]), feed).drop_nulls())
    tx.keys.record_erased_key(feed.name, hashed_key, within, next(iter(scope_hashes.values()), None))


def supersede_notices(tx: Transaction, feed: Feed, file_id: int, batches: Iterable[pl.DataFrame]) -> None:
    """Supersede the open notices whose key a later file has again. `batches` have LINE and KEY of its records."""
    notices = [row for row in _list_open_notices(tx, feed) if row.file_id < file_id]
    if not notices:
        return
    changes = RowChanges()
    for records in batches:
        records = records.filter(pl.col(DELETES).is_null(), pl.col(KEY).is_not_null())
        hashes = tx.keys.erased_forms(feed.name, records[KEY])
        hashes = hashes.filter(pl.col("form").is_in([row.key for row in notices]))
        lines = dict(hashes.join(records, on=KEY).select("form", LINE).rows())
        for row in notices:
            if row.key in lines and row.id not in changes.after:
                changes.supersede(row, RowId(file_id, lines[row.key]))
    tx.rows.save(feed.name, changes)


def supersede_notices_by_corrections(tx: Transaction, feed: Feed, rows: list[StagedRow], changes: RowChanges) -> None:
    """Supersede each open notice whose key a correction has given to one of `rows`, in its own file or a later one."""
    notices = _list_open_notices(tx, feed)
    if not notices:
        return
    rows_by_key = {row.key: row for row in rows if row.key and not row.deletes}
    hashes = tx.keys.erased_forms(feed.name, pl.Series(list(rows_by_key), dtype=pl.String))
    rows_by_hash = {hashed_key: rows_by_key[key] for key, hashed_key in hashes.select(KEY, "form").rows()}
    gated = Gated(tx, feed.name)
    for notice in notices:
        row = rows_by_hash.get(notice.key)
        if row is None or row.file_id < notice.file_id or changes.current(notice).status != RowStatus.ERROR:
            continue
        if gated.may_displace(row.file_id, notice.file_id):
            changes.supersede(notice, row.id)


def _list_open_notices(tx: Transaction, feed: Feed) -> list[StagedRow]:
    if not (feed.snapshot and tx.feeds.get(feed.name).has_erased):
        return []
    return tx.rows.page(RowFilter([feed.name], statuses=(RowStatus.ERROR,), rule=ERASED_KEY_RULE), START, _MAX_ROWS)
