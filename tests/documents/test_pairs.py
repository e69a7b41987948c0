"""Heads and lines in two tables are never delivered short."""

import io
import os
from datetime import timedelta

import pytest
from bay import TABLE
from writers import workbook, zipped

from loadbay.core.records import now

HEADS, LINES = "Id,Name\n1,Ann\n02,Bob\n3,Cy\n", "Item,ID\na,2\nb,1\nc,002\nd,3\n"
WHOLE = [(1, "b"), (2, "a"), (2, "c"), (3, "d")]


def declare(bay, lines=(), source=(), **settings):
    lines = (dict(lines) or {"pattern": "lines_*.csv"}) | {"fields": {"item": {"max_length": 1}}}
    source = ({"pattern": "heads_*.csv"} if "pattern" in lines else {}) | dict(source)
    fields = {"id": {"type": "integer"}, "name": {}}
    bay.feed(fields, lines=lines, source=source, **{"target": TABLE | {"lines_table": "l"}} | settings)


def pair(bay, heads=HEADS, lines=LINES, star=1):
    bay.drop(f"heads_{star}.csv", heads)
    bay.drop(f"lines_{star}.csv", lines)
    return bay.project.run()


def booked(bay):
    return bay.sql("SELECT * FROM l ORDER BY 1, 2") if bay.sql("SELECT * FROM sqlite_schema") else []


@pytest.mark.parametrize("first", ["heads", "lines"])
def test_neither_file_is_taken_alone(staged, small_batches, first):
    declare(bay := staged)
    bay.drop(f"{first}_1.csv", HEADS if first == "heads" else LINES)
    assert (bay.project.run().exit_status, bay.project.files()) == (0, [])
    (file,) = pair(bay).files
    assert (file.records, file.lines, booked(bay)) == (3, 4, WHOLE)
    assert (bay.listing("in"), bay.listing("success")) == ([], ["heads_1.csv", "lines_1.csv"])
    assert (pair(bay).files[0].same_as, booked(bay)) == (1, WHOLE)


@pytest.mark.parametrize("way", ["member", "sheet", "upload", "check"])
def test_two_tables_in_one_file(bay, way):
    declare(bay, {"member": {"member": "lines*"}, "sheet": {"sheet": "Lines"}}.get(way, {}))
    tables = [[line.split(",") for line in text.split()] for text in (HEADS, LINES)]
    both = zipped(**{"x/heads_1.csv": HEADS, "x/lines_1.csv": LINES})
    if way == "check":
        bay.drop("heads_1.csv", HEADS, "elsewhere")
        assert bay.project.check("test", bay.drop("lines_1.csv", LINES, "elsewhere")).file.lines == 4
    if way in ("upload", "check"):
        assert (
            "must come together"
            in bay.project.upload("test", "heads_1.csv", io.BytesIO(HEADS.encode())).files[0].reason
        )
        bay.project.upload("test", "both.zip", io.BytesIO(both))
    else:
        bay.drop("a", both if way == "member" else workbook(tables[0], Lines=tables[1]))
    bay.project.run()
    assert (booked(bay), bay.project.files()[-1].skipped_lines) == (WHOLE, 0)


@pytest.mark.parametrize(("policy", "passes"), [("reject", True), ("replace", False)])
def test_a_file_that_waits_for_an_hour_is_a_trouble_until_it_is_removed(bay, monkeypatch, policy, passes):
    declare(bay, on_duplicate=policy)
    lone = bay.drop("heads_9.csv", HEADS)
    bay.project.run()
    assert (pair(bay).exit_status, bool(booked(bay))) == (0, passes)
    monkeypatch.setattr("loadbay.importing.twins.now", lambda: now() + timedelta(minutes=61))
    report = bay.project.run()
    assert report.exit_status == 4 and "heads_9.csv has waited" in report.troubles[0].message
    lone.unlink()
    assert (bay.project.run().exit_status, booked(bay)) == (0, WHOLE)


