"""The commands that set up a project."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from loadbay.cli import printing
from loadbay.cli.app import Feed, app, opened, options


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="A new folder.")] = Path("loadbay-demo")) -> None:
    """Build a project with four example feeds, and run it."""
    from loadbay.demo import build

    build(folder := options.folder / folder)
    os.environ.pop("LOADBAY_STAGE", None)  # example rows do not belong in a real stage
    with opened(folder) as project:
        report = project.run()
        printing.say(f"\nFour partners dropped eight files into {folder}, with some bad rows on purpose.\n")
        printing.summary(report, lambda file: project.problems(file=file.id))
        wrong_zip = next(project.rows(feed="invoices", key="A-2"), None)
    if report.troubles or not wrong_zip:
        raise typer.Exit(report.exit_status)
    printing.say(
        "\nThe good rows are in target.db and erp.db. Try next:\n\n"
        f"  cd {shlex.quote(str(folder))}\n"
        f"  {'loadbay rows --status ERROR':<32}# what is wrong?\n"
        f"  {f'loadbay fix {wrong_zip.id} Zip=01067':<32}# correct a row ...\n"
        f"  {'loadbay deliver':<32}# ... and send it on\n"
        f"  {'loadbay serve --run':<32}# or clear the rest in the portal"
    )


@app.command()
def init(
    sample: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="A sample file, or a Table Schema (.json).")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The feed's name. Default: from the file's name.")] = None,
    encoding: Annotated[str, typer.Option(help="The sample's encoding.")] = "utf-8",
) -> None:
    """Start a project, or add a feed to it. No file is overwritten."""
    from loadbay.project import Project

    draft = Project.init(options.folder, sample, name=name, encoding=encoding)
    feed = draft.stem
    call = "loadbay" if options.folder == Path() else f"loadbay -C {shlex.quote(str(options.folder))}"
    text = draft.read_text(encoding="utf-8")
    tried, doubts = (
        shlex.quote(str(sample)) if sample and "Table Schema" not in text else "FILE",
        text.count("# CHOOSE"),
    )
    asks = f", and asks you to CHOOSE in {doubts} of its comments" if doubts else ""
    printing.say(
        f"Wrote {draft}. Read it: it is a draft{asks}.\n"
        f"Try a file, without any effect:  {call} check {feed} {tried}\n"
        f"Then drop files into {options.folder / 'files' / feed / 'in'}, and run:  {call} run"
    )


@app.command()
def rules(feed: Feed) -> None:
    """Print a feed's business rules as Markdown, to be signed off."""
    with opened() as project:
        printing.verbatim(project.rules(feed))


@app.command()
def ddl(
    feed: Feed,
    connect: Annotated[bool, typer.Option("--connect", help="Fit it to the table that the target has.")] = False,
) -> None:
    """Print the SQL that sets up a feed's target."""
    with opened() as project:
        printing.verbatim(project.ddl(feed, connect=connect))
