"""Eight feeds into a slow API, by one worker and by four: python -m benchmarks.workers"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from bay import Bay
from servers.endpoint import Endpoint
from servers.postgresql import Postgresql
from servers.process import wait_for

from benchmarks.measuring import record

_FEEDS, _ROWS, _BATCH, _ANSWER_SECONDS = 8, 3000, 100, 0.5


def seconds(server: Postgresql, workers: int) -> float:
    """From the files' arrival, with the workers idle, to the last row's delivery."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Bay(Path(folder), server.new_database())) as bay,
        Endpoint(lambda request: time.sleep(_ANSWER_SECONDS)) as api,
    ):
        for feed in range(_FEEDS):
            (bay.folder / f"{feed}/in").mkdir(parents=True)
            bay.feed(name=f"f{feed}", source={"url": f"{feed}/in"}, target={"url": api.url, "batch_size": _BATCH})
        started = [bay.spawn("worker") for _ in range(workers)]
        wait_for(lambda: all("Working on" in worker.said() for worker in started))
        time.sleep(3)
        start = time.perf_counter()
        for feed in range(_FEEDS):
            bay.drop("rows.csv", "id,name\n" + "".join(f"{feed}-{n},Ann\n" for n in range(_ROWS)), f"{feed}/in")
        wait_for(lambda: len(api.applied) * _BATCH == _FEEDS * _ROWS, 600)
        took = time.perf_counter() - start
        assert len({row["id"] for row in api.rows()}) == _FEEDS * _ROWS == len(api.requests) * _BATCH
        return round(took, 1)


if __name__ == "__main__":
    figures = {"1 worker": [], "4 workers": []}
    with Postgresql() as server:
        for name in [*figures] * 3:
            figures[name].append(seconds(server, int(name[0])))
            print(name, figures[name], flush=True)
    record("workers", figures)