def test_under_keep_new_heads_never_get_old_lines(bay):
    declare(bay, source={"after": "keep"}, on_duplicate="replace")
    pair(bay)
    os.utime(bay.drop("heads_1.csv", HEADS), (1, 1))
    assert bay.project.run().files == []
    bay.drop("lines_1.csv", LINES + "e,3\n")
    assert (len(bay.project.run().files), len(booked(bay))) == (1, 5)


def test_a_line_without_a_head_is_an_error_that_can_never_replace_a_document(bay):
    declare(bay, on_duplicate="replace")
    assert pair(bay, lines=LINES + "e,33\n").exit_status == 3
    (row,) = bay.project.rows(status="ERROR")
    assert row.error_detail.startswith("Line 6 of the lines: No head has the key")
    bay.project.fix(row.id, {"Id": "3", "Name": "Cy"})
    bay.project.run()
    assert (booked(bay), bay.row(row.id).status) == (WHOLE, "ERROR")


@pytest.mark.parametrize("tables", [(HEADS, "3,e,x"), (HEADS.replace("Cy", "C,y"), "3,e")])
def test_a_malformed_record_with_a_key_stops_only_its_document(bay, tables):
    declare(bay)
    pair(bay, tables[0], f"ID,Item\n2,a\n1,b\n2,c\n3,d\n{tables[1]}\n")
    assert booked(bay) == WHOLE[:3] and "#MALFORMED! Expected 2 fields, found 3" in bay.row("1:4").error_detail
    bay.project.fix("1:4", {"Name": "Cy", "lines.2.Item": "e"})
    assert (bay.project.run().exit_status, booked(bay)) == (0, [*WHOLE, (3, "e")])


@pytest.mark.parametrize(
    ("heads", "lines", "words"),
    [
        (HEADS, LINES + "e,x\n", "Line 6 of the lines: The record's key cannot be read"),
        (HEADS, LINES + "e,f,3\n", "key cannot be read"),
        (HEADS + ",Di\n", LINES, "Line 5: The record's key"),
        (HEADS + "1,Ann\n", LINES, "An earlier head has the same key"),
        (HEADS, "Item\na\n", "In the table of the lines: The header on line 1 lacks"),
    ],
)
def test_a_pair_that_could_give_a_short_document_fails_and_is_imported_again(bay, heads, lines, words):
    declare(bay)
    assert words in pair(bay, heads, lines).files[0].reason and not booked(bay)
    bay.drop("heads_1.csv", HEADS, "error")
    bay.drop("lines_1.csv", LINES, "error")
    bay.project.reimport(1)
    assert (bay.project.run().exit_status, booked(bay), len(bay.listing("success"))) == (0, WHOLE, 2)


@pytest.mark.parametrize("name", ["heads_1_error_20260101000000.csv", "heads_fixed.csv"])
def test_the_error_file_comes_back_without_a_twin(bay, name):
    declare(bay)
    pair(bay, lines=LINES.replace("c,", "long,"))
    assert bay.row("1:3").error_detail.startswith("Line 4 of the lines: Position 2: Item is")
    bay.drop(name, next(bay.folder.glob("error/*_error_*")).read_text().replace(",long,", ",c,"))
    assert (bay.project.run().exit_status, booked(bay)) == (0, WHOLE)


def test_a_pair_on_sftp_with_markers(bay, openssh):
    declare(bay, source=openssh.source(bay.folder / "in") | {"marker": "{name}.ok"})
    bay.drop("heads_1.csv.ok", "")
    assert pair(bay).files == []
    bay.drop("lines_1.csv.ok", "")
    assert (bay.project.run().exit_status, booked(bay), len(bay.listing("success"))) == (0, WHOLE, 4)


def test_a_pair_waits_if_its_lines_may_be_cut(bay):
    declare(bay, on_duplicate="replace", target=None)
    for star in range(3):
        pair(bay, HEADS.replace("Ann", f"Ann {star}"), star=star)
    assert pair(bay, lines=LINES.rstrip(), star=3).files[-1].reasons == ["cut"]


def test_a_pair_whose_names_are_no_text(bay):
    declare(bay)
    assert pair(bay, star=os.fsdecode(b"M\xe4rz")).exit_status == 0 and booked(bay) == WHOLE
