"""A field's `transform`, and auxiliary fields."""

import pytest
from support import judge, make_feed

from loadbay import SetupError
from loadbay.rules import Rules

SUFFIX = {"suffix": {"auxiliary": True}}
NAME = {"transform": "concat_ws('-', name, suffix)"}


def test_rules_apply_to_the_transformed_value():
    fields = SUFFIX | {"name": NAME | {"required": True, "max_length": 3, "map": {"a": "b", "b": "a"}}}
    rows = [{"name": name, "suffix": suffix} for name, suffix in [("a", ""), ("", "x"), ("c", "long"), ("", "")]]
    results = [(values["name"], [problem.rule for problem in problems]) for values, problems, _ in judge(fields, rows)]
    assert results == [("b", []), ("x", []), ("c-long", ["max_length"]), (None, ["required"])]


def test_key_is_made_from_values_as_read(bay):
    fields = SUFFIX | {"id": {"transform": "upper(id)"}, "name": NAME}
    fields |= {"part": {"value": "name", "deliver": False}, "copy": {"value": "name"}}
    bay.feed(fields, key=["id", "part"])
    bay.take("a,Ann,x", header="id,name,suffix")
    assert bay.row("1:2").key == "a|Ann"
    assert bay.sql() == [("a", "Ann-x", "Ann-x")]


def test_gate_check_sees_the_transformed_value(bay):
    fields = {"id": {}, "per": {"type": "integer"}, "price": {"type": "decimal", "transform": "price / per"}}
    bay.feed(fields, gate={"checks": [{"name": "total", "expect": "sum(price) = 0.05"}]})
    assert bay.take("1,100,5", header="id,per,price").exit_status == 0
    assert bay.sql() == [("1", 100, "0.05")]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"id": {"auxiliary": True}, "name": {}}, "the key uses this field"),
        ({"id": {}, "name": {"value": "id", "transform": "id"}}, "Put its expression into `value`"),
        ({"id": {}, "name": NAME}, 'fields.name.transform: "suffix" is not an earlier field'),
    ],
)
def test_invalid_transform_settings_are_refused(fields, message):
    with pytest.raises((ValueError, SetupError), match=message):
        Rules(make_feed(fields, key="id"))


def test_upsert_writes_transform_of_absent_column(bay):
    fields = {"id": {}, "alias": {"auxiliary": True}}
    fields["name"] = {"optional_column": True, "transform": "coalesce(name, alias)"}
    bay.feed(fields, on_duplicate="replace")
    bay.take("1,old", "2,kept")
    bay.take("1,new", "2,", header="id,alias")
    assert bay.sql() == [("1", "new"), ("2", "kept")]


def test_changes_list_edit_of_transform_input(bay):
    fields = {"id": {}, "per": {"type": "integer"}, "price": {"type": "decimal", "transform": "price / per"}}
    bay.feed(fields)
    bay.take("1,x,500", header="id,per,price")
    bay.project.fix("1:2", {"per": "100"})
    assert [line["column"] for line in bay.cli("changes", "--column", "price", "--format", "jsonl").json()] == ["per"]
