"""The quick way of sorting by keys gives just the plain order."""

import random

import polars as pl
import pytest

from loadbay.core.sorting import sorted_by


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("start", ["", "INV-2026-", "é"])
@pytest.mark.parametrize("by", [["text"], ["text", "^number.*$"], ["^number.*$", "text"]])
def test_rows_come_in_the_order_of_their_bytes_and_equal_ones_as_they_stood(seed, start, by):
    chance, names = random.Random(seed), ["text", "^number.*$", "position"]
    letters = chance.choice(["ab", "éè€", "\0\1z😀"])
    rows = [
        (start + "".join(chance.choices(letters, k=chance.randrange(14))), chance.randrange(3), position)
        for position in range(6000)
    ]
    frame = pl.concat([pl.DataFrame(some, names, orient="row") for some in (rows[:100], rows[100:])], rechunk=False)
    assert sorted_by(frame, by).rows() == sorted(rows, key=lambda row: [row[names.index(name)] for name in by])


@pytest.mark.parametrize("texts", [[None, None], ["b", None], ["same", "same"]])
def test_no_row_is_lost_over_missing_or_equal_keys(texts):
    frame = pl.DataFrame({"text": texts * 3000, "number": range(6000, 0, -1)}, {"text": pl.String, "number": pl.Int64})
    assert sorted_by(frame, ["text", "number"]).equals(frame.sort("text", "number"))
