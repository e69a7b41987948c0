"""In the grid, a discarded save is either cancelled or shown as saving."""

import pytest
from browsing import cell, line
from playwright.sync_api import expect


@pytest.mark.parametrize("gesture", ["Escape", "Discard"])
def test_discard_cancels_queued_save(bay, page, visit, gesture):
    bay.feed()
    bay.take("1,", "2,", "3,")
    visit("/rows?feed=test")
    blocked_requests = []
    page.route("**/api/rows/1:2/fix", lambda route: blocked_requests.append(route))
    cell(page, "name of row 1:2").focus()
    with page.expect_request("**/api/rows/1:2/fix"):
        page.keyboard.type("Ann\nWrong\nCy\n")
    expect(line(page, "1:3").get_by_text("Saving…")).to_be_visible()

    for row_id in ("1:2", "1:3"):
        if gesture == "Escape":
            cell(page, f"name of row {row_id}").press("Escape")
        else:
            line(page, row_id).get_by_role("button", name="Discard").click()
    expect(cell(page, "name of row 1:2")).to_have_value("Ann")
    expect(line(page, "1:2").get_by_text("Saving…")).to_be_visible()
    expect(cell(page, "name of row 1:3")).to_have_value("")
    expect(line(page, "1:3").locator(".typing")).to_be_hidden()

    blocked_requests.pop().continue_()
    expect(line(page, "1:4")).to_contain_text("READY")
    expect(line(page, "1:2").locator(".typing")).to_be_hidden()
    bay.project.deliver()
    assert bay.sql() == [("1", "Ann"), ("3", "Cy")]
