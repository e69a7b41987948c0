"""A column of exact numbers. Each is a fraction of two whole numbers, so that nothing is rounded on the way."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

import polars as pl

from loadbay.settings.fields import MAX_PLACES

# Whole numbers: one for all rows, or a column. A column that outgrows 128 bits holds its digits as text.
Whole = int | pl.Series
_ROOM = 2**126


def _size(whole: Whole) -> int:
    if isinstance(whole, int):
        return abs(whole)
    ends: Any = (_ROOM,) if whole.dtype == pl.String else (whole.max() or 0, -int(str(whole.min() or 0)))
    return int(max(ends))


def each(whole: Whole, rows: int) -> list[int | None]:
    if isinstance(whole, int):
        return [whole] * rows
    return [digits and int(digits) for digits in whole] if whole.dtype == pl.String else whole.to_list()


def column_of(numbers: list[int | None]) -> pl.Series:
    if all(abs(number) < _ROOM for number in numbers if number):
        return pl.Series(numbers, dtype=pl.Int128)
    return pl.Series([None if number is None else str(Decimal(number)) for number in numbers], dtype=pl.String)


def _column(whole: Whole, rows: int) -> pl.Series:
    return column_of([whole]).new_from_index(0, rows) if isinstance(whole, int) else whole


def _worked(work: Callable[[Any, Any], Any], a: Whole, b: Whole) -> Whole:
    """Adds, multiplies or divides: in Polars if the result is sure to fit, else in Python. Divisors are positive."""
    if isinstance(a, int) and isinstance(b, int):
        return int(work(a, b))
    if isinstance(b, int) and b == 1 and work is not operator.add:
        return a
    sizes, rows = (_size(a), _size(b)), len(b if isinstance(b, pl.Series) else _column(a, 0))
    if max(*sizes, math.prod(sizes) if work is operator.mul else 0) < _ROOM:
        result: pl.Series = work(_column(a, 1), _column(b, 1))
        return result
    pairs = zip(each(a, rows), each(b, rows), strict=True)
    return column_of([None if x is None or y is None else work(x, y) for x, y in pairs])


def _plus(a: Whole, b: Whole) -> Whole:
    return _worked(operator.add, a, b)


def _times(a: Whole, b: Whole) -> Whole:
    return _worked(operator.mul, *((b, a) if isinstance(a, int) else (a, b)))


def _over(a: Whole, b: Whole) -> Whole:
    return _worked(operator.floordiv, a, b)


def _sign(whole: Whole) -> Whole:
    if isinstance(whole, int):
        return (whole > 0) - (whole < 0)
    # The first two characters of a number have its sign.
    short = whole.str.head(2).cast(pl.Int128) if whole.dtype == pl.String else whole
    return (short > 0).cast(pl.Int128) - (short < 0).cast(pl.Int128)


def _where(condition: pl.Series, a: Whole, b: Whole) -> Whole:
    if isinstance(a, int) and isinstance(b, int) and a == b:
        return a
    a, b = _column(a, len(condition)), _column(b, len(condition))
    kind = a.dtype if a.dtype == b.dtype else pl.String
    return a.cast(kind).zip_with(condition, b.cast(kind))


@dataclass(frozen=True)
class Number:
    top: Whole
    bottom: Whole = 1  # positive
    shown: int = 0  # the places that it has at least, when it becomes text
    is_days: bool = False  # between two dates, so that it compares with an interval

    @classmethod
    def constant(cls, written: str) -> Self:
        places = max(0, -int(Decimal(written).as_tuple().exponent))
        return cls(*Decimal(written).as_integer_ratio(), places)

    @classmethod
    def of_wholes(cls, wholes: pl.Series) -> Self:
        return cls(wholes.cast(pl.Int128))

    @classmethod
    def of_digits(cls, digits: pl.Series, shown: int) -> Self:
        """Takes what a decimal field holds, such as `-1234.50`."""
        after_point = digits.str.len_bytes() - digits.str.find(".", literal=True) - 1
        places = min(MAX_PLACES, int(str(after_point.max() or 0)))
        return cls(digits.cast(pl.Decimal(38, places)).to_physical(), 10**places, shown)

    def _alike(self, other: "Number") -> tuple[Whole, Whole, Whole]:
        """Gives both numerators over one denominator."""
        if isinstance(self.bottom, int) and isinstance(other.bottom, int):
            bottom = math.lcm(self.bottom, other.bottom)
            return _times(self.top, bottom // self.bottom), _times(other.top, bottom // other.bottom), bottom
        return _times(self.top, other.bottom), _times(other.top, self.bottom), _times(self.bottom, other.bottom)

    def __add__(self, other: "Number") -> "Number":
        a, b, bottom = self._alike(other)
        return Number(_plus(a, b), bottom, max(self.shown, other.shown), self.is_days and other.is_days)

    def __neg__(self) -> "Number":
        return replace(self, top=_times(self.top, -1))

    def __sub__(self, other: "Number") -> "Number":
        return self + -other

    def __abs__(self) -> "Number":
        return replace(self, top=_times(self.top, _sign(self.top)))

    def __mul__(self, other: "Number") -> "Number":
        return Number(
            _times(self.top, other.top),
            _times(self.bottom, other.bottom),
            self.shown + other.shown,
            self.is_days != other.is_days,
        )

    def __truediv__(self, other: "Number") -> "Number":
        """Divides by a number that is never zero. Where that is null, the result's numerator is null."""
        size = abs(other).top
        size = (size or 1) if isinstance(size, int) else _where(size.is_not_null(), size, 1)
        top = _times(self.top, _times(other.bottom, _sign(other.top)))
        return Number(top, _times(self.bottom, size), max(self.shown, other.shown))

    def __mod__(self, other: "Number") -> "Number":
        return self - (self / other).cut(0).showing(0) * other

    def showing(self, places: int) -> "Number":
        return replace(self, shown=places)

    def floor(self) -> "Number":
        return Number(_over(self.top, self.bottom), 1, self.shown)

    def cut(self, places: int, *, halves: int = 0) -> "Number":
        """Drops all after so many places, towards zero."""
        if isinstance(self.bottom, int) and places >= 0 and 10**places % self.bottom == 0:
            return Number(_times(self.top, 10**places // self.bottom), 10**places, self.shown)
        finer, coarser, sign = 10 ** max(0, places), 10 ** max(0, -places), _sign(self.top)
        bottom = _times(self.bottom, coarser)
        doubled = _plus(_times(self.top, _times(sign, 2 * finer)), _times(bottom, halves))
        return Number(_times(_over(doubled, _times(bottom, 2)), _times(sign, coarser)), finer, self.shown)

    def rounded(self, places: int) -> "Number":
        """Rounds half away from zero."""
        return self.cut(places, halves=1)

    def signs(self, rows: int) -> pl.Series:
        return _column(_sign(self.top), rows)

    def where(self, condition: pl.Series, other: "Number") -> "Number":
        if isinstance(self.bottom, int) and isinstance(other.bottom, int):
            a, b, bottom = self._alike(other)
        else:
            a, b, bottom = self.top, other.top, _where(condition, self.bottom, other.bottom)
        return Number(_where(condition, a, b), bottom, max(self.shown, other.shown))

    def only(self, kept: pl.Series) -> "Number":
        """Keeps the number in the rows where `kept` is true, and makes it null in all others."""
        return replace(self, top=_where(kept, self.top, pl.Series(dtype=pl.Int128).clear(len(kept))))

    def wholes(self, rows: int) -> pl.Series:
        """Gives the numbers as Int64, with null for any that is not whole or does not fit."""
        floor = self.floor()
        return _column(floor.only((self - floor).signs(rows) == 0).top, rows).cast(pl.Int64, strict=False)

    def digits(self, rows: int, least: int = 0) -> pl.Series:
        """Spells it with a point and at least so many places. It must have been cut or rounded."""
        assert isinstance(self.bottom, int)
        places, text = len(str(self.bottom)) - 1, _column(self.top, rows).cast(pl.String)
        if not places and not least:
            return text
        bare = pl.first().str.strip_prefix("-").str.pad_start(places + 1, "0")
        sign = pl.when(pl.first().str.starts_with("-")).then(pl.lit("-")).otherwise(pl.lit(""))
        whole = bare.str.head(-places) if places else bare
        after = bare.str.tail(places).str.strip_chars_end("0").str.pad_end(least, "0")
        return text.to_frame().select(pl.concat_str(sign, whole, pl.lit("."), after).str.strip_suffix(".")).to_series()

    def as_text(self, rows: int, least: int = 0) -> pl.Series:
        """Spells the number with at least `least` places. Only one with more than 18, such as a third, is rounded."""
        exact = (
            places for places in range(MAX_PLACES) if isinstance(self.bottom, int) and 10**places % self.bottom == 0
        )
        return self.rounded(next(exact, MAX_PLACES)).digits(rows, least)

    def can_be_summed(self, rows: int) -> bool:
        """Tells whether Polars can aggregate the numerators."""
        return isinstance(self.bottom, int) and _size(self.top) * max(1, rows) < _ROOM

    def tops(self, rows: int) -> pl.Series:
        return _column(self.top, rows)
