"""The stage: tables, migrations, queries and locks. The only SQL on it is here, and no policy.

Only this package knows whether a row lies in its batch or is loose on its own.
"""

from loadbay.stage.batches import StagedBatch
from loadbay.stage.feeds import FeedState
from loadbay.stage.files import StagedFile, Twin
from loadbay.stage.history import NO_EDITORS, HistoryEntry
from loadbay.stage.keys import is_erased
from loadbay.stage.loose import as_loose, staged_rows
from loadbay.stage.outbox import Lane, Sizes, Unanswered
from loadbay.stage.packing import Packed
from loadbay.stage.rows import RowFilter
from loadbay.stage.session import Session, Stage, frames_of, pages_of
from loadbay.stage.steps import Failed, Read
from loadbay.stage.transaction import Transaction
from loadbay.stage.users import TokenKind

__all__ = [
    "NO_EDITORS",
    "Failed",
    "FeedState",
    "HistoryEntry",
    "Lane",
    "Packed",
    "Read",
    "RowFilter",
    "Session",
    "Sizes",
    "Stage",
    "StagedBatch",
    "StagedFile",
    "TokenKind",
    "Transaction",
    "Twin",
    "Unanswered",
    "as_loose",
    "frames_of",
    "is_erased",
    "pages_of",
    "staged_rows",
]
