"""What is particular to fixed width, JSON Lines, and the odd ways of quoting."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read
from writers import workbook, zipped

from loadbay.errors import FileFailed

FIXED, JSONL = {"kind": "fixed"}, {"kind": "jsonl"}
PLACES = {
    "id": {"at": [1, 2]},
    "total": {"at": [4, 9], "type": "decimal", "implied_scale": 2},
    "note": {"at": [10, 14]},
}


def cells(data, fields, **format):
    return [record[1] if len(record) == 3 else list(record[1].values()) for record in read(data, fields, format=format)]


def test_a_line_may_lack_its_last_spaces_but_no_digit():
    found = cells("a1 001250Jörg \r\na2x000100\na3 0012\na4\na5 0012500later\n", PLACES, **FIXED)
    assert found[:2] == [["a1", "001250", "Jörg"], ["a2", "x", "000100", ""]]
    assert ["within a number" in found[2], "short_rows" in found[3], "too long" in found[4]] == [True] * 3
    assert cells("a4\n", PLACES, short_rows="pad", **FIXED) == [["a4", "", ""]]


def test_fixed_width_with_a_trailer_and_a_changed_position(bay):
    bay.feed(
        PLACES | {"note": {"at": [10, 14], "required": True}},
        format=FIXED | {"trailer": r"T(?P<count>\d{3})(?P<total>\d+)", "skip_rows": "H"},
    )
    bay.drop("a.txt", "H2026\na1 001250x\na2 00010-\nT00200001240\n")
    assert bay.project.run().files[0].rows == {"COMPLETED": 1, "ERROR": 1} and bay.sql() == [("a1", "12.50", "x")]
    bay.edit("feeds/test.toml", "[4, 9]", "[3, 8]")
    bay.project.fix("1:3", {"note": "y"})
    assert "cut at other positions" in bay.row("1:3").error_detail


def test_json_keeps_digits_and_reaches_inside():
    fields = {"id": {"from": "buyer.id"}, "total": {}, "net": {"type": "decimal", "decimal": ","}, "paid": {}}
    data = (
        '{"buyer": {"id": 123456789012345678901234567890, "x": [1.10]}, "total": 12.50, "net": 2.375, "paid": true}\n'
    )
    first, second, *bad = cells(
        data + '{"Total": 1e-7}\n[1]\n{"total": NaN}\n{"total": 1, "TOTAL": 2}', fields, **JSONL
    )
    assert first == ["123456789012345678901234567890", "[1.10]", "12.50", "2,375", "true"] and second[2] == "1e-7"
    assert ["got array" in bad[0], "not one JSON object" in bad[1], "two spellings" in bad[2]] == [True] * 3


def test_a_member_that_comes_late_is_read_or_kept():
    data = '{"id": 1}\n' * 120 + '{"id": 2, "dueDate": "x", "more": {"a": 1}}'
    assert read(data, "id due_date", format=JSONL)[-1] == (
        121,
        {"id": "2", "due_date": "x", "other members": '{"more.a":"1"}'},
    )


@given(
    st.lists(
        st.dictionaries(st.sampled_from("ab"), st.text(st.characters(codec="utf-8", min_codepoint=1)), min_size=2),
        min_size=1,
    )
)
def test_any_json_text_is_read_as_it_was_written(rows):
    assert [
        row for _, row in read("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "a b", format=JSONL)
    ] == rows


@pytest.mark.parametrize(
    ("line", "format", "wanted"),
    [
        ('1, "Roe, Ann" ,"x" ', {}, ["1", "Roe, Ann", "x"]),
        ('="01",="Roe, Ann",x', {}, ['="01"', '="Roe, Ann"', "x"]),
        ('1,"a 24" screen, black","say "hi""', {"loose_quotes": True}, ["1", 'a 24" screen, black', 'say "hi"']),
        ('1,"Savings" X100,"TRANSFER, IN"', {"loose_quotes": True}, ["1", '"Savings" X100', "TRANSFER, IN"]),
        ("1,2,3,,", {"long_rows": "trim"}, ["1", "2", "3"]),
        ('1;;Ito; Jon;;"a;;\nb"', {"delimiter": ";;"}, ["1", "Ito; Jon", "a;;\nb"]),
    ],
)
def test_quotes_and_separators(line, format, wanted):
    assert cells(format.get("delimiter", ",").join("abc") + f"\n{line}\n", "a b c", **format) == [wanted]


@pytest.mark.parametrize(
    ("data", "setting"),
    [
        ('a,b\n1,"x" y\n', "format.loose_quotes"),
        ("a,b\n1,2,\n", 'format.long_rows = "trim"'),
        ("a;;b\n1;;x; y\n", 'format.delimiter = ";;"'),
    ],
)
def test_a_malformed_record_names_the_setting_that_reads_it(data, setting):
    assert setting in cells(data, "a b")[0]


def test_a_column_without_a_name_of_its_own_is_read_by_position():
    fields = {"a": {"from": "column_1"}, "b": {"from": "column_3"}, "id": {}}
    assert read("x,id,,x\n1,2,3,4\nx,id,,x\n", fields) == [(2, {"column_1": "1", "id": "2", "column_3": "3", "x": "4"})]


def test_a_header_far_down_and_content_whatever_its_wrapping():
    assert cells("note\n" * 60 + '="a",b\u200b\n1,2\n', "a b", header_within=70) == [["1", "2"]]
    assert cells(gzip.compress(zipped(a=workbook([["a"], ["x"]]))), "a") == [["x"]]


@pytest.mark.parametrize(
    ("data", "format", "says"),
    [
        ("a,b,c\n1,2,3\nA,C,B\n4,5,6\n", {}, "Line 3 is a second header"),
        ("a,b,c\n1,2,3\na,b,gross\n", {}, "Line 3 is a second header"),
        ('"a,b,c"\n"1,2,3"\n', {}, "one quoted cell"),
        ("aa,bb,c\n".encode("utf-16-le"), {}, "NULs between the letters"),
        ("\n <HTML><table>", {"encoding": "utf-16"}, "HTML"),
        ("a,b,x\n" * 60 + "a,b,c\n", {}, "format.header_within"),
        (b"-----BEGIN PGP MESSAGE-----\n", {}, "source.pgp_key"),
        (zipped(a="x", b="y"), {"member": "*.csv"}, "holds a, b"),
        ('[\n {"a": 1}\n]', JSONL, "one JSON document"),
        ('{"a": 1, "b": 2, "cc": 3}', JSONL, 'member "c" (nearest: "cc")'),
    ],
    ids=range(10),
)
def test_a_file_that_would_be_misread_fails_and_says_why(data, format, says):
    with pytest.raises(FileFailed) as caught:
        read(data, "a b c", format=format)
    assert says in str(caught.value)
