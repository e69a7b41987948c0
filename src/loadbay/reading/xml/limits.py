"""The limits on the size of one XML record, and of what lies outside the records."""

import re
from collections.abc import Iterable, Iterator

from lxml import etree

from loadbay.errors import FileFailed
from loadbay.messages import xml_errors

MAX_NODES = 1_000_000
MAX_BYTES = 100 * 10**6
_COUNT_NODES = etree.XPath("count(descendant::node()) + count(descendant-or-self::*/@*)")
_MEASURE_TEXT = etree.XPath("string-length()")
_QUOTED_VALUE = rb""""[^"]*+"|'[^']*+'"""
_START_TAG = re.compile(rb"""<[^!?/](?:[^"'>]++|%s)*+""" % _QUOTED_VALUE)


def _make_error() -> FileFailed:
    return FileFailed(xml_errors.RECORD_TOO_LARGE(node_limit=MAX_NODES, megabyte_limit=MAX_BYTES // 10**6))


def _count_nodes(element: etree._Element) -> int:
    return int(_COUNT_NODES(element))


def require_small_tree(root: etree._Element) -> None:
    """Raise FileFailed if the tree that stays in memory between two blocks is past a limit."""
    if _count_nodes(root) > MAX_NODES or len(etree.tostring(root)) > MAX_BYTES:
        raise _make_error()


def require_small_records(root: etree._Element, records: list[etree._Element], *, is_whole: bool) -> None:
    """Raise FileFailed if one of the complete `records` is past a limit, or in a whole tree what lies outside them."""
    # The first record may be left from the previous block. Only the next can have begun there, and exceed a block.
    if any(_MEASURE_TEXT(record) > MAX_BYTES for record in records[:2]):
        raise _make_error()
    node_count = _count_nodes(root)
    if node_count <= MAX_NODES:
        return
    record_node_counts = list(map(_count_nodes, records))
    outside_node_count = node_count - sum(record_node_counts) - len(records)
    if max(record_node_counts, default=0) > MAX_NODES or (is_whole and outside_node_count > MAX_NODES):
        raise _make_error()


def limit_tag_size(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `blocks`, and raise FileFailed for a start tag that is past a limit.

    The parser buffers a tag until it ends, and then allocates all of its attributes at once.
    """
    markup = b""  # from the last "<" on
    for block in blocks:
        markup += block.partition(b"<")[0]
        if len(markup) > MAX_BYTES or _has_too_many_attributes(markup):
            raise _make_error()
        if b"<" in block:
            markup = block[block.rindex(b"<") :]
        yield block


def _has_too_many_attributes(markup: bytes) -> bool:
    if markup.count(b"=") <= MAX_NODES:
        return False
    tag = _START_TAG.match(markup.replace(b"\0", b""))  # UTF-16 has a NUL beside each ASCII character
    return tag is not None and re.sub(_QUOTED_VALUE, b"", tag[0]).count(b"=") > MAX_NODES
