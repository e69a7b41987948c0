"""A folder on this machine, or one mounted on it."""

import errno
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO

from loadbay.core.secrets import Url
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Feed
from loadbay.sources.base import Source, SourceFile, describe
from loadbay.sources.disk import lasting_file, sync_folder


class Folder(Source):
    has_modification_times = True
    default_settle = 2.0
    default_poll = 2.0

    def __init__(self, feed: Feed, url: Url) -> None:
        self._project = feed.project
        super().__init__(feed, str(feed.project / Path(url.path).expanduser()))

    def _path(self, path: str) -> Path:
        return Path(self._full(path))

    def show(self, path: str = ".") -> str:
        full = self._path(path)
        return str(full.relative_to(self._project) if full.is_relative_to(self._project) else full)

    def list(self) -> list[SourceFile]:
        try:
            names = [path.name for path in self._path(".").iterdir()]
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise SetupError(
                f"The folder {self._inbox} cannot be read: {describe(error)}. Create it, or correct `source.url`."
            ) from None
        except OSError as error:
            raise AwayError(f"The folder {self._inbox} cannot be read: {describe(error)}.") from None
        self._require_other_folders(lambda path: ((found := Path(path).stat()).st_dev, found.st_ino))
        entries = []
        for name in names:
            with suppress(OSError):  # such as a loop of links
                entries.append(self.stat(name))
        return [entry for entry in entries if entry]

    def glance(self) -> object:
        with suppress(OSError), os.scandir(self._inbox) as entries:
            return {(entry.name, (found := entry.stat()).st_size, found.st_mtime_ns) for entry in entries}
        return None

    def stat(self, path: str) -> SourceFile | None:
        try:
            found = self._path(path).stat()
        except FileNotFoundError:
            return None
        stamp = f"{found.st_size}:{found.st_mtime_ns}"
        if not stat.S_ISREG(found.st_mode):
            return None
        return SourceFile(path, found.st_size, stamp, modified_at=found.st_mtime)

    def open(self, path: str) -> IO[bytes]:
        return self._path(path).open("rb")

    def put(self, path: str, content: IO[bytes]) -> None:
        full = self._path(path)
        full.parent.mkdir(parents=True, exist_ok=True)
        with lasting_file(full) as file:
            shutil.copyfileobj(content, file)

    def claim(self, path: str, claimed: str) -> None:
        self._path(path).rename(self._path(claimed))
        sync_folder(self._path("."))

    def move(self, path: str, destination: str) -> None:
        old, new = self._path(path), self._path(destination)
        new.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(old, new)  # unlike a rename, this fails if the name is taken
        except OSError:
            if os.path.lexists(new):
                raise FileExistsError(errno.EEXIST, f"{new} exists") from None
            with old.open("rb") as content:  # another disk, or one without links
                self.put(destination, content)
        sync_folder(new.parent)
        self.delete(path)

    def delete(self, path: str) -> None:
        self._path(path).unlink(missing_ok=True)
        sync_folder(self._path(path).parent)
