"""Reads and saves single rows in one shape, whether they lie in a batch or are loose. For frames, see `view.py`."""

import heapq
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from operator import attrgetter
from typing import Any

import polars as pl
import sqlalchemy as sa

from loadbay.core.approval_hash import compute_approval_hash
from loadbay.core.documents import RECORDS
from loadbay.core.problems import APPROVAL, SNAPSHOT
from loadbay.core.records import (
    DELETES,
    KEY,
    LINE,
    MISSING,
    NUMBER,
    PROBLEMS,
    RAW,
    START,
    SUPERSEDED_BY,
    RowId,
    StagedRow,
    note_of,
    to_json,
)
from loadbay.core.transitions import RowChanges
from loadbay.results import OPEN, ProblemCount, RowStatus
from loadbay.stage.batches import Batches, StagedBatch
from loadbay.stage.feeds import Feeds
from loadbay.stage.files import Files, StagedFile, file_conditions
from loadbay.stage.keys import Keys, is_erased
from loadbay.stage.loose import SCHEMA, LooseRows, staged_rows, unindexed
from loadbay.stage.queries import Queries, frame_of
from loadbay.stage.sends import Sends
from loadbay.stage.tables import assignments, files, rows
from loadbay.stage.view import View

_OF_BATCHES = {RowStatus.IMPORTED, RowStatus.READY, RowStatus.COMPLETED, RowStatus.SUPERSEDED, RowStatus.DISMISSED}
_PAGE = 10_000
_by_id = attrgetter("id")
_IS_OPEN = unindexed(rows.c.status).in_(OPEN)
_HAS_RECORD = rows.c.deletes.is_distinct_from(MISSING)
_IS_OF_FILE = rows.c.file_id == sa.bindparam("file")
_HAD_ERRORS = sa.select(sa.exists().where(_IS_OF_FILE, rows.c.was_open | _IS_OPEN, _HAS_RECORD))
_OPEN_KEYS = (
    sa.select(rows.c.key)
    .where(rows.c.status.in_(OPEN), rows.c.feed == sa.bindparam("feed"), rows.c.file_id < sa.bindparam("file"))
    .limit(sa.bindparam("limit"))
)


def _has_error(rule: str) -> sa.ColumnElement[bool]:
    return rows.c.problems.contains(f'"rule":"{rule}","severity":"error"', autoescape=True)


@dataclass(frozen=True)
class RowFilter:
    feeds: list[str] | None = None
    file: int | str | None = None
    statuses: tuple[RowStatus, ...] = ()
    keys: dict[str, list[str]] | None = None  # the forms of one key in each feed, since each types it in its own way
    causes: tuple[str, ...] = ()  # only open rows whose first error has one of these causes
    rule: str | None = None  # only open rows with an error of this rule
    text: str | None = None  # only open rows that may have this text in a cell
    besides: tuple[int, ...] = ()  # ids of batches that are not read; their loose rows still match
    deletes: bool = False  # only the rows that delete
    assignee: str | None = None
    arrived_before: datetime | None = None

    @property
    def needs_loose_rows(self) -> bool:
        """Tells whether it asks for something that no row in a batch has."""
        return bool(self.causes or self.rule or self.text or self.assignee)


