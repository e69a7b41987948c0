"""The kinds of value that an expression has, and how one becomes another."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Self

import polars as pl

from loadbay.rules import values
from loadbay.rules.expressions.numbers import Number
from loadbay.rules.numbers import exceeds, read_numbers
from loadbay.settings import Field
from loadbay.settings.fields import MAX_PLACES

MOMENT = pl.Datetime("us")
MICROSECONDS_OF_DAY = Number(86_400_000_000)
_UNITS = {
    "(?:y|years?)": (12, timedelta()),
    "(?:q|quarters?)": (3, timedelta()),
    "(?:mo|mons?|months?)": (1, timedelta()),
    "(?:w|weeks?)": (0, timedelta(weeks=1)),
    "(?:d|days?)": (0, timedelta(days=1)),
    "(?:h|hours?)": (0, timedelta(hours=1)),
    "(?:m|mins?|minutes?)": (0, timedelta(minutes=1)),
    "(?:s|secs?|seconds?)": (0, timedelta(seconds=1)),
    "(?:ms|milliseconds?)": (0, timedelta(milliseconds=1)),
    "(?:us|microseconds?)": (0, timedelta(microseconds=1)),
}
_PLAIN_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


@dataclass(frozen=True)
class Interval:
    days: Number
    months: Number | None = None
    has_time: bool = False  # added to a date, it gives a datetime

    @classmethod
    def written(cls, text: str) -> Self:
        months, length, rest = 0, timedelta(), text.lower().strip()
        for unit, (its_months, its_length) in _UNITS.items():
            if found := re.search(rf"(?<![0-9.])(-?[0-9]{{1,7}}) *{unit}(?![a-z])", rest):
                months, length = months + int(found[1]) * its_months, length + int(found[1]) * its_length
                rest = f"{rest[: found.start()]} {rest[found.end() :]}"
        if rest.strip(" ,") or not text.strip():
            raise ValueError(f"\"{text}\" is no interval. Write it like INTERVAL '1 month 14 days', in whole numbers.")
        days = Number(length // timedelta(microseconds=1)) / MICROSECONDS_OF_DAY
        return cls(days, Number(months) if months else None, bool(length % timedelta(days=1)))

    def times(self, factor: Number) -> "Interval":
        return Interval(self.days * factor, self.months and self.months * factor, self.has_time)


# A series holds texts, truth values, dates, datetimes, times of day, or only NULL.
Value = pl.Series | Number | Interval


def kind_of(value: Value) -> str:
    if not isinstance(value, pl.Series):
        return "a number" if isinstance(value, Number) else "an interval"
    names = {pl.String: "a text", pl.Boolean: "true or false", pl.Date: "a date", pl.Time: "a time", pl.Null: "NULL"}
    return names.get(type(value.dtype), "a datetime")


def is_dated(value: Value) -> bool:
    return kind_of(value) in ("a date", "a datetime")


def is_null(value: Value, rows: int) -> pl.Series:
    number = value.days if isinstance(value, Interval) else value
    return (number.tops(rows) if isinstance(number, Number) else number).is_null()


def only(column: pl.Series, kept: pl.Series) -> pl.Series:
    return column.zip_with(kept, column.clear(len(column)))


def as_number(value: Value) -> Number:
    if isinstance(value, Number):
        return value
    if isinstance(value, pl.Series) and value.dtype in (pl.Null, pl.Boolean):
        return Number.of_wholes(value)
    advice = " Give its field a `type`." if kind_of(value) == "a text" else ""
    raise ValueError(f"a number is needed where there is {kind_of(value)}.{advice}")


def as_text(value: Value, rows: int) -> pl.Series:
    if isinstance(value, Interval):
        raise ValueError("a text is needed where there is an interval.")
    return value.as_text(rows, value.shown) if isinstance(value, Number) else value.cast(pl.String)


def as_truth(value: Value) -> pl.Series:
    if isinstance(value, pl.Series) and value.dtype in (pl.Null, pl.Boolean):
        return value.cast(pl.Boolean)
    raise ValueError(f"true or false is needed where there is {kind_of(value)}.")


def microseconds_of(moments: pl.Series) -> Number:
    return Number.of_wholes(moments.cast(MOMENT).to_physical())


def shifted(start: pl.Series, by: Interval) -> pl.Series:
    """Adds an interval. It gives null for a step that is not whole, or a result outside the years 1 to 9999."""
    rows, is_date = len(start), start.dtype == pl.Date and not by.has_time
    if by.months:
        months = by.months.wholes(rows)
        start = start.dt.offset_by(only(months, months.is_between(-120_000, 120_000)).cast(pl.String) + "mo")
    if is_date:
        ticks, ends = Number.of_wholes(start.to_physical()) + by.days, pl.Series([date.min, date.max])
    else:
        ticks, ends = microseconds_of(start) + by.days * MICROSECONDS_OF_DAY, pl.Series([datetime.min, datetime.max])
    found = ticks.wholes(rows)
    return only(found, found.is_between(*ends.to_physical())).cast(ends.dtype)


def read_as(kind: str, text: pl.Series) -> Value:
    """Reads texts in the standard spelling. What cannot be read is null."""
    text = text.str.strip_chars()
    if kind == "a number":
        digits = read_numbers(only(text, text.str.contains(_PLAIN_NUMBER)), ["."])["value"]
        return Number.of_digits(only(digits, ~digits.to_frame().select(exceeds(pl.first(), MAX_PLACES)).to_series()), 0)
    if kind == "a time":
        return text.str.replace(r"^(\d\d:\d\d)$", "$1:00").str.to_time("%H:%M:%S%.f", strict=False)
    types = {"true or false": "boolean", "a date": "date", "a datetime": "datetime"}
    if kind not in types:
        raise ValueError(f"{kind} is needed where there is a text.")
    return values.read(text, Field.model_validate({"type": types[kind]}))["value"]
