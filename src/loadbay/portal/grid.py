"""A row as cells under its feed's columns, and a document's lines under theirs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from loadbay.core.documents import OF_LINES, REMOVED, cell_name, record_of, taken_apart
from loadbay.core.problems import DUPLICATE, is_malformed
from loadbay.core.records import RAW_EDIT
from loadbay.results import Line, Problem, ProblemCount, Row
from loadbay.settings import Feed


@dataclass(frozen=True)
class Cell:
    column: str
    name: str  # by which a fix names it
    text: str
    original: str | None  # if it was edited
    mark: str | None  # the severity of its problem
    is_guarded: bool = False  # an edit of it needs a second person
    fields: tuple[str, ...] = ()  # those that read its column


@dataclass(frozen=True)
class GridRow:
    row: Row
    cells: list[Cell]
    problems: list[Problem]
    raw: str | None  # while it is malformed
    is_editable: bool
    feed: Feed | None
    of: Line | None = None  # if it shows one line of a document


def _cells(row: Row, texts: Mapping[str, str | None], feed: Feed | None, number: int | None) -> list[Cell]:
    if feed:
        read = feed.columns_of(list(texts))
        columns = {field: read.get(field, spellings[0]) for field, spellings in feed.spellings.items()}
    else:
        columns = {name: name for name in texts if not name.startswith("_")}
    readers, cells = defaultdict[str, list[str]](list), []
    for field, column in columns.items():
        readers[column].append(field)
    guarded = feed.guarded_inputs if feed else set()
    for column, fields in readers.items():
        name = cell_name(number, column) if number else column
        original = row.original.get(name, "") if name in row.edits else None
        marks = {p.severity for p in row.problems if p.record == number and p.field in fields}
        mark, is_guarded = "error" if "error" in marks else min(marks, default=None), not guarded.isdisjoint(fields)
        cells.append(Cell(column, name, texts.get(column) or "", original, mark, is_guarded, tuple(fields)))
    return cells


def line_of(row: Row, feed: Feed | None) -> GridRow:
    """Gives a row as the grid shows it.

    If its feed's file is gone, the row shows its own columns and cannot be edited.
    """
    texts = row.original | row.edits
    if row.deletes and not row.original and feed:  # its snapshot lacks the key, so it has no cells of its own
        texts = {feed.spellings[name][0]: str(row.entity.get(name, "")) for name in feed.key if name in feed.spellings}
    raw = texts.pop(RAW_EDIT, row.raw)
    cells = _cells(row, texts if row.lines is None else taken_apart(texts)[0], feed, None)
    problems = list({(problem.record, problem.message): problem for problem in row.problems}.values())
    return GridRow(
        row, cells, problems, raw if is_malformed(row.problems) else None, row.editable and feed is not None, feed
    )


def lines_of(row: Row, feed: Feed | None) -> list[GridRow]:
    """Gives the lines of a document as the grid shows them.

    A malformed record is left out, since it is shown as text. The lines below it are given, but cannot be edited.
    """
    own = feed.of_lines if feed and feed.lines else None
    found, is_whole = [], not is_malformed(row.problems)
    for line in (line for line in row.lines or () if is_whole or line.line != row.line):
        cells, problems = (
            _cells(row, line.cells, own, line.number),
            [p for p in row.problems if p.record == line.number],
        )
        found.append(
            GridRow(row, cells, problems, None, row.editable and is_whole and bool(own) and not line.removed, own, line)
        )
    return found


def aligned(rows: list[GridRow]) -> list[GridRow]:
    """Puts the rows of several partners under their fields' names. A field that a partner does not read stays blank."""
    fields = list(dict.fromkeys(cell.fields[0] for row in rows if row.feed for cell in row.cells))

    def cells(row: GridRow) -> list[Cell]:
        own = {cell.fields[0]: cell for cell in row.cells} if row.feed else {}
        return [replace(own[name], column=name) if name in own else Cell(name, "", "", None, None) for name in fields]

    return [replace(row, cells=cells(row)) for row in rows]


def is_guarded(name: str, feed: Feed) -> bool:
    """Tells whether an edit of the cell with this name needs a second person."""
    own, column = (feed.of_lines, place[1]) if feed.lines and (place := record_of(name)) else (feed, name)
    return feed.needs_four_eyes and (
        column in (RAW_EDIT, REMOVED) or bool(own.guarded_inputs & set(own.columns_of([column])))
    )


def columns_to_fix(first: GridRow, feed: Feed, problems: list[ProblemCount]) -> tuple[list[str], str]:
    """Gives the columns that a bulk fix offers, and the one to preselect.

    A column of the key is preselected only if it has an error.
    """
    names = {name: own[0] for name, own in feed.flat.spellings.items()}
    names |= {field: cell.column for cell in first.cells for field in cell.fields if field in names}
    has_faulty_key = any(p.field in feed.key and p.rule != DUPLICATE for p in first.problems)
    faulty = (name for problem in problems for name in names if name.removeprefix(OF_LINES) == problem.field)
    wanted = (name for name in [*faulty, *names] if name not in feed.key or has_faulty_key)
    return list(dict.fromkeys(names.values())), names.get(next(wanted, ""), "")
