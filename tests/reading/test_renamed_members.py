"""An optional member of JSON, Parquet or XML that comes under a new name."""

import json
import random
import sys
from types import ModuleType

import pytest
from bay import TABLE
from writers import as_parquet

DISCOUNT = {"optional_column": True, "default": "0"}


def to_xml(name, value):
    if isinstance(value, list):
        return "".join(to_xml(name, item) for item in value)
    if isinstance(value, dict):
        value = "".join(to_xml(*member) for member in value.items())
    return f"<{name}>{value}</{name}>"


FORMATS = {
    "jsonl": ({"kind": "jsonl"}, lambda records: "".join(json.dumps(record) + "\n" for record in records)),
    "json": ({"kind": "json"}, json.dumps),
    "parquet": ({"kind": "parquet"}, as_parquet),
    "call": ({"call": "member_reader:load"}, json.dumps),
    "xml": ({"kind": "xml", "records": "Rows/Row"}, lambda records: to_xml("Rows", {"Row": records})),
}


@pytest.fixture(autouse=True)
def _member_reader(monkeypatch):
    module = ModuleType("member_reader")
    module.load = json.load
    monkeypatch.setitem(sys.modules, "member_reader", module)


def send_records(bay, kind, records):
    bay.drop(f"{len(bay.project.files())}.{kind}", FORMATS[kind][1](records))
    return bay.project.run().files[-1]


@pytest.mark.parametrize("kind", FORMATS)
def test_renamed_member_holds_file(bay, kind):
    bay.feed({"id": {}, "discount": DISCOUNT}, format=FORMATS[kind][0])
    send_records(bay, kind, [{"id": "1", "discount": "5", "note": "a"}])
    assert send_records(bay, kind, [{"id": "2", "note": "a"}]).reasons == []
    file = send_records(bay, kind, [{"id": "3", "rebate": "6", "note": "a"}])
    assert file.reasons == ["renamed"]
    assert 'it lacks "discount", which file 1 had, and has "rebate" instead' in file.gate
    assert bay.sql() == [("1", "5"), ("2", "0")]


@pytest.mark.parametrize("kind", ["jsonl", "xml"])
def test_renamed_line_member_is_read_after_remedy(bay, kind):
    def write_feed(*paths):
        lines = {"from": "items", "fields": {"discount": DISCOUNT | {"from": list(paths)}}}
        bay.feed("id", format=FORMATS[kind][0], lines=lines, target=TABLE | {"lines_table": "l"})

    separator = "/" if kind == "xml" else "."
    write_feed(f"price{separator}discount")
    send_records(bay, kind, [{"id": "1", "items": [{"price": {"discount": "5"}}]}])
    renamed_records = [{"id": "2", "items": [{"price": {"rebate": "6"}}]}]
    assert "loadbay withdraw 2" in send_records(bay, kind, renamed_records).gate
    write_feed(f"price{separator}discount", f"price{separator}rebate")
    bay.project.withdraw(2, reason="renamed")
    send_records(bay, kind, renamed_records)
    assert bay.sql("SELECT id, discount FROM l ORDER BY 1") == [("1", "5"), ("2", "6")]


def test_renamed_element_beside_records_holds_file(bay):
    bay.feed({"id": {}, "discount": DISCOUNT | {"from": "../discount"}}, format=FORMATS["xml"][0])
    bay.drop("a.xml", to_xml("Rows", {"note": "a", "discount": "5", "Row": {"id": "1"}}))
    bay.drop("b.xml", to_xml("Rows", {"note": "a", "rebate": "6", "Row": {"id": "2"}}))
    assert [file.reasons for file in bay.project.run().files] == [[], ["renamed"]]
    assert bay.sql() == [("1", "5")]


def test_rename_beyond_first_records_holds_file(bay):
    bay.feed({"id": {}, "discount": DISCOUNT}, format={"kind": "jsonl"})
    send_records(bay, "jsonl", [*({"id": f"A{number}"} for number in range(200)), {"id": "1", "discount": "5"}])
    records = [*({"id": f"B{number}"} for number in range(200)), {"id": "2", "rebate": "6"}]
    assert send_records(bay, "jsonl", records).reasons == ["renamed"]


def test_rename_after_format_3_file_holds_file(bay):
    bay.feed({"id": {}, "discount": DISCOUNT}, format={"kind": "jsonl"})
    send_records(bay, "jsonl", [{"id": "1", "discount": "5", "note": "a"}])
    (stage,) = bay.folder.glob(".loadbay/*.db")
    bay.sql("UPDATE loadbay_file SET layout = json_remove(layout, '$.absent_columns', '$.unread_paths')", stage)
    assert 'has "rebate" instead' in send_records(bay, "jsonl", [{"id": "2", "rebate": "6", "note": "a"}]).gate


def test_new_map_keys_do_not_hold_file(bay):
    bay.feed({"id": {}, "discount": DISCOUNT}, format={"kind": "jsonl"})
    send_records(bay, "jsonl", [{"id": "1", "discount": "5", "stock": {"A7": 1}}])
    assert send_records(bay, "jsonl", [{"id": "2", "stock": {"B9": 1}}]).reasons == []


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["jsonl", "xml"])
def test_sparse_members_rarely_hold_file(bay, kind):
    generator = random.Random(kind)
    rates = {"discount": 0.3, "coupon": 0.05, "note": 0.5, "gift": 0.1, "fax": 0.02, "vip": 0.005}
    bay.feed({"id": {}, "discount": DISCOUNT, "coupon": DISCOUNT}, format=FORMATS[kind][0])
    file_count = 150
    held_count = 0
    for file_number in range(file_count):
        records = [
            {"id": f"{file_number}-{index}"} | {name: "1" for name, rate in rates.items() if generator.random() < rate}
            for index in range(generator.choice([1, 3, 10, 100]))
        ]
        file = send_records(bay, kind, records)
        if file.reasons:
            held_count += 1
            bay.project.approve(file.id, reason="no new name")
    print(f"{held_count} of {file_count} healthy files are held")
    assert held_count <= file_count / 50
