"""Rows that lack optional columns: partial updates in a file of changes, and omitted values in a snapshot."""

import json
import random

import psycopg
import pytest
from bay import TABLE
from support import thorough

OPTIONAL = {"optional_column": True}
FIELDS = {"id": {}, "a": OPTIONAL | {"pattern": "[a-z0-9]*"}, "b": OPTIONAL}
DELETING = TABLE | {"on_delete": "delete"}


def declare_feed(harness, fields=FIELDS, **settings):
    harness.feed(fields, **{"on_duplicate": "replace", "format": {"kind": "jsonl"}} | settings)


def import_lines(harness, *records):
    lines = [record if isinstance(record, str) else json.dumps(record) for record in records]
    harness.drop(f"f{len(harness.project.files()) + 1:03}.jsonl", "\n".join([*lines, ""]))
    return harness.project.import_files()


def deliver_and_read(harness):
    assert harness.project.run().troubles == []
    assert harness.project.verify() == []
    assert [finding for finding in harness.project.verify_target() if finding.is_fault] == []
    return harness.sql()


@pytest.mark.sampled
@pytest.mark.both_stages
@pytest.mark.parametrize("transaction", ["batch", "file"])
def test_partial_updates_in_one_file_all_apply(staged, transaction):
    declare_feed(staged, target=TABLE | {"transaction": transaction})
    records = [{"b": "lost"}, {"a": "first", "b": "first"}, {"a": "second"}, {"b": "third"}]
    import_lines(staged, {"id": "2", "b": "other"}, *({"id": "1"} | record for record in records))
    assert deliver_and_read(staged) == [("1", "second", "third"), ("2", None, "other")]
    assert list(staged.statuses(status="SUPERSEDED")) == ["1:2"]


def test_partial_update_after_delete_starts_empty(bay):
    declare_feed(bay, FIELDS | {"op": OPTIONAL | {"deliver": False}}, delete_when="op = 'D'", target=DELETING)
    import_lines(bay, {"id": "1", "a": "old", "b": "old"})
    import_lines(bay, {"id": "1", "op": "D"}, {"id": "1", "a": "new"})
    assert deliver_and_read(bay) == [("1", "new", None)]


@pytest.mark.sampled
@pytest.mark.parametrize("is_gated", [False, True])
def test_late_correction_writes_only_unwritten_columns(bay, is_gated):
    declare_feed(bay, gate={"min_rows": 2 * is_gated})
    import_lines(bay, {"id": "1", "a": "BAD", "b": "old"}, {"id": "2", "a": "BAD"})
    import_lines(bay, {"id": "1", "b": "new"})
    if is_gated:
        bay.project.approve(2, reason="checked")
    assert deliver_and_read(bay) == [("1", None, "new")]
    bay.project.fix("1:1", {"a": "fixed"})
    assert deliver_and_read(bay) == [("1", "fixed", "new")]


def test_approval_covers_late_partial_update(bay):
    declare_feed(bay, gate={"approve": True})
    import_lines(bay, {"id": "1", "a": "BAD", "b": "old"}, {"id": "1", "b": "new"})
    bay.project.fix("1:1", {"a": "fixed"})
    bay.project.approve(1, reason="checked")
    assert deliver_and_read(bay) == [("1", "fixed", "new")]


@pytest.mark.thorough
def test_refused_partial_update_can_be_retried(bay):
    bay.sql("CREATE TABLE t (id PRIMARY KEY, a, b)")
    bay.sql("CREATE TRIGGER no BEFORE INSERT ON t WHEN new.a = 'x' BEGIN SELECT RAISE(ABORT, 'no'); END")
    declare_feed(bay)
    import_lines(bay, {"id": "1", "a": "x", "b": "old"}, {"id": "1", "b": "new"})
    assert bay.project.run().exit_status == 3
    bay.sql("DROP TRIGGER no")
    bay.project.retry(["1:1"])
    assert deliver_and_read(bay) == [("1", "x", "new")]


@pytest.mark.thorough
def test_late_document_keeps_newer_lines(bay):
    declare_feed(bay, lines={"from": "items", "fields": {"item": {}}}, target=TABLE | {"lines_table": "l"})
    import_lines(bay, {"id": "1", "a": "BAD", "items": [{"item": "old"}]})
    import_lines(bay, {"id": "1", "b": "new", "items": [{"item": "new"}]})
    bay.project.run()
    bay.project.fix("1:1", {"a": "fixed"})
    assert deliver_and_read(bay) == [("1", "fixed", "new")]
    assert bay.sql("SELECT item FROM l") == [("new",)]


