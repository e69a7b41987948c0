"""How pages arrange amounts, and what waits at the gate."""

from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from loadbay.clearing.actions import find_approval_refusals
from loadbay.clearing.file_approval import has_releasable_rows
from loadbay.clearing.gate import is_uploader
from loadbay.core.records import RowId
from loadbay.errors import AwayError, SetupError
from loadbay.project import Project
from loadbay.reports.totals import add_up
from loadbay.results import OPEN, Approval, Balance, File, MendKind, RowStatus, Suggestion

OUTCOMES = {
    "delivered": (RowStatus.COMPLETED,),
    "waiting": (RowStatus.IMPORTED, RowStatus.READY),
    "closed": (RowStatus.SUPERSEDED, RowStatus.DISMISSED),
    "open": OPEN,
}
_MOST_DAYS = 62  # a longer time is drawn by month


def has_amounts(project: Project, feed: str) -> bool:
    return bool((settings := project.services.catalog.find(feed)) and settings.amount)


def balances_of(project: Project, feed: str, file: int | None = None) -> list[Balance]:
    """Gives a feed's or a file's balances.

    If a look-up that they need is away, it gives none, so that the rest of the page still shows.
    """
    with suppress(AwayError, SetupError):
        return project.balances(feed, file=file) if has_amounts(project, feed) else []
    return []


def amount_of(balance: Balance, outcome: str) -> str:
    return add_up((total.amount for total in balance.totals if total.status in OUTCOMES[outcome]), like=balance.came_in)


class Bar(NamedTuple):
    label: str
    amounts: dict[str, Decimal]  # by outcome


def bars_of(balance: Balance) -> list[Bar]:
    if not balance.days:  # all of its rows have got another currency
        return []
    first, last = min(balance.days), max(balance.days)
    days = [first + timedelta(later) for later in range((last - first).days + 1)]
    bars: dict[str, dict[str, Decimal]] = {}
    for day in days:
        bar = bars.setdefault(f"{day:%b %Y}" if days[_MOST_DAYS:] else f"{day.day} {day:%b}", defaultdict(Decimal))
        for outcome, statuses in OUTCOMES.items():
            bar[outcome] += sum(Decimal(balance.days.get(day, {}).get(status, 0)) for status in statuses)
    return [Bar(*bar) for bar in bars.items()]


def may_approve(project: Project, file: File, name: str) -> bool:
    settings = project.services.catalog.find(file.feed)
    if not settings or file.withdrawn:
        return False
    with project.services.stage.read() as tx:
        staged_file = tx.files.get(file.id)
        if is_uploader(staged_file, name):
            return False
        if file.needs_approval:
            return True
        return has_releasable_rows(tx, staged_file, name, needs_four_eyes=settings.needs_four_eyes)


def filter_approvable(project: Project, approvals: list[Approval], name: str) -> list[Approval]:
    """Return those of `approvals` from which four eyes do not exclude the user `name`."""
    excluded_ids = set[RowId]()
    for feed in {approval.row.feed for approval in approvals}:
        settings = project.services.catalog.find(feed)
        if settings:
            row_ids = [RowId.parse(approval.row.id) for approval in approvals if approval.row.feed == feed]
            with project.services.stage.read() as tx:
                excluded_ids.update(find_approval_refusals(tx, settings, tx.rows.get(row_ids), name))
    return [approval for approval in approvals if RowId.parse(approval.row.id) not in excluded_ids]


def last_passed(project: Project, file: File) -> File | None:
    with project.services.stage.read() as tx:
        found = tx.files.last_passed(file.feed, file.id)
    return found.public() if found else None


def whole_file_mends(project: Project, file: File) -> list[Suggestion]:
    """Gives the mends that the gate's reasons name, for a column that seems to be written the other way."""
    with project.services.stage.read() as tx:
        reasons = tx.files.get(file.id).waits_for
    ways: dict[str, MendKind] = {"swapped_dates": "date", "other_mark": "mark"}
    return [Suggestion(f["column"], ways[kind], f["way"], 0, 0, ("", "")) for kind, f in reasons if kind in ways]
