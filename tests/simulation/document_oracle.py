"""Checks that the target holds each document once, whole, and in its newest version that was cleared for delivery."""

from simulation.document_feed import ADOPTED_REF
from simulation.leak_oracle import LINES_TABLE, LOOKUP_ANSWER


class DocumentOracle:
    """Compares the target with what the people in `scenario` did. It never asks the stage what has happened."""

    def __init__(self, scenario):
        self.scenario = scenario
        self.features = scenario.features
        self.target_versions = {}

    def check_target(self):
        target_rows = self.scenario.read_target(clause="WHERE ref IS NOT NULL")  # the adopted row has only a key
        versions = {row["ref"]: row["ver"] for row in target_rows}
        assert len(versions) == len(target_rows), f"duplicate document: {target_rows}"
        for ref, version in self.target_versions.items():
            assert versions.get(ref, 0) >= version, f"older version: {ref} went from {version} to {versions.get(ref)}"
        if self.features.adoption:
            assert ADOPTED_REF not in versions, "adopted key: it was delivered again"
        for row in target_rows:
            self.check_values(row)
            if self.target_versions.get(row["ref"]) != row["ver"]:
                self.check_origin(row["ref"], row["ver"])
        if self.features.approve:
            self.scenario.approval_oracle.check_target_rows(target_rows, ["ref", "ver", "customer", "name", "total"])
        if self.features.whole_files and self.features.policy != "replace":
            self.check_whole_files(set(versions))
        self.target_versions = versions

    def check_values(self, row):
        ref = row["ref"]
        expected, expected_items = self.features.get_true_document(ref, row["ver"])
        if self.is_total_approved(row):
            expected["total"] = row["total"]
        assert self.scenario.key_type.parse_number(row) == int(ref[1:]), f"wrong key: {row}"
        for column in expected.keys() - self.scenario.key_type.fields.keys():
            assert str(row[column]) == expected[column], f"wrong value: {column} is neither sent nor approved in {row}"
        if self.features.lookups:
            assert row["account"] == f"{LOOKUP_ANSWER}_{row['customer']}", f"wrong translation: {row}"
        if self.features.documents:
            lines = self.scenario.read_target(LINES_TABLE, "ORDER BY pos")
            key_columns = self.features.key_columns
            items = [line["item"] for line in lines if all(line[column] == row[column] for column in key_columns)]
            assert items == expected_items, f"wrong lines: {ref} has {items}, expected {expected_items}"

    def is_total_approved(self, row):
        """Under four eyes, only the approval of the row itself counts. Otherwise that of its file does too."""
        approved_rows = self.scenario.approval_oracle.approved_rows
        if self.features.four_eyes:
            approved_rows = self.scenario.individually_approved_rows
        columns = ("ref", "ver", "total")
        return any(all(other.entity.get(column) == row[column] for column in columns) for other in approved_rows)

    def check_origin(self, ref, version):
        scenario = self.scenario
        names = {name for name, versions in scenario.sent_files.items() if versions.get(ref) == version}
        names -= scenario.withdrawn_files
        if not names and (ref, version) in scenario.accepted_corrections:
            return  # the clerk was warned that the corrected row had been withdrawn
        assert names, f"withdrawn document: {ref} came only in withdrawn files"
        if self.features.approve:
            assert names & scenario.approved_files, f"unapproved file: no file with {ref} was approved"

    def check_whole_files(self, delivered_refs):
        sent_files = self.scenario.sent_files
        for name, versions in sent_files.items():
            refs = {ref for ref in versions if sum(ref in other for other in sent_files.values()) == 1}
            refs -= self.scenario.excluded_refs | set(self.scenario.dismissed_refs.values())
            assert refs <= delivered_refs or not refs & delivered_refs, f"partial file: {name}"

    def check_completed_rows(self, rows):
        for row in rows:
            target_version = self.target_versions.get(row.entity["ref"], 0)
            assert target_version >= row.entity["ver"], f"false COMPLETED: the target lacks {row.id}, {row.entity}"

    def check_final_state(self):
        for name, versions in self.scenario.sent_files.items():
            if name in self.scenario.withdrawn_files:
                continue
            for ref in versions.keys() - self.scenario.excluded_refs:
                assert self.target_versions.get(ref, 0) >= versions[ref], f"missing document: {ref} of {name}"
        if self.features.policy:
            findings = [finding for finding in self.scenario.harness.project.verify_target() if finding.is_fault]
            assert not findings, f"verify_target: {findings}"
