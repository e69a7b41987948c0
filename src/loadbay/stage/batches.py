"""Batches: every record of a file lies in one, as Parquet. A batch has one status, and a mark of how far it is sent."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import sqlalchemy as sa

from loadbay.core.records import DELETES, KEY, LINE, MISSING, SUPERSEDED_BY, VALID
from loadbay.core.schema import Schema
from loadbay.core.transitions import ADOPT, COMPLETE, DISMISS, RESOLVE
from loadbay.results import OPEN, RowStatus
from loadbay.stage.files import StagedFile
from loadbay.stage.fingerprints import ALL_BUCKETS, ends_like, fingerprints_of
from loadbay.stage.loose import LooseRows, as_loose
from loadbay.stage.packing import Packed, to_parquet
from loadbay.stage.queries import Queries
from loadbay.stage.steps import FileSteps
from loadbay.stage.tables import batches, contents, files, fingerprints

_FEW_KEYS = 4

_ALL = batches.select().order_by(batches.c.file_id, batches.c.first_line)
_ONE, _OF_FILE = (_ALL.where(column == sa.bindparam("id")) for column in (batches.c.id, batches.c.file_id))
_CONTENTS, _KEYS = (
    sa.select(contents.c["keys"], records).where(contents.c.batch_id == sa.bindparam("id"))
    for records in (contents.c.records, sa.null())
)
_ADD, _ADD_CONTENTS = batches.insert().returning(batches.c.id), contents.insert()
_ADD_FINGERPRINTS = fingerprints.insert()
_UPDATE = batches.update().where(batches.c.id == sa.bindparam("batch"))
_FIRST, _LAST = (sa.bindparam(name, type_=sa.BigInteger) for name in ("first", "last"))
_IS_DONE = batches.c.last_line <= _LAST
_COMPLETE_THROUGH = (
    batches.update()
    .where(batches.c.file_id == sa.bindparam("file"), batches.c.status == COMPLETE.sources[0])
    .where(batches.c.first_line <= _LAST, batches.c.last_line >= _FIRST)
    .values(
        sent_through=sa.case((_IS_DONE, batches.c.last_line), else_=_LAST),
        status=sa.case((_IS_DONE, RowStatus.COMPLETED), else_=batches.c.status),
    )
)


@dataclass(frozen=True)
class StagedBatch:
    id: int
    file_id: int
    first_line: int
    last_line: int
    status: RowStatus
    sent_through: int
    superseded: bytes | None
    withdrawn: bool
    unchanged: bytes | None
    in_ledger: bool
    approved: bool

    def statuses(self) -> set[RowStatus]:
        """The statuses that its rows may have, unless they are loose."""
        others = {RowStatus.COMPLETED: self.sent_through or self.unchanged, RowStatus.SUPERSEDED: self.superseded}
        return {self.status, *filter(others.get, others)}

    def superseded_lines(self) -> pl.DataFrame:
        if self.superseded is None:
            return pl.DataFrame(schema={LINE: pl.Int64, SUPERSEDED_BY: pl.String})
        return pl.read_parquet(self.superseded)

    def unchanged_lines(self) -> pl.Series:
        """Gives the lines that are COMPLETED without a send."""
        marks = pl.read_parquet(self.unchanged).to_series() if self.unchanged else pl.Series(dtype=pl.Boolean)
        return (marks.arg_true().cast(pl.Int64) + self.first_line).alias(LINE)


@dataclass(eq=False)
class Batches(Queries):
    _steps: FileSteps
    _loose: LooseRows

    def add(self, file_id: int, records: pl.DataFrame, packed: Packed) -> int:
        """Adds a batch whose rows are IMPORTED, and returns its id."""
        self._steps.count(file_id, {RowStatus.IMPORTED: len(records)})
        if DELETES in records.columns:
            deletes = records[DELETES]
            self._steps.count_apart(file_id, deletes=deletes.count(), missing=int((deletes == MISSING).sum()))
        return self._add(file_id, records[LINE], packed, RowStatus.IMPORTED)

    def next_line(self, file_id: int) -> int:
        """Gives the line for a row that is added to a staged file."""
        return max((batch.last_line for batch in self.of_file(file_id)), default=1) + 1

    def add_open(self, file: StagedFile, record: pl.DataFrame) -> int:
        """Adds one invalid record to a staged file, on a line after its last. Returns that line."""
        line = self.next_line(file.id)
        record = record.with_columns(pl.lit(line, pl.Int64).alias(LINE))
        self._add(file.id, record[LINE], Packed.of(record.select(LINE, KEY, VALID), {}), RowStatus.COMPLETED)
        self._loose.add(as_loose(file, Schema({}), record, RowStatus.ERROR))
        self._steps.count(file.id, {RowStatus.ERROR: 1})
        return line

    def _add(self, file_id: int, lines: pl.Series, packed: Packed, status: RowStatus) -> int:
        values = {"file_id": file_id, "first_line": lines[0], "last_line": lines[-1], "status": status}
        self._store(id := self._db.execute(_ADD, values).scalar_one(), packed)
        return int(id)

    def _store(self, id: int, packed: Packed) -> None:
        self._db.execute(_ADD_CONTENTS, {"batch_id": id, "keys": packed.key_bytes, "records": packed.record_bytes})
        self._db.execute(_ADD_FINGERPRINTS, [{"batch_id": id, **bucket} for bucket in packed.fingerprints])

    def _all(self, *conditions: Any) -> list[StagedBatch]:
        return self._found(_ALL.join(files).where(*conditions))

    def _found(self, query: sa.Select[Any], **values: Any) -> list[StagedBatch]:
        found = list(map(dict, self._db.execute(query, values).mappings()))
        for each in found:
            each["status"] = RowStatus.DISMISSED if each["withdrawn"] else RowStatus(each["status"])
        return [StagedBatch(**each) for each in found]

    def of_file(self, file_id: int, status: RowStatus | None = None) -> list[StagedBatch]:
        return [batch for batch in self._found(_OF_FILE, id=file_id) if status in (None, batch.status)]

    def outside_ledger(self, feed: str) -> list[StagedBatch]:
        """Gives the feed's batches that its ledger lacks. An adoption that was taken back does not belong there."""
        is_disowned = files.c.adopted & files.c.withdrawal.is_not(None)
        has_status = batches.c.status != RowStatus.IMPORTED
        return self._all(files.c.feed == feed, ~batches.c.in_ledger, has_status, ~is_disowned)

    def with_superseded(self, feed: str) -> Iterator[StagedBatch]:
        query = sa.select(batches.c.id).join(files).where(files.c.feed == feed, batches.c.superseded.is_not(None))
        return map(self.get, self._db.scalars(query).all())

    def get(self, id: int) -> StagedBatch:
        return self._found(_ONE, id=id)[0]

    def packed(self, batch: StagedBatch, *, with_records: bool = True) -> Packed:
        return Packed(*self._backend.blobs(self._db, _CONTENTS if with_records else _KEYS, id=batch.id))

    def rewrite(self, batch: StagedBatch, packed: Packed) -> None:
        """Replaces a batch's contents, which only an erasure does."""
        for table in (contents, fingerprints):
            self._db.execute(table.delete().where(table.c.batch_id == batch.id))
        self._store(batch.id, packed)

    def with_keys(self, feed: str, keys: pl.Series, from_file: int = 0) -> Iterator[tuple[StagedBatch, pl.DataFrame]]:
        """Yields each batch, from one file on, that has any of these keys, with its LINE, KEY and VALID for them."""
        conditions = [files.c.feed == feed, files.c.id >= from_file, files.c.step != "reading"]
        conditions += [self._may_have(keys, whole=True)] if len(keys) <= _FEW_KEYS else []
        wanted = pl.col(KEY) == keys[0] if len(keys) == 1 else pl.col(KEY).is_in(keys.implode())
        return self._matching(self._all(*conditions), wanted)

    def with_like(self, texts: pl.Series, *conditions: Any) -> Iterator[tuple[StagedBatch, pl.DataFrame]]:
        """As `with_keys`, but for keys that end like these texts, and from the last batch to the first."""
        found = self._all(files.c.step != "reading", *conditions, self._may_have(texts, whole=False))
        return self._matching(found[::-1], ends_like(pl.col(KEY), texts))

    def _may_have(self, texts: pl.Series, *, whole: bool) -> sa.ColumnElement[bool]:
        """Gives the condition that a batch has a fingerprint which ends like one of these texts.

        With `whole`, the fingerprint must equal the text.
        """
        has, own = [], fingerprints.c.batch_id == batches.c.id
        for bucket, part in set(fingerprints_of(texts)):
            in_bucket = fingerprints.c.bucket.in_([bucket, ALL_BUCKETS])
            found = self._backend.contains(fingerprints.c.content, b"\n" + part if whole else part)
            is_first = sa.func.substr(fingerprints.c.content, 1, len(part), type_=sa.LargeBinary) == part
            has.append(sa.exists().where(own, in_bucket, is_first | found))
        return sa.or_(sa.false(), *has)

    def _matching(self, among: list[StagedBatch], wanted: pl.Expr) -> Iterator[tuple[StagedBatch, pl.DataFrame]]:
        for batch in among:
            if len(found := self.packed(batch, with_records=False).keys_where(wanted)):
                yield batch, found

    def resolve(
        self, file: StagedFile, batch: StagedBatch, size: int, superseded: pl.DataFrame, opened: pl.DataFrame
    ) -> None:
        """Gives the `size` rows of an IMPORTED batch their statuses.

        `opened` has the open rows, as `as_loose` gives them.
        """
        clean, passed = size - len(superseded) - len(opened), RowStatus.COMPLETED if file.adopted else RowStatus.READY
        counts = {passed: clean, RowStatus.SUPERSEDED: len(superseded)}
        counts |= {status: int((opened["status"] == status).sum()) for status in OPEN if len(opened)}
        before = self.get(batch.id).status
        for status in counts:
            (ADOPT if file.adopted else RESOLVE).require(before, status)
        packed = to_parquet(superseded.select(LINE, SUPERSEDED_BY)) if len(superseded) else None
        values = {"status": passed if clean else RowStatus.COMPLETED, "superseded": packed}
        self._db.execute(_UPDATE, {"batch": batch.id, **values})
        if len(opened):
            self._loose.add(opened)
        self._steps.count(file.id, counts | {RowStatus.IMPORTED: -size})

    def withdraw(self, batch: StagedBatch, count: int) -> None:
        """Dismisses the `count` READY rows that lie in a batch. They then count as having given up their keys."""
        DISMISS.require(batch.status, RowStatus.DISMISSED)
        self._db.execute(batches.update().filter_by(id=batch.id).values(status=RowStatus.COMPLETED, withdrawn=True))
        self._steps.count(batch.file_id, {RowStatus.READY: -count, RowStatus.DISMISSED: count})

    def complete_unchanged(self, batch: StagedBatch, lines: pl.Series, *, are_all: bool) -> None:
        """Completes READY rows of a batch without a send.

        It can be called only once for a batch. `are_all` says that the batch has no other READY rows, and so is done.
        """
        COMPLETE.require(batch.status, RowStatus.COMPLETED)
        marks = pl.zeros(batch.last_line - batch.first_line + 1, pl.Boolean, eager=True)
        values = {"unchanged": to_parquet(marks.scatter(lines - batch.first_line, True).to_frame())}
        self._db.execute(_UPDATE, {"batch": batch.id, **values})
        if are_all:
            self.complete_through(batch.file_id, batch.first_line, batch.last_line)
        self._steps.count(batch.file_id, {RowStatus.READY: -len(lines), RowStatus.COMPLETED: len(lines)})
        self._steps.count_apart(batch.file_id, unchanged=len(lines))

    def complete_through(self, file_id: int, first: int, last: int) -> None:
        """Marks the batches with these lines as delivered up to the last. Their loose and superseded rows stay."""
        self._db.execute(_COMPLETE_THROUGH, {"file": file_id, "first": first, "last": last})
