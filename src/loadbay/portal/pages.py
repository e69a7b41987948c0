"""The pages."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from loadbay.clearing.remembering import column_for
from loadbay.clearing.suggestions import DATE_FORMATS
from loadbay.core.tuning import tuning
from loadbay.errors import UsageError
from loadbay.portal.grid import aligned, columns_to_fix, line_of, lines_of
from loadbay.portal.guard import UserProject, admins_only
from loadbay.portal.money import balances_of, last_passed, may_approve, whole_file_mends
from loadbay.portal.overview import arranged, queues, views_of
from loadbay.portal.rendering import link, render
from loadbay.project import Project
from loadbay.project.base import row_id, span_of
from loadbay.results import OPEN, RowStatus
from loadbay.settings import Feed

router = APIRouter(include_in_schema=False)
_OPEN = "ERROR,REJECTED"
# A trail lists where each page so far has started, joined by commas. "Previous" drops its last entry.
Trail = Annotated[str, Query(pattern=r"^[0-9:,]*$")]


def _settings(project: Project, feed: str) -> Feed | None:
    return project.services.catalog.find(feed)


def place_in(trail: str) -> int | None:
    return int(last) if (last := trail.rpartition(",")[2]).isdigit() else None


@router.get("/")
def overview(request: Request, project: UserProject, feed: str = "") -> Response:
    groups, feeds = arranged(views := views_of(project, *filter(None, [feed])))
    money = {view.status.feed: balances_of(project, view.status.feed) for view in views}
    return render(request, "overview", groups=groups, feeds=feeds, money=money)


@router.get("/files")
def files(
    request: Request,
    project: UserProject,
    feed: str = "",
    status: str = "",
    name: str = "",
    since: str = "",
    until: str = "",
    before: Trail = "",
) -> Response:
    arrived = span_of(since, until)
    page: dict[str, Any] = {
        "before": place_in(before),
        "last": tuning.portal_page_rows + 1,
        "since": arrived[0],
        "until": arrived[1],
    }
    found = project.files(feed=feed, status=status, name_has=name, **page)[::-1]
    query = {"feed": feed, "status": status, "name": name, "since": since, "until": until}
    values = {
        "files": found[: tuning.portal_page_rows],
        "more": found[tuning.portal_page_rows :],
        "query": query,
        "trail": before,
    }
    return render(request, "files", feeds=project.feeds(), **values)


@router.get("/files/{id}")
def file(request: Request, project: UserProject, id: int) -> Response:
    found = project.file(id)
    withdrawals = project.change_log(feed=found.feed, before=found.withdrawal + 1, last=1) if found.withdrawal else []
    values = {"file": found, "problems": project.problems(file=id), "withdrawal": next(iter(withdrawals), None)}
    last = last_passed(project, found) if found.gate else None
    values |= {"money": balances_of(project, found.feed, id), "last": last}
    values["last_money"] = balances_of(project, found.feed, last.id) if last else []
    values["deleted"] = (
        list(project.rows(file=id, deletes=True, limit=tuning.portal_page_rows)) if found.deletes else []
    )
    values["mends"] = whole_file_mends(project, found) if found.gate else []
    values["may_approve"] = may_approve(project, found, request.state.user.name)
    return render(request, "file", feed=views_of(project, found.feed)[0], **values)


@router.get("/rows")
def rows(
    request: Request,
    project: UserProject,
    feed: str = "",
    file: str = "",
    status: str = "",
    cause: str = "",
    key: str = "",
    after: Trail = "",
    shown: Trail = "",
    base: str = "",
    deletes: bool = False,
    assignee: str = "",
    older_than: str = "",
) -> Response:
    """Shows the grid of rows.

    The rows named in `shown` come first, so that a page can refresh itself without moving any.
    """
    tabs = queues(project, feed, assignee)
    if not (feed or base) and tabs:  # the address names the queue, so that the page stays with it once it is cleared
        return RedirectResponse(
            link("/rows", dict(request.query_params), **max(tabs, key=lambda tab: tab[2] > 0)[1]), 303
        )
    query = {"feed": feed, "base": base, "file": file, "status": status, "cause": cause, "key": key}
    query |= (whose := {"assignee": assignee, "older_than": older_than}) | ({"deletes": "true"} if deletes else {})
    filters: dict[str, Any] = {name: text for name, text in query.items() if text}
    filters["status"] = status or (",".join(RowStatus) if deletes else _OPEN)
    problems = (
        [] if deletes else project.problems(feed=feed, base=base, file=file or None, status=status or None, **whose)
    )
    partners = [name for name in project.feeds() if base and (own := _settings(project, name)) and own.base == base]
    settings = _settings(project, partners[0] if partners else feed)
    matching = list(project.rows(after=after.rpartition(",")[2], limit=tuning.portal_page_rows + 1, **filters))
    known = {row.id: row for row in project.rows_by_id(shown.split(",")[: tuning.portal_page_rows])} if shown else {}
    found = list((known | {row.id: row for row in matching}).values())
    is_open = set(filters["status"].split(",")) <= set(_OPEN.split(","))
    chosen = [problem for problem in problems if cause in ("", problem.cause)]
    total = sum(problem.rows for problem in chosen) if is_open and not (key or deletes) else None
    lines = [
        line_of(row, _settings(project, row.feed) if base else settings) for row in found[: tuning.portal_page_rows]
    ]
    last = max((line.row.id for line in lines), key=row_id, default="0:0")
    later = [row_id(row.id) > row_id(last) for row in found[tuning.portal_page_rows :]]
    lines = aligned(lines) if base else lines
    queue = {"tabs": tabs, "partners": partners, "settings": settings, "query": query, "filters": filters}
    page = {"lines": lines, "next": any(later) and last, "unseen": later.count(False), "trail": after, "total": total}
    fixing = {
        "date_formats": DATE_FORMATS,
        "columns": lines and settings and columns_to_fix(lines[0], settings, chosen),
    }
    return render(request, "rows", problems=problems, is_open=is_open, **fixing, **queue, **page)


@router.get("/find")
def find(request: Request, project: UserProject, key: Annotated[str, Query(max_length=1000)] = "") -> Response:
    found = project.search(key)
    if found.exact == len(found.rows) == 1:
        return RedirectResponse(link(f"/rows/{found.rows[0].id}"), 303)
    feeds = {name: _settings(project, name) for name in {row.feed for row in found.rows}}
    return render(request, "find", key=key, found=found, feeds=feeds)


@router.get("/rows/{id}")
def row(request: Request, project: UserProject, id: str) -> Response:
    history = project.history(id)
    settings, holder = _settings(project, history.row.feed), history.holder and project.history(history.holder)
    is_closed = history.row.status in (RowStatus.COMPLETED, RowStatus.SUPERSEDED)
    shown: dict[str, Any] = {"line": line_of(history.row, settings), "lines": lines_of(history.row, settings)}
    if holder:
        shown |= {"holder_line": line_of(holder.row, settings), "holder_lines": lines_of(holder.row, settings)}
    shown["clerks"] = project.clerks(history.row.feed) if history.row.status in OPEN else []
    if history.row.status == RowStatus.READY:
        shown["feed"] = views_of(project, history.row.feed)[0]
    return render(
        request, "row", history=history, holder=holder, actions={} if is_closed else project.actions(id), **shown
    )


@router.get("/feeds/{feed}")
def rules(request: Request, project: UserProject, feed: str) -> Response:
    return render(request, "rules", feed=feed, rules=project.rules(feed))


@router.get("/feeds/{feed}/remembered")
def remembered(request: Request, project: UserProject, feed: str, value: str = "", before: Trail = "") -> Response:
    last, settings, columns = place_in(before), _settings(project, feed), []
    earlier = [fix for fix in project.remembered(feed)[::-1] if not last or fix.id < last]
    found = [fix for fix in earlier if value.lower() in f"{fix.old}\n{fix.new}".lower()]
    for spellings in settings.flat.spellings.values() if settings else ():
        with suppress(UsageError):  # it is part of the key
            columns += [column_for(spellings[0], settings)] if settings else []
    values = {
        "fixes": found[: tuning.portal_page_rows],
        "more": found[tuning.portal_page_rows :],
        "columns": [(c, c) for c in dict.fromkeys(columns)],
    }
    return render(request, "remembered", feed=feed, value=value, trail=before, **values)


@router.get("/users", dependencies=[Depends(admins_only)])
def users(request: Request, project: UserProject) -> Response:
    return render(request, "users", users=project.users(), feeds=project.feeds())


@router.get("/account")
def account(request: Request, project: UserProject) -> Response:
    return render(request, "account", tokens=project.tokens(request.state.user.name))


@router.get("/api/docs")
def api(request: Request, project: UserProject) -> Response:
    return render(request, "api", api=request.app.openapi(), portal=project.services.settings.portal)
