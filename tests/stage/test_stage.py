"""The stage's format, and its audit."""

import gzip
import re
import sqlite3
import subprocess
from contextlib import closing
from unittest import mock

import formats
import pytest
import sqlalchemy as sa
from servers.postgresql import query
from servers.process import program
from writers import workbook

from loadbay import UsageError
from loadbay.stage import Stage, tables, upgrade
from loadbay.stage.batches import Batches


def execute(bay, statement):
    return query(bay.stage, statement) if bay.stage else bay.sql(statement, ".loadbay/stage.db")


def structure(url, folder):
    if url.startswith("postgresql"):
        dump = subprocess.check_output([program("pg_dump", "postgresql"), "--schema-only", url], text=True)
        statements = [line for line in dump.splitlines() if not line.startswith(("--", "\\"))]
    else:
        with closing(sqlite3.connect(folder / url.removeprefix("sqlite:///"))) as db:
            statements = [
                line for (sql,) in db.execute("SELECT sql FROM sqlite_schema") for line in re.split("[,\n]", str(sql))
            ]
    # Alembic names its own table's key, and lists constraints in another order.
    return sorted(
        line.strip(", \t").replace('"', "") for line in statements if "version_num" not in line and line.strip()
    )


@pytest.mark.both_stages
def test_the_migrations_make_the_same_tables_as_a_fresh_stage(new_stage, tmp_path):
    fresh, migrated = new_stage(bare=True) or "sqlite:///fresh.db", new_stage(bare=True) or "sqlite:///migrated.db"
    with closing(Stage(fresh, tmp_path)) as stage, stage.read():
        pass
    url = migrated.replace("postgresql:", "postgresql+psycopg:").replace("sqlite:///", f"sqlite:///{tmp_path}/")
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        upgrade.migrate(connection)
    assert structure(migrated, tmp_path) == structure(fresh, tmp_path)


@pytest.mark.parametrize("format", formats.list_formats())
@pytest.mark.both_stages
def test_a_stage_of_each_format_opens_whole_and_goes_on(staged, format):
    then = formats.restore_stage(staged, str(format))
    formats.declare_feeds(staged)
    assert formats.select_stored_parts(formats.contents(staged.project), then) == then
    assert staged.project.services.logins.has_password("clerk", formats.PASSWORD)

    def verdicts():
        return [(row.id, row.status, row.entity, [p.rule for p in row.problems]) for row in staged.project.rows()]

    before = verdicts()
    staged.project.retry(feed="test")
    assert verdicts() == before
    staged.project.undo(2)
    staged.take("1,Zoë,1.50,2026-01-31", "3,Other,,", "7,Again,,", header="id,name,total,day")
    assert list(staged.statuses(file=6).values()) == ["SUPERSEDED", "REJECTED", "REJECTED"]
    assert (staged.row("2:4").status, list(staged.statuses(key="3"))) == ("ERROR", ["2:2", "6:3"])
    assert staged.sql() == [("8", "Hal", "-0.25", "2024-02-29")]
    assert staged.sql("SELECT * FROM people") == [("1", "Anne")]


@pytest.mark.parametrize("format", formats.list_formats("-gate"))
@pytest.mark.both_stages
def test_files_at_the_gate_go_on_with_their_returned_files_and_old_error_files_can_be_returned(staged, format):
    then = formats.restore_stage(staged, f"{format}-gate")
    formats.declare_gated_feeds(staged)
    old = {path.stem: path.read_text() for path in (formats.KEPT / f"{format}-gate").glob("*.csv")}
    assert [row.original for row in staged.project.rows()] == [each["row"]["original"] for each in then["rows"]]
    assert staged.project.verify() == [] and not staged.project.run().troubles
    assert not staged.sql("SELECT name FROM sqlite_schema WHERE name IN ('t', 'invoice')")

    waiting = [each.row.id for each in staged.project.approvals()]
    with pytest.raises(UsageError, match="you have edited it"):
        staged.project.acting_as("clerk").approve_rows(waiting)
    staged.project.acting_as("boss").approve_rows(waiting)
    header, *_, last = old["pay"].splitlines()
    staged.drop("again.csv", f"{header}\n{last.replace('5,,5', '5,Eve,5')}\n")
    header, *_, last = old["bills"].splitlines()
    staged.drop("again.csv", f"{header}\n{last}\nC,7,2,6,,\n", "invoices/in")
    staged.drop("again.csv", old["people"].replace("2,,", "2,Bob,"), "people/in")
    assert staged.project.run().exit_status == 0 and [each.exit_status for each in staged.project.status()] == [0] * 3
    assert staged.sql("SELECT id, name, total FROM t ORDER BY 1") == [
        ("1", "Ann", "1.00"),
        ("2", "Bob", "20.00"),
        ("3", "Cy", "3.00"),
        ("4", "Di", "4.00"),
        ("5", "Eve", "5.00"),
    ]
    lines = staged.sql("SELECT id, group_concat(amount) FROM (SELECT * FROM l ORDER BY pos) GROUP BY id")
    assert lines == [("A", "1,2"), ("B", "4,5"), ("C", "1,6")]
    assert staged.sql("SELECT * FROM people") == [("2", "Bob")]  # the target is not kept with the stage
    assert staged.sql("SELECT count(*) FROM loadbay_receipt") == [(2,)]


