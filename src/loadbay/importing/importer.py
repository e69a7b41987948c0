"""The import process: takes files from the source, in order, and stages them."""

import io
import posixpath
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO, TypeVar

from loadbay import duplicates
from loadbay.clearing import follow_key_reading
from loadbay.clearing.label import Label
from loadbay.core.records import storable_text
from loadbay.duplicates.key_digest import needs_confirmation
from loadbay.errors import AwayError, FileFailed, SetupError, UsageError
from loadbay.importing.arrivals import Arrivals
from loadbay.importing.bundle import bundles
from loadbay.importing.claims import Claims
from loadbay.importing.file_order import record_discovery
from loadbay.importing.loader import Loader
from loadbay.importing.mailroom import put_mails_away
from loadbay.importing.mover import Mover
from loadbay.importing.replying import REPLY
from loadbay.importing.resolver import resolve
from loadbay.importing.sequence import Series
from loadbay.importing.spool import Spool
from loadbay.importing.suspects import may_have_crashed
from loadbay.importing.twins import paired
from loadbay.job import Job, durable
from loadbay.messages import import_errors
from loadbay.reading import check_size
from loadbay.reading.pairs import bound
from loadbay.results import FileStatus, format_counts
from loadbay.sources import Source, SourceFile, describe
from loadbay.stage import Failed, StagedFile

T = TypeVar("T")

_LARGEST_KEPT = 10**9  # bytes of a FAILED file that the stage keeps, where the source does not


