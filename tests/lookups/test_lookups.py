"""Look-ups on each database and on files, and the rows that wait for them."""

from unittest import mock

import invoices
import pytest
import receivers
from bay import TABLE
from returning import error_file
from servers.process import wait_for
from support import thorough

from loadbay import AwayError, SetupError, lookups

CHECKED = {"id": {}, "name": {"lookup": "people"}}
TRANSLATED = CHECKED | {"no": {"from": "name", "lookup": "people.no", "type": "integer"}}
IN_FILE = {"people": {"file": "people.csv"}}


def listing(bay, *lines):
    (bay.folder / "people.csv").write_text("\n".join(["Name;No", *lines, ""]))


@pytest.fixture(params=["Sqlite", "Postgresql", "Mariadb", "Mssql", thorough("Mysql")])
def database(request, stack, bay):
    database = getattr(receivers, request.param)(request, stack)
    bay.feed(target=database.settings)
    database.connect(bay)
    database.sql(f"CREATE TABLE {database.table} (name varchar(20), no int)")
    database.sql(f"INSERT INTO {database.table} VALUES ('Ann', 1), ('Ann', 1), ('Bob', 2), ('Bob', 3), ('Zoe', NULL)")
    return database


def on(database, query="SELECT name, no FROM {}", **settings):
    return {"people": {"url": database.settings["url"], "query": query.format(database.table), **settings}}


def test_a_query_checks_and_translates_and_a_row_waits_for_its_data(bay, database):
    bay.feed(TRANSLATED, lookups=on(database))
    assert bay.take("1,Ann", "2,Bob", "3,Cy", "4,", "5,Zoe", "6,ann").exit_status == 3
    assert bay.sql() == [("1", "Ann", 1), ("4", None, None), ("5", "Zoe", None)]
    assert {problem.rule for id in ("1:3", "1:4", "1:7") for problem in bay.row(id).problems} == {"lookup"}
    assert "different" in bay.row("1:3").error_detail and bay.project.nearest("1:7")["name"][0] == "Ann"

    database.sql(f"INSERT INTO {database.table} VALUES ('Cy', 9)")
    bay.project.run()
    assert ("3", "Cy", 9) in bay.sql() and len(bay.sql()) == 4
    assert [event.reason for event in bay.project.history("1:4").events] == ["The look-up people has changed"]
    assert bay.project.history("1:7").events == []


def test_a_query_never_writes(bay, database):
    for query in ("DELETE FROM {}", "SELECT 1; DELETE FROM {}", "WITH d AS (DELETE FROM {} RETURNING name) TABLE d"):
        bay.feed(CHECKED, lookups=on(database, query))
        assert "look-up people" in bay.take("1,Ann").troubles[0].message
    assert (len(database.sql(f"SELECT * FROM {database.table}")), bay.statuses()) == (5, {})


@pytest.mark.sampled
def test_too_many_rows_or_a_missing_column_are_refused(bay, database):
    bay.feed(CHECKED, lookups=on(database, max_rows=4))
    bay.drop("a.csv", "id,name\n1,Ann\n")
    assert "more than 4 rows" in (result := bay.cli("run")).out + result.err and result.status == 2
    bay.feed(TRANSLATED, lookups=on(database, "SELECT name FROM {}"))
    with pytest.raises(SetupError, match='has no column "no"'):
        bay.project.check("test", bay.folder / "in/a.csv")


def test_an_endless_query_is_refused(bay):
    bay.sql("CREATE TABLE x (a)")
    endless = "WITH RECURSIVE n(a) AS (SELECT 1 UNION ALL SELECT a + 1 FROM n) SELECT a FROM n"
    bay.feed(CHECKED, lookups={"people": {"query": endless, "max_rows": 1000}})
    assert bay.take("1,Ann").exit_status == 2


def test_values_compare_by_the_fields_type(bay):
    bay.sql("CREATE TABLE x AS SELECT 7 AS n, 'seven' AS word, 1.5 AS d")
    fields = {
        "id": {"type": "integer", "lookup": "n"},
        "word": {"from": "id", "lookup": "n.word"},
        "name": {"type": "decimal", "scale": 2, "lookup": "d"},
    }
    bay.feed(fields, lookups={"n": {"query": "SELECT n, word FROM x"}, "d": {"query": "SELECT d FROM x"}})
    bay.take("007,1.50", "8,1.5")
    assert bay.sql() == [(7, "seven", "1.50")]


@pytest.mark.parametrize("answer", ["1,500", "2.555", ""])
def test_a_row_waits_for_an_answer_that_fits(bay, answer):
    listing(bay, f"Ann;{answer}")
    price = {"from": "name", "lookup": "people.no", "type": "decimal", "scale": 2, "decimal": ",", "required": True}
    bay.feed({"id": {}, "price": price}, lookups=IN_FILE)
    bay.take("1,Ann", "2,")
    assert bay.row("1:2").error_detail.startswith("name's no in the look-up people is ")
    assert bay.row("1:3").error_detail == "name is empty"
    listing(bay, "Ann;1.50")
    bay.project.run()
    assert bay.sql() == [("1", "1.50")]


