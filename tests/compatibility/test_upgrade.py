"""A project that a released version left with unfinished work opens whole, and finishes that work."""

import formats
import pytest
from compatibility.scenarios import INVOICES, PAYMENT_HEADER, STATEMENTS, drop_csv


def parametrize_formats(scenario):
    names = [f"{number}-{scenario}" for number in formats.list_formats(f"-{scenario}")]
    return pytest.mark.parametrize("stored_stage", names)


def open_stored_project(harness, stored_stage):
    """Restore the project, and assert that it shows the files, rows and histories that it showed when stored."""
    stored = formats.restore_stage(harness, stored_stage)
    assert formats.select_stored_parts(formats.contents(harness.project), stored) == stored


def run_without_errors(harness):
    result = harness.project.run()
    assert result.troubles == []
    return result


def select_column(harness, query):
    return [value for (value,) in harness.sql(query)]


@pytest.mark.both_stages
@parametrize_formats("approved")
def test_upgrade_delivers_approved_rows(staged, stored_stage):
    open_stored_project(staged, stored_stage)
    run_without_errors(staged)
    assert select_column(staged, "SELECT id FROM payments ORDER BY id") == ["1", "3", "7", "8"]
    assert [staged.row(row_id).status for row_id in ("2:3", "2:4", "2:5")] == ["ERROR", "REJECTED", "DISMISSED"]

    staged.project.acting_as("boss").approve(3, reason="checked")
    drop_csv(staged, "payments", "fourth.csv", PAYMENT_HEADER, "10,Jo,100")
    assert run_without_errors(staged).files[-1].reasons == ["every_file"]
    assert select_column(staged, "SELECT id FROM payments ORDER BY id") == ["1", "3", "7", "8", "9"]


@pytest.mark.both_stages
@parametrize_formats("snapshots")
def test_upgrade_delivers_pending_deletes(staged, stored_stage):
    open_stored_project(staged, stored_stage)
    run_without_errors(staged)
    assert select_column(staged, "SELECT name FROM articles ORDER BY 1") == ["Axe", "Long bolt", "Pin", "Saw"]
    assert select_column(staged, "SELECT name FROM rates ORDER BY 1") == ["low", "reduced", "standard"]

    drop_csv(staged, "articles", "a3.csv", "supplier,id,name", "B,1,Saw")
    drop_csv(staged, "rates", "r3.csv", "rate,name", "1.50,lowest", "7.0,reduced", "19.00,standard")
    assert run_without_errors(staged).exit_status == 0
    assert select_column(staged, "SELECT name FROM articles ORDER BY 1") == ["Long bolt", "Pin", "Saw"]
    assert select_column(staged, "SELECT name FROM rates ORDER BY 1") == ["lowest", "reduced", "standard"]


@pytest.mark.both_stages
@parametrize_formats("statements")
def test_upgrade_books_repeated_statements_once(staged, stored_stage):
    open_stored_project(staged, stored_stage)
    for feed in ("bank", "custom"):
        for name, content in STATEMENTS.items():
            staged.drop(f"{name}_again.xml", content, f"{feed}/in")
    result = run_without_errors(staged)
    assert result.exit_status == 0
    assert {status for file in result.files if file.id > 10 for status in file.rows} == {"SUPERSEDED"}
    for feed in ("bank", "custom"):
        entry_counts = staged.sql(f"SELECT statement_id, count(*) FROM {feed} GROUP BY 1 ORDER BY 1")
        assert entry_counts == [("S-1", 5), ("S-2", 1), ("S-3", 5), ("S-4", 1), ("S-5", 5)]


@parametrize_formats("invoices")
def test_upgrade_books_repeated_invoices_once(staged, stored_stage):
    open_stored_project(staged, stored_stage)
    staged.project.fix("5:1", {"lines.1.net_amount": "100.00"})
    for name, content in INVOICES.items():
        staged.drop(f"{name}_again.xml", content, "bills/in")
    result = run_without_errors(staged)
    assert [file.rows for file in result.files if file.id > 5] == [{"REJECTED": 1}] * 5
    lines = staged.sql("SELECT invoice_id, price, net_amount FROM bill_lines ORDER BY 1")
    assert lines == [(f"R-{number}", "5.00", "100.00") for number in range(1, 6)]


@parametrize_formats("pairs")
def test_upgrade_finishes_file_pairs(staged, stored_stage):
    open_stored_project(staged, stored_stage)
    staged.project.fix("1:3", {"lines.2.amount": "5"})
    drop_csv(staged, "orders", "lines_3.csv", "id,pos,amount", "D,1,7")
    run_without_errors(staged)
    lines = staged.sql("SELECT id, amount FROM order_lines ORDER BY id, pos")
    assert lines == [("A", "1"), ("A", "2"), ("B", "4"), ("B", "5"), ("C", "5"), ("D", "7")]
    assert staged.listing("orders/in") == []
    assert staged.listing("orders/success") == ["heads_2.csv", "heads_3.csv", "lines_2.csv", "lines_3.csv"]


@pytest.mark.both_stages
@parametrize_formats("problems")
def test_upgrade_clears_open_rows_and_moves_failed_file(staged, stored_stage):
    open_stored_project(staged, stored_stage)
    staged.project.fix("1:3", {"total": "20"})
    staged.drop("secret_customers.csv", "id\nC1\nC2\n", "lookups")
    run_without_errors(staged)
    assert staged.sql("SELECT id, total FROM sales ORDER BY id") == [("1", 10), ("2", 20), ("3", 30)]
    assert [staged.row(row_id).status for row_id in ("1:5", "1:6")] == ["ERROR", "REJECTED"]
    assert staged.listing("sales/in") == []
    assert {"broken.csv", "broken_error_TIME.txt"} <= set(staged.listing("sales/error"))
