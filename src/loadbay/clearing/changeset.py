"""One change: its transactions, its record in the history, and the review of the gate with which each step ends."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, pairwise
from typing import Self

from loadbay import duplicates
from loadbay.clearing import approvals, coverage, displaced, gate
from loadbay.clearing.file_checks import check_file
from loadbay.clearing.label import OURSELVES, Label
from loadbay.clearing.outcome import Tallied
from loadbay.clearing.revalidate import Edit, draft, unedited
from loadbay.clearing.step import Step
from loadbay.core.records import LINE, RowId, StagedRow, from_json, now, to_json
from loadbay.core.transitions import FINAL_ACTIONS, RECHECK_ACTION, UNSENT
from loadbay.errors import Conflict, UsageError
from loadbay.job import Job, durable
from loadbay.reports import totals
from loadbay.results import Change, RowStatus, counted
from loadbay.rules import Rules
from loadbay.stage import HistoryEntry, RowFilter, Session, Stage, StagedFile, Transaction, pages_of

PAGE = 10_000  # rows in one transaction, so that imports and other people's saves get their turn
CHANGED = "it was changed or sent after the preview"
_NOT_UNDONE = ("version", "waits_until", "approval")


class DryRun(Exception):
    """Ends the transaction of a dry run, so that nothing of it is saved."""


@dataclass(frozen=True)
class Work:
    """What a change does to each page of rows.

    If it runs the rules, it has an `edit`. They then run before the page's transaction, so that nobody waits for them.
    """

    apply: Callable[[Step, list[StagedRow]], None]
    edit: Edit | None = None


def end_of_window(undo_window: float) -> int | None:
    """Gives the time until which a watching delivery leaves a row that is changed now."""
    return math.ceil(now().timestamp() + undo_window) if undo_window else None


def _is_altered(before: StagedRow, after: StagedRow) -> bool:
    is_back = before.status not in UNSENT
    differs = (before.edits, before.entity, before.deletes) != (after.edits, after.entity, after.deletes)
    return after.status in UNSENT and (is_back or differs)


def _of_deletes(file: StagedFile, step: Step, dry_run: bool) -> str:
    freed = [row.key for row in step.changes.after.values() if row.is_missing and row.status == RowStatus.READY]
    keys = ", ".join(map(str, freed[:10])) + (" and more" if freed[10:] else "")
    if not freed:
        return f"{file.name} {'would delete' if dry_run else 'deletes'} no key for now."
    return f"{file.name} {'would then delete' if dry_run else 'now deletes'} {counted(len(freed), 'key')}: {keys}."


class Clearing:
    """Makes one change, a page of rows in each transaction, and records it in the history."""

    def __init__(
        self,
        stage: Stage | Session,
        rules_of: Callable[[str], Rules],
        action: str,
        author: str,
        reason: str | None,
        dry_run: bool,
        versions: Mapping[str, int] | None = None,
        undo_window: float = 0,
    ) -> None:
        """Starts a change. With a preview's `versions`, it touches only those rows, and only if unchanged."""
        self._stage, self._rules_of, self._dry_run = stage, cache(rules_of), dry_run
        self._label, self._undo_window = Label(action, author, reason), undo_window
        self._id: int | None = None
        self._unseen = None if versions is None else dict(versions)
        self._sum, self.has_preview = Tallied(), versions is not None
        self._about: tuple[str | None, int | None] = None, None  # the feed and file that the change names
        self._passed: set[int] = set()  # files that have passed the gate

    @classmethod
    def by_itself(cls, job: Job, action: str, reason: str | None, author: str = OURSELVES) -> Self:
        """Starts a change within an import or a delivery."""
        clearing = cls(job.session, lambda _: job.rules, action, author, reason, False)
        clearing._passed = job.tally.touched
        return clearing

    def about(self, file: StagedFile) -> Self:
        """Makes the change's record name a file."""
        self._about = file.feed, file.id
        return self

    def open(self, tx: Transaction) -> int:
        """Records the change, unless that is done, and gives its id."""
        self._id = self._id or tx.history.open(*self._label, *self._about)
        return self._id

    def follow_up(self, reason: str) -> "Clearing":
        """Starts a change of our own that follows from this one."""
        clearing = Clearing(self._stage, self._rules_of, RECHECK_ACTION, OURSELVES, reason, self._dry_run)
        clearing._passed = self._passed
        return clearing

    def go_on_with(self, change: int | None) -> None:
        """Records under an earlier change's id, so that one undo takes both back."""
        self._id = change

    def mark_withdrawn(self, file: StagedFile) -> None:
        """Stops a file's delivery at once. If it was withdrawn before, this change goes on under that id."""
        if not self._dry_run:
            with self.about(file).step(file.feed) as step:
                self.require_as_previewed(step.tx, file)
                self._id = step.tx.files.get(file.id).withdrawal
                step.tx.steps.withdraw(file.id, self.open(step.tx))
                if file.adopted:
                    step.tx.ledger.drop(file.feed)
            durable("file withdrawn")

    def withdraw_batches(self, file: StagedFile, work: Work) -> tuple[int, ...]:
        """Withdraws each batch's READY rows at once.

        Only those that matter to other rows go through `work`. A batch with more than a page of such rows is left
        alone. It returns the ids of the batches that are done.
        """
        with self._stage.read() as tx:
            batches = tx.batches.of_file(file.id)
        done = [batch.id for batch in batches if batch.withdrawn]
        for id in (batch.id for batch in batches if batch.status == RowStatus.READY):
            with self.step(file.feed) as step:
                ready = step.tx.withdrawals.ready_in(step.tx.files.get(file.id), batch := step.tx.batches.get(id))
                if ready is not None and len(apart := ready.filter("matters")[LINE]) <= PAGE:
                    work.apply(step, step.tx.rows.get(RowId(file.id, line) for line in apart))
                    step.tx.withdrawals.dismiss(file, batch, rest := ready.filter(matters=False), self._id)
                    self._sum.note_withdrawn(file.id, rest)
                    if self._dry_run and step.settings:
                        self._sum.note_withdrawn_amounts(step.tx, self._rules_of(file.feed), batch, rest[LINE])
                    for row in (f"{file.id}:{line}" for line in ready[LINE]) if self._dry_run or self._unseen else ():
                        self._sum.versions |= {row: 0} if self._dry_run else {}
                        (self._unseen or {}).pop(row, None)
                    done.append(id)
        return tuple(done)

    def _review(self, step: Step, altered: set[int]) -> None:
        """Reviews the gate, which happens nowhere else. `altered` has the files in which a value has changed."""
        notes, (has, waits) = [], ("would have", "would wait") if self._dry_run else ("has", "waits")
        if step.settings and step.settings.gate.approve:
            altered = set()  # the changed rows wait individually
        for file in gate.revoke_approvals(step.tx, altered):
            notes.append(f"{file.name} {has} lost its approval, since it is no longer as {file.approved_by} saw it.")
        for file in step.tx.files.by_id(step.to_check).values() if step.settings and step.settings.gate.checks else ():
            if file.gate and file.is_staged and not (file.changing or file.withdrawn):
                check_file(step.tx, self._rules_of(step.feed), file)
        for file in gate.review(step.tx, step.settings, step.at_gate) if step.settings else ():
            count, sums = file.rows.get(RowStatus.READY, 0), ""
            if self._dry_run and step.settings and step.settings.amount:
                sums = totals.to_deliver(step.tx, self._rules_of(step.feed), file)
            passes = "would pass" if self._dry_run else "has passed"
            notes.append(f"{file.name} {passes} the gate, with {counted(count, 'row')} to deliver{sums}.")
            self._passed.add(file.id)
        for file in (file for file in map(step.tx.files.get, sorted(step.at_gate)) if file.gate):
            notes.append(f"{file.name} still {waits} at the gate. {file.gate}")
        self._sum.notes += notes

    def require_as_previewed(self, tx: Transaction, file: StagedFile) -> None:
        """Raises Conflict if a row has changed since the preview, because a file is withdrawn whole or not at all."""
        line = 0
        while self._unseen is not None and (page := tx.rows.exceptions(file.id, line, PAGE)):
            line = page[-1].line
            unsent = [row for row in page if row.status in UNSENT and self._unseen.get(str(row.id)) != row.version]
            if changed := {row.id for row in unsent} - tx.sends.in_flight(unsent):
                raise Conflict(
                    f"Row {min(changed)} was changed after the preview, so nothing was withdrawn. Look again."
                )

    def of_rows(self, rows: list[StagedRow], work: Work) -> Change:
        """Changes these rows. Raises UsageError if none of them can be changed."""
        with self._stage.read() as tx:
            files = tx.files.by_id(row.file_id for row in rows)
        for feed in sorted({file.feed for file in files.values()}):
            own = [row for row in rows if files[row.file_id].feed == feed]
            if own[PAGE:]:
                self.change_pages(feed, (own[start : start + PAGE] for start in range(0, len(own), PAGE)), work)
            else:
                self.change_page(feed, own, work)
        if self._sum.skipped and not self._sum.rows:
            which = f"Row {rows[0].id} cannot" if len(rows) == 1 else f"None of the {len(rows):,} rows can"
            raise UsageError(f"{which} be changed: {'; or '.join(self._sum.skipped)}.")
        return self.result()

    def change_pages(
        self, feed: str, pages: Iterable[list[StagedRow]], work: Work, statuses: Collection[RowStatus] = ()
    ) -> None:
        """Makes a bulk change. It keeps the gate shut until its last page, so that no file goes half changed."""
        for page, following in pairwise(chain(pages, [[]])):
            self.change_page(feed, page, work, statuses, goes_on=bool(following))
        self.open_gate(feed)

    @property
    def _name(self) -> str:
        return f"{self._label.action} by {self._label.author}"

    def shut_gate(self, step: Step, file_ids: Iterable[int]) -> None:
        """Stops these files from passing the gate until `open_gate`.

        It applies only to a file that is at the gate already, or that goes whole and has not begun.
        """
        files = step.tx.files.at_gate(step.feed)
        files += step.tx.files.not_begun(step.feed) if step.settings and step.settings.waits_until_complete else []
        for id in {file.id for file in files}.intersection(file_ids):
            step.tx.steps.note_changing(id, self._name)

    def open_gate(self, feed: str) -> None:
        """Lets files through again after `shut_gate`, also if the same person's earlier change was interrupted."""
        with self._stage.read() as tx:
            files = [file for file in tx.files.at_gate(feed) if file.changing == self._name]
        if files and not self._dry_run:
            with self.step(feed) as step:
                for file in files:
                    step.tx.steps.note_changing(file.id, None)
                    step.to_check.add(file.id)

    def of_matching(self, filter: RowFilter, work: Work) -> Change:
        for feed in filter.feeds or ():
            keys = filter.keys and {name: key for name, key in filter.keys.items() if name == feed}
            pages = pages_of(self._stage, replace(filter, feeds=[feed], keys=keys), PAGE)
            self.change_pages(feed, pages, work, filter.statuses)
        if self._unseen:  # they were in the preview, and no longer match
            with self._stage.read() as tx:
                rows = tx.rows.get(RowId.parse(id) for id in self._unseen if RowId.is_one(id))
                files = tx.files.by_id(row.file_id for row in rows)
            for row in (row for row in rows if files[row.file_id].feed in (filter.feeds or ())):
                self._sum.skip(row, CHANGED)
        return self.result()

    def change_page(
        self, feed: str, page: list[StagedRow], work: Work, statuses: Collection[RowStatus] = (), goes_on: bool = False
    ) -> None:
        """Changes a page in one transaction. With `statuses`, it skips rows that no longer have one of them."""
        rules_of, drafts = self._rules_of, {}
        unsent = [row for row in page if row.status in UNSENT]
        if work.edit and unsent and not rules_of(feed).feed.counts_occurrences:
            with self._stage.read() as tx:
                files = tx.files.by_id(row.file_id for row in unsent)
            drafts = draft(rules_of(feed), files, unsent, work.edit)
        with self.step(feed) as step:
            step.rules_of, step.edit, step.drafts = rules_of, work.edit or unedited, drafts
            rows = step.tx.rows.get(row.id for row in page)
            work.apply(step, self.as_previewed([row for row in rows if not statuses or row.status in statuses]))
            if goes_on:
                self.shut_gate(step, {row.file_id for row in page})

    def as_previewed(self, rows: list[StagedRow]) -> list[StagedRow]:
        """Leaves out the rows that a preview did not show, or showed otherwise."""
        if self._unseen is None:
            return rows
        shown = {row.id: self._unseen.pop(str(row.id), None) for row in rows}
        if self._label.action == "withdraw":  # `mark_withdrawn` has compared them, and its own steps change some
            return rows
        for row in rows:
            if shown[row.id] != row.version:
                self._sum.skip(
                    row, "it was not among the rows to change in the preview" if shown[row.id] is None else CHANGED
                )
        return [row for row in rows if shown[row.id] == row.version]

    @contextmanager
    def step(self, feed: str) -> Iterator[Step]:
        """Yields a step of this change in one transaction, and reviews the gate at its end.

        Whatever could change why a file waits must be done within a step.
        """
        with suppress(DryRun), self._stage.write(feed) as tx:
            yield (step := Step(tx, feed, self._rules_of, self._label))
            step.require_approvals()
            for row in (taken := [row for row in step.taken if row.id not in step.skipped]):
                self._sum.rows[(now := step.changes.current(row)).status] += 1
                self._sum.awaiting += approvals.awaits(now)
                self._sum.versions |= {str(row.id): row.version} if self._dry_run else {}
                step.changes.watch(row)
            for row in tx.rows.get(step.skipped):
                self._sum.skip(row, step.skipped[row.id])
            self._review(step, self._settle(step))
            if self._dry_run:
                if step.settings:
                    self._sum.note_amounts(tx, self._rules_of(feed), list(map(step.changes.current, taken)))
                raise DryRun
        if self._id:
            durable("change recorded")

    def _settle(self, first: Step) -> set[int]:
        """Records a step, and then judges again, file by file as they came, what its rows had displaced.

        Returns the files in which a value has changed, or in which a closed row is to be delivered again.
        """
        tx, feed, steps, waiting = first.tx, first.feed, [first], list[StagedRow]()
        keys = self._record(step := first)
        while found := displaced.found_after(step):
            steps.append(step := first.next())
            displaced.close_or_collect(step, found, first.withdrawing, waiting)
            keys += self._record(step)
        files = tx.files.by_id(row.file_id for row in waiting)
        for file in sorted(files.values(), key=lambda file: (not file.adopted, file.id)):
            steps.append(step := first.next())
            displaced.reopen(step, file, [row for row in waiting if row.file_id == file.id])
            step.require_approvals()
            keys += self._record(step)
        first.to_check |= {id.file_id for step in steps for id in step.changes.after}
        settings = first.settings
        for file in tx.files.by_id(first.to_check).values() if settings and settings.snapshot else ():
            # Should a page not be enough, `follow_snapshots` and the check before a send do the rest.
            is_due = file.missing and file.is_staged and not file.withdrawn and file.id != first.withdrawing
            if settings and is_due and (deletes := displaced.deletes_to_judge(tx, settings, file.id, PAGE)):
                steps.append(step := first.next())
                step.recheck(deletes)
                step.check_keys()
                self._record(step)
                self._sum.notes.append(_of_deletes(file, step, self._dry_run))
        if settings and settings.snapshot and settings.gate.approve:
            self._hold_appended_rows(first)
        self._sum.reopened |= {row.id: row.status for row in tx.rows.get(row.id for row in waiting)}
        if keys:
            if first.settings:
                duplicates.policy_of(first.settings).reclaim(tx, keys)
            self._sum.freed += duplicates.restate_rejected(tx, feed, keys)
        return {before.file_id for step in steps for before, after in step.changes if _is_altered(before, after)}

    def _hold_appended_rows(self, first: Step) -> None:
        """Make the deletes wait that this change, or a reimport before it, has appended to an approved snapshot."""
        for page in coverage.iter_appended_rows(first.tx, first.feed, PAGE):
            step = first.next()
            for row in page:
                step.changes.watch(row)
            step.require_approvals()
            self._record(step)

    def _record(self, step: Step) -> list[str]:
        """Saves a step's rows with their history. Returns the keys that changed hands."""
        keys, moves = step.key_moves()
        for id in moves.keys() & step.changes.after.keys():
            step.changes.touch(id)
        self._sum.notes += [note for note in step.notes if note not in self._sum.notes]
        for id, row in step.changes.after.items():
            self._sum.note(step.changes.before[id], row)
        if changed := list(step.changes):
            until = end_of_window(self._undo_window)
            # Dismissing its last open row lets a whole file go.
            lets_go = step.settings is not None and step.settings.waits_until_complete
            for _, row in changed:
                waits = row.status == RowStatus.READY or (lets_go and row.status == RowStatus.DISMISSED)
                if (delay := until if waits and not step.withdrawing else None) != row.waits_until:
                    step.changes.delay(row, delay)
            step.tx.rows.save(step.feed, step.changes)
            self._sum.changed += len(changed) if self._dry_run else self._add_to_history(step, changed, moves)
        return keys

    def _add_to_history(
        self, step: Step, changed: list[tuple[StagedRow, StagedRow]], moves: Mapping[RowId, dict[str, object]]
    ) -> int:
        history = step.tx.history
        # An earlier step of this change may have changed a row that this one displaces.
        again = {entry.id: entry for entry in history.of_rows(step.changes.after, self._id)} if self._id else {}
        change, entries = self.open(step.tx), []
        for before, after in changed:
            id, pairs = after.id, zip(StagedRow._fields, before, after, strict=True)
            earlier = {name: old for name, old, new in pairs if old != new and name not in _NOT_UNDONE}
            keys = to_json(moves[id]) if id in moves else None
            if first := again.get(id):
                merged = to_json(earlier | from_json(first.earlier or "{}"))
                history.merge(id, change, after.status, merged, first.keys or keys)
            else:
                stands = self._label.action != "undo"
                told = after.status, after.edits, to_json(earlier), keys, stands, step.reasons.get(id)
                entries.append(HistoryEntry(change, id.file_id, id.line, *told))
        history.add(entries)
        return len(entries)

    def result(self) -> Change:
        change = self._sum.result(None if self._dry_run else self._id)
        return replace(change, is_final=self._label.action in FINAL_ACTIONS)
