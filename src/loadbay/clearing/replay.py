"""Runs today's rules over staged rows, and finds those that would come out otherwise. It changes nothing."""

from collections.abc import Iterator
from datetime import datetime

import polars as pl

from loadbay.clearing.changeset import PAGE
from loadbay.clearing.revalidate import Draft, draft, unedited
from loadbay.core.problems import APPROVAL, UNPLACED, error_detail, has_rule, load_problems
from loadbay.core.records import DELETES, KEY, LINE, RAW, VALID, VALUE, RowId, StagedRow, values_of
from loadbay.job import as_first_read
from loadbay.results import Difference, Replay
from loadbay.rules import Rules
from loadbay.stage import Session, StagedFile

_MOST_LISTED = 100_000


def _suspects(rules: Rules, file: StagedFile, records: pl.DataFrame) -> pl.Series:
    """Gives the lines of a batch whose verdict, key or values would differ."""
    new, names = rules.apply(*as_first_read(file, records)), rules.feed.delivered.value_columns
    if {name: new.schema[name] for name in names} != {n: t for n, t in records.schema.items() if n.startswith(VALUE)}:
        return records[LINE]
    new = new if rules.feed.delete_when else new.with_columns(pl.lit(None, pl.String).alias(DELETES))
    differs = (pl.lit(new[name].ne_missing(records[name])) for name in (KEY, VALID, DELETES, *names))
    return records.filter(pl.any_horizontal(differs))[LINE]


def _difference(row: StagedRow, made: Draft | str) -> Difference | None:
    # The rules alone do not decide these: a record without a place, a correction, and an edit that awaits approval.
    is_apart = row.is_correction or (row.superseded_by and not row.key)
    is_apart = is_apart or has_rule(UNPLACED, row.problems) or has_rule(APPROVAL, row.problems)
    if isinstance(made, str) or is_apart or not (row.valid or made.verdict.valid):
        return None
    old, new, verdict = values_of(row.entity), values_of(made.verdict.entity), made.verdict
    values = {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}
    if row.deletes != verdict.deletes:
        values[DELETES] = bool(row.deletes), bool(verdict.deletes)
    if row.valid == verdict.valid and row.key == verdict.key and not values:
        return None
    detail = error_detail(load_problems(verdict.problems))
    return Difference(str(row.id), row.key, row.status, row.valid, verdict.valid, values, detail)


def _rows_to_compare(session: Session, rules: Rules, file: StagedFile) -> Iterator[tuple[int, list[StagedRow]]]:
    """Yields two kinds of pairs for each batch.

    The first has the number of its rows that are not purged, and no rows. The others have 0, and a page of the rows
    that are loose or may come out otherwise.
    """
    with session.read() as tx:
        batches = tx.batches.of_file(file.id)
    for batch in batches:
        with session.read() as tx:
            records = tx.batches.packed(batch).records()
            rows = tx.view.of_batch(batch, records.select(LINE))
        loose = rows.filter("is_loose", is_emptied=False)[LINE]
        batched = records.filter(~rows["is_loose"]) if RAW in records.columns else records.clear()
        yield len(loose) + len(batched), []
        lines = loose.append(_suspects(rules, file, batched)) if len(batched) else loose
        for page in lines.to_frame().iter_slices(PAGE):
            with session.read() as tx:
                found = tx.rows.get(RowId(file.id, line) for line in page[LINE])
            yield 0, found


def replay(session: Session, rules: Rules, since: datetime | None) -> Replay:
    with session.read() as tx:
        arrived = tx.files.matching([rules.feed.name], arrived=(since, None))
    files = [file for file in arrived if file.is_staged and not file.adopted]
    replayed, different, listed = 0, 0, list[Difference]()
    for file in files:
        for count, rows in _rows_to_compare(session, rules, file):
            drafts = draft(rules, {file.id: file}, rows, unedited)
            found = list(filter(None, map(_difference, drafts, drafts.values())))
            replayed, different = replayed + count, different + len(found)
            listed += found[: _MOST_LISTED - len(listed)]
    listed.sort(key=lambda each: RowId.parse(each.row))
    return Replay(replayed, sum(file.came for file in files) - replayed, different, listed)
