"""A temporary folder for what must not be left lying, even after a kill."""

import subprocess
import sys
import tempfile
import weakref

# This program removes the folder once its input ends, which happens when we close the pipe or are killed.
_SWEEPER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


class SweptFolder:
    def __init__(self) -> None:
        self.name = tempfile.mkdtemp(prefix="loadbay-")
        command = [sys.executable, "-ISc", _SWEEPER, self.name]
        sweeper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        self._sweep = weakref.finalize(self, sweeper.communicate)

    def __enter__(self) -> str:
        return self.name

    def __exit__(self, *_: object) -> None:
        self._sweep()
