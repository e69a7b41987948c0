"""A look-up's rows, and what a field finds in them."""

import difflib
from collections.abc import Callable
from functools import cached_property

import polars as pl

from loadbay.errors import SetupError, suggest
from loadbay.rules import values
from loadbay.rules.numbers import without_trailing_zeros
from loadbay.settings import Field, fold
from loadbay.settings.dates import literal

_MOST_COMPARED = 500


def _comparable(values: pl.Series, field: Field) -> pl.Series:
    if field.type != "decimal":
        return values
    return values.to_frame("_").select(without_trailing_zeros(pl.col("_"))).to_series()


class LookupTable:
    """The rows of one look-up. All cells are text in the standard spelling, or null."""

    def __init__(
        self,
        name: str,
        columns: list[str],
        cells: list[pl.Series],
        *,
        has_numbers: bool = False,
        typed: list[pl.Series] | None = None,
    ) -> None:
        """With `has_numbers`, the first column was numbers in its database, so 007 finds 7.

        `typed` has the cells for fields that are no text, if those differ.
        """
        self._name, self._columns, self._has_numbers = name, columns, has_numbers
        self._cells = [texts.str.strip_chars().replace("", None) for texts in cells]
        self._values = typed or self._cells
        self._typed: dict[str, pl.Series] = {}

    def __len__(self) -> int:
        return len(self._cells[0])

    @cached_property
    def digest(self) -> str:
        """A hash that changes when the look-up's rows do, but not when only their order does.

        It may change with Polars' release too. The rows that missed the look-up are then checked once more.
        """
        frame = pl.DataFrame({str(at): texts for at, texts in enumerate(self._cells)})
        return f"{(frame.hash_rows() // 2**24).sum()}{fold(''.join(self._columns))}"

    def column(self, name: str, *, is_text: bool = True) -> pl.Series:
        if fold(name) not in (folded := list(map(fold, self._columns))):
            raise SetupError(f'The look-up {self._name} has no column "{name}". {suggest(name, self._columns)}')
        return (self._cells if is_text else self._values)[folded.index(fold(name))]

    def lacks(self, found: pl.Series, field: Field) -> pl.Series:
        """Tells for each of a field's values whether the first column lacks it."""
        if field.type not in self._typed:
            first = self.column(self._columns[0], is_text=field.type == "string")
            self._typed[field.type] = _comparable(values.read(first, Field(type=field.type))["value"], field)
        own, listed = _comparable(found, field), self._typed[field.type]
        # The smaller side is hashed, which is the batch.
        return ~own.is_in(listed.filter(listed.is_in(own.implode())).implode())

    def translate(self, texts: pl.Series, column: str, field: Field) -> pl.DataFrame:
        """Gives each text's `answer`, and the `count` of its different answers."""
        keys, listed = texts, self._cells[0]
        if self._has_numbers:
            keys, listed = (
                _comparable(values.read(some, number := Field(type="decimal"))["value"], number)
                for some in (keys, listed)
            )
        pairs = pl.DataFrame({"key": listed, "answer": self.column(column, is_text=field.type == "string")}).filter(
            pl.col("key").is_in(keys.implode())
        )
        answers = pairs.group_by("key").agg(pl.first("answer"), count=pl.col("answer").n_unique())
        found = keys.to_frame("key").join(answers, on="key", how="left", maintain_order="left")
        return found.with_columns(pl.col("count").fill_null(0))

    def nearest(self, text: str) -> list[str]:
        """Gives up to three listed values that resemble this one."""
        text, listed = text.strip().lower()[:100], self._cells[0].drop_nulls().to_frame("value")
        pairs = "|".join(literal(text[at : at + 2]) for at in range(max(1, len(text) - 1)))
        likeness = pl.col("value").str.count_matches(f"(?i){pairs}").cast(pl.Int64) * 2
        distance = (pl.col("value").str.len_chars().cast(pl.Int64) - len(text)).abs()
        likely = {value.lower(): value for value in listed.top_k(_MOST_COMPARED, by=likeness - distance)["value"]}
        return [likely[value] for value in difflib.get_close_matches(text, likely, 3, 0.5)]


Tables = Callable[[str], LookupTable]  # by a look-up's name
