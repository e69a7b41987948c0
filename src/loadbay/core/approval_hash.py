"""The hash by which an approval is bound to a row's values."""

import hashlib

import msgspec

from loadbay.core.records import StagedRow


def compute_approval_hash(row: StagedRow) -> str:
    """Return a hash of all that a target gets for `row`: its entity, in any field order, and whether it deletes.

    Stages store these hashes and the migration to format 4 computes them, so the algorithm must not change.
    """
    canonical_json = msgspec.json.encode([msgspec.json.decode(row.entity), row.deletes], order="sorted")
    return hashlib.sha256(canonical_json).hexdigest()[:32]


def is_approved(row: StagedRow) -> bool:
    """Return whether an approval covers `row` with its current values."""
    return row.approved_hash is not None and row.approved_hash == compute_approval_hash(row)
