"""The child process of `probe.py`. It reads and validates files, discards the result, and never opens the stage."""

import ctypes
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import IO

import polars as pl

from loadbay.core.prefetch import prefetched
from loadbay.errors import LoadbayError
from loadbay.importing.assembler import Assembler, Scattered
from loadbay.importing.decryption import open_clear_text
from loadbay.importing.probe_protocol import ProbeEvent, ProbeRequest
from loadbay.reading import open_reader
from loadbay.rules import Rules
from loadbay.settings import load_feed

_PR_SET_PDEATHSIG = 1


def _configure_process() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would contain the file's clear text
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent handles these, and then kills the child
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":  # elsewhere, an orphaned child ends when it next sends an event
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def _validate_records(
    stream: IO[bytes], request: ProbeRequest, rules: Rules, report_progress: Callable[[], None], *, is_scattered: bool
) -> None:
    def track_progress(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for frame in frames:
            report_progress()
            yield frame

    stream.seek(0)
    shape = rules.feed
    if request.is_adopted:
        shape = shape.for_keys_alone()
    reader = open_reader(stream, shape, name=request.origin.file, is_returned=request.is_returned)
    origin = replace(request.origin, layout=reader.layout)
    frames = track_progress(reader)
    if rules.feed.lines:
        frames = track_progress(Assembler(rules, origin, is_scattered=is_scattered).documents(frames))
    for frame in prefetched(frames):
        rules.apply(frame, origin)


def _read_file(stream: IO[bytes], request: ProbeRequest, rules: Rules, report_progress: Callable[[], None]) -> None:
    stream.seek(0)
    with open_clear_text(stream, rules.feed, is_adopted=request.is_adopted) as clear_text:
        try:
            _validate_records(clear_text, request, rules, report_progress, is_scattered=False)
        except Scattered:
            _validate_records(clear_text, request, rules, report_progress, is_scattered=True)


def _load_rules(project_directory: Path, feed_name: str) -> Rules:
    rules = Rules(load_feed(project_directory, feed_name))
    if rules.feed.used_lookups:
        from loadbay.lookups import Lookups  # it imports SQLAlchemy, which is slow

        rules = rules.using(Lookups(rules.feed))
        with suppress(LoadbayError):
            rules.lookups_digest()  # loads the look-ups now, so that a failure there is not attributed to a file
    return rules


def serve_requests(connection: Connection, project_directory: Path, feed_name: str) -> None:
    def report_progress() -> None:
        connection.send(ProbeEvent.PROGRESS)

    _configure_process()
    rules = _load_rules(project_directory, feed_name)
    while True:
        request = connection.recv()
        with os.fdopen(recv_handle(connection), "rb") as stream:
            report_progress()
            with suppress(BaseException):  # an exception is no crash: the parent gets the same one, and handles it
                _read_file(stream, request, rules, report_progress)
        connection.send(ProbeEvent.FINISHED)


if __name__ == "__main__":
    serve_requests(Connection(int(sys.argv[1])), Path(sys.argv[2]), sys.argv[3])
