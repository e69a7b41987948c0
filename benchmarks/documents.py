"""One million lines in 200,000 documents, into two PostgreSQL tables: python -m benchmarks.documents"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import polars as pl
from bay import EXAMPLES
from servers.postgresql import Postgresql, query

from benchmarks.measuring import LOADBAY, Run, record, summed_up, timed

_TABLES = """
CREATE TABLE head (invoice_no text PRIMARY KEY, invoice_date date, total numeric(12, 2));
CREATE TABLE line (invoice_no text REFERENCES head, position integer, article text, amount numeric(12, 2),
                   PRIMARY KEY (invoice_no, position))"""
_DIGEST = "SELECT count(*), sum(hashtext((h, l)::text)) FROM head h JOIN line l USING (invoice_no)"


def _write_files(folder: Path, documents: int) -> None:
    number = pl.int_range(documents).shuffle(1)
    heads = pl.select(InvoiceNo="S-" + number.cast(pl.String).str.zfill(8), Date=pl.date(2026, 1, 1 + number % 28))
    cents = (pl.int_range(pl.len()).hash(2) % 100_000).cast(pl.Decimal(12, 2))
    rows = heads.join(pl.select(Pos=pl.int_range(1, 6)), how="cross", maintain_order="left_right").with_columns(
        Article="P" + (pl.int_range(pl.len()).hash(3) % 5000).cast(pl.String),
        Amount=(cents / 100).cast(pl.Decimal(12, 2)),
    )
    rows = rows.with_columns(Total=pl.sum("Amount").over("InvoiceNo"))
    rows.write_csv(folder / "adjacent.csv")
    rows.sample(fraction=1, shuffle=True, seed=4).write_csv(folder / "scattered.csv")
    rows.filter(Pos=1).select("InvoiceNo", "Date", "Total").write_csv(folder / "head", include_header=False)
    rows.select("InvoiceNo", "Pos", "Article", "Amount").write_csv(folder / "line", include_header=False)


def _load(folder: Path, way: str, url: str) -> Run:
    if way == "floor":
        copies = (
            option for table in ("head", "line") for option in ("-c", rf"\copy {table} FROM '{folder / table}' CSV")
        )
        return timed("psql", "-Xq1", "-v", "ON_ERROR_STOP=1", *copies, url)
    with tempfile.TemporaryDirectory() as name:
        for made in ("feeds", "in"):
            Path(name, made).mkdir()
        feed = (EXAMPLES / "feeds/supplier_invoices.toml").read_text().partition("[target]")[0]
        feed = feed.replace('url = "suppliers/in"', 'url = "in"\nsettle = 0').replace('lookup = "articles"', "")
        Path(name, "feeds/a.toml").write_text(f'{feed}[target]\nurl = "{url}"\ntable = "head"\nlines_table = "line"\n')
        shutil.copy(folder / f"{way}.csv", Path(name, "in"))
        timed("sync")
        return timed(*LOADBAY, "-C", name, "run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, runs, digests = parser.parse_args().rounds, defaultdict(list), set()
    with Postgresql() as server, tempfile.TemporaryDirectory() as folder:
        _write_files(Path(folder), 200_000)
        for way in ["floor", "adjacent", "scattered"] * rounds:
            query(url := server.new_database(), _TABLES)
            query(url, "CHECKPOINT")
            runs[way].append(_load(Path(folder), way, url))
            digests.add(query(url, _DIGEST)[0])
            server.drop_database(url)
    assert len(digests) == 1, digests
    print(figures := {way: summed_up(own) for way, own in runs.items()})
    if rounds >= 3:
        record("speed", {"documents": figures})


if __name__ == "__main__":
    main()
