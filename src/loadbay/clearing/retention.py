"""Drops rows' contents from the stage: by their age in a purge, and by their key in an erasure."""

from datetime import timedelta

import polars as pl

from loadbay.clearing.label import Label
from loadbay.core.records import START, now
from loadbay.core.transitions import RowChanges
from loadbay.duplicates.erased_keys import record_erasure
from loadbay.duplicates.key_digits import record_key_digits
from loadbay.errors import NotFound, UsageError
from loadbay.job import durable
from loadbay.reports.amounts import put_aside
from loadbay.results import Erasure
from loadbay.rules import Rules
from loadbay.stage import HistoryEntry, RowFilter, Session


def purge(session: Session, feed: str, rules: Rules | None, older_than: float) -> int:
    """Drops the contents of a feed's old, finished rows. Returns the number of files that lost any."""
    before, files = now() - timedelta(seconds=older_than), 0
    with session.read() as tx:
        ids = tx.retention.purgeable(feed, before)
    if ids and rules:
        record_key_digits(session, rules.feed)
    for id in ids:
        with session.write(feed) as tx:
            put_aside(tx, rules, file := tx.files.get(id))
            files += tx.retention.purge(file, before) | tx.uploads.drop(id)
        durable("file purged")
    return files


def erase(session: Session, feed: str, rules: Rules | None, forms: list[str], written: str, label: Label) -> Erasure:
    """Empties all rows with one key. `forms` are the stage's forms of it, and `written` is what the person typed."""
    with session.write(feed) as tx:
        rows = tx.rows.page(RowFilter([feed], keys={feed: forms}), START, 2**31) if forms else []
        if not rows:
            raise NotFound(f'No row of {feed} has the key "{written}", or it was erased already.')
        files = tx.files.by_id(row.file_id for row in rows)
        if tx.sends.in_flight(rows) or tx.files.unfinished(feed):
            raise UsageError(f"{feed} is in the middle of an import or a send. Run `loadbay run {feed}`, then erase.")
        changes, uploads = RowChanges(), tx.uploads.kept(feed)
        tx.sends.drop_answers(rows)
        tx.remembered.forget_those_from(row.id for row in rows)
        # These have its values under no key or another: records that have joined its document, or have corrected it.
        ids = {row.id for row in rows}
        others = {row for row in tx.rows.superseded_by(feed, ids) + tx.rows.correcting(feed, ids) if row.id not in ids}
        rows += [row._replace(key=rows[0].key) for row in others if not row.key or row.is_correction]
        for file in tx.files.by_id(row.file_id for row in rows).values():
            put_aside(tx, rules, file, [row.line for row in rows if row.file_id == file.id])
        for key in {*forms, *(row.key or "" for row in rows)}:
            tx.key_digits.delete(feed, pl.Series([key]))
            form = tx.retention.erase(feed, key, own := [row for row in rows if row.key == key])
            if rules and rules.feed.snapshot:
                record_erasure(tx, rules.feed, key, form)
            for row in own:
                changes.erase(row, form)
        tx.rows.save(feed, changes)
        tx.notes.drop(row.id for row in rows)
        tx.ledger.drop(feed)
        change = tx.history.open(*label)
        tx.history.add([HistoryEntry(change, *row.id, row.status, None, None, None, True) for _, row in changes])
        malformed = tx.retention.malformed_with(feed, written)
    session.drop_old_pages()
    places: list[str] = []
    for file in files.values():
        place = file.moved_to if file.place == "done" or file.moved_to else f"{file.path} (on the source)"
        places += filter(None, [place, file.error_file])
    places += [f"perhaps file {id}, a FAILED upload that the stage keeps until it is purged" for id in uploads]
    return Erasure([str(row.id) for row in rows], places, list(map(str, malformed)))