def test_a_stage_from_a_newer_release_is_refused_untouched(staged):
    staged.feed()
    staged.take("1,Ann")
    staged.drop("next.csv", "id,name\n2,Bob\n")
    execute(staged, "UPDATE loadbay_version SET version_num = '999'")
    before = execute(staged, "SELECT * FROM loadbay_feed, loadbay_file")
    for command in ("run", "status", "verify"):
        result = staged.cli(command)
        assert result.status == 2 and "from a newer Loadbay" in result.err
    assert (execute(staged, "SELECT * FROM loadbay_feed, loadbay_file"), staged.listing("in")) == (before, ["next.csv"])
    execute(staged, f"UPDATE loadbay_version SET version_num = '{tables.FORMAT}'")


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("UPDATE loadbay_file SET ready = 1, completed = completed - 1", "a recount gives 2 COMPLETED, 1 ERROR"),
        ("DELETE FROM loadbay_row", "an invalid row is READY or COMPLETED"),
        ("DELETE FROM loadbay_key", "2 READY or COMPLETED rows do not hold their key"),
        ("UPDATE loadbay_content SET records = substr(records, 1, 50)", "cannot be read"),
        ("DELETE FROM loadbay_content", "cannot be read"),
        ("UPDATE loadbay_file SET status = 'SUCCESS'", "its rows make it ERROR"),
    ],
)
def test_verify_finds_damage(bay, new_stage, damage, fault):
    bay.stage = new_stage()
    bay.configure()
    bay.feed()
    bay.take("1,Ann", "2,Bob", "3,")
    assert bay.cli("verify").out == "All adds up: 3 rows in 1 files.\n"
    execute(bay, damage)
    result = bay.cli("verify")
    assert result.status == 5 and fault in result.out


def test_values_survive_packing_whatever_their_cells(staged):
    staged.feed({"id": {}, "name": {"default": ""}, "note": {}, "sum": {"type": "decimal", "scale": 2}}, target=None)
    staged.take("1,,,1.50", "2, Bob ,x,2", header="id,name,note,sum")
    assert [list(row.entity.values()) for row in staged.project.rows()] == [
        ["1", "", None, "1.50"],
        ["2", "Bob", "x", "2.00"],
    ]


def test_a_search_opens_only_the_batch_that_has_the_key(staged, small_batches):
    staged.feed()
    staged.take(*(f"{number},Ann" for number in range(8)))
    with mock.patch.object(Batches, "packed", autospec=True, side_effect=Batches.packed) as packed:
        assert [row.id for row in staged.project.rows(key="5")] == ["1:7"]
    assert len({call.args[1] for call in packed.call_args_list}) == 1


def test_keys_that_the_first_release_read_otherwise_are_still_held(bay):
    bay.drop("stage.db", gzip.decompress((formats.KEPT / "1/sqlite.gz").read_bytes()), ".loadbay")
    for statement in (
        "INSERT INTO loadbay_key SELECT feed_id, '=\"01\"' || char(8203), 1, 2, 0 FROM loadbay_key WHERE key = '1'",
        "UPDATE loadbay_file SET name = 'a.xlsx' WHERE id = 1",
    ):
        bay.sql(statement, ".loadbay/stage.db")
    formats.declare_feeds(bay)
    bay.take('="01",Zoë,,', header="id,name,total,day")
    bay.drop("again.xlsx", workbook([["id", "name", "total", "day"], [2, "Bob"]], [("A2", '"C-"000')]))
    bay.project.run()
    assert [(row.key, row.status) for row in bay.project.rows(feed="test", after="6:0")] == [
        ("01", "REJECTED"),
        ("C-002", "REJECTED"),
    ]
    assert bay.project.verify() == []


@pytest.mark.both_stages
@pytest.mark.parametrize("kinds", [1, 3, 20])
def test_many_open_rows_keep_their_own_problems_and_are_counted_by_cause(staged, kinds):
    checks = [{"name": f"not_{n}", "expect": f"name <> '{n}'", "message": f"Is {n}"} for n in range(kinds)]
    staged.feed(checks=checks, source={"row_ids": False})
    names = [id * id % 97 % kinds for id in range(3500)]
    staged.take(*(f"{id},{name}" for id, name in enumerate(names)))
    assert [row.problems[0].message for row in staged.project.rows()] == [f"Is {name}" for name in names]
    expected = sorted(((f"Is {name}", names.count(name)) for name in set(names)), key=lambda each: (-each[1], each[0]))
    assert [(problem.cause, problem.rows) for problem in staged.project.problems()] == expected
    (error_file,) = staged.folder.glob("error/*_error_*")
    assert error_file.read_text().splitlines()[1:] == [f"{id},{name},Is {name}" for id, name in enumerate(names)]
