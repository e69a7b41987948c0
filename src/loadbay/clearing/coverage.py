"""`gate.approve`: a row that becomes READY with values that no approval covers waits for one.

The planner enforces the guarantee before each write. This module makes the affected rows visible without delay.
"""

from collections.abc import Collection, Iterator

from loadbay.core.approval_hash import compute_approval_hash, is_approved
from loadbay.core.problems import APPROVAL, RowError
from loadbay.core.records import RowId, StagedRow
from loadbay.core.transitions import RowChanges
from loadbay.messages.row_problems import AWAITS_APPROVAL
from loadbay.results import RowStatus
from loadbay.stage import RowFilter, StagedFile, Transaction

UNCOVERED_CAUSE = "The approval of the file does not cover the row"
_NEVER_APPROVED = RowError(
    APPROVAL, AWAITS_APPROVAL(text="The row needs approval: no approval of its file has included it"), UNCOVERED_CAUSE
)
_VALUES_CHANGED = RowError(
    APPROVAL,
    AWAITS_APPROVAL(text="The row needs approval: its values have changed since its approval"),
    UNCOVERED_CAUSE,
)


def build_uncovered_filter(file: StagedFile) -> RowFilter:
    """Return the filter for the rows of `file` that wait only because its approval does not cover them."""
    return RowFilter([file.feed], file.id, (RowStatus.ERROR,), causes=(UNCOVERED_CAUSE,))


def _is_approval_pending(file: StagedFile) -> bool:
    return bool(file.doubts) and not file.approved_by


def hold_uncovered_rows(
    transaction: Transaction, changes: RowChanges, outcome: RowChanges, approved_ids: Collection[RowId]
) -> None:
    """Make each row wait in `changes` that is READY in `outcome` and that no approval covers.

    `outcome` is `changes` itself, or its copy after a trial of the duplicate check. The rows in `approved_ids` become
    covered, unless their values differ from the stored ones that the approver saw.
    """
    ready_rows = [row for row in outcome.after.values() if row.status == RowStatus.READY]
    uncovered_rows = [row for row in ready_rows if row.id not in changes.unapproved and not is_approved(row)]
    if not uncovered_rows:
        return
    files = transaction.files.by_id(row.file_id for row in uncovered_rows)
    for row in uncovered_rows:
        if _is_approval_pending(files[row.file_id]) and row.id not in approved_ids:
            continue
        current_hash = compute_approval_hash(row)
        is_unchanged = current_hash == compute_approval_hash(outcome.before[row.id])
        if is_unchanged and row.id in approved_ids:
            changes.record_approved_hash(row, current_hash)
        elif is_unchanged and row.send_id:
            continue  # A repeated write must keep its idempotency key, so the planner holds the whole file instead.
        elif row.approved_hash:
            changes.await_approval(row, _VALUES_CHANGED)
        else:
            changes.await_approval(row, _NEVER_APPROVED)


def iter_appended_rows(transaction: Transaction, feed: str, page_size: int) -> Iterator[list[StagedRow]]:
    """Yield pages of the READY rows that were appended to approved files, such as a snapshot's late deletes."""
    for batch in transaction.coverage.find_batches_added_after_approval(feed):
        lines = transaction.coverage.find_uncovered_lines(batch)
        for start in range(0, len(lines), page_size):
            page = transaction.rows.get(RowId(batch.file_id, line) for line in lines[start : start + page_size])
            in_flight_ids = transaction.sends.in_flight(page)
            yield [row for row in page if row.id not in in_flight_ids]
