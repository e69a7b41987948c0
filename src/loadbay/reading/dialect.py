"""The grammar of a record, as regular expressions that Polars runs over whole blocks."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import polars as pl

from loadbay.settings import Format
from loadbay.settings.dates import literal
from loadbay.settings.fields import INVISIBLE

LINE_END = r"(?:\r\n|\n|\r)"
ONE_LINE = rf"[^\r\n]*{LINE_END}"
_WIDEST_PATTERN = 100  # a pattern that counts more fields outgrows the regex engine's fast mode
_NO_CHARACTER = "\uffff"  # Unicode keeps it for a program's own use


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    quote: str = '"'
    escape: str = ""
    has_bare_quotes: bool = False  # quotes inside a field are not doubled
    width: int = 0  # under `format.rest`, the number of columns. Quotes in the rest of the line are plain text

    @classmethod
    def declared(cls, format: Format, delimiter: str) -> Self:
        escape = (format.escape or "").replace(format.quote or "\0", "")
        return cls(delimiter, format.quote, escape, format.loose_quotes)

    @property
    def mark(self) -> str:
        """The one character that the patterns take for the separator."""
        return _NO_CHARACTER if self.delimiter[1:] else self.delimiter

    def marked(self, text: pl.Expr) -> pl.Expr:
        return text.str.replace_all(self.delimiter, self.mark, literal=True) if self.delimiter[1:] else text

    def unmarked(self, text: pl.Expr) -> pl.Expr:
        return text.str.replace_all(self.mark, self.delimiter, literal=True) if self.delimiter[1:] else text

    def _plain(self, *marks: str, line_ends: bool) -> str:
        excluded = literal("".join(marks) + self.escape + ("" if line_ends else "\r\n"))
        escaped = rf"|{literal(self.escape)}(?:\r\n|[^\r])" if self.escape else ""
        return f"(?:[^{excluded}]{escaped})"

    @cached_property
    def _padding(self) -> str:
        return " \t".replace(self.mark, "")

    @cached_property
    def _unquoted(self) -> str:
        """The pattern of a field without quotes around it. Any character but its first may be a quote."""
        first = self._plain(self.mark, self.quote, line_ends=False)
        return f"{first}{self._plain(self.mark, line_ends=False)}*"

    def _opened(self, *, line_ends: bool) -> str:
        quote = literal(self.quote)
        return f"{quote}(?:{self._plain(self.quote, line_ends=line_ends)}|{quote}{quote})*"

    @cached_property
    def _quoted(self) -> str:
        """The pattern of a quoted field. Spaces or = may precede it, but then it cannot hold a line break."""
        space = f"[{literal(self._padding)}]*"
        start = f"(?:{self._opened(line_ends=True)}|{space}=?{self._opened(line_ends=False)})"
        return f"{start}{literal(self.quote)}{space}"

    @cached_property
    def _field(self) -> str:
        return f"(?:{self._quoted + '|' if self.quote else ''}{self._unquoted}|)"

    @cached_property
    def record(self) -> str:
        rest = rf"|(?:{self._field}{literal(self.mark)}){{{self.width}}}[^\r\n]*" if self.width else ""
        return f"(?:{self._before_last}{self._field}{rest})"

    @cached_property
    def _before_last(self) -> str:
        return f"(?:{self._field}{literal(self.mark)})" + (f"{{0,{self.width - 1}}}" if self.width else "*")

    @cached_property
    def unfinished(self) -> str:
        """A record that is still inside a field where the text ends."""
        opened = f"{self._opened(line_ends=True)}|" if self.quote else ""
        return rf"{self._before_last}(?:{opened}{self._unquoted})\z"

    @cached_property
    def blank(self) -> str:
        quote, space = literal(self.quote), rf"[\s\x1a{INVISIBLE}]*"  # \x1a ends a DOS file
        empty = f"(?:{quote}{space}{quote}|{space})"
        return f"^{empty}(?:{literal(self.delimiter)}{empty})*$"

    def is_regular(self, text: pl.Expr, width: int) -> pl.Expr:
        """Finds the records that every CSV reader agrees on: this many fields, and quotes only around them."""
        quote, odd = literal(self.quote), r"\x00" + literal(self.escape)
        bare = rf"[^{literal(self.mark)}{quote}{odd}\r\n]*"
        doubled = "" if self.has_bare_quotes else f"|{quote}{quote}"
        field = f"(?:{quote}(?:[^{quote}{odd}]{doubled})*{quote}|{bare})" if quote else bare
        text, mark = self.marked(text), literal(self.mark)
        if width <= _WIDEST_PATTERN:
            return text.str.contains(f"^{field}(?:{mark}{field}){{{width - 1}}}$")
        unquoted = text.str.replace_all(f"{quote}[^{quote}]*{quote}", "") if quote else text
        has_width = unquoted.str.count_matches(self.mark, literal=True) == width - 1
        return text.str.contains(f"^{field}(?:{mark}{field})*$") & has_width

    def is_closed(self, text: pl.Expr) -> pl.Expr:
        """Finds the records in which each quote that opens a field is closed."""
        if self.has_bare_quotes:
            return self._loosely(text, None).is_not_null()
        return self.marked(text).str.contains(f"^{self.record}$")

    def _loosely(self, text: pl.Expr, width: int | None) -> pl.Expr:
        """Splits a record under `loose_quotes`, where a quote closes a field only before a separator.

        If that does not give `width` fields, a text such as `"a" b` is taken as one field.
        """
        q, mark, space = literal(self.quote), literal(self.mark), f"[{literal(self._padding)}]*"
        quoted, bare = f"{space}=?{q}.*?{q}{space}{mark}", f"[^{q}{mark}][^{mark}]*{mark}|{mark}"
        whole = self.marked(text) + self.mark
        ways = (
            whole.str.extract_all(f"{quoted}|{bare}"),
            whole.str.extract_all(f"{q}[^{q}]*{q}[^{q}{mark}]*{mark}|{quoted}|{bare}"),
        )
        first, second = (pl.when(way.list.join("") == whole).then(way) for way in ways)
        return pl.coalesce(pl.when(first.list.len() == (width or 0)).then(first), second, first)

    def split(self, text: pl.Expr, width: int | None = None) -> pl.Expr:
        """Gives the cells of closed records of any width. The formula ="..." stays whole, for the rules to take off."""
        cell, quote = pl.element().str.strip_suffix(self.mark), literal(self.quote)
        inner = cell.str.strip_chars(self._padding).str.strip_prefix(self.quote).str.strip_suffix(self.quote)
        bare = cell
        if self.escape:
            # Before any other character an escape is itself, as in C:\temp or \N.
            marks = literal(self.mark + self.quote + self.escape + "\r\n")
            escaped = f"{literal(self.escape)}([{marks}])"
            doubled = f"|{quote}({quote})" if self.quote else ""
            inner, bare = inner.str.replace_all(escaped + doubled, "$1$2"), cell.str.replace_all(escaped, "$1")
        elif not self.has_bare_quotes:
            inner = inner.str.replace_all(self.quote * 2, self.quote, literal=True)
        if self.has_bare_quotes:
            pieces, is_quoted = self._loosely(text, width), cell.str.contains(rf"^\s*{quote}.*{quote}\s*$")
        else:
            pieces = (self.marked(text) + self.mark).str.extract_all(self._field + literal(self.mark))
            is_quoted = cell.str.contains(f"^{self._quoted}$") & ~cell.str.contains(r"^\s*=")
        return pieces.list.eval(self.unmarked(pl.when(is_quoted).then(inner).otherwise(bare) if self.quote else bare))

    def after(self, text: pl.Expr, fields: int) -> pl.Expr:
        """Gives what follows so many fields."""
        return self.unmarked(self.marked(text).str.replace(f"^(?:{self._field}{literal(self.mark)}){{{fields}}}", ""))

    def first_record(self, lines: Iterable[str]) -> tuple[list[str], int]:
        """The cells of the record that starts at the first line, and how many lines it takes."""
        lines = iter(lines)
        if not (first := next(lines, "")).strip():
            return [], 1
        is_odd = self.has_bare_quotes or re.search(r"[ \t=]{0}|{0}[ \t]".format(re.escape(self.quote)), first)
        if self.quote and self.quote in first and is_odd:
            text = pl.lit(first.rstrip("\r\n"))
            if (cells := pl.select(pl.when(self.is_closed(text)).then(self.split(text))).item()) is not None:
                return cells.to_list(), 1
        reader = csv.reader(
            (line.replace(self.delimiter, self.mark) for line in chain([first], lines)),
            delimiter=self.mark,
            quotechar=self.quote or None,
            escapechar=self.escape or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            strict=True,
        )
        try:
            return [cell.replace(self.mark, self.delimiter) for cell in next(reader, [])], reader.line_num
        except csv.Error:
            return [], 1


def comma_separated(cells: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().removesuffix("\r\n")
