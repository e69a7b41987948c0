"""`verify --target` finds the same faults with its shortcut as without."""

import random

import polars as pl
import pytest


@pytest.mark.parametrize("seed", range(6))
def test_the_shortcut_changes_no_finding(bay, monkeypatch, seed):
    draw = random.Random(seed)
    bay.sql("CREATE TABLE t (id, name)")
    bay.feed(on_duplicate="replace", target={"url": "sqlite:///target.db", "table": "t", "mode": "insert"})
    for _ in range(2):
        bay.take(*(f"{id},{draw.choice(['Ann', 'Bob'])}" for id in draw.sample(range(30), 18)))
    damage = ["DELETE FROM t", "UPDATE t SET name = 'Cy'", "UPDATE t SET id = id + 1", "INSERT INTO t SELECT * FROM t"]
    for statement in draw.sample(damage, 2):
        bay.sql(f"{statement} WHERE rowid % 7 = {draw.randrange(7)}")
    findings = list(bay.project.verify_target())
    monkeypatch.setattr("loadbay.delivering.reconcile.evident_keys", lambda *_: (pl.Series(dtype=pl.UInt64), False))
    assert list(bay.project.verify_target()) == findings and any(finding.is_fault for finding in findings)
