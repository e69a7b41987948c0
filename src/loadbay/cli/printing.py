"""Standard output: results as a table, as JSON lines or as CSV."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from itertools import islice
from typing import TypeVar

from loadbay.cli.terminal import complain, printable
from loadbay.errors import UsageError
from loadbay.reports.listing import as_csv, as_json, format_amount, format_lasting
from loadbay.results import (
    Approval,
    Balance,
    Change,
    ChangeLine,
    Difference,
    FeedStatus,
    File,
    History,
    Problem,
    ProblemCount,
    Quality,
    Remembered,
    Report,
    Row,
    RowChange,
    Total,
    count_open,
    counted,
    format_counts,
)

T = TypeVar("T", Row, File, FeedStatus, Remembered, Difference, Total, ChangeLine, Quality, Approval)
Columns = Mapping[str, Callable[[T], object]]

_ROWS_IN_A_TABLE = 200
_COMMONEST = 3
_NUMBERS = ("Count", "Amount", "Without amount")
_COLOURS = {"COMPLETED": "green", "SUCCESS": "green", "ERROR": "red", "FAILED": "red", "REJECTED": "yellow"}


def _values(row: Row) -> str:
    if row.deletes:
        return f"deletes {row.key}"
    shown = {name: len(value) if isinstance(value, list) else value for name, value in row.entity.items()}
    return row.raw or ", ".join(f"{name}={'' if value is None else value}" for name, value in shown.items())


def _problem(problem: Problem) -> str:
    detail = f" ({problem.detail})" if problem.detail and problem.detail not in problem.message else ""
    return ("Warning: " if problem.severity == "warning" else "") + problem.message + detail


def _remarks(row: Row) -> str:
    said = [f"by {row.superseded_by}"] if row.superseded_by else []
    said += [f"assigned to {row.assignee}"] if row.assignee else []
    said += [] if row.answer is None else [f"answer {as_json(row.answer)}"]
    return "; ".join(dict.fromkeys([*said, *map(_problem, row.problems)]))


def _state(feed: FeedStatus) -> str:
    is_blocked = feed.in_doubt and (feed.trouble or feed.paused)
    said = [
        feed.paused and "paused",
        feed.trouble,
        is_blocked and f"The target may hold {feed.in_doubt:,} of the READY rows; see `loadbay abandon`.",
        feed.at_gate and f"{counted(feed.at_gate, 'file')} at the gate",
        feed.missed and f"late: a file was due at {feed.missed.astimezone():%Y-%m-%d %H:%M}",
        feed.overdue and f"{counted(feed.overdue, 'row')} overdue",
    ]
    return "\n".join(map(str, filter(None, said))) or "ok"


ROW: Columns[Row] = {"Row": lambda r: r.id, "Status": lambda r: r.status, "Values": _values, "Problems": _remarks}
FILE: Columns[File] = {
    "Id": lambda f: f.id,
    "Feed": lambda f: f.feed,
    "File": lambda f: f.name,
    "Arrived": lambda f: f"{f.arrived_at.astimezone():%Y-%m-%d %H:%M}",
    "Status": lambda f: f.status + ("\nwithdrawn" if f.withdrawn else "") + ("\nat the gate" if f.gate else ""),
    "Rows": lambda f: "\n".join(filter(None, [format_counts(f.rows) if f.rows else "", f.reason, f.gate])) or "none",
}
FEED: Columns[FeedStatus] = {
    "Feed": lambda f: f.feed,
    "Files": lambda f: format_counts(f.files) if f.files else "none",
    "Rows": lambda f: format_counts(f.rows) if f.rows else "none",
    "State": _state,
}


REMEMBERED: Columns[Remembered] = {
    "Id": lambda r: r.id,
    "Column": lambda r: r.column,
    "Old": lambda r: r.old,
    "New": lambda r: r.new,
    "Author": lambda r: r.author,
    "Uses": lambda r: f"{r.uses:,}",
}
DIFFERENCE: Columns[Difference] = {
    "Row": lambda d: d.row,
    "Key": lambda d: d.key or "",
    "Status": lambda d: d.status,
    "Would be": lambda d: (
        f"in error: {d.error_detail}" if not d.valid else "valid with other values" if d.was_valid else "valid"
    ),
    "Values": lambda d: "\n".join(f"{name}: {as_json(old)} -> {as_json(new)}" for name, (old, new) in d.values.items()),
}
QUALITY: Columns[Quality] = {
    "Feed": lambda q: q.feed,
    "Files": lambda q: f"{q.files:,} ({q.failed_files:,} failed, {q.late_files:,} late)",
    "Rows": lambda q: f"{q.rows:,}",
    "Right first time": lambda q: f"{1000 * q.right_first_time // q.rows / 10}%" if q.rows else "",
    "Median to clear": lambda q: "" if (time := q.median_seconds_to_clear) is None else format_lasting(time),
    "Commonest causes": lambda q: "\n".join(f"{cause.rows:,} × {cause.cause}" for cause in q.causes),
}
CHANGE: Columns[ChangeLine] = {
    "Id": lambda c: c.change,
    "When": lambda c: f"{c.at.astimezone():%Y-%m-%d %H:%M}",
    "Who": lambda c: c.author,
    "What": lambda c: c.action,
    "Of": lambda c: " ".join(filter(None, [c.feed, c.row or c.file, c.key])),
    "Edit": lambda c: f"{c.column}: {as_json(c.old)} -> {as_json(c.new)}" if c.column else "",
    "Status": lambda c: c.status or "",
    "Reason": lambda c: c.reason or "",
    "Approved by": lambda c: c.approved_by or "",
}


@contextmanager
def _while_read() -> Iterator[None]:
    """Ends the output quietly when its reader has gone, as after `| head`, and with a message for any other fault."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise UsageError(f"The output cannot be written: {error.strerror}. Send it elsewhere.") from None


