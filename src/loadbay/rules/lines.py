"""The rules of a document beyond those of its head: each line's own, and those over all of its lines."""

from collections.abc import Iterator
from functools import cache, partial

import polars as pl

from loadbay.core import zones
from loadbay.core.documents import (
    HEADLESS,
    LINES_FIELD,
    OF_HEAD,
    PLACE,
    RECORD,
    RECORDS,
    STRAY,
    WAITS_FOR,
    nested,
    unnested,
)
from loadbay.core.message_columns import format_texts
from loadbay.core.problems import UNPLACED, with_members
from loadbay.core.records import FAULT, LINE, ORIGINAL
from loadbay.errors import SetupError
from loadbay.messages import row_problems
from loadbay.rules.expressions import Expression, Lines
from loadbay.rules.fields import FieldVerdict, Finding, first_problem, make_finding
from loadbay.rules.judging import Judging
from loadbay.rules.keys import joined_keys
from loadbay.rules.section import Section

_POSITION = "_position"
_MAX_PROBLEMS_PER_DOCUMENT = 200
_OWNER = pl.col("owner")


class LineRules:
    def __init__(self, head: Section) -> None:
        """Compiles the rules of the lines, and also those of the head, which may aggregate the lines."""
        assert head.feed.lines
        self._head, self._settings = head, head.feed.lines
        # The lines see the head's fields, but for these, which are computed from the lines.
        self.late = list[str]()
        for name, field in head.feed.fields.items():
            with head.setting(f"fields.{name}.value: "):
                if field.value and Expression.names_in(field.value) & {None, *self.late}:
                    self.late.append(name)
        if late_key := set(self.late) & set(head.feed.key):
            raise SetupError(
                f"{head.feed.file}: key: {min(late_key)} is computed from the lines, which the key groups."
            )
        self.early = [name for name in head.feed.fields if name not in self.late]
        head.compile(self.early)
        self.section = Section(head.feed.of_lines, head.known | {_POSITION: pl.Int64()}, head)
        self.section.compile(self.section.fields)
        self.section.compile_checks(self._settings.checks)
        head.compile(self.late, self.section.known)
        head.compile_checks(head.feed.checks, self.section.known)

    @property
    def are_checked(self) -> bool:
        """Tells whether a check of the head depends on the lines."""
        return any(each and (each.aggregates or set(self.late) & set(each.uses)) for _, each in self._head.checks)

    def apply(self, head: Judging) -> pl.Series:
        """Adds to the verdicts of documents whose `early` fields have been read. Returns their lines' values."""
        records, owners = unnested(head.records[RECORDS])
        records = records.with_columns(pl.lit(None, pl.String).alias(FAULT), owner=owners).filter(
            ~head.malformed.gather(owners)
        )
        if RECORD not in records.columns:
            records = records.with_columns(_rank().alias(RECORD))
        head.verdicts.append(self._unplaced(head))
        self._find_disagreements(head, records)
        read = [pl.col(ORIGINAL + column) for column in dict.fromkeys(self.section.columns_in(records).values())]
        is_object = pl.lit(head.origin.layout.nests)  # a line, even if blank
        records = records.filter(pl.any_horizontal(*(cell.str.contains(r"\S") for cell in read), is_object))
        # An added line lacks the cells that it was not given.
        records = records.with_columns(
            pl.when(pl.col(LINE).is_null()).then(cell.fill_null("")).otherwise(cell).name.keep() for cell in read
        )
        lines, owners, count = Judging(records, head.origin, head.tables), records["owner"], len(head.records)
        lines.inputs = {name: cache(partial(_gathered, head, name, owners)) for name in head.values}
        lines.inputs[_POSITION] = lambda: (records.select(_rank()).to_series(), lines.malformed)
        lines.local = {name: own.gather(owners) for name, own in head.local.items()}
        self.section.read(lines)
        head.local_lines = zones.of_lines(
            {n: own for n, own in lines.local.items() if n in lines.values}, owners, count
        )
        self.section.check(lines)
        lines.verdicts += self._repeats(lines, read)
        head.verdicts += [own := self._of_documents(lines, head), self._counts(head, owners)]
        head.inputs[LINES_FIELD] = lambda: (
            nested(self.section.for_function(pl.DataFrame(lines.values)), owners, count),
            own.in_error,
        )
        head.lines = Lines(lines.input, owners)
        self._head.read(head, self.late)
        return nested(pl.DataFrame([lines.values[name] for name in self.section.feed.delivered]), owners, count)

    def refuse_headless(self, head: Judging) -> None:
        """Marks lines without a head as errors. As a document of their own, they could replace the complete one."""
        if ORIGINAL + HEADLESS in head.records.columns:
            frame = head.records.select(broken=pl.col(ORIGINAL + HEADLESS).is_not_null())
            head.excuse(frame["broken"], set())
            finding = make_finding("head", "error", pl.col("broken"), row_problems.LINE_WITHOUT_HEAD)
            head.verdicts.append(first_problem(frame, [finding], None))

    def _unplaced(self, head: Judging) -> FieldVerdict:
        absent = {WAITS_FOR: pl.Int64, ORIGINAL + STRAY: pl.String}
        frame = head.records.select(
            FAULT, *(pl.col(n) if n in head.records.columns else pl.lit(None, t).alias(n) for n, t in absent.items())
        )
        frame = frame.with_columns(has_key=joined_keys(head.values, self._head.feed, self._head.feed.key).is_not_null())
        is_stray = pl.col(ORIGINAL + STRAY).is_not_null() & ~pl.col("has_key")
        is_orphan = is_stray & pl.col(FAULT).is_null()
        is_blocked = ~is_stray & pl.col(WAITS_FOR).is_not_null()
        blocked = row_problems.BESIDE_ORPHAN
        orphan = {"file_id": pl.lit(head.origin.file_id), "line": pl.col(WAITS_FOR)}
        findings = [
            make_finding(UNPLACED, "error", is_orphan, row_problems.ORPHAN_RECORD),
            make_finding(UNPLACED, "error", is_blocked, blocked, pl.lit(blocked.summary), **orphan),
        ]
        return first_problem(frame, findings, None)

    def _find_disagreements(self, head: Judging, records: pl.DataFrame) -> None:
        """Finds the records that give a head's field another value than the first. Another spelling does no harm."""
        for name, column in self._head.columns_in(head.records).items():
            if (cell := ORIGINAL + OF_HEAD + column) in records.columns:
                other = records.filter(pl.col(cell).str.contains(r"\S")).select("owner", LINE, text=cell)
                own = head.records[ORIGINAL + column].gather(other["owner"]).fill_null("")
                read = self._head.fields[name].value_of
                found = other.with_columns(own=own).filter(read(other["text"]).ne_missing(read(own)))
                every = pl.int_range(len(head.records), dtype=pl.UInt32, eager=True).to_frame("owner")
                frame = every.join(found.unique("owner", keep="first"), on="owner", how="left", maintain_order="left")
                finding = make_finding(
                    "head",
                    "error",
                    pl.col("text").is_not_null(),
                    row_problems.CONFLICTING_HEADS,
                    pl.lit(f"The records of this document disagree about {column}"),
                    column=column,
                    value=pl.col("own").str.head(60),
                    other_value=pl.col("text").str.head(60),
                    line=pl.col(LINE),
                )
                head.add(first_problem(frame, [finding], name), name)

    def _repeats(self, lines: Judging, cells: list[pl.Expr]) -> Iterator[FieldVerdict]:
        records, key = lines.records, self._settings.key
        if key:
            keys = records.select("owner", key=joined_keys(lines.values, self.section.feed, key))
            template = row_problems.REPEATED_LINE_KEY
            names = " and ".join(key)
            cause = format_texts(template, None, fields=names)
            is_again = pl.col("key").is_not_null() & ~pl.struct("owner", "key").is_first_distinct()
            keys = keys.with_columns(again=is_again)
            finding = make_finding(
                "lines.key", "error", pl.col("again"), template, cause, fields=names, key=pl.col("key")
            )
            yield first_problem(keys, [finding], key[0])
        elif ORIGINAL + PLACE in records.columns and cells:
            place = pl.col(ORIGINAL + PLACE).fill_null("1")
            again = records.select(
                again=place != place.first().over("owner", *(cell.str.strip_chars() for cell in cells))
            )
            finding = make_finding("repeated", "error", pl.col("again"), row_problems.REPEATED_LINE)
            yield first_problem(again, [finding], None)

    def _of_documents(self, lines: Judging, head: Judging) -> FieldVerdict:
        """Gives each document the problems of its lines."""
        count, line = len(head.records), pl.col(LINE)
        is_own_line = line.is_not_null() & (not (head.origin.layout.nests or head.origin.layout.lines_start))
        place = (
            pl.when(is_own_line).then("Line " + line.cast(pl.String)).otherwise("Position " + _rank().cast(pl.String))
        )
        problem, in_error = pl.repeat(None, count, dtype=pl.String, eager=True), pl.repeat(False, count, eager=True)
        if verdicts := [verdict for verdict in lines.verdicts if verdict.problem.count()]:
            located = lines.records.select("owner", LINE, RECORD, location=place + ": ")
            problem = problem.scatter(*_join_line_problems(located, verdicts).get_columns())
            in_error = in_error.scatter(lines.records["owner"].filter(lines.in_error()).unique(), True)
        return FieldVerdict(problem, in_error)

    def _counts(self, head: Judging, owners: pl.Series) -> FieldVerdict:
        runs, least, most, count = owners.rle().struct.unnest(), self._settings.min, self._settings.max, pl.col("count")
        counts = pl.zeros(len(head.records), pl.UInt32, eager=True).scatter(runs["value"], runs["len"])
        frame = pl.DataFrame({"count": counts, "whole": ~head.malformed})

        def finding(rule: str, broken: pl.Expr, tail: str) -> Finding:
            noun = pl.when(count != 1).then(pl.lit("lines")).otherwise(pl.lit("line"))
            cause = pl.lit(f"The document has … lines, expected {tail}")
            template = row_problems.WRONG_LINE_COUNT
            broken &= pl.col("whole")
            return make_finding(rule, "error", broken, template, cause, count=count, noun=noun, expected=tail)

        too_few = finding("lines.min", count < least, f"at least {least}")
        return first_problem(frame, [too_few, finding("lines.max", count > most, f"at most {most:,}")], None)


