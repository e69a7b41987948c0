"""What each file's amounts add up to, and the amounts that are put aside before their rows are emptied."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import Span
from loadbay.stage.batches import StagedBatch
from loadbay.stage.files import StagedFile, file_conditions
from loadbay.stage.packing import to_parquet
from loadbay.stage.queries import Queries, within
from loadbay.stage.tables import amounts, files, sums


@dataclass(eq=False)
class Sums(Queries):
    def of_files(
        self, feed: str, fields: str, arrived: Span, id: int | None = None
    ) -> list[tuple[int, datetime, str | None]]:
        """Gives the id, arrival and sums of each staged file with rows. Sums that are out of date are None.

        Adopted files are excluded: they register keys, and neither bring nor deliver any amount.
        """
        current = (sums.c.file_id == files.c.id) & (sums.c.revision == files.c.revision) & (sums.c.fields == fields)
        query = sa.select(files.c.id, files.c.arrived_at, sums.c.content).outerjoin_from(files, sums, current)
        wanted = *file_conditions([feed], id), *within(files.c.arrived_at, arrived), files.c.step == "staged"
        query = query.where(*wanted, files.c.records > 0, ~files.c.adopted)
        return [(id, at, content) for id, at, content in self._db.execute(query)]

    def keep(self, file: StagedFile, fields: str, content: str) -> None:
        self._replace(sums, "file_id", file_id=file.id, revision=file.version, fields=fields, content=content)

    def has_any(self, feed: str) -> bool:
        return self._db.scalar(sa.select(sums.c.file_id).join(files).where(files.c.feed == feed).limit(1)) is not None

    def put_aside(self, batch: StagedBatch, fields: str, content: pl.DataFrame) -> None:
        self._replace(amounts, "batch_id", batch_id=batch.id, fields=fields, content=to_parquet(content))

    def aside(self, batch: StagedBatch) -> tuple[str | None, pl.DataFrame | None]:
        found = self._db.execute(amounts.select().filter_by(batch_id=batch.id)).first()
        return (found.fields, pl.read_parquet(bytes(found.content))) if found else (None, None)

    def _replace(self, table: sa.Table, key: str, **values: Any) -> None:
        self._db.execute(
            self._backend.insert(table).values(values).on_conflict_do_update(index_elements=[key], set_=values)
        )
