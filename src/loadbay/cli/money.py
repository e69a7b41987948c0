"""The commands for approvals, totals and the list of changes."""

from typing import Annotated

import typer

from loadbay.cli import printing
from loadbay.cli.app import Feeds, Format, OfFeed, app, opened
from loadbay.cli.corrections import DryRun, end
from loadbay.reports.listing import as_json
from loadbay.results import Approval, ChangeLine, Total

Since = Annotated[str | None, typer.Option("--from", metavar="DATE", help="The first day, such as 2026-12-01, in UTC.")]
Until = Annotated[str | None, typer.Option("--to", metavar="DATE", help="The last day, which is included.")]


@app.command()
def approve(
    what: Annotated[list[str], typer.Argument(metavar="FILE|ROW...", help="A file's id or name, or row ids.")],
    reason: Annotated[
        str | None, typer.Option(help="Why you approve. It stays in the history, and is required for a file.")
    ] = None,
    dry_run: DryRun = False,
    usual: Annotated[
        bool, typer.Option("--usual", help="It is usual for this feed that a snapshot lacks the last keys.")
    ] = False,
) -> None:
    """Approve a file, or rows that wait for approval."""
    from loadbay.core.records import RowId

    with opened() as project:
        if what[1:] or RowId.is_one(what[0]):
            end(project.approve_rows(what, reason=reason, dry_run=dry_run), dry_run)
        change = project.approve(what[0], reason=reason, dry_run=dry_run, usual=usual)
        printing.approval(change)
        for skip_reason, row_count in change.skipped.items():
            printing.say(f"{row_count:,} left alone: {skip_reason}")
        is_waiting = project.file(what[0]).gate or change.skipped or change.awaiting
        raise typer.Exit(3 if is_waiting and not dry_run else 0)


def _format_edits(approval: Approval) -> str:
    return "\n".join(f"{name}: {as_json(old)} -> {as_json(new)}" for name, (old, new) in approval.edits.items())


_APPROVAL_COLUMNS: printing.Columns[Approval] = {
    "Row": lambda approval: approval.row.id,
    "Values": lambda approval: printing.ROW["Values"](approval.row),
    "Edits": _format_edits,
    "By": lambda approval: ", ".join(approval.editors),
    "Why it waits": lambda approval: approval.row.error_detail,
}


@app.command("approvals")
def list_approvals(feed: OfFeed = None, format: Format = "table") -> None:
    """List the first 1,000 rows that wait for approval."""
    with opened() as project:
        printing.listing(project.approvals(feed=feed), _APPROVAL_COLUMNS, format, Approval)


@app.command()
def totals(feeds: Feeds = None, since: Since = None, until: Until = None, format: Format = "table") -> None:
    """Add up the amounts by feed, currency and status."""
    with opened() as project:
        balances = project.balances(*(feeds or ()), since=since, until=until)
    if format == "table" and balances:
        return printing.balances(balances)
    return printing.listing((total for balance in balances for total in balance.totals), {}, format, Total)


@app.command()
def changes(
    feed: OfFeed = None,
    column: Annotated[
        str | None, typer.Option(help="Only edits of this column or field, with uploads, accepts and approvals.")
    ] = None,
    author: Annotated[str | None, typer.Option(help="Only this person's changes.")] = None,
    since: Since = None,
    until: Until = None,
    format: Format = "table",
) -> None:
    """List who changed what, with old and new values."""
    with opened() as project:
        found = project.changes(feed=feed, column=column, author=author, since=since, until=until)
        printing.listing(found, printing.CHANGE, format, ChangeLine)
