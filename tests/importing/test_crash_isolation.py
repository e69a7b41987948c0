"""A file that kills its reader is FAILED, and a signal from outside never fails a healthy file."""

import os
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest
from bay import interrupted_at
from support import thorough

from loadbay.importing import probe

# A file's content is its id, or the name of a failure. Each call appends its process id to calls.txt.
READER = """
import ctypes, os, resource, time
from pathlib import Path

def read(stream):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    directory = Path(__file__).parent
    content = stream.read().decode()
    with (directory / "calls.txt").open("a") as calls:
        print(os.getpid(), file=calls)
    while content == "hang" or (directory / "block").exists():
        time.sleep(0.01)
    if content == "segfault":
        ctypes.string_at(0)
    if content == "abort":
        os.abort()
    if content == "exit":
        os._exit(0)
    if content == "allocate":
        memory = b"x" * 400_000_000
        time.sleep(60)
    if content == "raise":
        raise ValueError
    yield {"id": content}
"""


@pytest.fixture
def harness(bay):
    module_name = f"reader_{time.monotonic_ns()}"  # since an imported module is cached
    (bay.folder / f"{module_name}.py").write_text(READER)
    bay.declare_feed = lambda **limits: bay.feed("id", format={"call": f"{module_name}:read"}, limits=limits)
    bay.declare_feed()
    return bay


def drop_files(harness, *contents):
    for index, content in enumerate(contents):
        harness.drop(f"{index}.bin", content)


def abandon_claimed_files(harness):
    """Leave the stage as a process does that dies with claimed files."""
    with interrupted_at("file claimed"):
        harness.project.run()


def get_reader_pids(harness):
    with suppress(FileNotFoundError):
        return list(map(int, (harness.folder / "calls.txt").read_text().split()))
    return []


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_call(harness, call_count):
    wait_until(lambda: len(get_reader_pids(harness)) >= call_count)
    return get_reader_pids(harness)[call_count - 1]


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_crashing_file_fails_alone_in_group(harness):
    drop_files(harness, "1", "segfault", "2", "3")
    assert harness.spawn("run").wait() == -signal.SIGSEGV
    report = harness.project.run()
    assert [file.status for file in report.files] == ["SUCCESS", "FAILED", "SUCCESS", "SUCCESS"]
    assert "SIGSEGV" in report.files[1].reason
    assert report.exit_status == 3
    assert harness.sql() == [("1",), ("2",), ("3",)]
    assert harness.listing("in") == []


@pytest.mark.parametrize(
    ("content", "limits", "expected_reason"),
    [
        ("allocate", {"max_memory": "300MB"}, "`limits.max_memory`"),
        ("hang", {"read_timeout": 1}, "`limits.read_timeout`"),
        thorough("abort", {}, "SIGABRT"),
        thorough("exit", {}, "exit status 0"),
    ],
)
def test_child_failure_fails_file(harness, content, limits, expected_reason):
    harness.declare_feed(**limits)
    drop_files(harness, content)
    abandon_claimed_files(harness)
    harness.drop("next.bin", "1")
    assert expected_reason in harness.project.run().files[0].reason
    assert harness.sql() == [("1",)]


@pytest.mark.thorough
def test_crash_in_check_of_scattered_documents_fails_file(bay):
    (bay.folder / "crashing_check.py").write_text("import os\n\ndef check(_):\n    os.abort()\n")
    checks = [{"name": "crashing", "call": "crashing_check:check"}]
    bay.feed("id", lines={"fields": {"item": {}}}, checks=checks, target=None)
    bay.drop("a.csv", "id,item\n1,a\n2,a\n1,b\n")
    abandon_claimed_files(bay)
    assert "SIGABRT" in bay.project.run().files[0].reason


@pytest.mark.sampled
@pytest.mark.parametrize("dry_run", [True, False])
def test_crashing_upload_fails(harness, dry_run):
    report = harness.project.upload("test", "a.bin", b"segfault", dry_run=dry_run)
    assert "SIGSEGV" in report.files[0].reason


