"""Two people work on payments in any order. What is paid, and the totals, are compared with plain bookkeeping."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count

import pytest
from bay import TABLE, Bay
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from payments import declare, sums, take
from support import IS_THOROUGH

from loadbay import UsageError

AMOUNTS = st.decimals(-1000, 10**15, places=2).map("{:f}".format) | st.just("ten")
NAMES = st.sampled_from(["Ann", "Ann", "Ann", "", "refused"])
CURRENCIES = st.sampled_from(["EUR", "USD"])
FILES = st.lists(st.tuples(st.integers(1, 12).map(str), NAMES, AMOUNTS, CURRENCIES), min_size=1, max_size=4)
PEOPLE = st.sampled_from(["ann", "bob"])
EDITS = st.fixed_dictionaries({"name": st.just("Bob")}, optional={"total": AMOUNTS, "currency": CURRENCIES})


@dataclass
class Payment:
    original: dict
    current: dict
    editors: set = field(default_factory=set)
    is_approved: bool = False


def parse_amount(cells):
    return None if cells["total"] == "ten" else Decimal(cells["total"])


class PaymentStateMachine(RuleBasedStateMachine):
    def __init__(self, harness, policy, is_whole):
        super().__init__()
        self.harness = harness
        self.project = harness.project
        self.is_whole = is_whole
        self.payments = {}  # by row id
        self.held_files = set()
        self.last_fix = None
        self.file_ids = count(1)
        harness.sql("CREATE TABLE t (id, name CHECK (name <> 'refused'), total text, currency, row)")
        row = {"row": {"value": "CAST(_file_id AS VARCHAR) || ':' || CAST(_line AS VARCHAR)"}}
        target = TABLE | {"mode": "insert"} | ({"transaction": "file"} if is_whole else {})
        declare(harness, four_eyes=True, fields=row, gate={"min_rows": 2}, on_duplicate=policy, target=target)

    def draw_row_id(self, data, status="ERROR,REJECTED"):
        return data.draw(st.sampled_from(list(self.harness.statuses(status=status)) or ["1:2"]))

    @initialize(lines=FILES)
    def start(self, lines):
        self.send_file(lines)

    @rule(lines=FILES)
    def send_file(self, lines):
        file = next(self.file_ids)
        assert not take(self.harness, *map(",".join, lines), deliver=False).troubles
        for line, (_, _, total, currency) in enumerate(lines, 2):
            self.payments[f"{file}:{line}"] = Payment(*[{"total": total, "currency": currency}] * 2)
        self.held_files |= {file} if len(lines) < 2 else set()

    @rule()
    def deliver(self):
        assert not self.project.deliver().troubles
        assert all(file.gate or "READY" not in file.rows for file in self.project.files())

    @rule(data=st.data(), person=PEOPLE, values=EDITS)
    def fix(self, data, person, values):
        row = self.draw_row_id(data)
        payment = self.payments[row]
        with suppress(UsageError):
            before = self.harness.row(row).edits
            change = self.project.acting_as(person).fix(row, values)
            if self.harness.row(row).edits != before:
                self.last_fix = change.id, payment, payment.current
                payment.current = payment.current | values
                payment.is_approved = False
                payment.editors.add(person)

    @rule(person=PEOPLE)
    def undo(self, person):
        if self.last_fix:
            change, payment, previous_cells = self.last_fix
            self.last_fix = None
            with suppress(UsageError):
                self.project.acting_as(person).undo(change)
                payment.current = previous_cells
                payment.is_approved = False

    @rule(person=PEOPLE)
    def approve_rows(self, person):
        for waiting in self.project.approvals():
            with suppress(UsageError):
                self.project.acting_as(person).approve(waiting.row.id)
                assert person not in self.payments[waiting.row.id].editors
                self.payments[waiting.row.id].is_approved = True

    @rule()
    def approve_file(self):
        for file in [file for file in self.project.files_at_gate() if file.needs_approval][:1]:
            self.project.approve(file.id, reason="seen")
            self.held_files.discard(file.id)  # an edit may have ended an earlier approval

    @rule(data=st.data(), action=st.sampled_from(["dismiss", "accept", "withdraw"]))
    def close_row(self, data, action):
        row = self.draw_row_id(data)
        with suppress(UsageError):
            argument = {"dismiss": [row], "accept": row, "withdraw": int(row.partition(":")[0])}[action]
            getattr(self.project.acting_as("ann"), action)(argument, reason="so")

    @rule(key=st.none() | st.sampled_from("123"))
    def erase_or_purge(self, key):
        with suppress(UsageError):
            self.project.erase("test", key) if key else self.project.purge(older_than="0s")

    @invariant()
    def check_payments(self):
        statuses = self.harness.statuses()
        target = self.harness.sql("SELECT row, total, currency FROM t")
        assert sorted(row for row, *_ in target) == sorted(row for row in statuses if statuses[row] == "COMPLETED")
        for row, total, currency in target:
            payment = self.payments[row]
            file = self.project.file(int(row.partition(":")[0]))
            assert (Decimal(total), currency) == (parse_amount(payment.current), payment.current["currency"])
            assert payment.is_approved or parse_amount(payment.current) == parse_amount(payment.original)
            assert file.id not in self.held_files
            assert not (self.is_whole and "READY" in file.rows)

    @invariant()
    def check_totals(self):
        amounts = defaultdict(list)
        came_in = defaultdict(Decimal)
        for row, status in self.harness.statuses().items():
            payment = self.payments[row]
            amounts[payment.current["currency"], status].append(parse_amount(payment.current))
            came_in[payment.original["currency"]] += parse_amount(payment.original) or 0
        assert sums(self.harness) == {
            group: (len(values), f"{sum(filter(None, values), Decimal(0)):.2f}", values.count(None))
            for group, values in amounts.items()
        }
        assert all(Decimal(balance.came_in) == came_in[balance.currency] for balance in self.project.balances())

    def teardown(self):
        assert self.project.verify() == []
        self.harness.close()


@pytest.mark.usefixtures("small_batches")
@pytest.mark.timeout(3000)
@pytest.mark.parametrize(("policy", "is_whole"), [("reject", True), ("repair", False), ("replace", True)])
def test_payment_model(tmp_path, new_stage, policy, is_whole):
    numbers = count()
    example_count = (40 if IS_THOROUGH else 4) // (4 if new_stage() else 1)
    run_state_machine_as_test(
        lambda: PaymentStateMachine(Bay(tmp_path / str(next(numbers)), new_stage()), policy, is_whole),
        settings=settings(max_examples=example_count, stateful_step_count=20),
    )
