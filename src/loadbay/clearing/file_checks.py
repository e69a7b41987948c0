"""Runs `[[gate.checks]]` on a file at the gate: when it has come, and whenever its rows have changed."""

from collections.abc import Iterator

import polars as pl

from loadbay.core.records import DELETES, KEY, LINE, RAW, RowId
from loadbay.duplicates import numbering_of
from loadbay.job import as_first_read, origin_of
from loadbay.reading import records_of
from loadbay.results import RowStatus
from loadbay.rules import Rules
from loadbay.rules.occurrences import Counting
from loadbay.stage import StagedFile, Transaction

# A keyless record is SUPERSEDED once it has joined its document.
_HAS_JOINED = (pl.col("status") == RowStatus.SUPERSEDED.value) & pl.col(KEY).is_null()
_COUNTS = (pl.col("status") != RowStatus.DISMISSED.value) & pl.col(DELETES).is_null() & ~_HAS_JOINED


def _inputs(tx: Transaction, rules: Rules, file: StagedFile) -> Iterator[pl.DataFrame]:
    """Yields the values that the checks use. The cells are read again, since a batch keeps only delivered values."""
    checks = rules.file_checks
    yield checks.inputs_in(
        rules.judging_of(records_of([], file.layout, rules.feed), origin_of(file, Counting()), checks.uses)
    )
    for batch in tx.batches.of_file(file.id):
        rows = tx.view.of_batch(batch).filter(_COUNTS, ~pl.col("is_emptied"))
        if changed := tx.rows.get(RowId(file.id, line) for line in rows.filter("is_changed")[LINE]):
            records, origin = records_of(changed, file.layout, rules.feed), origin_of(file, numbering_of(None, changed))
            yield checks.inputs_in(rules.judging_of(records, origin, checks.uses))
        lines = rows.filter(is_changed=False)[LINE]
        if len(lines) and RAW in (records := tx.batches.packed(batch).records()).columns:
            own = records.filter(pl.col(LINE).is_in(lines.implode()))
            yield checks.inputs_in(rules.judging_of(*as_first_read(file, own), checks.uses))


def check_file(tx: Transaction, rules: Rules, file: StagedFile) -> None:
    """Runs the checks, and replaces the file's reasons of the kind "check".

    If the failures have changed and any is left, the file loses its approval.
    """
    failures = list(rules.file_checks.failures(pl.concat(_inputs(tx, rules, file)))) if rules.feed.gate.checks else []
    if (doubts := [*(doubt for doubt in file.doubts if doubt.kind != "check"), *failures]) != file.doubts:
        tx.steps.note_doubts(file.id, doubts)
        if failures:
            tx.steps.note_approval(file.id, None)
