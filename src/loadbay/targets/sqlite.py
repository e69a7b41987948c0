"""A table in a SQLite file."""

import re
import sqlite3
from typing import Any

import polars as pl

from loadbay.core.schema import plain
from loadbay.core.sqlite import insert_frame
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Field
from loadbay.targets.base import Refused
from loadbay.targets.columns import Column, ColumnKind
from loadbay.targets.connected import Kind, Selected
from loadbay.targets.table import Table

_REFUSED = {sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG}
_AWAY = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_INTERRUPT,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_PROTOCOL,
}


def _kind(declared: str) -> ColumnKind:
    """Follows "Determination Of Column Affinity" in SQLite's manual."""
    declared = declared.upper()
    if "INT" not in declared and (declared in ("", "ANY") or re.search("CHAR|CLOB|TEXT|BLOB", declared)):
        return "other"
    return "float" if "INT" not in declared and re.search("REAL|FLOA|DOUB", declared) else "affinity"


class SqliteTable(Table):
    may_lose_commit = False
    driver_error = sqlite3.Error
    own_id = "INTEGER"
    default_batch_size = 150_000
    _unchanged_rows = 0  # that the current upsert has skipped

    @property
    def _where(self) -> str:
        return self.url.path[1:]

    def _connect(self) -> sqlite3.Connection:
        path = (self.feed.project / self._where).absolute()
        if not path.exists() and not self.settings.create:
            raise SetupError(f"The target {path} does not exist. Correct `target.url`, or set `target.create = true`.")
        # A long wait for a lock would keep a single `deliver` from ending within seconds.
        connection = sqlite3.connect(
            path, timeout=self.settings.timeout or 3, isolation_level=None, check_same_thread=False
        )
        for pragma in ("foreign_keys=ON", "cache_size=-64000", "temp_store=MEMORY"):
            connection.execute(f"PRAGMA {pragma}")
        connection.create_function("loadbay_count_unchanged", 0, self._count_unchanged_row)
        return connection

    @property
    def _is_to_be_made(self) -> bool:
        return self.settings.create and not (self.feed.project / self._where).exists()

    def check(self) -> list[str]:
        return [] if self._is_to_be_made else super().check()

    def columns(self) -> dict[str, Column]:
        return {} if self._is_to_be_made else super().columns()

    def query(self, sql: str, limit: int) -> Selected:
        if not (self.feed.project / self._where).exists():
            raise AwayError(f"{self._where} does not exist.")
        return super().query(sql, limit)

    def _select(self, source: str, limit: int) -> Selected:
        self._execute("PRAGMA query_only = ON")
        return self._fetched(f"SELECT * FROM {source} LIMIT {limit}")

    def _begin(self) -> None:
        self._execute("BEGIN IMMEDIATE")

    def classify_error(self, error: Any) -> tuple[Kind, str]:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        is_refusal = code in _REFUSED or str(error) == "malformed JSON"  # which has no code of its own
        return Refused if is_refusal else AwayError if code in _AWAY else SetupError, str(error)

    def _sql_type(self, field: Field, *, is_key: bool) -> str:
        return "INTEGER" if field.type in ("integer", "boolean") else "TEXT"  # a NUMERIC column holds floats

    def _qualified(self, name: str) -> str:
        return self.quote(name)

    def _find(self, table: str) -> tuple[str, list[Column]] | None:
        found = self._execute(
            'SELECT name, type, "notnull" AND dflt_value IS NULL, pk FROM pragma_table_info(?)', table
        )
        columns = [
            Column(name, type, _kind(type), required and not (pk and type.upper() == "INTEGER"))
            for name, type, required, pk in found
        ]
        return (self.quote(table), columns) if columns else None

    def _unique_indexes(self) -> list[set[str]]:
        table = self.settings.table
        indexes = self._execute('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial', table)
        keys = [self._execute("SELECT name FROM pragma_index_info(?)", name) for (name,) in indexes]
        keys.append(self._execute("SELECT name FROM pragma_table_info(?) WHERE pk", table))
        return [{name for (name,) in key} for key in keys]

    def _study(self, matched: dict[str, Column]) -> None:
        table = self.settings.table
        objects = self._execute("SELECT type, sql FROM sqlite_schema WHERE tbl_name = ? COLLATE NOCASE", table)
        self._may_drop_rows = any(type == "trigger" for type, _ in objects)
        self._is_view = any(type == "view" for type, _ in objects)
        self._has_own_way = any(type == "table" and re.search(r"(?i)\bON\s+CONFLICT\b", sql) for type, sql in objects)
        inexact = (
            "pragma_index_list(?) i, pragma_index_xinfo(i.name) c WHERE i.\"unique\" AND upper(c.coll) <> 'BINARY'"
        )
        self._confuses_keys = bool(self._execute(f"SELECT 1 FROM {inexact}", table))

    def _as_parameters(self, entities: pl.DataFrame) -> pl.DataFrame:
        return plain(entities)

    def _put(self, entities: pl.DataFrame) -> int:
        # OR ABORT overrides a table's own ON CONFLICT IGNORE, which would drop rows without a word.
        # It would also override an INSERT OR IGNORE in a trigger, so only such a table gets it.
        insert = "INSERT OR ABORT" if self._has_own_way else "INSERT"
        start, end = f"{insert} INTO {self._table} ({self._list(self._names)})", ""
        if self.feed.upserts:
            others = self._others or self._key
            old, new = self._list(others), self._list(others, "excluded.")
            end = f"ON CONFLICT ({self._list(self._key)}) DO UPDATE SET ({old}) = ({new})"
            if self.settings.skip_unchanged:
                exact = ", ".join(f"excluded.{self.quote(name)} COLLATE BINARY" for name in others)
                is_changed = f"({old}) IS NOT ({exact})"
                if self._may_drop_rows:  # SQLite counts an unchanged row no more than one that a trigger ignores
                    is_changed = f"CASE WHEN {is_changed} THEN 1 ELSE loadbay_count_unchanged() END"
                end += f" WHERE {is_changed}"
        if self._is_view:
            return self._insert_into_view(start, plain(entities))
        self._unchanged_rows = 0
        written = insert_frame(self._connection, lambda rows: f"{start} {rows} {end}", plain(entities))
        if self.feed.upserts and not self._may_drop_rows:
            return len(entities)  # without a trigger, an upsert skips only unchanged rows
        return written + self._unchanged_rows

    def _count_unchanged_row(self) -> bool:
        self._unchanged_rows += 1
        return False

    def _insert_into_view(self, insert: str, entities: pl.DataFrame) -> int:
        """Return the number of `entities` for which the view's trigger changed anything. A view counts no rows."""
        sql = f"{insert} VALUES ({', '.join('?' * entities.width)})"
        affected_rows = 0
        for row in entities.iter_rows():
            changes_before = self._connection.total_changes
            self._connection.execute(sql, row)
            affected_rows += self._connection.total_changes > changes_before
        return affected_rows
