"""The commands that manage the users of the portal."""

import sys
from typing import Annotated

import typer

from loadbay.cli import printing
from loadbay.cli.app import app, opened
from loadbay.errors import UsageError
from loadbay.results import Role

users = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Manage who may use the portal and the API.")
app.add_typer(users, name="user")

Name = Annotated[str, typer.Argument(help="The user's name.")]
OnlyFeeds = Annotated[list[str] | None, typer.Option("--feed", help="Limit the user to this feed. May be repeated.")]
_ROLES = (
    "A partner sends and corrects its own files, a viewer reads, an operator clears rows, an admin also manages users."
)


def _password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")


@users.command()
def add(
    name: Name,
    role: Annotated[Role, typer.Option(help=_ROLES)] = "viewer",
    feed: OnlyFeeds = None,
    password: Annotated[bool, typer.Option(help="Ask for a password, or read it from standard input.")] = True,
) -> None:
    """Add a user."""
    secret = _password() if password else None
    with opened() as project:
        project.add_user(name, role, feeds=feed or (), password=secret)
    printing.say(f"Added {name} as {role}.")


@users.command()
def change(
    name: Name,
    role: Annotated[Role | None, typer.Option(help=_ROLES)] = None,
    feed: OnlyFeeds = None,
    all_feeds: Annotated[bool, typer.Option("--all-feeds", help="Let the user see all feeds.")] = False,
    password: Annotated[
        bool, typer.Option("--password", help="Ask for a new password, or read it from standard input.")
    ] = False,
) -> None:
    """Change a user's role, feeds or password."""
    if feed and all_feeds:
        raise UsageError("Give either --feed or --all-feeds.")
    secret = _password() if password else None
    with opened() as project:
        project.change_user(name, role=role, feeds=[] if all_feeds else feed or None, password=secret)
    printing.say(f"Changed {name}.")


@users.command()
def remove(name: Name) -> None:
    """Remove a user, with all logins and tokens."""
    with opened() as project:
        project.remove_user(name)
    printing.say(f"Removed {name}.")


@users.command("list")
def list_users() -> None:
    """List the users."""
    with opened() as project:
        found = [(user.name, user.role, ", ".join(user.feeds or ["all"]), user.tokens) for user in project.users()]
    printing.table(["User", "Role", "Feeds", "API tokens"], found)


@users.command()
def token(name: Name) -> None:
    """Print a new API token with a user's rights. It is shown this once."""
    with opened() as project:
        printing.say(project.create_token(name))


@users.command()
def revoke(name: Name) -> None:
    """End all API tokens of a user."""
    with opened() as project:
        project.revoke_tokens(name)
    printing.say(f"{name} has no API token now.")
