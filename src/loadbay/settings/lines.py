"""`[lines]`."""

from typing import Self

import pydantic
from pydantic import NonNegativeInt, PositiveInt, model_validator

from loadbay.settings.base import OneOrMore, Regex, Settings
from loadbay.settings.fields import Check, Field


class Lines(Settings):
    key: OneOrMore[str] = []
    """The fields that identify a line. No two lines of a document may have the same values in them."""
    min: NonNegativeInt = 1
    """The fewest lines that a document may have."""
    max: PositiveInt = 10_000
    """The most lines that a document may have."""
    name: str = pydantic.Field(default="lines", min_length=1)
    """The name of the list of lines in what an API, a function or a PostgreSQL procedure receives."""
    head_record: Regex | None = None
    """Record types: a pattern for the start of a head's record, such as `"H;"`."""
    line_record: Regex | None = None
    """Record types: a pattern for the start of a line's record."""
    columns: list[str] = []
    """Without a header: the names of all cells of a line's record. `format.columns` names those of a head's."""
    from_: str | None = pydantic.Field(default=None, alias="from")
    """JSON and Parquet: the array that holds the lines, by default `lines`. XML: their path from the record."""
    pattern: str | None = None
    """The lines are a second file, whose name matches this glob. Files pair by what `*` matches."""
    member: str | None = None
    """The lines are a second file in the zip, whose name matches this glob."""
    sheet: str | None = None
    """The lines are this sheet of the workbook."""
    fields: dict[str, Field] = pydantic.Field(min_length=1)
    """The fields of a line, with all settings of `[fields.NAME]`. Expressions also see the head and `_position`."""
    checks: list[Check] = []
    """The checks that each line must pass, with all settings of `[[checks]]`."""

    @property
    def stand_apart(self) -> bool:
        """Tells whether the lines are a second table, which is joined on the key."""
        return bool(self.pattern or self.member or self.sheet)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.head_record is None) != (self.line_record is None):
            raise ValueError("`head_record` and `line_record` go together.")
        if sum(map(bool, [self.head_record, self.from_, self.pattern, self.member, self.sheet])) > 1:
            raise ValueError("set only one of `head_record`, `from`, `pattern`, `member` and `sheet`.")
        if self.columns and not (self.head_record or self.stand_apart):
            raise ValueError("`columns` needs record types, or a second table.")
        if self.min > self.max:
            raise ValueError("`min` cannot be above `max`.")
        return self
