"""Compares a record of a returned error file with what the error file showed of its row."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from loadbay.clearing.cell_edits import Cell, edits_in
from loadbay.clearing.naming import Columns
from loadbay.core import row_ids
from loadbay.core.documents import ITS_LINE, OF_LINES, REMOVED, Cells, as_table, cell_name, record_of, taken_apart
from loadbay.core.problems import MALFORMED, has_rule
from loadbay.core.records import MALFORMED_MARK, MENDED, RAW_EDIT, StagedRow, cells_of, from_json
from loadbay.errors import UsageError
from loadbay.reading import records_of
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction

RETURN_ACTION = "returned"  # the change that a returned file makes


class Comparison(NamedTuple):
    edits: dict[str, str]
    doubt: str | None = None  # why a person must decide
    unnamed: int = 0  # the lines that were added without a Row_Id


class _Record(NamedTuple):
    """One line of a returned file, under the names that the row's own file has for its columns."""

    head: Cells
    own: Cells
    has_id: bool


def written_id(record: StagedRow, file: StagedFile) -> str:
    """Gives the text of a record's Row_Id. In a malformed record it may have slipped into another cell."""
    column = file.layout.id_column or ""
    texts = (own.get(column) or head.get(column) or "" for _, head, own in as_table(cells_of(record)))
    return row_ids.found_in(record.raw or "") or next(filter(None, map(str.strip, texts)), "")


def as_shown(tx: Transaction, row: StagedRow, named: row_ids.Named | None) -> StagedRow | None:
    """Gives the row with the edits that the error file showed, or None if the check fits no state that it has had."""
    if not (named and named.check):
        return row._replace(edits=None)

    def states() -> Iterator[str | None]:
        yield from (row.edits, None)
        yield from (entry.edits for entry in tx.history.of_rows([row.id]))

    fitting = (e for e in states() if row_ids.check_of(row.id, named.version, row.original, e) == named.check)
    return next((row._replace(edits=edits) for edits in fitting), None)


def _records(record: StagedRow, file: StagedFile, columns: Columns) -> list[_Record]:
    layout, places = file.layout, dict[str, tuple[str, bool]]()
    for column in (column for column in layout.columns if column != layout.id_column):
        with suppress(UsageError):  # a column of the partner's own, such as one for remarks
            places[column] = columns.find(column, lines_first=column.startswith(OF_LINES))
    found = []
    for _, head, own in as_table(cells_of(record)):
        texts = {column: own.get(column.removeprefix(OF_LINES)) for column in layout.line_columns or ()}
        texts = {column: texts[column] if column in texts else head.get(column) for column in places}
        of_head, of_line = ({places[c][0]: texts[c] for c in places if places[c][1] == side} for side in (False, True))
        found.append(_Record(of_head, of_line, bool(own.get(layout.id_column or ""))))
    return found


def _paired(
    lines: dict[int, Cells], records: list[_Record], key: list[str]
) -> tuple[dict[int, _Record], list[_Record]]:
    """Gives the record for each line that has one, and the records that are left over.

    They pair by the lines' key. Those whose key was corrected, or all if there is none, pair in their order.
    """
    if any(record.has_id for record in records):  # then one without an id cannot stand for a line that was shown
        records, unnamed = ([record for record in records if record.has_id == side] for side in (True, False))
    else:
        unnamed = []
    pairs, left, by_key = {}, [], dict[tuple[str, ...], list[int]]()
    for number, cells in lines.items():
        by_key.setdefault(tuple((cells.get(name) or "").strip() for name in key), []).append(number)
    for record in records:
        if numbers := by_key.get(tuple((record.own.get(name) or "").strip() for name in key)):
            pairs[numbers.pop(0)] = record
        else:
            left.append(record)
    pairs |= {number: left.pop(0) for number in lines if number not in pairs and left}
    return pairs, left + unnamed


