"""Imports alone, each beside the same rows in their plainest form: python -m benchmarks.imports [LINE ...]"""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import polars as pl
from servers.postgresql import Postgresql, query

from benchmarks import data
from benchmarks.contenders import make_project
from benchmarks.measuring import LOADBAY, Run, race, timed
from loadbay import Project

_ROWS = 1_000_000
_WIDTHS = {"CustID": 10, "FullName": 30, "BirthDate": 10, "Balance": 10}


def _imported(file: Path, table: str, errors: int, *edits: tuple[str, str]) -> Run:
    with tempfile.TemporaryDirectory() as name:
        make_project(folder := Path(name), table, "sqlite:///target.db")
        feed = folder / f"feeds/{table}s.toml"
        for old, new in edits:
            feed.write_text(feed.read_text().replace(old, new))
        shutil.copy(file, folder / "in")
        timed("sync")
        run = timed(*LOADBAY, "-C", folder, "import", statuses=(3 * bool(errors),))
        with Project(folder) as project:
            assert project.file(1).rows.get("ERROR", 0) == errors and set(project.file(1).rows) <= {"READY", "ERROR"}
    return run


def formats(folder: Path, stack: ExitStack):
    sample = data.customers(folder, _ROWS)
    plain, invalid = sample.raw, _ROWS - sample.valid_rows
    cells = pl.read_csv(plain, infer_schema=False).fill_null("")
    fixed, jsonl = folder / "Customer_fixed.csv", folder / "Customer_jsonl.csv"
    padded = pl.concat_str(pl.col(name).str.pad_end(width) for name, width in _WIDTHS.items())
    cells.select(padded).write_csv(fixed, include_header=False, quote_style="never")
    cells.with_columns(pl.col("Balance").cast(pl.Float64)).write_ndjson(jsonl)
    ends = {name: sum(list(_WIDTHS.values())[: at + 1]) for at, name in enumerate(_WIDTHS)}
    places = [(f'from = "{n}"', f'from = "{n}"\nat = [{end - _WIDTHS[n] + 1}, {end}]') for n, end in ends.items()]
    return {
        "csv": lambda: _imported(plain, "customer", invalid),
        "fixed": lambda: _imported(
            fixed, "customer", invalid, ("[target]", '[format]\nkind = "fixed"\n[target]'), *places
        ),
        "jsonl": lambda: _imported(jsonl, "customer", invalid, ("[target]", '[format]\nkind = "jsonl"\n[target]')),
    }


def lookups(folder: Path, stack: ExitStack):
    sample, url = data.invoices(folder, range(_ROWS)), stack.enter_context(Postgresql()).new_database()
    file, invalid = sample.raw, _ROWS - sample.valid_rows
    query(url, f"CREATE TABLE customer AS SELECT 'C' || n AS id FROM generate_series(0, {_ROWS - 1}) n")
    query(url, "VACUUM ANALYZE customer")
    lookup = f'[lookups.customers]\nurl = "{url}"\nquery = "select id from customer"\n[target]'
    edits = ("[target]", lookup), ('from = "CustomerId"', 'from = "CustomerId"\nlookup = "customers"')
    return {
        "without": lambda: _imported(file, "invoice", invalid),
        "with": lambda: _imported(file, "invoice", invalid, *edits),
    }


def errors(folder: Path, stack: ExitStack):
    valid = data.customers(folder, 500_000, invalid_among=2**62).raw
    invalid = data.customers(folder, 500_000, "invalid").raw
    return {
        "valid": lambda: _imported(valid, "customer", 0),
        "invalid": lambda: _imported(invalid, "customer", 500_000),
    }


if __name__ == "__main__":
    race(__doc__, formats, lookups, errors)
