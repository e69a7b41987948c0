"""Notes, assignees and the quality of feeds, as a page and as JSON."""

from collections.abc import Callable
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from loadbay.core.records import now
from loadbay.portal.api_money import Days
from loadbay.portal.guard import UserProject
from loadbay.portal.rendering import render
from loadbay.portal.strict import Body, StrictRoute
from loadbay.results import Quality

router = APIRouter(tags=["The team"], route_class=StrictRoute)


class Note(Body):
    text: str


class Assignment(Body):
    rows: list[str]
    to: str | None = None


def quality_page(request: Request, since: str | None, until: str, ask: Callable[[str, str], list[Quality]]) -> Response:
    since = (now().date() - timedelta(30)).isoformat() if since is None else since
    return render(request, "quality", query={"since": since, "until": until}, feeds=ask(since, until))


@router.get("/quality", include_in_schema=False)
def page(request: Request, project: UserProject, since: str | None = None, until: str = "") -> Response:
    return quality_page(request, since, until, lambda since, until: project.quality(since=since, until=until))


@router.get("/api/quality")
def quality(project: UserProject, days: Annotated[Days, Query()]) -> list[Quality]:
    """How good each feed's files were, the worst feed first."""
    return project.quality(*filter(None, [days.feed]), since=days.since, until=days.until)


@router.post("/api/rows/{row}/note")
def note(project: UserProject, row: str, body: Note) -> None:
    """Adds a note to a row's history."""
    project.note(row, body.text)


@router.post("/api/rows/assign")
def assign(project: UserProject, body: Assignment) -> None:
    """Assigns open rows to an operator or an admin. Without `to`, they are unassigned."""
    project.assign(body.rows, body.to or None)
