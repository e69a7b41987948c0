"""What all databases share: one transaction for each shipment, with its receipts, and a savepoint for each write."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Self, cast

import polars as pl

from loadbay.core.documents import LINES_FIELD, unnested
from loadbay.core.records import now
from loadbay.core.schema import Schema
from loadbay.core.secrets import Url
from loadbay.core.send import WHOLE, Outcome, Receipt, Send, Shipment
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Feed, Field, TargetSettings
from loadbay.targets import columns
from loadbay.targets.base import Aborted, NotSent, Refused, RolledBack, Write
from loadbay.targets.columns import Column
from loadbay.targets.connected import Connected
from loadbay.targets.fidelity import refuse_changes
from loadbay.targets.partial_updates import split_repeated_keys

RECEIPTS = "loadbay_receipt"
SAVEPOINT = "SAVEPOINT loadbay_write"


class _OnlyTrying(Exception):
    """Rolls a transaction back."""


class Database(Connected):
    timestamp = "timestamp"
    own_id = "bigint GENERATED ALWAYS AS IDENTITY"  # the type of a column whose values the table makes itself
    has_savepoints = True
    may_lose_commit = True  # whether a commit that ends in an error may have taken effect

    _checks_early = False
    _checked = "", range(0)  # a send, and those of its lines whose values the columns are known to keep
    _schema = Schema({})  # the fields that it is prepared for
    _columns: dict[str, Column]
    _head: "Database | None" = None  # in a target for a document's lines: the target for their heads

    def __init__(self, feed: Feed, settings: TargetSettings, url: Url) -> None:
        super().__init__(feed, settings, url)
        chosen = True if feed.writes_whole_files else settings.receipts
        self._keeps_receipts = chosen if chosen is not None else settings.kind == "procedure" or not feed.upserts
        self.manner = "receipt" if self._keeps_receipts else "plain"
        self._lines: Self | None = None
        if settings.lines_table or settings.lines_table_type:
            own = feed.of_lines_table
            lines = type(self)(own, own.target or settings, url)
            lines._head, self._lines = self, cast("Self", lines)
        self._deleter: Self | None = None  # the procedure that takes the keys to delete
        if settings.delete_procedure:
            own = feed.of_deletes
            self._deleter = cast("Self", type(self)(own, own.target or settings, url))

    @abstractmethod
    def _find(self, table: str) -> tuple[str, list[Column]] | None:
        """Returns the table's name as SQL and its columns, or None if there is no such table."""

    @abstractmethod
    def _sql_type(self, field: Field, *, is_key: bool) -> str: ...

    @abstractmethod
    def _inspect(self, schema: Schema, *, may_create: bool) -> dict[str, Column]:
        """Checks the target's objects, and returns the column that takes each field, where we can see one."""

    @abstractmethod
    def _write_rows(self, send: Send) -> Outcome: ...

    def _share_connection(self) -> None:
        for other in filter(None, [self._lines, self._deleter]):
            other._connection = self._connection

    def _delete_rows(self, keys: Send) -> None:
        """Deletes these keys. One that the target lacks is no fault."""
        if not self._deleter:
            raise SetupError(f"{self.feed.file}: some rows delete their keys. Say how with `target.delete_procedure`.")
        refuse_changes(keys.entities, keys.schema, self._deleter._columns)
        self._deleter._write_rows(keys)

    def _begin(self) -> None:
        """Starts the transaction of a write, where the driver does not do that by itself."""

    def prepare(self, schema: Schema) -> None:
        if self._schema != schema:
            with self._transaction():
                self._columns = self._inspect(schema, may_create=True)
                if self._lines:
                    self._lines._schema = self._of_lines(schema)
                    self._lines._columns = self._lines._inspect(self._lines._schema, may_create=True)
                if deleter := self._deleter:
                    deleter._schema = deleter.feed.delivered
                    deleter._columns = deleter._inspect(deleter._schema, may_create=False)
                lacks_receipts = self._keeps_receipts and not self._find(RECEIPTS)
            if lacks_receipts:
                self._make_receipts()
            self._schema = schema

    def _of_lines(self, schema: Schema) -> Schema:
        links = Schema(dict.fromkeys(self.settings.lines_link, "string"))  # these are taken as the head's row has them
        return Schema({**(links or {name: schema[name] for name in self.feed.key}), **(schema.lines or {})})

    def _lines_in(self, send: Send, links: pl.DataFrame | None = None) -> pl.DataFrame:
        """Gives one row for each line of the send's documents, after the key's fields or its head's `links`."""
        assert self._lines
        lines, owners = unnested(send.entities[LINES_FIELD])
        rows = (send.entities.select(self.feed.key) if links is None else links)[owners].hstack(lines)
        own = {name: column for name, column in self._lines._columns.items() if name not in self.settings.lines_link}
        refuse_changes(rows, self._lines._schema, own)
        return rows

    def _make_receipts(self) -> None:
        try:
            with self._transaction():
                self._execute(self._receipts_ddl())
        except SetupError as error:
            with self._transaction():
                if not self._find(RECEIPTS):  # another feed may have been quicker
                    raise SetupError(
                        f"{error}\nThe table {RECEIPTS} is missing and could not be made. Have this run, and "
                        f"SELECT and INSERT on it granted:\n{self._receipts_ddl()};"
                    ) from None

    @contextmanager
    def _writing(self, schema: Schema) -> Iterator[None]:
        """Opens a transaction. If it fails, the kind of the error tells whether it may have been committed."""
        is_committing = False
        try:
            self.prepare(schema)
            with self._transaction(refusable=True):
                self._begin()
                yield
                is_committing = True
        except AwayError as error:
            if is_committing and self.may_lose_commit:
                raise
            raise NotSent(str(error)) from None
        except SetupError as error:
            raise RolledBack(str(error)) from None

    @contextmanager
    def shipping(self, shipment: Shipment, confirm: Callable[[], None], *, checks_early: bool) -> Iterator[Write]:
        with self._writing(shipment.schema):
            receipts = shipment.receipts if self._keeps_receipts else []
            arrived, self._checks_early = [each for each in receipts if not self._write_receipt(each)], checks_early
            self._checked = "", range(0)
            if self.has_savepoints:
                self._execute(SAVEPOINT)
            yield lambda send: Outcome() if send.receipt in arrived else self.write(send)
            confirm()

    def write(self, send: Send) -> Outcome:
        """Writes rows in the open transaction, which goes on without them after Refused, but ends with Aborted."""
        try:
            if (deletes := send.deletes).any():  # first, since a new row may take a unique value from a deleted one
                self._delete_rows(send.of_keys(self.feed.key))
                send = send.where(~deletes)
            outcome = self._write_checked(send) if len(send) else Outcome()
            if self.has_savepoints:
                self._keep_write()
        except (Refused, self.driver_error) as error:
            kind, words = (Refused, str(error)) if isinstance(error, Refused) else self.classify_error(error)
            if kind is not Refused:
                raise
            raise (Refused if self._take_back_write() else Aborted)(" ".join(words.split())) from None
        return outcome

    def _write_checked(self, send: Send) -> Outcome:
        id, lines = self._checked  # the search for a refused row writes parts of the same rows many times
        if id != send.receipt.id or send.lines[0] not in lines or send.lines[-1] not in lines:
            refuse_changes(send.entities, send.schema, self._columns)
            self._checked = send.receipt.id, range(send.lines[0], send.lines[-1] + 1)
        for part in split_repeated_keys(send, self.feed):
            outcome = self._write_rows(part)
        return outcome

    def _keep_write(self) -> None:
        """Moves the savepoint behind what has been written."""
        self._execute(f"RELEASE {SAVEPOINT}")
        self._execute(SAVEPOINT)

    def _take_back_write(self) -> bool:
        with suppress(self.driver_error):  # a trigger may have rolled everything back
            if self.has_savepoints:
                self._execute(f"ROLLBACK TO {SAVEPOINT}")
                return True
        return False

    def has_arrived(self, receipt: Receipt) -> bool | None:
        """Tries to write the send's receipt, which waits for a transaction that is still committing it."""
        if (receipt.manner or self.manner) not in ("receipt", WHOLE):
            return None
        with suppress(_OnlyTrying), self._transaction():
            self._begin()
            if not self._find(RECEIPTS):
                return None
            if not self._write_receipt(receipt):
                return True
            raise _OnlyTrying
        return False

    def _write_receipt(self, receipt: Receipt) -> bool:
        """Writes the send's receipt, or returns False if there is one, because the send has had its effect."""
        if receipt.in_doubt and self._execute(f"SELECT 1 FROM {RECEIPTS} WHERE send_id = {self.mark}", receipt.id):
            return False
        try:
            names = "send_id, feed, stream, send_number, file_id, first_line, last_line, row_count, written_at"
            values = *receipt[:8], f"{now():%Y-%m-%d %H:%M:%S}"
            self._execute(f"INSERT INTO {RECEIPTS} ({names}) VALUES ({', '.join([self.mark] * 9)})", *values)
        except self.driver_error as error:
            if self.classify_error(error)[0] is Refused:  # no row is to blame: a dying run has just written this send
                raise AwayError(
                    f"The receipt of a send could not be written: {self.classify_error(error)[1]}."
                ) from None
            raise
        return True

    def last_receipt(self, stream: str) -> int:
        if not self._keeps_receipts:
            return 0
        with self._transaction():
            if not self._find(RECEIPTS):
                return 0
            return int(
                self._execute(f"SELECT MAX(send_number) FROM {RECEIPTS} WHERE stream = {self.mark}", stream)[0][0] or 0
            )

    def has_other_streams(self, feed: str, stream: str) -> bool | None:
        if not self._keeps_receipts:
            return None
        query = f"SELECT MAX(send_number) FROM {RECEIPTS} WHERE feed = {self.mark} AND stream <> {self.mark}"
        with self._transaction():
            return bool(self._find(RECEIPTS) and self._execute(query, feed, stream)[0][0])

    def check(self) -> list[str]:
        with self._transaction():
            found = self._warnings() + (self._lines._warnings() if self._lines else [])
            if self._deleter:
                self._deleter._inspect(self._deleter.feed.delivered, may_create=False)
            if self._keeps_receipts and not self._find(RECEIPTS):
                found.append(f"The table {RECEIPTS} is missing. The first delivery makes it, if it has the right to.")
        return found

    def _warnings(self) -> list[str]:
        found = columns.warnings(self.feed, self._inspect(self.feed.delivered, may_create=False))
        if self.settings.table and not self._find(self.settings.table):
            fate = (
                "The first delivery makes it" if self.settings.create else "Or we may not see it, and cannot check it"
            )
            found.append(f"The table {self.settings.table} is missing. {fate}.")
        return found

    def _create(self, start: str, lines: list[str]) -> str:
        return f"{start} (\n    " + ",\n    ".join(lines) + "\n)"

    def _column_lines(self, names: Iterable[str]) -> list[str]:
        lines = []
        for name in names:
            field, is_key = self.feed.fields[name], name in self.feed.key
            never_empty = is_key or (field.required and field.severity != "warning")
            not_null = " NOT NULL" if never_empty else ""
            lines.append(f"{self.quote(name)} {self._sql_type(field, is_key=is_key)}{not_null}")
        return lines

    def _table_ddl(self, table: str) -> list[str]:
        """Gives the SQL that makes a table. Lines without a key get an index on their document's, for an upsert."""
        feed, lines, head = self.feed, self._column_lines(self.feed.delivered), (self._head or self).feed
        owner = head.document_columns
        repeats_keys = (head.on_duplicate == "replace" and not head.upserts) or (self._head and feed.key == owner)
        if made := [name for name in self.settings.lines_link.values() if name not in feed.delivered][:1]:
            lines = [f"{self._list(made)} {self.own_id}", *lines, f"PRIMARY KEY ({self._list(made)})"]
        if has_key := feed.key and set(feed.key) <= set(feed.delivered) and not repeats_keys:
            lines.append(f"{'UNIQUE' if made else 'PRIMARY KEY'} ({self._list(feed.key)})")
        name = self.quote(table.rpartition(".")[2].strip("[]")[:50] + "_by_document")
        index = [f"CREATE INDEX {name} ON {self._qualified(table)} ({self._list(owner)})"]
        return [
            self._create(f"CREATE TABLE {self._qualified(table)}", lines),
            *(index if self._head and not has_key else []),
        ]

    def _receipts_ddl(self) -> str:
        numbers = [
            f"{name} bigint NOT NULL" for name in ("send_number", "file_id", "first_line", "last_line", "row_count")
        ]
        texts = ["send_id varchar(36) NOT NULL PRIMARY KEY", "stream varchar(32) NOT NULL"]
        texts += ["feed varchar(255) NOT NULL"]
        rest = [f"written_at {self.timestamp} NOT NULL", "UNIQUE (stream, send_number)"]
        return self._create(f"CREATE TABLE {RECEIPTS}", texts + numbers + rest)

    def _statements(self) -> list[str]:
        tables = [own._table_ddl(own.settings.table) for own in (self, self._lines) if own and own.settings.table]
        return [*chain(*tables), self._receipts_ddl()]

    def ddl(self, *, connect: bool) -> str:
        return "\n".join(f"{statement};\n" for statement in self._statements())

    def close(self) -> None:
        super().close()
        self._schema = Schema({})
