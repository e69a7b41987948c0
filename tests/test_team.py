"""The team's day: due files, overdue rows, notes, assignees and quality."""

from datetime import UTC, datetime, timedelta

import pytest
from browsing import press
from playwright.sync_api import expect
from servers.endpoint import Endpoint

from loadbay import UsageError
from loadbay.reports import punctuality
from loadbay.settings import SourceSettings

WEEKDAYS = {"expect": "0 6 * * 1-5", "expect_timezone": "Europe/Berlin"}


def arrived(bay, file, time):
    bay.sql(
        f"UPDATE loadbay_file SET arrived_at = '{time:%Y-%m-%d %H:%M:%S.000000}' WHERE id = {file}", ".loadbay/stage.db"
    )


def utc(day, hour, minute=0):
    """Of March 2026. The 27th is a Friday, and Berlin changes from UTC+1 to UTC+2 on the 29th."""
    return datetime(2026, 3, day, hour, minute, tzinfo=UTC)


def test_a_file_counts_for_the_nearest_due_time():
    arrivals = [utc(25, 4), utc(25, 9), utc(26, 6), utc(27, 6, 1), utc(29, 20), utc(31, 5, 30)]
    assert set(punctuality.late_arrivals(SourceSettings(url="in", **WEEKDAYS), arrivals)) == {arrivals[3], arrivals[5]}


def test_a_file_that_is_very_late_does_not_stand_for_the_next():
    arrivals = [utc(23, 5), utc(24, 18), utc(25, 9), utc(27, 4, 30)]
    assert punctuality.late_arrivals(SourceSettings(url="in", **WEEKDAYS), arrivals) == arrivals[1:3]


def test_a_missed_file_is_alerted_once_after_its_grace(bay, stack, monkeypatch):
    bay.configure(alerts={"webhook": (hook := stack.enter_context(Endpoint())).url})
    bay.feed(source=WEEKDAYS)
    monkeypatch.setattr(punctuality, "now", lambda: clock)
    clock = utc(27, 5)
    bay.take("1,Ann")
    arrived(bay, 1, clock)
    said = []
    for clock in (utc(29, 12), utc(30, 4, 59), utc(30, 5, 1), utc(30, 9)):  # noqa: B007
        bay.project.run()
        said.append(len(hook.requests))
    assert said == [0, 0, 1, 1] and "due at 2026-03-30 04:00 UTC" in hook.requests[0].body["text"]
    assert bay.project.status()[0].missed == utc(30, 4) and "late: a file was due" in bay.cli("status").out


@pytest.mark.parametrize("wrong", [{"expect": "daily"}, {"expect_timezone": "Berlin"}, {"expect_every": "1d"}])
def test_a_wrong_schedule_is_refused(bay, wrong):
    bay.feed(source=WEEKDAYS | wrong)
    assert (run := bay.cli("run")).status == 2 and next(iter(wrong)) in run.err


def test_overdue_rows_are_alerted_shown_and_listed(bay, stack, page, visit):
    bay.configure(alerts={"webhook": (hook := stack.enter_context(Endpoint())).url})
    bay.feed(clear_within="2d")
    bay.take("1,", "2,Bob")
    arrived(bay, 1, datetime.now(UTC) - timedelta(3))
    bay.take("3,")
    assert [alert["event"] for alert in hook.requests[1].body["alerts"]] == ["open_rows", "overdue"]
    assert [row["id"] for row in bay.cli("rows", "--older-than", "2d", "--format", "jsonl").json()] == ["1:2", "1:3"]
    assert bay.statuses(older_than="2d", key="3") == {}
    visit("/")
    page.get_by_role("link", name="1 row is overdue").click()
    expect(page.locator("tr[data-row]")).to_have_count(1)


@pytest.mark.both_stages
def test_notes_and_assignees_stay_in_the_history_and_hinder_no_undo(staged):
    staged.feed()
    staged.take("1,", "2,", "3,Cy")
    staged.project.add_user("kim", "operator")
    staged.project.add_user("pat", "partner", feeds=["test"])
    change = staged.project.fix("1:2", {"name": " "})
    assert staged.cli("note", "1:2", "Asked Annabelle").status == staged.cli("assign", "1:2", "--to", "kim").status == 0
    assert list(staged.statuses(assignee="kim")) == list(staged.statuses(assignee="kim", key="1")) == ["1:2"]
    assert staged.statuses(assignee="kim", key="2") == {}
    for rows, to in ((["1:3"], "pat"), (["1:3", "1:4"], "kim")):
        with pytest.raises(UsageError):
            staged.project.assign(rows, to)
    staged.project.undo(change.id)
    assert [event.action for event in staged.project.history("1:2").events] == ["fix", "note", "assign", "undo"]
    assert "Annabelle" in staged.cli("history", "1:2").out
    assert staged.project.dismiss(assignee="kim", reason="mine").changed == 1
    staged.project.erase("test", "1")
    assert "Annabelle" not in staged.cli("history", "1:2").out
    assert [cause.rows for cause in staged.project.quality()[0].causes] == [1]


def test_a_clerk_notes_and_takes_a_row_in_the_portal(bay, page, visit):
    bay.feed()
    bay.take("1,", "2,")
    visit("/rows/1:3")
    press(page, "Add a note…")
    page.get_by_role("textbox", name="Note").fill("<b>Asked</b>")
    press(page, "Save note")
    expect(page.get_by_text("<b>Asked</b>")).to_be_visible()
    press(page, "Assign…")
    press(page, "Assign")
    expect(page.get_by_text("Assigned to kim")).to_be_visible()
    visit("/rows")
    page.get_by_label("Mine").check()
    press(page, "Filter")
    expect(page.locator("tr[data-row]")).to_have_count(1)
    visit("/quality")
    expect(page.get_by_text("2 of 2 rows")).to_be_visible()


@pytest.mark.both_stages
def test_quality_counts_rows_that_were_ever_open(staged):
    staged.feed(on_duplicate="repair")
    staged.feed(name="good", source={"url": "good"})
    staged.drop("a.csv", "id,name\n1,Ann\n", "good")
    staged.take("11,", "12,", "13,", "14,", "15,Ed")
    staged.take(header="nothing")
    staged.project.fix("2:2", {"name": "Ann"})
    staged.project.undo(staged.project.fix("2:3", {"name": "Bob"}).id)
    staged.project.dismiss(["2:4"], reason="a test")
    staged.project.withdraw(staged.take("16,").files[-1].id, reason="a test")
    staged.take("14,Di")
    worst, best = staged.project.quality()
    assert (worst.files, worst.failed_files, worst.rows, worst.right_first_time) == (4, 1, 6, 2)
    assert [(cause.field, cause.rows) for cause in worst.causes] == [("name", 4)]
    assert worst.median_seconds_to_clear is not None and best.median_seconds_to_clear is None
    assert staged.project.quality("test", until="2020-01-01")[0].files == 0
    assert "33.3%" in staged.cli("quality").out


def test_the_time_to_clear_counts_from_the_files_arrival(bay):
    bay.feed()
    for file, days in enumerate([1, 2, 9], 1):
        bay.take(f"{file},")
        arrived(bay, file, datetime.now(UTC) - timedelta(days))
    bay.project.fix_all("name", "Ann", feed="test")
    assert bay.project.quality()[0].median_seconds_to_clear // 3600 == 48
