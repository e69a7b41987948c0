"""Sheets as spreadsheets give them back."""

import csv
import io
import subprocess
from datetime import date

import openpyxl
import pytest
from servers.process import program

from loadbay import UsageError

FIELDS = {"id": {}, "zip": {}, "name": {"required": True}, "total": {"type": "decimal", "decimal": ","}}
FIELDS["day"] = {"type": "date", "format": "dd.MM.yyyy"}


@pytest.fixture
def rows(bay):
    bay.feed(FIELDS)
    bay.take("007;01067;;1,50;", "008;=1+1;;;", header="id;zip;name;total;day")
    bay.project.write_sheet(sheet := io.BytesIO(), "csv", feed="test")
    return list(csv.reader(sheet.getvalue().decode("utf-8-sig").splitlines()))


def upload(bay, rows):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(data)
    bay.project.fix_from_sheet("test", "a.xlsx", data)
    return [row.edits for row in bay.project.rows()]


def test_a_workbooks_numbers_and_dates_are_read_as_their_field_expects(bay, rows):
    rows[1][1:6], rows[2][3] = [7, 1067, "Ann", 2.375, date(2026, 12, 31)], "Bob"
    edits = upload(bay, [row[:-1] for row in rows])  # and Error_Detail is gone
    assert edits == [{"name": "Ann", "total": "2,375", "day": "31.12.2026"}, {"name": "Bob"}]


def test_a_sheet_that_was_sorted_without_its_ids_is_refused(bay, rows):
    rows[1][1:], rows[2][1:] = rows[2][1:], rows[1][1:]
    with pytest.raises(UsageError, match="sorted without its first column"):
        upload(bay, rows)
    assert [row.edits for row in bay.project.rows()] == [{}, {}]


@pytest.mark.thorough
@pytest.mark.parametrize(("downloaded", "saved"), [("csv", "xlsx"), ("xlsx", "xlsx"), ("xlsx", "csv")])
def test_a_sheet_saved_by_libreoffice_changes_only_what_was_typed(bay, rows, tmp_path, downloaded, saved):
    path, rows[1][3] = tmp_path / f"sheet.{downloaded}", "Ann"
    if downloaded == "csv":
        with path.open("w") as file:
            csv.writer(file).writerows(rows)
    else:
        bay.project.write_sheet(sheet := io.BytesIO(), "xlsx", feed="test")
        (book := openpyxl.load_workbook(sheet)).active["D2"] = "Ann"
        book.save(path)
    office = (
        program("soffice", "libreoffice-calc-nogui"),
        f"-env:UserInstallation=file://{tmp_path}/profile",
        "--headless",
    )
    subprocess.run(
        [*office, "--convert-to", saved, "--outdir", tmp_path / "out", path], check=True, capture_output=True
    )
    with (tmp_path / f"out/sheet.{saved}").open("rb") as content:
        bay.project.fix_from_sheet("test", content.name, content)
    assert [row.edits for row in bay.project.rows()] == [{"name": "Ann"}, {}]
