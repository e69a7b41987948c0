"""Remembers which alerts each channel has been sent, for as long as their cause lasts."""

import sqlalchemy as sa

from loadbay.stage.queries import Queries
from loadbay.stage.tables import alerts


class Alerts(Queries):
    def sent(self, feed: str, channel: str) -> set[str]:
        return set(self._db.scalars(sa.select(alerts.c.event).filter_by(feed=feed, channel=channel)))

    def keep(self, feed: str, channel: str, events: set[str]) -> None:
        self._db.execute(alerts.delete().filter_by(feed=feed, channel=channel))
        if events:
            self._db.execute(alerts.insert(), [{"feed": feed, "channel": channel, "event": event} for event in events])
