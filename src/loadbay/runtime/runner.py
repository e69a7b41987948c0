"""Runs one process of one feed under its lock, and turns what goes wrong into the feed's trouble."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import Literal

import polars as pl

from loadbay.clearing import finish_withdrawals, follow_key_reading
from loadbay.clearing.retention import purge
from loadbay.clearing.waiting import follow_lookups, follow_snapshots
from loadbay.clearing.withdraw import follow_gate
from loadbay.core.records import storable_text
from loadbay.delivering import deliver_with_backoff, note_replaced
from loadbay.duplicates import require_key_form
from loadbay.errors import Conflict, LoadbayError, SetupError, StageError, Stopped
from loadbay.importing.arrivals import Arrivals
from loadbay.importing.importer import Importer
from loadbay.importing.mover import move_delivered
from loadbay.importing.replying import send_replies
from loadbay.job import FeedEdited, Job, Tally, log
from loadbay.lookups import Lookups
from loadbay.reports.totals import sums_by_day
from loadbay.results import File, FileStatus, Progress, Report, RowStatus, count_open, gravest
from loadbay.rules import Rules
from loadbay.runtime.alerts import channels_for, send_alerts
from loadbay.settings import ProjectSettings, feed_names, load_feed
from loadbay.sources import Source, open_source
from loadbay.stage import Session, Stage
from loadbay.targets import Target, open_target

Process = Literal["import", "deliver"]

_PURGE_EVERY = 3600
_WAIT_FOR_A_LOCK = 20
_SIDE_OF: dict[Process, Literal["source", "target"]] = {"import": "source", "deliver": "target"}


@dataclass(frozen=True)
class Site:
    """What all feeds of one call share."""

    folder: Path
    settings: ProjectSettings
    stage: Stage
    stop: threading.Event = field(default_factory=threading.Event)
    on_progress: Callable[[Progress], None] | None = None

    def report(self, tally: Tally) -> Report:
        files = []
        with suppress(StageError, SetupError):  # a fault of the stage is among the troubles already
            if tally.touched:
                with self.stage.read() as tx:
                    files = list(tx.files.by_id(tally.touched).values())
        is_open = any(file.id in tally.opened and needs_a_person(file) for file in files)
        statuses = {trouble.exit_status for trouble in tally.troubles} | {3 if is_open else 0}
        return Report([file.public() for file in files], tally.troubles, gravest(statuses), tally.warnings)

    def note_stranded_rows(self, tally: Tally, sees: Callable[[str], bool]) -> None:
        """Adds a trouble for each staged feed whose file has gone while rows wait for delivery."""
        with suppress(StageError, SetupError), self.stage.read() as tx:  # each feed reports a fault of the stage
            for name in filter(sees, sorted(set(tx.feeds.names()) - set(feed_names(self.folder)))):
                if waiting := tx.files.totals(name)[1].get(RowStatus.READY):
                    message = (
                        f"{waiting:,} READY rows are stranded, because feeds/{name}.toml has gone. Bring it back; "
                        "or run "
                        f"`loadbay rename {name} NEW`; or `loadbay dismiss --feed {name} --status READY --reason TEXT`."
                    )
                    tally.add_trouble(name, SetupError(message))


def needs_a_person(file: File) -> bool:
    return bool(count_open(file.rows) or file.gate) or file.status == FileStatus.FAILED


class Runner:
    """Keeps one feed's rules, connections and settling files from one look to the next. Only one thread may use it."""

    def __init__(self, site: Site, name: str) -> None:
        self._site, self.name = site, name
        self._loaded: tuple[Rules, Lookups] | None = None
        self._next_lookup = 0.0
        self._source: tuple[Source, Arrivals] | None = None
        self._target: Target | None = None
        self._next_purge = 0.0

    @property
    def rules(self) -> Rules:
        """The feed's rules, loaded again whenever its file has changed."""
        if not self._loaded or not self._loaded[0].feed.is_current:
            self.close()
            lookups = Lookups(feed := load_feed(self._site.folder, self.name), self._site.stage)
            self._loaded, self._next_lookup = (Rules(feed).using(lookups), lookups), 0.0
        return self._loaded[0]

    @property
    def is_current(self) -> bool:
        return bool(self._loaded and self._loaded[0].feed.is_current)

    @property
    def uses_lookups(self) -> bool:
        return bool(self._loaded and self._loaded[0].feed.used_lookups)

    def glance(self) -> object:
        """Gives a value that changes whenever the inbox does, or None if only listing the inbox can tell."""
        return self._source and self._source[0].glance()

    def time_to_next_duty(self, process: Process) -> float:
        """Gives the seconds until a look has something to do, even if nothing changes."""
        feed = self._loaded[0].feed if self._loaded and process == "import" else None
        times = [self._next_lookup] if feed and feed.used_lookups else []
        times += [self._next_purge] if feed and feed.retention is not None else []
        return min(times, default=math.inf) - monotonic()

    def _forget_lookups(self, *, only_old: bool) -> None:
        if self._loaded:
            self._loaded[1].forget(only_old=only_old)

    def _connected(self, job: Job) -> tuple[Source, Arrivals]:
        if not self._source:
            self._source = (source := open_source(job.feed)), Arrivals(source)
        return self._source

    def _target_of(self, job: Job) -> Target:
        self._target = self._target or open_target(job.feed)
        return self._target

    def close(self) -> None:
        for part in filter(None, [self._source and self._source[0], self._target]):
            part.close()
        self._source = self._target = None

    def time_to_settle(self) -> float:
        return self._source[1].time_to_settle() if self._source else 0

    def time_to_next_look(self) -> float:
        if not self._source:
            return 5.0
        source, arrivals = self._source
        poll = source.settings.poll or source.default_poll
        return min(poll, arrivals.time_to_settle() or poll)

    @contextmanager
    def _noting_trouble(self, tally: Tally) -> Iterator[None]:
        try:
            yield
        except Stopped:
            pass
        except LoadbayError as error:
            tally.add_trouble(self.name, error)
        except (Exception, pl.exceptions.PanicException):  # a bug, which must not stop the other feeds
            tally.add_bug(self.name)

    def _locked(self, process: Process, tally: Tally, work: Callable[[Job], bool], *, wait: bool) -> bool:
        """Does the work under the process's lock, and returns what that does.

        Without `wait`, it does nothing while another holds the lock.
        """
        result = False
        if not wait:
            self._forget_lookups(only_old=True)
        site, own = self._site, Tally(tally.touched, tally.opened, warnings=tally.warnings)
        with self._noting_trouble(own):
            rules, said = self.rules, False
            with site.stage.session() as session:
                job = Job(rules, session, own, site.stop, site.on_progress)
                while True:
                    with session.try_lock(self.name, process) as got:
                        if got:
                            with self._noting_trouble(own):
                                result = self._with_todays_rules(job, work)
                            self._keep_trouble(job, process)
                    if got or not wait or site.stop.wait(0.1):
                        break
                    if not said:
                        said = True
                        log.info("%s: waiting for another %s to end", self.name, process, extra={"feed": self.name})
        tally.troubles += [trouble for trouble in own.troubles if trouble not in tally.troubles]
        return result

    def _with_todays_rules(self, job: Job, work: Callable[[Job], bool]) -> bool:
        """Does the work, and starts it again with the new rules if the feed's file is edited meanwhile."""
        while True:
            with suppress(FeedEdited):
                return work(replace(job, rules=self.rules))

    def _keep_trouble(self, job: Job, process: Process) -> None:
        troubles, side = job.tally.troubles, _SIDE_OF[process]
        message = storable_text("\n".join(trouble.message for trouble in troubles))
        trouble = (message, max(2, gravest(trouble.exit_status for trouble in troubles))) if troubles else None
        with job.session.read() as tx:
            known = tx.feeds.get(self.name)
        is_paused = process == "deliver" and known.paused
        if job.stop.is_set() or is_paused or self.name not in feed_names(self._site.folder):
            return
        if trouble != known.trouble(side) or not known.id:
            with job.session.write(self.name) as tx:
                tx.feeds.note_trouble(self.name, side, trouble)

    def survey(self, tally: Tally) -> bool:
        """Lists the inbox, so that its files begin to settle. Returns whether the feed can be imported."""
        own = Tally()
        with self._noting_trouble(own):
            rules = self.rules
            with self._site.stage.session() as session:
                job = Job(rules, session, own)
                with self._noting_trouble(own):
                    source, arrivals = self._connected(job)
                    Importer(job, source).look(arrivals)
                    return True
                self._keep_trouble(job, "import")
        tally.troubles += own.troubles
        return False

    def import_files(
        self, tally: Tally, *, wait: bool, instead: Callable[[Importer], None] | None = None, is_adoption: bool = False
    ) -> bool:
        """Imports the files that have settled. It returns whether none is left to settle."""

        def work(job: Job) -> bool:
            source, arrivals = self._connected(job)
            importer = Importer(job, source)
            importer.resume(is_adoption=is_adoption)
            instead(importer) if instead else importer.take(arrivals)
            if not instead and job.feed.used_lookups and monotonic() >= self._next_lookup:
                follow_lookups(job)  # last, so that a partner's correction reaches a waiting row before it goes
                self._next_lookup = monotonic() + min(job.feed.lookups[name].refresh for name in job.feed.used_lookups)
            if job.feed.retention is not None and monotonic() >= self._next_purge:
                self._next_purge = monotonic() + _PURGE_EVERY
                purge(job.session, self.name, job.rules, job.feed.retention)
            return arrivals.is_empty

        return self._locked("import", tally, work, wait=wait)

    def look_up_again(self, tally: Tally) -> None:
        """Checks rows that missed a look-up again after a run's deliveries, which may have brought their values."""
        self._forget_lookups(only_old=False)
        if not tally.troubles and self._locked("import", tally, follow_lookups, wait=True):
            self.deliver(tally, wait=True)

    def deliver(self, tally: Tally, *, wait: bool) -> bool:
        """Delivers the feed. Without `wait`, as under `--watch`, it heeds a back-off and the time for an undo.

        Returns whether it has left nothing that waits only for time to pass.
        """

        def work(job: Job) -> bool:
            with job.session.read() as tx:
                require_key_form(tx, job.feed)
            follow_key_reading(job)
            finish_withdrawals(job)
            if job.feed.snapshot:
                follow_snapshots(job)
            follow_gate(job)
            window = 0 if wait else self._site.settings.portal.undo_window
            fault = deliver_with_backoff(job, lambda: self._target_of(job), heed_back_off=not wait, undo_window=window)
            note_replaced(job)
            if job.feed.moves_after_delivery:
                move_delivered(job, lambda: self._connected(job)[0], fault)
            send_replies(job, lambda: self._connected(job)[0])
            for id in sorted(job.tally.touched) if job.feed.amount else ():
                sums_by_day(job.session, job.rules, (None, None), id)  # so that nobody has to wait for them later
            with job.session.read() as tx:
                may_send = job.feed.target and not tx.feeds.get(self.name).paused
                is_to_move = job.feed.moves_after_delivery and tx.files.waiting(self.name)
                return not (is_to_move or (may_send and tx.files.next_to_deliver(self.name)))

        return self._locked("deliver", tally, work, wait=wait)

    def alert(self) -> bool:
        """Sends the feed's new alerts.

        One that fails is logged and tried again later, and changes no exit status. It returns False if an alert may
        become due just because time passes.
        """
        settings, tally, feed = self._site.settings, Tally(), None
        with suppress(LoadbayError):
            feed = self.rules.feed
        if not (is_done := not channels_for(settings, feed)):
            with self._noting_trouble(tally), self._site.stage.session() as session:
                has_times = feed and (feed.source.expect_every or feed.source.expect or feed.clear_within)
                is_done = send_alerts(session, settings, self.name, feed) and not has_times
        for trouble in tally.troubles:
            log.warning("%s: %s", self.name, trouble.message, extra={"feed": self.name})
        return is_done


@contextmanager
def locked(session: Session, feed: str, process: Process) -> Iterator[None]:
    """Takes a process's lock for a person's command, which waits for it only briefly."""
    deadline = monotonic() + _WAIT_FOR_A_LOCK
    while monotonic() < deadline:
        with session.try_lock(feed, process) as got:
            if got:
                yield
                return
        time.sleep(0.05)
    raise Conflict(f"Another process is at work on {feed} ({process}). Pause the feed or stop that, and try again.")
