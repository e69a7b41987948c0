"""Opens the stage, and hands out transactions and per-feed locks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import LINE, START, RowId, StagedRow
from loadbay.core.secrets import mask, parse_url
from loadbay.errors import SetupError, StageError, UsageError
from loadbay.stage import copying, upgrade
from loadbay.stage.backends import Backend, Postgresql, Sqlite
from loadbay.stage.rows import RowFilter
from loadbay.stage.transaction import Transaction


def _outage(backend: Backend, cause: str) -> StageError:
    return StageError(f"The stage {backend.where} failed: {cause}. Nothing is lost, and the next try goes on.")


@contextmanager
def _explained(backend: Backend) -> Iterator[None]:
    try:
        yield
    except (sa.exc.DBAPIError, backend.driver_error) as error:
        cause = getattr(error, "orig", error)
        if isinstance(cause, backend.integrity_error):
            raise  # an invariant would break: that is a bug of ours
        said = mask(" ".join(str(cause).split()))
        if backend.is_wrong_setup(cause):
            raise SetupError(f"The stage {backend.where} cannot be used: {said}. Check `stage`.") from error
        raise _outage(backend, said) from error


class Stage:
    def __init__(self, written: str, project: Path, timeout: float = 120) -> None:
        url = parse_url(written, "stage")
        if url.scheme == "sqlite" and url.path[1:] not in ("", ":memory:"):
            self._backend: Backend = Sqlite(project / url.path[1:])
        elif url.scheme == "postgresql":
            self._backend = Postgresql(url, timeout)
        else:
            raise SetupError('`stage` must be "sqlite:///FILE" or "postgresql://USER@HOST/DATABASE".')
        self.url, self._is_current = url, False

    @property
    def is_shared(self) -> bool:
        return isinstance(self._backend, Postgresql)

    def exists(self) -> bool:
        """Tells whether there is a stage, without making one."""
        if not self._backend.exists():
            return False
        with _explained(self._backend), self._backend.engine.connect() as connection:
            return upgrade.format_of(self._backend, connection) is not None

    def _connect(self) -> sa.Connection:
        with _explained(self._backend):
            try:
                return self._backend.engine.connect()
            except OSError as error:
                raise SetupError(f"The stage {self._backend.where} cannot be made: {error}. Check `stage`.") from None

    @contextmanager
    def session(self) -> Iterator["Session"]:
        with self._connect() as connection:
            if not self._is_current:
                with _explained(self._backend):
                    upgrade.bring_up_to_date(self._backend, connection)
                    with self._backend.transaction(connection, write=False):
                        copying.require_in_charge(self._backend, connection)
                self._is_current = True
            yield Session(self._backend, connection)

    def copy_to(
        self,
        other: "Stage",
        locking: Callable[["Session"], AbstractContextManager[object]],
        durable: Callable[[str], None],
    ) -> str:
        """Copies this stage to `other` and hands over to it, under the locks that `locking` takes.

        It returns where the new stage is.
        """
        if other._backend.where == self._backend.where or not self.exists():
            raise UsageError("This needs a stage that exists, and another place to copy it to.")
        with self._connect() as old, other._connect() as new, _explained(self._backend):
            upgrade.bring_up_to_date(self._backend, old)
            with locking(Session(self._backend, old)), _explained(other._backend):
                copying.copy(self._backend, old, other._backend, new, durable)
        self._is_current = False
        return other._backend.where

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self.session() as session, session.read() as tx:
            yield tx

    @contextmanager
    def write(self, feed: str | None) -> Iterator[Transaction]:
        with self.session() as session, session.write(feed) as tx:
            yield tx

    def confirm(self) -> None:
        """Raises StageError or SetupError unless the stage can be used."""
        with self.read():
            pass

    def close(self) -> None:
        self._backend.engine.dispose()


class Session:
    """One connection, which is never made again: a lock lives and dies with it. Threads take turns."""

    def __init__(self, backend: Backend, connection: sa.Connection) -> None:
        self._backend, self._connection = backend, connection
        self._turn = threading.Lock()
        self._shared: Transaction | None = None
        self._is_torn = False  # a write within the shared transaction has failed

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Transaction]:
        with self._turn, _explained(self._backend):
            if self._connection.invalidated:
                raise _outage(self._backend, "the connection was cut")
            if not self._shared:
                with self._backend.transaction(self._connection, write=write):
                    if write:
                        copying.require_in_charge(self._backend, self._connection)
                    yield Transaction(self._backend, self._connection)
                return
            was_torn, self._is_torn = self._is_torn, self._is_torn or write
            yield self._shared
            self._is_torn = was_torn

    @contextmanager
    def together(self, feed: str) -> Iterator[None]:
        """Makes all reads and writes within the block share one transaction.

        Other writers wait meanwhile, so nothing in the block may take long.
        """
        self.confirm()
        with _explained(self._backend), self._backend.transaction(self._connection, write=True):
            self._shared, self._is_torn = Transaction(self._backend, self._connection), False
            try:
                copying.require_in_charge(self._backend, self._connection)
                self._shared.feeds.lock(feed)
                yield
            finally:
                self._shared = None
            if self._is_torn:
                raise _outage(self._backend, "a step for one of several files was not finished")

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._transaction(write=False) as tx:
            yield tx

    @contextmanager
    def write(self, feed: str | None) -> Iterator[Transaction]:
        """Starts a transaction that writes. It first locks the feed's row, so that writes to one feed take turns."""
        with self._transaction(write=True) as tx:
            if feed is not None and not self._shared:
                tx.feeds.lock(feed)
            yield tx

    @contextmanager
    def try_lock(self, feed: str, process: str) -> Iterator[bool]:
        with _explained(self._backend), self._backend.try_lock(self._connection, f"{process} {feed}") as got:
            yield got

    def fold_ledger(self, feed: str) -> None:
        """Brings a feed's ledger up to date, if that is worth it. Other writers wait only while it is saved."""
        with self.read() as tx:
            folded = tx.ledger.fold(feed)
        if folded:
            with self.write(feed) as tx:
                tx.ledger.keep(feed, folded)

    def drop_old_pages(self) -> None:
        with self._turn, _explained(self._backend):
            self._backend.drop_old_pages(self._connection)

    def confirm(self) -> None:
        """Raises StageError unless this session, and so its lock, is still alive."""
        with self.read():
            pass


def pages_of(stage: Stage | Session, filter: RowFilter, size: int = 10_000) -> Iterator[list[StagedRow]]:
    """Yields the rows that match, a page at a time. No transaction stays open while the caller is at work."""
    after = START
    while True:
        with stage.read() as tx:
            if not (page := tx.rows.page(filter, after, size)):
                return
        yield page
        after = page[-1].id


def frames_of(stage: Stage | Session, filter: RowFilter) -> Iterator[pl.DataFrame]:
    """As `pages_of`, but it yields frames."""
    after = START
    while True:
        with stage.read() as tx:
            if not len(frame := tx.rows.frame(filter, after)):
                return
        yield frame
        after = RowId(frame["file_id"][-1], frame[LINE][-1])
