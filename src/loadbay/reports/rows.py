"""Staged rows as the plain values that `Project` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from loadbay.core.documents import ITS_LINE, OF_LINES, REMOVED, edited_cells, taken_apart
from loadbay.core.problems import error_detail, load_problems
from loadbay.core.records import MENDED, START, Layout, RowId, StagedRow, cells_of, from_json, now, values_of
from loadbay.core.transitions import FINAL_ACTIONS, is_editable
from loadbay.duplicates.holders import holders_of
from loadbay.messages import Audience
from loadbay.results import Event, History, Line, Problem, Row, RowStatus
from loadbay.stage import RowFilter, Stage, Transaction

_PAGE = 10_000


def if_coming(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds and seconds > now().timestamp() else None


def _placed(problem: Problem, row: StagedRow, layout: Layout) -> Problem:
    line = problem.line or row.line
    if layout.line_columns is None and not layout.names_places:
        return problem
    return replace(
        problem, message=layout.place_of(line) + problem.message, line=None if layout.line_columns is None else line
    )


def _lines(row: StagedRow, layout: Layout) -> list[Line]:
    unnamed = {name.removeprefix(OF_LINES) for name in layout.unnamed}

    def shown(cells: Mapping[str, str | None]) -> dict[str, str]:
        own = {name: text or "" for name, text in cells.items() if not name.startswith("_")}
        return {name: text for name, text in own.items() if text or name not in unnamed}

    return [
        Line(number, int(cells.get(ITS_LINE) or 0) or None, shown(cells), bool(cells.get(REMOVED)))
        for number, cells in taken_apart(cells_of(row))[1].items()
    ]


def shown(tx: Transaction, rows: list[StagedRow], audience: Audience = Audience.TEAM) -> list[Row]:
    files, answers = tx.files.by_id(row.file_id for row in rows), tx.sends.answers(rows)
    assignees = tx.notes.assignees(files)
    return [
        Row(
            id=str(row.id),
            feed=(file := files[row.file_id]).feed,
            file=file.name,
            line=row.line,
            status=row.status,
            original=file.layout.shown(from_json(row.original)),
            entity=values_of(row.entity),
            problems=(
                problems := [_placed(problem, row, file.layout) for problem in load_problems(row.problems, audience)]
            ),
            error_detail=error_detail(problems),
            edits={name: text for name, text in from_json(row.edits or "{}").items() if name != MENDED},
            raw=row.raw,
            superseded_by=row.superseded_by,
            key=row.key,
            version=row.version,
            editable=is_editable(row),
            may_be_in_target=row.may_be_in_target,
            waits_until=if_coming(row.waits_until) if row.status == RowStatus.READY else None,
            lines=None if file.layout.line_columns is None or row.is_missing else _lines(row, file.layout),
            answer=answers.get(row.id),
            corrects=row.corrects or None,
            deletes=bool(row.deletes),
            assignee=assignees.get(row.id),
        )
        for row in rows
    ]


def all_rows(stage: Stage, filter: RowFilter, after: RowId = START, limit: int | None = None) -> Iterator[Row]:
    """Yields the rows a page at a time, so that no transaction stays open while the caller is at work."""
    while size := _PAGE if limit is None else min(limit, _PAGE):
        with stage.read() as tx:
            page = tx.rows.page(filter, after, size)
            rows = shown(tx, page)
        yield from rows
        if len(page) < size:
            return
        after, limit = page[-1].id, limit and limit - size


def history_of(tx: Transaction, staged: StagedRow) -> History:
    (row,), file = shown(tx, [staged]), tx.files.get(staged.file_id)
    entries, events, edits = tx.history.of_row(staged.id), [], dict[str, str]()
    undoable = {entry.change_id for entry in tx.history.undoable([entry for entry, _ in entries], [staged])}
    for entry, change in entries:
        old, edits = row.original | edits, from_json(entry.edits or "{}")
        new = row.original | edits
        edited = edited_cells(old, new)
        label = change.id, change.made_at, change.action, change.author, entry.reason or change.reason
        can_undo = change.id in undoable and change.action not in FINAL_ACTIONS
        before = error_detail(load_problems(from_json(entry.earlier or "{}").get("problems")))
        events.append(Event(*label, entry.status, edited, can_undo, before))
    for note in tx.notes.of_row(staged.id):
        earlier = sum(event.at <= note.made_at for event in events)
        events.insert(
            earlier, Event(0, note.made_at, note.action, note.author, note.text, RowStatus(note.status), {}, False)
        )
    holder = holders_of(tx, file.feed, [row.key]).get(row.key or "") if row.status == RowStatus.REJECTED else None
    other = staged.corrects or (holder and str(holder.id)) if row.status == RowStatus.REJECTED else None
    return History(row, file.public(), staged.rules, events, tx.sends.delivered_at(staged), other or None)
