"""Splits records into cells. Regular ones go through Polars' CSV parser, and odd ones through our own grammar."""

from typing import Any

import polars as pl

from loadbay.core.message_columns import encode_messages, evaluate_first_match, get_param
from loadbay.core.records import ABSENT_MARK, FAULT, FORMULA, LINE, MALFORMED_MARK, ORIGINAL, RAW
from loadbay.messages import record_errors
from loadbay.reading.header import Header, name_columns
from loadbay.reading.text import TEXT
from loadbay.settings import Format
from loadbay.settings.dates import literal

_TEXT, _CELLS = pl.col(TEXT), pl.col("cells")


class CellSplitter:
    def __init__(self, header: Header, format: Format) -> None:
        self._dialect, self._is_error_file = header.dialect_for_rows(format), header.is_error_file
        self._pad, self._trims = format.short_rows == "pad", format.long_rows == "trim"
        self._has_long_separator = len(header.cells) > 2 and not any(header.cells[1::2]) and all(header.cells[::2])
        self._takes_rest = bool(self._dialect.width)
        self._names = name_columns(header)
        self._width = len(self._names)
        # Rows may leave out columns at the end that have no name, and Error_Detail.
        self._least = max(n for n, cell in enumerate(header.cells, 1) if cell.strip() and self._names[n - 1])
        self._usual = self._width
        self._columns = [ORIGINAL + name if name else f"ignored {n}" for n, name in enumerate(self._names)]

    def learn_width(self, sample: pl.DataFrame) -> None:
        """Learns whether the sender ends each row, but not the header, with a separator.

        That is taken as their habit only if most rows do: in a single row it may be a cell that was split.
        """
        ends = (self._dialect.delimiter.strip()[-1:], self._dialect.quote or "\0")
        if self._takes_rest or not any(text.rstrip().endswith(ends) for text in sample[TEXT].to_list()):
            return
        cells = sample.select(cells=self._dialect.split(_TEXT))
        padded = cells.filter(_CELLS.list.len() > self._width, self._nothing_beyond_header(_CELLS))
        widths = padded.select(_CELLS.list.len().value_counts(sort=True)).to_series()
        if len(widths) and 2 * widths[0]["count"] > max(2, len(sample)):
            self._usual = widths[0]["cells"]

    def may_be_whole(self, cells: pl.Expr) -> pl.Expr:
        return ((cells.list.len() >= self._least) | self._pad) & (self._nothing_beyond_header(cells) | self._takes_rest)

    def split(self, records: pl.DataFrame) -> pl.DataFrame:
        """Gives a frame of records in the shape that `core.records` describes."""
        dialect = self._dialect
        if (dialect.mark + dialect.quote).isascii() and self._usual == self._width:
            regular = records.select(dialect.is_regular(_TEXT, self._width)).to_series()
        else:
            regular = pl.repeat(False, len(records), eager=True)
        if regular.all() and len(records):
            frame = self._parse(records)
        else:
            closed = pl.col("closed")
            cells = (
                pl.when(closed).then(dialect.split(_TEXT, self._width)).otherwise(_TEXT.str.split(dialect.delimiter))
            )
            odd = records.filter(~regular).with_columns(closed=dialect.is_closed(_TEXT))
            odd = odd.with_columns(cells=cells)
            parts = [self._into_columns(self._with_rest(odd) if self._takes_rest else odd)]
            if regular.any():
                parts.append(self._parse(records.filter(regular)))
            frame = pl.concat(parts).sort(LINE)
        return self._as_records(frame)

    def spread(self, records: pl.DataFrame) -> pl.DataFrame:
        """As `split`, for a format that has each record's `cells` as a list already."""
        return self._as_records(self._into_columns(records.with_columns(closed=True)))

    def _with_rest(self, records: pl.DataFrame) -> pl.DataFrame:
        """Gives the last column all that is left of a line with more cells, as it is written."""
        cells = _CELLS.list.head(self._width - 1).list.concat(self._dialect.after(_TEXT, self._width - 1))
        return records.with_columns(cells=pl.when(_CELLS.list.len() > self._width).then(cells).otherwise(_CELLS))

    def _as_records(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self._is_error_file:
            frame = self._undo_export(frame)
        cells = (pl.nth(frame.get_column_index(column)) for column in self._columns if column.startswith(ORIGINAL))
        return frame.select(LINE, pl.when(pl.col(FAULT).is_not_null()).then(_TEXT).alias(RAW), FAULT, *cells)

    def _parse(self, records: pl.DataFrame) -> pl.DataFrame:
        # A first line of our own keeps the parser from taking the data's first bytes for a BOM or an archive.
        first = self._dialect.delimiter.join("_" * self._width)
        data = pl.concat([pl.Series([first]), records[TEXT]]).str.join("\n").cast(pl.Binary).item()
        cells = pl.read_csv(
            data,
            has_header=False,
            separator=self._dialect.delimiter,
            quote_char=self._dialect.quote or None,
            schema=dict.fromkeys(self._columns, pl.String),
        )
        return records.with_columns(pl.lit(None, pl.String).alias(FAULT)).hstack(cells[1:].fill_null(""))

    def _nothing_beyond_header(self, cells: pl.Expr) -> pl.Expr:
        return cells.list.slice(self._width).list.join("").str.strip_chars() == ""

    def _into_columns(self, records: pl.DataFrame) -> pl.DataFrame:
        dialect, found = self._dialect, _CELLS.list.len()
        closed = pl.col("closed")
        is_padded = self._nothing_beyond_header(_CELLS)
        too_many = (found > self._width) & ~(((found == self._usual) | self._trims) & is_padded)
        # Where separators at the end are the sender's habit, they stand for no field.
        habit = _TEXT.str.ends_with(dialect.delimiter * (self._usual - self._width)) * (self._usual - self._width)
        too_few = (found - habit < self._least) & (not self._pad)
        counts: dict[str, Any] = {"expected": self._least, "unit": "fields", "actual": found - habit}
        _, faults = evaluate_first_match(
            records,
            [
                (_TEXT.str.contains("\0", literal=True), encode_messages(record_errors.NUL_CHARACTER)),
                (~closed, encode_messages(record_errors.UNCLOSED_QUOTE)),
                (
                    too_many & self._has_long_separator,
                    encode_messages(record_errors.LONG_DELIMITER, delimiter=dialect.delimiter * 2, **counts),
                ),
                (too_many & is_padded, encode_messages(record_errors.TRAILING_DELIMITER, **counts)),
                (too_many, encode_messages(record_errors.TOO_MANY_FIELDS, **counts)),
                (too_few, encode_messages(record_errors.TOO_FEW_FIELDS, **counts)),
            ],
        )

        def cell(index: int) -> pl.Expr:
            value = _CELLS.list.get(index, null_on_oob=True)
            return pl.when(pl.col(FAULT).is_null()).then(value.fill_null("")).otherwise(value)

        return (
            records.with_columns(faults.alias(FAULT))
            .with_columns(self._with_surplus_in_last_cell())
            .select(LINE, TEXT, FAULT, *(cell(index).alias(name) for index, name in enumerate(self._columns)))
        )

    def _with_surplus_in_last_cell(self) -> pl.Expr:
        """Joins the surplus cells of a malformed record into its last cell, so that people see all of its text."""
        last = self._width - 1
        joined = _CELLS.list.head(last).list.concat(_CELLS.list.slice(last).list.join(self._dialect.delimiter))
        has_surplus = pl.col(FAULT).is_not_null() & (_CELLS.list.len() > self._width)
        return pl.when(has_surplus).then(joined).otherwise(_CELLS).alias("cells")

    def _undo_export(self, frame: pl.DataFrame) -> pl.DataFrame:
        cells = pl.col(f"^{ORIGINAL}(?s:.*)$")
        marked = pl.any_horizontal(cells.str.contains(rf"^\s*{literal(MALFORMED_MARK)}"))
        still_marked = encode_messages(record_errors.STILL_MARKED, mark=MALFORMED_MARK)
        return frame.with_columns(
            cells.str.replace(f"^'({FORMULA})", "$1").replace(ABSENT_MARK, None),
            pl.col(FAULT).fill_null(pl.when(marked).then(still_marked)),
        )


def may_be_two_records(fault: pl.Expr) -> pl.Expr:
    """Tells by a malformed record's fault whether it is so long that the next record may have run into it."""
    expected_length = get_param(fault, "expected").cast(pl.Int64)
    actual_length = get_param(fault, "actual").cast(pl.Int64)
    return (actual_length > expected_length + 1).fill_null(False)
