"""Stores small stages of the current format in tests/stages/. Run it once at a release: python tests/formats.py"""

import gzip
import io
import json
import subprocess
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import invoices
import payments
from bay import Bay, interrupted_at
from compatibility.scenarios import SCENARIOS
from servers.postgresql import Postgresql, query
from servers.process import program

from loadbay.cli.printing import as_json
from loadbay.stage import tables

KEPT = Path(__file__).with_name("stages")
PASSWORD = "correct horse battery"


def declare_feeds(bay):
    fields = {"id": {}, "name": {"required": True}, "total": {"type": "decimal"}, "day": {"type": "date"}}
    bay.feed(fields, on_duplicate="repair")
    target = {"url": "sqlite:///target.db", "table": "people", "create": True}
    bay.feed(name="people", on_duplicate="replace", source={"url": "people/in"}, target=target)
    (bay.folder / "people/in").mkdir(parents=True)


def contents(project):
    rows = [project.history(row.id) for row in project.rows()]
    return json.loads(as_json({"files": project.files(), "rows": rows, "users": project.users()}))


def fill(bay):
    """Something of everything, and work that is left half done."""
    declare_feeds(bay)
    clerk, header = bay.project.acting_as("clerk"), "id,name,total,day"
    bay.take("1,Zoë,1.50,2026-01-31", "2,Bob,,", header=header)
    clerk.purge(older_than="0s")
    bay.take("3,Cy,,", "4,,,", "5,,,", '6,"Di', "1,Other,,", "7,Erased,,", header=header)
    clerk.fix("2:3", {"name": "Mended"})
    clerk.dismiss(["2:4"], reason="booked by hand")
    clerk.erase("test", "7")
    bay.take(header="nothing,fits")
    clerk.add_user("clerk", "operator", feeds=["test"], password=PASSWORD)
    with interrupted_at("send recorded"):
        bay.take("8,Hal,-0.25,2024-02-29", header=header)
    bay.drop("people.csv", "id,name\n1,Ann\n1,Anne\n2,\n", "people/in")
    with interrupted_at("file read"):
        clerk.import_files("people")


def declare_gated_feeds(bay):
    whole = {"url": "sqlite:///target.db", "create": True, "transaction": "file"}
    payments.declare(bay, four_eyes=True, target=whole | {"table": "t"})
    invoices.declare(
        bay, name="invoices", source={"url": "invoices/in"}, target=whole | {"table": "invoice", "lines_table": "l"}
    )
    target = {"url": "sqlite:///target.db", "table": "people", "create": True}
    bay.feed(name="people", on_duplicate="replace", source={"url": "people/in"}, target=target)
    for feed in ("invoices", "people"):
        (bay.folder / feed / "in").mkdir(parents=True)


def error_files(bay):
    return {path.name.split("_")[0]: path.read_text() for path in bay.folder.glob("**/error/*_error_*.csv")}


def fill_the_gate(bay):
    """Two files wait at the gate with their returned error files, and partners still have other error files."""
    declare_gated_feeds(bay)
    bay.drop("pay.csv", f"{payments.HEADER}\n1,Ann,1,\n2,,2,\n,Cy,3,\n4,Di,4,,x\n5,,5,\n")
    bay.drop("bills.csv", invoices.written("repeated", [("A", 3, 1, 2), ("B", 9, 4, 4), ("C", 7, 1)]), "invoices/in")
    bay.drop("people.csv", "id,name\n1,Ann\n2,\n", "people/in")
    bay.project.run()
    given = error_files(bay)
    mended = "id,name,total,currency,Row_Id,Error_Detail\n2,Bob,20,,{},\n3,Cy,3,,{},\n4,Di,4,,{},\n"
    ids = [line.split(",row ")[1].split(",")[0] for line in given["pay"].splitlines()[1:]]
    content = io.BytesIO(mended.format(*(f"row {id}" for id in ids)).encode())
    bay.project.acting_as("clerk").upload("test", "back.csv", content)
    lines = [line.replace("B,9,2,4", "B,9,2,5") for line in given["bills"].splitlines() if not line.startswith("C")]
    bay.drop("back.csv", "\n".join([*lines, ""]), "invoices/in")
    bay.project.run()
    return given


def dump(bay):
    if not bay.stage:
        bay.project.close()
        return (bay.folder / ".loadbay/stage.db").read_bytes()
    text = subprocess.check_output([program("pg_dump", "postgresql"), "--inserts", "--no-owner", bay.stage])
    return b"\n".join(line for line in text.splitlines() if not line.startswith((b"--", b"\\")))


def archive_project(directory, archive_path):
    """Archive a project without its stage and `loadbay.toml`. Modification times are kept, since etags contain them."""

    def remove_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(archive_path, "w:gz") as archive:
        for path in sorted(directory.iterdir()):
            if path.name not in (".loadbay", "loadbay.toml"):
                archive.add(path, path.name, filter=remove_owner)


def store_stage(server, output_directory, build_stage, *, with_project=False):
    """Run `build_stage` on both kinds of stage, and store them with the error files that it returns, if any."""
    output_directory.mkdir(parents=True)
    for kind, stage in {"sqlite": None, "postgresql": server.new_database()}.items():
        with tempfile.TemporaryDirectory() as directory, closing(Bay(Path(directory), stage)) as bay:
            for name, text in (build_stage(bay) or {}).items():
                (output_directory / f"{name}.csv").write_text(text)
            (output_directory / f"{kind}.json").write_text(json.dumps(contents(bay.project)) + "\n")
            (output_directory / f"{kind}.gz").write_bytes(gzip.compress(dump(bay), mtime=0))
            if with_project:
                archive_project(bay.folder, output_directory / f"{kind}-project.tar.gz")


def restore_stage(bay, name):
    """Replace the project's stage with the stored stage `name`, and return the `contents` that it had when stored."""
    kind = "postgresql" if bay.stage else "sqlite"
    stage_dump = gzip.decompress((KEPT / name / f"{kind}.gz").read_bytes())
    if bay.stage:
        query(bay.stage, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        query(bay.stage, stage_dump.decode())
    else:
        bay.drop("stage.db", stage_dump, ".loadbay")
    archive_path = KEPT / name / f"{kind}-project.tar.gz"
    if archive_path.exists():
        with tarfile.open(archive_path) as archive:
            archive.extractall(bay.folder, filter="data")
    return json.loads((KEPT / name / f"{kind}.json").read_text())


def select_stored_parts(actual, stored):
    """Reduce `actual` to the members that `stored` has, since a later release may add members."""
    if isinstance(stored, dict):
        return {name: select_stored_parts(actual[name], value) for name, value in stored.items()}
    if isinstance(stored, list):
        return [select_stored_parts(*pair) for pair in zip(actual, stored, strict=True)]
    return actual


def list_formats(suffix=""):
    """Return the released formats that have a stored stage whose name ends in `suffix`."""
    return [number for number in range(1, int(tables.FORMAT) + 1) if (KEPT / f"{number}{suffix}").is_dir()]


if __name__ == "__main__":
    with Postgresql() as postgresql:
        store_stage(postgresql, KEPT / tables.FORMAT, fill)
        store_stage(postgresql, KEPT / f"{tables.FORMAT}-gate", fill_the_gate)
        for scenario, build_scenario in SCENARIOS.items():
            store_stage(postgresql, KEPT / f"{tables.FORMAT}-{scenario}", build_scenario, with_project=True)
