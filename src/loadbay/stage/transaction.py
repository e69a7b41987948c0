"""All queries on the stage, grouped by what they are about."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from loadbay.stage.alerts import Alerts
from loadbay.stage.audit import Audit
from loadbay.stage.backends import Backend
from loadbay.stage.batches import Batches
from loadbay.stage.coverage import Coverage
from loadbay.stage.feeds import Feeds
from loadbay.stage.files import Files
from loadbay.stage.history import ChangeLog
from loadbay.stage.keys import Keys
from loadbay.stage.ledger import Ledger
from loadbay.stage.listings import Listings
from loadbay.stage.loose import LooseRows
from loadbay.stage.notes import Notes
from loadbay.stage.outbox import Outbox
from loadbay.stage.quality import Quality
from loadbay.stage.remembered import RememberedFixes
from loadbay.stage.replies import Replies
from loadbay.stage.retention import Retention
from loadbay.stage.rows import Rows
from loadbay.stage.search import KeySearch
from loadbay.stage.sends import Sends
from loadbay.stage.steps import FileSteps
from loadbay.stage.sums import Sums
from loadbay.stage.uploads import Uploads
from loadbay.stage.users import Users
from loadbay.stage.view import View
from loadbay.stage.withdrawals import Withdrawals


class Transaction:
    def __init__(self, backend: Backend, connection: sa.Connection) -> None:
        shared, self._connection = (backend, connection), connection
        self.feeds = feeds = Feeds(*shared)
        self.files = files = Files(*shared)
        self.steps = steps = FileSteps(*shared)
        self.keys = keys = Keys(*shared, feeds)
        self.quality = quality = Quality(*shared)
        loose = LooseRows(*shared, feeds, steps, quality)
        self.batches = batches = Batches(*shared, steps, loose)
        self.sends = sends = Sends(*shared, loose)
        self.view = view = View(*shared, keys, loose, batches)
        self.coverage = Coverage(*shared, loose, batches, view)
        self.notes = Notes(*shared)
        self.rows = rows = Rows(*shared, feeds, files, keys, loose, batches, view, sends)
        self.outbox = Outbox(*shared, feeds, files, steps, loose, batches, view, rows)
        self.withdrawals = Withdrawals(*shared, feeds, batches, view)
        self.ledger = Ledger(*shared, feeds, files, batches, view)
        self.listings = Listings(*shared)
        self.sums = Sums(*shared)
        self.replies = Replies(*shared)
        self.history = history = ChangeLog(*shared, sends)
        self.retention = Retention(*shared, feeds, steps, keys, loose, batches, history)
        self.audit = Audit(*shared, keys, batches, view)
        self.search = KeySearch(*shared, files, batches, rows)
        self.uploads = Uploads(*shared)
        self.remembered = RememberedFixes(*shared)
        self.users = Users(*shared)
        self.alerts = Alerts(*shared)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Takes back whatever is written within it."""
        savepoint = self._connection.begin_nested()
        yield
        savepoint.rollback()
