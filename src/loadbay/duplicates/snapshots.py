"""The deletes of a snapshot: which keys it may delete, and when they must wait because a record's key is in doubt."""

from collections.abc import Iterator

import polars as pl

from loadbay.core.problems import APPROVAL, has_rule, load_problems
from loadbay.core.records import DELETES, KEY, LINE, MISSING, ORIGINAL, PROBLEMS, VALID, RowId, StagedRow, from_json
from loadbay.core.transitions import RowChanges, Verdict
from loadbay.duplicates.policy import NONE_SUPERSEDED
from loadbay.results import RowStatus
from loadbay.rules.deletes import missing_rows
from loadbay.rules.keys import parts_of
from loadbay.settings import Feed
from loadbay.stage import Packed, StagedFile, Transaction, as_loose, is_erased

_PAGE = 1000


def scopes_of(keys: pl.Series, feed: Feed) -> pl.Series:
    """Gives each key's values of `snapshot.within` as one text."""
    if not (feed.snapshot and feed.snapshot.within):
        return pl.repeat("", len(keys), eager=True).alias("scope")
    return parts_of(keys, feed).select(scope=pl.concat_str(feed.snapshot.within, separator="\0")).to_series()


def describe_scope(scope: str, feed: Feed) -> str:
    """Return " of" and the fields and values of `scope` for a message, or "" without `snapshot.within`."""
    within = feed.snapshot.within if feed.snapshot else []
    values = ", ".join(f"{name} {text[:60]}" for name, text in zip(within, scope.split("\0"), strict=False))
    return values and f" of {values}"


def blocker_of(tx: Transaction, feed: Feed, file_id: int) -> RowId | None:
    """Gives the first record of a snapshot that could have any key. While there is one, the file's deletes wait."""
    line = 0
    while page := tx.rows.with_doubtful_keys(file_id, feed.key, line, _PAGE):
        for row in page:
            errors = {problem.field for problem in load_problems(row.problems) if problem.severity == "error"}
            if not row.key or errors & set(feed.key) or _key_awaits_approval(feed, row):
                return row.id
        line = page[-1].line
    return None


def _key_awaits_approval(feed: Feed, row: StagedRow) -> bool:
    edited = feed.columns_of(list(from_json(row.edits or "{}")))
    may_await_approval = has_rule(APPROVAL, row.problems) or (feed.needs_four_eyes and row.edits != row.returned)
    return may_await_approval and bool(feed.deciding_fields & set(edited))


def keep_empty_cells(feed: Feed, rows: list[StagedRow], records: pl.DataFrame) -> pl.DataFrame:
    """Keep the cells empty that a snapshot's malformed `rows` omit, now that they were cut again into `records`.

    The import has filled such a cell if other records have its column; see `importing/optional_columns.py`.
    """
    if not feed.snapshot or all(row.raw is None for row in rows):
        return records
    originals = [from_json(row.original) for row in rows]
    columns = [name.removeprefix(ORIGINAL) for name in records.columns if name.startswith(ORIGINAL)]
    for name, column in feed.columns_of(columns).items():
        if feed.fields[name].may_be_absent:
            empty_cells = pl.Series([None if cells.get(column) is None else "" for cells in originals], dtype=pl.String)
            cells = records[ORIGINAL + column]
            records = records.with_columns(cells.zip_with(cells.is_not_null(), empty_cells))
    return records


def verdicts_of(feed: Feed, rows: list[StagedRow], blocker: RowId | None) -> Iterator[Verdict]:
    """Judges deletes of one snapshot by today's rules. They are made anew from their keys.

    The notice of an erased key keeps its problem, since it can never be sent.
    """
    deletes = [(row.line, row.key) for row in rows if not is_erased(row)]
    keys = pl.DataFrame(deletes, {LINE: pl.Int64, KEY: pl.String}, orient="row")
    verdicts: Iterator[Verdict] = iter([])
    if deletes:
        records = feed.delivered.as_json(missing_rows(feed, feed.delivered, keys, blocker))
        values = records.select(KEY, VALID, "entity", PROBLEMS, pl.lit(feed.rules_version), DELETES, hash=None)
        verdicts = map(Verdict._make, values.rows())
    for row in rows:
        if is_erased(row):
            yield Verdict(row.key, False, row.entity, row.problems, row.rules, row.deletes)
        else:
            yield next(verdicts)


