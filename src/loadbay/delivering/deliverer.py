"""Takes a feed's files in their order, and has their shipments written one after another or side by side."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from loadbay.clearing import Clearing, actions, finish_withdrawals
from loadbay.core.send import Receipt, Shipment
from loadbay.core.transitions import RECHECK_ACTION
from loadbay.delivering import restore_guard
from loadbay.delivering.answers import Ended
from loadbay.delivering.destination import synchronize_destination
from loadbay.delivering.in_flight import keep_in_flight
from loadbay.delivering.plan import Planner, StartOver
from loadbay.delivering.ship import Shipper
from loadbay.duplicates.partial_updates import may_repeat_keys
from loadbay.errors import AwayError, SetupError, StageError
from loadbay.job import Job
from loadbay.results import RowStatus, count_open, format_counts
from loadbay.stage import Lane, RowFilter, StagedFile, Transaction
from loadbay.targets import Refused, Target, open_target


class Deliverer:
    """Delivers one feed's READY rows. Its caller holds the feed's delivery lock."""

    def __init__(self, job: Job, target: Target, undo_window: float) -> None:
        self._job, self._feed, self._session, self._target = job, job.feed, job.session, target
        self._plan = Planner(job, target, undo_window)
        self._shipper = Shipper(job, target, self._plan)

    @property
    def answered(self) -> int:
        """Counts the sends that have ended."""
        return self._shipper.answered

    def deliver(self) -> None:
        """Sends until nothing is READY or the feed is paused. Raises AwayError or SetupError."""
        plan, shipper, idle = self._plan, self._shipper, None
        shipper.set_aside, plan.passed = {}, 0
        while found := plan.next_file():
            (file, waiting), answered, passed = found, self.answered, plan.passed
            if file == idle:
                raise StageError(f"File {file.id} counts READY rows that cannot be found. Run `loadbay verify`.")
            with suppress(StartOver):
                if waiting < file.rows[RowStatus.READY]:
                    self._job.tally.touched.add(file.id)
                    self._deliver_file(file)
                plan.passed = file.id if passed or waiting or shipper.set_aside or file.withdrawn else 0
                idle = file if answered == self.answered and not plan.passed else None
        for _, error in shipper.set_aside.values():
            raise error

    def _deliver_file(self, file: StagedFile) -> None:
        if not self.answered:
            restore_guard.pause_if_restored(self._job, self._target)
            synchronize_destination(self._job, self._target)
        self._shipper.key_formatter.prepare()
        self._settle_unanswered(file)
        if file.withdrawn:
            finish_withdrawals(self._job)
            return
        self._target.prepare(self._feed.delivered)
        if shipment := self._plan.small_files(file):
            self._job.tally.touched.update(ids := [receipt.file_id for receipt in shipment.receipts])
            answered = self.answered
            self._shipper.ship(shipment)
            if answered == self.answered:  # they go one by one instead
                raise StartOver
            self._log_outcome(ids)
            return
        self._recheck_if_fields_differ(file)
        self._plan.complete_unchanged(file)
        if not self._feed.writes_whole_files:
            self._send_lanes(file)
        elif shipment := self._plan.whole(file):
            self._shipper.ship(shipment)
        self._log_outcome([file.id])

    def _log_outcome(self, ids: list[int]) -> None:
        with self._session.read() as tx:
            found = tx.files.by_id(ids)
        for file in found.values():
            self._job.log_file(file, f"{'is at the gate' if file.gate else 'delivered'}: {format_counts(file.rows)}")

    def _settle_unanswered(self, file: StagedFile) -> None:
        with self._session.read() as tx:
            unanswered = tx.outbox.unanswered(file)
        self._set_aside_if_together([left.receipt for left in unanswered])
        for left in unanswered:
            if left.receipt.id not in self._shipper.set_aside:
                self._shipper.settle(file, left)

    def _set_aside_if_together(self, receipts: list[Receipt]) -> None:
        if receipts[1:]:
            with self._session.write(self._feed.name) as tx:
                tx.outbox.set_aside_if_together(receipts)

    def _recheck_if_fields_differ(self, file: StagedFile) -> None:
        """Judges a file's READY rows again if the feed delivers other fields than when they were staged.

        Otherwise the target would get no value for a new field, and use its default.
        """
        with self._session.read() as tx:
            if not tx.outbox.has_other_fields(tx.files.get(file.id), self._feed.delivered):
                return
        self._job.raise_if_edited()
        clearing = Clearing.by_itself(self._job, RECHECK_ACTION, "The feed delivers other fields now")
        change = clearing.of_matching(RowFilter([file.feed], file.id, (RowStatus.READY,)), actions.retrying())
        self._job.log_file(file, f"was checked again, as the feed's fields have changed: {format_counts(change.rows)}")
        if count_open(change.rows):
            self._job.tally.opened.add(file.id)

    def _send_lanes(self, file: StagedFile) -> None:
        plan, bisection, at_once = self._plan, self._shipper.bisection, self._target.requests_at_once
        batches = [lane for lane in plan.lanes(file) if lane.batch]
        is_parallel = self._target.connections > 1 and not may_repeat_keys(self._feed, file)
        if batches[1:] and is_parallel and not self._shipper.has_met_refusal.is_set():
            self._send_side_by_side(batches)
        for lane in map(plan.fetch, plan.lanes(file)):
            while shipments := plan.next_of(lane, 1 if bisection.is_searching else at_once, bisection.size):
                self._keep_in_flight(lane, shipments) if shipments[1:] else self._shipper.ship(shipments[0])

    def _send_side_by_side(self, lanes: list[Lane]) -> None:
        """Gives each connection a batch at a time, until anything goes wrong."""
        waiting, ends, size = iter(lanes), self._shipper.has_met_refusal, self._target.batch_size

        def work(target: Target) -> None:
            try:
                while not ends.is_set() and (lane := next(waiting, None)):
                    lane = self._plan.fetch(lane)
                    while not ends.is_set() and (shipments := self._plan.next_of(lane, 1, size)):
                        self._shipper.ship_beside_others(shipments[0], target)
            except BaseException:
                ends.set()
                raise

        def work_on_new_connection() -> None:
            with closing(open_target(self._feed)) as target:
                work(target)

        helpers = min(self._target.connections, len(lanes)) - 1
        with ThreadPoolExecutor(helpers) as pool:
            others = [pool.submit(work_on_new_connection) for _ in range(helpers)]
            work(self._target)
        for other in others:
            other.result()

    def _keep_in_flight(self, lane: Lane, shipments: list[Shipment]) -> None:
        """Keeps several requests in flight, until one fails. They come from one lane, which has no key twice."""
        shipper = self._shipper

        def follow_up(ended: Ended, after: Receipt, room: int) -> list[Shipment]:
            following: list[Shipment] = []

            def record_next(tx: Transaction) -> None:
                following.extend(self._plan.following(tx, lane, room, shipper.bisection.size, after))

            shipper.bisection.accepted(sum(receipt.rows for receipt, _ in ended))
            shipper.record(ended, None if shipper.set_aside else record_next)
            return following

        # Each was recorded just now, which has shown that our lock is still there.
        left = keep_in_flight(shipments, lambda each: shipper.write(each, is_confirmed=True), follow_up, self._target)
        if not all(isinstance(written.exception(), Refused | None) and each.rows == 1 for each, written in left):
            self._set_aside_if_together([shipment.receipts[0] for shipment, _ in left])
        errors: list[Exception] = []
        for shipment, written in left:
            try:
                shipper.ship(shipment, written)
            except (AwayError, SetupError, StartOver) as error:
                errors.append(error)
        if errors:
            raise max(errors, key=lambda error: (isinstance(error, SetupError), getattr(error, "retry_after", 0) or 0))
        if not left:
            shipper.repeat_what_is_set_aside()
