"""Guards a returned record that has no Row_Id, and so is matched to a row by its key alone.

If the partner has filled in or corrected the key, the record finds another row, and would overwrite that one's values.
"""

from functools import cached_property

from loadbay.core.problems import load_problems
from loadbay.core.records import START, RowId, StagedRow, cells_of
from loadbay.results import RowStatus
from loadbay.settings import Feed
from loadbay.stage import RowFilter, StagedFile, Transaction

_MAX_COMPARED_ROWS = 10_000


class KeyMatchGuard:
    def __init__(self, transaction: Transaction, feed: Feed, returned_file: StagedFile) -> None:
        self._transaction = transaction
        self._feed = feed
        self._returned_file = returned_file

    def find_likelier_row(self, record: StagedRow, matched_row: StagedRow, matched_file: StagedFile) -> RowId | None:
        """Return an open row with a faulty key that `record` may stand for, instead of `matched_row`.

        That is the case if `record` has all valid cells of that row, and contradicts a valid cell of `matched_row`.
        """
        returned_cells = self._get_cells(record, self._returned_file)
        if self._get_valid_cells(matched_row, matched_file).items() <= returned_cells.items():
            return None
        for row_id, valid_cells in self._rows_with_faulty_keys.items():
            if row_id != matched_row.id and valid_cells.items() <= returned_cells.items():
                return row_id
        return None

    @cached_property
    def _rows_with_faulty_keys(self) -> dict[RowId, dict[str, str]]:
        """The valid cells of each open row whose key is missing or invalid."""
        error_filter = RowFilter([self._feed.name], statuses=(RowStatus.ERROR,))
        rows = self._transaction.rows.page(error_filter, START, _MAX_COMPARED_ROWS)
        files = self._transaction.files.by_id(row.file_id for row in rows)
        key_inputs = set(self._feed.key_inputs)
        return {
            row.id: self._get_valid_cells(row, files[row.file_id])
            for row in rows
            if row.raw is None and not row.is_correction and key_inputs & _get_faulty_fields(row)
        }

    def _get_cells(self, row: StagedRow, file: StagedFile) -> dict[str, str]:
        """Return the cells of `row` that are no part of its key, by field."""
        cells = cells_of(row)
        columns_by_field = self._feed.columns_of(file.layout.head_columns)
        fields = columns_by_field.keys() - self._feed.key_inputs
        return {field: (cells.get(columns_by_field[field]) or "").strip() for field in fields}

    def _get_valid_cells(self, row: StagedRow, file: StagedFile) -> dict[str, str]:
        faulty_fields = _get_faulty_fields(row)
        return {field: text for field, text in self._get_cells(row, file).items() if field not in faulty_fields}


def _get_faulty_fields(row: StagedRow) -> set[str | None]:
    return {problem.field for problem in load_problems(row.problems)}
