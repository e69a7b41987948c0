"""Takes a change back, for each row where it is the latest and nothing has been sent."""

from collections.abc import Callable

from loadbay.clearing.changeset import PAGE, Clearing
from loadbay.clearing.step import Step
from loadbay.core.records import RowId, StagedRow, from_json
from loadbay.duplicates import holders
from loadbay.duplicates.holders import Holder
from loadbay.results import Change, RowStatus
from loadbay.stage import HistoryEntry

_END = RowId(2**31 - 1, 0)


def undo(clearing: Clearing, change: int, feeds: list[str]) -> Change:
    """Undoes a change from its last row to its first, so that a key is free again before its former holder returns."""
    for feed in feeds:
        before: RowId | None = _END
        while before:
            with clearing.step(feed) as step:
                page = step.tx.history.page(change, feed, before, PAGE)
                before = page[-1].id if len(page) == PAGE else None
                # Only with the last page, so that no part of a file goes before the rest is back.
                returning = [] if before else step.tx.files.withdrawn_by(change)
                for file in returning:
                    step.tx.steps.withdraw(file.id, None)
                    step.tx.sends.confirm_repeat([file.id], False)
                    step.notes.append(f"{file.name} is no longer withdrawn.")
                if forgotten := step.tx.remembered.forget_those_of(change, feed):
                    step.notes.append(
                        f"Remembered fixes that end with it: {forgotten:,}. Later files stay as they were mended, "
                        "and no earlier fix for the same value comes back."
                    )
                step.at_gate |= {file.id for file in returning if file.doubts or file.behind}
                _restore(step, change, page, clearing.as_previewed)
                if before:
                    clearing.shut_gate(step, {entry.file_id for entry in page})
        clearing.open_gate(feed)
    return clearing.result()


def _restore(
    step: Step, change: int, page: list[HistoryEntry], as_previewed: Callable[[list[StagedRow]], list[StagedRow]]
) -> None:
    tx = step.tx
    rows = {row.id: row for row in as_previewed(tx.rows.get(entry.id for entry in page))}
    page = [entry for entry in page if entry.id in rows]
    files = tx.files.by_id(entry.file_id for entry in page)
    withdrawn = {id for id, file in files.items() if file.withdrawal not in (None, change)}
    entries = {e.id: e for e in tx.history.undoable(page, list(rows.values())) if e.file_id not in withdrawn}
    # A row that gave way to another of this change comes back only if that one steps back.
    ahead = {id: RowId.parse(by) for id in entries if (by := rows[id].superseded_by)}
    staying = {entry.id for entry in tx.history.of_rows(ahead.values(), change) if entry.stands} - entries.keys()
    entries = {id: entry for id, entry in entries.items() if ahead.get(id) not in staying}
    for entry in page:
        if entry.file_id in withdrawn:
            step.skipped[entry.id] = "its file has been withdrawn"
        elif entry.id not in entries:
            step.skipped[entry.id] = (
                "it was sent, changed again or purged since" if entry.stands else "it was undone already"
            )
    for id, entry in entries.items():
        step.changes.undo(rows[id], from_json(entry.earlier or "{}"))
    step.taken = [rows[id] for id in entries]
    if entries:
        step.watch_keys()
        _return_keys(step, list(entries.values()))
        step.check_keys()
        tx.history.mark_undone(entries, change)
        tx.feeds.note(step.feed, lookups=None)  # an old verdict is back, so rows that missed a look-up are tried again
        step.stepped_back += [before for before, after in step.changes if _steps_back(before, after)]


def _steps_back(before: StagedRow, after: StagedRow) -> bool:
    """Tells whether a row is no longer what it was when it took the place of others."""
    is_rejected = after.status == RowStatus.REJECTED != before.status
    return before.key != after.key or (before.valid and not after.valid) or is_rejected or after.released


def _return_keys(step: Step, entries: list[HistoryEntry]) -> None:
    """Gives each key that the change moved back to the row that held it before.

    The duplicate check would do that for READY and ERROR rows, but never for delivered or dismissed ones.
    """
    tx, changes = step.tx, step.changes
    moves = {entry.id: from_json(entry.keys) for entry in entries if entry.keys}
    holders.free(tx, step.feed, [changes.before[id] for id, move in moves.items() if "from" in move])
    wanted = {changes.after[id].key: Holder(id, move["hash"]) for id, move in moves.items() if "hash" in move}
    for id, move in moves.items():
        if earlier := move.get("from"):
            wanted[changes.before[id].key] = Holder(RowId(*earlier[:2]), earlier[2])
    rows = {row.id: row for row in tx.rows.get(id for id, _ in wanted.values())} | changes.after
    taken = holders.holders_of(tx, step.feed, wanted)
    heirs = {changes.after[id].key: RowId(*move["to"]) for id, move in moves.items() if move.get("to")}
    entitled = {id: row.key for id, row in rows.items() if row.status not in (RowStatus.SUPERSEDED, RowStatus.REJECTED)}
    free = {key: holder for key, holder in wanted.items() if key not in taken or taken[key].id == heirs.get(key)}
    holders.hand_over(tx, step.feed, {key: own for key, own in free.items() if key and entitled.get(own.id) == key})
