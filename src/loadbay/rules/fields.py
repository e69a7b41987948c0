"""The rules of one field: its value, and its first problem."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from loadbay.core.message_columns import encode_messages, evaluate_first_match, format_texts
from loadbay.core.problems import LOOKUP, problem_json
from loadbay.core.schema import DTYPES
from loadbay.errors import import_extra
from loadbay.messages import FEED_TEXT, Audience, Message, Template, row_problems
from loadbay.results import Problem
from loadbay.rules import values
from loadbay.rules.doubts import doubts_of, hints_of, may_be_doubtful
from loadbay.rules.lookups import Tables
from loadbay.rules.numbers import at_scale, exceeds, is_at_scale, without_trailing_zeros
from loadbay.settings import Field
from loadbay.settings.fields import INVISIBLE, MAX_PLACES, Rule, Severity

_TEXT, _VALUE, _LABEL = pl.col("text"), pl.col("value"), pl.col("label")
_UNSEEN = {
    char: f"<U+{ord(char):04X}>" for char in [*INVISIBLE, "\xa0", *map(chr, [*range(1, 9), *range(14, 32), 127])]
}
_SHOWN = pl.when(_TEXT.str.len_chars() > 60).then(_TEXT.str.head(57) + "...").otherwise(_TEXT).str.replace_many(_UNSEEN)
_ANSWERS = pl.col("answers")  # how many different answers the look-up has for the value
_IS_ANSWERED = (_ANSWERS == 1) & pl.col("asked").is_not_null()
_EXACT = pl.Decimal(38, MAX_PLACES)
# Without a `scale`, a decimal shows so many places inside a text. Keys hold such texts, so it never changes.
_PLACES_IN_TEXTS = 10


@dataclass(frozen=True)
class Finding:
    """A rule as a named Boolean expression."""

    rule: str
    severity: Severity
    broken: pl.Expr
    message: pl.Expr  # encoded as `core.message_columns` describes
    cause: pl.Expr  # the team's text without the row's values
    is_listed: bool = True  # whether the document of a feed's rules lists it

    def as_json(self, field: str | pl.Expr | None) -> pl.Expr:
        return problem_json(field, self.rule, self.severity, self.message, self.cause)


def make_finding(
    rule: str,
    severity: Severity,
    broken: pl.Expr,
    template: Template,
    /,
    cause: pl.Expr | None = None,
    **params: pl.Expr | str | int,
) -> Finding:
    """Make a finding whose message is `template` with `params`. Without `cause`, rows group by the whole message."""
    if cause is None:
        cause = format_texts(template, Audience.TEAM, **params)
    return Finding(rule, severity, broken, encode_messages(template, **params), cause)


@dataclass(frozen=True)
class FieldVerdict:
    problem: pl.Series  # JSON, or null
    in_error: pl.Series
    is_local: pl.Series | None = None  # of a datetime: where it has no zone

    def __getitem__(self, rows: slice) -> "FieldVerdict":
        return FieldVerdict(
            self.problem[rows], self.in_error[rows], None if self.is_local is None else self.is_local[rows]
        )


def first_problem(frame: pl.DataFrame, findings: list[Finding], field: str | pl.Expr | None) -> FieldVerdict:
    """Finds the first rule that each row breaks. Messages are made only for the rows that need one."""
    which, problem = evaluate_first_match(frame, [(finding.broken, finding.as_json(field)) for finding in findings])
    if not which.count():
        return FieldVerdict(problem, which.is_not_null())
    errors = [index for index, finding in enumerate(findings) if finding.severity == "error"]
    return FieldVerdict(problem, which.is_in(errors).fill_null(False))


class FieldRules:
    """Reads and checks one field. Making it raises ValueError for a setting that does not fit the field's type."""

    def __init__(self, name: str, field: Field, *, is_key: bool, nulls: list[str], is_confidential: bool) -> None:
        """With `is_confidential`, the value may come from a look-up, so no message quotes it to a partner."""
        self._is_confidential = is_confidential
        self.name, self.field, self._is_key, self._nulls = name, field, is_key, nulls
        self.label, self._translates = (*field.from_, name)[0], "." in (field.lookup or "")
        self._places = MAX_PLACES if field.scale is None else field.scale
        self._is_standard = _standard(field.standard) if field.standard else None
        self._doubts = list(doubts_of(field, is_key=is_key))
        self._is_local: dict[str, bool] = {}  # whether the time in a setting has no zone
        self._default = self._constant("default", field.default)
        self._fallback = self._constant("fallback", field.fallback)
        # An error is never hidden behind a warning of the same field.
        self._findings = sorted(self._with_answers(self._all_findings()), key=lambda found: found.severity != "error")

    def apply(
        self, source: pl.DataFrame, tables: Tables | None, *, is_text: bool = True
    ) -> tuple[pl.Series, FieldVerdict]:
        """Gives the field's values and its verdict on each row.

        `source` has `result` (a cell, or what an expression gave), `failure`, `skipped` and `unsure`.
        It also names each value's `field` and `label`, since it may have several fields with these rules.
        Without `tables`, no look-up is asked. What is no text, such as a computed number, is in the standard spelling.
        """
        field, result = self.field, source["result"]
        if is_text:
            text = values.clean(result, field, self._nulls)
        else:
            text, field = result.cast(pl.String), values.standard(field)
        name, _, answers = (self.field.lookup or "").partition(".")
        source = source.drop("result").with_columns(asked=text, answers=1, column_label=_LABEL)
        if answers and tables:
            found, field = tables(name).translate(text, answers, field), values.standard(field)
            source = source.with_columns(answers=pl.when(pl.col("asked").is_null()).then(1).otherwise(found["count"]))
            text = found.select(pl.when(pl.col("count") == 1).then("answer")).to_series()
        frame = values.read(text, field).hstack(source)
        if answers:  # a miss is told by the value that was asked for, and takes no default
            frame = frame.with_columns(text=pl.when(_ANSWERS != 1).then("asked").otherwise(_TEXT))
            if field.is_number:  # nothing says what a comma means in a look-up
                frame = frame.with_columns(value=pl.when(~_TEXT.str.contains(",")).then(_VALUE))
        frame = frame.with_columns(pl.col("ambiguous") | pl.col("unsure"), doubt=pl.lit(None, pl.Int32))
        if frame.select(may_be_doubtful(self._is_key or field.type == "integer").any()).item():
            first = pl.coalesce(pl.when(doubt.applies).then(index) for index, doubt in enumerate(self._doubts))
            frame = frame.with_columns(doubt=first, value=pl.when(first.is_null()).then(_VALUE))
        if self._default is not None:
            frame = self._with_zone_of("default", _TEXT.is_null(), frame)
            frame = frame.with_columns(
                value=pl.when(_TEXT.is_null()).then(self._default).otherwise(_VALUE),
                text=_TEXT.fill_null(values.as_text(field.default)),
            )
        frame = frame.with_columns(
            unread=_VALUE.is_null() & pl.col("doubt").is_null() & (_ANSWERS == 1), too_fine=False
        )
        if answers:
            of_answer = _LABEL + f"'s {answers} in the look-up {name}"
            frame = frame.with_columns(label=pl.when(_IS_ANSWERED).then(of_answer).otherwise(_LABEL))
        if field.type == "decimal":
            frame = self._to_scale(frame)
        if name and not answers and tables:
            frame = frame.with_columns(answers=pl.when(tables(name).lacks(frame["value"], field)).then(0).otherwise(1))
        if self._is_standard:
            texts = frame.filter(~pl.col("skipped"))["text"].drop_nulls().unique()
            frame = frame.with_columns(
                is_standard=~_TEXT.is_in([text for text in texts if not self._is_standard(text)])
            )
        verdict = first_problem(frame, self._findings, pl.col("field"))
        if field.type == "datetime":
            verdict = replace(verdict, is_local=self._with_zone_of("fallback", pl.col("unread"), frame)["is_local"])
        value = _VALUE
        if self._fallback is not None:
            value = pl.when("unread").then(self._fallback).otherwise(value)
        return frame.select(pl.when(~pl.col("skipped")).then(value).alias(self.name)).to_series(), verdict

    def value_of(self, cells: pl.Series) -> pl.Series:
        """Reads cells without checking them. One that cannot be read stands as its text."""
        read = values.read(values.clean(cells, self.field, self._nulls), self.field)
        value = without_trailing_zeros(_VALUE) if self.field.type == "decimal" else _VALUE.cast(pl.String)
        return read.select(value.fill_null(_TEXT)).to_series()

    def possible_problems(self) -> Iterator[Problem]:
        """Yields each problem that the field can have, with its real message, in which "…" stands for a value."""
        unmet = {"value": self.field.value is None, "type": self.field.type == "string"}
        for finding in self._findings:
            text = pl.lit(None if finding.rule == "required" else "…", pl.String)
            stand_ins = pl.select(text=text, failure=pl.lit("…"), label=pl.lit(self.label))
            stand_ins = stand_ins.with_columns(column_label=_LABEL, answers=0, asked=None)
            message = str(Message.from_json(stand_ins.select(finding.message).item()))
            if finding.is_listed and not unmet.get(finding.rule):
                yield Problem(self.name, finding.rule, finding.severity, message)

    @property
    def dtype(self) -> pl.DataType:
        """The type that the field has in an expression."""
        shown = _PLACES_IN_TEXTS if self.field.scale is None else self._places
        return pl.Decimal(38, shown) if self.field.type == "decimal" else DTYPES[self.field.type]

    def for_function(self, value: pl.Series) -> pl.Series:
        return value.cast(pl.Decimal(38, self._places)) if self.field.type == "decimal" else value

    def _with_zone_of(self, setting: str, is_taken: pl.Expr, frame: pl.DataFrame) -> pl.DataFrame:
        if self.field.type != "datetime" or setting not in self._is_local:
            return frame
        return frame.with_columns(is_local=pl.when(is_taken).then(self._is_local[setting]).otherwise("is_local"))

    def _to_scale(self, frame: pl.DataFrame) -> pl.DataFrame:
        if frame.select(is_at_scale(_VALUE, self._places).all()).item():
            return frame
        value = _VALUE if self.field.scale is None else at_scale(_VALUE, self._places)
        too_fine = exceeds(_VALUE, self._places).fill_null(False)
        return frame.with_columns(
            too_fine=too_fine, value=value if self.field.round else pl.when(~too_fine).then(value)
        )

    def _constant(self, setting: str, written: Any) -> pl.Expr | None:
        if written is None:
            return None
        text = pl.Series([values.as_text(written)])
        spellings = [self.field.but(implied_scale=None)] if isinstance(written, str) else []
        for field in (*spellings, values.standard(self.field)):
            frame = values.read(text, field)
            if field.type == "decimal" and setting in ("default", "fallback"):
                frame = self._to_scale(frame)
            if frame["value"][0] is not None:
                self._is_local[setting] = field.type == "datetime" and frame["is_local"][0]
                return pl.lit(frame["value"][0], frame["value"].dtype)
        raise ValueError(f'{setting}: "{text[0]}" does not fit the field; expected {values.expected(self.field)}.')

    def _comparable(self, value: Any) -> pl.Expr:
        compared: pl.Expr = value.cast(_EXACT) if self.field.type == "decimal" else value
        return compared

    def _quoting(
        self, rule: str, severity: Severity, broken: pl.Expr, template: Template, **params: pl.Expr | str | int
    ) -> Finding:
        """Makes a finding whose message quotes the value. Its cause has neither the value nor any `advice`."""
        params |= {"label": _LABEL, "value": _quote(_SHOWN)}
        cause_params = params | {"value": _quote(pl.lit("…")), "advice": pl.lit("")}
        cause = format_texts(template, Audience.TEAM, **cause_params)
        if self._is_confidential:
            text = format_texts(template, Audience.TEAM, **params)
            message = encode_messages(row_problems.INVALID_LOOKUP_VALUE, label=pl.col("column_label"), text=text)
            is_from_lookup = self._get_lookup_condition()
            message = pl.when(is_from_lookup).then(message).otherwise(encode_messages(template, **params))
        else:
            message = encode_messages(template, **params)
        return Finding(rule, severity, broken & ~pl.col("skipped"), message, cause)

    def _get_lookup_condition(self) -> pl.Expr:
        """Find the rows of a confidential field whose message may quote or name a look-up."""
        if self.field.value is None:
            return _IS_ANSWERED
        return _IS_ANSWERED | _TEXT.is_not_null()

    def _finding(
        self, rule: Rule, severity: Severity, broken: pl.Expr, template: Template, **params: pl.Expr | str | int
    ) -> Finding:
        if declared := self.field.messages.get(rule, self.field.message):
            return make_finding(rule, severity, broken & ~pl.col("skipped"), FEED_TEXT, text=declared)
        return self._quoting(rule, severity, broken, template, **params)

    def _with_answers(self, findings: Iterator[Finding]) -> Iterator[Finding]:
        """Counts a broken rule as a look-up problem if the look-up gave the value, so a new answer frees the row."""
        for finding in findings:
            if self._translates and finding.rule not in (LOOKUP, "value"):
                yield replace(finding, rule=LOOKUP, broken=finding.broken & _IS_ANSWERED, is_listed=False)
            yield finding

    def _all_findings(self) -> Iterator[Finding]:
        field, severity, unread = self.field, self.field.severity or "error", pl.col("unread")
        failure = pl.col("failure")
        cause = format_texts(row_problems.NOT_COMPUTABLE, None, label=_LABEL)
        template = row_problems.NOT_COMPUTABLE
        yield make_finding("value", "error", failure.is_not_null(), template, cause, label=_LABEL, error=failure)
        for index, doubt in enumerate(self._doubts):
            finding = self._quoting("type", "error", pl.col("doubt") == index, doubt.template, **doubt.params)
            yield replace(finding, is_listed=doubt.is_listed)
        name, _, answers = (field.lookup or "").partition(".")
        field = values.standard(field) if answers else field
        missed = []
        if name:
            missed.append(self._finding(LOOKUP, severity, _ANSWERS == 0, row_problems.NOT_IN_LOOKUP, lookup=name))
        if answers:
            yield from missed
            yield self._quoting(LOOKUP, "error", _ANSWERS > 1, row_problems.AMBIGUOUS_LOOKUP, lookup=name)
        if self._fallback is not None:
            params = {"fallback": values.as_text(field.fallback)}
            template = row_problems.TEXT_FALLBACK_USED
            if field.type != "string":
                params["expected"] = values.expected(field)
                template = row_problems.FALLBACK_USED
            yield self._finding("fallback", field.severity or "warning", unread, template, **params)
        else:
            if field.required or self._is_key:
                required_severity = "error" if self._is_key else severity
                yield self._finding("required", required_severity, _TEXT.is_null(), row_problems.REQUIRED)
            hints = (pl.when(fits).then(pl.lit(f". {hint}")) for fits, hint in hints_of(field))
            yield self._finding(
                "type",
                "error",
                unread & _TEXT.is_not_null(),
                row_problems.UNREADABLE_VALUE,
                expected=values.expected(field),
                advice=pl.concat_str(pl.lit(""), *hints, ignore_nulls=True),
            )
        if field.type == "decimal" and field.round:
            yield self._finding("scale", "warning", pl.col("too_fine"), row_problems.ROUNDED, scale=self._places)
        elif field.type == "decimal":
            expected = f"at most {self._places} decimal places"
            yield self._finding("scale", "error", pl.col("too_fine"), row_problems.UNEXPECTED_VALUE, expected=expected)
        for rule, passes, expected in self._checks():
            broken = ~passes & ~unread & ((_ANSWERS == 1) | (not answers))
            yield self._finding(rule, severity, broken, row_problems.UNEXPECTED_VALUE, expected=expected)
        yield from () if answers else missed

    def _checks(self) -> Iterator[tuple[Rule, pl.Expr, str]]:
        field, value, length = self.field, self._comparable(_VALUE), _TEXT.str.len_chars()

        def limit(setting: str, written: Any) -> pl.Expr:
            return self._comparable(self._constant(setting, written))

        if field.pattern is not None:
            yield "pattern", _TEXT.str.contains(rf"\A(?:{field.pattern})\z"), f"the pattern {field.pattern}"
        if field.standard is not None:
            yield "standard", pl.col("is_standard"), f"a valid {field.standard.upper().replace('.', ' ')} number"
        if field.one_of is not None:
            allowed = pl.select(pl.concat_list([limit("one_of", item) for item in field.one_of] or [None]))
            shown = ", ".join(map(values.as_text, field.one_of[:20])) + (", ..." if field.one_of[20:] else "")
            yield "one_of", value.is_in(allowed.to_series()), f"one of {shown}"
        if field.min is not None:
            yield "min", value >= limit("min", field.min), f"at least {values.as_text(field.min)}"
        if field.max is not None:
            yield "max", value <= limit("max", field.max), f"at most {values.as_text(field.max)}"
        if field.min_length is not None:
            yield "min_length", length >= field.min_length, f"at least {field.min_length} characters"
        if field.max_length is not None:
            yield "max_length", length <= field.max_length, f"at most {field.max_length} characters"


def _quote(shown: pl.Expr) -> pl.Expr:
    return pl.when(_TEXT.is_null()).then(pl.lit("empty")).otherwise('"' + shown + '"')


def _standard(name: str) -> Callable[[str], bool]:
    import_extra("stdnum", "standard")
    try:
        is_valid: Callable[[str], bool] = importlib.import_module(f"stdnum.{name}").is_valid
    except (ImportError, AttributeError, ValueError):
        raise ValueError(f'standard: python-stdnum has no "{name}". Write it like "iban", "eu.vat" or "ean".') from None
    return is_valid
