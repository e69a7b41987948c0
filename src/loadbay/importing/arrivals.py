"""Decides which files of an inbox are ready to be taken."""

import re
import time
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from loadbay.errors import SetupError
from loadbay.settings import SourceSettings
from loadbay.sources import Source, SourceFile

_UNFINISHED = (".tmp", ".part", ".filepart")
_ERROR_FILE = re.compile(r"(?:_error_\d{14})+\.csv(?:\.(?:pgp|gpg|asc))?$")


def marker_of(settings: SourceSettings, name: str) -> str | None:
    marker = settings.marker
    return marker and re.sub(r"\{(name|stem)\}", lambda m: getattr(PurePosixPath(name), m[1]), marker)


def is_named_as_error_file(name: str) -> bool:
    return bool(_ERROR_FILE.search(name.lower()))


def matches(pattern: str, name: str) -> bool:
    name, pattern = name.lower(), pattern.lower()
    if name.startswith((".", "~$")) or name.endswith(_UNFINISHED):
        return False
    # A corrected error file is welcome wherever the file that it came from was.
    stem = _ERROR_FILE.sub("", name)
    own = re.findall(r"(?:\.\w+)+$", pattern)
    suffixes = ("", ".csv", ".txt", ".tsv", ".xlsx", ".zip", ".gz", ".csv.gz", *own) if stem != name else ()
    return any(fnmatchcase(spelling, pattern) for spelling in (name, *(stem + s for s in suffixes)))


def get_sort_key(source: Source, entry: SourceFile) -> tuple[float, str]:
    """Return the position of `entry` among the files that are found together with it."""
    if source.settings.order != "modified" or not source.has_modification_times:
        return entry.turn, entry.name
    modified_at = entry.last_modified_at
    if modified_at is None:
        raise SetupError(
            f'{source.show(entry.name)} has no modification time, which `source.order = "modified"` needs. '
            'Set `source.order = "name"`, or `source.sequence`.'
        )
    return modified_at, entry.name


class Arrivals:
    """Remembers since when each file has held still, on our own clock."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._settings = settings = source.settings
        self._settle = source.default_settle if settings.settle is None else settings.settle
        # Under `keep` the marker of an earlier arrival stays, and says nothing of a new one.
        if settings.marker and settings.after != "keep":
            self._settle = 0
        self._patterns = [settings.pattern, *filter(None, [source.lines_pattern])]
        self._seen: dict[SourceFile, float] = {}

    def look(self, entries: list[SourceFile], known: set[tuple[str, str]]) -> list[SourceFile]:
        """Returns the files to take now, in order. `known` has the path and stamp of those that were taken before."""
        now, names = time.monotonic(), {entry.name for entry in entries}
        wanted = [entry for entry in entries if (entry.path, entry.stamp) not in known]
        wanted = [entry for entry in wanted if any(matches(pattern, entry.name) for pattern in self._patterns)]
        if self._settings.marker:
            markers = {entry: marker_of(self._settings, entry.name) for entry in wanted}
            wanted = [entry for entry, marker in markers.items() if marker in names and marker != entry.name]
        self._seen = {entry: self._seen.get(entry, now) for entry in wanted}
        settled = [entry for entry, since in self._seen.items() if now - since >= self._settle]
        return sorted(settled, key=lambda entry: get_sort_key(self._source, entry))

    @property
    def seen(self) -> list[SourceFile]:
        return list(self._seen)

    @property
    def is_empty(self) -> bool:
        return not self._seen

    def forget(self, entries: list[SourceFile]) -> None:
        """Forgets files that were taken, since another may come with the same name, size and time."""
        self._seen = {entry: self._seen[entry] for entry in self.others_than(entries)}

    def others_than(self, entries: list[SourceFile]) -> list[SourceFile]:
        paths = {part.path for entry in entries for part in entry.parts}
        return [entry for entry in self._seen if entry.path not in paths]

    def time_to_settle(self) -> float:
        """Returns the seconds until all files that were seen could be taken."""
        return max([0, *(since + self._settle - time.monotonic() for since in self._seen.values())])
