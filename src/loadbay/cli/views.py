"""The commands that tell what the stage holds."""

from typing import Annotated, Any

import typer

from loadbay.cli import printing
from loadbay.cli.app import Feed, Feeds, Format, OfFeed, OfFile, OfKey, OfStatus, Why, app, opened
from loadbay.cli.terminal import complain
from loadbay.errors import UsageError
from loadbay.results import Difference, FeedStatus, File, Remembered, Row, gravest


@app.command()
def status(
    feeds: Feeds = None,
    feed: OfFeed = None,
    file: OfFile = None,
    status: OfStatus = None,
    key: OfKey = None,
    format: Format = "table",
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 3 while anything is open, and with 2 or 4 for a trouble.")
    ] = False,
) -> None:
    """Show each feed's counts, and what blocks it."""
    with opened() as project:
        found = project.status(*(feeds or ()), *([feed] if feed else ()), file=file, status=status, key=key)
        printing.listing(found, printing.FEED, format, FeedStatus)
    raise typer.Exit(gravest(each.exit_status for each in found) if check else 0)


@app.command()
def files(
    feed: OfFeed = None, file: OfFile = None, status: OfStatus = None, key: OfKey = None, format: Format = "table"
) -> None:
    """List files in order of arrival."""
    with opened() as project:
        printing.listing(project.files(feed=feed, file=file, status=status, key=key), printing.FILE, format, File)


@app.command()
def rows(
    feed: OfFeed = None,
    file: OfFile = None,
    status: OfStatus = None,
    key: OfKey = None,
    format: Format = "table",
    deletes: Annotated[bool, typer.Option("--deletes", help="Only the rows that delete.")] = False,
    assignee: Annotated[str | None, typer.Option(metavar="USER", help="Only the rows assigned to this user.")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only the rows of files older than this, such as 2d.")
    ] = None,
) -> None:
    """List rows in file and line order."""
    with opened() as project:
        filters: dict[str, Any] = {"feed": feed, "file": file, "status": status, "key": key, "deletes": deletes}
        filters |= {"assignee": assignee, "older_than": older_than}
        if format == "table":
            printing.listing(project.rows(**filters), printing.ROW, format, Row)
        else:
            printing.verbatim(project.export(format, **filters))


@app.command()
def verify(
    feeds: Annotated[
        list[str] | None, typer.Argument(metavar="[FEED]...", help="The feeds that --target compares. Default: all.")
    ] = None,
    target: Annotated[
        bool, typer.Option("--target", help="Also compare the delivered rows with what the target's table holds.")
    ] = False,
) -> None:
    """Recount the stage and check its invariants."""
    if feeds and not target:
        raise UsageError("The stage is always verified as a whole. Feeds are named only with --target.")
    with opened() as project:
        faults, files = project.verify(), project.files()
        rows = sum(file.records for file in files)
        printing.say("\n".join(faults) or f"All adds up: {rows:,} rows in {len(files):,} files.")
        is_faulty = bool(faults)
        for finding in project.verify_target(*(feeds or ())) if target else ():
            printing.say(f"{finding.feed}: {finding.message}")
            is_faulty |= finding.is_fault
    raise typer.Exit(5 if is_faulty else 0)


@app.command()
def remembered(
    feed: Feed,
    forget: Annotated[int | None, typer.Option(metavar="ID", help="Forget the fix with this id.")] = None,
    reason: Why = None,
    format: Format = "table",
) -> None:
    """List a feed's remembered fixes, with how often each was used."""
    with opened() as project:
        if forget is None:
            return printing.listing(project.remembered(feed), printing.REMEMBERED, format, Remembered)
        project.forget(feed, forget, reason=reason)
    return printing.say(f"Fix {forget} is forgotten. The rows that it has mended stay so.")


@app.command()
def replay(
    feed: Feed,
    since: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only files that came within this time, such as 30d.")
    ] = None,
    format: Format = "table",
) -> None:
    """Show the staged rows that today's rules would judge otherwise. Changes nothing."""
    with opened() as project:
        found = project.replay(feed, since=since)
    if found.different or format != "table":
        printing.listing(found.differences, printing.DIFFERENCE, format, Difference)
    purged = f" {found.purged:,} more are purged, and could not be tried." if found.purged else ""
    (printing.say if format == "table" else complain)(
        f"{found.different:,} of {found.replayed:,} rows would get another verdict or other values.{purged}"
    )
