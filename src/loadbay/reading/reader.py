"""The contract of a reader, and what those share that read lines: setting aside the ones that are not data."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import polars as pl

from loadbay.core.documents import IS_HEAD, OF_LINES
from loadbay.core.records import LINE, MAIN_TABLE, ORIGINAL, Layout
from loadbay.core.tuning import tuning
from loadbay.errors import FileFailed
from loadbay.messages import file_errors, text_errors
from loadbay.reading.dialect import Dialect
from loadbay.reading.preamble import PreambleCheck
from loadbay.reading.record_counts import require_declared_count
from loadbay.reading.text import MOST_TEXT, SAMPLE, TEXT, Text, record_too_long
from loadbay.settings import Limits, Shape

_MOST_CELLS = 2_000_000
_FEWEST_ROWS = 5000  # each frame costs some time for each of its columns
_SKIPPED_SHOWN = 10
_MOST_AFTER_TRAILER = 100
_TEXT = pl.col(TEXT)


class Members(NamedTuple):
    """What a header would tell, for a format in which each record names its own members."""

    absent_columns: list[str]  # fields read them, and no record has them
    unread_paths: list[str]  # some record has them, and no field reads them

    def merge_lines(self, line_members: "Members") -> "Members":
        """Return the members of a document, given those of its lines."""
        return Members(
            self.absent_columns + [OF_LINES + column for column in line_members.absent_columns],
            self.unread_paths + [OF_LINES + path for path in line_members.unread_paths],
        )


class Reader(ABC):
    """Iterating gives frames of records, and may raise FileFailed. `trailer` and `skipped` are known afterwards."""

    def __init__(self, shape: Shape, layout: Layout) -> None:
        if len(layout.columns) - bool(layout.id_column) > shape.limits.max_columns:
            raise too_many_columns(len(layout.columns), shape.limits)
        self._shape, self.layout = shape, layout
        self.respelled: dict[str, dict[str, str]] = {}  # by column: texts that the first release read otherwise
        self.trailer: dict[str, str] | None = None
        self.skipped_lines = 0
        self.skipped: list[str] = []
        self.above: list[str] = []  # the lines above the header, or without one the skipped lines at the start
        self.last_line = 1
        self.text: Text | None = None
        self.declared_count: int | None = None  # of records or documents, if the format states it
        self.record_count = 0  # of the frames so far, with the lines of documents
        self.float_paths: set[str] = set()  # the folded columns in which a whole float has lost its ".0"
        self.last_record: pl.DataFrame | None = None
        self.embedded_records_line: int | None = None  # the first record with a cell whose lines look like records

    @property
    def ends_open(self) -> bool:
        """Tells whether the file is text that stops without a line end, as one that was cut short does."""
        return False in self.get_final_newlines().values()

    def get_final_newlines(self) -> dict[str, bool]:
        """Return whether each text table ends with a newline, by its name. Call it after iterating."""
        if not self.text:
            return {}
        return {MAIN_TABLE: not self.text.ends_open}

    def get_members(self) -> Members | None:
        """Return None if the format has a header or fixed columns. Call it after iterating."""
        return None

    @property
    def _frame_size(self) -> int:
        return min(tuning.max_rows_per_batch, _MOST_CELLS // len(self.layout.columns) or 1)

    @abstractmethod
    def _frames(self) -> Iterator[pl.DataFrame]:
        """Yields frames of at most about `_frame_size` records, with the file's own columns."""

    def __iter__(self) -> Iterator[pl.DataFrame]:
        given = [pl.lit(text, pl.String).alias(ORIGINAL + column) for column, text in self.layout.given.items()]
        line_count = 0
        for frame in self._frames():
            self.record_count += len(frame)
            if IS_HEAD in frame.columns:
                line_count += int(frame[IS_HEAD].eq_missing(False).sum())
            if len(frame):
                self.last_record = frame.tail(1)
            yield frame.with_columns(given) if given else frame
        require_declared_count(self.declared_count, self.record_count - line_count)


