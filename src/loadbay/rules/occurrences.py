"""`_occurrence`: it numbers the records of a file that agree in the key's other fields."""

from collections.abc import Callable, Mapping

import polars as pl

# Takes a frame of records and each record's key without `_occurrence`, and gives each record its number.
Numbering = Callable[[pl.DataFrame, pl.Series], pl.Series]


class Counting:
    """Numbers a file's records as they are read. It remembers 20 bytes for each distinct key."""

    _seen = pl.DataFrame(schema={"a": pl.UInt64, "b": pl.UInt64, "count": pl.UInt32})

    def __call__(self, records: pl.DataFrame, others: pl.Series) -> pl.Series:
        hashes = pl.DataFrame({"a": others.hash(1), "b": others.hash(2)})
        before = self._seen.filter(pl.col("a").is_in(hashes["a"].implode())).group_by("a", "b").sum()
        self._seen = pl.concat([self._seen, hashes.group_by("a", "b").len("count")])
        numbered = hashes.join(before, on=["a", "b"], how="left", maintain_order="left")
        return numbered.select(pl.int_range(1, pl.len() + 1).over("a", "b") + pl.col("count").fill_null(0)).to_series()


def renumbered(
    notes: list[str | None], others: pl.Series, highest: Callable[[list[str]], Mapping[str, int]]
) -> pl.Series:
    """Numbers corrected rows. Each keeps its number, unless its key's other fields have changed.

    Then it gets the number after the highest one among the rows that have its new values.
    """
    pairs = [(*(note or "").partition("|")[::2], new) for note, new in zip(notes, others, strict=True)]
    moved = [new for number, old, new in pairs if new is not None and not (number and old == new)]
    last, numbers = dict(highest(moved)) if moved else {}, []
    for number, old, new in pairs:
        if not (number and old == new):
            last[new] = last.get(new, 0) + 1
        numbers.append(int(number) if number and old == new else last[new])
    return pl.Series(numbers, dtype=pl.Int64)


def as_noted(notes: list[str | None]) -> Numbering:
    """Gives rows the numbers that they have, whatever their keys are now."""
    return lambda records, others: pl.Series([int((note or "1").partition("|")[0]) for note in notes], dtype=pl.Int64)
