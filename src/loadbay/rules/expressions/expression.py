"""An expression that has been checked against the fields that it may use."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from operator import or_
from typing import NamedTuple

import polars as pl

from loadbay.errors import suggest
from loadbay.rules.expressions import kinds
from loadbay.rules.expressions.aggregates import aggregated, by_owner
from loadbay.rules.expressions.kinds import Interval, Value
from loadbay.rules.expressions.numbers import Number
from loadbay.rules.expressions.scope import Input, Scope
from loadbay.rules.expressions.syntax import Node, parse
from loadbay.rules.expressions.working import worked_out
from loadbay.settings.fields import MAX_PLACES

# The type of each name. A decimal's values are its digits, and its scale tells how it is shown as text.
Known = Mapping[str, pl.DataType]
# Gives a name's values, where they cannot be used, and for a datetime where it has a zone.
Inputs = Callable[[str], tuple[pl.Series, pl.Series, pl.Series | None]]


class Lines(NamedTuple):
    inputs: Inputs
    owners: pl.Series  # for each line, the index of its document


@dataclass(frozen=True)
class Outcome:
    value: Value
    failure: pl.Series
    skipped: pl.Series
    has_zone: pl.Series
    inputs: Mapping[str, Input]

    @property
    def is_text(self) -> bool:
        return kinds.kind_of(self.value) == "a text"

    def as_frame(self, scale: int | None = None) -> pl.DataFrame:
        """Gives `result`, `failure` and `skipped`. A number that a field will round is not rounded here as well."""
        result, rows = self.value, len(self.skipped)
        if isinstance(result, Number):
            has_few_places = isinstance(result.bottom, int) and 10**MAX_PLACES % result.bottom == 0
            is_final = scale is None or has_few_places
            result = result.as_text(rows) if is_final else result.cut(MAX_PLACES + 1).digits(rows)
        frame = pl.DataFrame({"result": result, "failure": self.failure, "skipped": self.skipped})
        return frame.with_columns(pl.when(pl.col("failure").is_null() & ~pl.col("skipped")).then("result"))

    def sides(self, rows: pl.Series) -> pl.Series:
        """Tells what the expression compared in these rows."""
        size, sides = len(self.skipped), []
        for name, (value, _, _) in self.inputs.items():
            text = value.as_text(size, min(2, value.shown)) if isinstance(value, Number) else kinds.as_text(value, size)
            sides.append(f"{name} is " + pl.lit(text.gather(rows)).fill_null("empty"))
        return pl.select(pl.concat_str(sides, separator=", ")).to_series()


def _leaves(node: Node) -> Iterator[Node]:
    if node.kind == "name" or node.is_aggregate:
        yield node
    else:
        yield from (leaf for part in node.parts if isinstance(part, Node) for leaf in _leaves(part))


def _sample(known: Known) -> Inputs:
    def one(name: str) -> tuple[pl.Series, pl.Series, None]:
        value = pl.Series([datetime(2000, 1, 1) if known[name].is_temporal() else 1])
        return value.cast(pl.String if known[name].is_decimal() else known[name]), pl.Series([False]), None

    return one


class Expression:
    """A parsed SQL expression. Making one raises ValueError if it could work on no row.

    `of_lines` has the fields of a document's lines, which the expression may then aggregate.
    """

    def __init__(self, sql: str | Node, known: Known, of_lines: Known | None = None) -> None:
        self._root, self._known = parse(sql) if isinstance(sql, str) else sql, dict(known)
        self._leaves = {leaf.text if leaf.is_aggregate else leaf.quoted: leaf for leaf in _leaves(self._root)}
        self.aggregates = {text: _Aggregate(leaf, of_lines) for text, leaf in self._leaves.items() if leaf.is_aggregate}
        self.aggregated = sorted({name for aggregate in self.aggregates.values() for name in aggregate.uses})
        self.uses = [name for name in self._leaves if name not in self.aggregates]
        for name in self.uses:
            if name not in known:
                raise ValueError(f'"{name}" is not an earlier field. {suggest(name, known)}')
        try:
            tried = self.evaluate(_sample(known), pl.Series([False]), Lines(_sample(of_lines or {}), pl.Series([0])))
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"this SQL cannot be used: {str(error).splitlines()[0]}.") from None
        if isinstance(tried.value, Interval):
            raise ValueError("the expression must give a text, a number, a date or true or false.")
        self.gives_truth = kinds.kind_of(tried.value) == "true or false"

    @staticmethod
    def names_in(sql: str) -> set[str | None]:
        """Gives the names that an expression uses, and None if it has an aggregate."""
        return {None if leaf.is_aggregate else leaf.quoted for leaf in _leaves(parse(sql))}

    def evaluate(self, inputs: Inputs, skipped: pl.Series, lines: Lines | None = None) -> Outcome:
        """Works the expression out for all rows. A failure in one row does not affect the others.

        A row is skipped if a value that the expression needs cannot be used.
        """
        found = dict[str, Input]()
        for name in self._leaves:
            if name in self.aggregates:
                assert lines
                found[name], unusable = self.aggregates[name].over(lines, len(skipped))
            else:
                column, unusable, has_zone = inputs(name)
                found[name] = Input(
                    self._typed(name, kinds.only(column, ~unusable) if unusable.any() else column), has_zone
                )
            skipped = skipped | unusable
        value = (scope := Scope(worked_out, found, ~skipped)).value(self._root)
        nothing = pl.Series(dtype=pl.String).clear(len(skipped))
        failure = pl.select(pl.coalesce(map(pl.lit, scope.failures))).to_series() if scope.failures else nothing
        return Outcome(value, failure, skipped, reduce(or_, scope.zoned, skipped), found)

    def _typed(self, name: str, column: pl.Series) -> Value:
        if isinstance(dtype := self._known[name], pl.Decimal):
            return Number.of_digits(column, dtype.scale)
        return Number.of_wholes(column) if dtype.is_integer() else column


class _Aggregate:
    def __init__(self, call: Node, of_lines: Known | None) -> None:
        name, distinct, *arguments = call.parts
        if of_lines is None:
            raise ValueError(
                f"an expression sees one row, so it cannot hold an aggregate, such as {name}. Only the head of a "
                "document may aggregate its lines. To number rows, use `_line` or `_occurrence`."
            )
        self._function = "n_unique" if distinct else name.lower()
        if len(arguments) != 1 or (name.lower() != "count" and (distinct or "*" in arguments)):
            raise ValueError(f"{call.text} has the wrong arguments. Write it like sum(amount) or count(*).")
        self._of = Expression("1" if "*" in arguments else arguments[0], of_lines)
        self.uses: list[str] = self._of.uses

    def over(self, lines: Lines, count: int) -> tuple[Input, pl.Series]:
        """Gives each document its value, and tells whether a line's value cannot be used."""
        own = self._of.evaluate(lines.inputs, pl.zeros(len(lines.owners), pl.Boolean, eager=True))

        def of_any(column: pl.Series) -> pl.Series:
            is_empty = not (column.any() if column.dtype == pl.Boolean else column.count())
            return column.clear(count) if is_empty else by_owner(column, "max", lines.owners, count)

        value = aggregated(own.value, self._function, lines.owners, count)
        return Input(value, of_any(own.has_zone), of_any(own.failure)), of_any(own.skipped).fill_null(False)
