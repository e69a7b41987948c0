"""The whole audited job beside its peers: python -m benchmarks.speed [LINE ...]"""

import argparse
import tempfile
from collections import defaultdict
from contextlib import closing
from functools import cache
from pathlib import Path
from statistics import median

from servers.openssh import Openssh
from servers.postgresql import Postgresql, query
from support import toml

from benchmarks import data
from benchmarks.contenders import (
    Dlt,
    Duckdb,
    Expected,
    Floor,
    Loadbay,
    LoadbayOnPostgresql,
    Pandas,
    Script,
    SkippingScript,
    make_project,
)
from benchmarks.measuring import LOADBAY, record, summed_up, timed


class Lines:
    """Each public method is one round of one line, and yields its runs by name."""

    def __init__(self, server: Postgresql, folder: Path, rows: int) -> None:
        self._server, self._folder, self._rows = server, folder, rows
        self._customers = cache(lambda rows, kind="plain": data.customers(folder, rows, kind))
        self._expected = cache(self._digest_of)
        self._history = cache(self._with_history)
        self.facts = {}

    def _digest_of(self, table, *samples):
        with closing(Expected(self._server, table)) as expected:
            for sample in samples:
                expected.load(sample)
            return expected.digest()

    def _race(self, kind, *samples):
        """The run of the last sample."""
        with closing(kind(self._server)) as contender:
            runs = [contender.load(sample) for sample in samples]
            assert contender.digest() == self._expected("customer", samples[-1]), f"{kind.__name__} got it wrong"
            if kind is Loadbay and samples == (self._customers(self._rows),):
                self.facts |= {"stage bytes": contender.stage_size(), "file bytes": samples[0].raw.stat().st_size}
        return runs[-1]

    def empty(self):
        kinds = {"loadbay": Loadbay, "floor": Floor, "script": Script, "dlt": Dlt, "pandas": Pandas, "duckdb": Duckdb}
        for name, kind in (kinds | {"stage on postgresql": LoadbayOnPostgresql}).items():
            yield name, self._race(kind, self._customers(self._rows))
        for shape in ("quoted", "ragged"):
            yield shape, self._race(Loadbay, self._customers(self._rows, shape))

    def again(self):
        for name, kind in {"loadbay": Loadbay, "script": Script, "skipping script": SkippingScript}.items():
            yield name, self._race(kind, self._customers(self._rows), self._customers(self._rows, "changed"))

    def _with_history(self):
        """The new keys lie scattered among the old ones, which is the hardest case for an index."""
        files = [data.invoices(self._folder, range(first, 11 * self._rows, 11)) for first in range(11)]
        earlier = Loadbay(self._server, "invoice")
        for file in files[:-1]:
            earlier.load(file)
        return earlier, files

    def invoices(self):
        earlier, files = self._history()
        for name, kind in {"loadbay": Loadbay, "script": Script}.items():
            with closing(kind(self._server, "invoice", earlier)) as contender:
                yield name, contender.load(files[-1])
                assert contender.digest() == self._expected("invoice", *files), f"{name} got it wrong"

    def large(self):
        for name, kind in {"loadbay": Loadbay, "floor": Floor}.items():
            yield f"{name} small", self._race(kind, self._customers(self._rows))
            yield name, self._race(kind, self._customers(10 * self._rows))

    def invalid(self):
        yield "small", self._race(Loadbay, self._customers(self._rows // 10, "invalid"))
        yield "loadbay", self._race(Loadbay, self._customers(self._rows, "invalid"))

    def files(self):
        """Into one stage, a quarter at a time."""
        count = self._rows // 4000
        with Openssh() as sshd:
            for way in ("folder", "sftp"):
                with closing(Loadbay(self._server)) as bay:
                    source = sshd.source(bay.folder / "in") if way == "sftp" else {"url": "in"}
                    settings = "\n".join(f"{name} = {toml(value)}" for name, value in source.items())
                    make_project(bay.folder, "customer", bay.url, source=settings)
                    for turn in range(4):
                        data.small_files(bay.folder / "in", range(turn * count, (turn + 1) * count))
                        logins = sshd.logins()
                        yield f"{way} {turn + 1}", timed(*LOADBAY, "-C", bay.folder, "run")
                    assert bay.digest()[0] == 40 * count == 10 * len(list(bay.folder.glob("success/*")))
            self.facts["sftp connections"] = sshd.logins() - logins

    def close(self):
        if self._history.cache_info().currsize:
            self._history()[0].close()


def main() -> None:
    names = ["empty", "again", "invoices", "large", "invalid", "files"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", metavar="LINE", help=f"of {', '.join(names)}; default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1_000_000, help="other sizes are printed and not recorded")
    options = parser.parse_args()
    if unknown := set(options.lines) - set(names):
        parser.error(f"there is no line {min(unknown)}")
    with (
        Postgresql() as server,
        tempfile.TemporaryDirectory() as folder,
        closing(Lines(server, Path(folder), options.rows)) as lines,
    ):
        for line in options.lines or names:
            runs = defaultdict(list)
            for _ in range(options.rounds):
                for name, run in getattr(lines, line)():
                    runs[name].append(run)
            figures = {name: summed_up(own) for name, own in runs.items()}
            for name, own in figures.items():
                print(
                    f"{line:9} {name:20} {median(own['seconds']):7.2f} s {own['megabytes']:5} MB  {own['seconds']}",
                    flush=True,
                )
            if options.rows == 1_000_000 and options.rounds >= 3:
                postgresql = query(server.url(), "SHOW server_version")[0][0].split()[0]
                record("speed", {"postgresql": postgresql, line: figures} | lines.facts)
        print(lines.facts)


if __name__ == "__main__":
    main()
