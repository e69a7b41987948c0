"""Computes the signatures of a file's rows for `[[gate.similar_rows]]`.

A row is indexed by the best evidence that the stage has. That is normally its cells. If it was purged or erased before
it was indexed, the parts of its key remain, and if the key is stored as a hash, only its amount does.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import polars as pl
import xxhash

from loadbay.core.records import DELETES, ERASED, KEY, LINE, ORIGINAL, RAW, prefixed, to_json
from loadbay.core.schema import plain
from loadbay.job import as_first_read
from loadbay.reports.amounts import CAME, amounts_in
from loadbay.rules import Rules, values
from loadbay.rules.keys import HASHED, parts_of
from loadbay.rules.numbers import without_trailing_zeros
from loadbay.rules.transforms import list_transformed_fields
from loadbay.settings import Feed
from loadbay.settings.gate import SimilarRows
from loadbay.stage import StagedFile, Transaction
from loadbay.stage.signatures import SIGNATURE_SCHEMA

Evidence = Literal["cells", "key", "amount"]


class Criterion(NamedTuple):
    """Two rows are similar if they agree in `fields` and, unless `across` is empty, differ in `across`."""

    evidence: Evidence
    fields: tuple[str, ...]
    across: tuple[str, ...]
    balances: "Balances | None" = None  # exempts the rows of a statement that continues an earlier one
    is_balance: bool = False  # it only indexes a balance, and makes no row similar


class Balances(NamedTuple):
    """The criteria that index the opening and the closing balance. The balance is the last of their `fields`."""

    opening: Criterion
    closing: Criterion


def _get_balances(setting: SimilarRows) -> Balances | None:
    if not setting.balances:
        return None
    across = tuple(setting.across)
    return Balances(*(Criterion("cells", (*setting.per, name), across, is_balance=True) for name in setting.balances))


def list_criteria(feed: Feed) -> list[Criterion]:
    """Return each entry of `gate.similar_rows`, and its reductions to the fields that outlast a purge."""
    criteria = []
    for setting in feed.gate.similar_rows:
        if not (setting.fields and feed.key):
            continue
        balances = _get_balances(setting)
        criteria.append(Criterion("cells", tuple(setting.fields), tuple(setting.across), balances))
        criteria += balances or ()
        key_fields = tuple(name for name in setting.fields if name in feed.key)
        if key_fields:
            criteria.append(Criterion("key", key_fields, tuple(name for name in setting.across if name in feed.key)))
        if feed.amount in setting.fields:
            criteria.append(Criterion("amount", (feed.amount,), ()))
    return list(dict.fromkeys(criteria))


def compute_settings_digest(criteria: list[Criterion]) -> int:
    return int(_hash_texts(pl.Series([to_json(criteria)]))[0])


def _hash_texts(texts: pl.Series) -> pl.Series:
    hashes = list(map(xxhash.xxh3_64_intdigest, texts.cast(pl.Binary).to_list()))
    return pl.Series(hashes, dtype=pl.UInt64).reinterpret(signed=True)


def _hash_fields(texts: pl.DataFrame, names: tuple[str, ...], prefix: str) -> pl.Series:
    """Stages store these hashes, so the way in which they are computed must not change."""
    parts = [pl.lit(texts[name]).fill_null("") for name in names]
    prefixes = pl.repeat(prefix, len(texts), dtype=pl.String)
    return _hash_texts(pl.select(pl.concat_str([prefixes, *parts], separator="\0")).to_series())


def compute_entries(file_id: int, lines: pl.Series, texts: pl.DataFrame, criterion: Criterion) -> pl.DataFrame:
    """Return an index entry for each of `lines`. `texts` has their values, in a column for each field."""
    signatures = _hash_fields(texts, criterion.fields, to_json(criterion))
    scopes = _hash_fields(texts, criterion.across, "")
    entries = pl.DataFrame({LINE: lines, "signature": signatures, "scope": scopes})
    return entries.with_columns(file_id=pl.lit(file_id, pl.Int64)).select(*SIGNATURE_SCHEMA)


def compute_predecessor_entries(
    file_id: int, lines: pl.Series, texts: pl.DataFrame, balances: Balances
) -> pl.DataFrame:
    """Return the entry that a statement would have whose closing balance is the opening one of each of `lines`."""
    opening_as_closing = texts[balances.opening.fields[-1]].alias(balances.closing.fields[-1])
    entries = compute_entries(file_id, lines, texts.with_columns(opening_as_closing), balances.closing)
    return entries.filter(opening_as_closing.is_not_null())


def _format_values(feed: Feed, field_values: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Format `field_values` as a key does, so that a field has one signature whatever the evidence is."""
    texts = plain(pl.DataFrame(dict(field_values))).cast(pl.String)
    decimals = [name for name in field_values if feed.fields[name].type == "decimal"]
    return texts.with_columns(without_trailing_zeros(pl.col(name)).alias(name) for name in decimals)


