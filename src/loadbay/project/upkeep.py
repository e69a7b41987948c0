"""The calls that look after the stage: purging, erasing, renaming and copying."""

import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager

from loadbay.clearing import retention
from loadbay.core.records import storable_text
from loadbay.errors import UsageError
from loadbay.job import durable
from loadbay.project.base import Base
from loadbay.results import Erasure
from loadbay.rules import Rules
from loadbay.runtime.runner import locked
from loadbay.settings.base import seconds
from loadbay.stage import Session, Stage


@contextmanager
def _stopped(session: Session, feeds: Iterable[str]) -> Iterator[None]:
    """Keeps these feeds from being imported or delivered meanwhile."""
    with ExitStack() as locks:
        for name in feeds:
            locks.enter_context(locked(session, name, "import"))
            locks.enter_context(locked(session, name, "deliver"))
        yield


class Upkeep(Base):
    def purge(self, *feeds: str, older_than: str | None = None) -> dict[str, int]:
        """Drops the contents of finished rows that are older than `older_than`, or else than their feed's `retention`.

        It returns, for each feed, the number of files that lost any contents.
        """
        with self._stage.session() as session:
            if older_than is None:
                ages = {name: self._rules(name).feed.retention for name in self._named(feeds)}
            else:
                try:
                    age = seconds(older_than)
                except ValueError as error:
                    raise UsageError(f"older_than: {error}") from None
                with session.read() as tx:
                    ages = dict.fromkeys(self._ever_named(tx, feeds), age)
            if all(age is None for age in ages.values()):
                raise UsageError(
                    'Say how old rows must be: set `retention = "90d"` in the feed, or give --older-than 90d.'
                )
            ages_set = [(name, age) for name, age in ages.items() if age is not None]
            return {
                name: retention.purge(session, name, self._rules_for_totals(session, name), age)
                for name, age in ages_set
            }

    def _rules_for_totals(self, session: Session, feed: str) -> Rules | None:
        """Gives the rules by which amounts are put aside before their rows are emptied.

        If the feed's file is broken, it gives None, or raises that error if the feed has totals to keep.
        """
        with session.read() as tx:
            has_totals = tx.sums.has_any(feed) and feed in self.feeds()
        return self._rules(feed) if has_totals or self.services.catalog.find(feed) else None

    def erase(self, feed: str, key: str, *, reason: str | None = None) -> Erasure:
        """Removes the values of all rows with this key, history included. A hash of the key stays."""
        with self._stage.session() as session:
            with session.read() as tx:
                self._ever_named(tx, [feed])
            rules, label = self._rules_for_totals(session, feed), self._label("erase", reason)
            return retention.erase(session, feed, rules, self._forms_of(feed, key), key, label)

    def copy_stage(self, url: str) -> str:
        """Copies the stage to an empty one, verifies the copy, and closes the old one. Returns where the new one is."""

        def stopping_all_feeds(session: Session) -> AbstractContextManager[None]:
            with session.read() as tx:
                return _stopped(session, sorted({*tx.feeds.names(), *self.services.catalog.names()}))

        with closing(Stage(url, self.folder, self.services.settings.stage_timeout)) as other:
            return self._stage.copy_to(other, stopping_all_feeds, durable)

    def rename(self, old: str, new: str) -> None:
        """Renames a feed in the stage and in its users' rights.

        Its file in `feeds/` is renamed too, unless you have done that already.
        """
        if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,99}", new) or new != storable_text(new):
            raise UsageError("A feed's name must be a file's name of up to 100 characters, without a leading dot.")
        old_file, new_file = (self.folder / "feeds" / f"{name}.toml" for name in (old, new))
        with self._stage.session() as session:
            with session.read() as tx:
                self._ever_named(tx, [old])
            if old_file.exists() == new_file.exists():
                state = "Both exist; remove one" if new_file.exists() else "Neither exists; bring one back"
                raise UsageError(f"The feed needs one file, feeds/{old}.toml or feeds/{new}.toml. {state}.")
            with _stopped(session, (old, new)), session.write(old) as tx:
                if tx.files.matching([new], last=1):
                    raise UsageError(f'The stage holds files of a feed "{new}" already. Choose another name.')
                tx.feeds.rename(old, new)
                tx.users.rename_feed(old, new)
                try:  # before the commit: if we are killed in between, the feed stops and asks for this call again
                    if old_file.exists():
                        old_file.rename(new_file)
                except OSError as error:
                    raise UsageError(
                        f"feeds/{old}.toml cannot be renamed: {error.strerror}. Rename it first."
                    ) from None
