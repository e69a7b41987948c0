"""What the stage remembers of each feed, and of each version of its rules."""

import json
import uuid
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import now
from loadbay.core.schema import Schema
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Feed
from loadbay.stage.queries import Queries
from loadbay.stage.tables import alerts, changes, feeds, files, remembered, rows, rules

_AWAY = "away: "  # marks a stored trouble that may pass by itself

_IS_NAMED = feeds.c.name == sa.bindparam("feed")
_GET, _UPDATE = feeds.select().where(_IS_NAMED), feeds.update().where(_IS_NAMED)
_LOCK = _UPDATE.values(writes=feeds.c.writes + 1).returning(feeds.c.id)
_NEXT_SENDS = _UPDATE.values(sends=feeds.c.sends + sa.bindparam("count")).returning(feeds.c.stream, feeds.c.sends)
_DELIVERED = sa.select(rules.c.delivered).where(rules.c.version == sa.bindparam("version"))


@dataclass(frozen=True)
class FeedState:
    name: str
    id: int = 0
    stream: str = ""
    sends: int = 0
    key_form: str | None = None
    on_duplicate: str | None = None
    paused: bool = False
    refusals: int = 0
    source_trouble: str | None = None
    target_trouble: str | None = None
    failures: int = 0
    retry_at: datetime | None = None
    has_erased: bool = False
    created_at: datetime | None = None
    failed_at: datetime | None = None
    troubled_since: datetime | None = None
    rules: str | None = None
    key_reading: str | None = None
    declared_new: bool = False
    lookups: str | None = None
    delivery_seen_at: datetime | None = None
    writes: int = 0
    given_back: str = "{}"
    was_asked_to_wait: bool = False
    ends: str | None = None
    filled_lookups: str | None = None
    ledger_edition: int = 0
    forgotten_through: int = 0
    target_form: str | None = None
    has_deleted: bool = False
    series_after: int = 0
    series_start: int | None = None
    first_seen: str = "{}"
    key_scales: str | None = None
    key_digits_through: int = 0
    confirmed_key_reading: str | None = None
    usual_truncation_file: int | None = None
    found_after: str = "{}"

    @property
    def next_try(self) -> datetime | None:
        """When the back-off ends. A clock that has stepped back ends it at once."""
        return self.retry_at if self.failed_at and self.retry_at and self.failed_at <= now() < self.retry_at else None

    @property
    def lookups_with_rows(self) -> set[str]:
        return set(json.loads(self.filled_lookups or "[]"))

    def trouble(self, side: Literal["source", "target"]) -> tuple[str, int] | None:
        """Gives the message of one side's trouble, and its exit status."""
        if not (stored := self.source_trouble if side == "source" else self.target_trouble):
            return None
        return stored.removeprefix(_AWAY), AwayError.exit_status if stored.startswith(_AWAY) else SetupError.exit_status


class Feeds(Queries):
    def lock(self, name: str) -> None:
        if self._db.scalar(_LOCK, {"feed": name}) is None:
            self._insert_if_missing(feeds, name=name, stream=uuid.uuid4().hex, created_at=now())
            self._db.scalar(_LOCK, {"feed": name})

    def _insert_if_missing(self, table: sa.Table, **values: Any) -> None:
        self._db.execute(self._backend.insert(table).on_conflict_do_nothing(), values)

    def get(self, name: str) -> FeedState:
        found = self._db.execute(_GET, {"feed": name}).mappings().first()
        return FeedState(**found) if found else FeedState(name)

    def names(self) -> list[str]:
        return list(self._db.scalars(sa.select(feeds.c.name)))

    def writes(self) -> dict[str, int]:
        return dict(self._db.execute(sa.select(feeds.c.name, feeds.c.writes)).all())

    def note(self, name: str, /, **values: Any) -> None:
        """Sets these fields of the feed's `FeedState`."""
        self._db.execute(_UPDATE, {"feed": name, **values})

    def note_lookups_with_rows(self, name: str, lookups: set[str]) -> None:
        self.note(name, filled_lookups=json.dumps(sorted(lookups)))

    def pause(self, name: str, trouble: str | None) -> None:
        """Pauses the feed's delivery. `trouble` says why it paused itself, and is None for a pause by hand."""
        self.note(name, paused=True)
        if trouble:
            self.note(name, target_trouble=trouble, troubled_since=now(), failures=0)

    def resume(self, name: str) -> None:
        self.note(name, paused=False, refusals=0, target_trouble=None, failures=0, retry_at=None)

    def note_trouble(self, name: str, side: Literal["source", "target"], trouble: tuple[str, int] | None) -> None:
        stored = trouble and (_AWAY if trouble[1] == AwayError.exit_status else "") + trouble[0]
        known = self.get(name)
        since = known.troubled_since if known.source_trouble or known.target_trouble else now()
        self.note(name, troubled_since=since, **{f"{side}_trouble": stored})

    def back_off(self, name: str, failures: int, retry_at: datetime | None, *, was_asked: bool = False) -> None:
        self.note(name, failures=failures, failed_at=now(), retry_at=retry_at, was_asked_to_wait=was_asked)

    def note_deliveries(self, names: list[str]) -> None:
        """Notes that a delivery is watching these feeds. It skips a feed that another transaction has locked."""
        named = self._backend.among(feeds.c.name, pl.Series(names, dtype=pl.String))
        free = sa.select(feeds.c.id).where(named).with_for_update(key_share=True, skip_locked=True)
        self._db.execute(feeds.update().where(feeds.c.id.in_(free)).values(delivery_seen_at=now()))

    def rename(self, old: str, new: str) -> None:
        """Gives all that the stage holds of a feed another name. The new name must have no files."""
        known = vars(self.get(old)) | {"name": new, "source_trouble": None}
        self.lock(new)  # its files need a feed of that name at every moment
        self._db.execute(alerts.delete().where(alerts.c.feed == new))
        self._db.execute(remembered.delete().where(remembered.c.feed == new))
        never_renamed = files.c.feed == old, files.c.records > 0, files.c.first_name.is_(None)
        self._db.execute(files.update().where(*never_renamed).values(first_name=old))
        for table in (files, rows, alerts, remembered, changes):
            self._db.execute(table.update().where(table.c.feed == old).values(feed=new))
        self._db.execute(feeds.delete().where(feeds.c.name == old))
        self.note(new, **known)

    def next_sends(self, name: str, count: int) -> tuple[str, range]:
        """Reserves the numbers of `count` new sends, and gives them with the id of the feed's stream."""
        stream, last = self._db.execute(_NEXT_SENDS, {"feed": name, "count": count, "delivery_seen_at": now()}).one()
        return stream, range(last - count + 1, last + 1)

    def keep_rules(self, feed: Feed) -> str:
        """Stores the feed's rules, unless they are known, and returns their version."""
        version, settings = feed.rules_version, feed.rules_json()
        self._insert_if_missing(rules, version=version, settings=settings, delivered=feed.delivered.to_json())
        return version

    def settings(self, version: str) -> dict[str, Any]:
        """The settings of one version of the rules, as far as the feed's file stated them."""
        query = sa.select(rules.c.settings).where(rules.c.version == version)
        return dict(json.loads(self._db.execute(query).scalar_one()))

    def delivered(self, version: str) -> Schema:
        """The fields that rows checked under these rules deliver."""
        return Schema.from_json(self._db.execute(_DELIVERED, {"version": version}).scalar_one())
