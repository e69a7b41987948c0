"""Finds the rows that a target refuses, with few writes."""

import re
from collections.abc import Callable

import polars as pl

from loadbay.core.send import Outcome, Send, Shipment
from loadbay.errors import StageError
from loadbay.targets import Aborted, Refused, Target, Write

_MOST_SEARCHED = 2000  # rows, among which looking for a quoted value costs less than a write


class Bisection:
    """Says how many rows the next write takes. Rows go in order, and after a refusal the suspects are halved.

    If the refusal seems to name a row, the rows before that one go first, and then it goes alone.
    """

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._suspects = 0  # this many of the next rows include one that is refused
        self._named: int | None = None  # the position among the next rows of the one that the refusal has named
        self._found = 0
        self._gap = 0  # rows accepted since the last refused one
        self._usual_gap = 0.0  # the mean of the last few

    @property
    def size(self) -> int:
        """The size of the next write. Where refusals are frequent, it is small enough to pass half of the time."""
        if self._suspects:
            return max(1, self._suspects // 2 if self._named is None else self._named)
        expected = max(1, round(0.7 * self._usual_gap), self._gap // 2)
        return min(self._batch_size, expected) if self._found >= 3 else self._batch_size

    @property
    def is_searching(self) -> bool:
        return bool(self._suspects)

    def accepted(self, rows: int) -> None:
        self._gap += rows
        self._suspects = max(0, self._suspects - rows)
        self._named = self._named - rows if self._named and self._named >= rows else None

    def refused(self, rows: int, named: int | None = None) -> None:
        self._suspects = rows if rows > 1 else 0
        self._named = named if self._named is None and rows > 1 else None  # every second step at least halves them
        if rows == 1:
            self._found += 1
            self._usual_gap += (self._gap - self._usual_gap) / min(self._found, 8)
            self._gap = 0


def _named_in(words: str, send: Send) -> int | None:
    """Guesses the position of the row that a refusal is about: the first with the rarest value that it quotes."""
    quoted = set(re.findall(r"""[^\s(),='"]+""", words))
    columns = (each.to_list() for each in send.entities if each.dtype in (pl.String, pl.Int64))
    matches = ([at for at, value in enumerate(values) if str(value) in quoted] for values in columns)
    return min(filter(None, matches), key=len, default=[None])[0]


class Search:
    """Writes a shipment's rows within one transaction.

    If it `may_split`, it leaves out those that are refused. Without `may_split`, a refusal is raised. Refused is also
    raised if rows are left after `max_refusals` refusals in succession, but a whole file then just stops.
    """

    def __init__(
        self, shipment: Shipment, target: Target, may_split: bool, refused_before: int, go_on: Callable[[int], None]
    ) -> None:
        """Between two writes, `go_on` is called with the number of rows that are done. It may raise to stop us."""
        self._shipment, self._may_split, self._refused_before, self._go_on = shipment, may_split, refused_before, go_on
        self._bisection, self._batch_size = Bisection(target.batch_size), target.batch_size
        self._max_refusals = target.settings.max_refusals
        self._known = 0  # so many rows were accepted in a transaction that a later refusal has ended
        self.outcomes: dict[str, Outcome] = {}  # by the id of each send
        self.writes = 0

    @property
    def has_refusals(self) -> bool:
        return any(outcome.refusals for outcome in self.outcomes.values())

    def write_all(self, write: Write) -> None:
        """Writes all rows. After Aborted, call it again in a new transaction: each call narrows the search."""
        self.outcomes = {receipt.id: Outcome() for receipt in self._shipment.receipts}
        done, in_succession = 0, self._refused_before
        for part in self._shipment.parts():
            while len(part):
                if in_succession >= self._max_refusals and done:
                    if self._shipment.is_whole:
                        return
                    raise Refused("Too many rows were refused in succession")
                if self.writes:
                    self._go_on(done)
                if (outcome := self._write(write, some := part[: self._size(done, part)], done)) is not None:
                    self.outcomes[some.receipt.id].add(outcome, some.lines)
                    in_succession = in_succession + 1 if outcome.refusals else 0
                    part, done = part[len(some) :], done + len(some)
        if done != (total := self._shipment.rows):
            file = self._shipment.receipts[0].file_id
            raise StageError(f"File {file} counts {total:,} READY rows, but has {done:,}. Run `loadbay verify`.")

    def _size(self, done: int, part: Send) -> int:
        if not self._may_split:
            return len(part)
        return min(self._batch_size, self._known - done) if done < self._known else self._bisection.size

    def _write(self, write: Write, some: Send, done: int) -> Outcome | None:
        """Writes some rows. It returns None if they were refused together, and must go again in smaller writes."""
        self.writes += 1
        try:
            outcome = write(some)
        except Refused as refusal:
            if not self._may_split:
                raise
            self._bisection.refused(
                len(some), _named_in(str(refusal), some) if 1 < len(some) <= _MOST_SEARCHED else None
            )
            refused = Outcome({some.lines[0]: str(refusal)}) if len(some) == 1 else None
            if isinstance(refusal, Aborted):
                self._known = done
                if refused:
                    self.outcomes[some.receipt.id].add(refused, some.lines)
                raise
            return refused
        if done >= self._known:
            self._bisection.accepted(len(some))
        return outcome
