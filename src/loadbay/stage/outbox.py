"""What delivery sees of the stage: it records a send, and later answers it, cancels it or gives it up.

A batch is sent in line order. So a send of its rows is a range of lines, and the batch keeps a mark of how far it has
been delivered. Loose rows name their send instead. The send of a whole file has both.
"""

import json
import uuid
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, islice, pairwise, takewhile
from typing import Any, Literal, NamedTuple

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import DELETES, KEY, LINE, SENT_NOTES, RowId, StagedRow, now, to_json
from loadbay.core.schema import Schema
from loadbay.core.send import WHOLE, Receipt, Send
from loadbay.core.transitions import COMPLETE, RowChanges
from loadbay.results import RowStatus
from loadbay.stage.batches import Batches, StagedBatch
from loadbay.stage.feeds import Feeds
from loadbay.stage.files import Files, StagedFile
from loadbay.stage.loose import LooseRows, unindexed
from loadbay.stage.packing import Packed
from loadbay.stage.queries import Queries
from loadbay.stage.rows import Rows
from loadbay.stage.steps import FileSteps
from loadbay.stage.tables import rows, sends
from loadbay.stage.view import View, values_of_loose

# A row waits if its `waits_until` lies in this range. One beyond it was set before the clock stepped back.
Due = range | None

_UNANSWERED = sends.c.state == "unanswered"
_ADD = sends.insert()
_UPDATE = sends.update().where(sends.c.id == sa.bindparam("send"), _UNANSWERED).returning(sends.c.batch_id)
_OF_FILE = sends.select().where(_UNANSWERED, sends.c.file_id == sa.bindparam("file")).order_by(sends.c.first_line)
_IS_PLAIN = sa.select(
    ~sa.exists().where(_UNANSWERED, sends.c.file_id == sa.bindparam("file"))
    & ~sa.exists().where(rows.c.file_id == sa.bindparam("file"), unindexed(rows.c.status) == RowStatus.READY)
)


def _is_due(due: Due) -> sa.ColumnElement[bool]:
    return ~sa.func.coalesce(rows.c.waits_until, 0).between(due.start, due.stop) if due else sa.true()


def _is_ready(file: StagedFile) -> list[Any]:
    return [rows.c.status == RowStatus.READY, rows.c.feed == file.feed, rows.c.file_id == file.id]


def _names(receipt: Receipt) -> list[Any]:
    """Finds the loose rows of a send."""
    within = rows.c.line.between(0 if receipt.is_whole else receipt.first_line, receipt.last_line)
    return [rows.c.file_id == receipt.file_id, within, rows.c.send_id == receipt.id]


def _without(records: pl.DataFrame, lines: pl.Series) -> pl.DataFrame:
    return records.filter(~pl.col(LINE).is_in(lines.implode())) if len(lines) else records


def _send(schema: Schema, receipt: Receipt, values: pl.DataFrame) -> Send:
    notes = pl.DataFrame([values[name] for name in (LINE, DELETES, *SENT_NOTES) if name in values])
    return Send(receipt, values[LINE], schema.entities_in(values), schema, notes)


class Sizes(NamedTuple):
    """The most rows in one send. With a number for `deletes`, those go in sends of their own."""

    rows: int
    deletes: int | None = None

    def of_sends(self, deletes: pl.Series) -> Iterator[int]:
        """Yields the size of each send for the next rows, of which it takes the column DELETES."""
        is_apart = self.deletes is not None and deletes.count()
        for count, is_delete in deletes.is_not_null().rle().struct.unnest().rows() if is_apart else [(len(deletes), 0)]:
            most = min(self.rows, self.deletes or self.rows) if is_delete else self.rows
            yield from (min(most, count - start) for start in range(0, count, most))


class Unanswered(NamedTuple):
    """What is known of a send that has not ended."""

    receipt: Receipt
    refusals: dict[int, str]  # the rows that its transaction left out, should that have been committed
    was_refused: bool  # the target has refused a repeat of it
    may_repeat: bool  # a person has confirmed its repeat


@dataclass(eq=False)
class Lane:
    """Some READY rows of a file that go out in order: those of one batch, or the loose ones."""

    file: StagedFile
    batch: StagedBatch | None
    schema: Schema
    _packed: Packed | None = None
    _unsent: pl.DataFrame = field(default_factory=pl.DataFrame)
    _not_ready: pl.Series = field(default_factory=pl.Series)

    def unpack(self) -> None:
        """Unpacks the rows that `Outbox.fetch` has read. That takes a while, so it is done outside a transaction."""
        if self._packed:
            wanted = [*self.schema.value_columns, *SENT_NOTES]
            records, self._packed = self._packed.records(wanted), None
            columns = [records[name] for name in (LINE, DELETES, *wanted) if name in records]
            self._unsent = _without(pl.DataFrame(columns), self._not_ready)


