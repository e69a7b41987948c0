"""Four eyes: a row whose guarded values a person has changed waits for another person. See also `coverage.py`.

Every change passes through `require` before it is saved, so no way of changing a row gets round it. An edit that
awaits approval has no effect on any other row: until then the row keeps its former key, and displaces nothing.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Self

import polars as pl

from loadbay.clearing import coverage
from loadbay.clearing.label import OURSELVES, PARTNER, Label
from loadbay.core.documents import LINES_FIELD, REMOVED, taken_apart
from loadbay.core.problems import APPROVAL, DUPLICATE, RowError, error_detail, has_rule, load_problems
from loadbay.core.records import DELETES, KEY, MENDED, RAW_EDIT, VALUE, RowId, StagedRow, from_json, to_json
from loadbay.core.schema import plain
from loadbay.core.transitions import RECHECK_ACTION, UNSENT, RowChanges
from loadbay.duplicates import numbering_of
from loadbay.job import origin_of
from loadbay.messages import row_problems
from loadbay.reading import records_of
from loadbay.reports.changes import edits_between
from loadbay.results import RowChange, RowStatus
from loadbay.rules import Rules
from loadbay.settings import Feed
from loadbay.stage import NO_EDITORS, StagedFile, Transaction

_CAUSE = "The row waits for a second person's approval"


@dataclass
class State:
    """Who has edited a row, and who has approved that.

    An undo does not remove an editor, so that an editor can never approve the row.
    """

    editors: list[str] = field(default_factory=list)
    took_key: bool = False  # it took its key from another row, or took a key that had been released
    was_accepted: bool = False  # it has values from a returned file that a person had to accept
    replaces: str | None = None  # the holder whose key it gets once its `accept` is approved
    values: str | None = None  # a digest of the guarded values that wait for approval, or were approved
    approved_by: str | None = None

    @classmethod
    def of(cls, row: StagedRow) -> Self:
        return cls(**from_json(row.approval or "{}"))


@dataclass
class People:
    """Who has edited, approved or accepted which rows in one step, besides the author of the change."""

    editors: dict[RowId, list[str]] = field(default_factory=dict)  # others whose values a row gets
    approving: set[RowId] = field(default_factory=set)
    covering: set[RowId] = field(default_factory=set)  # approved with their file, which excludes guarded edits
    accepting: set[RowId] = field(default_factory=set)  # the rows that get values from a returned file
    replacing: dict[RowId, str] = field(default_factory=dict)  # accepted duplicates, each with its holder


def is_same_person(one: str | None, other: str) -> bool:
    return one is not None and one.casefold() == other.casefold()


def is_among(person: str, people: Iterable[str]) -> bool:
    return any(is_same_person(other, person) for other in people)


def awaits(row: StagedRow) -> bool:
    return row.status == RowStatus.ERROR and has_rule(APPROVAL, row.problems)


def find_editors(tx: Transaction, rows: list[StagedRow]) -> dict[RowId, list[str]]:
    """Return the people who have edited or reopened each row. Under four eyes, they cannot approve it.

    The history adds those who edited it before the feed asked for approvals.
    """
    history_editors = tx.history.editors(row.id for row in rows)
    editors_by_id = {}
    for row in rows:
        names = {*State.of(row).editors, *history_editors.get(row.id, NO_EDITORS).names}
        editors_by_id[row.id] = sorted(names - {OURSELVES, PARTNER})
    return editors_by_id


def editors_of(tx: Transaction, row: StagedRow) -> list[str]:
    return find_editors(tx, [row])[row.id]


def edited_rows(tx: Transaction, file: StagedFile) -> Iterator[RowChange]:
    """Yields each row of a file that has edits and may still be delivered, with its cells as they came and stand."""
    line = 0
    while page := tx.rows.exceptions(file.id, line, 10_000):
        line = page[-1].line
        yield from as_edited(tx, [row for row in page if row.edits and row.status in UNSENT])


def as_edited(tx: Transaction, rows: list[StagedRow]) -> Iterator[RowChange]:
    """Yields what an approval of each row covers: all that differs from the partner's file, who made it so, and why."""
    editors = tx.history.editors([row.id for row in rows])
    for row in rows:
        edits, detail = edits_between(row._replace(edits=None), row), error_detail(load_problems(row.problems))
        names, reasons = editors.get(row.id, NO_EDITORS)
        yield RowChange(str(row.id), row.key, row.status, row.status, edits, detail, None, sorted(names), [*reasons])


