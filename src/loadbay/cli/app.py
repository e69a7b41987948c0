"""The options that all commands share."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from loadbay.cli.terminal import LogFormat, reporting

if TYPE_CHECKING:
    from loadbay.project import Project

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Feed = Annotated[str, typer.Argument(metavar="FEED", help="The name of a feed.")]
Feeds = Annotated[list[str] | None, typer.Argument(metavar="[FEED]...", help="The names of feeds. Default: all.")]
Format = Annotated[Literal["table", "jsonl", "csv"], typer.Option(help="Print a table, jsonl or csv.")]
Why = Annotated[str | None, typer.Option("--reason", help="Why you do this. It stays in the history.")]
OfFeed = Annotated[str | None, typer.Option("--feed", help="Only this feed.")]
OfFile = Annotated[str | None, typer.Option("--file", help="Only this file, by id or name.")]
OfStatus = Annotated[list[str] | None, typer.Option("--status", help="Only this status. May be repeated.")]
OfKey = Annotated[str | None, typer.Option("--key", help="Only this key. Join the parts of a composite one with |.")]


@dataclass
class Options:
    folder: Path = Path()
    log_format: LogFormat = "text"


options = Options()


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"loadbay {version('loadbay')}")
        raise typer.Exit


@app.callback()
def _root(
    folder: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    log_format: Annotated[
        LogFormat, typer.Option(envvar="LOADBAY_LOG_FORMAT", help="Log to standard error as text or json.")
    ] = "text",
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Picks up partners' files, checks every row, and delivers the good ones."""
    options.folder, options.log_format = folder, log_format


@contextmanager
def opened(folder: Path | None = None) -> Iterator["Project"]:
    from loadbay.project import Project

    with (
        reporting(options.log_format) as on_progress,
        Project(folder or options.folder, on_progress=on_progress) as project,
    ):
        yield project


@contextmanager
def stopping_cleanly(project: "Project") -> Iterator[list[int]]:
    """Makes SIGINT and SIGTERM stop the project after its current step, and yields a list of the signals that came.

    A second signal ends the process at once, which is safe too.
    """
    came: list[int] = []

    def stop(number: int, frame: object) -> None:
        came.append(number)
        signal.signal(number, signal.SIG_DFL)
        project.stop()

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield came
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
