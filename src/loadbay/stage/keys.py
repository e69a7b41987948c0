"""The index of keys, for `reject` and `repair`: which row holds each."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import ERASED, KEY, LINE, MISSING, RowId, StagedRow
from loadbay.core.sorting import sorted_by
from loadbay.results import RowStatus
from loadbay.stage.feeds import Feeds
from loadbay.stage.queries import Queries
from loadbay.stage.tables import batches, contents, erased_keys, files, keys, rows

HOLDERS = {
    KEY: pl.String,
    "holder_file": pl.Int64,
    "holder_line": pl.Int64,
    "holder_hash": pl.Int64,
    "holder_name": pl.String,
    "holder_rules": pl.String,
    "holder_in_error": pl.Boolean,  # it is ERROR, and certainly not in the target
}


def is_erased(row: StagedRow) -> bool:
    return (row.key or "").startswith(ERASED) and row.original == "{}"


@dataclass(eq=False)
class Keys(Queries):
    _feeds: Feeds

    def _among(self, feed: str, wanted: pl.Series) -> sa.ColumnElement[bool]:
        return (keys.c.feed_id == self._feeds.get(feed).id) & self._backend.among(keys.c.key, wanted.sort())

    def holders(self, feed: str, wanted: pl.Series) -> pl.DataFrame:
        in_error = sa.func.coalesce((rows.c.status == RowStatus.ERROR) & ~rows.c.may_be_in_target, False)
        query = sa.select(keys.c.key, keys.c.file_id, keys.c.line, keys.c.hash, files.c.name, files.c.rules, in_error)
        query = query.outerjoin_from(keys, files, files.c.id == keys.c.file_id)
        query = query.outerjoin(rows, (rows.c.file_id == keys.c.file_id) & (rows.c.line == keys.c.line))
        erased = self.erased_forms(feed, wanted := wanted.drop_nulls())
        found = self._frame(query.where(self._among(feed, pl.concat([wanted, erased["form"]]))), HOLDERS)
        return found.with_columns(pl.col(KEY).replace(erased["form"], erased[KEY]))

    def erased_forms(self, feed: str, wanted: pl.Series) -> pl.DataFrame:
        """Gives each KEY with the hashed `form` that it would have after an erasure.

        The frame is empty if no key of the feed was ever erased.
        """
        state = self._feeds.get(feed)
        wanted = wanted.unique() if state.has_erased else wanted.clear()
        forms = [ERASED + hashlib.sha256(f"{state.stream}{key}".encode()).hexdigest()[:32] for key in wanted]
        return pl.DataFrame({KEY: wanted, "form": forms}, {KEY: pl.String, "form": pl.String})

    def record_erased_key(self, feed: str, hashed_key: str, within: list[str], scope_hash: str | None) -> None:
        """Record an erasure in a snapshot feed, with the hash of the key's values for the fields `within`."""
        values = {"scope_fields": ",".join(within), "scope_hash": scope_hash, "notice_file": None}
        self._upsert_erased_key(feed, hashed_key, values)

    def record_erased_key_notice(self, feed: str, hashed_key: str, file_id: int) -> None:
        self._upsert_erased_key(feed, hashed_key, {"notice_file": file_id})

    def _upsert_erased_key(self, feed: str, hashed_key: str, values: Mapping[str, object]) -> None:
        statement = self._backend.insert(erased_keys).values(feed_id=self._feeds.get(feed).id, key=hashed_key, **values)
        self._db.execute(statement.on_conflict_do_update(index_elements=["feed_id", "key"], set_=values))

    def get_erased_scopes(self, feed: str, within: list[str]) -> dict[str, str]:
        """Return the scope's hash for each hashed key that was erased while `snapshot.within` was `within`."""
        query = sa.select(erased_keys.c.key, erased_keys.c.scope_hash)
        query = query.filter_by(feed_id=self._feeds.get(feed).id, scope_fields=",".join(within))
        return dict(self._db.execute(query).all())

    def get_reported_erased_keys(self, feed: str) -> list[str]:
        """Return the hashed keys that have a notice which was neither withdrawn nor superseded."""
        is_notice = rows.c.key == erased_keys.c.key, rows.c.file_id == erased_keys.c.notice_file
        is_current = rows.c.deletes == MISSING, ~rows.c.released, rows.c.status != RowStatus.SUPERSEDED
        query = sa.select(erased_keys.c.key).filter_by(feed_id=self._feeds.get(feed).id)
        return list(self._db.scalars(query.where(sa.exists().where(*is_notice, *is_current))))

    def has_emptied_holder(self, feed: str) -> bool:
        """Return whether a purged or erased row holds a key of `feed`. Such a key cannot be read again."""
        is_override = rows.c.file_id == keys.c.file_id, rows.c.line == keys.c.line
        is_in_batch = (
            batches.c.file_id == keys.c.file_id,
            keys.c.line.between(batches.c.first_line, batches.c.last_line),
        )
        is_purged_batch = contents.c.batch_id == batches.c.id, contents.c.records.is_(None)
        is_emptied = sa.exists().where(*is_override, rows.c.original == "{}")
        is_emptied_with_batch = ~sa.exists().where(*is_override) & sa.exists().where(*is_in_batch, *is_purged_batch)
        query = sa.select(keys.c.line).where(
            keys.c.feed_id == self._feeds.get(feed).id, is_emptied | is_emptied_with_batch
        )
        return self._db.scalar(query.limit(1)) is not None

    def add(self, feed: str, holders: pl.DataFrame) -> None:
        """Adds keys to the index. `holders` has KEY, `file_id`, LINE and `hash`."""
        self._backend.insert_frame(self._db, keys, self._entries(feed, holders))

    def try_to_add(self, feed: str, holders: pl.DataFrame) -> bool:
        """Adds keys without looking them up, and tells whether all were added. If not, some may have been."""
        has_erased = self._feeds.get(feed).has_erased
        return not has_erased and self._backend.insert_if_new(self._db, keys, self._entries(feed, holders))

    def _entries(self, feed: str, holders: pl.DataFrame) -> pl.DataFrame:
        return sorted_by(holders.select(KEY, "file_id", LINE, "hash", feed_id=self._feeds.get(feed).id), [KEY])

    def remove(self, feed: str, unwanted: pl.Series) -> None:
        if len(unwanted):
            both = pl.concat([unwanted, self.erased_forms(feed, unwanted)["form"]])
            self._db.execute(keys.delete().where(self._among(feed, both)))

    def remove_all_of(self, feed: str, ids: Iterable[RowId]) -> list[str]:
        """Frees the keys that these rows hold in any form, and returns them. It passes over the feed's whole index."""
        own = keys.delete().where(keys.c.feed_id == self._feeds.get(feed).id).returning(keys.c.key)
        return [key for among in self._by_id(keys, ids) for key in self._db.scalars(own.where(among))]
