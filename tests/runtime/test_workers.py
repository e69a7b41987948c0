from contextlib import closing

import pytest
from bay import Bay
from servers.pgbouncer import Pgbouncer
from servers.postgresql import query
from servers.process import wait_for
from support import thorough

SLOW_TABLE = """
CREATE TABLE t (id text, name text);
CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END';
CREATE TRIGGER dawdle AFTER INSERT ON t EXECUTE FUNCTION dawdle()
"""


@pytest.fixture
def cluster(tmp_path, postgresql):
    with closing(Bay(tmp_path / "project", postgresql.new_database())) as bay:
        yield bay


@pytest.mark.thorough
def test_two_workers_finish_what_a_killed_one_left(cluster, postgresql, monkeypatch):
    query(target := postgresql.new_database(), SLOW_TABLE)
    workers = {}
    for name in ("one", "two", "three"):
        monkeypatch.setenv("WORKER", name)
        workers[name] = cluster.spawn("worker")
    wait_for(lambda: all("Working on" in worker.said() for worker in workers.values()))
    for feed in "abc":
        settings = {"url": target + "?application_name=${WORKER}", "table": "t", "batch_size": 10}
        cluster.drop("rows.csv", "id,name\n" + "".join(f"{feed}{n},Ann\n" for n in range(300)), f"{feed}/in")
        cluster.feed(name=feed, source={"url": f"{feed}/in"}, target=settings)
    wait_for(lambda: query(target, "SELECT 1 FROM t"))
    writing = "SELECT application_name FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    workers.pop(wait_for(lambda: query(target, writing))[0][0]).kill()

    wait_for(lambda: all(status.rows == {"COMPLETED": 300} for status in cluster.project.status()))
    assert query(target, "SELECT count(*), count(DISTINCT id) FROM t") == [(900, 900)]
    assert (cluster.project.verify(), [cluster.listing(f"{feed}/success") for feed in "abc"]) == (
        [],
        [["rows.csv"]] * 3,
    )
    for worker in workers.values():
        worker.terminate()
        assert worker.wait() == 0 and "Traceback" not in worker.said()


@pytest.mark.parametrize("pooled", [thorough(False), True])
def test_a_worker_outlasts_the_loss_of_its_connections(cluster, postgresql, stack, monkeypatch, pooled):
    if pooled:
        monkeypatch.setenv(
            "LOADBAY_STAGE", stack.enter_context(Pgbouncer(postgresql, "session", 20)).before(cluster.stage)
        )
    cluster.feed()
    worker = cluster.spawn("worker")
    for number in "12":
        cluster.drop(f"{number}.csv", f"id,name\n{number},Ann\n")
        wait_for(lambda: f"{number}.csv delivered" in worker.said())  # noqa: B023
        others = "pid <> pg_backend_pid() AND datname = current_database()"
        query(cluster.stage, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
    assert cluster.sql() == [("1", "Ann"), ("2", "Ann")]


def test_a_sqlite_stage_is_told_what_to_use_instead(bay):
    result = bay.cli("worker")
    assert result.status == 2 and "loadbay run --watch" in result.err
