"""A MySQL or MariaDB table."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import polars as pl
import pymysql

from loadbay.core import zones
from loadbay.core.sorting import sorted_by
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Field
from loadbay.targets.base import Refused
from loadbay.targets.columns import Column, kind_of, named
from loadbay.targets.connected import Kind, Selected
from loadbay.targets.fidelity import as_texts
from loadbay.targets.table import Table

# From the error references of MySQL and MariaDB. Besides these, SQLSTATE classes 22, 23 and 45 are refusals.
_REFUSED = {
    *(1048, 1062, 1169, 1216, 1217, 1451, 1452, 1586),  # null, unique and foreign keys
    *(1264, 1265, 1292, 1365, 1366, 1367, 1406, 1690, 3140),  # a value that does not fit
    *(1118, 1153, 1369, 1526),  # too large a row or packet, a view's check, no partition
    *(1644, 3819, 4025),  # SIGNAL, and CHECK in MySQL and in MariaDB
}
_AWAY = {
    *(1021, 1037, 1038, 1041, 1114),  # out of disk or memory
    *(1040, 1053, 1203, 1226, 1927, 4031),  # too many connections, shutting down, killed, idle
    *(1020, 1180, 1205, 1213, 1317, 1969, 3024),  # conflicts, locks and time-outs
    *(1047, 1290, 1792, 1836),  # not ready or read-only, as in a failover
    *range(1152, 1162),  # the network
    *(2002, 2003, 2005, 2006, 2013, 2055),  # no connection
}
_BYTES_IN_A_STATEMENT = 500_000
_SUBQUERY_GAVE_TWO_ROWS = 1242
_OUT_OF_NUMBERS = (167, 1467, 4084)  # AUTO_INCREMENT, or a sequence, is exhausted
_TYPES = {"integer": "bigint", "datetime": "datetime(6)"}
_SHIFT = "TIMESTAMPDIFF(MINUTE, '{0}', CONVERT_TZ('{0}', @loadbay_zone, @@time_zone))"
_OF_TRIGGER = "event_object_schema = coalesce(%s, database()) AND event_object_table = %s"
_OF_TABLE = "table_schema = coalesce(%s, database()) AND table_name = %s"


def _column(name: str, type: str, required: int, places: int | None, length: int | None, folds_case: int) -> Column:
    kind = "real" if type.startswith("float") else kind_of(type)  # its FLOAT has four bytes
    return Column(
        name, type, kind, bool(required), places, length, bool(folds_case), has_zone=type.startswith("timestamp")
    )


def _format_cell(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype == pl.Boolean:
        return cell.cast(pl.Int64).cast(pl.String)
    if dtype.is_temporal():
        return cell.cast(pl.String).str.strip_suffix(".000000")
    return cell.cast(pl.String)


def _literal(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A text that would need escapes travels in hexadecimal, which means the same in every `sql_mode`."""
    text = _format_cell(cell, dtype)
    if dtype.is_integer() or dtype == pl.Boolean:
        return text
    is_odd = text.str.contains_any(["'", "\\", "\0"])
    return pl.coalesce("_utf8mb4 x'" + pl.when(is_odd).then(text).str.encode("hex") + "'", "'" + text + "'")


