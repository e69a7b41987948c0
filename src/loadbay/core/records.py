"""The two shapes of a row: in a frame of records, in which rows travel between the parts, and on its own.

A frame of records has LINE, RAW and FAULT and one text column for each column of the file.
The rules add one column for each field, and KEY, PROBLEMS and VALID.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import IO, Any, Literal, NamedTuple, Self

import msgspec
import polars as pl

from loadbay.results import RowStatus

LINE = "line"
RAW = "raw"  # the text of a malformed record, else null
FAULT = "fault"  # why it is malformed
KEY = "key"  # null without a readable key
PROBLEMS = "problems"  # a JSON array, or null
VALID = "valid"
SUPERSEDED_BY = "superseded_by"
DELETES = "deletes"  # null, or why the row deletes its key: ASKED or MISSING
ASKED = "asked"  # its record says so
MISSING = "missing"  # a snapshot lacks the key, so the row has no record
VALUES_HASH = "values_hash"  # a hash of all that a target would get, if the feed compares rows with earlier ones
ORIGINAL = "original:"
VALUE = "value:"
# The rules add these notes beside the fields. In an entity's JSON they stand as `_absent`, `_local` and `_number`.
NOTE = "note:"
ABSENT = NOTE + "absent"  # the fields that the file says nothing about, joined by commas
LOCAL = NOTE + "local"  # the times that came without a zone; see `core.zones`
NUMBER = NOTE + "number"  # `_occurrence`, a bar, and the key's other fields
SENT_NOTES = [ABSENT, LOCAL]  # the notes that a target needs, beside DELETES

RAW_EDIT = "_raw"  # among a row's edits: the text that replaces a malformed record
MENDED = "_mended"  # among a malformed row's edits: it was corrected cell by cell, so its text no longer counts
ERASED = "erased:"  # starts the hash that stands for an erased key
ERROR_DETAIL = "Error_Detail"
ROW_ID = "Row_Id"  # in an error file: the row that a record shows
# Stands in the last column of an exported malformed record until a person removes it.
MALFORMED_MARK = "[malformed]"
UNCALCULATED = "#UNCALCULATED!"  # stands for a workbook's formula that has no result
SEVERAL = "#SEVERAL!"  # starts the cell of an XPath that has found more than one value
SHIFTED = "#MALFORMED!"  # starts a cell of a malformed record that belongs to a document of two tables
MERGED_NUMBER = "#MERGED!"  # starts a workbook's number that is merged over several rows
MAIN_TABLE = "main"  # a file's only table, or the heads of two
LINES_TABLE = "lines"
ABSENT_MARK = "[absent]"  # in an error file: the record had no such column
# Text that a spreadsheet would run. Leading apostrophes count, so that the guard can be undone exactly.
FORMULA = r"'*[=+\-@\t\r]"


Span = tuple[datetime | None, datetime | None]  # a period that includes its start, and not its end


def now() -> datetime:
    return datetime.now(UTC)


class RowId(NamedTuple):
    """A row's file and line. Ids sort in order of arrival."""

    file_id: int
    line: int

    def __str__(self) -> str:
        return f"{self.file_id}:{self.line}"

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split(":")))

    @staticmethod
    def is_one(text: str) -> bool:
        return bool(re.fullmatch(r"[0-9]+:[0-9]+", text))


START = RowId(0, 0)  # comes before every row
RANKS_IN_A_FILE = 2**32


def rank_of(file_id: int, line: int, deletes: str | None) -> int:
    """Gives a row's place in the one order of a key's rows: by their file's arrival, and then by their line.

    A snapshot's delete comes before the records of its file, so that a record which gains that key wins.
    """
    return file_id * RANKS_IN_A_FILE + (0 if deletes == MISSING else line)


def ranks(file_id: pl.Expr) -> pl.Expr:
    """As `rank_of`, for a frame with LINE and DELETES."""
    place = pl.when(pl.col(DELETES) == MISSING).then(0).otherwise(LINE)
    return (file_id.cast(pl.Int64) * RANKS_IN_A_FILE + place).alias("rank")


