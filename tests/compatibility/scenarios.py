"""The scenarios that `formats.py` stores with their project directory: feed files, sources and target database."""

from bay import interrupted_at
from standard_files import OWNER, build_camt, build_cii, build_entry, build_parties, build_ubl

PAYMENT_HEADER = "id,name,total"
LONG_TEXT = "Invoices " + " ".join(f"RE-2026-{number:04}" for number in range(15))


def declare_feed(harness, name, fields, *, source=(), target=(), **settings):
    """Declare a feed that reads `name`/in and writes the table `name`."""
    (harness.folder / name / "in").mkdir(parents=True, exist_ok=True)
    source = {"url": f"{name}/in", **dict(source)}
    target = {"url": "sqlite:///target.db", "table": name, "create": True, **dict(target)}
    harness.feed(fields, name=name, source=source, target=target, **settings)


def drop_csv(harness, feed, file_name, *lines):
    harness.drop(file_name, "\n".join([*lines, ""]), f"{feed}/in")


def build_approved(harness):
    """File 1 is approved and delivered, file 2 is approved and not yet delivered, and file 3 waits for approval."""
    fields = {"id": {}, "name": {"required": True}, "total": {"type": "decimal", "scale": 2}}
    declare_feed(harness, "payments", fields, amount="total", gate={"approve": True})
    clerk = harness.project.acting_as("clerk")
    approver = harness.project.acting_as("boss")
    drop_csv(harness, "payments", "first.csv", PAYMENT_HEADER, "1,Ann,10", "2,,20")
    clerk.run()
    approver.approve(1, reason="checked")
    clerk.run()
    lines = ["3,Cy,30", "4,,40", "1,Other,50", "6,Fay,60", "7,,70", "8,Hal,80"]
    drop_csv(harness, "payments", "second.csv", PAYMENT_HEADER, *lines)
    drop_csv(harness, "payments", "third.csv", PAYMENT_HEADER, "9,Ida,90")
    clerk.import_files()
    clerk.dismiss(["2:5"], reason="paid by hand")
    clerk.fix("2:6", {"name": "Gus"})
    approver.approve(2, reason="checked")


def build_snapshots(harness):
    """Each feed has a delivered snapshot, and a second one whose rows and deletes are not yet delivered."""
    options = {"on_duplicate": "replace", "target": {"on_delete": "delete"}}
    within = {"within": ["supplier"]}
    declare_feed(harness, "articles", "supplier id name", key=["supplier", "id"], snapshot=within, **options)
    declare_feed(harness, "rates", {"rate": {"type": "decimal"}, "name": {}}, key="rate", snapshot={}, **options)
    drop_csv(harness, "articles", "a1.csv", "supplier,id,name", "A,1,Bolt", "A,2,Nut", "A,3,Pin", "B,1,Saw", "B,2,Axe")
    drop_csv(harness, "rates", "r1.csv", "rate,name", "1.50,low", "7.0,reduced", "19.00,full", "25,high")
    harness.project.run()
    drop_csv(harness, "articles", "a2.csv", "supplier,id,name", "A,1,Long bolt", "A,3,Pin")
    drop_csv(harness, "rates", "r2.csv", "rate,name", "1.50,low", "7.0,reduced", "19.00,standard")
    harness.project.import_files()


def _build_mixed_entries(day):
    """Return a plain entry, two equal ones, one with a text and a creditor reference, and a returned direct debit."""
    structured = (
        f"<TxDtls>{build_parties(Dbtr='Elm OHG')}<RmtInf><Ustrd>Thank you</Ustrd>"
        "<Strd><CdtrRefInf><Ref>RF18539007547034</Ref></CdtrRefInf></Strd></RmtInf></TxDtls>"
    )
    returned = (
        f"<TxDtls>{build_parties(Dbtr='Fir Ltd', Cdtr=OWNER)}<RmtInf><Ustrd>Fee March</Ustrd></RmtInf>"
        "<RtrInf><Rsn><Cd>AM04</Cd></Rsn><AddtlInf>Funds lacking</AddtlInf></RtrInf></TxDtls>"
    )
    return [
        build_entry("10.00", day, reference=f"{day}-1", text="Rent"),
        *[build_entry("-2.50", day, party="City Transit", text="Ticket")] * 2,
        build_entry("20.00", day, reference=f"{day}-2", details=structured),
        build_entry("-40.00", day, reference=f"{day}-3", details=returned),
    ]


