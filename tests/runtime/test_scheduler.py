"""One feed that hangs holds up no other, and an idle one is only glanced at."""

import threading
from contextlib import closing, contextmanager
from unittest import mock

import pytest
from bay import TABLE
from servers.endpoint import Endpoint
from servers.process import wait_for

from loadbay.runtime.pool import Pool
from loadbay.runtime.scheduler import Watcher


@contextmanager
def running(project, **options):
    (thread := threading.Thread(target=project.run, kwargs=options)).start()
    try:
        yield
    finally:
        project.stop()
        thread.join()


def delivered(bay, feed):
    return len(bay.statuses(feed=feed, status="COMPLETED"))


@pytest.mark.parametrize("watch", [False, True])
def test_feeds_that_hang_hold_up_no_other(bay, stack, monkeypatch, set_limits, watch):
    monkeypatch.setattr("loadbay.runtime.pool.PATIENCE", 0.1)
    set_limits(max_running_tasks=1)
    released = threading.Event()
    api = stack.enter_context(Endpoint(lambda request: released.wait() and None))
    for name in "abz":
        bay.feed(name=name, source={"url": name}, target=TABLE if name == "z" else {"url": api.url})
        bay.drop("a.csv", "id,name\n1,Ann\n", name)
    with running(bay.project, watch=watch):
        try:
            wait_for(lambda: delivered(bay, "z") and len(api.requests) == 2)
        finally:
            released.set()
        wait_for(lambda: delivered(bay, "a") and delivered(bay, "b"))


def test_a_resting_watcher_notices_a_file_an_edit_and_a_write(bay):
    bay.feed()
    with closing(Watcher(bay.project.services.site, "test", "import")) as watcher:

        def looks(writes=1):
            with mock.patch.object(watcher, "look", wraps=watcher.look) as look:
                for _ in range(5):
                    watcher.glance(writes)
            return look.call_count

        assert looks() and not looks()
        bay.drop("a.csv", "id,name\n1,Ann\n")
        assert looks() and not looks() and bay.statuses() == {"1:2": "READY"}
        bay.feed("id name zip")
        assert looks() and not looks() and looks(2) and not looks(2)


@pytest.mark.both_stages
def test_a_watch_delivers_what_another_process_has_changed(staged):
    staged.feed(source={"poll": 0.1})
    staged.take("1,")
    with running(staged.project, watch=True):
        staged.drop("b.csv", "id,name\n2,Bob\n")
        wait_for(lambda: delivered(staged, "test") == 1)
        assert staged.cli("fix", "1:2", "name=Ann").status == 0
        wait_for(lambda: delivered(staged, "test") == 2)


def test_no_task_begins_after_ctrl_c(monkeypatch):
    monkeypatch.setattr("loadbay.runtime.pool.PATIENCE", 0.1)
    pool, overtaken, begun = Pool(1), threading.Event(), []

    def second():
        pool.expect("second", 60)
        overtaken.set()
        wait_for(lambda: pool.has_failed)

    for name, task in {"first": overtaken.wait, "second": second, "third": lambda: begun.append(1)}.items():
        pool.add(name, task)
    with mock.patch.object(pool, "join", side_effect=[KeyboardInterrupt, None]):
        pool.work_through()
    with pytest.raises(KeyboardInterrupt):
        pool.join()
    assert begun == []
