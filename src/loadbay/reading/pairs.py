"""Heads and lines as two tables: two files, two members of a zip, or two sheets."""

import glob
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import IO

import polars as pl

from loadbay.core.documents import IS_HEAD, OF_LINES
from loadbay.core.partitions import get, put
from loadbay.core.records import LINE, LINES_TABLE, ORIGINAL
from loadbay.errors import FileFailed
from loadbay.messages import file_errors
from loadbay.reading.header import find_header
from loadbay.reading.kinds import reader_of
from loadbay.reading.reader import Members, Reader
from loadbay.reading.typed import joined
from loadbay.reading.unpacking import matching, members_of, seekable
from loadbay.reading.zip_members import open_member
from loadbay.settings import Shape

_PARTS = ["loadbay heads", "loadbay lines"]


@contextmanager
def bound(*streams: IO[bytes]) -> Iterator[IO[bytes]]:
    """Binds two files into one that is hashed, kept and read like any other. The same two give the same bytes."""
    if not streams[1:]:
        yield streams[0]
        return
    with tempfile.TemporaryFile() as both:
        with zipfile.ZipFile(both, "w") as archive:
            for name, stream in zip(_PARTS, streams, strict=True):
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                    shutil.copyfileobj(stream, member, 2**20)
        both.seek(0)
        yield both


def _names_in(stream: IO[bytes]) -> list[str]:
    with suppress(zipfile.BadZipFile):
        return members_of(zipfile.ZipFile(stream))
    return []


def unbound(stream: IO[bytes], shape: Shape) -> list[IO[bytes]]:
    """The inverse of `bound`. Any other file is its own only part."""
    is_bound = shape.lines and shape.lines.pattern and _names_in(stream) == _PARTS
    stream.seek(0)
    if not is_bound:
        return [stream]
    return [seekable(open_member(zipfile.ZipFile(stream), name), shape.limits) for name in _PARTS]


def _shapes(stream: IO[bytes], shape: Shape, *, is_bound: bool) -> tuple[Shape, Shape]:
    """Gives the shapes of the two tables. That of the lines has the columns of the key too."""
    assert shape.lines
    head, lines = shape.without_given.but(lines=None), shape.of_lines
    of_key = {name: head.fields[name] for name in shape.key_inputs if name in head.spellings}
    key_fields = {f"key {name}": field.but(from_=head.spellings[name]) for name, field in of_key.items()}
    format = lines.format.but(trailer=None, preamble=[], sheet=shape.lines.sheet)
    lines = lines.but(fields=key_fields | lines.fields, key=[*key_fields, *lines.key], format=format)
    if is_bound or shape.lines.sheet:
        return head, lines
    names, pattern = _names_in(stream), shape.lines.member or shape.lines.pattern or ""
    of_lines = matching(names, pattern)
    of_heads = [name for name in matching(names, shape.format.member or "*") if name not in of_lines]
    if len(of_lines) != 1 or len(of_heads) != 1:
        content = f"holds {', '.join(names[:9])}" if names else "is a single table"
        raise FileFailed(file_errors.INCOMPLETE_PAIR(pattern=pattern, content=content))
    return (
        head.but(format=head.format.but(member=glob.escape(of_heads[0]))),
        lines.but(format=lines.format.but(member=glob.escape(of_lines[0]))),
    )


@contextmanager
def _in_the_lines() -> Iterator[None]:
    try:
        yield
    except FileFailed as failure:
        raise FileFailed(file_errors.IN_LINES_TABLE(message=failure.get_message())) from None


class PairedReader(Reader):
    """Yields all heads and then all lines, which are numbered on from the last head. They are joined later, by key."""

    def __init__(self, stream: IO[bytes], shape: Shape) -> None:
        parts = unbound(stream, shape)
        of_heads, of_lines = _shapes(stream, shape, is_bound=len(parts) > 1)
        heads = reader_of(parts[0], of_heads, find_header)
        self._spill = tempfile.TemporaryFile()  # noqa: SIM115
        self._heads = [put(self._spill, frame) for frame in heads]
        with _in_the_lines():
            self._lines = reader_of(parts[-1], of_lines, find_header)
        super().__init__(shape, replace(joined(heads.layout, self._lines.layout), lines_start=heads.last_line))
        self.trailer, self.above, self.text, self._of_heads = heads.trailer, heads.above, heads.text, heads

    def get_final_newlines(self) -> dict[str, bool]:
        final_newlines = self._of_heads.get_final_newlines()
        if self._lines.text:
            final_newlines[LINES_TABLE] = not self._lines.ends_open
        return final_newlines

    def get_members(self) -> Members | None:
        head_members = self._of_heads.get_members()
        line_members = self._lines.get_members()
        if head_members is None or line_members is None:
            return None
        return head_members.merge_lines(line_members)

    def _frames_of_lines(self) -> Iterator[pl.DataFrame]:
        with _in_the_lines():
            for frame in self._lines:
                own = frame.rename(lambda name: name.replace(ORIGINAL, ORIGINAL + OF_LINES, 1))
                yield own.with_columns(pl.col(LINE) + self.layout.lines_start, pl.lit(False).alias(IS_HEAD))

    def _frames(self) -> Iterator[pl.DataFrame]:
        with self._spill:
            heads = (get(self._spill, place).with_columns(pl.lit(True).alias(IS_HEAD)) for place in self._heads)
            yield from chain(heads, self._frames_of_lines())
        self.last_line = self.layout.lines_start + self._lines.last_line
        self.embedded_records_line = self._of_heads.embedded_records_line
        if self._lines.embedded_records_line and not self.embedded_records_line:
            self.embedded_records_line = self.layout.lines_start + self._lines.embedded_records_line
        for own in (self._of_heads, self._lines):
            # Each table is a sheet that the other's reader has left out.
            notes = [note for note in own.skipped if not note.startswith("sheet")]
            self.skipped_lines += own.skipped_lines - len(own.skipped) + len(notes)
            self.skipped += notes
