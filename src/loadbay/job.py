"""What the steps of a process share while they work on one feed."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from loadbay.core.problems import FAULT_OF_STAGED
from loadbay.core.records import KEY, NOTE, NUMBER, PROBLEMS, VALID, VALUE
from loadbay.core.secrets import mask
from loadbay.errors import LoadbayError, Stopped
from loadbay.results import File, Progress, Trouble
from loadbay.rules import Origin, Rules
from loadbay.rules.occurrences import Numbering, as_noted
from loadbay.settings import Feed, load_feed
from loadbay.stage import Session, StagedFile, Transaction

log = logging.getLogger("loadbay")

# These functions are called with the name of each durable step once it is done. The crash tests kill the process there.
crash_points: list[Callable[[str], None]] = []


def durable(step: str) -> None:
    for point in crash_points:
        point(step)


def origin_of(file: StagedFile, numbering: Numbering) -> Origin:
    return Origin(file.name, file.id, file.arrived_at, file.layout, numbering, file.first_name or file.feed)


def as_first_read(file: StagedFile, records: pl.DataFrame) -> tuple[pl.DataFrame, Origin]:
    """Gives what the rules need to judge a batch's records again: their cells, and the numbers that they had."""
    notes = records[NUMBER].to_list() if NUMBER in records.columns else [None] * len(records)
    cells = records.drop(KEY, VALID, PROBLEMS, f"^({VALUE}|{NOTE})(?s:.*)$").with_columns(FAULT_OF_STAGED)
    return cells, origin_of(file, as_noted(notes))


def keep_lookups(tx: Transaction, rules: Rules) -> None:
    """Notes which look-ups have rows. If the waiting rows were judged by other data, they are tried again."""
    if not rules.feed.used_lookups:
        return
    known = tx.feeds.get(rules.feed.name)
    if known.lookups not in (None, rules.lookups_digest()):
        tx.feeds.note(known.name, lookups=None)
    if (
        new := {name for name in rules.feed.used_lookups if rules.tables and len(rules.tables(name))}
        - known.lookups_with_rows
    ):
        tx.feeds.note_lookups_with_rows(known.name, known.lookups_with_rows | new)


class FeedEdited(Exception):
    """The feed's file has changed since the job began, so the work starts again with its new rules."""


@dataclass
class Tally:
    """What a call has done so far."""

    touched: set[int] = field(default_factory=set)
    opened: set[int] = field(default_factory=set)  # files in which it may have left rows open
    troubles: list[Trouble] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.touched |= other.touched
        self.opened |= other.opened
        self.troubles += [trouble for trouble in other.troubles if trouble not in self.troubles]
        self.warnings += other.warnings

    def add_bug(self, feed: str) -> None:
        """Logs the exception that is being handled, and notes it as a trouble."""
        log.exception("%s: unexpected failure", feed, extra={"feed": feed})
        self.troubles.append(Trouble(feed, "An unexpected failure: see the log, and please report it.", 1))

    def add_trouble(self, feed: str, error: LoadbayError) -> None:
        trouble = Trouble(feed, mask(str(error)), error.exit_status)
        if trouble not in self.troubles:
            self.troubles.append(trouble)


@dataclass
class Job:
    """One feed's rules, and a session on the stage that holds the lock of the process at work."""

    rules: Rules
    session: Session
    tally: Tally = field(default_factory=Tally)
    stop: threading.Event = field(default_factory=threading.Event)
    on_progress: Callable[[Progress], None] | None = None

    @property
    def feed(self) -> Feed:
        return self.rules.feed

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def raise_if_edited(self) -> None:
        """Raises FeedEdited if the feed's rules have changed, so that staged rows are never fitted to old ones."""
        if load_feed(self.feed.project, self.feed.name).rules_version != self.feed.rules_version:
            raise FeedEdited

    def progress(
        self, file: File, step: Literal["reading", "checking keys", "delivering"], done: int, total: int
    ) -> None:
        if self.on_progress:
            self.on_progress(Progress(self.feed.name, file.name, step, done, total))

    def warn(self, message: str) -> None:
        """Logs a warning once, and keeps it for the call's report."""
        if (text := f"{self.feed.name}: {message}") not in self.tally.warnings:
            self.tally.warnings.append(text)
            log.warning("Warning: %s", text, extra={"feed": self.feed.name})

    def log_file(self, file: File, message: str) -> None:
        """Logs what happened to a file. `message` must hold nothing from a row."""
        names = {"feed": self.feed.name, "file": file.name, "file_id": file.id}
        log.info("%s: %s %s", self.feed.name, file.name, message, extra=names)
