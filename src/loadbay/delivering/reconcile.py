"""Compares the rows that were delivered with what the target's table holds. Both pass through a scratch database."""

import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

import polars as pl

from loadbay.core.documents import LINES_FIELD
from loadbay.core.records import ABSENT, KEY, LOCAL, from_json, note_of
from loadbay.core.schema import plain
from loadbay.core.zones import OFFSET_AT_END
from loadbay.delivering.evident import counts_as_delivered, delivered_rows, evident_keys
from loadbay.duplicates import policy_of
from loadbay.results import TargetFinding
from loadbay.rules import Rules
from loadbay.settings import Feed
from loadbay.stage import Session, frames_of, staged_rows
from loadbay.targets import open_target
from loadbay.targets.columns import Column
from loadbay.targets.table import Table
from loadbay.targets.values import comparable, delivered_form

_SCRATCH = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; CREATE TABLE line (key TEXT, digest INTEGER, on_clock INTEGER);
CREATE TABLE delivered (key TEXT PRIMARY KEY, id TEXT, entity TEXT, is_deleted INTEGER DEFAULT 0, rank INTEGER,
    times INTEGER DEFAULT 0, same INTEGER DEFAULT 0, difference TEXT);
"""
_NOTE = "INSERT OR REPLACE INTO delivered (key, id, entity, is_deleted, rank) VALUES (?, ?, ?, ?, ?)"
# A snapshot deletes only what an earlier file has delivered.
_NOTE_MISSING = "UPDATE delivered SET id = ?2, entity = ?3, is_deleted = ?4, rank = ?5 WHERE key = ?1 AND rank < ?5"
_IS_OURS = "SELECT 1 FROM delivered WHERE key = ?"
_SEEN = "UPDATE delivered SET times = times + 1, same = same OR ?, difference = ? WHERE rowid = ?"
_FAULTS = """SELECT key, id, times, same, difference, is_deleted FROM delivered
WHERE CASE WHEN is_deleted THEN times AND NOT (same AND ?) ELSE NOT same OR (times > 1 AND ?) END ORDER BY rowid"""
_WITH_LINES = """CREATE TABLE compared AS
SELECT d.rowid, entity, coalesce(count, 0), coalesce(digest, 0), on_clock FROM delivered d
LEFT JOIN (SELECT key, count(*) AS count, sum(digest) AS digest, sum(on_clock) AS on_clock
           FROM line GROUP BY key) USING (key)
WHERE times = 1 AND same AND NOT is_deleted"""

Row = dict[str, Any]


def why_not_comparable(feed: Feed) -> str | None:
    if not feed.target or feed.target.kind != "table":
        return "its target is no table"
    return None if feed.key and set(feed.key) <= set(feed.delivered) else "it delivers no key"


def reconcile(session: Session, rules: Rules) -> Iterator[TargetFinding]:
    """Yields each fault, and then a summary. Its caller holds the feed's delivery lock."""
    feed, faults = rules.feed, 0
    # Without a name, SQLite keeps the database in a temporary file that nobody else can open.
    with closing(open_target(feed)) as table, closing(sqlite3.connect("")) as db:
        assert isinstance(table, Table)
        evident = _Comparison(db.executescript(_SCRATCH).connection, rules, table).run(session)
        may_stay = bool(feed.target and isinstance(feed.target.on_delete, dict))
        for key, id, times, same, difference, is_deleted in db.execute(
            _FAULTS, [may_stay, policy_of(feed).keeps_index or feed.upserts]
        ):
            if is_deleted:
                fault = f"was deleted, but {difference or 'is still in the target'}"
            else:
                fault = f"is in the target {times} times" if same else f"differs: {difference}"
            faults += 1
            message = f"{key} (row {id}) {fault if times else 'is not in the target'}"
            yield TargetFinding(feed.name, message, True, key, id)
        counts = "count(*), total(is_deleted), total(entity = '{}' AND NOT is_deleted)"
        total, deleted, bare = map(int, db.execute(f"SELECT {counts} FROM delivered").fetchone())
    total += evident
    said = f"{faults:,} of {total:,} delivered keys are at fault."
    said = said if faults else f"The target holds all {total - deleted:,} delivered keys."
    said += f" The {deleted:,} deleted ones are gone or marked." if deleted and not faults else ""
    said += f" {bare:,} are purged or adopted, so their values were not compared." if bare else ""
    yield TargetFinding(feed.name, said)


