"""The index of row signatures, by which `[[gate.similar_rows]]` finds the earlier rows that resemble a new one.

A signature is a hash of some of a row's values. Like a key, it outlasts a purge.
"""

from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import LINE
from loadbay.core.sorting import sorted_by
from loadbay.stage.feeds import Feeds
from loadbay.stage.queries import Queries
from loadbay.stage.tables import files, signatures

SIGNATURE_SCHEMA = {"file_id": pl.Int64, LINE: pl.Int64, "signature": pl.Int64, "scope": pl.Int64}
# No record has this line. A file's entry for it has the digest of the settings by which the file was indexed.
_MARKER_LINE = 0


@dataclass(eq=False)
class Signatures(Queries):
    _feeds: Feeds

    def replace(self, feed: str, file_id: int, settings_digest: int, entries: pl.DataFrame) -> None:
        """Store `entries`, which have the columns of SIGNATURE_SCHEMA, as all signatures of the file `file_id`."""
        marker = pl.DataFrame([(file_id, _MARKER_LINE, settings_digest, 0)], SIGNATURE_SCHEMA, orient="row")
        entries = pl.concat([marker, entries.select(*SIGNATURE_SCHEMA)]).unique([LINE, "signature"])
        entries = entries.with_columns(feed_id=self._feeds.get(feed).id)
        self._db.execute(signatures.delete().where(signatures.c.file_id == file_id))
        self._backend.insert_frame(self._db, signatures, sorted_by(entries, ["signature"]))

    def list_unindexed_files(self, feed: str, settings_digest: int) -> list[int]:
        """Return the ids of the feed's files that have rows, but no signatures made under `settings_digest`."""
        indexed_ids = sa.select(signatures.c.file_id).where(
            signatures.c.feed_id == self._feeds.get(feed).id,
            signatures.c.signature == settings_digest,
            signatures.c.line == _MARKER_LINE,
        )
        query = sa.select(files.c.id).where(files.c.feed == feed, files.c.records > 0, files.c.step != "reading")
        return sorted(self._db.scalars(query.except_(indexed_ids)))

    def find_entries(self, feed: str, values: pl.Series) -> pl.DataFrame:
        """Return the feed's entries whose signature is among `values`."""
        query = sa.select(*(signatures.c[name] for name in SIGNATURE_SCHEMA)).where(
            signatures.c.feed_id == self._feeds.get(feed).id,
            self._backend.among(signatures.c.signature, values.unique().sort()),
            signatures.c.line != _MARKER_LINE,
        )
        return self._frame(query, SIGNATURE_SCHEMA)
