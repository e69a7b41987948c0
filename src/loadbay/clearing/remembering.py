"""Remembered fixes, each of which replaces one value of a feed's column. They mend only a field that is in error."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

import polars as pl

from loadbay.clearing import actions
from loadbay.clearing.changeset import PAGE, Clearing, Work
from loadbay.clearing.naming import Columns
from loadbay.clearing.revalidate import Draft, NewCells, draft, require_storable, unedited
from loadbay.clearing.step import Step
from loadbay.core.documents import OF_LINES, RECORDS, cell_name, nested, record_of, unnested
from loadbay.core.problems import APPROVAL, FAULT_OF_STAGED, TARGET, load_problems
from loadbay.core.records import LINE, ORIGINAL, RAW, VALID, RowId, StagedRow, cells_of
from loadbay.errors import UsageError, suggest
from loadbay.job import Job
from loadbay.results import Problem, Remembered, RowStatus
from loadbay.rules import Origin, Rules
from loadbay.rules.expressions import Expression
from loadbay.rules.occurrences import Counting
from loadbay.settings import Feed, fold
from loadbay.settings.fields import Check
from loadbay.stage import RowFilter, Session, Stage, StagedFile, Transaction, pages_of

ACTION = "remembered fix"
_LONGEST = 500
_MOST_ROUNDS = 3  # a mended field can bring another's problem to light


def column_for(name: str, feed: Feed) -> str:
    """Gives the feed's own spelling of a column whose fixes can be remembered."""
    flat, found = feed.flat, list[str]()
    name = OF_LINES + place[1] if (place := record_of(name)) else name
    for field, spellings in flat.spellings.items():
        names = {fold(each.removeprefix(OF_LINES)) for each in (field, *spellings)}
        names |= {fold(OF_LINES) + each for each in names if field.startswith(OF_LINES)}
        if fold(name) in names:
            found.append(field)
    if not found:
        raise UsageError(
            f'The feed {feed.name} reads no column "{name}". {suggest(name, (s[0] for s in flat.spellings.values()))}'
        )
    column = flat.spellings[found[0]][0]
    if set(flat.columns_of([column])) & set[str]().union(*map(feed.inputs_of, feed.key)):
        raise UsageError(f"{column} is part of the key, so no fix of it can be remembered. Use the field's `map`.")
    return column


def checked(feed: Feed, column: str, old: str, new: str) -> tuple[str, str, str]:
    old, new = old.strip(), new.strip()
    if not (old and new) or old == new or max(len(old), len(new)) > _LONGEST:
        raise UsageError(
            f"Only a fix from one value to another can be remembered: neither empty, and of up to {_LONGEST} "
            "characters."
        )
    require_storable(old + new, feed)
    return column_for(column, feed), old, new


def _still_wrong(message: str) -> UsageError:
    return UsageError(f"The new value is still wrong: {message}. Nothing was changed or remembered.")


def require_right(rules: Rules, fixes: list[tuple[str, str, str]]) -> None:
    """Refuses a fix whose new value breaks a rule of its own field."""
    for column in dict.fromkeys(column for column, _, _ in fixes):
        texts = pl.Series([new for own, _, new in fixes if own == column])
        for name in rules.feed.flat.columns_of([column]):
            if error := rules.first_error_in(name, texts):
                raise _still_wrong(error)


def _faulty_cells(feed: Feed, columns: Columns, problems: str | None) -> Iterator[tuple[str, str, Problem]]:
    """Yields the field, the cell and the error wherever one cell alone is at fault.

    A check over several fields may be shown at one of them, but the same value can be right in another row.
    """
    for problem in (problem for problem in load_problems(problems) if problem.severity == "error"):
        own = feed.of_lines if problem.record else feed
        checks = (check for check in own.checks if check.name == problem.rule)
        if (
            problem.field in own.spellings
            and problem.rule not in (TARGET, APPROVAL)
            and all(map(_is_of_one_field, checks))
        ):
            column = columns.find(problem.field or "", lines_first=bool(problem.record))[0]
            name = cell_name(problem.record, column) if problem.record else column
            yield (OF_LINES if problem.record else "") + (problem.field or ""), name, problem


def _is_of_one_field(check: Check) -> bool:
    return bool(check.expect) and _names_in(check.expect) == {check.field}


_names_in = cache(Expression.names_in)


def require_mended(rules: Rules, file: StagedFile, row: StagedRow, cells: dict[str, str]) -> None:
    """Refuses to remember these edits unless each cell was wrong by itself as it came, and is right with them."""

    def faults(edits: dict[str, str]) -> dict[str, Problem]:
        made = draft(rules, {file.id: file}, [as_it_came], (lambda *_: [edits]) if edits else unedited)[as_it_came]
        problems = made.verdict.problems if isinstance(made, Draft) else None
        return {name: problem for _, name, problem in _faulty_cells(rules.feed, Columns(rules.feed, file), problems)}

    as_it_came = row._replace(edits=None)
    if right := set(cells) - set(faults({})):
        raise UsageError(
            f"{min(right)} is not wrong by itself in row {row.id}, so the same value may be right in another row. "
            "Nothing was changed. Fix the row without remembering it."
        )
    for name, problem in faults(cells).items():
        if name in cells:
            raise _still_wrong(problem.message)


