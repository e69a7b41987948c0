"""Which status of a row may follow which. No status changes but through one of these transitions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from loadbay.core.approval_hash import compute_approval_hash, is_approved
from loadbay.core.problems import DUPLICATE, RETURNED, RowError, with_first, without_rule
from loadbay.core.records import ERASED, RowId, StagedRow, from_json, to_json
from loadbay.results import OPEN, RowStatus

IMPORTED, READY, COMPLETED, ERROR, REJECTED, SUPERSEDED, DISMISSED = RowStatus
UNSENT = (*OPEN, READY)
RECHECK_ACTION = "recheck"  # the change that Loadbay makes by itself after an edit of the feed
FINAL_ACTIONS = ("undo", "erase", "abandon", "split", RECHECK_ACTION)  # changes that cannot be undone
EMPTY_CONTENTS: dict[str, Any] = {"original": "{}", "entity": "{}"}
EMPTY_CONTENTS |= dict.fromkeys(["edits", "returned", "raw", "problems", "approved_hash"])
_PLACES = {name: at for at, name in enumerate(StagedRow._fields)}


class IllegalTransition(Exception):
    """A change of status that no transition allows. It means a bug, and rolls the transaction back."""


@dataclass(frozen=True)
class Transition:
    name: str
    sources: tuple[RowStatus, ...]
    targets: tuple[RowStatus, ...]

    def require(self, source: RowStatus, target: RowStatus) -> None:
        if source not in self.sources or target not in self.targets:
            raise IllegalTransition(f"{self.name} does not lead from {source} to {target}")


# The stage makes these three for many rows at once.
RESOLVE = Transition("resolve", (IMPORTED,), (READY, ERROR, REJECTED, SUPERSEDED))
ADOPT = Transition("adopt", (IMPORTED,), (COMPLETED, SUPERSEDED))
COMPLETE = Transition("complete", (READY,), (COMPLETED,))
# `RowChanges` makes the others.
REFUSE = Transition("refuse", (READY,), (ERROR,))
RECHECK = Transition("recheck", UNSENT, (READY, ERROR))
AWAIT = Transition("await approval", (READY, ERROR), (ERROR,))
REJECT = Transition("reject", (READY, ERROR), (REJECTED,))
SUPERSEDE = Transition("supersede", UNSENT, (SUPERSEDED,))
DISMISS = Transition("dismiss", UNSENT, (DISMISSED,))
DISOWN = Transition("disown", (COMPLETED,), (DISMISSED,))
REINSTATE = Transition("reinstate", (SUPERSEDED,), (ERROR, DISMISSED, COMPLETED))
AMEND = Transition("amend", (COMPLETED,), (READY,))
REOPEN = Transition("reopen", (DISMISSED,), (ERROR,))
UNDO = Transition("undo", (*UNSENT, SUPERSEDED, DISMISSED), (*UNSENT, COMPLETED, SUPERSEDED, DISMISSED))


class Verdict(NamedTuple):
    """What one version of the rules makes of a row."""

    key: str | None
    valid: bool
    entity: str
    problems: str | None
    rules: str
    deletes: str | None = None
    values_hash: int | None = None


def is_editable(row: StagedRow) -> bool:
    """Tells whether a row can be corrected: it is open, or was corrected before and is not yet sent."""
    return not row.is_missing and (row.status in OPEN or (row.status == READY and row.was_changed))


def is_emptied(row: StagedRow) -> bool:
    """Tells whether a row has been purged or erased. A snapshot's delete needs only its key, which a purge leaves."""
    return row.original == "{}" and not (row.is_missing and not (row.key or "").startswith(ERASED))


