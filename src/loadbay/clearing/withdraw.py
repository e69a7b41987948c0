"""Takes back a whole file: it is marked first, which stops its delivery, and then its unsent rows are dismissed."""

from loadbay.clearing import actions, gate
from loadbay.clearing.changeset import Clearing, Work
from loadbay.clearing.step import Step
from loadbay.core.records import StagedRow
from loadbay.core.transitions import RECHECK_ACTION, UNSENT
from loadbay.job import Job
from loadbay.results import Change, RowStatus
from loadbay.settings import Feed
from loadbay.stage import RowFilter, Session, Stage, StagedFile


def withdraw(clearing: Clearing, file: StagedFile) -> Change:
    """Withdraws a file. Rows that a person dismissed earlier keep their keys, as they may have been booked by hand."""
    statuses = (RowStatus.COMPLETED,) if file.adopted else UNSENT

    def apply(step: Step, rows: list[StagedRow]) -> None:
        step.withdrawing = file.id
        taken = step.take([row for row in rows if row.status != RowStatus.DISMISSED], statuses)
        for row in taken:
            step.changes.disown(row) if file.adopted else step.changes.dismiss(row)
        step.release(taken)
        # Loadbay's first version freed a row's key without reopening the rows that it had superseded.
        step.stepped_back += [row for row in rows if row.released]

    clearing.mark_withdrawn(file)
    looked_at = statuses if clearing.has_preview else (*statuses, RowStatus.DISMISSED)
    rest = RowFilter([file.feed], file.id, looked_at, besides=clearing.withdraw_batches(file, Work(apply)))
    return clearing.of_matching(rest, Work(apply))


def free_those_behind(stage: Stage | Session, clearing: Clearing, feed: Feed) -> list[str]:
    """Retries the REJECTED rows of the files that waited behind a withdrawn one, whose keys are free now.

    It returns a note on what has become of each file.
    """
    with stage.read() as tx:
        waiting = [file for file in tx.files.at_gate(feed.name) if file.behind and file.is_staged]
        ahead = tx.files.by_id(id for file in waiting for id in file.behind)
    gone, notes = {id for id, file in ahead.items() if file.withdrawn and not set(file.rows) & set(UNSENT)}, []
    for file in (file for file in waiting if gone & set(file.behind)):
        rejected = RowFilter([feed.name], file.id, (RowStatus.REJECTED,))
        retry = clearing.follow_up("The file ahead at the gate was withdrawn")
        retry.of_matching(rejected, actions.retrying())
        with retry.step(feed.name) as step:
            step.tx.steps.note_behind(file.id, [id for id in step.tx.files.get(file.id).behind if id not in gone])
            step.at_gate.add(file.id)
        notes += [f"{file.name} was behind it. {retry.result().notes[-1]}"] if retry.result().notes else []
    return notes


def finish_withdrawals(job: Job) -> list[Change]:
    """Dismisses what an interrupted withdrawal has left, and the rows of a send that it found in flight."""
    with job.session.read() as tx:
        files, in_doubt, changes = tx.files.half_withdrawn(job.feed.name), tx.sends.in_doubt(job.feed.name), []
    for file in files:
        with job.session.try_lock(file.feed, f"withdraw {file.id}") as is_left_to_us:
            if is_left_to_us and file.id not in in_doubt:
                changes.append(withdraw(Clearing.by_itself(job, "withdraw", None), file))
                job.tally.touched.add(file.id)
    return changes


def follow_gate(job: Job) -> None:
    """Reviews the gate before a delivery, since a change may have been interrupted or the feed's settings edited."""
    with job.session.read() as tx:
        found = gate.to_review(tx, job.feed)
    if found:
        free_those_behind(job.session, clearing := Clearing.by_itself(job, RECHECK_ACTION, None), job.feed)
        with clearing.step(job.feed.name):
            pass
