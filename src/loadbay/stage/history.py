"""Changes: who did what to which row, and what it takes to undo that."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import RowId, Span, StagedRow, from_json, now, storable_text
from loadbay.results import RowStatus
from loadbay.stage.loose import STATUSES
from loadbay.stage.queries import Queries, frame_of, within
from loadbay.stage.sends import Sends
from loadbay.stage.tables import changes, entries, files, rows


class HistoryEntry(NamedTuple):
    """What one change did to one row."""

    change_id: int
    file_id: int
    line: int
    status: RowStatus
    edits: str | None
    earlier: str | None
    keys: str | None
    stands: bool
    reason: str | None = None

    @property
    def id(self) -> RowId:
        return RowId._make(self[1:3])


class Editors(NamedTuple):
    names: list[str]
    reasons: list[str]


NO_EDITORS = Editors([], [])
_NAMES = HistoryEntry._fields
_SCHEMA = dict.fromkeys(_NAMES, pl.String) | dict.fromkeys(_NAMES[:3], pl.Int64) | {"stands": pl.Boolean}


@dataclass(eq=False)
class ChangeLog(Queries):
    _sends: Sends

    def open(
        self, action: str, author: str, reason: str | None, feed: str | None = None, file_id: int | None = None
    ) -> int:
        """Records a new change, and returns its id. Give `feed` and `file_id` if it is about a whole feed or file."""
        values = {"action": action, "author": storable_text(author), "reason": reason and storable_text(reason)}
        about = {"made_at": now(), "feed": feed, "file_id": file_id}
        id: int = self._db.execute(changes.insert().returning(changes.c.id), values | about).scalar_one()
        return id

    def action_of(self, change: int) -> str | None:
        return (
            self._db.scalar(sa.select(changes.c.action).where(changes.c.id == change)) if abs(change) < 2**31 else None
        )

    def about(self, file_id: int, actions: list[str]) -> list[int]:
        """Gives the changes with these actions that name a file, the latest first."""
        query = sa.select(changes.c.id).where(changes.c.file_id == file_id, changes.c.action.in_(actions))
        return list(self._db.scalars(query.order_by(changes.c.id.desc())))

    def keys_taken(self, feed: str, actions: list[str]) -> list[RowId]:
        """Gives the rows from which a change with one of these actions took their key."""
        query = sa.select(entries.c["keys"]).join(changes).join(files, files.c.id == entries.c.file_id)
        query = query.where(changes.c.action.in_(actions), entries.c["keys"].is_not(None), files.c.feed == feed)
        moves = map(from_json, self._db.scalars(query))
        return [RowId(*move["from"][:2]) for move in moves if move.get("from")]

    def feeds_of(self, change: int) -> list[str]:
        touched = sa.select(entries.c.file_id).where(entries.c.change_id == change)
        named = sa.select(changes.c.feed).where(changes.c.id == change, changes.c.feed.is_not(None))
        return sorted(self._db.scalars(sa.union(sa.select(files.c.feed).where(files.c.id.in_(touched)), named)))

    def add(self, new: list[HistoryEntry]) -> None:
        self._backend.insert_frame(self._db, entries, frame_of(new, _SCHEMA))

    def _where(self, *conditions: Any, limit: int | None = None, order: Any = sa.desc) -> list[HistoryEntry]:
        """Gives the entries that match, by default from the last row to the first."""
        query = sa.select(*(entries.c[name] for name in _NAMES)).where(*conditions).limit(limit)
        found = self._db.execute(query.order_by(order(entries.c.file_id), order(entries.c.line)))
        return [HistoryEntry._make((*entry[:3], STATUSES[entry[3]], *entry[4:])) for entry in found]

    def of_rows(self, ids: Iterable[RowId], change: int | None = None) -> list[HistoryEntry]:
        own = [entries.c.change_id == change] if change else []
        return [entry for among in self._by_id(entries, ids) for entry in self._where(among, *own)]

    def of_row(self, id: RowId) -> list[tuple[HistoryEntry, Any]]:
        """Gives each entry of a row with its change, the earliest first."""
        own = {entry.change_id: entry for entry in self.of_rows([id])}
        found = self._db.execute(changes.select().where(changes.c.id.in_(own)).order_by(changes.c.id))
        return [(own[change.id], change) for change in found]

    def editors(self, ids: Iterable[RowId]) -> dict[RowId, Editors]:
        """Gives the authors and the reasons of the changes that have edited or accepted each of these rows."""
        about = changes.c.author, changes.c.action, sa.func.coalesce(entries.c.reason, changes.c.reason).label("why")
        query, found = sa.select(entries, *about).join(changes).order_by(changes.c.id), dict[RowId, Editors]()
        for entry in (entry for among in self._by_id(entries, ids) for entry in self._db.execute(query.where(among))):
            if (is_edit := "edits" in from_json(entry.earlier or "{}")) or entry.action == "accept":
                own = found.setdefault(RowId(entry.file_id, entry.line), Editors([], []))
                if is_edit and entry.author not in own.names:
                    own.names.append(entry.author)
                if entry.why and entry.why not in own.reasons:
                    own.reasons.append(entry.why)
        return found

    def approvals(self, ids: list[RowId], after: int) -> dict[RowId, tuple[str, str | None]]:
        """Gives who first approved each of these rows or its file after the change `after`.

        The name comes with the edits that the row had at that time.
        """
        later = changes.c.action == "approve", changes.c.id > after
        query = sa.select(changes.c.file_id, changes.c.id, changes.c.author).where(*later).order_by(changes.c.id.desc())
        of_files = self._db.execute(query.where(changes.c.file_id.in_({id.file_id for id in ids})))
        by_file = {file_id: (change, author) for file_id, change, author in of_files}
        found = {id: by_file[id.file_id] for id in ids if id.file_id in by_file}
        of_rows = query.with_only_columns(entries.c.file_id, entries.c.line, changes.c.id, changes.c.author)
        for among in self._by_id(entries, ids):
            own = self._db.execute(of_rows.join_from(entries, changes).where(among, entries.c.stands))
            found |= {RowId(*id): (change, author) for *id, change, author in own}
        in_order = sorted(self.of_rows(found), key=lambda entry: entry.change_id)
        return {e.id: (found[e.id][1], e.edits) for e in in_order if e.change_id <= found[e.id][0]}

    def page(self, change: int, feed: str, before: RowId, limit: int) -> list[HistoryEntry]:
        of_feed = entries.c.file_id.in_(sa.select(files.c.id).where(files.c.feed == feed))
        earlier = sa.tuple_(entries.c.file_id, entries.c.line) < sa.tuple_(*before)
        return self._where(entries.c.change_id == change, of_feed, earlier, limit=limit)

    def in_order(self, change: int, feeds: list[str], after: RowId, limit: int) -> list[HistoryEntry]:
        visible = (entries.c.file_id + 0).in_(sa.select(files.c.id).where(files.c.feed.in_(feeds)))
        later = sa.tuple_(entries.c.file_id, entries.c.line) > sa.tuple_(*after)
        return self._where(entries.c.change_id == change, visible, later, limit=limit, order=sa.asc)

    def undoable(self, among: list[HistoryEntry], staged: list[StagedRow]) -> list[HistoryEntry]:
        """Gives the entries that are their row's latest, where nothing has happened to the row since."""
        latest: dict[RowId, int] = {}
        for entry in self.of_rows(row.id for row in staged):
            latest[entry.id] = max(latest.get(entry.id, 0), entry.change_id if entry.stands else 0)
        sent = self._sends.in_flight(staged)
        status = {row.id: row.status for row in staged if row.id not in sent}
        return [e for e in among if e.earlier and latest[e.id] == e.change_id and status.get(e.id) == e.status]

    def _matching(self, feeds: list[str], author: str | None, made: Span) -> sa.Select[Any]:
        visible = sa.select(files.c.id).where(files.c.feed.in_(feeds))
        touches = sa.exists().where(entries.c.change_id == changes.c.id, (entries.c.file_id + 0).in_(visible))
        query = changes.select().where(touches | changes.c.feed.in_(feeds), *within(changes.c.made_at, made))
        return query.where(sa.func.lower(changes.c.author) == sa.func.lower(storable_text(author))) if author else query

    def latest(self, feeds: list[str], author: str | None, made: Span, before: int | None, limit: int) -> list[Any]:
        """Gives the latest changes that touched these feeds, the last one first."""
        earlier = changes.c.id < max(0, min(2**31 - 1 if before is None else before, 2**31 - 1))
        query = self._matching(feeds, author, made).where(earlier)
        return list(self._db.execute(query.order_by(changes.c.id.desc()).limit(limit)))

    def following(self, feeds: list[str], author: str | None, made: Span, after: int, limit: int) -> list[Any]:
        query = self._matching(feeds, author, made).where(changes.c.id > after)
        return list(self._db.execute(query.order_by(changes.c.id).limit(limit)))

    def extent(self, change: int) -> tuple[int, RowId | None]:
        """Counts a change's rows, and gives the first."""
        own = sa.select(entries.c.file_id, entries.c.line).where(entries.c.change_id == change)
        first = self._db.execute(own.order_by(entries.c.file_id, entries.c.line).limit(1)).first()
        return self._db.execute(own.with_only_columns(sa.func.count())).scalar_one(), RowId(*first) if first else None

    def first_undoable(self, change: int) -> tuple[bool, int | None]:
        """Tells whether any of a change's rows can still be taken back, and until when delivery leaves that row."""
        later, own = entries.alias(), (rows.c.file_id == entries.c.file_id) & (rows.c.line == entries.c.line)
        is_same_row = later.c.file_id == entries.c.file_id, later.c.line == entries.c.line
        stands = entries.c.change_id == change, entries.c.stands, entries.c.earlier.is_not(None)
        # A row that is not loose has been withdrawn with its batch.
        has_status = sa.func.coalesce(rows.c.status, RowStatus.DISMISSED.value) == entries.c.status
        is_unsent = (rows.c.status != RowStatus.READY) | rows.c.send_id.is_(None)
        is_latest = ~sa.exists().where(*is_same_row, later.c.change_id > change, later.c.stands)
        query = sa.select(rows.c.waits_until).outerjoin_from(entries, rows, own)
        query = query.where(*stands, has_status, is_unsent, is_latest)
        found = self._db.execute(query.limit(1)).first()
        return found is not None, found and found[0]

    def wait_until(self, change: int, until: int | None) -> int:
        """Sets how long delivery leaves those of a change's rows that wait for an undo. Returns how many do."""
        own = sa.select(entries.c.file_id, entries.c.line).where(entries.c.change_id == change)
        waiting = sa.tuple_(rows.c.file_id, rows.c.line).in_(own), rows.c.waits_until.is_not(None)
        return self._db.execute(
            rows.update().where(*waiting, rows.c.send_id.is_(None)).values(waits_until=until)
        ).rowcount

    def merge(self, id: RowId, change: int, status: RowStatus, earlier: str, keys: str | None) -> None:
        """Rewrites the entry of a row that one change has changed a second time."""
        self._update([id], change, status=status, earlier=earlier, keys=keys)

    def mark_undone(self, ids: Iterable[RowId], change: int) -> None:
        self._update(ids, change, stands=False)

    def drop_values(self, ids: Iterable[RowId]) -> None:
        self._update(ids, None, edits=None, earlier=None)

    def _update(self, ids: Iterable[RowId], change: int | None, **values: Any) -> None:
        own = [entries.c.change_id == change] if change else []
        for among in self._by_id(entries, ids):
            self._db.execute(entries.update().where(among, *own).values(values))
