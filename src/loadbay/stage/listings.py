"""Remembers which rows error files have listed, and under which keys."""

import re

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import KEY, LINE, RowId, storable_text
from loadbay.core.row_ids import hashed
from loadbay.results import FileStatus
from loadbay.stage.packing import to_parquet
from loadbay.stage.queries import Queries
from loadbay.stage.tables import files, listings

_MAX_RECENT_LISTINGS = 30


def as_listed(rows: pl.DataFrame) -> pl.DataFrame:
    """Turns rows with LINE and KEY into a listing. Keys are hashed, so that an erasure has nothing to remove."""
    keyed = rows.drop_nulls(KEY)
    return pl.DataFrame([keyed[LINE], hashed(keyed[KEY])])


class Listings(Queries):
    def add(self, file_id: int, listed: pl.DataFrame) -> None:
        """Notes that an error file has listed these rows of a file. `listed` comes from `as_listed`."""
        if earlier := self._db.scalar(sa.select(listings.c.content).filter_by(file_id=file_id)):
            listed = pl.concat([pl.read_parquet(bytes(earlier)), listed]).unique()
        content = {"content": to_parquet(listed)}
        insert = self._backend.insert(listings).values(file_id=file_id, **content)
        self._db.execute(insert.on_conflict_do_update(index_elements=["file_id"], set_=content))

    def with_keys(self, feed: str, keys: pl.Series) -> dict[str, set[RowId]]:
        """Gives the rows that were listed under each of these keys."""
        wanted, found = pl.DataFrame([keys.alias(KEY), hashed(keys)]), dict[str, set[RowId]]()
        query = sa.select(listings.c.file_id, listings.c.content).join(files).where(files.c.feed == feed)
        for file_id, content in self._db.execute(query) if len(keys) else ():
            for key, line in wanted.join(pl.read_parquet(bytes(content)), on="hash").select(KEY, LINE).rows():
                found.setdefault(key, set()).add(RowId(file_id, line))
        return found

    def get_recent_listings(self, feed: str, min_row_count: int) -> dict[int, pl.Series]:
        """Return the key hashes of the latest listings of `feed` with at least `min_row_count` rows, by file id."""
        query = sa.select(listings.c.file_id, listings.c.content).join(files).where(files.c.feed == feed)
        query = query.order_by(listings.c.file_id.desc()).limit(_MAX_RECENT_LISTINGS)
        hashes = {file_id: pl.read_parquet(bytes(content))["hash"] for file_id, content in self._db.execute(query)}
        return {file_id: key_hashes for file_id, key_hashes in hashes.items() if len(key_hashes) >= min_row_count}

    def has_error_file(self, feed: str, stem: str) -> bool:
        """Return whether `feed` has written an error file whose name starts with `stem`, or offers one for download."""
        escaped_stem = re.sub(r"[!%_]", r"!\g<0>", storable_text(stem))
        any_timestamp = "_" * 14
        was_written = files.c.error_file.ilike(f"%{escaped_stem}!_error!_{any_timestamp}.csv%", escape="!")
        has_stem = files.c.name.ilike(escaped_stem, escape="!") | files.c.name.ilike(f"{escaped_stem}.%", escape="!")
        has_errors = (files.c.status == FileStatus.ERROR) | sa.exists().where(listings.c.file_id == files.c.id)
        query = sa.select(files.c.id).where(files.c.feed == feed, was_written | (has_stem & has_errors))
        return self._db.scalar(query.limit(1)) is not None

    def with_bare_ids(self, feed: str) -> set[int]:
        query = sa.select(listings.c.file_id).join(files).where(files.c.feed == feed, listings.c.has_bare_ids)
        return set(self._db.scalars(query))
