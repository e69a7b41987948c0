"""Look-ups, remembered fixes and partners as a clerk sees them, in Chromium."""

from axe_playwright_python.sync_playwright import Axe
from browsing import confirm, line, press, type_in
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from loadbay.portal.server import make_app


def test_a_miss_is_mended_with_the_nearest_value_and_remembered(bay, page, visit):
    (bay.folder / "articles.csv").write_text("code\nLAMP\nDESK\n")
    bay.feed({"id": {}, "name": {"lookup": "articles"}}, lookups={"articles": {"file": "articles.csv"}})
    bay.take("1,LAMPS", "2,LAMPS", "3,LAMPS", "4,Tisch")
    visit("/rows")
    line(page, "1:2").get_by_text("Nearest values").click()
    press(page, "LAMP")
    confirm(page, "1 row would be READY", "Apply")
    expect(page.get_by_text("It would mend 2 other open rows")).to_be_visible()
    press(page, "Remember…")
    confirm(page, "2 rows would be READY", "Remember")
    visit("/feeds/test/remembered")
    press(page, "Add a fix…")
    page.locator("dialog[open]").get_by_label("The partner writes").fill("Tisch")
    page.locator("dialog[open]").get_by_label("It means").fill("DESK")
    page.keyboard.press("Enter")
    confirm(page, "1 row would be READY", "Remember")
    expect(page.locator("#remembered tbody tr")).to_have_count(2)
    assert not Axe().run(page).response["violations"]
    page.get_by_role("button", name="Forget…").first.click()
    press(page, "Forget")
    expect(page.locator("#remembered tbody tr")).to_have_count(1)
    bay.take("5,LAMPS")
    assert [name for _, name in bay.sql()] == ["LAMP", "LAMP", "LAMP", "DESK", "LAMP"]


def test_a_typed_correction_is_offered_too(bay, page, visit):
    bay.feed({"id": {}, "name": {"max_length": 3}})
    bay.take("1,Anne", "2,Anne")
    visit("/rows")
    type_in(page, "name of row 1:2", "Ann")
    expect(page.get_by_text("It would mend 1 other open row")).to_be_visible(timeout=15_000)


def declare_partners(bay, **columns):
    bay.feed()
    (bay.folder / "feeds/test.toml").rename(bay.folder / "suppliers.toml")
    for name, column in columns.items():
        own = f'extends = "suppliers.toml"\nsource.url = "{name}/in"\nfields.name.from = "{column}"\n'
        bay.drop(f"{name}.toml", own, "feeds")
        bay.drop("a.csv", f"id,{column}\n{name},\n", f"{name}/in")
    bay.project.run(*list(columns)[:2])


def test_rights_stay_by_feed(bay):
    declare_partners(bay, acme="name", zeta="name")
    bay.project.add_user("ann", "operator", feeds=["acme"])
    client = TestClient(make_app(bay.project), headers={"Authorization": f"Bearer {bay.project.create_token('ann')}"})
    for path in ("/", "/rows?base=suppliers.toml", "/api/rows?base=suppliers.toml"):
        assert "acme" in (text := client.get(path).text) and "zeta" not in text
    client.post("/api/rows/dismiss", json={"base": "suppliers.toml", "reason": "r"})
    assert bay.statuses() == {"1:2": "DISMISSED", "2:2": "ERROR"}


def test_partners_share_a_card_and_a_queue(bay, page, visit):
    declare_partners(bay, acme="name", zeta="Nom")
    visit("/")
    expect(page.locator(".card")).to_have_count(1)
    page.get_by_role("link", name="Clear 2 open rows").click()
    expect(line(page, "2:2")).to_contain_text("zeta")
    type_in(page, "name of row 2:2", "Zoe")
    expect(line(page, "2:2")).to_contain_text("READY")
    bay.project.deliver()
    assert bay.sql() == [("zeta", "Zoe")]
