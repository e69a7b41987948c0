"""One contract for every kind of target."""

from datetime import date, datetime
from decimal import Decimal

import pytest
import receivers
from bay import TABLE, interrupted_at

pytestmark = pytest.mark.sampled

TYPED = {
    "id": ({}, str),
    "name": ({"trim": False}, str),
    "quantity": ({"type": "integer"}, int),
    "amount": ({"type": "decimal", "scale": 4}, lambda value: Decimal(str(value))),
    "paid": ({"type": "boolean"}, lambda value: bool(int(value))),
    "due": ({"type": "date"}, lambda value: date.fromisoformat(str(value))),
    "seen": ({"type": "datetime"}, lambda value: datetime.fromisoformat(str(value))),
}


@pytest.fixture(params=receivers.ALL, ids=lambda kind: kind.__name__)
def receiver(request, stack):
    return request.param(request, stack)


def connect(bay, receiver, fields="id name", *, on_duplicate="reject", **target):
    bay.feed(fields, target=receiver.settings | target, on_duplicate=on_duplicate)
    receiver.set_up(bay, unique=on_duplicate == "replace")


def test_all_types_arrive_unchanged(bay, receiver):
    connect(bay, receiver, {name: settings for name, (settings, _) in TYPED.items()})
    odd = ' O\'Neil; "Ünï" 山田 😀 \\. \\N %s ? -- \n\t'
    report = bay.take(
        "001,,,,,,",
        '002,"{}",-9223372036854775808,12345678901234567890.1234,yes,0001-01-01,9999-12-31 23:59:59.999999'.format(
            odd.replace('"', '""')
        ),
        "003,NULL,0,-0.0001,no,2024-02-29,2026-03-29T02:30:00+02:00",
        header=",".join(TYPED),
    )
    assert (report.troubles, report.exit_status) == ([], 0), list(bay.project.rows())
    readers = [read for _, read in TYPED.values()]
    assert [
        [None if value is None else read(value) for value, read in zip(row, readers, strict=True)]
        for row in receiver.rows(TYPED)
    ] == [
        ["001", *[None] * 6],
        ["002", odd, -(2**63), Decimal("12345678901234567890.1234"), True, date.min, datetime.max],
        ["003", "NULL", 0, Decimal("-0.0001"), False, date(2024, 2, 29), datetime(2026, 3, 29, 0, 30)],
    ]


def test_a_refused_row_is_isolated_in_the_targets_words(bay, receiver):
    connect(bay, receiver)
    assert bay.take("1,Ann", "2,bad", "3,Cy").exit_status == 3
    assert receiver.rows(["id"]) == [("1",), ("3",)]
    assert bay.statuses() == {"1:2": "COMPLETED", "1:3": "ERROR", "1:4": "COMPLETED"}
    assert receivers.WORDS in bay.row("1:3").error_detail
    bay.project.fix("1:3", {"name": "Bob"})
    assert bay.project.deliver().exit_status == 0
    assert receiver.rows(["id", "name"]) == [("1", "Ann"), ("2", "Bob"), ("3", "Cy")]


def test_an_outage_marks_no_row(bay, receiver):
    connect(bay, receiver)
    with receiver.outage():
        assert bay.take("1,Ann", "2,Bob").exit_status == 4
    (status,) = bay.project.status()
    assert status.rows == {"READY": 2} and "Rows stay READY" in status.trouble
    assert bay.project.deliver().exit_status == 0
    assert (receiver.rows(["id"]), bay.project.status()[0].trouble) == ([("1",), ("2",)], None)


def test_a_repeated_send_has_one_effect(bay, receiver):
    connect(bay, receiver)
    with interrupted_at("send written"):
        bay.take("1,Ann", "2,Bob")
    assert set(bay.statuses().values()) == {"READY"}
    assert bay.project.deliver().exit_status == 0
    assert (receiver.rows(["id"]), set(bay.statuses().values())) == ([("1",), ("2",)], {"COMPLETED"})


