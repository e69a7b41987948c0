"""Runs tasks in turn on a few threads. One that seems to hang gives its place to the next."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from time import monotonic

PATIENCE = 3.0  # seconds without a sign of life, after which a task may be hanging
_MOST_THREADS = 100


class Pool:
    def __init__(self, places: int) -> None:
        self._places, self._turn = places, threading.Lock()
        self._waiting = deque[tuple[Hashable, Callable[[], None], float]]()
        # By thread: its task, and until when that keeps its place.
        self._running: dict[int, tuple[Hashable, float]] = {}
        self._helpers: list[threading.Thread] = []
        self._errors: list[BaseException] = []

    def add(self, name: Hashable, task: Callable[[], None], *, may_hang: bool = False) -> None:
        """Queues a task. One that `may_hang` takes none of the pool's places, so the next may start beside it."""
        self._waiting.append((name, task, 0 if may_hang else PATIENCE))

    def expect(self, name: Hashable, seconds: float = 0) -> None:
        """Notes that a running task is alive. It may then stay silent for so many seconds longer than usual."""
        with self._turn:
            for thread in [thread for thread, (own, _) in self._running.items() if own == name]:
                self._running[thread] = name, monotonic() + seconds + PATIENCE

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def _has_room(self) -> bool:
        return bool(self._waiting) and sum(until > monotonic() for _, until in self._running.values()) < self._places

    def work(self) -> None:
        """Runs tasks on this thread, as long as there is a place for them."""
        while True:
            with self._turn:
                if self._errors or not self._has_room():
                    return
                name, task, patience = self._waiting.popleft()
                self._running[threading.get_ident()] = name, monotonic() + patience
            try:
                task()
            except BaseException as error:
                self._errors.append(error)
            finally:
                with self._turn:
                    del self._running[threading.get_ident()]

    def add_helper_if_needed(self) -> None:
        with self._turn:
            self._helpers = [helper for helper in self._helpers if helper.is_alive()]
            if self._has_room() and len(self._helpers) < _MOST_THREADS and not self._errors:
                self._helpers.append(threading.Thread(target=self.work, daemon=True))
                self._helpers[-1].start()

    def join(self) -> None:
        """Waits for the helpers, and raises what a task has raised."""
        while helpers := [helper for helper in self._helpers if helper.is_alive()]:
            helpers[0].join()
        if self._errors:
            raise self._errors[0]

    @property
    def has_failed(self) -> bool:
        return bool(self._errors)

    def work_through(self) -> None:
        """Runs all tasks on this thread, but for those that would wait behind one that hangs."""
        is_done = threading.Event()

        def keep_watch() -> None:
            while not is_done.wait(0.2):
                self.add_helper_if_needed()

        threading.Thread(target=keep_watch, daemon=True).start()
        try:
            while self._waiting or self._running:
                self.work()
                self.join()
        except BaseException as error:  # such as Ctrl-C, after which no task may begin
            self._errors.append(error)
        finally:
            is_done.set()
        self.join()
