"""What a table holds is what was delivered: under its own key, with its own value, or not at all."""

import os
import signal
from decimal import Decimal

import pytest
import receivers
from bay import at_step
from receivers import Mariadb, Mssql, Mysql, Postgresql, Sqlite
from servers.pgbouncer import Pgbouncer
from servers.postgresql import PASSWORD, query
from support import thorough

pytestmark = pytest.mark.sampled

ACCENT_BLIND = "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
DOMAINS = "CREATE DOMAIN cents AS numeric(10, 2); CREATE DOMAIN price AS cents"


def cases(*table):
    """Each case for MariaDB is one for MySQL too."""
    return [*table, *(thorough(Mysql, *case[1:]) for case in table if case[0] is Mariadb)]


@pytest.fixture
def table(bay, request, stack):
    def make(kind, columns, *before, fields="id name", target=(), **settings):
        receiver = kind(request, stack)
        bay.feed(fields, target=receiver.settings | dict(target), **settings)
        receiver.connect(bay)
        for statement in (*before, *([f"CREATE TABLE {{}} ({columns})"] if columns else [])):
            receiver.sql(statement.replace("{}", receiver.table))
        return receiver

    return make


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("kind", "key", "before", "first", "second"),
    cases(
        (Mariadb, "id varchar(20) COLLATE utf8mb4_bin, UNIQUE (id(8))", [], "CUSTOMER1", "CUSTOMER2"),
        (Mariadb, "id varchar(20) COLLATE utf8mb4_general_ci PRIMARY KEY", [], "MULLER", "MÜLLER"),
        (Mariadb, "id varchar(20) COLLATE utf8mb4_bin PRIMARY KEY", [], "a", "a "),
        (Postgresql, "id citext PRIMARY KEY", ["CREATE EXTENSION citext"], "muller", "Muller"),
        (Postgresql, "id text COLLATE blind PRIMARY KEY", [ACCENT_BLIND], "MULLER", "MÜLLER"),
        (Postgresql, "id char(5) PRIMARY KEY", [], "a", "a "),
        (Sqlite, "id text COLLATE NOCASE PRIMARY KEY", [], "muller", "Muller"),
        (Sqlite, "id text, UNIQUE (id COLLATE RTRIM)", [], "a", "a "),
        (Mssql, "id nvarchar(9) COLLATE Finnish_CI_AS PRIMARY KEY", [], "muller", "Muller"),
    ),
)
def test_a_key_never_overwrites_another(bay, table, kind, key, before, first, second, together):
    fields = {"id": {"trim": False}, "name": {}}
    receiver = table(kind, f"name varchar(9), {key}", *before, fields=fields, on_duplicate="replace")
    for lines in [[f"{first},Ann", f"{second},Bob"]] if together else [[f"{first},Ann"], [f"{second},Bob"]]:
        report = bay.take(*lines)
    assert (report.exit_status, list(bay.statuses().values())) == (3, ["COMPLETED", "ERROR"]), report.troubles
    assert bay.take(f"{first},Anne").exit_status == 0 and receiver.rows(["name"]) == [("Anne",)]


