"""Records in the stage what has become of a send: it was answered, refused, given up or abandoned."""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from loadbay.clearing import Clearing, finish_withdrawals
from loadbay.clearing.label import Label
from loadbay.core.problems import TARGET, RowError
from loadbay.core.records import RowId, StagedRow, storable_text
from loadbay.core.secrets import mask
from loadbay.core.send import Outcome, Receipt
from loadbay.core.transitions import RECHECK_ACTION, RowChanges
from loadbay.duplicates import holders, order, policy_of
from loadbay.errors import UsageError
from loadbay.job import Job
from loadbay.messages import row_problems
from loadbay.results import Change
from loadbay.settings import Feed
from loadbay.stage import HistoryEntry, Transaction

Ended = list[tuple[Receipt, Outcome]]

_LONGEST_MESSAGE = 1000
# A target words its own refusals, so we can only guess which parts of them are values.
_VALUES = re.compile(r"=\(.*?\)|contains \(.*\)|'[^']*\d[^']*'|\b[\w-]*\d[\w.-]*")


def _get_cause(message: str, http_status: int | None) -> str:
    """Return `message` without the values of its row, so that rows with one cause form a group."""
    kept = str(http_status)
    return _VALUES.sub(lambda match: kept if match[0] == kept else "…", message)


def _refused(
    tx: Transaction,
    feed: Feed,
    receipt: Receipt,
    refusals: dict[StagedRow, str],
    *,
    may_be_in_target: bool,
    repeatable: bool = False,
    http_status: int | None = None,
) -> RowChanges:
    """Makes refused rows ERROR, or SUPERSEDED if a later row has their key.

    Rows of a file that is written whole always become ERROR.
    """
    changes = RowChanges()
    for row, words in refusals.items():
        text = storable_text(words[:_LONGEST_MESSAGE])
        changes.refuse(
            row,
            RowError(TARGET, row_problems.REFUSED_BY_TARGET(text=text), _get_cause(text, http_status)),
            may_be_in_target=may_be_in_target,
            send_id=receipt.id if repeatable else None,
        )
    if not receipt.is_whole:
        for id, newer in order.newer_than(tx, feed, list(refusals), only_covering=True).items():
            changes.supersede(changes.before[id], newer)
    return changes


def _rows_in(tx: Transaction, receipt: Receipt, outcome: Outcome) -> dict[StagedRow, str]:
    rows = tx.rows.get(RowId(receipt.file_id, line) for line in outcome.refusals) if outcome.refusals else []
    return {row: outcome.refusals[row.line] for row in rows}


def _mask_strings(value: Any) -> Any:
    """Return the JSON `value` with secrets masked in its strings, including the names of members."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, list):
        return [_mask_strings(item) for item in value]
    if isinstance(value, dict):
        return {mask(name): _mask_strings(item) for name, item in value.items()}
    return value


def _storable(answer: Any) -> Any:
    """Gives a target's answer in a form that the stage can keep. One that is too long or no JSON becomes text."""
    with suppress(ValueError, TypeError, RecursionError):
        if len(text := json.dumps(answer, ensure_ascii=False, allow_nan=False, default=str)) <= _LONGEST_MESSAGE:
            return _mask_strings(json.loads(storable_text(text)))
    return storable_text(mask(str(answer))[:_LONGEST_MESSAGE])


def record(tx: Transaction, feed: Feed, ended: Ended) -> None:
    """Completes the rows of these sends, but for the refused ones."""
    before, answered = tx.feeds.get(feed.name).refusals, []
    for receipt, outcome in ended:
        refusals = _rows_in(tx, receipt, outcome)
        refused = _refused(
            tx, feed, receipt, refusals, may_be_in_target=receipt.in_doubt, http_status=outcome.http_status
        )
        answered.append((receipt, refused, {line: _storable(value) for line, value in outcome.answers.items()}))
        in_succession = before + receipt.rows if outcome.refused_last == receipt.rows else outcome.refused_last
        if in_succession or before:
            _count_refusals(tx, feed, before := in_succession)
    tx.outbox.answer(answered)
    if any(outcome.has_deleted for _, outcome in ended):
        tx.feeds.note(feed.name, has_deleted=True)


def refuse_whole(job: Job, receipt: Receipt, outcome: Outcome) -> None:
    """Records that a whole file was rolled back. Its refused rows become ERROR, so it returns to the gate."""
    with Clearing.by_itself(job, RECHECK_ACTION, None).step(job.feed.name) as step:
        step.tx.outbox.cancel(receipt)
        refused = _refused(step.tx, job.feed, receipt, _rows_in(step.tx, receipt, outcome), may_be_in_target=False)
        step.tx.rows.save(job.feed.name, refused)
        _count_refusals(step.tx, job.feed, outcome.refused_last)
    job.tally.opened.add(receipt.file_id)


