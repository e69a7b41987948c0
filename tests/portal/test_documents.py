"""A document as a clerk sees it, in Chromium."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from browsing import cell, confirm, line, press, type_in
from invoices import HEADER, booked, declare
from playwright.sync_api import expect


@pytest.mark.thorough
def test_lines_are_edited_added_and_removed_and_a_record_is_repaired(bay, page, visit):
    declare(bay, checks=[{"name": "adds_up", "expect": "sum(amount) = total", "message": "It does not add up"}])
    bay.take("A,9,1,x", "A,9,2,y", "A,9,3,7", "B,1,1,1", "C,3,1,1", 'C,3,"2,2', header=HEADER)
    page.set_viewport_size({"width": 390, "height": 800})
    visit("/rows")
    page.get_by_role("link", name="3 lines").click()
    expect(cell(page, "amount of line 1")).to_have_attribute("aria-invalid", "true")
    cell(page, "amount of line 2").fill("2")
    type_in(page, "amount of line 1", "1")
    type_in(page, "amount of line 2", "2")
    expect(line(page, "1:2").first).to_contain_text("sum(amount) is 10.00, total is 9")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390 and not Axe().run(page).response["violations"]
    line(page, "1:2").last.get_by_role("button", name="Remove…").click()
    confirm(page, "Line 3 removed", "Remove")
    press(page, "Add a line…")
    page.locator("dialog[open]").get_by_label("pos").fill("4")
    type_in(page, "amount", "6")
    confirm(page, "1 row would be READY", "Add")
    visit("/rows/1:7")
    type_in(page, "Raw text of row 1:7", "C,3,2,2")
    expect(page.locator("h1")).to_contain_text("SUPERSEDED")
    bay.project.deliver()
    assert booked(bay) == [("A", "9", "1", "2", "6"), ("B", "1", "1"), ("C", "3", "1", "2")]
