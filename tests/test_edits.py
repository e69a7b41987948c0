"""A feed is edited while its stage holds rows."""

import subprocess
import sys
from pathlib import Path

import pytest
from bay import TABLE, at_step

from loadbay.duplicates import key_reading

CURRENCY = {"id": {}, "name": {}, "currency": {"required": True}}
STRIPPED = {"id": {"strip": ["-"]}, "name": {"required": True}}


def test_rows_staged_without_a_field_are_judged_again_before_they_are_sent(staged):
    staged.sql("CREATE TABLE t (id, name, currency DEFAULT 'EUR')")
    staged.feed()
    staged.take("1,Ann,USD", "2,Bob,", header="id,name,currency", deliver=False)
    staged.feed(CURRENCY)
    assert (staged.project.deliver().exit_status, staged.sql()) == (3, [("1", "Ann", "USD")])
    assert staged.project.history("1:3").events[0].reason == "The feed delivers other fields now"


def test_a_delivery_that_began_before_the_edit_does_not_take_the_new_field_away(bay):
    def edit_and_import():
        bay.feed(CURRENCY)
        bay.take("2,Bob,USD", header="id,name,currency", deliver=False)

    bay.sql("CREATE TABLE t (id, name, currency DEFAULT 'EUR')")
    bay.feed()
    with at_step("answer recorded", edit_and_import):
        bay.take("1,Ann")
    assert bay.sql() == [("1", "Ann", "EUR"), ("2", "Bob", "USD")]


def test_a_key_that_was_not_delivered_is_upserted(bay):
    bay.feed({"id": {"deliver": False}, "name": {}})
    bay.take("1,Ann", deliver=False)
    bay.feed(target=TABLE | {"mode": "upsert"})
    assert (bay.project.run().exit_status, bay.sql()) == (0, [("1", "Ann")])


@pytest.fixture
def renamed(staged):
    staged.sql("CREATE TABLE t (id, name)")
    staged.feed()
    staged.take("1,Ann", "3,")
    staged.take("2,Bob", deliver=False)
    staged.project.add_user("kim", "viewer", feeds=["test"])
    (staged.folder / "feeds/test.toml").rename(staged.folder / "feeds/sales.toml")
    return staged


@pytest.mark.both_stages
def test_a_renamed_feed_stops_until_the_stage_follows(renamed):
    report = renamed.take("1,Ann")
    said = "\n".join(trouble.message for trouble in report.troubles)
    assert report.exit_status == 2 and "loadbay rename test sales" in said and "1 READY rows are stranded" in said
    assert renamed.cli("rename", "test", "sales").status == 0
    assert (renamed.project.run().exit_status, renamed.sql()) == (3, [("1", "Ann"), ("2", "Bob")])
    assert [status.feed for status in renamed.project.status()] == renamed.project.users()[0].feeds == ["sales"]
    assert list(renamed.statuses(feed="sales", status="ERROR,REJECTED")) == ["1:3", "3:2"]


def test_resume_declares_it_new(renamed):
    renamed.take("1,Ann")
    renamed.project.resume("sales")
    assert renamed.project.run("sales").files[0].rows == {"COMPLETED": 1}
    assert "holds files of a feed" in renamed.cli("rename", "test", "sales").err


def test_rename_renames_the_file_too(bay):
    bay.feed()
    bay.feed(name="other", source={"url": "elsewhere"})
    assert "Both exist" in bay.cli("rename", "test", "other").err and bay.cli("rename", "test", "../x").status == 2
    assert (bay.cli("rename", "test", "sales").status, bay.listing("feeds")) == (0, ["other.toml", "sales.toml"])


@pytest.mark.both_stages
def test_kept_rows_hold_their_keys_in_a_new_form_too(staged):
    staged.feed()
    staged.take("INV-1,Ann", "INV-2,", "INV-3,")
    staged.project.dismiss(["1:4"], reason="booked by hand")
    staged.take("INV-4,Di", "INV1,Twice", deliver=False)
    staged.feed(STRIPPED)
    assert staged.take("INV-1,Ann", "INV2,Bob", "INV-3,Cy", "INV-4,Di").files[-1].rows == {"REJECTED": 4}
    assert staged.sql() == [("INV-1", "Ann"), ("INV4", "Di")]
    assert staged.project.erase("test", "INV-1").rows == ["1:2", "2:3", "3:2"]
    assert staged.take("I-N-V-1,Ann").files[0].rows == {"REJECTED": 1}


def purge_and_edit_key(harness, fields=STRIPPED):
    harness.feed()
    harness.take("INV-1,Ann", "INV-2,Bob")
    harness.project.purge(older_than="0s")
    harness.feed(fields)


