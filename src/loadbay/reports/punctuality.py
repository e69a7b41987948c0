"""When a feed's files are due, which came late, and how many of its open rows are overdue."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim

from loadbay.core.records import now
from loadbay.settings import Feed, SourceSettings
from loadbay.stage import Transaction

_SECOND = timedelta(seconds=1)
_LOOKED_BACK = 20  # files


def _times(source: SourceSettings, start: datetime, *, back: bool) -> Iterator[datetime]:
    """Yields the times at which a file is due: those after `start`, or those up to it, the latest first."""
    start = start.replace(microsecond=0)
    local = (start + _SECOND if back else start).astimezone(ZoneInfo(source.expect_timezone))
    return (time.astimezone(UTC) for time in CronSim(source.expect or "", local, reverse=back))


def _served(source: SourceSettings, arrivals: list[datetime]) -> dict[datetime, datetime]:
    """Maps each due time that has had a file to the arrival of the first file for it.

    A file counts for the last due time while that has none, unless it comes within the grace before the next. Otherwise
    it counts for the nearer of the two.
    """
    served, grace = dict[datetime, datetime](), timedelta(seconds=source.expect_grace)
    for arrival in arrivals:
        last, following = (next(_times(source, arrival, back=back), arrival) for back in (True, False))
        is_owed = served and last > max(served) and following - arrival > grace
        served.setdefault(last if is_owed or arrival - last <= max(grace, following - arrival) else following, arrival)
    return served


def next_due(source: SourceSettings) -> datetime | None:
    return next(_times(source, now(), back=False), None) if source.expect else None


def missed(tx: Transaction, feed: Feed) -> datetime | None:
    """Gives when the file was due that has not come, if there is one. A FAILED or withdrawn one does not count."""
    source = feed.source
    if not ((source.expect or source.expect_every) and (began := tx.feeds.get(feed.name).created_at)):
        return None
    arrivals = tx.quality.arrivals(feed.name, last=_LOOKED_BACK)
    if source.expect:
        due = next(_times(source, max(_served(source, arrivals), default=began), back=False), None)
        return due if due and now() > due + timedelta(seconds=source.expect_grace) else None
    due = max(arrivals, default=began) + timedelta(seconds=source.expect_every or 0)
    return due if now() > due else None


def late_arrivals(source: SourceSettings, arrivals: list[datetime]) -> list[datetime]:
    """Gives the arrivals that were late. Of several files for one due time, only the first can be late."""
    if source.expect:
        firsts = _served(source, arrivals)
        return [arrival for due, arrival in firsts.items() if (arrival - due).total_seconds() > source.expect_grace]
    every = source.expect_every
    return [later for earlier, later in pairwise(arrivals) if every and (later - earlier).total_seconds() > every]


def overdue_rows(tx: Transaction, feed: Feed) -> int:
    within = feed.clear_within
    return tx.quality.open_before(feed.name, now() - timedelta(seconds=within)) if within else 0
