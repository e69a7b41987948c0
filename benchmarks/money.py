"""What totals and whole files cost: python -m benchmarks.money [LINE ...]"""

import resource
import shutil
import sqlite3
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from servers.postgresql import Postgresql

from benchmarks import data
from benchmarks.contenders import Loadbay, make_project
from benchmarks.measuring import LOADBAY, Run, race, timed
from loadbay import Project

_AMOUNT = 'amount = "total"\ncurrency = "country"\n'


def _add(folder: Path, before: str, after: str = "") -> None:
    feed = folder / "feeds/invoices.toml"
    feed.write_text(before + feed.read_text() + after)


def _run(server: Postgresql, sample: data.Sample, before: str, after: str = "") -> Run:
    with closing(Loadbay(server, "invoice")) as bay:
        make_project(bay.folder, "invoice", bay.url)
        _add(bay.folder, before, after)
        shutil.copy(sample.raw, bay.folder / "in")
        bay.settle([])
        run = timed(*LOADBAY, "-C", bay.folder, "run", statuses=(0, 3))
        assert bay.digest()[0] == sample.valid_rows
    return run


def totals(folder: Path, stack: ExitStack):
    run = partial(_run, stack.enter_context(Postgresql()), data.invoices(folder, range(1_000_000)))
    return {"without": partial(run, ""), "with": partial(run, _AMOUNT)}


def whole(folder: Path, stack: ExitStack):
    server = stack.enter_context(Postgresql())
    samples = {
        name: data.invoices(folder, range(rows), 2**62) for name, rows in (("small", 10**6), ("large", 4 * 10**6))
    }
    ways = {name: partial(_run, server, sample, "", 'transaction = "file"\n') for name, sample in samples.items()}
    return ways | {"batches": partial(_run, server, samples["large"], "")}


def year(folder: Path, stack: ExitStack):
    """A file for each day of a year, 10 million rows in all. A new `Project` asks, so nothing is in memory."""
    make_project(folder, "invoice", stack.enter_context(Postgresql()).new_database())
    _add(folder, _AMOUNT)
    for day in range(365):
        data.invoices(folder / "in", range(27_400 * day, 27_400 * (day + 1))).clean.unlink()
    timed(*LOADBAY, "-C", folder, "run", statuses=(3,))
    with closing(sqlite3.connect(folder / ".loadbay/stage.db")) as stage, stage:
        stage.execute("UPDATE loadbay_file SET arrived_at = datetime('2025-12-31 12:00', id || ' days')")

    def ask() -> Run:
        start = time.perf_counter()
        with Project(folder) as project:
            found = project.totals(since="2026-01-01", until="2026-12-31")
        seconds = time.perf_counter() - start
        assert sum(total.rows for total in found) == 365 * 27_400
        return Run(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)

    return {"totals": ask}


if __name__ == "__main__":
    race(__doc__, totals, whole, year)
