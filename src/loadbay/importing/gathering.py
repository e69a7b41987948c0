"""Brings together the records of documents that are scattered over a file. Only their keys stay in memory."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl

from loadbay.core.documents import PLACE
from loadbay.core.partitions import get, put
from loadbay.core.records import LINE

OWNER = "owner"  # the line of the first record of a record's document
_RECORDS_IN_A_PART = 150_000


def gathered(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Brings the records of each `group` together. A record's OWNER is the line at which its run of that group starts.

    Yields whole groups in the order of their first records. PLACE then tells the runs of a group apart.
    """
    with tempfile.TemporaryFile() as spill:
        whole, groups = [], None
        for frame in frames:
            whole.append(put(spill, frame))
            own = frame.select("group", first=OWNER, count=pl.lit(1, pl.UInt32))
            so_far: pl.DataFrame = own if groups is None else pl.concat([groups, own])
            groups = so_far.group_by("group").agg(pl.min("first"), pl.sum("count"))
        if groups is None:
            return
        groups = groups.sort("first").select("group", "first", part=pl.col("count").cum_sum() // _RECORDS_IN_A_PART)
        parts = defaultdict(list)
        for place in whole:
            for (part,), piece in get(spill, place).join(groups, on="group").partition_by("part", as_dict=True).items():
                parts[part].append(put(spill, piece))
        for part in sorted(parts):
            records = pl.concat(get(spill, place) for place in parts[part]).sort("first", LINE)
            runs = pl.col(OWNER).ne_missing(pl.col(OWNER).shift()).cum_sum()
            number = runs - pl.when(pl.col(LINE) == pl.col("first")).then(runs).forward_fill() + 1
            yield records.with_columns(
                pl.when(number > 1).then(number.cast(pl.String)).alias(PLACE), pl.col("first").alias(OWNER)
            )
