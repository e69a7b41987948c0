"""The base of each group of queries.

A statement that every file needs is a constant of its module, because building it takes longer than running it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import RowId, Span
from loadbay.stage.backends import Backend


def frame_of(rows: Sequence[Sequence[Any]], schema: Mapping[str, Any]) -> pl.DataFrame:
    """Polars takes columns several times as fast as rows."""
    return pl.DataFrame(dict(zip(schema, zip(*rows, strict=True), strict=False)), schema)


@dataclass(eq=False)
class Queries:
    """A group of queries on one connection. A subclass declares the other groups that it uses as further fields."""

    _backend: Backend
    _db: sa.Connection

    def _frame(self, query: sa.Select[*tuple[Any, ...]], schema: Mapping[str, Any]) -> pl.DataFrame:
        return frame_of(self._db.execute(query).all(), schema)

    def _by_id(self, table: sa.Table, ids: Iterable[RowId]) -> list[sa.ColumnElement[bool]]:
        """Gives one condition for each file among these ids."""
        lines = defaultdict(list)
        for id in ids:
            lines[id.file_id].append(id.line)
        return [
            (table.c.file_id == file_id) & self._backend.among(table.c.line, pl.Series(wanted, dtype=pl.Int64))
            for file_id, wanted in sorted(lines.items())
        ]


def within(column: sa.Column[datetime], span: Span) -> list[sa.ColumnElement[bool]]:
    return ([column >= span[0]] if span[0] else []) + ([column < span[1]] if span[1] else [])
