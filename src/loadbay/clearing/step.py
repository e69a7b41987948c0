"""The part of a change that one transaction makes: it judges rows again, and then checks their keys and approvals."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from loadbay import duplicates
from loadbay.clearing import approvals
from loadbay.clearing.label import Label
from loadbay.clearing.placing import Placing, is_near_a_stray
from loadbay.clearing.revalidate import Draft, Edit, draft, unedited
from loadbay.core.records import RowId, StagedRow, from_json, to_json
from loadbay.core.transitions import RowChanges
from loadbay.duplicates import Policy, holders
from loadbay.duplicates.holders import Holder, holders_of
from loadbay.errors import NotFound, SetupError
from loadbay.job import keep_lookups
from loadbay.results import RowStatus
from loadbay.rules import Rules
from loadbay.settings import Feed
from loadbay.stage import Transaction


@dataclass
class Step:
    tx: Transaction
    feed: str
    rules_of: Callable[[str], Rules]
    label: Label
    edit: Edit = unedited
    drafts: dict[StagedRow, Draft | str] = field(default_factory=dict)  # made before the transaction began
    changes: RowChanges = field(default_factory=RowChanges)
    taken: list[StagedRow] = field(default_factory=list)
    skipped: dict[RowId, str] = field(default_factory=dict)
    withdrawing: int | None = None  # the file, if the change is a withdrawal
    importing: int | None = None  # the file, if the change is part of its import
    reasons: dict[RowId, str] = field(default_factory=dict)  # for rows that have one of their own
    people: approvals.People = field(default_factory=approvals.People)
    is_partners_word: bool = False  # the edits come from an error file on the source, and so need no approval
    at_gate: set[int] = field(default_factory=set)  # files that the gate must review, and the result must mention
    to_check: set[int] = field(default_factory=set)  # files whose rows have come or changed
    stepped_back: list[StagedRow] = field(default_factory=list)  # what these rows displaced is judged again
    notes: list[str] = field(default_factory=list)
    _placed: list[StagedRow] = field(default_factory=list)  # documents that a repaired record has changed or freed
    _holders: dict[str, Holder | None] = field(default_factory=dict)

    @cached_property
    def rules(self) -> Rules:
        """The feed's rules. They are loaded on demand, so that rows can be dismissed even if its file is gone."""
        rules = self.rules_of(self.feed)
        duplicates.keep_key_form(self.tx, rules.feed)
        return rules

    @cached_property
    def settings(self) -> Feed | None:
        """The feed's settings, or None if its file is broken or gone. No file can then pass the gate."""
        with suppress(NotFound, SetupError):
            return self.rules_of(self.feed).feed
        return None

    def next(self) -> "Step":
        """Starts a further part of the same transaction."""
        return Step(self.tx, self.feed, self.rules_of, self.label)

    @property
    def needs_row_approvals(self) -> bool:
        return self.settings is not None and (self.settings.needs_four_eyes or self.settings.gate.approve)

    def require_approvals(self, trial: RowChanges | None = None) -> bool:
        """Makes the rows wait that lack an approval, and returns whether there were any."""
        return self.needs_row_approvals and approvals.require(
            self.tx, self.rules_of(self.feed), self.changes, self.label, self.people, trial
        )

    @property
    def policy(self) -> Policy:
        return duplicates.policy_of(self.rules.feed)

    def take(self, rows: list[StagedRow], statuses: Iterable[RowStatus]) -> list[StagedRow]:
        """Returns the rows that this change may touch, and notes why it skips the others."""
        in_flight, files = self.tx.sends.in_flight(rows), self.tx.files.by_id(row.file_id for row in rows)
        for row in rows:
            if row.status not in statuses:
                self.skipped[row.id] = f"it is {row.status}"
            elif row.id in in_flight:
                self.skipped[row.id] = "it is on its way to the target, which has not answered yet (see `abandon`)"
            elif not files[row.file_id].is_staged and row.file_id != self.importing:
                self.skipped[row.id] = "its file is still being imported"
        self.taken = [row for row in rows if row.id not in self.skipped]
        return self.taken

    def recheck(self, rows: list[StagedRow]) -> list[StagedRow]:
        """Makes each row READY or ERROR, with the step's edit. Returns the rows that the edit did not skip.

        A draft counts only for the very version of a row that it was made from. Other rows are judged now.
        """
        if not rows:
            return []
        judged = self._judge(rows, self.edit)
        self._credit_partner(judged)
        if self.rules.feed.lines:
            placing = Placing(self.tx, self.rules.feed, self.changes)
            self._placed = self._judge(placing.place(judged), unedited)
            for record, document, before in placing.joined:
                self.people.editors.setdefault(document.id, []).extend(approvals.editors_of(self.tx, record))
                self._credit_partner([before] if record.edits == record.returned else [], document.edits)
        return judged

    def _credit_partner(self, rows: list[StagedRow], edits: str | None = None) -> None:
        """Notes these rows' new edits as the partner's own, if the step applies an error file from the source.

        Such edits need no approval. If `edits` is given, it is taken as the rows' new edits.
        """
        for row in rows if self.is_partners_word else ():
            now = self.changes.current(row)
            old, new, given = (from_json(each or "{}") for each in (row.edits, edits or now.edits, now.returned))
            given = {name: text for name, text in given.items() if name in new}
            given |= {name: text for name, text in new.items() if old.get(name) != text}
            self.changes.note_returned(row, to_json(given) if given else None)

    def _judge(self, rows: list[StagedRow], edit: Edit) -> list[StagedRow]:
        tx, feed = self.tx, self.rules.feed
        placing = Placing(tx, feed, self.changes)
        stale = (row for row in rows if row not in self.drafts or row.is_missing or is_near_a_stray(row))
        if changed := list(stale if edit is self.edit else rows):
            files = tx.files.by_id(row.file_id for row in changed)
            self.drafts |= draft(self.rules, files, changed, edit, tx, placing.blockers(changed))
        tx.feeds.keep_rules(feed)
        keep_lookups(tx, self.rules)
        still_fit = {rules for rules in {row.rules for row in rows} if tx.feeds.delivered(rules) == feed.delivered}
        for row in rows:
            if isinstance(made := self.drafts[row], str):
                self.skipped[row.id] = made
                continue
            verdict = made.verdict
            # A row whose verdict stays the same keeps its version of the rules, and so stays out of the history.
            if row.rules in still_fit and (row.key, row.valid, row.entity) == verdict[:3]:
                verdict = verdict._replace(rules=row.rules)
            self.changes.recheck(row, made.edits, verdict)
        return [row for row in rows if row.id not in self.skipped]

    def watch_keys(self) -> None:
        """Notes who holds the changed rows' keys before any changes hands, so that `undo` can give them back."""
        keys = {row.key for rows in (self.changes.before, self.changes.after) for row in rows.values() if row.key}
        self._holders = dict.fromkeys(keys) | holders_of(self.tx, self.feed, keys) | self._holders

    def check_keys(self) -> None:
        """Runs the duplicate check. If rows may need approval, a trial goes first, so that those have no effect."""
        self.watch_keys()
        while self.needs_row_approvals:
            with self.tx.trial():
                self._contend(trial := self.changes.copy())
            if not self.require_approvals(trial):
                break
            # A repaired record that awaits approval still blocks the documents beside it.
            self._judge(
                [self.changes.current(row) for row in self._placed if row.id not in self.changes.unapproved], unedited
            )
        self._contend(self.changes)

    def _contend(self, changes: RowChanges) -> None:
        for row in changes.contending():
            if replaced := self.people.replacing.get(row.id) or (row.approval and approvals.State.of(row).replaces):
                self._replace(changes, row, replaced)
        self.policy.check_again(self.tx, changes)

    def _replace(self, changes: RowChanges, row: StagedRow, replaced: str) -> None:
        """Gives an accepted row its key, if the row that was to be replaced still holds it and can give it up."""
        found = holders_of(self.tx, self.feed, [row.key]).values()
        for holder in self.tx.rows.get(id for id, _ in found if str(id) == replaced):
            if not holders.why_not_replace(self.tx, self.rules.feed, holder, row):
                if holder.status in (RowStatus.READY, RowStatus.ERROR):
                    changes.supersede(holder, row.id)
                self.policy.give_key(self.tx, row)

    def release(self, rows: list[StagedRow]) -> None:
        """Frees the keys of dismissed rows, and what they had superseded. A row that the target may hold keeps both."""
        if kept := sum(row.may_be_in_target for row in rows):
            self.notes.append(f"The target may hold {kept:,} of the dismissed rows, so those keep their keys.")
        rows = [row for row in rows if not row.may_be_in_target]
        for row in rows:
            self.changes.release(row)
        self.watch_keys()
        holders.release(self.tx, self.feed, rows)
        self.stepped_back += rows

    def key_moves(self) -> tuple[list[str], dict[RowId, dict[str, object]]]:
        """Gives the keys that changed hands, and what `undo` must know of each row that took or lost one.

        For a row that took a key, `from` names the former holder and its hash. For a row that lost one, `hash` is the
        hash that it had, and `to` names the new holder.
        """
        keys, moves = [], defaultdict[RowId, dict[str, object]](dict)
        holding = holders_of(self.tx, self.feed, self._holders) if self._holders else {}
        for key, earlier in self._holders.items():
            if (earlier and earlier.id) == ((now := holding.get(key)) and now.id):
                continue
            keys.append(key)
            if now and now.id in self.changes.after:
                moves[now.id]["from"] = earlier and [*earlier.id, earlier.hash]
            elif earlier:
                moves[earlier.id] |= {"hash": earlier.hash, "to": now and now.id}
        return keys, moves
