"""The edits that people choose from: of single cells, and of a whole column."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

import polars as pl

from loadbay.clearing.naming import Columns, record_on
from loadbay.clearing.revalidate import Edit, NewCells, for_each_row
from loadbay.core.documents import REMOVED, cell_name, record_of, taken_apart
from loadbay.core.records import RAW_EDIT, RowId, StagedRow, cells_of, from_json
from loadbay.errors import UsageError
from loadbay.results import MendKind
from loadbay.rules.dates import read_dates
from loadbay.rules.numbers import read_numbers
from loadbay.settings import Feed, Field
from loadbay.settings.dates import COUNTED, date_pattern
from loadbay.settings.spelling import spell_number, spell_time
from loadbay.stage import StagedFile

_CASES = {"upper": str.upper, "lower": str.lower, "title": str.title}
NO_COLUMN = "its file has no column"
_SAME = "it would stay as it is"

# Gives the new text for each of a column's texts, or None for one that it does not fit.
Rewrite = Callable[[list[str], Field | None], list[str | None]]


def by_record(cells: Mapping[RowId, list[tuple[int, Mapping[str, str]]]], raw: str | None = None) -> Edit:
    """Gives the edit that sets single cells, or with `raw` replaces a malformed record's text.

    For each row, `cells` has the line of each record that a person named, with its new values.
    """

    def edit(feed: Feed, file: StagedFile, rows: list[StagedRow]) -> list[NewCells]:
        columns = Columns(feed, file)

        def new(row: StagedRow) -> NewCells:
            if raw is not None and row.raw is None:
                return "it is not malformed, so edit its columns instead of its raw text"
            texts = {
                columns.cell(name, row, line): text for line, values in cells[row.id] for name, text in values.items()
            }
            return texts if raw is None else {RAW_EDIT: raw} | texts

        return list(map(new, rows))

    return edit


def adding_line(values: Mapping[str, str]) -> Edit:
    @for_each_row
    def edit(feed: Feed, file: StagedFile, row: StagedRow) -> NewCells:
        found = {name: Columns(feed, file).find(name, lines_first=True) for name in values}
        if not (feed.lines and any(text.strip() for text in values.values()) and all(own for _, own in found.values())):
            raise UsageError(
                "A line is added to a document, with a value for some of the lines' columns and no others."
            )
        number = max([0, *taken_apart(cells_of(row))[1]]) + 1
        return {cell_name(number, found[name][0]): text for name, text in values.items()}

    return edit


def removing_line(line: int, number: int | None) -> Edit:
    @for_each_row
    def edit(feed: Feed, file: StagedFile, row: StagedRow) -> NewCells:
        if not feed.lines:
            return "it is no document, and so has no lines"
        return {Columns(feed, file).cell(cell_name(number or record_on(row, line), REMOVED), row): "yes"}

    return edit


def _in_column(
    column: str, rewrite: Rewrite, unfit: str, *, source: str | None = None, may_stay: bool = False, whole: bool = False
) -> Edit:
    """Gives the edit that rewrites a column.

    With `source`, the texts are taken from that column instead. With `whole`, it rewrites every cell that has not been
    edited, so that a second run swaps nothing back.
    """

    def edit(feed: Feed, file: StagedFile, rows: list[StagedRow]) -> list[NewCells]:
        columns = Columns(feed, file)
        try:
            field, (read, is_of_lines) = columns.field(column), columns.find(source or column)
        except UsageError:
            return [f'{NO_COLUMN} "{column}"' + (f' or "{source}"' if source else "")] * len(rows)
        cells = list(map(cells_of, rows))
        places = [(at, name) for at, row in enumerate(rows) for name in columns.cells(column, row, every=whole)]
        if whole:
            places = [(at, name) for at, name in places if name not in from_json(rows[at].edits or "{}")]
        sources = (cell_name(own[0], read) if is_of_lines and (own := record_of(name)) else read for _, name in places)
        texts = [cells[at].get(name) or "" for (at, _), name in zip(places, sources, strict=True)]
        new, why_not = defaultdict[int, dict[str, str]](dict), f"{unfit}, or was edited before" if whole else unfit
        for (at, name), text in zip(places, rewrite(texts, field and field[1]), strict=True):
            if text is not None:
                new[at] |= {name: text} if may_stay or text != (cells[at].get(name) or "") else {}
        return [new[at] or _SAME if at in new else why_not for at in range(len(rows))]

    return edit


def _each(rewrite: Callable[[str], str | None]) -> Rewrite:
    return lambda texts, field: list(map(rewrite, texts))


def setting(column: str, value: str, find: str | None) -> Edit:
    """Sets the whole cell, or with `find` replaces that text in it."""
    if find == "":
        raise UsageError("Give the text to find.")
    rewrite = _each(lambda text: value if find is None else text.replace(find, value) if find in text else None)
    return _in_column(column, rewrite, "the text was not found in it", may_stay=True)


def replacing(column: str, values: Mapping[str, str]) -> Edit:
    """Replaces whole values."""
    return _in_column(column, _each(values.get), "its value is not in the list")


def mending(column: str, how: MendKind, value: str, *, whole: bool = False) -> Edit:
    if how == "pad" and re.fullmatch(r"[1-9][0-9]?", value):
        padded = _each(lambda text: text.strip().rjust(int(value), "0") if text.strip().isalnum() else None)
        return _in_column(column, padded, "it is empty, or holds more than letters and digits")
    if how == "date":
        return _in_column(column, partial(_dates, _pattern(value)), "it is no date in that format", whole=whole)
    if how == "mark" and value in (".", ","):
        return _in_column(column, partial(_numbers, value), "it is no number with that decimal mark", whole=whole)
    if how == "case" and value in _CASES:
        return _in_column(column, _each(_CASES[value]), "")
    if how == "copy" and value:
        return _in_column(column, _each(lambda text: text or None), f"its {value} is empty", source=value)
    raise UsageError(
        'Mend by "pad" with a width, "date" with a format such as dd.MM.yyyy, "mark" with . or , '
        '"case" with upper, lower or title, or "copy" with a column.'
    )


def _pattern(written: str) -> str:
    try:
        if written not in COUNTED:
            date_pattern(written)
    except ValueError as error:
        raise UsageError(f"The format cannot be used: {error}") from None
    return written


def _dates(pattern: str, texts: list[str], field: Field | None) -> list[str | None]:
    reading = (field or Field()).but(type="datetime", format=[pattern], timezone=None)
    read = read_dates(pl.Series(texts, dtype=pl.String).str.strip_chars(), reading)["value"]
    return [value and spell_time(value, field) for value in read]


def _numbers(mark: str, texts: list[str], field: Field | None) -> list[str | None]:
    read = read_numbers(pl.Series(texts, dtype=pl.String).str.strip_chars(), [mark])["value"]
    return [digits and spell_number(digits, field) for digits in read]
