"""Text whose cells stand between separators."""

from collections.abc import Iterator

import polars as pl

from loadbay.core.records import ERROR_DETAIL, Layout
from loadbay.reading.cells import CellSplitter
from loadbay.reading.dialect import Dialect
from loadbay.reading.headed import FindHeader, HeadedReader
from loadbay.reading.header import Header, dialects_of, layout_of
from loadbay.reading.records import RecordSplitter
from loadbay.reading.text import Text
from loadbay.settings import Shape


class DelimitedReader(HeadedReader):
    def __init__(self, text: Text, shape: Shape, find_header: FindHeader) -> None:
        header = find_header(text.head, shape, dialects_of(shape))
        super().__init__(shape, header, layout_of(header), text.head)
        self._text = text

    def _blocks(self) -> Iterator[pl.DataFrame]:
        splitter = RecordSplitter(self._header, self._shape, self._cutter.may_be_whole)
        yield from splitter.split(self._text.blocks_below(self._header.end))
        self.embedded_records_line = splitter.embedded_records_line


def splitter_for(layout: Layout, shape: Shape) -> CellSplitter:
    is_standard = layout.is_error_file or layout.kind == "workbook"
    dialect = Dialect(layout.delimiter) if is_standard else Dialect.declared(shape.format, layout.delimiter)
    cells = ["" if name in layout.unnamed else name for name in layout.columns]
    header = Header(dialect, cells, 0, 0)
    if layout.is_error_file:
        header = Header(dialect, [*cells, ERROR_DETAIL], 0, 0, is_error_file=True, detail_at=len(cells))
    return CellSplitter(header, shape.format)