def as_waiting(tx: Transaction, feed: Feed, file: StagedFile, keys: pl.DataFrame) -> pl.DataFrame | None:
    """Gives the rows of an IMPORTED batch as loose ERROR rows, if they are a snapshot's deletes that must wait.

    For any other batch it returns None, also for the notices of erased keys, which are invalid as they are.
    """
    if keys[DELETES][0] != MISSING or not keys[VALID][0] or not (blocker := blocker_of(tx, feed, file.id)):
        return None
    schema = tx.feeds.delivered(file.rules)
    return as_loose(file, schema, missing_rows(feed, schema, keys, blocker), RowStatus.ERROR)


def stop_untrusted(tx: Transaction, feed: Feed, file_id: int, ready: pl.DataFrame) -> bool:
    """Takes rows that are about to be sent, and makes a snapshot's deletes wait if a record has lost its key since.

    Returns whether there were any.
    """
    lines = ready.filter(pl.col(DELETES) == MISSING)[LINE]
    if not len(lines) or not (blocker := blocker_of(tx, feed, file_id)):
        return False
    rows, changes = tx.rows.get(RowId(file_id, line) for line in lines), RowChanges()
    for row, verdict in zip(rows, verdicts_of(feed, rows, blocker), strict=True):
        changes.recheck(row, None, verdict._replace(entity=row.entity, rules=row.rules))
    tx.rows.save(feed.name, changes)
    return True


def add_late_deletes(tx: Transaction, feed: Feed, file_id: int, keys: pl.Series) -> None:
    """Adds deletes to the later snapshots that lack these keys.

    The file has only now got the keys, by a correction or a second import, so those snapshots could not know them. For
    each key it goes back from the latest snapshot, as far as the first that covers the key and has passed the gate.
    """
    later = [file for file in tx.files.between(feed.name, file_id) if file.snapshot] if feed.snapshot else []
    for file in (file for file in reversed(later) if len(keys) and not file.withdrawn and file.is_staged):
        lacking, scopes = (
            keys.unique().sort(),
            [pl.Series([] if feed.snapshot and feed.snapshot.within else [""], dtype=pl.String)],
        )
        for rows in tx.view.of_file(file.id):
            lacking = lacking.filter(~lacking.is_in(rows[KEY].implode()))
            scopes.append(scopes_of(rows[KEY].drop_nulls(), feed).unique())
        covered = pl.concat(scopes).implode()
        if len(lacking := lacking.filter(scopes_of(lacking, feed).is_in(covered))):
            _add_deletes(tx, feed, file, lacking)
        if not file.gate:
            keys = keys.filter(~scopes_of(keys, feed).is_in(covered))


def numbered(keys: pl.Series, first_line: int) -> pl.DataFrame:
    return keys.to_frame(KEY).with_columns(pl.int_range(first_line, first_line + len(keys)).alias(LINE))


def _add_deletes(tx: Transaction, feed: Feed, file: StagedFile, keys: pl.Series) -> None:
    records = missing_rows(feed, tx.feeds.delivered(file.rules), numbered(keys, tx.batches.next_line(file.id)))
    batch = tx.batches.get(tx.batches.add(file.id, records, Packed.of_arrival(records, {})))
    waiting = as_waiting(tx, feed, file, records)
    tx.batches.resolve(file, batch, len(records), NONE_SUPERSEDED, records.clear() if waiting is None else waiting)
