"""The little that differs between a SQLite and a PostgreSQL stage."""

import fcntl
import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import polars as pl
import sqlalchemy as sa
import xxhash

from loadbay.core import sqlite
from loadbay.core.records import to_json
from loadbay.core.secrets import Url
from loadbay.errors import import_extra

_FEW_GROUPS = 16
_PRAGMAS = ["synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"]
_PRAGMAS += ["cache_size=-32000", "journal_size_limit=32000000", "temp_store=MEMORY"]


class Backend(ABC):
    engine: sa.Engine
    where: str
    driver_error: type[Exception]
    integrity_error: type[Exception]

    @abstractmethod
    def exists(self) -> bool:
        """Returns False only if opening the stage would make a file."""

    @abstractmethod
    def transaction(self, connection: sa.Connection, *, write: bool) -> AbstractContextManager[None]:
        """Starts a transaction. One that only reads sees one snapshot throughout."""

    @abstractmethod
    def try_lock(self, connection: sa.Connection, name: str) -> AbstractContextManager[bool]:
        """Takes a lock that dies with its holder, and yields whether it was free."""

    @abstractmethod
    def insert(self, table: sa.Table) -> Any:
        """Starts an INSERT that knows ON CONFLICT."""

    @abstractmethod
    def insert_frame(self, connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> None: ...

    @abstractmethod
    def insert_if_new(self, connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> bool:
        """Tells whether all rows were new to the table. If not, any of the new ones may have been inserted."""

    def blobs(self, connection: sa.Connection, query: sa.Select[Any, Any], **values: Any) -> tuple[Any, Any]:
        """Fetches the one row of a query for large binary values."""
        return tuple(connection.execute(query, values).one())

    def count_each(self, connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        """Gives each different row of a query, followed by how often it occurs."""
        return list(
            map(tuple, connection.execute(query.add_columns(sa.func.count()).group_by(*query.selected_columns)))
        )

    @abstractmethod
    def contains(self, column: sa.ColumnElement[bytes], part: bytes) -> sa.ColumnElement[bool]: ...

    @abstractmethod
    def _elements(self, array: str) -> sa.Select[Any]: ...

    def among(self, column: sa.ColumnElement[Any], values: pl.Series) -> sa.ColumnElement[bool]:
        return column.in_(self.elements(values))

    def elements(self, values: pl.Series) -> sa.Select[Any]:
        """Selects any number of values, which travel as one parameter."""
        elements = self._elements(to_json(values.to_list())).subquery()
        element = elements.c.value if values.dtype == pl.String else sa.cast(elements.c.value, sa.BigInteger)
        return sa.select(element)

    @abstractmethod
    def is_wrong_setup(self, error: Exception) -> bool: ...

    def drop_old_pages(self, connection: sa.Connection) -> None:  # noqa: B027
        """Removes the copies of deleted values from the write-ahead log, where the database lets us."""


def _is_constant(column: pl.Series) -> bool:
    return len(column) > 100 and column[0] == column[-1] and column.equals(column.new_from_index(0, len(column)))


class Sqlite(Backend):
    driver_error, integrity_error = sqlite3.Error, sqlite3.IntegrityError

    def __init__(self, path: Path) -> None:
        self._path, self.where = path, str(path)
        self.engine = sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.QueuePool, max_overflow=-1, hide_parameters=True
        )

    def exists(self) -> bool:
        return self._path.exists()

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def use_wal(self, connection: sa.Connection) -> None:
        with self._only_writer():
            connection.exec_driver_sql("PRAGMA page_size=16384")
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            connection.commit()

    def drop_old_pages(self, connection: sa.Connection) -> None:
        with self._only_writer():
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
            connection.commit()

    @cached_property
    def _locks(self) -> Path:
        # Resolved, so that every path to one database gives the same lock.
        folder = self._path.resolve().with_name(self._path.resolve().name + "-locks")
        folder.mkdir(exist_ok=True)
        return folder

    @contextmanager
    def _lock(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        descriptor, got = os.open(f"{self._locks}/{name}", os.O_RDWR | os.O_CREAT, 0o666), False
        try:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                got = True
            yield got
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may have the descriptor too
            os.close(descriptor)

    @contextmanager
    def _only_writer(self) -> Iterator[None]:
        """Keeps writers apart beyond the end of SQLite's own lock, through the checkpoint of a commit.

        Before 3.51.3, SQLite can corrupt a WAL database when one connection commits while another starts
        a checkpoint. The queue in front makes a busy importer let a waiting writer go first.
        """
        with ExitStack() as writer:
            with self._lock("queue"):
                writer.enter_context(self._lock("write"))
            yield

    @contextmanager
    def transaction(self, connection: sa.Connection, *, write: bool) -> Iterator[None]:
        with self._only_writer() if write else nullcontext(), connection.begin():
            connection.connection.cursor().execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    def try_lock(self, connection: sa.Connection, name: str) -> AbstractContextManager[bool]:
        return self._lock(xxhash.xxh3_64_hexdigest(name.encode()), wait=False)

    def insert(self, table: sa.Table) -> Any:
        from sqlalchemy.dialects.sqlite import insert

        return insert(table)

    def insert_frame(self, connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> None:
        # OR FAIL spares each statement a journal of its own. Its caller rolls back after a failure.
        self._insert("FAIL", connection, table, frame)

    def insert_if_new(self, connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> bool:
        return self._insert("IGNORE", connection, table, frame) == len(frame)

    def _insert(self, on_conflict: str, connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> int:
        """Inserts a frame, and returns how many rows were inserted.

        A column with the same value in all rows is bound only once. Most columns of loose rows are like that.
        """
        same = {column.name: column[0] for column in frame.get_columns()[1:] if _is_constant(column)}
        frame, same = frame.drop(same), {name: value for name, value in same.items() if value is not None}
        names = ", ".join(f'"{name}"' for name in [*same, *frame.columns])
        start = f"INSERT OR {on_conflict} INTO {table.name} ({names}) SELECT {'?, ' * len(same)}* FROM"
        driver = cast("sqlite3.Connection", connection.connection.driver_connection)
        return sqlite.insert_frame(driver, lambda rows: f"{start} ({rows})", frame, list(same.values()))

    def count_each(self, connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        """SQLite sorts all rows to group them. For few groups, it is quicker to find those first and then to count."""
        groups = connection.execute(query.distinct().limit(_FEW_GROUPS + 1)).all()
        if not 0 < len(groups) <= _FEW_GROUPS:
            return super().count_each(connection, query)
        is_in = (map(sa.ColumnElement.is_not_distinct_from, query.selected_columns, group) for group in groups)
        counts = connection.execute(query.with_only_columns(*(sa.func.count().filter(*each) for each in is_in))).one()
        return [(*group, count) for group, count in zip(groups, counts, strict=True)]

    def contains(self, column: sa.ColumnElement[bytes], part: bytes) -> sa.ColumnElement[bool]:
        return sa.func.instr(column, part) > 0

    def _elements(self, array: str) -> sa.Select[Any]:
        return sa.select(sa.func.json_each(array).table_valued("value").c.value)

    def is_wrong_setup(self, error: Exception) -> bool:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_READONLY)


class Postgresql(Backend):
    def __init__(self, url: Url, timeout: float) -> None:
        self._driver = import_extra("loadbay.core.postgres", "postgresql")
        self.where = url.origin + url.path
        self.driver_error, self.integrity_error = self._driver.Error, self._driver.IntegrityError
        self.engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=lambda: self._driver.connect(url, timeout),
            max_overflow=-1,
            pool_pre_ping=True,
            hide_parameters=True,
        )

    def exists(self) -> bool:
        return True

    @contextmanager
    def transaction(self, connection: sa.Connection, *, write: bool) -> Iterator[None]:
        with connection.begin():
            level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
            connection.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL {level}")
            yield

    @contextmanager
    def try_lock(self, connection: sa.Connection, name: str) -> Iterator[bool]:
        number = xxhash.xxh3_64_intdigest(f"loadbay {name}".encode()) >> 1
        with connection.begin():
            got = connection.scalar(sa.select(sa.func.pg_try_advisory_lock(number)))
        try:
            yield bool(got)
        finally:
            if got and not connection.invalidated:
                try:
                    with connection.begin():
                        connection.scalar(sa.select(sa.func.pg_advisory_unlock(number)))
                except sa.exc.DBAPIError:
                    connection.invalidate()  # closing frees the lock too

    def insert(self, table: sa.Table) -> Any:
        from sqlalchemy.dialects.postgresql import insert

        return insert(table)

    def insert_frame(self, connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> None:
        self._driver.copy_frame(connection.connection.cursor(), table.name, frame)

    def insert_if_new(self, connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> bool:
        with suppress(self.integrity_error), connection.begin_nested():
            self.insert_frame(connection, table, frame)
            return True
        return False

    def blobs(self, connection: sa.Connection, query: sa.Select[Any, Any], **values: Any) -> tuple[Any, Any]:
        """Uses a binary cursor, because as text the values would travel in hexadecimal."""
        found = connection.connection.cursor(binary=True).execute(str(query.compile(connection)), values).fetchone()
        if not found:
            raise sa.exc.NoResultFound
        return tuple(found)

    def contains(self, column: sa.ColumnElement[bytes], part: bytes) -> sa.ColumnElement[bool]:
        return sa.func.pg_catalog.position(column, part) > 0

    def _elements(self, array: str) -> sa.Select[Any]:
        texts = sa.func.json_array_elements_text(sa.cast(sa.literal(array, sa.Text), sa.JSON))
        return sa.select(texts.table_valued("value").c.value)

    def is_wrong_setup(self, error: Exception) -> bool:
        return bool(self._driver.is_refused_login(error)) or getattr(error, "sqlstate", "") in ("42501", "3F000")