@dataclass(eq=False)
class Outbox(Queries):
    _feeds: Feeds
    _files: Files
    _steps: FileSteps
    _loose: LooseRows
    _batches: Batches
    _view: View
    _rows: Rows

    def has_other_fields(self, file: StagedFile, schema: Schema) -> bool:
        """Tells whether a row that waits for a new send was staged with other delivered fields than these."""
        waiting = _is_ready(file)
        versions = set(self._db.scalars(sa.select(rows.c.rules).where(*waiting, rows.c.send_id.is_(None)).distinct()))
        if self._db.scalar(sa.select(sa.func.count()).where(*waiting)) != file.rows.get(RowStatus.READY, 0):
            versions.add(file.rules)  # some lie in its batches
        return any(self._feeds.delivered(version) != schema for version in versions)

    def count_waiting(self, file: StagedFile, due: Due) -> int:
        """Counts the file's READY rows whose time for an undo has not passed."""
        query = sa.select(sa.func.count()).where(*_is_ready(file), rows.c.send_id.is_(None), ~_is_due(due))
        return int(self._db.scalar(query) or 0) if due else 0

    def is_undoable(self, file: StagedFile, due: Due) -> bool:
        """Tells whether the time for an undo still runs for any row of the file."""
        query = sa.select(rows.c.line).where(rows.c.file_id == file.id, ~_is_due(due))
        return bool(due) and self._db.scalar(query.limit(1)) is not None

    def lanes(self, file: StagedFile) -> list[Lane]:
        """Gives the lanes that together have all READY rows of the file, in the order in which they go."""
        schema = self._feeds.delivered(file.rules)
        return [Lane(file, batch, schema) for batch in [*self._batches.of_file(file.id, RowStatus.READY), None]]

    def only_lane(self, file: StagedFile) -> Lane | None:
        """Gives the lane of a file whose READY rows all lie in one batch, unless a send of it is unanswered."""
        lanes = self.lanes(file)
        return lanes[0] if len(lanes) == 2 and self._db.scalar(_IS_PLAIN, {"file": file.id}) else None

    def fetch(self, lane: Lane) -> Lane:
        """Gives a copy of the lane with its rows, which stay in memory between its sends."""
        if not (batch := lane.batch):
            return lane
        loose = self._loose.lines(batch.file_id, batch.first_line, batch.last_line)
        not_ready = loose.append(batch.superseded_lines()[LINE]) if batch.superseded else loose
        not_ready = not_ready.append(batch.unchanged_lines()) if batch.unchanged else not_ready
        return replace(lane, _packed=self._batches.packed(batch), _not_ready=not_ready)

    def next_keys(self, lane: Lane, limit: int | None, due: Due) -> pl.DataFrame:
        """Gives LINE, KEY and DELETES of the rows that the lane's next sends may take. `limit` caps the loose ones."""
        if lane.batch:
            return self._ready_in(self._batches.get(lane.batch.id))
        query = sa.select(rows.c.line, rows.c.key, rows.c.deletes).where(*self.may_go(lane.file, due))
        schema = {LINE: pl.Int64, KEY: pl.String, DELETES: pl.String}
        return self._frame(query.order_by(rows.c.line).limit(limit), schema)

    @staticmethod
    def may_go(file: StagedFile, due: Due) -> list[Any]:
        """Finds a file's loose rows that a new send may take."""
        return [*_is_ready(file), rows.c.send_id.is_(None), _is_due(due)]

    def complete_unchanged(self, file: StagedFile, lane: Lane, lines: pl.Series, due: Due) -> None:
        """Completes without a send those of these lines that a lane still has to send."""
        if not lane.batch:
            changes = RowChanges()
            lines = lines.filter(lines.is_in(self.next_keys(lane, None, due)[LINE].implode()))
            for row in self._loose.get(RowId(file.id, line) for line in lines):
                changes.complete(row)
            self._rows.save(file.feed, changes)
            self._steps.count_apart(file.id, unchanged=len(changes.after))
        elif (batch := self._batches.get(lane.batch.id)).status == RowStatus.READY:
            own = (ready := self._ready_in(batch)[LINE]).filter(ready.is_in(lines.implode()))
            self._batches.complete_unchanged(batch, own, are_all=len(own) == len(ready))

    def _ready_in(self, batch: StagedBatch) -> pl.DataFrame:
        batched = self._view.batched(batch, self._batches.packed(batch, with_records=False).keys())
        return batched.filter(status=RowStatus.READY.value).select(LINE, KEY, DELETES)

    def record_next(
        self, lane: Lane, count: int, size: Sizes, manner: str, due: Due, after: Receipt | None = None
    ) -> list[Send]:
        """Records up to `count` sends of the lane's next rows. They are answered in order, or set aside first.

        With `after`, they follow that send, which may still be unanswered.
        """
        if not lane.batch:
            return list(islice(iter(lambda: self._record_loose(lane.file, size, manner, due), None), count))
        if (batch := self._batches.get(lane.batch.id)).withdrawn:
            return []
        lines = lane._unsent[LINE]
        for taken in lane._unsent[bisect(lines, after.last_line if after else batch.sent_through) :].iter_slices(
            count * size.rows
        ):
            # Someone may have changed a row since the lane was fetched.
            if len(free := _without(taken, self._loose.lines(batch.file_id, taken[LINE][0], taken[LINE][-1]))):
                cuts = accumulate(islice(size.of_sends(free[DELETES]), count), initial=0)
                parts = [free[start:end] for start, end in pairwise(cuts)]
                # The last send reaches to the end of the batch, so that its answer completes the batch.
                ends = (batch.last_line if part[LINE][-1] == lines[-1] else part[LINE][-1] for part in parts)
                spans = [(part[LINE][0], end, len(part)) for part, end in zip(parts, ends, strict=True)]
                return list(map(partial(_send, lane.schema), self._record(lane.file, spans, manner, batch.id), parts))
        if not after:
            self._batches.complete_through(batch.file_id, batch.first_line, batch.last_line)
        return []

    def _record_loose(self, file: StagedFile, size: Sizes, manner: str, due: Due) -> Send | None:
        loose = self._loose.where(*self.may_go(file, due), limit=size.rows)
        if not (loose := list(takewhile(lambda row: row.rules == loose[0].rules, loose))):
            return None
        loose = loose[: next(size.of_sends(pl.Series([row.deletes for row in loose], dtype=pl.String)))]
        (receipt,) = self._record(file, [(loose[0].line, loose[-1].line, len(loose))], manner, None)
        schema = self._feeds.delivered(loose[0].rules)
        send = _send(schema, receipt, values_of_loose(loose, schema))
        own = rows.c.file_id == file.id, self._backend.among(rows.c.line, send.lines)
        self._db.execute(rows.update().where(*own).values(send_id=receipt.id))
        return send

    def record_whole(self, file: StagedFile) -> Receipt:
        """Records one send of all READY rows of a file.

        Its record names only the first READY batch, but it covers all batches and loose rows.
        """
        batches = self._batches.of_file(file.id)
        first = next((batch for batch in batches if batch.status == RowStatus.READY), None)
        start = max(batches[0].first_line, first.sent_through + 1 if first else 0)
        span = start, batches[-1].last_line, file.rows[RowStatus.READY]
        (receipt,) = self._record(file, [span], WHOLE, first.id if first else None)
        self._db.execute(rows.update().where(*_is_ready(file)).values(send_id=receipt.id))
        return receipt

    def _record(
        self, file: StagedFile, spans: list[tuple[int, int, int]], manner: str, batch_id: int | None
    ) -> list[Receipt]:
        """Records one send for each first line, last line and count of rows."""
        stream, numbers = self._feeds.next_sends(file.feed, len(spans))
        receipts = [
            Receipt(str(uuid.uuid4()), file.feed, stream, number, file.id, *span, manner, batch_id)
            for number, span in zip(numbers, spans, strict=True)
        ]
        self._db.execute(_ADD, [each._asdict() | {"state": "unanswered"} for each in receipts])
        return receipts

    def unanswered(self, file: StagedFile) -> list[Unanswered]:
        """Gives the file's unanswered sends. They go before any new one."""
        found = []
        for record in self._db.execute(_OF_FILE, {"file": file.id}).all():
            identity = record.id, file.feed, self._feeds.get(file.feed).stream, record.number, file.id
            rest = record.first_line, record.last_line, record.rows, record.manner, record.batch_id, record.attempts
            refusals = {int(line): words for line, words in json.loads(record.refusals or "{}").items()}
            receipt = Receipt(*identity, *rest, in_doubt=record.last_word != "declined")
            found.append(Unanswered(receipt, refusals, record.last_word == "refused", record.may_repeat))
        return found

    def send_of(self, receipt: Receipt) -> Send:
        """Gives an unanswered send with its rows, as it was recorded."""
        if receipt.batch_id:
            schema = self._feeds.delivered(self._files.get(receipt.file_id).rules)
            return self.parts_of(receipt, self._batches.get(receipt.batch_id), schema)[0]
        loose = self._loose.where(*_names(receipt))
        return _send(schema := self._feeds.delivered(loose[0].rules), receipt, values_of_loose(loose, schema))

    def parts_of(self, receipt: Receipt, batch: StagedBatch, schema: Schema) -> list[Send]:
        """Gives those rows of a send that stand on the lines of one batch, as one part or as none."""
        loose = self._loose.where(*_names(receipt), rows.c.line.between(batch.first_line, batch.last_line))
        values = self._view.values(batch, schema, range(receipt.first_line, receipt.last_line + 1), loose)
        return [_send(schema, receipt, values)] if len(values) else []

    def rows_of(self, receipt: Receipt) -> list[StagedRow]:
        """Gives the rows of an unanswered send."""
        lines: list[int] = []
        if self._db.scalar(sa.select(sends.c.batch_id).filter_by(id=receipt.id)):
            for batch in self._batches.of_file(receipt.file_id, RowStatus.READY):
                if batch.first_line <= receipt.last_line and batch.last_line >= receipt.first_line:
                    ready = self._ready_in(batch)[LINE]
                    lines.extend(ready.filter(ready.is_between(receipt.first_line, receipt.last_line)))
        return self._rows.get(RowId(receipt.file_id, line) for line in lines) + self._loose.where(*_names(receipt))

    def note_refusals(self, receipt: Receipt, refusals: dict[int, str]) -> None:
        """Notes the rows that a send leaves out, before its commit. After a crash, its receipt would not tell which."""
        self._update(receipt, refusals=json.dumps(refusals))

    def answer(self, ended: list[tuple[Receipt, RowChanges, dict[int, Any]]]) -> None:
        """Ends sends, in order. Each comes with its refused rows and its answers. Its other rows become COMPLETED."""
        marks, counts = {}, Counter[int]()
        for receipt, refused, answers in ended:
            self._loose.save(receipt.feed, refused)
            said = to_json(answers) if answers else None
            batch_id = self._update(receipt, state="answered", answered_at=now(), answers=said, refusals=None)
            if batch_id is None or receipt.is_whole:
                accepted = rows.update().where(*_names(receipt), unindexed(rows.c.status).in_(COMPLETE.sources))
                self._db.execute(accepted.values(status=RowStatus.COMPLETED, may_be_in_target=False))
            if batch_id is not None:
                marks[batch_id] = receipt.file_id, receipt.first_line, receipt.last_line
            counts[receipt.file_id] += receipt.rows - len(refused.after)
        for mark in marks.values():
            self._batches.complete_through(*mark)
        for file_id, count in counts.items():
            self._steps.count(file_id, {RowStatus.READY: -count, RowStatus.COMPLETED: count})

    def cancel(self, receipt: Receipt) -> None:
        """Forgets a send that is known to have had no effect. Its rows go in a new one."""
        self._db.execute(sends.delete().where(sends.c.id == receipt.id))
        self._db.execute(rows.update().where(*_names(receipt)).values(send_id=None))

    def repeat(self, receipt: Receipt) -> Receipt | None:
        """Records that an unanswered send goes out again. Returns None if a change of its rows has cancelled it."""
        if not (found := self._db.execute(sends.select().filter_by(id=receipt.id, state="unanswered")).first()):
            return None
        self._update(receipt, last_word=None)
        return receipt._replace(batch_id=found.batch_id, in_doubt=found.last_word != "declined")

    def note_attempt(self, receipt: Receipt, last_word: Literal["declined", "refused"] | None) -> None:
        """Notes a failed attempt at a send.

        `last_word` is "declined" if no attempt can have had an effect. It is "refused" if the target has refused a
        repeat, while an earlier attempt may have had one.
        """
        self._update(receipt, attempts=receipt.attempts, last_word=last_word)

    def set_aside(self, receipt: Receipt) -> None:
        """Lets the lane go on past a send that stays unanswered. Its rows are loose from now on."""
        if self._db.scalar(sa.select(sends.c.batch_id).filter_by(id=receipt.id)) is not None:
            changes = RowChanges()
            for row in self.rows_of(receipt):
                changes.put_in_send(row, receipt.id)
            self._loose.save(receipt.feed, changes)
            self._update(receipt, batch_id=None)
            self._batches.complete_through(receipt.file_id, receipt.first_line, receipt.last_line)

    def set_aside_if_together(self, among: list[Receipt]) -> None:
        """Sets aside the sends that share their batch with another of these, so that they can end in any order."""
        counts = Counter(receipt.batch_id for receipt in among)
        for receipt in (receipt for receipt in among if counts[receipt.batch_id] > 1):
            self.set_aside(receipt)

    def give_up(self, receipt: Receipt, refused: RowChanges) -> None:
        """Ends a send that was set aside, without an answer. `refused` has all of its rows."""
        self._loose.save(receipt.feed, refused)
        self._update(receipt, state="doubtful", refusals=None)

    def _update(self, receipt: Receipt, **values: Any) -> int | None:
        """Changes a send that must be unanswered. Returns the id of its batch, if it has one."""
        batch_id: int | None = self._db.execute(_UPDATE, {"send": receipt.id, **values}).scalar_one()
        return batch_id
