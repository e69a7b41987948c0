"""Each command, page, format, source and target at a usual size and at ten times that: python -m benchmarks.sweep

It finds work that grows faster than its input, or that is far slower than its neighbours.
"""

import argparse
import random
import shutil
import tempfile
import time
from contextlib import ExitStack, closing
from email import policy
from email.message import EmailMessage
from pathlib import Path

import boto3
import httpx2
from bay import TABLE, Bay
from servers.dovecot import Dovecot
from servers.mariadb import Mariadb
from servers.openssh import Openssh
from servers.postgresql import Postgresql, query
from servers.process import free_port, listens, wait_for
from servers.stores import KEY, SECRET, Minio
from servers.vsftpd import Vsftpd
from writers import KINDS, as_csv, placed

from benchmarks.measuring import ENVIRONMENT, record, timed_quietly
from benchmarks.snapshots import taking_api

_ROWS, _FILES = 20_000, 30
_FIELDS = {
    "order": {"pattern": r"ORD-\d+"},
    "buyer": {"required": True, "max_length": 30},
    "zip": {"pattern": r"\d{5}"},
    "due": {"type": "date", "format": "dd/MM/yyyy"},
    "pieces": {"type": "integer", "min": 1},
    "amount": {"type": "decimal", "scale": 2},
    "currency": {"required": True},
}
_BUYERS = ["Müller & Söhne", "O'Neil Ltd", "Société Nouvelle", "Acme, Inc.", "Þór ehf."]


def _orders(count: int, first: int = 0, faulty: float = 0) -> list[list[str]]:
    """A faulty row's zip code has lost its leading zero."""
    draw = random.Random(first)
    rows = [
        [
            f"ORD-{number}",
            f"{draw.choice(_BUYERS)} {draw.randrange(999)}",
            str(draw.randrange(1000, 9999)).zfill(4 if draw.random() < faulty else 5),
            f"{draw.randint(1, 28):02}/{draw.randint(1, 12):02}/2026",
            str(draw.randint(1, 500)),
            f"{draw.randrange(10**7) / 100:.2f}",
            draw.choice(["EUR", "CHF"]),
        ]
        for number in draw.sample(range(first, first + count), count)
    ]
    return [list(_FIELDS), *rows]


def _bay(stack: ExitStack, fields: dict = _FIELDS, **settings) -> Bay:
    bay = stack.enter_context(closing(Bay(Path(stack.enter_context(tempfile.TemporaryDirectory())))))
    bay.feed(fields, key="order", amount="amount", currency="currency", **settings)
    return bay


def _seconds(bay: Bay, command: str, statuses: tuple[int, ...] = (0, 3)) -> float:
    return timed_quietly(bay.folder, *command.split(), statuses=statuses).seconds


def commands(stack: ExitStack, scale: int):
    """One row in ten is open. The commands run in this order, on one stage."""
    bay, count = _bay(stack, source={"reply": "replies"}), scale * _ROWS
    (bay.folder / "samples/test").mkdir(parents=True)
    for path in ("in/a.csv", "samples/test/a.csv", "a.csv"):
        (bay.folder / path).write_bytes(as_csv(_orders(count, faulty=0.1)))
    (bay.folder / "known.csv").write_bytes(as_csv(_orders(count, count)))

    def each(*commands: str):
        return ((command, _seconds(bay, command)) for command in commands)

    yield from each("init --name drafted --from a.csv", "check test a.csv", "test test --update", "test test")
    (bay.folder / "feeds/drafted.toml").unlink()
    yield from each("import", "deliver", "status", "files", "rows", "rows --format csv", "rows --format jsonl")
    yield from each("rows --status ERROR", "rows --status ERROR --format csv", "rows --key ORD-77", "totals", "quality")
    yield from each("verify", "verify --target", "replay test", "rules test", "ddl test", "history 1:77")
    row = next(bay.project.rows(status="ERROR")).id
    for command in ("note ROW Asked", "fix ROW zip=12345"):
        yield command, _seconds(bay, command.replace("ROW", row))
    yield from each("mend zip pad 5 --feed test --dry-run", "mend zip pad 5 --feed test", "changes --format csv")
    yield from each("undo 2", "retry --feed test", "dismiss --feed test --reason Old", "undo 4")
    bay.project.mend("zip", "pad", "5", feed="test")
    yield "deliver, of mended rows", _seconds(bay, "deliver")
    shutil.copy(bay.folder / "a.csv", bay.folder / "in/again.csv")
    bay.edit("in/again.csv", "EUR", "USD")
    yield "run, of duplicates", _seconds(bay, "run")
    yield from each("withdraw 2 --reason Twice", "adopt test known.csv", "erase test --key ORD-77 --reason Asked")
    yield from each("rename test orders", "purge --older-than 0s", "copy-stage sqlite:///copy.db")


