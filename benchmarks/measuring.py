"""Times whole processes, and records figures with the machine that gave them."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

RESULTS = Path(__file__).with_name("results")
LOADBAY = [sys.executable, "-m", "loadbay"]
# An installed program has its bytecode, so no contender compiles its modules in each run.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

# A child starts with its parent's peak memory, so a small process stands between.
_TIMER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float  # of the client; no contender is charged for the database server


def timed(*command, stdin=None, statuses=(0,)) -> Run:
    with Path(stdin or os.devnull).open("rb") as data:
        timer = [sys.executable, "-Sc", _TIMER, *command]
        done = subprocess.run(timer, stdin=data, capture_output=True, text=True, env=ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    seconds, megabytes, status = done.stdout.split()[-3:]
    assert int(status) in statuses, done.stdout + done.stderr
    return Run(float(seconds), float(megabytes))


def timed_quietly(folder: Path, *arguments: str, statuses=(0,)) -> Run:
    """Times Loadbay in a project's folder, and throws its output away."""
    return timed("sh", "-c", 'cd "$0" && exec "$@" > /dev/null', folder, *LOADBAY, *arguments, statuses=statuses)


def summed_up(runs: list[Run]) -> dict:
    return {"seconds": [round(run.seconds, 2) for run in runs], "megabytes": round(max(run.megabytes for run in runs))}


def machine() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = named[1] if named else platform.machine()
    return f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}, Polars {version('polars')}"


def record(name: str, figures: dict) -> None:
    """Adds to those that are there, so that one line of a benchmark can be run again alone."""
    path = RESULTS / f"{name}.json"
    RESULTS.mkdir(exist_ok=True)
    earlier = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(earlier | {"machine": machine()} | figures, indent=1) + "\n")


def race(description: str, *lines) -> None:
    """Is a benchmark's `main`. A line takes a folder and an ExitStack, and gives each contender's function by name."""
    named = {line.__name__: line for line in lines}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("lines", nargs="*", metavar="LINE", help=f"of {', '.join(named)}; default: all")
    parser.add_argument("--rounds", type=int, default=3, help="how often each contender runs")
    options = parser.parse_args()
    for line in options.lines or named:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            ways, runs = named[line](Path(folder), stack), defaultdict(list)
            for _ in range(options.rounds):
                for name, way in ways.items():
                    runs[name].append(way())
        print(line, figures := {name: summed_up(own) for name, own in runs.items()}, flush=True)
        record("speed", {line: figures})
