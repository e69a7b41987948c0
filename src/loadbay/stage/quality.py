"""How many rows of each feed have been open, why, and for how long."""

from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from loadbay.core.problems import first_causes
from loadbay.core.records import MISSING, RowId, Span, StagedRow, now
from loadbay.results import OPEN, FileStatus, ProblemCount
from loadbay.stage.files import IS_ERROR_FILE
from loadbay.stage.queries import Queries, frame_of, within
from loadbay.stage.tables import files, handled, rows

_IS_FROM_SENDER = ~files.c.adopted, files.c.layout.is_(None) | ~IS_ERROR_FILE
_IS_FAILED = files.c.status == FileStatus.FAILED


class Figures(NamedTuple):
    files: int
    failed: int
    rows: int
    ever_open: int
    median_seconds: float | None
    causes: list[ProblemCount]


class Quality(Queries):
    def note(self, changed: list[tuple[StagedRow, StagedRow]]) -> None:
        """Keeps the first cause of each open row that changes, and how long after its arrival it was cleared.

        What an import clears by itself was never open to anyone, and is left out.
        """
        changed = [
            (old, new) for old, new in changed if (old.status in OPEN or new.status in OPEN) and not old.is_missing
        ]
        if not changed:
            return
        among = self._backend.among(files.c.id, pl.Series(list({row.file_id for row, _ in changed})))
        query = sa.select(files.c.id, files.c.arrived_at).where(among, files.c.step == "staged")
        ages = {id: int((now() - at).total_seconds()) for id, at in self._db.execute(query)}
        changed = [pair for pair in changed if pair[0].file_id in ages]
        ids = sa.select(handled.c.file_id, handled.c.line)
        conditions = self._by_id(handled, (row.id for row, _ in changed))
        known = {RowId(*id) for condition in conditions for id in self._db.execute(ids.where(condition))}
        seconds = {row.id: None if row.status in OPEN else ages[row.file_id] for _, row in changed}
        for age in {seconds[id] for id in known}:
            for condition in self._by_id(handled, (id for id in known if seconds[id] == age)):
                self._db.execute(handled.update().where(condition).values(seconds=age))
        if new := [(*r.id, seconds[r.id], r.problems) for r, _ in changed if r.status in OPEN and r.id not in known]:
            schema = dict.fromkeys(["file_id", "line", "seconds"], pl.Int64) | {"problems": pl.String}
            frame = frame_of(new, schema)
            self._backend.insert_frame(
                self._db, handled, frame.drop("problems").hstack(first_causes(frame["problems"]))
            )

    def figures(self, feed: str, arrived: Span) -> Figures:
        """Gives the figures of the files that came in this time.

        Returned error files and adopted keys are left out. A withdrawn file counts, but its rows do not.
        """
        own = files.c.feed == feed, files.c.step == "staged", *_IS_FROM_SENDER, *within(files.c.arrived_at, arrived)
        stands, count = files.c.withdrawal.is_(None), sa.func.count()
        sums = (sa.func.sum(rows).filter(stands) for rows in (files.c.records, files.c.missing))
        found = self._db.execute(sa.select(count, count.filter(_IS_FAILED), *sums).where(*own)).one()
        came, failed, records, missing = (int(number or 0) for number in found)
        counted = sa.select(files.c.id).where(*own, stands)
        cleared = handled.c.file_id.in_(counted), handled.c.seconds.is_not(None)
        is_open: list[Any] = [rows.c.status.in_(OPEN), rows.c.feed == feed, (rows.c.file_id + 0).in_(counted)]
        if missing:  # otherwise the index alone can answer
            is_open.append(rows.c.deletes.is_distinct_from(MISSING))
        times = self._backend.count_each(self._db, sa.select(handled.c.seconds).where(*cleared))
        causes, ever_open = Counter[tuple[str | None, str]](), 0
        for table, conditions in ((handled, cleared), (rows, is_open)):
            query = sa.select(table.c.cause_field, table.c.cause).where(*conditions)
            for field, cause, number in self._backend.count_each(self._db, query):
                causes.update({(field, cause): number} if cause else {})
                ever_open += number
        return Figures(
            came,
            failed,
            records - missing,
            ever_open,
            _median(times),
            [ProblemCount(feed, *cause, number) for cause, number in causes.most_common()],
        )

    def arrivals(self, feed: str, last: int | None = None) -> list[datetime]:
        """Gives the times at which the sender's files came, without FAILED and withdrawn ones.

        With `last`, it gives only that many of the latest.
        """
        query = sa.select(files.c.arrived_at).where(files.c.feed == feed, ~_IS_FAILED, *_IS_FROM_SENDER)
        query = query.where(files.c.withdrawal.is_(None))
        return sorted(self._db.scalars(query.order_by(files.c.id.desc()).limit(last)))

    def open_before(self, feed: str, moment: datetime) -> int:
        old = files.c.feed == feed, files.c.status == FileStatus.ERROR, files.c.arrived_at < moment
        return int(self._db.scalar(sa.select(sa.func.sum(files.c.error + files.c.rejected)).where(*old)) or 0)


def _median(counted: list[tuple[Any, ...]]) -> float | None:
    frame = frame_of(counted, {"value": pl.Int64, "count": pl.UInt32})
    median: float | None = frame.select(pl.col("value").repeat_by("count").explode().median()).item()
    return median
