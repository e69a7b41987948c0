"""The commands that clear open rows."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import typer

from loadbay.cli import printing
from loadbay.cli.app import Feed, OfFeed, OfFile, OfKey, OfStatus, Why, app, opened
from loadbay.cli.flow import end_with
from loadbay.errors import UsageError
from loadbay.reports.listing import as_json
from loadbay.results import Change, count_open, format_counts

OneRow = Annotated[str, typer.Argument(metavar="ROW", help="A row id, such as 3:17.")]
Rows = Annotated[
    list[str] | None, typer.Argument(metavar="[ROW]...", help="Row ids. Default: the open rows that match the filters.")
]
OneFile = Annotated[str, typer.Argument(metavar="FILE", help="A file's id or name.")]
Reason = Annotated[str, typer.Option(help="Why you do this. It stays in the history.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]


def _tell(change: Change, dry_run: bool = False, *, if_none: str = "No row matches.") -> None:
    if dry_run:
        printing.details(change)
    total = sum(change.rows.values())
    verb = "would be" if dry_run else "is now" if total == 1 else "are now"
    if_none = "No row can be changed." if change.skipped else if_none
    printing.say(
        f"{total:,} {'row' if total == 1 else 'rows'} {verb}: {format_counts(change.rows)}" if total else if_none
    )
    for reason, count in change.skipped.items():
        named = [row.row for row in change.details if row.skipped == reason][:10]
        if count > len(named):
            named.append("...")
        printing.say(f"{count:,} left alone: {reason} ({', '.join(named)})")
    if change.reopened:
        printing.say(
            f"Rows that those had superseded {'would be' if dry_run else 'are now'}: {format_counts(change.reopened)}"
        )
    if change.freed:
        printing.say(
            f"The key of {change.freed:,} REJECTED {'row' if change.freed == 1 else 'rows'} "
            f"{'would be' if dry_run else 'is'} free. To queue them: loadbay retry --status REJECTED"
        )
    for note in change.notes:
        printing.say(note)
    if change.id:
        way_back = "It cannot be undone." if change.is_final else f"To take it back: loadbay undo {change.id}"
        printing.say(f"Change {change.id}. {way_back}")


def end(change: Change, dry_run: bool = False, detail: str = "") -> NoReturn:
    _tell(change, dry_run)
    if detail:
        printing.say(f"Still open: {detail}")
    raise typer.Exit(3 if count_open(change.rows) else 0)


def _end_of_one(change: Change, dry_run: bool) -> NoReturn:
    end(change, dry_run, "; ".join(filter(None, (each.error_detail for each in change.details))))


def _values(edits: list[str], command: str) -> dict[str, str]:
    if not edits or not all("=" in edit for edit in edits):
        raise UsageError(f"Give each new value as COLUMN=VALUE, such as: loadbay {command} Zip=01067")
    return dict(edit.split("=", 1) for edit in edits)


@app.command()
def fix(
    row: OneRow,
    edits: Annotated[list[str] | None, typer.Argument(metavar="[COLUMN=VALUE]...", help="The new values.")] = None,
    raw: Annotated[str | None, typer.Option(metavar="TEXT", help="The new text of a malformed record.")] = None,
    reason: Why = None,
    dry_run: DryRun = False,
    remember: Annotated[
        bool, typer.Option("--remember", help="Make the same fix in other open rows, and in later files.")
    ] = False,
) -> None:
    """Edit an open row, and check it again."""
    values = _values(edits or [], f"fix {row}") if edits or raw is None else {}
    with opened() as project:
        _end_of_one(project.fix(row, values, raw=raw, reason=reason, dry_run=dry_run, remember=remember), dry_run)


@app.command()
def add_line(
    row: OneRow,
    edits: Annotated[list[str], typer.Argument(metavar="COLUMN=VALUE...", help="The line's values.")],
    reason: Why = None,
    dry_run: DryRun = False,
) -> None:
    """Add a line to an open document, and check it again."""
    with opened() as project:
        _end_of_one(project.add_line(row, _values(edits, f"add-line {row}"), reason=reason, dry_run=dry_run), dry_run)


@app.command()
def remove_line(
    row: Annotated[str, typer.Argument(metavar="ROW", help="The id of the line's record, such as 3:19.")],
    number: Annotated[
        int | None, typer.Option(min=1, help="Remove the document's line with this number instead.")
    ] = None,
    reason: Why = None,
    dry_run: DryRun = False,
) -> None:
    """Remove a line from an open document, and check it again."""
    with opened() as project:
        _end_of_one(project.remove_line(row, number, reason=reason, dry_run=dry_run), dry_run)


@app.command()
def mend(
    column: Annotated[str, typer.Argument(help="The column to rewrite.")],
    how: Annotated[
        Literal["set", "pad", "date", "mark", "case", "copy"],
        typer.Argument(help="How to rewrite the column: set, pad, date, mark, case or copy."),
    ],
    value: Annotated[
        str,
        typer.Argument(
            help="The new value for set, a width for pad, a format for date, . or , for mark, "
            "upper, lower or title for case, or the column to copy from."
        ),
    ],
    rows: Rows = None,
    feed: OfFeed = None,
    file: OfFile = None,
    status: OfStatus = None,
    key: OfKey = None,
    reason: Why = None,
    dry_run: DryRun = False,
) -> None:
    """Rewrite one column of many open rows, and check them again."""
    filters: dict[str, Any] = {"feed": feed, "file": file, "status": status, "key": key, "reason": reason}
    with opened() as project:
        if how == "set":
            end(project.fix_all(column, value, rows or None, dry_run=dry_run, **filters), dry_run)
        end(project.mend(column, how, value, rows or None, dry_run=dry_run, **filters), dry_run)


@app.command()
def reopen(
    rows: Annotated[list[str], typer.Argument(metavar="ROW...", help="The ids of dismissed rows.")],
    reason: Why = None,
    dry_run: DryRun = False,
) -> None:
    """Check dismissed rows again. Those that pass become READY."""
    with opened() as project:
        end(project.reopen(rows, reason=reason, dry_run=dry_run), dry_run)


@app.command()
def retry(
    rows: Rows = None,
    feed: OfFeed = None,
    file: OfFile = None,
    status: OfStatus = None,
    key: OfKey = None,
    reason: Why = None,
    dry_run: DryRun = False,
) -> None:
    """Check open rows against today's rules. Those that pass become READY."""
    with opened() as project:
        end(
            project.retry(rows or None, feed=feed, file=file, status=status, key=key, reason=reason, dry_run=dry_run),
            dry_run,
        )


