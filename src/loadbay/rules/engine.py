"""A feed's rules over a batch of records."""

import copy
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Self

import polars as pl

from loadbay.core.documents import LINES_FIELD, OF_LINES, WAITS_FOR
from loadbay.core.problems import load_problems
from loadbay.core.records import ABSENT, FAULT, KEY, LINE, LOCAL, NUMBER, PROBLEMS, VALID, VALUE
from loadbay.errors import SetupError
from loadbay.results import Problem
from loadbay.rules import values
from loadbay.rules.deletes import DeleteRules
from loadbay.rules.doubts import warnings_of
from loadbay.rules.file_checks import FileChecks
from loadbay.rules.judging import Judging, Origin
from loadbay.rules.keys import joined_keys
from loadbay.rules.lines import LineRules
from loadbay.rules.lookups import Tables
from loadbay.rules.section import Section
from loadbay.settings import Feed
from loadbay.settings.fields import OCCURRENCE

_UNGUARDED = (
    "lines: nothing would show a document that lacks a line, or has one twice. "
    'Set `lines.key`, or add a check over the lines, such as "sum(amount) = total".'
)


class Rules:
    """A feed's compiled rules. Making them raises SetupError for a rule that could work on no row."""

    tables: Tables | None = None

    def __init__(self, feed: Feed) -> None:
        self.feed, no_rows = feed, pl.DataFrame(schema={LINE: pl.Int64})
        known = dict(no_rows.select(**Origin("", 0, datetime.min).columns()).schema) | {OCCURRENCE: pl.Int64()}
        self._head = Section(feed, known)
        self._lines = LineRules(self._head) if feed.lines else None
        if not self._lines:
            self._head.compile(feed.fields)
            self._head.compile_checks(feed.checks)
        self._counted_by, self._deletes = self._others_of_key(), DeleteRules(self._head)
        self.file_checks = FileChecks(self._head)

    @property
    def knows_no_file(self) -> bool:
        """Tells whether a record's verdict is the same in any file, and among any others."""
        expressions = [*self._head.computed.values(), *(expression for _, expression in self._head.checks)]
        expressions += self._head.transforms.values()
        expressions += filter(None, [self._deletes.expression])
        inputs = {*self.feed.fields, "_feed", "_line"} - {OCCURRENCE}
        return not self._lines and all(each and inputs.issuperset(each.uses) for each in expressions)

    def using(self, tables: Tables) -> Self:
        """Gives the same rules with the data of their look-ups, which is read elsewhere."""
        bound = copy.copy(self)
        bound.tables = tables
        return bound

    def lookups_digest(self) -> str:
        """Reads all look-ups that the fields use, unless that is done, and sums up their rows."""
        assert self.tables or not self.feed.used_lookups
        return ",".join(self.tables(name).digest for name in self.feed.used_lookups if self.tables)

    def _others_of_key(self) -> list[str]:
        """Gives the key's fields that do not depend on `_occurrence`."""
        counting, computed = list[str](), self._head.computed
        for name in self.feed.fields:
            if name in computed and {OCCURRENCE, *counting} & set(computed[name].uses):
                counting.append(name)
            elif counting and name in self.feed.key:
                raise SetupError(
                    f"{self.feed.file}: fields.{counting[0]}: `{OCCURRENCE}` counts by the key's other fields. "
                    f"Move this field below {name}."
                )
        return [name for name in self.feed.key if name not in counting]

    def _judging(self, records: pl.DataFrame, origin: Origin, notes: dict[str, pl.Series]) -> Judging:
        judging = Judging(records, origin, self.tables)

        @cache
        def occurrence() -> tuple[pl.Series, pl.Series]:
            others = pl.repeat("", len(records), eager=True)
            if self._counted_by:
                others = joined_keys(judging.values, self.feed, self._counted_by)
            numbers = origin.numbering(records, others).cast(pl.Int64)
            notes[NUMBER] = numbers.cast(pl.String) + "|" + others
            return numbers, others.is_null()

        if self.feed.counts_occurrences:
            judging.inputs[OCCURRENCE] = occurrence
        return judging

    def _read(self, judging: Judging) -> None:
        self._head.read(judging, self._lines.early if self._lines else None)
        if self._lines:
            lines = self._lines.apply(judging)
            judging.values = {name: judging.values[name] for name in self.feed.fields} | {LINES_FIELD: lines}

    def apply(self, records: pl.DataFrame, origin: Origin) -> pl.DataFrame:
        """Adds each record's values, key, problems and verdict. A bad row never raises."""
        judging = self._judging(records, origin, notes := dict[str, pl.Series]())
        self.lookups_digest()
        self._read(judging)
        self._head.check(judging)
        if self._lines:
            self._lines.refuse_headless(judging)
        keys = self.keys_of(judging.values) if self.feed.key else pl.Series(dtype=pl.String).clear(len(records))
        for note, fields, more in ((ABSENT, judging.absent, []), (LOCAL, judging.local, judging.local_lines)):
            parts: list[pl.Expr] = [
                pl.when(pl.lit(where)).then(pl.lit(name)) for name, where in fields.items() if where.any()
            ]
            if parts := [*parts, *map(pl.lit, more)]:
                notes[note] = pl.select(
                    pl.concat_str(parts, separator=",", ignore_nulls=True).replace("", None)
                ).to_series()
        judged = records.drop(FAULT, WAITS_FOR, strict=False).with_columns(
            *self._deletes.apply(judging, keys),
            *(value.alias(VALUE + name) for name, value in judging.values.items()),
            *(notes[name].alias(name) for name in sorted(notes)),
            keys.alias(KEY),
            judging.problems().alias(PROBLEMS),
            judging.in_error().not_().alias(VALID),
        )
        return judged.with_columns(self.feed.delivered.hash_values(judged)) if self.feed.keeps_ledger else judged

    def keys_in(self, records: pl.DataFrame, origin: Origin) -> pl.Series:
        """Reads only the keys, and from a malformed record's cells too."""
        whole, bare = records.with_columns(pl.lit(None, pl.String).alias(FAULT)), copy.copy(self)
        bare.tables = None
        return self.keys_of(bare.values_in(whole, origin, self.feed.key))

    def values_in(self, records: pl.DataFrame, origin: Origin, names: list[str]) -> dict[str, pl.Series]:
        """Reads only these fields of the head, and those that they are computed from."""
        return self.judging_of(records, origin, names).values

    def judging_of(self, records: pl.DataFrame, origin: Origin, names: list[str]) -> Judging:
        judging, needed = self._judging(records, origin, {}), set[str]().union(*map(self.feed.inputs_of, names))
        if self._lines and needed & set(self._lines.late):
            self._read(judging)
        else:
            self._head.read(judging, [name for name in self.feed.fields if name in needed])
        return judging

    def keys_of(self, known: Mapping[str, pl.Series]) -> pl.Series:
        return joined_keys(known, self.feed, self.feed.key)

    def first_error_in(self, name: str, cells: pl.Series) -> str | None:
        """Judges cells by the rules of one field alone. A field of the lines is named as in `Feed.flat`."""
        section = self._lines.section if self._lines and name not in self.feed.fields else self._head
        rules = section.fields[name if section is self._head else name.removeprefix(OF_LINES)]
        source = cells.to_frame("result").with_columns(
            failure=pl.lit(None, pl.String), skipped=False, unsure=False, field=pl.lit(name), label=pl.lit(rules.label)
        )
        verdict = rules.apply(source, self.tables)[1]
        return next(
            (load_problems(f"[{problem}]")[0].message for problem in verdict.problem.filter(verdict.in_error)), None
        )

    def possible_problems(self, *, of_lines: bool = False) -> list[Problem]:
        """Lists the problems that the fields can have, in order."""
        section = self._lines.section if of_lines and self._lines else self._head
        return [problem for rules in section.fields.values() for problem in rules.possible_problems()]

    def warnings(self) -> list[str]:
        """Lists the settings that work, but likely not as they were meant."""
        found = [text for name, field in self.feed.fields.items() for text in warnings_of(name, field)]
        if self._lines and (lines := self.feed.lines):
            found += [f"lines.{text}" for name, field in lines.fields.items() for text in warnings_of(name, field)]
            if not lines.key and not self._lines.are_checked:
                found.append(_UNGUARDED)
        return found

    def key_of(self, written: str) -> str | None:
        """Turns a key that a person typed, with `|` between its parts, into the form that the stage keeps."""
        names = self.feed.key
        parts = written.split("|", len(names) - 1)
        if len(parts) != len(names):
            return None
        known = {}
        for name, part in zip(names, parts, strict=True):
            field = self.feed.fields[name]
            cleaned = values.clean(pl.Series([part]), field, [])
            as_kept = values.standard(field).but(timezone=None)  # the stage shows a time in UTC
            spellings = (values.read(cleaned, way)["value"] for way in (field, as_kept))
            known[name] = next(spellings).fill_null(next(spellings))
        key: str | None = self.keys_of(known)[0]
        return key
