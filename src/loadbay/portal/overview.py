"""How the overview and the queue arrange feeds: partners together, and those that need someone first."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import PurePosixPath

from loadbay.core.records import now
from loadbay.project import Project
from loadbay.reports.punctuality import next_due
from loadbay.results import Activity, FeedStatus, FileStatus, RowStatus, count_open
from loadbay.settings import Feed

_UNATTENDED = timedelta(seconds=90)
_MOST_CARDS = 8


@dataclass(frozen=True)
class FeedView:
    status: FeedStatus
    settings: Feed | None
    activity: Activity
    ready_at_gate: int
    next_due: datetime | None

    @property
    def is_unattended(self) -> bool:
        seen = self.activity.delivery_seen_at
        is_due = self.status.rows.get(RowStatus.READY, 0) > self.ready_at_gate and not self.status.paused
        return is_due and (seen is None or now() - seen > _UNATTENDED)

    @property
    def needs(self) -> str:
        """Says in a few words why someone should look at the feed."""
        signs = {
            "Paused": self.status.paused,
            "In trouble": self.status.trouble,
            "At the gate": self.status.at_gate,
            "A file failed": FileStatus.FAILED in self.status.files,
            "A file is overdue": self.status.missed,
            "Rows are overdue": self.status.overdue,
            "Nothing delivers": self.is_unattended,
        }
        return ", ".join(words for words, applies in signs.items() if applies)


@dataclass(frozen=True)
class Group:
    title: str
    base: str | None
    feeds: list[FeedView]


def title_of(base: str) -> str:
    return PurePosixPath(base).stem.replace("_", " ").capitalize()


def views_of(project: Project, *feeds: str) -> list[FeedView]:
    statuses, services = project.status(*feeds), project.services
    with services.stage.read() as tx:
        views = []
        for each in statuses:
            activity = tx.files.activity(each.feed, 14, tx.feeds.get(each.feed).delivery_seen_at)
            ready = (
                sum(file.rows.get(RowStatus.READY, 0) for file in tx.files.at_gate(each.feed)) if each.at_gate else 0
            )
            own = services.catalog.find(each.feed)
            views.append(FeedView(each, own, activity, ready, next_due(own.source) if own else None))
        return views


def arranged(views: list[FeedView]) -> tuple[list[Group], list[FeedView]]:
    """Gives the groups, and the feeds that have a card of their own."""
    by_base = defaultdict(list)
    for view in sorted(views, key=lambda view: (not view.needs, -count_open(view.status.rows))):
        by_base[view.settings.base if view.settings else None].append(view)
    groups = [Group(title_of(base), base, by_base[base]) for base in sorted(filter(None, by_base)) if by_base[base][1:]]
    grouped = {view.status.feed for group in groups for view in group.feeds}
    if len(rest := [view for view in views if view.status.feed not in grouped]) <= _MOST_CARDS:
        return groups, rest
    rest.sort(key=lambda view: (not view.needs, -count_open(view.status.rows)))
    return [*groups, Group("Other feeds" if groups else "Feeds", None, rest)], []


def queues(project: Project, chosen: str, assignee: str) -> list[tuple[str, dict[str, str], int]]:
    """Gives the title, the filter and the length of each queue of open rows.

    If there are many queues, the empty ones are left out.
    """
    found: dict[tuple[str, str], int] = defaultdict(int)
    own = project.problems(assignee=assignee) if assignee else []
    for status in project.status():
        count = sum(each.rows for each in own if each.feed == status.feed) if assignee else count_open(status.rows)
        base = (settings := project.services.catalog.find(status.feed)) and settings.base
        if base:
            found["base", base] += count
        if not base or status.feed == chosen:
            found["feed", status.feed] += count
    return [
        (title_of(name) if kind == "base" else name, {kind: name}, count)
        for (kind, name), count in sorted(found.items())
        if count or name == chosen or len(found) <= _MOST_CARDS
    ]
