"""Fixed width: each line is a record, and each field has its own characters of it."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import polars as pl

from loadbay.core.message_columns import encode_messages, evaluate_first_match
from loadbay.core.records import FAULT, LINE, ORIGINAL, RAW, Layout
from loadbay.errors import FileFailed
from loadbay.messages import record_errors, text_errors
from loadbay.reading.reader import LineReader
from loadbay.reading.text import SAMPLE, TEXT, Text
from loadbay.reading.widths import FILLER, bytewise
from loadbay.settings import Shape

_TEXT, _CUT = pl.col(TEXT), pl.col("cut")  # `cut` is the line with one character for each position of `at`
_ENDLESS = 2**31 - 1


def spans_of(shape: Shape) -> dict[str, list[int]]:
    """Gives the first and last character of each column that a field reads."""
    return {spellings[0]: at for name, spellings in shape.spellings.items() if (at := shape.fields[name].at)}


def fixed_layout(shape: Shape, sample: list[str]) -> Layout:
    """Gives the layout of a fixed-width file. Text between the fields is kept in columns without a name.

    Text after the last field is kept too, if most lines have some.
    """
    spans, gaps, end = spans_of(shape), {}, 0
    for first, last in sorted(spans.values()):
        if first > end + 1:
            gaps[f"characters {end + 1}-{first - 1}"] = [end + 1, first - 1]
        end = max(end, last)
    lines = pl.Series(sample, dtype=pl.String)
    in_bytes = bytewise(lines, shape.format.encoding)
    lines = in_bytes if shape.format.width_in == "bytes" else lines
    if 2 * (lines.str.strip_chars_end().str.len_chars() > end).sum() > len(lines):
        gaps[f"characters from {end + 1}"] = [end + 1, shape.format.record_length or _ENDLESS]
    usual = (Counter(own.str.len_chars().to_list()).most_common(1) for own in (lines, in_bytes))
    width, count = max((found[0] for found in usual if found), key=lambda found: found[1], default=(0, 0))
    spans = dict(sorted((spans | gaps).items(), key=lambda column: column[1]))
    width = width if width > end and 2 * count >= len(lines) else 0
    return Layout(list(spans), list(gaps), ",", kind="fixed", spans=spans, width=width)


def _is_data(line: str, shape: Shape) -> bool:
    typed = [field.at for field in shape.fields.values() if field.at and field.type not in ("string", "boolean")]
    return bool(typed) and all(re.fullmatch(r"[\d .,:/+-]*\d[{}A-R]?[ -]*", line[a - 1 : z]) for a, z in typed)


def require_line_ends(text: Text, shape: Shape) -> None:
    """Refuses a file that is one line of several records. All but the first would be ignored, or all be skipped."""
    lines, format = [line.rstrip("\r\n") for line in text.head if line.strip()], shape.format
    if len(lines) != 1 or format.record_length or format.kind == "jsonl" or format.has_header:
        return
    size, is_skipped = len(lines[0]), format.skip_rows and pl.Series(lines).str.contains(f"^(?:{format.skip_rows})")[0]
    if format.kind == "delimited":
        if is_skipped and max(map(lines[0].count, [format.delimiter or ",", *";\t|"])) >= 2 * len(format.columns):
            raise FileFailed(text_errors.SINGLE_SKIPPED_LINE())
        return
    end = max([1, *(last for _, last in spans_of(shape).values())])
    lengths = [length for length in range(end, min(size // 2, 10_000) + 1) if not size % length]
    repeats = (any(_is_data(lines[0][at:][:n], shape) for at in range(n, min(size, 9 * n), n)) for n in lengths)
    if size >= 2 * end and (
        is_skipped or shape.lines or end in lengths or len(lines[0].rstrip()) > 5 * end or any(repeats)
    ):
        raise FileFailed(text_errors.SINGLE_LINE())


class FixedCutter:
    def __init__(self, layout: Layout, shape: Shape) -> None:
        self._spans, self._pads = layout.spans, shape.format.short_rows == "pad"
        self._format, self._width = shape.format, layout.width
        self._fields = {column: shape.fields[name] for name, column in shape.columns_of(layout.columns).items()}

    def split(self, records: pl.DataFrame) -> pl.DataFrame:
        in_bytes, wide = self._format.width_in == "bytes", bytewise(records[TEXT], self._format.encoding)

        def cell(column: str) -> pl.Expr:
            (first, last), field = self._spans[column], self._fields.get(column)
            piece = _CUT.str.slice(first - 1, last - first + 1)
            piece = piece.str.replace_all(FILLER, "", literal=True) if in_bytes else piece
            text = piece.str.strip_chars_end() if field and not field.trim else piece.str.strip_chars()
            if field and field.optional_column:
                text = pl.when(pl.col("length") >= first).then(text)
            return text.alias(ORIGINAL + column)

        records = records.with_columns(cut=wide if in_bytes else _TEXT, wide=wide)
        records = records.with_columns(length=_CUT.str.len_chars())
        records = records.with_columns(self._find_faults(records))
        return records.select(
            LINE, pl.when(pl.col(FAULT).is_not_null()).then(_TEXT).alias(RAW), FAULT, *map(cell, self._spans)
        )

    def _is_counted_otherwise(self) -> pl.Expr:
        """Finds the lines in which a letter of several bytes has moved the fields after it."""
        wide, starts = pl.col("wide"), [first for first, _ in self._spans.values()]
        full = [self._format.record_length or 0, self._width, max(last for _, last in self._spans.values())]
        has_moved = wide.str.head(max(starts)).str.contains(FILLER, literal=True)
        if self._format.width_in == "bytes":
            ends = {*(first - 1 for first in starts), *(last for _, last in self._spans.values())}
            cuts_a_letter = pl.any_horizontal(wide.str.slice(end, 1) == FILLER for end in ends)
            return cuts_a_letter | (has_moved & _TEXT.str.len_chars().is_in(full) & ~wide.str.len_chars().is_in(full))
        return has_moved & wide.str.len_chars().is_in(full) & ("width_in" not in self._format.model_fields_set)

    def _find_faults(self, records: pl.DataFrame) -> pl.Series:
        """Gives why each line is malformed, or null.

        Editors drop the spaces at a line's end. So a line may stop early, but only where no number can be cut.
        """
        length, end = pl.col("length"), max(last for _, last in self._spans.values())
        needed = {column: self._spans[column] for column, field in self._fields.items() if not field.optional_column}
        starts = sorted(first for first, _ in needed.values())
        least = max(
            [0, *starts[:-1], *(span[0] for column, span in needed.items() if self._fields[column].type != "string")]
        )
        is_cut = [
            length.is_between(span[0], span[1] - 1)
            & (_CUT.str.slice(span[0] - 1).str.contains(r"^(?: |0[0-9])") | bool(field.implied_scale))
            for column, field in self._fields.items()
            if field.is_number and (span := self._spans[column])
        ]
        expected_length = max([0, *(last for _, last in needed.values())])
        counts: dict[str, Any] = {"expected": expected_length, "unit": self._format.width_in, "actual": length}
        is_in_bytes = self._format.width_in == "bytes"
        wrong_unit = record_errors.NOT_PADDED_BY_BYTES if is_in_bytes else record_errors.PADDED_BY_BYTES
        is_too_long = (length > end) & (_CUT.str.strip_chars_end().str.len_chars() > end)
        _, faults = evaluate_first_match(
            records,
            [
                (_TEXT.str.contains_any(["\r", "\n"]), encode_messages(record_errors.LINE_BREAK)),
                (_TEXT.str.contains("\0", literal=True), encode_messages(record_errors.NUL_CHARACTER)),
                (self._is_counted_otherwise(), encode_messages(wrong_unit)),
                (pl.any_horizontal(*is_cut, pl.lit(False)), encode_messages(record_errors.ENDS_IN_NUMBER, **counts)),
                ((length < least) & (not self._pads), encode_messages(record_errors.LINE_TOO_SHORT, **counts)),
                (is_too_long, encode_messages(record_errors.LINE_TOO_LONG, **counts)),
            ],
        )
        return faults.alias(FAULT)


class FixedReader(LineReader):
    def __init__(self, text: Text, shape: Shape) -> None:
        lines = pl.DataFrame({TEXT: [line.rstrip("\r\n") for line in text.head]}).with_row_index(LINE, 1)
        skipped = _TEXT.str.contains(f"^(?:{shape.format.skip_rows})") if shape.format.skip_rows else pl.lit(False)
        lines = lines.filter(~_TEXT.str.contains(self._dialect.blank), ~skipped)
        self._text, self._header, self._start = text, None, 0
        if shape.format.has_header and len(lines):
            (self._start, self._header), lines = lines.row(0), lines[1:]
            if _is_data(self._header, shape):
                raise FileFailed(text_errors.HEADER_IS_DATA(line=self._start))
        super().__init__(
            shape, fixed_layout(shape, lines[TEXT].head(SAMPLE).to_list()), text.head[: max(0, self._start - 1)]
        )
        self._cutter = FixedCutter(self.layout, shape)

    def _blocks(self) -> Iterator[pl.DataFrame]:
        return self._text.lines_below(self._start)

    def _repeated_headers(self, block: pl.DataFrame) -> list[int]:
        if self._header is None:
            return []
        is_rule = _TEXT.str.contains(r"^[-= ]+$")  # as reports draw it under their header
        return block.filter(is_rule | (_TEXT.str.strip_chars("\ufeff ") == self._header.strip()))[LINE].to_list()
