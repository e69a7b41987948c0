"""Completes the rows that would change nothing in the target, without sending them."""

import polars as pl

from loadbay.core.records import KEY, LINE, RANKS_IN_A_FILE, VALUES_HASH
from loadbay.job import Job, durable
from loadbay.results import RowStatus
from loadbay.stage import StagedFile
from loadbay.stage.ledger import Side
from loadbay.stage.outbox import Due


def complete_unchanged(job: Job, file: StagedFile, due: Due) -> None:
    """Completes the rows that equal the last one sent for their key, and a snapshot's deletes of absent keys.

    A key that we have never sent may be another writer's, so its delete must not reach the target.
    """
    feed = job.feed
    if not (feed.skips_unchanged or file.missing):
        return
    job.session.fold_ledger(feed.name)
    with job.session.read() as tx:
        lanes = [lane for lane in tx.outbox.lanes(file) if not (lane.batch and lane.batch.unchanged)]
        waiting = tx.ledger.to_send(file, [lane.batch for lane in lanes if lane.batch], tx.outbox.may_go(file, due))
        first_known = (tx.feeds.get(feed.name).forgotten_through + 1) * RANKS_IN_A_FILE
        is_earlier, is_missing = pl.col("rank_sent") < pl.col("rank"), pl.col("rank") == file.id * RANKS_IN_A_FILE
        is_equal = (pl.col(VALUES_HASH) == pl.col(f"{VALUES_HASH}_sent")) & (pl.col("rank_sent") >= first_known)
        is_same = is_equal & is_earlier & ~pl.col("is_delete") & ~pl.col("is_delete_sent")
        is_absent = pl.col("rank_sent").is_null() | (pl.col("is_delete_sent") & is_earlier)
        needless = (is_missing & is_absent) | (is_same & feed.skips_unchanged)
        if not feed.skips_unchanged:
            waiting = Side((frame.filter(is_missing) for frame in waiting.frames), file.missing)
        shares = tx.ledger.compared(feed.name, waiting) if waiting.size else ()
        found = [own.join(sent, on=KEY, how="left", suffix="_sent").filter(needless)[LINE] for sent, own in shares]
    lines = pl.concat(found).sort() if found else pl.Series(dtype=pl.Int64)
    for lane in lanes:
        own = lines.filter(lines.is_between(lane.batch.first_line, lane.batch.last_line)) if lane.batch else lines
        if len(own) or (lane.batch and feed.skips_unchanged):
            with job.session.write(feed.name) as tx:
                now = tx.files.get(file.id)
                if not (now.withdrawn or now.gate) and RowStatus.READY in now.rows:
                    tx.outbox.complete_unchanged(file, lane, own, due)
            durable("unchanged rows completed")
