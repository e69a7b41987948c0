"""A value of `format.preamble` holds for the whole file, so no later line may contradict it."""

import pytest
from support import read
from writers import workbook

from loadbay import FileFailed

ACCOUNT = {"preamble": [r"Account: (?P<account>\d+)"]}


def test_second_batch_header_fails_file(bay):
    format = {"kind": "fixed", "skip_rows": "1|5|8", "preamble": ["^5(?P<company>.{4})"]}
    bay.feed({"id": {"at": [2, 4]}, "company": {}}, format=format)
    bay.drop("a.ach", "1FILE\n5ACME\n6001\n8\n5BETA\n6002\n8\n")
    bay.drop("b.ach", "1FILE\n5ACME\n6003\n8\n5ACME\n6004\n8\n")
    failed_file, _ = bay.project.run().files
    assert failed_file.status == "FAILED"
    assert failed_file.reason.startswith('Line 5 has "BETA" where line 2 has "ACME"')
    assert bay.sql() == [("003", "ACME"), ("004", "ACME")]


@pytest.mark.parametrize("title", ["Account: 2", "Account: 2,", '"Account: 2",', "Acme Ltd. Account: 2"])
def test_second_title_fails_csv(title):
    with pytest.raises(FileFailed, match='Line 4 has "2" where line 1 has "1"'):
        read(f"Account: 1\nid,note\n7,a\n{title}\nid,note\n8,b\n", "id account", format=ACCOUNT)


def test_other_title_on_second_sheet_fails_workbook():
    data = workbook([["Account: 1"], ["id"], ["7"]], Second=[["Account: 2"], ["id"], ["8"]])
    with pytest.raises(FileFailed, match='Sheet "Second" row 1 has "2" where sheet "Sheet" row 1 has "1"'):
        read(data, "id account", format=ACCOUNT | {"sheet": "*"})


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"Account: (?P<account>\d+)", "Account: 1\nid,note\n7,From Account: 2\n"),
        (r"(?P<account>\d+)", "1\nid,note\n7,a\n"),
    ],
)
def test_match_in_data_row_is_ignored(pattern, text):
    ((_, cells),) = read(text, "id account", format={"preamble": [pattern]})
    assert cells["account"] == "1"
