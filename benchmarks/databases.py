"""The million-row job beside each other database's own bulk load: python -m benchmarks.databases [LINE ...]"""

import shutil
import sqlite3
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from servers.mariadb import Mariadb
from servers.process import program

from benchmarks import data
from benchmarks.contenders import make_project
from benchmarks.measuring import LOADBAY, Run, race, timed

_TABLE = (
    "CREATE TABLE customer "
    "(customer_name varchar(99) NOT NULL, dob date NOT NULL, customer_id varchar(20) PRIMARY KEY, is_vip integer)"
)
_DIGEST = "SELECT count(*), sum(is_vip), sum(length(customer_name)), max(dob) FROM customer"


def _loadbay(sample: data.Sample, url: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        make_project(Path(folder), "customer", url)
        shutil.copy(sample.raw, f"{folder}/in")
        timed("sync")
        return timed(*LOADBAY, "-C", folder, "run", statuses=(3,))


def sqlite(folder: Path, stack: ExitStack):
    sample, path, digests = data.customers(folder, 1_000_000), folder / "target.db", set()

    def load(call) -> Run:
        path.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as db:
            db.execute(_TABLE)
            run = call()
            digests.add(db.execute(_DIGEST).fetchone())
        assert len(digests) == 1
        return run

    return {
        "loadbay": partial(load, lambda: _loadbay(sample, f"sqlite:///{path}")),
        "floor": partial(
            load, lambda: timed(program("sqlite3", "sqlite3"), path, f".import --csv {sample.clean} customer")
        ),
    }


class _Durable(Mariadb):
    tuning = ()


def mysql(folder: Path, stack: ExitStack):
    sample, server, digests = data.customers(folder, 1_000_000), stack.enter_context(_Durable()), set()
    bulk = f"LOAD DATA LOCAL INFILE '{sample.clean}' INTO TABLE customer CHARACTER SET utf8mb4 FIELDS TERMINATED BY ','"

    def load(call) -> Run:
        with server.connect(name := server.new_database()) as db, db.cursor() as cursor:
            cursor.execute(f"{_TABLE} CHARACTER SET utf8mb4")
            run = call(name)
            cursor.execute(_DIGEST)
            digests.add(cursor.fetchone())
            cursor.execute(f"DROP DATABASE {name}")
        assert len(digests) == 1
        return run

    client = ["mariadb", "--no-defaults", "--local-infile", "-uroot", "-h127.0.0.1", f"-P{server.port}", "-e", bulk]
    return {
        "loadbay": partial(load, lambda name: _loadbay(sample, f"mysql://root@127.0.0.1:{server.port}/{name}")),
        "floor": partial(load, lambda name: timed(*client, name)),
    }


if __name__ == "__main__":
    race(__doc__, sqlite, mysql)
