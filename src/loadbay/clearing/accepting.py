"""`accept`: a person lets a duplicate take the key from its holder, or applies a record of a returned error file."""

from typing import NamedTuple

from loadbay.clearing import actions, approvals
from loadbay.clearing.changeset import Work
from loadbay.clearing.placing import Placing
from loadbay.clearing.returned import changes_key, read_record
from loadbay.clearing.step import Step
from loadbay.core.problems import MALFORMED, error_detail, has_rule, load_problems
from loadbay.core.records import RowId, StagedRow, values_of
from loadbay.core.transitions import UNSENT, RowChanges
from loadbay.duplicates import holders, order
from loadbay.errors import Conflict, UsageError
from loadbay.results import OPEN, RowStatus
from loadbay.settings import Feed
from loadbay.stage import Transaction


class Prospect(NamedTuple):
    """What `accept` would do with a row."""

    other: StagedRow | None = None  # the holder of its key, or the row that it corrects
    refusal: str | None = None
    caution: str | None = None  # what the person must know first
    edits: dict[str, str] | None = None  # for the other row; None if this one goes as a row itself


def prospect(tx: Transaction, feed: Feed, row: StagedRow) -> Prospect | None:
    """Works out what `accept` would do with a row, or returns None if it cannot be accepted in its status."""
    if row.is_correction:
        return _of_record(tx, feed, row) if row.status in OPEN else None
    if row.status != RowStatus.REJECTED:
        return None
    for holder in tx.rows.get(id for id, _ in holders.holders_of(tx, feed.name, [row.key]).values()):
        caution = f"Row {holder.id} held the key, and was dismissed{_by(tx, holder)}"
        refusal = holders.why_not_replace(tx, feed, holder, row)
        return Prospect(holder, refusal, caution if holder.status == RowStatus.DISMISSED else None)
    return Prospect()


def _by(tx: Transaction, dismissed: StagedRow) -> str:
    changes = {change.action: change for entry, change in tx.history.of_row(dismissed.id) if entry.stands}
    change = changes.get("dismiss") or changes.get("withdraw")
    return f" by {change.author}: {change.reason}" if change else ""


def _of_record(tx: Transaction, feed: Feed, record: StagedRow) -> Prospect:
    returned = tx.files.get(record.file_id)
    if has_rule(MALFORMED, record.problems):
        return Prospect(
            None, f"Row {record.id} is malformed. Mend it first, or correct the row itself and dismiss this."
        )
    if not record.corrects:
        waiting = [file for file in tx.files.by_id(filter(None, [returned.part_of])).values() if file.gate]
        refusal = f"File {waiting[0].id} waits at the gate, and this row would go ahead of it." if waiting else None
        return Prospect(None, refusal, "It is delivered as a new row. If it corrects a row, that one is booked twice.")
    (row,) = tx.rows.get([RowId.parse(record.corrects)])
    if not (found := read_record(tx, feed, record, returned, row, file := tx.files.get(row.file_id))):
        return Prospect(row, f"Its Row_Id no longer fits row {row.id}. Correct that row itself, and dismiss this one.")
    is_rekeyed, is_delivered = changes_key(feed, found.edits), row.status == RowStatus.COMPLETED
    # These rows cannot change any more, so the record goes as a row of its own.
    stands_alone = file.withdrawn or row.original == "{}" or (is_delivered and (is_rekeyed or not feed.key))
    corrected = row._replace(key=record.key if is_rekeyed or stands_alone else row.key)
    if newer := order.newer_than(tx, feed, [corrected]).get(row.id) or (is_delivered and row.superseded_by):
        refusal = f"Row {newer} has this key and came later, so the correction must not overwrite it. Dismiss this row."
    elif tx.sends.in_flight([row]):
        refusal = f"Row {row.id} is on its way to the target. Try again once it has arrived."
    elif file.withdrawn and feed.waits_until_complete:
        refusal = (
            f"File {file.id} is withdrawn, and no row of it goes alone. Undo that withdrawal, or dismiss this row."
        )
    elif stands_alone:
        refusal = None
    elif is_delivered:
        refusal = holders.why_not_replace(tx, feed, row, record._replace(valid=True, key=row.key))
    elif (found.doubt and not found.edits) or (row.status == RowStatus.SUPERSEDED and not row.key):
        refusal = f"It cannot be applied to row {row.id}. Correct that row or its document, and dismiss this one."
    else:
        refusal = None
    said = [_caution(tx, feed, row, feed.upserts and corrected.key == row.key)]
    said += [f"Mind that {found.doubt}." if found.doubt else None, "All of its cells count." if stands_alone else None]
    said += [f'It sets {n} to "{text[:40]}".' for n, text in list(found.edits.items())[:12] if not stands_alone]
    return Prospect(row, refusal, " ".join(filter(None, said)) or None, None if stands_alone else found.edits)


