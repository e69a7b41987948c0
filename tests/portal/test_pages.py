"""The portal as a service team uses it, in Chromium."""

import re
import signal

import openpyxl
import pytest
from axe_playwright_python.sync_playwright import Axe
from browsing import PASSWORD, cell, confirm, line, log_in, press, shown, start, type_in
from playwright.sync_api import expect
from servers.endpoint import Endpoint
from servers.process import wait_for


@pytest.mark.thorough
def test_the_invoice_example(bay, page):
    bay.examples("invoices")
    bay.configure(portal={"undo_window": "1h"})
    server = start(bay, page, "--run")
    press(page, "Log out")
    page.wait_for_url("**/login")
    log_in(page)
    page.get_by_role("link", name="Clear 5 open rows").click()
    expect(page.get_by_role("link", name="1 × A German zip code has five digits")).to_be_visible()

    expect(cell(page, "Zip of row 1:3")).to_have_attribute("aria-invalid", "true")
    type_in(page, "Zip of row 1:3", "01067")
    expect(line(page, "1:3")).to_contain_text("Delivery waits until")
    expect(page.locator("textarea:focus")).to_have_attribute("aria-invalid", "true")  # the next row has no such cell
    expect(page.get_by_label("Problems")).not_to_contain_text("German zip code")
    expect(page.get_by_label("Feeds")).to_contain_text("invoices 4")
    expect(page.locator(".bulk")).to_contain_text("All 4 matching rows")
    assert bay.row("1:3").status == "READY"
    line(page, "1:3").get_by_role("button", name="Send now").click()
    expect(line(page, "1:3")).to_contain_text("COMPLETED")
    expect(page.get_by_role("button", name="Undo…")).to_have_count(0)

    bay.sql("INSERT INTO customer VALUES ('C9')", "erp.db")
    page.get_by_label("Select row 1:4").check()
    press(page, "Retry…")
    confirm(page, "1 row would be READY", "Retry")
    press(page, "Send now")

    line(page, "2:2").get_by_role("link", name="Compare").click()
    expect(page.locator("#life")).to_contain_text("This row cannot be accepted")
    expect(page.get_by_role("button", name="Accept this row…")).to_have_count(0)
    press(page, "Dismiss…")
    page.keyboard.type("sent twice")
    confirm(page, "1 row would be DISMISSED", "Dismiss")
    expect(page.locator("h1")).to_contain_text("DISMISSED")
    expect(page.get_by_role("button", name="Retry…")).to_have_count(0)
    press(page, "Undo…")
    confirm(page, "1 row would be REJECTED", "Undo")
    expect(page.locator(".history")).to_contain_text("Dismiss by kim")

    page.get_by_role("link", name="Open rows").click()
    page.get_by_role("link", name="1 × Street is empty").click()
    press(page, "Set a value…")
    type_in(page, "New value", "Storgata 1")
    confirm(page, "1 row would be READY", "Apply")
    page.get_by_role("link", name="Changes").click()
    press(page, "Send now")
    wait_for(lambda: len(bay.statuses(status="COMPLETED")) == 5)
    assert bay.sql("SELECT invoice_id, street, zip FROM invoice ORDER BY 1", "erp.db")[1:4] == [
        ("A-2", "Musterweg 2", "01067"),
        ("A-3", "3 Sample Road", "AB1 2CD"),
        ("A-4", "Storgata 1", "0171"),
    ]
    type_in(page, "Find any row by its key", "A-4")
    expect(page.locator("h1")).to_have_text(re.compile(r"Row 1:6\W+COMPLETED"))
    expect(page.locator(".history")).to_contain_text("The problem before: Street is empty")
    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0 and "Traceback" not in server.said()


