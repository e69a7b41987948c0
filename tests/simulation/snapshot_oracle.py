"""Checks that the target follows the snapshots, and never loses an article that should stay."""

from simulation.article_feed import INVALID_NUMBER, check_token_is_masked, read_articles
from simulation.snapshot_feed import NAME


class SnapshotOracle:
    def __init__(self, scenario):
        self.scenario = scenario
        self.features = scenario.features
        self.target_versions = {}
        self.newest_versions = {}

    def check_target(self):
        articles = read_articles(self.scenario)
        versions = {ref: row["ver"] for ref, row in articles.items()}
        for ref, row in articles.items():
            assert row["name"] == NAME, f"wrong value: {row}"
            assert row["ver"] >= self.newest_versions.get(ref, 0), f"older version: {row}"
        for ref in self.target_versions.keys() - versions.keys():
            assert self.may_be_deleted(ref), f"lost article: {ref}"
        if self.features.approve:
            self.scenario.approval_oracle.check_target_rows(articles.values(), ["ref", "ver", "name"])
        if self.features.target == "http":
            check_token_is_masked(self.scenario)
        self.target_versions = versions
        self.newest_versions |= versions

    def may_be_deleted(self, ref):
        """Return whether a valid snapshot of its scope lacks `ref`, since the one that brought the target's version."""
        scenario = self.scenario
        version = self.target_versions[ref]
        first_name = min(name for name, snapshot in scenario.snapshots.items() if snapshot.get_version(ref) == version)
        for name, snapshot in scenario.snapshots.items():
            if name < first_name or name in scenario.withdrawn_files:
                continue
            is_absent = ref not in snapshot.records or (name, ref) in scenario.unkeyed_dismissals
            if is_absent and self.features.get_scope(ref) in snapshot.scopes:
                return True
        return False

    def check_completed_rows(self, rows):
        latest_rows = {}
        for row in sorted(rows, key=lambda row: (row.file, row.line)):
            if row.deletes and row.entity["number"] == INVALID_NUMBER:
                continue  # it was never sent, so its delete must complete without any effect
            latest_rows[f"R{self.scenario.key_type.parse_number(row.entity)}"] = row
        for ref, row in latest_rows.items():
            expected = None if row.deletes else row.entity["ver"]
            actual = self.target_versions.get(ref)
            kind = "delete" if row.deletes else "row"
            assert actual == expected, f"false COMPLETED {kind}: {row.id} has version {expected} of {ref}, not {actual}"

    def check_final_state(self):
        scenario = self.scenario
        articles = read_articles(scenario)
        names = sorted(scenario.snapshots.keys() - scenario.withdrawn_files)
        last_names = {scope: name for name in names for scope in scenario.snapshots[name].scopes}
        for scope, name in last_names.items():
            snapshot = scenario.snapshots[name]
            refs = {ref for ref in [*articles, *snapshot.records] if self.features.get_scope(ref) == scope}
            for ref in sorted(refs):
                if (name, ref) not in scenario.dismissals:
                    self.check_article(ref, articles.get(ref), snapshot, name)
        if self.features.target not in ("function", "http"):
            findings = [finding for finding in scenario.harness.project.verify_target() if finding.is_fault]
            assert not findings, f"verify_target: {findings}"

    def check_article(self, ref, row, snapshot, name):
        actual_version = row["ver"] if row else None
        assert actual_version == snapshot.get_version(ref), f"final state: {ref} is {row}, unlike in {name}"
        if row and "note" in snapshot.columns:  # a record without the element has a null, if any other record has it
            assert row["note"] == snapshot.records[ref].get("note"), f"wrong optional value: {row}, unlike in {name}"
