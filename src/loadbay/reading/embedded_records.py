"""Finds a quoted cell whose lines are themselves records, as when `"Big` and a later `24"` enclose several rows.

Such a record is valid CSV, and a line of an address can have as many delimiters as a record. So the lines must also
resemble each other, column by column.
"""

from collections.abc import Callable

import polars as pl

from loadbay.core.records import LINE
from loadbay.reading.dialect import LINE_END, Dialect
from loadbay.reading.text import TEXT
from loadbay.settings.dates import literal

_MIN_SIMILARITY = 0.6
_TEXT = pl.col(TEXT)
_CELLS = pl.col("cells")
_IS_FIRST = pl.col("is_first")
_IS_WHOLE = pl.col("is_whole")


def find_embedded_records(
    records: pl.DataFrame,
    dialect: Dialect,
    may_be_whole: Callable[[pl.Expr], pl.Expr],
    has_record_type: pl.Expr | None,
) -> int | None:
    """Return the LINE of the first of `records` that seems to contain others.

    `may_be_whole` tests a list of cells. In a file of record types, `has_record_type` tests a line's TEXT.
    """
    lines = _split_lines(records.filter(_TEXT.str.contains("[\r\n]")), dialect)
    has_delimiter = _CELLS.list.len() > 1
    # Under `short_rows = "pad"` any text is a whole record. It counts only where no record has a delimiter.
    is_single_column = not records[TEXT].head(100).str.contains(dialect.delimiter, literal=True).any()
    lines = lines.with_columns(is_whole=may_be_whole(_CELLS) & (has_delimiter | is_single_column))
    lines = lines.filter((_IS_WHOLE & ~_IS_FIRST).any().over(LINE))
    if lines.is_empty():
        return None
    if has_record_type is None:
        lines = lines.with_columns(is_similar=_compare_with_first_line(lines, dialect.quote) | is_single_column)
    else:
        lines = lines.with_columns(is_similar=has_record_type)
    embedded_count = (~_IS_FIRST & _IS_WHOLE & pl.col("is_similar")).sum()
    is_majority = 2 * embedded_count >= pl.len() - 1
    is_suspect = is_majority & (_IS_WHOLE.first() | (embedded_count > 1))
    suspects = lines.group_by(LINE, maintain_order=True).agg(is_suspect=is_suspect).filter("is_suspect")
    return suspects[LINE][0] if len(suspects) else None


def _split_lines(records: pl.DataFrame, dialect: Dialect) -> pl.DataFrame:
    """Return the lines of `records` with the cells that each would have if its unpaired quote were plain text."""
    lines = records.with_columns(_TEXT.str.replace_all(LINE_END, "\n").str.split("\n")).explode(TEXT)
    lines = lines.with_columns(is_first=pl.col(LINE).is_first_distinct())
    lines = lines.filter(_IS_FIRST | ~_TEXT.str.contains(dialect.blank))
    text = dialect.marked(_TEXT)
    if dialect.quote:
        quote = literal(dialect.quote)
        delimiter = literal(dialect.mark)
        cell_with_delimiter = f"(^|{delimiter}){quote}[^{quote}]*{delimiter}[^{quote}]*{quote}"
        text = text.str.replace_all(cell_with_delimiter, "${1}text")
    return lines.with_columns(cells=text.str.split(dialect.mark))


def _compare_with_first_line(lines: pl.DataFrame, quote: str) -> pl.Series:
    """Tell for each line whether most of its cells are of the same class as those in its record's first line."""
    cells = lines.with_row_index().select("index", LINE, _IS_FIRST, _CELLS, column=pl.int_ranges(_CELLS.list.len()))
    cells = cells.explode("cells", "column").filter(_CELLS.str.strip_chars(f" {quote}") != "")
    if quote:  # a cell with an unpaired quote is free text, which has no class
        cells = cells.filter(~_IS_FIRST | (_CELLS.str.count_matches(quote, literal=True) % 2 == 0))
    is_first_column = pl.col("column") == 0
    cell_class = pl.struct(
        has_letter=_CELLS.str.contains(r"\pL"),
        # Prose has a space after each comma. The records of a file have one in a column always or never.
        is_padded=_CELLS.str.starts_with(" "),
        # The first column is mostly a code, whose form varies less than that of a text.
        has_digit=is_first_column & _CELLS.str.contains(r"\d"),
        has_space=is_first_column & _CELLS.str.contains(r"\S \S"),
    )
    cells = cells.with_columns(cell_class=cell_class)
    pairs = cells.join(cells.filter(_IS_FIRST), on=[LINE, "column"], suffix="_expected")
    pairs = pairs.with_columns(is_equal=pl.col("cell_class") == pl.col("cell_class_expected"))
    similar_lines = pairs.group_by("index").agg(pl.mean("is_equal")).filter(pl.col("is_equal") > _MIN_SIMILARITY)
    return lines.with_row_index()["index"].is_in(similar_lines["index"].implode())
