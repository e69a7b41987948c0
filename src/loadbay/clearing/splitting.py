"""Parts records that have run together into one malformed row, once a person has put each on a line of its own."""

import re

import polars as pl

from loadbay.clearing.actions import fixing
from loadbay.clearing.changeset import Work
from loadbay.clearing.step import Step
from loadbay.core.documents import ITS_LINE, OF_HEAD, Cells, cell_name, record_of, taken_apart
from loadbay.core.records import KEY, PROBLEMS, RAW, RAW_EDIT, VALID, RowId, StagedRow, from_json, to_json
from loadbay.errors import UsageError
from loadbay.messages import Message, request_errors
from loadbay.reading import cells_in
from loadbay.results import OPEN
from loadbay.settings import Feed
from loadbay.stage import StagedFile

_MOST_RECORDS = 100
Part = list[tuple[str, Cells]]  # the records that stay one row, each as its text and its cells


def parts_of(raw: str, feed: Feed, file: StagedFile) -> list[Part]:
    """Gives the rows that a text makes, or none if it is meant as one record. A document's records stay together."""
    texts = [line for line in re.split(r"\r\n|\r|\n", raw) if line.strip()]
    if not 1 < len(texts) <= _MOST_RECORDS:
        return []
    (_, is_malformed), *records = cells_in(dict(enumerate([raw.rstrip("\r\n"), *texts])), file.layout, feed).values()
    if not is_malformed:
        return []
    read = feed.columns_of(file.layout.head_columns)
    key_columns = [column for name, column in read.items() if any(name in feed.inputs_of(part) for part in feed.key)]
    parts, last_key = list[Part](), None
    for number, (text, (cells, fault)) in enumerate(zip(texts, records, strict=True), 1):
        if fault:
            raise UsageError(request_errors.MALFORMED_LINE(number=number, error=Message.from_json(fault)))
        key = [(cells.get(column) or "").strip() for column in key_columns]
        if feed.lines and not any(key) and any((cells.get(column) or "").strip() for column in read.values()):
            raise UsageError(request_errors.LINE_WITHOUT_KEY(number=number))
        if not (parts and feed.lines) or file.layout.nests or (any(key) and (key != last_key or not feed.is_one_table)):
            parts.append([])
            last_key = key
        parts[-1].append((text, cells))
    return parts


def _edits(part: Part, row: StagedRow) -> dict[str, str]:
    """Makes the first record the row's text, and the others further lines of it that stand on the same line."""
    (text, first), *others = part
    edits, known = {RAW_EDIT: text}, taken_apart(from_json(row.original))[1]
    for number, (_, cells) in enumerate(others, max([1, *known]) + 1):
        head, records = taken_apart(cells)
        own = records[1] | {OF_HEAD + name: text for name, text in head.items() if text and text != first.get(name)}
        own[ITS_LINE] = str(row.line)
        edits |= {cell_name(number, name): text for name, text in own.items() if text is not None}
    return edits


def _new_row(step: Step, row: StagedRow, text: str) -> StagedRow:
    """Adds a malformed row like this one at the end of its file, without the records that stood below this one."""
    cells = {name: cell for name, cell in from_json(row.original).items() if (record_of(name) or [1])[0] == 1}
    values = {"original": to_json(cells), "entity": row.entity, RAW: text, PROBLEMS: row.problems}
    record = pl.DataFrame([values | {KEY: None, VALID: False}]).cast({KEY: pl.String})
    line = step.tx.batches.add_open(step.tx.files.get(row.file_id), record)
    return step.tx.rows.get([RowId(row.file_id, line)])[0]


def splitting(parts: list[Part], version: int | None) -> Work:
    """Gives the work of splitting a row.

    The row keeps one part, and each other part becomes a new row. A flat row keeps the first. A document's record keeps
    the last, since the records below it continue that one.
    """

    def apply(step: Step, rows: list[StagedRow]) -> None:
        (row,), own = rows, list(parts)
        if own[1:] and (row.status not in OPEN or row.is_correction):
            raise UsageError(f"Row {row.id} cannot be parted, because it is no open row of a partner's file.")
        edits = {row.id: _edits(own.pop(-1 if step.rules.feed.lines else 0), row)}
        for part in own if version in (None, row.version) else ():
            rows = [*rows, new := _new_row(step, row, part[0][0])]
            edits[new.id] = _edits(part, new)
        step.edit = lambda feed, file, some: [edits[each.id] for each in some]
        fixing(step.edit, None if rows[1:] else version).apply(step, rows)

    return Work(apply)