@pytest.mark.parametrize(
    ("kind", "column", "type", "kept", "changed"),
    cases(
        (Postgresql, "date", "string", "2024-01-02 00:00:00", "2024-01-02 23:59:00"),
        (Mariadb, "date", "string", "2024-01-02", "2024-01-02 00:01:00"),
        (Postgresql, "date", "datetime", "2024-01-02", "2024-01-02 00:00:00.5"),
        (Postgresql, "timestamp", "string", "2024-01-02 10:00:00Z", "2024-01-02 10:00:00+02:00"),
        (Postgresql, "timestamp(0)", "string", "2024-01-02 10:00:00.000", "2024-01-02 10:00:00.6"),
        (Postgresql, "numeric(10, 2)", "string", "0.10", "1e-3"),
        (Postgresql, "price", "decimal", "1.50", "1.005"),
        (Postgresql, "numeric(5, -2)", "integer", "1200", "1234"),
        (Postgresql, "bigint", "string", "7", "007"),
        (Postgresql, "real", "decimal", "12345.67", "1234567.89"),
        (Postgresql, "double precision", "integer", "9007199254740992", "9007199254740993"),
        (Postgresql, "varchar(3)", "string", "ab ", "abc "),
        (Mariadb, "enum('0', '1')", "integer", "1", "2"),
        (Mariadb, "enum('a', 'b')", "string", "b", "1"),
        (Mariadb, "float", "decimal", "0.5", "16777217"),
        (Sqlite, "STRING", "string", "x007", "007"),
        (Sqlite, "STRING", "string", "1.5", "1.50"),
        (Sqlite, "DECIMAL(30, 2)", "decimal", "1.50", "12345678901234567.89"),
        (Mssql, "smalldatetime", "datetime", "2024-01-02 10:05:00", "2024-01-02 10:05:30"),
        (Mssql, "varchar(9)", "string", "Müller", "Łódź"),
        (Mssql, "bit", "integer", "1", "5"),
    ),
)
def test_a_value_arrives_as_it_is_or_is_refused(bay, table, kind, column, type, kept, changed):
    fields = {"id": {}, "name": {"type": type, "trim": False}}
    receiver = table(kind, f"id varchar(9), name {column}", *[DOMAINS] * (column == "price"), fields=fields)
    assert bay.take(f"1,{kept}", f"2,{changed}", "3,").files[0].rows == {"COMPLETED": 2, "ERROR": 1}
    assert "would be changed" in bay.row("1:3").error_detail and receiver.rows(["id"]) == [("1",), ("3",)]
    assert bay.cli("verify", "--target").status == 0


def test_a_number_is_no_position_in_an_enum(bay, table):
    receiver = table(Mariadb, "id text, name enum('0', '1')", fields={"id": {}, "name": {"type": "integer"}})
    bay.take("a,0", "b,1")
    assert receiver.rows(["id", "name"]) == [("a", "0"), ("b", "1")]


DROPPING = {
    Sqlite: ["CREATE TRIGGER g BEFORE INSERT ON {} WHEN new.name = 'drop' BEGIN SELECT RAISE(IGNORE); END"],
    Postgresql: [
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RETURN CASE WHEN new.name <> 'drop' THEN new END; END $$",
        "CREATE TRIGGER g BEFORE INSERT ON {} FOR EACH ROW EXECUTE FUNCTION f()",
    ],
}


@pytest.mark.parametrize("kind", DROPPING)
@pytest.mark.parametrize("settings", [{}, {"on_duplicate": "replace"}, {"key": None}], ids=str)
def test_a_row_that_a_trigger_drops(bay, table, kind, settings):
    receiver = table(kind, None, "CREATE TABLE {} (id text PRIMARY KEY, name text)", *DROPPING[kind], **settings)
    bay.take("1,Ann", "2,drop", "3,Cy")
    assert receiver.rows(["id"]) == [("1",), ("3",)]
    assert list(bay.statuses().values()) == ["COMPLETED", "ERROR", "COMPLETED"]


ROUTED = (
    "CREATE TABLE {} (id text, name text); CREATE TABLE child () INHERITS ({});"
    "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO child SELECT new.*; RETURN "
    "NULL; END $$;"
    "CREATE TRIGGER g BEFORE INSERT ON {} FOR EACH ROW EXECUTE FUNCTION f()"
)
RULE = (
    "CREATE TABLE {} (id text, name text); CREATE TABLE child () INHERITS ({});"
    "CREATE RULE r AS ON INSERT TO {} DO INSTEAD INSERT INTO child VALUES (new.id, new.name)"
)
VIEW = "CREATE TABLE child (id text, name text); CREATE VIEW {} AS SELECT * FROM child"