class _Comparison:
    def __init__(self, db: sqlite3.Connection, rules: Rules, table: Table) -> None:
        self._db, self._rules, self._feed, self._table, self._columns = db, rules, rules.feed, table, table.columns()
        is_uuid = any(column.kind == "uuid" for name, column in self._columns.items() if name in self._feed.key)
        self._fold = str.lower if is_uuid else str
        self._key = pl.col(KEY).str.to_lowercase() if is_uuid else pl.col(KEY)

    def run(self, session: Session) -> int:
        """Compares the last row that was delivered for each key with the table, and notes the outcome in `db`.

        Evident keys are neither noted nor compared. It returns their number.
        """
        with session.read() as tx:
            adopted = {file.id for file in tx.files.matching([self._feed.name]) if file.adopted}
        marks = "{}" if (values := self._table.marks()) is None else plain(values).write_ndjson()

        def keys_of(some: Sequence[Any]) -> list[str | None]:
            return [key for key, _, _ in self._keyed(some, self._columns, with_keys=True)]

        evident, are_all = pl.Series(dtype=pl.UInt64), False
        if not any(column.has_zone for name, column in self._columns.items() if name in self._feed.key):
            evident, are_all = evident_keys(
                session, self._feed, self._table, self._columns, adopted, self._key, keys_of
            )
        if are_all:
            return len(evident)
        is_left = counts_as_delivered(self._key) & ~self._key.hash().is_in(evident.implode())
        for frame in frames_of(session, delivered_rows(self._feed)):
            rows = staged_rows(frame.filter(is_left).iter_rows())
            for is_missing, run in groupby(rows, lambda row: row.is_missing):
                own = ((row, marks if row.deletes else "{}" if row.file_id in adopted else row.entity) for row in run)
                notes = (
                    (self._fold(row.key or ""), str(row.id), entity, bool(row.deletes), row.rank) for row, entity in own
                )
                self._db.executemany(_NOTE_MISSING if is_missing else _NOTE, notes)
        for found in self._rows_in(self._table, self._columns):
            self._compare(*found)
        if self._columns and (lines := self._table.of_lines()):
            with closing(lines):
                self._compare_lines(lines)
        return len(evident)

    def _rows_in(
        self, table: Table, columns: dict[str, Column], *, with_keys: bool = True
    ) -> Iterator[tuple[str | None, Row, Row]]:
        """Yields each row of a table with the stage's form of its key, or with None if that cannot be one of ours.

        The row comes twice: with its instants, and with what the server's clock showed at them.
        """
        for some in table.rows(columns.values()) if columns else ():
            yield from self._keyed(some, columns, with_keys=with_keys)

    def _keyed(
        self, some: Sequence[Any], columns: dict[str, Column], *, with_keys: bool
    ) -> Iterator[tuple[str | None, Row, Row]]:
        zoned = [name for name, column in columns.items() if column.has_zone]
        rows = on_clock = [dict(zip(columns, row, strict=True)) for row in some]
        if zoned:
            on_clock = [row | {n: row[n] and re.sub(OFFSET_AT_END, "", row[n]) for n in zoned} for row in rows]
        keys: list[str | None] = self._keys_of(rows, columns) if with_keys else [None] * len(rows)
        if with_keys and set(zoned) & set(self._feed.key):
            pairs = zip(keys, self._keys_of(on_clock, columns), strict=True)
            keys = [key if self._db.execute(_IS_OURS, [key]).fetchone() else other for key, other in pairs]
        yield from zip(keys, rows, on_clock, strict=True)

    def _linked_rows_in(self, table: Table, columns: dict[str, Column]) -> Iterator[tuple[str | None, Row, Row]]:
        """As `_rows_in`, for lines that name their head by `lines_link`."""
        links = {f"link {name}": column for name, column in self._table.links.items()}
        heads = self._rows_in(self._table, {name: self._columns[name] for name in self._feed.key} | links)
        keys = {tuple(str(row[name]) for name in links): key for key, row, _ in heads}
        for _, row, on_clock in self._rows_in(table, columns, with_keys=False):
            yield keys.get(tuple(str(row[name]) for name in self._table.links)), row, on_clock

    def _keys_of(self, rows: list[Row], columns: dict[str, Column]) -> list[str | None]:
        parts = {}
        for name in self._feed.key:
            type = self._feed.fields[name].type
            texts = pl.Series(name, [str(delivered_form(row[name], type, columns[name])) for row in rows])
            if type == "datetime":
                texts = texts.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False)
            parts[name] = texts.str.to_lowercase() if type == "boolean" else texts
        return [key and self._fold(key) for key in self._rules.keys_of(parts)]

    def _compare(self, key: str | None, instants: Row, on_clock: Row) -> None:
        for id, entity in self._db.execute("SELECT rowid, entity FROM delivered WHERE key = ?", [key]).fetchall():
            absent = (note_of(entity, ABSENT) or "").split(",") if self._feed.upserts else []
            ours, row = from_json(entity), instants
            if on_clock is not instants:
                local = (note_of(entity, LOCAL) or "").split(",")
                row = row | {
                    name: on_clock[name] for name in row if name in local or self._is_bare(name, ours.get(name))
                }
            differences = [
                f"{name} is {_shown(row[name])}, not {_shown(value)}"
                for name, value in ours.items()
                if name in row and name not in absent and value != row[name] and self._differs(name, value, row[name])
            ]
            self._db.execute(_SEEN, [not differences, "; ".join(differences), id])

    def _is_bare(self, name: str, value: Any) -> bool:
        """Tells whether a value that is no datetime says nothing of a zone."""
        return self._feed.fields[name].type != "datetime" and not re.search(f":.*{OFFSET_AT_END}", str(value))

    def _differs(self, name: str, ours: Any, theirs: Any) -> bool:
        kind = self._feed.fields[name].type, self._columns[name]
        return bool(comparable(ours, *kind) != comparable(theirs, *kind))

    def _compare_lines(self, table: Table) -> None:
        """Compares each document's lines in any order: their count, and the sum of their hashes."""
        columns = table.columns()
        kinds = {name: (type, columns[name]) for name, type in self._feed.of_lines.delivered.items() if name in columns}

        def digest(line: Mapping[str, Any]) -> int:
            return hash(repr([comparable(line.get(name), *kind) for name, kind in kinds.items()])) % 2**40

        rows = self._linked_rows_in(table, columns) if self._table.links else self._rows_in(table, columns)
        found = ((key, digest(row), None if other is row else digest(other)) for key, row, other in rows)
        self._db.executemany("INSERT INTO line VALUES (?, ?, ?)", found).execute(_WITH_LINES)
        for id, entity, count, *totals in self._db.execute("SELECT * FROM compared"):
            if (lines := from_json(entity).get(LINES_FIELD)) is not None and sum(map(digest, lines)) not in totals:
                fault = (
                    "its lines have other values" if count == len(lines) else f"it has {count} lines, not {len(lines)}"
                )
                self._db.execute("UPDATE delivered SET same = 0, difference = ? WHERE rowid = ?", [fault, id])


def _shown(value: Any) -> str:
    return "null" if value is None else f'"{str(value)[:60]}"'
