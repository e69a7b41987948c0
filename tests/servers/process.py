"""What starting any server takes: its program, a port, a folder and patience."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

IS_ROOT = os.geteuid() == 0


def program(name, package):
    folders = [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"], "/usr/sbin"]  # noqa: PTH207
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"needs {name}: install {package}")


def from_conda(name, package):
    path = Path(os.environ.get("LOADBAY_TEST_CONDA", "/nowhere"), "bin", name)
    return path if path.exists() else pytest.skip(f"needs conda-forge's {package}, in the folder LOADBAY_TEST_CONDA")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.05)
    return result


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """As a context manager, it starts and is removed again."""

    user = "nobody" if IS_ROOT else None  # databases refuse to run as root

    def __init__(self):
        self.port, self.process = free_port(), None
        self.folder = Path(tempfile.mkdtemp(prefix="loadbay-test-"))
        if self.user:
            shutil.chown(self.folder, self.user)

    def run(self, *command):
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, capture_output=True)

    def spawn(self, *command, **options):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, user=self.user, cwd=self.folder, stdout=log, stderr=log, **options)
        wait_for(lambda: self.process.poll() is not None or self.is_ready())
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def is_ready(self):
        return listens(self.port)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)
