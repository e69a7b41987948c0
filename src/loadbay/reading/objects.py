"""Records that have no lines of their own. Each becomes one line of JSON, and its number stands for its line."""

from collections.abc import Iterator
from datetime import date, datetime, time
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from loadbay.core.records import LINE
from loadbay.errors import FileFailed
from loadbay.messages import file_errors
from loadbay.reading.text import BLOCK_SIZE, SAMPLE, TEXT
from loadbay.reading.unpacking import check_size
from loadbay.settings import Field, Limits, Shape, fold
from loadbay.settings.spelling import spell_time

_ENCODER = msgspec.json.Encoder(decimal_format="number")


def too_long(number: int, limits: Limits) -> FileFailed:
    return FileFailed(file_errors.RECORD_TOO_LONG(number=number, limit=limits.max_record_size))


class Objects:
    def __init__(self, blocks: Iterator[pl.Series], limits: Limits) -> None:
        first = next(blocks, pl.Series(dtype=pl.String))
        self._blocks, self._limits, self.head = chain([first], blocks), limits, first.head(SAMPLE).to_list()

    def lines_below(self, line: int) -> Iterator[pl.DataFrame]:
        size, waiting = 0, list[pl.DataFrame]()
        for texts in self._blocks:
            lengths = texts.str.len_bytes().cast(pl.Int64)
            if len(long := (lengths > self._limits.max_record_size).arg_true()):
                raise too_long(line + long[0] + 1, self._limits)
            check_size(size := size + int(lengths.sum()), self._limits)
            waiting.append(texts.to_frame(TEXT).select(pl.int_range(line + 1, line + 1 + len(texts)).alias(LINE), TEXT))
            line += len(texts)
            if 2 * sum(frame.estimated_size() for frame in waiting) >= BLOCK_SIZE:
                yield pl.concat(waiting)
                waiting = []
        yield from [pl.concat(waiting)] if waiting else []


def _spelled(value: Any, path: str, fields: dict[str, Field]) -> Any:
    """Spells each date as the field that reads it expects."""
    if isinstance(value, dict):
        return {name: _spelled(item, f"{path}.{fold(str(name))}".lstrip("."), fields) for name, item in value.items()}
    if isinstance(value, list):
        return [_spelled(item, path, fields) for item in value]
    if isinstance(value, date) and path in fields and not getattr(value, "tzinfo", None):
        return spell_time(value if isinstance(value, datetime) else datetime.combine(value, time()), fields[path])
    return value


def as_json(records: list[Any], shape: Shape) -> pl.Series:
    """Takes Python values. A Decimal keeps its digits, and a date comes as its field's `format` or as ISO 8601."""
    sections = {"": shape} | ({f"{shape.lines.from_ or 'lines'}.": shape.of_lines} if shape.lines else {})
    fields = {
        fold(prefix + spelling): own.fields[name]
        for prefix, own in sections.items()
        for name, spellings in own.spellings.items()
        for spelling in spellings
        if own.fields[name].format
    }
    text = _ENCODER.encode_lines(_spelled(records, "", fields) if fields else records)
    return pl.Series([text]).cast(pl.String).str.split("\n").explode().head(-1)
