"""Checks a Parquet file's footer and page headers before Polars sees it.

Polars recurses over the schema without a limit, decodes a whole row group at once, and does not expose physical types.
"""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from loadbay.core.memory import get_default_memory_limit
from loadbay.errors import FileFailed
from loadbay.messages import parquet_errors
from loadbay.reading.thrift import ThriftDecoder, ThriftStruct
from loadbay.reading.unpacking import check_size
from loadbay.settings import Limits

MAX_DEPTH = 100
_MAX_SCHEMA_DEPTH = 2 * MAX_DEPTH + 2  # a list is two levels of the schema
_MAX_FOOTER_SIZE = 50 * 10**6
_TAIL_SIZE = 8  # the footer's size, and the magic number
_BYTES_PER_VALUE = 8
_PAGE_OVERHEAD = 2**20

# Field ids and enum values of parquet.thrift in apache/parquet-format.
_FILE_SCHEMA, _FILE_ROW_COUNT, _FILE_ROW_GROUPS, _FILE_KEY_VALUES, _FILE_CREATED_BY = 2, 3, 4, 5, 6
_KEY_VALUE_KEY = 1
_ELEMENT_TYPE, _ELEMENT_CHILD_COUNT = 1, 5
_GROUP_CHUNKS, _GROUP_ROW_COUNT = 1, 3
_CHUNK_METADATA = 3
_COLUMN_PATH, _COLUMN_VALUE_COUNT, _COLUMN_COMPRESSED_SIZE = 3, 5, 7
_COLUMN_DATA_OFFSET, _COLUMN_DICTIONARY_OFFSET = 9, 11
_PAGE_SIZE, _PAGE_COMPRESSED_SIZE, _PAGE_V1, _PAGE_DICTIONARY, _PAGE_V2 = 2, 3, 5, 7, 8
_HEADER_VALUE_COUNT = 1
_ENCODING_FIELDS = {_PAGE_V1: 2, _PAGE_DICTIONARY: 2, _PAGE_V2: 4}
_INT96 = 3
_LAST_SUPPORTED_ENCODING = 9  # BYTE_STREAM_SPLIT


@dataclass(frozen=True)
class ParquetMetadata:
    row_count: int
    int96_flags: list[bool]  # for each leaf column, in schema order
    int96_is_utc: bool


@dataclass(frozen=True)
class _Page:
    size: int
    value_count: int
    encoding: int


