"""Moves a staged file to `success` or `error`. Every step can be repeated, and none overwrites."""

import io
import itertools
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import IO

import polars as pl

from loadbay.core.records import now, sha256_of, storable_text
from loadbay.errors import AwayError, LoadbayError, SetupError, Stopped
from loadbay.importing.arrivals import marker_of
from loadbay.job import Job, durable
from loadbay.messages import CONCATENATED, Audience, Message, import_errors
from loadbay.reading.openpgp import can_encrypt, encrypted
from loadbay.reports.error_file import write_causes, write_error_file
from loadbay.results import FileStatus, RowStatus, count_open
from loadbay.settings import SourceSettings
from loadbay.sources import Source, describe
from loadbay.stage import StagedFile, Transaction

CLAIM = ".loadbay-"
_MOST_FILES = 25
_ENCRYPTED = ".pgp"
_NOT_TOLD = "The reason may quote the encrypted file, so it is not written here. Ask the receiver."
_TIME = "%Y%m%d%H%M%S"
_DELETED = ""  # the destination of a file that is to be deleted


def split_name(name: str) -> tuple[str, str]:
    """Returns a name's stem, cut short enough to add to, and its extension."""
    found = re.fullmatch(r"(.+?)((?:\.\w{1,5}(?=\.(?:gz|pgp|gpg|asc)$))?\.\w{1,8})?", name, re.DOTALL | re.IGNORECASE)
    stem, extension = found.groups("") if found else (name, "")
    return stem.encode()[:210].decode(errors="ignore"), extension


def free_name(source: Source, folder: str, name: str) -> str:
    stem, extension = split_name(name)
    # A daily file would make counting from 2 ever slower.
    names = itertools.chain([name], (f"{stem}_{now():%Y%m%d%H%M%S}_{n}{extension}" for n in itertools.count(1)))
    return next(path for name in names if not source.stat(path := posixpath.join(folder, name)))


def marker_path(settings: SourceSettings, file: StagedFile) -> str:
    """Gives the path of a file's marker between the file's claim and its move."""
    if file.path.startswith(CLAIM):
        return f"{file.path}.marker"
    folder, name = posixpath.split(file.path)
    return posixpath.join(folder, marker_of(settings, name) or "")


def _to_list(tx: Transaction, file: StagedFile) -> list[StagedFile]:
    """Gives the files for which this one's move writes an error file.

    If a returned file has left a row in error, the partner gets a new error file of the file that has that row.
    """
    left = tx.rows.open_after(file, also_awaiting=False) if file.is_returned else []
    corrected = tx.files.by_id(id.file_id for id in left).values() if left else []
    return [file, *corrected] if tx.rows.had_errors(file.id) else list(corrected)


