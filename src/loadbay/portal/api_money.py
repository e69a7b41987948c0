"""Approvals, totals and the list of changes as JSON."""

import codecs
from collections.abc import Iterable
from typing import IO, Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from loadbay.portal.api import download
from loadbay.portal.api_clearing import Previewed, Reasoned
from loadbay.portal.guard import UserProject
from loadbay.portal.strict import Body, StrictRoute
from loadbay.reports.listing import as_csv
from loadbay.results import Approval, Balance, Change, ChangeLine, File, Total

router = APIRouter(prefix="/api", tags=["Money"], route_class=StrictRoute)


class Approving(Previewed):
    rows: list[str]


class FileApproval(Reasoned):
    usual: bool = False


class Days(Body):
    feed: str | None = None
    since: str | None = None
    until: str | None = None

    def name_of(self, download: str) -> str:
        days = [f"_{word}_{day}" for word, day in (("from", self.since), ("to", self.until)) if day]
        return f"{download}{''.join(days)}.csv"


class ChangeFilters(Days):
    column: str | None = None
    author: str | None = None


def _download(name: str, items: Iterable[Any], kind: type) -> StreamingResponse:
    def write(out: IO[bytes]) -> None:
        out.write(codecs.BOM_UTF8)
        out.writelines(text.encode(errors="replace") for text in as_csv(items, kind))

    return download(name, write)


@router.post("/files/{file}/approve")
def approve_file(project: UserProject, file: int, body: FileApproval) -> Change:
    """Lets a file through the gate, and releases the rows that wait only for its approval."""
    return project.approve(file, **dict(body))


@router.post("/rows/approve")
def approve_rows(project: UserProject, body: Approving) -> Change:
    """Approves rows that wait for approval.

    With the `versions` of a dry run, rows that have changed since are left alone.
    """
    return project.approve_rows(**dict(body))


@router.post("/rows/{row}/approve")
def approve_row(project: UserProject, row: str, body: Previewed) -> Change:
    """Approves one row that waits for approval."""
    return project.approve_rows([row], **dict(body))


@router.get("/approvals")
def approvals(project: UserProject, feed: str | None = None) -> list[Approval]:
    """The first 1,000 rows that wait for approval."""
    return project.approvals(feed=feed)


@router.get("/gate")
def gate(project: UserProject, feed: str | None = None) -> list[File]:
    """The files at the gate."""
    return project.files_at_gate(*filter(None, [feed]))


@router.get("/totals")
def totals(project: UserProject, days: Annotated[Days, Query()]) -> list[Total]:
    """The amounts by feed, currency and status. `since` and `until` are days of arrival in UTC, both included."""
    return project.totals(*filter(None, [days.feed]), since=days.since, until=days.until)


@router.get("/totals.csv", response_class=StreamingResponse)
def totals_csv(project: UserProject, days: Annotated[Days, Query()]) -> StreamingResponse:
    """The amounts by feed, currency and status, as CSV."""
    return _download(days.name_of("totals"), totals(project, days), Total)


@router.get("/balances")
def balances(project: UserProject, days: Annotated[Days, Query()]) -> list[Balance]:
    """The totals of each feed and currency, with the amount that came in and the sum of the corrections."""
    return project.balances(*filter(None, [days.feed]), since=days.since, until=days.until)


@router.get("/changes.csv", response_class=StreamingResponse)
def changes_csv(project: UserProject, filters: Annotated[ChangeFilters, Query()]) -> StreamingResponse:
    """All changes that match, with their old and new values."""
    return _download(filters.name_of("changes"), project.changes(**dict(filters)), ChangeLine)
