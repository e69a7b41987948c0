"""Earlier releases read the float 4711.0 as the key "4711.0". That key must still count as a duplicate of "4711"."""

import polars as pl

from loadbay.core.records import ORIGINAL
from loadbay.reading import Reader
from loadbay.settings import Feed, fold


def get_earlier_spellings(feed: Feed, reader: Reader, batch: pl.DataFrame) -> dict[str, dict[str, str]]:
    """Return, for each key column of `batch` that had whole floats, the earlier spelling of each of its cells."""
    spellings = {}
    if reader.float_paths:
        for field_name, column in feed.columns_of(reader.layout.head_columns).items():
            if field_name in feed.key_inputs and fold(column) in reader.float_paths:
                cells = batch[ORIGINAL + column]
                integers = cells.filter(cells.str.contains(r"^-?\d+$"))
                spellings[column] = dict(zip(integers, integers + ".0", strict=True))
    return spellings
