"""Decides which rows go next and which sends go together, and records them. Every shipment starts here.

Under `gate.approve`, this is the boundary that no unapproved value crosses: a write is recorded only if an approval
covers all of its rows. Otherwise the transaction is rolled back, and the file returns to the gate.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import polars as pl

from loadbay.clearing.file_approval import return_to_gate
from loadbay.core.records import DELETES, MISSING, now
from loadbay.core.send import Receipt, Send, Shipment
from loadbay.delivering import answers
from loadbay.delivering.unchanged import complete_unchanged
from loadbay.duplicates import order, snapshots
from loadbay.job import Job, durable
from loadbay.results import RowStatus
from loadbay.stage import Lane, Sizes, StagedFile, Transaction
from loadbay.targets import Target

T = TypeVar("T")

_MOST_FILES, _MOST_ROWS = 50, 5000  # of small files that share a shipment


class StartOver(Exception):
    """What is next in line has changed: the feed is paused, the file must not go, or an earlier row is READY again."""


class _NotApproved(Exception):
    """Rolls back a transaction that has recorded a write of rows which no approval covers."""

    def __init__(self, file_id: int) -> None:
        self.file_id = file_id


class Planner:
    def __init__(self, job: Job, target: Target, undo_window: float) -> None:
        """Rows that were changed on a page within the last `undo_window` seconds are left out of the plan."""
        self._job, self._feed, self._session, self._target = job, job.feed, job.session, target
        self._undo_window, self._due = undo_window, range(0)
        self._in_order: set[int] = set()  # the batches whose rows have been compared with later ones
        self._alone_through = 0  # files up to this one have had their chance to share a shipment
        self.passed = 0  # files up to this one have nothing READY but what is set aside, withdrawn or waiting
        self.refusals = 0  # in succession, when the last send was recorded
        self.file: StagedFile

    def next_file(self) -> tuple[StagedFile, int] | None:
        """Gives the next file, and how many of its READY rows must still wait for an undo."""
        start, self._in_order = int(now().timestamp()) + 1, set()
        self._due = range(start, start + 2 * math.ceil(self._undo_window) + 3600 if self._undo_window else start)
        while True:
            with self._session.read() as tx:
                if not (file := self._first_in_line(tx)) or self._may_be_undone(tx, file):
                    return None
                # An unanswered write is settled first, since its receipt may show that it needs no repeat.
                if self._is_file_approved(tx, file) or tx.outbox.unanswered(file):
                    self.file = file
                    return file, tx.outbox.count_waiting(file, self._due)
            return_to_gate(self._job, file.id)

    def _is_file_approved(self, tx: Transaction, file: StagedFile) -> bool:
        # A withdrawn file gets no new write, and a repeat needs a person's confirmation.
        return not self._feed.gate.approve or file.withdrawn or tx.coverage.is_file_covered(file.id)

    def _require_approval(self, tx: Transaction, receipts: Iterable[Receipt]) -> None:
        """Raise _NotApproved unless an approval covers each row of these writes, with the values that it has now."""
        if not self._feed.gate.approve:
            return
        for receipt in receipts:
            if not tx.coverage.is_write_covered(receipt) and not tx.files.get(receipt.file_id).withdrawn:
                raise _NotApproved(receipt.file_id)

    @contextmanager
    def _begin_write(self) -> Iterator[Transaction]:
        """Open a transaction that records writes. If one lacks approval, hold its file and raise StartOver."""
        try:
            with self._session.write(self._feed.name) as tx:
                yield tx
        except _NotApproved as error:
            return_to_gate(self._job, error.file_id)
            raise StartOver from None

    def _first_in_line(self, tx: Transaction) -> StagedFile | None:
        state = tx.feeds.get(self._feed.name)
        self.refusals = state.refusals
        return None if state.paused else next(iter(tx.files.next_to_deliver(self._feed.name, self.passed)), None)

    def _may_be_undone(self, tx: Transaction, file: StagedFile) -> bool:
        """Tells whether a file that goes whole must wait, because a change of one of its rows can still be undone."""
        return self._feed.waits_until_complete and not file.withdrawn and tx.outbox.is_undoable(file, self._due)

    def _record(self, file: StagedFile, record: Callable[[Transaction], T]) -> T:
        """Records sends in one transaction, if the file is still next in line and may go."""
        self._job.raise_if_stopped()
        with self._begin_write() as tx:
            first, now = self._first_in_line(tx), tx.files.get(file.id)
            is_next = RowStatus.READY not in now.rows or (first and first.id == file.id)
            if not is_next or now.withdrawn != file.withdrawn or self._may_be_undone(tx, now):
                raise StartOver
            recorded = record(tx)
        self._tell_progress(file, now)
        if recorded:
            durable("send recorded")
        return recorded

    def _tell_progress(self, file: StagedFile, now: StagedFile) -> None:
        total = file.rows[RowStatus.READY]
        self._job.progress(file, "delivering", total - now.rows.get(RowStatus.READY, 0), total)

    def _keep_order(self, tx: Transaction, lane: Lane, limit: int | None = None) -> None:
        """Closes those of a lane's next rows that would undo a later one, and stops deletes that must wait.

        One check of a batch is enough. Its rows have no later one in their own file, and no later file is sent
        meanwhile, since we have the delivery lock.
        """
        if not order.may_overwrite(self._feed) or (lane.batch and lane.batch.id in self._in_order):
            return
        if lane.batch:
            self._in_order.add(lane.batch.id)
        feed, id, may_be_late = self._feed, lane.file.id, not lane.batch or tx.sends.any_after(lane.file)
        while may_be_late or lane.file.missing:
            ready = tx.outbox.next_keys(lane, limit, self._due)
            ready = ready if may_be_late else ready.filter(pl.col(DELETES) == MISSING)
            if not (snapshots.stop_untrusted(tx, feed, id, ready) or order.supersede_overtaken(tx, feed, id, ready)):
                return

    def complete_unchanged(self, file: StagedFile) -> None:
        def require_approval(tx: Transaction) -> None:
            if not self._is_file_approved(tx, file):
                raise _NotApproved(file.id)

        if self._feed.keeps_ledger:
            self._record(file, require_approval)
            complete_unchanged(self._job, file, self._due)

    def _sizes(self, rows: int) -> Sizes:
        return Sizes(rows, self._target.deletes_in_a_send)

    def whole(self, file: StagedFile) -> Shipment | None:
        """Gives all READY rows of a file. They are read one batch at a time, so memory does not grow with the file."""
        schema = self._feed.delivered

        def record(tx: Transaction) -> Receipt | None:
            for lane in tx.outbox.lanes(file):
                self._keep_order(tx, lane)
            if tx.outbox.has_other_fields(now := tx.files.get(file.id), schema):
                raise StartOver
            if RowStatus.READY not in now.rows:
                return None
            receipt = tx.outbox.record_whole(now)
            self._require_approval(tx, [receipt])
            return receipt

        def parts(receipt: Receipt) -> Iterator[Send]:
            with self._session.read() as tx:
                batches = tx.batches.of_file(file.id)
            for batch in batches:
                with self._session.read() as tx:
                    found = tx.outbox.parts_of(receipt, batch, schema)
                yield from found

        receipt = self._record(file, record)
        return Shipment([receipt], schema, lambda: parts(receipt)) if receipt else None

    def small_files(self, first: StagedFile) -> Shipment | None:
        """Gives the next files together, if they are several and one send can deliver each of them."""

        def record(tx: Transaction) -> list[Send]:
            lanes, room = list[Lane](), _MOST_ROWS
            for file in tx.files.next_to_deliver(self._feed.name, limit=_MOST_FILES):
                is_small = (room := room - file.records) >= 0 and file.records <= self._target.batch_size
                lane = tx.outbox.only_lane(file) if is_small and not (file.withdrawn or file.missing) else None
                if not lane or lane.schema != self._feed.delivered:
                    break
                lanes.append(lane)
            if not lanes[1:] or tx.sends.any_after(first):  # then each must be compared with the later files
                return []
            sends, self._alone_through = [], lanes[-1].file.id
            for lane in map(tx.outbox.fetch, lanes):
                lane.unpack()
                sends += tx.outbox.record_next(lane, 1, Sizes(lane.file.records), self._target.manner, None)
            self._require_approval(tx, (send.receipt for send in sends))
            return sends

        may_share = self._target.shares_transactions and not (self.passed or self._feed.waits_until_complete)
        sends = self._record(first, record) if may_share and first.id > self._alone_through else []
        return Shipment.of(*sends) if sends else None

    def lanes(self, file: StagedFile) -> list[Lane]:
        with self._session.read() as tx:
            return tx.outbox.lanes(file)

    def fetch(self, lane: Lane) -> Lane:
        with self._session.read() as tx:
            lane = tx.outbox.fetch(lane)
        lane.unpack()
        return lane

    def next_of(self, lane: Lane, count: int, size: int) -> list[Shipment]:
        """Gives up to `count` shipments of a lane's next rows. They must have ended before more are asked for."""

        def record(tx: Transaction) -> list[Send]:
            self._keep_order(tx, lane, count * size)
            sends = tx.outbox.record_next(lane, count, self._sizes(size), self._target.manner, self._due)
            if any(send.schema != self._feed.delivered for send in sends):
                raise StartOver
            self._require_approval(tx, (send.receipt for send in sends))
            return sends

        return list(map(Shipment.of, self._record(lane.file, record)))

    def following(self, tx: Transaction, lane: Lane, count: int, size: int, after: Receipt) -> list[Shipment]:
        """As `next_of`, for a batch whose earlier sends are still in flight. It gives none if the lane must stop."""
        if self._feed.gate.approve and not (lane.batch and lane.batch.approved):
            return []  # `tx` also records answers, so it must not be rolled back
        first = self._first_in_line(tx) if count and lane.batch and not self._job.stop.is_set() else None
        if not first or first.id != lane.file.id or first.withdrawn:
            return []
        self._tell_progress(lane.file, first)
        sends = tx.outbox.record_next(lane, count, self._sizes(size), self._target.manner, None, after)
        return list(map(Shipment.of, sends))

    def still_fits(self, receipt: Receipt) -> bool:
        """Tells whether an unanswered send is as the feed and its target would make it today."""
        with self._session.read() as tx:
            schema = tx.outbox.send_of(receipt).schema
        is_alike = (schema, receipt.manner) == (self._feed.delivered, self._target.manner)
        return is_alike and receipt.rows <= self._target.batch_size

    def repeat(self, receipt: Receipt, in_line: StagedFile | None = None) -> Shipment | None:
        """Gives an unanswered send as it was recorded, unless a change or a later row has ended it."""

        def record(tx: Transaction) -> Shipment | None:
            if not (again := tx.outbox.repeat(receipt)):
                return None
            may_be_late = order.may_overwrite(self._feed) and (
                not again.batch_id or tx.sends.any_after(tx.files.get(again.file_id))
            )
            if not (may_be_late and order.newer_than(tx, self._feed, tx.outbox.rows_of(again), only_sent=True)):
                self._require_approval(tx, [again])
                return Shipment.of(tx.outbox.send_of(again))
            if again.in_doubt and not self._target.is_idempotent:
                answers.give_up(tx, self._job, again, "A later row with one of its keys has been sent since.")
            else:
                tx.outbox.cancel(again)
            return None

        if in_line:
            return self._record(in_line, record)
        with self._begin_write() as tx:
            return None if tx.files.get(receipt.file_id).withdrawn else record(tx)
