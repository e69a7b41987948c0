"""Texts that could be read, but would give a wrong value. They are errors whatever `fallback` and `message` say."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from loadbay.core.records import MERGED_NUMBER, SEVERAL, SHIFTED, UNCALCULATED
from loadbay.messages import Template, row_problems, workbook_errors
from loadbay.rules.numbers import OVERPUNCHED
from loadbay.settings import Field

_TEXT = pl.col("text")
_SPREADSHEET_ERRORS = [
    *("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#GETTING_DATA"),
    *("#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#ERROR!"),
    *("#NV", "#BEZUG!", "#WERT!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!", "#N/D", "#¡REF!", "#¡VALOR!", "#¡DIV/0!"),
]


class Doubt(NamedTuple):
    applies: pl.Expr  # over `text` and `ambiguous`
    template: Template
    is_listed: bool = False  # whether the document of a feed's rules lists it
    params: dict[str, str] = {}  # those of `template` besides `label` and `value`


def may_be_doubtful(may_be_cut: bool) -> pl.Expr:
    """A quick test that all doubtful texts pass. Most batches have none."""
    is_odd = _TEXT.str.starts_with("#") | pl.col("ambiguous")
    return is_odd | _TEXT.str.contains("E+", literal=True) if may_be_cut else is_odd


def doubts_of(field: Field, *, is_key: bool) -> Iterator[Doubt]:
    yield Doubt(_TEXT.is_in(_SPREADSHEET_ERRORS), row_problems.SPREADSHEET_ERROR)
    yield Doubt(_TEXT == UNCALCULATED, row_problems.UNCALCULATED_FORMULA)
    yield Doubt(_TEXT.str.contains(f"(?i)^{SEVERAL}"), row_problems.SEVERAL_VALUES)
    yield Doubt(_TEXT.str.contains(f"(?i)^{SHIFTED}"), row_problems.SHIFTED_CELLS)
    if field.is_number:
        yield Doubt(_TEXT.str.contains(f"(?i)^{MERGED_NUMBER}"), workbook_errors.MERGED_NUMBER)
        yield Doubt(
            pl.col("ambiguous"), row_problems.AMBIGUOUS_NUMBER, field.type == "integer" or len(set(field.decimal)) > 1
        )
    elif field.timezone:
        yield Doubt(pl.col("ambiguous"), row_problems.AMBIGUOUS_TIME, True, {"timezone": field.timezone})
    if field.type == "integer" or is_key:
        is_cut = _TEXT.str.contains(r"^[+-]?[0-9][.,][0-9]+E\+[0-9]+$")
        yield Doubt(is_cut, row_problems.LOST_DIGITS)


def hints_of(field: Field) -> Iterator[tuple[pl.Expr, str]]:
    """Yields the unreadable texts for which a setting exists, each with a sentence that names it."""
    if field.is_number and not field.negative:
        marked = _TEXT.str.contains(
            r"^(?i:DR|CR|DB|[DCSH])\.? ?[0-9][0-9.,]*$|^[0-9][0-9.,]* ?(?i:DR|CR|DB|[DCSH])\.?$"
        )
        yield marked, "If the letters give the sign, list them in the field's `negative` and `positive`"
    if field.is_number and not field.overpunch:
        punched = _TEXT.str.contains(OVERPUNCHED) & _TEXT.str.contains("^[0-9]")
        yield punched, "If the last character holds a digit and the sign, set the field's `overpunch = true`"
    formats = " ".join(field.format)
    if field.type == "datetime" and formats:
        named = _TEXT.str.contains(r"[0-9Mm] [A-Z]{3,5}$")
        yield named, "For the name of a zone, use the pattern letter z, and give its offset in the field's `zones`"
    if "MMM" in formats and not field.locale:
        foreign = ~_TEXT.str.contains(
            r"(?i)\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b|(?:ary|rch|une|uly|ust|ctober|cember)\b"
        )
        yield foreign & _TEXT.str.contains(r"\p{L}{3}"), "For month names in another language, set the field's `locale`"


def warnings_of(name: str, field: Field) -> Iterator[str]:
    """Yields what is wrong with settings that work, and throw away part of a value."""
    if field.is_number and (signs := [text for text in field.strip if text.strip().upper() in ("DR", "CR", "DB", "-")]):
        yield f'fields.{name}.strip removes "{signs[0]}", and with it the sign. Use `negative` and `positive`.'
    for pattern in field.format if field.type == "datetime" and not field.timezone else ():
        if zone := re.search(r"'\s*(?!UTC|GMT)([A-Z]{2,4}T)'", pattern):
            yield f"fields.{name}.format drops the zone {zone[1]}. Use the pattern letter z, and `zones`."
