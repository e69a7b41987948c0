"""An approver declares in the browser that a feed's snapshots usually lose their last keys."""

from bay import TABLE
from browsing import confirm, press


def test_checkbox_declares_missing_last_keys_usual(bay, page, visit):
    bay.feed(on_duplicate="replace", snapshot={}, target=TABLE | {"on_delete": "delete"})
    records = [f"{number},Name" for number in range(5)]
    bay.take(*records)
    bay.take(*records[:3])
    visit("/files/2")
    press(page, "Approve…")
    page.locator("dialog[open]").get_by_label("It is usual for this feed").check()
    page.locator("dialog[open]").get_by_label("Reason").fill("the oldest offers expire")
    press(page, "Preview")
    confirm(page, "To be delivered", "Approve")
    bay.take(*records[:1])
    assert bay.sql() == [("0", "Name")]
