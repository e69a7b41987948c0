"""Handles records that belong to no document: which documents they keep waiting, and which they join once repaired."""

from loadbay.core.documents import BESIDE, ITS_LINE, OF_HEAD, REMOVED, STRAY, Cells, cell_name, taken_apart
from loadbay.core.problems import UNPLACED, RowError, is_malformed, load_problems, with_first
from loadbay.core.records import START, RowId, StagedRow, cells_of, from_json, to_json
from loadbay.core.transitions import UNSENT, RowChanges, Verdict
from loadbay.messages import Message, row_problems
from loadbay.results import OPEN
from loadbay.settings import Feed
from loadbay.stage import RowFilter, StagedFile, Transaction


def is_near_a_stray(row: StagedRow) -> bool:
    return f'"{BESIDE}":"' in row.original


def _stray(row: StagedRow) -> str | None:
    found: str | None = from_json(row.original).get(STRAY)
    return found


class Placing:
    def __init__(self, tx: Transaction, feed: Feed, changes: RowChanges) -> None:
        self._tx, self._feed, self._changes = tx, feed, changes
        self.joined: list[tuple[StagedRow, StagedRow, StagedRow]] = []  # a record, and its document after and before

    def _beside(self, row: StagedRow) -> list[StagedRow]:
        first, last = map(int, from_json(row.original)[BESIDE].split("-"))
        found = self._tx.rows.exceptions(row.file_id, first - 1, last - first + 1, last)
        return [self._changes.current(other) for other in found if other.id != row.id]

    def strays_beside(self, row: StagedRow) -> list[StagedRow]:
        """Gives the open records without a place for which this row waits."""
        beside = self._beside(row) if is_near_a_stray(row) else []
        return [other for other in beside if other.status in OPEN and other.key is None and _stray(other)]

    def blockers(self, rows: list[StagedRow]) -> dict[RowId, int]:
        """Gives, for each of these rows that an unplaced record keeps waiting, the line of the first such record."""
        return {row.id: strays[0].line for row in rows if (strays := self.strays_beside(row))}

    def place(self, rows: list[StagedRow]) -> list[StagedRow]:
        """Lets each repaired record join its document. Returns the rows that must now be judged again."""
        again: dict[RowId, StagedRow] = {}
        for row in map(self._changes.current, filter(is_near_a_stray, rows)):
            if not _stray(row) or row.is_correction or is_malformed(load_problems(row.problems)):
                continue
            file = self._tx.files.get(row.file_id)
            if document := self._document_for(row, file):
                if document.status not in UNSENT or self._tx.sends.in_flight([document]):
                    self._leave_unplaced(row, row_problems.DOCUMENT_IS_CLOSED(row=str(document.id)))
                    continue
                self._join(row, document, file)
                again[document.id] = document
            elif not row.key:
                continue
            opened = (other for other in self._beside(row) if other.status in OPEN and other.key)
            again |= {
                other.id: other for other in opened if any(p.rule == UNPLACED for p in load_problems(other.problems))
            }
        return [row for _, found in sorted(again.items()) if (row := self._changes.current(found)).status in UNSENT]

    def _document_for(self, row: StagedRow, file: StagedFile) -> StagedRow | None:
        cells = cells_of(row)
        if not any(
            (cells.get(name) or "").strip() for name in self._feed.columns_of(file.layout.head_columns).values()
        ):
            # A row that was parted from another has an id at the file's end, but knows where it stood.
            line = int(from_json(row.original).get(cell_name(1, ITS_LINE)) or row.line)
            above = [
                other for other in self._beside(row) if other.line < line and (other.key or _stray(other) != "line")
            ]
            return self._joined(above[-1]) if above else None
        if not row.key or (file.layout.has_record_types and row.raw is not None):  # a repaired head is a document
            return None
        same = self._tx.rows.page(RowFilter([file.feed], file.id, keys={file.feed: [row.key]}), START, 100)
        rivals = map(self._changes.current, [*same, *self._changes.after.values()])
        return next(
            (other for other in rivals if (other.file_id, other.key) == (file.id, row.key) and other.id != row.id), None
        )

    def _joined(self, row: StagedRow) -> StagedRow | None:
        """Gives the document that a row is, or that it has joined."""
        if row.key or not row.superseded_by:
            return row if row.key else None
        return self._changes.current(self._tx.rows.get([RowId.parse(row.superseded_by)])[0])

    def _leave_unplaced(self, row: StagedRow, message: Message | None) -> None:
        problems = None
        if message:
            problems = with_first(RowError(UNPLACED, message, "The record's document can no longer change"), None)
        self._changes.recheck(row, row.edits, Verdict(None, False, row.entity, problems, row.rules))

    def _join(self, row: StagedRow, document: StagedRow, file: StagedFile) -> None:
        (own, records), (head, others) = taken_apart(cells_of(row)), taken_apart(cells_of(document))
        edits: Cells = from_json(document.edits or "{}")
        given = {name: text for name in file.layout.head_columns if (text := own.get(name)) and text != head.get(name)}
        if row.line < document.line:  # it is the first record, which alone may have the head's cells
            edits |= {name: given.pop(name) for name in list(given) if not head.get(name)}
        known = {cells.get(ITS_LINE) for cells in others.values()} - {None}
        new = [cells for cells in records.values() if cells.get(ITS_LINE) not in known and not cells.get(REMOVED)]
        for number, cells in enumerate(new, max([0, *others]) + 1):
            cells |= {OF_HEAD + name: text for name, text in given.items()}
            edits |= {cell_name(number, name): text for name, text in cells.items() if text is not None}
        verdict = Verdict(document.key, False, document.entity, document.problems, document.rules)
        self._changes.recheck(document, to_json(edits), verdict)
        self.joined.append((row, self._changes.current(document), document))
        self._leave_unplaced(row, None)
        self._changes.supersede(row, document.id)
