"""Finds the cells that a person means by a column's name."""

from loadbay.core.documents import ITS_LINE, OF_LINES, REMOVED, cell_name, record_of, taken_apart
from loadbay.core.problems import load_problems
from loadbay.core.records import StagedRow, cells_of
from loadbay.errors import UsageError, suggest
from loadbay.messages import request_errors
from loadbay.settings import Feed, Field, fold
from loadbay.stage import StagedFile


def _names(feed: Feed, columns: list[str]) -> dict[str, str]:
    """Maps each name that a person may use for a column to the file's spelling of it.

    For a column that the file lacks, it gives the feed's first spelling.
    """
    read = feed.columns_of(columns)
    names = {fold(field): read.get(field, spellings[0]) for field, spellings in feed.spellings.items()}
    names |= {fold(s): read.get(field, spellings[0]) for field, spellings in feed.spellings.items() for s in spellings}
    return names | {fold(column): column for column in reversed(columns)} | {column: column for column in columns}


class Columns:
    """The columns of one file, as a person may name them: by their field, or in any spelling that the feed accepts."""

    def __init__(self, feed: Feed, file: StagedFile) -> None:
        self._feed, self._file, self._head = feed, file, _names(feed, file.layout.head_columns)
        own = [name.removeprefix(OF_LINES) for name in file.layout.line_columns or ()]
        self._lines = _names(feed.of_lines, own) if feed.lines else {}

    def find(self, name: str, *, lines_first: bool = False) -> tuple[str, bool]:
        """Gives the file's spelling of a column, and whether it is one of a document's lines."""
        bare = name.removeprefix(OF_LINES)
        head, line = (
            self._head.get(name) or self._head.get(fold(name)),
            self._lines.get(bare) or self._lines.get(fold(bare)),
        )
        if line and (lines_first or not head):
            return line, True
        if not head:
            known = {*self._head.values(), *self._lines.values()}
            raise UsageError(
                request_errors.UNKNOWN_COLUMN(file_name=self._file.name, column=name, suggestion=suggest(name, known))
            )
        return head, False

    def field(self, name: str) -> tuple[str, Field] | None:
        column, is_of_lines = self.find(name, lines_first=name.startswith(OF_LINES))
        feed = self._feed.of_lines if is_of_lines else self._feed
        return next(((field, feed.fields[field]) for field in feed.columns_of([column])), None)

    def cell(self, name: str, row: StagedRow, line: int | None = None) -> str:
        """Gives the name under which one cell of a row is edited.

        A column of a document's lines means the record on `line`, unless `name` has a number, as in lines.2.Amount.
        """
        records = taken_apart(cells_of(row))[1] if self._lines else {}
        if self._lines and (place := record_of(name)):
            if place[0] not in records:
                raise UsageError(request_errors.UNKNOWN_LINE(row=str(row.id), number=place[0]))
            column, is_of_lines = (REMOVED, True) if place[1] == REMOVED else self.find(place[1], lines_first=True)
            return cell_name(place[0], column) if is_of_lines else column
        column, is_of_lines = self.find(name, lines_first=line not in (None, row.line))
        return cell_name(record_on(row, line), column) if is_of_lines else column

    def cells(self, name: str, row: StagedRow, *, every: bool = False) -> list[str]:
        """Gives the names under which a column's cells in a row are edited.

        In a document, it takes the lines that have a problem in that column. If none has, or with `every`, it takes all
        lines.
        """
        column, is_of_lines = self.find(name)
        if not is_of_lines:
            return [column]
        field = self.field(name)
        faulty = {p.record for p in load_problems(row.problems) if p.record and field and p.field == field[0]}
        records = taken_apart(cells_of(row))[1]
        lines = (
            n for n, cells in records.items() if not cells.get(REMOVED) and any(map(cells.get, self._lines.values()))
        )
        return [cell_name(number, column) for number in lines if every or number in faulty or not faulty]


def record_on(row: StagedRow, line: int | None) -> int:
    """Gives the number of the document's record on this line of its file, or of its only one."""
    records = taken_apart(cells_of(row))[1]
    found = [number for number, cells in records.items() if cells.get(ITS_LINE) == str(line or row.line)] or list(
        records
    )
    if len(found) != 1:
        raise UsageError(
            f"Row {row.id} has {len(records)} lines. Name one by the id of its record, or by its number, as in "
            "lines.2.COLUMN."
        )
    return found[0]
