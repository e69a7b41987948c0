"""Compares a feed's fields with the columns of a table."""

import re
from dataclasses import dataclass
from typing import Literal

from loadbay.core.schema import Schema
from loadbay.errors import SetupError, suggest
from loadbay.settings import Feed

# What a column does with a value. "affinity" is SQLite's: text stays text unless it looks like a number.
ColumnKind = Literal[
    "number", "float", "real", "affinity", "bit", "date", "time", "datetime", "year", "char", "enum", "uuid", "other"
]
_KINDS: dict[ColumnKind, str] = {
    "number": r"(tiny|small|medium|big)?int(eger|\d)?\b|numeric|decimal|(small)?money",
    "float": r"double|float",
    "real": r"real",
    "date": r"date$",
    "datetime": r"timestamp|(small)?datetime",
    "time": r"time\b",
    "year": r"year",
    "char": r"n?char\b|character(?! varying)",
    "enum": r"(enum|set)\(",
    "uuid": r"uuid|uniqueidentifier",
}
NUMERIC: tuple[ColumnKind, ...] = ("number", "float", "real")


def kind_of(type: str) -> ColumnKind:
    return next((kind for kind, pattern in _KINDS.items() if re.match(pattern, type, re.IGNORECASE)), "other")


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    kind: ColumnKind
    required: bool  # NOT NULL, with nothing to fill it
    places: int | None = None  # of a number, or of a second; negative where tens or hundreds are rounded
    length: int | None = None
    folds_case: bool = False
    collation: str | None = None
    encoding: str | None = None  # Python's name for it, if the column silently replaces what that lacks
    has_zone: bool = False  # it holds instants, and reads a time without a zone in the session's


def named(name: str, among: list[str]) -> str | None:
    """Finds a name among others: exactly, or else in another letter case."""
    return name if name in among else next((other for other in among if other.casefold() == name.casefold()), None)


def match(fields: Schema, columns: list[Column], table: str) -> dict[str, Column]:
    by_name, matched = {column.name: column for column in columns}, {}
    for field in fields:
        if not (name := named(field, list(by_name))):
            raise SetupError(
                f'{table} has no column "{field}". {suggest(field, by_name)} Add the column; or rename the field '
                "(keeping its `from`) or set its `deliver = false`."
            )
        matched[field] = by_name[name]
    for column in columns:
        if column.required and column not in matched.values():
            raise SetupError(
                f'{table} needs a value for "{column.name}", which the feed does not deliver. '
                "Give the column a default, or add the field."
            )
    return matched


def linked(links: dict[str, str], columns: list[Column], table: str) -> dict[str, Column]:
    by_name, found = {column.name: column for column in columns}, {}
    for link, written in links.items():
        if not (name := named(written, list(by_name))):
            raise SetupError(f'{table} has no column "{written}"; see `target.lines_link`. {suggest(written, by_name)}')
        found[link] = by_name[name]
    return found


def warnings(feed: Feed, columns: dict[str, Column]) -> list[str]:
    found = []
    for name, column in columns.items():
        field, said = feed.fields[name], f"{column.name} is {column.type}"
        if name in feed.key and field.type == "string" and column.folds_case and not field.case:
            found.append(
                f'{column.name} takes keys that differ only by letter case, such as "Z" and "z", for one key, and '
                f'Loadbay does not. Give the column a binary collation, or set `fields.{name}.case = "upper"`.'
            )
        if field.type == "string" and column.kind in (*NUMERIC, "affinity"):
            found.append(f"{said}, but the field is text, so 007 is refused. Set its `type`, or change the column.")
        elif field.type == "decimal" and column.kind in ("float", "real", "affinity"):
            found.append(f"{said}, which cannot hold every decimal exactly. One that it cannot hold is refused.")
        elif field.type == "decimal" and column.places is not None and (field.scale or 18) > column.places:
            found.append(f"{said}, so a value with more than {column.places} places is refused. Set `scale` to match.")
        elif field.type == "string" and column.length and (field.max_length or 0) > column.length:
            found.append(f"{said}, so a longer value is refused. Set `max_length = {column.length}`.")
    return found