@pytest.mark.both_stages
def test_key_change_after_purge_stops_until_adoption(staged):
    purge_and_edit_key(staged)
    report = staged.take("INV-1,Ann", "INV-3,Cy")
    assert report.exit_status == 2
    assert "loadbay adopt test" in report.troubles[0].message
    assert staged.project.upload("test", "a.csv", b"id,name\nINV-2,Bob\n").exit_status == 2
    assert staged.listing("in") == ["f2.csv"]
    staged.project.adopt("test", staged.drop("unusable.csv", "name\nAnn\n", "exports"))
    assert staged.project.run().exit_status == 2
    staged.project.adopt("test", staged.drop("keys.csv", "id\nINV-1\nINV-2\n", "exports"))
    assert staged.project.run().exit_status == 3
    assert staged.sql() == [("INV-1", "Ann"), ("INV-2", "Bob"), ("INV3", "Cy")]


@pytest.mark.parametrize("remedy", ["confirm", "revert"])
def test_key_change_after_purge_ends_with_remedy(bay, remedy):
    purge_and_edit_key(bay, {"id": {"strip": [" "]}, "name": {}})
    assert bay.take("INV-1,Ann", "INV-3,Cy").exit_status == 2
    if remedy == "confirm":
        assert bay.cli("resume", "test").status == 0
    else:
        bay.feed()
    assert bay.project.run().files[0].rows == {"COMPLETED": 1, "REJECTED": 1}
    bay.feed(STRIPPED)
    assert bay.project.run().exit_status == 2


def test_key_change_after_erasure_stops_feed(bay):
    bay.feed()
    bay.take("INV-1,Ann")
    bay.project.erase("test", "INV-1")
    bay.feed(STRIPPED)
    assert bay.take("INV-1,Ann").exit_status == 2
    assert bay.sql() == [("INV-1", "Ann")]


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_unchanged_key_reading_keeps_feed_running(bay, is_upgraded):
    bay.feed({"number": {}, "name": {}, "id": {"value": "'number' || number"}})
    bay.take("1,Ann", header="number,name")
    bay.project.purge(older_than="0s")
    if is_upgraded:
        with bay.project.services.stage.write("test") as tx:
            tx.feeds.note("test", key_reading="0123456789ab", confirmed_key_reading=None)
    fields = {"number": {"case": "upper"}, "name": {"strip": ["-"]}}
    fields["raw_number"] = {"from": "number", "trim": True, "deliver": False}
    bay.feed(fields | {"id": {"value": "'number' || raw_number"}})
    assert bay.take("1,Ann", "2,Bob", header="number,name").files[0].rows == {"COMPLETED": 1, "REJECTED": 1}


@pytest.mark.parametrize(
    "change",
    [{"strip": ["-"]}, {"from": "other"}, {"at": [1, 4]}, {"join": " "}, {"overpunch": True}, {"lookup": "ids.new"}],
)
def test_key_reading_covers_inputs_of_computed_key(change):
    def get_reading(input_field):
        return key_reading({"key": ["id"], "fields": {"part": input_field, "id": {"value": "upper(part)"}}})

    assert get_reading(change) != get_reading({})


def test_equal_rows_stay_equal_when_a_field_is_renamed(staged):
    staged.feed(on_duplicate="repair")
    staged.take("1,Ann", "2,Bob")
    staged.feed({"id": {}, "a label": {"from": "name"}}, on_duplicate="repair")
    assert staged.take("1,Ann", "2,Bobby").files[0].rows == {"SUPERSEDED": 1, "REJECTED": 1}


def test_two_feeds_that_match_one_file(bay):
    bay.feed()
    bay.feed(name="other", source={"url": "./in/"})
    assert "f1.csv also matches the feed test" in bay.take("1,Ann").warnings[0]


@pytest.mark.parametrize("call", [["rows", "--format", "csv"], ["rows"], ["rules", "test"]])
def test_a_full_disk_for_the_output(bay, call):
    bay.feed()
    bay.take("1,Ann")
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "loadbay", "-C", bay.folder, *call], stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (
        2,
        b"The output cannot be written: No space left on device. Send it elsewhere.\n",
    )


@pytest.mark.parametrize("trailer", [r"(\w+\s?)+ (?P<count>\d+)", r"(?!x)End of file (\d+)"])
def test_patterns_that_are_hard_for_one_engine_or_the_other(bay, trailer):
    bay.feed({"id": {"pattern": r"\w{1,255}"}, "name": {}}, format={"trailer": trailer})
    assert bay.take("ä,Ann", "a-b,Bob", "End of file 2").files[0].rows == {"COMPLETED": 1, "ERROR": 1}
    assert bay.take("a" * 60 + ",Ann").files[0].status == "FAILED"
