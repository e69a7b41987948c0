"""`sum`, `count`, `min` and `max` over each document's lines. Unlike SQL's, the sum of nothing is 0."""

from dataclasses import replace
from fractions import Fraction

import polars as pl

from loadbay.rules.expressions import kinds
from loadbay.rules.expressions.kinds import Value
from loadbay.rules.expressions.numbers import Number, column_of, each


def by_owner(column: pl.Series, function: str, owners: pl.Series, count: int) -> pl.Series:
    grouped = pl.DataFrame({"owner": owners, "own": column}).drop_nulls().group_by("owner")
    every = pl.int_range(count, eager=True).cast(owners.dtype).to_frame("owner")
    found = every.join(grouped.agg(getattr(pl.col("own"), function)()), on="owner", how="left", maintain_order="left")
    return found["own"] if function in ("min", "max") else found["own"].fill_null(0)


def aggregated(value: Value, function: str, owners: pl.Series, count: int) -> Value:
    """Aggregates a value over each document's lines. `function` is `n_unique` for a count of distinct values."""
    rows = len(owners)
    if function in ("count", "n_unique"):
        return Number.of_wholes(by_owner(kinds.as_text(value, rows), function, owners, count))
    if isinstance(value, pl.Series) and function != "sum":
        return by_owner(value, function, owners, count)
    number = kinds.as_number(value)
    if number.can_be_summed(rows):
        return replace(number, top=by_owner(number.tops(rows), function, owners, count))
    groups: list[list[Fraction]] = [[Fraction()] if function == "sum" else [] for _ in range(count)]
    for owner, top, bottom in zip(owners, each(number.top, rows), each(number.bottom, rows), strict=True):
        if top is not None:
            groups[owner].append(Fraction(top, bottom))
    results = [
        None if not own else sum(own, Fraction()) if function == "sum" else min(own) if function == "min" else max(own)
        for own in groups
    ]
    tops = column_of([None if result is None else result.numerator for result in results])
    return replace(number, top=tops, bottom=column_of([result.denominator if result else 1 for result in results]))
