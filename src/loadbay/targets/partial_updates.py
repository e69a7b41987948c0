"""Splits a write that has several partial updates of one key, since one statement can upsert a key only once."""

from collections.abc import Iterator

import polars as pl

from loadbay.core.documents import LINES_FIELD
from loadbay.core.records import ABSENT
from loadbay.core.send import Send
from loadbay.settings import Feed


def find_rows_without_lines(send: Send) -> pl.Series:
    """Return for each document whether it leaves the lines unchanged, because a later row has replaced them."""
    return send.note(ABSENT).str.split(",").list.contains(LINES_FIELD).fill_null(False)


def split_repeated_keys(send: Send, feed: Feed) -> Iterator[Send]:
    """Yield parts of `send` in which no key repeats. Written in this order, each key's rows keep their order."""
    is_table_upsert = feed.upserts and feed.target is not None and feed.target.kind == "table"
    if not (is_table_upsert and send.note(ABSENT).count()):
        yield send
        return
    key_parts = []
    for name in feed.key:
        key_part = pl.col(name)
        if send.schema[name] == "decimal":  # 1.50 and 1.5 are one key
            key_part = key_part.str.replace(r"(\.[0-9]*?)0+$", "${1}").str.strip_suffix(".")
        key_parts.append(key_part)
    occurrences = send.entities.select(key_parts).select(pl.int_range(pl.len()).over(feed.key)).to_series()
    part_numbers = 2 * occurrences + find_rows_without_lines(send).cast(pl.Int64)
    for part_number in part_numbers.unique().sort():
        yield send.where(part_numbers == part_number)
