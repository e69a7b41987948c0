"""Standard error: logs, progress and complaints."""

import json
import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal

from loadbay.results import Progress

LogFormat = Literal["text", "json"]

_log = logging.getLogger("loadbay")
_QUIET_SECONDS = 5


def printable(text: object) -> str:
    """Escapes control characters, so that a partner's text cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], str(text))


def complain(message: str, feed: str | None = None) -> None:
    if _log.handlers:
        _log.error("%s", message, extra={"feed": feed})
    else:
        from loadbay.core.secrets import mask

        print(printable(mask(message)), file=sys.stderr)


class _Handler(logging.Handler):
    def __init__(self, format: LogFormat) -> None:
        super().__init__()
        self._format = format

    def emit(self, record: logging.LogRecord) -> None:
        from loadbay.core.secrets import mask

        text, at = mask(self.format(record)), datetime.fromtimestamp(record.created, UTC)
        if self._format == "json":
            names = {name: value for name in ("feed", "file", "file_id") if (value := getattr(record, name, None))}
            line = json.dumps({"time": at.isoformat(), "level": record.levelname.lower(), "message": text, **names})
        else:
            line = printable(text if record.levelno >= logging.ERROR else f"{at.astimezone():%H:%M:%S} {text}")
        print(line, file=sys.stderr, flush=True)


class _Lines:
    """Shows the progress of long work as a log line every few seconds."""

    def __init__(self) -> None:
        self._said: dict[tuple[str, str], tuple[str, float]] = {}

    def __call__(self, at: Progress) -> None:
        file, since = self._said.get((at.feed, at.step), ("", 0))
        if file == at.file and at.done < at.total and time.monotonic() - since > _QUIET_SECONDS:
            names = {"feed": at.feed, "file": at.file}
            _log.info("%s: %s %s, %d%%", at.feed, at.file, at.step, 100 * at.done // at.total, extra=names)
        elif file == at.file and at.done < at.total:
            return
        self._said[at.feed, at.step] = at.file if at.done < at.total else "", time.monotonic()

    def close(self) -> None:
        pass


class _Bars:
    """Shows progress as bars. They vanish when the work ends, so that a result is never printed beneath one."""

    def __init__(self) -> None:
        from rich import console, progress

        label = progress.TextColumn("{task.description}", markup=False)
        columns = label, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
        self._bars = progress.Progress(
            *columns, console=console.Console(file=sys.stderr), transient=True, redirect_stdout=False
        )
        self._tasks: dict[tuple[str, bool], Any] = {}
        self._turn = threading.Lock()

    def __call__(self, at: Progress) -> None:
        process, label = (at.feed, at.step == "delivering"), printable(f"{at.feed}: {at.file} {at.step}")
        with self._turn:
            if at.done < at.total:
                if process not in self._tasks:
                    self._tasks[process] = self._bars.add_task(label)
                    self._bars.start()
                self._bars.update(self._tasks[process], description=label, completed=at.done, total=at.total)
            elif process in self._tasks:
                self._bars.remove_task(self._tasks.pop(process))
                if not self._tasks:
                    self._bars.stop()

    def close(self) -> None:
        if self._tasks:
            self._bars.stop()


@contextmanager
def reporting(format: LogFormat) -> Iterator[Callable[[Progress], None]]:
    root = logging.getLogger()
    root.handlers = _log.handlers = [_Handler(format)]
    _log.propagate = False
    _log.setLevel(logging.INFO)
    progress = _Bars() if format == "text" and sys.stderr.isatty() else _Lines()
    try:
        yield progress
    finally:
        progress.close()
