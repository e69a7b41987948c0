"""What a partner finds on the source. Each internal name contains the marker `secret`."""

import pytest
from bay import TABLE
from returning import error_file, give_back

LOOKUPS = {"secret_codes": {"file": "codes.csv"}}
TRANSLATED = {"from": "name", "lookup": "secret_codes.secret_column"}


def read_reports(bay):
    paths = [*bay.folder.glob("error/*_error_*"), *bay.folder.glob("out/*")]
    assert paths
    return "".join(path.read_text("utf-8-sig") for path in paths)


def assert_no_internal_text(bay):
    reports = read_reports(bay)
    assert "secret" not in reports.lower()
    assert "`" not in reports


@pytest.fixture
def codes(bay):
    (bay.folder / "codes.csv").write_text("name,secret_column\nAnn,secret-1\nBob,\nCy,secret-2\nCy,secret-3\n")


def test_returned_file_does_not_quote_target(bay):
    bay.sql("CREATE TABLE secret_table (id text, name text CONSTRAINT secret_rule CHECK (name <> 'Ann'))")
    bay.feed(target=TABLE | {"table": "secret_table", "create": False}, source={"reply": "../out"})
    bay.take("1,Ann", "2,")
    give_back(bay, error_file(bay))
    assert "secret_rule" in bay.row("1:2").error_detail
    assert "The receiving system did not take this row" in read_reports(bay)
    assert_no_internal_text(bay)


@pytest.mark.parametrize(
    ("fields", "settings", "line", "expected"),
    [
        ({"code": TRANSLATED}, {}, "1,Di", "name has a value that the receiver does not know"),
        ({"code": TRANSLATED}, {}, "1,Cy", "name has a value that the receiver does not know"),
        ({"code": TRANSLATED | {"required": True}}, {}, "1,Bob", "name has a value that the receiver does not know"),
        ({"code": TRANSLATED | {"required": True}}, {}, "1,", "name is empty"),
        ({"code": TRANSLATED | {"max_length": 2}}, {}, "1,Ann", "name has a value that the receiver does not know"),
        ({"code": TRANSLATED, "upper": {"value": "upper(code)", "max_length": 2}}, {}, "1,Ann", "upper has a value"),
        ({"code": TRANSLATED, "number": {"value": "CAST(code AS INTEGER)"}}, {}, "1,Ann", "number cannot be computed"),
        ({"code": TRANSLATED | {"message": "Unknown customer"}}, {}, "1,Di", "Unknown customer"),
        ({"name": {}}, {"checks": [{"name": "known", "expect": "name = 'secret'"}]}, "1,Di", "The check known failed"),
        ({"name": {"type": "decimal"}}, {}, "1,12A", "expected a number such as 1234.50"),
        ({"name": {}}, {}, "1,Ann,extra", "Expected 2 fields, found 3"),
        ({"name": {}}, {}, "1", "Expected 2 fields, found 1"),
    ],
)
@pytest.mark.parametrize("limits", [{}, {"max_errors": 0}], ids=["error file", "failure reason"])
def test_row_problem_has_no_internal_text(bay, codes, fields, settings, line, expected, limits):
    bay.feed({"id": {}} | fields, lookups=LOOKUPS, limits=limits, source={"reply": "../out"}, **settings)
    bay.take(line)
    assert expected in read_reports(bay)
    assert_no_internal_text(bay)


def test_removing_lookup_does_not_reveal_earlier_answer(bay, codes):
    bay.feed({"id": {"type": "integer"}, "code": TRANSLATED | {"max_length": 2}}, lookups=LOOKUPS)
    bay.take("1,Ann", "x,")
    bay.feed({"id": {"type": "integer"}, "code": {"from": "name", "max_length": 2}})
    header, _, second_record = error_file(bay).splitlines()
    give_back(bay, f"{header}\n{second_record}\n")
    assert "secret-1" in bay.row("1:2").error_detail
    assert_no_internal_text(bay)


def test_duplicate_does_not_name_adopted_file(bay):
    bay.feed()
    bay.project.adopt("test", bay.drop("secret.csv", "id,name\n1,Ann\n", "lists"))
    bay.take("1,Bob", "2,Cy", "2,Di")
    assert "The receiver has a row with the same key already" in read_reports(bay)
    assert "Line 3 of the same file has the same key" in read_reports(bay)
    assert_no_internal_text(bay)


def test_reply_omits_adopted_keys(bay):
    target = TABLE | {"on_delete": "delete"}
    bay.feed(snapshot={}, on_duplicate="replace", source={"reply": "../out"}, target=target)
    bay.project.adopt("test", bay.drop("old.csv", "id,name\nsecret,Ann\n1,Bob\n2,Cy\n", "lists"))
    bay.take("1,Bob", "2,Cy")
    assert bay.project.files()[1].deletes == 1
    assert_no_internal_text(bay)


def test_reason_of_undelivered_file_does_not_quote_feed_error(bay):
    bay.feed(source={"move_after": "delivery"}, target={"url": "sqlite:///secret.db", "table": "t"})
    bay.take("1,Ann")
    assert "secret.db" in bay.project.files()[0].reason
    assert_no_internal_text(bay)


@pytest.mark.parametrize("content", ["", "id,other\n1,Ann\n", "a,b\n", b"id,name\n1,\xe9\n", "<?xml ?><a/>"])
def test_failure_reason_has_no_advice_about_settings(bay, content):
    bay.feed()
    bay.drop("a.csv", content)
    (file,) = bay.project.run().files
    assert "`" in file.reason
    assert "FAILED: " in read_reports(bay)
    assert_no_internal_text(bay)


def test_error_detail_full_restores_team_messages_except_in_reply(bay, codes):
    source = {"error_detail": "full", "reply": "../out"}
    bay.feed({"id": {}, "code": TRANSLATED}, lookups=LOOKUPS, source=source)
    bay.take("1,Di")
    bay.take(header="id,other")
    assert "not in the look-up secret_codes" in error_file(bay)
    assert "`optional_column = true`" in next(bay.folder.glob("error/*.txt")).read_text()
    assert "secret" not in next(bay.folder.glob("out/*")).read_text()
