"""The commands that look after the stage."""

from typing import Annotated

import typer

from loadbay.cli import printing
from loadbay.cli.app import Feed, Feeds, Why, app, opened


@app.command()
def purge(
    feeds: Feeds = None,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Purge rows older than this, such as 90d. Default: each feed's retention."),
    ] = None,
) -> None:
    """Drop the contents of finished rows. Counts and keys stay."""
    with opened() as project:
        for feed, files in project.purge(*(feeds or ()), older_than=older_than).items():
            printing.say(f"{feed}: dropped finished rows' contents from {files:,} {'file' if files == 1 else 'files'}")


@app.command()
def erase(
    feed: Feed, key: Annotated[str, typer.Option(help="The key of one person or invoice.")], reason: Why = None
) -> None:
    """Remove one key's values from the stage, history included."""
    with opened() as project:
        erasure = project.erase(feed, key, reason=reason)
    printing.say(f"Erased the rows {', '.join(erasure.rows)}. A hash of the key stays, for the duplicate check.")
    if erasure.files:
        printing.say(
            "\n  ".join(["These files still hold the values, as do the target and any backup:", *erasure.files])
        )
    if erasure.malformed:
        printing.say(
            f"These malformed records mention the key, and were left: {', '.join(erasure.malformed)}. "
            "Mend them, and erase again."
        )


@app.command()
def rename(
    old: Annotated[str, typer.Argument(help="The feed's name in the stage.")],
    new: Annotated[str, typer.Argument(help="Its new name.")],
) -> None:
    """Rename a feed in the stage, in its users' rights and in feeds/."""
    with opened() as project:
        project.rename(old, new)
    printing.say(f"The feed {old} is now {new}, in feeds/{new}.toml.")


@app.command("copy-stage")
def copy_stage(url: Annotated[str, typer.Argument(help="An empty stage: sqlite:///FILE or postgresql://...")]) -> None:
    """Move the whole stage to another database."""
    with opened() as project:
        place = project.copy_stage(url)
    printing.say(f"The copy in {place} is verified, and the old stage is closed. Now set `stage` in loadbay.toml.")
