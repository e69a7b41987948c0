"""A returned error file edits the rows that it names, as a corrected sheet does. Its records never become rows.

A record that has done its work is SUPERSEDED by its row. Any other stays open, and only `accept` can apply it.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

import polars as pl

from loadbay.clearing import actions
from loadbay.clearing.changeset import Clearing
from loadbay.clearing.comparing import RETURN_ACTION, Comparison, as_shown, compare, written_id
from loadbay.clearing.key_matching import KeyMatchGuard
from loadbay.clearing.label import PARTNER
from loadbay.clearing.placing import Placing
from loadbay.clearing.reordering import REORDERED_REASON, ReorderingDetector
from loadbay.clearing.revalidate import Draft, Edit, draft
from loadbay.clearing.step import Step
from loadbay.core import row_ids
from loadbay.core.documents import as_table
from loadbay.core.problems import RETURNED, RowError, has_rule
from loadbay.core.records import ROW_ID, RowId, StagedRow, cells_of
from loadbay.core.transitions import UNSENT, RowChanges
from loadbay.duplicates import holders
from loadbay.job import Job
from loadbay.messages import row_problems
from loadbay.results import OPEN, RowStatus
from loadbay.settings import Feed
from loadbay.stage import RowFilter, Session, StagedFile, Transaction, pages_of

_PAGE = 2000  # records in one transaction
_NO_ROW = "The row that the record corrects cannot be told"
_NOT_APPLIED = "The correction waits for a person to accept it"


class Reading(NamedTuple):
    """What one record of a returned file asks for.

    `row` is None if the row that it corrects cannot be told. `doubt` says why a person must decide.
    """

    record: StagedRow
    row: StagedRow | None
    edits: dict[str, str]
    doubt: str | None


def _names(tx: Transaction, feed: Feed, file: StagedFile, records: list[StagedRow]) -> Iterator[RowId | str]:
    """Yields the id that each record names, by its Row_Id or else by its key. For one that names none, it says why."""
    texts = [written_id(record, file) for record in records]
    keys = [record.key for record, text in zip(records, texts, strict=True) if record.key and not text]
    listed = {} if feed.counts_occurrences else tx.listings.with_keys(feed.name, pl.Series(keys, dtype=pl.String))
    unchecked = tx.listings.with_bare_ids(feed.name)
    for record, text in zip(records, texts, strict=True):
        if (named := row_ids.read(text)) and (named.check or named.id.file_id in unchecked):
            yield named.id
        elif text:
            yield f'its {ROW_ID} "{text[:40]}" is not as it was written'
        elif len(ids := listed.get(record.key or "", ())) == 1:
            yield from ids
        else:
            yield f"it has no {ROW_ID}, and error files have listed {'several rows' if ids else 'no row'} with its key"


def read_record(
    tx: Transaction, feed: Feed, record: StagedRow, returned: StagedFile, row: StagedRow, file: StagedFile
) -> Comparison | None:
    """Compares a returned record with the row that it names, or returns None if its Row_Id does not fit that row."""
    if file.feed != feed.name or row.file_id >= returned.id:
        return None
    if row.original == "{}":
        return Comparison({}, "its values have been purged or erased, so the edits cannot be told")
    named = row_ids.read(written_id(record, returned))
    if not (shown := as_shown(tx, row, named)):
        return None
    found = compare(tx, feed, record, returned, row, shown, file)
    if not (named and named.check) and found.edits.items() <= cells_of(row).items() and found.edits:
        return Comparison({})  # it may be of a download that showed these edits
    return found


def changes_key(feed: Feed, edits: dict[str, str]) -> bool:
    return bool(set(feed.columns_of(list(edits))) & set[str]().union(*map(feed.inputs_of, feed.key)))


class _Correction:
    """Applies one returned file. A dry run reads the rows from the `real` stage, and changes only its own."""

    def __init__(self, job: Job, file: StagedFile, real: Session | None) -> None:
        self._job, self._feed, self._file, self._real = job, job.feed, file, real
        self._named: dict[RowId, RowId | str] = {}
        detector = ReorderingDetector(job.feed, file)
        for page in self._pages():
            with (real or job.session).read() as tx:
                self._named |= zip((record.id for record in page), _names(tx, job.feed, file, page), strict=True)
                names = {record: self._named[record.id] for record in page}
                detector.add_page(tx, {record: name for record, name in names.items() if isinstance(name, RowId)})
        self._reordered_ids = detector.find_affected_rows()
        self._times = Counter(self._named.values())

    def _pages(self) -> Iterator[list[StagedRow]]:
        return pages_of(self._job.session, RowFilter([self._file.feed], self._file.id), _PAGE)

    def apply(self) -> None:
        """Applies each record. It can be repeated, since a record that was dealt with is closed or has its reason."""
        file, reason = self._file, f"From the returned file {self._file.name} (file {self._file.id})"
        clearing = Clearing.by_itself(self._job, RETURN_ACTION, reason, file.uploaded_by or PARTNER).about(file)
        for page in self._pages():
            self._job.raise_if_stopped()
            if ids := [row.id for row in page if row.status in UNSENT and not has_rule(RETURNED, row.problems)]:
                with clearing.step(file.feed) as step, self._real.read() if self._real else nullcontext(step.tx) as tx:
                    step.is_partners_word = not file.uploaded_by
                    self._apply_page(step, tx, step.tx.rows.get(ids))

    def _apply_page(self, step: Step, tx: Transaction, records: list[StagedRow]) -> None:
        # In a stage of format 2, the records of a returned file took keys.
        holders.free(step.tx, step.feed, [record for record in records if not record.is_correction])
        readings, absorbed = self._read(tx, records)
        if self._file.unproven:
            why = f"nothing proves that its mail is from {self._file.unproven}"
            readings = [each._replace(doubt=each.doubt or why) for each in readings]
        edits = {row.id: new for _, row, new, doubt in readings if row and row.status in OPEN and not doubt}
        rows, problems = tx.rows.get(edits), dict[RowId, str | None]()
        edit: Edit = lambda feed, file, own: [edits[row.id] for row in own]  # noqa: E731
        if self._real:
            drafts = draft(self._job.rules, tx.files.by_id(id.file_id for id in edits), rows, edit)
            problems = {
                r.id: d.verdict.problems for r, d in drafts.items() if isinstance(d, Draft) and not d.verdict.valid
            }
        else:
            for stray, document in absorbed.items():
                if document in edits:
                    step.changes.supersede(stray, document)
            step.edit = (fixing := actions.fixing(edit)).edit or edit
            fixing.apply(step, rows)
        changes = RowChanges()  # apart from the step's, so that an undo of the edits leaves the records as they are
        for record, row, _, doubt in readings:
            if not row:
                message = row_problems.CORRECTION_NOT_APPLIED(text=f"{_NO_ROW}: {doubt}")
                changes.wait_as_record(record, None, RowError(RETURNED, message, _NO_ROW))
            elif doubt := doubt or step.skipped.get(row.id):
                text = f"The correction of row {row.id} was not applied, because {doubt}"
                message = row_problems.CORRECTION_NOT_APPLIED(text=text)
                changes.wait_as_record(record, row.id, RowError(RETURNED, message, _NOT_APPLIED))
            else:
                changes.close_record(record, row.id, problems.get(row.id))
        step.tx.rows.save(step.feed, changes)
        if (files := [row.file_id for _, row, *_ in readings if row]) and not step.tx.files.get(self._file.id).part_of:
            step.tx.steps.note_corrected(self._file.id, files[0])

    def _read(self, tx: Transaction, records: list[StagedRow]) -> tuple[list[Reading], dict[StagedRow, RowId]]:
        """Reads a page of records. It also gives each unplaced record that has come back within a document."""
        names = [self._named[record.id] for record in records]
        rows = {row.id: row for row in tx.rows.get(name for name in names if isinstance(name, RowId))}
        files, placing = tx.files.by_id(id.file_id for id in rows), Placing(tx, self._feed, RowChanges())
        readings, absorbed = [], dict[StagedRow, RowId]()
        key_guard = KeyMatchGuard(tx, self._feed, self._file)
        for record, name in zip(records, names, strict=True):
            row = rows.get(name) if isinstance(name, RowId) else None
            found = row and read_record(tx, self._feed, record, self._file, row, files[row.file_id])
            is_matched_by_key = not written_id(record, self._file)
            if not (row and found is not None):
                why = name if isinstance(name, str) else f"its {ROW_ID} fits no row of this feed"
                readings.append(Reading(record, None, {}, why))
            elif self._times[row.id] > 1:
                readings.append(Reading(record, None, {}, f"{self._times[row.id]} records name row {row.id}"))
            elif is_matched_by_key and (other_id := key_guard.find_likelier_row(record, row, files[row.file_id])):
                why = f"it has no {ROW_ID}, the key of row {row.id}, and the other cells of row {other_id}"
                readings.append(Reading(record, None, {}, why))
            else:
                readings.append(Reading(record, row, found.edits, self._doubt(record, row, found)))
                # In the error files of format 2, an unplaced record had no Row_Id.
                strays = [stray for stray in placing.strays_beside(row) if stray.id not in self._times]
                is_bare = (named := row_ids.read(written_id(record, self._file))) and not named.check
                if is_bare and found.unnamed >= sum(len(as_table(cells_of(stray))) for stray in strays):
                    absorbed |= {stray: row.id for stray in strays if not readings[-1].doubt}
        for at, (_, row, _, doubt) in enumerate(readings):
            for stray in placing.strays_beside(row) if row and row.key and row.status in OPEN and not doubt else ():
                if stray.id not in self._times and stray not in absorbed:
                    readings[at] = readings[at]._replace(doubt=f"it came back without the unplaced record {stray.id}")
        return readings, absorbed

    def _doubt(self, record: StagedRow, row: StagedRow, found: Comparison) -> str | None:
        """Says why the record must wait for a person, or returns None if it need not."""
        if row.id in self._reordered_ids:
            return REORDERED_REASON
        if row.status in OPEN:
            if record.edits:  # only in a stage of format 2, where it was a row that the team could edit
                return "the team has edited this record"
            return "the target may hold that row" if row.may_be_in_target else found.doubt
        is_overtaken = row.status == RowStatus.SUPERSEDED and row.key and RowId.parse(row.superseded_by or "") > row.id
        if not (found.edits or found.doubt) or (is_overtaken and not changes_key(self._feed, found.edits)):
            return None
        return {RowStatus.COMPLETED: "that row has been delivered"}.get(row.status, f"that row is {row.status} by now")


def correct(job: Job, file: StagedFile, real: Session | None) -> None:
    _Correction(job, file, real).apply()