@pytest.mark.parametrize("set_up", [ROUTED, RULE, VIEW], ids=["trigger", "rule", "view"])
@pytest.mark.parametrize("key", ["id", None])
def test_postgresql_sends_rows_where_an_insert_would(bay, table, set_up, key):
    receiver = table(Postgresql, None, set_up, key=key)
    assert (bay.cli("check", "test", "--connect").status, bay.take("1,Ann").exit_status) == (0, 0)
    assert receiver.sql("SELECT * FROM child") == [("1", "Ann")]


def test_row_level_security_refuses_single_rows(bay, table):
    policy = "ALTER TABLE {} ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON {} WITH CHECK (name <> 'bad')"
    user = "CREATE USER {} PASSWORD 'plain-user'; GRANT INSERT ON {} TO {}; GRANT CREATE ON SCHEMA public TO {}"
    receiver = table(Postgresql, None, "CREATE TABLE {} (id text, name text)", policy, user)
    bay.edit("feeds/test.toml", f"loadbay:{PASSWORD}", f"{receiver.table}:plain-user")
    assert (bay.take("1,Ann", "2,bad").exit_status, receiver.rows(["id"])) == (3, [("1",)])


def test_an_upsert_beside_an_exclusion_constraint(bay, table):
    excluding = "id text, name text, EXCLUDE (name WITH =)"
    receiver = table(
        Postgresql, None, f"CREATE TABLE {{}} ({excluding})", "CREATE UNIQUE INDEX ON {} (id)", on_duplicate="replace"
    )
    bay.take("1,Ann")
    assert (bay.take("1,Ann").exit_status, bay.take("2,Ann").exit_status, receiver.rows(["id"])) == (0, 3, [("1",)])


@pytest.mark.parametrize(
    ("kind", "set_up", "policy", "says"),
    cases(
        (Postgresql, ["CREATE TABLE {} (id text, name text GENERATED ALWAYS AS (id) STORED)"], "reject", "generated"),
        (Postgresql, [RULE, "CREATE UNIQUE INDEX ON {} (id)"], "replace", "rules"),
        (
            Mariadb,
            ["CREATE TABLE t (id text, name text) ENGINE = MyISAM", "CREATE VIEW {} AS SELECT * FROM t"],
            "reject",
            "InnoDB",
        ),
    ),
)
def test_what_cannot_work_is_named_by_the_check_and_marks_no_row(bay, table, kind, set_up, policy, says):
    table(kind, None, *set_up, on_duplicate=policy)
    check = bay.cli("check", "test", "--connect")
    assert check.status == 2 and says in check.err
    assert (bay.take("1,Ann").exit_status, bay.statuses()) == (2, {"1:2": "READY"})


def test_a_sqlite_trigger_may_ignore_a_conflict_and_a_table_may_not(bay, table):
    trigger = "CREATE TRIGGER g AFTER INSERT ON {} BEGIN INSERT OR IGNORE INTO names VALUES (new.name); END"
    receiver = table(Sqlite, None, "CREATE TABLE {} (id, name)", "CREATE TABLE names (name UNIQUE)", trigger)
    assert (bay.take("1,Ann", "2,Ann").exit_status, len(receiver.rows(["id"]))) == (0, 2)
    table(Sqlite, "id, name UNIQUE ON CONFLICT IGNORE")
    assert bay.take("3,Ann", "4,Ann").files[0].rows == {"COMPLETED": 1, "ERROR": 1}


def test_nothing_outlasts_a_transaction_behind_a_pooler(bay, postgresql, stack):
    url = stack.enter_context(Pgbouncer(postgresql, "transaction", 1)).before(postgresql.new_database())
    bay.feed(target={"url": url, "table": "t", "create": True, "batch_size": 1, "timeout": "7s"})
    for file in range(2):
        assert bay.take(*(f"{file}-{number},Ann" for number in range(8))).exit_status == 0
    assert query(url, "SELECT count(*), current_setting('statement_timeout') FROM t") == [(16, "0")]


