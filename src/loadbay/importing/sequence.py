"""`source.sequence`: files are taken in the order of the numbers in their names, and none may be left out."""

import re

from loadbay.core.reasons import Reason
from loadbay.errors import AwayError, FileFailed
from loadbay.messages import import_errors
from loadbay.settings import Feed
from loadbay.sources import SourceFile
from loadbay.stage import StagedFile, Transaction

_END = 2**31 - 1
# What an error file adds to the name of its file, and what a partner may have appended to that.
_ERROR_FILE_SUFFIX = re.compile(r"_error_[0-9]{14}[^.]*", re.IGNORECASE)


def number_in(feed: Feed, name: str) -> int | None:
    """Return the sequence number in the file name `name`. The timestamp of an error file is no such number."""
    name = _ERROR_FILE_SUFFIX.sub("", name)
    found = re.search(feed.source.sequence, name, re.IGNORECASE) if feed.source.sequence else None
    return int(found[1]) if found and re.fullmatch("[0-9]{1,18}", found[1] or "") else None


class Series:
    """Knows which number comes next, from the files before `before_file`. Failed or withdrawn ones do not count."""

    def __init__(self, tx: Transaction, feed: Feed, before_file: int = _END) -> None:
        known = tx.feeds.get(feed.name)
        is_earlier = before_file <= known.series_after  # a file of an earlier series is imported again
        numbers = [] if is_earlier else tx.files.numbers(feed.name, known.series_after, before_file)
        taken, start = {number for number, stands in numbers if stands}, None if is_earlier else known.series_start
        self._feed, self._may_come_again = feed, {number for number, _ in numbers} - taken
        if taken or start is not None:
            self.expected: int | None = max([start or 0, *(number + 1 for number in taken)])
        else:
            self.expected = min(self._may_come_again, default=None)

    def doubts(self, file: StagedFile) -> list[Reason]:
        """Gives a reason to wait if the file's number is out of sequence, or raises FileFailed if it must not be used.

        An upload needs no number.
        """
        if (number := number_in(self._feed, file.name)) is None and file.stamp:
            raise FileFailed(import_errors.NO_SEQUENCE_NUMBER())
        if number is None or self.expected in (None, number):
            return []
        if number < (self.expected or 0) and self._feed.on_duplicate == "replace":
            raise FileFailed(
                import_errors.OLD_SEQUENCE_NUMBER(number=number, expected=self.expected, feed=self._feed.name)
            )
        facts = {"number": number, "expected": self.expected}
        return [] if number in self._may_come_again else [Reason("out_of_sequence", facts)]

    def next_of(self, settled: list[SourceFile], unsettled: list[SourceFile]) -> SourceFile | None:
        """Gives the file to take now. Raises AwayError if the only ones left come after a gap."""

        def number(entry: SourceFile) -> int:
            if _ERROR_FILE_SUFFIX.search(entry.name):  # a returned error file is not part of the sequence
                return -1
            return -1 if (found := number_in(self._feed, entry.name)) is None else found

        first = min(settled, key=number, default=None)
        if not first or any(0 <= number(entry) < number(first) for entry in unsettled):
            return None
        if self.expected is not None and number(first) > self.expected:
            raise AwayError(
                f"The file with the number {self.expected} is missing, so {first.name} and later ones wait. "
                "Ask the sender for it. "
                f"To go on without it, run `loadbay resume {self._feed.name} --next {number(first)}`."
            )
        return first