@pytest.mark.thorough
def test_reimport_of_crashing_file_is_isolated(harness):
    drop_files(harness, "segfault")
    abandon_claimed_files(harness)
    harness.project.run()
    assert "SIGSEGV" in harness.project.reimport(1).files[0].reason
    harness.edit("error/0.bin", "segfault", "1")
    harness.project.reimport(1)
    harness.project.run()
    assert harness.sql() == [("1",)]


def test_exception_starts_no_child(harness):
    drop_files(harness, "raise")
    assert harness.project.run().exit_status == 2
    assert harness.project.run().exit_status == 2
    assert set(get_reader_pids(harness)) == {os.getpid()}


@pytest.mark.parametrize("victim", ["parent", thorough("group")])
def test_kill_during_probe_keeps_healthy_file(harness, victim):
    drop_files(harness, "1")
    abandon_claimed_files(harness)
    (harness.folder / "block").touch()
    parent = harness.spawn("run", start_new_session=True)
    child_pid = wait_for_call(harness, 1)
    assert child_pid != parent.pid
    if victim == "group":
        os.killpg(parent.pid, signal.SIGKILL)
    else:
        parent.kill()
    parent.wait()
    wait_until(lambda: has_ended(child_pid))
    (harness.folder / "block").unlink()
    assert harness.project.run().exit_status == 0
    assert harness.sql() == [("1",)]


@pytest.mark.thorough
def test_repeated_kills_of_child_keep_healthy_file(harness):
    drop_files(harness, "1")
    abandon_claimed_files(harness)
    (harness.folder / "block").touch()
    parent = harness.spawn("run")
    for call_count in (1, 2, 3):
        os.kill(wait_for_call(harness, call_count), signal.SIGKILL)
    assert parent.wait() == 4
    (harness.folder / "block").unlink()
    assert harness.project.run().exit_status == 0
    assert harness.sql() == [("1",)]


@pytest.mark.thorough
def test_watch_stops_during_probe(harness):
    drop_files(harness, "hang")
    abandon_claimed_files(harness)
    parent = harness.spawn("run", "--watch")
    child_pid = wait_for_call(harness, 1)
    parent.terminate()
    assert parent.wait() == 0
    assert has_ended(child_pid)
    assert harness.project.file(1).status == "IMPORTING"


@pytest.mark.thorough
def test_oom_kill_of_child_fails_file(harness, monkeypatch):
    def count_oom_kills():
        return len(get_reader_pids(harness))

    def kill_child(child):
        check_memory(child)
        if get_reader_pids(harness):
            os.kill(get_reader_pids(harness)[0], signal.SIGKILL)

    check_memory = probe._Child._check_memory
    monkeypatch.setattr(probe._Child, "_check_memory", kill_child)
    monkeypatch.setattr(probe, "get_oom_kill_count", count_oom_kills)
    harness.declare_feed(max_memory="300MB")
    drop_files(harness, "hang")
    abandon_claimed_files(harness)
    assert "The memory ran out" in harness.project.run().files[0].reason


def test_file_is_read_if_child_cannot_start(harness, monkeypatch):
    drop_files(harness, "1")
    abandon_claimed_files(harness)
    monkeypatch.setattr(sys, "executable", str(harness.folder / "missing"))
    assert "read without isolation" in harness.project.run().warnings[0]
    assert harness.sql() == [("1",)]


def test_bare_error_file_is_probed_as_error_file(bay):
    module_name = f"check_{time.monotonic_ns()}"
    check = (
        "import os\ndef check(rows):\n    return rows['name'] != 'bad' if 'exit' not in rows['name'] else os._exit(0)\n"
    )
    (bay.folder / f"{module_name}.py").write_text(check)
    bay.feed(checks=[{"name": "known", "call": f"{module_name}:check"}], format={"kind": "jsonl"})
    bay.drop("a.jsonl", '{"id": "1", "name": "bad"}\n')
    bay.project.run()
    bay.drop(next(bay.folder.glob("error/*_error_*")).name, "id,name\n1,exit\n")
    bay.drop("b.jsonl", '{"id": "2", "name": "Bob"}\n')
    for _ in range(2):
        bay.spawn("run").wait()
    assert [file.status for file in bay.project.files()] == ["ERROR", "FAILED", "SUCCESS"]
    assert bay.sql() == [("2", "Bob")]
