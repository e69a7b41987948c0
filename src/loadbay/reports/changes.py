"""The list of changes, for an auditor: one line for each cell, row, file or feed that a change was about."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from loadbay.core.documents import OF_LINES, REMOVED, edited_cells, record_of
from loadbay.core.records import RAW_EDIT, START, RowId, Span, StagedRow, cells_of, from_json
from loadbay.errors import UsageError, suggest
from loadbay.results import ChangeLine
from loadbay.settings import Feed, fold
from loadbay.stage import Stage, Transaction, is_erased

_PAGE = 10_000


def change_lines(stage: Stage, feeds: list[str], author: str | None, made: Span) -> Iterator[ChangeLine]:
    """Yields the changes that match, the earliest first. No transaction stays open while the caller is at work."""
    last = 0
    while True:
        with stage.read() as tx:
            if not (changes := tx.history.following(feeds, author, made, last, 1000)):
                return
        for change in changes:
            yield from _lines_of(stage, change, feeds)
        last = changes[-1].id


def _bare(change: Any, feed: str, file: str | None) -> ChangeLine:
    return ChangeLine(change.id, change.made_at, change.author, change.action, change.reason, feed, file)


def _lines_of(stage: Stage, change: Any, feeds: list[str]) -> Iterator[ChangeLine]:
    if change.feed in feeds:
        with stage.read() as tx:
            name = tx.files.get(change.file_id).name if change.file_id else None
        yield _bare(change, change.feed, name)
    after = START
    while True:
        with stage.read() as tx:
            lines = list(of_rows(tx, change, feeds, after, _PAGE))
        yield from lines
        if len(lines) < _PAGE:
            return
        after = RowId.parse(lines[-1].row or "")


def of_rows(tx: Transaction, change: Any, feeds: list[str], after: RowId, limit: int) -> Iterator[ChangeLine]:
    """Yields the lines of a change for up to `limit` of its rows: one for each edited cell, or else for the row."""
    entries = tx.history.in_order(change.id, feeds, after, limit)
    files = tx.files.by_id(entry.file_id for entry in entries)
    approvals = tx.history.approvals([entry.id for entry in entries], change.id)
    for entry, row in zip(entries, tx.rows.get(entry.id for entry in entries), strict=True):
        line, key = _bare(change, files[row.file_id].feed, files[row.file_id].name), None if is_erased(row) else row.key
        line = replace(line, reason=entry.reason or change.reason, row=str(row.id), key=key, status=entry.status)
        before = from_json(entry.earlier or "{}").get("edits", entry.edits)
        edits = edits_between(row._replace(edits=before), row._replace(edits=entry.edits))
        if change.action in ("accept", "approve") and (holder := from_json(entry.keys or "{}").get("from")):
            edits = _replaced(tx.rows.get([RowId(*holder[:2])])[0], row._replace(edits=entry.edits))
        line = replace(line, undone=not entry.stands and change.action != "undo")
        by, seen = (change.author, entry.edits) if change.action == "approve" else approvals.get(row.id, (None, None))
        unseen = edits_between(row._replace(edits=entry.edits), row._replace(edits=seen))  # changed again before that
        for name, (old, new) in edits.items():
            approved_by = by if entry.stands and name not in unseen else None
            yield replace(line, column=name, old=old, new=new, approved_by=approved_by)
        if not edits:
            yield line


def _replaced(holder: StagedRow, row: StagedRow) -> dict[str, tuple[str | None, str | None]]:
    """Gives the cells in which an accepted row differs from the one whose key it has taken."""
    new = cells_of(row)
    spelled = {fold(name): name for name in new}
    differing = edited_cells({spelled.get(fold(name), name): text for name, text in cells_of(holder).items()}, new)
    return {name: texts for name, texts in differing.items() if new and not name.startswith("_")}


def edits_between(before: StagedRow, after: StagedRow) -> dict[str, tuple[str | None, str | None]]:
    """Gives the old and the new text of each cell that differs between two states of a row."""
    if before.edits == after.edits:
        return {}
    return edited_cells({RAW_EDIT: before.raw} | cells_of(before), {RAW_EDIT: after.raw} | cells_of(after))


def _bare_column(name: str) -> str:
    return place[1] if (place := record_of(name)) else name.removeprefix(OF_LINES)


def _sections(feed: Feed | None) -> list[Feed]:
    return [] if not feed else [feed, feed.of_lines] if feed.lines else [feed]


def require_column(tx: Transaction, column: str, feeds: list[Feed]) -> None:
    """Raises UsageError if `column` is no field and no column.

    Otherwise a mistyped name would give an empty list, as if nobody had edited that column.
    """
    names = {RAW_EDIT, REMOVED}
    for section in chain(*map(_sections, feeds)):
        names.update(section.fields, *section.spellings.values())
    if (wanted := fold(_bare_column(column))) not in map(fold, names):
        files = tx.files.matching([feed.name for feed in feeds])
        if wanted not in {fold(_bare_column(name)) for name in {n for file in files for n in file.layout.columns}}:
            raise UsageError(f'No feed or file has a column "{column}". {suggest(column, names - {RAW_EDIT, REMOVED})}')


def is_about(line: ChangeLine, column: str, feed: Feed | None) -> bool:
    """Tells whether a line of the list of changes concerns a column.

    The column may be named as a file spells it, or by a field that reads it or is computed from it. A retyped record
    concerns each of its columns, and so does an upload, an accept or an approval.
    """
    if not line.column:
        return line.action in ("upload", "accept", "approve")
    name = _bare_column(line.column)
    names = [line.column, name]
    for section in _sections(feed):
        read = set(section.columns_of([name]))
        for field in (field for field in section.fields if name == RAW_EDIT or section.get_value_inputs(field) & read):
            names += [field, *section.spellings.get(field, ())]
    return fold(column) in map(fold, names) or (
        column.startswith(OF_LINES) and fold(column[len(OF_LINES) :]) in map(fold, names)
    )
