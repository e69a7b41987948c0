"""The file formats that a scenario can draw.

A record is a dict of texts. It may lack an optional column, and a document has a list of records under `lines`.
"""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from xml.sax.saxutils import escape

import polars as pl
from writers import workbook

COLUMN_WIDTH = 24


def to_table(columns, records):
    return [columns, *([record.get(column, "") for column in columns] for record in records)]


def write_csv(columns, records):
    """Write cells without quotes, so that a comma in a value makes its record malformed."""
    return "".join(",".join(row) + "\n" for row in to_table(columns, records)).encode()


def write_fixed_width(columns, records):
    rows = to_table(columns, records)[1:]
    return "".join("".join(cell.ljust(COLUMN_WIDTH) for cell in row) + "\n" for row in rows).encode()


def write_workbook(columns, records):
    return workbook(to_table(columns, records))


def write_json_lines(columns, records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def write_json(columns, records):
    return json.dumps({"records": records}, ensure_ascii=False, indent=1).encode()


def format_elements(record):
    elements = [f"<{name}>{escape(text)}</{name}>" for name, text in record.items() if name != "lines"]
    elements += [f"<lines>{format_elements(line)}</lines>" for line in record.get("lines", [])]
    return "".join(elements)


def write_xml(columns, records):
    elements = "\n".join(f"<Record>{format_elements(record)}</Record>" for record in records)
    return f"<Records>{elements}</Records>".encode()


def write_parquet(columns, records):
    buffer = io.BytesIO()
    pl.DataFrame(records, infer_schema_length=None).write_parquet(buffer)
    return buffer.getvalue()


@dataclass(frozen=True)
class FileFormat:
    extension: str
    settings: dict
    write: Callable
    is_line_based: bool = False  # a prefix that ends with a newline is a well-formed file
    is_nested: bool = False  # a document is one record that contains its lines
    has_sparse_records: bool = False  # one record can lack a column that another has
    has_fixed_columns: bool = False  # a file cannot lack a column

    def locate_fields(self, fields, columns):
        """Return `fields` with the positions that a fixed-width feed needs for a file with `columns`."""
        if not self.has_fixed_columns:
            return fields
        located_fields = {}
        for name, settings in fields.items():
            located_fields[name] = dict(settings)
            if "value" not in settings:
                offset = columns.index(located_fields[name].pop("from", name)) * COLUMN_WIDTH
                located_fields[name]["at"] = [offset + 1, offset + COLUMN_WIDTH]
        return located_fields


FILE_FORMATS = {
    "csv": FileFormat("csv", {}, write_csv, is_line_based=True),
    "fixed": FileFormat("txt", {"kind": "fixed"}, write_fixed_width, is_line_based=True, has_fixed_columns=True),
    "workbook": FileFormat("xlsx", {}, write_workbook),
    "jsonl": FileFormat(
        "jsonl", {"kind": "jsonl"}, write_json_lines, is_line_based=True, is_nested=True, has_sparse_records=True
    ),
    "json": FileFormat(
        "json", {"kind": "json", "records": "records"}, write_json, is_nested=True, has_sparse_records=True
    ),
    "xml": FileFormat(
        "xml", {"kind": "xml", "records": "Records/Record"}, write_xml, is_nested=True, has_sparse_records=True
    ),
    "parquet": FileFormat("parquet", {"kind": "parquet"}, write_parquet, is_nested=True),
}


def draw_file_format(random):
    """Return a format's name. CSV is the most likely, because only its records can be drawn malformed."""
    return random.choice(["csv", "csv", *FILE_FORMATS])


def draw_file_prefix(random):
    """Return the start of a feed's file names: ASCII, precomposed, decomposed or outside Latin-1."""
    return random.choice(["f", "f", "Auftr\u00e4ge ", "Auftra\u0308ge_", "注文"])


def truncate_file(random, file_format, content):
    """Return a proper prefix of `content`, and the number of its records if it is well-formed, or else None.

    Any byte offset can be drawn. Line ends are drawn more often than their share, as they are the hardest to detect.
    """
    line_ends = [index + 1 for index, byte in enumerate(content[:-1]) if byte == ord("\n")]
    offset = random.randrange(len(content))
    if line_ends and random.random() < 0.5:
        offset = random.choice(line_ends)
    if not file_format.is_line_based or offset not in line_ends:
        return content[:offset], None
    header_line_count = file_format.write([], []).count(b"\n")
    return content[:offset], content[:offset].count(b"\n") - header_line_count