def _count_refusals(tx: Transaction, feed: Feed, in_succession: int) -> None:
    """Notes how many rows were refused in succession, and pauses the feed if they are too many."""
    tx.feeds.note(feed.name, refusals=in_succession)
    if feed.target and in_succession >= feed.target.max_refusals:
        trouble = (
            f"The target refused {in_succession:,} rows in succession (`target.max_refusals`), so delivery is paused. "
            f"See why with `loadbay rows --feed {feed.name} --status ERROR`, then `loadbay resume {feed.name}`."
        )
        tx.feeds.pause(feed.name, trouble)


def set_aside(tx: Transaction, feed: Feed, receipt: Receipt) -> bool:
    """Lets later rows go before a send that keeps failing. Returns False if a later row has one of its keys."""
    tx.outbox.set_aside(receipt)
    return not order.newer_than(tx, feed, tx.outbox.rows_of(receipt))


def _end_unanswered(
    tx: Transaction,
    feed: Feed,
    receipt: Receipt,
    message: str,
    *,
    may_be_in_target: bool,
    repeatable: bool,
    http_status: int | None = None,
) -> RowChanges:
    """Ends a send without an answer. If it is `repeatable`, an unedited retry of its rows repeats the same request."""
    tx.outbox.set_aside(receipt)
    refusals = dict.fromkeys(tx.outbox.rows_of(receipt), message)
    changes = _refused(
        tx, feed, receipt, refusals, may_be_in_target=may_be_in_target, repeatable=repeatable, http_status=http_status
    )
    tx.outbox.give_up(receipt, changes)
    return changes


def give_up(tx: Transaction, job: Job, receipt: Receipt, cause: str, http_status: int | None = None) -> None:
    message = (
        f"Given up after {max(1, receipt.attempts)} attempts, and the target may hold this row: check there, or retry "
        f"it unedited. {cause}"
    )
    _end_unanswered(tx, job.feed, receipt, message, may_be_in_target=True, repeatable=True, http_status=http_status)
    job.tally.opened.add(receipt.file_id)


def abandon(job: Job, label: Label, *, may_be_in_target: bool) -> Change:
    """Gives up all sends in doubt at a person's word. Its caller holds the feed's delivery lock."""
    feed, ended = job.feed, list[StagedRow]()
    message = "Its send was abandoned without an answer, and " + (
        "the target may hold this row. Check there before a retry"
        if may_be_in_target
        else "the target does not hold this row"
    )
    with (clearing := Clearing.by_itself(job, label.action, label.reason, label.author)).step(feed.name) as step:
        tx, change = step.tx, clearing.open(step.tx)
        if not (files := tx.files.by_id(tx.sends.in_doubt(feed.name))):
            raise UsageError(
                f"No send of {feed.name} is in doubt, so all of its READY rows can be changed as they are."
            )
        for receipt, _, was_refused, _ in (left for file in files.values() for left in tx.outbox.unanswered(file)):
            if receipt.in_doubt:
                repeatable = may_be_in_target and not (was_refused or receipt.is_whole)
                changes = _end_unanswered(
                    tx, feed, receipt, message, may_be_in_target=may_be_in_target, repeatable=repeatable
                )
                ended += changes.after.values()
        tx.history.add([HistoryEntry(change, *row.id, row.status, row.edits, None, None, True) for row in ended])
        tx.feeds.back_off(feed.name, 0, None)
        tx.feeds.note_trouble(feed.name, "target", None)
    freed = sum(each.freed for each in finish_withdrawals(job))
    with job.session.read() as tx:
        counts = Counter(row.status for row in tx.rows.get(row.id for row in ended))
    note = "The target may hold these rows. Of those that are open, dismiss what it holds, and retry the others."
    return Change(
        change, counts.total(), dict(counts), {}, freed=freed, is_final=True, notes=[note] if may_be_in_target else []
    )


def note_replaced(job: Job) -> None:
    """After a delivery, marks the delivered rows that an accepted row has now replaced in the target."""
    if job.feed.upserts and policy_of(job.feed).keeps_index:
        with job.session.read() as tx:
            is_due = bool(holders.replaced_rows(tx, job.feed.name).after)
        if is_due:
            with job.session.write(job.feed.name) as tx:
                tx.rows.save(job.feed.name, replaced := holders.replaced_rows(tx, job.feed.name))
            job.tally.touched.update(id.file_id for id in replaced.after)
