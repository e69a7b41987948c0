"""`standard` and `call`."""

import sys
from unittest import mock

import pytest
from stdnum import iban
from support import judge

from loadbay import SetupError

GOOD, BAD = "DE89 3704 0044 0532 0130 00", "DE89370400440532013001"


def test_a_standard_runs_once_for_each_distinct_value():
    with mock.patch.object(iban, "validate", wraps=iban.validate) as validate:
        verdicts = judge({"n": {"standard": "iban"}}, [{"n": text} for text in (GOOD, BAD, "") * 50])
    assert ([valid for *_, valid in verdicts[:3]], validate.call_count) == ([True, False, True], 2)
    assert verdicts[1][1][0].rule == "standard"


@pytest.mark.parametrize("name", ["ibna", "util", "eu"])
def test_an_unknown_standard_is_a_wrong_set_up(bay, name):
    bay.feed({"id": {"standard": name}})
    with pytest.raises(SetupError, match="standard"):
        bay.project.services.catalog.rules("test")


@pytest.mark.parametrize(
    ("body", "status", "rows"),
    [
        ("rows['name'] != 'Bob'", 3, {"1:2": "COMPLETED", "1:3": "ERROR"}),
        ("1 / 0", 2, {}),
        ("__import__('sys').exit(0)", 2, {}),
        ("rows['name']", 2, {}),
        ("(rows['name'] != 'Bob')[:1]", 2, {}),
    ],
)
def test_a_function_judges_a_batch_and_its_faults_mark_no_row(bay, monkeypatch, body, status, rows):
    monkeypatch.syspath_prepend(bay.folder)
    (bay.folder / "own_checks.py").write_text(f"def check(rows):\n    return {body}\n")
    bay.feed(checks=[{"name": "own", "call": "own_checks:check", "message": "Not Bob"}])
    try:
        assert (bay.take("1,Ann", "2,Bob").exit_status, bay.statuses()) == (status, rows)
    finally:
        del sys.modules["own_checks"]
