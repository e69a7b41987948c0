"""The one path to the target: a shipment that has been recorded is written, and its outcome is settled in the stage."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Literal

from loadbay.core.send import Outcome, Receipt, Shipment
from loadbay.delivering import answers, restore_guard
from loadbay.delivering.answers import Ended
from loadbay.delivering.key_format import KeyFormatter
from loadbay.delivering.plan import Planner, StartOver
from loadbay.delivering.refusals import Bisection, Search
from loadbay.errors import AwayError, SetupError, Stopped
from loadbay.job import Job, durable
from loadbay.stage import StagedFile, Transaction, Unanswered
from loadbay.targets import Aborted, Declined, NoAnswer, NoEffect, Refused, RolledBack, Target, Unavailable


class _NotWhole(Exception):
    """Rolls back the transaction of a whole file that has refused rows."""


class Shipper:
    def __init__(self, job: Job, target: Target, planner: Planner) -> None:
        self._job, self._feed, self._session, self._target, self._plan = job, job.feed, job.session, target, planner
        self.bisection = Bisection(target.batch_size)  # sizes the sends, where refused rows are not found within one
        self.has_met_refusal = threading.Event()
        self.set_aside: dict[str, tuple[Receipt, NoAnswer]] = {}  # requests that keep failing while others go first
        self.answered = 0
        self.key_formatter = KeyFormatter(job, target)
        self._searches = target.has_savepoints and target.shares_transactions

    def ship(self, shipment: Shipment, written: "Future[Ended] | None" = None) -> None:
        """Writes a shipment, unless it was `written` on another thread, and settles it.

        One that is refused as a whole is cancelled. Its rows then go again in smaller ones.
        """
        try:
            with self._settling_failures(shipment):
                ended = written.result() if written else self.write(shipment)
            self.bisection.accepted(shipment.rows)
        except Refused as refusal:
            self.has_met_refusal.set()
            self.bisection.refused(shipment.rows)
            if shipment.rows > 1:
                return self.cancel(shipment.receipts)
            ended = _refused_alone(shipment, refusal)
        except NoAnswer as error:
            (receipt,) = shipment.receipts
            return self._count_attempt(receipt._replace(attempts=receipt.attempts + 1), error)
        if shipment.is_whole and ended[0][1].refusals:
            answers.refuse_whole(self._job, *ended[0])
            self.answered += 1
            return durable("whole file refused")
        self.record(ended)
        return self.repeat_what_is_set_aside()

    def ship_beside_others(self, shipment: Shipment, target: Target) -> None:
        """Ships on one of several connections. A refusal cancels it, as a row that it refers to may be on another."""
        try:
            with self._settling_failures(shipment):
                self.record(self.write(shipment, target, alone=False))
        except Refused:
            self.has_met_refusal.set()
            self.cancel(shipment.receipts)

    def write(
        self, shipment: Shipment, target: Target | None = None, *, alone: bool = True, is_confirmed: bool = False
    ) -> Ended:
        """Makes the target's transaction, and gives each send's outcome. It raises Refused if that was rolled back.

        A refusal at the commit names no row. So a second try checks deferred constraints after each write.
        """
        target = target or self._target
        shipment = self.key_formatter.format_shipment(shipment)
        may_split = alone and self._searches and shipment.rows > 1 and (target.is_idempotent or not shipment.in_doubt)
        may_split, has_noted = may_split or shipment.is_whole, False
        tries = [False, True] if may_split and target.can_check_early else [False]
        search = self._search(shipment, target, may_split)

        def confirm() -> None:
            nonlocal has_noted
            if has_noted := has_noted or (may_split and search.has_refusals):
                with self._session.write(self._feed.name) as tx:
                    for receipt in shipment.receipts:
                        tx.outbox.note_refusals(receipt, search.outcomes[receipt.id].refusals)
                durable("refusals noted")
            elif not is_confirmed:
                self._session.confirm()

        while True:
            is_written = False
            try:
                with target.shipping(shipment, confirm, checks_early=tries[0]) as write:
                    search.write_all(write)
                    if shipment.is_whole and search.has_refusals:
                        raise _NotWhole
                    is_written = True
                break
            except _NotWhole:
                break
            except Refused as refusal:
                if is_written and (tries := tries[1:]):
                    search = self._search(shipment, target, may_split)
                elif not shipment.is_whole:
                    raise
                elif not isinstance(refusal, Aborted):
                    words = f"The target refused the file at its end, for a row that it does not name: {refusal}"
                    return [(shipment.receipts[0], Outcome({next(iter(shipment.parts())).lines[0]: words}))]
                elif search.has_refusals:
                    break
            except RolledBack as error:
                if search.writes < 2 or shipment.is_whole:
                    raise
                self._searches = False  # a trigger may not bear a second write in one transaction
                raise Refused(str(error)) from None
        return [(receipt, search.outcomes[receipt.id]) for receipt in shipment.receipts]

    def _search(self, shipment: Shipment, target: Target, may_split: bool) -> Search:
        def go_on(done: int) -> None:
            self._job.raise_if_stopped()
            if shipment.is_whole:
                self._job.progress(self._plan.file, "delivering", done, shipment.rows)

        return Search(shipment, target, may_split, self._plan.refusals, go_on)

    @contextmanager
    def _settling_failures(self, shipment: Shipment) -> Iterator[None]:
        """Cancels a send that fails and has certainly had no effect, so that its rows can be changed or withdrawn."""
        try:
            yield
        except (AwayError, SetupError, Stopped) as error:
            if not shipment.in_doubt and isinstance(error, NoEffect | Stopped):
                self.cancel(shipment.receipts)
            elif not shipment.in_doubt and isinstance(error, Declined):
                self._note_attempt(shipment.receipts[0], "declined")
            elif isinstance(error, SetupError):
                raise self._stuck(shipment, str(error)) from error
            raise
        except Refused as refusal:
            if shipment.in_doubt and shipment.rows > 1 and not self._target.is_idempotent:
                self._note_attempt(shipment.receipts[0], "refused")
                raise self._stuck(shipment, "The target refuses a send that it has had before.") from refusal
            raise

    def _stuck(self, shipment: Shipment, cause: str) -> SetupError:
        return SetupError(
            f"{cause} The target may hold the {shipment.rows:,} rows of this send, so it can only be repeated as it "
            f"was. If that cannot succeed, run: loadbay abandon {self._feed.name} --reason TEXT"
        )

    def _note_attempt(self, receipt: Receipt, last_word: Literal["declined", "refused"]) -> None:
        with self._session.write(self._feed.name) as tx:
            tx.outbox.note_attempt(receipt, last_word)

    def cancel(self, receipts: list[Receipt]) -> None:
        with self._session.write(self._feed.name) as tx:
            for receipt in receipts:
                tx.outbox.cancel(receipt)
        durable("send cancelled")

    def record(self, ended: Ended, then: Callable[[Transaction], None] | None = None) -> None:
        """Records what the target has answered. `then` shares that transaction."""
        durable("send written")
        restore_guard.note(self._feed.project, ended[-1][0])
        with self._session.write(self._feed.name) as tx:
            answers.record(tx, self._feed, ended)
            if then:
                then(tx)
        durable("answer recorded")
        self.answered += len(ended)
        for receipt, outcome in ended:
            if outcome.refusals:
                self._job.tally.opened.add(receipt.file_id)
                self.has_met_refusal.set()
            if outcome.warning:
                self._job.warn(outcome.warning)

    def settle(self, file: StagedFile, left: Unanswered) -> None:
        """Ends a send that an earlier try has left. While it is in doubt, it is never judged again or split."""
        receipt, name = left.receipt, self._feed.name
        if receipt.in_doubt:
            has_arrived = self._target.has_arrived(receipt)
        else:
            has_arrived = None if self._plan.still_fits(receipt) and not file.withdrawn else False
        if has_arrived:
            self.record([(receipt._replace(in_doubt=False), Outcome(left.refusals))])
        elif has_arrived is not None:
            self.cancel([receipt])
        elif receipt.is_whole:
            raise SetupError(
                f"The target may hold file {file.id}, and has no receipts that would tell. "
                f"Bring the former target back, or run: loadbay abandon {name} --reason TEXT"
            )
        elif file.withdrawn and not left.may_repeat:
            raise SetupError(
                f"{file.name} is withdrawn, but the target never answered for {receipt.rows:,} of its rows, and may "
                f"hold them. They are not sent again, and later files wait. Look in the target, then abandon it. "
                f"If the target lacks them, run `loadbay abandon {name} --release-key --reason TEXT`. If it has them, "
                "leave out `--release-key`. "
                f"To send them again all the same, run `loadbay repeat {name} --reason TEXT`."
            )
        elif shipment := self._plan.repeat(receipt, file):
            self.ship(shipment)

    def _count_attempt(self, receipt: Receipt, error: NoAnswer) -> None:
        """Counts a failed attempt. At `max_attempts`, later rows go first, to tell a bad request from an outage."""
        is_spent = receipt.attempts >= self._target.settings.max_attempts
        is_declined = isinstance(error, Declined) and not receipt.in_doubt
        with self._session.write(self._feed.name) as tx:
            if not tx.outbox.repeat(receipt):
                raise StartOver
            tx.outbox.note_attempt(receipt, "declined" if is_declined else None)
            if is_spent and answers.set_aside(tx, self._feed, receipt):
                self.set_aside[receipt.id] = receipt, error
            elif is_spent := is_spent and not isinstance(error, Unavailable):
                answers.give_up(tx, self._job, receipt, error.cause, error.http_status)
        durable("attempt recorded")
        if not is_spent:
            raise error

    def repeat_what_is_set_aside(self) -> None:
        """Gives the requests that were set aside their last attempt, now that the target has answered another one."""
        aside, self.set_aside = [receipt for receipt, _ in self.set_aside.values()], {}
        for shipment in filter(None, map(self._plan.repeat, aside)):
            (receipt,) = shipment.receipts
            try:
                with self._settling_failures(shipment):
                    self.record(self.write(shipment))
            except Refused as refusal:
                self.record(_refused_alone(shipment, refusal)) if receipt.rows == 1 else self.cancel([receipt])
            except NoAnswer as error:
                with self._session.write(self._feed.name) as tx:
                    if tx.outbox.repeat(receipt):
                        attempted = receipt._replace(attempts=receipt.attempts + 1)
                        answers.give_up(tx, self._job, attempted, error.cause, error.http_status)
                durable("send given up")
        if aside:
            self._plan.passed = 0


def _refused_alone(shipment: Shipment, refusal: Refused) -> Ended:
    (receipt,) = shipment.receipts
    return [(receipt, Outcome({receipt.first_line: str(refusal)}, refused_last=1, http_status=refusal.http_status))]