def read_metadata(file: IO[bytes], limits: Limits) -> ParquetMetadata:
    """Return the metadata of `file`. Raise FileFailed if it is invalid, or if decoding would exceed `limits`."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            footer = _read_footer(content)
            leaves = _get_leaves(footer[_FILE_SCHEMA])
            _check_row_groups(content, footer[_FILE_ROW_GROUPS], limits)
            # Some old writers leave the total at 0.
            group_row_count = sum(group[_GROUP_ROW_COUNT] for group in footer[_FILE_ROW_GROUPS])
            return ParquetMetadata(
                row_count=max(footer[_FILE_ROW_COUNT], group_row_count),
                int96_flags=[leaf.get(_ELEMENT_TYPE) == _INT96 for leaf in leaves],
                int96_is_utc=_is_int96_utc(footer),
            )
        except ValueError as error:
            raise FileFailed(parquet_errors.UNREADABLE(cause=str(error))) from None
        except (LookupError, TypeError, AttributeError):
            raise FileFailed(parquet_errors.UNREADABLE(cause="its metadata is invalid")) from None


def _read_footer(content: mmap.mmap) -> ThriftStruct:
    tail = content[-_TAIL_SIZE:]
    footer_size = int.from_bytes(tail[:4], "little")
    if tail[4:] != b"PAR1" or footer_size + _TAIL_SIZE > len(content):
        raise ValueError("it has no footer")
    if footer_size > _MAX_FOOTER_SIZE:
        raise FileFailed(parquet_errors.FOOTER_TOO_LARGE(limit=_MAX_FOOTER_SIZE))
    return ThriftDecoder(content[-_TAIL_SIZE - footer_size : -_TAIL_SIZE]).read_struct()


def _get_leaves(elements: list[ThriftStruct]) -> list[ThriftStruct]:
    """Return the leaf columns of a schema, whose `elements` are in depth-first order."""
    leaves = []
    remaining_children: list[int] = []  # for each ancestor of the current element
    for element in elements:
        while remaining_children and remaining_children[-1] <= 0:
            remaining_children.pop()
        if remaining_children:
            remaining_children[-1] -= 1
        if element.get(_ELEMENT_CHILD_COUNT):
            remaining_children.append(element[_ELEMENT_CHILD_COUNT])
        elif _ELEMENT_TYPE in element:
            leaves.append(element)
        if len(remaining_children) > _MAX_SCHEMA_DEPTH:
            raise FileFailed(parquet_errors.TOO_DEEP(limit=MAX_DEPTH))
    return leaves


def _is_int96_utc(footer: ThriftStruct) -> bool:
    """Spark and Hive write INT96 in UTC. Impala writes local times, and an Arrow schema states its own zone."""
    keys = [pair[_KEY_VALUE_KEY] for pair in footer.get(_FILE_KEY_VALUES, [])]
    is_impala = footer.get(_FILE_CREATED_BY, b"").startswith(b"impala")
    return not is_impala and b"ARROW:schema" not in keys


def _check_row_groups(content: mmap.mmap, row_groups: list[ThriftStruct], limits: Limits) -> None:
    memory_limit = limits.max_memory or get_default_memory_limit()
    compressed_size = 0
    unpacked_size = 0
    for group in row_groups:
        decoded_size = 0
        for chunk in group[_GROUP_CHUNKS]:
            column = chunk[_CHUNK_METADATA]
            compressed_size += max(0, column[_COLUMN_COMPRESSED_SIZE])
            if compressed_size > 2 * len(content):  # some writers overstate a chunk's size a little
                raise ValueError("its columns are larger than the file")
            for page in _read_pages(content, column):
                _check_page(page, column, limits)
                unpacked_size += page.size
                decoded_size += max(page.size, _BYTES_PER_VALUE * page.value_count)
        check_size(unpacked_size, limits)
        if decoded_size > memory_limit:
            raise FileFailed(parquet_errors.ROW_GROUP_TOO_LARGE(size=decoded_size, limit=memory_limit))


def _check_page(page: _Page, column: ThriftStruct, limits: Limits) -> None:
    name = b".".join(column[_COLUMN_PATH]).decode(errors="replace")[:100]
    if page.encoding > _LAST_SUPPORTED_ENCODING:
        raise FileFailed(parquet_errors.UNSUPPORTED_ENCODING(column=name, encoding=page.encoding))
    if page.size > page.value_count * limits.max_record_size + _PAGE_OVERHEAD:
        raise FileFailed(parquet_errors.VALUE_TOO_LONG(column=name, limit=limits.max_record_size))


def _read_pages(content: mmap.mmap, column: ThriftStruct) -> Iterator[_Page]:
    offset = column.get(_COLUMN_DICTIONARY_OFFSET) or column[_COLUMN_DATA_OFFSET]
    end = offset + column[_COLUMN_COMPRESSED_SIZE]
    remaining_values = column[_COLUMN_VALUE_COUNT]
    while offset < end and remaining_values > 0:
        decoder = ThriftDecoder(content, offset)
        header = decoder.read_struct()
        if header[_PAGE_SIZE] < 0 or header[_PAGE_COMPRESSED_SIZE] < 0:
            raise ValueError("a page has a negative size")
        offset = decoder.offset + header[_PAGE_COMPRESSED_SIZE]
        for page_type in _ENCODING_FIELDS.keys() & header.keys():
            value_count = header[page_type][_HEADER_VALUE_COUNT]
            if value_count < 0:
                raise ValueError("a page has a negative number of values")
            if page_type != _PAGE_DICTIONARY:
                remaining_values -= value_count
            yield _Page(header[_PAGE_SIZE], value_count, header[page_type][_ENCODING_FIELDS[page_type]])
