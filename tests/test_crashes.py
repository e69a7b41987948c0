"""The process is killed, or its disk fills, after each durable step. The next run must end as if nothing happened."""

import multiprocessing
import os
import re
import resource
import signal
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import payments
import pytest
from bay import Bay
from servers.endpoint import Endpoint
from support import IS_THOROUGH

import loadbay
from loadbay import LoadbayError, Project, job
from loadbay.core.tuning import tuning

pytestmark = pytest.mark.usefixtures("small_batches")

SOURCE = "".join(path.read_text() for path in Path(loadbay.__file__).parent.rglob("*.py"))
ELSEWHERE = {"mail refused", "mail moved", "stage copied", "old stage closed"}  # test_imap.py and test_copying.py
STEPS = sorted(set(re.findall(r'durable\("(.*?)"\)', SOURCE)) - ELSEWHERE)
OVER_HTTP = ["attempt recorded", "send given up"]
OF_PAYMENTS = [step for step in STEPS if step.startswith(("whole file", "reply", "file approved"))]
ON_POSTGRESQL = ["keys reserved", "send written"]

# Forked from a process that has imported everything and run nothing, a child starts at once.
children = multiprocessing.get_context("forkserver")
children.set_forkserver_preload(["loadbay.project", "loadbay.core.postgres", "loadbay.targets.http", "pytest"])


def run(project):
    return project.run()


def fix(project):
    project.fix(next(project.rows(key="2")).id, {"name": "Bob"})


def reimport(project):
    if project.file("b.csv").status == "FAILED":
        project.reimport("b.csv")
    return project.run()


def purge(project):
    project.purge(older_than="0s")


def withdraw(project):
    project.withdraw("a.csv", reason="wrong")


def into_a_table(bay, stack, policy="reject"):
    """Yields each call that may be cut short, and returns what the target holds. A double write would show there."""
    bay.sql("CREATE TABLE t (id text, name text CHECK (name <> 'refused'))")
    target = {"url": "sqlite:///target.db", "table": "t", "mode": "insert"}
    bay.feed(source={"pattern": "*.csv", "marker": "{name}.done"}, target=target, on_duplicate=policy)
    files = {
        "a.csv": "id,name\n1,Ann\n2,\n3,Cy\n4,refused\n1,Anne\n5,Eve\n6,Flo\n",
        "b.csv": "id,nom\n7,Gil\n",
        "c.csv": "id,name\n8,Hal\n",
    }
    for name, text in files.items():
        bay.drop(name, text)
        bay.drop(f"{name}.done", "")
    yield run
    yield fix
    yield run
    bay.edit("error/b.csv", "nom", "name")
    yield reimport
    yield withdraw
    yield purge
    return bay.sql()


def under_replace(bay, stack):
    return (yield from into_a_table(bay, stack, "replace"))


def of_documents(bay, stack):
    bay.sql("CREATE TABLE l (id text, item text CHECK (item <> 'refused'))")
    bay.feed(
        lines={"fields": {"item": {}}},
        target={"url": "sqlite:///target.db", "table": "t", "lines_table": "l", "create": True},
    )
    bay.drop("a.csv", "id,name,item\n1,Ann,a\n2,,a\n3,Cy,a\n1,Ann,b\n2,,b\n3,Cy,refused\n4,Di,a\n1,Ann,c\n")
    yield run
    yield fix
    yield run
    return bay.sql(), bay.sql("SELECT * FROM l ORDER BY 1, 2")


def approve(project):
    if project.file(1).needs_approval or project.approvals():
        project.approve(1, reason="seen")


def of_payments(bay, stack):
    bay.sql("CREATE TABLE t (id text, name text CHECK (name <> 'refused'), total text, currency text)")
    target = {"url": "sqlite:///target.db", "table": "t", "transaction": "file"}
    payments.declare(bay, source={"reply": "../out"}, gate={"approve": True}, target=target)
    bay.drop("a.csv", f"{payments.HEADER}\n1,Ann,1,\n2,refused,2,\n3,Cy,3,\n")
    yield from (run, approve, run, fix, approve, run)
    return bay.sql(), bay.project.totals(), [path.read_text() for path in (bay.folder / "out").iterdir()]


