"""The shapes of a document: a head and its lines, which travel as one row.

In a frame, a document has its head's cells and RECORDS, a list with the cells of each line. The rules add the
list of the lines' values as the field `lines`. On its own, a row has all cells side by side: `lines.2.Amount` is
one of its second record. So edits, history and undo need know nothing of lines.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import polars as pl

from loadbay.core.records import LINE, MENDED, ORIGINAL, from_json, to_json

LINES_FIELD = "lines"
OF_LINES = "lines."
OF_HEAD = "head."  # in a line's record: a head's cell that differs from the first record's
RECORDS = "records"
RECORD = "record"  # a record's number in its document, from 1
IS_HEAD = "is head"  # where heads and lines are records of their own; null for one that is neither
WAITS_FOR = "waits for"  # the line of a record beside the document that cannot be placed

# A head has these entries beside its cells.
DIGEST = "_digest"  # a hash of the document's lines as they came
BESIDE = "_beside"  # a range of lines that ties a record which could not be placed to the documents beside it
STRAY = "_stray"  # marks a record that could not be placed: "line" if it is known to be no head, else "unknown"
HEADLESS = "_headless"  # its lines stand in a second table, and no head has their key
# A record of a line has these entries beside its cells.
ITS_LINE = "_line"
PLACE = "_place"  # counts from 2, if its document stands in several places of the file
REMOVED = "_removed"

Cells = dict[str, str | None]


def cell_name(number: int, column: str) -> str:
    return f"{OF_LINES}{number}.{column}"


def record_of(name: str) -> tuple[int, str] | None:
    """Gives the record's number and the column, if this names a cell of a line."""
    found = re.fullmatch(r"(?s)lines\.([1-9][0-9]{0,6})\.(.+)", name)
    return (int(found[1]), found[2]) if found else None


def taken_apart(cells: Mapping[str, str | None]) -> tuple[Cells, dict[int, Cells]]:
    """Gives the head, and the records by their number: in the file's order, and those that were added last."""
    head, records = {}, defaultdict[int, Cells](dict)
    for name, text in cells.items():
        if place := record_of(name):
            records[place[0]][place[1]] = text
        else:
            head[name] = text
    return head, dict(sorted(records.items(), key=lambda item: (int(item[1].get(ITS_LINE) or 2**62), item[0])))


def as_table(cells: Mapping[str, str | None]) -> list[tuple[int | None, Cells, Cells]]:
    """Gives a row as an error file shows it: for each record its number, the head's cells and its own.

    A flat row, or a document without lines, is one record without a number.
    """
    head, records = taken_apart(cells)
    table: list[tuple[int | None, Cells, Cells]] = []
    for number, own in records.items():
        if not own.get(REMOVED):
            # The head of a record without a place may be wrong, so the records below it only continue it.
            repeated = dict.fromkeys(head, "") if table and head.get(STRAY) else head
            table.append((number, {name: own.get(OF_HEAD + name) or text for name, text in repeated.items()}, own))
    return table or [(None, head, {})]


def side_by_side(head: str, records: list[dict[str, Any]] | None) -> str:
    """Adds the cells of a frame's RECORDS to the JSON of their head."""
    cells = {name: text for name, text in from_json(head).items() if text is not None or not name.startswith("_")}
    for number, record in enumerate(records or (), 1):
        cells[cell_name(number, ITS_LINE)] = str(record.pop(LINE))
        cells |= {
            cell_name(number, name.removeprefix(ORIGINAL)): text for name, text in record.items() if text is not None
        }
    return to_json(cells)


def nested(lines: pl.DataFrame, owners: pl.Series, count: int) -> pl.Series:
    """Gives a list of lines for each of `count` documents. `owners` has each line's document, and is sorted."""
    frame = pl.DataFrame({"owner": owners.cast(pl.UInt32).set_sorted(), "line": lines.to_struct()})
    lists = frame.group_by("owner", maintain_order=True).agg("line")
    if len(lists) < count:
        every = pl.int_range(count, dtype=pl.UInt32, eager=True).to_frame("owner")
        lists = every.join(lists, on="owner", how="left", maintain_order="left").with_columns(
            pl.col("line").fill_null([])
        )
    return lists["line"]


def unnested(lists: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
    """Gives the lines of all documents as one frame, and the position of each line's document."""
    filled = lists.to_frame("line").with_row_index("owner").filter(pl.col("line").list.len() > 0).explode("line")
    return filled["line"].struct.unnest(), filled["owner"]


def edited_cells(
    before: Mapping[str, str | None], after: Mapping[str, str | None]
) -> dict[str, tuple[str | None, str | None]]:
    """Gives the old and the new text of each cell that differs. The cells of a removed line have no text."""
    before, after = map(_without_removed, (before, after))
    names = (name for name in {**before, **after} if name != MENDED)
    names = (name for name in names if not (name.endswith(ITS_LINE) and record_of(name)))
    return {name: (before.get(name), after.get(name)) for name in names if before.get(name) != after.get(name)}


def _without_removed(cells: Mapping[str, str | None]) -> Mapping[str, str | None]:
    removed = tuple(name.removesuffix(REMOVED) for name, text in cells.items() if text and name.endswith(f".{REMOVED}"))
    return (
        {n: text for n, text in cells.items() if n.endswith(REMOVED) or not n.startswith(removed)} if removed else cells
    )
