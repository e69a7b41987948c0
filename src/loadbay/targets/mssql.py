"""A SQL Server procedure that takes a table-valued parameter, or a SQL Server table."""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import polars as pl
import pyodbc

from loadbay.core.schema import Schema
from loadbay.core.send import Outcome, Send
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Field
from loadbay.targets import columns
from loadbay.targets.base import Refused
from loadbay.targets.columns import Column, kind_of
from loadbay.targets.connected import Kind, Selected
from loadbay.targets.database import RECEIPTS, Database
from loadbay.targets.fidelity import as_texts, refuse_changes
from loadbay.targets.stored_keys import get_text_decimals
from loadbay.targets.table import Table

_DRIVER = "ODBC Driver 18 for SQL Server"
# From "Database Engine events and errors". THROW and RAISERROR use 50000 and above.
_REFUSED = {
    *(513, 515, 547, 550, 2601, 2627, 8672),  # null, rules, constraints, a view's check, repeated keys
    *(220, 232, 235, 236, 241, 242, 244, 245, 248, 293, 294, 295, 296, 8114, 8115, 8169),  # cannot be converted
    *(298, 517, 535, 536, 537, 8134),  # a value that a function, a date or a division cannot take
    *(511, 576, 611, 1946, 2628, 2629, 8152),  # too long
    *range(9400, 9468),  # malformed XML
    *(266, 3609, 3930, 3998),  # a procedure or trigger rolled back, or caught an error that doomed the transaction
}
_AWAY = {
    *(1204, 1205, 1222, 3960),  # locks, deadlock, snapshot conflict
    *(548, 596, 701, 802, 1101, 1105, 1132, 8628, 8645, 8651, 9002),  # killed; out of identities, memory or space
    *(615, 921, 922, 926, 927, 941, 942, 952),  # recovering, suspect or offline
    *(976, 983, 988, 3906, 3948, 6005),  # failing over, or shutting down
    *(4060, 4221, 10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920),  # Azure SQL's transient faults
    *(10936, 40544, 40549, 40551, 40552),  # and its limits
}
# These come beside the record that says why: PRINT, "statement terminated", notes on the session, a null in an
# aggregate, and "login failed".
_NO_CAUSE = (0, 3621, 5701, 5703, 8153, 18456)
_LOGIN_TIMEOUT = 30  # Azure SQL may have to wake the database first
_BINARY = "Latin1_General_100_BIN2"  # the usual collations take Z and z for one key
_TYPES = {"integer": "bigint", "boolean": "bit", "date": "date", "datetime": "datetime2(6)"}
_COLUMNS = """SELECT name, COALESCE(TYPE_NAME(system_type_id), TYPE_NAME(user_type_id), ''),
CASE WHEN is_nullable = 0 AND default_object_id = 0
AND is_identity = 0 AND is_computed = 0 AND generated_always_type = 0 THEN 1 ELSE 0 END,
scale, max_length, collation_name, CAST(COLLATIONPROPERTY(collation_name, 'CodePage') AS int)
FROM sys.columns WHERE object_id = {} ORDER BY column_id"""
_OF_TYPE = "(SELECT type_table_object_id FROM sys.table_types WHERE user_type_id = TYPE_ID(?))"
_UNIQUE = """SELECT i.index_id, COL_NAME(c.object_id, c.column_id) FROM sys.indexes AS i
JOIN sys.index_columns AS c ON c.object_id = i.object_id AND c.index_id = i.index_id
WHERE i.object_id = OBJECT_ID(?) AND i.is_unique = 1 AND c.key_ordinal > 0 AND i.is_disabled = 0
AND (i.has_filter = 0 OR i.filter_definition = '(' + QUOTENAME(COL_NAME(c.object_id, c.column_id)) + ' IS NOT NULL)')"""
_DATETIMEOFFSET = -155  # the driver's own code for that type


_INSTEAD_OF_TRIGGERS = (
    "SELECT name FROM sys.triggers WHERE parent_id = OBJECT_ID(?) AND is_instead_of_trigger = 1 AND is_disabled = 0"
)
_IGNORES_DUPLICATES = "SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(?) AND ignore_dup_key = 1"


