"""The fields and checks of a flat row, of a document's head, or of its lines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import polars as pl

from loadbay.core.documents import BESIDE, DIGEST, HEADLESS, ITS_LINE, PLACE, REMOVED, STRAY
from loadbay.core.functions import load_function, raised
from loadbay.core.message_columns import encode_messages, format_texts
from loadbay.core.problems import with_members
from loadbay.core.records import ORIGINAL
from loadbay.errors import SetupError
from loadbay.messages import FEED_TEXT, row_problems
from loadbay.rules import transforms
from loadbay.rules.expressions import Expression, Outcome
from loadbay.rules.fields import FieldRules, FieldVerdict, Finding, first_problem, make_finding
from loadbay.rules.judging import Judging
from loadbay.settings import Feed
from loadbay.settings.fields import Check

_MOST_CELLS = 150_000  # of several fields, that are judged as one column
_NO_CELLS = {ORIGINAL + name for name in (DIGEST, BESIDE, STRAY, HEADLESS, ITS_LINE, PLACE, REMOVED)}
_NO_COLUMN = "the row's file lacks this column. Give it a value, or see the field's `from` and `optional_column`"
# A number with a decimal point or with thousands commas, as a text field gets it from a workbook or from JSON.
_IN_ENGLISH = r"^[^0-9.,]*(?:[0-9][0-9,]*\.[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)[^0-9.,]*$"


class Section:
    """The compiled rules of one section. Making them raises SetupError for a rule that could work on no row."""

    def __init__(self, feed: Feed, known: Mapping[str, pl.DataType], head: "Section | None" = None) -> None:
        """`known` is what expressions see beside the fields. The section of lines has a `head`."""
        self.feed, self.known, self._head, self._within = feed, dict(known), head, "lines." if head else ""
        self.fields: dict[str, FieldRules] = {}
        self.computed: dict[str, Expression] = {}
        self.transforms: dict[str, Expression] = {}
        self._input_rules: dict[str, FieldRules] = {}  # of the transformed fields: these read their cells
        self.checks: list[tuple[Check, Expression | None]] = []
        self._kinds = {name: (repr(field.but(from_=[])), name in feed.key) for name, field in feed.fields.items()}
        confidential = (head or self).feed.confidential_fields
        spellings = feed.spellings
        transformed = transforms.list_transformed_fields(feed)
        self._key_inputs = feed.key_inputs if transformed else []
        for name, field in feed.fields.items():
            with self.setting(f"fields.{name}."):
                named = field.but(from_=spellings.get(name, []))
                build_rules = partial(
                    FieldRules,
                    name,
                    is_key=name in feed.key,
                    nulls=feed.format.nulls,
                    is_confidential=name in confidential,
                )
                if name in transformed:
                    self._input_rules[name] = build_rules(transforms.get_input_settings(named))
                    named = transforms.get_result_settings(named)
                self.fields[name] = build_rules(named)

    def compile(self, names: Iterable[str], of_lines: Mapping[str, pl.DataType] | None = None) -> None:
        """Compiles the expressions of these fields, each of which the later ones may use."""
        for name in names:
            if (sql := self.feed.fields[name].value) is not None:
                with self.setting(f"fields.{name}.value: "):
                    self.computed[name] = Expression(sql, self.known, of_lines)
            self.known[name] = self.fields[name].dtype
            if name in self._input_rules:
                with self.setting(f"fields.{name}.transform: "):
                    self.transforms[name] = Expression(self.feed.fields[name].transform or "", self.known)

    def compile_checks(self, checks: Iterable[Check], of_lines: Mapping[str, pl.DataType] | None = None) -> None:
        for check in checks:
            with self.setting(f"checks.{check.name}.expect: "):
                expression = None if check.expect is None else Expression(check.expect, self.known, of_lines)
                if expression and not expression.gives_truth:
                    raise ValueError("the expression must give true or false.")
            self.checks.append((check, expression))

    @contextmanager
    def setting(self, where: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            message = f"{self._within}{where}{error}"
            raise SetupError(f"{self.feed.file_of(message.partition(':')[0])}: {message}") from None

    def check(self, judging: Judging) -> None:
        for check, expression in self.checks:
            if not expression:
                verdict = verdict_of(check, self._outcome_of_function(check, judging))
            elif expression.aggregates:
                verdict = _verdict_with_sides(check, judging.evaluate(expression))
            else:
                verdict = verdict_of(check, judging.evaluate(expression).as_frame())
            judging.verdicts.append(verdict)

    def _outcome_of_function(self, check: Check, judging: Judging) -> pl.DataFrame:
        """Gives `result`, `failure` and `skipped`. A function gets the rows in which no field is in error."""
        inputs = {name: judging.inputs[name]() for name in judging.inputs if not name.startswith("_")}
        skipped = pl.select(pl.any_horizontal(pl.lit(unusable) for _, unusable in inputs.values())).to_series()
        frame = pl.DataFrame({name: values for name, (values, _) in inputs.items()}).filter(~skipped)
        result = pl.repeat(None, len(skipped), dtype=pl.Boolean, eager=True)
        if len(frame):
            result = result.scatter((~skipped).arg_true(), self._called(check, self.for_function(frame)))
        return pl.DataFrame({"result": result, "skipped": skipped}).with_columns(failure=pl.lit(None, pl.String))

    def for_function(self, frame: pl.DataFrame) -> pl.DataFrame:
        rules = {**(self._head.fields if self._head else {}), **self.fields}
        return frame.with_columns(rules[own.name].for_function(own) for own in frame if own.name in rules)

    def _called(self, check: Check, frame: pl.DataFrame) -> pl.Series:
        setting, call = f"{self._within}checks.{check.name}.call", check.call or ""
        function = load_function(call, self.feed.project, where := f"{self.feed.file_of(setting)}: {setting}")
        try:
            result = function(frame)
        except (Exception, SystemExit, pl.exceptions.PanicException) as error:
            raise SetupError(f"{where}: {raised(call, error)}. Correct it; no row was marked.") from error
        if not isinstance(result, pl.Series) or result.dtype != pl.Boolean or len(result) != len(frame):
            raise SetupError(f"{where}: {call} must return a Boolean series with one value for each row.")
        return result

    def read(self, judging: Judging, names: Iterable[str] | None = None) -> None:
        """Reads and checks these fields, or all."""
        columns, names = self.columns_in(judging.records), list(self.fields if names is None else names)
        if self.transforms:
            names = transforms.add_transform_inputs(self.feed, self.transforms, names)
        alike, read = defaultdict(list), dict[str, tuple[pl.Series, FieldVerdict]]()
        for name in (name for name in names if name not in self.computed):
            alike[self._kinds[name], name in columns].append(name)
        at_once = max(1, _MOST_CELLS // max(1, len(judging.records)))
        for group in alike.values():
            for start in range(0, len(group), at_once):
                read |= self._read_cells(judging, group[start : start + at_once], columns)
        for name in names:
            if name in read and self.fields[name].field.may_be_absent:
                judging.absent[name] = _cells(judging, name, columns).is_null()
            self._note(judging, name, *read.get(name) or self._compute(judging, name, columns))
            if name in self.transforms:
                judging.inputs_as_read[name] = judging.input(name)
                self._note(
                    judging, name, *transforms.apply_transform(judging, self.fields[name], self.transforms[name])
                )
                if name in judging.absent:  # other fields may have given it a value
                    judging.absent[name] &= judging.values[name].is_null()

    def columns_in(self, records: pl.DataFrame) -> dict[str, str]:
        cells = [name for name in records.columns if name.startswith(ORIGINAL) and name not in _NO_CELLS]
        return self.feed.columns_of([name.removeprefix(ORIGINAL) for name in cells])

    def _read_cells(
        self, judging: Judging, names: list[str], columns: dict[str, str]
    ) -> dict[str, tuple[pl.Series, FieldVerdict]]:
        """Takes fields with the same rules as one long column, so that a wide file costs no more than a long one."""
        rules, size = self._input_rules.get(names[0], self.fields[names[0]]), len(judging.records)
        labels = [columns.get(name) or self.fields[name].label for name in names]
        of_each = pl.int_range(pl.len()) // max(1, size)
        field, label = (
            pl.lit(pl.Series(some)).gather(of_each) if names[1:] else pl.lit(some[0]) for some in (names, labels)
        )
        cells = pl.concat([_cells(judging, name, columns) for name in names], rechunk=bool(names[1:]))
        source = pl.DataFrame({"result": cells, "skipped": pl.concat([judging.malformed] * len(names))})
        # Rules may have changed since a row was read.
        lacks = pl.col("result").is_null() & ~pl.col("skipped") & (not rules.field.optional_column)
        failure = pl.when(lacks).then(pl.lit(_NO_COLUMN))
        unsure = pl.concat([self._has_foreign_mark(judging, name, columns) for name in names])
        values, verdict = rules.apply(
            source.with_columns(failure=failure, unsure=unsure, field=field, label=label), judging.tables
        )
        parts = {name: slice(at * size, (at + 1) * size) for at, name in enumerate(names)}
        return {name: (values[rows].alias(name), verdict[rows]) for name, rows in parts.items()}

    def _compute(
        self, judging: Judging, name: str, columns: dict[str, str]
    ) -> tuple[pl.Series, FieldVerdict, pl.Series]:
        rules, field = self.fields[name], self.fields[name].field
        outcome = judging.evaluate(self.computed[name], as_read=name in self._key_inputs)
        source = outcome.as_frame(field.scale)
        if field.type == "datetime" and source["result"].dtype == pl.Datetime:
            zone = pl.when(pl.lit(outcome.has_zone)).then(pl.lit("Z")).otherwise(pl.lit(""))
            source = source.with_columns(pl.col("result").cast(pl.String) + zone)
        absent = [judging.absent[used] for used in self.computed[name].uses if used in judging.absent]
        if absent and field.default is None and field.fallback is None:
            lacks_input = pl.select(pl.any_horizontal(map(pl.lit, absent))).to_series()
            judging.absent[name] = lacks_input & source["result"].is_null()
        unsure = self._has_foreign_mark(judging, name, columns)
        source = source.with_columns(unsure=unsure, field=pl.lit(name), label=pl.lit(rules.label))
        return *rules.apply(source, judging.tables, is_text=outcome.is_text), source["skipped"]

    def _note(
        self, judging: Judging, name: str, value: pl.Series, verdict: FieldVerdict, skipped: pl.Series | None = None
    ) -> None:
        skipped = judging.malformed if skipped is None else skipped
        judging.values[name] = value
        if verdict.is_local is not None:
            judging.local[name] = verdict.is_local
        judging.inputs[name] = lambda: (value, verdict.in_error | skipped)
        judging.add(verdict, name)

    def _has_foreign_mark(self, judging: Judging, name: str, columns: dict[str, str]) -> pl.Series:
        """Finds the rows in which a field that expects a decimal comma may get a number with a decimal point.

        That happens when a number from a workbook or from JSON reaches the field by way of a text field.
        """
        field, found = self.feed.fields[name], pl.Series([False]).new_from_index(0, len(judging.records))
        expects_comma = field.decimal[0] == "," or "'.'" in (field.value or "")
        if field.is_number and expects_comma and judging.origin.layout.kind in ("workbook", "jsonl"):
            for text in self.feed.text_behind(name):
                found |= _cells(judging, text, columns).str.contains(_IN_ENGLISH).fill_null(False)
        return found


def _cells(judging: Judging, name: str, columns: dict[str, str]) -> pl.Series:
    records = judging.records
    return records[ORIGINAL + columns[name]] if name in columns else pl.Series(dtype=pl.String).clear(len(records))


def _verdict_with_sides(check: Check, outcome: Outcome) -> FieldVerdict:
    """A check over a document's lines says which values it compared."""
    frame = outcome.as_frame()
    details = pl.Series("detail", dtype=pl.String).clear(len(frame))
    if len(broken := (~frame["result"]).arg_true()):
        details = details.scatter(broken, outcome.sides(broken))
    verdict = verdict_of(check, frame.with_columns(details), pl.col("detail"))
    return FieldVerdict(with_members(verdict.problem, details.to_frame()), verdict.in_error)


def verdict_of(check: Check, outcome: pl.DataFrame, detail: pl.Expr | None = None) -> FieldVerdict:
    """Takes what the check's expression gave. `detail` names the values that it compared."""
    is_broken = ~pl.col("result") & ~pl.col("skipped")
    if check.message:
        message = encode_messages(FEED_TEXT, text=check.message)
    else:
        explanation = pl.lit(f", expected {check.expect}" if check.expect else "")
        if detail is not None:
            explanation += ", but " + detail
        message = encode_messages(row_problems.CHECK_FAILED, check=check.name, explanation=explanation)
    failure = pl.col("failure")
    template = row_problems.CHECK_NOT_COMPUTABLE
    cause = format_texts(template, None, check=check.name)
    findings = [
        Finding(check.name, check.severity, is_broken, message, pl.lit(check.text)),
        make_finding(check.name, "error", failure.is_not_null(), template, cause, check=check.name, error=failure),
    ]
    return first_problem(outcome, findings, check.field)
