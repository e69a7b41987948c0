"""Decodes a file's bytes into blocks of whole lines."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Protocol

import polars as pl

from loadbay.core.records import LINE
from loadbay.errors import FileFailed
from loadbay.messages import text_errors
from loadbay.reading.dialect import ONE_LINE
from loadbay.reading.unpacking import blocks_of
from loadbay.reading.widths import RecordEnds
from loadbay.settings import Limits, Shape

TEXT = "text"
BLOCK_SIZE = 4 * 2**20
MOST_TEXT = 8 * 2**20  # characters that are held at once, however few lines they make
SAMPLE = 50  # the rows below the header from which a sender's habits are learnt


class Lines(Protocol):
    """Records that are one line of text each."""

    head: list[str]  # the first of them

    def lines_below(self, line: int) -> Iterator[pl.DataFrame]: ...


class Text:
    """A text whose first lines have been read, so that a header can be looked for."""

    def __init__(self, stream: IO[bytes], shape: Shape) -> None:
        self.head: list[str] = []
        self.ends_open = False  # known once all is read
        blocks = blocks_of(stream, shape.limits, BLOCK_SIZE)
        first = next(blocks, b"")
        # An error file is written as UTF-8 with a BOM if the feed's encoding lacks one of its letters.
        encoding = "utf-8" if first.startswith(codecs.BOM_UTF8) else shape.format.encoding
        ends = RecordEnds(shape.format) if shape.format.record_length else None
        self._rest = whole_lines(
            map(self._noted, chain([first] if first else [], blocks)), encoding, shape.limits, ends
        )
        self._left = ""  # the rest of the block in which the head ends
        size = 0
        for text in self._rest:
            for line in re.finditer(ONE_LINE, text):
                self.head.append(line[0])
                if len(line[0].rstrip("\r\n").encode()) > shape.limits.max_record_size:
                    raise record_too_long(len(self.head), shape.limits)
                if len(self.head) == shape.format.header_within + SAMPLE or (size := size + len(line[0])) > MOST_TEXT:
                    self._left = text[line.end() :]
                    return

    def _noted(self, block: bytes) -> bytes:
        self.ends_open = not block.rstrip(b"\0\x1a").endswith((b"\n", b"\r"))
        return block

    def blocks_below(self, line: int) -> Iterator[str]:
        return filter(None, chain(["".join(self.head[line:]) + self._left], self._rest))

    def lines_below(self, line: int) -> Iterator[pl.DataFrame]:
        """Yields frames of LINE and TEXT, for a format whose records are single lines."""
        for text in self.blocks_below(line):
            block = pl.Series(TEXT, [text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text])
            lines = block.str.split("\n").explode().head(-1)
            yield pl.DataFrame([pl.int_range(line + 1, line + 1 + len(lines), eager=True).alias(LINE), lines])
            line += len(lines)


def count_lines(text: str) -> int:
    returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + returns


def record_too_long(line: int, limits: Limits) -> FileFailed:
    return FileFailed(text_errors.LINE_TOO_LONG(line=line, limit=limits.max_record_size))


def whole_lines(
    blocks: Iterable[bytes], encoding: str, limits: Limits, ends: RecordEnds | None = None
) -> Iterator[str]:
    """Decodes blocks of bytes into texts of whole lines. Each ends with a line end, the last one too."""
    decoder = codecs.getincrementaldecoder(encoding)()
    is_ebcdic = "a".encode(encoding) == b"\x81"
    line, rest = 1, ""
    for block in chain(blocks, [b""]):
        state = decoder.getstate()
        try:
            text = rest + decoder.decode(block, final=not block)
        except UnicodeError as error:
            decoder.setstate(state)
            good = len(block) - len(error.object[error.start :]) if isinstance(error, UnicodeDecodeError) else 0
            line += count_lines(rest + (decoder.decode(block[:good]) if good > 0 else ""))
            raise FileFailed(text_errors.WRONG_ENCODING(line=line, encoding=encoding)) from None
        if is_ebcdic:  # mainframes end their lines with NEL
            text = text.replace("\x85", "\n")
        if line == 1:
            text = text.lstrip("\ufeff")
        if ends:
            text = rest + ends(text[len(rest) :], is_last=not block)
        if not block:
            text = text.rstrip("\x1a")  # it ends a DOS file
        if not block and text and not text.endswith("\n"):
            text += "\n"
        # A carriage return at the very end may be half of a line end.
        cut = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        text, rest = text[:cut], text[cut:]
        if text:
            line += count_lines(text)
            yield text
        if len(rest) > limits.max_record_size + 1:
            raise record_too_long(line, limits)
