"""When a file is taken, where it goes, and what becomes of odd ones."""

import csv
import io
import os
import threading
import time
from contextlib import suppress
from unittest import mock

import openpyxl
import pytest
from bay import TABLE, Bay, Interrupted, at_step

from loadbay.stage.batches import Batches


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def while_settling(bay, action):
    """The run's one wait is replaced by this, so the test depends on no clock."""
    clock = mock.patch("loadbay.importing.arrivals.time", monotonic=mock.Mock(return_value=0))

    def wait(seconds):
        action()
        patched.monotonic.return_value = seconds

    with clock as patched, mock.patch.object(bay.project.services.site.stop, "wait", wait):
        return bay.project.run()


def test_a_growing_file_is_not_taken_whatever_its_date(bay):
    bay.feed("id amount", source={"settle": "2s"})
    growing, finished = bay.drop("a.csv", "id,amount\n1,10.00\n2,12"), bay.drop("b.csv", "id,amount\n3,1\n")
    os.utime(finished, (time.time() + 3600,) * 2)

    def grow():
        append(growing, "50.00\n")
        os.utime(growing, (time.time() - 3600,) * 2)

    assert [file.name for file in while_settling(bay, grow).files] == ["b.csv"]
    while_settling(bay, lambda: None)
    assert bay.sql() == [("1", "10.00"), ("2", "1250.00"), ("3", "1")]


def test_the_same_name_size_and_time_is_a_new_arrival(bay):
    bay.feed()
    for number in (1, 2):
        os.utime(bay.drop("daily.csv", f"id,name\n{number},Ann\n"), (1e9, 1e9))
        bay.project.run()
    assert len(bay.sql()) == 2


def test_a_file_that_changes_while_it_is_read_starts_again(bay):
    bay.feed()
    bay.drop("a.csv", "id,name\n1,An")
    with at_step("batch staged", lambda: append(next(bay.folder.glob("in/*")), "n\n")):
        assert bay.project.run().files == []
    bay.project.run()
    assert bay.sql() == [("1", "Ann")]


def test_a_file_that_grew_after_it_was_read_goes_to_error(bay):
    bay.feed()
    with at_step("file staged", lambda: append(next(bay.folder.glob("in/*")), "2,Bob\n")):
        (file,) = bay.take("1,Ann").files
    assert "grew" in file.reason and bay.listing("error") == ["f1.csv", "f1_error_TIME.txt"]


def test_a_failed_move_is_tried_again(bay):
    bay.feed()
    (bay.folder / "success").write_text("in the way")
    assert bay.take("1,Ann").exit_status == 4
    (bay.folder / "success").unlink()
    assert bay.project.run().exit_status == 0
    assert (bay.listing("success"), len(bay.project.files())) == (["f1.csv"], 1)


@pytest.mark.both_stages
def test_odd_things_in_an_inbox_block_nothing(staged):
    staged.feed()
    inbox = staged.folder / "in"
    (inbox / "0 folder").mkdir()
    (inbox / "0 link").symlink_to("nowhere")
    (inbox / "0 loop").symlink_to("0 loop")
    os.mkfifo(inbox / "0 pipe")
    staged.drop(os.fsdecode(b"1 M\xfcller.csv"), "id,name\n1,Ann\n")
    staged.drop("2.csv", bytes(range(256)))
    staged.drop("3.csv", "id,name\n2,B\0ob\n3,Cy\n")
    assert staged.cli("run").status == 3
    assert [file.status for file in staged.project.files()] == ["SUCCESS", "FAILED", "ERROR"]
    assert staged.row("3:2").raw == "2,B\0ob" and "\\x00" in staged.cli("rows").out
    assert staged.sql() == [("1", "Ann"), ("3", "Cy")]


