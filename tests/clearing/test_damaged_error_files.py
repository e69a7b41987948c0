"""Error files that come back sorted without their Row_Id column, or without the columns that identify them."""

import csv
import gzip
import io
import random
import zipfile

import invoices
import pytest
import xlsxwriter
from bay import TABLE
from payments import declare, paid, take
from returning import downloaded, error_file, give_back

SNAPSHOT_SETTINGS = {"on_duplicate": "replace", "snapshot": {}, "target": TABLE | {"on_delete": "delete"}}


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


def format_csv(table, line_terminator="\r\n"):
    output = io.StringIO()
    csv.writer(output, lineterminator=line_terminator).writerows(table)
    return output.getvalue()


def replace_data_columns(text, *records):
    """Put `records` beside the Row_Id and Error_Detail columns of the error file `text`, which stay as they are."""
    header, *old_records = parse_csv(text)
    new_records = [record.split(",") + old[-2:] for record, old in zip(records, old_records, strict=True)]
    return format_csv([header, *new_records])


def test_sorted_records_wait_for_accept(bay):
    declare(bay)
    take(bay, "3,,30", "2,,20", "1,,10")
    bay.project.fix("1:2", {"currency": "USD"})
    sorted_file = replace_data_columns(error_file(bay), "1,Ann,10,", "2,Bob,20,", "3,Cy,30,")
    assert give_back(bay, sorted_file) == ["REJECTED", "SUPERSEDED", "REJECTED"]
    assert paid(bay) == {"2": "20.00"}
    assert bay.row("1:2").edits == {"currency": "USD"}
    assert "sorted" in bay.row("2:2").error_detail
    bay.project.accept("2:2", reason="checked")
    assert bay.row("1:2").edits["id"] == "1"


@pytest.mark.parametrize(
    ("key", "lines", "returned_records"),
    [
        pytest.param("id", ["2,,20", ",Ann,10"], ["9,Ann,10,", "2,Bob,20,"], id="corrected key"),
        pytest.param("id", ["02,,20", "01,,10"], ["1,Ann,10,", "2,Bob,20,"], id="lost zeros"),
        pytest.param(None, ["2,,20", "1,,10"], ["1,Ann,10,", "2,Bob,20,"], id="no key"),
    ],
)
@pytest.mark.sampled
def test_sorted_records_are_detected(bay, key, lines, returned_records):
    declare(bay, key=key)
    take(bay, *lines)
    bay.project.fix("1:2", {"currency": "USD"})
    assert give_back(bay, replace_data_columns(error_file(bay), *returned_records)) == ["REJECTED", "REJECTED"]
    assert paid(bay) == {}


def test_sorted_record_waits_without_its_counterpart(bay):
    declare(bay, on_duplicate="replace")
    take(bay, "2,,20", "1,,10")
    sorted_table = parse_csv(replace_data_columns(error_file(bay), "1,Ann,10,", "2,Bob,20,"))
    assert give_back(bay, format_csv(sorted_table[:2])) == ["REJECTED"]
    assert paid(bay) == {}


def test_sorted_documents_wait(bay):
    invoices.declare(bay)
    bay.take("B,9,1,2", "A,9,1,1", header=invoices.HEADER)
    assert give_back(bay, replace_data_columns(error_file(bay), "A,1,1,1", "B,2,1,2")) == ["REJECTED", "REJECTED"]


def test_corrected_duplicate_key_is_applied(bay):
    declare(bay)
    take(bay, "1,,10", "1,Bob,20")
    assert give_back(bay, replace_data_columns(error_file(bay), "1,Ann,10,", "2,Bob,20,")) == ["SUPERSEDED"] * 2
    assert paid(bay) == {"1": "10.00", "2": "20.00"}


def take_snapshots(harness, **settings):
    """Deliver seven rows, and then a file in which two of them are wrong."""
    harness.feed(**settings)
    harness.take(*(f"{number},Name" for number in range(1, 8)))
    harness.take("1,", "2,", *(f"{number},Name" for number in range(3, 8)))


def build_workbook(table):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        sheet = workbook.add_worksheet()
        for index, record in enumerate(table):
            sheet.write_row(index, 0, record)
    return content.getvalue()


def build_zip(table):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("errors.csv", format_csv(table))
    return content.getvalue()


def correct_table(text, column_indexes=(0, 1)):
    table = parse_csv(text)
    table[1][1] = "Ann"
    table[2][1] = "Bob"
    return [[record[index] for index in column_indexes] for record in table]


def assert_applied_as_correction(harness):
    assert harness.project.files()[-1].part_of == 2
    assert harness.sql() == [("1", "Ann"), ("2", "Bob"), *((str(number), "Name") for number in range(3, 8))]


