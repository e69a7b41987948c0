"""The parts that a project is made of. Only the command line, the portal and the MCP server may use them."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from loadbay.errors import LoadbayError
from loadbay.lookups import Lookups
from loadbay.project.logins import Logins
from loadbay.results import Progress
from loadbay.rules import Rules
from loadbay.runtime.runner import Site
from loadbay.settings import Feed, feed_names, load_feed, load_project
from loadbay.stage import Stage


class Catalog:
    """The project's feeds, as their files stand now."""

    def __init__(self, folder: Path, stage: Stage) -> None:
        self._folder, self._stage = folder, stage
        self._feeds: dict[str, Feed] = {}
        self._compiled: dict[str, Rules] = {}

    def names(self) -> list[str]:
        return feed_names(self._folder)

    def _feed(self, name: str) -> Feed:
        if name not in self._feeds or not self._feeds[name].is_current:
            self._feeds[name] = load_feed(self._folder, name)
        return self._feeds[name]

    def rules(self, name: str) -> Rules:
        """Gives a feed's compiled rules. Each call gets fresh look-ups, which are read when they are first needed."""
        if (feed := self._feed(name)) is not ((rules := self._compiled.get(name)) and rules.feed) or not rules:
            rules = self._compiled[name] = Rules(feed)
        return rules.using(Lookups(feed, self._stage))

    def find(self, name: str) -> Feed | None:
        """Gives a feed's settings, or None if its file is broken or gone."""
        with suppress(LoadbayError):
            return self._feed(name)
        return None


class Services:
    def __init__(self, folder: Path, on_progress: Callable[[Progress], None] | None) -> None:
        self.settings = load_project(folder)
        self.stage = Stage(os.environ.get("LOADBAY_STAGE") or self.settings.stage, folder, self.settings.stage_timeout)
        self.catalog = Catalog(folder, self.stage)
        self.logins = Logins(self.stage)
        self.site = Site(folder, self.settings, self.stage, threading.Event(), on_progress)
