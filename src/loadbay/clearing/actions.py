"""What people do to rows: fix, retry, approve, dismiss and reopen them. For `accept`, see `accepting.py`."""

from loadbay.clearing import approvals, displaced, gate
from loadbay.clearing.changeset import Work
from loadbay.clearing.revalidate import Edit, NewCells, unedited
from loadbay.clearing.step import Step
from loadbay.core.problems import MALFORMED, has_rule
from loadbay.core.records import MENDED, RAW_EDIT, RowId, StagedRow
from loadbay.core.transitions import UNSENT, is_editable, is_emptied
from loadbay.errors import Conflict
from loadbay.results import OPEN, RowStatus
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction


def fixing(edit: Edit, version: int | None = None, *, of_whole_file: bool = False) -> Work:
    """Gives the work of an edit.

    With `version`, the work raises Conflict if the row has changed since. Rows that were never open are edited only
    with `of_whole_file`, and only while their file is at the gate.
    """

    def guarded(row: StagedRow, new: NewCells) -> NewCells:
        if isinstance(new, str):
            return new
        if row.is_missing:
            return "it deletes a key that its file lacks, and has no cells"
        if not (of_whole_file or is_editable(row)):
            return "it is READY and was never open; take back its file with `withdraw`"
        if new and row.raw is not None and not {RAW_EDIT, MENDED} & set(new) and has_rule(MALFORMED, row.problems):
            return "it is a malformed record, which is mended as a whole (`fix --raw`)"
        return new

    def apply(step: Step, rows: list[StagedRow]) -> None:
        if of_whole_file and not all(file.gate for file in step.tx.files.by_id(row.file_id for row in rows).values()):
            raise Conflict("The file has passed the gate meanwhile, so its valid rows can no longer be mended.")
        for row in (taken := step.take(rows, UNSENT)):
            if version is not None and version != row.version:
                changes = [change for _, change in step.tx.history.of_row(row.id)]
                who = f" by {changes[-1].author}" if changes else ""
                raise Conflict(
                    f"Row {row.id} was changed{who} meanwhile, so nothing was saved. Look at it, and save again."
                )
        check_again(step, taken)

    return Work(apply, lambda feed, file, rows: list(map(guarded, rows, edit(feed, file, rows))))


def reopening() -> Work:
    def apply(step: Step, rows: list[StagedRow]) -> None:
        files = step.tx.files.by_id(row.file_id for row in rows)
        for row in step.take(rows, [RowStatus.DISMISSED]):
            if reason := why_not_reopen(row, files[row.file_id]):
                step.skipped[row.id] = reason
        if taken := [row for row in step.taken if row.id not in step.skipped]:
            displaced.judge_anew(step, taken)

    return Work(apply)


def why_not_reopen(row: StagedRow, file: StagedFile) -> str | None:
    if file.withdrawn or file.adopted:
        return "its file is withdrawn or was adopted"
    return "its values are purged or erased" if is_emptied(row) else None


def retrying() -> Work:
    def apply(step: Step, rows: list[StagedRow]) -> None:
        check_again(step, step.take(rows, UNSENT))
        if step.label.reason and step.label.action == "retry":  # the history keeps it even for a row that stays
            for row in (row for row in step.taken if row.id not in step.skipped and step.changes.current(row) == row):
                step.changes.watch(row)
                step.changes.touch(row.id)

    return Work(apply, unedited)


def approving() -> Work:
    def apply(step: Step, rows: list[StagedRow]) -> None:
        approvable_rows = take_approvable_rows(step, rows)
        step.people.approving = {row.id for row in approvable_rows}
        check_again(step, approvable_rows)

    return Work(apply, unedited)


def take_approvable_rows(step: Step, rows: list[StagedRow]) -> list[StagedRow]:
    """Return those of `rows` that the author of `step` may approve, and record why the others are skipped."""
    taken_rows = step.take(rows, [RowStatus.ERROR])
    step.skipped |= find_approval_refusals(step.tx, step.rules.feed, taken_rows, step.label.author)
    return [row for row in taken_rows if row.id not in step.skipped]


def find_approval_refusals(tx: Transaction, feed: Feed, rows: list[StagedRow], approver: str) -> dict[RowId, str]:
    """Return the reason for each of `rows` that `approver` cannot approve."""
    refusals = {row.id: "it has errors, and waits for no approval" for row in rows if not approvals.awaits(row)}
    if not feed.needs_four_eyes:
        return refusals
    files = tx.files.by_id(row.file_id for row in rows)
    for row_id, editors in approvals.find_editors(tx, rows).items():
        if approvals.is_among(approver, editors):
            refusals.setdefault(row_id, "you have edited it or reopened it, so someone else must approve it")
        elif feed.gate.approve and gate.is_uploader(files[row_id.file_id], approver):
            refusals.setdefault(row_id, "you uploaded its file, so someone else must approve it")
    return refusals


def check_again(step: Step, rows: list[StagedRow]) -> None:
    """Runs the rules and the duplicate check on these rows.

    A request that was given up is repeated as it was, with all of its rows, unless one of them has changed.
    """
    if not (rows := step.recheck(rows)):
        return
    step.check_keys()
    changes, chosen = step.changes, {row.id for row in rows}
    for id, sent in step.tx.sends.given_up(row.send_id for row in rows if row.send_id).items():
        if all(
            (new.entity, new.deletes) == (old.entity, old.deletes)
            and new.status == (RowStatus.READY if old.id in chosen else RowStatus.ERROR)
            for old, new in zip(sent, map(changes.current, sent), strict=True)
        ):
            for row in sent:
                if row.id not in chosen:
                    changes.requeue(row)
            step.tx.sends.try_again(id)
            chosen -= {row.id for row in sent}
    for row in rows:
        if row.send_id and row.id in chosen:
            changes.put_in_send(row, None)


def dismissing(*, release_key: bool) -> Work:
    def apply(step: Step, rows: list[StagedRow]) -> None:
        taken = step.take(rows, (*UNSENT, RowStatus.DISMISSED) if release_key else UNSENT)
        for row in taken:
            if row.status != RowStatus.DISMISSED:
                step.changes.dismiss(row)
        if release_key:
            step.release(taken)

    return Work(apply)


def possible(tx: Transaction, feed: Feed | None, row: StagedRow, author: str) -> dict[str, str | None]:
    """Gives the actions that fit a row's status, each with the reason why it would be refused, or None."""
    file = tx.files.get(row.file_id)
    if not file.is_staged or tx.sends.in_flight([row]):
        return {}
    found: dict[str, str | None] = {"dismiss": None} if row.status in UNSENT else {}
    if feed and row.status in OPEN:
        found["retry"] = None
    if feed and approvals.awaits(row):
        found["approve"] = find_approval_refusals(tx, feed, [row], author).get(row.id)
    if feed and row.status == RowStatus.DISMISSED:
        found["reopen"] = why_not_reopen(row, file)
    return found
