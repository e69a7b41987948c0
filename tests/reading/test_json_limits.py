"""JSON whose shape could take far more time than its size suggests."""

import json

import pytest
from support import read

from loadbay import FileFailed
from loadbay.reading import json_arrays

FORMAT = {"kind": "json", "records": "orders"}


def test_skipped_arrays_do_not_rescan_buffer(monkeypatch):
    scans = []
    scan = json_arrays._Document._whole_items
    monkeypatch.setattr(json_arrays._Document, "_whole_items", lambda document: scans.append(1) or scan(document))
    document = {f"a{number}": [number, {"b": []}] for number in range(5000)} | {"orders": [{"id": "1"}]}
    assert read(json.dumps(document), "id", format=FORMAT) == [(1, {"id": "1"})]
    assert len(scans) == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": ' + "[" * 150 + "]" * 150 + ', "orders": []}', "100 levels"),
        ('{"a": [1,\n2 3], "orders": []}', "line 2"),
        ('{"orders": [{"id": "ä"},\n{"id": NaN},\n{}]}', "line 2.*NaN is no JSON value"),
    ],
)
def test_malformed_json_names_cause(text, expected):
    with pytest.raises(FileFailed, match=expected):
        read(text, "id", format=FORMAT)


def test_column_limit_counts_nested_members():
    records = [{"id": "1"}] * 200 + [{"id": "2", f"a{number % 5}": {f"b{number}": 1}} for number in range(25)]
    with pytest.raises(FileFailed, match="columns"):
        read("\n".join(map(json.dumps, records)), "id", format={"kind": "jsonl"}, limits={"max_columns": 10})
