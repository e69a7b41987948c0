"""Statuses, and the plain values that `Project` returns."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from enum import StrEnum
from typing import Any, Literal


class RowStatus(StrEnum):
    IMPORTED = "IMPORTED"
    READY = "READY"
    COMPLETED = "COMPLETED"
    ERROR = "ERROR"
    REJECTED = "REJECTED"
    SUPERSEDED = "SUPERSEDED"
    DISMISSED = "DISMISSED"


class FileStatus(StrEnum):
    IMPORTING = "IMPORTING"
    SUCCESS = "SUCCESS"
    ERROR = "ERROR"
    FAILED = "FAILED"


OPEN = (RowStatus.ERROR, RowStatus.REJECTED)


def count_open(rows: dict[RowStatus, int]) -> int:
    return sum(rows.get(status, 0) for status in OPEN)


def gravest(exit_statuses: Iterable[int]) -> int:
    return min([0, *exit_statuses], key=[1, 2, 4, 3, 0].index)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_counts(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "no rows"


@dataclass(frozen=True)
class Problem:
    field: str | None
    rule: str
    severity: Literal["error", "warning"]
    message: str
    line: int | None = None  # in a document: the file's line that has the problem
    record: int | None = None  # in a document: the `number` of the line that has it, or None for the head
    detail: str | None = None  # of a check over the lines: the values that it compared


@dataclass(frozen=True)
class Line:
    """One line of a document. `fix` names its cells as in `lines.2.Amount`, by its `number`."""

    number: int
    line: int | None  # in the file; None if a person added it
    cells: dict[str, str]  # with their edits
    removed: bool = False


@dataclass(frozen=True)
class Row:
    """One record of a file.

    `original` has its cells as they came, and `entity` the values of its fields. In `entity`, dates are ISO text and
    decimals are text.
    """

    id: str
    feed: str
    file: str
    line: int
    status: RowStatus
    original: dict[str, str]
    entity: dict[str, Any]
    problems: list[Problem]
    error_detail: str
    edits: dict[str, str] = field(default_factory=dict)
    raw: str | None = None
    superseded_by: str | None = None
    key: str | None = None
    version: int = 0  # grows with each change
    editable: bool = False  # it is open, or was corrected and is not yet delivered
    may_be_in_target: bool = False  # the target may have it, because a send with it was never answered
    waits_until: datetime | None = None  # it was changed on a page, and a watching delivery leaves it until then
    lines: list[Line] | None = None  # of a document
    answer: Any = None  # what the target said on taking it, such as a new document number
    corrects: str | None = None  # of a record in a returned error file: the row that it names
    deletes: bool = False  # it deletes its key. If a snapshot lacks that key, the row has no `original`
    assignee: str | None = None


@dataclass(frozen=True)
class Forecast:
    """What a snapshot would change, counted when it came.

    Its valid rows are compared with what had been delivered. `deleted` counts the keys that it lacked.
    """

    new: int
    changed: int
    unchanged: int
    deleted: int

    def __str__(self) -> str:
        return f"{self.new:,} new, {self.changed:,} changed, {self.unchanged:,} unchanged, {self.deleted:,} deleted"


@dataclass(frozen=True)
class File:
    """One file that has arrived. `rows` counts its records by status, and always adds up to `records`."""

    id: int
    feed: str
    name: str
    status: FileStatus
    reason: str | None
    records: int
    rows: dict[RowStatus, int]
    warnings: int
    skipped_lines: int
    skipped: list[str]  # the first few of the skipped lines
    sha256: str | None
    same_as: int | None
    arrived_at: datetime
    moved_to: str | None
    error_file: str | None
    withdrawn: bool = False
    withdrawal: int | None = None  # the change that withdrew it
    lines: int | None = None  # how many lines its documents came with
    gate: str | None = None  # why it waits at the gate
    needs_approval: bool = False  # it waits at the gate for a reason that `approve` ends
    part_of: int | None = None  # of a returned error file: the file that it corrects
    uploaded_by: str | None = None
    reasons: list[str] = field(default_factory=list)  # the kind of each reason that `gate` puts into words
    version: int = 0  # grows whenever one of its rows changes
    deletes: int = 0  # of its `records`: the rows that delete
    unchanged: int = 0  # of its COMPLETED rows: those that needed no send
    snapshot: Forecast | None = None
    missing: int = 0  # of its `deletes`: those for a key that it lacks, which have no record in the file


@dataclass(frozen=True)
class FeedStatus:
    feed: str
    paused: bool
    trouble: str | None
    files: dict[FileStatus, int]  # without the FAILED ones that were withdrawn
    rows: dict[RowStatus, int]
    in_doubt: int = 0  # READY rows in sends that the target has not answered, and may have taken
    exit_status: int = 0  # 2 or 4 for a trouble, 3 while rows are open, or a file is FAILED or at the gate
    troubled_since: datetime | None = None
    next_try: datetime | None = None
    at_gate: int = 0  # the files that wait at the gate
    away: list[str] = field(default_factory=list)  # "source" and "target", while their trouble may pass by itself
    missed: datetime | None = None  # when the file was due that has not come
    overdue: int = 0  # the rows that have been open for longer than `clear_within`


@dataclass(frozen=True)
class Activity:
    """A feed's recent files and rows."""

    oldest_open: datetime | None  # when the first file arrived that still has open rows
    last_file: File | None
    days: dict[date, dict[RowStatus, int]]  # rows by the day of their arrival, in UTC
    delivery_seen_at: datetime | None = None  # when a process last looked for rows to deliver, to half a minute
    adopted_rows: int = 0  # COMPLETED rows that were adopted, and not delivered; `last_file` and `days` exclude them


