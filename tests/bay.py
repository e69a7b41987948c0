"""A project in a temporary folder, used as its owner would."""

import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from support import toml

import loadbay
from loadbay import Project, cli, job

TABLE = {"url": "sqlite:///target.db", "table": "t", "create": True}
EXAMPLES = Path(loadbay.__file__).parent / "demo"


class Interrupted(BaseException):
    pass


@contextmanager
def at_step(name, action):
    """Calls `action` once, after the first durable step of that name."""
    pending = [action]

    def point(step):
        if step == name and pending:
            pending.pop()()

    with mock.patch.object(job, "crash_points", [point]):
        yield
    assert not pending, f"never reached: {name}"


@contextmanager
def interrupted_at(name):
    def interrupt():
        raise Interrupted

    with at_step(name, interrupt):
        try:
            yield
        except Interrupted:
            return


class Bay:
    def __init__(self, folder, stage=None):
        self.folder, self.stage, self.processes = folder, stage, []
        (folder / "feeds").mkdir(parents=True)
        (folder / "in").mkdir()
        self.configure()

    def configure(self, **settings):
        self._write("loadbay.toml", ({"stage": self.stage} if self.stage else {}) | settings)
        if hasattr(self, "project"):
            self.project.close()
        self.project = Project(self.folder)

    def _write(self, path, settings):
        (self.folder / path).write_text("".join(f"{name} = {toml(value)}\n" for name, value in settings.items()))

    def feed(self, fields="id name", *, name="test", key="id", source=(), target=TABLE, **settings):
        if isinstance(fields, str):
            fields = {field: {"required": True} for field in fields.split()}
        settings |= {"source": {"url": "in", "settle": 0, **dict(source)}, "fields": fields}
        self._write(
            f"feeds/{name}.toml", settings | ({"key": key} if key else {}) | ({"target": target} if target else {})
        )

    def examples(self, *names):
        """The reference feeds, and their files."""
        for name in names:
            text = (EXAMPLES / f"feeds/{name}.toml").read_text()
            (self.folder / f"feeds/{name}.toml").write_text(text.replace("[source]", "[source]\nsettle = 0"))
        for inbox in ("box", "drop"):
            shutil.copytree(EXAMPLES / inbox, self.folder / inbox)
        with closing(sqlite3.connect(self.folder / "erp.db")) as erp:
            erp.executescript((EXAMPLES / "erp.sql").read_text())

    def edit(self, path, old, new):
        text = (self.folder / path).read_text()
        assert old in text
        (self.folder / path).write_text(text.replace(old, new))

    def drop(self, name, content, folder="in"):
        partial = self.folder / folder / ".partial"
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        return partial.rename(partial.with_name(name))

    def take(self, *lines, header="id,name", deliver=True):
        """Drops one more file, and runs."""
        self.drop(f"f{len(self.project.files()) + 1}.csv", "\n".join([header, *lines, ""]))
        return self.project.run() if deliver else self.project.import_files()

    def listing(self, folder):
        """With TIME for the time in a name."""
        return sorted(re.sub(r"\d{14}", "TIME", path.name) for path in (self.folder / folder).glob("*"))

    def statuses(self, **filters):
        return {row.id: row.status for row in self.project.rows(**filters)}

    def row(self, id):
        return self.project.history(id).row

    def sql(self, statement="SELECT * FROM t ORDER BY 1", database="target.db"):
        with closing(sqlite3.connect(self.folder / database)) as db, db:
            return db.execute(statement).fetchall()

    def cli(self, *arguments, stdin=""):
        out, err = io.StringIO(), io.StringIO()
        argv = ["loadbay", "-C", str(self.folder), *map(str, arguments)]
        with mock.patch.multiple(sys, argv=argv, stdin=io.StringIO(stdin)), redirect_stdout(out), redirect_stderr(err):
            try:
                cli.main()
            except SystemExit as end:
                status = end.code
        out, err = out.getvalue(), err.getvalue()
        assert "Traceback" not in err, err
        return SimpleNamespace(status=status, out=out, err=err, json=lambda: list(map(json.loads, out.splitlines())))

    def spawn(self, *arguments, **options):
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("w") as out:
            command = [sys.executable, "-m", "loadbay", "-C", self.folder, *map(str, arguments)]
            process = subprocess.Popen(command, stdout=out, stderr=out, env=os.environ, **options)
        process.said = log.read_text
        self.processes.append(process)
        return process

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self.project.close()
