"""Turns a file's bytes into records with line numbers. A new format is one module with a `Reader`."""

from dataclasses import replace
from typing import IO

from loadbay.core.documents import OF_LINES
from loadbay.errors import FileFailed
from loadbay.messages import file_errors
from loadbay.reading import kinds
from loadbay.reading.edited import cells_in, read_again, records_of
from loadbay.reading.given import with_given
from loadbay.reading.headed import FindHeader
from loadbay.reading.header import find_header
from loadbay.reading.pairs import PairedReader
from loadbay.reading.reader import Reader
from loadbay.reading.unpacking import check_size
from loadbay.settings import Shape

__all__ = ["Reader", "cells_in", "check_size", "open_reader", "read_again", "records_of"]


def open_reader(
    stream: IO[bytes], shape: Shape, find_header: FindHeader = find_header, *, name: str = "", is_returned: bool = False
) -> Reader:
    """Reads as far as the header. The content decides what a file is, and never its `name`. Raises FileFailed.

    With `is_returned`, the file is read as an error file even if it lacks the columns that identify one.
    """
    own, is_paired = shape.without_given, shape.lines and shape.lines.stand_apart
    reader = None
    if is_returned or is_paired or shape.format.counts_records:
        reader = kinds.if_returned(stream, own, is_returned=is_returned)
    if is_returned and not reader:
        raise FileFailed(file_errors.ERROR_FILE_WITHOUT_HEADER())
    reader = reader or (PairedReader(stream, shape) if is_paired else kinds.reader_of(stream, own, find_header))
    if shape.lines and reader.layout.line_columns is None:
        columns = reader.layout.columns
        of_head = {*shape.columns_of(columns).values(), *(name for name in columns if OF_LINES + name in columns)}
        reader.layout = replace(reader.layout, line_columns=[name for name in columns if name not in of_head])
    if (shape.name_pattern or shape.format.preamble) and not reader.layout.is_error_file:
        reader.layout = with_given(reader, shape, name)
    return reader
