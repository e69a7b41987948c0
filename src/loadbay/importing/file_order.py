"""Under `replace` without `source.order`, holds a file that would overwrite a much newer one found together with it.

The stage records which files were found together, so that a kill between two of them changes nothing.
"""

import hashlib
import json
import math

import polars as pl

from loadbay.core.reasons import Reason
from loadbay.core.records import KEY
from loadbay.job import Job
from loadbay.settings import Feed
from loadbay.sources import SourceFile
from loadbay.stage import StagedFile, Transaction

_TOLERANCE_SECONDS = 3600


def _checks_order(feed: Feed) -> bool:
    return feed.on_duplicate == "replace" and not (feed.source.order or feed.source.sequence)


def _get_fingerprint(entry: SourceFile) -> str:
    return hashlib.sha256(ascii([entry.path, entry.stamp]).encode()).hexdigest()[:16]


def record_discovery(job: Job, ordered_entries: list[SourceFile], inbox_entries: list[SourceFile]) -> None:
    """Record the feed's last file id for each waiting file that will be imported after a much newer one.

    `ordered_entries` are imported now, in that order. The rest of `inbox_entries` follows later.
    """
    feed = job.feed
    if not (_checks_order(feed) and ordered_entries):
        return
    ordered_paths = {part.path for entry in ordered_entries for part in entry.parts}
    later_entries = [entry for entry in inbox_entries if entry.path not in ordered_paths]
    newest_time = -math.inf
    overtaken_entries = []
    for entry in [*ordered_entries, *later_entries]:
        modified_at = entry.last_modified_at
        if modified_at is None:
            continue
        if newest_time - modified_at > _TOLERANCE_SECONDS:
            overtaken_entries.append(entry)
        newest_time = max(newest_time, modified_at)
    with job.session.read() as tx:
        stored_ids = json.loads(tx.feeds.get(feed.name).found_after)
        if not (stored_ids or overtaken_entries):
            return
        last_file_id = max((file.id for file in tx.files.matching([feed.name], last=1)), default=0)
    file_ids = dict.fromkeys(map(_get_fingerprint, overtaken_entries), last_file_id)
    for fingerprint in stored_ids.keys() & set(map(_get_fingerprint, inbox_entries)):
        file_ids[fingerprint] = stored_ids[fingerprint]
    if file_ids != stored_ids:
        with job.session.write(feed.name) as tx:
            tx.feeds.note(feed.name, found_after=json.dumps(file_ids))


def get_discovery_ids(tx: Transaction, feed: Feed, entries: list[SourceFile]) -> list[int | None]:
    """Return for each of `entries` the file id that `record_discovery` has stored, if any."""
    file_ids = json.loads(tx.feeds.get(feed.name).found_after) if _checks_order(feed) else {}
    return [file_ids.get(_get_fingerprint(entry)) for entry in entries]


def _read_key_hashes(tx: Transaction, file_id: int) -> pl.DataFrame:
    frames = [pl.DataFrame(schema={"key_hash": pl.UInt64})]
    for rows in tx.view.of_file(file_id):
        frames.append(rows.filter(released=False).select(key_hash=pl.col(KEY).drop_nulls().hash()))
    return pl.concat(frames).with_columns(file_id=pl.lit(file_id, pl.Int64))


class FileOrderCheck:
    """Compares files with the newer ones before them. It caches their keys, so that a backlog reads each once."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._cached_file_ids: set[int] = set()
        self._key_hashes = pl.DataFrame(schema={"key_hash": pl.UInt64, "file_id": pl.Int64})

    def detect_overwrite(self, tx: Transaction, file: StagedFile) -> list[Reason]:
        """Return a hold reason if `file` shares a key with a much newer file that was imported while it waited."""
        if file.found_after is None or file.modified_at is None or not _checks_order(self._feed):
            return []
        min_time = file.modified_at + _TOLERANCE_SECONDS
        newer_ids = tx.ledger.find_newer_files(file.feed, file.found_after, file.id, min_time)
        uncached_frames = [_read_key_hashes(tx, file_id) for file_id in set(newer_ids) - self._cached_file_ids]
        self._key_hashes = pl.concat([self._key_hashes, *uncached_frames], rechunk=True)
        self._cached_file_ids.update(newer_ids)
        file_hashes = _read_key_hashes(tx, file.id)["key_hash"]
        shared_keys = self._key_hashes.filter(pl.col("key_hash").is_in(file_hashes.implode()))
        shared_keys = shared_keys.filter(pl.col("file_id").is_in(newer_ids))
        if shared_keys.is_empty():
            return []
        newer_file = tx.files.get(max(shared_keys["file_id"].unique()))
        return [Reason("older_file", {"id": newer_file.id, "name": newer_file.name})]
