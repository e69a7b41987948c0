"""Imports of XML, JSON, pairs of files, e-invoices and statements: python -m benchmarks.formats [LINE ...]"""

import shutil
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import polars as pl
from bay import EXAMPLES, Bay

from benchmarks.contenders import PEERS
from benchmarks.measuring import LOADBAY, Run, race, timed

_FIELDS = {"id": {}, "customer": {}, "day": {"type": "date"}, "total": {"type": "decimal", "scale": 2}, "note": {}}


def _orders(count: int) -> pl.DataFrame:
    row = pl.int_range(count)
    total, note = (
        pl.format("{}.{}", row * 7919 % 10_000, row % 90 + 10),
        pl.format("Please deliver to gate {}", row % 97),
    )
    day = (pl.date(2026, 1, 1) + pl.duration(days=row % 300)).cast(pl.String)
    return pl.select(
        id=pl.format("O{}", row), customer=pl.format("C{}", row * 31 % 5000), day=day, total=total, note=note
    )


def _import(folder: Path, files: list[Path], rows: int, fields: dict, **settings) -> Run:
    with tempfile.TemporaryDirectory(dir=folder) as own, closing(Bay(Path(own))) as bay:
        bay.feed(fields, **{"on_duplicate": "replace", "target": None} | settings)
        for file in files:
            shutil.copy(file, bay.folder / "in")
        run = timed(*LOADBAY, "-C", bay.folder, "import")
        assert bay.project.status()[0].rows == {"READY": rows}
    return run


def xml(folder: Path, stack: ExitStack):
    """About 500 MB, of which a third is addresses that no field reads."""
    form = (
        '<Order><Id>{}</Id><Customer>{}</Customer><Day>{}</Day><Total currency="EUR">{}</Total><Note>{}</Note>'
        "<Address><Street>Example Street 12</Street><City>Example City</City></Address></Order>\n"
    )
    with (file := folder / "orders.xml").open("w") as out:
        out.write('<Orders xmlns="urn:orders">')
        for some in _orders(2_100_000).iter_slices(100_000):
            out.write(some.select(pl.format(form, *_FIELDS).str.join()).item())
        out.write("</Orders>")
    fields = {name: own | {"from": name.title()} for name, own in _FIELDS.items()} | {"c": {"from": "Total/@currency"}}
    return {
        "loadbay": partial(
            _import, folder, [file], 2_100_000, fields, format={"kind": "xml", "records": "Orders/Order"}
        ),
        "lxml": partial(timed, sys.executable, PEERS / "bare_lxml.py", file),
    }


def json(folder: Path, stack: ExitStack):
    (orders := _orders(10**6)).write_json(folder / "json")
    orders.write_ndjson(folder / "jsonl")
    return {
        kind: partial(_import, folder, [folder / kind], 10**6, _FIELDS, format={"kind": kind})
        for kind in ("json", "jsonl")
    }


def pairs(folder: Path, stack: ExitStack):
    """1 million lines in 200,000 documents."""
    (heads := _orders(200_000)).write_csv(folder / "heads_1.csv")
    (lines := heads.select("id").join(pl.select(pos=pl.int_range(5), amount=9.5), how="cross")).write_csv(
        folder / "lines_1.csv"
    )
    heads.join(lines, on="id", maintain_order="right").write_csv(folder / "one.csv")
    own = {"key": ["pos"], "fields": {"pos": {"type": "integer"}, "amount": {"type": "decimal"}}}
    two = {"lines": own | {"pattern": "lines_*"}, "source": {"pattern": "heads_*"}}
    return {
        "two": partial(_import, folder, [folder / "heads_1.csv", folder / "lines_1.csv"], 200_000, _FIELDS, **two),
        "one": partial(_import, folder, [folder / "one.csv"], 200_000, _FIELDS, lines=own),
    }


def einvoices(folder: Path, stack: ExitStack, count: int = 200):
    """Each file costs the same, so 200 stand for any number. The CSV files have the same fields, rules and checks."""
    sample, rules = EXAMPLES / "einvoices/in/E-1.xml", {"extends": "loadbay:en16931", "key": None}
    with closing(Bay(folder / "draft")) as bay:
        bay.feed({}, target=None, **rules)
        feed, (row,) = bay.project.services.catalog.rules("test").feed, bay.project.check("test", sample).rows
    head = {name: text for name, text in row.original.items() if not name.startswith("lines.")}
    table = pl.DataFrame([head | line.cells for line in row.lines]).write_csv()
    for number in range(count):
        for kind, text in (("xml", sample.read_text()), ("csv", table)):
            (folder / f"{number}.{kind}").write_text(text.replace("E-1", f"E-{number}"))
    as_csv = feed.model_dump(include={"key", "fields", "checks", "lines"}, by_alias=True, exclude_unset=True)
    for own in (*as_csv["fields"].values(), as_csv["lines"], *as_csv["lines"]["fields"].values()):
        own.pop("from", None)
    return {
        "xml": partial(_import, folder, list(folder.glob("*.xml")), count, {}, **rules),
        "csv": partial(_import, folder, list(folder.glob("*.csv")), count, **as_csv),
    }


_ENTRY = """<Ntry>
  <Amt Ccy="EUR">1.00</Amt> <CdtDbtInd>CRDT</CdtDbtInd> <Sts>BOOK</Sts>
  <BookgDt><Dt>2026-01-02</Dt></BookgDt> <ValDt><Dt>2026-01-02</Dt></ValDt> <AcctSvcrRef>R{0}</AcctSvcrRef>
  <NtryDtls><TxDtls>
    <Refs><EndToEndId>E{0}</EndToEndId></Refs> <RltdPties><Dbtr><Nm>Customer {0}</Nm></Dbtr></RltdPties>
    <RmtInf><Ustrd>Invoice {0}</Ustrd></RmtInf>
  </TxDtls></NtryDtls>
</Ntry>
"""
_BALANCE = '<Bal><Tp><CdOrPrtry><Cd>{}</Cd></CdOrPrtry></Tp><Amt Ccy="EUR">{}.00</Amt><CdtDbtInd>CRDT</CdtDbtInd></Bal>'


def _write_statement(path: Path, entry_count: int) -> None:
    account = "<Acct><Id><IBAN>DE02120300000000202051</IBAN></Id></Acct>"
    balances = _BALANCE.format("OPBD", 0) + _BALANCE.format("CLBD", entry_count)
    entries = "".join(map(_ENTRY.format, range(entry_count)))
    path.write_text(
        '<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.02"><BkToCstmrStmt>'
        f"<GrpHdr><MsgId>M1</MsgId></GrpHdr><Stmt><Id>S1</Id>{account}{balances}{entries}</Stmt>"
        "</BkToCstmrStmt></Document>"
    )


def camt(folder: Path, stack: ExitStack):
    """One statement, whose entries read its account and balances through `../`."""
    settings = {"extends": "loadbay:camt053", "key": None, "on_duplicate": "repair"}
    contenders = {}
    for entry_count in (3_000, 30_000):
        path = folder / f"{entry_count}.xml"
        _write_statement(path, entry_count)
        contenders[str(entry_count)] = partial(_import, folder, [path], entry_count, {}, **settings)
    return contenders


if __name__ == "__main__":
    race(__doc__, xml, json, pairs, einvoices, camt)
