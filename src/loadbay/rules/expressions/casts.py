"""CAST, which turns a value into another of the exact types."""

import polars as pl

from loadbay.rules.expressions import kinds
from loadbay.rules.expressions.kinds import Value, kind_of
from loadbay.rules.expressions.numbers import Number
from loadbay.rules.expressions.scope import Scope
from loadbay.settings.fields import MAX_PLACES

_INTEGERS = ("integer", "int", "bigint", "smallint", "tinyint", "int2", "int4", "int8")
_KINDS = {
    **dict.fromkeys([*_INTEGERS, "decimal", "numeric", "dec"], "a number"),
    **dict.fromkeys(["text", "varchar", "char", "string"], "a text"),
    **dict.fromkeys(["boolean", "bool"], "true or false"),
    **dict.fromkeys(["timestamp", "datetime"], "a datetime"),
    **{"date": "a date", "time": "a time"},
}
_OF_CLOCK = {"a date": pl.Date(), "a datetime": kinds.MOMENT, "a time": pl.Time()}


def cast(scope: Scope, value: Value, name: str, sizes: list[int]) -> Value:
    if not (kind := _KINDS.get(name)):
        raise ValueError(
            f"{name.upper()} is not among the exact types: INTEGER, DECIMAL, TEXT, BOOLEAN, DATE, TIMESTAMP and TIME."
        )
    if kind == "a text":
        return kinds.as_text(value, scope.rows)
    if isinstance(value, pl.Series) and value.dtype in (pl.String, pl.Null):
        text = value.cast(pl.String)
        text = kinds.only(text, ~text.str.contains("[.eE]")) if name in _INTEGERS else text
        what = "a whole number" if name in _INTEGERS else f"{kind} in ISO 8601" if kind in _OF_CLOCK else kind
        value = scope.read(value.cast(pl.String), kinds.read_as(kind, text), what)
    if kind == "a number" and kind_of(value) in (kind, "true or false"):
        return _sized(scope, kinds.as_number(value), [] if name in _INTEGERS else sizes, name in _INTEGERS)
    if kind == "true or false" and isinstance(value, Number):
        return value.signs(scope.rows) != 0
    if kind_of(value) == kind:
        return value
    if isinstance(value, pl.Series) and (kind_of(value), kind) in _BETWEEN_CLOCKS:
        return value.cast(_OF_CLOCK[kind])
    advice = 'For seconds since 1970, give a datetime field `format = "unix"`.' if kind in _OF_CLOCK else ""
    raise ValueError(
        f"{kind_of(value)} cannot be cast to {name.upper()}. {advice or 'Use date_part, or subtract dates.'}"
    )


_BETWEEN_CLOCKS = {("a date", "a datetime"), ("a datetime", "a date"), ("a datetime", "a time")}


def _sized(scope: Scope, number: Number, sizes: list[int], is_whole: bool) -> Number:
    if not sizes:
        return number.rounded(0).showing(0) if is_whole else number
    digits, places = (*sizes, 0)[:2]
    if not places <= min(digits, MAX_PLACES) or digits > 38:
        raise ValueError(f"a DECIMAL has up to 38 digits, and up to {MAX_PLACES} of them are places.")
    result = number.rounded(places).showing(places)
    fits = (abs(result) - Number(10 ** (digits - places))).signs(scope.rows) < 0
    scope.fail(~fits, f"the number does not fit DECIMAL({digits}, {places})")
    return result.only(fits)
