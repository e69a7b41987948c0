"""A file's progress: it is read, resolved, staged and moved. Each step checks where the file stands."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sqlalchemy as sa

from loadbay.core.reasons import CHECKING, Reason
from loadbay.core.records import Layout, now
from loadbay.core.transitions import UNSENT, IllegalTransition
from loadbay.messages import Message
from loadbay.results import FileStatus, Forecast, RowStatus, count_open
from loadbay.stage.files import StagedFile, Twin, to_columns, to_file
from loadbay.stage.queries import Queries
from loadbay.stage.tables import COUNTS, batches, files, replies, uploads

_READING, _RESOLVING, _STAGED = (files.c.step == step for step in ("reading", "resolving", "staged"))
_TO_BE_MOVED = _STAGED & (files.c.place == "waiting")
_READ, _RESOLVED = ~_READING, _RESOLVING & (files.c.imported == 0)
_FAILED, _KEPT = files.c.status == FileStatus.FAILED, files.c.place == "kept"
_IS_FILE = files.c.id == sa.bindparam("file")
_ADD, _DROP_BATCHES = files.insert().returning(files), batches.delete().where(batches.c.file_id == sa.bindparam("file"))
_ADOPTED = "Adopted: the target held these rows already, so nothing was sent."


@dataclass(frozen=True)
class Read:
    """What is known of a file that was read to its end."""

    sha256: str
    same_as: int | None
    warnings: int = 0
    skipped_lines: int = 0
    skipped: list[str] = field(default_factory=list)
    lines: int | None = None
    doubts: list[Reason] = field(default_factory=list)  # the signs that reading it has shown
    snapshot: Forecast | None = None
    ends_open: bool = False
    cells_hash: str | None = None
    number: int | None = None


@dataclass(frozen=True)
class Failed:
    """Why a file cannot be used, and its hash if we got that far."""

    reason: Message
    sha256: str | None = None
    same_as: int | None = None
    number: int | None = None


class FileSteps(Queries):
    def _add(self, **values: Any) -> StagedFile:
        values = {"status": FileStatus.IMPORTING, "step": "reading", "arrived_at": now()} | values
        return to_file(self._db.execute(_ADD, to_columns(values)).mappings().one())

    def _step(self, id: int, stands: sa.ColumnElement[bool], /, **values: Any) -> StagedFile:
        if not (found := self._db.execute(_update(stands), {"file": id, **to_columns(values)}).mappings().first()):
            raise IllegalTransition(f"file {id} is not where this step starts: {stands}")
        return to_file(found)

    def _without_rows(self, id: int, /, **values: Any) -> StagedFile:
        file = self._step(id, _READING, records=0, imported=0, deletes=0, missing=0, **values)
        self._db.execute(_DROP_BATCHES, {"file": id})
        return file

    def arrive(self, feed: str, name: str, size: int, stamp: str, *, stays: bool, path: str, **more: Any) -> StagedFile:
        """Records a file on the source. If it `stays` there, no move follows."""
        place = "kept" if stays else "waiting"
        return self._add(feed=feed, name=name, size=size, stamp=stamp, path=path, place=place, **more)

    def hand_in(self, feed: str, name: str, by: str | None, *, adopted: bool = False, **more: Any) -> StagedFile:
        """Records a file that has no place on the source."""
        more |= {"adopted": True, "reason": _ADOPTED} if adopted else {}
        return self._add(feed=feed, name=name, size=0, stamp="", path="", place="done", uploaded_by=by, **more)

    def claim(self, id: int, path: str, twin: Twin | None) -> StagedFile:
        """Records the name that the file is about to get on the source."""
        return self._step(id, _READING, path=path, twin=twin)

    def restamp(self, id: int, stamp: str, twin: Twin | None) -> StagedFile:
        """Records the stamp that the file has under its new name. In an object store, a rename changes the time."""
        return self._step(id, _READING, stamp=stamp, twin=twin)

    def give_back(self, id: int) -> None:
        """Forgets a file that changed or vanished before it was read."""
        self._without_rows(id)
        self._db.execute(uploads.delete().where(uploads.c.file_id == id))
        self._db.execute(files.delete().where(files.c.id == id))

    def start_reading(self, id: int, layout: Layout, rules: str, first_name: str | None) -> StagedFile:
        """Notes a file's layout and rules, and drops the batches that an interrupted reading has left."""
        return self._without_rows(id, layout=layout, rules=rules, first_name=first_name)

    def update_layout(self, id: int, layout: Layout) -> StagedFile:
        return self._step(id, _READING, layout=layout)

    def finish_reading(self, id: int, result: Read | Failed) -> StagedFile:
        if isinstance(result, Failed):
            return self._without_rows(id, status=FileStatus.FAILED, step="staged", **vars(result))
        return self._step(id, _READING, step="resolving", **vars(result))

    def owe_reply(self, id: int, is_owed: bool) -> StagedFile:
        return self._step(id, _READ, owes_reply=is_owed)

    def admit(self, id: int, doubts: list[Reason], behind: list[int]) -> StagedFile:
        """Puts a file that has just been read at the gate, until its first review."""
        return self._step(id, _RESOLVING, gate=[CHECKING], doubts=doubts, behind=behind, approved_by=None)

    def note_reasons(self, id: int, reasons: list[Reason]) -> StagedFile:
        """Notes why a file waits at the gate. Without any reason, it has passed."""
        return self._step(id, _READ, gate=reasons)

    def note_doubts(self, id: int, doubts: list[Reason]) -> None:
        self._step(id, _READ, doubts=doubts)

    def note_behind(self, id: int, behind: list[int]) -> None:
        self._step(id, _READ, behind=behind)

    def note_approval(self, id: int, by: str | None) -> None:
        self._step(id, _READ, approved_by=by)

    def note_changing(self, id: int, change: str | None) -> None:
        self._step(id, _READ, changing=change)

    def note_corrected(self, id: int, corrected: int) -> None:
        """Names the file that a returned error file corrects."""
        self._step(id, _RESOLVING, part_of=corrected)

    def finish_resolving(self, id: int) -> StagedFile:
        file = self._step(id, _RESOLVED, step="staged")
        return self._step(id, _STAGED, status=FileStatus.ERROR if count_open(file.rows) else FileStatus.SUCCESS)

    def plan_move(
        self, id: int, destination: str, error_file: str | None, reason: Message | None, twin: Twin | None
    ) -> StagedFile:
        return self._step(id, _TO_BE_MOVED, destination=destination, error_file=error_file, reason=reason, twin=twin)

    def finish_move(self, id: int, moved_to: str | None, error_file: str | None) -> None:
        self._step(id, _TO_BE_MOVED, place="done", moved_to=moved_to, error_file=error_file)

    def read_again(self, file: StagedFile, path: str, size: int, stamp: str) -> StagedFile:
        """Starts a FAILED file over, from where it lies now. Without a `path`, that is the stage's own copy."""
        place = ("kept" if file.place == "kept" else "waiting") if path else "done"
        where = {"place": place, "path": path, "size": size, "stamp": stamp, "twin": file.twin if path else None}
        anew = {"reason": _ADOPTED if file.adopted else None, "purged": False}
        anew |= dict.fromkeys(["destination", "moved_to", "error_file", "withdrawal"])
        return self._step(file.id, _FAILED, status=FileStatus.IMPORTING, step="reading", **where, **anew)

    def note_mail_folder(self, id: int, folder: str) -> None:
        """Notes where a file's mail goes. The file stays known, so that its mail is not imported if it comes back."""
        self._step(id, _KEPT, moved_to=folder)

    def stop_keeping(self, id: int) -> StagedFile:
        """Makes a file that was left in the inbox one that is to be moved."""
        return self._step(id, _KEPT, place="waiting")

    def withdraw(self, id: int, change: int | None) -> None:
        """Marks a file as withdrawn by this change, so that none of its rows is sent. None takes the mark away."""
        self._step(id, _STAGED, withdrawal=change)

    def note_key_reading(self, id: int, reading: str) -> None:
        self._step(id, _STAGED, key_reading=reading)

    def purge(self, id: int, *, is_done: bool) -> None:
        """Drops the skipped lines. Once nothing of the file is left to drop, later purges pass it by."""
        self._step(id, _STAGED, purged=is_done, skipped=[])

    def count_apart(self, id: int, **more: int) -> None:
        """Adds to a file's `deletes`, `missing` or `unchanged`."""
        if any(more.values()):
            values = {name: files.c[name] + count for name, count in more.items()}
            self._db.execute(files.update().where(files.c.id == id).values(values))

    def count(self, id: int, changes: Mapping[RowStatus, int]) -> None:
        """Applies changes to a file's counts. The status of a staged file follows them."""
        reopens = any(changes.get(status, 0) > 0 for status in UNSENT)
        by = {f"more_{column}": changes.get(status, 0) for status, column in COUNTS.items()}
        self._db.execute(_counting(), {"file": id, "more": sum(changes.values()), "reopens": reopens, **by})


@cache
def _update(stands: sa.ColumnElement[bool]) -> Any:
    return files.update().where(_IS_FILE, stands).returning(files)


@cache
def _counting() -> sa.Update:
    counts = {column: files.c[column] + sa.bindparam(f"more_{column}") for column in COUNTS.values()}
    status = sa.case((counts["error"] + counts["rejected"] > 0, FileStatus.ERROR), else_=FileStatus.SUCCESS)
    # A file that has had its reply owes another once one of its rows is unsent again.
    owes_anew = sa.bindparam("reopens", type_=sa.Boolean) & sa.exists().where(replies.c.file_id == files.c.id)
    counts |= {"records": files.c.records + sa.bindparam("more"), "revision": files.c.revision + 1}
    status = sa.case((_STAGED & ~_FAILED, status), else_=files.c.status)
    return files.update().where(_IS_FILE).values(status=status, owes_reply=files.c.owes_reply | owes_anew, **counts)
