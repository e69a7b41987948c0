"""The contract of a target: what it can do, how it takes a shipment, and the ways in which that fails."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import polars as pl

from loadbay.core.documents import LINES_FIELD
from loadbay.core.schema import Schema, plain
from loadbay.core.secrets import Url
from loadbay.core.send import Outcome, Receipt, Send, Shipment
from loadbay.errors import AwayError, SetupError, UsageError
from loadbay.settings import Feed, TargetSettings

Write = Callable[[Send], Outcome]


class Refused(Exception):
    """The target will not have some row of a send, and took none. The message is its own words."""

    def __init__(self, message: str, *, http_status: int | None = None) -> None:
        """`http_status` is set if `message` quotes a status in place of the target's words."""
        super().__init__(message)
        self.http_status = http_status


class Aborted(Refused):
    """A refusal that has taken the earlier writes of its transaction with it."""


class NoEffect(Exception):
    """Marks a failure after which the send is certainly not in the target, so it can be forgotten."""


class Declined(Exception):
    """Marks an answer that says that the request was not carried out.

    Its rows may be changed. While they are not, the send keeps its id, in case a proxy gave that answer.
    """


class NotSent(AwayError, NoEffect):
    """Nothing reached the target, or it was rolled back."""


class RolledBack(SetupError, NoEffect):
    """The set-up is wrong, and nothing was written."""


class NoAnswer(AwayError):
    """This one request failed, and may have had its effect. It counts towards `max_attempts`."""

    def __init__(self, cause: str, *, retry_after: float | None = None, http_status: int | None = None) -> None:
        """`cause` is a sentence about the request alone, which stays true if its rows are given up."""
        super().__init__(f"{cause} Rows stay READY.", retry_after=retry_after)
        self.cause = cause
        self.http_status = http_status


class Unavailable(NoAnswer):
    """The target cannot take any request now."""


class Target(ABC):
    """A failure is Refused, AwayError or SetupError, and never a driver's own exception.

    Delivery knows a target only by the methods of this class, and by what these attributes declare that it can do.
    """

    default_batch_size = 10_000
    connections = 1  # so many batches may be written side by side, each by a target of its own
    requests_at_once = 1  # so many threads may write through one target object
    shares_transactions = False  # several writes in one transaction have the same effect as in one each
    has_savepoints = False  # after a refused write, its transaction can go on
    can_check_early = False  # it can check after each write what it would otherwise check at the commit
    is_idempotent = False  # rows may be written again, in other sends, without harm
    reads_key_digits = False  # it looks up the digits with which it holds a decimal key, so the stage need not
    manner = "plain"  # names the form in which sends are written. A repeat must use the same form as the first try
    deletes_in_a_send: int | None = None  # if set, deletes go in sends of their own, of at most this many rows
    deletes_at = ""  # the address for deletes, if only a confirmed delete can show that it is right
    has_deleted = False  # whether it has confirmed a delete at `deletes_at`. Delivery remembers that between runs

    def __init__(self, feed: Feed, settings: TargetSettings, url: Url) -> None:
        self.feed, self.settings, self.url = feed, settings, url
        self.batch_size = settings.batch_size or self.default_batch_size

    def _as_json(self, entities: pl.DataFrame) -> str:
        """Gives an array of objects, with a document's lines under the name that the feed gives them."""
        rows = plain(entities)
        return (rows.rename({LINES_FIELD: self.feed.lines.name}) if self.feed.lines else rows).write_json()

    def prepare(self, schema: Schema) -> None:  # noqa: B027
        """Connects, and makes sure that rows with these fields can be written."""

    @contextmanager
    def shipping(self, shipment: Shipment, confirm: Callable[[], None], *, checks_early: bool) -> Iterator[Write]:
        """Gives a function that writes some of the shipment's rows. A database commits them all when the block ends.

        It calls `confirm`, which raises if our lock is gone, before the effect is final.
        """
        confirm()
        yield self.write

    @abstractmethod
    def write(self, send: Send) -> Outcome: ...

    def has_arrived(self, receipt: Receipt) -> bool | None:
        """Tells whether a send in doubt has had its effect, or returns None if only a repeat can settle it."""
        return None

    def last_receipt(self, stream: str) -> int:
        """Gives the highest number among the sends for which the target has a receipt."""
        return 0

    def has_other_streams(self, feed: str, stream: str) -> bool | None:
        """Tells whether another stage has sent a feed of this name, or returns None if the target keeps no receipts."""
        return None

    @abstractmethod
    def check(self) -> list[str]:
        """Tries the target without changing it. It raises for what would stop a delivery, and returns warnings."""

    def ddl(self, *, connect: bool) -> str:
        raise UsageError(f"The target of {self.feed.name} is no database, so it has no DDL.")

    def close(self) -> None:  # noqa: B027
        """Ends any connection. The target can be used again."""
