"""Totals count only deliveries, and every interface shows the same figures."""

import csv
import io

from payments import HEADER, declare, take
from playwright.sync_api import expect


def test_totals_exclude_adopted_rows(bay, page, visit):
    declare(bay)
    take(bay, "1,Ann,10")
    bay.project.adopt("test", bay.drop("keys.csv", f"{HEADER}\n9,Old,999,EUR\n", "elsewhere"))
    (balance,) = bay.project.balances()
    assert balance.came_in == "10.00"
    assert [(total.status, total.rows, total.amount) for total in balance.totals] == [("COMPLETED", 1, "10.00")]
    assert bay.project.balances(file=2) == []
    activity = bay.project.activity("test")
    assert [counts for counts in activity.days.values() if counts] == [{"COMPLETED": 1}]
    assert activity.last_file.id == 1
    assert bay.project.quality()[0].rows == 1
    assert bay.project.verify() == []
    visit("/")
    delivered_figure = page.locator(".figures div", has=page.get_by_text("Delivered", exact=True))
    expect(delivered_figure.locator("b")).to_have_text("1")
    expect(delivered_figure).to_contain_text("10.00 EUR")


def test_totals_csv_keeps_corrected_currency(bay):
    declare(bay)
    take(bay, "1,Ann,10,EUR", "2,,5,USD")
    bay.project.fix("1:3", {"name": "Bob", "currency": "EUR"})
    lines = list(csv.DictReader(io.StringIO(bay.cli("totals", "--format", "csv").out)))
    csv_figures = [(line["currency"], line["came_in"], line["corrections"]) for line in lines if line["came_in"]]
    assert csv_figures == [("EUR", "10.00", "5.00"), ("USD", "5.00", "-5.00")]
    assert csv_figures == [(each.currency, each.came_in, each.corrections) for each in bay.project.balances()]
    assert (lines[-1]["rows"], lines[-1]["amount"]) == ("0", "0.00")
