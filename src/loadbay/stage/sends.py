"""Answers the questions about sends that arise outside delivery: which rows are on their way, and when one arrived."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import RowId, StagedRow, to_json
from loadbay.results import RowStatus
from loadbay.stage.files import WAS_SENT, StagedFile
from loadbay.stage.loose import LooseRows, unindexed
from loadbay.stage.queries import Queries
from loadbay.stage.tables import files, rows, sends

_UNANSWERED = sends.c.state == "unanswered"
_DECLINED = sends.c.last_word.is_not_distinct_from("declined")


@dataclass(eq=False)
class Sends(Queries):
    _loose: LooseRows

    def in_flight(self, among: Iterable[StagedRow]) -> set[RowId]:
        """Gives the ids of those rows that are in a send which may be having its effect. They cannot change."""
        records = self._db.execute(sends.select().where(_UNANSWERED, ~_DECLINED)).all()

        def includes(record: Any, row: StagedRow) -> bool:
            if record.batch_id is None or row.was_changed:  # a row that has changed is loose
                return bool(row.send_id == record.id)
            return bool(row.file_id == record.file_id and record.first_line <= row.line <= record.last_line)

        return {row.id for row in among if row.status == RowStatus.READY and any(includes(r, row) for r in records)}

    def in_doubt(self, feed: str) -> dict[int, int]:
        """Counts, by file, the feed's rows in unanswered sends that may have reached the target."""
        query = sa.select(files.c.id, sa.func.sum(sends.c.rows)).join_from(sends, files).group_by(files.c.id)
        found = self._db.execute(query.where(_UNANSWERED, ~_DECLINED, files.c.feed == feed).order_by(files.c.id))
        return {id: int(count) for id, count in found}

    def any_after(self, file: StagedFile) -> bool:
        """Tells whether the target has a row of a later file, or may have one."""
        later = sa.select(files.c.id).where(files.c.id > file.id, unindexed(files.c.feed) == file.feed)
        return self._db.scalar(later.where(WAS_SENT).limit(1)) is not None

    def confirm_repeat(self, file_ids: Iterable[int], may: bool = True) -> None:
        self._db.execute(sends.update().where(_UNANSWERED, sends.c.file_id.in_(file_ids)).values(may_repeat=may))

    def cancel_declined(self, changed: Iterable[RowId]) -> None:
        """Forgets the sends that the target has only ever declined, where a row among their lines has changed."""
        records = self._db.execute(sends.select().where(_UNANSWERED, _DECLINED)).all()
        ids = list(changed) if records else []
        for record in records:
            if any(id.file_id == record.file_id and record.first_line <= id.line <= record.last_line for id in ids):
                self._db.execute(sends.delete().where(sends.c.id == record.id))
                own = rows.c.file_id == record.file_id, rows.c.send_id == record.id
                self._db.execute(rows.update().where(*own).values(send_id=None))

    def given_up(self, ids: Iterable[str]) -> dict[str, list[StagedRow]]:
        """Gives the rows of each of these sends that was given up, unless one of its rows has left the send since."""
        among = self._backend.among(sends.c.id, pl.Series(list(ids), dtype=pl.String))
        whole = {}
        for record in self._db.execute(sends.select().where(among, sends.c.state == "doubtful")).all():
            lines = rows.c.line.between(record.first_line, record.last_line)
            loose = self._loose.where(rows.c.file_id == record.file_id, lines, rows.c.send_id == record.id)
            if len(loose) == record.rows:
                whole[record.id] = loose
        return whole

    def try_again(self, id: str) -> None:
        """Makes a send that was given up unanswered again, so that delivery repeats it."""
        again = {"state": "unanswered", "attempts": 0, "last_word": None}
        self._db.execute(sends.update().where(sends.c.id == id).values(again))

    def _with_answers(self, file_id: int, first: int, last: int) -> list[tuple[Any, dict[str, Any]]]:
        overlaps = sends.c.file_id == file_id, sends.c.first_line <= last, sends.c.last_line >= first
        query = sends.select().where(sends.c.state == "answered", *overlaps, sends.c.answers.is_not(None))
        return [(record, json.loads(record.answers)) for record in self._db.execute(query)]

    def _around(self, among: Iterable[StagedRow]) -> Iterator[tuple[Any, dict[str, Any]]]:
        delivered = sorted(row.id for row in among if row.status == RowStatus.COMPLETED)
        for file_id, own in groupby(delivered, lambda id: id.file_id):
            lines = [id.line for id in own]
            yield from self._with_answers(file_id, lines[0], lines[-1])

    def answers(self, among: Iterable[StagedRow]) -> dict[RowId, Any]:
        """Gives what the target said on taking these rows, and perhaps some others."""
        around = self._around(among)
        return {RowId(send.file_id, int(line)): value for send, own in around for line, value in own.items()}

    def answers_by_line(self, file_id: int, first: int, last: int) -> dict[int, Any]:
        return {int(line): value for _, own in self._with_answers(file_id, first, last) for line, value in own.items()}

    def drop_answers(self, of: list[StagedRow]) -> None:
        ids = {row.id for row in of}
        for record, own in self._around(of):
            kept = {line: value for line, value in own.items() if RowId(record.file_id, int(line)) not in ids}
            self._db.execute(sends.update().where(sends.c.id == record.id).values(answers=to_json(kept)))

    def delivered_at(self, row: StagedRow) -> datetime | None:
        in_range = sa.literal(row.line).between(sends.c.first_line, sends.c.last_line) & sends.c.batch_id.is_not(None)
        wanted = sends.c.id == row.send_id if row.send_id else in_range
        query = sa.select(sends.c.answered_at).where(
            sends.c.state == "answered", sends.c.file_id == row.file_id, wanted
        )
        return self._db.scalar(query) if row.status == RowStatus.COMPLETED else None
