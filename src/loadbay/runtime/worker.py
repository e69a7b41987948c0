"""`loadbay worker`: Procrastinate schedules the looks at each feed, and spreads them over the workers.

A job says only "look at this feed". The stage stays the one truth, so any job may be lost or doubled.
"""

import asyncio
import logging
import threading
import time
from contextlib import suppress
from datetime import timedelta
from importlib.metadata import version
from time import monotonic
from typing import Any

import procrastinate
from procrastinate.exceptions import AlreadyEnqueued, ConnectorException
from procrastinate.jobs import Status
from procrastinate.schema import SchemaManager

from loadbay.core import postgres
from loadbay.core.records import now
from loadbay.errors import StageError, UsageError
from loadbay.job import log
from loadbay.runtime.runner import Process, Site
from loadbay.runtime.scheduler import Watcher
from loadbay.settings import feed_names

# Jobs are disposable, so each release of Procrastinate gets a schema of its own, and none is ever migrated.
_SCHEMA = "loadbay_queue_" + "_".join(version("procrastinate").split(".")[:2])
_PROCESSES: tuple[Process, ...] = ("import", "deliver")
_RECONNECT = 5


def _prepare_queue(site: Site) -> None:
    with postgres.connect(site.stage.url, site.settings.stage_timeout) as connection:
        connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [_SCHEMA])
        if not connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", [_SCHEMA]).rowcount:
            connection.execute(f"CREATE SCHEMA {_SCHEMA}; SET LOCAL search_path = {_SCHEMA}")
            connection.execute(SchemaManager.get_schema())
        # A look that was scheduled before the clock stepped back would keep any other from being scheduled.
        far_off = "status = 'todo' AND scheduled_at > now() + interval '1 minute'"
        connection.execute(f"SET LOCAL search_path = {_SCHEMA}; DELETE FROM procrastinate_jobs WHERE {far_off}")


async def _use_schema(connection: Any) -> None:
    """Sets the path by a statement, because a pooler refuses it as an option of the connection."""
    await connection.execute(f"SET search_path = {_SCHEMA}")
    await connection.commit()


def _clock_offset() -> float:
    return time.time() - monotonic()


class _Worker:
    def __init__(self, site: Site, concurrency: int) -> None:
        self._site, self._concurrency = site, concurrency
        self.watchers: dict[tuple[str, Process], tuple[Watcher, threading.Lock]] = {}
        connector = procrastinate.PsycopgConnector(
            conninfo=postgres.conninfo(site.stage.url), configure=_use_schema, min_size=1, max_size=2
        )
        self._app = procrastinate.App(connector=connector)
        self._job = self._app.task(name="look")(self._look)
        self._app.periodic(cron="* * * * * */5")(self._app.task(name="seed", queueing_lock="seed")(self._seed))

    async def _schedule(self, feed: str, process: Process, seconds: float) -> None:
        # Not `lock`: a killed worker's job would hold that for ever.
        job = self._job.configure(queueing_lock=f"{process} {feed}", schedule_at=now() + timedelta(seconds=seconds))
        with suppress(AlreadyEnqueued):
            await job.defer_async(feed=feed, process=process)

    async def _look(self, feed: str, process: Process) -> None:
        if feed in feed_names(self._site.folder):
            new = Watcher(self._site, feed, process), threading.Lock()
            watcher, turn = self.watchers.setdefault((feed, process), new)
            if turn.acquire(blocking=False):
                try:
                    seconds = await asyncio.to_thread(watcher.look)
                finally:
                    turn.release()
                await self._schedule(feed, process, seconds)
                if watcher.has_imported:
                    await self._look(feed, "deliver")

    async def _seed(self, timestamp: int = 0) -> None:
        """Starts the looks of a new feed, and those that a killed worker left without a successor."""
        for job in await self._app.job_manager.get_stalled_jobs():
            await self._app.job_manager.finish_job(job, Status.ABORTED, delete_job=True)
        for feed in feed_names(self._site.folder):
            for process in _PROCESSES:
                await self._schedule(feed, process, 0)

    async def run(self) -> None:
        """Works until the project is stopped, the stage is lost, or the clock steps back."""
        offset = _clock_offset()
        async with self._app.open_async():
            await self._seed()
            options: dict[str, Any] = {"fetch_job_polling_interval": 0.5, "delete_jobs": "always"}
            work = self._app.run_worker_async(concurrency=self._concurrency, install_signal_handlers=False, **options)
            working = asyncio.create_task(work)
            while not (self._site.stop.is_set() or working.done() or _clock_offset() < offset - 60):
                await asyncio.sleep(0.1)
            working.cancel()
            with suppress(asyncio.CancelledError):
                await working


def work(site: Site, concurrency: int) -> None:
    if not site.stage.is_shared:
        raise UsageError(
            "Workers share a PostgreSQL stage, and this project's is SQLite. On one machine use "
            '`loadbay run --watch`; for several, set `stage = "postgresql://..."` in loadbay.toml.'
        )
    logging.getLogger("procrastinate.periodic").setLevel(logging.ERROR)
    worker = _Worker(site, concurrency)
    log.info("Working on %s. Stop with Ctrl-C.", ", ".join(feed_names(site.folder)) or "no feed yet")
    while not site.stop.is_set():
        try:
            site.stage.confirm()  # a wrong stage is refused here, in our own words
            _prepare_queue(site)
            asyncio.run(worker.run())
        except (StageError, ConnectorException, postgres.OperationalError) as error:
            log.warning("The stage is away, and is waited for: %s", error.__cause__ or error)
        except postgres.Error as error:
            raise UsageError(f"The queue cannot be set up: {error}. Grant CREATE on the stage's database.") from None
        site.stop.wait(_RECONNECT)
    for watcher, _ in worker.watchers.values():
        watcher.close()