def _column(
    name: str, type: str, required: int, scale: int, size: int, collation: str | None, code_page: int | None
) -> Column:
    is_unicode = type.startswith("n")
    length = size // (2 if is_unicode else 1) if collation and size > 0 and not type.endswith("text") else None
    places = None if collation or type in ("float", "real") else 3 if type == "datetime" else scale
    encoding = f"cp{code_page}" if code_page and code_page != 65001 and not is_unicode else None
    is_version = type == "timestamp"
    kind = "bit" if type == "bit" else "other" if is_version else kind_of(type)
    folds_case = "_CI" in (collation or "")
    return Column(name, type, kind, bool(required) and not is_version, places, length, folds_case, collation, encoding)


def _with_offset(raw: bytes | None) -> datetime | None:
    """Reads ODBC's SQL_SS_TIMESTAMPOFFSET_STRUCT, which pyodbc does not."""
    if raw is None:
        return None
    year, month, day, hour, minute, second, nanoseconds, hours, minutes = struct.unpack("<6hI2h", raw)
    zone = timezone(timedelta(hours=hours, minutes=minutes))
    return datetime(year, month, day, hour, minute, second, nanoseconds // 1000, zone)


class _Mssql(Database):
    driver_error = pyodbc.Error
    own_id = "bigint IDENTITY"
    timestamp = "datetime2(0)"
    has_savepoints = False  # under XACT_ABORT, any error ends the transaction

    def _connect(self) -> Any:
        url = self.url
        server = f"tcp:{url.host}" + (f",{url.port}" if url.port else "")
        attributes: dict[str, str | None] = {"driver": _DRIVER, "server": server, "database": url.path[1:]}
        attributes |= {"uid": url.user, "pwd": url.password}
        # A connection that came back by itself would have lost its transaction's settings.
        attributes |= {"app": "loadbay", "connectretrycount": "0"}
        attributes |= {name.lower(): value for name, value in url.options.items()}
        if (driver := attributes["driver"] or "") not in pyodbc.drivers() and not Path(driver).is_file():
            raise SetupError(
                f'The driver "{driver}" is not installed. Install Microsoft\'s package msodbcsql18 '
                "(https://learn.microsoft.com/sql/connect/odbc/download-odbc-driver-for-sql-server), "
                "or name another with ?driver= in `target.url`."
            )
        text = ";".join(f"{name}={{{value.replace('}', '}}')}}}" for name, value in attributes.items() if value)
        self._connection = pyodbc.connect(text, timeout=_LOGIN_TIMEOUT)
        self._connection.timeout = math.ceil(self._timeout)
        self._connection.add_output_converter(_DATETIMEOFFSET, _with_offset)
        self._execute("SET NOCOUNT ON; SET XACT_ABORT ON; SET ANSI_WARNINGS ON; SET DATEFORMAT ymd")
        return self._connection

    def _execute(self, sql: str, *parameters: Any) -> list[Any]:
        cursor = self._connection.cursor()
        # The driver would bind a long text as ntext, which databases with a _UTF8 or _SC collation refuse.
        if any(isinstance(value, str) and len(value) > 1000 for value in parameters):
            cursor.setinputsizes([(pyodbc.SQL_WVARCHAR, 0, 0)] * len(parameters))
        cursor.execute(sql, *([parameters] if parameters else []))
        rows = list(cursor.fetchall()) if cursor.description else []
        while cursor.nextset():  # an error that follows a result stays hidden until here
            rows = list(cursor.fetchall()) if cursor.description else rows
        return rows

    def _last_error(self) -> int:
        with suppress(pyodbc.Error, IndexError):
            if self._connection and (number := self._execute("SELECT @@ERROR")[0][0]) not in _NO_CAUSE:
                return int(number)
        return 0

    def classify_error(self, error: Any) -> tuple[Kind, str]:
        state, text = error.args[0], str(error.args[-1])
        records = re.findall(r"\[SQL Server\](.*?) \((\d+)\)(?: \(SQL\w+\)|; \[\w{5}\]|$)", text, re.DOTALL)
        causes = [(words, int(number)) for words, number in records] or [(re.sub(r"\[[^]]*\] ?", "", text), 0)]
        words, number = next((cause for cause in causes if cause[1] not in _NO_CAUSE), causes[-1])
        if state.startswith("01") and number in _NO_CAUSE:  # outside Windows, pyodbc tells only the first record
            number = error.number = getattr(error, "number", None) or self._last_error()
            words = f"The server raised {f'error {number}' if number else 'an error'}, which is hidden behind: {words}"
            if not number:  # it may be an outage, so no row is blamed
                return (
                    AwayError,
                    f"{words.rstrip('.')}. If that lasts, keep the procedure from sending this message",
                )
        if "certificate" in words and state.startswith("08"):
            return (SetupError, f"{words}. Install its authority, or add ?TrustServerCertificate=yes to `target.url`")
        if number in _AWAY or state.startswith(("08", "HYT", "40001")):
            return AwayError, words
        if number == 8115 and "IDENTITY" in words:  # the table is out of numbers
            return SetupError, words
        return Refused if number in _REFUSED or number >= 50_000 or state.startswith("22") else SetupError, words

    def _select(self, source: str, limit: int) -> Selected:
        """Reads a look-up as a derived table, which cannot write. SQL Server has no transaction that only reads."""
        return self._fetched(f"SELECT TOP ({limit}) * FROM {source}")

    def quote(self, name: str) -> str:
        return "[" + name.replace("]", "]]") + "]"

    def _qualified(self, name: str) -> str:
        return ".".join(self.quote(part.strip("[]")) for part in name.split(".", 1))

    def _sql_type(self, field: Field, *, is_key: bool) -> str:
        if field.type == "decimal":
            return f"decimal(38, {18 if field.scale is None else field.scale})"
        if field.type != "string":
            return _TYPES[field.type]
        length = field.max_length or (400 // len(self.feed.key) if is_key else 0)
        return f"nvarchar({length if 0 < length <= 4000 else 'max'})" + (f" COLLATE {_BINARY}" if is_key else "")

    def _find(self, table: str) -> tuple[str, list[Column]] | None:
        found = self._execute(_COLUMNS.format("OBJECT_ID(?)"), name := self._qualified(table))
        return (name, [_column(*column) for column in found]) if found else None

    def _require_no_silent_drops(self, table: str) -> None:
        if found := self._execute(_IGNORES_DUPLICATES, table):
            raise SetupError(
                f"The index {found[0][0]} has IGNORE_DUP_KEY, which drops rows without a word. Turn that off."
            )

    def _incoming(self, name: str) -> str:
        """Gives a column of the rows `s` as text, so that it can have a collation."""
        return f"s.{self.quote(name)}"

    def _same_key(self, collations: Mapping[str, str | None]) -> str:
        """Joins the table `t` and the rows `s`.

        Two columns of different collations cannot be compared unless one is named.
        """
        return " AND ".join(
            f"t.{self.quote(name)} = "
            + (f"{self._incoming(name)} COLLATE {collation}" if collation else f"s.{self.quote(name)}")
            for name, collation in collations.items()
        )

    def _upsert(self, table: str, source: str, names: list[str], key: Mapping[str, str | None]) -> list[str]:
        """Gives the statements of an upsert. `key` maps each column of the key to its collation in the table.

        The lock hints hold the keys' ranges from the UPDATE to the INSERT. MERGE has too many known faults.
        """
        same_key, statements = self._same_key(key), []
        if others := [self.quote(name) for name in names if name not in key]:
            update = (
                f"UPDATE t\nSET {', '.join(f'{name} = s.{name}' for name in others)}\n"
                f"FROM {table} AS t WITH (UPDLOCK, HOLDLOCK)\nJOIN {source} AS s ON {same_key}"
            )
            statements.append(update)
        absent = f"\nWHERE NOT EXISTS (SELECT 1 FROM {table} AS t WITH (UPDLOCK, HOLDLOCK) WHERE {same_key})"
        return [*statements, self._insert(table, source, names) + absent]

    def _insert(self, table: str, source: str, names: list[str]) -> str:
        return f"INSERT INTO {table} ({self._list(names)})\nSELECT {self._list(names, 's.')}\nFROM {source} AS s"

    def ddl(self, *, connect: bool) -> str:
        """Gives the script, with its grants.

        It first turns on ANSI_NULLS and QUOTED_IDENTIFIER, since a procedure keeps the settings that it was made under.
        """
        user = self.url.user or "loadbay"
        is_known = "IF DATABASE_PRINCIPAL_ID(N'{}') IS NOT NULL".format(user.replace("'", "''"))
        rights = [*self._rights(), f"SELECT, INSERT ON {RECEIPTS}"]
        grants = [f"{is_known} GRANT {right} TO {self.quote(user)}" for right in rights]
        statements = ["SET ANSI_NULLS ON; SET QUOTED_IDENTIFIER ON", *self._statements(), *grants]
        return "\n".join(f"{statement};\nGO\n" for statement in statements)

    def _rights(self) -> list[str]:
        tables = filter(None, [self.settings.table, self.settings.lines_table])
        verbs = "SELECT, INSERT, UPDATE, DELETE" if self.feed.upserts else "SELECT, INSERT"
        return [f"{verbs} ON {self._qualified(table)}" for table in tables]


class MssqlTable(_Mssql, Table):
    """A SQL Server table. It needs no type or procedure, since each batch travels as one JSON text."""

    _confuses_keys = True  # every collation ignores spaces at the end

    def _study(self, matched: dict[str, Column]) -> None:
        self._require_no_silent_drops(self._table)
        self._has_instead_of_trigger = bool(self._execute(_INSTEAD_OF_TRIGGERS, self._table))

    def _execute_counted(self, sql: str, *parameters: Any) -> int:
        """Read the count from @@ROWCOUNT, since the driver gets none under NOCOUNT."""
        return int(self._execute(f"{sql}; SELECT @@ROWCOUNT", *parameters)[0][0])

    def _count_all_rows(self) -> int:
        return int(self._execute(f"SELECT count(*) FROM {self._table}")[0][0])

    def _unique_indexes(self) -> list[set[str]]:
        indexes = defaultdict(set)
        for index, column in self._execute(_UNIQUE, self._table):
            indexes[index].add(column)
        return list(indexes.values())

    def _put(self, entities: pl.DataFrame) -> int | None:
        """Write `entities`. Under an INSTEAD OF trigger, @@ROWCOUNT includes the rows that the trigger ignores."""
        if not self._has_instead_of_trigger:
            return self._write_json(entities)
        if self._has_delivered_key:
            self._write_json(entities)
            return None
        rows_before = self._count_all_rows()
        self._write_json(entities)
        return min(len(entities), self._count_all_rows() - rows_before)

    def _write_json(self, entities: pl.DataFrame) -> int:
        # As text of any length, so that the table's own columns convert each value, and refuse what does not fit.
        cells = ", ".join(f"{self.quote(name)} nvarchar(max) '$.c{at}'" for at, name in enumerate(self._names))
        source = f"(SELECT * FROM OPENJSON(?) WITH ({cells}))"
        rows = as_texts(entities).rename({name: f"c{at}" for at, name in enumerate(entities.columns)}).write_json()
        key = {column.name: column.collation for field, column in self._columns.items() if field in self.feed.key}
        upsert = self.feed.upserts and self._upsert(self._table, source, self._names, key)
        statements = upsert or [self._insert(self._table, source, self._names)]
        return sum(self._execute_counted(statement, rows) for statement in statements)


class MssqlProcedure(_Mssql):
    _existing: list[Column] | None = None  # the table's columns, if `ddl` has looked at them

    def ddl(self, *, connect: bool) -> str:
        if connect:
            with self._transaction():
                for own in self._parts:
                    found = self._find(own.settings.table or ("" if own._head else self.feed.name))
                    own._existing = found[1] if found else None
        return super().ddl(connect=connect)

    @property
    def _parts(self) -> list["MssqlProcedure"]:
        """Gives the target for each of the procedure's parameters: this one, and that of any lines."""
        return [self] if self._lines is None else [self, self._lines]

    def _incoming(self, name: str) -> str:
        column = super()._incoming(name)
        return column if self.feed.fields[name].type == "string" else f"CAST({column} AS nvarchar(100))"

    def _key_collations(self) -> dict[str, str | None]:
        if self._existing is None:
            return {name: _BINARY if self.feed.fields[name].type == "string" else None for name in self.feed.key}
        existing = {column.name.casefold(): column.collation for column in self._existing}
        return {name: existing.get(name.casefold()) for name in self.feed.key}

    def _refuse_other_spellings(self, table: str, key: Mapping[str, str | None]) -> list[str]:
        """Gives SQL that refuses a key which the collation takes for a stored key, although their bytes differ."""
        as_bytes = "CAST(CAST({} AS nvarchar(max)) AS varbinary(max))".format
        padded = {column.name.casefold() for column in self._existing or () if column.kind == "char"}
        texts = {
            self.quote(name): "RTRIM(t.{})" if name.casefold() in padded else "t.{}"
            for name, collation in key.items()
            if collation
        }
        differs = " OR ".join(
            f"{as_bytes(stored.format(name))} <> {as_bytes(f's.{name}')}" for name, stored in texts.items()
        )
        guard = (
            f"IF EXISTS (SELECT 1 FROM {table} AS t WITH (UPDLOCK, HOLDLOCK) JOIN @rows AS s ON {self._same_key(key)}\n"
            f"    WHERE {differs})\n    THROW 50000, 'The table takes this key for another that it holds', 1"
        )
        return [guard] if texts else []

    @property
    def _order(self) -> list[str]:
        return self.settings.columns or list(self.feed.delivered)

    @property
    def _table_type(self) -> str:
        if not self.settings.table_type:
            raise SetupError(f"{self.feed.file}: target.table_type: a SQL Server procedure needs this setting.")
        return self.settings.table_type

    def _inspect(self, schema: Schema, *, may_create: bool) -> dict[str, Column]:
        if missing := [field for field in self._order if field not in schema]:
            raise SetupError(f"The procedure takes {missing[0]}, but a send was recorded without it.")
        # A login may be allowed to use the type without seeing it. Then the server alone judges the call.
        found = [
            _column(*column) for column in self._execute(_COLUMNS.format(_OF_TYPE), self._qualified(self._table_type))
        ]
        names = [column.name for column in found]
        named = [columns.named(field, names) or name for field, name in zip(self._order, names, strict=False)]
        if found and (len(found) != len(self._order) or named != names):
            raise SetupError(
                f"The type {self._table_type} has the columns {', '.join(names)}, but the feed sends "
                f"{', '.join(self._order)}. List the fields in the type's order as `target.columns`."
            )
        self._behind = self._columns_behind()
        return dict(zip(self._order, found, strict=False))

    def _columns_behind(self) -> dict[str, Column]:
        """Gives the columns of `target.table` that have a field's name, since the procedure will write to them."""
        if not (table := self._find(self.settings.table) if self.settings.table else None):
            return {}
        self._require_no_silent_drops(table[0])
        return {field: column for column in table[1] for field in self._order if columns.named(field, [column.name])}

    def _write_rows(self, send: Send) -> Outcome:
        refuse_changes(send.entities, send.schema, self._behind)
        parameters = [self._as_parameter(send.entities)]
        if self._lines:
            refuse_changes(lines := self._lines_in(send), self._lines._schema, self._lines._behind)
            parameters.append(self._lines._as_parameter(lines))
        call = f"EXEC @code = {self._qualified(self.settings.procedure or '')} {', '.join('?' * len(parameters))}"
        ((code,),) = self._execute(f"DECLARE @code int; {call}; SELECT @code", *parameters)
        if code not in self.settings.success_codes:
            raise SetupError(
                f"The procedure {self.settings.procedure} returned {code}, so its work was rolled back. "
                "Let it refuse a row with THROW. If this code means success, add it to `target.success_codes`."
            )
        return Outcome()

    def check(self) -> list[str]:
        found, procedure = super().check(), self.settings.procedure or ""
        remedy = f"Run what `loadbay ddl {self.feed.name}` prints, with its grants."
        with self._transaction():
            if not self._execute("SELECT OBJECT_ID(?)", self._qualified(procedure))[0][0]:
                raise SetupError(f'The target {self._where} has no procedure "{procedure}" that we may see. {remedy}')
            for own in self._parts:
                if not own._inspect(own.feed.delivered, may_create=False):
                    raise SetupError(
                        f'The target {self._where} has no type "{own._table_type}" that we may see. {remedy}'
                    )
        if self._deleter:
            with closing(self._deleter):
                self._deleter._connection = None
                found += self._deleter.check()
        return list(dict.fromkeys(found + columns.warnings(self.feed, self._behind)))

    def _as_parameter(self, entities: pl.DataFrame) -> list[Any]:
        schema, _, name = self._table_type.replace("[", "").replace("]", "").rpartition(".")
        # The driver gives all decimals of a column one scale, so the digits of a key would depend on its batch.
        key_columns = {field: column for field, column in self._columns.items() if field in self.feed.key}
        text_keys = Schema(dict.fromkeys(get_text_decimals(self.feed, key_columns), "string"))
        types = Schema({**self._schema, **text_keys})
        rows = [tuple(row.values()) for row in types.python_rows(entities.select(self._order))]
        return [name, schema or "dbo", *rows]

    def _rights(self) -> list[str]:
        types = (self._qualified(own._table_type) for own in self._parts)
        return [
            *(self._deleter._rights()[:2] if self._deleter else ()),
            f"EXECUTE ON {self._qualified(self.settings.procedure or '')}",
            *(f"EXECUTE, REFERENCES, VIEW DEFINITION ON TYPE::{name}" for name in types),
            *(f"VIEW DEFINITION ON {self._qualified(own.settings.table)}" for own in self._parts if own.settings.table),
        ]

    def _type_ddl(self) -> str:
        return self._create(
            f"CREATE TYPE {self._qualified(self._table_type)} AS TABLE", self._column_lines(self._order)
        )

    def _statements(self) -> list[str]:
        table, parameters = self.settings.table or self.feed.name, f"@rows {self._qualified(self._table_type)} READONLY"
        into = self._qualified(table), "@rows", self._order
        key, writes = self._key_collations(), [self._insert(*into)]
        if self.feed.upserts:
            writes = [*self._refuse_other_spellings(into[0], key), *self._upsert(*into, key)]
        tables, types = [] if self._existing else self._table_ddl(table), [self._type_ddl()]
        deletes = []
        if lines := self._lines:
            name = lines.settings.table or f"{table}_line"
            tables, types = tables + ([] if lines._existing else lines._table_ddl(name)), [*types, lines._type_ddl()]
            parameters += f", @lines {self._qualified(lines._table_type)} READONLY"
            same_key = self._same_key({n: own for n, own in lines._key_collations().items() if n in self.feed.key})
            deletes.append(f"DELETE t FROM {self._qualified(name)} AS t JOIN @rows AS s ON {same_key}")
            writes += deletes if self.feed.upserts else []
            writes.append(self._insert(self._qualified(name), "@lines", lines._order))
        statements = [*tables, self._receipts_ddl(), *types, self._procedure_ddl(parameters, writes)]
        if deleter := self._deleter:
            deletes.append(f"DELETE t FROM {into[0]} AS t JOIN @rows AS s ON {self._same_key(key)}")
            steps = [*self._refuse_other_spellings(into[0], key), *deletes]
            parameters = f"@rows {self._qualified(deleter._table_type)} READONLY"
            statements += [deleter._type_ddl(), deleter._procedure_ddl(parameters, steps)]
        return statements

    def _procedure_ddl(self, parameters: str, writes: list[str]) -> str:
        steps = ["SET NOCOUNT ON", "SET XACT_ABORT ON", "BEGIN TRANSACTION", *writes, "COMMIT TRANSACTION"]
        body = "".join(f"\n{step};" for step in steps).replace("\n", "\n    ")
        return f"CREATE PROCEDURE {self._qualified(self.settings.procedure or '')} {parameters}\nAS\nBEGIN{body}\nEND"
