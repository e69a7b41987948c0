"""The bytes of FAILED files that the source does not have, such as uploads, kept so that they can be imported again."""

from typing import IO

import sqlalchemy as sa

from loadbay.stage.queries import Queries
from loadbay.stage.tables import files, uploads

_PART = 8 * 2**20


class Uploads(Queries):
    def keep(self, file_id: int, content: IO[bytes]) -> None:
        self.drop(file_id)
        content.seek(0)
        for part, data in enumerate(iter(lambda: content.read(_PART), b"")):
            self._db.execute(uploads.insert().values(file_id=file_id, part=part, content=data))

    def copy(self, file_id: int, out: IO[bytes]) -> bool:
        """Writes the upload to `out`. Returns False if it was not kept."""
        parts = self._db.scalars(sa.select(uploads.c.part).filter_by(file_id=file_id).order_by(uploads.c.part)).all()
        for part in parts:
            out.write(self._db.execute(sa.select(uploads.c.content).filter_by(file_id=file_id, part=part)).scalar_one())
        return bool(parts)

    def drop(self, file_id: int) -> bool:
        """Returns whether there was anything to drop."""
        return self._db.execute(uploads.delete().filter_by(file_id=file_id)).rowcount > 0

    def kept(self, feed: str) -> list[int]:
        query = sa.select(uploads.c.file_id).join(files).where(files.c.feed == feed, uploads.c.part == 0)
        return list(self._db.scalars(query.order_by(uploads.c.file_id)))
