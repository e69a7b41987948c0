"""The order of files that are found together: `source.order`, and returned error files under `source.sequence`."""

import os
import time

import pytest
from bay import TABLE, interrupted_at

OLD_NAME = "prices_31.12.2026.csv"
NEW_NAME = "prices_01.01.2027.csv"


def drop_file(harness, name, content, age_seconds=0):
    modified_at = time.time() - age_seconds
    os.utime(harness.drop(name, content), (modified_at, modified_at))


def drop_prices(harness, age_seconds=86_400, old_key="1"):
    drop_file(harness, OLD_NAME, f"id,name\n{old_key},Old\n", age_seconds)
    drop_file(harness, NEW_NAME, "id,name\n1,New\n")


@pytest.mark.both_stages
def test_older_file_waits_by_default(staged):
    staged.feed(on_duplicate="replace")
    drop_prices(staged)
    assert staged.project.run().exit_status == 3
    assert staged.sql() == [("1", "New")]
    assert "source.order" in staged.project.file(OLD_NAME).gate
    staged.project.approve(OLD_NAME, reason="its time is wrong")
    staged.project.run()
    assert staged.sql() == [("1", "Old")]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("source", "age_seconds", "old_key", "expected"),
    [
        ({"order": "modified"}, 86_400, "1", [("1", "New")]),
        ({"order": "name"}, 86_400, "1", [("1", "Old")]),
        ({}, 3500, "1", [("1", "Old")]),
        ({}, 86_400, "2", [("1", "New"), ("2", "Old")]),
    ],
)
def test_files_pass_in_configured_order(bay, source, age_seconds, old_key, expected):
    bay.feed(on_duplicate="replace", source=source)
    drop_prices(bay, age_seconds, old_key)
    assert bay.project.run().exit_status == 0
    assert bay.sql() == expected


def test_older_file_found_later_passes(bay):
    bay.feed(on_duplicate="replace")
    bay.take("1,New")
    drop_file(bay, OLD_NAME, "id,name\n1,Old\n", 86_400)
    assert bay.project.run().exit_status == 0
    assert bay.sql() == [("1", "Old")]


@pytest.mark.sampled
@pytest.mark.parametrize("step", ["file recorded", "file claimed", "file staged", "file moved"])
@pytest.mark.parametrize("is_snapshot", [False, True])
def test_older_file_waits_after_interruption(bay, step, is_snapshot):
    settings = {"snapshot": {}} if is_snapshot else {}
    bay.feed(on_duplicate="replace", target=TABLE | {"on_delete": "delete"} if is_snapshot else TABLE, **settings)
    drop_prices(bay)
    with interrupted_at(step):
        bay.project.run()
    bay.project.run()
    assert bay.project.file(OLD_NAME).reasons == ["older_file"]
    assert bay.sql() == [("1", "New")]


@pytest.mark.thorough
def test_older_snapshot_does_not_delete_newer_key(bay):
    bay.feed(on_duplicate="replace", snapshot={}, target=TABLE | {"on_delete": "delete"})
    drop_prices(bay, old_key="2")
    bay.project.run()
    assert "older_file" in bay.project.file(OLD_NAME).reasons


@pytest.mark.sampled
@pytest.mark.parametrize("source", [{}, {"order": "modified"}])
def test_older_pair_does_not_overwrite_newer_pair(bay, source):
    lines = {"pattern": "lines_*", "fields": {"item": {}}}
    target = TABLE | {"lines_table": "l"}
    bay.feed(on_duplicate="replace", lines=lines, source=source | {"pattern": "heads_*"}, target=target)
    for day, value, age_seconds in [("31.12.2026", "Old", 86_400), ("01.01.2027", "New", 0)]:
        drop_file(bay, f"heads_{day}.csv", f"id,name\n1,{value}\n", age_seconds)
        drop_file(bay, f"lines_{day}.csv", f"id,item\n1,{value}\n", age_seconds)
    assert bay.project.run().exit_status == (0 if source else 3)
    assert bay.sql("SELECT item FROM l") == [("New",)]


@pytest.mark.thorough
def test_numbered_files_ignore_modification_time(bay):
    bay.feed(on_duplicate="replace", source={"sequence": r"(\d+)\.csv"})
    drop_file(bay, "1.csv", "id,name\n1,First\n")
    drop_file(bay, "2.csv", "id,name\n1,Second\n", 86_400)
    assert bay.project.run().exit_status == 0
    assert bay.sql() == [("1", "Second")]


@pytest.mark.sampled
@pytest.mark.parametrize("source", [{"sequence": r"(\d+)\.csv"}, {}])
@pytest.mark.parametrize("suffix", ["", "_v99"])
def test_returned_error_file_is_exempt_from_order(bay, source, suffix):
    bay.feed(on_duplicate="replace", source=source)
    bay.take("1,")
    error_file = next(bay.folder.glob("error/f1_error_*"))
    content = error_file.read_text().replace("\n1,,", "\n1,Ann,")
    drop_file(bay, f"{error_file.stem}{suffix}.csv", content, 86_400)
    drop_file(bay, "a2.csv", "id,name\n2,Bob\n")
    assert bay.project.run().exit_status == 0
    assert bay.sql() == [("1", "Ann"), ("2", "Bob")]
