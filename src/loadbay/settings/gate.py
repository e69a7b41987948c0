"""`[gate]` and `[snapshot]`."""

import pydantic
from pydantic import NonNegativeInt

from loadbay.settings.base import Number, OneOrMore, Settings


class FileCheck(Settings):
    name: str
    """The name by which messages refer to this check."""
    expect: str
    """A SQL expression that aggregates the file's rows, such as `"sum(amount) = max(stated_total)"`."""
    per: OneOrMore[str] = []
    """The fields by which the rows are grouped. Each group must then pass the check."""
    message: str | None = None
    """The message for a file that fails the check."""

    @property
    def text(self) -> str:
        return (self.message or f"The check {self.name} failed").rstrip(".")


class SimilarRows(Settings):
    name: str
    """The name by which a feed overrides this entry of its base."""
    fields: OneOrMore[str]
    """A row with a new key resembles an earlier row that agrees in these fields. An empty list disables the entry."""
    across: OneOrMore[str] = []
    """Compares only rows that differ in these fields, such as a statement's id, also within one file.

    Without it, a row is compared with those rows of earlier files that its own file does not repeat.
    """
    balances: list[str] = pydantic.Field(default=[], min_length=2, max_length=2)
    """With `across`: the fields of the opening and the closing balance. They exempt a row whose statement continues.

    A statement continues if an earlier one closed with its opening balance, and no other one opened with it.
    """
    per: OneOrMore[str] = []
    """With `balances`: the fields that identify an account."""


class GateSettings(Settings):
    complete: bool = False
    """A file waits while any of its rows is open. Once none is, it is delivered without an approval."""
    approve: bool = False
    """Every file waits until a person approves it."""
    min_rows: NonNegativeInt = 0
    """A file with fewer rows than this waits until a person approves it."""
    max_shrink_percent: Number | None = pydantic.Field(default=None, ge=0, le=100)
    """A file waits for approval if its row count is more than this percentage below that of the last that passed."""
    same_columns: bool = False
    """A file waits for a person if its columns differ from those of the last one that passed."""
    checks: list[FileCheck] = []
    similar_rows: list[SimilarRows] = []


class Snapshot(Settings):
    max_missing_percent: Number = pydantic.Field(default=10, ge=0, le=100)
    """A file waits for a person if it lacks all keys, or more than this share of them and more than five."""
    within: OneOrMore[str] = []
    """Some of the key's fields, such as a branch. A file then deletes keys only in the branches that it has.

    `max_missing_percent` applies to each branch separately, and to all of a file's branches together.
    """
