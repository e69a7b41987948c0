"""Row security, rules and views never turn a statement without effect into a COMPLETED row."""

import pytest
from bay import TABLE
from receivers import Mariadb, Postgresql
from servers.postgresql import PASSWORD

LINES = {"fields": {"item": {}}}


@pytest.fixture
def secured(bay, request, stack):
    """Return a function that sets up the tables `t` and `l` for a login to which row security applies."""

    def set_up(*, target=(), **settings):
        receiver = Postgresql(request, stack)
        login = receiver.table
        receiver.sql("CREATE TABLE t (id text PRIMARY KEY, name text NOT NULL); CREATE TABLE l (id text, item text)")
        receiver.sql(f"CREATE USER {login} PASSWORD 'plain-user'; GRANT ALL ON t, l TO {login}")
        url = receiver.settings["url"].replace(f"loadbay:{PASSWORD}", f"{login}:plain-user")
        target = {"url": url, "table": "t", "on_delete": "delete", **dict(target)}
        fields = {"id": {}, "name": {}}
        bay.feed(fields, target=target, on_duplicate="replace", delete_when="name = 'D'", **settings)
        return receiver

    return set_up


def enable_row_security(receiver, table, *policies):
    receiver.sql(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
    for index, policy in enumerate(policies):
        receiver.sql(f"CREATE POLICY policy_{index} ON {table} {policy}")


SELECT_ALL = "FOR SELECT USING (true)"
INSERT_ALL = "FOR INSERT WITH CHECK (true)"


@pytest.mark.parametrize("on_delete", ["delete", {"name": "gone"}], ids=["delete", "update"])
@pytest.mark.parametrize(
    "policies", [[SELECT_ALL, INSERT_ALL], ["USING (name <> 'Bob')"]], ids=["no policy", "hidden row"]
)
def test_row_security_refuses_delete(bay, secured, on_delete, policies):
    receiver = secured(target={"on_delete": on_delete})
    bay.take("1,Ann", "2,Bob")
    enable_row_security(receiver, "t", *policies)
    assert bay.take("2,D", "9,D").exit_status == 3
    assert bay.statuses(file=2) == {"2:2": "ERROR", "2:3": "COMPLETED"}
    assert receiver.sql("SELECT * FROM t ORDER BY 1") == [("1", "Ann"), ("2", "Bob")]


def test_row_security_allows_delete_of_visible_row(bay, secured):
    receiver = secured()
    enable_row_security(receiver, "t", "USING (name <> 'Theirs')")
    bay.take("1,Ann", "2,Bob")
    assert bay.take("2,D", "9,D", "1,Anne").exit_status == 0
    assert receiver.sql("SELECT * FROM t") == [("1", "Anne")]


def test_row_security_without_select_policy_refuses_delete(bay, secured):
    receiver = secured()
    bay.take("1,Ann")
    enable_row_security(receiver, "t", "FOR DELETE USING (true)")
    assert bay.take("1,D").exit_status == 3
    assert receiver.sql("SELECT * FROM t") == [("1", "Ann")]


@pytest.mark.parametrize("policies", [[SELECT_ALL, INSERT_ALL], [INSERT_ALL]], ids=["no delete", "no select"])
def test_row_security_keeps_old_lines(bay, secured, policies):
    receiver = secured(target={"lines_table": "l"}, lines=LINES)
    bay.take("1,Ann,a", header="id,name,item")
    enable_row_security(receiver, "l", *policies)
    assert bay.take("1,Anne,b", header="id,name,item").exit_status == 3
    assert bay.take("1,D,b", header="id,name,item").exit_status == 3
    assert receiver.sql("SELECT name, item FROM t FULL JOIN l USING (id)") == [("Ann", "a")]


def test_rule_that_replaces_delete_is_refused(bay, secured):
    receiver = secured()
    bay.take("1,Ann")
    receiver.sql("CREATE RULE r AS ON DELETE TO t DO INSTEAD DELETE FROM l WHERE l.id = old.id")
    receiver.sql("INSERT INTO l VALUES ('1', 'counted instead')")
    assert bay.take("1,D").exit_status == 3
    assert receiver.sql("SELECT id FROM t") == [("1",)]


def test_mysql_trigger_that_reverts_soft_delete(bay, request, stack):
    receiver = Mariadb(request, stack)
    target = receiver.settings | {"on_delete": {"name": "gone"}, "create": True}
    bay.feed(target=target, on_duplicate="replace", delete_when="name = 'D'")
    bay.take("1,Ann", "2,Bob")
    revert = "SET NEW.name = IF(OLD.id = '2', OLD.name, NEW.name)"
    receiver.sql(f"CREATE TRIGGER revert BEFORE UPDATE ON {receiver.table} FOR EACH ROW {revert}")
    bay.take("1,D", "2,D", "9,D")
    assert list(bay.statuses(file=2).values()) == ["COMPLETED", "ERROR", "COMPLETED"]
    assert receiver.rows(["id", "name"]) == [("1", "gone"), ("2", "Bob")]


def test_sqlite_view_with_audit_trigger(bay):
    """The trigger's second statement must not make up for the row that it skips."""
    bay.sql("CREATE TABLE base (id, name)")
    bay.sql("CREATE TABLE audit (id)")
    bay.sql("CREATE VIEW t AS SELECT * FROM base")
    body = "INSERT INTO base VALUES (new.id, new.name); INSERT INTO audit VALUES (new.id);"
    bay.sql(f"CREATE TRIGGER g INSTEAD OF INSERT ON t WHEN new.id <> '2' BEGIN {body} END")
    bay.feed(target=TABLE)
    bay.take("1,Ann", "2,Bob")
    assert list(bay.statuses().values()) == ["COMPLETED", "ERROR"]
    assert bay.sql() == [("1", "Ann")]


def test_trigger_that_changes_values_refuses_nothing(bay):
    bay.sql("CREATE TABLE t (id PRIMARY KEY, name)")
    bay.sql("CREATE TRIGGER g AFTER UPDATE ON t BEGIN UPDATE t SET name = upper(name) WHERE id = new.id; END")
    bay.feed(on_duplicate="replace")
    bay.take("1,Ann", "2,Bob")
    assert bay.take("1,Ann", "2,Bobby").exit_status == 0
    assert bay.sql() == [("1", "Ann"), ("2", "BOBBY")]
