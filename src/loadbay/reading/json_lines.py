"""JSON Lines: one object on each line. Its members are the columns, and `buyer.id` is one inside another."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, islice, repeat
from typing import Any

import msgspec
import polars as pl

from loadbay.core.message_columns import encode_messages
from loadbay.core.records import FAULT, LINE, ORIGINAL, RAW, Layout
from loadbay.errors import FileFailed, nearest
from loadbay.messages import json_errors, record_errors
from loadbay.reading.reader import LineReader, Members, too_many_columns
from loadbay.reading.text import TEXT, Lines
from loadbay.settings import Field, Shape, fold
from loadbay.settings.spelling import spell_number

_OTHERS = "other members"  # the column for members that the first lines do not have
_LINES_AT_ONCE = 5_000  # their objects stay in the processor's cache, which saves a third of the time
_MOST_LEVELS = 100
_NOTHING: dict[str, Any] = {}
# A number with a fraction or an exponent comes as the bytes that were written.
_DECODER = msgspec.json.Decoder(dict[str, Any], float_hook=str.encode)
_UNREADABLE = msgspec.DecodeError, UnicodeError, RecursionError


def _too_deep(texts: pl.Series) -> list[int]:
    long = (texts.str.len_bytes() > _MOST_LEVELS).arg_true()
    some = long.filter(texts.gather(long).str.contains(rf"(?:[\[{{][^\[{{]*){{{_MOST_LEVELS // 4}}}"))
    brackets = texts.gather(some).str.replace_all(r'"(?:[^"\\]|\\.)*"|[^\[\]{}"]+|"', "")
    # Most long lines hold a list of flat objects, and those take only one level.
    rest = brackets.str.replace_all("{}", "", literal=True).to_list()
    depths = (max(accumulate(1 if bracket in "[{" else -1 for bracket in own), default=0) for own in rest)
    return [at for at, depth in zip(some, depths, strict=True) if depth >= _MOST_LEVELS]


def _member_count(texts: pl.Series) -> int:
    return int(texts.str.count_matches(r'"\s*:').sum())


def _with_two_values(text: str) -> str | None:
    """Names a member that stands twice in one object, with different values."""
    twice = list[str]()

    def look(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        first = dict(reversed(pairs))
        twice.extend(name for name, value in pairs if value != first[name])
        return first

    json.loads(text, object_pairs_hook=look, parse_float=str, parse_int=str)
    return twice[0] if twice else None


def objects_in(texts: pl.Series) -> tuple[list[dict[str, Any]], dict[int, str]]:
    """Gives an object for each line, and by position why some lines are malformed."""
    objects, faults = _decoded(texts := texts.str.strip_prefix("\ufeff"))
    # The decoder keeps the last of two members with one name. Then its objects have fewer than their lines.
    whole = texts.clone().scatter(list(faults), "{}") if faults else texts
    if _member_count(whole) != _member_count(pl.Series([msgspec.json.encode(objects)]).cast(pl.String)):
        found = enumerate(map(_with_two_values, whole.to_list()))
        faults |= {
            at: record_errors.REPEATED_MEMBER(member=name[:60]).to_json() for at, name in found if name is not None
        }
    return objects, faults


def _decoded(texts: pl.Series) -> tuple[list[dict[str, Any]], dict[int, str]]:
    if deep := _too_deep(texts):
        objects, faults = _decoded(texts.clone().scatter(deep, "{}"))
        return objects, faults | dict.fromkeys(deep, record_errors.JSON_TOO_DEEP(limit=str(_MOST_LEVELS)).to_json())
    # All at once is quicker. No object can span two lines that both start and end with a brace.
    if len(texts) and (texts.str.starts_with("{") & texts.str.ends_with("}")).all():
        with suppress(*_UNREADABLE):
            if len(objects := _DECODER.decode_lines(texts.str.join("\n").cast(pl.Binary).item())) == len(texts):
                return objects, {}
    objects, faults, rest = [], {}, iter(texts.to_list())
    while len(objects) < len(texts):
        try:
            objects.extend(map(_DECODER.decode, rest))
        except _UNREADABLE as error:
            cause = re.sub(r"JSON is malformed: | \(byte \d+\)|`", "", str(error))
            faults[len(objects)] = record_errors.INVALID_JSON(cause=cause[:1].lower() + cause[1:100]).to_json()
            objects.append(_NOTHING)
    return objects, faults


def _with_digits(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_digits(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_digits, value))
    return msgspec.Raw(value) if isinstance(value, bytes) else value


def _texts(values: list[Any], types: set[type], field: Field | None) -> pl.Series:
    def text(value: Any) -> str | None:
        if type(value) in (bytes, int):
            return spell_number(value.decode(), field) if type(value) is bytes else str(value)
        return value if value is None or type(value) is str else msgspec.json.encode(_with_digits(value)).decode()

    if types == {bytes}:
        return (
            pl.Series(values, dtype=pl.Binary).cast(pl.String).str.replace(".", spell_number(".", field), literal=True)
        )
    return pl.Series(values if types <= {str} else list(map(text, values)), dtype=pl.String)


class JsonCutter:
    def __init__(self, layout: Layout, shape: Shape) -> None:
        self._layout, self._shape, self._limits = layout, shape, shape.limits
        read = shape.columns_of(layout.columns)
        self._fields = {column: shape.fields[name] for name, column in read.items()}
        self._declared = {fold(spelling): column for name, column in read.items() for spelling in shape.spellings[name]}
        # The paths at which an object must stand, since a field reads a member of it and none reads it whole.
        self._of_objects = {path[: dot.start()] for path in self._declared for dot in re.finditer(r"\.", path)}
        self._of_objects -= self._declared.keys()
        self._found: set[str] = set()  # the columns that some line has had
        self._unread_paths: set[str] = set()

    def members(self, objects: list[dict[str, Any]], prefix: str = "") -> Iterator[tuple[str, pl.Series]]:
        """Yields each member's path and texts. Only for an `optional_column` does null differ from its absence."""
        names = set[str]().union(*objects)
        if len(names) > self._limits.max_columns:
            raise too_many_columns(len(names), self._limits)
        first = {name: at for at, name in enumerate(next(filter(None, objects), ()))}
        for name in sorted(names, key=lambda name: (first.get(name, len(first)), name)):
            field = self._fields.get(self._declared.get(fold(path := prefix + name), ""))
            values = list(map(dict.get, objects, repeat(name)))
            types = set(map(type, values)) - {type(None)}
            if dict in types and path.count(".") < 20:
                yield from self.members([value if type(value) is dict else _NOTHING for value in values], f"{path}.")
                if not field or any(fold(spelling).startswith(f"{fold(path)}.") for spelling in field.from_):
                    if types == {dict}:
                        continue
                    values = [None if type(value) is dict else value for value in values]
            texts = _texts(values, types, field)
            if field and field.optional_column:
                texts = texts.fill_null("").zip_with(pl.Series([name in each for each in objects]), texts)
            yield path, texts

    def column_for(self, path: str) -> str:
        return self._declared.get(fold(path), path)

    def split(self, records: pl.DataFrame) -> pl.DataFrame:
        slices = list(records.iter_slices(_LINES_AT_ONCE)) or [records]
        return pl.concat([self.cut(some, *objects_in(some[TEXT])) for some in slices], rechunk=True)

    def cut(self, records: pl.DataFrame, objects: list[dict[str, Any]], unread: dict[int, str]) -> pl.DataFrame:
        fault = pl.lit(
            pl.repeat(None, len(records), dtype=pl.String, eager=True).scatter(list(unread), list(unread.values()))
        )
        parts, others = defaultdict[str, list[pl.Expr]](list), []
        for path_count, (path, texts) in enumerate(self.members(objects), 1):
            self._record_path(path, path_count)
            if fold(path) in self._of_objects:
                cause = encode_messages(record_errors.NOT_AN_OBJECT, member=path)
                fault = fault.fill_null(pl.when(pl.lit(texts).is_not_null()).then(cause))
            if (column := self.column_for(path)) in self._layout.columns and column != _OTHERS:
                parts[column].append(pl.lit(texts))
            else:
                member = texts.to_frame(path).to_struct().struct.json_encode().str.slice(1).str.head(-1)
                others.append(pl.lit(member.zip_with(texts.is_not_null(), texts)))
        self._found |= set(parts)
        if others:
            parts[_OTHERS] = [("{" + pl.concat_str(others, separator=",", ignore_nulls=True) + "}").replace("{}", "")]

        def cell(column: str) -> pl.Expr:
            may_lack = column in self._fields and self._fields[column].optional_column
            return pl.coalesce(*parts[column], pl.lit(None if may_lack else "", pl.String)).alias(ORIGINAL + column)

        for column in (column for column, spellings in parts.items() if spellings[1:]):
            is_twice = pl.sum_horizontal(texts.is_not_null() for texts in parts[column]) > 1
            fault = fault.fill_null(pl.when(is_twice).then(encode_messages(record_errors.TWO_SPELLINGS, member=column)))
        has_nul = pl.col(TEXT).str.contains(r"\u0000", literal=True)
        if records.select(has_nul.any()).item():
            has_nul = pl.col(TEXT).str.contains(r"(?:^|[^\\])(?:\\\\)*\\u0000")
        records = records.with_columns(
            fault.fill_null(pl.when(has_nul).then(encode_messages(record_errors.NUL_CHARACTER))).alias(FAULT)
        )
        raw = pl.when(pl.col(FAULT).is_not_null()).then(TEXT).alias(RAW)
        return records.select(LINE, raw, FAULT, *map(cell, self._layout.columns))

    def _record_path(self, path: str, path_count: int) -> None:
        # Each path costs a pass over all objects, so the limit applies to nested members too.
        if path_count > self._limits.max_columns:
            raise too_many_columns(path_count, self._limits)
        is_read = fold(path) in self._declared or fold(path) in self._of_objects
        if not is_read and len(self._unread_paths) < self._limits.max_columns:
            self._unread_paths.add(path)

    def get_members(self) -> Members:
        return Members([column for column in self._fields if column not in self._found], sorted(self._unread_paths))

    def require_all_found(self) -> None:
        """A member that no line has is a missing column: it may have been renamed."""
        for name, column in self._shape.columns_of(self._layout.columns).items():
            if self._found and column not in self._found and not self._shape.fields[name].optional_column:
                noun = "record" if self._shape.format.counts_records else "line"
                hint = f' (nearest: "{close}")' if (close := nearest(column, self._found - {_OTHERS})) else ""
                raise FileFailed(json_errors.MISSING_MEMBER(noun=noun, member=column, hint=hint))


