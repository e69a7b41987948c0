"""The contract of a source."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from loadbay.core.secrets import mask
from loadbay.errors import SetupError
from loadbay.settings import Feed


@dataclass(frozen=True)
class SourceFile:
    name: str
    size: int
    stamp: str  # changes whenever the file does
    twin: "SourceFile | None" = None  # the file with its documents' lines
    place: str = ""  # its path, where that is not its name
    turn: int = 0  # its position in the order of arrival, if the source knows that. Files are sorted by it first
    unproven: str | None = None  # the sender that its mail names, if nothing proves that this is true
    modified_at: float | None = None  # in seconds since 1970, by the source's clock

    @property
    def last_modified_at(self) -> float | None:
        """The modification time, or for a pair of files the later of the two."""
        return max((part.modified_at for part in self.parts if part.modified_at is not None), default=None)

    @property
    def path(self) -> str:
        return self.place or self.name

    @property
    def parts(self) -> "list[SourceFile]":
        return [self, self.twin] if self.twin else [self]


@dataclass(frozen=True)
class Envelope:
    """Files that came together, as a mail's attachments do, and that leave the inbox only together."""

    id: str
    sender: str
    files: list[SourceFile]
    refusal: str | None  # why none of its files may be taken
    fetch_error: str | None = None  # why the source cannot give its content now. It then stays in the inbox


def describe(error: OSError) -> str:
    return error.strerror or str(error)


class Source(ABC):
    """An inbox and the folders beside it. All paths are relative to the inbox.

    A method raises SetupError or AwayError when the whole source is at fault, and OSError when one file is.
    """

    renames = True  # whether `move` is one atomic step
    may_delete_when_fetched = False
    may_be_shared = True  # whether several feeds can take their files from one inbox
    has_modification_times = False  # whether `source.order = "modified"` applies
    default_settle: float
    default_poll = 30.0

    def __init__(self, feed: Feed, inbox: str, origin: str = "") -> None:
        self.settings, self._inbox, self._origin = feed.source, inbox, origin
        self._feed_file, self.lines_pattern = feed.file, feed.lines.pattern if feed.lines else None
        self.moves_files = self.settings.after != "keep"  # if not, the stage tells which files have been taken
        for name in ("success", "error"):
            if "://" in (folder := getattr(self.settings, name)) or self._full(folder) == self._full("."):
                raise self._is_the_inbox(name)

    def _is_the_inbox(self, setting: str) -> SetupError:
        return SetupError(
            f"{self._feed_file}: source.{setting}: must be another folder of the same source, and no link to the inbox."
        )

    def _require_other_folders(self, resolve: Callable[[str], object]) -> None:
        """Refuses a `success` or `error` folder that links to the inbox, whose files would be imported again."""
        for name in ("success", "error") if self.settings.after != "keep" else ():
            with suppress(OSError, RuntimeError):  # it is missing or broken, and so is not the inbox
                if resolve(self._full(getattr(self.settings, name))) == resolve(self._full(".")):
                    raise self._is_the_inbox(name)

    def _full(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._inbox, path))

    def show(self, path: str = ".") -> str:
        """Gives a path in full, as messages show it. A secret in the path of `source.url` is masked."""
        segments = self._full(path).lstrip("/").split("/")
        masked_segments = {segment: mask(segment) for segment in self._inbox.split("/")}
        return "/".join([self._origin, *(masked_segments.get(segment, segment) for segment in segments)])

    @abstractmethod
    def list(self) -> list[SourceFile]:
        """The files in the inbox, without folders and other things that cannot be read."""

    def glance(self) -> object:
        """Gives a value that changes whenever the listing does, if that is far cheaper than `list`. It never raises."""
        return None

    @abstractmethod
    def stat(self, path: str) -> SourceFile | None: ...

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """Opens the file, or a local copy of it, so that it can seek."""

    def secure(self, path: str, copy: Path) -> None:  # noqa: B027
        """Makes a lasting copy of the file, if this kind of source may delete a file once it has been fetched."""

    @abstractmethod
    def put(self, path: str, content: IO[bytes]) -> None:
        """Writes a file, and makes its folder if need be. Nobody sees the file before it is complete."""

    @abstractmethod
    def move(self, path: str, destination: str) -> None:
        """Moves a file, and makes its folder if need be. It never overwrites. An interruption may leave both files."""

    def claim(self, path: str, claimed: str) -> None:
        """Renames a file within the inbox, in one step."""
        self.move(path, claimed)

    @abstractmethod
    def delete(self, path: str) -> None:
        """Deletes a file. If the file is missing, nothing happens."""

    def put_away(self, path: str, stamp: str, destination: str | None) -> None:
        """Moves an imported file, or deletes it if there is no `destination`. `stamp` is the file's last known one."""
        self.move(path, destination) if destination else self.delete(path)

    def envelopes(self) -> Sequence[Envelope]:
        """Gives the inbox's envelopes, in order. A source whose files are moved one by one has none."""
        return []

    def move_envelope(self, id: str, folder: str) -> None:
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Ends any connection."""
