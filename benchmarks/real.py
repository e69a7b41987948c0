"""Wide files, and the work that follows a load: python -m benchmarks.real [LINE ...]"""

import os
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import polars as pl
from bay import Bay
from servers.postgresql import Postgresql, query
from servers.process import program, wait_for

from benchmarks.measuring import LOADBAY, Run, race, timed, timed_quietly
from benchmarks.snapshots import taking_api

_ID = pl.col("id")
_NARROW = {"id": {}, "name": {"required": True}, "price": {"type": "decimal", "scale": 2}, "since": {"type": "date"}}


def _cents(salt: int) -> pl.Expr:
    return (_ID.hash(salt) % 9_000_000 + 100_000).cast(pl.Int64)


def _day(salt: int) -> pl.Expr:
    return pl.date(2020, 1, 1) + pl.duration(days=(_ID.hash(salt) % 2500).cast(pl.Int64))


def _digits(number: pl.Expr, width: int) -> pl.Expr:
    return number.cast(pl.String).str.zfill(width)


def _narrow(file: Path, rows: int, day_format: str = "%Y-%m-%d") -> Path:
    price = pl.format("{}.{}", _cents(1) // 100, _digits(_cents(1) % 100, 2))
    cells = {
        "name": pl.format("Name {}", _ID.hash(2) % 99_991),
        "price": price,
        "since": _day(3).dt.strftime(day_format),
    }
    pl.select(id=pl.int_range(rows).shuffle(0)).with_columns(**cells).write_csv(file)
    return file


def _bay(folder: Path, stack: ExitStack, file: Path, fields: dict, target: dict | None, **settings) -> Bay:
    bay = stack.enter_context(closing(Bay(Path(tempfile.mkdtemp(dir=folder)))))
    bay.feed(fields, on_duplicate="replace", target=target, **settings)
    shutil.copy(file, bay.folder / "in")
    return bay


def _table(server: Postgresql) -> dict:
    return {"url": server.new_database(), "table": "t", "create": True}


def _procedure(server: Postgresql) -> dict:
    query(url := server.new_database(), "CREATE TABLE t (id text PRIMARY KEY, name text, price numeric, since date)")
    insert = "INSERT INTO t SELECT * FROM jsonb_populate_recordset(NULL::t, rows)"
    query(url, f"CREATE PROCEDURE take(rows jsonb) LANGUAGE sql AS '{insert}'")
    return {"url": url, "procedure": "take"}


def thirty_columns(folder: Path, stack: ExitStack):
    server, ids = stack.enter_context(Postgresql()), pl.select(id=pl.int_range(300_000).shuffle(0))
    texts = {f"text{n}": pl.format("Word {}", _ID.hash(n) % 5000) for n in range(14)}
    amounts, days = {f"amount{n}": _cents(n) for n in range(10)}, {f"day{n}": _day(n) for n in range(5)}
    plain = {name: pl.format("{}.{}", c // 100, _digits(c % 100, 2)) for name, c in amounts.items()}
    ids.with_columns(**texts, **plain, **days).write_csv(folder / "clean.csv")
    german = {
        name: pl.format("{}.{},{}", c // 100_000, _digits(c // 100 % 1000, 3), _digits(c % 100, 2))
        for name, c in amounts.items()
    }
    written = {name: day.dt.strftime("%d.%m.%Y") for name, day in days.items()}
    ids.with_columns(**texts, **german, **written).write_csv(folder / "wide.csv", separator=";")
    fields = (
        {"id": {}}
        | {name: {} for name in texts}
        | {name: {"type": "decimal", "scale": 2, "decimal": ","} for name in amounts}
    )
    fields |= {name: {"type": "date", "format": "dd.MM.yyyy"} for name in days}
    total = ids.select(amounts["amount9"].sum()).item()

    def loadbay() -> Run:
        bay = _bay(folder, stack, folder / "wide.csv", fields, target := _table(server))
        run = timed(*LOADBAY, "-C", bay.folder, "run")
        assert query(target["url"], "SELECT sum(amount9) * 100 FROM t") == [(total,)]
        return run

    def floor() -> Run:
        kinds = dict.fromkeys(texts, "text") | dict.fromkeys(amounts, "numeric") | dict.fromkeys(days, "date")
        create = f"CREATE TABLE t (id text PRIMARY KEY, {', '.join(map(' '.join, kinds.items()))})"
        copy = rf"\copy t FROM '{folder}/clean.csv' CSV HEADER"
        return timed(program("psql", "postgresql"), server.new_database(), "-c", create, "-c", copy)

    return {"loadbay": loadbay, "floor": floor}


def after_a_load(folder: Path, stack: ExitStack):
    server, file, bays = stack.enter_context(Postgresql()), _narrow(folder / "rows.csv", 10**6), []

    def load() -> Run:
        bays.append(_bay(folder, stack, file, _NARROW, _table(server)))
        return timed(*LOADBAY, "-C", bays[-1].folder, "run")

    def quietly(*command: str):
        return lambda: timed_quietly(bays[-1].folder, *command)

    exports = {format: quietly("rows", "--format", format) for format in ("csv", "jsonl")}
    return {"load": load, **exports, "verify": quietly("verify", "--target")}


def other_targets(folder: Path, stack: ExitStack):
    server, file, api = stack.enter_context(Postgresql()), _narrow(folder / "rows.csv", 10**6), taking_api(stack)

    def into(target):
        def run() -> Run:
            bay = _bay(folder, stack, file, _NARROW, target())
            (bay.folder / "taking.py").write_text("def take(batch):\n    assert batch.rows\n")
            return timed(*LOADBAY, "-C", bay.folder, "run")

        return run

    targets = {"table": lambda: _table(server), "function": lambda: {"call": "taking:take", "batch_size": 1000}}
    targets["procedure"] = lambda: _procedure(server)
    targets["api"] = lambda: {"url": api, "batch_size": 1000}
    return {name: into(target) for name, target in targets.items()}


def watching(folder: Path, stack: ExitStack):
    """A process that stays is timed from its start, as `run` is, until it has recorded the last delivery."""
    server, file = stack.enter_context(Postgresql()), _narrow(folder / "rows.csv", 10**6)

    def under(*command: str, stage: bool = False):
        def run() -> Run:
            bay = _bay(folder, stack, file, _NARROW, _table(server))
            bay.stage = server.new_database() if stage else None
            bay.configure()
            start, process = time.perf_counter(), bay.spawn(*command)
            wait_for(lambda: "delivered: 1,000,000 COMPLETED" in process.said(), 600)
            seconds = time.perf_counter() - start
            os.kill(process.pid, signal.SIGTERM)
            return Run(seconds, os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e6)

        return run

    with_postgresql = {"run on postgresql": under("run", stage=True), "worker": under("worker", stage=True)}
    return {"run": under("run"), "watch": under("run", "--watch"), **with_postgresql}


def mending(folder: Path, stack: ExitStack):
    file, bays = _narrow(folder / "rows.csv", 100_000, "%d.%m.%Y"), []

    def importing() -> Run:
        bays.append(_bay(folder, stack, file, _NARROW, None, limits={"max_errors": 10**6}))
        return timed(*LOADBAY, "-C", bays[-1].folder, "import", statuses=(3,))

    def change(*command: str):
        return lambda: timed(*LOADBAY, "-C", bays[-1].folder, *command, statuses=(0, 3))

    return {
        "import": importing,
        "mend": change("mend", "since", "date", "dd.MM.yyyy", "--feed", "test"),
        "undo": change("undo", "1"),
        "retry": change("retry", "--feed", "test"),
        "dismiss": change("dismiss", "--feed", "test", "--reason", "A benchmark"),
    }


if __name__ == "__main__":
    race(__doc__, thirty_columns, after_a_load, other_targets, watching, mending)
