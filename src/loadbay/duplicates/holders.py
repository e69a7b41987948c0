"""Reads and changes which row has each key in the stage's index. That row is the key's holder."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from loadbay.core.records import KEY, LINE, RowId, StagedRow, from_json
from loadbay.core.transitions import UNSENT, RowChanges
from loadbay.results import RowStatus
from loadbay.settings import Feed
from loadbay.stage import Transaction, is_erased

NO_HASH = 0  # no later row counts as equal to a holder with this hash


class Holder(NamedTuple):
    id: RowId
    hash: int


def holders_of(tx: Transaction, feed: str, keys: Iterable[str | None]) -> dict[str, Holder]:
    found = tx.keys.holders(feed, pl.Series(list(keys), dtype=pl.String))
    return {key: Holder(RowId(file_id, line), hash) for key, file_id, line, hash, *_ in found.rows()}


def free(tx: Transaction, feed: str, rows: list[StagedRow]) -> list[StagedRow]:
    """Frees the keys that these rows hold. Returns the rows that held one."""
    holders = holders_of(tx, feed, (row.key for row in rows))
    holding = [row for row in rows if row.key in holders and holders[row.key].id == row.id]
    tx.keys.remove(feed, pl.Series([row.key for row in holding], dtype=pl.String))
    read_anew = {id for id, file in tx.files.by_id(row.file_id for row in holding).items() if file.key_reading}
    tx.keys.remove_all_of(feed, (row.id for row in holding if row.file_id in read_anew))
    return holding


def release(tx: Transaction, feed: str, rows: list[StagedRow]) -> None:
    """Frees these rows' keys, unless the target may hold the row.

    A key that was taken from a delivered or a dismissed row goes back to that one.
    """
    rows = [row for row in rows if row.key and not row.may_be_in_target]
    free(tx, feed, rows)
    heirs, seen, back = {row.id: row for row in rows}, {row.id for row in rows}, {}
    while heirs:
        entries = sorted(tx.history.of_rows(heirs), key=lambda entry: entry.change_id)
        taken = {e.id: source for e in entries if e.stands and (source := from_json(e.keys or "{}").get("from"))}
        earlier = {RowId(*source[:2]): (heirs[id], source[2]) for id, source in taken.items()}
        heirs = {}
        for row in tx.rows.get(earlier.keys() - seen):
            seen.add(row.id)
            heir, hash = earlier[row.id]
            if row.status == RowStatus.SUPERSEDED or row.released:
                heirs[row.id] = heir
            elif row.status not in UNSENT and (row.key == heir.key or is_erased(row)):
                back[heir.key or ""] = row.key or "", Holder(row.id, hash)
    held = holders_of(tx, feed, back) if back else {}
    hand_over(tx, feed, dict(holder for key, holder in back.items() if key not in held))


def hand_over(tx: Transaction, feed: str, holders: dict[str, Holder]) -> None:
    if holders:
        found = [(key, *id, hash) for key, (id, hash) in holders.items()]
        frame = pl.DataFrame(found, [KEY, "file_id", LINE, "hash"], orient="row")
        tx.keys.remove(feed, frame[KEY])
        tx.keys.add(feed, frame)


def why_not_replace(tx: Transaction, feed: Feed, holder: StagedRow, row: StagedRow) -> str | None:
    """Says why a row cannot take the key from its holder, or returns None if it can."""
    if holder.valid and not row.valid and holder.status != RowStatus.DISMISSED:
        return f"Row {row.id} has errors, and would take the place of {holder.id}, which has none. Fix it first."
    if holder.status == RowStatus.IMPORTED:
        return f"Row {holder.id} holds the key, and its file is still being imported. Try again afterwards."
    if tx.sends.in_flight([holder]):
        return f"Row {holder.id} holds the key, and the target has not answered for it. Wait, or abandon that send."
    if holder.status != RowStatus.COMPLETED and (not holder.may_be_in_target or holder.status == RowStatus.DISMISSED):
        return None
    state = "was delivered" if holder.status == RowStatus.COMPLETED else "may have been delivered"
    if not feed.upserts:
        return (
            f"Row {holder.id} holds the key and {state}. The target only inserts, so it would get {row.key} twice. "
            "Correct the record in the target and dismiss this row, or give this row another key. "
            'If the target can replace a row, set `target.mode = "upsert"`.'
        )
    if holder.id > row.id:
        return f"Row {holder.id} came later and {state}, so this older row must not overwrite it. Dismiss this row."
    return None


def replaced_rows(tx: Transaction, feed: str) -> RowChanges:
    """Marks the delivered rows that an accepted row has replaced in the target, so that totals count only that one."""
    earlier, changes = tx.rows.get(tx.history.keys_taken(feed, ["accept", "approve"])), RowChanges()
    if earlier := [row for row in earlier if row.status == RowStatus.COMPLETED and not row.superseded_by]:
        holding = holders_of(tx, feed, (row.key for row in earlier))
        now = {row.id: row.status for row in tx.rows.get(id for id, _ in holding.values())}
        for row in earlier:
            if (holder := holding.get(row.key or "")) and holder.id != row.id and now[holder.id] == RowStatus.COMPLETED:
                changes.point_at(row, holder.id)
    return changes
