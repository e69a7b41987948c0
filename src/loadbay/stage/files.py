"""Finds files, and adds up their counts."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import takewhile
from typing import Any, Literal
from urllib.parse import quote, unquote_to_bytes

import polars as pl
import sqlalchemy as sa

from loadbay.core.reasons import Reason, dump_reasons, in_words, load_reasons
from loadbay.core.records import Layout, Span, from_json, now, storable_text, to_json
from loadbay.messages import Audience, Message, to_message
from loadbay.results import Activity, File, FileStatus, Forecast, RowStatus
from loadbay.stage.queries import Queries, within
from loadbay.stage.tables import COUNTS, files, sends

_PATHS = ("path", "destination")
# A literal, so that the partial index serves the query.
_HAS_READY = sa.text("ready > 0")
_ALL = files.select().order_by(files.c.id)
_ID, _OF_FEED = sa.bindparam("id", type_=sa.Integer), _ALL.where(files.c.feed == sa.bindparam("feed"))
_ONE, _AT_GATE = _ALL.where(files.c.id == _ID), _OF_FEED.where(files.c.gate.is_not(None))
_TO_DELIVER = _OF_FEED.where(_HAS_READY, files.c.id > _ID, files.c.gate.is_(None)).limit(sa.bindparam("limit"))
_WITH_CELLS = _OF_FEED.where(files.c.cells_hash == sa.bindparam("hash"))
_WITH_BYTES = _OF_FEED.where(files.c.sha256 == sa.bindparam("sha256"), files.c.id != _ID)
_WITH_ROWS = (
    _OF_FEED.with_only_columns(files.c.id)
    .where(files.c.id > _ID, files.c.records > 0, files.c.step != "reading")
    .limit(1)
)
IS_ERROR_FILE = files.c.layout.contains('"is_error_file":true')
# The target has one of the file's rows, or may have one.
WAS_SENT = (files.c.completed > 0) | sa.exists().where(
    sends.c.state.in_(["unanswered", "doubtful"]), sends.c.file_id == files.c.id
)
_STILL_COUNTS = (files.c.status != FileStatus.FAILED) | files.c.withdrawal.is_(None)


@dataclass(frozen=True)
class Twin:
    """The second file of an arrival, which has the lines."""

    name: str
    size: int
    stamp: str
    path: str
    destination: str | None = None


@dataclass(frozen=True, kw_only=True)
class StagedFile(File):
    step: Literal["reading", "resolving", "staged"]
    size: int
    stamp: str
    rules: str
    layout: Layout
    adopted: bool
    purged: bool
    place: Literal["waiting", "kept", "done"]  # whether the source's file is still to be moved
    path: str  # where it is on the source; empty for a file that was handed to us
    destination: str | None  # where its move is going
    key_reading: str | None
    first_name: str | None
    waits_for: list[Reason]  # empty unless it is at the gate
    doubts: list[Reason]
    approved_by: str | None
    changing: str | None
    behind: list[int]
    owes_reply: bool
    ends_open: bool
    cells_hash: str | None
    number: int | None
    twin: Twin | None
    unproven: str | None  # the sender that its mail names, if nothing proves that
    reason_message: Message | None  # `reason` as a code with parameters
    modified_at: float | None
    found_after: int | None
    is_twin: bool = False

    @property
    def parts(self) -> "list[StagedFile]":
        """Gives each of its files on the source, so that they can be claimed and moved alike."""
        return [self, replace(self, twin=None, is_twin=True, **vars(self.twin))] if self.twin else [self]

    @property
    def came(self) -> int:
        """Counts the rows that its sender wrote."""
        return self.records - self.missing

    @property
    def is_staged(self) -> bool:
        """Tells whether its import has ended, so that each of its rows has a status."""
        return self.step == "staged"

    @property
    def is_returned(self) -> bool:
        """Tells whether it is an error file that has come back, and so corrects other files' rows."""
        return self.layout.is_error_file and not self.adopted

    def public(self, audience: Audience = Audience.TEAM) -> File:
        """Return the file as `Project` shows it, with its `reason` rendered for `audience`."""
        values = {field.name: getattr(self, field.name) for field in fields(File)}
        if self.reason_message and audience is Audience.PARTNER:
            values["reason"] = storable_text(self.reason_message.render(audience))
        return File(**values)