def test_a_partners_correction_goes_before_a_row_that_has_waited(bay):
    listing(bay, "Ann;1")
    bay.feed(CHECKED, lookups=IN_FILE, on_duplicate="repair")
    bay.take("1,Cy")
    listing(bay, "Ann;1", "Cy;2")
    assert (bay.take("1,Ann").exit_status, bay.sql()) == (0, [("1", "Ann")])


def test_a_lines_column_is_checked_and_translated(bay):
    listing(bay, "Ann;1", "Bob;2")
    lines = {"fields": {name: TRANSLATED[name] for name in ("name", "no")}}
    bay.feed("id", lines=lines, lookups=IN_FILE, target=TABLE | {"lines_table": "l"})
    bay.take("7,Ann", "7,Cy")
    bay.project.fix("1:3", {"name": "Bob"})
    bay.project.deliver()
    assert bay.sql("SELECT name, no FROM l ORDER BY 1") == [("Ann", 1), ("Bob", 2)]


def test_one_that_cannot_be_read_is_an_outage(staged):
    staged.feed(CHECKED, lookups=IN_FILE)
    assert (staged.take("1,Ann", "2,Cy").exit_status, staged.statuses(), staged.listing("in")) == (4, {}, ["f1.csv"])
    listing(staged, "Ann;1")
    staged.project.run()
    (staged.folder / "people.csv").unlink()
    before = staged.row(id := next(staged.project.rows(status="ERROR")).id)
    with pytest.raises(AwayError, match="people cannot be read"):
        staged.project.fix(id, {"name": "Ann"})
    assert (staged.project.run().exit_status, staged.row(id), staged.sql()) == (4, before, [("1", "Ann")])


def test_a_fix_and_a_check_use_the_look_up(bay):
    listing(bay, "Ann;1", "Zoë;2")
    bay.feed(TRANSLATED | {"name": {"lookup": "people", "message": "Who is that?"}}, lookups=IN_FILE)
    bay.take("1,Zoe")
    assert "Who is that?" in bay.cli("check", "test", bay.drop("x.csv", "id,name\n2,Cy\n", "elsewhere")).out
    assert bay.project.fix("1:2", {"name": "Cy"}).rows == {"ERROR": 1}
    bay.project.fix("1:2", {"name": "Zoë"})
    bay.project.deliver()
    assert bay.sql() == [("1", "Zoë", 2)]


@pytest.mark.both_stages
def test_a_row_goes_in_the_run_in_which_another_feed_delivers_its_customer(staged):
    staged.sql("CREATE TABLE people (id text PRIMARY KEY, name text)")
    staged.feed(CHECKED, name="a_invoices", lookups={"people": {"query": "SELECT name FROM people"}})
    staged.feed(name="people", source={"url": "people/in"}, target=TABLE | {"table": "people"})
    staged.drop("p.csv", "id,name\n1,Ann\n", "people/in")
    assert (staged.take("7,Ann").exit_status, staged.sql()) == (0, [("7", "Ann")])
    assert {file.status for file in staged.project.files()} == {"SUCCESS"}


@pytest.mark.parametrize("layout", ["repeated", thorough("types"), thorough("jsonl")])
def test_a_document_waits_whole_for_a_lines_article(bay, layout):
    listing(bay, "1;10")
    invoices.declare(bay, layout, lookups=IN_FILE)
    bay.edit("feeds/test.toml", '"pos" = {', '"pos" = {lookup = "people", ')
    bay.drop("a.csv", invoices.written(layout, [("A", "3", "1", "2"), ("B", "1", "1")]))
    bay.project.run()
    assert invoices.booked(bay) == [("B", "1", "1")]
    listing(bay, "1;10", "2;20")
    bay.project.run()
    assert invoices.booked(bay) == [("A", "3", "1", "2"), ("B", "1", "1")]


def test_an_idle_feed_reads_a_look_up_only_for_waiting_rows_and_once_for_each_refresh(bay):
    listing(bay, "Ann;1")
    bay.feed(CHECKED, lookups=IN_FILE)
    bay.take("1,Ann")
    with mock.patch.object(lookups, "_from_file", wraps=lookups._from_file) as read:
        bay.project.run()
        assert read.call_count == 0
        bay.take("2,Cy")
        read.reset_mock()
        known = lookups.Lookups(bay.project.services.catalog.rules("test").feed)
        for later, count in [(0, 1), (299, 1), (301, 2)]:
            with mock.patch.object(lookups, "monotonic", return_value=later):
                known.forget(only_old=True)
                assert (len(known("people")), read.call_count) == (1, count)


