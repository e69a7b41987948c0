"""Recognises an error file that comes back without the columns Row_Id and Error_Detail."""

import re

import polars as pl

from loadbay.core.reasons import Reason
from loadbay.core.records import DELETES, KEY, MISSING
from loadbay.core.row_ids import hashed
from loadbay.stage import Read, StagedFile, Transaction

# An error file on the source has a timestamp, and a download has none. Either may have been saved as a numbered copy.
_ERROR_FILE_NAME = re.compile(r"(?P<stem>.+)_error(?:_\d{14}(?!\d).*|(?: ?\(\d+\))?(?:\.\w+)+)", re.IGNORECASE)


def has_error_file_name(transaction: Transaction, file: StagedFile) -> bool:
    """Return whether `file` is named like the error file of an earlier file of its feed, with any extension."""
    name_match = _ERROR_FILE_NAME.fullmatch(file.name)
    if file.adopted or not name_match:
        return False
    return transaction.listings.has_error_file(file.feed, name_match["stem"])


def detect_renamed_error_file(
    transaction: Transaction, history: Transaction, file: StagedFile, read: Read
) -> list[Reason]:
    """Return a hold reason if the snapshot `file` would delete keys, and has only keys that one error file listed.

    Its content cannot prove what it is, so a person decides. `history` is the live stage, also in a dry run.
    """
    if not (read.snapshot and read.snapshot.deleted):
        return []
    record_count = transaction.files.get(file.id).came
    listed_hashes_by_file = history.listings.get_recent_listings(file.feed, min_row_count=record_count)
    if not (record_count and listed_hashes_by_file):
        return []
    batch_keys = (
        transaction.batches.packed(batch, with_records=False).keys() for batch in transaction.batches.of_file(file.id)
    )
    keys = pl.concat(frame.filter(pl.col(DELETES).ne_missing(MISSING))[KEY] for frame in batch_keys)
    key_hashes = hashed(keys.drop_nulls())
    for file_id, listed_hashes in listed_hashes_by_file.items():
        if len(key_hashes) and key_hashes.is_in(listed_hashes.implode()).all():
            return [Reason("resembles_error_file", {"id": file_id, "rows": read.snapshot.deleted})]
    return []
