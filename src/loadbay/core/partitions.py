"""Compares more keys than fit into memory, a share of them at a time."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO

import polars as pl

from loadbay.core.records import KEY

ROWS_IN_A_SHARE = 2_500_000

Place = tuple[int, int]


def put(spill: IO[bytes], frame: pl.DataFrame) -> Place:
    data = frame.write_ipc_stream(None, compression="lz4").getvalue()
    return spill.seek(0, 2), spill.write(data)


def get(spill: IO[bytes], place: Place) -> pl.DataFrame:
    spill.seek(place[0])
    return pl.read_ipc_stream(spill.read(place[1]))


def in_shares(rows: int, *sides: Iterable[pl.DataFrame]) -> Iterator[list[pl.DataFrame]]:
    """Yields each share of the keys as one frame for each side. All rows with one KEY are in the same share.

    `rows` is about how many the sides have together. Each side must give at least one frame, even if it is empty.
    """
    if rows <= ROWS_IN_A_SHARE:
        yield [pl.concat(side) for side in sides]
        return
    count, blanks = 3 * rows // ROWS_IN_A_SHARE, dict[int, pl.DataFrame]()
    places = defaultdict[tuple[int, int], list[Place]](list)
    with tempfile.TemporaryFile() as spill:
        for at, side in enumerate(sides):
            for frame in side:
                blanks[at], shared = frame.clear(), frame.with_columns(share=pl.col(KEY).hash() % count)
                for (share,), piece in shared.partition_by("share", include_key=False, as_dict=True).items():
                    places[at, share].append(put(spill, piece))
        for share in range(count):
            yield [pl.concat([blanks[at], *(get(spill, place) for place in places[at, share])]) for at in blanks]
