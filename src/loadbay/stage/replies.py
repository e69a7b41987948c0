"""The replies that partners have been given."""

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import storable_text
from loadbay.stage.queries import Queries
from loadbay.stage.tables import files, replies


class Replies(Queries):
    def unpublished(self, feed: str) -> list[tuple[str, str]]:
        """Gives the name and the hidden path of each reply that is recorded, but not known to have been renamed."""
        query = sa.select(replies.c.name, replies.c.draft).join(files).where(files.c.feed == feed)
        return [(name, draft) for name, draft in self._db.execute(query.where(replies.c.draft.is_not(None)))]

    def count(self, file_id: int) -> int:
        return self._db.scalar(sa.select(sa.func.count()).where(replies.c.file_id == file_id)) or 0

    def add(self, file_id: int, number: int, name: str, draft: str) -> None:
        self._db.execute(replies.insert().values(file_id=file_id, number=number, name=name, draft=draft))

    def note_published(self, draft: str) -> None:
        self._db.execute(replies.update().filter_by(draft=draft).values(draft=None))

    def known(self, names: list[str]) -> set[str]:
        """Gives those of these names that a reply of any feed has."""
        among = self._backend.among(replies.c.name, pl.Series(list(map(storable_text, names)), dtype=pl.String))
        return set(self._db.scalars(sa.select(replies.c.name).where(among)))