def verbatim(text: str | Iterable[str]) -> None:
    with _while_read():
        sys.stdout.writelines([text] if isinstance(text, str) else text)


def say(text: object) -> None:
    with _while_read():
        print(printable(text))


def table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def column(name: str) -> Column:
        if name in _NUMBERS:
            return Column(name, justify="right", overflow="fold")
        return Column(name, overflow="fold", no_wrap=name in ("Row", "Id", "Status"))

    shown = Table(*map(column, columns), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        shown.add_row(*(Text(printable(cell), _COLOURS.get(str(cell), "")) for cell in row))
    with _while_read():
        Console(width=None if sys.stdout.isatty() else 200).print(shown)


def listing(items: Iterable[T], columns: Columns[T], format: str, kind: type[T]) -> None:
    items = iter(items)
    with _while_read():
        if format == "jsonl":
            sys.stdout.writelines(as_json(item) + "\n" for item in items)
        elif format == "csv":
            sys.stdout.writelines(as_csv(items, kind))
        elif first := list(islice(items, _ROWS_IN_A_TABLE if kind in (Row, Difference, ChangeLine) else None)):
            table(columns, ([cell(item) for cell in columns.values()] for item in first))
            if next(items, None):
                complain(f"These are the first {len(first)} rows. Narrow them down, or use --format csv or jsonl.")
        else:
            complain("Nothing matches.")


def balances(found: list[Balance]) -> None:
    """Prints each balance: what came in, the corrections, and the amounts by status that those two add up to."""

    def lines(balance: Balance) -> Iterator[tuple[object, ...]]:
        yield balance.feed, balance.currency or "", "came in", "", format_amount(balance.came_in), ""
        if Decimal(balance.corrections):
            yield "", "", "corrections", "", format_amount(balance.corrections, signed=True), ""
        for total in balance.totals:
            yield "", "", total.status, f"{total.rows:,}", format_amount(total.amount), total.without_amount or ""

    table(["Feed", "Currency", "Status", *_NUMBERS], (line for balance in found for line in lines(balance)))


def details(change: Change) -> None:
    """Shows a change row by row."""

    def edits(row: RowChange) -> str:
        return "\n".join(f"{name}: {as_json(old)} -> {as_json(new)}" for name, (old, new) in row.edits.items())

    rows = [row for row in change.details if not row.skipped][:_ROWS_IN_A_TABLE]
    rows += [row for row in change.details if row.skipped][:_ROWS_IN_A_TABLE]
    if rows:
        remarks = {row.row: f"left alone: {row.skipped}" if row.skipped else row.error_detail for row in rows}
        table(
            ["Row", "Was", "Edits", "Status", "Remarks"],
            ((r.row, r.was, edits(r), r.status, remarks[r.row]) for r in rows),
        )
    if change.columns:
        say(f"Cells by column: {format_counts(change.columns)}")


def approval(change: Change) -> None:
    """Shows what the approval of a file covers: its rows, its amounts, and every edit."""
    if edits := [(row, *edit) for row in change.details for edit in row.edits.items()]:
        lines = (
            (r.row, r.status, name, as_json(old), as_json(new), ", ".join(r.editors)) for r, name, (old, new) in edits
        )
        table(["Row", "Status", "Column", "Came as", "Is now", "Edited by"], lines)
    say(f"Rows: {format_counts(change.rows)}")
    for total in change.totals:
        say(f"{total.status}: {format_amount(total.amount)} {total.currency or ''}".strip())
    say("\n".join(change.notes))


def about(file: File, problems: list[ProblemCount]) -> Iterator[str]:
    """Yields the lines that describe one file after a run."""
    fate = ", and withdrawn" if file.withdrawn else ", but waits at the gate" if file.gate else ""
    yield f"{file.feed}: {file.name} (file {file.id}) is {file.status}{fate}"
    if file.records or not file.reason:
        warned = f"; {file.warnings:,} with warnings" if file.warnings else ""
        lines = "" if file.lines is None else f" with {counted(file.lines, 'line')}"
        lacked = file.missing
        read = f"{file.records - lacked:,} read{lines}" + (f", and {counted(lacked, 'key')} missing" if lacked else "")
        yield f"  {read}{': ' + format_counts(file.rows) if file.rows else ''}{warned}"
    if file.snapshot or file.deletes:
        yield f"  {file.snapshot or 'Deletes among them: ' + format(file.deletes, ',')}"
    if file.unchanged:
        yield f"  {file.unchanged:,} needed no send"
    named = _COMMONEST + (len(problems) == _COMMONEST + 1)
    yield from (f"  {problem.rows:,} × {problem.cause}" for problem in problems[:named])
    if others := sum(problem.rows for problem in problems[named:]):
        yield f"  {others:,} with other problems"
    if file.skipped_lines:
        yield f"  {file.skipped_lines:,} skipped as no data: {'; '.join(file.skipped[:_COMMONEST])}"
    advice = f" To let it through: loadbay approve {file.id} --reason TEXT" if file.needs_approval else ""
    notes = (
        file.same_as and f"the same bytes as file {file.same_as}",
        file.reason,
        file.uploaded_by and f"handed in by {file.uploaded_by}",
        file.part_of and f"corrects the rows of file {file.part_of}",
        file.gate and f"At the gate, so nothing of it is delivered. {file.gate}{advice}",
    )
    places = (file.moved_to and f"moved to {file.moved_to}", file.error_file and f"error file {file.error_file}")
    yield from (f"  {note}" for note in (*notes, *places) if note)


def summary(report: Report, problems: Callable[[File], list[ProblemCount]]) -> None:
    for file in report.files:
        say("\n".join(about(file, problems(file) if count_open(file.rows) else [])))
    if not (report.files or report.troubles):
        say("Nothing to do.")
    troubles(report)


def troubles(report: Report) -> None:
    for trouble in report.troubles:
        complain(f"{trouble.feed}: {trouble.message}", trouble.feed)


def life_of(history: History) -> Iterator[str]:
    row, file, clock = history.row, history.file, "%Y-%m-%d %H:%M:%S %Z"
    from loadbay.core.documents import taken_apart  # it brings Polars, which `--help` does without

    yield f"Row {row.id} is {row.status}{': ' + _remarks(row) if _remarks(row) else ''}"
    yield f"File     {file.name} of {file.feed}, line {row.line}, SHA-256 {file.sha256}"
    yield f"Rules    version {history.rules}"
    if row.deletes:
        yield f"Deletes  {row.key}"
    yield f"Original {row.raw or as_json(taken_apart(row.original)[0] if row.lines else row.original)}"
    for line in row.lines or ():
        where = "removed" if line.removed else f"{file.id}:{line.line}" if line.line else "added"
        yield f"  lines.{line.number} ({where}) {as_json(line.cells)}"
    moments = [(file.arrived_at, "arrived")]
    for event in history.events:
        reason = f" ({event.reason})" if event.reason else ""
        edits = "".join(f"\n    {name}: {as_json(old)} -> {as_json(new)}" for name, (old, new) in event.edits.items())
        what = f"{event.action} by {event.author}{reason}, then {event.status}"
        noted = f"{event.action} by {event.author}: {event.reason}"
        moments.append((event.at, f"change {event.change}: {what}{edits}" if event.change else noted))
    if history.delivered_at:
        answer = "" if row.answer is None else f", answer {as_json(row.answer)}"
        moments.append((history.delivered_at, f"delivered{answer}"))
    yield from (f"{at.astimezone():{clock}}  {what}" for at, what in sorted(moments, key=lambda moment: moment[0]))
