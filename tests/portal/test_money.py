"""The gate, approvals, totals and changes in the browser."""

from pathlib import Path

from bay import TABLE
from browsing import confirm, press, shown, type_in
from payments import HEADER, declare, paid, take
from playwright.sync_api import expect


def download(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download as CSV").click()
    return Path(started.value.path()).read_text("utf-8-sig")


def test_a_small_file_is_compared_with_the_last_and_approved(bay, page, visit):
    declare(bay, gate={"max_shrink_percent": 20})
    take(bay, "1,Ann,1000", "2,Bob,2000", "3,Cy,3000")
    take(bay, "4,Di,45")
    visit("/approvals")
    page.get_by_role("link", name="Look, and approve").click()
    for text in ("file 1 had 3", "6,000.00", "45.00"):
        expect(page.locator("main")).to_contain_text(text)
    press(page, "Approve…")
    page.locator("dialog[open]").get_by_label("Reason").fill("a holiday")
    confirm(page, "45.00 EUR", "Approve")
    assert len(paid(bay)) == 4


def test_approving_a_file_shows_its_amounts_and_every_edit(bay, page, visit):
    declare(bay, gate={"approve": True})
    take(bay, "1,,500", "2,Bob,7")
    bay.project.acting_as("ann").fix("1:2", {"name": "Ann", "total": "990"}, reason="by phone")
    visit("/files/1")
    press(page, "Approve…")
    for text in ("2 rows", "997.00", "500", "990", "Edited by ann: “by phone”"):
        expect(page.locator("dialog[open]")).to_contain_text(text)
    bay.project.acting_as("ann").fix("1:2", {"total": "50010"})
    page.keyboard.type("as agreed")
    press(page, "Approve")
    expect(shown(page)).to_contain_text("was changed after the preview")
    assert paid(bay) == {}


def test_uncovered_rows_are_approved_in_portal(bay, page, visit):
    declare(bay, gate={"approve": True})
    take(bay, "1,Ann,100", "2,Bob,90000", "3,,20")
    bay.project.dismiss(["1:3"], reason="suspicious")
    bay.project.approve(1, reason="seen")
    bay.project.acting_as("kim").reopen(["1:3"])
    bay.project.acting_as("ann").fix("1:4", {"name": "Cy", "total": "77777"})
    assert paid(bay) == {"1": "100.00"}
    visit("/approvals")
    for text in ("2 rows for you", "90000.00", "77777.00"):
        expect(page.locator("main")).to_contain_text(text)
    press(page, "Approve…")
    confirm(page, "90,000.00 EUR", "Approve")
    assert list(paid(bay)) == ["1", "2"]
    visit("/files/1")
    press(page, "Approve…")
    page.locator("dialog[open]").get_by_label("Reason").fill("confirmed by phone")
    expect(shown(page)).to_contain_text("77,777.00 EUR")
    confirm(page, "77,777.00 EUR", "Approve")
    assert paid(bay) == {"1": "100.00", "2": "90000.00", "3": "77777.00"}


def test_the_queue_has_only_what_others_have_edited(bay, page, visit):
    declare(bay, four_eyes=True)
    take(bay, "1,,500000", "2,,7")
    bay.project.acting_as("ann").fix("1:2", {"name": "Ann", "total": "99999"})
    bay.project.acting_as("kim").fix("1:3", {"name": "Bob", "total": "8"})
    visit("/approvals")
    for text in ("1 row for you", "500000", "99999", "1 row that you have edited"):
        expect(page.locator("main")).to_contain_text(text)
    press(page, "Approve…")
    confirm(page, "1 row", "Approve")
    assert paid(bay) == {"1": "99999.00"}
    visit("/changes?column=total&author=ann")
    assert download(page).splitlines()[1].endswith("total,500000,99999,ERROR,kim,false")


def test_totals_have_a_chart_and_a_download(bay, page, visit):
    declare(bay)
    take(bay, "1,Ann,1234.5", "2,,-7")
    visit("/")
    expect(page.locator("main")).to_contain_text("1,234.50 EUR")
    page.get_by_role("link", name="Totals").click()
    expect(page.get_by_role("img", name="Amounts by arrival")).to_be_visible()
    page.get_by_label("From").fill("2020-01-01")
    assert download(page).splitlines()[1:] == [
        "test,EUR,COMPLETED,1,1234.50,0,2020-01-01,,1227.50,0.00",
        "test,EUR,ERROR,1,-7.00,0,2020-01-01,,,",
    ]
    page.get_by_label("To (UTC)").fill("2020-01-31")
    assert download(page).splitlines()[1:] == []


def test_a_guarded_edit_asks_for_its_reason_and_says_that_it_waits(bay, page, visit):
    declare(bay, four_eyes=True)
    take(bay, "1,Ann,x", "2,Bob,y", "3,,5")
    visit("/rows?feed=test")
    type_in(page, "total of row 1:2", "12")
    page.keyboard.type("by phone\n13\n\nCy\n")
    expect(page.locator("#notice")).to_contain_text("1 row is READY")
    assert [(each.edits["total"], each.reasons) for each in bay.project.approvals()] == [
        (("x", "12"), ["by phone"]),
        (("y", "13"), ["by phone"]),
    ]
    page.get_by_label("Select row 1:2").check()
    press(page, "Set a value…")
    page.locator("dialog[open]").get_by_label("Column").select_option("total")
    type_in(page, "New value", "14")
    expect(shown(page)).to_contain_text("1 row would be waiting for a second person")
    expect(shown(page)).to_contain_text("14.00 EUR")
    expect(page.locator("dialog[open] [name=reason]")).to_have_attribute("required", "")


def test_partners_that_share_a_card_show_their_money(bay, page, visit):
    declare(bay)
    (bay.folder / "feeds/test.toml").rename(bay.folder / "payers.toml")
    for name, total in {"acme": "1234.5", "zeta": "80"}.items():
        bay.drop(f"{name}.toml", f'extends = "payers.toml"\nsource.url = "{name}/in"\n', "feeds")
        bay.drop("a.csv", f"{HEADER}\n{name}1,Ann,{total},\n{name}2,,7,USD\n", f"{name}/in")
        bay.project.run(name)
    visit("/")
    cells = page.get_by_role("row").filter(has_text="acme").get_by_role("cell")
    expect(cells).to_contain_text(["7.00 USD", "0", "1,234.50 EUR"])


def test_a_snapshots_page_shows_what_it_deletes_before_it_is_approved(bay, page, visit):
    bay.feed(on_duplicate="replace", snapshot={}, target=TABLE | {"on_delete": "delete"})
    bay.take("A,Ann", "B,Bob")
    bay.take("C,Cy")
    visit("/files/2")
    expect(page.locator("main")).to_contain_text("1 new, 0 changed, 0 unchanged, 2 deleted")
    press(page, "Approve…")
    expect(page.locator("dialog[open]")).to_contain_text("2 of its rows delete their keys, such as A, B")
    visit("/files/2")
    page.get_by_role("link", name="See all 2 deletes").click()
    expect(page.locator(".grid")).to_contain_text("Deletes B, which its file lacks")


def test_swapped_dates_are_mended_in_the_whole_file_by_one_button(bay, page, visit):
    bay.feed({"id": {}, "name": {"type": "date", "format": "dd/MM/yyyy"}})
    bay.take("1,12/14/2026", "2,12/03/2026")
    visit("/files/1")
    page.get_by_role("button", name="in the whole file").click()
    press(page, "Apply")
    expect(page.locator("dialog[open]")).to_have_count(0)
    assert [row.entity["name"] for row in bay.project.rows()] == ["2026-12-14", "2026-12-03"]
