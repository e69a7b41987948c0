"""After an edit of how a key is read, such as a new `strip`, gives staged rows their keys in the new form too."""

from collections.abc import Mapping

import polars as pl

from loadbay.clearing import actions
from loadbay.clearing.changeset import PAGE, Clearing
from loadbay.clearing.revalidate import Draft, draft, unedited
from loadbay.clearing.step import Step
from loadbay.core.records import KEY, LINE, RAW, RowId, StagedRow
from loadbay.core.transitions import RECHECK_ACTION, UNSENT
from loadbay.duplicates import holders, key_reading
from loadbay.duplicates.key_digest import get_current_reading, require_confirmed_reading
from loadbay.job import Job, as_first_read
from loadbay.results import count_open
from loadbay.stage import StagedFile

_REASON = "The feed reads its key otherwise now"


def follow_key_reading(job: Job) -> None:
    """Reads the keys of each file again whose keys the feed used to read otherwise.

    It can be interrupted between two files. It raises SetupError while the change needs a confirmation.
    """
    feed = job.feed
    reading = get_current_reading(feed)
    with job.session.read() as tx:
        state = tx.feeds.get(feed.name)
        if not feed.key or state.key_reading == state.confirmed_key_reading == reading:
            return
        require_confirmed_reading(tx, feed)
        files = [file for file in tx.files.matching([feed.name]) if file.records and file.is_staged]
        readings = {rules: key_reading(tx.feeds.settings(rules)) for rules in {file.rules for file in files}}
    with job.session.write(feed.name) as tx:
        # Null means that the files' readings differ, so the work goes on after an interruption or another edit.
        tx.feeds.note(feed.name, key_reading=None)
    for file in files:
        if (file.key_reading or readings[file.rules]) != reading:
            job.raise_if_edited()
            _read_again(job, file)
            with job.session.write(feed.name) as tx:
                tx.steps.note_key_reading(file.id, reading)
    with job.session.write(feed.name) as tx:
        tx.feeds.note(feed.name, key_reading=reading, confirmed_key_reading=reading)


def _read_again(job: Job, file: StagedFile) -> None:
    """Reads a file's keys by today's rules. Purged rows cannot be read, and keep their keys."""
    with job.session.read() as tx:
        batches = tx.batches.of_file(file.id)
    clearing = Clearing.by_itself(job, RECHECK_ACTION, _REASON)
    for batch in batches:
        job.raise_if_stopped()
        with job.session.read() as tx:
            records = tx.batches.packed(batch).records().drop_nulls(KEY)
            loose = tx.view.of_batch(batch).filter("is_loose", is_emptied=False)[LINE]
            changed = tx.rows.get(RowId(file.id, line) for line in loose)
        keys = {}
        if RAW in records.columns:
            values = job.rules.values_in(*as_first_read(file, records), job.feed.key)
            new = records.select(LINE, KEY, new=job.rules.keys_of(values))
            keys = dict(new.filter(pl.col("new") != pl.col(KEY)).select(LINE, "new").rows())
        for row, made in draft(job.rules, {file.id: file}, changed, unedited).items():
            keys[row.line] = made.verdict.key if isinstance(made, Draft) and made.verdict.key != row.key else None
        lines = sorted(line for line, key in keys.items() if key)
        for start in range(0, len(lines), PAGE):
            with clearing.step(file.feed) as step:
                _convert_keys(
                    step, step.tx.rows.get(RowId(file.id, line) for line in lines[start : start + PAGE]), keys
                )
    if count_open(clearing.result().rows):
        job.tally.touched.add(file.id)
        job.tally.opened.add(file.id)


def _convert_keys(step: Step, rows: list[StagedRow], keys: Mapping[int, str]) -> None:
    """Judges unsent rows again. Rows that can no longer change get the new form of their key beside the old one."""
    tx, in_flight = step.tx, step.tx.sends.in_flight(rows)
    unsent = {
        row.id: row for row in rows if row.status in UNSENT and row.id not in in_flight and not row.may_be_in_target
    }
    holding = holders.holders_of(tx, step.feed, [key for row in rows for key in (row.key, keys[row.line])])
    standing = [row for row in rows if row.id not in unsent and holding.get(row.key or "", [None])[0] == row.id]
    wanted = {keys[row.line]: holding[row.key or ""] for row in reversed(standing)}
    rivals = tx.rows.get(holding[key].id for key in wanted if key in holding)
    in_flight = tx.sends.in_flight(rivals)
    yielding = {
        row.id: row for row in rivals if row.status in UNSENT and row.id not in in_flight and not row.may_be_in_target
    }
    free = {key: holder for key, holder in wanted.items() if key not in holding or holding[key].id in yielding}
    holders.hand_over(tx, step.feed, free)
    actions.retrying().apply(step, [row for _, row in sorted((unsent | yielding).items())])