def format_compared_values(feed: Feed, records: pl.DataFrame, field_values: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Format the `field_values` of `records`. Like a key, a signature has a field's value before its `transform`."""
    values_as_read = dict(field_values)
    columns = feed.columns_of(prefixed(records, ORIGINAL).columns)
    for name in field_values.keys() & columns.keys() & set(list_transformed_fields(feed)):
        field = feed.fields[name]
        texts = values.clean(records[ORIGINAL + columns[name]], field, feed.format.nulls)
        values_as_read[name] = values.read(texts, field)["value"]
    return _format_values(feed, values_as_read)


def _read_texts(rules: Rules, file: StagedFile, records: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Read the fields `names` from the cells of staged `records`, since a batch keeps only delivered values."""
    field_values = rules.values_in(*as_first_read(file, records), names)
    return format_compared_values(rules.feed, records, {name: field_values[name] for name in names})


def list_compared_fields(criteria: list[Criterion]) -> list[str]:
    return sorted({name for criterion in criteria for name in criterion.fields + criterion.across})


def select_keyed_rows(records: pl.DataFrame) -> pl.DataFrame:
    """Return the `records` that have a key and do not delete it."""
    keyed_records = records.drop_nulls(KEY)
    if DELETES not in records.columns:
        return keyed_records
    return keyed_records.filter(pl.col(DELETES).is_null())


def compute_file_entries(tx: Transaction, rules: Rules, file: StagedFile, criteria: list[Criterion]) -> pl.DataFrame:
    """Return the index entries of a staged `file`, whose rows may have been purged."""
    feed = rules.feed
    entries = [pl.DataFrame(schema=SIGNATURE_SCHEMA)]

    def add_entries(evidence: Evidence, lines: pl.Series, texts: pl.DataFrame) -> None:
        entries.extend(
            compute_entries(file.id, lines, texts, criterion)
            for criterion in criteria
            if criterion.evidence == evidence
        )

    if file.is_returned:
        return entries[0]
    for batch in tx.batches.of_file(file.id):
        records = select_keyed_rows(tx.batches.packed(batch).records())
        is_opaque = pl.col(KEY).str.starts_with(ERASED)
        if RAW in records.columns:
            readable = records.filter(~is_opaque)
            add_entries("cells", readable[LINE], _read_texts(rules, file, readable, list_compared_fields(criteria)))
        else:
            is_opaque |= pl.col(KEY).str.contains(HASHED)
            readable = records.filter(~is_opaque)
            add_entries("key", readable[LINE], parts_of(readable[KEY], feed))
        if feed.amount and len(readable) < len(records):
            amounts = amounts_in(tx, rules, file, batch).join(records.filter(is_opaque).select(LINE), on=LINE)
            add_entries("amount", amounts[LINE], _format_values(feed, {feed.amount: amounts[CAME[0]]}))
    return pl.concat(entries)