@pytest.mark.parametrize("batch_size", [1, 100])
def test_the_last_row_of_a_key_wins(bay, receiver, small_batches, batch_size):
    connect(bay, receiver, on_duplicate="replace", batch_size=batch_size)
    bay.take("1,Ann", "2,Bob", "1,Anne", "z,Low", "Z,High")
    assert bay.take("2,BOB", "3,Cy", "z,Low").exit_status == 0
    assert sorted(receiver.rows(["id", "name"])) == [
        ("1", "Anne"),
        ("2", "BOB"),
        ("3", "Cy"),
        ("Z", "High"),
        ("z", "Low"),
    ]


def test_connecting_changes_nothing(bay, receiver):
    connect(bay, receiver)
    check = bay.cli("check", "test", "--connect")
    assert (check.status, receiver.rows(["id"])) == (0, []), check.err
    assert not (bay.folder / ".loadbay").exists()


def test_rows_can_be_withdrawn_while_the_target_is_away(bay, receiver):
    """A Python function may have done its work before it raised, so there a person must abandon the send."""
    connect(bay, receiver)
    with receiver.outage():
        bay.take("1,Ann", "2,Bob")
    bay.project.pause("test")
    if bay.project.status()[0].in_doubt:
        assert not receiver.has_receipts and bay.cli("abandon", "test", "--reason", "never ran").status == 3
    assert bay.project.withdraw(1, reason="wrong").rows == {"DISMISSED": 2}
    bay.project.resume("test")
    assert (bay.project.deliver().exit_status, receiver.rows(["id"])) == (0, [])


@pytest.mark.parametrize("step", ["send recorded", "send written"])
def test_a_send_in_doubt_is_never_split_and_has_one_effect(bay, receiver, step):
    connect(bay, receiver)
    with interrupted_at(step):
        bay.take("1,Ann", "2,Bob")
    bay.feed(target=receiver.settings | {"batch_size": 1})
    assert bay.project.deliver().exit_status == 0
    assert (receiver.rows(["id"]), set(bay.statuses().values())) == ([("1",), ("2",)], {"COMPLETED"})


