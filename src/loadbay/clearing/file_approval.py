"""Approves a file, which covers its READY rows and releases those that wait for nothing else, or asks for that anew."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from loadbay.clearing import actions, approvals, gate
from loadbay.clearing.changeset import PAGE, Clearing
from loadbay.clearing.coverage import build_uncovered_filter
from loadbay.clearing.step import Step
from loadbay.clearing.usual_truncation import declare_truncation_usual
from loadbay.core.reasons import Reason
from loadbay.core.records import RowId
from loadbay.core.transitions import RECHECK_ACTION
from loadbay.errors import Conflict, UsageError
from loadbay.job import Job
from loadbay.results import RowStatus
from loadbay.stage import StagedFile, Transaction


@dataclass
class StatusChanges:
    """The statuses that an approval has changed within its file. A dry run does not store them."""

    status_by_line: dict[int, RowStatus] = field(default_factory=dict)
    count_deltas: Counter[RowStatus] = field(default_factory=Counter)

    def add_step(self, step: Step, file_id: int) -> None:
        for before, after in step.changes:
            if after.file_id == file_id and before.status != after.status:
                self.status_by_line[after.line] = after.status
                self.count_deltas[before.status] -= 1
                self.count_deltas[after.status] += 1

    def apply_to_counts(self, row_counts: Mapping[RowStatus, int]) -> dict[RowStatus, int]:
        new_counts = {status: row_counts.get(status, 0) + self.count_deltas[status] for status in RowStatus}
        return {status: count for status, count in new_counts.items() if count}


def approve_file(
    clearing: Clearing, file: StagedFile, seen_versions: Mapping[str, int], *, usual: bool = False
) -> StatusChanges:
    """Approve `file`, if its version is still the one in `seen_versions`.

    Rows beyond the first page are released in further transactions, unless they have changed by then.
    """
    status_changes = StatusChanges()
    with clearing.about(file).step(file.feed) as step:
        file = step.tx.files.get(file.id)
        waiting_versions = step.tx.rows.get_versions(build_uncovered_filter(file))
        _validate_approval(file, step.label.author, seen_versions, has_waiting_rows=bool(waiting_versions))
        step.tx.steps.note_approval(file.id, step.label.author)
        step.tx.steps.note_changing(file.id, None)
        step.tx.coverage.cover_ready_rows(file.id)
        clearing.open(step.tx)
        if usual:
            declare_truncation_usual(step, file.id)
        waiting_ids = sorted(waiting_versions)
        _release_rows(step, waiting_ids[:PAGE], waiting_versions)
        if not file.needs_approval and len(step.skipped) == len(waiting_ids):
            raise UsageError(
                f"You have edited or reopened each row of file {file.id} that waits for approval, "
                "so someone else must approve it."
            )
        if file.gate and len(waiting_ids) <= PAGE:
            step.at_gate.add(file.id)
    status_changes.add_step(step, file.id)
    for start in range(PAGE, len(waiting_ids), PAGE):
        with clearing.step(file.feed) as step:
            _release_rows(step, waiting_ids[start : start + PAGE], waiting_versions)
        status_changes.add_step(step, file.id)
    return status_changes


def _validate_approval(
    file: StagedFile, approver: str, seen_versions: Mapping[str, int], *, has_waiting_rows: bool
) -> None:
    if not file.is_staged:
        raise UsageError(f"File {file.id} is still being imported. Approve it afterwards.")
    if file.withdrawn or not (file.gate or has_waiting_rows):
        raise UsageError(f"File {file.id} is not at the gate, so there is nothing to approve.")
    if not (file.needs_approval or has_waiting_rows):
        raise UsageError(f"File {file.id} waits for something that no approval ends. {file.gate}")
    if gate.is_uploader(file, approver):
        raise UsageError(f"You uploaded file {file.id}, so someone else must approve it.")
    if seen_versions.get(str(file.id)) != file.version:
        raise Conflict(f"File {file.id} was changed after the preview, so nothing was approved. Look at it again.")


def _release_rows(step: Step, row_ids: list[RowId], seen_versions: Mapping[RowId, int]) -> None:
    if not row_ids:
        return
    unchanged_rows = [row for row in step.tx.rows.get(row_ids) if row.version == seen_versions[row.id]]
    approvable_rows = actions.take_approvable_rows(step, unchanged_rows)
    step.people.covering = {row.id for row in approvable_rows}
    actions.check_again(step, approvable_rows)


def has_releasable_rows(transaction: Transaction, file: StagedFile, approver: str, *, needs_four_eyes: bool) -> bool:
    """Return whether an approval of `file` by `approver` would release a waiting row."""
    for page in transaction.rows.pages(build_uncovered_filter(file)):
        if not needs_four_eyes:
            return True
        editors_by_id = approvals.find_editors(transaction, page)
        if not all(approvals.is_among(approver, editors) for editors in editors_by_id.values()):
            return True
    return False


def return_to_gate(job: Job, file_id: int) -> None:
    """Make a file wait for a new approval, because it has READY rows that none covers."""
    with Clearing.by_itself(job, RECHECK_ACTION, None).step(job.feed.name) as step:
        file = step.tx.files.get(file_id)
        other_reasons = [reason for reason in file.doubts if reason.kind != "every_file"]
        step.tx.steps.note_doubts(file_id, [Reason("every_file", {}), *other_reasons])
        step.tx.steps.note_approval(file_id, None)
        step.at_gate.add(file_id)
    job.tally.touched.add(file_id)
    job.tally.opened.add(file_id)
    job.log_file(file, "is at the gate: no approval covers its READY rows")