def _takes_key(before: StagedRow, after: StagedRow, action: str) -> bool:
    if after.status not in (RowStatus.READY, RowStatus.ERROR) or action in ("undo", RECHECK_ACTION):
        return False
    is_reopened = before.status == RowStatus.SUPERSEDED and action == "dismiss"
    return has_rule(DUPLICATE, before.problems) or before.released or is_reopened


def _state_after(before: StagedRow, row: StagedRow, label: Label, people: People) -> State:
    state, takes_key, is_accepted = State.of(row), _takes_key(before, row, label.action), row.id in people.accepting
    if is_changed := takes_key or is_accepted or before.edits != row.edits:
        state.editors = sorted({*state.editors, label.author, *people.editors.get(row.id, ())})
    if is_changed or label.action == "undo":
        state.took_key |= takes_key
        state.was_accepted |= is_accepted
        state.replaces = None if label.action == "undo" else people.replacing.get(row.id, state.replaces)
        state.approved_by = None
    return state


def require(
    tx: Transaction, rules: Rules, changes: RowChanges, label: Label, people: People, trial: RowChanges | None = None
) -> bool:
    """Makes each row wait that lacks an approval, and returns whether there was any.

    A `trial` shows what the duplicate check would make of the rows. One that would lose its key needs no approval.
    """
    outcome = trial or changes
    unapproved_count = len(changes.unapproved)
    rows = [row for id, row in sorted(outcome.after.items()) if id not in changes.unapproved]
    states = {row.id: _state_after(outcome.before[row.id], row, label, people) for row in rows}
    if rules.feed.needs_four_eyes:
        _hold_guarded_edits(tx, rules, changes, rows, states, label, people, is_trial=trial is not None)
    if rules.feed.gate.approve:
        coverage.hold_uncovered_rows(tx, changes, outcome, people.approving | people.covering)
        for row in rows:
            if outcome.before[row.id].status == RowStatus.DISMISSED and row.status in UNSENT:
                states[row.id].editors = sorted({*states[row.id].editors, label.author})
    for id, state in states.items():
        if state != State() and (not trial or id in changes.unapproved):
            changes.note_approval(changes.after[id], to_json(state))
    return len(changes.unapproved) > unapproved_count


def _hold_guarded_edits(
    tx: Transaction,
    rules: Rules,
    changes: RowChanges,
    rows: list[StagedRow],
    states: dict[RowId, State],
    label: Label,
    people: People,
    *,
    is_trial: bool,
) -> None:
    """Make each of `rows` wait whose guarded values lack a second person's approval, and update `states`."""
    rows = [row for row in rows if row.status in (RowStatus.READY, RowStatus.ERROR) and not row.is_correction]
    rows = [row for row in rows if row.edits != row.returned or states[row.id].took_key or states[row.id].was_accepted]
    rows = [row for row in rows if row.status == RowStatus.READY or (is_trial and row.id in changes.after)]
    for row, reasons, values, has_new_key in _differences(tx, rules, rows):
        state = states[row.id]
        reasons += [(None, "the row takes a key that another row had, or that was released")] if state.took_key else []
        reasons += [(None, "a record of a returned error file was accepted")] if state.was_accepted else []
        if values != state.values:
            state.values, state.approved_by = values, None
        elif row.id in people.approving:
            state.approved_by = label.author
        if state.approved_by:
            continue
        if row.status == RowStatus.READY and reasons:
            message = f"A second person must approve that {', and that '.join(text for _, text in reasons)}"
            changes.await_approval(
                row, RowError(APPROVAL, row_problems.AWAITS_APPROVAL(text=message[:1000]), _CAUSE, reasons[0][0])
            )
        elif has_new_key or state.took_key or state.was_accepted:  # it has errors, which come before any approval
            changes.await_approval(row, None)


Reasons = list[tuple[str | None, str]]  # each with its field


