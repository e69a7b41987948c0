"""What a SQLite stage and a SQLite target share: inserting many rows."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

_MOST_VALUES = 2000


def insert_frame(
    connection: sqlite3.Connection, statement: Callable[[str], str], frame: pl.DataFrame, first: Sequence[Any] = ()
) -> int:
    """Inserts many rows with each statement, which is twice as quick as `executemany`, and returns their number.

    `statement` builds the SQL around a VALUES clause. `first` has the values of any parameters before that clause.
    """
    one, size, written = f"({','.join('?' * frame.width)})", max(1, _MOST_VALUES // frame.width), 0
    for part in frame.iter_slices(20 * size):
        values: list[Any] = [None] * (len(part) * frame.width)
        for at, column in enumerate(part):
            values[at :: frame.width] = column.to_list()
        for start in range(0, len(values), size * frame.width):
            some = values[start : start + size * frame.width]
            rows = ",".join([one] * (len(some) // frame.width))
            written += connection.execute(statement(f"VALUES {rows}"), [*first, *some]).rowcount
    return written