def test_back_and_reload_put_nothing_into_other_rows_and_only_enter_saves(bay, page, visit):
    bay.feed()
    bay.take(*(f"{number}," for number in range(8)))
    visit("/rows")
    for number, name in enumerate(["Ann", "Bob", "Cy"], 2):
        type_in(page, f"name of row 1:{number}", name)
        expect(line(page, f"1:{number}")).to_contain_text("READY")
    page.get_by_label("Select row 1:5").check()
    line(page, "1:9").get_by_role("link", name="1:9").click()
    page.wait_for_url("**/rows/1:9")
    for go in (page.go_back, page.reload):
        go()
        assert [box.input_value() for box in page.locator("[data-column=name]").all()] == [""] * 5
        expect(page.locator(".grid :checked")).to_have_count(0)

    cell(page, "name of row 1:5").fill("Stor")
    for key in ("ArrowDown", "ArrowDown", "Tab"):
        page.keyboard.press(key)
    page.get_by_label("Find any row by its key").click()
    type_in(page, "name of row 1:9", "Hal")
    expect(line(page, "1:9")).to_contain_text("READY")
    expect(line(page, "1:5").get_by_text("Not saved.")).to_be_visible()
    assert [row.edits["name"] for row in bay.project.rows() if row.edits] == ["Ann", "Bob", "Cy", "Hal"]


def test_a_pasted_block_fills_cells_after_a_preview(bay, page, visit):
    def paste(text):
        script = """(box, text) => {
            const clipboardData = new DataTransfer();
            clipboardData.setData("text/plain", text);
            box.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true, cancelable: true})); }"""
        cell(page, "name of row 1:2").evaluate(script, text)

    bay.feed("id name city")
    bay.take("1,,", "2,,", header="id,name,city")
    visit("/rows")
    paste("a\nb\nc\n")
    expect(page.locator("#notice")).to_contain_text("does not fit")
    paste('Ann\tOslo\r\nBob\t"Old ""Rome""\nItaly"\r\n')
    confirm(page, "Cells changed: 2 in name, 2 in city", "Paste")
    assert [row.edits for row in bay.project.rows()] == [
        {"name": "Ann", "city": "Oslo"},
        {"name": "Bob", "city": 'Old "Rome"\nItaly'},
    ]


def test_300_zip_codes_that_lost_their_zero_and_only_those_that_were_shown(bay, page, visit):
    bay.feed({"id": {}, "name": {"pattern": "[0-9]{5}", "required": True}})
    bay.take(*(f"{number},{1000 + number}" for number in range(300)), "x,")
    visit("/rows")
    page.get_by_role("link", name='300 × name is "…", expected 5 digits').click()
    press(page, "Filter")
    expect(page.locator("#fixes")).to_contain_text("mends 300 of 300")
    press(page, "Pad name with zeros to 5 characters…")
    expect(shown(page).get_by_role("row").nth(1)).to_have_text(
        re.compile(r"1:2\s*0\s*name: 1000 → 01000\s*id 0\W+READY")
    )
    bay.take("late,1999", deliver=False)
    bay.project.acting_as("lee").fix("1:3", {"name": "99999"})
    confirm(page, "300 rows would be READY", "Apply")
    expect(page.locator("#notice")).to_contain_text(re.compile(r"299 rows are READY.*2:2.*1:3", re.DOTALL))
    assert (bay.row("2:2").status, bay.row("1:3").entity["name"]) == ("ERROR", "99999")


