"""Detects a snapshot that may be cut at a line end: it lacks the last two keys of its scope's previous file."""

import polars as pl

from loadbay.core.reasons import Reason
from loadbay.core.records import DELETES, KEY, LINE
from loadbay.duplicates.erased_keys import ERASED_KEY_PATTERN
from loadbay.duplicates.snapshots import describe_scope, scopes_of
from loadbay.settings import Feed
from loadbay.stage import Transaction

_LAST_KEY_COUNT = 2


def _is_usual(tx: Transaction, feed: Feed) -> bool:
    """Return whether an approver has declared such files usual. Withdrawing the approved file revokes that."""
    file_id = tx.feeds.get(feed.name).usual_truncation_file
    return file_id is not None and not tx.files.get(file_id).withdrawn


def _read_last_keys(tx: Transaction, feed: Feed, file_id: int, scopes: set[str]) -> pl.DataFrame:
    """Return `scope` and KEY of the last two distinct keys of each of `scopes` in a file. Keys outlast a purge."""
    last_keys = pl.DataFrame(schema={"scope": pl.String, KEY: pl.String})
    for batch in reversed(tx.batches.of_file(file_id)):
        rows = tx.view.of_batch(batch).filter(pl.col(DELETES).is_null(), ~pl.col(KEY).str.contains(ERASED_KEY_PATTERN))
        keys = rows.sort(LINE, descending=True)[KEY]
        scoped_keys = pl.DataFrame([scopes_of(keys, feed), keys]).filter(pl.col("scope").is_in(list(scopes)))
        last_keys = pl.concat([last_keys, scoped_keys]).unique(KEY, keep="first", maintain_order=True)
        last_keys = last_keys.group_by("scope", maintain_order=True).head(_LAST_KEY_COUNT)
        if len(last_keys) == _LAST_KEY_COUNT * len(scopes):
            break
    return last_keys


def detect_missing_last_keys(
    tx: Transaction, feed: Feed, missing_keys: pl.Series, scope_files: pl.DataFrame
) -> Reason | None:
    """Return a hold reason if `missing_keys` has the last two keys of a scope's previous file.

    `scope_files` has each `scope` with the `file_id` of each earlier file that has current rows in it. A file that is
    withdrawn or at the gate may be truncated itself, so the file before it is compared too.
    """
    counts = scopes_of(missing_keys, feed).value_counts()
    pending_scopes = set(counts.filter(pl.col("count") >= _LAST_KEY_COUNT)["scope"])
    if not pending_scopes or feed.format.trailer or _is_usual(tx, feed):
        return None
    scopes_by_file = scope_files.filter(pl.col("scope").is_in(list(pending_scopes))).group_by("file_id").agg("scope")
    for file_id, file_scopes in scopes_by_file.sort("file_id", descending=True).rows():
        scopes = pending_scopes.intersection(file_scopes)
        if not scopes:
            continue
        previous_file = tx.files.get(file_id)
        if previous_file.adopted or previous_file.is_returned:  # their order is not the sender's
            continue
        last_keys = _read_last_keys(tx, feed, file_id, scopes)
        missing_counts = last_keys.filter(pl.col(KEY).is_in(missing_keys.implode()))["scope"].value_counts()
        truncated_scopes = missing_counts.filter(pl.col("count") == _LAST_KEY_COUNT)["scope"].sort()
        if len(truncated_scopes):
            return Reason("missing_last_keys", {"id": file_id, "scope": describe_scope(truncated_scopes[0], feed)})
        if not (previous_file.gate or previous_file.withdrawn):
            pending_scopes -= scopes
    return None