@pytest.mark.parametrize("side", ["target", "stage"])
def test_a_session_that_stalls_is_away(bay, postgresql, stack, side):
    def stall():
        sessions = (
            "SELECT pid FROM pg_stat_activity WHERE application_name = 'loadbay' AND datname = current_database()"
        )
        for (pid,) in query(bay.stage if side == "stage" else url, sessions):
            os.kill(pid, signal.SIGSTOP)
            stalled.append(pid)

    bay.stage, url, stalled = postgresql.new_database(), postgresql.new_database(), []
    bay.configure(stage_timeout="1s")
    bay.feed(target={"url": url, "table": "t", "create": True, "timeout": "1s"})
    try:
        with at_step("send recorded", stall):
            report = bay.take("1,Ann")
    finally:
        for pid in stalled:
            os.kill(pid, signal.SIGCONT)
    assert report.exit_status == 4 and "no answer within 1 s" in report.troubles[0].message
    assert (bay.project.run().exit_status, query(url, "SELECT * FROM t")) == (0, [("1", "Ann")])


@pytest.mark.parametrize("kind", receivers.TABLES)
def test_verify_finds_what_the_target_lacks_or_has_otherwise(bay, request, stack, kind):
    fields = {"id": {"type": "integer"}, "day": {"type": "date"}, "name": {}, "total": {"type": "decimal", "scale": 2}}
    fields |= {"paid": {"type": "boolean"}, "seen": {"type": "datetime"}}
    receiver, header = kind(request, stack), ",".join(fields)
    bay.feed(fields, key=["id", "day"], target=receiver.settings, on_duplicate="replace")
    receiver.set_up(bay, unique=True)
    bay.take("1,2024-01-02,Old,1,no,", header=header)
    bay.take(*(f"{n},2024-01-02,Zoë,{n}.5,yes,2024-01-02 03:04:05.6" for n in (1, 2, 3)), header=header)
    assert "The target holds all 3 delivered keys" in bay.cli("verify", "--target").out
    receiver.sql(f"DELETE FROM {receiver.table} WHERE id = 2")
    receiver.sql(f"UPDATE {receiver.table} SET total = 9 WHERE id = 3")
    before, result = receiver.rows(["id", "total"]), bay.cli("verify", "--target")
    assert result.status == 5 and "2|2024-01-02 (row 2:3) is not in the target" in result.out
    assert '3|2024-01-02 (row 2:4) differs: total is "9' in result.out and "2 of 3 delivered keys" in result.out
    assert receiver.rows(["id", "total"]) == before and Decimal(before[0][1]) == Decimal("1.5")
    bay.project.purge(older_than="0s")
    assert [finding.row for finding in bay.project.verify_target() if finding.is_fault] == ["2:3"]


def test_verify_compares_with_the_row_that_was_accepted_last(bay, table):
    table(Sqlite, "id PRIMARY KEY, name", target={"mode": "upsert"})
    bay.take("1,Ann", "1,Bob", "1,Cy")
    for row, holder in [("1:3", "1:2"), ("1:4", "1:3")]:
        bay.project.accept(row, reason="newer", holder=holder)
        bay.project.deliver()
    assert bay.cli("verify", "--target").status == 0


def test_mysql_takes_rows_whose_key_is_not_delivered(bay, request, stack):
    receiver = receivers.Mariadb(request, stack)
    receiver.sql(f"CREATE TABLE {receiver.table} (name text)")
    bay.feed({"id": {"deliver": False}, "name": {}}, target=receiver.settings | {"mode": "insert"})
    assert bay.take("2,O'Neil \\", "1,Ann").exit_status == 0 and receiver.rows(["name"]) == [("Ann",), ("O'Neil \\",)]


def test_mysql_notices_a_trigger_that_changes_a_new_key(bay, request, stack):
    receiver = receivers.Mariadb(request, stack)
    receiver.sql(f"CREATE TABLE {receiver.table} (id varchar(9) PRIMARY KEY, name text)")
    receiver.sql(f"CREATE TRIGGER cut BEFORE INSERT ON {receiver.table} FOR EACH ROW SET NEW.id = left(NEW.id, 3)")
    bay.feed(target=receiver.settings, on_duplicate="replace")
    assert bay.take("abcdef,Ann").exit_status == 3 and receiver.rows(["id"]) == []