@pytest.mark.thorough
def test_partial_updates_keep_order_in_postgresql(bay, postgresql, small_batches):
    url = postgresql.new_database()
    declare_feed(bay, {"id": {"type": "decimal"}, "a": OPTIONAL, "b": OPTIONAL}, target=TABLE | {"url": url})
    records = [
        {"id": "1.50", "a": "first", "b": "first"},
        {"id": "1.5", "a": "second"},
        {"id": "2", "a": "old", "b": "old"},
    ]
    import_lines(bay, *records, *({"id": number, "a": "x"} for number in range(2, 8)))
    assert bay.project.run().exit_status == 0
    with psycopg.connect(url) as connection:
        rows = connection.execute("SELECT a, b FROM t WHERE id <= 2 ORDER BY id").fetchall()
    assert rows == [("second", "first"), ("x", "old")]


@pytest.mark.sampled
@pytest.mark.parametrize("seed", [0, 1, *map(thorough, range(2, 30))])
def test_target_equals_updates_applied_in_order(bay, small_batches, seed):
    """Corrections, undo, withdrawal and the gate change when a row is sent, but never the final values."""
    generator = random.Random(seed)
    declare_feed(bay, FIELDS | {"c": OPTIONAL}, gate={"min_rows": 3})
    expected = {}
    for file_number in range(1, 6):
        records = []
        for line in range(generator.randint(1, 6)):
            columns = generator.sample("abc", generator.randint(1, 3))
            value = f"{generator.choice('vvV')}{file_number}{line}"
            records.append({"id": generator.choice("12")} | dict.fromkeys(columns, value))
        import_lines(bay, *records)
        if generator.random() < 0.2:
            bay.project.withdraw(file_number, reason="wrong file")
            continue
        for record in records:
            expected.setdefault(record["id"], {}).update(record | ({"a": record["a"].lower()} if "a" in record else {}))
        for row in list(bay.project.rows(status="ERROR"))[:1]:
            change = bay.project.fix(row.id, {"a": row.original["a"].lower()})
            if generator.random() < 0.5:
                bay.project.undo(change.id)
        if generator.random() < 0.5:
            approve_all_files(bay)
            bay.project.run()
    while open_rows := list(bay.project.rows(status="ERROR")):
        row = generator.choice(open_rows)
        bay.project.fix(row.id, {"a": row.original["a"].lower()})
        bay.project.run()
    approve_all_files(bay)
    assert deliver_and_read(bay) == [tuple(map(expected[key].get, ["id", *"abc"])) for key in sorted(expected)]


def approve_all_files(harness):
    for file in harness.project.files_at_gate():
        if file.needs_approval:
            harness.project.approve(file.id, reason="checked")


def write_xml(records):
    elements = ("".join(f"<{name}>{value}</{name}>" for name, value in record.items()) for record in records)
    return "<all>" + "".join(f"<record>{element}</record>" for element in elements) + "</all>"


SNAPSHOT_FORMATS = {
    "xml": ({"kind": "xml", "records": "all/record"}, write_xml),
    "json": ({"kind": "json"}, json.dumps),
    "jsonl": ({"kind": "jsonl"}, lambda records: "".join(json.dumps(record) + "\n" for record in records)),
}


@pytest.mark.sampled
@pytest.mark.parametrize("kind", SNAPSHOT_FORMATS)
@pytest.mark.parametrize("index_with_value", [0, 39])
def test_snapshot_clears_omitted_value(bay, small_batches, kind, index_with_value):
    format_settings, serialize = SNAPSHOT_FORMATS[kind]
    fields = FIELDS | {"upper_a": {"value": "upper(a)"}}
    declare_feed(bay, fields, format=format_settings, snapshot={}, target=DELETING)
    bay.drop("1.txt", serialize([{"id": str(number), "a": "old", "b": "kept"} for number in range(10, 50)]))
    records = [{"id": str(number)} for number in range(10, 50)]
    records[index_with_value]["a"] = "new"
    bay.drop("2.txt", serialize(records))
    expected = [(record["id"], record.get("a"), "kept", "NEW" if "a" in record else None) for record in records]
    assert deliver_and_read(bay) == expected


@pytest.mark.thorough
def test_snapshot_clears_omitted_value_of_corrected_rows(bay):
    declare_feed(bay, FIELDS | {"c": OPTIONAL}, snapshot={}, target=DELETING)
    import_lines(bay, *({"id": key, "a": "old", "b": "old", "c": "kept"} for key in "123"))
    import_lines(bay, {"id": "1", "b": "new"}, {"id": "2", "a": "BAD"}, '{"id": "3",')
    bay.project.fix("2:2", {"a": "fixed"})
    bay.project.fix("2:3", raw='{"id": "3"}')
    assert deliver_and_read(bay) == [
        ("1", None, "new", "kept"),
        ("2", "fixed", None, "kept"),
        ("3", None, None, "kept"),
    ]