def _load_reason(text: str | None, encoded: str | None) -> Message | None:
    if text is None:
        return None
    if encoded is None:
        return to_message(text)
    return Message.from_json(encoded)


def to_file(found: sa.RowMapping) -> StagedFile:
    values = dict(found)
    counts = {status: values.pop(column) for status, column in COUNTS.items()}
    values |= {name: values[name] and os.fsdecode(unquote_to_bytes(values[name])) for name in _PATHS}
    reasons, is_withdrawn = load_reasons(found["gate"]), found["withdrawal"] is not None
    values |= {
        "version": values.pop("revision"),
        "gate": in_words(reasons),
        "reasons": [reason.kind for reason in reasons],
        "waits_for": reasons,
        "reason_message": _load_reason(found["reason"], found["reason_message"]),
        "doubts": load_reasons(found["doubts"]),
        "status": FileStatus(found["status"]),
        "withdrawn": is_withdrawn,
        "needs_approval": any(reason.needs_approval for reason in reasons) and not is_withdrawn,
        "skipped": from_json(found["skipped"]),
        "snapshot": found["snapshot"] and Forecast(**from_json(found["snapshot"])),
        "twin": found["twin"] and Twin(**json.loads(found["twin"])),  # its path need not be text
        "behind": from_json(found["behind"] or "[]"),
        "layout": Layout.from_json(found["layout"]) if found["layout"] else Layout([], [], ","),
    }
    return StagedFile(rows={status: count for status, count in counts.items() if count}, **values)


def to_columns(values: dict[str, Any]) -> dict[str, Any]:
    """Gives a file's values as the stage keeps them. Paths are percent-encoded, since a name need not be text."""
    if "reason" in values:
        reason = values["reason"]
        values["reason_message"] = reason.to_json() if isinstance(reason, Message) else None
        values["reason"] = reason and str(reason)
    for name, value in values.items():
        if name in ("layout", "skipped", "behind", "snapshot") and value is not None:
            values[name] = to_json(value)
        elif name == "twin" and value:
            values[name] = json.dumps(vars(value))
        elif name in ("gate", "doubts"):
            values[name] = dump_reasons(value)
        elif name in _PATHS and value:
            values[name] = quote(os.fsencode(value))
        elif isinstance(value, str):
            values[name] = storable_text(value)
    return values