@app.command()
def dismiss(
    reason: Reason,
    rows: Rows = None,
    feed: OfFeed = None,
    file: OfFile = None,
    status: OfStatus = None,
    key: OfKey = None,
    release_key: Annotated[bool, typer.Option("--release-key", help="Let another row take the key.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Close rows without delivering them."""
    with opened() as project:
        filters: dict[str, Any] = {"feed": feed, "file": file, "status": status, "key": key}
        _tell(
            project.dismiss(rows or None, reason=reason, release_key=release_key, dry_run=dry_run, **filters), dry_run
        )


@app.command()
def accept(
    row: OneRow,
    reason: Reason,
    holder: Annotated[
        str | None,
        typer.Option(metavar="ROW", help="The row that will be replaced or corrected. Name it to confirm a warning."),
    ] = None,
) -> None:
    """Make a REJECTED row the holder of its key, or apply a record of a returned error file."""
    with opened() as project:
        project.accept(row, reason=reason, holder=holder, dry_run=True)
        if (history := project.history(row)).caution and not holder:
            raise UsageError(
                f"{history.caution}\nNothing was changed. If row {row} shall be delivered all the same, add: "
                f"--holder {history.holder}"
            )
        _end_of_one(project.accept(row, reason=reason, holder=holder), False)


@app.command()
def abandon(
    feed: Feed,
    reason: Reason,
    release_key: Annotated[
        bool, typer.Option("--release-key", help="Confirm that the target has none of these rows.")
    ] = False,
) -> None:
    """Give up the sends that the target never answered. The target may hold their rows."""
    with opened() as project:
        end(replace(project.abandon(feed, reason=reason, release_key=release_key), id=None))


@app.command()
def repeat(feed: Feed, reason: Reason) -> None:
    """Let delivery repeat the unanswered sends of a withdrawn file."""
    with opened() as project:
        project.repeat(feed, reason=reason)
    printing.say("The next delivery sends those rows again.")


@app.command()
def undo(
    change: Annotated[int, typer.Argument(help="The number of a change.")], reason: Why = None, dry_run: DryRun = False
) -> None:
    """Take back a change, in each row that has not been sent or changed since."""
    with opened() as project:
        _tell(project.undo(change, reason=reason, dry_run=dry_run), dry_run, if_none="No row changes.")


@app.command()
def history(
    row: OneRow, format: Annotated[Literal["table", "jsonl"], typer.Option(help="Print a table or jsonl.")] = "table"
) -> None:
    """Show a row's origin, its changes and its delivery."""
    with opened() as project:
        found = project.history(row)
    printing.say(as_json(found) if format == "jsonl" else "\n".join(printing.life_of(found)))


@app.command()
def reimport(file: OneFile, reason: Why = None) -> None:
    """Read a FAILED file again."""
    with opened() as project:
        end_with(project, project.reimport(file, reason=reason))


@app.command()
def withdraw(file: OneFile, reason: Reason, dry_run: DryRun = False) -> None:
    """Take back a wrong file. Dismisses its unsent rows, and lists those already delivered."""
    with opened() as project:
        change = project.withdraw(file, reason=reason, dry_run=dry_run)
        _tell(
            change, dry_run, if_none=f"The file {'would be' if dry_run else 'is'} withdrawn. It has no row to dismiss."
        )
        for number, row in enumerate(project.rows(file=file, status="COMPLETED")):
            if not number:
                printing.say("Already delivered, and still in the target:")
            printing.say(f"  {row.id} {'the delete of ' if row.deletes else ''}{row.key or ''}")


@app.command()
def adopt(
    feed: Feed,
    file: Annotated[Path, typer.Argument(help="A file of rows that the target has. The key's columns are enough.")],
    reason: Why = None,
) -> None:
    """Register the keys of rows that the target already holds. Sends nothing."""
    with opened() as project:
        end_with(project, project.adopt(feed, file, reason=reason))