class Mover:
    def __init__(self, job: Job, source: Source) -> None:
        self._job, self._session, self._source, self._settings = job, job.session, source, source.settings

    def move(self, files: list[tuple[StagedFile, Message | None]]) -> None:
        """Moves each file. One that comes with a reason always goes to `error`.

        Files whose names cannot collide share their transactions.
        """
        bundle: dict[str, tuple[StagedFile, Message | None]] = {}
        for file, reason in files:
            # A name with a time in it may be the one that another file is about to get.
            stem = re.sub(r"_(?:error_)?\d{14}.*", "", split_name(file.name)[0].casefold())
            if stem in bundle or len(bundle) == _MOST_FILES:
                self._move_together(bundle.values())
                self._job.raise_if_stopped()
                bundle = {}
            bundle[stem] = file, reason
        if bundle:
            self._move_together(bundle.values())

    def _move_together(self, files: Iterable[tuple[StagedFile, Message | None]]) -> None:
        plans, moved = [], []
        for file, reason in files:
            self._job.tally.touched.add(file.id)
            with self._noting_trouble(file):
                plans.append(self._plan(file, reason) if file.destination is None else file)
        for file in self._record(plans):
            with self._noting_trouble(file):
                moved.append(self._carry_out(file))
        with self._session.write(self._job.feed.name) as tx:
            for file in moved:
                tx.steps.finish_move(file.id, file.moved_to, file.error_file and self._source.show(file.error_file))
        durable("move recorded")
        for file in moved:
            self._job.log_file(
                file, f"moved to {file.moved_to}" if file.moved_to else "was gone" if file.destination else "deleted"
            )

    @contextmanager
    def _noting_trouble(self, file: StagedFile) -> Iterator[None]:
        """Turns a failed move into the feed's trouble. The next run tries the move again."""
        try:
            yield
        except OSError as error:
            message = (
                f"{file.name} is staged but could not be moved: {describe(error)}. Check the folders "
                "`source.success` and `source.error`. The next run tries the move again, without a second import."
            )
            self._job.tally.add_trouble(file.feed, AwayError(message))
        except (LoadbayError, Stopped):
            raise
        except (Exception, pl.exceptions.PanicException):  # a bug, which must not block the files after this one
            self._job.tally.add_bug(file.feed)

    def _plan(self, file: StagedFile, reason: Message | None) -> StagedFile:
        for part in file.parts:
            if (found := self._source.stat(part.path)) and self._source.renames and found.size != part.size:
                reason = import_errors.CHANGED_AFTER_READING(size_read=part.size, size=found.size)
        if file.reason_message and reason:
            reason = CONCATENATED(first=file.reason_message, second=reason)
        reason = reason or file.reason_message
        with self._session.read() as tx:
            has_errors = file in (to_list := _to_list(tx, file))
        destination, *of_twin = (self._destination(part, is_clean=not (reason or has_errors)) for part in file.parts)
        twin = file.twin and replace(file.twin, destination=of_twin[0])
        beside = destination if reason or has_errors else posixpath.join(self._settings.error, file.name)
        error_file = self._error_name(beside, "csv" if to_list else "txt") if reason or to_list else None
        return replace(file, destination=destination, error_file=error_file, reason_message=reason, twin=twin)

    def _destination(self, part: StagedFile, *, is_clean: bool) -> str:
        folder = self._settings.success if is_clean else self._settings.error
        if posixpath.dirname(part.path) == folder.rstrip("/"):  # it was imported again from there
            return part.path
        if part.is_twin and part.destination and not self._source.stat(part.path):  # an earlier plan has moved it
            return part.destination
        return _DELETED if self._settings.after == "delete" and is_clean else free_name(self._source, folder, part.name)

    def _record(self, plans: list[StagedFile]) -> list[StagedFile]:
        with self._session.write(self._job.feed.name) as tx:
            files = [
                tx.steps.plan_move(f.id, f.destination or _DELETED, f.error_file, f.reason_message, f.twin)
                for f in plans
            ]
        durable("move planned")
        return files

    @cached_property
    def _encrypts(self) -> bool:
        return can_encrypt(self._job.feed)

    def _error_name(self, destination: str, extension: str) -> str:
        folder, name = posixpath.split(destination)
        times = (now() + timedelta(seconds=seconds) for seconds in itertools.count())
        stems = (posixpath.join(folder, f"{split_name(name)[0]}_error_{time:{_TIME}}") for time in times)
        extension += _ENCRYPTED if self._encrypts else ""
        return next(f"{stem}.{extension}" for stem in stems if not self._source.stat(f"{stem}.{extension}"))

    def _carry_out(self, file: StagedFile) -> StagedFile:
        """Writes the error file and makes the planned move. It returns the file with its `moved_to`."""
        if (file.error_file or "").endswith(_ENCRYPTED) and not self._encrypts:  # the key has expired since the plan
            (file,) = self._record([replace(file, error_file=(file.error_file or "").removesuffix(_ENCRYPTED))])
        if file.error_file:
            self._write_error_files(file, file.error_file)
            durable("error file written")
        for part in reversed(file.parts):
            if not (moved := self._put_away(part)):
                return self._carry_out(*self._record([self._plan(file, None)]))
        return replace(file, moved_to=moved.moved_to if moved else None)

    def _put_away(self, part: StagedFile) -> StagedFile | None:
        """Moves one file with its marker. It returns None if another file has taken its place meanwhile."""
        source, destination, found = self._source, part.destination or _DELETED, self._source.stat(part.path)
        # Without a claim, another stamp is a new arrival, which must stay.
        is_ours = found is not None and (source.renames or found.stamp == part.stamp)
        if found and is_ours and destination != part.path:
            if destination and (taken := source.stat(destination)):
                if taken.size != found.size or self._digest(destination) != self._digest(part.path):
                    return None
                source.put_away(part.path, found.stamp, None)  # an earlier move got half-way
            else:
                source.put_away(part.path, found.stamp, destination)
            durable("file moved")
        if self._settings.marker and (is_ours or not found) and destination != part.path:
            self._move_marker(part, destination)
        is_there = destination and (is_ours or source.stat(destination))
        return replace(part, moved_to=source.show(destination) if is_there else None)

    def _digest(self, path: str) -> str:
        with self._source.open(path) as stream:
            return sha256_of(stream)

    def _write_error_files(self, file: StagedFile, path: str) -> None:
        """Writes the error files and the reason. Of an encrypted file, no clear text goes back to the source."""
        stem, kind = path.removesuffix(_ENCRYPTED).rsplit(".", 1)
        may_quote = path.endswith(_ENCRYPTED) or not self._settings.pgp_key
        feed = self._job.feed
        audience = Audience.TEAM if self._settings.error_detail == "full" else Audience.PARTNER
        with self._session.read() as tx:
            to_list = _to_list(tx, file) if kind == "csv" else []
        for at, listed in enumerate(to_list):
            # Each further one is named as if it had been written a second later.
            time = datetime.strptime(stem[-14:], _TIME) + timedelta(seconds=at)
            if not self._source.stat(own := f"{stem[:-14]}{time:{_TIME}}{path[len(stem) :]}"):
                with tempfile.TemporaryFile() as content:
                    if may_quote:
                        write_error_file(self._session, feed, listed, content, audience, as_staged=listed is file)
                    else:
                        write_causes(self._session, listed, content)
                    content.seek(0)
                    self._put(own, content)
        if file.reason_message:
            status = "FAILED: " if file.status == FileStatus.FAILED else ""
            # A file without a hash was never decrypted, so its reason holds nothing of it.
            reason = file.reason_message.render(audience) if may_quote or not file.sha256 else _NOT_TOLD
            text = f"{file.name} (file {file.id} of the feed {file.feed})\n{status}{reason}\n"
            suffix = _ENCRYPTED if path.endswith(_ENCRYPTED) else ""
            self._put(f"{stem}.txt{suffix}", io.BytesIO(storable_text(text).encode()))

    def _put(self, path: str, content: IO[bytes]) -> None:
        with encrypted(content, self._job.feed) if path.endswith(_ENCRYPTED) else nullcontext(content) as out:
            self._source.put(path, out)

    def _move_marker(self, file: StagedFile, destination: str) -> None:
        marker, (folder, name) = marker_path(self._settings, file), posixpath.split(destination)
        beside = posixpath.join(folder, marker_of(self._settings, name) or "")
        if destination and self._source.stat(marker) and not self._source.stat(beside):
            self._source.move(marker, beside)
        else:
            self._source.delete(marker)
        durable("marker moved")


def move_delivered(job: Job, source: Callable[[], Source], fault: SetupError | None) -> None:
    """Under `move_after = "delivery"`, moves the files that are delivered or that should wait no longer."""
    with job.session.read() as tx:
        waiting = [f for f in tx.files.waiting(job.feed.name) if f.is_staged and f.status != FileStatus.FAILED]
    timeout = timedelta(seconds=job.feed.source.delivery_timeout)
    due = []
    for file in waiting:
        reason = None
        # A file that waits for its open rows goes at once, since the partner may correct its error file.
        if RowStatus.READY in file.rows and file.destination is None and not (file.gate and count_open(file.rows)):
            if not fault and now() - file.arrived_at < timeout:
                continue
            cause = job.tally.troubles[0].message if fault else "`source.delivery_timeout` has passed."
            condition = "it passes the gate" if file.gate else "the target takes them"
            reason = import_errors.MOVED_BEFORE_DELIVERY(condition=condition, cause=cause)
        due.append((file, reason))
    if due:
        Mover(job, source()).move(due)
