"""The signs that a partner's file has changed without a word. Each makes it wait at the gate for a person."""

import io
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter

import polars as pl
import xxhash

from loadbay.core.documents import OF_LINES, RECORDS, unnested
from loadbay.core.partitions import in_shares
from loadbay.core.reasons import Reason
from loadbay.core.records import (
    DELETES,
    KEY,
    LINE,
    MAIN_TABLE,
    ORIGINAL,
    PROBLEMS,
    RAW,
    VALID,
    VALUES_HASH,
    Layout,
    RowId,
    prefixed,
)
from loadbay.reading import Reader
from loadbay.results import RowStatus
from loadbay.rules.misreading import both_ways, other_way
from loadbay.settings import Feed, Field, fold
from loadbay.stage import Read, Session, StagedFile, Transaction
from loadbay.stage.ledger import NO_ENTRIES, entries, latest
from loadbay.stage.view import values_of_loose

_DECLARED, _OTHER = pl.col("declared"), pl.col("other")
_FILES_FOR_LOST_MEMBERS = 3
_FILES_FOR_NEW_MEMBERS = 50


@dataclass
class _Column:
    """A column that could be read another way."""

    name: str
    is_of_lines: bool
    field: Field
    other: Field
    first_line: int | None = None  # the first line whose cell can be read only the other way

    def read(self, records: pl.DataFrame, nulls: list[str]) -> pl.DataFrame:
        records = records.filter(pl.col(RAW).is_null())
        records = unnested(records[RECORDS])[0] if self.is_of_lines else records
        cells = prefixed(records, ORIGINAL)[self.name]
        return both_ways(cells, self.field, self.other, nulls).with_columns(records[LINE])


class Misreading:
    """Looks for columns with day and month swapped, or with the other decimal mark.

    Only rows with problems are read twice, unless one of those can be read the other way.
    """

    def __init__(self, feed: Feed, file: StagedFile) -> None:
        self._nulls, self._file = feed.format.nulls, file
        sections = [(feed, file.layout.head_columns)]
        if feed.lines:
            sections.append((feed.of_lines, [name.removeprefix(OF_LINES) for name in file.layout.line_columns or ()]))
        self._columns = {
            (own is not feed, column): _Column(column, own is not feed, own.fields[name], other)
            for own, columns in sections
            for name, column in own.columns_of(columns).items()
            if (other := other_way(own.fields[name]))
        }.values()

    def add(self, batch: pl.DataFrame) -> None:
        if self._columns and batch[PROBLEMS].count():
            faulty = batch.drop_nulls(PROBLEMS)
            for column in (column for column in self._columns if not column.first_line):
                lines = column.read(faulty, self._nulls).filter(_DECLARED.is_null(), _OTHER.is_not_null())[LINE]
                column.first_line = lines[0] if len(lines) else None

    def doubts(self, tx: Transaction) -> Iterator[Reason]:
        for column in (column for column in self._columns if column.first_line):
            differing = 0
            for batch in tx.batches.of_file(self._file.id):
                read = column.read(tx.batches.packed(batch).records(), self._nulls)
                if len(read.filter(_DECLARED.is_not_null(), _OTHER.is_null())):
                    differing = 0
                    break
                differing += len(read.filter(_DECLARED != _OTHER))
            if differing:
                value = column.other.decimal[0] if column.field.is_number else column.other.format[0]
                facts = {"column": column.name, "line": column.first_line, "rows": differing, "id": self._file.id}
                facts |= {"quoted": shlex.quote(column.name), "value": shlex.quote(value), "way": value}
                yield Reason("other_mark" if column.field.is_number else "swapped_dates", facts)


def _listed(columns: list[str]) -> str:
    return ", ".join(f'"{name[:40]}"' for name in columns[:5]) + (" and more" if columns[5:] else "")


def of_columns(feed: Feed, file: StagedFile, last: StagedFile | None) -> Iterator[Reason]:
    """Compares a file's columns with those of the last file that passed."""
    if not last or file.layout.columns == last.layout.columns:
        return
    own, earlier = ([name for name in each.layout.columns if name not in each.layout.unnamed] for each in (file, last))
    gone, new = (
        [name for name in one if fold(name) not in map(fold, other)] for one, other in ((earlier, own), (own, earlier))
    )
    read = feed.flat.columns_of(own)
    lost = [column for name, column in feed.flat.columns_of(earlier).items() if name not in read]
    if lost and (unread := [name for name in new if name not in read.values()]):
        yield Reason("renamed", {"lacks": _listed(lost), "has": _listed(unread), "id": last.id, "own": file.id})
    elif feed.gate.same_columns and (gone or new):
        parts = (f"it {verb} {_listed(names)}" for verb, names in (("lacks", gone), ("also has", new)) if names)
        yield Reason("other_columns", {"id": last.id, "difference": ", and ".join(parts)})


