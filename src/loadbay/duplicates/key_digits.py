"""Records the digits under which a target holds decimal keys, so that later rows of those keys can match them.

Delivery gives each decimal key its canonical digits. Others come from an adopted file, or from rows that were delivered
with the digits of their files: by a stage of format 3 or lower, or while the feed only inserted.
"""

import polars as pl

from loadbay.core.records import ERASED, KEY, from_json, to_json
from loadbay.duplicates.order import may_overwrite
from loadbay.rules.keys import KeyScales, format_key_decimal, get_key_scales
from loadbay.settings import Feed
from loadbay.stage import Session, StagedFile, Transaction
from loadbay.stage.key_digits import DIGITS, DIGITS_SCHEMA, UNKNOWN_DIGITS


def split_digits(scales: KeyScales) -> list[pl.Expr]:
    """Return one expression for each decimal field, which takes its part of the column DIGITS."""
    parts = pl.col(DIGITS).str.split("|")
    return [parts.list.get(index, null_on_oob=True).alias(name) for index, name in enumerate(scales)]


def _is_known_to_be_canonical(tx: Transaction, file: StagedFile, scales: KeyScales) -> bool:
    """Return whether the rules of `file` gave each decimal field of the key exactly the places in `scales`."""
    if None in scales.values():
        return False
    fields = tx.feeds.settings(file.rules)["fields"]
    return all(fields.get(name, {}).get("scale") == scale for name, scale in scales.items())


def _collect_digits(tx: Transaction, files: list[StagedFile], scales: KeyScales) -> pl.DataFrame:
    """Return each distinct key and digits that `files` have sent, with the rank of its last row."""
    collected = pl.DataFrame(schema=DIGITS_SCHEMA)
    for file in files:
        frames = list(tx.key_digits.iterate_sent_digits(file, list(scales)))
        if not frames:
            continue
        sent = pl.concat(frames).filter(~pl.col(KEY).str.starts_with(ERASED))
        if _is_known_to_be_canonical(tx, file, scales):
            sent = sent.drop_nulls(DIGITS)
        collected = pl.concat([collected, sent]).group_by(KEY, DIGITS).agg(pl.max("rank"))
    return collected


def _select_irregular_keys(collected: pl.DataFrame, scales: KeyScales) -> pl.DataFrame:
    """Keep the keys that have any digits but the canonical ones. A purged row counts only if its key has no other."""
    digits = pl.col(DIGITS)
    canonical_parts = map(format_key_decimal, split_digits(scales), scales.values())
    relevant = collected.filter(digits.is_not_null() | (pl.len().over(KEY) == 1))
    is_irregular = digits.is_null() | (digits != pl.concat_str(canonical_parts, separator="|"))
    flagged = relevant.with_columns(digits.fill_null(UNKNOWN_DIGITS), is_irregular=is_irregular)
    return flagged.filter(pl.col("is_irregular").any().over(KEY)).drop("is_irregular")


def _is_up_to_date(tx: Transaction, feed: Feed) -> bool:
    state = tx.feeds.get(feed.name)
    if state.key_scales is None or tx.key_digits.get_adopted_file_ids(feed.name, state.key_digits_through):
        return False
    return from_json(state.key_scales) == get_key_scales(feed) or tx.files.last_sent(feed.name) > 0


def record_key_digits(session: Session, feed: Feed) -> None:
    """Record the irregular digits that are not yet recorded. Call it before a delivery, and before a purge.

    The feed's scales are fixed once a row has been sent, so that an edit of `scale` changes no key in the target.
    """
    scales = get_key_scales(feed)
    if not scales or not may_overwrite(feed):
        return
    with session.read() as tx:
        if _is_up_to_date(tx, feed):
            return
    with session.write(feed.name) as tx:
        state = tx.feeds.get(feed.name)
        adopted_ids = tx.key_digits.get_adopted_file_ids(feed.name, state.key_digits_through)
        if state.key_scales is None:
            files = [file for file in tx.files.matching([feed.name]) if file.is_staged]
        else:
            files = list(tx.files.by_id(adopted_ids).values())
            if tx.files.last_sent(feed.name):
                scales = from_json(state.key_scales)
        collected = _collect_digits(tx, files, scales)
        tx.key_digits.delete(feed.name, collected[KEY])
        tx.key_digits.add(feed.name, _select_irregular_keys(collected, scales))
        last_adopted_id = max(adopted_ids, default=state.key_digits_through)
        tx.feeds.note(feed.name, key_scales=to_json(scales), key_digits_through=last_adopted_id)
