"""`[lookups.NAME]`."""

from typing import Self

import pydantic
from pydantic import PositiveInt, model_validator

from loadbay.settings.base import Seconds, Settings


class Lookup(Settings):
    query: str | None = None
    """A SELECT whose first column has the values to look for. It is run so that it cannot write."""
    url: str | None = pydantic.Field(default=None, repr=False)
    """The database of `query`. Default: the target's."""
    file: str | None = None
    """Instead of `query`: a CSV file or a workbook with a header."""
    encoding: str = "utf-8"
    """The encoding of `file`."""
    refresh: Seconds = pydantic.Field(default=300, gt=0)
    """Under `--watch`: how long the look-up's rows are used before they are read again."""
    max_rows: PositiveInt = 5_000_000
    """The most rows that the look-up may have. With more, the feed's files wait."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.query) == bool(self.file) or (self.file and self.url):
            raise ValueError("set either `query`, perhaps with `url`, or `file`.")
        return self
