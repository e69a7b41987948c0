"""What delivery hands to a target, and what it gets back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import polars as pl

from loadbay.core.records import DELETES
from loadbay.core.schema import Schema
from loadbay.core.secrets import mask

_NO_NOTE = pl.Series([None], dtype=pl.String)
WHOLE = "whole"  # the manner of a send that has all READY rows of a file


class Receipt(NamedTuple):
    """The record of a send, made before it is written. A database target stores the first eight fields as well."""

    id: str
    feed: str
    stream: str  # tells this feed's receipts from those of other stages
    number: int  # counts up within the feed, so a higher one in the target shows a restored stage
    file_id: int
    first_line: int
    last_line: int
    rows: int
    manner: str | None  # a repeat must be written in the same manner as the first try; see `Target.manner`
    batch_id: int | None = None  # None if it has only loose rows
    attempts: int = 0
    in_doubt: bool = False  # an earlier attempt may have had its effect

    @property
    def is_whole(self) -> bool:
        """Tells whether the send has all rows of a file, of which the target must get all or none."""
        return self.manner == WHOLE


@dataclass(frozen=True)
class Send:
    """The rows of one write to a target, or some of them. A send is repeated unchanged until it is answered."""

    receipt: Receipt
    lines: pl.Series
    entities: pl.DataFrame
    schema: Schema
    notes: pl.DataFrame = field(default_factory=pl.DataFrame)  # DELETES, and those of SENT_NOTES that any row has
    # By the line of a delete: other digits of the key's decimal fields, under which the target may hold the key.
    key_aliases: dict[int, list[dict[str, str]]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, lines=self.lines[rows], entities=self.entities[rows], notes=self.notes[rows])

    @property
    def deletes(self) -> pl.Series:
        """Tells for each row whether it deletes its key."""
        return self.note(DELETES).is_not_null()

    def where(self, wanted: pl.Series) -> Self:
        lines, entities, notes = self.lines.filter(wanted), self.entities.filter(wanted), self.notes.filter(wanted)
        return replace(self, lines=lines, entities=entities, notes=notes)

    def of_keys(self, key: list[str]) -> Self:
        """Gives the rows that delete, with only the key's fields. A row is repeated for each of its `key_aliases`."""
        own = self.where(self.deletes)
        own = replace(own, entities=own.entities[key], schema=Schema({name: self.schema[name] for name in key}))
        return own._append_aliases() if self.key_aliases else own

    def _append_aliases(self) -> Self:
        aliases = [(index, alias) for index, line in enumerate(self.lines) for alias in self.key_aliases.get(line, ())]
        if not aliases:
            return self
        indexes = [index for index, _ in aliases]
        alias_keys = self.entities[indexes].with_columns(pl.DataFrame([alias for _, alias in aliases]))
        return replace(
            self,
            lines=pl.concat([self.lines, self.lines.gather(indexes)]),
            entities=pl.concat([self.entities, alias_keys]),
            notes=pl.concat([self.notes, self.notes[indexes]]),
            key_aliases={},
        )

    def note(self, name: str) -> pl.Series:
        return self.notes[name] if name in self.notes else _NO_NOTE.new_from_index(0, len(self))

    def outcome(self, refusals: dict[int, str], answers: dict[int, Any], warning: str | None = None) -> "Outcome":
        """Makes an Outcome from refusals and answers that are given by each row's position in the send."""
        lines = self.lines.to_list()
        said = {lines[at]: value for at, value in answers.items() if value is not None and at not in refusals}
        return Outcome({lines[at]: words for at, words in refusals.items()}, warning, said)


@dataclass(frozen=True)
class Shipment:
    """Sends that share one transaction of the target: one batch, several small files, or a whole file.

    `parts` gives their rows in order, and can be called again. A whole file's are read one batch at a time.
    """

    receipts: list[Receipt]
    schema: Schema
    parts: Callable[[], Iterable[Send]]

    @classmethod
    def of(cls, *sends: Send) -> Self:
        return cls([send.receipt for send in sends], sends[0].schema, lambda: sends)

    @property
    def rows(self) -> int:
        return sum(receipt.rows for receipt in self.receipts)

    @property
    def is_whole(self) -> bool:
        return self.receipts[0].is_whole

    @property
    def in_doubt(self) -> bool:
        return self.receipts[0].in_doubt


@dataclass
class Outcome:
    """A target's answer for some rows, by their lines. It has accepted every row that is not in `refusals`."""

    refusals: dict[int, str] = field(default_factory=dict)  # in the target's words
    warning: str | None = None
    answers: dict[int, Any] = field(default_factory=dict)  # what is kept of its answer for each accepted row
    refused_last: int = 0  # so many rows at the end were refused in succession
    has_deleted: bool = False  # the target has confirmed a delete, which shows that the address for deletes is right
    http_status: int | None = None  # quoted in `refusals`; rows are grouped by it, unlike by the values quoted there

    def __post_init__(self) -> None:
        """Mask secrets in `refusals`. Every refusal of every target reaches the stage through an Outcome."""
        self.refusals = {line: mask(message) for line, message in self.refusals.items()}

    def add(self, later: "Outcome", lines: pl.Series) -> None:
        """Adds the outcome of the rows that came next, which are on these lines."""
        self.refusals |= later.refusals
        self.answers |= later.answers
        self.warning, self.has_deleted = self.warning or later.warning, self.has_deleted or later.has_deleted
        count = 0
        while count < len(later.refusals) and lines[-1 - count] in later.refusals:
            count += 1
        self.refused_last = self.refused_last + count if count == len(lines) else count
