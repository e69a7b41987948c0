"""Record types: heads and lines are records of their own, told apart by how they start."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from loadbay.core.documents import IS_HEAD, OF_LINES
from loadbay.core.message_columns import encode_messages
from loadbay.core.records import FAULT, LINE, ORIGINAL, RAW, Layout
from loadbay.messages import record_errors
from loadbay.reading.cells import CellSplitter
from loadbay.reading.delimited import splitter_for
from loadbay.reading.fixed import FixedCutter, fixed_layout
from loadbay.reading.header import Header, best_fit, dialects_of, layout_of
from loadbay.reading.reader import LineReader
from loadbay.reading.records import RecordSplitter
from loadbay.reading.text import TEXT, Text
from loadbay.settings import Shape


def joined(head: Layout, line: Layout) -> Layout:
    """Gives the layout of a table with the head's columns, and the line's after them."""
    names = [OF_LINES + name for name in line.columns]
    unnamed = head.unnamed + [OF_LINES + name for name in line.unnamed]
    spans = head.spans | {OF_LINES + name: span for name, span in line.spans.items()}
    return replace(head, columns=head.columns + names, unnamed=unnamed, spans=spans, line_columns=names)


def parted(layout: Layout) -> tuple[Layout, Layout]:
    """The inverse of `joined`."""

    def part(columns: list[str], prefix: str) -> Layout:
        bare = {name: name.removeprefix(prefix) for name in columns}
        unnamed, spans = (
            [bare[n] for n in layout.unnamed if n in bare],
            {bare[n]: s for n, s in layout.spans.items() if n in bare},
        )
        return replace(layout, columns=list(bare.values()), unnamed=unnamed, spans=spans, line_columns=None)

    return part(layout.head_columns, ""), part(layout.line_columns or [], OF_LINES)


def interleaved(heads: pl.DataFrame, lines: pl.DataFrame) -> pl.DataFrame:
    """Puts frames of heads and of lines into the file's order."""
    lines = lines.rename(lambda name: name.replace(ORIGINAL, ORIGINAL + OF_LINES, 1))
    return pl.concat([heads, lines.with_columns(pl.lit(False).alias(IS_HEAD))], how="diagonal").sort(
        LINE, maintain_order=True
    )


def _is_head(shape: Shape) -> pl.Expr:
    assert shape.lines
    texts = pl.col(TEXT), pl.col(TEXT).str.replace_all(shape.format.quote, "", literal=True)
    head, line = (
        pl.any_horizontal(text.str.contains(f"^(?:{start})") for text in texts)
        for start in (shape.lines.head_record, shape.lines.line_record)
    )
    return pl.when(head).then(True).when(line).then(False).alias(IS_HEAD)


def _cutter(layout: Layout, shape: Shape) -> FixedCutter | CellSplitter:
    return FixedCutter(layout, shape) if layout.kind == "fixed" else splitter_for(layout, shape)


class TypedCutter:
    def __init__(self, layout: Layout, shape: Shape) -> None:
        self._is_head = _is_head(shape)
        self.head, self.line = map(_cutter, parted(layout), (shape, shape.of_lines))

    def by_type(self, records: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        is_line = records.select(self._is_head.eq_missing(False)).to_series()
        return records.filter(~is_line), records.filter(is_line)

    def split(self, records: pl.DataFrame) -> pl.DataFrame:
        heads, lines = self.by_type(records.select(LINE, TEXT))
        is_known = pl.col(IS_HEAD).is_not_null()
        fault = pl.when(is_known).then(FAULT).otherwise(encode_messages(record_errors.UNKNOWN_TYPE))
        raw = pl.when(is_known).then(RAW).otherwise(heads[TEXT])
        cut = self.head.split(heads).hstack(heads.select(self._is_head)).with_columns(fault, raw)
        return interleaved(cut, self.line.split(lines))


class TypedReader(LineReader):
    def __init__(self, text: Text, shape: Shape) -> None:
        sample = pl.DataFrame({TEXT: [line.rstrip("\r\n") for line in text.head]}).with_columns(_is_head(shape))
        heads, lines = (sample.filter(pl.col(IS_HEAD) == is_head)[TEXT].to_list() for is_head in (True, False))
        if shape.format.kind == "fixed":
            layouts = fixed_layout(shape, heads), fixed_layout(shape.of_lines, lines)
        else:
            self._dialect = best_fit(heads, dialects_of(shape), len(shape.format.columns))
            self._headers = [Header(self._dialect, own.format.columns, 0, 0) for own in (shape, shape.of_lines)]
            layouts = layout_of(self._headers[0]), layout_of(self._headers[1])
        super().__init__(shape, replace(joined(*layouts), has_record_types=True), [])
        self._text, self._cutter = text, TypedCutter(self.layout, shape)

    def _blocks(self) -> Iterator[pl.DataFrame]:
        if self.layout.kind == "fixed":
            yield from self._text.lines_below(0)
            return
        narrower, widths = (
            min(self._headers, key=lambda header: len(header.cells)),
            [len(h.cells) for h in self._headers],
        )
        has_record_type = _is_head(self._shape).is_not_null()
        splitter = RecordSplitter(narrower, self._shape, lambda cells: cells.list.len().is_in(widths), has_record_type)
        yield from splitter.split(self._text.blocks_below(0))
        self.embedded_records_line = splitter.embedded_records_line

    def _learn(self, sample: pl.DataFrame) -> None:
        for cutter, own in zip((self._cutter.head, self._cutter.line), self._cutter.by_type(sample), strict=True):
            if isinstance(cutter, CellSplitter):
                cutter.learn_width(own)
