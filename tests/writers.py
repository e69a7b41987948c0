"""Writes one table of texts in every format that Loadbay reads."""

import csv
import gzip
import io
import json
import zipfile
from typing import NamedTuple
from xml.sax.saxutils import escape

import openpyxl
import polars as pl
import xlwt


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def workbook(rows, formats=(), merged=(), **more_sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for sheet, own in [(book.active, rows), *((book.create_sheet(name), own) for name, own in more_sheets.items())]:
        for row in own:
            sheet.append(row)
    for cell, shown_as in formats:
        book.active[cell].number_format = shown_as
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(buffer)
    return buffer.getvalue()


def old_workbook(rows, formats=()):
    sheet, buffer = (book := xlwt.Workbook()).add_sheet("Sheet"), io.BytesIO()
    styles, general = {cell: xlwt.easyxf(num_format_str=shown_as) for cell, shown_as in formats}, xlwt.easyxf()
    for number, row in enumerate(rows):
        for at, value in enumerate(row):
            sheet.write(number, at, value, styles.get(f"{'ABCDEFGHIJ'[at]}{number + 1}", general))
    book.save(buffer)
    return buffer.getvalue()


def as_csv(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


def joined(rows, separator, pattern="{}"):
    return "".join(separator.join(map(pattern.format, row)) + "\n" for row in rows).encode()


def as_json_lines(rows):
    """The first line is blank, so that each row has the line that it has under a header."""
    return "".join(
        "\n" + (json.dumps(dict(zip(rows[0], row, strict=True))) if row else "") for row in rows[1:]
    ).encode()


def as_objects(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:] if row]


def as_xml(rows):
    cells = ("".join(f"<n:{name}>{escape(text)}</n:{name}>" for name, text in own.items()) for own in as_objects(rows))
    return f'<Rows xmlns="urn:a" xmlns:n="urn:b">{"".join(f"<Row>{own}</Row>" for own in cells)}</Rows>'.encode()


def as_parquet(objects):
    pl.DataFrame(objects).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def read_csv(stream):
    """Serves as `format.call`."""
    return csv.DictReader(io.TextIOWrapper(stream, "utf-8", newline=""))


WIDTH = 30


class Kind(NamedTuple):
    write: object
    format: dict
    malformed: str = ""  # a line that is no record
    counts: bool = False  # its ids count records, and not lines


KINDS = {
    "csv": Kind(as_csv, {}, '7,"Gil'),
    "long separator": Kind(lambda rows: joined(rows, "~|~"), {"delimiter": "~|~"}, "7~|~a~|~b~|~c~|~d"),
    "loose quotes": Kind(lambda rows: joined(rows, ",", '"{}"'), {"loose_quotes": True}, '7,"Gil'),
    "fixed": Kind(lambda rows: joined(rows, "", f"{{:{WIDTH}}}"), {"kind": "fixed", "header": True}, "7"),
    "jsonl": Kind(as_json_lines, {"kind": "jsonl"}, '{"id": 7, "name'),
    "json": Kind(
        lambda rows: json.dumps({"a": as_objects(rows)}, indent=1).encode(),
        {"kind": "json", "records": "a"},
        counts=True,
    ),
    "xml": Kind(as_xml, {"kind": "xml", "records": "Rows/Row"}, counts=True),
    "parquet": Kind(lambda rows: as_parquet(as_objects(rows)), {"kind": "parquet"}, counts=True),
    "call": Kind(as_csv, {"call": "writers:read_csv"}, counts=True),
    "xlsx": Kind(workbook, {}),
    "xls": Kind(old_workbook, {}),
    "gzip": Kind(lambda rows: gzip.compress(as_csv(rows)), {}),
    "member": Kind(lambda rows: zipped(**{"read.me": "x", "d/A1.xlsx": workbook(rows)}), {"member": "a*.xlsx"}),
}


def placed(kind, fields, header):
    """Gives a fixed-width feed's fields their positions."""
    starts = {name.replace("_", "").lower(): at * WIDTH for at, name in enumerate(header)}

    def at(name, field):
        written = field.get("from", name)
        start = starts[(written if isinstance(written, str) else written[0]).replace("_", "").lower()]
        return {"at": [start + 1, start + WIDTH]}

    if kind == "xml":  # an XPath minds letter case
        return {
            n: f | ({} if "value" in f else {"from": header[at(n, f)["at"][0] // WIDTH]}) for n, f in fields.items()
        }
    return {n: f | (at(n, f) if kind == "fixed" and "value" not in f else {}) for n, f in fields.items()}