@dataclass(eq=False)
class Rows(Queries):
    _feeds: Feeds
    _files: Files
    _keys: Keys
    _loose: LooseRows
    _batches: Batches
    _view: View
    _sends: Sends

    def save(self, feed: str, changes: RowChanges) -> None:
        """Saves changed rows, which must have been read in this transaction."""
        self._loose.save(feed, changes)
        self._sends.cancel_declined(row.id for row, _ in changes)

    def get(self, ids: Iterable[RowId]) -> list[StagedRow]:
        """Gives the rows with these ids, in order, and leaves out ids that name none."""
        ids = {id for id in ids if id.file_id < 2**31 and id.line < 2**62}
        found = self._loose.get(ids)
        lines = defaultdict(list)
        for id in ids.difference(map(_by_id, found)):
            lines[id.file_id].append(id.line)
        for file in self._files.by_id(lines).values():
            for batch in self._batches.of_file(file.id):
                if wanted := [line for line in lines[file.id] if batch.first_line <= line <= batch.last_line]:
                    packed = self._batches.packed(batch)
                    records = packed.records_among(packed.keys(), pl.col(LINE).is_in(wanted))
                    found += self._shaped(file, batch, self._view.batched(batch, records))
        return sorted(found, key=_by_id)

    def document_with(self, id: RowId) -> RowId | None:
        """Finds the document that has a record on this line."""
        file = self._files.find(id.file_id)
        for batch in reversed(self._batches.of_file(file.id)) if file and file.lines is not None else ():
            if (
                batch.first_line < id.line
                and RECORDS in (found := self._batches.packed(batch).records([RECORDS, RAW])).columns
            ):
                has_it = pl.col(RECORDS).list.eval(pl.element().struct[LINE]).list.contains(id.line)
                for line in found.filter(has_it)[LINE]:
                    return RowId(id.file_id, line)
        return None

    def page(self, filter: RowFilter, after: RowId, limit: int) -> list[StagedRow]:
        if filter.keys is not None:
            found = self._with_key(filter, filter.keys)
            return [row for row in found if row.id > after][:limit]
        batched = (
            row
            for file, batch, records in self._batched(filter, after)
            for row in self._shaped(file, batch, records[:limit])
        )
        return list(islice(heapq.merge(self._loose_page(filter, after, limit), batched, key=_by_id), limit))

    def _loose_page(self, filter: RowFilter, after: RowId, limit: int) -> list[StagedRow]:
        later = sa.tuple_(rows.c.file_id, rows.c.line) > sa.tuple_(*after)
        # One query for each status and feed, so that each walks its index in order.
        loose = [self._loose.where(*self._conditions(filter), later, *by, limit=limit) for by in self._walks(filter)]
        return list(islice(heapq.merge(*loose, key=_by_id), limit))

    def frame(self, filter: RowFilter, after: RowId) -> pl.DataFrame:
        """As `page`, but as a frame of `StagedRow`'s columns, with the rows of up to one batch."""
        is_by_key = filter.keys is not None
        loose = self.page(filter, after, _PAGE) if is_by_key else self._loose_page(filter, after, _PAGE)
        frames, ends = [frame_of(loose, SCHEMA)], [row.id for row in loose[_PAGE - 1 :]]
        for file, _, records in () if is_by_key else islice(self._batched(filter, after), 1):
            frames.append(self._loose.shaped(file, records))
            ends.append(RowId(file.id, records[LINE][-1]))
        id, end = pl.col("file_id"), min(ends, default=RowId(2**31, 0))
        is_within = (id < end.file_id) | ((id == end.file_id) & (pl.col(LINE) <= end.line))
        return pl.concat(frames, how="vertical_relaxed").filter(is_within).sort("file_id", LINE)

    def pages(self, filter: RowFilter) -> Iterator[list[StagedRow]]:
        """Yields the rows that match within this transaction. The caller may change rows between two pages."""
        after = START
        while page := self.page(filter, after, _PAGE):
            yield page
            after = page[-1].id

    def _walks(self, filter: RowFilter) -> list[list[Any]]:
        if not filter.statuses:
            return [[]]
        feeds = self._feeds.names() if filter.feeds is None else filter.feeds
        return [[rows.c.status == status, rows.c.feed == feed] for status in set(filter.statuses) for feed in feeds]

    def files_of(self, filter: RowFilter) -> list[int]:
        """Gives the files of the open rows that match."""
        query = sa.select(rows.c.file_id).where(rows.c.status.in_(filter.statuses), *self._conditions(filter))
        return list(self._db.scalars(query.distinct()))

    def get_versions(self, filter: RowFilter) -> dict[RowId, int]:
        """Return the version of each row override that matches `filter`."""
        query = sa.select(rows.c.file_id, rows.c.line, rows.c.version)
        query = query.where(rows.c.status.in_(filter.statuses), *self._conditions(filter))
        return {RowId(file_id, line): version for file_id, line, version in self._db.execute(query)}

    def causes(self, filter: RowFilter, *, of_corrections: bool = False) -> list[ProblemCount]:
        """Counts open rows by their first error. `of_corrections` counts what a returned file would leave wrong."""
        is_open = rows.c.status.in_([status for status in OPEN if status in (filter.statuses or OPEN)])
        return self._loose.causes(rows.c.cause.is_not(None) if of_corrections else is_open, *self._conditions(filter))

    def _conditions(self, filter: RowFilter) -> list[Any]:
        conditions: list[Any] = [] if filter.feeds is None else [rows.c.feed.in_(filter.feeds)]
        if filter.file is not None:
            conditions.append(rows.c.file_id.in_(sa.select(files.c.id).where(*file_conditions(None, filter.file))))
        if filter.deletes:
            conditions.append(rows.c.deletes.is_not(None))
        if filter.assignee:
            own = assignments.c.file_id == rows.c.file_id, assignments.c.line == rows.c.line
            conditions.append(sa.exists().where(*own, assignments.c.assignee == filter.assignee))
        if filter.arrived_before:
            old = sa.select(files.c.id).where(files.c.arrived_at < filter.arrived_before)
            conditions.append((rows.c.file_id + 0).in_(old))
        if filter.rule:
            conditions.append(_has_error(filter.rule))
        if text := filter.text and max(
            re.findall(r"[\w -]+", filter.text), key=len, default=""
        ):  # JSON escapes the rest
            conditions.append(
                rows.c.original.contains(text, autoescape=True) | rows.c.edits.contains(text, autoescape=True)
            )
        return conditions + ([rows.c.cause.in_(filter.causes)] if filter.causes else [])

    def _batched(self, filter: RowFilter, after: RowId) -> Iterator[tuple[StagedFile, StagedBatch, pl.DataFrame]]:
        statuses = _OF_BATCHES.intersection(filter.statuses or _OF_BATCHES)
        if filter.needs_loose_rows or not statuses:
            return
        for file in self._files.from_id_on(after.file_id, filter.feeds, filter.file, statuses):
            if filter.arrived_before and file.arrived_at >= filter.arrived_before:
                continue
            first = after.line + 1 if file.id == after.file_id else 0
            for batch in self._batches.of_file(file.id) if file.deletes or not filter.deletes else ():
                if batch.last_line >= first and statuses & batch.statuses() and batch.id not in filter.besides:
                    if filter.deletes and not self._batches.packed(batch, with_records=False).keys()[DELETES].count():
                        continue
                    records = self._view.batched(batch, self._batches.packed(batch).records())
                    records = records.drop_nulls(DELETES) if filter.deletes else records
                    wanted = records.filter(pl.col(LINE) >= first, pl.col("status").is_in(statuses))
                    yield from [(file, batch, wanted)] if len(wanted) else []

    def _shaped(self, file: StagedFile, batch: StagedBatch, records: pl.DataFrame) -> list[StagedRow]:
        """Convert `records` of `batch` to rows. A covered row gets its `approved_hash`, which its override keeps."""
        batch_rows = staged_rows(self._loose.shaped(file, records).rows())
        if batch.approved:
            for index, row in enumerate(batch_rows):
                if row.status in (RowStatus.READY, RowStatus.DISMISSED):  # DISMISSED: withdrawn after the approval
                    batch_rows[index] = row._replace(approved_hash=compute_approval_hash(row))
        return batch_rows

    def _with_key(self, filter: RowFilter, keys: dict[str, list[str]]) -> list[StagedRow]:
        ids: list[RowId] = []
        holders: list[RowId] = []  # one may hold the key in a newer form than its own
        for feed, forms in keys.items():
            wanted = pl.Series(forms)
            holders += [
                RowId(*id) for id in self._keys.holders(feed, wanted).select("holder_file", "holder_line").rows()
            ]
            ids += self._loose.ids(self._loose.has_key(feed, wanted))
            for batch, found in self._batches.with_keys(feed, wanted):
                ids += [RowId(batch.file_id, line) for line in found[LINE]]
        owners = self._files.by_id(id.file_id for id in ids + holders)
        among = self._by_id(rows, ids + holders) if filter.needs_loose_rows else []
        fitting = {id for each in among for id in self._loose.ids(each, *self._conditions(filter))}
        return [
            row
            for row in self.get(ids + holders)
            if (row.key in keys[owners[row.file_id].feed] or (row.id in holders and not is_erased(row)))
            and filter.file in (None, row.file_id, owners[row.file_id].name)
            and row.status in (filter.statuses or RowStatus)
            and (row.deletes or not filter.deletes)
            and (row.id in fitting or not filter.needs_loose_rows)
            and not (filter.arrived_before and owners[row.file_id].arrived_at >= filter.arrived_before)
        ]

    def open_with_keys(
        self, feed: str, keys: pl.Series, before_file: int = 2**31 - 1, besides: Container[RowId] = ()
    ) -> list[StagedRow]:
        """Gives the open rows with these keys. Records of returned files take no key, and so are left out."""
        # Open rows are mostly few. Then it is quicker to fetch all their keys than to look up each of ours.
        if not (few := self._db.scalars(_OPEN_KEYS, {"feed": feed, "file": before_file, "limit": len(keys) + 1}).all()):
            return []
        if len(few) <= len(keys):
            keys = keys.filter(keys.is_in(pl.Series(few, dtype=pl.String).implode()))
        wanted = _IS_OPEN, (rows.c.file_id + 0) < before_file, rows.c.corrects.is_(None)
        found = self._loose.ids(self._loose.has_key(feed, keys), *wanted) if len(keys) else []
        return self._loose.get(id for id in found if id not in besides)

    def superseded_by(self, feed: str, ids: Iterable[RowId]) -> list[StagedRow]:
        """Gives the rows in whose place any of these stand, and the records of returned files that named them."""
        if not len(names := pl.Series(list(map(str, ids)), dtype=pl.String)):
            return []
        is_displaced = rows.c.status == RowStatus.SUPERSEDED, self._backend.among(rows.c.superseded_by, names)
        found = self._loose.ids(rows.c.feed == feed, *is_displaced)
        for batch in self._batches.with_superseded(feed):
            lines = batch.superseded_lines().filter(pl.col(SUPERSEDED_BY).is_in(names.implode()))[LINE]
            found += [RowId(batch.file_id, line) for line in lines]
        wanted = set(names)
        return [row for row in self.get(found) if row.status == RowStatus.SUPERSEDED and row.superseded_by in wanted]

    def correcting(self, feed: str, ids: Iterable[RowId]) -> list[StagedRow]:
        """Gives the records of returned files that name any of these rows."""
        names = pl.Series(list(map(str, ids)), dtype=pl.String)
        return self._loose.where(rows.c.feed == feed, self._backend.among(rows.c.corrects, names))

    def highest_numbers(self, file_id: int, others: list[str]) -> dict[str, int]:
        """Gives the highest `_occurrence` in a file, for each of these values of the key's other fields."""
        loose = self._db.execute(sa.select(rows.c.line, rows.c.entity).where(rows.c.file_id == file_id)).all()
        noted = {line: note for line, entity in loose if (note := note_of(entity, NUMBER))}
        notes = [pl.Series(list(noted.values()), dtype=pl.String)]
        for batch in self._batches.of_file(file_id):
            if NUMBER in (records := self._batches.packed(batch).records([NUMBER, RAW])).columns:
                wanted = pl.col(NUMBER).str.replace(r"^[0-9]+\|", "").is_in(others), ~pl.col(LINE).is_in(list(noted))
                notes.append(records.filter(wanted)[NUMBER])
        parts = pl.concat(notes).str.splitn("|", 2).struct.rename_fields(["number", KEY]).struct.unnest()
        return dict(parts.group_by(KEY).agg(pl.col("number").cast(pl.Int64).max()).rows())

    def exceptions(self, file_id: int, after_line: int, limit: int, last_line: int = 2**62) -> list[StagedRow]:
        """Gives a page of the file's rows that are or were open, or have changed since they arrived."""
        return self._loose.where(rows.c.file_id == file_id, rows.c.line.between(after_line + 1, last_line), limit=limit)

    def with_doubtful_keys(self, file_id: int, fields: list[str], after_line: int, limit: int) -> list[StagedRow]:
        """Gives a page of a file's invalid records that are edited, lack a key, or have a problem in these fields.

        They are open, or were when a later file superseded them.
        """
        named = (rows.c.problems.contains(f'"field":{to_json(name)}', autoescape=True) for name in fields)
        is_doubtful = sa.or_(rows.c.key.is_(None), rows.c.edits.is_not(None), *named)
        own = rows.c.file_id == file_id, rows.c.line > after_line, rows.c.was_open | _IS_OPEN, ~rows.c.valid
        return self._loose.where(*own, _HAS_RECORD, is_doubtful, limit=limit)

    def missing(self, file_id: int, *, waiting: bool, limit: int) -> list[StagedRow]:
        """Gives a snapshot's loose deletes that are READY.

        With `waiting`, it gives those that are in ERROR because a record of their file has a doubtful key.
        """
        status = unindexed(rows.c.status)
        wanted = (status == RowStatus.ERROR) & _has_error(SNAPSHOT) if waiting else status == RowStatus.READY
        return self._loose.where(rows.c.file_id == file_id, rows.c.deletes == MISSING, wanted, limit=limit)

    def open_after(self, returned: StagedFile, *, also_awaiting: bool) -> list[RowId]:
        """Gives the rows that are still open after a returned file has corrected them.

        Those that wait for an approval are included only with `also_awaiting`.
        """
        records = rows.alias()
        named = sa.select(records.c.corrects).where(records.c.file_id == returned.id)
        name = sa.cast(rows.c.file_id, sa.Text) + ":" + sa.cast(rows.c.line, sa.Text)
        query = sa.select(rows.c.file_id, rows.c.line).where(rows.c.status.in_(OPEN), rows.c.feed == returned.feed)
        query = query.where(name.in_(named.where(unindexed(records.c.status) == RowStatus.SUPERSEDED)))
        found = self._db.execute(query if also_awaiting else query.where(~_has_error(APPROVAL)))
        return sorted(RowId(*id) for id in found)

    def had_errors(self, file_id: int) -> bool:
        """Tells whether `for_error_file` gives any row `as_staged`."""
        return bool(self._db.scalar(_HAD_ERRORS, {"file": file_id}))

    def for_error_file(self, file_id: int, after_line: int, limit: int, *, as_staged: bool) -> pl.DataFrame:
        """Gives a page of a file's open rows. `as_staged` adds those that a later file superseded while open."""
        schema = {name: SCHEMA[name] for name in (LINE, KEY, "version", "original", "edits", RAW, PROBLEMS, "corrects")}
        is_listed = rows.c.was_open | _IS_OPEN if as_staged else _IS_OPEN
        wanted = rows.c.file_id == file_id, rows.c.line > after_line, is_listed, _HAS_RECORD
        query = sa.select(*(rows.c[name] for name in schema)).where(*wanted)
        return self._frame(query.order_by(rows.c.line).limit(limit), schema)