class RowChanges:
    """The rows that one transaction changes: each as it was read, and as it shall be."""

    def __init__(self) -> None:
        self.before: dict[RowId, StagedRow] = {}
        self.after: dict[RowId, StagedRow] = {}
        self.unapproved: set[RowId] = set()  # they await approval, and have no effect on other rows
        self._former_keys: dict[RowId, str | None] = {}  # from before the rules judged these rows again

    def copy(self) -> "RowChanges":
        other = RowChanges()
        other.before, other.after, other.unapproved = dict(self.before), dict(self.after), set(self.unapproved)
        return other

    def __iter__(self) -> Iterator[tuple[StagedRow, StagedRow]]:
        """Yields each row that really differs, before and after."""
        return ((self.before[id], row) for id, row in self.after.items() if row != self.before[id])

    def current(self, row: StagedRow) -> StagedRow:
        return self.after.get(row.id, row)

    def contending(self) -> list[StagedRow]:
        """Gives the changed rows whose keys must be checked for duplicates, in order of arrival."""
        rows = (self.after[id] for id in sorted(self.after.keys() - self.unapproved))
        return [row for row in rows if row.key and row.status in (READY, ERROR) and not row.is_correction]

    def _set(self, row: StagedRow, **values: Any) -> None:
        self.before.setdefault(id := row.id, row)
        now = list(self.after.get(id, row))
        for name, value in values.items():  # `_replace` would look at every field
            now[_PLACES[name]] = value
        self.after[id] = StagedRow._make(now)

    def _make(self, transition: Transition, row: StagedRow, status: RowStatus, **values: Any) -> None:
        transition.require(self.current(row).status, status)
        self._set(row, status=status, **values)

    def recheck(self, row: StagedRow, edits: str | None, verdict: Verdict) -> None:
        """Applies the verdict that the rules gave the row with these edits. Its key is checked afterwards.

        A record of a returned file stays open for the same reason, whatever the rules say of it.
        """
        now = self.current(row)
        self._former_keys.setdefault(row.id, now.key)
        self._make(RECHECK, row, READY if verdict.valid else ERROR, edits=edits, **verdict._asdict())
        if now.is_correction:
            reason = [problem for problem in from_json(now.problems or "[]") if problem["rule"] == RETURNED]
            problems = to_json([*reason, *from_json(verdict.problems or "[]")])
            self._make(REJECT if now.corrects else RECHECK, row, REJECTED if now.corrects else ERROR, valid=False)
            self._set(row, problems=problems)

    def wait_as_record(self, record: StagedRow, corrects: RowId | None, error: RowError) -> None:
        """Leaves a record of a returned file to a person: as REJECTED if it names a row, and otherwise as ERROR."""
        problems = with_first(error, without_rule(DUPLICATE, record.problems))
        self._make(RECHECK, record, ERROR, valid=False, corrects=str(corrects or ""), problems=problems)
        if corrects:
            self._make(REJECT, record, REJECTED)

    def close_record(self, record: StagedRow, corrects: RowId, problems: str | None = None) -> None:
        """Closes a record of a returned file that has been applied. It is SUPERSEDED by the row that it corrects."""
        self.supersede(record, corrects)
        self._set(record, valid=False, corrects=str(corrects), problems=problems)

    def take_as_row(self, record: StagedRow) -> None:
        """Makes a record of a returned file a row in its own right. It must then be judged again."""
        self._set(record, corrects=None)

    def amend(self, row: StagedRow) -> None:
        """Takes up a delivered row again, so that it can be corrected in the target."""
        self._make(AMEND, row, READY, may_be_in_target=True, send_id=None)

    def note_returned(self, row: StagedRow, returned: str | None) -> None:
        self._set(row, returned=returned)

    def requeue(self, row: StagedRow) -> None:
        """Makes a row READY again, because the send in which it was given up is repeated."""
        self._make(RECHECK, row, READY, problems=None)

    def reject(self, row: StagedRow, error: RowError) -> None:
        self._make(REJECT, row, REJECTED, problems=with_first(error, self.current(row).problems))

    def note_approval(self, row: StagedRow, approval: str) -> None:
        self._set(row, approval=approval)

    def record_approved_hash(self, row: StagedRow, approved_hash: str) -> None:
        self._set(row, approved_hash=approved_hash)

    def await_approval(self, row: StagedRow, error: RowError | None) -> None:
        """Makes a row wait for an approval. Until then it is not valid, and keeps its former key."""
        now = self.current(row)
        problems = with_first(error, without_rule(error.rule, now.problems)) if error else now.problems
        self._make(AWAIT, row, ERROR, problems=problems, valid=False, key=self._former_keys.get(row.id, now.key))
        self.unapproved.add(row.id)

    def restate(self, row: StagedRow, error: RowError) -> None:
        """Replaces the row's problem of this rule, which is out of date."""
        self._set(row, problems=with_first(error, without_rule(error.rule, row.problems)))

    def refuse(self, row: StagedRow, error: RowError, *, may_be_in_target: bool, send_id: str | None) -> None:
        """Marks a row ERROR that the target refused or never answered. With `send_id`, a retry repeats that send."""
        problems = with_first(error, row.problems)
        self._make(
            REFUSE,
            row,
            ERROR,
            problems=problems,
            send_id=send_id,
            may_be_in_target=may_be_in_target or row.may_be_in_target,
        )

    def supersede(self, row: StagedRow, by: RowId) -> None:
        was_open = self.current(row).status in OPEN and by.file_id > row.file_id
        self._make(SUPERSEDE, row, SUPERSEDED, superseded_by=str(by), was_open=was_open)

    def complete(self, row: StagedRow) -> None:
        """Completes a row without a send, because it would change nothing in the target."""
        self._make(COMPLETE, row, COMPLETED)

    def dismiss(self, row: StagedRow) -> None:
        self._make(DISMISS, row, DISMISSED)

    def release(self, row: StagedRow) -> None:
        """Marks a dismissed row as having given up its key, so that it supersedes no other row."""
        self._set(row, released=True)

    def reopen(self, row: StagedRow, status: RowStatus, problems: str | None) -> None:
        """Opens a row again: the one that superseded it was taken back, or a person reopens a dismissed one."""
        valid = row.valid and not (status == ERROR and is_emptied(row))
        values = {"problems": problems, "valid": valid, "superseded_by": None, "was_open": False, "released": False}
        self._make(REOPEN if row.status == DISMISSED else REINSTATE, row, status, **values)

    def delay(self, row: StagedRow, until: int | None) -> None:
        """Makes a watching delivery leave the row alone until then, so that its change can still be undone."""
        self._set(row, waits_until=until)

    def point_at(self, row: StagedRow, by: RowId) -> None:
        """Records which row has replaced this one. For a COMPLETED row, that is done once the target has the other."""
        self._set(row, superseded_by=str(by))

    def disown(self, row: StagedRow) -> None:
        """Takes back the adoption of a row."""
        self._make(DISOWN, row, DISMISSED)

    def undo(self, row: StagedRow, earlier: Mapping[str, Any]) -> None:
        """Gives a row back the values that a change has replaced."""
        values = dict(earlier)
        self._make(UNDO, row, RowStatus(values.pop("status", row.status)), **values)

    def erase(self, row: StagedRow, key: str) -> None:
        """Empties the row. If it was still to be sent, it is dismissed, because nothing is left to send."""
        if row.status in UNSENT:
            self.dismiss(row)
        self._set(row, **EMPTY_CONTENTS, key=key, was_open=False, values_hash=None)

    def restrict_entity(self, row: StagedRow, entity: str) -> None:
        """Give a READY row an `entity` whose notes leave out the columns that later rows have written.

        An approval of the row still covers it, since it writes no other values.
        """
        self._set(row, entity=entity, values_hash=None)
        if is_approved(row):
            self.record_approved_hash(row, compute_approval_hash(self.current(row)))

    def put_in_send(self, row: StagedRow, send_id: str | None) -> None:
        self._set(row, send_id=send_id)

    def watch(self, row: StagedRow) -> None:
        """Counts the row among those that the transaction is about, although it may stay as it is."""
        self._set(row)

    def touch(self, id: RowId) -> None:
        """Counts a watched row as changed, because it took or lost a key."""
        self._set(self.before[id], version=self.before[id].version + 1)
