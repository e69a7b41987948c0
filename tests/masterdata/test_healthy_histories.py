"""The hold reasons for missing keys and for the order of files are rare on healthy feeds."""

import os
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from bay import TABLE
from support import thorough

DAILY_TURNOVER = 0.01


def generate_snapshots(generator, branch_count, keys_per_branch, is_sorted):
    """Yield a snapshot for each day. Every key has the same chance to go, and as many new keys are added."""
    numbers = count()
    branches = [[next(numbers) for _ in range(keys_per_branch)] for _ in range(branch_count)]
    while True:
        yield [f"b{branch},{key}" for branch, keys in enumerate(branches) for key in keys]
        for keys in branches:
            keys[:] = [key for key in keys if generator.random() >= DAILY_TURNOVER]
            keys.extend(next(numbers) for _ in range(keys_per_branch - len(keys)))
            if not is_sorted:
                generator.shuffle(keys)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("day_count", "branch_count", "keys_per_branch", "is_sorted"),
    [(6, 20, 50, True), thorough(100, 1, 1000, True), thorough(100, 20, 50, False), thorough(100, 200, 6, True)],
)
def test_healthy_snapshots_rarely_wait(bay, day_count, branch_count, keys_per_branch, is_sorted):
    settings = {"snapshot": {"within": ["branch"]}, "target": TABLE | {"on_delete": "delete"}}
    bay.feed("branch id", key=["branch", "id"], on_duplicate="replace", **settings)
    snapshots = generate_snapshots(random.Random(1), branch_count, keys_per_branch, is_sorted)
    reasons = Counter()
    for day in range(day_count):
        records = next(snapshots)
        bay.drop(f"{day}.csv", "\n".join(["branch,id", *records, ""]))
        file = bay.project.run().files[-1]
        reasons.update(file.reasons)
        if file.gate:
            bay.project.approve(file.id, reason="complete")
    bay.project.run()
    print(f"{day_count} snapshots of {branch_count} x {keys_per_branch} keys: {dict(reasons)}")
    assert reasons["missing"] == 0
    # Each branch loses its last two keys with a probability of DAILY_TURNOVER squared. The margin allows for chance.
    expected_count = day_count * branch_count * DAILY_TURNOVER**2
    assert reasons["missing_last_keys"] <= expected_count + 3 * expected_count**0.5
    assert sorted(map(",".join, bay.sql())) == sorted(records)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("day_count", [6, thorough(100)])
def test_healthy_backlogs_never_wait(bay, day_count):
    """Each day, up to three files are uploaded in any order within half an hour. Outages let days pile up."""
    generator = random.Random(1)
    bay.feed(on_duplicate="replace")
    file_count = 0
    for day in range(day_count):
        start = datetime(2026, 12, 28, 6, tzinfo=UTC) + timedelta(days=day)
        for part in range(generator.randint(1, 3)):
            file_count += 1
            path = bay.drop(f"prices_{start:%Y%m%d}_{part}.csv", f"id,name\n1,{file_count}\n")
            modified_at = start.timestamp() + generator.uniform(0, 1800)
            os.utime(path, (modified_at, modified_at))
        if generator.random() < 0.4:
            assert bay.project.run().exit_status == 0
    assert bay.project.run().exit_status == 0
    print(f"{file_count} files, of which none has waited")
    assert bay.sql() == [("1", str(file_count))]
