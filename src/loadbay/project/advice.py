"""The calls that help a person to clear rows: searching, what can be done, and what has been done."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, Unpack

from loadbay.clearing import actions
from loadbay.clearing.accepting import prospect
from loadbay.clearing.naming import Columns
from loadbay.clearing.suggestions import candidates_that_help
from loadbay.core.problems import is_malformed, load_problems
from loadbay.core.records import START, StagedRow, cells_of, now, storable_text
from loadbay.core.transitions import FINAL_ACTIONS
from loadbay.core.tuning import tuning
from loadbay.errors import UsageError
from loadbay.project.base import Day, Filters, span_of
from loadbay.project.corrections import Corrections
from loadbay.reports import changes
from loadbay.reports.rows import if_coming, shown
from loadbay.results import OPEN, Found, LoggedChange, MendKind, RowStatus, Suggestion
from loadbay.rules import Rules
from loadbay.stage import StagedFile, Transaction

_MOST_FOUND = 200
_MOST_TRIED = 1000
_MOST_COUNTED = 10_000


class Advice(Corrections):
    def search(self, text: str) -> Found:
        """Finds rows by their id, their key or the end of their key, and malformed records by their text.

        Letter case and punctuation in a key are ignored.
        """
        if not (text := storable_text(text).strip()):
            raise UsageError("Give a key, or its end.")
        with self._stage.read() as tx:
            filter = self._filter(tx, {"key": text})
            feeds, exact = filter.feeds or [], tx.rows.page(filter, START, _MOST_FOUND + 1)
            with suppress(UsageError):  # the text need not be a row's id
                exact += self._rows(tx, [text])
            forms = list({text, *(form for forms in (filter.keys or {}).values() for form in forms)})
            since = now() - timedelta(days=tuning.recent_search_days)
            others, is_cut = tx.search.like(feeds, forms, since, _MOST_FOUND + 1)
            others += tx.search.in_malformed(feeds, text, _MOST_FOUND + 1)
            rows = list({row.id: row for row in exact + others}.values())
            left_out = (
                "Closed rows that came more than 30 days ago were searched only by their whole key, written exactly. "
                "Other columns than the key's, and files that FAILED, were not searched."
            )
            if is_cut or rows[_MOST_FOUND:]:
                left_out = f"More rows match than these. Type more of the key to find them. {left_out}"
            times = {str(row.id): at for row in rows[:_MOST_FOUND] if (at := tx.sends.delivered_at(row))}
            return Found(shown(tx, rows[:_MOST_FOUND]), min(len(exact), _MOST_FOUND), left_out, times)

    def actions(self, row: str) -> dict[str, str | None]:
        """The actions that fit a row's status, such as `retry` and `approve`.

        Each comes with the reason why it would be refused, or with None if it is allowed.
        """
        with self._stage.read() as tx:
            (staged,) = self._rows(tx, [row])
            feed = self.services.catalog.find(tx.files.get(staged.file_id).feed)
            found = actions.possible(tx, feed, staged, self._who)
            accept = prospect(tx, feed, staged) if feed and found else None
            return found | {"accept": accept.refusal} if accept and (accept.other or staged.is_correction) else found

    def _open_rows(
        self, filters: Filters, limit: int
    ) -> Iterator[tuple[Rules, dict[int, StagedFile], list[StagedRow]]]:
        """Yields the first open rows that match, for the feed or for each partner of the base."""
        if not (filters.get("feed") or filters.get("base")):
            raise UsageError("Choose the feed.")
        with self._stage.read() as tx:
            filter = self._filter(tx, filters)
            rows = tx.rows.page(replace(filter, statuses=filter.statuses or OPEN), START, limit)
            rows = [row for row in rows if not row.is_missing]
            files = tx.files.by_id(row.file_id for row in rows)
        for feed in sorted({file.feed for file in files.values()}):
            own = {id: file for id, file in files.items() if file.feed == feed}
            yield self._rules(feed), own, [row for row in rows if row.file_id in own]

    def suggestions(self, **filters: Unpack[Filters]) -> list[Suggestion]:
        """The mends that would make some of the matching open rows READY.

        The filters must name a feed or a base. Each mend is tried on the first 1,000 rows.
        """
        found, ids, mends = [], list[str](), dict[tuple[str, MendKind, str], None]()
        for rules, files, rows in self._open_rows(filters, _MOST_TRIED):
            ids += [str(row.id) for row in rows]
            for column, how, value in candidates_that_help(rules, files, rows):
                field = next(iter(rules.feed.flat.columns_of([column])))  # all partners of a base share this name
                mends[field if filters.get("base") else column, how, value] = None
        for column, how, value in mends:
            with suppress(UsageError):  # someone has changed all of these rows meanwhile
                change = self.mend(column, how, value, ids, dry_run=True)
                ready = change.rows.get(RowStatus.READY, 0) + change.awaiting
                details = sorted(change.details, key=lambda row: row.status != RowStatus.READY) if ready else []
                for old, new in [cell for row in details for cell in row.edits.values()][:1]:
                    found.append(Suggestion(column, how, value, ready, len(ids), (old or "", new or "")))
        return found

    def column_values(self, column: str, **filters: Unpack[Filters]) -> dict[str, int]:
        """Counts the values of a column in the first 10,000 matching open rows, the commonest first.

        The filters must name a feed or a base.
        """
        counts = Counter[str]()
        for rules, files, rows in self._open_rows(filters, _MOST_COUNTED):
            naming = {id: Columns(rules.feed, file) for id, file in files.items()}
            for row in (row for row in rows if row.raw is None or not is_malformed(load_problems(row.problems))):
                counts.update(cells_of(row).get(cell) or "" for cell in naming[row.file_id].cells(column, row))
        return dict(counts.most_common())

    def change_log(
        self,
        *,
        feed: str | None = None,
        author: str | None = None,
        since: Day = None,
        until: Day = None,
        before: int | None = None,
        last: int = 100,
    ) -> list[LoggedChange]:
        """Lists who did what, the latest change first. For the next page, give the last change's id as `before`."""
        with self._stage.read() as tx:
            feeds, made = self._ever_named(tx, [feed] if feed else []), span_of(since, until)
            found = [_logged(tx, change) for change in tx.history.latest(feeds, author, made, before, last)]
        return [change for change in found if all(map(self._sees, change.feeds))]


def _logged(tx: Transaction, change: Any) -> LoggedChange:
    (rows, first), (is_undoable, waits) = tx.history.extent(change.id), tx.history.first_undoable(change.id)
    can_undo = bool(is_undoable or tx.files.withdrawn_by(change.id)) and change.action not in FINAL_ACTIONS
    label = change.id, change.made_at, change.action, change.author, change.reason, tx.history.feeds_of(change.id)
    edits = [line for line in changes.of_rows(tx, change, label[-1], START, 4) if line.column][:4]
    return LoggedChange(*label, rows, str(first) if first else None, can_undo, if_coming(waits), change.file_id, edits)
