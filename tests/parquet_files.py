"""Writes Parquet files that Polars cannot: with INT96, with a very deep schema, or with false metadata."""

import struct
from datetime import datetime, timedelta

INT64, INT96 = 2, 3
_JULIAN_DAY_OFFSET = 1_721_425


class Int64(int):
    """An integer that Thrift declares as i64."""


def _encode_varint(number):
    encoded = b""
    while number > 0x7F:
        encoded += bytes([number & 0x7F | 0x80])
        number >>= 7
    return encoded + bytes([number])


def _get_thrift_type(value):
    return {int: 5, Int64: 6, str: 8, list: 9, dict: 12}[type(value)]


def encode_thrift(value):
    """Encode in the compact protocol. A dict is a struct, with its field ids as keys."""
    if isinstance(value, int):
        return _encode_varint((value << 1) ^ (value >> 63))
    if isinstance(value, str):
        return _encode_varint(len(value.encode())) + value.encode()
    if isinstance(value, list):
        header = bytes([0xF0 | _get_thrift_type(value[0] if value else {})]) + _encode_varint(len(value))
        return header + b"".join(map(encode_thrift, value))
    fields = (bytes([_get_thrift_type(item)]) + encode_thrift(id) + encode_thrift(item) for id, item in value.items())
    return b"".join(fields) + b"\0"


def encode_int96(timestamp, extra_days=0):
    time_of_day = timestamp - datetime.combine(timestamp.date(), datetime.min.time())
    nanoseconds = 1000 * (time_of_day // timedelta(microseconds=1))
    return struct.pack("<qI", nanoseconds, timestamp.toordinal() + _JULIAN_DAY_OFFSET + extra_days)


def write_column(values, physical_type=INT64, *, depth=0, declared_count=None, page=(), created_by="parquet-mr"):
    """Return a file with the required column `id`, within `depth` structs. `values` are plain-encoded."""
    data = b"".join(values)
    page = {"size": len(data), "encoding": 0, "value_count": len(values)} | dict(page)
    page_header = {1: 0, 2: page["size"], 3: len(data), 5: {1: page["value_count"], 2: page["encoding"], 3: 3, 4: 3}}
    chunk = encode_thrift(page_header) + data
    size = Int64(len(chunk))
    row_count = Int64(len(values))
    path = ["s"] * depth + ["id"]
    column = {1: physical_type, 2: [0], 3: path, 4: 0, 5: row_count, 6: size, 7: size, 9: Int64(4)}
    schema = [{4: "root", 5: 1}, *[{3: 0, 4: "s", 5: 1}] * depth, {1: physical_type, 3: 0, 4: "id"}]
    row_group = {1: [{2: Int64(4), 3: column}], 2: size, 3: row_count}
    total_count = row_count if declared_count is None else Int64(declared_count)
    footer = encode_thrift({1: 1, 2: schema, 3: total_count, 4: [row_group], 6: created_by})
    return b"PAR1" + chunk + footer + struct.pack("<I", len(footer)) + b"PAR1"


def write_integers(*integers, **options):
    return write_column([struct.pack("<q", integer) for integer in integers], **options)
