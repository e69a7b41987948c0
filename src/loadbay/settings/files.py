"""`[format]` and `[limits]`."""

import re
from typing import Annotated, Literal, Self

import polars as pl
import pydantic
from pydantic import NonNegativeInt, PositiveInt, StringConstraints, field_validator, model_validator

from loadbay.settings.base import Bytes, Number, OneOrMore, Regex, Seconds, Settings, usable_regex

Character = Annotated[str, StringConstraints(min_length=1, max_length=1)]
ROW_COUNT = "count"


_OF_DELIMITED = {"delimiter", "quote", "escape", "loose_quotes", "long_rows", "rest", "columns", "sheet"}
_OF_FIXED = {"width_in", "record_length"}
_OF_LINES = _OF_DELIMITED | _OF_FIXED | {"short_rows", "header", "skip_rows", "trailer", "preamble"}
_NOT_FOR = {
    "delimited": _OF_FIXED | {"records"},
    "fixed": _OF_DELIMITED | {"records"},
    "jsonl": _OF_DELIMITED | _OF_FIXED | {"short_rows", "header", "records"},
    "json": _OF_LINES,
    "xml": _OF_LINES,
    "parquet": _OF_LINES | {"records"},
    "call": _OF_LINES | {"records", "kind"},
}


class Format(Settings):
    kind: Literal["delimited", "fixed", "jsonl", "json", "xml", "parquet"] = "delimited"
    """The format of the files. `delimited` reads workbooks too, and `jsonl` has one JSON object on each line."""
    call: str | None = pydantic.Field(default=None, pattern=r"^[\w.]+:\w+$")
    """Instead of `kind`: a `module:function` that takes a binary stream, and yields a dict for each record."""
    records: str | None = pydantic.Field(default=None, min_length=1)
    """XML: the path of a record, such as `"Orders/Order"`. JSON: the member with the array, such as `"data.orders"`."""
    encoding: str = "utf-8"
    """The encoding of the files, by any of Python's codec names. It is never guessed."""
    delimiter: Annotated[str, StringConstraints(min_length=1, max_length=10)] | None = None
    """The separator, of one character or several. Default: whichever of `,` `;` tab and `|` gives the columns."""
    quote: Annotated[str, StringConstraints(max_length=1)] = '"'
    """The quote character, or `""` for files without quoting."""
    escape: Character | None = None
    """A character that makes the next one plain text, such as a backslash."""
    loose_quotes: bool = False
    """Accepts quotes that are not doubled. A quote then closes a field only before a separator or the line's end."""
    short_rows: Literal["error", "pad"] = "error"
    """`pad` accepts rows that leave out trailing empty fields."""
    long_rows: Literal["error", "trim"] = "error"
    """`trim` accepts rows that have empty fields beyond the header's last."""
    rest: bool = False
    """The last column takes the rest of the line, separators included."""

    width_in: Literal["characters", "bytes"] = "characters"
    """Fixed width: whether `at` and `record_length` count characters or bytes."""

    record_length: int | None = pydantic.Field(default=None, ge=1, le=1_000_000)
    """Fixed width: the length of each record. The file then needs no line ends."""

    header: bool = True
    """`false` for files without a header; set `columns` then. Fixed width has none unless this is set to `true`."""
    header_within: int = pydantic.Field(default=50, ge=1, le=10_000)
    """How many lines are searched for the header."""
    columns: list[str] = []
    """The names of a file's columns, in order, when it has no header."""
    nulls: OneOrMore[str] = []
    """Texts that mean an empty value, such as `NULL`."""
    skip_rows: Regex | None = None
    """A pattern for notes and totals. Lines that start with a match are skipped and counted."""
    preamble: OneOrMore[Regex] = []
    """Patterns for lines above the header. Each named group, as in `(?P<account>\\d+)`, becomes a column."""
    trailer: str | None = None
    """A pattern for the last line. A group `(?P<count>...)` holds the row count, `(?P<FIELD>...)` a sum."""
    sheet: str | None = None
    """The sheet of a workbook, or `*` for all visible ones that have the columns. Default: the first visible."""
    member: str | None = None
    """A glob that picks the one file to read from a zip of several, or from the attachments of a PDF."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except (LookupError, ValueError):
            raise ValueError(f'"{name}" is not an encoding. Try "utf-8", "cp1252" or "utf-16".') from None
        return name

    @field_validator("trailer")
    @classmethod
    def _valid_trailer(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a usable regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if stray := sorted(self.model_fields_set & _NOT_FOR[self.reader]):
            way = "`call`" if self.call else f'`kind = "{self.kind}"`'
            raise ValueError(f"`{stray[0]}` does not apply to {way}. Remove it.")
        if self.kind == "xml" and not self.records:
            raise ValueError('`kind = "xml"` needs `records`, the path of a record, such as "Orders/Order".')
        if self.kind == "delimited" and self.header == bool(self.columns):
            raise ValueError("`header = false` and `columns` go together.")
        if self.width_in == "bytes" and len("aa".encode(self.encoding)) - len("a".encode(self.encoding)) > 1:
            raise ValueError(f'`width_in = "bytes"` does not work with {self.encoding}. Count in characters.')
        if self.loose_quotes and (self.escape or not self.quote):
            raise ValueError("`loose_quotes` needs a `quote`, and no `escape`.")
        escape = "" if self.escape == self.quote else self.escape or ""
        marks = [*set(self.delimiter or ""), *self.quote, *escape, *"\r\n\0"]
        if len(set(marks)) < len(marks):
            raise ValueError("`delimiter`, `quote` and `escape` must differ, and cannot be a line end.")
        return self

    @property
    def reader(self) -> str:
        return "call" if self.call else self.kind

    @property
    def counts_records(self) -> bool:
        """Tells whether records have no lines of their own, so that a row's id has its record's number."""
        return self.reader in ("json", "xml", "parquet", "call")

    @property
    def nests(self) -> bool:
        """Tells whether a record can hold a document's lines."""
        return self.counts_records or self.kind == "jsonl"

    @property
    def has_header(self) -> bool:
        return self.header and (self.kind == "delimited" or "header" in self.model_fields_set)

    def match_trailer(self, line: str) -> dict[str, str] | None:
        """Gives what a trailer states, by the names of `trailer_groups`, or None if the line is no trailer."""
        try:
            pattern = usable_regex(f"^(?:{self.trailer})")
        except ValueError:  # only Python's engine can look around, but it can take for ever on a line that does not fit
            found = re.match(self.trailer or "", line)
            return found and {name: found[group] or "" for name, group in self.trailer_groups.items()}
        if not (text := pl.Series([line])).str.contains(pattern)[0]:
            return None
        return {name: text.str.extract(pattern, group)[0] or "" for name, group in self.trailer_groups.items()}

    @property
    def trailer_groups(self) -> dict[str, int]:
        """What the trailer states, and in which group. A lone group without a name is the row count."""
        pattern = re.compile(self.trailer or "")
        return dict(pattern.groupindex) or ({ROW_COUNT: 1} if pattern.groups == 1 else {})


class Limits(Settings):
    max_file_size: Bytes = pydantic.Field(default=20 * 1000**3, gt=0)
    """The largest size that a file may have once it is unpacked."""
    max_record_size: Bytes = pydantic.Field(default=1000**2, gt=0)
    """The largest size of one record, including any line breaks within its quotes."""
    max_columns: PositiveInt = 2000
    """The most columns that a file may have."""
    max_memory: Bytes | None = pydantic.Field(default=None, gt=0)
    """The most memory for a Parquet row group, and for reading a file after a crash. Default: 75% of all memory."""
    read_timeout: Seconds = pydantic.Field(default=1800, gt=0)
    """How long the reading of a file after a crash may go without progress."""
    max_errors: NonNegativeInt = 1_000_000
    """The most invalid rows that a file may have. With more, the whole file is `FAILED`."""
    max_error_percent: Number | None = pydantic.Field(default=None, ge=0, le=100)
    """The highest percentage of invalid rows that a file may have. With more, the whole file is `FAILED`."""
