"""What every format must do, from the inbox to the target."""

import csv
import io
import tomllib

import pytest
from bay import EXAMPLES
from support import make_feed
from writers import KINDS, placed

from loadbay.reading import open_reader

HEADER = ["id", "name", "total"]
FIELDS = {"id": {}, "name": {"required": True}, "total": {"type": "decimal"}}
ROWS = [HEADER, ["007", "Roe, Änn", "1.50"], [], ["2", "", "2.00"], ["3", "+Cy", "x"], ["4", "Di", "-4"]]

pytestmark = [pytest.mark.parametrize("kind", KINDS), pytest.mark.sampled]


def take(bay, kind, rows=ROWS, tail="", **settings):
    bay.feed(placed(kind, FIELDS, HEADER), format=KINDS[kind].format, source={"pattern": "*.dat"}, **settings)
    bay.drop("a.dat", KINDS[kind].write(rows) + tail.encode())
    return bay.project.run()


def test_rows_have_their_lines_and_are_corrected_by_cell_or_by_error_file(bay, kind):
    assert take(bay, kind).exit_status == 3
    ids = [f"1:{line}" for line in ((1, 2, 3, 4) if KINDS[kind].counts else (2, 4, 5, 6))]
    assert bay.statuses() == dict(zip(ids, ["COMPLETED", "ERROR", "ERROR", "COMPLETED"], strict=True))
    assert bay.project.replay("test").different == 0
    assert bay.project.fix(ids[1], {"name": "Bob"}).rows == {"READY": 1}
    (path,) = (bay.folder / "error").glob("*_error_*.csv")
    header, _, cy = path.read_text("utf-8-sig").splitlines()
    bay.drop(path.name, f"{header}\n{cy.replace(',x,', ',3,')}\n")
    assert bay.project.run().exit_status == 0
    assert bay.sql() == [("007", "Roe, Änn", "1.50"), ("2", "Bob", "2.00"), ("3", "+Cy", "3"), ("4", "Di", "-4")]


def test_a_bad_record_costs_only_itself(bay, kind):
    if text := KINDS[kind].malformed:
        take(
            bay,
            kind,
            ROWS[:2],
            f"\n{text}\n" + (last := KINDS[kind].write([HEADER, ROWS[-1]]).decode().splitlines()[-1]),
        )
        first, bad, good = bay.project.rows()
        assert (first.status, bad.status, bad.raw, good.status) == ("COMPLETED", "ERROR", text, "COMPLETED")
        assert bay.project.fix(bad.id, raw=last.replace("4", "7")).rows == {"READY": 1}
        assert bay.row(bad.id).entity == {"id": "7", "name": "Di", "total": "-7"}
    else:
        assert take(bay, kind, [*ROWS[:2], ["7", "#REF!", "1"]]).files[0].rows == {"COMPLETED": 1, "ERROR": 1}


@pytest.mark.parametrize(
    ("limit", "value"), [("max_file_size", 20), ("max_record_size", 8), ("max_columns", 2), ("max_errors", 1)]
)
def test_limits_hold(bay, kind, limit, value):
    (file,) = take(bay, kind, limits={limit: value}).files
    assert file.status == "FAILED" and limit in file.reason


def test_rows_come_in_bounded_frames(kind, monkeypatch, set_limits):
    set_limits(max_rows_per_batch=40)
    monkeypatch.setattr("loadbay.reading.text.BLOCK_SIZE", 500)
    data = KINDS[kind].write([HEADER, *([str(n), "Ann", "1"] for n in range(300))])
    frames = list(open_reader(io.BytesIO(data), make_feed(placed(kind, FIELDS, HEADER), format=KINDS[kind].format)))
    lines = [line + KINDS[kind].counts for frame in frames for line in frame["line"]]
    assert max(map(len, frames)) <= 40 and lines == list(range(2, 302))


@pytest.mark.parametrize(
    ("name", "path"), [("customers", "box/input/Customer_1.csv"), ("invoices", "drop/in/invoices_1.csv")]
)
def test_the_reference_files_give_the_same_rows(bay, kind, name, path):
    settings = tomllib.loads((EXAMPLES / f"feeds/{name}.toml").read_text())
    rows = list(csv.reader((EXAMPLES / path).read_text("utf-8-sig").splitlines()))
    rules = {setting: settings[setting] for setting in ("key", "on_duplicate", "checks") if setting in settings}
    bay.feed(settings["fields"], name="clean", **rules)
    bay.feed(placed(kind, settings["fields"], rows[0]), format=KINDS[kind].format, **rules)
    clean, other = (
        [
            (row.status, row.entity, [problem.rule for problem in row.problems])
            for row in bay.project.check(feed, file).rows
        ]
        for feed, file in (("clean", EXAMPLES / path), ("test", bay.drop(path.split("/")[-1], KINDS[kind].write(rows))))
    )
    assert str(other).lower() == str(clean).lower() and len(clean) == len(rows) - 1


def test_a_value_of_the_files_name_is_a_column_that_outlasts_corrections(bay, kind):
    fields, source = placed(kind, FIELDS, HEADER) | {"area": {"from": "Region"}}, {"name_pattern": "^(?P<region>..)_"}
    bay.feed(fields, format=KINDS[kind].format, source=source)
    bay.drop("de_1.dat", KINDS[kind].write(ROWS))
    bay.drop("other.dat", KINDS[kind].write(ROWS))
    assert [file.status for file in bay.project.run().files] == ["ERROR", "FAILED"]
    bay.drop("back.csv", next(bay.folder.glob("error/de_*.csv")).read_text().replace(",x,", ",3,"))
    bay.project.run()
    assert [(id, area) for id, *_, area in bay.sql()] == [("007", "de"), ("3", "de"), ("4", "de")]