class Files(Queries):
    def _all(self, *conditions: Any, limit: int | None = None) -> list[StagedFile]:
        return self._found(_ALL.where(*conditions).limit(limit))

    def _found(self, query: sa.Select[Any], **values: Any) -> list[StagedFile]:
        return [to_file(found) for found in self._db.execute(query, values).mappings()]

    def find(self, id: int) -> StagedFile | None:
        return next(iter(self._found(_ONE, id=id)), None) if abs(id) < 2**31 else None

    def get(self, id: int) -> StagedFile:
        return self._found(_ONE, id=id)[0]

    def by_id(self, ids: Iterable[int]) -> dict[int, StagedFile]:
        wanted = pl.Series(list(set(ids)), dtype=pl.Int64)
        return {file.id: file for file in self._all(self._backend.among(files.c.id, wanted))}

    def matching(
        self,
        feeds: list[str] | None = None,
        file: int | str | None = None,
        statuses: Iterable[FileStatus] = (),
        before: int | None = None,
        last: int | None = None,
        *,
        name_has: str | None = None,
        arrived: Span = (None, None),
    ) -> list[StagedFile]:
        conditions = file_conditions(feeds, file) + ([files.c.status.in_(statuses)] if statuses else [])
        conditions += [] if before is None else [files.c.id < max(0, min(before, 2**31 - 1))]
        conditions += [files.c.name.icontains(storable_text(name_has), autoescape=True)] if name_has else []
        conditions += within(files.c.arrived_at, arrived)
        latest = sa.select(files.c.id).where(*conditions).order_by(files.c.id.desc()).limit(last)
        return self._all(*conditions if last is None else [files.c.id.in_(latest)])

    def ids(self, feed: str, status: FileStatus, since: datetime | None = None) -> list[int]:
        lately = [_STILL_COUNTS, *([files.c.arrived_at >= since] if since else [])]
        return list(
            self._db.scalars(sa.select(files.c.id).where(files.c.feed == feed, files.c.status == status, *lately))
        )

    def from_id_on(
        self, id: int, feeds: list[str] | None, file: int | str | None, with_rows: Iterable[RowStatus]
    ) -> Iterator[StagedFile]:
        has_rows = sa.or_(*(files.c[COUNTS[status]] > 0 for status in with_rows))
        while page := self._all(files.c.id >= id, has_rows, *file_conditions(feeds, file), limit=100):
            yield from page
            id = page[-1].id + 1

    def unfinished(self, feed: str) -> list[StagedFile]:
        return self._all(files.c.feed == feed, files.c.step.in_(["reading", "resolving"]))

    def waiting(self, feed: str) -> list[StagedFile]:
        return self._all(files.c.feed == feed, files.c.place == "waiting")

    def in_place(self, feed: str, names: list[str] | None) -> list[StagedFile]:
        """Gives the files that we have taken but not moved, of all names or of these."""
        named = self._backend.among(files.c.name, pl.Series(list(map(storable_text, names or ())), dtype=pl.String))
        return self._all(files.c.feed == feed, sa.true() if names is None else named, files.c.place != "done")

    def half_withdrawn(self, feed: str) -> list[StagedFile]:
        """Gives the withdrawn files that still have rows to dismiss."""
        left = files.c.ready + files.c.error + files.c.rejected + sa.case((files.c.adopted, files.c.completed), else_=0)
        return self._all(files.c.feed == feed, files.c.withdrawal.is_not(None), left > 0)

    def list_adopted(self, feed: str) -> list[StagedFile]:
        return self._all(files.c.feed == feed, files.c.adopted)

    def withdrawn_by(self, change: int) -> list[StagedFile]:
        return self._all(files.c.withdrawal == change)

    def at_gate(self, feed: str) -> list[StagedFile]:
        return self._found(_AT_GATE, feed=feed)

    def not_begun(self, feed: str, after: int = 0) -> list[StagedFile]:
        """Gives the files that have rows to send, and of which nothing is or may be in the target."""
        is_open = files.c.status.in_([FileStatus.ERROR, FileStatus.IMPORTING])
        sent = sa.exists().where(sends.c.state.in_(["unanswered", "answered"]), sends.c.file_id == files.c.id)
        is_unsent = files.c.completed == files.c.unchanged, ~sent
        found = {
            file.id: file
            for waits in (_HAS_READY, is_open)
            for file in self._all(files.c.feed == feed, waits, files.c.id > after, *is_unsent)
            if file.step != "reading" and not (file.withdrawn or file.adopted or file.layout.is_error_file)
        }
        return [file for _, file in sorted(found.items())]

    def last_passed(self, feed: str, before: int) -> StagedFile | None:
        """Gives the last file before `before` that passed the gate, for a new file to be compared with.

        Error files do not count, nor do FAILED, withdrawn or adopted ones.
        """
        passed = files.c.gate.is_(None), files.c.withdrawal.is_(None), ~files.c.adopted
        whole = files.c.status != FileStatus.FAILED, ~IS_ERROR_FILE
        query = sa.select(sa.func.max(files.c.id)).where(files.c.feed == feed, files.c.id < before, *passed, *whole)
        return self.find(self._db.scalar(query.where(files.c.step == "staged")) or 0)

    def between(self, feed: str, after: int, before: int = 2**31 - 1) -> list[StagedFile]:
        """Gives the files between these two that have been read, and are not FAILED."""
        usable = files.c.step != "reading", files.c.status != FileStatus.FAILED
        return self._all(files.c.feed == feed, files.c.id > after, files.c.id < before, *usable)

    def with_waiting_deletes(self, feed: str) -> list[StagedFile]:
        """Gives the snapshots that lack keys and have open rows."""
        return self._all(files.c.feed == feed, files.c.status == FileStatus.ERROR, files.c.missing > 0)

    def numbers(self, feed: str, after: int, before: int) -> list[tuple[int, bool]]:
        """Gives the `number` of each file between these two, and whether it stands: it is not FAILED or withdrawn."""
        stands = (files.c.status != FileStatus.FAILED) & files.c.withdrawal.is_(None)
        between = files.c.feed == feed, files.c.id > after, files.c.id < before, files.c.number.is_not(None)
        return [
            (number, bool(own)) for number, own in self._db.execute(sa.select(files.c.number, stands).where(*between))
        ]

    def last_sent(self, feed: str) -> int:
        """Gives the last file of which the target holds or may hold a row, or else 0."""
        query = sa.select(sa.func.max(files.c.id)).where(files.c.feed == feed, WAS_SENT)
        return self._db.scalar(query) or 0

    def owing_a_reply(self, feed: str) -> list[StagedFile]:
        return self._all(files.c.feed == feed, sa.text("owes_reply"), files.c.ready == 0, files.c.step == "staged")

    def has_used(self, feed: str, rules: str) -> bool:
        return bool(self._all(files.c.feed == feed, files.c.rules == rules, limit=1))

    def next_to_deliver(self, feed: str, after: int = 0, limit: int = 1) -> list[StagedFile]:
        found = self._found(_TO_DELIVER, feed=feed, id=after, limit=limit)
        return list(takewhile(lambda file: file.is_staged, found))

    def with_bytes(self, feed: str, sha256: str, other_than: int) -> list[StagedFile]:
        return self._found(_WITH_BYTES, feed=feed, sha256=sha256, id=other_than)

    def with_cells(self, feed: str, cells_hash: str) -> list[StagedFile]:
        return self._found(_WITH_CELLS, feed=feed, hash=cells_hash)

    def has_rows(self, feed: str, after_file: int = 0) -> bool:
        return self._db.scalar(_WITH_ROWS, {"feed": feed, "id": after_file}) is not None

    def renamed_from(self, name: str, besides: str) -> list[str]:
        """Gives the other feeds that had this name when they first staged a row."""
        query = sa.select(files.c.feed).distinct().where(files.c.first_name == name, files.c.feed != besides)
        return list(self._db.scalars(query))

    def first_name(self, feed: str) -> str | None:
        """Gives the name that a feed had when it first staged a row, if it has been renamed since."""
        return self._db.scalar(  # type: ignore[no-any-return]
            sa.select(files.c.first_name).where(files.c.feed == feed, files.c.first_name.is_not(None)).limit(1)
        )

    def last_id(self) -> int:
        return self._db.scalar(sa.select(sa.func.max(files.c.id))) or 0

    def totals(self, feed: str) -> tuple[dict[FileStatus, int], dict[RowStatus, int]]:
        sums = [sa.func.sum(files.c[column]) for column in COUNTS.values()]
        query = sa.select(files.c.status, sa.func.count(), *sums).where(files.c.feed == feed, _STILL_COUNTS)
        found = self._db.execute(query.group_by(files.c.status).order_by(files.c.status)).all()
        rows = {status: int(sum(row[index] for row in found)) for index, status in enumerate(COUNTS, 2)}
        return {FileStatus(row[0]): row[1] for row in found}, {s: n for s, n in rows.items() if n}

    def activity(self, feed: str, days: int, delivery_seen_at: datetime | None) -> Activity:
        dates = [now().date() - timedelta(back) for back in reversed(range(days))]
        day, sums = sa.func.date(files.c.arrived_at), [sa.func.sum(files.c[column]) for column in COUNTS.values()]
        is_from_sender = files.c.feed == feed, ~files.c.adopted
        lately = *is_from_sender, files.c.arrived_at >= datetime.combine(dates[0], time(), UTC)
        found = {
            date.fromisoformat(str(when)): {status: int(n) for status, n in zip(COUNTS, counts, strict=True) if n}
            for when, *counts in self._db.execute(sa.select(day, *sums).where(*lately).group_by(day))
        }
        oldest = self._all(files.c.feed == feed, files.c.status == FileStatus.ERROR, limit=1)
        last_file = self.find(self._db.scalar(sa.select(sa.func.max(files.c.id)).where(*is_from_sender)) or 0)
        last = last_file.public() if last_file else None
        adopted_sum = sa.select(sa.func.sum(files.c.completed)).where(files.c.feed == feed, files.c.adopted)
        adopted_rows = int(self._db.scalar(adopted_sum) or 0)
        by_day = {when: found.get(when, {}) for when in dates}
        return Activity(oldest[0].arrived_at if oldest else None, last, by_day, delivery_seen_at, adopted_rows)


def file_conditions(feeds: list[str] | None, file: int | str | None) -> list[sa.ColumnElement[bool]]:
    conditions: list[sa.ColumnElement[bool]] = [] if feeds is None else [files.c.feed.in_(feeds)]
    if isinstance(file, int):
        conditions.append(files.c.id == file if abs(file) < 2**31 else sa.false())
    elif file is not None:
        conditions.append(files.c.name == storable_text(file))
    return conditions
