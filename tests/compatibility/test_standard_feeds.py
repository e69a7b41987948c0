"""The standard feeds recognise the statements and invoices that a released version staged."""

import json

import formats
import pytest
from compatibility.scenarios import INVOICES, LONG_TEXT, STATEMENTS
from standard_files import build_camt, build_entry

from loadbay.duplicates import key_reading
from loadbay.settings import load_feed


def count_entries(harness):
    return harness.sql("SELECT count(*) FROM bank")[0][0]


def import_into_bank(harness, contents):
    """Drop `contents`, run the feed `bank`, and return the hold reasons of each new file."""
    for index, content in enumerate(contents):
        harness.drop(f"new_{index}.xml", content, "bank/in")
    result = harness.project.run("bank")
    assert result.troubles == []
    assert result.warnings == []
    return [file.reasons for file in result.files if file.name.startswith("new_")]


@pytest.mark.parametrize("stored_stage", ["3-statements", "3-invoices"])
def test_standard_feed_reads_its_key_as_released(bay, stored_stage):
    formats.restore_stage(bay, stored_stage)
    with bay.project.services.stage.read() as tx:
        settings_by_feed = {file.feed: tx.feeds.settings(file.rules) for file in tx.files.matching()}
    assert settings_by_feed
    for feed, stored_settings in settings_by_feed.items():
        current_settings = json.loads(load_feed(bay.folder, feed).rules_json())
        assert key_reading(current_settings) == key_reading(stored_settings)


def test_changed_statement_of_released_version_waits(staged):
    formats.restore_stage(staged, "3-statements")
    changed = [content.replace("Rent", "Lease").replace("Invoices", "Bills") for content in STATEMENTS.values()]
    preview = staged.cli("check", "bank", staged.drop("changed.xml", changed[1], "elsewhere"))
    assert "resembles row 2:1" in preview.out + preview.err
    assert import_into_bank(staged, changed) == [["similar_rows"]] * len(STATEMENTS)
    assert count_entries(staged) == 17


@pytest.mark.thorough
def test_overlap_with_released_version_waits(bay):
    formats.restore_stage(bay, "3-statements")
    renamed = [content.replace("<Id>S-", "<Id>T-") for content in STATEMENTS.values()]
    assert import_into_bank(bay, renamed) == [["similar_rows"]] * len(STATEMENTS)
    assert count_entries(bay) == 17


def test_recurring_amounts_pass_after_upgrade(bay):
    formats.restore_stage(bay, "3-statements")
    contents = [
        STATEMENTS["purged"].replace("S-1", "S-6").replace("2026-03-02", "2026-04-02"),
        build_camt("S-2", build_entry("77.70", "2099-03-03", text=LONG_TEXT)),
    ]
    assert import_into_bank(bay, contents) == [[], []]
    assert count_entries(bay) == 23
    entries = bay.sql("SELECT counterparty, text FROM bank WHERE statement_id = 'S-6' AND amount = '-40.00'")
    assert entries == [("Fir Ltd", "Fee March AM04 Funds lacking")]


def test_retry_keeps_keys_of_released_version(bay):
    formats.restore_stage(bay, "3-statements")
    keys = [row.key for row in bay.project.rows(feed="bank")]
    bay.project.retry(feed="bank", status=["READY"])
    assert [row.key for row in bay.project.rows(feed="bank")] == keys
    assert import_into_bank(bay, [STATEMENTS["ready"]]) == [[]]
    assert count_entries(bay) == 17
    assert bay.statuses(feed="bank", status=["ERROR", "REJECTED"]) == {}


def test_unit_price_fits_table_of_released_version(bay):
    formats.restore_stage(bay, "3-invoices")
    bay.drop("new.xml", INVOICES["delivered"].replace("R-2", "R-6"), "bills/in")
    assert bay.project.run().troubles == []
    assert bay.sql("SELECT price FROM bill_lines WHERE invoice_id = 'R-6'") == [("0.05",)]
