"""The registry of formats: which reader takes a stream."""

import importlib
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO

from loadbay.errors import FileFailed
from loadbay.reading.delimited import DelimitedReader
from loadbay.reading.dialect import Dialect
from loadbay.reading.fixed import FixedReader, require_line_ends
from loadbay.reading.headed import FindHeader
from loadbay.reading.header import Header, error_file_header
from loadbay.reading.json_documents import JsonDocumentReader
from loadbay.reading.json_lines import JsonLinesReader
from loadbay.reading.objects import Objects
from loadbay.reading.reader import Reader
from loadbay.reading.text import Lines, Text
from loadbay.reading.typed import TypedReader
from loadbay.reading.unpacking import require_text, unpack
from loadbay.settings import Shape

# Each of these modules has `texts_in`, which yields the records as JSON. They are then read as JSON Lines are.
_AS_JSON = {"json": "json_arrays", "parquet": "parquet", "call": "calling"}


def _of_json(lines: Lines, shape: Shape) -> Reader:
    return (JsonDocumentReader if shape.lines else JsonLinesReader)(lines, shape)


def _of_objects(content: IO[bytes], shape: Shape) -> Reader:
    module = importlib.import_module(f"loadbay.reading.{_AS_JSON[shape.format.reader]}")
    reader = _of_json(Objects(module.texts_in(content, shape), shape.limits), shape)
    reader.layout = replace(reader.layout, record_name="Record")
    return reader


def _of_xml(content: IO[bytes], shape: Shape) -> Reader:
    from loadbay.reading.xml import XmlReader

    return XmlReader(content, shape)


_OF_STREAMS: dict[str, Callable[[IO[bytes], Shape], Reader]] = {"xml": _of_xml, **dict.fromkeys(_AS_JSON, _of_objects)}


def _of_text(text: Text, shape: Shape, find_header: FindHeader) -> Reader:
    kind, flat = shape.format.kind, shape.flat
    if error_file_header(text.head, flat):
        return DelimitedReader(text, flat, find_header)
    require_line_ends(text, shape)
    if kind == "jsonl":
        return _of_json(text, shape)
    if not shape.is_one_table:
        return TypedReader(text, shape)
    return FixedReader(text, flat) if kind == "fixed" else DelimitedReader(text, flat, find_header)


def _of_workbook(kind: str, content: IO[bytes], shape: Shape, find_header: FindHeader) -> Reader:
    from loadbay.reading.workbooks import WorkbookReader, sheets_of

    return WorkbookReader(sheets_of(content, kind, shape.flat), shape.flat, find_header)


def reader_of(stream: IO[bytes], shape: Shape, find_header: FindHeader) -> Reader:
    kind, content = unpack(stream, shape)
    if opener := _OF_STREAMS.get(shape.format.reader):
        reader = opener(content, shape)
    elif kind != "other":
        reader = _of_workbook(kind, content, shape, find_header)
    else:
        require_text(content)
        reader = _of_text(text := Text(content, shape), shape, find_header)
        reader.text = text
    if content is not stream:
        weakref.finalize(reader, content.close)
    return reader


def _of_an_error_file(head: list[str], shape: Shape, dialects: list[Dialect], *, is_returned: bool) -> Header:
    if not (header := error_file_header(head, shape, is_returned=is_returned)):
        raise FileFailed("The file is no error file.")
    return header


def if_returned(stream: IO[bytes], shape: Shape, *, is_returned: bool = False) -> Reader | None:
    """Gives the reader of a returned error file, which is one table whatever the feed's own files are."""
    shape = shape.but(format=shape.format.but(sheet=None, member=None))
    find_header = partial(_of_an_error_file, is_returned=is_returned)
    with suppress(FileFailed):
        kind, content = unpack(stream, shape)
        if kind != "other":
            return _of_workbook(kind, content, shape, find_header)
        require_text(content)
        return DelimitedReader(Text(content, shape), shape.flat, find_header)
    return None
