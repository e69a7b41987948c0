"""Parses XML a block at a time, and keeps only what lies around the records that are still to come."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

from lxml import etree

from loadbay.errors import FileFailed
from loadbay.messages import xml_errors
from loadbay.reading import text
from loadbay.reading.unpacking import blocks_of, start_of
from loadbay.reading.xml.limits import MAX_BYTES, limit_tag_size, require_small_tree
from loadbay.settings import Shape

Element = etree._Element

_MOST_LEVELS = 100
# `huge_tree` lets an attachment of over 10 MB pass. The module `limits` takes the place of the parser's own.
_SAFE: dict[str, Any] = {"resolve_entities": False, "load_dtd": False, "no_network": True, "huge_tree": True}
_IS_TOO_DEEP = "boolean(" + "/*" * (_MOST_LEVELS + 1) + ")"


class _RootFound(Exception):
    pass


class _Prolog:
    """Stops the parser at the root's name, or at a DOCTYPE before anything in it is read."""

    def doctype(self, *_: object) -> None:
        raise FileFailed(xml_errors.DOCTYPE())

    def start(self, tag: str, *_: object) -> None:
        raise _RootFound(tag)

    def close(self) -> None:
        """Does nothing, but lxml demands this method of a parser's target."""


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        raise FileFailed(xml_errors.MALFORMED(cause=error.msg[:200])) from None


def _opened(blocks: Iterator[bytes], encoding: str | None) -> tuple[str, list[bytes]]:
    """Gives the root's name, and the blocks that were read to find it."""
    options: dict[str, Any] = {"target": _Prolog(), "encoding": encoding}
    parser, read = etree.XMLParser(**options, **_SAFE), list[bytes]()
    try:
        for block in blocks:
            read.append(block if read else block.lstrip(b" \t\r\n"))
            if sum(map(len, read)) > MAX_BYTES:
                break
            for start in range(0, len(read[-1]), 2**12):
                parser.feed(read[-1][start : start + 2**12])
        parser.close()
    except _RootFound as found:
        return found.args[0], read
    raise FileFailed(xml_errors.NO_ELEMENT())


def growing_tree(content: IO[bytes], shape: Shape) -> Iterator[tuple[Element, bool]]:
    """Yields the root after each block, and whether the tree is whole. The caller removes what it has used."""
    if start_of(content).startswith(b"%PDF-"):
        from loadbay.reading.xml.pdf import xml_in

        content = xml_in(content, shape)
    encoding = shape.format.encoding if "encoding" in shape.format.model_fields_set else None
    with _well_formed():
        rest = limit_tag_size(blocks_of(content, shape.limits, text.BLOCK_SIZE))
        tag, read = _opened(rest, encoding)
        parser = etree.XMLPullParser(["start"], tag=tag, encoding=encoding, remove_comments=True, **_SAFE)
        blocks, root = chain(read, rest), None
        block: bytes | None = next(blocks)
        while block is not None:
            parser.feed(block)
            if (block := next(blocks, None)) is None:
                root = parser.close()
            for _, element in parser.read_events():
                root = element if root is None else root
            if root is not None:
                if root.xpath(_IS_TOO_DEEP):
                    raise FileFailed(xml_errors.TOO_DEEP(limit=_MOST_LEVELS))
                yield root, block is None
                if block is not None:
                    require_small_tree(root)


def remove(records: list[Element], kept: Element) -> None:
    """Removes these records from the tree, and with them each ancestor that does not also contain `kept`."""
    around = {kept, *kept.iterancestors()}
    for record in records:
        while (parent := record.getparent()) is not None and parent not in around:
            record = parent
        if parent is not None and record not in around:
            parent.remove(record)
