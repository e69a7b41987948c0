"""The calls for the service team's day: notes, assignees, and the quality of each feed."""

from collections.abc import Iterable

from loadbay.errors import UsageError, suggest
from loadbay.project.base import Base, Day, span_of
from loadbay.reports.punctuality import late_arrivals
from loadbay.results import OPEN, Quality
from loadbay.stage import Transaction, is_erased

_LONGEST_NOTE = 1000
_MOST_CAUSES = 5


class Team(Base):
    def note(self, row: str, text: str) -> None:
        """Adds a note to a row's history. Partners never see it."""
        if not 0 < len(text := text.strip()) <= _LONGEST_NOTE:
            raise UsageError(f"A note needs a text of up to {_LONGEST_NOTE:,} characters.")
        with self._stage.write(None) as tx:
            (staged,) = self._rows(tx, [row])
            if is_erased(staged):
                raise UsageError(f"Row {staged.id} is erased, and a note on it could never be. So it takes none.")
            tx.notes.add([staged.id], "note", self._who, text, [staged.status])

    def assign(self, rows: Iterable[str], to: str | None) -> None:
        """Assigns open rows to an operator or an admin who sees their feed. If `to` is None, they are unassigned."""
        with self._stage.write(None) as tx:
            if not (found := self._rows(tx, [rows] if isinstance(rows, str) else rows)):
                raise UsageError("Name the rows to assign, by their ids.")
            for row in (row for row in found if row.status not in OPEN):
                raise UsageError(f"Row {row.id} is {row.status}. Only open rows are assigned, so none was.")
            feeds = {file.feed for file in tx.files.by_id(row.file_id for row in found).values()}
            if to is not None and to not in (able := self._clerks(tx, feeds)):
                raise UsageError(f'"{to}" is no operator or admin who sees these rows. {suggest(to, able)}')
            tx.notes.assign(ids := [row.id for row in found], to)
            tx.notes.add(ids, "assign", self._who, f"To {to or 'nobody'}", [row.status for row in found])

    def clerks(self, *feeds: str) -> list[str]:
        """The users to whom rows of these feeds can be assigned."""
        with self._stage.read() as tx:
            return self._clerks(tx, set(self._ever_named(tx, feeds)))

    @staticmethod
    def _clerks(tx: Transaction, feeds: set[str]) -> list[str]:
        able = (user for user in tx.users.all() if user.role in ("operator", "admin"))
        return [user.name for user in able if feeds <= set(user.feeds or feeds)]

    def quality(self, *feeds: str, since: Day = None, until: Day = None) -> list[Quality]:
        """Tells how good each feed's files were, the worst feed first.

        `since` and `until` are the first and the last day of arrival, in UTC.
        """
        (first, end), found = span_of(since, until), []
        with self._stage.read() as tx:
            for name in self._ever_named(tx, feeds):
                own, feed = tx.quality.figures(name, (first, end)), self.services.catalog.find(name)
                late = late_arrivals(feed.source, tx.quality.arrivals(name)) if feed else []
                late = [time for time in late if (not first or time >= first) and (not end or time < end)]
                counts = own.files, own.failed, len(late), own.rows, own.rows - own.ever_open
                found.append(Quality(name, *counts, own.median_seconds, own.causes[:_MOST_CAUSES]))
        return sorted(
            found, key=lambda each: (each.right_first_time / each.rows if each.rows else 1, -each.failed_files)
        )
