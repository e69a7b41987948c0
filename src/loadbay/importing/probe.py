"""Reads a suspect file in a child process first, so that a file that kills its reader cannot block the feed.

A file fails only for a cause that lies in the file: a fault signal, an exit, the memory limit or the timeout.
A signal from outside, such as `kill -9`, is no such cause.
"""

import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe
from multiprocessing.reduction import send_handle
from typing import IO

import psutil

from loadbay.core.memory import get_default_memory_limit, get_oom_kill_count
from loadbay.errors import AwayError, FileFailed
from loadbay.importing.probe_protocol import ProbeEvent, ProbeRequest
from loadbay.job import Job, origin_of
from loadbay.messages import import_errors
from loadbay.rules.occurrences import Counting
from loadbay.stage import StagedFile

_POLL_INTERVAL_SECONDS = 0.02
_MAX_ATTEMPTS = 3
_FAULT_SIGNALS = {
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGSEGV,
    signal.SIGSYS,
    signal.SIGTRAP,
    signal.SIGXCPU,
}
# The OOM counter is the whole machine's. It counts against a child that had used this share of its limit.
_MIN_OOM_MEMORY_SHARE = 0.1


class _ChildKilled(Exception):
    """A signal from outside has ended the child, which tells nothing about the file."""


class _ChildStartFailed(Exception):
    """The child has ended before it started to read."""


class ReadProbe:
    """Keeps one child process for successive files, and replaces it when it dies."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._child: _Child | None = None

    def check_file(self, file: StagedFile, stream: IO[bytes], *, is_returned: bool) -> None:
        """Raise FileFailed if reading `stream` kills the child, and AwayError if that stays unknown."""
        request = ProbeRequest(origin_of(file, Counting()), file.adopted, is_returned)
        with _open_descriptor(stream) as descriptor:
            for _ in range(_MAX_ATTEMPTS):
                with suppress(_ChildKilled):
                    self._send_request(request, descriptor)
                    return
        raise AwayError(
            f"{file.name} was being read in a child process, which was killed {_MAX_ATTEMPTS} times. The next run "
            f"tries again, and later files wait. To give it up, run `loadbay withdraw {file.id} --reason TEXT`."
        )

    def _send_request(self, request: ProbeRequest, descriptor: int) -> None:
        self._job.raise_if_stopped()
        is_reused = self._child is not None
        try:
            self._child = self._child or _Child(self._job)
            self._child.read_file(request, descriptor)
        except _ChildStartFailed as error:
            self.close()
            self._job.warn(f"{request.origin.file} is read without isolation: no child process can start ({error}).")
        except FileFailed:
            self.close()
            if not is_reused:
                raise
            self._send_request(request, descriptor)  # an earlier file may have leaked or corrupted the child's memory
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None


class _Child:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._memory_limit = job.feed.limits.max_memory or get_default_memory_limit()
        self._memory_size = 0
        self._connection, child_connection = Pipe()
        arguments = [str(child_connection.fileno()), str(job.feed.project), job.feed.name]
        try:
            # A fork would inherit the feed's lock, and the locks of Polars' threads.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "loadbay.importing.probe_child", *arguments],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=[child_connection.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            raise _ChildStartFailed(error) from None
        finally:
            child_connection.close()

    def read_file(self, request: ProbeRequest, descriptor: int) -> None:
        oom_kill_count = get_oom_kill_count()
        has_started = False
        with suppress(EOFError, ConnectionError):
            self._connection.send(request)
            send_handle(self._connection, descriptor, self._process.pid)
            while self._wait_for_event(enforce_limits=has_started) is ProbeEvent.PROGRESS:
                has_started = True
            return
        exit_status = self._process.wait()
        if exit_status < 0 and -exit_status not in _FAULT_SIGNALS:
            was_large = self._memory_size > _MIN_OOM_MEMORY_SHARE * self._memory_limit
            if -exit_status == signal.SIGKILL and was_large and get_oom_kill_count() > oom_kill_count:
                raise FileFailed(import_errors.OUT_OF_MEMORY())
            raise _ChildKilled
        cause = f"exit status {exit_status}"
        if exit_status < 0:
            cause = signal.Signals(-exit_status).name
        if not has_started:
            raise _ChildStartFailed(cause)
        raise FileFailed(import_errors.READER_CRASHED(cause=cause))

    def _wait_for_event(self, *, enforce_limits: bool) -> ProbeEvent:
        """Return the child's next event. Raise EOFError if the child has ended."""
        timeout = self._job.feed.limits.read_timeout
        waited_seconds = 0.0  # counted in polls, so that a suspended machine does not time out
        while True:
            has_event = self._connection.poll(_POLL_INTERVAL_SECONDS)
            self._job.raise_if_stopped()
            if enforce_limits:
                self._check_memory()
            if has_event:
                event: ProbeEvent = self._connection.recv()
                return event
            if self._process.poll() is not None:  # a process that the child has forked may keep the connection open
                raise EOFError
            waited_seconds += _POLL_INTERVAL_SECONDS
            if enforce_limits and waited_seconds > timeout:
                raise FileFailed(import_errors.READ_TIMEOUT(seconds=timeout))

    def _check_memory(self) -> None:
        """Compare resident memory, without mapped files. RLIMIT_AS would count what Polars reserves and never uses."""
        with suppress(psutil.Error):
            usage = psutil.Process(self._process.pid).memory_info()
            self._memory_size = max(self._memory_size, usage.rss - getattr(usage, "shared", 0))
        if self._memory_size > self._memory_limit:
            raise FileFailed(import_errors.MEMORY_LIMIT_EXCEEDED(limit=self._memory_limit))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


@contextmanager
def _open_descriptor(stream: IO[bytes]) -> Iterator[int]:
    """Yield a descriptor with the content of `stream`: its own if it is a plain file, or else that of a copy."""
    raw_stream = getattr(stream, "raw", None)
    if isinstance(raw_stream, io.FileIO):
        stream.flush()
        offset = raw_stream.tell()
        try:
            yield raw_stream.fileno()
        finally:
            raw_stream.seek(offset)  # the child shares the offset, on which the buffer of `stream` relies
        return
    with tempfile.TemporaryFile() as copy:
        stream.seek(0)
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield copy.fileno()