def test_move_after_delivery(bay):
    bay.feed(source={"move_after": "delivery"}, target=TABLE | {"create": False})
    bay.take("1,Ann", deliver=False)
    assert bay.listing("error") == bay.listing("success") == []
    assert bay.project.deliver().exit_status == 2
    assert "do not send it again" in next(bay.folder.glob("error/*.txt")).read_text()
    assert "stay READY" in bay.project.files()[0].reason
    bay.feed(source={"move_after": "delivery"})
    assert bay.take("2,Bob").exit_status == 0
    assert (len(bay.sql()), bay.listing("success")) == (2, ["f2.csv"])


def test_a_file_waits_for_delivery_only_so_long(bay):
    bay.feed(source={"move_after": "delivery", "delivery_timeout": 0})
    bay.project.pause("test")
    (file,) = bay.take("1,Ann").files
    assert "delivery_timeout" in file.reason and file.rows == {"READY": 1} and file.moved_to == "error/f1.csv"


def test_keyless_feed_holds_same_rows_in_other_bytes(bay):
    bay.feed(key=None)
    bay.take("1,Ann")
    bay.drop("again.csv", "id;name\r\n1;Ann\r\n")
    assert bay.project.run().files[0].reasons == ["same_rows"]
    assert bay.take("1,Bob").files[0].reasons == []
    assert bay.sql() == [("1", "Ann"), ("1", "Bob")]


def test_without_a_key_the_same_bytes_fail(bay):
    bay.feed(key=None)
    assert [bay.take("1,Ann").files[0].status for _ in range(2)] == ["SUCCESS", "FAILED"]
    assert [bay.take().files[0].status for _ in range(2)] == ["SUCCESS", "SUCCESS"]
    bay.feed(key=None, on_same_file="import")
    assert bay.take("1,Ann").files[0].same_as == 1 and len(bay.sql()) == 2


@pytest.mark.parametrize(
    ("settings", "lines", "says"),
    [
        ({"limits": {"max_errors": 1}}, ["1,", "2,Bob", "3,"], "max_errors"),
        ({"limits": {"max_error_percent": 50}}, ["1,", "2,Bob", "3,"], "max_error_percent"),
        ({"limits": {"max_file_size": 12}}, ["1,Ann"], "max_file_size"),
        ({"format": {"trailer": r"END,(\d+)"}}, ["1,Ann", "2,Bob", "3,Cy", "END,4"], "trailer"),
        ({"format": {"trailer": r"END,(\d+)"}}, ["1,Ann", "2,Bob"], "trailer"),
    ],
)
def test_a_failed_file_has_no_rows_and_holds_no_keys(staged, small_batches, settings, lines, says):
    staged.feed(**settings)
    (file,) = staged.take(*lines).files
    assert (file.status, file.records, staged.statuses()) == ("FAILED", 0, {}) and says in file.reason
    staged.feed()
    assert staged.take("1,Ann", "2,Bob").files[0].rows == {"COMPLETED": 2}


def test_a_trailer_with_a_sum(bay):
    bay.feed({"id": {}, "name": {"type": "decimal"}}, format={"trailer": r"T,(?P<count>\d+),(?P<name>.*)"})
    assert bay.take("1,0.10", "2,0.20", "T,2,0.30").files[0].rows == {"COMPLETED": 2}
    assert bay.take("3,0.10", "T,1,0.11").files[0].status == "FAILED"


def test_a_trailer_sums_the_values_as_they_were_written(bay):
    fields = {"id": {}, "name": {"type": "decimal", "scale": 2, "round": True}}
    bay.feed(fields, format={"trailer": r"T,(?P<name>.*)"})
    assert bay.take("1,0.004", "2,0.004", "T,0.008").files[0].rows == {"COMPLETED": 2}
    assert "Line 3 cannot be read" in bay.take("3,1", "4,two", "T,3").files[0].reason


