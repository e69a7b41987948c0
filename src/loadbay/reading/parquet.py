"""Parquet. Values keep their types and digits."""

from collections.abc import Iterator
from typing import IO, Any

import polars as pl

from loadbay.errors import FileFailed
from loadbay.messages import parquet_errors
from loadbay.reading.objects import as_json, too_long
from loadbay.reading.reader import too_many_columns
from loadbay.reading.unpacking import seekable, start_of
from loadbay.settings import Shape

_CELLS_AT_ONCE, _BYTES_AT_ONCE = 200_000, 2**25
_MOST_LEVELS = 100


def _with(dtype: Any, changes: dict[Any, Any], level: int = 0) -> Any:
    """Changes some types, also inside structs and lists."""
    if level > _MOST_LEVELS:
        raise FileFailed(parquet_errors.TOO_DEEP(limit=_MOST_LEVELS))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _with(field.dtype, changes, level + 1) for field in dtype.fields})
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_with(dtype.inner, changes, level + 1))
    return changes.get(type(dtype), dtype)


def _leaves(values: pl.Series) -> Iterator[pl.Series]:
    if values.dtype == pl.Struct:
        yield from (leaf for own in values.struct.unnest() for leaf in _leaves(own))
    else:
        yield from _leaves(values.explode()) if values.dtype == pl.List else [values]


def _exact(frame: pl.DataFrame) -> pl.DataFrame:
    """A short float goes through its text, so that 0.1 stays 0.1. Old writers keep texts as bytes."""
    steps = ({pl.Float32: way, pl.Binary: pl.String} for way in (pl.String, pl.Float64))
    for types in [{name: _with(dtype, step) for name, dtype in frame.schema.items()} for step in steps]:
        frame = pl.DataFrame([values.cast(types[values.name]) for values in frame])
    for values in frame:
        if any(leaf.dtype.is_float() and leaf.is_infinite().any() for leaf in _leaves(values)):
            raise FileFailed(parquet_errors.INFINITY(column=values.name))
    return frame


def _texts(frame: pl.DataFrame, before: int, shape: Shape) -> Iterator[pl.Series]:
    """A small file can repeat a long text in every row, so a frame is halved until it takes little memory."""
    texts = (leaf for values in frame for leaf in _leaves(values) if leaf.dtype == pl.String)
    if sum(int(leaf.str.len_bytes().cast(pl.Int64).sum()) for leaf in texts) <= _BYTES_AT_ONCE:
        yield as_json(frame.to_dicts(), shape)
    elif half := len(frame) // 2:
        yield from _texts(frame[:half], before, shape)
        yield from _texts(frame[half:], before + half, shape)
    else:
        raise too_long(before + 1, shape.limits)


def texts_in(content: IO[bytes], shape: Shape) -> Iterator[pl.Series]:
    if not start_of(content).startswith(b"PAR1"):
        raise FileFailed(parquet_errors.NOT_PARQUET())
    with seekable(content, shape.limits) as copy:
        try:
            rows, before = pl.scan_parquet(copy), 0
            if (width := len(rows.collect_schema())) > shape.limits.max_columns:
                raise too_many_columns(width, shape.limits)
            for frame in rows.collect_batches(chunk_size=_CELLS_AT_ONCE // max(1, width) or 1):
                yield from _texts(_exact(frame), before, shape)
                before += len(frame)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError, OverflowError) as error:
            cause = str(error).partition("\n")[0][:100]
            raise FileFailed(parquet_errors.UNREADABLE(cause=cause)) from None
