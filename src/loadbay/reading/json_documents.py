"""JSON Lines in which each object is a head, and one of its arrays holds the lines."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from loadbay.core.documents import IS_HEAD, LINES_FIELD
from loadbay.core.records import FAULT, Layout
from loadbay.messages import record_errors
from loadbay.reading.json_lines import JsonCutter, head_objects, json_layout, objects_in
from loadbay.reading.reader import LineReader, Members
from loadbay.reading.text import TEXT, Lines
from loadbay.reading.typed import interleaved, joined, parted
from loadbay.settings import Shape, fold


def _take_lines(objects: list[dict[str, Any]], faults: dict[int, str], shape: Shape) -> list[list[dict[str, Any]]]:
    """Takes the array out of each object. One that is no array of objects is a fault."""
    path = (shape.lines and shape.lines.from_) or LINES_FIELD

    def take(within: Any, names: list[str]) -> Any:
        if not isinstance(within, dict):
            return None if within is None else False  # which is no array either
        name = names[0] if names[0] in within else next((n for n in within if fold(n) == fold(names[0])), None)
        return take(within.get(name), names[1:]) if names[1:] else within.pop(name, None)

    arrays: list[Any] = [[] if (found := take(each, path.split("."))) is None else found for each in objects]
    for at, array in enumerate(arrays):
        if type(array) is not list or set(map(type, array)) - {dict}:
            arrays[at], faults[at] = [], record_errors.NOT_AN_ARRAY(member=path).to_json()
    return arrays


class JsonDocumentCutter:
    def __init__(self, layout: Layout, shape: Shape) -> None:
        self._shape, (self.head, self.line) = shape, map(JsonCutter, parted(layout), (shape, shape.of_lines))

    def split(self, records: pl.DataFrame) -> pl.DataFrame:
        objects, faults = objects_in(records[TEXT])
        arrays = _take_lines(objects, faults, self._shape)
        owners = pl.Series([at for at, array in enumerate(arrays) for _ in array], dtype=pl.UInt32)
        lines = self.line.cut(
            records[owners].with_columns(pl.lit("").alias(TEXT)), [line for array in arrays for line in array], {}
        )
        faults |= dict(zip(owners.filter(lines[FAULT].is_not_null()), lines[FAULT].drop_nulls(), strict=True))
        heads = self.head.cut(records, objects, faults).with_columns(pl.lit(True).alias(IS_HEAD))
        return interleaved(heads, lines.filter(heads[FAULT].is_null().gather(owners)))


class JsonDocumentReader(LineReader):
    def __init__(self, text: Lines, shape: Shape) -> None:
        objects = head_objects(text)
        lines = [line for array in _take_lines(objects, {}, shape) for line in array]
        super().__init__(shape, joined(json_layout(objects, shape), json_layout(lines, shape.of_lines)), [])
        self._text, self._cutter = text, JsonDocumentCutter(self.layout, shape)

    def _blocks(self) -> Iterator[pl.DataFrame]:
        return self._text.lines_below(0)

    def _frames(self) -> Iterator[pl.DataFrame]:
        yield from super()._frames()
        self._cutter.head.require_all_found()
        self._cutter.line.require_all_found()

    def get_members(self) -> Members:
        head_members: Members = self._cutter.head.get_members()
        return head_members.merge_lines(self._cutter.line.get_members())