def _with_values(tx: Transaction, file: StagedFile) -> Iterator[pl.DataFrame]:
    """Yields a ledger's entries for the valid rows of a file that count. The values of a purged row are unknown."""
    schema = tx.feeds.delivered(file.rules)
    gone = pl.col("status").is_in([RowStatus.DISMISSED.value, RowStatus.SUPERSEDED.value])
    for batch in tx.batches.of_file(file.id):
        records = tx.batches.packed(batch).records()
        if set(schema.value_columns) <= set(records.columns):
            records = records.with_columns(schema.hash_values(records))
        rows = tx.view.of_batch(batch, records.select(LINE, KEY, VALID, DELETES, VALUES_HASH)).filter(VALID, ~gone)
        changed = tx.rows.get(RowId(file.id, line) for line in rows.filter("is_changed", is_emptied=False)[LINE])
        if changed := [row for row in changed if tx.feeds.delivered(row.rules) == schema]:
            values = values_of_loose(changed, schema)
            rows = rows.update(values.select(LINE, schema.hash_values(values)), on=LINE)
        yield entries(rows, pl.lit(file.id))


class CellsHash:
    """Hashes a file's cells, so that it is recognised with other line ends, in another encoding or in an archive."""

    def __init__(self, feed: Feed) -> None:
        rejects_same_file = not feed.key and feed.on_same_file != "import"
        self._hash = xxhash.xxh3_128() if feed.on_duplicate == "replace" or rejects_same_file else None

    def add(self, batch: pl.DataFrame) -> None:
        if self._hash is not None:
            prefixed(batch, ORIGINAL).write_csv(text := io.BytesIO(), include_header=False, quote_style="never")
            self._hash.update(text.getbuffer())

    @property
    def value(self) -> str | None:
        return None if self._hash is None else self._hash.hexdigest()


def of_repeat(tx: Transaction, known: Transaction, feed: Feed, file: StagedFile, read: Read) -> Iterator[Reason]:
    """Finds a file that repeats an earlier one, and would undo what was changed since the last of those.

    In a feed without a key, any such file would deliver its rows twice.

    Of a file that an earlier release has read, only the hash of its bytes is known.
    """
    if not read.cells_hash:
        return
    alike = known.files.with_bytes(feed.name, read.sha256, file.id) if read.same_as else []
    alike += known.files.with_cells(feed.name, read.cells_hash)
    if not (same := sorted((other for other in alike if other.id < file.id and other.records), key=attrgetter("id"))):
        return
    if not feed.key:
        yield Reason("same_rows", {"id": same[-1].id})
        return
    since = known.files.between(feed.name, same[-1].id, file.id)
    if since := [other for other in since if not (other.is_returned or other.adopted)]:
        later = chain([NO_ENTRIES], *(_with_values(known, other) for other in since))
        own, size = chain([NO_ENTRIES], _with_values(tx, file)), sum(other.records for other in [*since, same[-1]])
        is_equal = pl.col("is_delete") | (pl.col(VALUES_HASH) == pl.col(f"{VALUES_HASH}_right")).fill_null(False)
        undoes = (pl.col("is_delete") != pl.col("is_delete_right")) | ~is_equal
        pairs = (latest(NO_ENTRIES, a).join(latest(NO_ENTRIES, b), on=KEY) for a, b in in_shares(size, later, own))
        if count := sum(len(both.filter(undoes)) for both in pairs):
            yield Reason("undoing", {"id": same[-1].id, "rows": count})


def record_structure(session: Session, feed: Feed, file: StagedFile, reader: Reader) -> StagedFile:
    """Add to the layout of `file` what later files are compared with, and what is known only after reading."""
    layout = file.layout
    members = reader.get_members()
    if members is not None and any(field.optional_column for field in feed.flat.fields.values()):
        layout = replace(layout, absent_columns=members.absent_columns, unread_paths=members.unread_paths)
    if layout.lines_start:
        unterminated_tables = [table for table, has_newline in reader.get_final_newlines().items() if not has_newline]
        layout = replace(layout, unterminated_tables=unterminated_tables)
    if layout == file.layout:
        return file
    with session.write(feed.name) as tx:
        return tx.steps.update_layout(file.id, layout)


