"""The digits with which decimal keys were delivered or adopted, where those are not the canonical ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import DELETES, KEY, LINE, VALUE, ranks
from loadbay.results import RowStatus
from loadbay.stage.batches import Batches
from loadbay.stage.feeds import Feeds
from loadbay.stage.files import StagedFile
from loadbay.stage.outbox import Outbox
from loadbay.stage.queries import Queries
from loadbay.stage.tables import files, key_digits, rows
from loadbay.stage.view import View

DIGITS = "digits"  # the key's decimal fields, joined by "|"
UNKNOWN_DIGITS = ""  # the row was purged before its digits were recorded
DIGITS_SCHEMA = {KEY: pl.String, DIGITS: pl.String, "rank": pl.Int64}
_ROWS_PER_INSERT = 10_000


@dataclass(eq=False)
class KeyDigits(Queries):
    _feeds: Feeds
    _batches: Batches
    _view: View
    _outbox: Outbox

    def get_adopted_file_ids(self, feed: str, after_file_id: int) -> list[int]:
        is_adopted = files.c.feed == feed, files.c.adopted, files.c.step == "staged"
        return list(self._db.scalars(sa.select(files.c.id).where(*is_adopted, files.c.id > after_file_id)))

    def iterate_sent_digits(self, file: StagedFile, fields: list[str]) -> Iterator[pl.DataFrame]:
        """Yield the staged digits of `fields` for the rows of `file` that the target holds or may hold.

        Each frame has DIGITS_SCHEMA. DIGITS is null for a purged row.
        """
        value_columns = [VALUE + name for name in fields]
        digits = pl.concat_str(value_columns, separator="|").alias(DIGITS)
        for records in self._iterate_sent_records(file, fields):
            purged_columns = [pl.lit(None, pl.String).alias(name) for name in value_columns if name not in records]
            written = records.with_columns(purged_columns).filter(pl.col(DELETES).is_null()).drop_nulls(KEY)
            yield written.select(KEY, digits, ranks(pl.lit(file.id)))

    def _iterate_sent_records(self, file: StagedFile, fields: list[str]) -> Iterator[pl.DataFrame]:
        for batch in self._batches.of_file(file.id):
            if RowStatus.COMPLETED in batch.statuses():
                records = self._batches.packed(batch).records([VALUE + name for name in fields])
                yield self._view.batched(batch, records).filter(status=RowStatus.COMPLETED.value)
        schema = {LINE: pl.Int64, KEY: pl.String, DELETES: pl.String, "entity": pl.String}
        was_sent = (rows.c.status == RowStatus.COMPLETED) | rows.c.may_be_in_target
        query = sa.select(*(rows.c[name] for name in schema)).where(rows.c.file_id == file.id, was_sent)
        sent_rows = [tuple(row) for row in self._db.execute(query)]
        for unanswered in self._outbox.unanswered(file):
            rows_in_doubt = self._outbox.rows_of(unanswered.receipt)
            sent_rows += [(row.line, row.key, row.deletes, row.entity) for row in rows_in_doubt]
        if sent_rows:
            records = pl.DataFrame(sent_rows, schema, orient="row")
            values = records["entity"].str.json_decode(pl.Struct(dict.fromkeys(fields, pl.String))).struct.unnest()
            yield records.hstack(values.rename(lambda name: VALUE + name))

    def add(self, feed: str, digits: pl.DataFrame) -> None:
        """Store `digits`, which has DIGITS_SCHEMA."""
        feed_id = self._feeds.get(feed).id
        for chunk in digits.with_columns(feed_id=feed_id).iter_slices(_ROWS_PER_INSERT):
            self._db.execute(key_digits.insert(), chunk.to_dicts())

    def delete(self, feed: str, keys: pl.Series) -> None:
        self._db.execute(key_digits.delete().where(self._has_feed(feed), self._backend.among(key_digits.c.key, keys)))

    def has_any(self, feed: str) -> bool:
        return self._db.scalar(sa.select(key_digits.c.key).where(self._has_feed(feed)).limit(1)) is not None

    def get(self, feed: str, keys: pl.Series) -> pl.DataFrame:
        """Return the stored digits of `keys` with DIGITS_SCHEMA, the most recently delivered last."""
        columns = (key_digits.c[name] for name in DIGITS_SCHEMA)
        query = sa.select(*columns).where(self._has_feed(feed), self._backend.among(key_digits.c.key, keys))
        return self._frame(query.order_by(key_digits.c.rank), DIGITS_SCHEMA)

    def _has_feed(self, feed: str) -> sa.ColumnElement[bool]:
        return key_digits.c.feed_id == self._feeds.get(feed).id
