"""Loose rows. A record that is or was open, or has changed, has an SQL row of its own, which overrides its batch."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl
import sqlalchemy as sa

from loadbay.core.problems import first_causes
from loadbay.core.records import KEY, LINE, PROBLEMS, RAW, VALUE, RowId, StagedRow, from_json, storable_text, to_json
from loadbay.core.schema import Schema
from loadbay.core.transitions import RowChanges
from loadbay.results import ProblemCount, RowStatus
from loadbay.stage.feeds import Feeds
from loadbay.stage.files import StagedFile
from loadbay.stage.quality import Quality
from loadbay.stage.queries import Queries, frame_of
from loadbay.stage.steps import FileSteps
from loadbay.stage.tables import rows

_NOT_TEXT = {
    "file_id": pl.Int64,
    "line": pl.Int64,
    "version": pl.Int64,
    "waits_until": pl.Int64,
    "values_hash": pl.Int64,
    "valid": pl.Boolean,
    "was_open": pl.Boolean,
    "released": pl.Boolean,
    "may_be_in_target": pl.Boolean,
}
SCHEMA = {name: _NOT_TEXT.get(name, pl.String) for name in StagedRow._fields}
STATUSES = {status.value: status for status in RowStatus}
COLUMNS = [rows.c[name] for name in SCHEMA]
_NONE = pl.DataFrame(schema=SCHEMA | dict.fromkeys(["cause", "cause_field", "feed", "edited_key"], pl.String))
_LINES = sa.select(rows.c.line).where(
    rows.c.file_id == sa.bindparam("file"), rows.c.line.between(sa.bindparam("first"), sa.bindparam("last"))
)


def staged_rows(found: Iterable[Any]) -> list[StagedRow]:
    return [StagedRow._make((*row[:2], STATUSES[row[2]], *row[3:])) for row in found]


def unindexed(column: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    """Hides a column in an expression, so that the database picks the index of another condition."""
    return column + ""


def raw_has(text: str) -> sa.ColumnElement[bool]:
    """Finds the malformed records that contain a text, in any letter case. `raw` is stored as {"raw":"..."}."""
    as_stored = to_json(storable_text(text))[1:-1]
    return sa.func.substr(rows.c.raw, len('{"raw":"') + 1, type_=sa.Text).icontains(as_stored, autoescape=True)


def _shaped(file: StagedFile, schema: Schema, records: pl.DataFrame) -> pl.DataFrame:
    given = {"file_id": file.id, "rules": file.rules, "version": 0}
    given |= dict.fromkeys(["was_open", "released", "may_be_in_target"], False)
    if "original" in records.columns:
        frame = records
    elif any(name.startswith(VALUE) for name in records.columns):
        frame = schema.as_json(records)
    else:  # purged
        frame = records.with_columns(original=pl.lit("{}"), entity=pl.lit("{}"))
    return frame.select(
        pl.col(name) if name in frame.columns else pl.lit(given.get(name), dtype).alias(name)
        for name, dtype in SCHEMA.items()
    )


def as_loose(file: StagedFile, schema: Schema, records: pl.DataFrame, status: RowStatus) -> pl.DataFrame:
    """Gives records of a batch as `LooseRows.add` takes them. That takes a while, and needs no transaction."""
    if not len(records):
        return _NONE
    return _stored(file.feed, _shaped(file, schema, records.with_columns(status=pl.lit(status.value))))


def _stored(feed: str, frame: pl.DataFrame) -> pl.DataFrame:
    # PostgreSQL's text cannot hold a NUL, so `raw` is kept as JSON like the other contents.
    raw = pl.when(pl.col(RAW).is_not_null()).then(pl.struct(RAW).struct.json_encode()).alias(RAW)
    edited_key = pl.when(pl.col("edits").is_not_null()).then(pl.col(KEY).str.to_lowercase())
    return frame.with_columns(raw, *first_causes(frame[PROBLEMS]), feed=pl.lit(feed), edited_key=edited_key)


@dataclass(eq=False)
class LooseRows(Queries):
    _feeds: Feeds
    _steps: FileSteps
    _quality: Quality

    def shaped(self, file: StagedFile, records: pl.DataFrame) -> pl.DataFrame:
        """Gives records of a batch, which must have a `status`, the columns of `StagedRow`."""
        return _shaped(file, self._feeds.delivered(file.rules), records)

    def add(self, loose: pl.DataFrame) -> None:
        """Inserts loose rows, without counting them in their file. Rows with equal problems share a statement."""
        is_uniform = 0 < 1000 * loose[PROBLEMS].n_unique() < len(loose)
        for group in loose.partition_by(PROBLEMS) if is_uniform else [loose]:
            self._backend.insert_frame(self._db, rows, group)

    def save(self, feed: str, changes: RowChanges) -> None:
        """Saves each changed row as a loose row, also if it lay in a batch before, and updates its file's counts."""
        counts: dict[int, Counter[RowStatus]] = defaultdict(Counter)
        changed, deletes = [], Counter[int]()
        self._quality.note(pairs := list(changes))
        for before, after in pairs:
            counts[before.file_id][before.status] -= 1
            counts[before.file_id][after.status] += 1
            deletes[before.file_id] += bool(after.deletes) - bool(before.deletes)
            changed.append(after)
        if changed:
            for condition in self._by_id(rows, [row.id for row in changed]):
                self._db.execute(rows.delete().where(condition))
            frame = frame_of(changed, SCHEMA)
            self.add(_stored(feed, frame.with_columns(pl.col("version") + 1)))
        for file_id, change in counts.items():
            self._steps.count(file_id, change)
            self._steps.count_apart(file_id, deletes=deletes[file_id])

    def where(self, *conditions: Any, limit: int | None = None) -> list[StagedRow]:
        raw = sa.type_coerce(rows.c.raw, _RawText)
        query = sa.select(*(raw if column is rows.c.raw else column for column in COLUMNS)).where(*conditions)
        return staged_rows(self._db.execute(query.order_by(rows.c.file_id, rows.c.line).limit(limit)).all())

    def get(self, ids: Iterable[RowId]) -> list[StagedRow]:
        return [row for condition in self._by_id(rows, ids) for row in self.where(condition)]

    def lines(self, file_id: int, first: int, last: int) -> pl.Series:
        return pl.Series(
            LINE, self._db.scalars(_LINES, {"file": file_id, "first": first, "last": last}).all(), pl.Int64
        )

    def has_key(self, feed: str, keys: pl.Series) -> sa.ColumnElement[bool]:
        return self._backend.among(rows.c.key, keys) & (unindexed(rows.c.feed) == feed)

    def ids(self, *conditions: Any) -> list[RowId]:
        return list(map(RowId._make, self._db.execute(sa.select(rows.c.file_id, rows.c.line).where(*conditions))))

    def causes(self, *conditions: Any) -> list[ProblemCount]:
        query = sa.select(rows.c.cause, rows.c.cause_field, rows.c.feed).where(*conditions)
        found = sorted(self._backend.count_each(self._db, query), key=lambda each: (-each[-1], each[0] or ""))
        return [ProblemCount(feed, field, cause, count) for cause, field, feed, count in found]


class _RawText(sa.TypeDecorator[str]):
    impl = sa.Text
    cache_ok = True

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and str(from_json(value)[RAW])
