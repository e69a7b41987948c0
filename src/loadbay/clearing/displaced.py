"""Judges superseded rows again, once the row that superseded them has been taken back or has left their key."""

from loadbay.clearing.step import Step
from loadbay.core.problems import DUPLICATE, PURGED, TARGET, RowError, has_rule, with_first, without_rule
from loadbay.core.records import RowId, StagedRow
from loadbay.core.transitions import is_emptied
from loadbay.duplicates import holders, snapshots
from loadbay.duplicates.holders import NO_HASH, Holder
from loadbay.duplicates.malformed_keys import find_protected_deletes
from loadbay.messages import row_problems
from loadbay.results import RowStatus
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction, is_erased

_PURGED = RowError(PURGED, row_problems.VALUES_PURGED(), str(row_problems.VALUES_PURGED()))


def found_after(step: Step) -> list[StagedRow]:
    """Gives the rows that were superseded by one which this step has taken back.

    Under `replace`, it adds those that were superseded by a row whose key this step has changed, and the deletes
    that a dismissed malformed record had superseded, once that record is open again.
    """
    found = step.tx.rows.superseded_by(step.feed, (row.id for row in step.stepped_back))
    left = {str(row.id): row.key for row, now in step.changes if row.key and row.key != now.key}
    if left and step.settings and step.settings.on_duplicate == "replace":
        under = step.tx.rows.superseded_by(step.feed, map(RowId.parse, left))
        found += [row for row in under if row.key == left[row.superseded_by or ""]]
    reopened_ids = [row.id for row, now in step.changes if _is_reopened_record(row, now)]
    found += [row for row in step.tx.rows.superseded_by(step.feed, reopened_ids) if row.is_missing]
    return [row for row in dict.fromkeys(found) if not row.is_correction]


def _is_reopened_record(before: StagedRow, after: StagedRow) -> bool:
    return before.key is None and before.status == RowStatus.DISMISSED and after.status != RowStatus.DISMISSED


def close_or_collect(step: Step, rows: list[StagedRow], withdrawing: int | None, later: list[StagedRow]) -> None:
    """Dismisses the displaced rows that were withdrawn or erased themselves, and adds the others to `later`."""
    files = step.tx.files.by_id(row.file_id for row in rows)
    gone = {row.id: row for row in rows if files[row.file_id].withdrawn or row.file_id == withdrawing or is_erased(row)}
    later += [row for row in rows if row.id not in gone]
    for row in gone.values():
        step.changes.reopen(row, RowStatus.DISMISSED, row.problems)
    step.release(list(gone.values()))


def reopen(step: Step, file: StagedFile, rows: list[StagedRow]) -> None:
    """Gives one file's displaced rows the status that they would have if they came now."""
    (_adopt if file.adopted else judge_anew)(step, rows)


def judge_anew(step: Step, rows: list[StagedRow]) -> None:
    """Opens closed rows under today's rules. One that the target had refused stays ERROR."""
    unrefused = []
    for row in rows:
        problems = without_rule(DUPLICATE, row.problems)
        if is_emptied(row):
            problems = with_first(_PURGED, None)
        elif not has_rule(TARGET, problems):
            unrefused.append(row)
        step.changes.reopen(row, RowStatus.ERROR, problems)
    step.recheck(unrefused)
    step.check_keys()


def _adopt(step: Step, rows: list[StagedRow]) -> None:
    """Reopens adopted rows. The target holds them already, so they only take the keys that have become free."""
    for row in rows:
        step.changes.watch(row)
    step.watch_keys()
    holding, taking = holders.holders_of(step.tx, step.feed, (row.key for row in rows)), dict[str, Holder]()
    for row in rows:
        if holder := holding.get(row.key or "") or taking.get(row.key or ""):
            step.changes.point_at(row, holder.id)
        else:
            step.changes.reopen(row, RowStatus.COMPLETED, None)
            taking[row.key or ""] = Holder(row.id, NO_HASH)
    holders.hand_over(step.tx, step.feed, taking)


def deletes_to_judge(tx: Transaction, feed: Feed, file_id: int, limit: int) -> list[StagedRow]:
    """Gives a snapshot's deletes whose status is out of date.

    While a record's key is in doubt, those are the READY ones. Otherwise they are those that still wait. A delete
    whose key a dismissed record shows is out of date in any case.
    """
    found = tx.rows.missing(file_id, waiting=not snapshots.blocker_of(tx, feed, file_id), limit=limit)
    protected_ids = list(find_protected_deletes(tx, feed, file_id))[:limit]
    found = sorted({*found, *tx.rows.get(protected_ids)}, key=lambda row: row.id)
    in_flight = tx.sends.in_flight(found)
    return [row for row in found if row.id not in in_flight]