def compare(
    tx: Transaction,
    feed: Feed,
    record: StagedRow,
    returned: StagedFile,
    row: StagedRow,
    shown: StagedRow,
    file: StagedFile,
) -> Comparison:
    """Finds the partner's edits in a record. `row` is as it stands now, and `shown` as the error file had it."""
    is_malformed = shown.raw is not None and bool(records_of([shown], file.layout, feed)["fault"][0])
    if has_rule(MALFORMED, record.problems):
        is_unchanged = is_malformed and MALFORMED_MARK in (record.raw or "")
        return Comparison({}, None if is_unchanged else "its record is malformed, so its edits cannot be read")
    columns, table = Columns(feed, file), as_table(cells_of(shown))
    heads, lines = {number: head for number, head, _ in table}, {number: own for number, _, own in table if number}
    key = list(feed.of_lines.columns_of(list(table[0][2])).items()) if feed.lines else []
    key_columns = [column for name, column in key if feed.lines and name in feed.lines.key]
    pairs, added = _paired(lines, records := _records(record, returned, columns), key_columns)
    pairs = {n: each for n, each in pairs.items() if is_malformed or _is_filled(each.own) or not _is_filled(lines[n])}
    cells = [
        Cell(name, heads.get(number, table[0][1]).get(name), text)
        for number, each in [*pairs.items(), *((None, each) for each in added)]
        for name, text in each.head.items()
        if text is not None and (text or each is records[0])  # a later record may leave the head blank
    ]
    cells += [
        Cell(cell_name(number, name), lines[number].get(name), text)
        for number, each in pairs.items()
        for name, text in each.own.items()
        if text is not None
    ]
    edits = edits_in(cells, row, columns, feed, is_malformed)
    if isinstance(edits, str):
        return Comparison({}, edits)
    if disputed := [
        n for n in edits if len({h.get(n) for h in heads.values()}) > 1 < len({r.head.get(n) for r in records})
    ]:
        return Comparison({}, f"its lines still give {disputed[0]} different values")
    added = [each for each in added if _is_filled(each.own)]
    edits = {**edits, **_added(shown, row, added), **{cell_name(n, REMOVED): "yes" for n in lines if n not in pairs}}
    doubt = f"it came back with fewer lines, {len(pairs)} of {len(lines)}" if len(pairs) < len(lines) else None
    return Comparison(edits, doubt or _conflict(tx, row, shown, edits), sum(not each.has_id for each in added))


def _is_filled(cells: Cells) -> bool:
    return any(text and text.strip() for name, text in cells.items() if not name.startswith("_"))


def _added(shown: StagedRow, row: StagedRow, added: list[_Record]) -> dict[str, str]:
    """Gives the edits that add lines. A line gets the same number whenever its file comes back, so it is added once."""
    number, now, edits = max([0, *taken_apart(cells_of(shown))[1]]), taken_apart(cells_of(row))[1], dict[str, str]()
    for record in added:
        while now.get(number := number + 1, {}).get(ITS_LINE):  # a repaired record has joined the document there
            pass
        edits |= {cell_name(number, name): text or "" for name, text in record.own.items()}
    return edits


def _conflict(tx: Transaction, row: StagedRow, shown: StagedRow, edits: dict[str, str]) -> str | None:
    """Finds an edited cell that the team has changed since the error file was written, or whose line it has removed."""
    if row.edits == shown.edits:
        return None
    then, now = cells_of(shown), cells_of(row)
    touched = {*edits, *(cell_name(place[0], REMOVED) for name in edits if (place := record_of(name)))}
    changed = {name for name in touched - {MENDED, RAW_EDIT} if then.get(name) != now.get(name)}
    authors, earlier = dict[str, str | None](), Cells()
    for entry, change in tx.history.of_row(row.id) if changed else ():
        later = from_json(entry.edits or "{}")
        for name in (name for name in changed if earlier.get(name) != later.get(name)):
            authors[name] = None if change.action == RETURN_ACTION else change.author
        earlier = later
    found = (
        f"{author} has changed {name} since the error file was written" for name, author in authors.items() if author
    )
    return next(found, None)
