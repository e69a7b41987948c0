"""PostgreSQL restarts, and connections are cut, while Loadbay lives on."""

import threading
from contextlib import closing

import pytest
from bay import Bay, at_step
from servers.postgresql import Postgresql, query
from servers.process import wait_for

from loadbay import Project

pytestmark = [pytest.mark.usefixtures("small_batches"), pytest.mark.sampled]
LINES = [f"{number},Ann" for number in range(1, 8)]
ONCE_EACH = [(str(number),) for number in range(1, 8)]


@pytest.fixture(scope="module")
def server():
    """One of its own, which writes through to the disk."""
    with Postgresql() as server:
        yield server


@pytest.fixture
def bay(tmp_path, server, request):
    is_on_server = getattr(request, "param", True)
    with closing(Bay(tmp_path / "project", server.new_database() if is_on_server else None)) as bay:
        bay.target = server.new_database()
        query(bay.target, "CREATE TABLE t (id text, name text)")
        bay.feed(target={"url": bay.target, "table": "t", "connections": 1})
        yield bay
        assert query(bay.target, "SELECT id FROM t ORDER BY 1") == ONCE_EACH
        assert (bay.project.verify(), set(bay.statuses().values())) == ([], {"COMPLETED"})
        assert (bay.listing("in"), bay.listing("success")) == ([], ["f1.csv"])


@pytest.mark.parametrize("step", ["batch staged", "batch released", "file moved", "send recorded", "send written"])
def test_the_stage_crashes(bay, server, step):
    with at_step(step, server.stop):
        report = bay.take(*LINES)
    server.start()
    assert report.exit_status == 4 and "The stage" in report.troubles[0].message
    assert bay.project.run().exit_status == 0


@pytest.mark.parametrize("bay", [False], indirect=True)
@pytest.mark.parametrize("step", ["send recorded", "send written"])
def test_the_target_crashes(bay, server, step):
    with at_step(step, server.stop):
        report = bay.take(*LINES)
    server.start()
    assert report.exit_status == 4 and set(bay.statuses().values()) <= {"READY", "COMPLETED"}
    assert bay.project.run().exit_status == 0


def test_a_watching_process_outlasts_a_restart(bay, server):
    watcher = bay.spawn("run", "--watch")
    wait_for(lambda: "Watching" in watcher.said())
    server.stop()
    bay.drop("f1.csv", "\n".join(["id,name", *LINES]))
    wait_for(lambda: "The stage" in watcher.said())
    server.start()
    wait_for(lambda: "delivered: 7 COMPLETED" in watcher.said())
    assert "Traceback" not in watcher.said()


@pytest.mark.parametrize("step", ["file claimed", "batch staged", "keys reserved", "send recorded", "send written"])
def test_a_process_that_lost_its_lock_has_no_further_effect(bay, step):
    def overtake():
        holders = "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'"
        assert query(bay.stage, holders) == [(True,)]
        with Project(bay.folder) as other:
            rival = threading.Thread(target=other.run)
            rival.start()
            rival.join()

    with at_step(step, overtake):
        report = bay.take(*LINES)
    assert report.exit_status == 4