@dataclass(frozen=True)
class Layout:
    """What the header told about a file."""

    columns: list[str]  # unique; a column without a name of its own is column_N
    unnamed: list[str]
    delimiter: str
    is_error_file: bool = False
    kind: Literal["delimited", "workbook", "fixed", "jsonl", "xml"] | None = None  # None: the first release read it
    spans: dict[str, list[int]] = field(default_factory=dict)  # fixed width: each column's first and last character
    sheets: dict[str, int] = field(default_factory=dict)  # if several were read: the lines before each one's first
    line_columns: list[str] | None = None  # in a file of documents: those of `columns` that are not the head's
    has_record_types: bool = False
    width: int = 0  # fixed width: the length of most lines, if they go on beyond the fields
    id_column: str | None = None  # in an error file: the one of `columns` that has our ROW_ID
    given: dict[str, str] = field(default_factory=dict)  # those of `columns` that the name or the preamble gives
    record_name: str | None = None  # if records are counted, having no lines of their own: what one is called
    lines_start: int = 0  # if a document's lines are a second table: its lines count on from this one
    # These are recorded once the file is read. They are None for a file that format 3 or an earlier one staged.
    absent_columns: list[str] | None = None  # JSON and XML: those of `columns` that no record has
    unread_paths: list[str] | None = None  # JSON and XML: the members that no field reads
    unterminated_tables: list[str] | None = None  # the tables that end without a newline

    @property
    def head_columns(self) -> list[str]:
        return [name for name in self.columns if name not in (self.line_columns or ())]

    @property
    def nests(self) -> bool:
        """Tells whether a document's lines stand inside its record."""
        return self.kind in ("jsonl", "xml")

    @property
    def names_places(self) -> bool:
        return bool(self.sheets or self.record_name or self.lines_start)

    def place_of(self, line: int) -> str:
        """Names a record's place at the start of a message, where that is not simply a line of the file."""
        if 0 < self.lines_start < line:
            return f"{self.record_name or 'Line'} {line - self.lines_start} of the lines: "
        if self.record_name:
            return f"{self.record_name} {line}: "
        earlier = [(name, before) for name, before in self.sheets.items() if before < line]
        return f'Sheet "{earlier[-1][0]}" row {line - earlier[-1][1]}: ' if earlier else ""

    def shown(self, cells: Mapping[str, str | None]) -> dict[str, str]:
        """Leaves out the cells that a record lacks, and the empty cells of columns without a name."""
        if self.line_columns is not None:
            cells = {name: text for name, text in cells.items() if not re.match(r"(?:lines\.[0-9]+\.)?_", name)}
        return {k: v for k, v in cells.items() if v or (v is not None and k not in self.unnamed)}

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**from_json(text))


class StagedRow(NamedTuple):
    """One row as the stage keeps it. `original`, `edits`, `entity` and `problems` are JSON."""

    file_id: int
    line: int
    status: RowStatus
    key: str | None
    valid: bool  # it passed the rules and lacks no approval, whatever its key's holder or the target said
    original: str
    edits: str | None
    raw: str | None
    entity: str
    problems: str | None
    rules: str
    superseded_by: str | None
    was_open: bool  # it was open when a later file superseded it, so it still belongs in its file's error file
    send_id: str | None
    version: int  # counts its changes
    released: bool  # it was dismissed as if it had never come: it holds no key, and supersedes nothing
    may_be_in_target: bool  # it was in a send that was never answered, so the target may hold it
    waits_until: int | None  # a watching delivery leaves it until then, in seconds since 1970, so that undo is possible
    approval: str | None  # JSON: who has edited it, and whether a second person has approved that
    returned: str | None  # JSON: those of its `edits` that the partner made, in an error file from the source
    corrects: str | None  # of a record in a returned file: the id of the row that it names, or "" if it names none
    deletes: str | None
    values_hash: int | None
    approved_hash: str | None  # of the values that an approval covers; see `core.approval_hash`

    @property
    def id(self) -> RowId:
        return tuple.__new__(RowId, self[:2])  # a bulk change asks many times for each row, and RowId() is slow

    @property
    def is_missing(self) -> bool:
        """Tells whether it deletes a key that its snapshot lacks. Such a row has no cells."""
        return self.deletes == MISSING

    @property
    def rank(self) -> int:
        return rank_of(self.file_id, self.line, self.deletes)

    @property
    def is_correction(self) -> bool:
        """Tells whether it is a record of a returned error file. Such a record takes no key, and is never sent."""
        return self.corrects is not None

    @property
    def was_changed(self) -> bool:
        return self.version > 0


def cells_of(row: StagedRow) -> dict[str, str | None]:
    """Gives a row's cells with its edits."""
    return {**from_json(row.original), **from_json(row.edits or "{}")}


def values_of(entity: str) -> dict[str, Any]:
    """Gives an entity's fields, without the rules' notes."""
    return {name: value for name, value in from_json(entity).items() if not name.startswith("_")}


def note_of(entity: str, note: str) -> str | None:
    found: str | None = from_json(entity).get(note.replace(NOTE, "_"))
    return found


def prefixed(frame: pl.DataFrame, prefix: str) -> pl.DataFrame:
    """Takes the columns whose names have this prefix, and drops the prefix."""
    return pl.DataFrame([c.alias(c.name[len(prefix) :]) for c in frame if c.name.startswith(prefix)])


def sha256_of(stream: IO[bytes]) -> str:
    return str(hashlib.file_digest(stream, "sha256").hexdigest())  # type: ignore[call-overload]


def storable_text(text: str) -> str:
    """Removes NUL and replaces lone surrogates, which databases refuse."""
    return text.replace("\0", "").encode(errors="replace").decode()


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


from_json = msgspec.json.decode