class Importer:
    """Imports one feed's files. Its caller holds the feed's import lock."""

    def __init__(self, job: Job, source: Source) -> None:
        self._job, self._feed, self._session, self._source = job, job.feed, job.session, source
        self._loader, self._mover = Loader(job), Mover(job, source)
        self._claims, self._spool = Claims(job, source), Spool(job)

    def resume(self, *, is_adoption: bool = False) -> None:
        """Finishes what an earlier run left, so that no later file overtakes it, and follows edits of the feed.

        An adoption may follow although a changed key reading has stopped the feed, since it ends that stop.
        """
        name = self._feed.name
        with self._session.read() as tx:
            duplicates.require_key_form(tx, self._feed)
            duplicates.require_own_name(tx, self._feed)
            is_stopped = needs_confirmation(tx, self._feed)
            unfinished, waiting, known = tx.files.unfinished(name), tx.files.waiting(name), tx.feeds.get(name)
        if (known.rules, known.ends) != (self._feed.rules_version, ends := duplicates.ends_of(self._feed)):
            with self._session.write(name) as tx:
                tx.feeds.note(name, rules=self._feed.rules_version, ends=ends)
        self._spool.clear_what_is_left()
        for file in waiting:
            if file.is_staged:
                self._move(file)
        unread_files = [file for file in unfinished if file.step == "reading"]
        if unread_files:  # unless an exception has interrupted it, a process has died with these files
            interrupted_ids = self._spool.pop_interrupted_ids(unread_files)
            self._loader.suspects.file_ids |= {file.id for file in unread_files} - interrupted_ids
        with self._track_reading(unread_files):
            for file in sorted(unfinished, key=lambda file: file.step == "reading"):
                if file.step == "reading" and not file.adopted:
                    if is_adoption and is_stopped:
                        continue
                    follow_key_reading(self._job)
                self._import(file, is_resumed=True)
        if not (is_adoption and is_stopped):
            follow_key_reading(self._job)

    @contextmanager
    def _track_reading(self, files: list[StagedFile]) -> Iterator[None]:
        """If an exception leaves `files` unread, record that, so that the next run does not suspect them of a crash."""
        suspects = self._loader.suspects
        try:
            yield
        except BaseException:
            if files:
                self._spool.record_interruption([file for file in files if file.id not in suspects.file_ids])
            raise
        finally:
            suspects.close()
            suspects.file_ids.clear()

    def look(self, arrivals: Arrivals) -> tuple[list[SourceFile], list[SourceFile], list[StagedFile]]:
        """Returns all files of the inbox, those to take now, and those that were imported before and left there."""
        entries = self._source.list()
        with self._session.read() as tx:
            if names := [entry.name for entry in entries if REPLY in entry.name]:
                ours = tx.replies.known(names)
                entries = [entry for entry in entries if entry.name not in ours]
            names = [entry.name for entry in entries]
            known = tx.files.in_place(self._feed.name, None if self._source.lines_pattern else names)
        stamps = {(entry.path, entry.stamp) for entry in entries}
        taken = {(part.path, part.stamp) for file in known for part in file.parts}
        return entries, arrivals.look(entries, taken), [file for file in known if (file.path, file.stamp) in stamps]

    def take(self, arrivals: Arrivals) -> None:
        if not self._source.may_be_shared and (other := next(self._claims.rivals(), None)):
            raise SetupError(
                f"The feed {other.name} reads {self._source.show()} too, and one would move the other's mails away. "
                "Give each feed a folder of its own."
            )
        entries, settled, known = self.look(arrivals)
        self._claims.warn_of_strays(entries)
        self._claims.warn_of_rivals(settled)
        for file in known:
            if file.place == "kept" and self._source.moves_files:
                with self._session.write(self._feed.name) as tx:
                    file = tx.steps.stop_keeping(file.id)
                self._move(file)
        waiting = {storable_text(entry.name) for entry in entries}
        if self._source.lines_pattern:
            settled = paired(self._job, self._source, settled, arrivals.seen)
        record_discovery(self._job, settled, arrivals.seen)
        for bundle in self._in_order(settled, arrivals):
            self._job.raise_if_stopped()
            self._job.rules.lookups_digest()  # if one cannot be read, the files wait in the inbox
            arrivals.forget(bundle)
            claimed_files = self._claims.claim(bundle)
            with self._track_reading(claimed_files):
                waiting -= {file.name for file in self._import_all(claimed_files)}
        self._claims.report_restless(waiting)
        put_mails_away(self._job, self._source)

    def _in_order(self, settled: list[SourceFile], arrivals: Arrivals) -> Iterator[list[SourceFile]]:
        """Yields the bundles to import, in order. Under `source.sequence`, each is chosen after the last is done."""
        feed = self._feed
        if not feed.source.sequence:
            may_bundle = self._job.rules.knows_no_file and not (feed.source.pgp_key or feed.snapshot)
            yield from bundles(settled) if may_bundle else ([entry] for entry in settled)
            return
        left, unsettled = list(settled), arrivals.others_than(settled)
        while left:
            with self._session.read() as tx:
                series = Series(tx, feed)
            if not (entry := series.next_of(left, unsettled)):
                return
            left.remove(entry)
            yield [entry]

    def _import_all(self, files: list[StagedFile]) -> Iterator[StagedFile]:
        """Imports claimed files, and yields each that was not given back. Small ones may share a transaction."""
        contents = {}
        for file in files if files[1:] else ():
            with suppress(OSError):  # `_import` says what is wrong
                if isinstance(content := self._fetch(file, lambda stream: stream.read()), bytes):
                    contents[file.id] = file.name, content
        plain = self._loader.judge_ahead(contents) if contents else set()
        for is_plain, run in groupby(files, lambda file: file.id in plain):
            if not is_plain:
                yield from filter(self._import, run)
                continue
            with self._session.together(self._feed.name):
                staged = [self._loader.stage(file, io.BytesIO(contents[file.id][1])) for file in run]
            for file in staged:
                if file.status == FileStatus.FAILED and not self._stamp(file):
                    self._keep_copy(file, io.BytesIO(contents[file.id][1]))
                self._spool.clear(file)
            self._staged(*staged)
            yield from staged

    def _import(self, file: StagedFile, *, is_resumed: bool = False) -> bool:
        """Reads, resolves and moves a claimed file. It returns False if the file had changed, and was given back."""
        try:
            if file.step != "reading":
                resolve(self._job, file)
            elif result := self._fetch(file, partial(self._loader.read, file)):
                self._loader.finish(file, result)
            elif not file.path or "/" in file.path or (is_resumed and self._is_gone(file)):
                self._loader.finish(file, Failed(import_errors.INTERRUPTED()))  # it cannot arrive again by itself
            else:
                self._spool.clear(file)
                self._claims.give_back(file)
                return False
            self._spool.clear(file)
        except OSError as error:
            raise AwayError(
                f"{file.name} cannot be read: {describe(error)}. The next run tries again, and later files wait. "
                f"To give it up, run `loadbay withdraw {file.id} --reason TEXT`."
            ) from None
        with self._session.read() as tx:
            file = tx.files.get(file.id)
        self._staged(file)
        return True

    def _is_gone(self, file: StagedFile) -> bool:
        return not (self._source.stat(file.path) or self._source.stat(file.name))

    def _stamp(self, file: StagedFile) -> str | None:
        found = self._source.stat(file.path) if file.path else None
        return found.stamp if found else None

    def _fetch(self, file: StagedFile, read: Callable[[IO[bytes]], T]) -> T | Failed | None:
        """Reads a file with `read`, or returns None if it has changed or gone since it settled."""
        copies = [(part, self._spool.path(part)) for part in file.parts]
        try:
            if any(not copy.exists() and self._stamp(part) != part.stamp for part, copy in copies):
                return None
            with ExitStack() as stack:
                streams = [stack.enter_context(self._opened(part, copy)) for part, copy in copies]
                result = read(stream := stack.enter_context(bound(*streams)))
                stamps = [(self._stamp(part), part.stamp, copy.exists()) for part, copy in copies]
                if any(has_copy and not stamp for stamp, _, has_copy in stamps):  # the source has deleted it
                    self._keep_if_failed(file, stream, result)
        except FileFailed as failure:
            return Failed(failure.get_message())
        except PermissionError as error:
            return Failed(import_errors.PERMISSION_DENIED(cause=describe(error)))
        except FileNotFoundError:
            return None
        return result if all(stamp == was or (has_copy and not stamp) for stamp, was, has_copy in stamps) else None

    def _opened(self, part: StagedFile, copy: Path) -> AbstractContextManager[IO[bytes]]:
        if not copy.exists():
            check_size(part.size, self._feed.limits)
            self._spool.secure(self._source, part)
        return copy.open("rb") if copy.exists() else self._source.open(part.path)

    def _keep_if_failed(self, file: StagedFile, stream: IO[bytes], result: object) -> None:
        if isinstance(result, Failed):
            self._keep_copy(file, stream)

    def _keep_copy(self, file: StagedFile, stream: IO[bytes]) -> None:
        if stream.seek(0, io.SEEK_END) <= _LARGEST_KEPT:
            with self._session.write(self._feed.name) as tx:
                tx.uploads.keep(file.id, stream)

    def _staged(self, *files: StagedFile) -> None:
        for file in files:
            staged = f"{'staged at the gate' if file.gate else 'staged'}: {format_counts(file.rows)}"
            self._job.log_file(file, "FAILED" if file.status == FileStatus.FAILED else staged)
        self._move(*(file for file in files if file.place == "waiting"))

    def _move(self, *files: StagedFile) -> None:
        is_due = not self._feed.moves_after_delivery
        self._mover.move([(file, None) for file in files if is_due or file.status == FileStatus.FAILED])

    def take_in(self, name: str, stream: IO[bytes], label: Label) -> None:
        """Takes an upload, or with the action "adopt" a list of what the target holds."""
        self._job.rules.lookups_digest()
        with self._session.write(self._feed.name) as tx:
            file = tx.steps.hand_in(self._feed.name, name, label.author, adopted=label.action == "adopt")
            tx.history.open(*label, file.feed, file.id)
        result = self._loader.read(file, stream)
        self._keep_if_failed(file, stream, result)
        self._staged(self._loader.finish(file, result))

    def reimport(self, id: int, label: Label) -> None:
        """Reads a FAILED file again. It keeps its id, and so its place in the order of arrival."""
        with self._session.read() as tx:
            file = tx.files.get(id)
            namesakes = [
                other for other in tx.files.matching([file.feed], file.name) if other.id > id and other.records
            ]
        if file.status != FileStatus.FAILED:
            raise UsageError(f"File {id} is {file.status}. Only a FAILED file is read again; for rows, use `retry`.")
        if may_have_crashed(file):
            self._loader.suspects.file_ids.add(file.id)
        path = file.destination if file.place == "done" else file.path
        if path and (found := self._source.stat(path)):
            self._reimport_from_source(file, path, found, label)
        elif not self._reimport_from_stage(file, label):
            where = f"is no longer at {self._source.show(path)}" if path else "is no longer kept"
            raise UsageError(f"{file.name} {where}. Drop or upload it again.")
        if namesakes:
            self._job.warn(
                f"File {namesakes[-1].id} came later under the same name, {file.name}. If that was this file sent "
                "again, "
                f"take this one back before it is delivered: loadbay withdraw {id} --reason TEXT"
            )

    def _reimport_from_source(self, file: StagedFile, path: str, found: SourceFile, label: Label) -> None:
        if twin := file.twin:
            place = (twin.destination if file.place == "done" else twin.path) or ""
            if not (lines := self._source.stat(place)):
                raise UsageError(f"{twin.name} is no longer at {self._source.show(place)}. Drop both files again.")
            file = replace(file, twin=replace(twin, path=place, size=lines.size, stamp=lines.stamp, destination=None))
        if file.error_file:  # the reason in that file is about to be out of date
            self._source.delete(posixpath.join(posixpath.dirname(path), posixpath.basename(file.error_file)))
        with self._session.write(self._feed.name) as tx:
            tx.uploads.drop(file.id)
            file = tx.steps.read_again(file, path, found.size, found.stamp)
            tx.history.open(*label, file.feed, file.id)
        durable("reimport recorded")
        self._import(file)

    def _reimport_from_stage(self, file: StagedFile, label: Label) -> bool:
        """Imports the stage's own copy of a FAILED file, or returns False if there is none."""
        with tempfile.TemporaryFile() as copy:
            with self._session.write(self._feed.name) as tx:
                if not tx.uploads.copy(file.id, copy):
                    return False
                file = tx.steps.read_again(file, "", 0, "")
                tx.history.open(*label, file.feed, file.id)
            file = self._loader.stage(file, copy)
        if file.status != FileStatus.FAILED:
            with self._session.write(self._feed.name) as tx:
                tx.uploads.drop(file.id)
        self._staged(file)
        return True
