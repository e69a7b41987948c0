"""Reads a corrected sheet, and pairs its cells with those of the rows that it shows."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import IO, NamedTuple

from loadbay.clearing.cell_edits import Cell, edits_in
from loadbay.clearing.naming import Columns
from loadbay.clearing.revalidate import Edit, NewCells
from loadbay.clearing.sheets import ID_COLUMN, MOST_ROWS, RAW_COLUMN, in_sheet, sheet_columns
from loadbay.core.documents import as_table, cell_name
from loadbay.core.problems import MALFORMED, has_rule
from loadbay.core.records import FAULT, FORMULA, LINE, ORIGINAL, RAW_EDIT, StagedRow, cells_of
from loadbay.errors import FileFailed, UsageError
from loadbay.messages import Message
from loadbay.reading import Reader, open_reader
from loadbay.reading.header import find_header
from loadbay.reading.unpacking import unpack
from loadbay.settings import Feed, Field, Limits, PlainTable
from loadbay.stage import StagedFile

_NO_TEXT = "\x01"  # stands before a workbook's cell that was a number or a date
_SAME = "it is the same in the sheet"


class SheetRow(NamedTuple):
    version: int
    cells: dict[str, str]
    typed: set[str]  # the columns in which a spreadsheet may have taken the text for a number
    number: int | None  # of a document's line


def _reader(content: IO[bytes], as_sheet: PlainTable) -> Reader:
    if (kind := unpack(content, as_sheet)[0]) == "other":
        return open_reader(content, as_sheet)
    from loadbay.reading.workbooks import WorkbookReader, sheets_of

    return WorkbookReader(sheets_of(content, kind, as_sheet), as_sheet, find_header, _NO_TEXT)


def read_sheet(feed: Feed, name: str, content: IO[bytes]) -> dict[str, list[SheetRow]]:
    """Gives the sheet's rows by their id. A workbook's numbers and dates are spelled as their field expects."""
    fields = {c: feed.flat.fields[name].but(optional_column=True, from_=[]) for c, name in sheet_columns(feed).items()}
    fields |= {ID_COLUMN: Field(), RAW_COLUMN: Field(optional_column=True)}
    as_sheet = PlainTable(fields=fields, limits=Limits(max_file_size=500 * 10**6))
    found, seen = defaultdict[str, list[SheetRow]](list), set[tuple[str, str | None]]()
    try:
        reader = _reader(content, as_sheet)
        columns, is_csv = as_sheet.columns_of(reader.layout.columns), reader.layout.kind != "workbook"
        for record in (record for frame in reader for record in frame.iter_rows(named=True)):
            cells = {column: record[ORIGINAL + spelled] or "" for column, spelled in columns.items()}
            named = re.fullmatch(r"\s*row (\d+:\d+) v(\d{1,9})(?: line (\d{1,7}))?\s*", cells.pop(ID_COLUMN))
            if record[FAULT] or not named or (named[1], named[3]) in seen:
                fault = record[FAULT] and Message.from_json(record[FAULT])
                cause = fault or f"{ID_COLUMN} must stay as it was downloaded, and name each row once"
                raise UsageError(f"Line {record[LINE]} of {name}: {cause}. Nothing was changed.")
            typed = {column for column, text in cells.items() if is_csv or text.startswith(_NO_TEXT)}
            if not reader.layout.is_error_file:  # without Error_Detail, the reader has left the guards on
                cells = {column: re.sub(f"^'({FORMULA})", r"\1", text) for column, text in cells.items()}
            cells = {column: text.removeprefix(_NO_TEXT) for column, text in cells.items()}
            found[named[1]].append(SheetRow(int(named[2]), cells, typed, int(named[3] or 0) or None))
            seen.add((named[1], named[3]))
            if len(found) > MOST_ROWS:
                raise UsageError(f"{name} has more than {MOST_ROWS:,} rows. Split it.")
    except FileFailed as failure:
        cause = str(failure).split(". ")[0]
        raise UsageError(
            f"{name} cannot be read as a sheet of open rows: {cause}. "
            'Download one, keep its header, and save it as .xlsx or "CSV UTF-8".'
        ) from None
    return found


def _cell(columns: Columns, column: str, line: SheetRow) -> str | None:
    """Names the cell that a sheet's row shows in a column.

    It gives None for a column of the lines, if the sheet's row shows no line.
    """
    name, is_of_lines = columns.find(column)
    return name if not is_of_lines else cell_name(line.number, name) if line.number else None


def require_own_rows(
    sheet: Mapping[str, list[SheetRow]], rows: list[StagedRow], files: Mapping[int, StagedFile], feed: Feed
) -> None:
    """Refuses a sheet that was sorted without its first column. Its cells then stand beside another row's id."""
    naming, names = {id: Columns(feed, file) for id, file in files.items()}, list(sheet_columns(feed))
    owners: dict[tuple[str, str], str | None] = {}  # of each value that only one row has in its column
    shown_as: dict[str, dict[str, str]] = {}
    for row in rows:
        cells = cells_of(row)
        for line in sheet.get(str(row.id), ()):
            id = f"{row.id} line {line.number}" if line.number else str(row.id)
            shown_as[id] = line.cells
            for column in names:
                value = column, in_sheet(cells.get(_cell(naming[row.file_id], column, line) or "")).strip().lstrip("0")
                owners[value] = None if value in owners else id
    resembles: dict[str, str] = {}
    for id, shown in shown_as.items():
        votes = Counter(owners.get((column, text.strip().lstrip("0"))) for column, text in shown.items() if text)
        del votes[None]
        resembles[id] = next((other for other, count in votes.most_common(1) if other and count > votes[id]), id)
    for id, other in resembles.items():
        if other != id and resembles[other] != other:
            raise UsageError(
                f"The cells beside row {id} are those of row {other}: the sheet seems sorted without its first column. "
                "Nothing was changed. Take the sorting back, and sort with all columns selected."
            )


def _changes(lines: list[SheetRow], row: StagedRow, columns: Columns, feed: Feed) -> NewCells:
    current, cells, is_malformed = cells_of(row), [], row.raw is not None and has_rule(MALFORMED, row.problems)
    if any(line.version != row.version for line in lines):
        return "it was changed after the sheet was downloaded"
    if not is_malformed and {number for number, _, _ in as_table(current)} - {None, *(line.number for line in lines)}:
        return "the sheet lacks one of its lines. A line is removed on the row's own page, or with `remove-line`"
    for line in lines:
        texts = {column: text for column, text in line.cells.items() if column != RAW_COLUMN}
        if raw := line.cells.get(RAW_COLUMN):
            if row.raw is not None and raw != in_sheet(current.get(RAW_EDIT) or row.raw):
                return {RAW_EDIT: raw}
            if not any(texts.values()):
                return _SAME
        for column, text in texts.items():
            if name := _cell(columns, column, line._replace(number=1) if is_malformed else line):
                cells.append(Cell(name, current.get(name), text, column in line.typed))
            elif text:
                return "a line cannot be added in a sheet"
    is_blank = is_malformed and not any(cell.text for cell in cells)
    return _SAME if is_blank else edits_in(cells, row, columns, feed, is_malformed) or _SAME


def from_sheet(sheet: Mapping[str, list[SheetRow]]) -> Edit:
    def edit(feed: Feed, file: StagedFile, rows: list[StagedRow]) -> list[NewCells]:
        columns = Columns(feed, file)
        return [_changes(sheet.get(str(row.id), []), row, columns, feed) for row in rows]

    return edit
