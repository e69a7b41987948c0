"""Drafts a feed from a Frictionless Table Schema."""

import re
from pathlib import Path
from typing import Any

import pydantic

from loadbay.drafting.draft import Draft, DraftField, field_names, toml
from loadbay.errors import UsageError
from loadbay.settings import Field

_TYPES = {"integer": "integer", "year": "integer", "number": "decimal", "boolean": "boolean", "date": "date"}
_TYPES |= {"datetime": "datetime"}
_CONSTRAINTS = {"required": "required", "pattern": "pattern", "enum": "one_of", "minimum": "min", "maximum": "max"}
_CONSTRAINTS |= {"minLength": "min_length", "maxLength": "max_length"}
_CODES = {"Y": "yyyy", "y": "yy", "m": "MM", "d": "dd", "b": "MMM", "B": "MMMM", "H": "HH", "I": "hh", "M": "mm"}
_CODES |= {"S": "ss", "p": "a", "f": "SSSSSS", "z": "X"}


_WITHOUT_EFFECT = {"title", "description", "example", "name", "$schema", "rdfType", "groupChar"}


class _Part(pydantic.BaseModel, extra="allow"):
    def left_out(self) -> list[str]:
        return [
            f"{name} = {toml(value)}" for name, value in (self.model_extra or {}).items() if name not in _WITHOUT_EFFECT
        ]


class _Column(_Part):
    name: str = pydantic.Field(min_length=1)
    type: str = "string"
    format: str = "default"
    description: str = ""
    constraints: dict[str, Any] = {}
    decimalChar: str = "."
    trueValues: list[str] = []
    falseValues: list[str] = []
    categories: list[Any] = []


class _Schema(_Part):
    fields: list[_Column] = pydantic.Field(min_length=1)
    primaryKey: str | list[str] = []
    missingValues: list[str | dict[str, Any]] = []


def _value(item: Any) -> Any:
    """Gives the value of an item, which the schema writes either alone or in an object with a label."""
    return item.get("value") if isinstance(item, dict) else item


def _date_pattern(strftime: str) -> str:
    return re.sub(r"%(.)|[A-Za-z]+", lambda m: _CODES.get(m[1], m[0]) if m[1] else f"'{m[0]}'", strftime)


def _field(name: str, column: _Column) -> DraftField:
    settings: dict[str, Any] = {"from": column.name} | ({"type": _TYPES[column.type]} if column.type in _TYPES else {})
    left = [] if column.type in (*_TYPES, "string", "any") else [f"the type {column.type}"]
    left += column.left_out()
    wanted: dict[str, Any] = {"one_of": list(map(_value, column.categories))} if column.categories else {}
    if column.format != "default":
        wanted["format"] = _date_pattern(column.format.removeprefix("fmt:")) if "%" in column.format else column.format
    if column.decimalChar != ".":
        wanted["decimal"] = column.decimalChar
    if column.trueValues or column.falseValues:
        wanted["map"] = dict.fromkeys(column.trueValues, True) | dict.fromkeys(column.falseValues, False)
    for constraint, value in column.constraints.items():
        exact = [
            str(item) if isinstance(item, float) else item for item in (value if isinstance(value, list) else [value])
        ]
        wanted[_CONSTRAINTS.get(constraint, constraint)] = exact if isinstance(value, list) else exact[0]
    for setting, value in wanted.items():
        try:
            Field.model_validate(settings | {setting: value})
            settings[setting] = value
        except pydantic.ValidationError:
            left.append(f"{setting} = {value}")
    notes = [column.description, left and f"Not carried over from the schema: {'; '.join(left)}."]
    return DraftField(name, settings, [str(note) for note in notes if note])


def is_one(file: Path) -> bool:
    """Tells a schema from a sample of data."""
    with file.open("rb") as stream:
        return file.suffix.lower() == ".json" and bool(
            re.match(rb'(?s)[^\[]*\{.*"fields"\s*:\s*\[', stream.read(10_000))
        )


def draft(file: Path) -> Draft:
    try:
        schema = _Schema.model_validate_json(file.read_text(encoding="utf-8-sig"))
    except (pydantic.ValidationError, UnicodeError) as error:
        cause = error.errors()[0] if isinstance(error, pydantic.ValidationError) else {"loc": (), "msg": "not UTF-8"}
        where = ".".join(map(str, cause["loc"]))
        raise UsageError(f"{file.name} is no Table Schema ({where + ': ' if where else ''}{cause['msg']}).") from None
    names = field_names(column.name for column in schema.fields)
    key = [schema.primaryKey] if isinstance(schema.primaryKey, str) else schema.primaryKey
    if len(names) < len(schema.fields) or not set(key) <= set(names):
        raise UsageError(f"In {file.name}, each field needs a name of its own, and `primaryKey` must name fields.")
    nulls = [str(text) for text in map(_value, schema.missingValues) if text]
    left = f" Not carried over from it: {'; '.join(schema.left_out())}." if schema.left_out() else ""
    fields = [_field(names[column.name], column) for column in schema.fields]
    about = f"Drafted from the Table Schema {file.name}.{left}"
    return Draft(about, fields, [names[column] for column in key], format={"nulls": nulls} if nulls else {})
