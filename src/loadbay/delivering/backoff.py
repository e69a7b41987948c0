"""What follows when a target is in trouble: a few quick tries, and then a back-off that all processes heed."""

import random
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from time import monotonic

from loadbay.core.records import now
from loadbay.core.tuning import tuning
from loadbay.delivering.deliverer import Deliverer
from loadbay.errors import AwayError, LoadbayError, SetupError
from loadbay.job import Job
from loadbay.results import Trouble
from loadbay.targets import Target

_LONGEST_BACK_OFF = 30
_SEEN_EVERY = timedelta(seconds=30)


def deliver_with_backoff(
    job: Job, target: Callable[[], Target], *, heed_back_off: bool, undo_window: float
) -> SetupError | None:
    """Delivers what is READY. Any trouble goes into the job's tally, and a wrong set-up is returned as well."""
    name, fault = job.feed.name, None
    with job.session.read() as tx:
        known = tx.feeds.get(name)
    if not known.delivery_seen_at or abs(now() - known.delivery_seen_at) > _SEEN_EVERY:
        with job.session.write(name) as tx:
            tx.feeds.note(name, delivery_seen_at=now())
    try:
        left = (known.next_try - now()).total_seconds() if known.next_try and not known.paused else 0
        if known.was_asked_to_wait and not heed_back_off and 0 < left <= tuning.retry_timeout_seconds:
            job.stop.wait(left)
            left = 0
        if left and (heed_back_off or known.was_asked_to_wait):
            job.tally.troubles.append(Trouble(name, *known.trouble("target") or ("The target is away.", 4)))
        elif job.feed.target and not known.paused:
            with closing(target()) as opened:
                _keep_trying(job, Deliverer(job, opened, undo_window))
            _back_off(job, known.failures, None)
    except (AwayError, SetupError) as error:
        job.tally.add_trouble(name, fault := error)
        _back_off(job, known.failures, error)
    with job.session.read() as tx:
        known = tx.feeds.get(name)
    if known.paused and known.target_trouble and not known.failures:  # it has paused itself
        job.tally.add_trouble(name, SetupError(known.target_trouble))
    return fault if isinstance(fault, SetupError) else None


def _keep_trying(job: Job, deliverer: Deliverer) -> None:
    answered = -1
    while True:
        tried_at = monotonic()
        try:
            return deliverer.deliver()
        except AwayError as error:
            if deliverer.answered != answered:
                answered, delay, deadline = deliverer.answered, 0.05, monotonic() + tuning.retry_timeout_seconds
            pause = error.retry_after or delay * random.uniform(0.8, 1.2)
            # A long wait for an answer is not repeated.
            if monotonic() + pause > min(deadline, tried_at + tuning.retry_timeout_seconds):
                raise
            job.stop.wait(pause)
            job.raise_if_stopped()
            delay = min(0.6, 2 * delay)


def _back_off(job: Job, failures: int, error: LoadbayError | None) -> None:
    if error or failures:
        seconds = min(_LONGEST_BACK_OFF, 2 ** min(failures, 20)) * random.uniform(0.5, 1)
        asked = getattr(error, "retry_after", None)
        retry_at = now() + timedelta(seconds=asked or seconds) if error else None
        with job.session.write(job.feed.name) as tx:
            tx.feeds.back_off(job.feed.name, failures + 1 if error else 0, retry_at, was_asked=bool(asked))
