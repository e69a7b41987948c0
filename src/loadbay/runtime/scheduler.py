"""`--watch`: one scheduler for all feeds. It looks at a feed closely only when a glance shows that something is new."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from loadbay.core.tuning import tuning
from loadbay.errors import LoadbayError
from loadbay.job import Tally, log
from loadbay.runtime.pool import PATIENCE, Pool
from loadbay.runtime.runner import Process, Runner, Site

_TICK = 0.25
_STAGE_POLL = _DELIVERY_POLL = 1.0
_FEED_FILE_POLL = 5.0  # how often an idle delivery checks whether the feed's file has changed
_ALERT_POLL = _SEEN_EVERY = 30.0
_LONGEST_REST = 600.0


class Watcher:
    """Runs one process of one feed again and again, and logs each trouble only once."""

    def __init__(self, site: Site, name: str, process: Process) -> None:
        self._runner, self.name, self.process = Runner(site, name), name, process
        self._said: set[str] = set()
        self._next_alert = self._rests_until = 0.0
        self._seen: object = None
        self.has_imported = False  # its last look has staged or changed a file, so there may be rows to deliver

    def look(self) -> float:
        """Does what there is to do now, and returns the seconds until the next look is due."""
        tally, runner = Tally(), self._runner
        is_idle = (runner.import_files if self.process == "import" else runner.deliver)(tally, wait=False)
        self.has_imported = self.process == "import" and bool(tally.touched)
        said, self._said = self._said, {trouble.message for trouble in tally.troubles}
        for message in self._said - said:
            log.warning("%s: %s", self.name, message, extra={"feed": self.name})
        if tally.opened or said != self._said or monotonic() >= self._next_alert or is_idle:
            self._next_alert = monotonic() + _ALERT_POLL
            rest = _LONGEST_REST if runner.alert() else _ALERT_POLL
        else:
            rest = _ALERT_POLL
        is_idle &= not (tally.touched or tally.troubles)
        self._rests_until = monotonic() + min(rest, runner.time_to_next_duty(self.process)) if is_idle else 0
        return runner.time_to_next_look() if self.process == "import" else _DELIVERY_POLL

    def glance(self, writes: int | None) -> float:
        """Calls `look`, unless the last look found nothing to do and nothing has changed since.

        `writes` counts the feed's transactions in the stage. It returns the seconds until the next glance.
        """
        inbox = self._runner.glance() if self.process == "import" else True
        is_same = writes is not None and inbox is not None and (writes, inbox) == self._seen
        if is_same and monotonic() < self._rests_until and self._runner.is_current:
            return self._runner.time_to_next_look() if self.process == "import" else _FEED_FILE_POLL
        self._seen = writes, inbox
        return self.look()

    def close(self) -> None:
        self._runner.close()


class _Scheduler:
    def __init__(self, site: Site, names: Callable[[], list[str]], processes: tuple[Process, ...]) -> None:
        self._site, self._list_names, self._processes = site, names, processes
        self._pool = Pool(tuning.max_running_tasks)
        self._watchers: dict[tuple[str, Process], Watcher] = {}
        # When each task that is not running is due. None stands for the poll of the stage.
        self._due: dict[tuple[str, Process] | None, float] = {}
        self._names: list[str] = []
        self._writes: dict[str, int] | None = None
        self._looked_at: dict[str, int | None] = {}  # the writes that each feed's delivery knows of
        self._slow: set[tuple[str, Process]] = set()
        self._next_sign = 0.0

    def _poll_stage(self) -> None:
        """One query tells for all feeds whether anything has been written."""
        self._names, writes = self._list_names(), None
        with suppress(LoadbayError), self._site.stage.session() as session:  # each feed's look says what is wrong
            with session.read() as tx:
                writes = dict.fromkeys(self._names, 0) | tx.feeds.writes()
            if "deliver" in self._processes and monotonic() >= self._next_sign:
                self._next_sign = monotonic() + _SEEN_EVERY
                with session.write(None) as tx:
                    tx.feeds.note_deliveries(self._names)
        self._writes, self._due[None] = writes, monotonic() + _STAGE_POLL

    def _glance(self, task: tuple[str, Process], has_news: bool) -> None:
        if not self._site.stop.is_set():
            start, writes, watcher = monotonic(), self._writes_of(task[0]), self._watchers[task]
            if task[1] == "deliver":
                self._looked_at[task[0]] = writes
            seconds = watcher.look() if has_news else watcher.glance(writes)
            (self._slow.add if monotonic() - start > PATIENCE else self._slow.discard)(task)
            if watcher.has_imported:
                self._start((task[0], "deliver"), has_news=True)
            self._due[task] = monotonic() + seconds

    def _start(self, task: tuple[str, Process] | None, *, has_news: bool = False) -> None:
        """Queues a task, unless it is queued or running already."""
        if self._due.pop(task, None) is not None:
            work = partial(self._glance, task, has_news) if task else self._poll_stage
            self._pool.add(task, work, may_hang=task in self._slow)

    def _writes_of(self, name: str) -> int | None:
        return (self._writes or {}).get(name)

    def _follow_names(self) -> None:
        wanted = [(name, process) for name in self._names for process in self._processes]
        for task in (task for task in wanted if task not in self._watchers):
            self._watchers[task], self._due[task] = Watcher(self._site, *task), 0
        for task in self._watchers.keys() - set(wanted):
            if self._due.pop(task, None) is not None:
                self._watchers.pop(task).close()

    def _start_what_is_due(self) -> None:
        now = monotonic()
        for task, due in list(self._due.items()):
            if due <= now or (
                task and task[1] == "deliver" and self._writes_of(task[0]) != self._looked_at.get(task[0])
            ):
                self._start(task)

    def run(self) -> None:
        stop, names, next_tick = self._site.stop, list[str](), 0.0
        self._poll_stage()
        try:
            while not (stop.is_set() or self._pool.has_failed):
                if monotonic() >= next_tick:
                    next_tick = monotonic() + _TICK
                    if names != self._names or len(self._watchers) != len(names) * len(self._processes):
                        names = self._names
                        self._follow_names()
                    self._start_what_is_due()
                self._pool.add_helper_if_needed()
                stop.wait(0.03 if self._pool.has_waiting else _TICK)
        finally:
            stop.set()
            self._pool.join()
            for watcher in self._watchers.values():
                watcher.close()


def watch(site: Site, names: Callable[[], list[str]], processes: tuple[Process, ...]) -> None:
    """Runs until `site.stop` is set. Feeds may be added, edited and removed meanwhile."""
    known = names()
    log.info("Watching %s. Stop with Ctrl-C.", f"{len(known)} feeds" if known[20:] else ", ".join(known) or "for feeds")
    _Scheduler(site, names, processes).run()