class MysqlTable(Table):
    driver_error = pymysql.Error
    own_id = "bigint AUTO_INCREMENT"
    mark = "%s"
    timestamp = "datetime"

    _confuses_keys = True  # by its collation, by spaces at the end, or by indexing only a prefix
    _may_drop_rows = False  # a trigger can fail or change a row, but cannot skip it
    _indexes: list[set[str]]
    _lies_in_key_order = False  # the key is its primary key, and no counter or trigger sees the order of rows
    default_batch_size = 50_000

    def _connect(self) -> Any:
        url = self.url
        if unknown := set(url.options) - {"ssl_ca", "ssl_cert", "ssl_key", "unix_socket"}:
            raise SetupError(f"target.url: {min(unknown)} is not one of ssl_ca, ssl_cert, ssl_key and unix_socket.")
        options: dict[str, Any] = {name: str(self.feed.project / path) for name, path in url.options.items()}
        if "ssl_ca" in options:
            options |= {"ssl_verify_cert": True, "ssl_verify_identity": True}
        try:
            return pymysql.connect(
                host=url.host,
                port=url.port or 3306,
                user=url.user,
                password=(url.password or "").encode(),
                database=url.path[1:] or None,
                charset="utf8mb4",
                connect_timeout=10,
                read_timeout=self._timeout,
                write_timeout=self._timeout,
                # Without a strict mode the server cuts and bends values, and only warns.
                init_command="SET @loadbay_zone = @@time_zone, sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), "
                "'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')",
                **options,
            )
        except OSError as error:
            raise SetupError(f"target.url: a certificate or key cannot be used: {error}.") from None

    def classify_error(self, error: Any) -> tuple[Kind, str]:
        code, words = (*error.args, "", "")[:2]
        if code == _SUBQUERY_GAVE_TWO_ROWS:
            return Refused, "Another row, with another key, has the same value in a unique index"
        if code in _OUT_OF_NUMBERS:
            return SetupError, words
        if code in _REFUSED or (getattr(error, "sqlstate", None) or "")[:2] in ("22", "23", "45"):
            return Refused, words
        is_away = code in _AWAY or isinstance(error, pymysql.InterfaceError)
        return AwayError if is_away else SetupError, words or str(error)

    def _select(self, source: str, limit: int) -> Selected:
        self._execute("START TRANSACTION READ ONLY")
        return self._fetched(f"SELECT * FROM {source} LIMIT {limit}")

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def _sql_type(self, field: Field, *, is_key: bool) -> str:
        if field.type == "decimal":
            return f"decimal(38, {18 if field.scale is None else field.scale})"
        if field.type != "string":
            return _TYPES.get(field.type, field.type)
        length = field.max_length or (min(255, 760 // len(self.feed.key)) if is_key else None)
        return f"{f'varchar({length})' if length and length <= 1000 else 'mediumtext'} CHARACTER SET utf8mb4" + (
            " COLLATE utf8mb4_bin" if is_key else ""
        )

    def _locate(self, table: str) -> tuple[str | None, str] | None:
        schema, _, name = table.rpartition(".")
        query = (
            "SELECT table_name, engine, transactions, table_type FROM information_schema.tables "
            "LEFT JOIN information_schema.engines USING (engine) "
            "WHERE table_schema = coalesce(%s, database()) AND lower(table_name) = lower(%s)"
        )
        tables = {found[0]: found[1:] for found in self._execute(query, schema or None, name)}
        if not (found := named(name, list(tables))):
            return None
        if tables[found][1] == "NO":
            raise SetupError(
                f"The table {table} uses {tables[found][0]}, which cannot roll back a refused batch. "
                "Convert it to InnoDB."
            )
        if tables[found][2] == "VIEW":  # what it writes to must be able to roll back too
            query = f"SELECT view_definition FROM information_schema.views WHERE {_OF_TABLE}"
            for (definition,) in self._execute(query, schema or None, found):
                for source in set(re.findall(r"(?i)(?:from|join) \(*`([^`]+)`\.`([^`]+)`", definition)):
                    self._locate(".".join(source))
        return schema or None, found

    def _find(self, table: str) -> tuple[str, list[Column]] | None:
        if not (place := self._locate(table)):
            return None
        query = (
            "SELECT column_name, column_type, is_nullable = 'NO' AND column_default IS NULL AND extra = '' "
            "AND data_type <> 'enum', coalesce(numeric_scale, datetime_precision), character_maximum_length, "
            f"coalesce(right(collation_name, 3) = '_ci', 0) FROM information_schema.columns WHERE {_OF_TABLE}"
        )
        return ".".join(map(self.quote, filter(None, place))), [
            _column(*found) for found in self._execute(query, *place)
        ]

    def _unique_indexes(self) -> list[set[str]]:
        query = (
            f"SELECT index_name, column_name FROM information_schema.statistics WHERE {_OF_TABLE} AND non_unique = 0"
        )
        indexes = defaultdict(set)
        for index, column in self._execute(query, *(self._locate(self.settings.table or "") or ())):
            indexes[index].add(column)
        self._indexes = list(indexes.values())
        return self._indexes

    def _study(self, matched: dict[str, Column]) -> None:
        place = self._locate(self.settings.table or "") or ()
        columns = self._execute(
            f"SELECT column_name, column_key, extra FROM information_schema.columns WHERE {_OF_TABLE}", *place
        )
        query = "SELECT 1 FROM information_schema.triggers WHERE " + _OF_TRIGGER
        key = {matched[name].name if name in matched else None for name in self.feed.key}
        has_key = key == {name for name, kind, _ in columns if kind == "PRI"}
        counts = any("auto_increment" in extra for *_, extra in columns) or self._execute(query, *place)
        self._lies_in_key_order = bool(self.feed.key and has_key and not counts and not self._head)
        self._keys_collide = not self._lies_in_key_order  # a trigger or a counter would notice a failed insert

    def _with_zones(self, entities: pl.DataFrame, local: zones.Local) -> pl.DataFrame:
        """Sets the session's time zone for a write, and shifts the rows' times into it.

        MariaDB takes no offset in a time, and the server's zone may repeat an hour.
        So a write of instants runs at the offset that this zone has now, which keeps the table's own `now()` right.
        """
        if all(own.all() for own in local.values()):
            if any(column.has_zone for column in self._columns.values()):
                self._execute("SET time_zone = @loadbay_zone")
            return entities
        self._execute("SET time_zone = @loadbay_zone")
        ((minutes,),) = self._execute("SELECT TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), NOW())")
        self._execute(f"SET time_zone = '{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}'")
        for name, is_local in local.items():
            times, hours = entities[name], entities[name].dt.truncate("15m")
            asked, shifts = hours.filter(is_local).drop_nulls().unique().to_list(), list[int]()
            for start in range(0, len(asked), 1000):
                some = ", ".join(_SHIFT.format(time) for time in asked[start : start + 1000])
                shifts += self._execute(f"SELECT {some}")[0]
            known = pl.Series(asked, dtype=hours.dtype), pl.Series(shifts, dtype=pl.Int64)
            shift = (
                pl.when(pl.lit(is_local)).then(pl.lit(hours).replace_strict(*known, default=None)).otherwise(minutes)
            )
            entities = entities.with_columns(pl.lit(times) + pl.duration(minutes=shift, time_unit="us"))
        return entities

    def _selected(self, column: Column) -> str:
        name = self.quote(column.name)
        offset = f"TIMESTAMPDIFF(SECOND, '1970-01-01', {name}) - FLOOR(UNIX_TIMESTAMP({name}))"
        return f"CONCAT({name}, IF({offset} < 0, '', '+'), SEC_TO_TIME({offset}))" if column.has_zone else name

    def _streaming_cursor(self) -> Any:
        return self._connection.cursor(pymysql.cursors.SSCursor)

    def _as_parameters(self, entities: pl.DataFrame) -> pl.DataFrame:
        return entities.select(_format_cell(pl.nth(index), dtype) for index, dtype in enumerate(entities.dtypes))

    def _put(self, entities: pl.DataFrame) -> int:
        if self._lies_in_key_order:
            entities = sorted_by(entities, self.feed.key)
        start, rows = f"INSERT INTO {self._table} ({self._list(self._names)})", self._as_rows(entities)
        affected_rows = 0
        for size in (rows.str.len_bytes().cast(pl.Int64).cum_sum() // _BYTES_IN_A_STATEMENT).rle().struct["len"]:
            affected_rows += self._write_statement(f"{start} VALUES {rows[:size].str.join(',').item()}", size)
            rows = rows[size:]
        return affected_rows

    def _write_statement(self, insert: str, row_count: int) -> int:
        """Run `insert`, which has `row_count` rows, and return the number of rows that the table has taken."""
        if not self.feed.upserts:
            return self._execute_counted(insert)
        if not self._keys_collide:
            with suppress(pymysql.IntegrityError):  # the server takes back only this statement
                return self._execute_counted(insert)
            self._keys_collide = True
        # The server counts such a row 0, 1 or 2 times. Since keys collide, all of them are read back instead.
        self._execute(f"{insert} {self._on_duplicate_key()}")
        return row_count

    def _on_duplicate_key(self) -> str:
        """The update fires on any unique index. The subquery fails it rather than overwrite another key's row."""
        key = [self.quote(name) for name in self._key]
        same = " AND ".join(f"{name} = VALUES({name})" for name in key)
        guard = f"IF({same}, {key[0]}, (SELECT {key[0]} UNION ALL SELECT {key[0]}))" if self._indexes[1:] else key[0]
        updates = [f"{key[0]} = {guard}", *(f"{name} = VALUES({name})" for name in map(self.quote, self._others))]
        return f"ON DUPLICATE KEY UPDATE {', '.join(updates)}"

    def _as_rows(self, entities: pl.DataFrame) -> pl.Series:
        """Spells each row as SQL. The driver would take longer over that than the server over the rows."""
        # An ENUM takes a number for a position in its list, and a text for a value.
        enums = [field for field, column in self._columns.items() if column.kind == "enum"]
        entities = entities.with_columns(as_texts(entities.select(enums)))
        cells = (_literal(pl.nth(at), dtype).fill_null("NULL") for at, dtype in enumerate(entities.dtypes))
        return entities.select("(" + pl.concat_str(cells, separator=",") + ")").to_series()
