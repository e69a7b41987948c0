"""A scenario of business documents. Each has a hidden identity and version, in the columns `ref` and `ver`.

The clerk and the approver look at open rows and files as any user would.
"""

from contextlib import suppress

from loadbay import UsageError
from simulation import document_feed
from simulation.document_feed import ADOPTED_REF, IGNORED_STATEMENTS, LINE_COLUMNS, DocumentFeatures
from simulation.document_oracle import DocumentOracle
from simulation.document_partner import ITEM_PATTERN, DocumentPartner
from simulation.file_formats import write_csv
from simulation.leak_oracle import ADOPTED_FILE, CHANGE_REASON, TABLE
from simulation.scenario import Scenario


def get_identity(row):
    """Return the `ref` and the version of the document that `row` came as."""
    if row.raw:
        ref, version = row.raw.split(",")[:2]
        return ref, int(version)
    return row.original["ref"].strip(), int(row.original["ver"])


def has_problem(row, *rules):
    return any(problem.rule in rules for problem in row.problems)


def came_as_orphan(row):
    number = row.original.get("number", "").strip()
    return bool(row.raw) or not number or number.startswith("oops")


class DocumentScenario(Scenario):
    features_class = DocumentFeatures

    def __init__(self, harness, seed):
        super().__init__(harness, seed)
        self.sent_files = {}  # the version of each document, by file name and `ref`
        self.accepted_corrections = set()
        self.individually_approved_rows = []
        self.dismissed_refs = {}  # by row id
        self.excluded_refs = set()  # the documents that need not reach the target
        self.partner = DocumentPartner(self)
        self.oracle = DocumentOracle(self)
        document_feed.create_tables(harness, self.features)
        document_feed.write_feed(harness, self.features)
        if self.features.ignored_statement:
            self.create_ignoring_trigger(*IGNORED_STATEMENTS[self.features.ignored_statement])
            self.enable_ignoring_trigger()
        if self.features.adoption:
            self.adopt_document()

    def get_move_weights(self):
        features = self.features
        has_approvals = features.approve or features.four_eyes
        return {
            self.send_file: 4,
            self.partner.return_error_file: 5,
            self.correct_row: 3,
            self.change_amount: 2 * has_approvals,
            self.dismiss_row: 1,
            self.reopen_row: 1,
            self.remember_fix: 0.5,
            self.retry_rows: 1,
            self.undo_change: 1,
            self.accept_duplicate: 1,
            self.withdraw_any_file: 1,
            self.withdraw_key_holder: features.approve,
            self.review_approvals: 0.5 + 4 * has_approvals,
            self.approve_file_again: features.approve,
            self.create_customer: features.lookups,
            self.deliver_rows: 4,
        }

    def adopt_document(self):
        header, _ = self.features.get_true_document(ADOPTED_REF, 1)
        path = self.harness.folder / ADOPTED_FILE
        if self.features.file_format in ("fixed", "jsonl"):  # these feeds read a list of keys in their own format
            path.write_bytes(self.file_format.write(self.features.header_columns + LINE_COLUMNS, [header]))
        else:
            path.write_bytes(write_csv(self.features.key_columns, [header]))
        self.run_command(lambda: self.clerk.adopt("test", path, reason=CHANGE_REASON))
        assert self.clerk.file(ADOPTED_FILE).records == 1, self.clerk.file(ADOPTED_FILE).reason
        self.excluded_refs.add(ADOPTED_REF)
        key = ", ".join(repr(header[column]) for column in self.features.key_columns)
        self.harness.sql(f"INSERT INTO {TABLE} ({', '.join(self.features.key_columns)}) VALUES ({key})")

    # Moves

    def send_file(self):
        self.partner.send_file()

    def fix_row(self, row):
        header, items = self.features.get_true_document(*get_identity(row))
        if has_problem(row, "malformed"):
            cells = list(header.values())
            if self.features.documents:
                item = ITEM_PATTERN.search(row.raw)[0]
                cells += [str(items.index(item) + 1), item]
            return self.clerk.fix(row.id, raw=",".join(cells))
        cells = row.original | row.edits
        if "account" in cells:  # in XML and fixed width, each field has a column of its own
            header["account"] = header["customer"]
        return self.clerk.fix(row.id, {column: text for column, text in header.items() if cells[column] != text})

    def correct_row(self):
        self.change_ids.append(self.fix_row(self.choose_row(self.get_open_rows())).id)

    def change_amount(self):
        row = self.choose_row(self.get_open_rows())
        self.change_ids.append(self.clerk.fix(row.id, {"total": f"{self.random.randint(9000, 9999)}.00"}).id)
        if self.features.four_eyes:
            self.clerk.approve(row.id)  # must be refused

    def dismiss_row(self):
        """Dismiss a whole document. Dismissing an orphan record would say that its document lacks the line."""
        rows = [row for row in self.clerk.rows(status="ERROR,READY") if row.file in self.sent_files and row.key]
        row = self.choose_row([row for row in rows if not has_problem(row, "malformed", "unplaced")])
        self.change_ids.append(self.clerk.dismiss([row.id], reason=CHANGE_REASON).id)
        self.dismissed_refs[row.id] = get_identity(row)[0]

    def get_dismissed_rows(self):
        return [row for row in self.clerk.rows(status="DISMISSED") if row.id in self.dismissed_refs]

    def reopen_row(self):
        self.change_ids.append(self.clerk.reopen([self.choose_row(self.get_dismissed_rows()).id]).id)

    def remember_fix(self):
        self.change_ids.append(self.clerk.remember("test", "unit", "kilo", "kg").id)

    def accept_duplicate(self):
        """Accept a duplicate or a late correction, if it has all lines, fits its row, and would double nothing."""
        if any(has_problem(row, "unplaced") for row in self.get_open_rows()):
            return
        delivered_refs = {row["ref"] for row in self.read_target()}
        for row in self.clerk.rows(status="REJECTED"):
            ref, version = get_identity(row)
            _, items = self.features.get_true_document(ref, version)
            is_whole = not self.features.documents or len(row.lines) == len(items)
            is_double = (ref in delivered_refs and self.features.policy != "replace") or ref in self.excluded_refs
            is_misplaced = row.corrects and get_identity(self.harness.row(row.corrects)) != (ref, version)
            if is_whole and not is_double and not is_misplaced:
                self.log.append(f"  row {row.id}")
                self.change_ids.append(self.clerk.accept(row.id, reason=CHANGE_REASON).id)
                if row.corrects:
                    self.accepted_corrections.add((ref, version))
                return

    def withdraw_any_file(self):
        self.withdraw_file(self.random.choice([file for file in self.clerk.files() if file.name != ADOPTED_FILE]))

    def withdraw_key_holder(self):
        """Withdraw the first file with the key of a duplicate, and retry the duplicates."""
        duplicate = self.choose_row([row for row in self.get_open_rows() if has_problem(row, "duplicate") and row.key])
        for file in self.clerk.files(feed="test", key=duplicate.key)[:1]:
            if file.name != ADOPTED_FILE:
                self.withdraw_file(file)
                self.change_ids.append(self.clerk.retry(feed="test", status="REJECTED").id)

    def review_approvals(self, *, is_final=False):
        """Approve each waiting row with its true total. Before the end, also approve some others."""
        for approval in self.approver.approvals():
            row = approval.row
            header, _ = self.features.get_true_document(*get_identity(row))
            if row.entity["total"] == header["total"] or (not is_final and self.random.random() < 0.3):
                self.individually_approved_rows.append(row)
                self.approve_row(row)
        self.review_gate(probability=1.0 if is_final else 0.7)

    def create_customer(self):
        document_feed.write_customers(self.harness, ["C1", "C2", "C3"])

    def resolve_open_rows(self):
        """Correct every fault, and then dismiss what is left: duplicates and late corrections."""
        self.create_customer()
        if self.features.ignored_statement:
            self.disable_ignoring_trigger()
        for row in self.get_dismissed_rows():
            with suppress(UsageError):
                self.clerk.reopen([row.id])
        # A dismissed row of a withdrawn file cannot be reopened, and keeps its key.
        self.excluded_refs |= {self.dismissed_refs[row.id] for row in self.get_dismissed_rows()}
        for _ in range(15):
            self.log.append("  next round")
            previous_rows = self.summarize_rows()
            previous_gate = self.clerk.files_at_gate()
            for row in self.get_open_rows():
                with suppress(UsageError):
                    self.fix_row(self.harness.row(row.id))
            self.review_approvals(is_final=True)
            self.run_command(self.harness.project.run)
            self.check_invariants()
            is_stable = previous_rows == self.summarize_rows() and previous_gate == self.clerk.files_at_gate()
            if is_stable and not self.dismiss_redundant_rows():
                break
        if self.features.lookups:  # a corrected typing error must stay corrected, even if it becomes a valid value
            document_feed.write_customers(self.harness, ["C1", "C2", "C3", "C71"])
            self.run_command(self.harness.project.run)

    def dismiss_redundant_rows(self):
        """Dismiss duplicates, returned records and orphans that no fix can place. Return whether there were any."""
        open_rows = self.get_open_rows()
        rows = [row for row in open_rows if row.problems[0].rule in ("duplicate", "returned")]
        if not rows:
            rows = [row for row in open_rows if has_problem(row, "unplaced") and came_as_orphan(row)]
        if rows:
            self.clerk.dismiss([row.id for row in rows], reason=CHANGE_REASON)
            self.clerk.retry(feed="test", status="ERROR")
        return bool(rows)

    # Oracles

    def is_delivered(self, row):
        return row.file != ADOPTED_FILE

    def check_target(self):
        self.oracle.check_target()

    def check_completed_rows(self):
        self.oracle.check_completed_rows(self.completed_rows.values())

    def check_final_state(self):
        self.oracle.check_final_state()
