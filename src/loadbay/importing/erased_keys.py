"""Finds the erased keys that the target holds and that a snapshot lacks. See `duplicates/erased_keys.py`."""

from collections.abc import Iterable

import polars as pl

from loadbay.core.records import KEY, RANKS_IN_A_FILE
from loadbay.duplicates.erased_keys import ERASED_KEY_PATTERN, hash_scopes
from loadbay.duplicates.snapshots import scopes_of
from loadbay.settings import Feed
from loadbay.stage import Transaction


def _read_scopes(tx: Transaction, feed: Feed, file_id: int) -> set[str]:
    scopes = set[str]()
    for rows in tx.view.of_file(file_id):
        scopes.update(scopes_of(rows.filter(~pl.col(KEY).str.contains(ERASED_KEY_PATTERN))[KEY], feed).unique())
    return scopes


def _filter_by_scope(
    tx: Transaction, feed: Feed, entries: pl.DataFrame, scopes: pl.Series, scope_files: pl.DataFrame
) -> pl.DataFrame:
    """Return those of `entries` whose scope the snapshot covers.

    If the erasure has not stored a key's scope, every scope of the key's last file must have been covered since.
    """
    if not (feed.snapshot and feed.snapshot.within):
        return entries
    stored_scopes = tx.keys.get_erased_scopes(feed.name, feed.snapshot.within)
    covered_hashes = set(hash_scopes(tx, feed, scopes).values())
    covered_keys = [key for key, scope_hash in stored_scopes.items() if scope_hash in covered_hashes]
    for (file_id,), file_entries in entries.filter(~pl.col(KEY).is_in(list(stored_scopes))).group_by("file_id"):
        possible_scopes = _read_scopes(tx, feed, file_id)
        later_scopes = scope_files.filter(pl.col("file_id") > file_id)["scope"]
        if possible_scopes and possible_scopes <= {*scopes, *later_scopes}:
            covered_keys.extend(file_entries[KEY])
    return entries.filter(pl.col(KEY).is_in(covered_keys))


def find_missing_erased_keys(
    tx: Transaction,
    feed: Feed,
    entries: pl.DataFrame,
    scopes: pl.Series,
    scope_files: pl.DataFrame,
    clear_keys: Iterable[pl.Series],
) -> pl.DataFrame:
    """Return the hashed KEY and the `row_id` of each erased key that needs a notice.

    Args:
        entries: KEY and `rank` of the erased keys that the target holds.
        scopes: The scopes that the snapshot covers.
        scope_files: Each `scope`, with the `file_id` of each earlier file that has current rows in it.
        clear_keys: The keys of the snapshot and of the feed's rows. An erased key among them has been sent again.
    """
    entries = entries.with_columns(file_id=pl.col("rank") // RANKS_IN_A_FILE, line=pl.col("rank") % RANKS_IN_A_FILE)
    if len(entries):
        entries = entries.filter(~pl.col(KEY).is_in(tx.keys.get_reported_erased_keys(feed.name)))
        entries = _filter_by_scope(tx, feed, entries, scopes, scope_files)
    if len(entries):
        for keys in clear_keys:
            entries = entries.filter(~pl.col(KEY).is_in(tx.keys.erased_forms(feed.name, keys)["form"].implode()))
    return entries.sort("rank").select(KEY, row_id=pl.format("{}:{}", "file_id", "line"))
