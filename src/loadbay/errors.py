"""What can go wrong. Each message says what happened, where, and what to do."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

from loadbay.messages import Message, to_message


class LoadbayError(Exception):
    """An expected failure. `exit_status` is what the command line ends with.

    Its argument is a text or a `Message`, and a partner reads only the latter. `str(error)` is the text for the team.
    """

    exit_status = 2

    def get_message(self) -> Message:
        if self.args and isinstance(self.args[0], Message):
            return self.args[0]
        return to_message(str(self))


class UsageError(LoadbayError):
    """A wrong call: an unknown feed or row, or a change that is not allowed."""


class NotFound(UsageError):
    """There is no such feed, file, row or change, or none that this user may see."""


class Conflict(UsageError):
    """Someone else changed the row first."""


class SetupError(LoadbayError):
    """Settings, a login, a host key or a target's tables are wrong. Trying again will not help."""


class AwayError(LoadbayError):
    """A source, a target or the stage does not answer. Trying again may help."""

    exit_status = 4

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class StageError(LoadbayError):
    """The stage does not answer. A step never goes on after this, because its lock may be gone."""

    exit_status = 4


class FileFailed(LoadbayError):
    """A file cannot be used at all. The message is its reason."""

    exit_status = 3


class Stopped(Exception):
    """Raised between two durable steps once the process has been asked to stop."""


def nearest(name: str, choices: Iterable[str]) -> str | None:
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)
    return folded[close[0]] if close else None


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them."""
    choices = sorted(choices)
    if close := nearest(name, choices):
        return f'Did you mean "{close}"?'
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module of ours that needs an optional driver."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SetupError(
            f"Support for {extra} is not installed ({error}). "
            f'In Loadbay\'s source folder, run: pip install ".[{extra}]"'
        ) from error
