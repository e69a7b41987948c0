"""Each kind of target, seen from the far side: its settings, what it holds, and an outage.

All of them refuse a row whose `name` is "bad". `deleting` has the settings with which each deletes by the key `id`.
"""

import os
import re
import sqlite3
import sys
import uuid
from contextlib import closing, contextmanager
from types import MappingProxyType, ModuleType
from urllib.parse import quote, urlsplit

import pytest
from servers import mssql
from servers.endpoint import Endpoint
from servers.pgbouncer import Pgbouncer
from servers.postgresql import query
from servers.relay import Relay
from support import thorough

from loadbay.targets import open_target

WORDS = "name_is_bad"


def ignore_in_sqlite(receiver, verb, table, condition):
    trigger = f"CREATE TRIGGER ignore_{verb} BEFORE {verb} ON {table} WHEN {condition}"
    receiver.sql(f"{trigger} BEGIN SELECT RAISE(IGNORE); END")


class Database:
    has_receipts = True
    deleting = MappingProxyType({"on_delete": "delete"})

    def __init__(self):
        self.table = "t" + uuid.uuid4().hex[:12]

    def set_up(self, bay, *, unique):
        """From what `loadbay ddl` prints. Without a unique key, a double write shows."""
        for statement in re.split(r";\n(?:GO\n)?\n|;\n(?:GO\n)?$", bay.project.ddl("test").rstrip() + "\n"):
            if statement.startswith("CREATE TABLE") and self.table in statement:
                check = f"CONSTRAINT {WORDS}_{self.table} CHECK (name <> 'bad')"
                statement = re.sub(r"(PRIMARY KEY .*)", rf"{check}, \1" if unique else check, statement)
            if statement and "loadbay_receipt" not in statement:
                self.sql(statement)

    def connect(self, bay):
        """Gets ready for `sql`, once the feed is written."""

    def rows(self, names):
        return self.sql(f"SELECT {', '.join(names)} FROM {self.table} ORDER BY 1")

    def outage(self):
        return self.relay.outage()


class Sqlite(Database):
    def __init__(self, request, stack):
        super().__init__()
        self.path = request.getfixturevalue("tmp_path") / "target.db"
        self.settings = {"url": f"sqlite:///{self.path}", "table": self.table, "timeout": 0.1}

    def ignore_statements(self, verb, table, condition):
        ignore_in_sqlite(self, verb, table, condition)

    def sql(self, statement):
        with closing(sqlite3.connect(self.path)) as db, db:
            return db.execute(statement).fetchall()

    @contextmanager
    def outage(self):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as db:
            db.execute("BEGIN EXCLUSIVE")
            yield


class Postgresql(Database):
    def __init__(self, request, stack):
        super().__init__()
        server = request.getfixturevalue("postgresql")
        self.url, self.relay = server.new_database(), stack.enter_context(Relay(server.port))
        self.settings = {"url": self.url.replace(f":{server.port}/", f":{self.relay.port}/"), "table": self.table}

    def sql(self, statement):
        return query(self.url, statement)

    def ignore_statements(self, verb, table, condition):
        self.sql("CREATE OR REPLACE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
        trigger = f"CREATE TRIGGER ignore_{verb} BEFORE {verb} ON {table} FOR EACH ROW WHEN ({condition})"
        self.sql(f"{trigger} EXECUTE FUNCTION skip()")


class PostgresqlProcedure(Postgresql):
    def __init__(self, request, stack):
        super().__init__(request, stack)
        self.settings["procedure"], self.deleting = "take", {"delete_procedure": "remove"}

    def set_up(self, bay, *, unique):
        super().set_up(bay, unique=unique)
        rows = f"jsonb_populate_recordset(NULL::{self.table}, rows)"
        replace = f"DELETE FROM {self.table} WHERE id IN (SELECT id FROM {rows});" * unique
        body = f"{replace} INSERT INTO {self.table} SELECT * FROM {rows}"
        self.sql(f"CREATE PROCEDURE take(rows jsonb) LANGUAGE sql AS $$ {body} $$")
        if unique:
            self.sql(f"CREATE PROCEDURE remove(rows jsonb) LANGUAGE sql AS $$ {replace} $$")


class PostgresqlBehindPgbouncer(Postgresql):
    def __init__(self, request, stack):
        super().__init__(request, stack)
        server = request.getfixturevalue("postgresql")
        self.relay.upstream = "127.0.0.1", stack.enter_context(Pgbouncer(server, "transaction", 2)).port


class Mariadb(Database):
    fixture = "mariadb"

    def __init__(self, request, stack):
        super().__init__()
        self.server = request.getfixturevalue(self.fixture)
        self.database, self.relay = self.server.new_database(), stack.enter_context(Relay(self.server.port))
        self.settings = {"url": f"mysql://root@127.0.0.1:{self.relay.port}/{self.database}", "table": self.table}

    def sql(self, statement):
        with self.server.connect(self.database) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())


