"""Matches a decimal key with the digits that a text column holds for it.

To a text column, 1.5 and 1.50 are different keys. Loadbay writes the canonical digits, but the table may have others:
from an earlier release, an earlier `scale`, or another writer.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from loadbay.core import zones
from loadbay.core.schema import Schema, plain
from loadbay.settings import Feed
from loadbay.targets.columns import Column
from loadbay.targets.values import comparable

_TEXT_TYPE = re.compile(r"char|text|clob|blob|binary|^any$|^$", re.IGNORECASE)


def get_text_decimals(feed: Feed, columns: Mapping[str, Column]) -> dict[str, int | None]:
    """Return the `scale` of each decimal field that has a text column among `columns`."""
    return {
        name: feed.fields[name].scale
        for name, column in columns.items()
        if feed.fields[name].type == "decimal" and _TEXT_TYPE.search(column.type)
    }


def build_irregular_condition(column_sql: str, scale: int | None) -> str:
    """Return a SQL condition that holds if the column's digits are not the canonical ones for `scale`."""
    if scale:
        return f"RTRIM({column_sql}) NOT LIKE '%.{'_' * scale}'"
    return f"RTRIM({column_sql}) LIKE '%.%0'"


class StoredKeys:
    """The keys of one table that have irregular digits. For most tables there are none, and nothing is done."""

    def __init__(
        self, schema: Schema, columns: Mapping[str, Column], decimal_fields: list[str], rows: Sequence[Sequence[Any]]
    ) -> None:
        """`rows` has the key `columns` of the table's rows with irregular digits in any of `decimal_fields`."""
        self._schema = schema
        self._columns = columns
        self._decimal_fields = decimal_fields
        self._digits_by_key = defaultdict[tuple[Any, ...], list[dict[str, str]]](list)
        for row in rows:
            values = dict(zip(columns, row, strict=True))
            digits = {name: comparable(values[name], "string", columns[name]) for name in decimal_fields}
            self._digits_by_key[self._normalize_key(row)].append(digits)

    def _normalize_key(self, key: Sequence[Any]) -> tuple[Any, ...]:
        parts = zip(self._columns.items(), key, strict=True)
        return tuple(comparable(value, self._schema[name], column) for (name, column), value in parts)

    def _iterate_matches(self, entities: pl.DataFrame) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield the index of each of `entities` whose key is stored with irregular digits, and those digits."""
        if not self._digits_by_key:
            return
        for index, key in enumerate(plain(entities.select(list(self._columns))).iter_rows()):
            for digits in self._digits_by_key.get(self._normalize_key(key), ()):
                yield index, digits

    def apply_stored_digits(self, entities: pl.DataFrame) -> pl.DataFrame:
        """Return `entities` with the table's digits in their keys, so that an upsert finds their rows."""
        digits_by_index = dict(self._iterate_matches(entities))
        if not digits_by_index:
            return entities
        return entities.with_columns(
            entities[name].clone().scatter(list(digits_by_index), [digits[name] for digits in digits_by_index.values()])
            for name in self._decimal_fields
        )

    def add_stored_digits(self, keys: pl.DataFrame, local: zones.Local) -> tuple[pl.DataFrame, zones.Local]:
        """Append to `keys` their other forms in the table, so that a delete finds all. `local` is extended to match."""
        matches = list(self._iterate_matches(keys))
        if not matches:
            return keys, local
        indexes = [index for index, _ in matches]
        stored_keys = keys[indexes].with_columns(pl.DataFrame([digits for _, digits in matches]))
        extended_local = {name: pl.concat([flags, flags.gather(indexes)]) for name, flags in local.items()}
        return pl.concat([keys, stored_keys]), extended_local
