"""What a part of an expression is worked out with: the rows' values, and the rows that it is needed for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from loadbay.rules.expressions import kinds
from loadbay.rules.expressions.kinds import Value
from loadbay.rules.expressions.numbers import Number
from loadbay.rules.expressions.syntax import Node


class Input(NamedTuple):
    value: Value
    has_zone: pl.Series | None = None  # of a datetime
    failure: pl.Series | None = None  # of an aggregate


@dataclass(frozen=True)
class Scope:
    work: Callable[["Scope", Node], Value]
    inputs: Mapping[str, Input]  # by a field's name, or by the text of an aggregate
    needed: pl.Series  # the rows that take this branch; only they can fail in it
    failures: list[pl.Series] = field(default_factory=list)
    zoned: list[pl.Series] = field(default_factory=list)  # the rows in which a time with a zone goes into the result
    wants_values: bool = False  # as in a comparison, where a text in quotes among a CASE's numbers is a number

    @property
    def rows(self) -> int:
        return len(self.needed)

    def within(self, condition: pl.Series) -> "Scope":
        return replace(self, needed=self.needed & condition)

    def value(self, node: Node) -> Value:
        return self.work(self, node)

    def input(self, name: str) -> Value:
        value, has_zone, failure = self.inputs[name]
        if has_zone is not None:
            self.note_zone(has_zone)
        if failure is not None:
            self.fail(failure.is_not_null(), failure)
        return value

    def note_zone(self, where: pl.Series) -> None:
        self.zoned.append(self.needed & where.fill_null(False))

    def number(self, node: Node) -> Number:
        return kinds.as_number(self.like("a number", node, replace(self, zoned=[], wants_values=True).value(node)))

    def text(self, node: Node) -> pl.Series:
        return kinds.as_text(replace(self, wants_values=False).value(node), self.rows)

    def truth(self, node: Node) -> pl.Series:
        return kinds.as_truth(replace(self, zoned=[]).value(node))

    def is_null(self, value: Value) -> pl.Series:
        return kinds.is_null(value, self.rows)

    def for_all(self, constant: object) -> pl.Series:
        return pl.Series([constant]).new_from_index(0, self.rows)

    def fail(self, where: pl.Series, cause: str | pl.Series) -> None:
        if (where := self.needed & where.fill_null(False)).any():
            self.failures.append(kinds.only(self.for_all(cause) if isinstance(cause, str) else cause, where))

    def fail_if_lost(self, result: Value, cause: str | pl.Series, *operands: Value) -> None:
        """Fails the rows whose result is null though no operand is."""
        lost = self.is_null(result)
        for operand in operands:
            lost &= ~self.is_null(operand)
        self.fail(lost, cause)

    def read(self, text: pl.Series, result: Value, what: str) -> Value:
        if (self.is_null(result) & text.is_not_null()).any():
            self.fail_if_lost(result, '"' + text.str.head(60) + f'" is not {what}', text)
        return result

    def like(self, kind: str, node: Node | None, value: Value) -> Value:
        """NULL and a text in quotes take the kind of what they meet, as in `day > '2026-01-31'`."""
        if isinstance(value, pl.Series) and value.dtype == pl.Null and kind not in ("NULL", "an interval"):
            nothing = value.cast(pl.String)
            return nothing if kind == "a text" else kinds.read_as(kind, nothing)
        if not node or node.kind != "text" or kind in ("a text", "NULL"):
            return value
        for own in ("a date", "a datetime") if kind == "a date" else (kind,):
            has_time = own == "a date" and ":" in node.quoted
            if not has_time and not kinds.is_null(read := kinds.read_as(own, pl.Series([node.quoted])), 1)[0]:
                return Number.constant(node.quoted) if isinstance(read, Number) else self.for_all(read[0])  # type: ignore[index]
        raise ValueError(f"this SQL has {node.text} where {kind} is needed.")