def head_objects(text: Lines) -> list[dict[str, Any]]:
    lines = [line.strip() for line in text.head if line.strip()]
    objects, faults = objects_in(pl.Series(lines, dtype=pl.String))
    if lines and (lines[0] in ("[", "{") or (lines[0].startswith("[") and len(faults) == len(lines))):
        raise FileFailed(json_errors.NOT_JSON_LINES())
    return objects


def json_layout(objects: list[dict[str, Any]], shape: Shape) -> Layout:
    """The columns are the members of the first objects, and those that the feed reads."""
    wanted = [spellings[0] for spellings in shape.spellings.values()]
    probe = JsonCutter(Layout(wanted, [], ","), shape)
    members = islice(probe.members(objects), 2 * shape.limits.max_columns)  # the reader refuses more than the limit
    paths = {probe.column_for(path): path for path, _ in members}
    columns = [*paths.values(), *(name for name in wanted if probe.column_for(name) not in paths), _OTHERS]
    return Layout(list(dict.fromkeys(columns)), [_OTHERS], ",", kind="jsonl")


class JsonLinesReader(LineReader):
    def __init__(self, text: Lines, shape: Shape) -> None:
        super().__init__(shape, json_layout(head_objects(text), shape), [])
        self._text, self._cutter = text, JsonCutter(self.layout, shape)

    def _blocks(self) -> Iterator[pl.DataFrame]:
        """Joins every three blocks, since a block of JSON holds few rows and larger batches cost less."""
        blocks = self._text.lines_below(0)
        return (pl.concat([block, *islice(blocks, 2)]) for block in blocks)

    def _frames(self) -> Iterator[pl.DataFrame]:
        yield from super()._frames()
        self._cutter.require_all_found()

    def get_members(self) -> Members:
        members: Members = self._cutter.get_members()
        return members
