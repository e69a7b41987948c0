"""Parts of pages, which a page's script fetches and puts in place. So all wording and escaping stays in templates."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from loadbay.errors import LoadbayError
from loadbay.portal.api import Filters
from loadbay.portal.grid import is_guarded, line_of
from loadbay.portal.guard import UserProject
from loadbay.portal.rendering import render
from loadbay.results import Change, Report

router = APIRouter(prefix="/parts", include_in_schema=False)
_MOST_VALUES = 100
_MOST_SHOWN = 200  # of a preview's rows, with their values


@router.post("/change")
def change(request: Request, project: UserProject, body: Change, call: str = "", preview: bool = False) -> Response:
    """Puts into words what the API has just answered to this `call`. A preview shows each row with its values."""
    rows = project.rows_by_id(row.row for row in body.details[: _MOST_SHOWN if preview else 1])
    feeds = {name: project.services.catalog.find(name) for name in {row.feed for row in rows}}
    lines, settings = {row.id: line_of(row, feeds[row.feed]) for row in rows}, next(iter(feeds.values()), None)
    edited, action = {name for row in body.details for name in row.edits}, call.rpartition("/")[2]
    guarded = (is_guarded(name, feed) for name in edited for feed in feeds.values() if feed)
    values = {"needs_reason": action not in ("approve", "undo") and any(guarded), "lines": lines, "settings": settings}
    approves_file = action == "approve" and call.startswith("/api/files/")
    return render(request, "outcome", change=body, preview=preview, approves_file=approves_file, **values)


@router.get("/remember/{row}")
def remember(request: Request, project: UserProject, row: str, change: int) -> Response:
    """Offers to remember each cell that a change has corrected, with the number of open rows that this would mend."""
    history, offers = project.history(row), []
    feed, known = history.row.feed, {(fix.old, fix.new) for fix in project.remembered(history.row.feed)}
    edits = next((event.edits for event in history.events if event.change == change and event.action == "fix"), {})
    for name, (_, new) in list(edits.items())[:3] if request.state.user.role != "viewer" else ():
        old, new = history.row.original.get(name, "").strip(), (new or "").strip()
        with suppress(LoadbayError):  # it cannot be remembered
            if (old, new) not in known:
                project.fix(row, {name: new}, remember=True, dry_run=True)  # raises unless the cell was wrong by itself
                offers.append((name, old, new, sum(project.remember(feed, name, old, new, dry_run=True).rows.values())))
    return render(request, "remember", row=history.row, offers=offers)


@router.get("/nearest/{row}")
def nearest(request: Request, project: UserProject, row: str) -> Response:
    return render(request, "nearest", row=row, nearest=project.nearest(row))


@router.post("/upload")
def upload(request: Request, body: Report, preview: bool = False) -> Response:
    return (
        render(request, "tried", file=body.files[0], report=body, preview=preview)
        if body.files
        else Response(status_code=204)
    )


@router.get("/controls")
def controls(request: Request, project: UserProject, change: Annotated[list[int], Query(max_length=60)]) -> Response:
    """Gives "Undo" and "Send now" for those of these changes for which they can still succeed."""
    found = [logged for id in change for logged in project.change_log(before=id + 1, last=1) if logged.id == id]
    return render(request, "controls", changes=found)


@router.get("/fixes")
def fixes(request: Request, project: UserProject, filters: Annotated[Filters, Query()]) -> Response:
    given = filters.model_dump(exclude_none=True)
    return render(request, "fixes", suggestions=project.suggestions(**given), filters=given)


@router.get("/values/{column:path}")
def values(request: Request, project: UserProject, column: str, filters: Annotated[Filters, Query()]) -> Response:
    counts = list(project.column_values(column, **filters.model_dump(exclude_none=True)).items())
    return render(request, "values", counts=counts[:_MOST_VALUES], more=len(counts[_MOST_VALUES:]))
