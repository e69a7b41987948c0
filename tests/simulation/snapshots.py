"""A scenario in which a partner sends all articles each night.

Each record has its identity in the column `ref`, and in `ver` the night on which it last changed.
"""

from contextlib import suppress

from loadbay import UsageError
from simulation import error_files, snapshot_feed
from simulation.article_feed import INVALID_NUMBER
from simulation.file_formats import truncate_file
from simulation.leak_oracle import CHANGE_REASON
from simulation.scenario import Scenario
from simulation.snapshot_feed import IGNORED_STATEMENTS, NAME, Snapshot, SnapshotFeatures, get_supplier
from simulation.snapshot_oracle import SnapshotOracle

FAULTS = [{"name": ""}, {"name": "refused"}, {"number": ""}, {"number": INVALID_NUMBER}]
MALFORMED_RECORD = {"name": "Na,me"}


def get_ref(row):
    return (row.raw or row.original["ref"]).split(",")[0].strip()


class SnapshotScenario(Scenario):
    features_class = SnapshotFeatures

    def __init__(self, harness, seed, article_count=5):
        super().__init__(harness, seed)
        self.catalog_size = article_count * 7 // 5
        self.articles = {f"R{number}": 0 for number in range(article_count)}  # versions, as the partner has them
        self.night = 0
        self.snapshots = {}  # by file name
        self.dismissals = set()  # pairs of a file name and a `ref`
        self.unkeyed_dismissals = set()  # those whose record did not show its key
        self.needs_new_snapshot = False
        self.oracle = SnapshotOracle(self)
        snapshot_feed.write_feed(self)
        if self.features.ignored_statement:
            self.create_ignoring_trigger(*IGNORED_STATEMENTS[self.features.ignored_statement])

    def get_move_weights(self):
        return {
            self.send_file: 6,
            self.send_truncated_file: 1 + 2 * self.file_format.is_line_based,
            self.return_error_file: 2.5,
            self.correct_row: 4,
            self.dismiss_row: 2.5,
            self.retry_rows: 1,
            self.undo_change: 1,
            self.withdraw_any_file: 1,
            self.review_approvals: 3 + 2 * self.features.approve,
            self.purge_rows: 1,
            self.enable_ignoring_trigger: 5 * bool(self.features.ignored_statement),
            self.deliver_rows: 5,
        }

    # The partner

    def change_articles(self):
        """Add, change or remove up to three articles. Each supplier keeps at least one."""
        for number in self.random.sample(range(self.catalog_size), self.random.randint(0, 3)):
            ref = f"R{number}"
            sibling_count = sum(get_supplier(other) == get_supplier(ref) for other in self.articles)
            if ref in self.articles and sibling_count > 1 and self.random.random() < 0.6:
                del self.articles[ref]
            else:
                self.articles[ref] = self.night

    def draw_snapshot(self, *, has_all_scopes):
        scopes = sorted({self.features.get_scope(ref) for ref in self.articles})
        if not has_all_scopes and self.random.random() < 0.4:
            scopes = [self.random.choice(scopes)]
        has_notes = self.file_format.has_fixed_columns or self.random.random() < 0.8
        records = {}
        for ref, version in self.articles.items():
            if self.features.get_scope(ref) not in scopes:
                continue
            zero_count = self.random.randrange(3) if self.features.varying_zeros else 1
            record = {"ref": ref, "ver": str(version)}
            if self.features.within:
                record["supplier"] = get_supplier(ref)
            record |= self.key_type.format_cells(int(ref[1:]), zero_count)
            if has_notes and self.random.random() < 0.8:
                record["note"] = f"note {self.night}"
            records[ref] = record | {"name": NAME}
        if not (self.file_format.has_fixed_columns or any("note" in record for record in records.values())):
            has_notes = False
        columns = ["ref", "ver", *self.features.key_columns, *["note"] * has_notes, "name"]
        return Snapshot(columns, records, set(scopes))

    def send_file(self, fault_rate=0.2, *, has_all_scopes=False):
        self.night += 1
        self.change_articles()
        snapshot = self.draw_snapshot(has_all_scopes=has_all_scopes)
        faults = list(FAULTS)
        if self.features.file_format == "csv":
            faults += [MALFORMED_RECORD, MALFORMED_RECORD]
        records = [dict(record) for record in snapshot.records.values()]
        for record in records:
            if self.random.random() < fault_rate:
                record |= self.random.choice(faults)
        name = self.format_file_name(self.night)
        self.snapshots[name] = snapshot
        self.drop_file(name, self.file_format.write(snapshot.columns, records), records)
        self.import_files()
        self.count_healthy_file(name)
        return name

    def send_truncated_file(self):
        """Send a healthy snapshot, let it pass, and then send it again, cut at any byte."""
        previous_name = self.send_file(fault_rate=0)
        self.review_approvals()
        self.deliver_rows()
        self.check_invariants()
        if self.clerk.files_at_gate():
            return
        previous = self.snapshots[previous_name]
        content = self.file_format.write(previous.columns, list(previous.records.values()))
        content, record_count = truncate_file(self.random, self.file_format, content)
        self.night += 1
        name = self.format_file_name(self.night)
        if record_count is None or self.is_cut_detectable(previous, record_count):
            self.damaged_files.add(name)
        else:
            self.accept_as_complete(name, previous, record_count)
        self.drop_file(name, content, f"truncated, detectable: {name in self.damaged_files}, {content[-120:]}")
        self.deliver_rows()
        self.check_invariants()
        if name in self.damaged_files:
            self.withdraw_file(self.clerk.file(name))

    def is_cut_detectable(self, previous, record_count):
        """Return whether Loadbay promises to hold a copy of `previous` that ends after `record_count` whole records.

        It does if the copy lacks all keys, or the last two keys of one of its scopes. The second promise ends once an
        approver has passed a file that looked anomalous, since that may say that such files are usual for the feed.
        """
        refs = list(previous.records)
        if record_count == 0:
            return True
        if self.approved_files & self.held_healthy_files.keys():
            return False
        remaining_scopes = {self.features.get_scope(ref) for ref in refs[:record_count]}
        lost_scopes = [self.features.get_scope(ref) for ref in refs[record_count:]]
        return any(lost_scopes.count(scope) >= 2 for scope in remaining_scopes)

    def accept_as_complete(self, name, previous, record_count):
        """Nothing tells this truncated file from a snapshot that the partner meant, so the oracle takes it as one."""
        records = dict(list(previous.records.items())[:record_count])
        columns = previous.columns
        if self.file_format.has_sparse_records and not any("note" in record for record in records.values()):
            columns = [column for column in columns if column != "note"]
        self.snapshots[name] = Snapshot(columns, records, {self.features.get_scope(ref) for ref in records})

    def return_error_file(self):
        """Return an error file under its own name, with its names corrected, and perhaps without the added columns."""
        paths = sorted(self.harness.folder.glob("error/*_error_*.csv"))
        paths = [path for path in paths if path.name.count("_error_") == 1]
        paths = [path for path in paths if path.read_bytes() not in self.leak_oracle.partner_contents]
        if not paths:
            return
        path = self.random.choice(paths)
        columns, records = error_files.parse_error_file(path.read_bytes())
        records = [record | {"name": NAME} for record in records if record["name"] in ("", "refused")]
        records = [record for record in records if record["ref"]]
        if not records:
            return
        if self.random.random() < 0.5:
            columns = error_files.remove_added_columns(columns)
        content = error_files.write_error_file(columns, records)
        self.damaged_files.add(path.name)  # it must not pass as a snapshot
        self.drop_file(path.name, content, content)
        self.deliver_rows()

    # The team

    def get_open_records(self):
        return [row for row in self.get_open_rows() if not row.deletes and row.file in self.snapshots]

    def fix_row(self, row):
        snapshot = self.snapshots[row.file]
        record = snapshot.records[get_ref(row)]
        if any(problem.rule == "malformed" for problem in row.problems):
            return self.clerk.fix(row.id, raw=",".join(record.get(column, "") for column in snapshot.columns))
        return self.clerk.fix(row.id, {"number": record["number"], "name": NAME})

    def correct_row(self):
        self.change_ids.append(self.fix_row(self.choose_row(self.get_open_records())).id)

    def dismiss_row(self):
        """Dismissing a record that does not show its key says that the file lacks it. A malformed one shows it."""
        row = self.choose_row(self.get_open_records())
        self.change_ids.append(self.clerk.dismiss([row.id], reason=CHANGE_REASON).id)
        self.dismissals.add((row.file, get_ref(row)))
        if not row.key and not row.raw:
            self.unkeyed_dismissals.add((row.file, get_ref(row)))
            self.needs_new_snapshot |= self.features.within  # it may have been the only record of its scope

    def withdraw_any_file(self):
        file = self.random.choice(self.clerk.files())
        self.withdraw_file(file)
        # Later files were compared with a history that no longer holds, so only the next one sets everything right.
        self.needs_new_snapshot |= "COMPLETED" in file.rows or file.name < max(self.snapshots)
        for row in self.get_open_records():
            if row.problems[0].rule == "purged":  # nothing is left to correct
                self.clerk.dismiss([row.id], reason=CHANGE_REASON)
                self.unkeyed_dismissals |= {(row.file, ref) for ref in self.snapshots[row.file].records}
                self.needs_new_snapshot = True

    def review_approvals(self):
        if self.random.random() < 0.3:
            self.approve_file_again()
        for approval in self.approver.approvals():
            self.approve_row(approval.row)
        self.review_gate()

    def purge_rows(self):
        self.harness.project.purge(older_than="0s")

    def resolve_open_rows(self):
        if self.features.ignored_statement:
            self.disable_ignoring_trigger()
        if self.needs_new_snapshot or not self.snapshots.keys() - self.withdrawn_files:
            self.send_file(fault_rate=0, has_all_scopes=True)
        for _ in range(30):
            previous_rows = self.summarize_rows()
            previous_gate = self.clerk.files_at_gate()
            for row in self.get_open_records():
                with suppress(UsageError):
                    self.fix_row(self.harness.row(row.id))
            self.review_approvals()
            self.run_command(self.harness.project.run)
            self.check_invariants()
            if previous_rows == self.summarize_rows() and previous_gate == self.clerk.files_at_gate():
                return

    def play_healthy_history(self, file_count):
        for _ in range(file_count):
            self.send_file(fault_rate=0)
            self.review_approvals()
            self.run_command(self.harness.project.deliver)
            self.check_invariants()

    # Oracles

    def check_target(self):
        self.oracle.check_target()

    def check_completed_rows(self):
        self.oracle.check_completed_rows(self.completed_rows.values())

    def check_final_state(self):
        self.oracle.check_final_state()