def _differences(
    tx: Transaction, rules: Rules, rows: list[StagedRow]
) -> Iterator[tuple[StagedRow, Reasons, str, bool]]:
    """Judges each row as the partner gave it, and with all edits.

    Yields the row, what differs, a digest of its guarded values, and whether its key differs.
    """
    files = tx.files.by_id(row.file_id for row in rows) if rows else {}
    for file_id, group in groupby(rows, lambda row: row.file_id):
        own, file = list(group), files[file_id]
        came = _guarded(rules, file, [row._replace(edits=row.returned) for row in own])
        for row, old, new in zip(own, came, _guarded(rules, file, own), strict=True):
            digest = hashlib.sha256(repr((row.key, new)).encode()).hexdigest()[:16]
            yield row, list(_reasons(rules.feed, row, old, new)), digest, old["_key"] != new["_key"]


def _guarded(rules: Rules, file: StagedFile, rows: list[StagedRow]) -> list[dict[str, Any]]:
    feed = rules.feed
    judged = rules.apply(records_of(rows, file.layout, feed), origin_of(file, numbering_of(None, rows)))
    names = [*feed.guarded, LINES_FIELD] if feed.lines else feed.guarded
    values = pl.DataFrame([judged[KEY].alias("_key"), *(judged[VALUE + name].alias(name) for name in names)])
    deletes = [judged[DELETES].is_not_null().alias("_deletes")] if feed.delete_when else []
    found = plain(values.hstack(deletes)).to_dicts()
    guarded = feed.of_lines.guarded if feed.lines else []
    for each in found if feed.lines else ():
        each[LINES_FIELD] = [{name: line.get(name) for name in guarded} for line in each[LINES_FIELD] or ()]
    return found


def _reasons(feed: Feed, row: StagedRow, old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str | None, str]]:
    given, old_lines, new_lines = from_json(row.returned or "{}"), old.get(LINES_FIELD, []), new.get(LINES_FIELD, [])
    edited = {name: text for name, text in from_json(row.edits or "{}").items() if given.get(name) != text}
    if RAW_EDIT in edited or MENDED in edited:
        text = edited.get(RAW_EDIT) or ", ".join(text or "" for name, text in edited.items() if name != MENDED)
        yield None, f"the malformed record was typed anew as {json.dumps(text[:200], ensure_ascii=False)}"
        return
    yield from _of_fields(feed, old, new, feed.columns_of(list(edited)), "")
    if old["_key"] != new["_key"]:
        yield feed.key[0], f"the key {_change(old['_key'], new['_key'])}"
    if old.get("_deletes") != new.get("_deletes"):
        yield None, "the row now deletes its key" if new["_deletes"] else "the row no longer deletes its key"
    if not feed.lines:
        return
    cells, records = taken_apart(from_json(row.original) | given)[1], taken_apart(edited)[1]
    if len(old_lines) != len(new_lines) or any(n not in cells or own.get(REMOVED) for n, own in records.items()):
        yield None, "lines were added or removed"
        for name in feed.of_lines.guarded:
            was, now = (", ".join(str(line[name]) for line in lines) for lines in (old_lines, new_lines))
            yield name, f"each line's {name} {_change(was or None, now or None)}"
        return
    for number, was, now in zip(cells, old_lines, new_lines, strict=False):
        touched = feed.of_lines.columns_of(list(records.get(number, ())))
        yield from _of_fields(feed.of_lines, was, now, touched, f" of line {number}")


def _of_fields(
    feed: Feed, old: dict[str, Any], new: dict[str, Any], touched: Collection[str], place: str
) -> Iterator[tuple[str | None, str]]:
    """Yields the guarded fields that differ. One without a value counts if a cell that it is read from was edited."""
    for name in feed.guarded:
        if old[name] != new[name]:
            yield name, f"{name}{place} {_change(old[name], new[name])}"
        elif new[name] is None and feed.get_value_inputs(name) & set(touched):
            yield name, f"{name}{place} was edited"


def _change(old: Any, new: Any) -> str:
    now = "empty" if new is None else f'"{str(new)[:60]}"'
    return f"is {now}, where " + ("the file had no readable value" if old is None else f'it came as "{str(old)[:60]}"')
