"""A stand-in for SQL Server behind the TDS server: it rewrites our few statements, and runs them on SQLite.

It shows what the real driver sends and how it reports errors. It is no evidence of how SQL Server behaves.
"""

import ctypes.util
import importlib.util
import platform
import re
import sqlite3
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from servers.tds import Named, SqlError, TdsServer

PASSWORD = "ms-s3cret;}"
DATABASE_COLLATION = "Latin1_General_100_CI_AS_SC_UTF8"
_NUMBERS = {"UNIQUE": 2627, "CHECK": 547, "NOT NULL": 515, "no such table": 208}
_SELECT_ROW_COUNT = "; SELECT @@ROWCOUNT"
_REWRITES = [
    (r"(?s)SELECT TOP \((\d+)\) (.*)", r"SELECT \2 LIMIT \1"),
    (
        r"DELETE t FROM (\S+) AS t JOIN (\S+) AS s ON (.*)",
        r"DELETE FROM \1 AS t WHERE EXISTS (SELECT 1 FROM \2 s WHERE \3)",
    ),
    (r"\[dbo\]\.| WITH \(UPDLOCK, HOLDLOCK\)|\(max\)", ""),
    (r"COLLATE \w+_BIN2", "COLLATE BINARY"),
    (r"COLLATE \w+_CI_\w+", "COLLATE NOCASE"),
    (r"CAST\(CAST\((\S+) AS nvarchar\) AS varbinary\)", r"CAST(\1 AS BLOB)"),
    (r"decimal\(38", "decimal_text(38"),  # SQLite would hold a decimal as a float
    (r"bigint IDENTITY", "INTEGER"),
    (r"CREATE TYPE (\S+) AS TABLE", r"CREATE TABLE \1"),
    (r"SELECT \* FROM OPENJSON\((@P1)\) WITH \(([^)]*)\)", r"SELECT \2 FROM json_each(\1)"),
    (r"(\[\w+\]) nvarchar ('\$\.c\d+')", r"json_extract(value, \2) AS \1"),
    (r"UPDATE t\s+(SET .*)\s+FROM (\S+) AS t\s+JOIN (.*) AS s ON", r"UPDATE \2 AS t \1 FROM \3 AS s WHERE"),
]


def driver():
    if not ctypes.util.find_library("odbc") or not ctypes.util.find_library("ltdl"):
        pytest.skip("needs unixODBC: install libodbc2 and libltdl7")
    folder = Path(importlib.util.find_spec("mssql_python_odbc").origin).parent
    machine = platform.machine().replace("aarch64", "arm64")
    found = next(folder.glob(f"libs/linux/debian_ubuntu/{machine}/lib/libmsodbcsql*"), None)
    return found or pytest.skip("needs Microsoft's ODBC driver for Debian or Ubuntu")


def _bare(name):
    return name.rpartition(".")[2].strip("[]")


def _cell(value):
    return f"{value:f}" if isinstance(value, Decimal) else value.isoformat() if isinstance(value, date) else value


