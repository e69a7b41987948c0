"""Reads the amount and the currency of each row of a batch: as they came, and as they stand."""

from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from operator import attrgetter

import polars as pl

from loadbay.core.records import (
    DELETES,
    LINE,
    RAW,
    SUPERSEDED_BY,
    VALUE,
    RowId,
    StagedRow,
    from_json,
    prefixed,
    to_json,
)
from loadbay.core.schema import Schema
from loadbay.duplicates import numbering_of
from loadbay.job import as_first_read, origin_of
from loadbay.reading import records_of
from loadbay.results import RowStatus
from loadbay.rules import Rules
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction
from loadbay.stage.batches import StagedBatch
from loadbay.stage.packing import Packed

STANDS, CAME = ["amount", "currency"], ["came_amount", "came_currency"]


def fields_of(feed: Feed) -> str:
    """Names the fields that are added up. It is stored with each sum, so that a sum of other fields is not used."""
    return to_json([feed.amount, feed.currency])


def _names(feed: Feed) -> list[str]:
    return list(filter(None, [feed.amount, feed.currency]))


def _are_staged(tx: Transaction, feed: Feed, version: str) -> bool:
    """Tells whether rows that were judged by this version of the rules have the amount and the currency.

    If not, today's rules must read those from the cells.
    """
    return all(tx.feeds.delivered(version).get(name) == feed.fields[name].type for name in _names(feed))


def _frame(feed: Feed, lines: pl.Series, values: Mapping[str, pl.Series], names: list[str]) -> pl.DataFrame:
    columns = (pl.lit(values.get(name or "")).cast(pl.String) for name in (feed.amount, feed.currency))
    return lines.to_frame(LINE).with_columns(column.alias(name) for column, name in zip(columns, names, strict=True))


def _as_they_came(tx: Transaction, rules: Rules, file: StagedFile, packed: Packed) -> pl.DataFrame:
    feed, values = rules.feed, dict[str, pl.Series]()
    if _are_staged(tx, feed, file.rules):
        records = packed.records([VALUE + name for name in _names(feed)])
        values = prefixed(records, VALUE).to_dict()
    elif RAW in (records := packed.records()).columns:
        values = rules.values_in(*as_first_read(file, records), _names(feed))
    return _frame(feed, records[LINE], values, CAME)


def as_they_stand(tx: Transaction, rules: Rules, file: StagedFile, rows: list[StagedRow]) -> Iterator[pl.DataFrame]:
    """Yields LINE and STANDS for single rows of one file."""
    feed = rules.feed
    for version, group in groupby(sorted(rows, key=attrgetter("rules")), attrgetter("rules")):
        own = list(group)
        if _are_staged(tx, feed, version):
            schema = Schema({name: feed.fields[name].type for name in _names(feed)})
            values = schema.entities_from_json([row.entity for row in own]).to_dict()
        else:
            origin = origin_of(file, numbering_of(None, own))
            values = rules.values_in(records_of(own, file.layout, feed), origin, _names(feed))
        yield _frame(feed, pl.Series([row.line for row in own]), values, STANDS)


def amounts_in(tx: Transaction, rules: Rules, file: StagedFile, batch: StagedBatch) -> pl.DataFrame:
    """Gives LINE, `status`, CAME and STANDS. What has been purged or erased is taken from what was put aside.

    A delivered row that another has replaced in the target counts as SUPERSEDED. A record of a returned file has no
    `status`, since it brings no money: it only changes that of another row. Nor has a delete.
    """
    packed, (fields, aside) = tx.batches.packed(batch), tx.sums.aside(batch)
    if aside is not None and fields != fields_of(rules.feed):
        # What was put aside of another field says nothing of this one.
        pairs = zip(from_json(fields or "[]"), (rules.feed.amount, rules.feed.currency), STANDS, CAME, strict=True)
        unknown = [name for then, now, *names in pairs if then != now for name in names]
        aside = (
            None if packed.record_bytes else aside.with_columns(pl.lit(None, pl.String).alias(name) for name in unknown)
        )
    came = _as_they_came(tx, rules, file, packed) if aside is None else aside.select(LINE, *CAME)
    came = came.with_columns(packed.keys()[DELETES]) if file.deletes else came
    rows = tx.view.of_batch(batch, came).with_columns(**dict(zip(STANDS, map(pl.col, CAME), strict=True)))
    if rows["is_loose"].any():
        is_unknown = aside is None and not packed.record_bytes
        lines = rows.filter(pl.col("is_loose" if is_unknown else "is_changed"), is_emptied=False)[LINE]
        changed = tx.rows.get(RowId(file.id, line) for line in lines)
        emptied = rows.filter("is_emptied").select(LINE)
        emptied = _frame(rules.feed, emptied[LINE], {}, STANDS) if aside is None else emptied.join(aside, on=LINE)
        stands = pl.concat([emptied.select(LINE, *STANDS), *as_they_stand(tx, rules, file, changed)])
        rows = rows.update(stands, on=LINE, include_nulls=True)
        if is_unknown:  # as far as we can tell, it came as it stands
            is_whole = pl.when(~pl.col("is_malformed"))
            rows = rows.with_columns(is_whole.then(now).alias(name) for name, now in zip(CAME, STANDS, strict=True))
    status = pl.when(pl.col(SUPERSEDED_BY).is_null()).then("status").otherwise(pl.lit(RowStatus.SUPERSEDED.value))
    brings_money = ~pl.col("is_correction") & pl.col(DELETES).is_null()
    return rows.select(LINE, pl.when(brings_money).then(status).alias("status"), *CAME, *STANDS)


def put_aside(tx: Transaction, rules: Rules | None, file: StagedFile, lines: Collection[int] | None = None) -> None:
    """Keeps the amounts of a file or of these lines before they are purged or erased, so that totals stay right."""
    if not (rules and rules.feed.amount):
        return
    for batch in tx.batches.of_file(file.id):
        if lines is None or any(batch.first_line <= line <= batch.last_line for line in lines):
            tx.sums.put_aside(
                batch, fields_of(rules.feed), amounts_in(tx, rules, file, batch).drop("status").sort(LINE)
            )