@pytest.mark.parametrize(
    ("suffix", "column_indexes", "serialize"),
    [
        pytest.param(".csv", (0, 1), format_csv, id="no added column"),
        pytest.param(".csv", (0, 1, 2), format_csv, id="only Row_Id"),
        pytest.param(".csv", (0, 1, 3), format_csv, id="only Error_Detail"),
        pytest.param(" (1).CSV", (0, 1), lambda table: format_csv(table, "\n"), id="copy with LF"),
        pytest.param(".xlsx", (0, 1), build_workbook, id="workbook"),
        pytest.param(".zip", (0, 1), build_zip, id="zip"),
        pytest.param(".csv.gz", (0, 1), lambda table: gzip.compress(format_csv(table).encode()), id="gzip"),
    ],
)
@pytest.mark.sampled
def test_error_file_is_recognised_by_name(bay, suffix, column_indexes, serialize):
    take_snapshots(bay, source={"pattern": "*"}, **SNAPSHOT_SETTINGS)
    (error_path,) = bay.folder.glob("error/f2_error_*")
    bay.drop(error_path.stem + suffix, serialize(correct_table(error_file(bay, "f2"), column_indexes)))
    bay.project.run()
    assert_applied_as_correction(bay)


def test_downloaded_error_file_is_recognised_on_upload(bay):
    take_snapshots(bay, **SNAPSHOT_SETTINGS)
    content = format_csv(correct_table(downloaded(bay, 2))).encode()
    bay.project.upload("test", "f2_error.csv", io.BytesIO(content))
    bay.project.run()
    assert_applied_as_correction(bay)


@pytest.mark.parametrize("kind", ["delimited", "jsonl"])
def test_error_file_is_recognised_without_snapshot(bay, kind):
    bay.feed(format={"kind": kind}, source={"pattern": "*"})
    bay.drop("f1.txt", {"delimited": "id,name\n1,\n", "jsonl": '{"id": "1", "name": ""}\n'}[kind])
    bay.project.run()
    (error_path,) = bay.folder.glob("error/f1_error_*")
    bay.drop(error_path.name, "id,name\n1,Ann\n")
    bay.drop("g.txt", {"delimited": "id,name\n2,Bob\n", "jsonl": '{"id": "2", "name": "Bob"}\n'}[kind])
    bay.project.run()
    assert bay.row("1:2" if kind == "delimited" else "1:1").status == "COMPLETED"
    assert bay.sql() == [("1", "Ann"), ("2", "Bob")]


def test_error_file_without_header_fails(bay):
    bay.feed(format={"header": False, "columns": ["id", "name"]}, **SNAPSHOT_SETTINGS)
    bay.take("2,", header="1,Ann")
    (error_path,) = bay.folder.glob("error/f1_error_*")
    bay.drop(error_path.name, "2,Bob\n")
    (file,) = bay.project.run().files
    assert "name of an error file" in file.reason
    assert bay.sql() == [("1", "Ann")]


def test_unrelated_name_is_no_error_file(bay):
    bay.feed()
    for day in (1, 2):
        bay.drop(f"log_error_2027010{day}120000.csv", f"id,name\n{day},Ann\n1{day},\n")
        bay.project.run()
    assert bay.sql() == [("1", "Ann"), ("2", "Ann")]


def test_renamed_error_file_waits_at_gate(bay):
    take_snapshots(bay, **SNAPSHOT_SETTINGS)
    bay.drop("corrected.csv", format_csv(correct_table(error_file(bay, "f2"))))
    (file,) = bay.project.run().files
    assert file.reasons == ["missing_last_keys", "resembles_error_file"]
    assert len(bay.sql()) == 7


@pytest.mark.thorough
@pytest.mark.parametrize("initial_key_count", [5, 10, 50])
def test_healthy_snapshots_rarely_resemble_error_files(bay, initial_key_count):
    """Each night, 5% of the records are wrong, and a key leaves and a key joins with a chance of 30% each."""
    generator = random.Random(initial_key_count)
    bay.feed(**SNAPSHOT_SETTINGS)
    keys = list(range(initial_key_count))
    held_count = 0
    for night in range(100):
        if generator.random() < 0.3 and len(keys) > 3:
            keys.remove(generator.choice(keys))
        if generator.random() < 0.3:
            keys.append(initial_key_count + night)
        bay.take(*(f"{key},{generator.choices(['Name', ''], [95, 5])[0]}" for key in keys))
        for file in bay.project.files_at_gate():
            held_count += "resembles_error_file" in file.reasons
            bay.project.approve(file.id, reason="healthy")
    assert held_count == 0


def test_record_with_filled_in_key_does_not_overwrite_other_row(bay):
    fields = {"id": {}, "price": {}, "name": {"required": True}}
    bay.feed(fields, on_duplicate="replace", source={"row_ids": False})
    bay.take(",10,Monday", header="id,price,name")
    bay.take("N1,20,", header="id,price,name")
    assert give_back(bay, error_file(bay, "f1"), ",10,Monday", "N1,10,Monday") == ["ERROR"]
    assert give_back(bay, error_file(bay, "f2"), "N1,20,", "N1,21,Tuesday") == ["SUPERSEDED"]
    assert bay.sql() == [("N1", "21", "Tuesday")]