def of_snapshots(bay, stack):
    api = stack.enter_context(Endpoint())
    bay.feed(on_duplicate="replace", snapshot={}, target={"url": api.url, "delete_url": api.url + "/{id}"})
    for name, lines in {"a": "1,Ann 2,Bob 3,Cy 4,Di", "b": "1,Ann 2, 3,Cyd", "c": "1,Ann 4,Di 5,Eve"}.items():
        bay.drop(f"{name}.csv", "\n".join(["id,name", *lines.split(), ""]))
        yield run
    return api.rows()


def of_pairs(bay, stack):
    target = {"url": "sqlite:///target.db", "table": "t", "lines_table": "l", "create": True}
    source = {"pattern": "h*.csv", "marker": "{name}.done"}
    bay.feed(lines={"pattern": "l*.csv", "fields": {"item": {}}}, source=source, target=target)
    for name, text in {"h1.csv": "id,name\n1,Ann\n2,\n3,Cy\n", "l1.csv": "id,item\n3,a\n1,b\n2,c\n1,d\n"}.items():
        bay.drop(name, text)
        bay.drop(f"{name}.done", "")
    yield run
    return bay.sql(), bay.sql("SELECT * FROM l ORDER BY 1, 2")


def without_savepoints(bay, stack):
    """A trigger ends the whole transaction, so the send is cancelled and halved."""
    bay.sql("CREATE TABLE t (id text, name text)")
    bay.sql("CREATE TRIGGER no BEFORE INSERT ON t WHEN new.name = 'bad' BEGIN SELECT RAISE(ROLLBACK, 'no'); END")
    bay.feed()
    bay.drop("a.csv", "id,name\n1,Ann\n2,bad\n3,Cy\n")
    yield run
    return bay.sql()


def with_a_returned_file(bay, stack):
    bay.feed({"id": {}, "name": {"required": True, "max_length": 3}})
    bay.drop("a.csv", "id,name\n1,\n2,\n3,\n4,Di\n")
    yield run
    (errors,) = bay.folder.glob("error/a_error_*")
    text = errors.read_text().replace("1,,", "1,Ann,").replace("2,,", "2,Bobby,")
    bay.drop("back.csv", text + "5,Eve,row 1:9 v0 abcdef,\n")
    yield run
    return bay.sql(), [(line.row, line.new) for line in bay.project.changes() if line.column]


def many_at_once(bay, stack):
    api = stack.enter_context(Endpoint(lambda request: (422, "no") if request.body["id"] == "2" else None))
    bay.feed(target={"url": api.url, "connections": 3})
    bay.drop("a.csv", "id,name\n1,Ann\n2,Bob\n3,Cy\n4,Di\n5,Ed\n")
    yield run
    return sorted(row["id"] for row in api.rows())


def over_http(bay, stack):
    api = stack.enter_context(Endpoint(lambda request: (500, "") if request.body["id"] == "2" else None))
    bay.feed(target={"url": api.url, "max_attempts": 2})
    bay.drop("a.csv", "id,name\n1,Ann\n2,Bob\n3,Cy\n")
    yield run
    return api.rows()


def outcome(bay):
    """Stage and folders, less ids, ports and times."""
    assert bay.project.verify() == []
    places = {
        (
            re.sub(r"\d{14}", "", f"{folder}/{path.name}"),
            re.sub(rb"file \d+|row \d+(:\d+) v\d \w+", rb"\1", path.read_bytes()),
        )
        for folder in ("in", "success", "error")
        for path in (bay.folder / folder).glob("*")
    }
    assert len(places) == sum(len(bay.listing(folder)) for folder in ("in", "success", "error"))
    rows = [
        (row.file, row.line, row.status, row.entity, row.edits, re.sub(r"\d+ attempts|:\d+", "", row.error_detail))
        for row in bay.project.rows()
    ]
    files = [(file.name, file.status, file.rows, file.moved_to) for file in bay.project.files()]
    return files, rows, places, bay.project.status()


