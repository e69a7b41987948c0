"""Remembered fixes."""

from collections.abc import Iterable, Mapping
from dataclasses import fields

import sqlalchemy as sa

from loadbay.core.records import RowId, now, storable_text
from loadbay.results import Remembered
from loadbay.stage.queries import Queries
from loadbay.stage.tables import remembered

_COLUMNS = [
    remembered.c[{"column": "column_name", "old": "old_value", "new": "new_value"}.get(f.name, f.name)]
    for f in fields(Remembered)
]
_OF_FEED = sa.select(*_COLUMNS).where(remembered.c.feed == sa.bindparam("feed")).order_by(remembered.c.id)


class RememberedFixes(Queries):
    def of_feed(self, feed: str) -> list[Remembered]:
        return [Remembered(*found) for found in self._db.execute(_OF_FEED, {"feed": feed})]

    def keep(self, feed: str, column: str, old: str, new: str, author: str, source: RowId | None) -> Remembered:
        """Stores a fix, in the place of any earlier one for the same value. The earlier id is never used again."""
        value = {"feed": feed, "column_name": column, "old_value": old}
        self._db.execute(remembered.delete().filter_by(**value))
        own = {"new_value": new, "author": storable_text(author), "made_at": now()}
        own |= source._asdict() if source else {}
        return Remembered(*self._db.execute(remembered.insert().returning(*_COLUMNS), value | own).one())

    def forget(self, feed: str, id: int) -> bool:
        return abs(id) < 2**31 and bool(self._db.execute(remembered.delete().filter_by(feed=feed, id=id)).rowcount)

    def tie_to(self, change: int, ids: Iterable[int]) -> None:
        for id in ids:
            self._db.execute(remembered.update().filter_by(id=id).values(change_id=change))

    def forget_those_of(self, change: int, feed: str) -> int:
        return self._db.execute(remembered.delete().filter_by(feed=feed, change_id=change)).rowcount

    def forget_those_from(self, ids: Iterable[RowId]) -> None:
        for among in self._by_id(remembered, ids):
            self._db.execute(remembered.delete().where(among))

    def count_uses(self, uses: Mapping[int, int]) -> None:
        for id, count in uses.items():
            self._db.execute(remembered.update().filter_by(id=id).values(uses=remembered.c.uses + count))