@dataclass(frozen=True)
class ProblemCount:
    """Open rows with the same first error. In `cause`, "…" stands for the values that differ."""

    feed: str
    field: str | None
    cause: str
    rows: int


@dataclass(frozen=True)
class Trouble:
    """What kept a feed from finishing its work."""

    feed: str
    message: str
    exit_status: int


@dataclass(frozen=True)
class Progress:
    """How far the work on one file has come. `done` and `total` count bytes while reading, and else lines or rows."""

    feed: str
    file: str
    step: Literal["reading", "checking keys", "delivering"]
    done: int
    total: int


@dataclass(frozen=True)
class Report:
    """What one call did: the files it touched, as they stand now, and what stopped it."""

    files: list[File]
    troubles: list[Trouble]
    exit_status: int
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Preview:
    """A file as it would be staged. `rows` can be read once."""

    file: File
    problems: list[ProblemCount]
    rows: Iterator[Row]
    deleted_keys: list[str] = field(default_factory=list)  # the first 1,000


@dataclass(frozen=True)
class Batch:
    """What a Python target is given. A batch that comes again has the same `id` and the same rows."""

    id: str
    feed: str
    rows: list[dict[str, Any]]  # str, int, Decimal, bool, date, datetime in UTC, or None
    row_ids: list[str]
    answers: dict[int, Any] = field(default_factory=dict, compare=False)

    def answer(self, position: int, value: Any) -> None:
        """Keeps a value, such as a new document number, as the `answer` of the row at this position."""
        self.answers[range(len(self.rows))[position]] = value


@dataclass(frozen=True)
class RowChange:
    """What a change did to one row, or why it left the row alone. `edits` gives each column's old and new text."""

    row: str
    key: str | None
    was: RowStatus
    status: RowStatus
    edits: dict[str, tuple[str | None, str | None]]
    error_detail: str
    skipped: str | None
    editors: list[str] = field(default_factory=list)  # only in an approval
    reasons: list[str] = field(default_factory=list)  # only in an approval: the reasons that its editors gave
    amount: str | None = None  # only in a dry run: the row's amount after the change
    currency: str | None = None


@dataclass(frozen=True)
class Change:
    """What one correction did, or in a dry run would do."""

    id: int | None  # for `undo`; None if nothing was changed
    changed: int
    rows: dict[RowStatus, int]  # the rows that it applied to, by their status afterwards
    skipped: dict[str, int]  # the rows that it left alone, by the reason
    reopened: dict[RowStatus, int] = field(default_factory=dict)  # superseded rows that came back, by their new status
    freed: int = 0  # REJECTED rows whose key is free now
    notes: list[str] = field(default_factory=list)
    columns: dict[str, int] = field(default_factory=dict)  # the cells that it changed, by column
    details: list[RowChange] = field(default_factory=list)  # the first 1,000 rows, and the first 1,000 that it skipped
    versions: dict[str, int] = field(default_factory=dict)  # of a dry run: pass them on to change only its rows
    totals: list["Total"] = field(default_factory=list)  # of a dry run, or of the approval of a file: the amounts
    awaiting: int = 0  # of the ERROR rows: those that lack only a second person's approval
    is_final: bool = False  # `undo` cannot take it back
    waits_until: datetime | None = None  # of the preview of an undo on a page: when delivery takes the rows


@dataclass(frozen=True)
class LoggedChange:
    """One change in the log of all changes."""

    id: int
    at: datetime
    action: str
    author: str
    reason: str | None
    feeds: list[str]
    rows: int
    first_row: str | None
    can_undo: bool
    waits_until: datetime | None
    file: int | None = None  # if it is about a whole file
    first_edits: list["ChangeLine"] = field(default_factory=list)


@dataclass(frozen=True)
class ChangeLine:
    """What one change did to one cell.

    If `column` is None, the change was to a whole row. If `row` is None, it was to a file or a feed.
    """

    change: int
    at: datetime
    author: str
    action: str
    reason: str | None
    feed: str
    file: str | None = None
    row: str | None = None
    key: str | None = None
    column: str | None = None
    old: str | None = None
    new: str | None = None
    status: RowStatus | None = None  # the row's status after the change
    approved_by: str | None = None  # who has approved the row or its file since, with this value
    undone: bool = False


