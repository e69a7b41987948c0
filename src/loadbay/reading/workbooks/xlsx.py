"""The sheets of an `.xlsx` workbook. What a piece would cost is worked out before calamine gets it."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from typing import IO, NamedTuple, TypeVar

import polars as pl
from openpyxl.utils import column_index_from_string

from loadbay.errors import FileFailed
from loadbay.messages import workbook_errors
from loadbay.reading.workbooks.display import BUILT_IN
from loadbay.reading.workbooks.parts import Parts
from loadbay.reading.workbooks.pieces import cells_in, texts_in
from loadbay.reading.workbooks.sheet import CELLS, MERGED, Extent, Sheet
from loadbay.settings import Limits

_WIDEST, _LAST_ROW = 16_384, 2**31 - 1
_LARGEST_GRID = 1_000_000  # of one piece, with its empty cells
_MOST_EMPTY = 30_000_000  # in all grids of a sheet, besides a hundred for each filled cell
_MOST_SORTED = 5_000_000  # cells that are held in memory, since their rows are stored out of order
_NUMBER = r"""^[^>]*?\br\s*=\s*["']([0-9]+)"""
_PLACE = r"""\sr\s*=\s*["'][A-Za-z]+[0-9]+"""
_MERGE = re.compile(r"""<mergeCell\s[^>]*?ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")
_NO_DIGITS = "".join(chr(code) for code in range(128) if not chr(code).isdigit())
_XML = pl.col("xml")
T = TypeVar("T")
R = TypeVar("R")


def _side_by_side(read: Callable[[T], R], pieces: Iterable[T]) -> Iterator[R]:
    """Reads the next two pieces while the caller works on this one."""
    with ThreadPoolExecutor(2) as pool:
        coming = deque[Future[R]]()
        for piece in pieces:
            coming.append(pool.submit(read, piece))
            if len(coming) > 2:
                yield coming.popleft().result()
        yield from (reading.result() for reading in coming)


class _Book:
    def __init__(self, parts: Parts) -> None:
        self.parts, self.is_stale, counts_from_1904 = parts, False, False
        main = next((name for kind, name in parts.related("").values() if kind == "officeDocument"), "")
        related, listed = parts.related(main), []
        self._by_kind = {kind: name for kind, name in related.values() if name in parts}
        for _, tag, own in parts.elements(main):
            counts_from_1904 |= tag == "workbookPr" and own.get("date1904") in ("1", "true")
            self.is_stale |= tag == "calcPr" and own.get("fullCalcOnLoad") in ("1", "true")
            listed += [own] if tag == "sheet" and related.get(own.get("id", ""), [""])[0] == "worksheet" else []
        formats, of_styles = dict(BUILT_IN), []
        for parent, tag, own in parts.elements(self._by_kind["styles"]) if "styles" in self._by_kind else ():
            if (parent, tag) == ("numFmts", "numFmt"):
                formats[int(own["numFmtId"])] = own.get("formatCode") or "General"
            of_styles += [int(own.get("numFmtId") or 0)] if (parent, tag) == ("cellXfs", "xf") else []
        self.formats = pl.Series(of_styles or [0], dtype=pl.Int64)
        found = [(own, _Xml(self, related[own["id"]][1])) for own in listed]
        self.sheets = [
            Sheet(own["name"], own.get("state", "visible") == "visible", formats, counts_from_1904, *xml.calls())
            for own, xml in found
        ]

    @cached_property
    def shared(self) -> pl.Series:
        name = self._by_kind.get("sharedStrings")
        pieces = self.parts.pieces(name, "sst", "si") if name else ()
        texts = _side_by_side(texts_in, (xml for is_texts, xml in pieces if is_texts))
        return pl.concat([pl.Series(dtype=pl.String), *texts], rechunk=True)


def sheets_in(stream: IO[bytes], limits: Limits) -> list[Sheet]:
    return _Book(Parts(stream, limits)).sheets


class _Survey(NamedTuple):
    extent: Extent
    stated_width: int
    is_in_order: bool


def _rows_of(xml: str, before: int) -> pl.DataFrame:
    """Gives each row's `number` and `xml`. One without a number follows the one before it."""
    rows = pl.Series("xml", [xml]).str.split("<row").explode()[1:].to_frame()
    rows = rows.with_columns(stated=_XML.str.head(300).str.extract(_NUMBER).cast(pl.Int64))
    index, stated = pl.int_range(1, pl.len() + 1), pl.col("stated")
    number = (stated - index).forward_fill().fill_null(before) + index
    start = pl.when(stated.is_null()).then(pl.format('<row r="{}"', number)).otherwise(pl.lit("<row"))
    return rows.select(number=number, xml=start + _XML)


def _grid_size(rows: pl.DataFrame) -> int:
    """Tells how large a grid calamine makes at most. Each cell says where it stands, or follows the one before it."""
    places = rows["xml"].str.extract_all(_PLACE)
    unplaced = rows["xml"].str.count_matches(r"<c[\s/>]").cast(pl.Int64) - places.list.len()
    own = places.explode().drop_nulls()
    letters = own.str.strip_chars_end("0123456789").unique().str.extract("([A-Za-z]+)$")
    numbers = pl.concat([rows["number"], own.str.tail(-5).str.strip_chars_start(_NO_DIGITS).cast(pl.Int64)])
    width = max([0, *map(column_index_from_string, letters)]) + max(0, int(str(unplaced.max())))
    ends = numbers.sort()
    if width > 2 * _WIDEST or ends[-1] > _LAST_ROW:
        raise FileFailed(workbook_errors.ROW_OUT_OF_RANGE(row=ends[-1]))
    return int(width * (ends[-1] - ends[0] + 1))


class _Xml:
    def __init__(self, book: _Book, part: str) -> None:
        self._book, self._part, self._spare = book, part, _MOST_EMPTY

    def calls(self) -> tuple[Callable[[], int], Callable[[], Extent], Callable[[], Iterator[pl.DataFrame]]]:
        return lambda: self._survey.stated_width, lambda: self._survey.extent, self._blocks

    def _pieces(self) -> Iterator[pl.DataFrame | str]:
        """Yields frames of rows, and the markup around them."""
        number = 0
        for is_rows, xml in self._book.parts.pieces(self._part, "sheetData", "row"):
            yield (rows := _rows_of(xml, number)) if is_rows else xml
            number = rows["number"][-1] if is_rows else number

    @cached_property
    def _survey(self) -> _Survey:
        last, width, is_in_order, merged = 0, 0, True, [pl.DataFrame(schema=MERGED)]
        for piece in self._pieces():
            if isinstance(piece, str):
                ranges = (
                    (int(a), int(b), column_index_from_string(c) - 1) for c, a, b in _MERGE.findall(piece) if a != b
                )
                merged.append(pl.DataFrame(list(ranges), MERGED, orient="row"))
                stated = re.search(r"""<dimension\s+ref=["'](?:\w+:)?([A-Z]{1,3})\d""", piece)
                width = column_index_from_string(stated[1]) if stated else width
            else:
                is_in_order &= bool((piece["number"] > piece["number"].shift(fill_value=last)).all())
                last = max(last, int(str(piece["number"].max())))
        return _Survey(Extent(last, pl.concat(merged)), width, is_in_order)

    def _read(self, shared: pl.Series, rows: pl.DataFrame) -> pl.DataFrame:
        """Halves the rows until their grid is small, and none is there twice, since calamine would keep the last."""
        if (size := _grid_size(rows)) <= _LARGEST_GRID and rows["number"].is_unique().all():
            cells = cells_in(rows["xml"], shared, self._book.formats, self._book.is_stale)
            self._spare += 100 * len(cells) - max(size, _WIDEST)
        elif len(rows) > 1:
            cells = pl.concat([self._read(shared, half) for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :])])
        if self._spare < 0 or (size > _LARGEST_GRID and len(rows) == 1):
            raise FileFailed(workbook_errors.TOO_SPARSE())
        return cells

    def _as_stored(self) -> Iterator[pl.DataFrame]:
        pieces = (_without_empty_cells(piece) for piece in self._pieces() if not isinstance(piece, str))
        return _side_by_side(partial(self._read, self._book.shared), pieces)

    def _blocks(self) -> Iterator[pl.DataFrame]:
        if self._survey.is_in_order:
            yield from self._as_stored()
            return
        cells = pl.DataFrame(schema=CELLS)
        for block in self._as_stored():
            if len(cells := cells.vstack(block)) > _MOST_SORTED:
                raise FileFailed(workbook_errors.UNORDERED_ROWS())
        cells = cells.sort("row", "column")
        if len(twice := cells.filter((pl.col("row").diff() == 0) & (pl.col("column").diff() == 0))):
            raise FileFailed(workbook_errors.REPEATED_ROW(row=twice["row"][0]))
        yield cells


def _without_empty_cells(rows: pl.DataFrame) -> pl.DataFrame:
    """Drops the empty cells at the end of each row, since a sheet may be formatted far beyond its values."""
    return rows.with_columns(_XML.str.replace(r"""(?:<c r="[A-Z]+[0-9]+"[^>]*/>\s*)+</row>""", "</row>"))