def _caution(tx: Transaction, feed: Feed, row: StagedRow, updates: bool) -> str | None:
    """Words the warning that a person needs before a record corrects this row, or returns None if there is none."""
    if row.status == RowStatus.COMPLETED or row.may_be_in_target:
        sent = {name: len(own) if isinstance(own, list) else own for name, own in values_of(row.entity).items()}
        values = "".join(f", {name} {str(value)[:40]}" for name, value in list(sent.items())[:12])
        fate = "updates it" if updates else "is delivered beside it"
        return (
            f"The target {'may hold' if row.may_be_in_target else 'holds'} row {row.id}{values}. The correction {fate}."
        )
    if row.status == RowStatus.DISMISSED:
        return f"Row {row.id} was dismissed{_by(tx, row)}. If it was booked by hand, the correction books it twice."
    if strays := Placing(tx, feed, RowChanges()).strays_beside(row) if row.key else []:
        return f"Row {strays[0].id} cannot be placed, and may belong to row {row.id}. Accepting this dismisses it."
    return None


def accepting(seen: str | None) -> Work:
    """Gives the work of `accept`. `seen` is the row that is replaced or corrected, if the person has named it."""

    def apply(step: Step, rows: list[StagedRow]) -> None:
        for row in step.take(rows, OPEN if rows and rows[0].is_correction else [RowStatus.REJECTED]):
            if not row.is_correction:
                step.recheck([row])
            judged = step.changes.current(row)._replace(status=row.status)
            found = prospect(step.tx, step.rules.feed, judged) or Prospect()
            _require_known(step, found.other, row, seen)
            if found.refusal:
                raise UsageError(found.refusal)
            step.notes += [found.caution] if found.caution and not seen else []
            if row.is_correction:
                _apply_record(step, row, found)
            else:
                step.people.replacing |= {row.id: str(found.other.id)} if found.other else {}
                step.check_keys()

    return Work(apply)


def _require_known(step: Step, other: StagedRow | None, row: StagedRow, seen: str | None) -> None:
    """Makes sure that nobody displaces a holder that someone else has accepted since this row came."""
    entries = step.tx.history.of_row(other.id) if other and not row.is_correction else []
    accepted = {change.action: change for entry, change in entries if entry.stands}.get("accept")
    is_newer = accepted and accepted.made_at >= step.tx.files.get(row.file_id).arrived_at
    if other and seen != str(other.id) and (seen or is_newer):
        how = f", which {accepted.author} accepted ({accepted.reason})" if accepted else ""
        raise Conflict(
            f"The holder of this key has changed: it is now row {other.id}{how}. Nothing was changed. "
            f"Compare the two rows, and to replace that one, accept again with the holder {other.id}."
        )


def _apply_record(step: Step, record: StagedRow, found: Prospect) -> None:
    changes, edits = step.changes, found.edits
    row = found.other if found.other and edits is not None else record
    uploader = step.tx.files.get(record.file_id).uploaded_by
    step.people.accepting.add(row.id)
    step.people.editors[row.id] = [*approvals.editors_of(step.tx, record), *filter(None, [uploader])]
    if row is record:
        changes.take_as_row(record)
        return actions.check_again(step, [record])
    if row.status == RowStatus.COMPLETED:
        changes.amend(row)
    elif row.status not in UNSENT:
        changes.reopen(row, RowStatus.ERROR, None)
    for stray in Placing(step.tx, step.rules.feed, changes).strays_beside(row) if row.key else ():
        changes.dismiss(stray)
    changes.close_record(record, row.id)
    step.taken, step.edit = [record, row], lambda feed, file, rows: [edits or {}]
    actions.check_again(step, [changes.current(row)])
    now = changes.current(row)
    if row.status == RowStatus.COMPLETED and now.status != RowStatus.READY and not approvals.awaits(now):
        detail = error_detail(load_problems(now.problems))
        raise UsageError(f"Row {row.id} is delivered, and would have errors: {detail}. Fix row {record.id} first.")
    return None
