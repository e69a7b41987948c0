"""`Project`'s calls on feeds, files and rows as JSON."""

import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import PureWindowsPath
from typing import IO, Annotated
from urllib.parse import quote

from fastapi import APIRouter, Form, Query, Response, UploadFile
from fastapi.encoders import jsonable_encoder
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse

from loadbay.core.records import storable_text
from loadbay.portal.guard import UserProject
from loadbay.portal.strict import Body, StrictRoute
from loadbay.results import FeedStatus, File, Found, History, LoggedChange, ProblemCount, Report, Row, Suggestion

router = APIRouter(prefix="/api", route_class=StrictRoute)
AS_FORM = Form(media_type="multipart/form-data")
Limit = Annotated[int, Query(ge=1, le=10_000)]


class Filters(Body):
    feed: str | None = None
    base: str | None = None
    file: int | str | None = None
    status: str | None = None
    key: str | None = None
    cause: str | None = None
    deletes: bool | None = None
    assignee: str | None = None
    older_than: str | None = None


class Why(Body):
    reason: str | None = None


class Resuming(Why):
    next: int | None = None


class Page(Filters):
    after: str | None = None
    limit: Limit = 100


def download(name: str, write: Callable[[IO[bytes]], None]) -> StreamingResponse:
    content = tempfile.TemporaryFile()  # noqa: SIM115
    write(content)
    content.seek(0)

    def chunks() -> Iterator[bytes]:
        with content:
            yield from iter(lambda: content.read(2**20), b"")

    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return StreamingResponse(chunks(), headers=headers, media_type="application/octet-stream")


class Upload(Body):
    file: UploadFile
    reason: str | None = None
    dry_run: bool = False

    @property
    def name(self) -> str:
        return PureWindowsPath(self.file.filename or "").name[-255:] or "upload.csv"


def _unless_nothing_was_taken(report: Report, is_taken: Callable[[File], bool]) -> Report | Response:
    if any(map(is_taken, report.files)):
        return report
    cause = report.troubles[0].message if report.troubles else "The portal is stopping. Try again shortly."
    return JSONResponse(jsonable_encoder(report) | {"detail": f"Nothing was imported. {cause}"}, 503)


_NO_REASON, _AS_IT_IS = Why(), Resuming()


@router.get("/status", tags=["Feeds"])
def status(project: UserProject, feed: str | None = None) -> list[FeedStatus]:
    """Each feed's counts, and what blocks it."""
    return project.status(*filter(None, [feed]))


@router.get("/feeds/{feed}/rules", tags=["Feeds"], response_class=PlainTextResponse)
def rules(project: UserProject, feed: str) -> str:
    """The feed's business rules as Markdown."""
    return project.rules(feed)


@router.post("/feeds/{feed}/pause", tags=["Feeds"])
def pause(project: UserProject, feed: str, body: Why = _NO_REASON) -> None:
    """Stops the feed's delivery."""
    project.pause(feed, reason=body.reason)


@router.post("/feeds/{feed}/resume", tags=["Feeds"])
def resume(project: UserProject, feed: str, body: Resuming = _AS_IT_IS) -> None:
    """Lets the feed's delivery go on. With `next`, it instead sets the number that `source.sequence` expects next."""
    project.resume(feed, **dict(body))


@router.post("/feeds/{feed}/resend", tags=["Feeds"])
def resend(project: UserProject, feed: str, body: Why = _NO_REASON) -> None:
    """Forgets what the target has taken, so that the next file is sent in full."""
    project.resend(feed, reason=body.reason)


@router.post("/feeds/{feed}/try", tags=["Feeds"])
def try_now(project: UserProject, feed: str) -> None:
    """Makes a watching delivery try an absent target at once."""
    project.try_now(feed)


@router.get("/files", tags=["Files"])
def files(
    project: UserProject,
    feed: str | None = None,
    status: str | None = None,
    before: int | None = None,
    last: Limit = 1000,
    name_has: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[File]:
    """The latest files, in order of arrival. For earlier ones, give the first file's id as `before`."""
    return project.files(
        feed=feed, status=status, before=before, last=last, name_has=name_has, since=since, until=until
    )


@router.get("/files/{file}", tags=["Files"])
def file(project: UserProject, file: int) -> File:
    """One file."""
    return project.file(file)


@router.get("/files/{file}/errors", tags=["Files"], response_class=StreamingResponse)
def error_file(project: UserProject, file: int) -> StreamingResponse:
    """The file's open rows as they stand now, as an error file."""
    name = PureWindowsPath(project.file(file).name).stem
    return download(f"{name}_error.csv", lambda out: project.write_error_file(out, file))


@router.post("/feeds/{feed}/files", tags=["Files"], response_model=Report)
def upload(
    project: UserProject, feed: str, form: Annotated[Upload, AS_FORM], dry_run: bool = False
) -> Report | Response:
    """Imports a file that is not on the source. It answers 503 if a trouble of the feed kept the file out."""
    report = project.upload(feed, form.name, form.file.file, reason=form.reason, dry_run=dry_run or form.dry_run)
    return _unless_nothing_was_taken(report, lambda taken: taken.name == storable_text(form.name))


@router.post("/files/{file}/reimport", tags=["Files"], response_model=Report)
def reimport(project: UserProject, file: int, body: Why = _NO_REASON) -> Report | Response:
    """Reads a FAILED file again."""
    report = project.reimport(file, reason=body.reason)
    return _unless_nothing_was_taken(report, lambda taken: taken.id == file)


@router.get("/rows", tags=["Rows"])
def rows(project: UserProject, page: Annotated[Page, Query()]) -> list[Row]:
    """Rows in file and line order. For the next page, give the last one's id as `after`."""
    return list(project.rows(**dict(page)))


@router.get("/rows/{row}", tags=["Rows"])
def history(project: UserProject, row: str) -> History:
    """One row, with its file and its changes."""
    return project.history(row)


@router.get("/search", tags=["Rows"])
def search(project: UserProject, text: Annotated[str, Query(max_length=1000)]) -> Found:
    """Finds rows by their id, their key or the end of their key, and malformed records by their text.

    Letter case and punctuation in a key are ignored.
    """
    return project.search(text)


@router.get("/problems", tags=["Rows"])
def problems(
    project: UserProject, feed: str | None = None, file: str | None = None, status: str | None = None
) -> list[ProblemCount]:
    """Counts the open rows by their first error. Each `cause` can be given to other calls as the filter `cause`."""
    return project.problems(feed=feed, file=file, status=status)


@router.get("/suggestions", tags=["Rows"])
def suggestions(project: UserProject, page: Annotated[Filters, Query()]) -> list[Suggestion]:
    """The mends that would make some of a feed's matching rows READY."""
    return project.suggestions(**dict(page))


@router.get("/changes", tags=["Rows"])
def change_log(
    project: UserProject,
    feed: str | None = None,
    author: str | None = None,
    since: str | None = None,
    until: str | None = None,
    before: int | None = None,
    last: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> list[LoggedChange]:
    """Who did what, the latest change first."""
    return project.change_log(feed=feed, author=author, since=since, until=until, before=before, last=last)
