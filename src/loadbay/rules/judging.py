"""One batch on its way through the rules: what is known of its records so far."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from loadbay.core.message_columns import render_messages
from loadbay.core.problems import MALFORMED
from loadbay.core.records import FAULT, LINE, Layout
from loadbay.messages import Audience
from loadbay.rules.expressions import Expression, Lines, Outcome
from loadbay.rules.fields import FieldVerdict, Finding, first_problem
from loadbay.rules.lookups import Tables
from loadbay.rules.occurrences import Counting, Numbering


@dataclass(frozen=True)
class Origin:
    """What the rules may know of a row's file."""

    file: str
    file_id: int
    imported_at: datetime
    layout: Layout = field(default_factory=lambda: Layout([], [], ","))
    numbering: Numbering = field(default_factory=Counting)
    feed: str = ""  # the name that the feed had when it first staged a row

    def columns(self) -> dict[str, pl.Expr]:
        return {
            "_feed": pl.lit(self.feed),
            "_file": pl.lit(self.file),
            "_file_id": pl.lit(self.file_id, pl.Int64),
            "_line": pl.col(LINE),
            "_row_id": f"{self.file_id}:" + pl.col(LINE).cast(pl.String),
            "_imported_at": pl.lit(self.imported_at.replace(tzinfo=None), pl.Datetime("us")),
        }


def _report_malformed(faults: pl.Series) -> FieldVerdict:
    if not faults.count():
        return FieldVerdict(faults.cast(pl.String), faults.is_not_null())
    frame = faults.to_frame(FAULT).with_columns(cause=render_messages(faults, Audience.TEAM))
    finding = Finding(MALFORMED, "error", pl.col(FAULT).is_not_null(), pl.col(FAULT), pl.col("cause"))
    return first_problem(frame, [finding], None)


class Judging:
    def __init__(self, records: pl.DataFrame, origin: Origin, tables: Tables | None) -> None:
        self.tables = tables
        self.lines: Lines | None = None  # of a document, once they are judged
        self.records, self.origin, self.malformed = records, origin, records[FAULT].is_not_null()
        self.values: dict[str, pl.Series] = {}
        self.absent: dict[str, pl.Series] = {}  # where the file says nothing about a field
        self.local: dict[str, pl.Series] = {}  # where a datetime has no zone
        self.local_lines: list[pl.Series] = []  # the same of a document's lines, as parts of its note
        # What expressions may use, each with where it cannot be used: a field in error, or one computed from such.
        self.inputs: dict[str, Callable[[], tuple[pl.Series, pl.Series]]] = {}
        self.verdicts: list[FieldVerdict] = [_report_malformed(records[FAULT])]
        self.fields_of: dict[int, str] = {}  # by the position of each verdict that is about one field alone

    def add(self, verdict: FieldVerdict, field: str) -> None:
        self.fields_of[len(self.verdicts)] = field
        self.verdicts.append(verdict)

    def excuse(self, rows: pl.Series, but_for: set[str]) -> None:
        """Drops these rows' problems, except that of being malformed and those of some fields."""
        for at, verdict in enumerate(self.verdicts):
            if at and self.fields_of.get(at) not in but_for:
                problem = verdict.problem.zip_with(~rows, verdict.problem.clear(len(rows)))
                self.verdicts[at] = FieldVerdict(problem, verdict.in_error & ~rows)

    def input(self, name: str) -> tuple[pl.Series, pl.Series, pl.Series | None]:
        if name in self.inputs:
            value, unusable = self.inputs[name]()
        else:
            value, unusable = self.records.select(LINE).with_columns(_=self.origin.columns()[name])["_"], self.malformed
        if value.dtype != pl.Datetime:
            return value, unusable, None
        return value, unusable, value.is_not_null() & ~self.local[name] if name in self.local else value.is_not_null()

    def evaluate(self, expression: Expression) -> Outcome:
        return expression.evaluate(self.input, self.malformed, self.lines)

    def problems(self) -> pl.Series:
        """Joins each row's problems into a JSON list, or null. Most rows have none, and cost nothing."""
        problems = [verdict.problem for verdict in self.verdicts]
        rows = pl.select(pl.any_horizontal(pl.lit(some.is_not_null()) for some in problems)).to_series().arg_true()
        joined = pl.concat_str([pl.lit(some.gather(rows)) for some in problems], separator=",", ignore_nulls=True)
        return problems[0].clear(len(problems[0])).scatter(rows, pl.select("[" + joined + "]").to_series())

    def in_error(self) -> pl.Series:
        return pl.select(pl.any_horizontal(pl.lit(verdict.in_error) for verdict in self.verdicts)).to_series()
