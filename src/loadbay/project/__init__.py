"""`Project`, the public Python interface. The command line, the portal and the API all work through it."""

from pathlib import Path

from loadbay.project.accounts import Accounts
from loadbay.project.flow import Flow
from loadbay.project.money import Money
from loadbay.project.samples import Samples
from loadbay.project.team import Team
from loadbay.project.upkeep import Upkeep
from loadbay.project.views import Views

__all__ = ["Project"]


class Project(Flow, Views, Money, Upkeep, Accounts, Team, Samples):
    """A folder with `feeds/NAME.toml`, and its stage. One object may serve many threads."""

    @staticmethod
    def init(
        folder: str | Path = ".", sample: str | Path | None = None, *, name: str | None = None, encoding: str = "utf-8"
    ) -> Path:
        """Starts a project, or adds a feed to one, and returns the path of the feed's file.

        The feed is drafted from `sample`, which is a partner's file or a Table Schema.
        """
        from loadbay.drafting import start

        return start(Path(folder), Path(sample) if sample else None, name, encoding)
