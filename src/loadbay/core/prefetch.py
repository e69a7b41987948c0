"""Overlaps the steps of a pipeline. Polars and the databases release the interpreter's lock while they work."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def prefetched(items: Iterable[T]) -> Generator[T, None, None]:
    """Yields the items, and makes the next one on another thread while the caller works on this one.

    Whatever that thread raises is raised here, a Rust panic included.
    """
    iterator = iter(items)

    def fetch_next() -> list[T]:
        return list(islice(iterator, 1))

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(fetch_next)
        while fetched := future.result():
            future = pool.submit(fetch_next)
            yield fetched[0]
