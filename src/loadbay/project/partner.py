"""All that a partner can ask of a project.

Each answer is built from a list of the fields that a partner may see, so a field that is added later stays hidden.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import IO

from loadbay.core.problems import RETURNED
from loadbay.core.records import START, StagedRow
from loadbay.errors import Conflict, NotFound, UsageError
from loadbay.importing.mailroom import REFUSED
from loadbay.messages import Audience, request_errors
from loadbay.project import Project
from loadbay.project.base import Day, Versions, row_id
from loadbay.project.trying import tried
from loadbay.reports.error_file import write_error_file
from loadbay.reports.reply import write_reply
from loadbay.reports.rows import shown
from loadbay.reports.rules_document import describe_for_partner
from loadbay.results import OPEN, Change, File, ProblemCount, Quality, Row, RowChange, User
from loadbay.settings import Feed
from loadbay.stage import RowFilter, StagedFile, Transaction

_OF_A_FILE = ["id", "feed", "name", "status", "records", "rows", "warnings", "skipped_lines", "skipped", "sha256"]
_OF_A_FILE += ["arrived_at", "withdrawn", "part_of"]
_SKIPPED = "it cannot be changed at the moment"  # the team's reasons may name people and commands


def _is_ours(file: StagedFile) -> bool:
    """Tells whether a file is hidden from the partner: it has adopted keys, or is a mail that was refused."""
    return file.adopted or file.name == REFUSED


class Partner:
    def __init__(self, project: Project, user: User) -> None:
        self._project, self._stage = project.acting_as(user.name, user.feeds or []), project.services.stage

    def feeds(self) -> list[str]:
        return self._project.feeds()

    def settings(self, feed: str) -> Feed:
        return self._project._rules(feed).feed

    def rules(self, feed: str) -> str:
        return describe_for_partner(self._project._rules(feed))

    def _shown(self, file: File) -> File:
        """Gives a file as a partner may see it. Its `reason` must have been rendered for the partner."""
        reason = gate = None
        if file.status == "FAILED":
            reason = file.reason
        if file.gate:
            is_theirs = "incomplete" in file.reasons
            gate = "It goes on once all of its rows are right." if is_theirs else "The receiver must release it first."
        kept = {name: getattr(file, name) for name in _OF_A_FILE}
        return File(**kept, reason=reason, gate=gate, same_as=None, moved_to=None, error_file=None)

    def _staged(self, id: int) -> StagedFile:
        with self._stage.read() as tx:
            file = tx.files.find(id)
        if not file or _is_ours(file) or file.feed not in self.feeds():
            raise NotFound(request_errors.NOT_FOUND())
        return file

    def file(self, id: int) -> File:
        return self._shown(self._staged(id).public(Audience.PARTNER))

    def files(self, before: int | None, last: int) -> list[File]:
        """Gives the latest files, the last one first."""
        own, feeds = list[StagedFile](), self.feeds()
        with self._stage.read() as tx:
            while len(own) < last and (page := tx.files.matching(feeds, before=before, last=last)):
                own += [file for file in reversed(page) if not _is_ours(file)]
                before = page[0].id
        return [self._shown(file.public(Audience.PARTNER)) for file in own[:last]]

    def _rows(self, tx: Transaction, rows: list[StagedRow]) -> list[Row]:
        found = []
        for row in shown(tx, rows, Audience.PARTNER):
            problems = row.problems
            own = Row(
                row.id,
                row.feed,
                row.file,
                row.line,
                row.status,
                row.original,
                {},
                problems,
                row.error_detail,
                row.edits,
            )
            is_editable = row.editable and row.status in OPEN and not row.may_be_in_target
            is_editable &= not any(problem.rule == RETURNED for problem in problems)  # only the team can accept it
            found.append(replace(own, raw=row.raw, version=row.version, editable=is_editable, lines=row.lines))
        return found

    def rows(self, file: int, *, only_open: bool, after: str | None, limit: int) -> list[Row]:
        """Gives a page of a file's rows, without the deletes of keys that a snapshot lacks."""
        own = self._staged(file)
        row_filter = RowFilter([own.feed], own.id, statuses=OPEN if only_open else ())
        with self._stage.read() as tx:
            page = tx.rows.page(row_filter, row_id(after) if after else START, limit)
            return self._rows(tx, [row for row in page if not row.is_missing])

    def row(self, id: str) -> Row:
        self._staged(row_id(id).file_id)
        with self._stage.read() as tx:
            rows = tx.rows.get([row_id(id)])
            if not rows:
                raise NotFound(request_errors.NOT_FOUND())
            return self._rows(tx, rows)[0]

    def upload(self, feed: str, name: str, content: IO[bytes], *, dry_run: bool) -> File | None:
        author = self._project._who
        if dry_run:
            preview = tried(
                self._project._rules(feed), name, content, self._stage, by=author, audience=Audience.PARTNER
            )
            return self._shown(preview.file)
        report = self._project.upload(feed, name, content)
        return next((self.file(file.id) for file in report.files if file.uploaded_by == author), None)

    def correct(self, ids: Iterable[str], seen: Versions, edit: Callable[[Project, dict[str, int]], Change]) -> Change:
        """Checks that the partner may edit these rows, and calls `edit` with the versions that were checked."""
        rows = [self.row(id) for id in ids]
        if any(row.version != (seen or {}).get(row.id, row.version) for row in rows):
            raise Conflict(request_errors.ROW_CHANGED())
        for row in (row for row in rows if not row.editable):
            raise UsageError(request_errors.NOT_EDITABLE(line=row.line))
        try:
            change = edit(self._project, {row.id: row.version for row in rows})
        except Conflict:  # its message names the person who changed the row
            raise Conflict(request_errors.ROW_CHANGED()) from None
        details = [RowChange(r.row, None, r.was, r.status, r.edits, "", r.skipped and _SKIPPED) for r in change.details]
        skipped = {_SKIPPED: sum(change.skipped.values())} if change.skipped else {}
        kept = Change(change.id, change.changed, change.rows, skipped, details=details, versions=change.versions)
        return replace(kept, awaiting=change.awaiting)

    def write_error_file(self, out: IO[bytes], id: int) -> None:
        feed = self.settings((file := self._staged(id)).feed)
        with self._stage.session() as session:
            write_error_file(session, feed, file, out, Audience.PARTNER, as_staged=False)

    def write_reply(self, out: IO[bytes], id: int) -> None:
        if not (feed := self.settings((file := self._staged(id)).feed)).source.reply or not file.is_staged:
            raise NotFound(request_errors.NO_REPLY())
        with self._stage.read() as tx:
            write_reply(tx, feed, file, out)

    def quality(self, since: Day, until: Day) -> list[Quality]:
        """Gives the quality of the partner's feeds.

        Each cause is reduced to its column, since its words may be those of the target or of a look-up.
        """
        found = []
        for each in self._project.quality(*self.feeds(), since=since, until=until) if self.feeds() else ():
            spellings, columns = self.settings(each.feed).flat.spellings, Counter[str]()
            for cause in each.causes:
                own = spellings.get(cause.field or "")
                columns[f"A problem in {own[0]}" if own else "A problem of the whole row"] += cause.rows
            causes = [ProblemCount(each.feed, None, *counted) for counted in columns.most_common()]
            found.append(replace(each, causes=causes))
        return found
