"""Local copies of files that the source may have deleted on our fetching them.

A copy stays until its file is staged.
"""

import os
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from loadbay.errors import LoadbayError
from loadbay.job import Job
from loadbay.results import FileStatus
from loadbay.sources import Source
from loadbay.stage import StagedFile


class Spool:
    def __init__(self, job: Job) -> None:
        self._job, folder = job, job.feed.project / ".loadbay"
        can_write = os.access(folder if folder.exists() else folder.parent, os.W_OK)
        self._folder = (folder if can_write else Path(tempfile.gettempdir(), f"loadbay-{os.getuid()}")) / "spool"

    @cached_property
    def _prefix(self) -> str:
        with self._job.session.read() as tx:
            return tx.feeds.get(self._job.feed.name).stream

    def path(self, file: StagedFile) -> Path:
        """Gives the path of a file's copy. It includes the time of arrival, since a restored stage reuses ids."""
        return (
            self._folder
            / f"{self._prefix}-{file.id}-{file.arrived_at:%Y%m%d%H%M%S%f}{'-lines' if file.is_twin else ''}"
        )

    def secure(self, source: Source, file: StagedFile) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        source.secure(file.path, self.path(file))

    def clear(self, file: StagedFile) -> None:
        for part in file.parts:
            self.path(part).unlink(missing_ok=True)

    @property
    def _interruption_path(self) -> Path:
        return self._folder.with_name(f"interrupted-{self._prefix}")

    def record_interruption(self, files: list[StagedFile]) -> None:
        """Record that an exception, and no crash, has left `files` unread. A lost record costs only a second read."""
        with suppress(OSError, LoadbayError):
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            self._interruption_path.write_text("\n".join(self.path(file).name for file in files))

    def pop_interrupted_ids(self, files: list[StagedFile]) -> set[int]:
        """Return the ids of those `files` that `record_interruption` has listed, and delete its record."""
        try:
            names = self._interruption_path.read_text().splitlines()
            self._interruption_path.unlink()
        except OSError:
            return set()
        return {file.id for file in files if self.path(file).name in names}

    def clear_what_is_left(self) -> None:
        """Removes the copies that a killed run has left of files that have been read since.

        A file is FAILED if a worker without this copy found it gone. The stage then keeps the copy for `reimport`.
        """
        for path in self._folder.glob(f"{self._prefix}-*") if self._folder.exists() else ():
            with self._job.session.write(self._job.feed.name) as tx:
                file = tx.files.find(int(path.name.split("-")[1]))
                if file and file.step == "reading":
                    continue
                if file and file.status == FileStatus.FAILED and path == self.path(file):
                    with path.open("rb") as content:
                        tx.uploads.keep(file.id, content)
            path.unlink()
