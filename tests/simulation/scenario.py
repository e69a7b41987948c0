"""What all seeded scenarios share: weighted moves, simulated kills, an approver, and the oracles after each move."""

import sqlite3
from contextlib import ExitStack, closing, suppress
from random import Random
from unittest import mock

from bay import Interrupted

from loadbay import UsageError, job
from simulation.approval_oracle import ApprovalOracle
from simulation.file_formats import FILE_FORMATS, draw_file_prefix
from simulation.key_types import KEY_TYPES
from simulation.leak_oracle import APPROVER, CHANGE_REASON, CLERK, TABLE, LeakOracle

# The feed's settings or another file cause these holds. Any other hold says that the file itself looks anomalous.
CONFIGURED_HOLD_REASONS = {"every_file", "uploaded", "incomplete", "behind"}


class Scenario:
    """Plays a partner, a clerk and an approver on a feed whose `features` are drawn from `seed`.

    A subclass has `features_class`, and the methods `get_move_weights`, `send_file`, `resolve_open_rows`,
    `check_target` and `check_final_state`.
    """

    def __init__(self, harness, seed):
        self.harness = harness
        self.random = Random(seed)
        self.features = self.features_class.draw(self.random)
        self.file_format = FILE_FORMATS[self.features.file_format]
        self.key_type = KEY_TYPES[self.features.key_type]
        self.file_prefix = draw_file_prefix(self.random)
        self.clerk = harness.project.acting_as(CLERK)
        self.approver = harness.project.acting_as(APPROVER)
        self.leak_oracle = LeakOracle(harness.folder)
        self.approval_oracle = ApprovalOracle()
        self.resources = ExitStack()
        self.log = []
        self.change_ids = []
        self.completed_rows = {}  # by id, as each was when it was first seen COMPLETED
        self.damaged_files = set()
        self.withdrawn_files = set()
        self.approved_files = set()
        self.healthy_file_count = 0
        self.held_healthy_files = {}  # the kinds of the hold reasons, by file name

    def close(self):
        self.resources.close()

    def play(self, move_count):
        move_weights = self.get_move_weights()
        try:
            self.send_file()
            for move in self.random.choices(list(move_weights), list(move_weights.values()), k=move_count):
                self.log.append(move.__name__)
                with suppress(UsageError):  # users also try what is not allowed
                    move()
                self.check_invariants()
            self.log.append("resolve_open_rows")
            self.resolve_open_rows()
            self.check_invariants()
            self.check_final_state()
            assert self.harness.project.verify() == []
        except AssertionError as error:
            error.add_note("\n".join(map(str, [self.features, *self.log, *self.summarize_rows()])))
            raise

    def check_invariants(self, *, is_after_kill=False):
        """Run every oracle. Just after a kill, the target may be ahead of the stage."""
        self.check_target()
        self.leak_oracle.check_source()
        if is_after_kill:
            return
        new_rows = [row for row in self.clerk.rows(status="COMPLETED") if row.id not in self.completed_rows]
        new_rows = [row for row in new_rows if self.is_delivered(row)]
        self.completed_rows |= {row.id: row for row in new_rows}
        if self.features.approve:
            self.approval_oracle.check_completed_rows(new_rows)
        self.check_completed_rows()

    def is_delivered(self, row):
        """Return whether the COMPLETED `row` was sent by the feed, and not adopted."""
        return True

    def check_completed_rows(self):
        """Check that the target reflects `completed_rows`. A scenario with an exact model of the target needs none."""

    # Queries

    def summarize_rows(self):
        return [(row.id, row.status, row.key, row.edits, row.error_detail) for row in self.clerk.rows()]

    def get_open_rows(self):
        return list(self.clerk.rows(status="ERROR,REJECTED"))

    def choose_row(self, rows):
        """Return one of `rows`. Without any, the move is skipped like one that Loadbay refuses."""
        if not rows:
            raise UsageError("No row to choose from")
        row = self.random.choice(rows)
        self.log.append(f"  row {row.id}")
        return row

    def read_target(self, table=TABLE, clause=""):
        with closing(sqlite3.connect(self.harness.folder / "target.db")) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(f"SELECT * FROM {table} {clause}")]

    # Files

    def format_file_name(self, number):
        return f"{self.file_prefix}{number:02}.{self.file_format.extension}"

    def drop_file(self, name, content, description):
        self.log.append(f"  {name}: {description}")
        self.leak_oracle.partner_contents.add(content)
        return self.harness.drop(name, content)

    def count_healthy_file(self, name):
        """Record whether the imported file `name`, which the partner sent as intended, is held as anomalous."""
        self.healthy_file_count += 1
        anomalies = set(self.clerk.file(name).reasons) - CONFIGURED_HOLD_REASONS
        if anomalies:
            self.held_healthy_files[name] = sorted(anomalies)

    def run_with_kills(self, command):
        """Call `command`. One call in five is killed after a random durable step, and then repeated."""
        remaining_steps = None
        if self.random.random() < 0.2:
            remaining_steps = self.random.randrange(8)

        def kill_when_due(step):
            nonlocal remaining_steps
            if remaining_steps is None:
                return
            remaining_steps -= 1
            if remaining_steps == -1:
                self.log.append(f"  killed after: {step}")
                raise Interrupted

        with suppress(Interrupted), mock.patch.object(job, "crash_points", [kill_when_due]):
            self.run_command(command)
            return
        self.check_invariants(is_after_kill=True)
        self.run_command(command)

    def run_command(self, command):
        feed_errors = command().troubles
        assert not feed_errors, f"feed error: {feed_errors}"

    # Moves

    def import_files(self):
        self.run_with_kills(self.harness.project.import_files)

    def deliver_rows(self):
        self.run_with_kills(self.harness.project.run)

    def retry_rows(self):
        self.change_ids.append(self.clerk.retry(feed="test", status="ERROR,REJECTED,READY").id)

    def undo_change(self):
        recent_ids = list(filter(None, self.change_ids[-3:]))
        if recent_ids:
            change_id = self.random.choice(recent_ids)
            self.log.append(f"  change {change_id}")
            self.clerk.undo(change_id)

    def withdraw_file(self, file):
        self.log.append(f"  withdraws {file.name}")
        self.clerk.withdraw(file.id, reason=CHANGE_REASON)
        self.withdrawn_files.add(file.name)

    def approve_row(self, row):
        with suppress(UsageError):
            self.approver.approve_rows([row.id], versions={row.id: row.version})
            self.log.append(f"  approves row {row.id}")
            self.approval_oracle.record_approval([row])

    def approve_file(self, file):
        """Approve `file`, having seen its READY rows and those of its rows that wait for an approval."""
        rows = list(self.approver.rows(file=file.id, status="READY"))
        rows += [approval.row for approval in self.approver.approvals() if approval.row.id.startswith(f"{file.id}:")]
        with suppress(UsageError):
            versions = self.approver.approve(file.id, reason=CHANGE_REASON, dry_run=True).versions
            self.approver.approve(file.id, reason=CHANGE_REASON, versions=versions)
            self.log.append(f"  approves file {file.id}")
            self.approved_files.add(file.name)
            self.approval_oracle.record_approval(rows)

    def review_gate(self, probability=1.0):
        """Withdraw each damaged file that waits, and approve each other one with `probability`."""
        for file in self.approver.files_at_gate():
            if file.name in self.damaged_files:
                self.withdraw_file(file)
        for file in self.approver.files_at_gate():
            if file.needs_approval and self.random.random() < probability:
                self.approve_file(file)

    def approve_file_again(self):
        """Release waiting rows through their file, and not with `approve_rows`."""
        approvals = self.approver.approvals()
        if approvals:
            file_id = int(self.random.choice(approvals).row.id.partition(":")[0])
            self.approve_file(self.approver.file(file_id))

    # A target that ignores statements

    def create_ignoring_trigger(self, event, condition):
        """Make the target skip `event`, such as `DELETE ON t`, for rows that meet `condition`, without an error."""
        self.harness.sql("CREATE TABLE trigger_state AS SELECT 0 AS is_enabled")
        self.harness.sql(
            f"CREATE TRIGGER ignore_statement BEFORE {event} WHEN (SELECT is_enabled FROM trigger_state) "
            f"AND {condition} BEGIN SELECT RAISE(IGNORE); END"
        )

    def enable_ignoring_trigger(self):
        self.harness.sql("UPDATE trigger_state SET is_enabled = 1")

    def disable_ignoring_trigger(self):
        self.harness.sql("UPDATE trigger_state SET is_enabled = 0")
        self.clerk.retry(feed="test", status="ERROR")
