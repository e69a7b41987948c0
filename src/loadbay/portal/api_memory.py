"""Remembered fixes and look-ups as JSON."""

from typing import Annotated

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from loadbay.portal.api import AS_FORM, download
from loadbay.portal.api_clearing import Previewed, Table
from loadbay.portal.guard import UserProject
from loadbay.portal.strict import StrictRoute
from loadbay.results import Change, Remembered

router = APIRouter(prefix="/api", tags=["Remembered fixes"], route_class=StrictRoute)


class Meaning(Previewed):
    column: str
    old: str
    new: str
    row: str | None = None


@router.get("/feeds/{feed}/remembered")
def remembered(project: UserProject, feed: str) -> list[Remembered]:
    """The feed's remembered fixes."""
    return project.remembered(feed)


@router.post("/feeds/{feed}/remembered")
def remember(project: UserProject, feed: str, body: Meaning) -> Change:
    """Remembers that `old` means `new` in this column, and mends the open rows."""
    return project.remember(feed, **dict(body))


@router.delete("/feeds/{feed}/remembered/{id}")
def forget(project: UserProject, feed: str, id: int) -> None:
    """Forgets a remembered fix. The rows that it has mended keep their new values."""
    project.forget(feed, id)


@router.get("/feeds/{feed}/remembered-list", response_class=StreamingResponse)
def write_list(project: UserProject, feed: str) -> StreamingResponse:
    """The feed's remembered fixes as CSV."""
    return download(f"{feed}_remembered.csv", lambda out: project.write_remembered(out, feed))


@router.post("/feeds/{feed}/remembered-list")
def remember_list(project: UserProject, feed: str, form: Annotated[Table, AS_FORM], dry_run: bool = False) -> Change:
    """Remembers the fixes in a CSV file or a workbook with the columns Column, Old and New."""
    return project.remember_list(feed, form.file.file, **form.options(dry_run))


@router.get("/rows/{row}/nearest", tags=["Rows"])
def nearest(project: UserProject, row: str) -> dict[str, list[str]]:
    """For each of the row's cells whose value a look-up lacks, gives the look-up's most similar values."""
    return project.nearest(row)
