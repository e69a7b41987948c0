"""The base of the readers whose files name their columns in a header."""

from collections.abc import Callable
from itertools import zip_longest

import polars as pl

from loadbay.core.records import ABSENT_MARK, LINE, Layout
from loadbay.errors import FileFailed
from loadbay.messages import text_errors
from loadbay.reading.cells import CellSplitter
from loadbay.reading.dialect import Dialect
from loadbay.reading.header import Header, bare_name
from loadbay.reading.reader import LineReader
from loadbay.reading.text import TEXT
from loadbay.settings import Shape, fold
from loadbay.settings.dates import literal
from loadbay.settings.fields import INVISIBLE

FindHeader = Callable[[list[str], Shape, list[Dialect]], Header]
_TEXT, _GAP = pl.col(TEXT), rf"[\s_{INVISIBLE}]*"


def _any_of(names: list[str]) -> str:
    """Makes a pattern for these names in any spelling that `fold` takes for the same."""
    spaced = (_GAP.join(literal(char) for char in name[:100] if fold(char)) for name in names)
    return f'[\\s"={INVISIBLE}]*(?i:{"|".join(spaced)})[\\s"{INVISIBLE}]*'


class HeadedReader(LineReader):
    def __init__(self, shape: Shape, header: Header, layout: Layout, head: list[str]) -> None:
        super().__init__(shape, layout, head[: header.start])
        self._header, self._dialect, self._cutter = header, header.dialect, CellSplitter(header, shape.format)
        self._names = [header.written.get(at, cell) for at, cell in enumerate(header.cells)]
        self._read = [name for name in shape.columns_of(self._names).values() if fold(name)][:20]

    def _learn(self, sample: pl.DataFrame) -> None:
        self._cutter.learn_width(sample)

    def _repeated_headers(self, block: pl.DataFrame) -> list[int]:
        """Finds the lines that repeat the header. One with other columns fails the file, which would be misread."""
        if not self._header.end:
            return []
        separator, names = literal(self._dialect.delimiter), self._read or [max(self._names, key=len)]
        # Only a line in which most of the names stand as whole cells is looked at closely.
        lines = block.filter(_TEXT.str.contains(f"(?:^|{separator}){_any_of(names)}(?:$|{separator})"))
        if len(lines):
            is_name = pl.element().str.contains(f"^{_any_of(names)}$")
            lines = lines.with_columns(cells=self._dialect.split(_TEXT.str.strip_chars_start("\ufeff")))
            lines = lines.filter(2 * pl.col("cells").list.filter(is_name).list.n_unique() > len(names))
            return [line for line, cells in lines.select(LINE, "cells").rows() if self._is_header(line, cells)]
        return []

    def _is_header(self, line: int, cells: list[str]) -> bool:
        # In a single column, a value could differ from the header by its letter case alone.
        same = fold if self._names[1:] else str.strip
        found, own = ([same(bare_name(cell)) for cell in some] for some in (cells, self._names))
        if all(a in (b, ABSENT_MARK) for a, b in zip_longest(found, own, fillvalue="")):
            return True
        if len(set(found) & set(own) - {""}) > 1:
            raise FileFailed(text_errors.SECOND_HEADER(line=line, columns=", ".join(filter(None, cells))[:200]))
        return False