def _join_line_problems(lines: pl.DataFrame, verdicts: list[FieldVerdict]) -> pl.DataFrame:
    """Return each `owner` with the problems of its `lines`, errors first. `lines` has LINE, RECORD and `location`."""
    parts = []
    for verdict in verdicts:
        faulty = lines.with_row_index().with_columns(problem=verdict.problem, is_warning=~verdict.in_error)
        faulty = faulty.drop_nulls("problem")
        members = faulty.select("location", line=LINE, record=RECORD)
        parts.append(faulty.with_columns(problem=with_members(faulty["problem"], members)))
    problems = pl.concat(parts).sort("owner", "is_warning", "index", maintain_order=True)
    joined = pl.col("problem").head(_MAX_PROBLEMS_PER_DOCUMENT).str.join(",")
    return problems.group_by("owner", maintain_order=True).agg(joined)


def _rank() -> pl.Expr:
    """Numbers the records of each document from 1."""
    index = pl.int_range(pl.len())
    return index - pl.when(_OWNER.ne_missing(_OWNER.shift())).then(index).forward_fill() + 1


def _gathered(head: Judging, name: str, owners: pl.Series) -> tuple[pl.Series, pl.Series]:
    value, unusable = head.inputs[name]()
    return value.gather(owners), unusable.gather(owners)
