"""Turns text into the typed value of one field."""

from datetime import date
from decimal import Decimal
from typing import Any

import polars as pl

from loadbay.rules.dates import read_dates
from loadbay.rules.numbers import numbers_of, without_trailing_zeros
from loadbay.settings.fields import INVISIBLE, Field

_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)


def as_text(value: Any) -> str:
    """A setting's value as a file would spell it in the standard way."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value.isoformat() if isinstance(value, date) else str(value)


def standard(field: Field) -> Field:
    """Gives a copy of the field that expects ISO dates and a decimal point."""
    return field.but(format=[], decimal=["."], implied_scale=None)


def _bare(cells: pl.Series, trim: bool) -> pl.Series:
    """Trims, and takes off the formula ="..." with which programs keep a spreadsheet from reading a number."""
    cells = cells.str.strip_chars() if trim else cells.clone()
    # No invisible character is ASCII, and counting is five times as quick as searching.
    suspects = (cells.str.starts_with("=") | (cells.str.len_bytes() != cells.str.len_chars())).arg_true()
    if len(suspects) and len(odd := suspects.filter(cells.gather(suspects).str.contains(f"^=|[{INVISIBLE}]"))):
        ends = rf"^[\s{INVISIBLE}]+|[\s{INVISIBLE}]+$" if trim else "^$"
        text = pl.first().str.replace_all(ends, "")
        inner = text.str.extract(r'(?s)^="((?:[^"]|"")*)"$').str.replace_all('""', '"').str.replace_all(ends, "")
        cells = cells.scatter(odd, cells.gather(odd).to_frame().select(pl.coalesce(inner, text)).to_series())
    return cells


def clean(cells: pl.Series, field: Field, nulls: list[str]) -> pl.Series:
    text = pl.col("text")
    if nulls:
        text = pl.when(~text.is_in(nulls)).then(text)
    for unwanted in filter(None, field.strip):
        text = text.str.replace_all(unwanted, "", literal=True)
    if field.strip and field.trim:
        text = text.str.strip_chars()
    if field.case:
        text = text.str.to_uppercase() if field.case == "upper" else text.str.to_lowercase()
    if field.map:
        text = text.replace({old: _spelled(new, field) for old, new in field.map.items()})
    return _bare(cells, field.trim).to_frame("text").select(text.replace("", None)).to_series()


def _spelled(value: Any, field: Field) -> str:
    return as_text(value).replace(".", field.decimal[0]) if isinstance(value, Decimal) else as_text(value)


def read(text: pl.Series, field: Field) -> pl.DataFrame:
    """Gives `text`, `value` (null where empty or unreadable) and `ambiguous`."""
    frame = text.to_frame("text").with_columns(ambiguous=False)
    value = pl.col("value")
    match field.type:
        case "string":
            return frame.with_columns(value=text)
        case "boolean":
            truth = text.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
            return frame.with_columns(value=truth)
        case "date" | "datetime":
            return frame.with_columns(read_dates(text, field))
        case "decimal":
            return frame.with_columns(numbers_of(text, field))
        case "integer":
            # Nobody writes the whole number one as 1.000: that is a thousand with the other decimal mark.
            thousand = pl.col("text").str.contains(rf"^-?[1-9][0-9]{{0,2}}[{field.decimal[0]}]000$")
            whole = without_trailing_zeros(value).cast(pl.Int64, strict=False)
            return frame.with_columns(numbers_of(text, field)).with_columns(
                value=pl.when(~thousand).then(whole), ambiguous=pl.col("ambiguous") | thousand.fill_null(False)
            )


def expected(field: Field) -> str:
    """What a value of this field looks like, for a message."""
    if field.type in ("date", "datetime"):
        iso = "yyyy-MM-dd" if field.type == "date" else "yyyy-MM-ddTHH:mm:ss"
        return f"a date in the format {' or '.join(field.format) or iso}"
    if field.type == "decimal":
        return f"a number such as 1234{field.decimal[0]}50"
    return "a whole number" if field.type == "integer" else "true or false (or yes, no, y, n, t, f, 1, 0)"