class _Session:
    _last_error = 0

    def __init__(self, server):
        self._server, self._db = server, sqlite3.connect(server.path, isolation_level=None, timeout=20)
        self._db.execute("PRAGMA synchronous=OFF")

    def run(self, sql, arguments):
        server = self._server
        server.statements.append(sql)
        last_error, self._last_error = self._last_error, 0
        if sql.startswith(("SET ", "IF DATABASE_PRINCIPAL_ID")):
            return
        if sql == "SELECT @@ERROR":
            yield [(last_error if server.tells_last_error else 0,)]
            return
        if "FROM sys.columns" in sql:
            yield list(self._columns(_bare(arguments[0])))
        elif "FROM sys.triggers" in sql:  # a SQLite trigger stands for an INSTEAD OF trigger
            triggers = "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?"
            yield self._db.execute(triggers, [_bare(arguments[0])]).fetchall()
        elif sql.endswith(_SELECT_ROW_COUNT):
            yield [(self._execute(sql.removesuffix(_SELECT_ROW_COUNT), arguments).rowcount,)]
        elif "ignore_dup_key" in sql:
            yield [("ignoring",)] * self._server.ignores_duplicates
        elif "FROM sys.indexes" in sql:
            unique = """SELECT -1, name FROM pragma_table_info(?1) WHERE pk UNION ALL
                SELECT seq, c.name FROM pragma_index_list(?1) i, pragma_index_info(i.name) c WHERE origin = 'u'"""
            yield self._db.execute(unique, [_bare(arguments[0])]).fetchall()
        elif sql.startswith("SELECT OBJECT_ID"):
            yield [(1 if _bare(arguments[0]) in server.procedures else None,)]
        elif made := re.match(r"CREATE PROCEDURE (\S+) @rows .*? READONLY\s+AS\s+BEGIN(.*)END", sql, re.DOTALL):
            server.procedures[_bare(made[1])] = made[2]
        elif call := re.match(r"DECLARE @code int; EXEC @code = (\S+)", sql):
            server.calls.append(arguments[0])
            code = yield from self._call(_bare(call[1]), *arguments)
            yield [(code,)]
        elif (cursor := self._execute(sql, arguments)).description:
            yield Named(cursor)

    def _columns(self, table):
        for name, declared, required in self._db.execute(
            'SELECT name, type, "notnull" FROM pragma_table_info(?)', [table]
        ):
            kind, *sizes = re.findall(r"\w+", declared.lower().replace("_text", ""))
            if kind.endswith("varchar"):
                yield name, kind, required, 0, 2 * int(sizes[0]) if sizes else -1, self._collation(table, name), 1252
            else:
                yield name, kind, required, int(sizes[-1]) if sizes else 0, 8, None, None

    def _collation(self, table, column):
        return self._server.collations.get((table, column), DATABASE_COLLATION)

    def _require_one_collation(self, sql):
        """Two columns of different collations can be compared only if one is named; see "Collation precedence"."""
        for column, named in re.findall(r"t\.\[(\w+)\] = s\.\[\1\]( COLLATE)?", sql):
            table, source = re.search(r"(\S+) AS t\b", sql)[1], re.search(r"(\S+) AS s\b", sql)[1]
            ours, theirs = self._collation(_bare(table), column), self._collation(_bare(source), column)
            types = dict(self._db.execute("SELECT name, type FROM pragma_table_info(?)", [_bare(source)]))
            if named and "char" not in types.get(column, "nvarchar"):
                raise SqlError(447, f"Expression type {types[column]} is invalid for COLLATE clause.")
            if ours != theirs and not named and "char" in types.get(column, "nvarchar"):
                raise SqlError(468, f'Cannot resolve the collation conflict between "{theirs}" and "{ours}".')

    def _call(self, procedure, table, *lines):
        if procedure not in self._server.procedures:
            raise SqlError(2812, f"Could not find stored procedure '{procedure}'.")
        for each in (table, *lines):
            self._execute(f"DELETE FROM {each.name}")
            for row in each.rows:
                self._execute(f"INSERT INTO {each.name} VALUES ({', '.join('?' * len(row))})", row)
        body = self._server.procedures[procedure].replace("@lines", lines[0].name if lines else "@lines")
        for statement in map(str.strip, re.findall(r"(?:'[^']*'|[^;])+", body)):
            if guard := re.match(r"IF EXISTS \((.*)\)\s+(THROW.*)", statement, re.DOTALL):
                statement = guard[2] if self._execute(guard[1].replace("@rows", table.name)).fetchall() else ""
            if thrown := re.match(r"THROW (\d+), '(.*)'", statement):
                self._last_error = int(thrown[1])
                raise SqlError(int(thrown[1]), thrown[2], self._server.warning)
            if statement.startswith("RETURN"):
                return int(statement.split()[1])
            is_work = statement.startswith(("UPDATE", "INSERT", "SELECT", "DELETE"))
            if is_work and (cursor := self._execute(statement.replace("@rows", table.name))).description:
                yield cursor.fetchall()
        return 0

    def _execute(self, sql, arguments=()):
        self._require_one_collation(sql)
        if made := re.match(r"CREATE (?:TABLE|TYPE) (\S+)", sql):
            for column, collation in re.findall(r"\[?(\w+)\]? n?(?:var)?char\(\w+\) COLLATE (\w+)", sql):
                self._server.collations[_bare(made[1]), column] = collation
        for pattern, replacement in _REWRITES:
            sql = re.sub(pattern, replacement, sql)
        if not self._db.in_transaction and not sql.startswith("SELECT"):
            self._db.execute("BEGIN IMMEDIATE")
        try:
            return self._db.execute(sql.replace("@P", "?"), list(map(_cell, arguments)))
        except sqlite3.Error as error:
            raise SqlError(next((n for words, n in _NUMBERS.items() if words in str(error)), 102), str(error)) from None

    def end(self, commit):
        self._db.commit() if commit else self._db.rollback()

    def close(self):
        self._db.close()


class FakeMssql(TdsServer):
    ignores_duplicates, tells_last_error = False, True
    warning = None  # the number and text of one that comes before a procedure's error

    def __init__(self, path):
        self.path, self.procedures, self.statements, self.calls = path, {}, [], []
        self.collations = {}
        super().__init__(0, self._log_in)
        self.port = self.server_address[1]

    def _log_in(self, password):
        if password != PASSWORD:
            raise SqlError(18456, "Login failed for user 'sa'.")
        return _Session(self)

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
