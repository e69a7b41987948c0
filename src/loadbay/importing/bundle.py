"""Small files that wait in a row are read first and judged at once: the rules cost little more for many rows."""

import io
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

import polars as pl

from loadbay.core.records import to_json
from loadbay.reading import Reader, open_reader
from loadbay.rules import Origin, Rules
from loadbay.settings import Feed
from loadbay.sources import SourceFile

_MOST_FILES, _MOST_BYTES = 50, 20_000  # other writers of the stage wait while a bundle is staged
_MOST_ROWS, _MOST_UNPACKED = 2000, 1_000_000  # an archive may be small, and its file large


class Judged(NamedTuple):
    reader: Reader
    batches: list[pl.DataFrame]


def bundles(entries: list[SourceFile]) -> Iterator[list[SourceFile]]:
    """Groups successive small files into bundles, in their order. A large file is a bundle by itself."""
    for is_small, run in groupby(entries, lambda entry: entry.size <= _MOST_BYTES):
        while bundle := list(islice(run, _MOST_FILES if is_small else 1)):
            yield bundle


def _read_if_plain(feed: Feed, file: tuple[str, bytes]) -> Judged | None:
    with suppress(Exception, pl.exceptions.PanicException):  # reading the file alone will report the fault
        reader, frames = open_reader(io.BytesIO(file[1]), feed, name=file[0]), list[pl.DataFrame]()
        for frame in () if reader.layout.is_error_file else reader:
            frames.append(frame)
            if sum(map(len, frames)) > _MOST_ROWS or sum(frame.estimated_size() for frame in frames) > _MOST_UNPACKED:
                return None
        if any(map(len, frames)):
            return Judged(reader, frames)
    return None


def judge_together(rules: Rules, contents: dict[int, tuple[str, bytes]], origin: Origin) -> dict[int, Judged]:
    """Reads small files, judges their rows at once, and gives the results by file id.

    It leaves out files that are unreadable, empty, too large or error files. Each of those is read again alone.
    """
    by_layout = defaultdict[str, dict[int, Judged]](dict)
    with ThreadPoolExecutor(2) as pool:  # Polars reads one while Python prepares the other
        for id, read in zip(contents, pool.map(partial(_read_if_plain, rules.feed), contents.values()), strict=True):
            if read:
                by_layout[to_json(replace(read.reader.layout, given={}))][id] = read
    for alike in by_layout.values():
        records = pl.concat(frame for _, frames in alike.values() for frame in frames).rechunk()
        rest = rules.apply(records, replace(origin, layout=next(iter(alike.values())).reader.layout))
        for _, frames in alike.values():
            for at, frame in enumerate(frames):
                frames[at], rest = rest[: len(frame)], rest[len(frame) :]
    return {id: judged for alike in by_layout.values() for id, judged in alike.items()}