class LineReader(Reader):
    _cutter: Any  # it has `split`, which cuts lines into cells
    _dialect = Dialect(" ", "")  # what may stand in a blank line, and around a trailer's values

    def __init__(self, shape: Shape, layout: Layout, above: list[str]) -> None:
        super().__init__(shape, layout)
        self.above = above
        self._preamble_check = PreambleCheck([] if layout.is_error_file else shape.format.preamble, layout)
        self._preamble_check.check_titles(above)
        for line, text in enumerate(above, 1):
            if re.search(r"\w", text) and not re.match(r'"?sep=', text, re.IGNORECASE):
                self._note_skipped(pl.DataFrame({LINE: [line], TEXT: [text.strip()]}))

    @abstractmethod
    def _blocks(self) -> Iterator[pl.DataFrame]:
        """Yields what stands below the header: LINE, the TEXT that patterns see, and whatever `_records` needs."""

    def _records(self, block: pl.DataFrame) -> pl.DataFrame:
        """Turns lines of data into a frame of records."""
        records: pl.DataFrame = self._cutter.split(block)
        return records

    def _learn(self, sample: pl.DataFrame) -> None:
        """Learns the sender's habits from the first lines of data."""

    def _repeated_headers(self, block: pl.DataFrame) -> list[int]:
        """Finds the lines that repeat the header, as in files that were joined."""
        return []

    def _frames(self) -> Iterator[pl.DataFrame]:
        blocks: Iterable[pl.DataFrame] = map(self._without_blanks, self._blocks())
        if self._shape.format.trailer is not None and not self.layout.is_error_file:
            blocks = self._without_trailer(blocks)
        for index, records in enumerate(_joined(map(self._without_skipped, blocks))):
            if index == 0:
                self._learn(records.head(SAMPLE))
            yield from map(self._records, records.iter_slices(self._frame_size))

    def _without_blanks(self, records: pl.DataFrame) -> pl.DataFrame:
        longest = self._shape.limits.max_record_size
        self.last_line = records[LINE][-1] if len(records) else self.last_line
        if records[TEXT].estimated_size() > longest and len(
            too_long := records.filter(_TEXT.str.len_bytes() > longest)
        ):
            raise record_too_long(too_long[LINE][0], self._shape.limits)
        return records.filter(~_TEXT.str.contains(self._dialect.blank))

    def _without_trailer(self, blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Lines that `skip_rows` matches may follow the trailer, as those that fill a bank's last block do."""
        last = pl.DataFrame(schema={LINE: pl.Int64, TEXT: pl.String})
        for block in blocks:
            records = pl.concat([last, block]) if len(last) else block
            last = records.tail(_MOST_AFTER_TRAILER + 1)
            yield records.head(len(records) - len(last))
        dialect, text = self._dialect, ""
        for at, text, is_skipped in last.with_row_index().select("index", TEXT, self._is_skipped()).reverse().rows():
            # A spreadsheet pads the line with separators, and may quote its cells.
            bare = text.replace(dialect.quote, "").rstrip(dialect.delimiter + " ")
            readings = map(self._shape.format.match_trailer, (text, bare))
            self.trailer = next((stated for stated in readings if stated is not None), None)
            if self.trailer is not None:
                yield pl.concat([last[:at], last[at + 1 :]])
                return
            if not is_skipped:
                break
        raise FileFailed(text_errors.NO_TRAILER(text=text[:60]))

    def _is_skipped(self) -> pl.Expr:
        pattern = None if self.layout.is_error_file else self._shape.format.skip_rows
        texts = (_TEXT, _TEXT.str.replace_all(self._dialect.quote, "", literal=True)) if pattern is not None else ()
        return pl.any_horizontal(pl.lit(False), *(text.str.contains(f"^(?:{pattern})") for text in texts)).alias("skip")

    def _without_skipped(self, records: pl.DataFrame) -> pl.DataFrame:
        skip, pattern = self._is_skipped(), self._shape.format.skip_rows
        self._preamble_check.check_block(records, skip, self._dialect.delimiter)
        if (
            not (headers := self._repeated_headers(records if pattern is None else records.filter(~skip)))
            and pattern is None
        ):
            return records
        skip |= pl.col(LINE).is_in(headers)
        skipped = records.filter(skip)
        self._note_skipped(skipped)
        return records.filter(~skip) if len(skipped) else records

    def _note_skipped(self, records: pl.DataFrame) -> None:
        self.skipped_lines += len(records)
        for line, text in records.head(_SKIPPED_SHOWN - len(self.skipped)).select(LINE, TEXT).rows():
            self.skipped.append(f"line {line}: {text[:100]}")


def too_many_columns(count: int, limits: Limits) -> FileFailed:
    return FileFailed(file_errors.TOO_MANY_COLUMNS(count=count, limit=limits.max_columns))


def _joined(blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Leaves out empty blocks, and joins those that have few rows."""
    parts: list[pl.DataFrame] = []
    for block in filter(len, blocks):
        parts.append(block)
        if sum(map(len, parts)) >= _FEWEST_ROWS or sum(part.estimated_size() for part in parts) >= MOST_TEXT:
            yield pl.concat(parts)
            parts = []
    if parts:
        yield pl.concat(parts)
