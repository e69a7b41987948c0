"""What all tables share: finding the table, and confirming that each write and delete has had its effect."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import polars as pl

from loadbay.core import zones
from loadbay.core.documents import LINES_FIELD, unnested
from loadbay.core.records import ABSENT, LOCAL
from loadbay.core.schema import Schema
from loadbay.core.secrets import Url
from loadbay.core.send import Outcome, Send
from loadbay.errors import SetupError
from loadbay.settings import Feed, TargetSettings
from loadbay.targets import columns
from loadbay.targets.base import Refused
from loadbay.targets.columns import Column
from loadbay.targets.fidelity import refuse_changes
from loadbay.targets.partial_updates import find_rows_without_lines
from loadbay.targets.stored_keys import StoredKeys, build_irregular_condition, get_text_decimals
from loadbay.targets.table_reader import TableReader

_INTERCEPTORS = "a trigger, a rule or a policy"


def _require_effect(affected_rows: int | None, expected_rows: int, read_back: Callable[[], str | None]) -> None:
    """Raise Refused unless a statement has had its effect. Every write and delete of a table ends here.

    `affected_rows` is the database's count, or None if that proves nothing. Unless it equals `expected_rows`,
    `read_back` inspects the table, and returns the message of the refusal or None.
    """
    if affected_rows == expected_rows:
        return
    message = read_back()
    if message:
        raise Refused(message)


def _sum_counts(counts: list[int | None]) -> int | None:
    if None in counts:
        return None
    return sum(filter(None, counts))


def _format_key(key: Iterable[Any]) -> str:
    return "|".join(map(str, key))


class Table(TableReader):
    shares_transactions = True
    reads_key_digits = True
    _confuses_keys = False  # whether its unique index may take two different keys for one
    _keys_collide = True  # False while plain inserts succeed, which are quicker than upserts and overwrite nothing
    _may_drop_rows = True  # False only if no trigger, rule, view or policy can intercept a statement
    _may_hide_rows = False  # whether a policy may hide rows from SELECT
    _stored_keys: StoredKeys | None = None  # read on first use

    def __init__(self, feed: Feed, settings: TargetSettings, url: Url) -> None:
        super().__init__(feed, settings, url)
        self.is_idempotent = feed.upserts
        self.links: dict[str, Column] = {}  # by each column of the lines in `lines_link`: the head's column

    @abstractmethod
    def _unique_indexes(self) -> list[set[str]]: ...

    @abstractmethod
    def _put(self, entities: pl.DataFrame) -> int | None:
        """Write `entities`. Return how many were written or skipped as unchanged, or None if that is unknown."""

    def _study(self, matched: dict[str, Column]) -> None:
        """Learns what else decides how the table is written. It raises SetupError for what cannot work."""

    def _refuse_hidden_keys(self, keys: pl.DataFrame) -> None:
        """Raise Refused if the table may hold one of `keys` in a row that this login cannot see."""

    def _execute_counted(self, sql: str, *parameters: Any) -> int:
        """Run an INSERT, UPDATE or DELETE, and return the number of affected rows."""
        cursor = self._connection.cursor()
        cursor.execute(sql, *([parameters] if parameters else []))
        return int(cursor.rowcount)

    @property
    def _names(self) -> list[str]:
        return [column.name for column in self._columns.values()]

    @property
    def _others(self) -> list[str]:
        return [name for name in self._names if name not in self._key]

    def _inspect(self, schema: Schema, *, may_create: bool) -> dict[str, Column]:
        written = self.settings.table or ""
        if not (found := self._find(written)) and self.settings.create:
            if not may_create:
                return {}
            for statement in self._table_ddl(written):
                self._execute(statement)
            found = self._find(written)
        if not found:
            raise SetupError(
                f'The target {self._where} has no table "{written}" that we may see. Rows stay READY. '
                f"Correct `target.{'lines_table' if self._head else 'table'}`, set `target.create = true`, "
                f"or run what `loadbay ddl {self.feed.name}` prints."
            )
        self._table = found[0]
        matched = columns.match(schema, found[1], f"The table {written}")
        if self.feed.upserts:
            if missing := [field for field in self.feed.key if field not in matched]:
                raise SetupError(f"An upsert needs the key, but a send was recorded without {missing[0]}.")
            if (key := {matched[field].name for field in self.feed.key}) not in self._unique_indexes():
                raise SetupError(
                    f"An upsert needs a unique index on exactly ({', '.join(sorted(key))}), and the table "
                    f"{written} has "
                    'none. Rows stay READY. Make one, or set `target.mode = "insert"`.'
                )
        self.links = columns.linked(self.settings.lines_link, found[1], f"The table {written}")
        self._stored_keys = None
        self._study(matched)
        return matched

    def _get_stored_keys(self) -> StoredKeys:
        """Return the keys, or a lines table's document keys, that the table holds with irregular decimal digits."""
        if self._stored_keys is None:
            fields = (self._head or self).feed.key
            key_columns = {name: self._columns[name] for name in fields if name in self._columns}
            scales = get_text_decimals(self.feed, key_columns)
            rows = []
            if scales and not (self._head and self._head.settings.lines_link):
                names = [self.quote(key_columns[name].name) for name in scales]
                condition = " OR ".join(map(build_irregular_condition, names, scales.values()))
                selected = self._list(column.name for column in key_columns.values())
                rows = self._execute(f"SELECT DISTINCT {selected} FROM {self._table} WHERE {condition}")
            self._stored_keys = StoredKeys(self._schema, key_columns, list(scales), rows)
        return self._stored_keys

    def _write_rows(self, send: Send) -> Outcome:
        if self.feed.upserts:
            send = replace(send, entities=self._get_stored_keys().apply_stored_digits(send.entities))
        times = [name for name, type in send.schema.items() if type == "datetime"]
        local = zones.in_heads(send.note(LOCAL), times) if times else {}
        heads = self._zoned(send.entities.drop(LINES_FIELD) if self._lines else send.entities, local)
        if not (table := self._lines) or find_rows_without_lines(send).all():
            self._write_heads(replace(send, entities=heads))
            return Outcome()
        earlier = self._links_of(heads) if self.links and not self.feed.upserts else None
        self._write_heads(replace(send, entities=heads))
        links = self._new_links(heads, earlier) if self.links else None
        lines, keys = self._lines_in(send, links), send.entities.select(self.feed.key) if links is None else links
        if self.feed.upserts:
            table._delete_lines(keys, local)
        if len(lines):
            table._insert_lines(lines, self._local_in_lines(send), keys, local)
        return Outcome()

    def _insert_lines(
        self, lines: pl.DataFrame, local: zones.Local, document_keys: pl.DataFrame, local_in_keys: zones.Local
    ) -> None:
        """Insert `lines`, which belong to `document_keys`, into this lines table."""

        def read_back() -> str | None:
            if self._count(self._zoned(document_keys, local_in_keys)) >= len(lines):
                return None
            return f"The table {self.settings.table} lacks lines after the write: {_INTERCEPTORS} dropped or hid them"

        assert self._head
        affected_rows = self._put(self._zoned(lines, local))
        if self._may_hide_rows and (self._head.feed.upserts or self._head.feed.deletes):
            affected_rows = None  # hidden lines could never be replaced or deleted
        _require_effect(affected_rows, len(lines), read_back)

    def _delete_lines(self, document_keys: pl.DataFrame, local: zones.Local) -> None:
        """Delete the lines of `document_keys` from this lines table."""
        self._delete(self._zoned(*self._get_stored_keys().add_stored_digits(document_keys, local)))

    def _links_of(self, heads: pl.DataFrame) -> list[list[tuple[Any, ...]]]:
        """Gives for each of these heads the linked columns of all rows that have its key."""
        return [found for _, found in self._found(heads, [self.quote(link.name) for link in self.links.values()])]

    def _as_links(self, rows: list[tuple[Any, ...]]) -> pl.DataFrame:
        if any(isinstance(value, bytes | memoryview) for row in rows[:1] for value in row):
            raise SetupError(f"{self.feed.file}: target.lines_link: the column must hold numbers, texts or UUIDs.")
        plain = [[value if type(value) is int else str(value) for value in row] for row in rows]
        return pl.DataFrame(plain, list(self.links), orient="row", infer_schema_length=None)

    def _new_links(self, heads: pl.DataFrame, earlier: list[list[tuple[Any, ...]]] | None) -> pl.DataFrame:
        """Finds the rows that have just been written. A table without a unique key may have `earlier` ones."""
        found = self._links_of(heads)
        if earlier and any(earlier):
            found = [[row for row in own if row not in old] for own, old in zip(found, earlier, strict=True)]
        if any(len(own) != 1 or None in own[0] for own in found):
            raise Refused("The table has not given the head exactly one value for `target.lines_link`")
        return self._as_links([own[0] for own in found])

    def _local_in_lines(self, send: Send) -> zones.Local:
        notes, of_lines = send.note(LOCAL), send.schema.lines or Schema({})
        if not (self._lines and any(column.has_zone for column in self._lines._columns.values())):
            return {}
        owners = unnested(send.entities[LINES_FIELD])[1]
        of_key = {name: own.gather(owners) for name, own in zones.in_heads(notes, self.feed.key).items()}
        return of_key | zones.in_lines(
            notes, send.entities, [name for name in of_lines if of_lines[name] == "datetime"]
        )

    def _zoned(self, entities: pl.DataFrame, local: zones.Local) -> pl.DataFrame:
        """Converts the times that go into columns with a zone, so that the next statements keep each instant."""
        times = (name for name in local if name in entities and self._schema[name] == "datetime")
        return self._with_zones(entities, {name: local[name] for name in times if self._columns[name].has_zone})

    def _with_zones(self, entities: pl.DataFrame, local: zones.Local) -> pl.DataFrame:
        return zones.with_offsets(entities, local) if local else entities

    def _marked(self, column: Column) -> str:
        """Gives the SQL for a parameter that goes into this column."""
        return self.mark

    def _change_rows(self, statement: str, keys: pl.DataFrame, *values: Any) -> int | None:
        """Run the DELETE or UPDATE `statement`, whose parameters are `values`, on the rows that have `keys`.

        Return the number of affected rows, or None if a trigger or rule may have done something else instead.
        """
        affected_rows = 0
        for condition, parameters in self._iterate_key_conditions(keys):
            affected_rows += self._execute_counted(f"{statement} WHERE {condition}", *values, *parameters)
        return None if self._may_drop_rows else affected_rows

    def _delete(self, keys: pl.DataFrame) -> None:
        def read_back() -> str | None:
            if not self._count(keys):
                return None
            if self._head:
                return f"The table {self.settings.table} still holds the old lines: {_INTERCEPTORS} ignored the delete"
            return f"The table still holds the key after the delete: {_INTERCEPTORS} has kept the row"

        if self._head:
            self._refuse_hidden_keys(keys)
        affected_rows = self._change_rows(f"DELETE FROM {self._escaped(self._table)}", keys)
        expected_rows = len(keys)
        if self._head and affected_rows is not None:
            expected_rows = affected_rows  # a document has any number of lines, and nothing can have kept one
        _require_effect(affected_rows, expected_rows, read_back)

    def marks(self) -> pl.DataFrame | None:
        """Gives the values that a deleted row gets, as one row, or None if it is really deleted."""
        if not isinstance(written := self.settings.on_delete, dict):
            return None
        texts = {name: f"{Decimal(own):f}" for name, own in written.items() if self.feed.fields[name].type == "decimal"}
        marks = pl.DataFrame([written | texts])
        return marks.with_columns(
            pl.selectors.datetime(time_zone="*").dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        )

    def _delete_rows(self, keys: Send) -> None:
        """Deletes these keys, and their lines first. If `on_delete` only marks a row, its lines stay."""
        if not self.settings.on_delete:
            raise SetupError(f"{self.feed.file}: some rows delete their keys. Say how with `target.on_delete`.")
        refuse_changes(keys.entities, keys.schema, {name: self._columns[name] for name in self.feed.key})
        datetime_fields = [name for name in self.feed.key if keys.schema[name] == "datetime"]
        local_in_keys = zones.in_heads(keys.note(LOCAL), datetime_fields)
        entities, local = self._get_stored_keys().add_stored_digits(keys.entities, local_in_keys)
        own = self._zoned(entities, local)
        self._refuse_hidden_keys(own)
        # A table that takes another spelling for the same key would lose that row.
        is_ours = pl.Series([found for _, found in self._presence(own)] if self._confuses_keys else [True] * len(own))
        marks = self.marks()
        if marks is not None:
            self._mark(own.filter(is_ours), marks)
            return
        if self._lines and self.links:
            self._lines._delete(self._as_links(list(chain(*self._links_of(own)))))
        elif self._lines:
            local_in_ours = {name: is_local.filter(is_ours) for name, is_local in local.items()}
            self._lines._delete_lines(entities.filter(is_ours), local_in_ours)
        self._delete(self._zoned(entities, local).filter(is_ours))

    def _mark(self, keys: pl.DataFrame, marks: pl.DataFrame) -> None:
        written = self.settings.on_delete if isinstance(self.settings.on_delete, dict) else {}
        refuse_changes(marks, self._schema, {name: self._columns[name] for name in marks.columns})
        local = {name: pl.Series([not value.tzinfo]) for name, value in written.items() if isinstance(value, datetime)}
        values = self._as_parameters(self._zoned(marks, local) if local else marks).row(0)

        def read_back() -> str | None:
            for _, stored_rows in self._found(keys, self._select_values(marks.columns)):
                if not all(self._has_values(row, marks.columns, values) for row in stored_rows):
                    return f"The row lacks the values of `target.on_delete`: {_INTERCEPTORS} ignored the update"
            return None

        statement = f"UPDATE {self._escaped(self._table)} SET {', '.join(self._equations(marks.columns))}"
        _require_effect(self._change_rows(statement, keys, *values), len(keys), read_back)

    def _equations(self, fields: list[str]) -> list[str]:
        columns = (self._columns[name] for name in fields)
        return [f"{self._escaped(self.quote(column.name))} = {self._marked(column)}" for column in columns]

    def _write_heads(self, send: Send) -> None:
        """Write the rows, or the document headers, of `send`."""
        for entities in self._by_columns(send):
            _require_effect(self._put_only(entities), len(entities), partial(self._find_unwritten_row, entities))
        if self.feed.upserts and self._confuses_keys and self._keys_collide:
            key = self._first_lacking(send)
            if key:
                raise Refused(
                    f'The table takes the key "{key}" for another that it holds, and would overwrite that row'
                )

    @property
    def _has_delivered_key(self) -> bool:
        return bool(self.feed.key) and set(self.feed.key) <= set(self._schema)

    def _find_unwritten_row(self, entities: pl.DataFrame) -> str | None:
        """Read `entities` back, and return a message for the first that the table lacks or holds with other values."""
        if not self._has_delivered_key:
            return "The table counted no row for this write: a trigger or a rule dropped the row"
        fields = [name for name in entities.columns if name not in self.feed.key]
        expected_rows = self._as_parameters(entities).iter_rows(named=True)
        stored = self._found(entities, self._select_values(fields))
        for expected_row, (key, stored_rows) in zip(expected_rows, stored, strict=True):
            if not stored_rows:
                return (
                    f'The table does not hold the key "{_format_key(key)}" after the write: a trigger or a rule '
                    "dropped the row, or the table takes the key for another"
                )
            values = [expected_row[name] for name in fields]
            if not any(self._has_values(row, fields, values) for row in stored_rows):
                return (
                    f'The table holds other values for the key "{_format_key(key)}" after the write: '
                    f"{_INTERCEPTORS} ignored the row"
                )
        return None

    def _by_columns(self, send: Send) -> Iterator[pl.DataFrame]:
        """Groups rows by the columns that they have, since an upsert leaves alone those that a row's file lacks."""
        if not self.feed.upserts or not (notes := send.note(ABSENT)).count():
            yield send.entities
            return
        for absent in notes.unique(maintain_order=True):
            lacking = set((absent or "").split(",")) - set(self.feed.key)
            yield send.entities.filter(notes.eq_missing(absent)).drop(lacking, strict=False)

    def _put_only(self, entities: pl.DataFrame) -> int | None:
        """Writes just the columns that these rows have."""
        whole, self._columns = self._columns, {name: self._columns[name] for name in entities.columns}
        try:
            # An upsert is refused for a NOT NULL column that it lacks, even where it would only update.
            if any(column.required and name not in self._columns for name, column in whole.items()):
                is_there = pl.Series([found for _, found in self._presence(entities)])
                counts = [self._update(entities.filter(is_there))]
                if not is_there.all():
                    counts.append(self._put(entities.filter(~is_there)))
                return _sum_counts(counts)
            return self._put(entities)
        finally:
            self._columns = whole

    def _update(self, entities: pl.DataFrame) -> int | None:
        """Update existing rows. Return the number of affected rows, or None if the driver does not count them."""
        others = [name for name in entities.columns if name not in self.feed.key]
        if not others or entities.is_empty():
            return len(entities)
        values, key = self._equations(others), self._equations(self.feed.key)
        sql = f"UPDATE {self._escaped(self._table)} SET {', '.join(values)} WHERE {' AND '.join(key)}"
        cursor = self._connection.cursor()
        cursor.executemany(sql, self._as_parameters(entities.select(*others, *self.feed.key)).rows())
        return int(cursor.rowcount) if cursor.rowcount >= 0 else None

    def _first_lacking(self, send: Send) -> str | None:
        return next((_format_key(key) for key, is_there in self._presence(send.entities) if not is_there), None)

    def of_lines(self) -> "Table | None":
        """Gives the table of a document's lines, to be read on a connection of its own."""
        own = self._lines
        return own and type(self)(own.feed, own.settings, self.url)

    def columns(self) -> dict[str, Column]:
        """Gives the column of each delivered field, or nothing if the table is still to be made. It changes nothing."""
        with self._transaction():
            return self._inspect(self.feed.delivered, may_create=False)
