"""500 feeds on folders under `run --watch`, while nothing comes: python -m benchmarks.idle"""

import os
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from bay import TABLE, Bay
from servers.postgresql import Postgresql, query
from servers.process import wait_for

from benchmarks.measuring import record

_FEEDS, _SECONDS = 500, 120


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _connections(bay: Bay, files: list[str]) -> int:
    if not bay.stage:
        return sum(name.endswith("stage.db-wal") for name in files)
    own = "datname = current_database() AND application_name = 'loadbay'"
    return query(bay.stage, f"SELECT count(*) FROM pg_stat_activity WHERE {own}")[0][0]


def _delivered_after(bay: Bay, feed: int) -> float:
    start = time.perf_counter()
    bay.drop("b.csv", "id,name\n2,Bob\n", f"{feed}/in")
    wait_for(lambda: len(bay.sql(database=f"{feed}/target.db")) == 2)
    return time.perf_counter() - start


def measure(bay: Bay) -> dict:
    """Each feed has had a file. `poll` and `settle` have their defaults."""
    for feed in range(_FEEDS):
        bay.feed(
            name=f"feed{feed}", source={"url": f"{feed}/in"}, target=TABLE | {"url": f"sqlite:///{feed}/target.db"}
        )
        bay.edit(f"feeds/feed{feed}.toml", ', "settle" = 0', "")
        bay.drop("a.csv", "id,name\n1,Ann\n", f"{feed}/in")
    pid, peaks = bay.spawn("run", "--watch").pid, []

    def sample() -> None:
        files = []
        for path in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):  # it has been closed meanwhile
                files.append(str(path.readlink()))
        peaks.append((_connections(bay, files), len(files)))
        time.sleep(1)

    while bay.processes[0].said().count("delivered") < _FEEDS:
        sample()
    time.sleep(10)
    before, start = _cpu_seconds(pid), time.perf_counter()
    while time.perf_counter() - start < _SECONDS:
        sample()
    cores = (_cpu_seconds(pid) - before) / (time.perf_counter() - start)
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return {
        "cores": round(cores, 3),
        "connections": max(connections for connections, _ in peaks),
        "files": max(files for _, files in peaks),
        "megabytes": round(int(peak) * 1024 / 1e6),
        "seconds": round(max(_delivered_after(bay, feed) for feed in range(0, _FEEDS, 100)), 1),
    }


if __name__ == "__main__":
    with Postgresql() as server:
        for kind, stage in {"sqlite": None, "postgresql": server.new_database()}.items():
            with tempfile.TemporaryDirectory() as folder, closing(Bay(Path(folder), stage)) as bay:
                print(kind, figures := measure(bay), flush=True)
            record("idle", {kind: figures})
