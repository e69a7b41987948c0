"""The commands that move rows."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

from loadbay.cli import printing
from loadbay.cli.app import Feed, Feeds, Format, Why, app, opened, stopping_cleanly
from loadbay.cli.terminal import complain
from loadbay.errors import UsageError
from loadbay.results import File, FileStatus, Report, Row

if TYPE_CHECKING:
    from loadbay.project import Project

_KEYS_SHOWN = 50

Watch = Annotated[bool, typer.Option("--watch", help="Keep going until Ctrl-C or SIGTERM.")]
Outcome = Annotated[Literal["text", "jsonl"], typer.Option(help="Print text, or jsonl with one line for each file.")]


def end_with(project: "Project", report: Report) -> NoReturn:
    printing.summary(report, lambda file: project.problems(file=file.id))
    raise typer.Exit(report.exit_status)


def _process(method: str, feeds: list[str] | None, watch: bool, format: str) -> None:
    if watch and format != "text":
        raise UsageError("--watch gives no result to print. For its log as JSON, use: loadbay --log-format json")
    with opened() as project, stopping_cleanly(project) as signals:
        report = getattr(project, method)(*(feeds or ()), watch=watch)
    if signals and not watch:
        complain("Stopped. Nothing is lost: the next run goes on from here.")
        raise typer.Exit(128 + signals[0])
    if format == "jsonl":
        printing.listing(report.files, printing.FILE, format, File)
        printing.troubles(report)
        raise typer.Exit(report.exit_status)
    if not watch:
        with project:
            end_with(project, report)


@app.command()
def check(
    feed: Feed,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A file to try.")] = None,
    connect: Annotated[bool, typer.Option("--connect", help="Try the source, and the target's columns.")] = False,
    format: Format = "table",
) -> None:
    """Show a file's rows as they would be staged. Changes nothing."""
    from loadbay.runtime.runner import needs_a_person  # it brings Polars, which `--help` does without

    with opened() as project:
        if not (file or connect):
            raise UsageError(f"Name a file to try, or use: loadbay check {feed} --connect")
        for line in project.check_connections(feed) if connect else ():
            (complain if file else printing.say)(line)
        preview = project.check(feed, file) if file else None
    if preview:
        if preview.file.status != FileStatus.FAILED:
            printing.listing(preview.rows, printing.ROW, format, Row)
        about = printing.about(replace(preview.file, needs_approval=False), preview.problems)
        if keys := preview.deleted_keys:
            more = ", and more: see --format csv" if preview.file.deletes > _KEYS_SHOWN else ""
            about = chain(about, [f"  It would delete: {', '.join(keys[:_KEYS_SHOWN])}{more}"])
        complain("\n".join(about).replace(") is ", ") would be ", 1), feed)
        raise typer.Exit(3 if needs_a_person(preview.file) or preview.problems else 0)


@app.command()
def test(
    feeds: Feeds = None,
    update: Annotated[bool, typer.Option("--update", help="Save today's results as the expected ones.")] = False,
) -> None:
    """Compare the files in samples/FEED/ with the rows that are expected of them."""
    with opened() as project:
        results = project.test(*(feeds or ()), update=update)
    for result in results:
        verdict = "differs" if result.differences else "updated" if result.updated else "as expected"
        printing.say("\n  ".join([f"{result.feed}: {result.sample}: {verdict}", *result.differences]))
    raise typer.Exit(5 if any(result.differences for result in results) else 0)


@app.command()
def run(feeds: Feeds = None, watch: Watch = False, format: Outcome = "text") -> None:
    """Import and deliver."""
    _process("run", feeds, watch, format)


@app.command("import")
def import_files(feeds: Feeds = None, watch: Watch = False, format: Outcome = "text") -> None:
    """Take the files that have arrived, and stage their rows."""
    _process("import_files", feeds, watch, format)


@app.command()
def deliver(feeds: Feeds = None, watch: Watch = False, format: Outcome = "text") -> None:
    """Send READY rows to the target."""
    _process("deliver", feeds, watch, format)


@app.command()
def pause(feed: Feed, reason: Why = None) -> None:
    """Stop a feed's delivery. Files are still imported."""
    with opened() as project:
        project.pause(feed, reason=reason)
    printing.say(f"The delivery of {feed} is paused. Go on with: loadbay resume {feed}")


@app.command()
def resume(
    feed: Feed,
    reason: Why = None,
    next: Annotated[
        int | None,
        typer.Option(metavar="N", help="Only set the number that `source.sequence` expects of the next file."),
    ] = None,
) -> None:
    """Let a feed's delivery go on."""
    with opened() as project:
        project.resume(feed, reason=reason, next=next)
    printing.say(f"The delivery of {feed} goes on." if next is None else f"The next file of {feed} is number {next}.")


@app.command()
def resend(feed: Feed, reason: Why = None) -> None:
    """Forget what the target has taken, so that the next file is sent in full."""
    with opened() as project:
        project.resend(feed, reason=reason)
    printing.say(f"No row of {feed} counts as unchanged until its key has been sent again.")