# By their state in the stored stage. The keys of `purged_long` are over 200 bytes, so only their hashes remain.
STATEMENTS = {
    "purged": build_camt("S-1", *_build_mixed_entries("2026-03-02")),
    "purged_long": build_camt("S-2", build_entry("77.70", "2026-03-03", text=LONG_TEXT)),
    "delivered": build_camt("S-3", *_build_mixed_entries("2026-03-04")),
    "delivered_long": build_camt("S-4", build_entry("88.80", "2026-03-05", text=LONG_TEXT)),
    "ready": build_camt("S-5", *_build_mixed_entries("2026-03-06")),
}


def _stage_by_state(harness, feeds, contents):
    """Import the files in `contents` into each of `feeds`, and bring each to the state that starts its name."""
    for state in ("purged", "delivered", "ready"):
        for feed in feeds:
            for name in contents:
                if name.startswith(state):
                    harness.drop(f"{name}.xml", contents[name], f"{feed}/in")
        harness.project.import_files()
        if state != "ready":
            harness.project.deliver()
        if state == "purged":
            harness.project.purge(older_than="0s")


def build_statements(harness):
    """`bank` is the plain standard. `custom` overrides the path of `text`, which is part of the key."""
    declare_feed(harness, "bank", {}, key=None, extends="loadbay:camt053")
    fields = {"text": {"from": ["NtryDtls/TxDtls/RmtInf/Strd/CdtrRefInf/Ref", "''"]}}
    declare_feed(harness, "custom", fields, key=None, extends="loadbay:camt053")
    _stage_by_state(harness, ["bank", "custom"], STATEMENTS)


INVOICES = {
    "purged": build_ubl("R-1", base_quantity="100", quantity="2000"),
    "delivered": build_cii("R-2", base_quantity="100", quantity="2000"),
    "delivered_plain": build_ubl("R-3"),
    "ready": build_cii("R-4"),
    "ready_faulty": build_ubl("R-5", line_amount="10.00"),
}


def build_invoices(harness):
    declare_feed(harness, "bills", {}, key=None, extends="loadbay:en16931", target={"lines_table": "bill_lines"})
    _stage_by_state(harness, ["bills"], INVOICES)


def build_pairs(harness):
    """Two-file documents: one pair is delivered, one is staged and not yet moved, and one lacks its second file."""
    lines = {"pattern": "lines_*.csv", "fields": {"pos": {"type": "integer"}, "amount": {"type": "decimal"}}}
    declare_feed(
        harness,
        "orders",
        {"id": {}, "total": {"type": "decimal"}},
        source={"pattern": "heads_*.csv"},
        target={"lines_table": "order_lines"},
        lines=lines,
        checks=[{"name": "adds_up", "expect": "sum(amount) = total"}],
    )
    drop_csv(harness, "orders", "heads_1.csv", "id,total", "A,3", "B,9")
    drop_csv(harness, "orders", "lines_1.csv", "id,pos,amount", "A,1,1", "A,2,2", "B,1,4", "B,2,4")
    harness.project.run()
    drop_csv(harness, "orders", "heads_2.csv", "id,total", "C,5")
    drop_csv(harness, "orders", "lines_2.csv", "id,pos,amount", "C,1,5")
    with interrupted_at("file staged"):
        harness.project.import_files()
    drop_csv(harness, "orders", "heads_3.csv", "id,total", "D,7")


def build_problems(harness):
    """Rows that the target refused or a look-up lacks, and a FAILED file that is not yet moved."""
    harness.sql("CREATE TABLE sales (id TEXT, customer TEXT, total INTEGER CONSTRAINT secret_limit CHECK (total < 99))")
    harness.drop("secret_customers.csv", "id\nC1\n", "lookups")
    declare_feed(
        harness,
        "sales",
        {"id": {}, "customer": {"lookup": "secret_customers"}, "total": {"type": "integer"}},
        target={"create": False},
        lookups={"secret_customers": {"file": "lookups/secret_customers.csv"}},
    )
    drop_csv(harness, "sales", "sales.csv", "id,customer,total", "1,C1,10", "2,C1,200", "3,C2,30", "4,C1,x", "1,C1,11")
    harness.project.run()
    drop_csv(harness, "sales", "broken.csv", "nothing,fits", "1,2")
    with interrupted_at("file read"):
        harness.project.import_files()


SCENARIOS = {
    "approved": build_approved,
    "snapshots": build_snapshots,
    "statements": build_statements,
    "invoices": build_invoices,
    "pairs": build_pairs,
    "problems": build_problems,
}