def play(story, bay, before_call):
    """The outcome after each call, and last the target's rows."""
    outcomes = []
    try:
        while True:
            call = next(story)
            before_call(len(outcomes), call)
            call(bay.project)
            outcomes.append(outcome(bay))
    except StopIteration as end:
        return [*outcomes, end.value]


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """From here on no file can grow."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def suffer(mishap, folder, call, steps):
    """In the child: lets `steps` durable steps pass."""
    passed = []
    job.crash_points.append(lambda step: passed.append(step) or (len(passed) == steps and mishap()))
    with tuning.override(max_rows_per_batch=2), suppress(LoadbayError):
        report = call(Project(folder))
        assert not report or report.exit_status != 1


@pytest.fixture(scope="session")
def baselines():
    """For each story that has been played undisturbed: the steps that each call passed, and the outcomes."""
    return {}


@pytest.fixture
def disturbed(tmp_path, stack, baselines):
    def bay_on(stage):
        return stack.enter_context(closing(Bay(tmp_path / str(len(list(tmp_path.iterdir()))), stage)))

    def check(story, new_stage, step, mishap, exit_code, also_last=IS_THOROUGH):
        """At the first time that the story passes this step, and in the profile `thorough` also at the last."""
        if story not in baselines:
            passed, bay = [], bay_on(None)
            with mock.patch.object(job, "crash_points", [lambda name: passed[-1].append(name)]):
                baselines[story] = passed, play(story(bay, stack), bay, lambda *_: passed.append([]))
        passed, expected = baselines[story]
        times = [(at, n) for at, names in enumerate(passed) for n, name in enumerate(names, 1) if name == step]
        has_last = also_last and story is not many_at_once  # whose answers come in groups of any size
        for when, steps in {times[0], times[-1 if has_last else 0]}:
            bay = bay_on(new_stage())

            def cut_short(at, call, bay=bay, when=when, steps=steps):
                if at == when:
                    child = children.Process(target=suffer, args=[mishap, bay.folder, call, steps])
                    child.start()
                    child.join()
                    assert (child.exitcode, bay.project.verify()) == (exit_code, [])

            assert play(story(bay, stack), bay, cut_short) == expected

    return check


def on_each_stage(steps):
    cases = [(stage, step) for stage in ("sqlite", "postgresql") for step in steps]
    usual = [pytest.param(*case, marks=[pytest.mark.both_stages] * (case[1] in ON_POSTGRESQL)) for case in cases]
    return pytest.mark.parametrize(("new_stage", "step"), usual, indirect=["new_stage"])


@on_each_stage(STEPS)
def test_a_kill_after_any_step_changes_nothing(disturbed, new_stage, step):
    stories = dict.fromkeys(OVER_HTTP, over_http) | dict.fromkeys(OF_PAYMENTS, of_payments)
    stories |= dict.fromkeys(["deletes staged", "unchanged rows completed"], of_snapshots)
    story = (stories | {"send cancelled": without_savepoints, "heads claimed": of_pairs}).get(step, into_a_table)
    disturbed(story, new_stage, step, kill, -signal.SIGKILL)


@on_each_stage(["file read", "batch released", "send written"])
def test_a_kill_under_replace_changes_nothing(disturbed, new_stage, step):
    disturbed(under_replace, new_stage, step, kill, -signal.SIGKILL)


@on_each_stage(["change recorded", "error file written"])
def test_a_kill_while_a_returned_file_is_applied_changes_nothing(disturbed, new_stage, step):
    disturbed(with_a_returned_file, new_stage, step, kill, -signal.SIGKILL, also_last=True)


@pytest.mark.parametrize("step", ["marker claimed", "file claimed", "batch staged", "file moved", "marker moved"])
def test_a_kill_never_parts_two_files(disturbed, step):
    disturbed(of_pairs, lambda: None, step, kill, -signal.SIGKILL, also_last=True)


@pytest.mark.parametrize("story", [of_documents, of_payments, many_at_once, of_snapshots])
@pytest.mark.parametrize("step", ["batch staged", "send recorded", "send written", "answer recorded"])
def test_a_kill_tears_no_document_and_doubles_no_request(disturbed, story, step):
    disturbed(story, lambda: None, step, kill, -signal.SIGKILL)


@pytest.mark.parametrize("step", ["file claimed", "batch staged", "move planned", "send recorded", "send written"])
def test_a_full_disk_loses_nothing(disturbed, step):
    disturbed(into_a_table, lambda: None, step, fill_disk, 0)
