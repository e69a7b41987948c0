"""Arrivals, deliveries, corrections and edits of the feed in any order, against the reference model."""

import copy
import json
from contextlib import nullcontext
from itertools import count

import pytest
from bay import Bay, at_step, interrupted_at
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import IS_THOROUGH

from loadbay import UsageError
from loadbay.core.records import RowId
from simulation.row_model import OPEN, UNSENT, Row, RowModel

KEYS = st.sampled_from(["1", "2", "1", "2", "1-", ""])
NAMES = st.sampled_from(["Ann", "Bob", "", "refused"])
FILES = st.lists(st.tuples(KEYS, NAMES).filter(any), min_size=1, max_size=5)
EDITS = st.tuples(st.just("id"), KEYS) | st.tuples(st.just("name"), NAMES) | st.none()


class RowStateMachine(RuleBasedStateMachine):
    def __init__(self, harness, policy, has_lines):
        super().__init__()
        self.has_lines = has_lines
        self.harness = harness
        self.project = harness.project
        self.model = RowModel(policy)
        self.forget_changes()
        unique = "UNIQUE" if policy == "replace" else ""
        harness.sql(f"CREATE TABLE t (id text {unique}, name text CHECK (name <> 'refused'), note text DEFAULT 'old')")
        self.write_feed()

    def write_feed(self):
        fields = {"id": {"strip": ["-"] * self.model.strips_hyphens}, "name": {"required": True}}
        fields |= {"note": {"value": "'new'"}} if self.model.has_note else {}
        target = {"url": "sqlite:///target.db", "table": "t", "batch_size": 1 if self.model.in_flight else 100}
        lines = {"lines": {"fields": {"item": {}}}} if self.has_lines else {}
        target |= {"lines_table": "l", "create": True} if self.has_lines else {}
        self.harness.feed(fields, on_duplicate=self.model.policy, target=target, **lines | self.get_format_settings())

    def get_format_settings(self):
        return {"format": {"kind": "jsonl"}} if self.has_lines else {}

    def import_file(self, cells):
        """Write each document on one line, so that it has the id that a flat row would have."""
        if not self.has_lines:
            return self.harness.take(*map(",".join, cells), deliver=False)
        documents = ({"id": id, "name": name, "lines": [{"item": "a"}, {"item": "b"}]} for id, name in cells)
        return self.harness.take(*map(json.dumps, documents), header="", deliver=False)

    def get_rows(self, *statuses):
        return [row for row in self.model.rows if row.status in statuses]

    def get_editable_rows(self, statuses=OPEN):
        return [row for row in self.get_rows(*statuses) if not row.is_purged]

    def record_change(self, change):
        """Store a copy of the model for `undo`. Call this before the change is applied to the model."""
        self.last_change = change.id and (change.id, copy.deepcopy(self.model))
        return change.id

    def forget_changes(self):
        self.last_change = None
        self.dismissals = []

    def stage_rows(self, cells, concurrent_action=nullcontext):
        id = len(self.project.files()) + 1
        rows = [Row(id, line, cell, self.model.normalize_key(cell[0]), cell[1]) for line, cell in enumerate(cells, 2)]
        self.model.rows += rows
        with concurrent_action():
            assert not self.import_file(cells).troubles
        for file in self.project.files_at_gate():  # it repeats an earlier one, which here is meant
            assert file.reasons == ["undoing"]
            self.project.approve(file.id, reason="it shall come again")
        for row in rows:
            self.model.validate_row(row, is_manual=False)
        self.last_change = None

    @initialize(files=st.lists(FILES, min_size=2, max_size=2))
    def start(self, files):
        for cells in files:
            self.stage_rows(cells)

    @rule(cells=FILES)
    def send_file(self, cells):
        self.stage_rows(cells)

    @rule(data=st.data())
    def send_file_again(self, data):
        file = data.draw(st.sampled_from(self.model.rows)).file
        if cells := [row.original for row in self.model.rows if row.file == file and any(row.original)]:
            self.stage_rows(cells)

    @precondition(get_editable_rows)
    @rule(cells=FILES, data=st.data(), edit=EDITS)
    def fix_during_import(self, cells, data, edit):
        self.stage_rows(cells, lambda: at_step("file read", lambda: self.fix_or_retry(data, edit)))

    @rule()
    def deliver(self):
        if (sent := self.model.in_flight) and sent.file in self.model.withdrawn:
            self.project.repeat("test", reason="it shall send_file all the same")
        assert not self.project.deliver().troubles
        self.model.deliver()
        self.last_change = None

    @precondition(lambda self: {row.name == "refused" for row in self.get_rows("READY")} == {False})
    @precondition(lambda self: not self.model.in_flight)
    @rule(step=st.sampled_from(["send recorded", "send written"]))
    def interrupt_send(self, step):
        self.model.in_flight = True
        self.write_feed()
        with interrupted_at(step):
            self.project.deliver()
        with self.project.services.stage.read() as transaction:
            ready_rows = transaction.rows.get(RowId(row.file, row.line) for row in self.get_rows("READY"))
            (id,) = transaction.sends.in_flight(ready_rows)
        (row,) = [row for row in self.model.rows if row.id == str(id)]
        self.model.start_send(row, is_written=step == "send written")
        self.last_change = None

    @precondition(get_editable_rows)
    @rule(data=st.data(), edit=EDITS)
    def fix_or_retry(self, data, edit):
        row = data.draw(st.sampled_from(self.get_editable_rows()))
        self.record_change(self.project.fix(row.id, dict([edit])) if edit else self.project.retry([row.id]))
        key = row.key
        if edit and edit[0] == "name":
            row.name = edit[1]
        elif edit and self.model.normalize_key(edit[1]) != row.key:
            self.model.release_key(row)
            row.key = self.model.normalize_key(edit[1])
        self.model.validate_row(row)
        if key and key != row.key and self.model.policy == "replace":
            self.model.reinstate_superseded_rows(row, key)

    @precondition(lambda self: self.get_rows(*OPEN))
    @rule(data=st.data(), release_key=st.booleans())
    def dismiss(self, data, release_key):
        row = data.draw(st.sampled_from(self.get_rows(*OPEN)))
        change = self.project.dismiss([row.id], reason="by hand", release_key=release_key)
        if self.record_change(change) and change.changed == 1 and not row.previous_holder:
            self.dismissals.append((change.id, self.model.rows.index(row), row.status))
        row.status = "DISMISSED"
        if release_key:
            self.model.retract_rows([row])

    @precondition(lambda self: self.get_editable_rows(["REJECTED"]))
    @rule(data=st.data())
    def accept(self, data):
        row = data.draw(st.sampled_from(self.get_editable_rows(["REJECTED"])))
        holder = self.model.holders.get(row.key)
        with nullcontext() if self.model.may_accept(row) else pytest.raises(UsageError):
            self.record_change(self.project.accept(row.id, reason="this one", holder=holder and holder.id))
            self.model.accept(row)

    @precondition(lambda self: self.get_rows(*UNSENT))
    @rule(data=st.data())
    def withdraw(self, data):
        file = data.draw(st.sampled_from(self.get_rows(*UNSENT))).file
        is_new = file not in self.model.withdrawn
        self.forget_changes()
        change = self.project.withdraw(file, reason="wrong")
        if is_new:
            self.record_change(change)
        self.model.withdraw(file)

    @rule(key=st.sampled_from("12"))
    def erase(self, key):
        rows = [row for row in self.model.rows if row.key == key and not row.is_erased]
        with nullcontext() if rows and self.model.in_flight not in rows else pytest.raises(UsageError):
            self.project.erase("test", key)
            self.forget_changes()
            for row in rows:
                row.is_erased = True
                if row.status in UNSENT:
                    row.status = "DISMISSED"

    @rule()
    def toggle_note_field(self):
        self.model.has_note = not self.model.has_note
        self.last_change = None
        self.write_feed()

    @precondition(lambda self: not self.model.strips_hyphens)
    @precondition(lambda self: not any(row.is_purged or row.is_erased for row in self.model.rows))
    @precondition(lambda self: all(row.status == "COMPLETED" for row in self.model.rows if "-" in row.key))
    @rule()
    def change_key_definition(self):
        self.model.strips_hyphens = True
        self.write_feed()
        self.forget_changes()
        self.project.import_files()
        if holder := self.model.holders.get("1-"):
            other = self.model.holders.setdefault("1", holder)
            if other.status in ("READY", "ERROR") and other is not self.model.in_flight:
                other.status = "REJECTED"
                self.model.holders["1"] = holder

    @precondition(lambda self: self.last_change)
    @rule()
    def undo_last_change(self):
        change, earlier = self.last_change
        self.last_change = None
        for row, current_row in zip(earlier.rows, self.model.rows, strict=True):
            if row.file in earlier.withdrawn:  # an undo leaves the rows of a file that stays withdrawn
                row.status = current_row.status
                row.is_released = current_row.is_released
        self.model = earlier
        self.project.undo(change)
        self.dismissals = [dismissal for dismissal in self.dismissals if dismissal[0] != change]

    @precondition(lambda self: self.dismissals)
    @rule()
    def undo_earlier_dismissal(self):
        change, index, status = self.dismissals.pop(0)
        self.project.undo(change)
        self.last_change = None
        row = self.model.rows[index]
        row.status = status
        row.is_released = False
        self.model.check_key(row)

    @rule()
    def purge(self):
        self.project.purge(older_than="0s")
        self.forget_changes()
        for row, staged_row in zip(self.model.rows, self.project.rows(), strict=True):
            row.is_purged = not staged_row.original

    @invariant()
    def check_against_model(self):
        staged_rows = list(self.project.rows())
        assert {row.id: row.status for row in staged_rows} == {row.id: row.status for row in self.model.rows}
        assert sorted(self.harness.sql()) == self.model.get_target_rows()
        if self.has_lines and self.harness.sql():
            assert self.harness.sql("SELECT * FROM l ORDER BY 1, 2") == sorted(
                (id, i) for id, *_ in self.harness.sql() for i in "ab"
            )
        for row, staged in zip(self.model.rows, staged_rows, strict=True):
            row.superseded_by = staged.superseded_by

    @invariant()
    def check_supersession_chains(self):
        rows = {row.id: row for row in self.model.rows}
        for row in self.get_rows("SUPERSEDED"):
            for _ in rows:
                row = rows[row.superseded_by] if row.status == "SUPERSEDED" else row
            assert row.status != "SUPERSEDED"
            assert not row.is_released

    def teardown(self):
        assert self.project.verify() == []
        self.harness.close()


@pytest.mark.usefixtures("small_batches")
@pytest.mark.both_stages
@pytest.mark.timeout(3000)
@pytest.mark.parametrize(
    ("policy", "has_lines"),
    [("reject", False), ("repair", False), ("replace", False), ("repair", True), ("replace", True)],
)
def test_row_model(tmp_path, new_stage, policy, has_lines):
    numbers = count()
    example_count = (40 if IS_THOROUGH else 4) // (4 if new_stage() else 1)
    run_state_machine_as_test(
        lambda: RowStateMachine(Bay(tmp_path / str(next(numbers)), new_stage()), policy, has_lines),
        settings=settings(max_examples=example_count, stateful_step_count=20),
    )
