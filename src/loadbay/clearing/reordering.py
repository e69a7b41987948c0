"""Detects a returned error file that was sorted without its Row_Id column, so that its records name the wrong rows.

Such records would overwrite the rows' keys, and the team's edits of one key would stay with another.
"""

from collections import defaultdict
from typing import NamedTuple

import polars as pl

from loadbay.clearing.comparing import as_shown, written_id
from loadbay.core import row_ids
from loadbay.core.problems import load_problems
from loadbay.core.records import RowId, StagedRow, cells_of
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction

REORDERED_REASON = "the records' keys have changed places, as if the file had been sorted without its Row_Id column"


class _Pair(NamedTuple):
    """A record's cells and those that the error file showed for the row that it names, both by field."""

    row_id: RowId
    shown_cells: dict[str, str]
    returned_cells: dict[str, str]
    has_key_of_other_row: bool


def _normalize_cells(row: StagedRow, columns_by_field: dict[str, str]) -> dict[str, str]:
    """Return the cells of `row` by field, without the spaces and leading zeros that a spreadsheet may drop."""
    cells = cells_of(row)
    return {field: (cells.get(column) or "").strip().lstrip("0") for field, column in columns_by_field.items()}


class ReorderingDetector:
    """Collects the records of one returned file page by page, and then compares them with each other."""

    def __init__(self, feed: Feed, returned_file: StagedFile) -> None:
        self._feed = feed
        self._returned_file = returned_file
        self._pairs: list[_Pair] = []
        self._invalid_fields: set[str | None] = set()

    def add_page(self, transaction: Transaction, row_ids_by_record: dict[StagedRow, RowId]) -> None:
        feed = self._feed
        rows = {row.id: row for row in transaction.rows.get(row_ids_by_record.values())}
        files = transaction.files.by_id(row_id.file_id for row_id in rows)
        shown_columns = {file.id: feed.columns_of(file.layout.head_columns) for file in files.values()}
        returned_columns = feed.columns_of(self._returned_file.layout.head_columns)
        keys = [record.key for record in row_ids_by_record if record.key and not feed.counts_occurrences]
        listed_ids_by_key = transaction.listings.with_keys(feed.name, pl.Series(keys, dtype=pl.String))
        for record, row_id in row_ids_by_record.items():
            row = rows.get(row_id)
            if row is None or (feed.lines and not row.key):  # an orphan record rightly gets the key of its document
                continue
            shown_row = as_shown(transaction, row, row_ids.read(written_id(record, self._returned_file)))
            if shown_row is None:
                continue
            listed_ids = listed_ids_by_key.get(record.key or "", set())
            is_listed_in_file = any(listed_id.file_id == row.file_id for listed_id in listed_ids)
            pair = _Pair(
                row_id,
                _normalize_cells(shown_row, shown_columns[row.file_id]),
                _normalize_cells(record, returned_columns),
                has_key_of_other_row=is_listed_in_file and row_id not in listed_ids,
            )
            self._pairs.append(pair)
            self._invalid_fields.update(problem.field for problem in load_problems(row.problems))

    def find_affected_rows(self) -> set[RowId]:
        """Return all rows whose record has another key than was shown, if any record has the key of another row.

        The others count too, since a record may have been both moved and given a corrected key.
        """
        identifying_fields = self._get_identifying_fields()
        shown_identities = defaultdict[int, set[tuple[str, ...]]](set)
        changed_pairs = []
        for pair in self._pairs:
            shown_identity = tuple(pair.shown_cells.get(field, "") for field in identifying_fields)
            returned_identity = tuple(pair.returned_cells.get(field, "") for field in identifying_fields)
            shown_identities[pair.row_id.file_id].add(shown_identity)
            if returned_identity != shown_identity:
                changed_pairs.append((pair, returned_identity))
        for pair, returned_identity in changed_pairs:
            if pair.has_key_of_other_row or returned_identity in shown_identities[pair.row_id.file_id]:
                return {changed_pair.row_id for changed_pair, _ in changed_pairs}
        return set()

    def _get_identifying_fields(self) -> list[str]:
        """Return the fields behind the key. Without a key, return those that needed no correction in any row."""
        if self._feed.key:
            return sorted({field for key_field in self._feed.key for field in self._feed.inputs_of(key_field)})
        return [field for field in self._feed.fields if field not in self._invalid_fields]