def test_under_watch_a_waiting_row_goes_by_itself(bay):
    listing(bay, "Ann;1")
    bay.feed(CHECKED, lookups={"people": {"file": "people.csv", "refresh": 0.5}}, source={"poll": 0.2})
    bay.take("1,Ann", "2,Cy")
    bay.spawn("run", "--watch")
    bay.drop("b.csv", "id,name\n3,Ann\n")
    wait_for(lambda: len(bay.sql()) == 2)
    listing(bay, "Ann;1", "Cy;2")
    wait_for(lambda: len(bay.sql()) == 3)


def test_its_url_is_a_secret(bay, postgresql):
    url = f"postgresql://nobody:hush-hush@127.0.0.1:{postgresql.port}/none"
    bay.feed(CHECKED, lookups={"people": {"url": url, "query": "SELECT 1"}})
    bay.drop("a.csv", "id,name\n1,Ann\n")
    said = [bay.cli(*command.split()) for command in ("run", "status", "rules test", "check --connect")]
    assert said[0].status in (2, 4) and "people" in said[2].out
    assert not [each for each in said if "hush-hush" in each.out + each.err]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"id": {"lookup": "people.no"}}, "key"),
        ({"id": {}, "name": {"lookup": "peple"}}, "people"),
        ({"id": {}, "name": {"value": "id IN (SELECT a FROM b)"}}, r"\[lookups.NAME\]"),
        ({"id": {}, "name": {"value": "soundex(id)"}}, "no function soundex"),
    ],
)
def test_wrong_settings_name_the_remedy(bay, fields, words):
    bay.feed(fields, lookups=IN_FILE)
    with pytest.raises(SetupError, match=words):
        bay.project.services.catalog.rules("test")


def test_a_miss_that_an_undo_brings_back_goes_by_itself_once_its_value_exists(bay):
    (customers := bay.folder / "customers.csv").write_text("id\nC1\n")
    bay.feed({"id": {}, "name": {"lookup": "customers"}}, lookups={"customers": {"file": "customers.csv"}})
    bay.take("1,C9", "2,C8")
    change = bay.project.dismiss(["1:2"], reason="unknown")
    customers.write_text("id\nC1\nC9\n")
    bay.project.run()
    bay.project.undo(change.id)
    bay.project.run()
    assert bay.sql() == [("1", "C9")]


def test_a_lookup_that_has_become_empty_is_away_until_that_is_accepted(bay):
    listing(bay)
    bay.feed(CHECKED, lookups=IN_FILE)
    assert bay.take("1,Ann").exit_status == 3  # it has never had rows
    listing(bay, "Ann;1")
    bay.project.run()
    listing(bay)
    report = bay.take("2,Ann")
    assert report.exit_status == 4 and "is empty, but has had rows" in report.troubles[0].message
    assert bay.statuses() == {"1:2": "COMPLETED"}
    bay.project.resume("test")
    assert bay.project.run().exit_status == 3 and bay.row("2:2").status == "ERROR"


def test_a_typing_error_in_a_query_is_a_wrong_set_up(bay, database):
    bay.feed(CHECKED, lookups=on(database, "SELECT nmae FROM {}"))
    report = bay.take("1,Ann")
    assert report.exit_status == 2 and "`query`" in report.troubles[0].message and bay.statuses() == {}


def test_an_answer_without_a_zone_is_in_the_zone_of_its_field(bay):
    listing(bay, "Ann;2026-07-01 12:00", "Bob;2026-07-01 12:00+00:00")
    since = {"from": "name", "lookup": "people.no", "type": "datetime", "timezone": "Europe/Berlin"}
    bay.feed(CHECKED | {"since": since}, lookups=IN_FILE)
    bay.take("1,Ann", "2,Bob")
    assert [row.entity["since"] for row in bay.project.rows()] == ["2026-07-01T10:00:00", "2026-07-01T12:00:00"]


def test_numbers_are_known_as_such_after_an_empty_first_row(bay, database):
    query = "SELECT NULL AS no, 'Zoe' AS name UNION ALL SELECT no, name FROM {} WHERE no = 2"
    bay.feed({"id": {}, "name": {"lookup": "people.name"}}, lookups=on(database, query))
    assert bay.take("1,002").exit_status == 0 and bay.sql() == [("1", "Bob")]


def test_the_error_file_on_the_source_quotes_no_answer(bay):
    listing(bay, "Ann;4711", "Bob;4712")
    fields = TRANSLATED | {"no": TRANSLATED["no"] | {"max": 4711}}
    bay.feed(fields, lookups=IN_FILE, checks=[{"name": "low", "expect": "no <> 4711"}])
    bay.take("1,Ann", "2,Bob", "3,Cy")
    text = error_file(bay)
    assert "4711" not in text
    assert "4712" not in text
    assert text.count("name has a value that the receiver does not know") == 2
    assert "4712" in bay.row("1:3").error_detail