class Mending:
    def __init__(self, feed: Feed, fixes: Iterable[Remembered]) -> None:
        self._feed, self._by_field = feed, dict[str, dict[str, Remembered]]()
        fields_of = cache(lambda column: feed.flat.columns_of([column]))
        for fix in fixes:
            for field in fields_of(fix.column):
                self._by_field.setdefault(field, {})[fix.old] = fix

    def _found(self, columns: Columns, row: StagedRow) -> dict[str, Remembered]:
        """Gives the fix for each of the row's cells that has one, and whose field is in error."""
        found, cells = {}, cells_of(row)
        for field, name, _ in _faulty_cells(self._feed, columns, row.problems):
            if fix := self._by_field.get(field, {}).get((cells.get(name) or "").strip()):
                found[name] = fix
        return found

    def matching(self, stage: Stage | Session, filter: RowFilter) -> Iterator[list[StagedRow]]:
        for page in pages_of(stage, filter, PAGE) if self._by_field else ():
            with stage.read() as tx:
                naming = self._naming(tx, page)
            if found := [row for row in page if self._found(naming[row.file_id], row)]:
                yield found

    def _naming(self, tx: Transaction, rows: list[StagedRow]) -> dict[int, Columns]:
        return {id: Columns(self._feed, file) for id, file in tx.files.by_id(row.file_id for row in rows).items()}

    def work(self, importing: int | None = None) -> Work:
        def edit(feed: Feed, file: StagedFile, rows: list[StagedRow]) -> list[NewCells]:
            found = map(partial(self._found, Columns(feed, file)), rows)
            return [{name: fix.new for name, fix in fixes.items()} or "no remembered fix applies" for fixes in found]

        fixing = actions.fixing(edit)

        def apply(step: Step, rows: list[StagedRow]) -> None:
            naming = self._naming(step.tx, rows)
            used = {row.id: {fix.id: fix for fix in self._found(naming[row.file_id], row).values()} for row in rows}
            for id, fixes in used.items():
                step.reasons[id] = "; ".join(f"Remembered fix {fix.id} by {fix.author}" for fix in fixes.values())
                step.people.editors[id] = [fix.author for fix in fixes.values()]
            step.importing = importing
            fixing.apply(step, rows)
            step.tx.remembered.count_uses(Counter(fix for id in used if id not in step.skipped for fix in used[id]))

        return Work(apply, fixing.edit)

    def count_invalid(self, rules: Rules, batch: pl.DataFrame, origin: Origin) -> int:
        """Counts a batch's rows that stay invalid with all fixes, for the limits on errors."""
        if not (count := len(batch) - int(batch[VALID].sum())) or not self._by_field:
            return count
        invalid = batch.filter(~pl.col(VALID))

        def mended(cells: pl.DataFrame, feed: Feed, prefix: str) -> pl.DataFrame:
            read = feed.columns_of([name.removeprefix(ORIGINAL) for name in cells.columns if name.startswith(ORIGINAL)])
            new = {
                ORIGINAL + c: {old: fix.new for old, fix in self._by_field.get(prefix + f, {}).items()}
                for f, c in read.items()
            }
            return cells.with_columns(
                pl.col(name).str.strip_chars().replace(texts) for name, texts in new.items() if texts
            )

        records = mended(invalid.select(LINE, RAW, FAULT_OF_STAGED, f"^{ORIGINAL}(?s:.*)$"), self._feed, "")
        if self._feed.lines:
            lines, owners = unnested(invalid[RECORDS])
            lines = mended(lines, self._feed.of_lines, OF_LINES)
            records = records.with_columns(nested(lines, owners, len(records)).alias(RECORDS))
        return int((~rules.apply(records, replace(origin, numbering=Counting()))[VALID]).sum())


def mend_arrival(job: Job, file: StagedFile, real: Session | None, only: Collection[RowId] | None = None) -> None:
    """Mends a file's rows, or `only` some of them, as soon as they have come. It can be repeated."""
    with (real or job.session).read() as tx:
        mending = Mending(job.feed, tx.remembered.of_feed(file.feed))
    clearing = Clearing.by_itself(job, ACTION, None)
    for _ in range(_MOST_ROUNDS):
        pages = 0
        for page in mending.matching(job.session, RowFilter([file.feed], file.id, (RowStatus.ERROR,))):
            job.raise_if_stopped()
            if page := [row for row in page if only is None or row.id in only]:
                clearing.change_page(file.feed, page, mending.work(file.id))
                pages += 1
        if not pages:
            return