@dataclass(frozen=True)
class Approval:
    """A row that waits for approval. `edits` gives each column's text as it came, and as it stands."""

    row: Row
    edits: dict[str, tuple[str | None, str | None]]
    editors: list[str]  # who edited or reopened it; under four eyes, none of them can approve it
    reasons: list[str] = field(default_factory=list)  # the reasons that the editors gave


@dataclass(frozen=True)
class Total:
    """The rows of one feed, currency and status. `amount` is an exact decimal, as text."""

    feed: str
    currency: str | None
    status: RowStatus
    rows: int
    amount: str
    without_amount: int  # of `rows`: those whose amount is empty, cannot be read, or was purged uncounted
    since: str | None = None  # the first and the last day that were asked for
    until: str | None = None
    # The next two are those of the `Balance`. Only its first total has them, so that a column of them adds up.
    came_in: str | None = None
    corrections: str | None = None


@dataclass(frozen=True)
class Balance:
    """A feed's amounts in one currency. `came_in` plus `corrections` equals the sum of the amounts in `totals`."""

    feed: str
    currency: str | None
    came_in: str
    corrections: str
    totals: list[Total]
    days: dict[date, dict[RowStatus, str]]  # the amounts by the day of their arrival, in UTC
    came_without_amount: int = 0  # rows whose amount was empty or could not be read as they came


MendKind = Literal["pad", "date", "mark", "case", "copy"]


@dataclass(frozen=True)
class Suggestion:
    """A mend that would help.

    `column`, `how` and `value` are the arguments for `mend`. It was run on `tried` rows, of which `ready` would be
    READY or wait only for an approval.
    """

    column: str
    how: MendKind
    value: str
    ready: int
    tried: int
    example: tuple[str, str]  # a cell before and after


@dataclass(frozen=True)
class Found:
    """What a search found. The first `exact` rows match exactly, and `not_searched` says what the search left out."""

    rows: list[Row]
    exact: int
    not_searched: str
    delivered_at: dict[str, datetime] = field(default_factory=dict)  # by the id of each delivered row


@dataclass(frozen=True)
class Event:
    """One change of one row. `edits` gives each column's old and new text."""

    change: int  # 0 for a note or an assignment, whose text is the `reason`
    at: datetime
    action: str
    author: str
    reason: str | None
    status: RowStatus
    edits: dict[str, tuple[str | None, str | None]]
    can_undo: bool
    problem_before: str = ""  # the error detail that the change replaced


@dataclass(frozen=True)
class History:
    row: Row
    file: File
    rules: str  # the version of the rules that last judged it
    events: list[Event]
    delivered_at: datetime | None
    holder: str | None  # if it is REJECTED: the row that holds its key, or that it would correct
    caution: str | None = None  # a warning that a person should read before they accept the row


@dataclass(frozen=True)
class Erasure:
    rows: list[str]
    files: list[str]  # the files outside the stage that still have the values
    malformed: list[str]  # the ids of records without a key that mention the erased one, and were left


@dataclass(frozen=True)
class TargetFinding:
    """One finding of `verify_target`. If `is_fault` is set, `key` and `row` say where the target differs."""

    feed: str
    message: str
    is_fault: bool = False
    key: str | None = None
    row: str | None = None


@dataclass(frozen=True)
class Remembered:
    """A remembered fix: in this feed and column, the value `old` is replaced by `new`."""

    id: int
    feed: str
    column: str
    old: str
    new: str
    author: str
    made_at: datetime
    uses: int  # the rows that it has mended


@dataclass(frozen=True)
class Difference:
    """A row that today's rules would judge otherwise. `values` gives each field's old and new value."""

    row: str
    key: str | None
    status: RowStatus
    was_valid: bool
    valid: bool
    values: dict[str, tuple[Any, Any]]
    error_detail: str


@dataclass(frozen=True)
class Replay:
    replayed: int
    purged: int  # rows that could not be replayed
    different: int
    differences: list[Difference]  # the first 100,000


@dataclass(frozen=True)
class Quality:
    """How good a feed's files were. Returned error files, and the rows of withdrawn files, are left out."""

    feed: str
    files: int
    failed_files: int
    late_files: int
    rows: int
    right_first_time: int  # the rows that were never open
    median_seconds_to_clear: float | None  # from a file's arrival until an open row of it was cleared
    causes: list[ProblemCount]  # the five commonest, also of rows that have been cleared


@dataclass(frozen=True)
class SampleResult:
    """How one sample file differs from what is expected of it."""

    feed: str
    sample: str
    differences: list[str]
    updated: bool = False


Role = Literal["partner", "viewer", "operator", "admin"]


@dataclass(frozen=True)
class Token:
    id: str
    created_at: datetime | None


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    feeds: list[str] | None  # None for all
    tokens: int = 0
    single_sign_on: bool = False  # the provider's groups set the role and the feeds at each login