@pytest.mark.parametrize("receiver", receivers.TABLES, indirect=True, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("name", [{}, {"required": True}], ids=["nullable", "not null"])
def test_an_upsert_leaves_alone_a_column_that_the_file_lacks(bay, receiver, name):
    fields = {"id": {}, "name": name, "loud": {"value": "upper(name)"}, "price": {}, "unit": {"default": "kg"}}
    connect(bay, receiver, fields, on_duplicate="replace")
    bay.take("1,Pen,1,g", "2,Pad,2,g", header="id,name,price,unit")
    optional = {"optional_column": True}
    fields |= {"name": optional, "unit": fields["unit"] | optional, "price": {"required": True}}
    bay.feed(fields, target=receiver.settings, on_duplicate="replace")
    bay.take("1,11", "2,", header="id,price")
    bay.project.fix("2:3", {"price": "22"})
    assert bay.project.deliver().exit_status == 0
    assert receiver.rows(fields) == [("1", "Pen", "PEN", "11", "kg"), ("2", "Pad", "PAD", "22", "kg")]
    assert not any(finding.is_fault for finding in bay.project.verify_target())


def connect_deleting(bay, receiver, fields="id name", *, target=(), **settings):
    settings = settings or {"snapshot": {}}
    bay.feed(fields, target=receiver.settings | receiver.deleting | dict(target), on_duplicate="replace", **settings)
    receiver.set_up(bay, unique=True)


def test_what_a_snapshot_lacks_is_deleted_and_comes_back(bay, receiver, small_batches):
    connect_deleting(bay, receiver)
    assert bay.cli("check", "test", "--connect").status == 0
    bay.take("1,Ann", "a/b ?%,Bob", "z,Low", "Z,High", "5,Eve")
    assert bay.take("1,Anne", "z,Low", "5,Eve").exit_status == 0
    assert sorted(receiver.rows(["id", "name"])) == [("1", "Anne"), ("5", "Eve"), ("z", "Low")]
    assert bay.take("1,Anne", "Z,High", "5,Eve").exit_status == 0
    assert sorted(receiver.rows(["id", "name"])) == [("1", "Anne"), ("5", "Eve"), ("Z", "High")]


def test_a_file_of_changes_deletes_in_order_and_a_key_that_the_target_lacks_is_no_fault(bay, receiver):
    fields = {"op": {"deliver": False}, "id": {}, "name": {"required": True}}
    connect_deleting(bay, receiver, fields, delete_when="op = 'D'")
    bay.take("I,1,Ann", "I,2,Bob", "I,3,Cy", header="op,id,name")
    report = bay.take("D,1,", "I,4,Di", "D,9,", "D,2,", "I,2,Bobby", "U,3,Cyd", "D,3,", header="op,id,name")
    assert (report.exit_status, report.files[0].deletes) == (0, 4)
    assert receiver.rows(["id", "name"]) == [("2", "Bobby"), ("4", "Di")]


@pytest.mark.parametrize("step", ["send recorded", "send written"])
def test_a_delete_in_doubt_has_one_effect(bay, receiver, step):
    connect_deleting(bay, receiver)
    bay.take("1,Ann", "2,Bob")
    with interrupted_at(step):
        bay.take("1,Ann")
    assert bay.take("1,Ann", "2,Bobby").exit_status == 0
    assert receiver.rows(["id", "name"]) == [("1", "Ann"), ("2", "Bobby")]


def test_a_refused_row_of_a_snapshot_keeps_its_key_and_holds_up_no_delete(bay, receiver):
    connect_deleting(bay, receiver)
    bay.take("1,Ann", "2,Bob", "3,Cy")
    assert bay.take("1,Ann", "2,bad").exit_status == 3
    assert receiver.rows(["id", "name"]) == [("1", "Ann"), ("2", "Bob")]


@pytest.mark.parametrize("receiver", receivers.TABLES, indirect=True, ids=lambda kind: kind.__name__)
def test_a_soft_delete_marks_the_row_and_spares_other_writers(bay, receiver):
    fields = {"id": {"type": "integer"}, "name": {}, "state": {"value": "'active'"}}
    connect_deleting(bay, receiver, fields, target={"on_delete": {"state": "gone"}})
    receiver.sql(f"INSERT INTO {receiver.table} VALUES (9, 'Theirs', 'active')")
    bay.take("1,Ann", "2,Bob")
    assert bay.take("1,Ann").exit_status == 0
    assert receiver.rows(fields) == [(1, "Ann", "active"), (2, "Bob", "gone"), (9, "Theirs", "active")]
    assert not any(finding.is_fault for finding in bay.project.verify_target())
    bay.take("2,Bob", "1,Ann")
    assert receiver.rows(["state"]) == [("active",)] * 3


@pytest.mark.parametrize("receiver", receivers.TABLES, indirect=True, ids=lambda kind: kind.__name__)
def test_a_delete_finds_a_key_of_any_types(bay, receiver):
    kinds = {name: settings for name, (settings, _) in TYPED.items() if name != "name"}
    kinds["seen"] = {"type": "datetime", "timezone": "Europe/Berlin"}
    connect_deleting(bay, receiver, kinds | {"name": {}}, key=list(kinds), snapshot={})
    header, kept = ",".join([*kinds, "name"]), "a,1,1.5,no,2026-01-31,2026-01-31 10:00,Ann"
    bay.take(kept, "a|\\b,-7,10.50,yes,2026-02-01,2026-07-01 10:00:00.25,Bob", header=header)
    assert (bay.take(kept, header=header).exit_status, receiver.rows(["name"])) == (0, [("Ann",)])


@pytest.mark.parametrize("receiver", receivers.TABLES, indirect=True, ids=lambda kind: kind.__name__)
def test_lines_get_the_id_that_the_table_has_made(bay, receiver):
    link = {"lines_table": f"{receiver.settings['table']}_line", "lines_link": {"head": "own_id"}, "create": True}
    settings = {"lines": {"fields": {"item": {}}}, "snapshot": {}, "on_duplicate": "replace"}
    bay.feed(target=receiver.settings | receiver.deleting | link, **settings)
    receiver.connect(bay)
    joined = f"SELECT id, item FROM {receiver.table}_line l LEFT JOIN {receiver.table} h ON head = own_id ORDER BY 2"
    assert bay.take("z,Ann,a", "z,Ann,b", "Z,Bob,c", "3,Cy,d", header="id,name,item").exit_status == 0
    assert receiver.sql(joined) == [("z", "a"), ("z", "b"), ("Z", "c"), ("3", "d")]
    assert bay.take("4,Di,e", "z,Ann,f", "Z,Bob,c", header="id,name,item").exit_status == 0
    assert receiver.sql(joined) == [("Z", "c"), ("4", "e"), ("z", "f")]
    assert not any(finding.is_fault for finding in bay.project.verify_target())
    receiver.sql(f"DELETE FROM {receiver.table}_line WHERE item = 'f'")
    assert [finding.key for finding in bay.project.verify_target() if finding.is_fault] == ["z"]


def test_lines_get_the_new_heads_id_where_the_table_has_the_key_already(bay):
    bay.sql("CREATE TABLE t (own_id INTEGER PRIMARY KEY, id, name)")
    bay.sql("CREATE TABLE l (head, item)")
    bay.sql("INSERT INTO t VALUES (7, '1', 'Theirs')")
    bay.feed(lines={"fields": {"item": {}}}, target=TABLE | {"lines_table": "l", "lines_link": {"head": "own_id"}})
    assert (bay.take("1,Ann,a", header="id,name,item").exit_status, bay.sql("SELECT * FROM l")) == (0, [(8, "a")])


def for_receivers(kinds):
    return pytest.mark.parametrize("receiver", kinds, indirect=True, ids=lambda kind: kind.__name__)


def get_error_keys(bay):
    return [row.key for row in bay.project.rows() if row.status == "ERROR"]


@for_receivers(receivers.IGNORING_TABLES)
@pytest.mark.parametrize("key", ["id", None])
def test_ignored_insert_is_refused(bay, receiver, key):
    bay.feed(key=key, target=receiver.settings)
    receiver.set_up(bay, unique=False)
    receiver.ignore_statements("INSERT", receiver.table, "new.id = '2'")
    bay.take("1,Ann", "2,Bob", "3,Cy")
    assert list(bay.statuses().values()) == ["COMPLETED", "ERROR", "COMPLETED"]
    assert receiver.rows(["id"]) == [("1",), ("3",)]


@for_receivers(receivers.IGNORING_TABLES)
def test_ignored_update_is_refused(bay, receiver):
    connect(bay, receiver, on_duplicate="replace")
    bay.take("1,Ann", "2,Bob", "3,Cy")
    receiver.ignore_statements("UPDATE", receiver.table, "old.id <> '1'")
    bay.take("1,Anne", "2,Bobby", "3,Cy", "4,Di")
    assert get_error_keys(bay) == ["2"]
    assert receiver.rows(["name"]) == [("Anne",), ("Bob",), ("Cy",), ("Di",)]


@for_receivers(receivers.IGNORING_TABLES)
def test_ignored_partial_update_is_refused(bay, receiver):
    fields = {"id": {}, "name": {"required": True}, "price": {}}
    connect(bay, receiver, fields, on_duplicate="replace")
    bay.take("1,Pen,1", "2,Pad,2", header="id,name,price")
    receiver.ignore_statements("UPDATE", receiver.table, "old.id = '2'")
    bay.feed(fields | {"name": {"optional_column": True}}, target=receiver.settings, on_duplicate="replace")
    bay.take("1,11", "2,22", header="id,price")
    assert get_error_keys(bay) == ["2"]
    assert receiver.rows(["price"]) == [("11",), ("2",)]


@for_receivers(receivers.IGNORING_TABLES)
@pytest.mark.parametrize(("verb", "on_delete"), [("DELETE", "delete"), ("UPDATE", {"state": "gone"})])
def test_ignored_delete_is_refused(bay, receiver, verb, on_delete):
    fields = {"id": {}, "name": {}, "state": {"value": "'active'"}}
    connect_deleting(bay, receiver, fields, target={"on_delete": on_delete}, delete_when="name = 'D'")
    bay.take("1,Ann", "2,Bob")
    receiver.ignore_statements(verb, receiver.table, "old.id = '2'")
    bay.take("1,D", "2,D", "9,D")
    assert get_error_keys(bay) == ["2"]
    assert receiver.sql(f"SELECT id FROM {receiver.table} WHERE state = 'active'") == [("2",)]


@for_receivers(receivers.IGNORING_TABLES)
@pytest.mark.parametrize(("verb", "condition"), [("DELETE", "old.item = 'b'"), ("INSERT", "new.item = 'd'")])
def test_ignored_line_refuses_document(bay, receiver, verb, condition):
    target = receiver.settings | {"lines_table": f"{receiver.settings['table']}_line", "create": True}
    bay.feed(target=target, lines={"fields": {"item": {}}}, on_duplicate="replace")
    receiver.connect(bay)
    bay.take("1,Ann,a", "2,Bob,b", header="id,name,item")
    receiver.ignore_statements(verb, f"{receiver.table}_line", condition)
    bay.take("1,Anne,c", "2,Bobby,d", header="id,name,item")
    assert get_error_keys(bay) == ["2"]
    assert receiver.rows(["name"]) == [("Anne",), ("Bob",)]
    assert receiver.sql(f"SELECT id, item FROM {receiver.table}_line ORDER BY 1") == [("1", "c"), ("2", "b")]


def test_decimal_key_has_one_form(bay, receiver):
    """The target is set up for a text key, so it tells 1.5 from 1.50."""
    connect_deleting(bay, receiver)
    fields = {"id": {"type": "decimal"}, "name": {}}
    bay.feed(fields, target=receiver.settings | receiver.deleting, on_duplicate="replace", snapshot={})
    bay.take("1.50,Ann", "2.0,Bob", "30,Cy")
    assert bay.take("2.00,Bobby", "30.0,Cyd").exit_status == 0
    assert [(str(key), name) for key, name in receiver.rows(["id", "name"])] == [("2", "Bobby"), ("30", "Cyd")]


@for_receivers(receivers.TABLES)
def test_typed_key_is_deleted_from_text_columns(bay, receiver):
    key_fields = {name: settings for name, (settings, _) in TYPED.items() if name not in ("id", "name")}
    key_fields["seen"] = {"type": "datetime", "timezone": "UTC"}
    settings = {"key": list(key_fields), "on_duplicate": "replace", "snapshot": {}}
    connect_deleting(bay, receiver, {name: {} for name in [*key_fields, "name"]}, key=list(key_fields), snapshot={})
    bay.feed(key_fields | {"name": {}}, target=receiver.settings | receiver.deleting, **settings)
    header = ",".join([*key_fields, "name"])
    kept = "1,1.5,no,2026-01-31,2026-01-31 10:00,Ann"
    deleted = ["007,10.50,yes,2026-02-01,2026-07-01 10:00:00.25,Bob", "8,1,no,2026-02-01,2026-07-01 10:00,Cy"]
    assert bay.take(*deleted, kept, header=header).exit_status == 0
    assert bay.take(kept, header=header).exit_status == 0
    assert receiver.rows(["name"]) == [("Ann",)]
