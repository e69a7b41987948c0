"""Takes a file out of the inbox by renaming it, and gives it back if it turns out not to be finished."""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from loadbay.core.records import storable_text
from loadbay.errors import AwayError, LoadbayError
from loadbay.importing.arrivals import marker_of, matches
from loadbay.importing.file_order import get_discovery_ids
from loadbay.importing.mover import CLAIM, free_name, marker_path
from loadbay.job import Job, durable
from loadbay.settings import Feed, feed_names, load_feed
from loadbay.sources import Source, SourceFile, describe, inbox_of
from loadbay.stage import StagedFile, Twin

_ROOM_FOR_A_NAME = 180  # bytes, of the 255 that file systems allow
_TOO_OFTEN = 3


_inboxes: dict[tuple[Path, str], tuple[Feed, object]] = {}


def _inbox(project: Path, name: str) -> tuple[Feed, object]:
    """Gives a feed and its inbox. Both are cached until the feed is edited, since each arrival asks for all feeds."""
    if not (known := _inboxes.get((project, name))) or not known[0].is_current:
        known = _inboxes[project, name] = (feed := load_feed(project, name)), inbox_of(feed)
    return known


class Claims:
    def __init__(self, job: Job, source: Source) -> None:
        self._job, self._feed, self._session, self._source = job, job.feed, job.session, source
        self._renames = source.renames and source.moves_files

    def claim(self, entries: list[SourceFile]) -> list[StagedFile]:
        """Records the files in the stage, and gives them hidden names if the source allows that.

        So a new file of the same name is never moved unread, and a file that awaits its move is not taken again.
        """
        files, stays = [], not self._source.moves_files
        with self._session.write(self._feed.name) as tx:
            for entry, found_after in zip(entries, get_discovery_ids(tx, self._feed, entries), strict=True):
                twin = Twin(storable_text(own.name), own.size, own.stamp, own.name) if (own := entry.twin) else None
                more: dict[str, Any] = {"path": entry.path, "twin": twin, "unproven": entry.unproven}
                more |= {"modified_at": entry.last_modified_at, "found_after": found_after}
                file = tx.steps.arrive(self._feed.name, entry.name, entry.size, entry.stamp, stays=stays, **more)
                if self._renames:
                    name = entry.name.encode(errors="replace")[-_ROOM_FOR_A_NAME:].decode(errors="ignore")
                    path = f"{CLAIM}{file.id}-{secrets.token_hex(3)}-{name}"
                    file = tx.steps.claim(file.id, path, twin and replace(twin, path=f"{path}.lines"))
                files.append(file)
        durable("file recorded")
        return list(filter(None, map(self._rename, entries, files))) if self._renames else files

    def _rename(self, entry: SourceFile, file: StagedFile) -> StagedFile | None:
        try:
            stamps = list(map(self._rename_part, entry.parts, file.parts))
        except OSError as error:
            self._undo_claim(file)
            if not isinstance(error, FileNotFoundError):
                message = (
                    f"{self._source.show(entry.name)} cannot be taken: {describe(error)}. "
                    'Give us the right to rename it, or set `source.after = "keep"`.'
                )
                self._job.tally.add_trouble(self._feed.name, AwayError(message))
            return None
        if stamps != [part.stamp for part in file.parts]:
            with self._session.write(self._feed.name) as tx:
                file = tx.steps.restamp(file.id, stamps[0], file.twin and replace(file.twin, stamp=stamps[-1]))
        durable("file claimed")
        return file

    def _rename_part(self, entry: SourceFile, part: StagedFile) -> str:
        """Returns the stamp that the file has under its new name."""
        if marker := marker_of(self._feed.source, entry.name):
            self._source.claim(marker, marker_path(self._feed.source, part))
            durable("marker claimed")
        self._source.claim(entry.name, part.path)
        if part.twin:
            durable("heads claimed")
        claimed = self._source.stat(part.path)
        return claimed.stamp if claimed and claimed.size == part.size else part.stamp

    def give_back(self, file: StagedFile) -> None:
        """Makes a file that has changed or vanished an arrival again, which must settle anew."""
        self._undo_claim(file)
        with self._session.write(self._feed.name) as tx:
            times = json.loads(tx.feeds.get(self._feed.name).given_back)
            tx.feeds.note(self._feed.name, given_back=json.dumps(times | {file.name: times.get(file.name, 0) + 1}))

    def _undo_claim(self, file: StagedFile) -> None:
        source = self._source
        for part in (part for part in file.parts if part.path.startswith(CLAIM)):
            name = part.name
            if source.stat(part.path):
                source.claim(part.path, name := free_name(source, "", part.name))
            if (marker := marker_of(source.settings, name)) and source.stat(marker_path(source.settings, part)):
                source.claim(marker_path(source.settings, part), free_name(source, "", marker))
        with self._session.write(self._feed.name) as tx:
            tx.steps.give_back(file.id)

    def report_restless(self, waiting: set[str]) -> None:
        """Adds a trouble for each file that is given back again and again. `waiting` names those still in the inbox."""
        with self._session.read() as tx:
            known = json.loads(tx.feeds.get(self._feed.name).given_back)
        if (times := {name: count for name, count in known.items() if name in waiting}) != known:
            with self._session.write(self._feed.name) as tx:
                tx.feeds.note(self._feed.name, given_back=json.dumps(times))
        for name in (name for name, count in times.items() if count >= _TOO_OFTEN):
            message = (
                f"{self._source.show(name)} has changed each time that it was read, so it is not imported. "
                "If it is still being written, raise `source.settle` or use `source.marker`."
            )
            self._job.tally.add_trouble(self._feed.name, AwayError(message))

    def warn_of_strays(self, entries: list[SourceFile]) -> None:
        claims = {e.name: int(found[1]) for e in entries if (found := re.match(rf"{CLAIM}(\d{{1,9}})-", e.name))}
        if claims:
            with self._session.read() as tx:
                files = tx.files.by_id(claims.values())
            for name, id in claims.items():
                if id not in files or not name.startswith(files[id].path or "/"):
                    self._job.warn(
                        f"{self._source.show(name)} was claimed by a stage other than this one, or since its backup. "
                        "To import it, rename it."
                    )

    def rivals(self) -> Iterator[Feed]:
        """Yields the other feeds that look into this inbox, unless neither moves anything out of it."""
        own = inbox_of(self._feed)
        for name in sorted(set(feed_names(self._feed.project)) - {self._feed.name}):
            with suppress(LoadbayError):  # that feed's own run says what is wrong with it
                other, inbox = _inbox(self._feed.project, name)
                if inbox == own and not other.source.after == self._feed.source.after == "keep":
                    yield other

    def warn_of_rivals(self, entries: list[SourceFile]) -> None:
        """Warns where another feed would take one of these files too. Only the first to look gets it."""
        for other in self.rivals() if entries else ():
            if wanted := [entry.name for entry in entries if matches(other.source.pattern, entry.name)]:
                self._job.warn(
                    f"{wanted[0]} also matches the feed {other.name}, and only one of the two gets it. "
                    "Narrow `source.pattern`."
                )