def pages(stack: ExitStack, scale: int):
    """The pages and downloads, with one row in ten open and as many mended."""
    bay, port = _bay(stack, source={"reply": "replies"}), free_port()
    for number in range(2):
        bay.drop(f"{number}.csv", as_csv(_orders(scale * _ROWS // 2, number * scale * _ROWS, faulty=0.2)))
    bay.project.run()
    bay.project.mend("zip", "pad", "5", file=1)
    bay.project.run()
    row, tokens = next(bay.project.rows(status="ERROR")).id, {}
    for role in ("admin", "partner"):
        bay.project.add_user(role, role, feeds=["test"] if role == "partner" else None)
        tokens[role] = {"Authorization": f"Bearer {bay.project.create_token(role)}"}
    bay.spawn("serve", "--port", port)
    wait_for(lambda: listens(port))
    client = stack.enter_context(httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False))
    shared = ["/", "/files/2", f"/rows/{row}", "/feeds/test", "/quality", "/api/files/2/errors"]
    team = ["/files", "/rows?feed=test", "/find?key=D-77", "/approvals", "/totals", "/changes", "/metrics"]
    team += ["/parts/fixes?feed=test", "/parts/values/zip?feed=test", "/api/rows?limit=1000", "/api/balances"]
    team += ["/api/totals.csv", "/api/changes.csv", *(f"/api/feeds/test/sheet?format={f}" for f in ("csv", "xlsx"))]
    for role, paths in {"admin": shared + team, "partner": [*shared, "/api/files/2/reply"]}.items():
        for path in paths:
            start = time.perf_counter()
            client.get(path, headers=tokens[role], follow_redirects=True).raise_for_status()
            yield f"{role} {path.replace(row, 'ROW')}", time.perf_counter() - start
    sheet = client.get("/api/feeds/test/sheet?format=csv", headers=tokens["admin"]).text.replace(",EUR,", ",USD,")
    errors = client.get("/api/files/2/errors", headers=tokens["admin"]).text.replace(",CHF,", ",GBP,")
    for name, path, text in (("a sheet", "sheet", sheet), ("an error file", "files", errors)):
        start, file = time.perf_counter(), {"file": ("1_error.csv", text.encode())}
        client.post(f"/api/feeds/test/{path}", headers=tokens["admin"], files=file).raise_for_status()
        yield f"upload of {name}", time.perf_counter() - start


def formats(stack: ExitStack, scale: int):
    ENVIRONMENT["PYTHONPATH"] = str(Path(__file__).parents[1] / "tests")  # for the reader that is a function
    for name, kind in KINDS.items():
        rows = _orders(scale * (_ROWS // 4 if name in ("xls", "xlsx", "member") else _ROWS))
        bay = _bay(stack, placed(name, _FIELDS, rows[0]), format=kind.format, target=None)
        bay.drop("orders.dat", kind.write(rows))
        yield name, _seconds(bay, "import", (0,))


def _mail(content: bytes) -> bytes:
    mail = EmailMessage(policy.SMTP)
    mail["Authentication-Results"], mail["From"] = "mx.example; dmarc=pass header.from=a.example", "ann@a.example"
    mail.add_attachment(content, "text", "csv", filename="orders.csv")
    return mail.as_bytes()


def sources(stack: ExitStack, scale: int):
    """Files of 100 rows, into SQLite."""
    files = {f"{number}.csv": as_csv(_orders(100, 100 * number)) for number in range(scale * _FILES)}
    servers = {"sftp": stack.enter_context(Openssh()), "ftps": stack.enter_context(Vsftpd())}
    settings = {}
    for name in ("folder", *servers):
        (inbox := Path(stack.enter_context(tempfile.TemporaryDirectory())) / "in").mkdir()
        for file, content in files.items():
            (inbox / file).write_bytes(content)
        settings[name] = servers[name].source(inbox) if name in servers else {"url": str(inbox)}
    box, url = stack.enter_context(Dovecot()).new_mailbox(), stack.enter_context(Minio()).url
    login = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    bucket = boto3.resource("s3", "us-east-1", endpoint_url=url, **login).create_bucket(Bucket="partner")
    with box.client() as client:
        for file, content in files.items():
            client.append("INBOX", None, None, _mail(content))
            bucket.put_object(Key=f"in/{file}", Body=content)
    settings["mailbox"] = box.settings | {"senders": ["*@a.example"], "trusted_server": "mx.example"}
    settings["s3"] = {"url": "s3://partner/in", "endpoint_url": url, "region": "us-east-1"}
    settings["s3"] |= {"access_key_id": KEY, "secret_access_key": SECRET}
    for name, source in settings.items():
        bay = _bay(stack, source=source)
        yield name, _seconds(bay, "run", (0,))
        assert bay.sql("SELECT count(*) FROM t") == [(100 * len(files),)]


def targets(stack: ExitStack, scale: int):
    """Only the delivery. An API that takes single rows gets a fortieth of them."""
    postgresql, mariadb, api = stack.enter_context(Postgresql()), stack.enter_context(Mariadb()), taking_api(stack)
    query(url := postgresql.new_database(), "CREATE PROCEDURE take(rows jsonb) LANGUAGE sql AS 'SELECT rows'")
    kinds = {
        "sqlite": TABLE,
        "postgresql": TABLE | {"url": postgresql.new_database()},
        "procedure": {"url": url, "procedure": "take"},
        "mariadb": TABLE | {"url": f"mysql://root@127.0.0.1:{mariadb.port}/{mariadb.new_database()}"},
        "function": {"call": "taking:take"},
        "api in batches": {"url": api, "batch_size": 100},
        "api": {"url": api},
    }
    for name, target in kinds.items():
        bay = _bay(stack, target=target)
        (bay.folder / "taking.py").write_text("def take(batch):\n    assert batch.rows\n")
        bay.drop("a.csv", as_csv(_orders(scale * (_ROWS // 40 if name == "api" else _ROWS))))
        bay.project.import_files()
        yield name, _seconds(bay, "deliver", (0,))


def main() -> None:
    groups = {group.__name__: group for group in (commands, pages, formats, sources, targets)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(groups)}; default: all")
    for group in parser.parse_args().groups or groups:
        seconds = {}
        for scale in (1, 10):
            with ExitStack() as stack:
                for name, took in groups[group](stack, scale):
                    seconds.setdefault(name, []).append(round(took, 2))
        for name, (usual, large) in seconds.items():
            print(f"{group:9} {name:45} {usual:6.2f} s {large:6.2f} s", flush=True)
        record("sweep", {group: seconds})


if __name__ == "__main__":
    main()
