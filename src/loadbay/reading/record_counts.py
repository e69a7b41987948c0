"""Compares record counts, so that a reader or a pipeline that ends early can never pass for the end of the file."""

from loadbay.errors import FileFailed
from loadbay.messages import file_errors


def require_declared_count(declared_count: int | None, read_count: int) -> None:
    """Raise FileFailed unless `read_count` equals `declared_count`, which is None if the format declares none."""
    if declared_count is not None and read_count != declared_count:
        raise FileFailed(file_errors.RECORD_COUNT_MISMATCH(declared_count=declared_count, read_count=read_count))


def require_all_staged(read_count: int, staged_count: int) -> None:
    if staged_count != read_count:
        raise FileFailed(file_errors.RECORDS_NOT_STAGED(read_count=read_count, staged_count=staged_count))
