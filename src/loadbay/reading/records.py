"""Splits blocks of lines into records, and tells the line on which each starts."""

import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import polars as pl

from loadbay.core.records import LINE
from loadbay.reading.dialect import LINE_END, ONE_LINE
from loadbay.reading.embedded_records import find_embedded_records
from loadbay.reading.header import Header
from loadbay.reading.text import TEXT, count_lines, record_too_long
from loadbay.settings import Shape

_TEXT = pl.col(TEXT)


def physical_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


class RecordSplitter:
    """Splits text into records. A line with a quote that is not closed properly becomes a record of its own."""

    def __init__(
        self,
        header: Header,
        shape: Shape,
        may_be_whole: Callable[[pl.Expr], pl.Expr],
        has_record_type: pl.Expr | None = None,
    ) -> None:
        self.embedded_records_line: int | None = None
        self._has_record_type = has_record_type
        self._dialect, self._width, self._line = (
            header.dialect_for_rows(shape.format),
            len(header.cells),
            header.end + 1,
        )
        self._limits, self._may_be_whole = shape.limits, may_be_whole

    def split(self, blocks: Iterable[str]) -> Iterator[pl.DataFrame]:
        """Frames of LINE and TEXT, without the line end."""
        unfinished = ""
        for block in chain(blocks, [""]):
            if not (unfinished or block):
                return
            records, unfinished = self._split(unfinished + block, is_last=not block)
            yield records
            while len(unfinished.encode()) > self._limits.max_record_size:
                if not self._looks_like_rows(unfinished):
                    raise record_too_long(self._line, self._limits)
                opener = physical_lines(unfinished)[0]
                yield self._split(opener, is_last=True)[0]
                records, unfinished = self._split(unfinished[len(opener) :], is_last=False)
                yield records

    def _split(self, text: str, *, is_last: bool) -> tuple[pl.DataFrame, str]:
        dialect, unfinished = self._dialect, ""
        block = pl.Series(TEXT, [text.replace(dialect.delimiter, dialect.mark)])
        may_span = not dialect.has_bare_quotes and any(
            mark and mark in text for mark in (dialect.quote, dialect.escape)
        )
        if may_span or ("\r" in text and text.count("\r") != text.count("\r\n")):
            ways = [dialect.record + LINE_END, *([] if is_last else [dialect.unfinished]), ONE_LINE]
            records = block.str.extract_all("|".join(ways) if may_span else ONE_LINE).explode().drop_nulls()
            if may_span and not is_last and records.tail(1).str.contains("^" + dialect.unfinished).any():
                records, unfinished = records[:-1], records[-1].replace(dialect.mark, dialect.delimiter)
        else:
            records = block.str.split("\n").explode().head(-1)
        frame = records.to_frame().select(dialect.unmarked(_TEXT).str.strip_suffix("\n").str.strip_suffix("\r"))
        breaks = pl.lit(0)
        has_multiline_records = may_span and len(frame) < count_lines(text) - count_lines(unfinished)
        if has_multiline_records:
            frame = self._free_swallowed_rows(frame)
            breaks = _TEXT.str.count_matches(LINE_END).cast(pl.Int64).cum_sum().shift(fill_value=0)
        frame = frame.select((pl.int_range(pl.len()) + breaks + self._line).alias(LINE), TEXT)
        if has_multiline_records and self.embedded_records_line is None:
            self.embedded_records_line = find_embedded_records(
                frame, dialect, self._may_be_whole, self._has_record_type
            )
        self._line += count_lines(text) - count_lines(unfinished) if may_span else len(frame)
        return frame, unfinished

    def _free_swallowed_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Splits a record into its lines again if two stray quotes have joined several rows into an impossible one."""
        spanning = frame.with_row_index().filter(_TEXT.str.contains("[\r\n]"))
        impossible = spanning.filter(
            ~self._dialect.is_regular(_TEXT, self._width) | (_TEXT.str.len_bytes() > self._limits.max_record_size)
        ).filter(
            ~self._may_be_whole(self._dialect.split(_TEXT)) | (_TEXT.str.len_bytes() > self._limits.max_record_size)
        )
        swallowers = [index for index, text in impossible.iter_rows() if self._looks_like_rows(text)]
        if not swallowers:
            return frame
        lines = _TEXT.str.replace_all(LINE_END, "\n").str.split("\n")
        chosen = pl.int_range(pl.len()).is_in(swallowers)
        return frame.select(pl.when(chosen).then(lines).otherwise(pl.concat_list(_TEXT)).explode())

    def _looks_like_rows(self, text: str) -> bool:
        lines = [line for line in physical_lines(text) if line.strip()]
        full = sum(line.count(self._dialect.delimiter) >= self._width - 1 for line in lines)
        return 2 * full > len(lines) and max(len(lines), self._width) > 2
