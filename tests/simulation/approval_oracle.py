"""Checks that under `gate.approve` a row is delivered only with values that an approver saw as deliverable."""

import json


def serialize_values(row):
    return json.dumps(row.entity, sort_keys=True, default=str)


class ApprovalOracle:
    def __init__(self):
        self.approved_rows = []
        self.approved_values = set()

    def record_approval(self, rows):
        """Record `rows` as they were shown just before an approval that succeeded."""
        self.approved_rows += rows
        self.approved_values |= {(row.id, serialize_values(row)) for row in rows}

    def check_completed_rows(self, rows):
        for row in rows:
            is_approved = (row.id, serialize_values(row)) in self.approved_values
            kind = "delete" if row.deletes else "row"
            assert is_approved, f"unapproved {kind}: {row.id} was delivered with {row.entity}"

    def check_target_rows(self, target_rows, columns):
        """Compare the target's own values in `columns`, since the stage could misreport what it sent."""
        approved_cells = {tuple(str(row.entity.get(column)) for column in columns) for row in self.approved_rows}
        for target_row in target_rows:
            cells = tuple(str(target_row[column]) for column in columns)
            assert cells in approved_cells, f"unapproved values: the target has {target_row}"
