"""Finds the delivered keys that need no closer comparison with the target.

The table has exactly one row for such a key, and that row spells the very JSON that was last delivered for it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import msgspec
import polars as pl

from loadbay.core.records import ERASED, KEY
from loadbay.results import RowStatus
from loadbay.settings import Feed
from loadbay.stage import RowFilter, Session, frames_of
from loadbay.targets.columns import Column
from loadbay.targets.table import Table

_ENCODER = msgspec.json.Encoder(enc_hook=repr)


def delivered_rows(feed: Feed) -> RowFilter:
    return RowFilter([feed.name], statuses=(RowStatus.COMPLETED,))


def counts_as_delivered(key: pl.Expr) -> pl.Expr:
    return (key != "") & ~key.str.starts_with(ERASED) & pl.col("superseded_by").is_null()


def evident_keys(
    session: Session,
    feed: Feed,
    table: Table,
    columns: Mapping[str, Column],
    adopted: Collection[int],
    key: pl.Expr,
    keys_of: Callable[[Sequence[Any]], list[str | None]],
) -> tuple[pl.Series, bool]:
    """Gives the hashes of the evident keys, and whether all delivered keys are among them.

    `keys_of` gives the key of each row of the table.
    """
    none = pl.Series(dtype=pl.UInt64)
    if feed.lines or list(columns) != list(feed.delivered):
        return none, False
    is_written = pl.col("deletes").is_null() & ~pl.col("file_id").is_in(list(adopted))
    hashes = {KEY: key.hash(), "text": pl.when(is_written).then(pl.col("entity").hash())}
    frames = [own.filter(counts_as_delivered(key)).select(**hashes) for own in frames_of(session, delivered_rows(feed))]
    if not frames:
        return none, True
    ours = pl.concat(frames).unique(KEY, keep="last")
    known, equal, others = ours["text"].drop_nulls().sort(), [none], [none]
    row = msgspec.defstruct(
        "Row",
        [f"_{at}" for at in range(len(columns))],
        gc=False,
        rename={f"_{at}": name for at, name in enumerate(columns)},
    )
    for some in table.rows(columns.values()) if len(known) else ():
        lines = _ENCODER.encode_lines([row(*values) for values in some]).decode()
        texts = pl.Series([lines[:-1]]).str.split("\n").explode().hash()
        is_known = known.gather(known.search_sorted(texts).clip(upper_bound=len(known) - 1)) == texts
        equal.append(texts.filter(is_known))
        if rest := [some[at] for at in (~is_known).arg_true()]:
            others.append(pl.Series(keys_of(rest), dtype=pl.String).hash())
    once = (found := pl.concat(equal)).filter(found.is_unique())
    evident = ours.filter(pl.col("text").is_in(once.implode()), ~pl.col(KEY).is_in(pl.concat(others).implode()))
    return evident[KEY], len(evident) == len(ours)
