"""Gives each row of a file that has been read its status. The records of a returned error file correct other rows."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from typing import TypeVar

import polars as pl

from loadbay import duplicates
from loadbay.clearing import Clearing
from loadbay.clearing.remembering import mend_arrival
from loadbay.clearing.returned import correct
from loadbay.core.prefetch import prefetched
from loadbay.core.records import LINE, VALID
from loadbay.core.transitions import RECHECK_ACTION
from loadbay.core.tuning import tuning
from loadbay.duplicates import snapshots
from loadbay.job import Job, durable
from loadbay.results import RowStatus
from loadbay.stage import Packed, Session, StagedBatch, StagedFile, as_loose

T = TypeVar("T")


def resolve(job: Job, file: StagedFile, real: Session | None = None) -> StagedFile:
    """Gives a file's rows their statuses, a batch in each transaction. A dry run sees the `real` stage's keys."""
    if file.step == "resolving":
        _release_batches(job, file, real)
        if file.is_returned:
            _correct_rows(job, file, real)
        else:
            mend_arrival(job, file, real)
        if file.gate:
            with Clearing.by_itself(job, RECHECK_ACTION, None).step(file.feed) as step:
                step.tx.steps.finish_resolving(file.id)
                step.to_check.add(file.id)
            with job.session.read() as tx:
                file = tx.files.get(file.id)
        else:
            with job.session.write(file.feed) as tx:
                file = tx.steps.finish_resolving(file.id)
        durable("file staged")
    job.tally.touched.add(file.id)
    job.tally.opened.add(file.id)
    return file


def _correct_rows(job: Job, file: StagedFile, real: Session | None) -> None:
    correct(job, file, real)
    with job.session.read() as tx:
        ids = set(tx.rows.open_after(file, also_awaiting=True))
        files = tx.files.by_id(id.file_id for id in ids)
    for corrected in files.values():
        mend_arrival(job, corrected, None, ids)
    with job.session.read() as tx:
        job.tally.opened.update(id.file_id for id in tx.rows.open_after(file, also_awaiting=True))
        job.tally.touched.update([*files, *filter(None, [tx.files.get(file.id).part_of])])


@contextmanager
def _load_batches(
    batches: list[StagedBatch], fetch: Callable[[StagedBatch], Packed], unpack: Callable[[Packed], T]
) -> Iterator[Iterator[T]]:
    """Yield an iterator over the unpacked `batches`. No thread uses the stage's connection after the block has ended.

    Fetching has a thread apart from unpacking, because it waits while a batch is being released.
    """
    if len(batches) == 1:
        yield map(unpack, map(fetch, batches))
        return
    with closing(prefetched(map(fetch, batches))) as fetched, closing(prefetched(map(unpack, fetched))) as unpacked:
        yield unpacked


def _release_batches(job: Job, file: StagedFile, real: Session | None) -> None:
    with job.session.read() as tx:
        batches, schema = tx.batches.of_file(file.id), tx.feeds.delivered(file.rules)
    kind = duplicates.Resolution if file.is_returned else duplicates.policy_of(job.feed).resolution
    resolution = kind(job, file, batches, real)

    def unpacked(packed: Packed) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """Gives a batch's keys, the records that may become open, and its invalid records as loose rows."""
        records = packed.records_among(keys := packed.keys(), ~pl.col(VALID) | resolution.needs())
        invalid = records.filter(~records[VALID]) if records[VALID].any() else records
        return keys, records, as_loose(file, schema, invalid, RowStatus.ERROR)

    waiting = [batch for batch in batches if batch.status == RowStatus.IMPORTED]
    for _, group in groupby(waiting, lambda batch: batch.first_line // tuning.max_lines_per_sweep):
        resolution.look_ahead(sweep := list(group))
        with _load_batches(sweep, resolution.packed, unpacked) as contents:
            for batch, (keys, records, opened) in zip(sweep, contents, strict=True):
                job.raise_if_stopped()
                with job.session.write(file.feed) as tx:
                    if file.missing and (waiting_deletes := snapshots.as_waiting(tx, job.feed, file, keys)) is not None:
                        keys, opened = keys.with_columns(pl.lit(False).alias(VALID)), waiting_deletes
                    superseded, rejected = resolution.judge(tx, keys, records)
                    if len(superseded) or len(rejected):
                        invalid = opened.filter(
                            ~pl.col(LINE).is_in(pl.concat([superseded[LINE], rejected[LINE]]).implode())
                        )
                        opened = pl.concat(
                            [invalid, as_loose(file, schema, rejected, RowStatus.REJECTED)], how="vertical_relaxed"
                        )
                    tx.batches.resolve(file, batch, len(keys), superseded, opened)
                durable("batch released")
                job.progress(file, "checking keys", batch.last_line, batches[-1].last_line)
    if (count := resolution.equal_rows) and not file.adopted:
        job.warn(
            f"{file.name}: {count:,} equal row{'s' if count > 1 else ''} of this file {'are' if count > 1 else 'is'} "
            "SUPERSEDED. "
            "If equal rows are separate events, such as two tram rides, put `_occurrence` in the key."
        )