class Mysql(Mariadb):
    fixture = "mysql"


class Mssql(Database):
    """With LOADBAY_TEST_MSSQL_URL, a real server."""

    def __init__(self, request, stack, *, real=True):
        super().__init__()
        if not (url := real and os.environ.get("LOADBAY_TEST_MSSQL_URL")):
            self.server = stack.enter_context(mssql.FakeMssql(request.getfixturevalue("tmp_path") / "mssql.db"))
            login = f"sa:{quote(mssql.PASSWORD, safe='')}@127.0.0.1:{self.server.port}"
            url = f"mssql://{login}/erp?driver={mssql.driver()}&encrypt=no"
        parts = urlsplit(url)
        self.relay = stack.enter_context(Relay(parts.port or 1433, parts.hostname))
        login = parts.netloc.rpartition("@")[0]
        self.settings = {"url": parts._replace(netloc=f"{login}@127.0.0.1:{self.relay.port}").geturl()}
        self.settings["table"] = f"dbo.{self.table}"

    def connect(self, bay):
        self._target = open_target(bay.project.services.catalog.rules("test").feed)

    def set_up(self, bay, *, unique):
        self.connect(bay)
        super().set_up(bay, unique=unique)

    def ignore_statements(self, verb, table, condition):
        if not hasattr(self, "server"):
            pytest.skip("the trigger is written for the stand-in server")
        ignore_in_sqlite(self, verb, table, condition)

    def sql(self, statement):
        with closing(self._target), self._target._transaction():
            return [tuple(row) for row in self._target._execute(statement)]


class MssqlProcedure(Mssql):
    def __init__(self, request, stack, **options):
        super().__init__(request, stack, **options)
        self.settings |= {"procedure": f"dbo.put_{self.table}", "table_type": f"dbo.rows_{self.table}"}
        self.deleting = {"delete_procedure": f"dbo.drop_{self.table}", "delete_table_type": f"dbo.keys_{self.table}"}


class Service:
    has_receipts = False

    def set_up(self, bay, *, unique):
        self.unique = unique

    def rows(self, names):
        held = {}
        for at, row in enumerate(self.applied()):
            if "deleted" in row:
                held.pop(row["deleted"], None)
            else:
                held[row["id"] if self.unique else at] = tuple(row[name] for name in names)
        return sorted(held.values())


class Http(Service):
    def __init__(self, request, stack):
        def answer(request):
            return (422, f'{{"detail": "{WORDS}"}}') if any(row["name"] == "bad" for row in request.rows) else None

        endpoint = stack.enter_context(Endpoint(answer))
        relay = stack.enter_context(Relay(endpoint.port))
        self.applied, self.outage = endpoint.rows, relay.outage
        self.settings = {"url": f"http://127.0.0.1:{relay.port}/rows", "batch_size": 100}
        self.deleting = {"delete_url": self.settings["url"] + "/{id}"}


class Python(Service):
    is_down = False

    def __init__(self, request, stack):
        self._batches, module = {}, ModuleType("receiver")
        module.take, module.remove = self._take, self._remove
        request.getfixturevalue("monkeypatch").setitem(sys.modules, "receiver", module)
        self.settings, self.deleting = {"call": "receiver:take"}, {"delete_call": "receiver:remove"}

    def _remove(self, batch):
        self._batches[batch.id] = [{"deleted": row["id"]} for row in batch.rows]

    def _take(self, batch):
        if self.is_down:
            raise ConnectionError("no route")
        self._batches[batch.id] = [row for row in batch.rows if row["name"] != "bad"]
        return {position: WORDS for position, row in enumerate(batch.rows) if row["name"] == "bad"}

    def applied(self):
        return [row for rows in self._batches.values() for row in rows]

    @contextmanager
    def outage(self):
        self.is_down = True
        yield
        self.is_down = False


MYSQLS = [Mariadb, thorough(Mysql)]
TABLES = [Sqlite, Postgresql, thorough(PostgresqlBehindPgbouncer), *MYSQLS, Mssql]
# These have `ignore_statements`, which makes a table skip rows without an error. A MySQL trigger cannot do that.
IGNORING_TABLES = [Sqlite, Postgresql, Mssql]
ALL = [*TABLES, PostgresqlProcedure, MssqlProcedure, Http, Python]
