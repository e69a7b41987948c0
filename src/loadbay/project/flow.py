"""The calls that move rows: importing and delivering, and trying both without effect."""

import io
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from loadbay import duplicates
from loadbay.core.transitions import UNSENT
from loadbay.duplicates.key_digest import confirm_key_reading, needs_confirmation
from loadbay.errors import StageError, UsageError
from loadbay.importing.arrivals import matches
from loadbay.importing.importer import Importer
from loadbay.job import Tally, log
from loadbay.lookups import Lookups, empty_ones
from loadbay.project.base import Base
from loadbay.project.trying import opened, opened_with_twin, tried
from loadbay.results import Preview, Report
from loadbay.runtime.once import run_once
from loadbay.runtime.runner import Process, Runner, needs_a_person
from loadbay.runtime.scheduler import watch
from loadbay.sources import open_source
from loadbay.targets import open_target


class Flow(Base):
    def import_files(self, *feeds: str, watch: bool = False) -> Report:
        """Takes the files that have arrived, and stages their rows. With `watch`, until `stop` is called."""
        return self._run(feeds, ("import",), watch)

    def deliver(self, *feeds: str, watch: bool = False) -> Report:
        """Sends READY rows to the target."""
        return self._run(feeds, ("deliver",), watch)

    def run(self, *feeds: str, watch: bool = False) -> Report:
        """Imports and delivers."""
        return self._run(feeds, ("import", "deliver"), watch)

    def stop(self) -> None:
        """Ends this object's imports and deliveries after their current step, for good.

        Call it from another thread or from a signal handler.
        """
        self._site.stop.set()

    def _run(self, feeds: tuple[str, ...], processes: tuple[Process, ...], keeps_watch: bool) -> Report:
        names = self._named(feeds)
        if not keeps_watch:
            if not names:
                raise UsageError(f"There is no feed in {self.folder / 'feeds'}. Draft one with `loadbay init`.")
            return run_once(self._site, names, processes, self._stranded(feeds, processes))
        with suppress(StageError):  # a wrong stage is refused at once, and one that is away is waited for
            self._stage.confirm()
        for trouble in self._stranded(feeds, processes).troubles:
            log.warning("%s: %s", trouble.feed, trouble.message, extra={"feed": trouble.feed})
        watch(self._site, lambda: names if feeds else self.feeds(), processes)
        return Report([], [], 0)

    def _stranded(self, feeds: tuple[str, ...], processes: tuple[Process, ...]) -> Tally:
        tally = Tally()
        if not feeds and "deliver" in processes:
            self._site.note_stranded_rows(tally, self._sees)
        return tally

    def reimport(self, file: int | str, *, reason: str | None = None) -> Report:
        """Reads a FAILED file again with today's settings.

        It is taken from the error folder, or from the stage if it was uploaded.
        """
        with self._stage.read() as tx:
            found = self._file(tx, file)
        label = self._label("reimport", reason)
        return self._import_one(found.feed, lambda importer: importer.reimport(found.id, label))

    def upload(
        self, feed: str, name: str, content: IO[bytes] | bytes, *, reason: str | None = None, dry_run: bool = False
    ) -> Report:
        """Imports a file that is not on the source. `content` is its bytes, or a stream that can seek."""
        stream = io.BytesIO(content) if isinstance(content, bytes | bytearray) else content
        if dry_run:
            preview = tried(self._rules(feed), name, stream, self._stage, by=self._who)
            return Report([preview.file], [], 3 if needs_a_person(preview.file) or preview.problems else 0)
        label = self._label("upload", reason)
        report = self._import_one(feed, lambda importer: importer.take_in(name, stream, label))
        return replace(report, files=report.files[::-1])  # the upload comes before any file that it has corrected

    def adopt(self, feed: str, file: str | Path, *, reason: str | None = None) -> Report:
        """Registers the keys of rows that the target already holds, and sends nothing."""
        settings = self._rules(feed).feed
        if not (duplicates.policy_of(settings).keeps_index or settings.snapshot):
            raise UsageError(f"{feed} rejects no duplicates, so it has no keys to adopt. It can go live as it is.")
        with self._stage.read() as tx:
            if settings.snapshot and set(tx.files.totals(feed)[1]) & set(UNSENT):
                raise UsageError(
                    f"{feed} has rows that are not delivered, and the adopted keys would count as newer. "
                    "Deliver, dismiss or withdraw those rows first."
                )
        label = self._label("adopt", reason)
        with opened(file) as content:
            return self._import_one(
                feed, lambda importer: importer.take_in(Path(file).name, content, label), is_adoption=True
            )

    def _import_one(self, feed: str, work: Callable[[Importer], None], *, is_adoption: bool = False) -> Report:
        tally = Tally()
        with closing(Runner(self._site, self._named([feed])[0])) as runner:
            runner.import_files(tally, wait=True, instead=work, is_adoption=is_adoption)
        return self._site.report(tally)

    def pause(self, feed: str, *, reason: str | None = None) -> None:
        """Stops the feed's delivery after its current send. Files are still imported."""
        with self._stage.write(self._named([feed])[0]) as tx:
            if not tx.feeds.get(feed).paused:
                tx.feeds.pause(feed, None)
                tx.history.open(*self._label("pause", reason), feed)

    def resend(self, feed: str, *, reason: str | None = None) -> None:
        """Forgets what the target has taken, so that no row counts as unchanged until its key has been sent again."""
        if not self._rules(feed).feed.skips_unchanged:
            raise UsageError(f"{feed} leaves no row out for being unchanged, so there is nothing to forget.")
        with self._stage.write(feed) as tx:
            tx.ledger.forget_values(feed)
            tx.history.open(*self._label("resend", reason), feed)

    def _go_on_with(self, feed: str, number: int, reason: str | None) -> None:
        if not self._rules(feed).feed.source.sequence or not 0 <= number < 10**18:
            raise UsageError("The next number needs a feed with `source.sequence`, and can have up to 18 digits.")
        with self._stage.write(feed) as tx:
            tx.feeds.note(feed, series_after=tx.files.last_id(), series_start=number)
            tx.feeds.note_trouble(feed, "source", None)
            tx.history.open(*self._label("resume", f"The next number is {number}. {reason or ''}"[:1000]), feed)

    def resume(self, feed: str, *, reason: str | None = None, next: int | None = None) -> None:
        """Lets the feed's delivery go on at once.

        It also confirms that a feed which looks like a renamed one is new, and accepts a look-up that has become empty,
        or a change of how the key is read after a purge.
        With `next`, it does none of this, and sets the number that `source.sequence` expects next.
        """
        if next is not None:
            self._go_on_with(feed, next, reason)
            return
        with self._stage.read() as tx:
            filled = tx.feeds.get(self._named([feed])[0]).lookups_with_rows
        empty = empty_ones(settings, filled) if (settings := self.services.catalog.find(feed)) else set()
        with self._stage.write(feed) as tx:
            if empty:
                tx.feeds.note_lookups_with_rows(feed, filled - empty)
                tx.feeds.note_trouble(feed, "source", None)
            if tx.feeds.get(feed).paused:
                tx.history.open(*self._label("resume", reason), feed)
            tx.feeds.resume(feed)
            if settings and needs_confirmation(tx, settings):
                confirm_key_reading(tx, settings)
                tx.history.open(
                    *self._label("resume", f"The new key reading is confirmed. {reason or ''}"[:1000]), feed
                )
            if settings and duplicates.earlier_name(tx, settings):
                tx.feeds.note(feed, declared_new=True, source_trouble=None)

    def try_now(self, feed: str) -> None:
        """Makes a watching delivery try an absent target at once, rather than after its back-off."""
        with self._stage.write(self._named([feed])[0]) as tx:
            tx.feeds.back_off(feed, tx.feeds.get(feed).failures, None)

    def ddl(self, feed: str, *, connect: bool = False) -> str:
        """The SQL that sets up the feed's target. With `connect`, it fits the table that the target has."""
        with closing(open_target(self._rules(feed).feed)) as target:
            return target.ddl(connect=connect)

    def check_connections(self, feed: str) -> list[str]:
        """Tries the source, the look-ups and the target, and changes nothing.

        It returns a line for each finding, and raises an error if one of them cannot be used.
        """
        settings = self._rules(feed).feed
        with closing(open_source(settings)) as source:
            entries = source.list()
            matching = sum(matches(settings.source.pattern, entry.name) for entry in entries)
            seen = [f"The source {source.show()} can be read: {matching} of its {len(entries)} files match."]
        lookups = Lookups(settings)
        seen += [f"The look-up {name} has {len(lookups(name)):,} rows." for name in settings.used_lookups]
        seen += [f"Warning: {text}" for text in self._rules(feed).warnings()]
        if not settings.target:
            return [*seen, "Warning: the feed has no [target], so its rows stay READY."]
        with closing(open_target(settings)) as target:
            return [*seen, *([f"Warning: {text}" for text in target.check()] or ["The target fits the feed."])]

    def check(self, feed: str, file: str | Path) -> Preview:
        """Shows a file as it would be staged, with its keys checked against the stage's. It changes nothing."""
        with opened_with_twin((rules := self._rules(feed)).feed, Path(file)) as (name, stream):
            return tried(rules, name, stream, self._stage, on_progress=self._site.on_progress)
