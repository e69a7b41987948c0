"""Kills concurrent runs at random, and then counts what the target holds: python -m benchmarks.soak"""

import argparse
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from bay import Bay
from servers.endpoint import Endpoint
from servers.postgresql import Postgresql, query

from benchmarks.measuring import record
from loadbay import Project, UsageError
from loadbay.core.tuning import tuning

_TARGETS = {"documents": {"lines_table": "items"}, "payments": {"transaction": "file"}}
_TARGETS |= {"articles": {"on_delete": "delete"}}
_FEEDS = {
    "invoices": {},
    "customers": {"on_duplicate": "replace"},
    "events": {"key": None},
    "documents": {"lines": {"fields": {"item": {}}}},
    "payments": {"gate": {"min_rows": 10}},
    "api": {},
    "articles": {"on_duplicate": "replace", "snapshot": {}},
}
_WAITING = 2  # files in an inbox, so that a kill seldom meets an idle process


def _mend(project: Project) -> None:
    project.fix_all("name", "mended", cause="name is empty")
    for row in project.rows(feed="payments", status="ERROR"):
        with suppress(UsageError):  # another process was quicker
            if row.original["name"] == "refused":
                project.dismiss([row.id], reason="refused")
    for file in project.files_at_gate():
        with suppress(UsageError):
            project.approve(file.id, reason="small")


def _work(folder: Path, seed: int) -> None:
    tuning.max_rows_per_batch = 300  # more steps to be killed between
    project, chance = Project(folder), random.Random(seed)
    while True:
        step = chance.choice([project.run, project.run, project.import_files, project.deliver, None])
        if step:
            assert not (troubles := step(chance.choice(list(_FEEDS))).troubles), troubles
        else:
            _mend(project)


class Partner:
    """Sends one feed's files, and knows what the target must end with."""

    def __init__(self, bay: Bay, feed: str, target: str, api: Endpoint, chance: random.Random) -> None:
        self._bay, self._feed, self._target, self._api, self._chance = bay, feed, target, api, chance
        self.files, self.rows, self.expected = [], 0, {}
        # Only an upsert gets a unique key, so in the other tables a double write shows.
        key, check = "PRIMARY KEY" if "on_duplicate" in _FEEDS[feed] else "", "CHECK (name <> 'refused')"
        query(
            target, f"CREATE TABLE {feed} (id text {key}, name text {check}, written_in bigint DEFAULT txid_current())"
        )
        source = {"url": f"{feed}/in", "move_after": "delivery" if feed == "customers" else "staging"}
        own = {"url": api.url, "connections": 4} if feed == "api" else {"url": target, "table": feed}
        bay.feed(name=feed, source=source, target=own | _TARGETS.get(feed, {}), **_FEEDS[feed])

    def _line(self) -> str:
        self.rows += 1
        id, name, luck = str(self.rows), f"name {self.rows}", self._chance.random()
        if self._feed == "customers":
            id = str(self._chance.randrange(20_000))
        elif self._feed == "invoices" and luck > 0.99 and self.expected:
            return f"{next(self._chance.choice([iter, reversed])(self.expected))},duplicate"
        elif 0.5 < luck < 0.501:
            return f"{id},refused"
        self.expected[id] = name if luck > 0.01 else "mended"
        return f"{id},{name if luck > 0.01 else ''}"

    def _snapshot(self) -> list[str]:
        """All articles, of which a few are new, changed or gone. Those with a fault are mended or overtaken."""
        for id in map(str, self._chance.sample(range(700), 20 if self.expected else 600)):
            if not self.expected.pop(id, None) or self._chance.random() < 0.8:
                self.expected[id] = "mended" if self._chance.random() < 0.01 else f"name {len(self.files)}"
        self.rows += len(self.expected)
        return [f"{id},{name.replace('mended', '')}" for id, name in self.expected.items()]

    def top_up(self) -> None:
        if len(list(self._bay.folder.glob(f"{self._feed}/in/*"))) < _WAITING:
            self.files.append(f"{len(self.files):06}.csv")
            sizes = [5, 40] if self._feed == "api" else [5, 300, 1500]
            header, count = "id,name", self._chance.choice(sizes)
            lines = self._snapshot() if self._feed == "articles" else [self._line() for _ in range(count)]
            if self._feed == "documents":
                header, lines = "id,name,item", [f"{line},{item}" for line in lines for item in "ab"]
            self._bay.drop(self.files[-1], "\n".join([header, *lines, ""]), f"{self._feed}/in")

    def _found(self) -> Counter:
        if self._feed == "api":
            return Counter((row["id"], row["name"]) for row in self._api.rows())
        return Counter(query(self._target, f"SELECT id, name FROM {self._feed}"))

    def audit(self) -> Counter:
        found, wanted = self._found(), Counter(self.expected.items())
        if self._feed == "documents":
            found += Counter(query(self._target, "SELECT * FROM items"))
            wanted += Counter((id, item) for id in self.expected for item in "ab")
        if self._feed == "payments":  # one transaction has written each file
            assert query(self._target, "SELECT count(DISTINCT written_in) FROM payments")[0][0] <= len(self.files)
        staged = self._bay.project.files(feed=self._feed)
        moved = [path.name for path in self._bay.folder.glob(f"{self._feed}/*/*") if "_error_" not in path.name]
        assert sorted(moved) == self.files == [file.name for file in staged]
        assert sum(file.records - file.deletes for file in staged) == self.rows and not self._bay.listing(
            f"{self._feed}/in"
        )
        lost, doubled = (wanted - found).total(), (found - wanted).total()
        return Counter(files=len(self.files), rows=self.rows, lost=lost, doubled=doubled)


