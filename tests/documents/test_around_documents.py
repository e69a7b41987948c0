"""All that rows have, for documents: targets, sheets, bulk fixes, retention and drafts."""

import io
import json
import re
from decimal import Decimal

import pytest
import receivers
from invoices import HEADER, booked, declare, written

from loadbay.errors import SetupError

A, B = ("A", "3", "1", "2"), ("B", "9", "4", "5")


def take(bay, *documents):
    return bay.take(*written("repeated", documents).splitlines()[1:], header=HEADER)


@pytest.mark.parametrize("kind", [*receivers.TABLES, receivers.MssqlProcedure], ids=lambda kind: kind.__name__)
@pytest.mark.sampled
def test_two_tables_are_written_in_one_transaction_and_an_upsert_replaces_the_lines(bay, request, stack, kind):
    receiver = kind(request, stack)
    lines, is_table = f"{receiver.table}_l", "procedure" not in receiver.settings
    target = receiver.settings | {"lines_table": lines} | ({} if is_table else {"lines_table_type": "dbo.lines"})
    declare(bay, target=target, on_duplicate="replace", checks=[])
    receiver.connect(bay)
    for statement in re.split(r";\n(?:GO\n)?(?:\n|$)", bay.project.ddl("test")):
        if lines in statement and "CREATE TABLE" in statement:
            statement = statement.removesuffix(")") + ", CHECK (pos < 3))"
        if statement.strip() and "loadbay_receipt" not in statement:
            receiver.sql(statement.strip())

    def held():
        return [
            (id, int(Decimal(amount))) for id, amount in receiver.sql(f"SELECT id, amount FROM {lines} ORDER BY 1, 2")
        ]

    assert bay.project.check_connections("test")
    assert take(bay, A, ("X", "6", "1", "2", "3"), B).files[0].rows == {"COMPLETED": 2, "ERROR": 1}
    take(bay, ("A", "7", "7"), ("B", "6", "1", "2", "3"))
    assert receiver.rows(["id"]) == [("A",), ("B",)] and held() == [("A", 7), ("B", 4), ("B", 5)]
    if is_table:
        assert not any(finding.is_fault for finding in bay.project.verify_target())
        receiver.sql(f"DELETE FROM {lines} WHERE pos = 2")
        assert [f.message for f in bay.project.verify_target() if f.is_fault] == [
            "B (row 1:7) differs: it has 1 lines, not 2"
        ]


@pytest.mark.parametrize(
    "kind", [receivers.Http, receivers.Python, receivers.PostgresqlProcedure], ids=lambda kind: kind.__name__
)
def test_services_get_nested_lines(bay, request, stack, kind):
    receiver = kind(request, stack)
    bay.feed(
        lines={"name": "items", "fields": {"day": {"type": "date"}, "note": {"deliver": False}}},
        target=receiver.settings,
    )
    if kind is receivers.PostgresqlProcedure:
        receiver.sql(
            "CREATE TABLE got (body jsonb); CREATE PROCEDURE take(rows jsonb) LANGUAGE sql AS $$ INSERT INTO got "
            "SELECT jsonb_array_elements(rows) $$"
        )
        receiver.applied = lambda: [body for (body,) in receiver.sql("SELECT * FROM got")]
    bay.take("1,Ann,2026-01-02,x", "1,Ann,2026-01-03,", "2,,2026-01-04,", header="id,name,day,note")
    bay.project.fix("1:4", {"name": "Bob"})
    bay.project.deliver()
    assert json.loads(json.dumps(receiver.applied(), default=str)) == [
        {"id": "1", "name": "Ann", "items": [{"day": "2026-01-02"}, {"day": "2026-01-03"}]},
        {"id": "2", "name": "Bob", "items": [{"day": "2026-01-04"}]},
    ]


def test_a_bulk_fix_takes_the_faulty_lines_and_a_sheet_has_each_line(bay):
    declare(bay)
    take(bay, ("A", "3", "1", '"2,0"'), ("B", "8", "4", "x"))
    (found,) = bay.project.suggestions(feed="test")
    assert bay.project.column_values("amount", feed="test") == {"2,0": 1, "x": 1}
    assert bay.project.mend(found.column, found.how, found.value).rows == {"READY": 1}
    bay.project.write_sheet(sheet := io.BytesIO(), "csv", feed="test")
    edited = sheet.getvalue().replace(b"2,x", b"2,5").replace(b"B,8,1", b"B,9,1")
    assert bay.project.fix_from_sheet("test", "a.csv", io.BytesIO(edited)).columns == {"total": 1, "amount": 1}
    bay.project.deliver()
    assert booked(bay) == [("A", "3", "1", "2.0"), B]


def test_the_error_file_as_it_is_now_has_the_edits(bay):
    declare(bay)
    take(bay, ("A", "9", "1", "x", "3"))
    bay.project.remove_line("1:4")
    bay.project.add_line("1:2", {"pos": "4", "amount": "8"})
    bay.project.write_error_file(out := io.BytesIO(), 1)
    assert [line.split(",")[:4] for line in out.getvalue().decode().splitlines()[1:]] == [
        ["A", "9", n, a] for n, a in ("11", "2x", "48")
    ]


def test_purge_and_erase_take_the_lines_too(staged):
    declare(staged)
    take(staged, A, ("B", "9", "4", "secret"))
    assert staged.project.erase("test", "B").rows == ["1:4"]
    staged.project.purge(older_than="0s")
    assert [(row.lines, row.entity) for row in staged.project.rows()] == [([], {})] * 2


def test_init_drafts_documents_and_check_warns_where_nothing_guards_them(bay):
    rows = "InvoiceNo,Total,Pos,Amount\nA,3.00,1,1.00\nA,3.00,2,2.00\nB,9.00,1,4.00\n,,2,5.00\nC,1.50,1,1.50\n"
    sample = bay.drop("a.csv", rows)
    assert bay.cli("init", "--from", sample, "--name", "new").status == 0
    text = (bay.folder / "feeds/new.toml").read_text()
    assert all(part in text for part in ("[lines.fields.amount]", 'key = ["pos"]', '"sum(amount) = total"'))
    said = bay.cli("check", "new", sample)
    assert said.status == 0 and "3 read with 5 lines" in said.err and "Warning" not in said.err
    declare(bay, checks=[])
    assert "nothing would show" in bay.cli("check", "test", "--connect").out


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"target": {"url": "sqlite:///t.db", "table": "t"}}, "needs `lines_table`"),
        ({"key": None}, "needs a `key`"),
        ({"checks": [{"name": "a", "expect": "amount > 0"}]}, '"amount" is not an earlier field'),
        ({"lines": {"head_record": "H"}}, "go together"),
    ],
)
def test_a_wrong_feed_of_documents_is_explained(bay, settings, says):
    declare(bay, **settings)
    with pytest.raises(SetupError, match=says):
        bay.project.rules("test")
