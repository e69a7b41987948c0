"""Fails a file in which a later line gives another value for a pattern of `format.preamble`."""

import re
from typing import NamedTuple

import polars as pl

from loadbay.core.records import LINE, Layout, storable_text
from loadbay.errors import FileFailed
from loadbay.messages import text_errors
from loadbay.reading.text import TEXT
from loadbay.settings.dates import literal
from loadbay.settings.shape import groups_of

_TEXT = pl.col(TEXT)
_VALUES = pl.col("values")


class _Match(NamedTuple):
    line: int
    text: str
    values: list[str]


def _find_matches(lines: pl.DataFrame, pattern: str) -> pl.DataFrame:
    groups = _TEXT.str.extract_groups(pattern).struct
    values = pl.concat_list(groups.field(name).fill_null("").str.strip_chars() for name in groups_of(pattern))
    return lines.filter(_TEXT.str.contains(pattern)).with_columns(values=values)


def _is_title_like(title: _Match, pattern: str, delimiter: str) -> pl.Expr:
    """Tell a line that is like `title` from a row of data in which the pattern happens to match."""
    filled_cell_count = _TEXT.str.count_matches(rf"\w[^{literal(delimiter)}]*")
    text_before_match = _TEXT.str.replace(f"(?:{pattern})(?s:.*)", "").str.strip_chars(' "\ufeff')
    title_cell_count, title_prefix, matched_text = (
        pl.DataFrame({TEXT: [title.text]})
        .select(count=filled_cell_count, prefix=text_before_match, match=_TEXT.str.extract(pattern, 0))
        .row(0)
    )
    label = title_prefix + matched_text
    for value in title.values:
        label = label.replace(value, "", 1)
    is_as_short = filled_cell_count.le(title_cell_count)
    if re.search(r"\w", label):
        return is_as_short | text_before_match.eq(title_prefix)
    return is_as_short


class PreambleCheck:
    """Compares each match of a pattern with its first one. Pass it the lines in the file's order."""

    def __init__(self, patterns: list[str], layout: Layout) -> None:
        self._patterns = [pattern for pattern in patterns if groups_of(pattern)]
        self._layout = layout
        self._first_matches: dict[str, _Match] = {}

    def check_titles(self, texts: list[str], first_line: int = 1) -> None:
        """Check the lines above a header."""
        for pattern in self._patterns:
            titles = pl.Series(TEXT, [storable_text(text).rstrip("\r\n") for text in texts], pl.String)
            self._compare(_find_matches(titles.to_frame().with_row_index(LINE, first_line), pattern), pattern)

    def check_block(self, block: pl.DataFrame, is_skipped: pl.Expr, delimiter: str) -> None:
        """Check lines below the header: those that are skipped, and those that look like the first match."""
        for pattern in self._patterns:
            matches = _find_matches(block.select(LINE, TEXT), pattern)
            if pattern not in self._first_matches:
                self._compare(matches.filter(is_skipped).head(1), pattern)
            if len(matches) and pattern in self._first_matches:
                is_title_like = _is_title_like(self._first_matches[pattern], pattern, delimiter)
                self._compare(matches.filter(is_skipped | is_title_like), pattern)

    def _compare(self, matches: pl.DataFrame, pattern: str) -> None:
        if matches.is_empty():
            return
        matches = matches.select(LINE, TEXT, _VALUES)
        first_match = self._first_matches.setdefault(pattern, _Match(*matches.row(0)))
        conflicts = matches.filter(_VALUES.list.join("\0") != "\0".join(first_match.values))
        if conflicts.is_empty():
            return
        conflict = _Match(*conflicts.row(0))
        first_location = self._format_location(first_match.line)
        raise FileFailed(
            text_errors.PREAMBLE_CHANGED(
                location=self._format_location(conflict.line),
                value=", ".join(conflict.values)[:100],
                first_location=first_location[0].lower() + first_location[1:],
                first_value=", ".join(first_match.values)[:100],
                pattern=pattern,
            )
        )

    def _format_location(self, line: int) -> str:
        return self._layout.place_of(line).removesuffix(": ") or f"Line {line}"
