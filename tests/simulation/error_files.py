"""Reads and rewrites error files as a partner's spreadsheet would."""

import csv
import io

ADDED_COLUMNS = ("Row_Id", "Error_Detail")


def parse_error_file(content):
    """Return the columns of an error file, and its records as dicts."""
    reader = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    records = list(reader)
    return list(reader.fieldnames), records


def write_error_file(columns, records):
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode()


def remove_added_columns(columns):
    return [column for column in columns if column not in ADDED_COLUMNS]


def sort_without_row_ids(records):
    """Return `records` in reverse order, with the `Row_Id` column left as it was."""
    return [record | {"Row_Id": other["Row_Id"]} for record, other in zip(reversed(records), records, strict=True)]