def test_values_are_replaced_from_a_list_with_the_keyboard_alone(bay, page, visit):
    bay.feed({"id": {}, "name": {"one_of": ["DE", "NO"]}})
    bay.take("1,Germany", "2,Germany", "3,Norge")
    visit("/rows")
    page.get_by_role("button", name="Replace from a list…").focus()
    page.keyboard.press("Enter")
    expect(page.locator("dialog[open] tbody tr").first).to_have_text(re.compile(r"2\s*Germany"))
    page.keyboard.press("Tab")
    page.keyboard.type("DE\n")
    expect(page.get_by_role("button", name="Apply")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("2 rows are READY")


def test_the_second_editor_is_told_and_loses_no_typing(bay, page, visit):
    bay.feed("id name city")
    bay.take("1,,", "2,Bob, Jr,Rome", "3,Cy,Bern4,Di,Pisa", header="id,name,city")
    visit("/rows")
    cell(page, "name of row 1:2").fill("Ann")
    bay.project.acting_as("lee").fix("1:2", {"name": "Lee's", "city": "Oslo"})
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text(re.compile("changed by lee.*name is now “Lee's”", re.DOTALL))
    page.keyboard.press("Enter")
    expect(cell(page, "name of row 1:2")).to_have_value("Ann")
    expect(cell(page, "city of row 1:2")).to_have_value("Oslo")
    type_in(page, "Raw text of row 1:3", '2,"Bob, Jr",Rome')
    expect(cell(page, "name of row 1:3")).to_have_value("Bob, Jr")
    assert bay.row("1:2").entity["name"] == "Lee's"
    press(page, "Save mine anyway")
    wait_for(lambda: bay.row("1:2").entity["name"] == "Ann")

    type_in(page, "Raw text of row 1:4", "3,Cy,Bern\n4,Di,Pisa")
    expect(page.locator("#notice")).to_contain_text("2 rows are READY")
    bay.project.deliver()
    assert bay.sql()[2:] == [("3", "Cy", "Bern"), ("4", "Di", "Pisa")] and bay.project.verify() == []


def test_typing_outlasts_a_login_but_is_never_saved_under_another_name(bay, page, visit):
    bay.feed()
    bay.take("1,")
    visit("/rows")
    bay.project.add_user("lee", "operator", password=PASSWORD)
    bay.project.change_user("kim", password=PASSWORD)
    type_in(page, "name of row 1:2", "Ann")
    expect(page.locator("#notice")).to_contain_text("not saved")
    expect(page.get_by_role("link", name="Log in in another tab")).to_be_visible()
    other = page.context.new_page()
    for name, says in {"lee": "Someone else has logged in", "kim": "1 row is READY"}.items():
        other.goto(visit.url + "/login")
        log_in(other, name)
        cell(page, "name of row 1:2").press("Enter")
        expect(page.locator("#notice")).to_contain_text(says)
    assert [event.author for event in bay.project.history("1:2").events] == ["kim"]


@pytest.mark.thorough
def test_uploads_sheets_and_text_that_stays_text(bay, page, visit, tmp_path):
    markup = "</textarea><img src=x><script>alert(1)</script>"
    bay.feed({"id": {}, "name": {"max_length": 3}})
    visit("/files")
    for verb in ("Cancel", "Import"):
        press(page, "Upload a file…")
        file = {"name": "<i>.csv", "mimeType": "text/csv", "buffer": f"id,name\n007,{markup}\n007,Ann\n".encode()}
        cell(page, "File").set_input_files(file)
        press(page, "Preview")
        expect(shown(page)).to_contain_text("It has 2 rows")
        press(page, verb)
    expect(page.locator("h1")).to_contain_text("<i>.csv")
    for path in ("/", "/files", "/files/1", "/rows/1:2", "/rows/1:3", "/find?key=007", "/rows?file=<i>.csv"):
        visit(path)
        assert page.locator("main img, main script, main i").count() == 0
    expect(cell(page, "name of row 1:2")).to_have_value(markup)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download xlsx").click()
    download.value.save_as(sheet := tmp_path / "sheet.xlsx")
    book = openpyxl.load_workbook(sheet)
    book.active["C2"] = "Bob"
    book.save(sheet)
    press(page, "Upload corrected sheet…")
    cell(page, "Sheet").set_input_files(sheet)
    press(page, "Preview")
    confirm(page, markup, "Apply")
    assert bay.row("1:2").entity == {"id": "007", "name": "Bob"} and len(bay.project.files()) == 1

    visit("/rows/1:3")
    expect(page.locator(".card .differs")).to_have_text(re.compile("name.*Ann.*Bob.*differs"))
    press(page, "Accept this row…")
    page.keyboard.type("the right one")
    confirm(page, "name Ann", "Accept")
    expect(page.locator("#notice")).to_be_focused()
    expect(page.locator("h1")).to_contain_text("READY")


@pytest.mark.thorough
def test_a_file_and_its_feed_say_where_they_stand_as_that_changes(bay, page, visit, stack):
    api = stack.enter_context(Endpoint(lambda request: (504, "", {"Retry-After": "600"})))
    bay.feed(target={"url": api.url})
    bay.take("1,Ann", "2,Bob", deliver=False)
    visit("/files/1")
    expect(page.locator("#file")).to_contain_text(
        re.compile("WAITING.*2 are waiting for the target.*No process is delivering", re.DOTALL)
    )
    bay.project.deliver()
    expect(page.locator("#file")).to_contain_text("The receiving system does not answer")
    expect(page.locator("#file")).not_to_contain_text("504", use_inner_text=True)
    press(page, "Try now")
    expect(page.locator("#notice")).to_contain_text("tried again")
    assert not bay.project.status()[0].next_try
    expect(page.get_by_role("button", name="Try now")).to_be_visible()
    bay.project.pause("test")
    expect(page.locator("#file")).to_contain_text("Delivery is paused")
    expect(page.locator("#file")).not_to_contain_text("504")
    press(page, "Abandon…")
    page.keyboard.type("it is gone")
    confirm(page, "name Ann", "Abandon")
    expect(page.locator("#notice")).to_contain_text("The target may hold these rows")
    press(page, "Withdraw…")
    page.keyboard.type("wrong month")
    confirm(page, "2 rows would be DISMISSED", "Withdraw")
    expect(page.locator("h1")).to_contain_text("WITHDRAWN")
    expect(page.locator(".standing")).to_contain_text(re.compile("kim withdrew this file on .*wrong month"))


def test_an_admin_manages_users(bay, page, visit):
    bay.feed()
    bay.feed(name="gone")
    visit("/users")
    press(page, "Add a user…")
    page.locator("#add").get_by_label("gone").check()
    type_in(page, "Name", "lee")
    row = page.get_by_role("row", name="lee")
    expect(row).to_be_visible()
    (bay.folder / "feeds/gone.toml").unlink()
    row.get_by_role("button", name="Change…").click()
    dialog = page.locator("dialog[open]")
    dialog.get_by_label("Role").select_option("admin")
    dialog.get_by_role("button", name="Cancel").click()
    row.get_by_role("button", name="Change…").click()
    bay.project.change_user("lee", role="viewer")
    dialog.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(dialog).to_have_count(0)

    row.get_by_role("button", name="New token…").click()
    dialog.get_by_role("button", name="Make it").dblclick()
    expect(page.get_by_label("Copy the token now")).to_have_value(re.compile("^lb_"))
    assert [(user.name, user.role, user.feeds, user.tokens) for user in bay.project.users()] == [
        ("kim", "admin", None, 0),
        ("lee", "viewer", ["gone"], 1),
    ]


@pytest.mark.parametrize("width", [390, pytest.param(1366, marks=pytest.mark.thorough)])
@pytest.mark.thorough
def test_every_page_fits_the_window_and_passes_axe(bay, page, visit, width):
    bay.examples("customers", "invoices")
    bay.project.run()
    bay.project.fix("3:6", {"Street": "A very long street " * 12})
    page.set_viewport_size({"width": width, "height": 800})
    paths = [
        "/",
        "/files",
        "/files/3",
        "/rows/3:5",
        "/rows/3:6",
        "/changes",
        "/find?key=a-1",
        "/feeds/invoices",
        "/users",
    ]
    faults = []
    for path in [*paths, "/account", "/api/docs", "/login", "/nowhere", "/rows?feed=invoices", None]:
        if path:
            visit(path)
        else:
            press(page, "Set a value…")
            type_in(page, "New value", "01067")
            expect(page.get_by_role("button", name="Apply")).to_be_enabled()
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        faults += [(path, fault["id"], fault["nodes"][0]["html"]) for fault in Axe().run(page).response["violations"]]
    assert faults == []
    assert page.locator("dialog[open]").bounding_box()["width"] <= width


def test_a_second_try_goes_into_the_cell_that_is_still_wrong(bay, page, visit):
    number = {"type": "integer", "min": 1}
    bay.feed({"id": {}, "name": number, "again": number | {"from": "name"}})
    bay.take("1,0", "2,x")
    visit("/rows")
    expect(page.get_by_role("columnheader", name="name", exact=True)).to_have_count(1)
    type_in(page, "name of row 1:2", "-1")
    expect(line(page, "1:2")).to_contain_text('"-1"')
    expect(cell(page, "name of row 1:2")).to_be_focused()
    page.keyboard.type("4\n")
    expect(line(page, "1:2")).to_contain_text("READY")
    expect(cell(page, "name of row 1:3")).to_be_focused()
    assert (bay.row("1:2").edits, bay.row("1:3").edits) == ({"name": "4"}, {})