def test_status_counts_what_matches_its_filters(bay):
    bay.feed()
    bay.take("1,Ann", "2,")
    bay.take("1,Anne")
    for filter, rows in {
        ("--file", 1): {"COMPLETED": 1, "ERROR": 1},
        ("--key", 1): {"COMPLETED": 1, "REJECTED": 1},
        ("--status", "ERROR"): {"ERROR": 1},
    }.items():
        assert bay.cli("status", *filter, "--format", "jsonl").json()[0]["rows"] == rows


def test_the_error_file_is_safe_to_open_and_can_be_dropped_again(bay):
    fields = {"id": {}, "name": {}, "n": {"type": "integer", "min": 1}}
    bay.feed(fields, format={"trailer": "END"})
    bay.take("1;=Müller();-5", "2;'@x;0", "3;short", "4;b;1", "END", header="id;name;n")
    text = next(bay.folder.glob("error/*_error_*")).read_bytes().decode()
    assert text.startswith("\ufeffid;name;n;Row_Id;Error_Detail\r\n1;'=Müller();-5;")
    bay.drop("again.csv", text.replace(";-5;", ";5;"))
    bay.project.run()
    assert bay.sql() == [("1", "=Müller()", 5), ("4", "b", 1)]
    assert bay.statuses(status="ERROR") == {"1:3": "ERROR", "1:4": "ERROR"} and bay.row("1:3").edits == {}


def _csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue()


def _workbook(rows):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append([int(cell) if cell.isdigit() and cell[0] != "0" else cell for cell in row])
    book.save(data)
    return data.getvalue()


SAVED = {
    "semicolons": lambda rows: _csv(rows, delimiter=";"),
    "tabs": lambda rows: _csv(rows, delimiter="\t"),
    "BOM and CRLF": lambda rows: "\ufeff" + _csv(rows, lineterminator="\r\n"),
    "every cell quoted": lambda rows: _csv(rows, quoting=csv.QUOTE_ALL),
    "a title": lambda rows: "sep=,\nExport of May, final\n\n" + _csv(rows),
    "empty rows": lambda rows: _csv([rows[0], [], *rows[1:], [""] * len(rows[0])]),
    "other letter case": lambda rows: _csv([[name.upper() for name in rows[0]], *rows[1:]]),
    "other column order": lambda rows: _csv([row[::-1] for row in rows]),
    "a workbook": _workbook,
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.sampled
def test_the_reference_files_as_people_save_them(bay, tmp_path, stack, way):
    stack.callback((clean := Bay(tmp_path / "clean")).close)
    for each in (bay, clean):
        each.examples("customers", "invoices")
    for path in list(bay.folder.glob("*/in*/*.csv")):
        rows = list(csv.reader(path.read_text().splitlines()))
        path.unlink()
        bay.drop(path.stem + (".xlsx" if way == "a workbook" else ".csv"), SAVED[way](rows), path.parent)
    for feed in ("customers", "invoices"):
        bay.edit(f"feeds/{feed}.toml", "*.csv", "*")

    def results(each):
        each.project.run()
        return [(row.status, row.entity, [problem.rule for problem in row.problems]) for row in each.project.rows()]

    assert results(bay) == results(clean)


@pytest.mark.both_stages
def test_interrupted_resolving_leaves_no_thread_on_connection(staged, small_batches, monkeypatch):
    load_batch = Batches.packed
    is_loading = threading.Event()

    def load_slowly(*args, **options):
        is_loading.set()
        time.sleep(0.05)
        is_loading.clear()
        return load_batch(*args, **options)

    def interrupt_during_load():
        is_loading.wait(1)
        raise Interrupted

    monkeypatch.setattr(Batches, "packed", load_slowly)
    staged.feed(on_duplicate="replace")
    with suppress(Interrupted), at_step("batch released", interrupt_during_load):
        report = staged.take(*(f"{index},Ann" for index in range(12)), deliver=False)
        assert report.troubles == []
    assert staged.project.run().exit_status == 0
    assert len(staged.sql()) == 12
