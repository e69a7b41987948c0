"""Drops contents: of finished rows by their age, and of one key's rows on request."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import DELETES, KEY, LINE, VALID, RowId, StagedRow
from loadbay.core.transitions import EMPTY_CONTENTS
from loadbay.results import RowStatus
from loadbay.stage.batches import Batches
from loadbay.stage.feeds import Feeds
from loadbay.stage.files import StagedFile
from loadbay.stage.history import ChangeLog
from loadbay.stage.keys import Keys
from loadbay.stage.loose import LooseRows, raw_has
from loadbay.stage.packing import Packed
from loadbay.stage.queries import Queries
from loadbay.stage.steps import FileSteps
from loadbay.stage.tables import batches, changes, contents, entries, files, handled, keys, notes, rows, sends

_FINISHED = (RowStatus.COMPLETED, RowStatus.SUPERSEDED, RowStatus.DISMISSED)


@dataclass(eq=False)
class Retention(Queries):
    _feeds: Feeds
    _steps: FileSteps
    _keys: Keys
    _loose: LooseRows
    _batches: Batches
    _history: ChangeLog

    def purgeable(self, feed: str, before: datetime) -> list[int]:
        """Gives the ids of old files. One that is still to be moved is spared: its error file needs its rows."""
        old = files.c.feed == feed, ~files.c.purged, files.c.arrived_at < before
        return list(
            self._db.scalars(sa.select(files.c.id).where(*old, files.c.step == "staged", files.c.place != "waiting"))
        )

    def purge(self, file: StagedFile, before: datetime) -> bool:
        """Drops the contents of the file's finished rows, and returns whether there were any. Keys and counts stay."""
        delivered = sa.select(batches.c.id).where(batches.c.file_id == file.id, batches.c.status == RowStatus.COMPLETED)
        # A row that was changed lately may still be undone.
        lately = (
            sa.select(entries.c.line).join(changes).where(entries.c.file_id == file.id, changes.c.made_at >= before)
        )
        if is_recent := file.withdrawn and self._db.scalar(lately.limit(1)) is not None:
            delivered = delivered.where(~batches.c.withdrawn)
        elif file.withdrawn:
            batched = entries.c.line.not_in(sa.select(rows.c.line).where(rows.c.file_id == file.id))
            self._db.execute(entries.update().where(entries.c.file_id == file.id, batched).values(earlier=None))
        kept = contents.c.batch_id.in_(delivered), contents.c.records.is_not(None)
        dropped = self._db.execute(contents.update().where(*kept).values(records=None)).rowcount
        answered = sends.c.state == "answered", sends.c.file_id == file.id, sends.c.answers.is_not(None)
        dropped += self._db.execute(sends.update().where(*answered).values(answers=None)).rowcount
        whole = rows.c.file_id == file.id, rows.c.original != "{}"
        old = *whole, rows.c.status.in_(_FINISHED), rows.c.line.not_in(lately)
        finished = notes.c.line.not_in(sa.select(rows.c.line).where(*whole, ~sa.and_(*old)))
        self._db.execute(notes.delete().where(notes.c.file_id == file.id, notes.c.made_at < before, finished))
        cleared = handled.c.file_id == file.id, handled.c.line.in_(sa.select(rows.c.line).where(*old))
        self._db.execute(handled.update().where(*cleared).values(cause=None, cause_field=None))
        of_old = entries.c.file_id == file.id, entries.c.line.in_(sa.select(rows.c.line).where(*old))
        self._db.execute(entries.update().where(*of_old).values(edits=None, earlier=None))
        dropped += self._db.execute(
            rows.update().where(*old).values(**EMPTY_CONTENTS, cause=None, cause_field=None)
        ).rowcount
        is_done = not (RowStatus.READY in file.rows or is_recent or self._loose.where(*whole, limit=1))
        self._steps.purge(file.id, is_done=is_done)
        self._steps.count(file.id, {})
        return dropped > 0

    def erase(self, feed: str, key: str, found: list[StagedRow]) -> str:
        """Empties the rows `found`, which have this key, in their batches and their history.

        It returns the hashed form in which the key stays in the stage.
        """
        self._feeds.note(feed, has_erased=True)
        form: str = self._keys.erased_forms(feed, pl.Series([key]))["form"][0]
        self._db.execute(
            keys.update().where(keys.c.feed_id == self._feeds.get(feed).id, keys.c.key == key).values(key=form)
        )
        self._history.drop_values(row.id for row in found)
        for among in self._by_id(handled, (row.id for row in found)):  # the target's words may quote a value
            self._db.execute(handled.update().where(among).values(cause=None, cause_field=None))
        for file_id in {row.file_id for row in found}:
            for batch in self._batches.of_file(file_id):
                lines = [
                    r.line for r in found if r.file_id == file_id and batch.first_line <= r.line <= batch.last_line
                ]
                if lines:
                    other = ~pl.col(LINE).is_in(lines)
                    values = pl.when(other).then(pl.exclude(LINE, KEY, VALID, DELETES))
                    own_key = pl.when(other).then(KEY).otherwise(pl.lit(form))
                    emptied = self._batches.packed(batch).records().with_columns(values, own_key)
                    self._batches.rewrite(batch, Packed.of(emptied, {}))
        return form

    def malformed_with(self, feed: str, text: str) -> list[RowId]:
        """Finds malformed records that contain this key. They have no key, so only a person can tell whose they are."""
        has_parts = map(raw_has, text.split("|"))
        return sorted(self._loose.ids(rows.c.feed == feed, rows.c.key.is_(None), *has_parts))
