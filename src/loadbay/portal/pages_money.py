"""The pages for approvals, totals and the list of changes."""

from collections import deque
from typing import Any

from fastapi import APIRouter, Request, Response

from loadbay.core.records import now
from loadbay.portal.guard import UserProject
from loadbay.portal.money import bars_of, filter_approvable, has_amounts, may_approve
from loadbay.portal.pages import Trail, place_in
from loadbay.portal.rendering import render

router = APIRouter(include_in_schema=False)
_CHANGES = 25
_MOST_EDITS = 200
_MOST_APPROVALS = 100


@router.get("/approvals")
def approvals(request: Request, project: UserProject) -> Response:
    me, waiting = request.state.user.name, project.approvals()
    rows = filter_approvable(project, waiting, me)
    files = [(file, may_approve(project, file, me)) for file in project.files_at_gate()]
    return render(
        request, "approvals", files=files, rows=rows[:_MOST_APPROVALS], count=len(rows), own=len(waiting) - len(rows)
    )


@router.get("/totals")
def totals(
    request: Request, project: UserProject, feed: str = "", since: str | None = None, until: str = ""
) -> Response:
    feeds = [name for name in project.feeds() if has_amounts(project, name)]
    query = {"feed": feed, "since": now().date().replace(day=1).isoformat() if since is None else since, "until": until}
    chosen = [feed] if feed else feeds
    balances = project.balances(*chosen, since=query["since"], until=until) if chosen else []
    replacing = [
        name for name in feeds if (own := project.services.catalog.find(name)) and own.on_duplicate == "replace"
    ]
    shown = [(each, bars_of(each)) for each in balances]
    return render(request, "totals", feeds=feeds, query=query, balances=shown, replacing=replacing)


@router.get("/changes")
def changes(
    request: Request,
    project: UserProject,
    feed: str = "",
    author: str = "",
    column: str = "",
    since: str = "",
    until: str = "",
    before: Trail = "",
    values: bool = False,
) -> Response:
    query: dict[str, Any] = {"feed": feed, "author": author, "since": since, "until": until}
    shown = {"feeds": project.feeds(), "query": query | {"column": column}, "trail": before}
    if column or values:
        edits = list(deque(project.changes(column=column, **query), _MOST_EDITS + 1))[::-1]
        return render(request, "changes", by_value=True, edits=edits[:_MOST_EDITS], more=edits[_MOST_EDITS:], **shown)
    found = project.change_log(**query, before=place_in(before), last=_CHANGES + 1)
    return render(request, "changes", changes=found[:_CHANGES], more=found[_CHANGES:], **shown)
