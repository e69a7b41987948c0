"""The calls that an accountant and an auditor need: approvals, totals, and the list of changes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Unpack

from loadbay.clearing import actions, approvals
from loadbay.clearing.file_approval import approve_file
from loadbay.core.problems import APPROVAL
from loadbay.core.records import START, RowId
from loadbay.errors import UsageError
from loadbay.job import durable
from loadbay.project.advice import Advice
from loadbay.project.base import Day, Options, Versions, given, span_of
from loadbay.reports import changes, totals
from loadbay.reports.rows import shown
from loadbay.results import Approval, Balance, Change, ChangeLine, File, RowChange, RowStatus, Total

_MOST_WAITING = 1000


def _merge_details(changed_rows: list[RowChange], edited_rows: list[RowChange]) -> list[RowChange]:
    """Return one entry for each row: its outcome from `changed_rows`, and its edits from `edited_rows`."""
    details = {detail.row: detail for detail in changed_rows}
    for edited in edited_rows:
        outcome = details.get(edited.row, edited)
        details[edited.row] = replace(outcome, edits=edited.edits, editors=edited.editors, reasons=edited.reasons)
    return sorted(details.values(), key=lambda detail: RowId.parse(detail.row))


class Money(Advice):
    def approve(
        self,
        file_or_row: int | str,
        *,
        reason: str | None = None,
        dry_run: bool = False,
        versions: Versions = None,
        usual: bool = False,
    ) -> Change:
        """Approves a file, or a row that waits for approval.

        A file needs a `reason`. Its approval covers its READY rows, and those that wait only because an earlier
        approval did not cover them. The result has the rows and the amounts by status, and each row that is edited or
        released. With the `versions` of a dry run, the approval is refused if any row has changed since. With `usual`,
        the feed's snapshots no longer wait for lacking the last keys of the previous one, as this file does.
        """
        if RowId.is_one(str(file_or_row)):
            return self.approve_rows([str(file_or_row)], reason=reason, dry_run=dry_run, versions=versions)
        with self._stage.read() as tx:
            file = self._file(tx, file_or_row)
            rules = self._rules(file.feed)
            clearing = self._clearing("approve", given(reason or ""), dry_run)
            edited_rows = list(approvals.edited_rows(tx, file))
            amounts = []
            if rules.feed.amount and file.is_staged:
                amounts = totals.of_file(tx, rules, file)
        current_versions = {str(file.id): file.version}
        status_changes = approve_file(clearing, file, current_versions if versions is None else versions, usual=usual)
        durable("file approved")
        if amounts and status_changes.status_by_line:
            with self._stage.read() as tx:
                amounts = totals.of_file(tx, rules, file, status_changes.status_by_line)
        change = clearing.result()
        change = replace(
            change,
            rows=status_changes.apply_to_counts(file.rows),
            details=_merge_details(change.details, edited_rows),
            totals=amounts,
        )
        if dry_run:
            return replace(change, versions=current_versions)
        return change

    def approve_rows(self, rows: Iterable[str], **options: Unpack[Options]) -> Change:
        """Approves rows that wait for it. Under four eyes, nobody approves a row that they edited or reopened.

        With the `versions` of a dry run, rows that have changed since are left alone.
        """
        change = self._change("approve", actions.approving(), rows, options)
        with self._stage.read() as tx:
            staged = tx.rows.get(RowId.parse(each.row) for each in change.details)
            edited = {each.row: each for each in approvals.as_edited(tx, staged)}
        details = (
            replace(each, edits=own.edits, editors=own.editors, reasons=own.reasons)
            for each in change.details
            for own in [edited[each.row]]
        )
        return replace(change, details=list(details))

    def approvals(self, *, feed: str | None = None) -> list[Approval]:
        """The first 1,000 rows that wait for approval."""
        with self._stage.read() as tx:
            waiting = replace(self._filter(tx, {"feed": feed}), statuses=(RowStatus.ERROR,), rule=APPROVAL)
            rows = tx.rows.page(waiting, START, _MOST_WAITING)
            editors_by_id = approvals.find_editors(tx, rows)
            return [
                Approval(public, edited.edits, editors_by_id[row.id], edited.reasons)
                for row, public, edited in zip(rows, shown(tx, rows), approvals.as_edited(tx, rows), strict=True)
            ]

    def files_at_gate(self, *feeds: str) -> list[File]:
        """Lists the files that wait at the gate, in order of arrival."""
        with self._stage.read() as tx:
            found = [file for feed in self._ever_named(tx, feeds) for file in tx.files.at_gate(feed)]
        return [file.public() for file in sorted(found, key=lambda file: file.id) if file.is_staged]

    def totals(self, *feeds: str, since: Day = None, until: Day = None) -> list[Total]:
        """Adds up the amounts by feed, currency and status.

        `since` and `until` are the first and the last day of arrival, in UTC.
        """
        return [total for balance in self.balances(*feeds, since=since, until=until) for total in balance.totals]

    def balances(
        self, *feeds: str, since: Day = None, until: Day = None, file: int | str | None = None
    ) -> list[Balance]:
        """Gives the `totals` of each feed and currency, with the amount that came in and the sum of the corrections.

        With `file`, it counts only that file.
        """
        arrived, id = span_of(since, until), None
        with self._stage.session() as session:
            if file is not None:
                with session.read() as tx:
                    found = self._file(tx, file)
                feeds, id = (found.feed,), found.id
            rules = [each for each in map(self._rules, self._named(feeds)) if feeds or each.feed.amount]
            if not rules or not all(each.feed.amount for each in rules):
                lacking = [f"{each.feed.file} names no" for each in rules if not each.feed.amount]
                which = lacking[0] if lacking else "No feed names an"
                raise UsageError(f'{which} amount to add up. Set `amount = "FIELD"` at the top of the feed\'s file.')
            found_balances = [balance for each in rules for balance in totals.balances(session, each, arrived, id)]
        first, last = (str(day) if day else None for day in (since, until))
        return [replace(b, totals=[replace(t, since=first, until=last) for t in b.totals]) for b in found_balances]

    def changes(
        self,
        *,
        feed: str | None = None,
        column: str | None = None,
        author: str | None = None,
        since: Day = None,
        until: Day = None,
    ) -> Iterator[ChangeLine]:
        """Lists the changes with their old and new values, the earliest first.

        `since` and `until` are the first and the last day, in UTC. With `column`, it gives the edits of that column,
        and the uploads, accepts and approvals.
        """
        find = cache(self.services.catalog.find)
        with self._stage.read() as tx:
            feeds = self._ever_named(tx, [feed] if feed else [])
            if column and all(settings := list(map(find, feeds))):
                changes.require_column(tx, column, list(filter(None, settings)))
        lines = changes.change_lines(self._stage, feeds, author, span_of(since, until))
        return (line for line in lines if not column or changes.is_about(line, column, find(line.feed)))
