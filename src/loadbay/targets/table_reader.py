"""Reads the rows of a target table, by their keys or all of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import polars as pl

from loadbay.targets.columns import Column
from loadbay.targets.database import Database
from loadbay.targets.fidelity import as_texts
from loadbay.targets.values import comparable, on_clock

_PARAMETERS = 2000  # SQL Server takes 2,100 in one statement
_ROWS_IN_A_FETCH = 10_000


class TableReader(Database):
    _table: str  # as SQL

    def _streaming_cursor(self) -> Any:
        return self._connection.cursor()

    def _as_parameters(self, entities: pl.DataFrame) -> pl.DataFrame:
        """Format each value as `_put` does, so that it also matches in a text column."""
        return as_texts(entities)

    @property
    def _key(self) -> list[str]:
        return [self._columns[field].name for field in self.feed.key]

    def _selected(self, column: Column) -> str:
        """Gives the SQL that reads a column in the standard spelling, and an instant with its offset."""
        return self.quote(column.name)

    def _iterate_key_conditions(self, keys: pl.DataFrame) -> Iterator[tuple[str, list[Any]]]:
        """Yield SQL conditions with their parameters, which together select the rows that have `keys`."""
        names = [self._escaped(self.quote(self._columns[name].name)) for name in keys.columns]
        one = "(" + " AND ".join(f"{name} = {self.mark}" for name in names) + ")"
        for some in self._as_parameters(keys).iter_slices(_PARAMETERS // 10 if names[1:] else _PARAMETERS):
            among = (
                " OR ".join([one] * len(some)) if names[1:] else f"{names[0]} IN ({', '.join([self.mark] * len(some))})"
            )
            yield among, list(chain(*some.rows()))

    def _count(self, keys: pl.DataFrame) -> int:
        query = f"SELECT count(*) FROM {self._escaped(self._table)} WHERE "
        conditions = self._iterate_key_conditions(keys)
        return sum(self._execute(query + condition, *parameters)[0][0] for condition, parameters in conditions)

    def _select_values(self, fields: list[str]) -> list[str]:
        """Return the SQL that reads each of `fields`. An instant is read in the session's zone, as it was written."""
        selected_columns = (self._columns[name] for name in fields)
        return [self.quote(column.name) if column.has_zone else self._selected(column) for column in selected_columns]

    def _has_values(self, stored_row: Iterable[Any], fields: list[str], values: Iterable[Any]) -> bool:
        """Return whether `stored_row`, which has the columns of `fields`, equals the parameters `values`."""
        for name, stored_value, value in zip(fields, stored_row, values, strict=True):
            field_type = self._schema[name]
            column = self._columns[name]
            forms = [comparable(form, field_type, column) for form in (stored_value, on_clock(stored_value))]
            if comparable(value, field_type, column) not in forms:
                return False
        return True

    def _presence(self, entities: pl.DataFrame) -> Iterator[tuple[tuple[Any, ...], bool]]:
        """Yields each row's key, and whether the table has a row with exactly that key."""
        return ((key, bool(found)) for key, found in self._found(entities, []))

    def _found(
        self, entities: pl.DataFrame, more: list[str]
    ) -> Iterator[tuple[tuple[Any, ...], list[tuple[Any, ...]]]]:
        """Yields each row's key, and the SQL expressions `more` of the table's rows that have exactly that key."""
        fields, keys = self.feed.key, self._as_parameters(entities.select(self.feed.key))

        def form(row: Iterable[Any]) -> tuple[Any, ...]:
            return tuple(
                comparable(v, self._schema[name], self._columns[name]) for name, v in zip(fields, row, strict=True)
            )

        for some in keys.iter_slices(_PARAMETERS // len(fields)):
            marks = ", ".join([self.mark] * len(some))
            among = " AND ".join(f"{self._escaped(self.quote(name))} IN ({marks})" for name in self._key)
            start = self._escaped(f"SELECT {', '.join([self._list(self._key), *more])} FROM {self._table}")
            found = self._execute(f"{start} WHERE {among}", *chain(*(part.to_list() for part in some)))
            rows, exact, forms = some.rows(), defaultdict[Any, list[Any]](list), defaultdict[Any, list[Any]](list)
            for row in map(tuple, found):
                exact[row[: len(fields)]].append(row[len(fields) :])
            if any(row not in exact for row in rows):  # other types than text may come back in another spelling
                for key, own in exact.items():
                    for spelling in {form(key), form(map(on_clock, key))}:
                        forms[spelling] += own
            yield from ((row, exact.get(row) or forms[form(row)]) for row in rows)

    def _escaped(self, sql: str) -> str:
        """Keeps a % in a name from being taken for a parameter's mark."""
        return sql.replace("%", "%%") if "%" in self.mark else sql

    def rows(self, chosen: Iterable[Column]) -> Iterator[list[Any]]:
        """Streams these columns of the whole table, some rows at a time. Call `columns` first."""
        with self._transaction(), closing(self._streaming_cursor()) as cursor:
            cursor.execute(f"SELECT {', '.join(map(self._selected, chosen))} FROM {self._table}")
            while rows := cursor.fetchmany(_ROWS_IN_A_FETCH):
                yield list(rows)