def _iterate_history(tx: Transaction, feed: Feed, file: StagedFile, max_count: int) -> Iterator[StagedFile]:
    """Yield the files before `file` that passed the gate, the newest first."""
    for _ in range(max_count):
        previous_file = tx.files.last_passed(feed.name, file.id)
        if previous_file is None:
            return
        file = previous_file
        yield file


def _is_unterminated(file: StagedFile, table: str) -> bool:
    if file.layout.unterminated_tables is None:
        return file.ends_open
    return table in file.layout.unterminated_tables


def detect_truncation(tx: Transaction, feed: Feed, file: StagedFile, reader: Reader) -> Iterator[Reason]:
    """Yield a hold reason if a table of `file` lacks a final newline that its sender usually writes.

    Where files can delete, one earlier file shows that habit. Elsewhere it takes three, or the other table of a pair.
    """
    final_newlines = reader.get_final_newlines()
    is_other_table_terminated = any(final_newlines.values())
    required_count = 1 if feed.deletes else 3
    for table, has_newline in final_newlines.items():
        if has_newline or (table == MAIN_TABLE and feed.format.trailer):
            continue
        history = list(_iterate_history(tx, feed, file, required_count))
        if any(_is_unterminated(previous_file, table) for previous_file in history):
            continue
        if is_other_table_terminated:
            table_name, other_name = ("heads", "lines") if table == MAIN_TABLE else ("lines", "heads")
            yield Reason("cut", {"table": table_name, "other": f"its {other_name}"})
            return
        if len(history) == required_count:
            yield Reason("cut", {"id": history[0].id})
            return


def detect_embedded_records(reader: Reader) -> Iterator[Reason]:
    line = reader.embedded_records_line
    if line is not None:
        yield Reason("embedded_records", {"location": reader.layout.place_of(line) or f"Line {line}: "})


def _get_known_paths(layout: Layout) -> set[str]:
    """Return the folded paths of a file's members, and of the JSON objects around them."""
    paths = set(map(fold, [*layout.columns, *(layout.unread_paths or ())]))
    return paths | {path[: dot.start()] for path in paths for dot in re.finditer(r"\.", path)}


def _may_replace(path: str, lost_columns: list[str], known_paths: set[str]) -> bool:
    """Tell whether the new JSON member at `path` may be one of `lost_columns` under another name.

    A new member of an unrelated object is not, since the members of a map differ from file to file.
    """
    parent, _, name = fold(path.removeprefix(OF_LINES)).rpartition(".")
    if fold(path).rpartition(".")[0] not in known_paths or not parent:
        return True
    lost_paths = [fold(column.removeprefix(OF_LINES)) for column in lost_columns]
    return any(lost.startswith(f"{parent}.") or lost.rpartition(".")[2] == name for lost in lost_paths)


def detect_renamed_members(
    tx: Transaction, feed: Feed, file: StagedFile, last_file: StagedFile | None
) -> Iterator[Reason]:
    """Yield a hold reason if no record has an optional member that a recent file had, and a new member has appeared.

    Optional members come and go in healthy files, so a member is new only if a longer history lacks it.
    """
    absent_columns = file.layout.absent_columns
    if not (last_file and absent_columns and file.layout.unread_paths):
        return
    if set(map(fold, file.layout.unread_paths)) <= _get_known_paths(last_file.layout):
        return
    history = [
        previous_file
        for previous_file in _iterate_history(tx, feed, file, _FILES_FOR_NEW_MEMBERS)
        # Format 3 recorded the members of a file's first JSON records, and nothing of XML.
        if previous_file.layout.unread_paths is not None or previous_file.layout.kind == "jsonl"
    ]
    known_paths = set[str]().union(*(_get_known_paths(previous_file.layout) for previous_file in history))
    absent_fields = feed.flat.columns_of(absent_columns)
    for previous_file in history[:_FILES_FOR_LOST_MEMBERS]:
        layout = previous_file.layout
        present_columns = [column for column in layout.columns if column not in (layout.absent_columns or ())]
        present_fields = feed.flat.columns_of(present_columns)
        lost_columns = [column for name, column in present_fields.items() if name in absent_fields]
        new_paths = [path for path in file.layout.unread_paths if fold(path) not in known_paths]
        if file.layout.kind != "xml":
            new_paths = [path for path in new_paths if _may_replace(path, lost_columns, known_paths)]
        if previous_file.records and lost_columns and new_paths:
            facts = {"lacks": _listed(lost_columns), "has": _listed(new_paths), "id": previous_file.id, "own": file.id}
            yield Reason("renamed", facts | {"is_member": True})
            return
