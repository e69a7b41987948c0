"""Sends alerts, one for each event. An alert carries counts and a link, and nothing from a row."""

from collections.abc import Iterator
from datetime import timedelta

from loadbay.core.records import now
from loadbay.errors import AwayError, SetupError
from loadbay.reports.punctuality import missed, overdue_rows
from loadbay.results import FileStatus, RowStatus, count_open
from loadbay.runtime.channels import Alert, Channel, channels_of
from loadbay.settings import Feed, ProjectSettings
from loadbay.settings.base import duration
from loadbay.stage import Session, Transaction

# A FAILED file stays so for ever, and old ones are no news when alerts are first set up.
_NEWS_FOR = timedelta(days=7)


def _lasting(tx: Transaction, name: str, feed: Feed | None) -> Iterator[str]:
    """Yields each event that applies now, as its kind and the file that it is about."""
    state = tx.feeds.get(name)
    yield from (f"file_failed {id}" for id in tx.files.ids(name, FileStatus.FAILED, now() - _NEWS_FOR))
    yield from (f"open_rows {id}" for id in tx.files.ids(name, FileStatus.ERROR))
    yield from (f"gate {file.id}" for file in tx.files.at_gate(name) if file.is_staged and not file.withdrawn)
    troubles = {
        "settings": feed is None,
        "source": state.source_trouble,
        "target": state.target_trouble and not state.paused,
        "paused": state.paused,
    }
    yield from (kind for kind, applies in troubles.items() if applies)
    if feed and (due := missed(tx, feed)):
        yield f"late {due:%Y-%m-%d %H:%M:%S}"
    if feed and overdue_rows(tx, feed):
        yield "overdue"


def _alert(tx: Transaction, event: str, name: str, feed: Feed | None, portal: str) -> Alert:
    kind, _, id = event.partition(" ")
    if kind in ("file_failed", "open_rows"):
        file = tx.files.get(int(id))
        rows = f"has {count_open(file.rows):,} open of {file.records:,} rows" if file.records else "FAILED"
        return Alert(kind, f"File {id} {rows}.", f"{portal}/files/{id}")
    if kind == "gate":
        file = tx.files.get(int(id))
        what = "approval" if file.needs_approval else "its open rows" if count_open(file.rows) else "another file"
        return Alert(kind, f"File {id} is at the gate, and waits for {what}.", f"{portal}/files/{id}")
    if kind == "overdue" and feed:
        text = f"Rows open for more than {duration(feed.clear_within or 0)}: {overdue_rows(tx, feed):,}."
        return Alert(kind, text, f"{portal}/")
    if kind == "late" and feed:
        every = feed.source.expect_every
        text = f"No file has come for {duration(every)}." if every else f"The file due at {id[:-3]} UTC has not come."
        return Alert(kind, text, f"{portal}/")
    waiting = f"Rows waiting: {tx.files.totals(name)[1].get(RowStatus.READY, 0):,}."
    texts = {
        "settings": "The feed's file has a fault, so nothing is imported or delivered.",
        "source": "The source is away or cannot be used.",
        "target": f"The target is away or cannot be used. {waiting}",
        "paused": f"Delivery is paused. {waiting}",
    }
    return Alert(kind, texts[kind], f"{portal}/")


def channels_for(settings: ProjectSettings, feed: Feed | None) -> dict[str, Channel]:
    """Gives the channels for a feed's alerts. A feed's own `[alerts]` replaces the project's."""
    return channels_of(feed.alerts if feed and feed.alerts else settings.alerts)


def send_alerts(session: Session, settings: ProjectSettings, name: str, feed: Feed | None) -> bool:
    """Sends each channel the events that it has not had since they began. `feed` is None if its file is broken.

    Returns False if another process is at it.
    """
    failures, portal = [], settings.portal.url.rstrip("/")
    with session.try_lock(name, "alert") as got:
        for channel, send in channels_for(settings, feed).items() if got else ():
            with session.read() as tx:
                lasting, sent = list(_lasting(tx, name, feed)), tx.alerts.sent(name, channel)
                new = {event: _alert(tx, event, name, feed, portal) for event in lasting if event not in sent}
            try:
                if new:
                    send(name, list(new.values()))
            except (OSError, SetupError) as error:
                setting, cause = channel.split()[0], str(error).rstrip(".")
                failures.append(f"An alert could not be sent by `alerts.{setting}`: {cause}. It is tried again.")
                lasting = [event for event in lasting if event in sent]
            if set(lasting) != sent:
                with session.write(None) as tx:
                    tx.alerts.keep(name, channel, set(lasting))
    if failures:
        raise AwayError(" ".join(failures))
    return got