def soak(bay: Bay, target: str, api: Endpoint, kills: int, chance: random.Random) -> dict:
    children, seeds = multiprocessing.get_context("forkserver"), count(chance.randrange(10**9))
    children.set_forkserver_preload(["loadbay.project", "loadbay.targets.postgresql", "bay", "benchmarks.measuring"])
    query(target, "CREATE TABLE items (id text, item text)")
    partners = [Partner(bay, feed, target, api, chance) for feed in _FEEDS]

    def start() -> multiprocessing.Process:
        (child := children.Process(target=_work, args=[bay.folder, next(seeds)], daemon=True)).start()
        return child

    for partner in partners:
        partner.top_up()
    running = [start() for _ in range(3)]
    for done in range(1, kills + 1):
        for partner in partners:
            partner.top_up()
        time.sleep(chance.uniform(0, 0.5))
        (victim := running.pop(chance.randrange(len(running)))).kill()
        victim.join()
        assert victim.exitcode == -9, "a run failed by itself"
        running += [start()] if kills - done >= 3 else []
        assert done % 250 or bay.project.verify() == []
    for _ in range(3):  # a refused payment is found only once its file has passed the gate
        assert not bay.project.run().troubles
        _mend(bay.project)
    assert not bay.project.run().troubles and bay.project.verify() == []
    totals = Counter(kills=kills)
    for partner in partners:
        totals.update(partner.audit())
    return dict(totals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="on each stage; other numbers are not recorded")
    parser.add_argument("--stage", choices=["sqlite", "postgresql"], action="append", help="default: both")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with (
        Postgresql() as server,
        Endpoint(lambda request: (422, "no") if request.body["name"] == "refused" else None) as api,
    ):
        for kind in options.stage or ["sqlite", "postgresql"]:
            stage = server.new_database() if kind == "postgresql" else None
            with tempfile.TemporaryDirectory() as folder, closing(Bay(Path(folder), stage)) as bay:
                api.applied.clear()
                figures = soak(bay, server.new_database(), api, options.kills, random.Random(options.seed))
            print(kind, figures, flush=True)
            if options.kills == 1000:
                record("soak", {kind: figures})
            assert figures["lost"] == figures["doubled"] == 0


if __name__ == "__main__":
    main()
