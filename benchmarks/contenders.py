"""Loadbay and its peers. Each gets a database of its own, and loads one file after another into it."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from bay import EXAMPLES
from servers.postgresql import Postgresql, query

from benchmarks.data import Sample
from benchmarks.measuring import LOADBAY, Run, timed

PEERS = Path(__file__).with_name("peers")
_COLUMNS = {
    "customer": "customer_name text NOT NULL, dob date NOT NULL, customer_id text {key}, is_vip integer",
    "invoice": "invoice_id text {key}, customer_id text, invoice_date date, street text, zip text, country text, "
    "total numeric(12, 2)",
}


def make_project(folder: Path, table: str, target: str, stage: str | None = None, source: str = 'url = "in"') -> None:
    """A reference feed, with its own rules and another source and target."""
    feed = (EXAMPLES / f"feeds/{table}s.toml").read_text().partition("[target]")[0]
    feed = re.sub(r"(?m)^url = .*", f"{source}\nsettle = 0", feed).replace('"*.csv"', '"invoices_*.csv"')
    for made in ("feeds", "in"):
        (folder / made).mkdir(parents=True, exist_ok=True)
    (folder / f"feeds/{table}s.toml").write_text(
        f'{feed}[target]\nurl = "{target}"\ntable = "{table}"\ncreate = true\n'
    )
    (folder / "loadbay.toml").write_text(f'stage = "{stage}"\n' if stage else "")


class Contender:
    def __init__(self, server: Postgresql, table: str = "customer", like: "Contender | None" = None) -> None:
        """With `like`, it starts as a copy of that one."""
        self._server, self.table, self._databases, self._has_rows = server, table, [], bool(like)
        self.folder = Path(tempfile.mkdtemp(prefix="loadbay-bench-"))
        self.url = self._database(like and like.url)
        if like:
            shutil.copytree(like.folder, self.folder, dirs_exist_ok=True)
        else:
            self._create()

    def _database(self, template: str | None = None) -> str:
        self._databases.append(self._server.new_database(template))
        return self._databases[-1]

    def _create(self) -> None:
        query(self.url, f"CREATE TABLE {self.table} ({_COLUMNS[self.table].format(key='PRIMARY KEY')})")

    def _psql(self, file: Path, *options: str | Path) -> Run:
        return timed("psql", "-Xq", "-v", "ON_ERROR_STOP=1", *options, self.url, stdin=file)

    def _load(self, sample: Sample) -> Run:
        raise NotImplementedError

    def settle(self, tables: list[str]) -> None:
        """So that no measurement pays for what an earlier load left undone in the target, or unwritten."""
        for table in tables:
            query(self.url, f"VACUUM ANALYZE {table}")
        query(self.url, "CHECKPOINT")
        timed("sync")

    def load(self, sample: Sample) -> Run:
        self.settle([self.table] if self._has_rows else [])
        self._has_rows = True
        return self._load(sample)

    def digest(self) -> tuple[int, int]:
        """The number of rows, and the sum of their hashes."""
        names = re.findall(r"(?:^|, )([a-z_]+) ", _COLUMNS[self.table])
        return query(
            self.url, f"SELECT count(*), coalesce(sum(hashtext(({', '.join(names)})::text)), 0) FROM {self.table}"
        )[0]

    def close(self) -> None:
        shutil.rmtree(self.folder)
        for url in self._databases:
            self._server.drop_database(url)


class Floor(Contender):
    def _load(self, sample: Sample) -> Run:
        return self._psql(sample.clean, "-c", rf"\copy {self.table} FROM pstdin CSV")


class Expected(Floor):
    """Only for its digest."""

    def _create(self) -> None:
        query(self.url, f"CREATE UNLOGGED TABLE {self.table} ({_COLUMNS[self.table].format(key='')})")


class Script(Contender):
    skips_unchanged = False

    def _load(self, sample: Sample) -> Run:
        return self._psql(
            sample.raw, "-v", f"skip_unchanged={self.skips_unchanged}", "-f", PEERS / f"{self.table}s.sql"
        )


class SkippingScript(Script):
    skips_unchanged = True


class Dlt(Contender):
    def _create(self) -> None:
        """It makes its own table, which has no index."""

    def _load(self, sample: Sample) -> Run:
        return timed(sys.executable, PEERS / "with_dlt.py", sample.raw, self.url, self.folder)


class Pandas(Contender):
    def _load(self, sample: Sample) -> Run:
        return timed(sys.executable, PEERS / "with_pandas.py", sample.raw, self.url)


class Duckdb(Contender):
    def _load(self, sample: Sample) -> Run:
        return timed(sys.executable, PEERS / "with_duckdb.py", sample.raw, self.url)


class Loadbay(Contender):
    stage: str | None = None

    def load(self, sample: Sample) -> Run:
        make_project(self.folder, self.table, self.url, self.stage)
        shutil.copy(sample.raw, self.folder / "in")
        return super().load(sample)

    def _load(self, sample: Sample) -> Run:
        run = timed(*LOADBAY, "-C", self.folder, "run", statuses=(3,))
        assert (self.folder / "error" / sample.raw.name).exists()
        assert list(self.folder.glob(f"error/{sample.raw.stem}_error_*.csv"))
        return run

    def stage_size(self) -> int:
        return sum(path.stat().st_size for path in (self.folder / ".loadbay").rglob("*") if path.is_file())


class LoadbayOnPostgresql(Loadbay):
    def _create(self) -> None:
        super()._create()
        self.stage = self._database()
