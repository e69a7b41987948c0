"""Previews, the mends of a column, the time for an undo, and the search."""

from contextlib import closing

import pytest

from loadbay.errors import Conflict
from loadbay.runtime.scheduler import Watcher


@pytest.mark.parametrize(
    ("field", "old", "how", "value", "new"),
    [
        ({"pattern": r"\d{5}"}, "1067", "pad", "5", "01067"),
        ({"type": "date", "format": "yyyyMMdd"}, "31.12.2026", "date", "d.M.yyyy", "20261231"),
        ({"type": "date"}, "46387", "date", "excel", "2026-12-31"),
        ({"type": "decimal"}, "1.234,50", "mark", ",", "1234.50"),
        ({"type": "decimal", "decimal": ","}, "12.5", "mark", ".", "12,5"),
        ({"pattern": "[A-Z]{2}"}, "de", "case", "upper", "DE"),
        ({"type": "date", "required": True}, "", "copy", "other", "2026-01-02"),
    ],
)
def test_a_mend_is_offered_previewed_and_made(bay, field, old, how, value, new):
    bay.feed({"id": {}, "name": field})
    bay.take(f"a;{old};2026-01-02", header="id;name;other")
    assert [(s.how, s.value, s.ready, s.example) for s in bay.project.suggestions(feed="test")] == [
        (how, value, 1, (old, new))
    ]
    tried = bay.cli("mend", "name", how, value, "--dry-run")
    assert f'name: "{old}" -> "{new}"' in tried.out and bay.row("1:2").edits == {}
    assert (bay.cli("mend", "name", how, value).status, bay.row("1:2").edits) == (0, {"name": new})


def test_day_and_month_are_left_to_the_clerk(bay):
    bay.feed({"id": {}, "name": {"type": "date"}})
    bay.take("1,03/04/2026", "2,13/04/2026")
    assert [(s.value, s.ready) for s in bay.project.suggestions(feed="test")] == [("d/M/yyyy", 2), ("M/d/yyyy", 1)]


@pytest.mark.parametrize("action", ["dismiss", "undo", "withdraw"])
def test_a_confirmation_changes_only_what_was_shown(staged, action):
    staged.feed({"id": {}, "name": {"min_length": 3}})
    staged.take("1,a", "2,b")
    first = staged.project.fix_all("name", "x")
    call = {
        "dismiss": lambda **options: staged.project.dismiss(feed="test", reason="no", **options),
        "undo": lambda **options: staged.project.undo(first.id, **options),
        "withdraw": lambda **options: staged.project.withdraw(1, reason="no", **options),
    }[action]
    versions = call(dry_run=True).versions
    staged.project.acting_as("lee").fix("1:3", {"name": "Bob"})
    if action == "withdraw":
        with pytest.raises(Conflict, match="Row 1:3 was changed after the preview"):
            call(versions=versions)
        assert not staged.project.file(1).withdrawn
    else:
        assert [(row.row, bool(row.skipped)) for row in call(versions=versions).details] == [
            ("1:2", False),
            ("1:3", True),
        ]
    assert (staged.row("1:3").status, staged.row("1:3").edits) == ("READY", {"name": "Bob"})


@pytest.mark.both_stages
def test_a_waiting_row_holds_up_no_other_and_overwrites_nothing_newer(staged):
    staged.feed(on_duplicate="replace")
    staged.take("1,", "2,", "3,")
    on_page = staged.project.acting_as("kim", on_page=True)
    changes = [on_page.fix(row, {"name": "Old"}) for row in ("1:2", "1:3")]
    staged.project.fix("1:4", {"name": "At once"})
    staged.take("1,New", deliver=False)
    with closing(Watcher(staged.project.services.site, "test", "deliver")) as watcher:
        watcher.look()
        assert staged.sql() == [("1", "New"), ("3", "At once")]
        assert [(c.can_undo, bool(c.waits_until)) for c in on_page.change_log()] == [
            (False, False),
            *[(True, True)] * 2,
        ]
        for change in changes:
            on_page.send_now(change.id)
        watcher.look()
    assert staged.sql() == [("1", "New"), ("2", "Old"), ("3", "At once")] and staged.row("1:2").status == "SUPERSEDED"


def test_a_dismissed_row_is_reopened(staged):
    staged.feed()
    staged.take("1,Ann", "2,", deliver=False)
    staged.project.dismiss(["1:2", "1:3"], reason="by mistake", release_key=True)
    assert staged.project.actions("1:2") == {"reopen": None}
    assert (staged.cli("reopen", "1:2", "1:3").status, staged.statuses()) == (3, {"1:2": "READY", "1:3": "ERROR"})


@pytest.mark.both_stages
def test_the_search_finds_other_letter_cases_parts_and_malformed_records(staged, set_limits):
    def found(text):
        return [row.id for row in staged.project.search(text).rows]

    set_limits(max_unbucketed_fingerprints=1)
    staged.feed("id name city", key=["id", "name"])
    staged.take("Inv-Ä1,Acme,Oslo", "Inv-2,Acme,", "INV-3,Acme,a,b", "typo,Other,", header="id,name,city")
    staged.project.fix("1:5", {"id": "Inv-4"})
    assert [found(text) for text in ("inv-ä1", "inv-2|ACME", "inv-3", "INV-4", "typo")] == [
        ["1:2"],
        ["1:3"],
        ["1:4"],
        ["1:5"],
        [],
    ]
    assert found("acme") == ["1:3", "1:2", "1:4"]
    set_limits(recent_search_days=0)
    staged.project.dismiss(feed="test", reason="old")
    assert (found("inv-ä1"), found("Inv-Ä1|Acme")) == ([], ["1:2"])
    assert "more than 30 days ago" in staged.project.search("x").not_searched


@pytest.mark.both_stages
@pytest.mark.parametrize("few", [1, 4096])
def test_the_search_finds_what_people_type(staged, set_limits, few):
    set_limits(max_unbucketed_fingerprints=few)
    staged.feed()
    staged.take("INV-1002,Ann", "INV-10021,Bob", "x,", "2026/77.5,Di", "--,Eve")
    staged.project.fix("1:4", {"id": "CN_0815"})
    wanted = dict.fromkeys(["1002", "inv 1002", "INV–1002", "inv1002", "002"], "1:2")
    for text, id in (wanted | {"cn 0815": "1:4", "815": "1:4", "2026-775": "1:5", "--": "1:6"}).items():
        assert [row.id for row in staged.project.search(text).rows] == [id], text
    assert list(staged.project.search("1002").delivered_at) == ["1:2"]
    assert not any(staged.project.search(text).rows for text in ("100", "(a", "é" * 999))
