"""One JSON document. Its array of records is cut into pieces as it streams by, and each record keeps its text."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

import msgspec
import polars as pl

from loadbay.errors import FileFailed, suggest
from loadbay.messages import Message, json_errors
from loadbay.reading.text import BLOCK_SIZE
from loadbay.reading.unpacking import blocks_of
from loadbay.settings import Shape, fold

_MOST_LEVELS = 100
_STRING = r'"(?:[^"\\]|\\.)*"'
# A piece ends with a bracket. What has none, such as half a text, is the last piece.
_PIECE = rf'(?s)(?:[^"\[\]{{}}]+|{_STRING})*[\[\]{{}}]|.+'
_WHOLE = rf'(?s)^(?:[^"\[\]{{}}]+|{_STRING})*[\[\]{{}}]$'
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_VALUES = json.JSONDecoder(parse_float=str, parse_int=str)


def _measure_depth(container: list[Any] | dict[str, Any]) -> int:
    depth = 0
    containers = [container]
    while containers:
        depth += 1
        children = chain.from_iterable(parent.values() if isinstance(parent, dict) else parent for parent in containers)
        containers = [child for child in children if isinstance(child, list | dict)]
    return depth


def _locate_error(text: str) -> tuple[str, int]:
    """Return the cause and the position of the error in `text`. msgspec has them only in the text of its message."""
    try:
        _VALUES.decode(text)
    except json.JSONDecodeError as error:
        return error.msg.lower().removesuffix(" at"), error.pos
    # The standard decoder also accepts NaN, Infinity and half of a surrogate pair.
    for token in re.finditer(rf"(NaN|Infinity)|{_STRING}", text):
        if token[1]:
            return f"{token[1]} is no JSON value", token.start()
        if re.search("[\ud800-\udfff]", json.loads(token[0])):
            return "a text has half of a surrogate pair", token.start()
    return "a value is malformed", 0


class _Document:
    def __init__(self, content: IO[bytes], shape: Shape) -> None:
        blocks = blocks_of(content, shape.limits, BLOCK_SIZE)
        first = next(blocks)
        self._encoding = "utf-8-sig" if first.startswith(codecs.BOM_UTF8) else shape.format.encoding
        self._blocks, self._limits = codecs.iterdecode(chain([first], blocks), self._encoding), shape.limits
        self._text, self._at, self._line = "", 0, 1  # `_line` is the line of the file on which `_text` starts
        self._is_exhausted = False

    def _more(self) -> bool:
        if self._is_exhausted:
            return False
        self._line += self._text.count("\n", 0, self._at)
        self._text, self._at = self._text[self._at :], 0
        if len(self._text) > self._limits.max_record_size + BLOCK_SIZE:
            raise self.fault(json_errors.RECORD_TOO_LONG())
        try:
            self._text += (block := next(self._blocks, ""))
        except UnicodeError:
            raise FileFailed(json_errors.WRONG_ENCODING(encoding=self._encoding)) from None
        self._is_exhausted = not block
        return bool(block)

    def fault(self, cause: Message | str, further: int = 0) -> FileFailed:
        line = self._line + self._text.count("\n", 0, self._at + further)
        near = " ".join(self._text[max(0, self._at + further - 20) : self._at + further + 20].split())
        return FileFailed(json_errors.INVALID(line=line, excerpt=near, cause=cause))

    def peek(self) -> str:
        """Gives the next character that is no white space, or nothing at the end."""
        while not (found := re.compile(r"[^ \t\r\n]").search(self._text, self._at)):
            self._at = len(self._text)
            if not self._more():
                return ""
        self._at = found.start()
        return found[0]

    def _expect(self, marks: str) -> str:
        if not (mark := self.peek()) or mark not in marks:
            raise self.fault(f"expected {' or '.join(marks)}" if mark else "it is cut short")
        self._at += 1
        return mark

    def value(self) -> str:
        """Gives the text of a value that is small enough to be held whole."""
        self.peek()
        while len(self._text) - self._at <= self._limits.max_record_size and self._more():
            pass
        try:
            start, self._at = self._at, _VALUES.raw_decode(self._text, self._at)[1]
        except json.JSONDecodeError as error:
            cause = json_errors.INVALID_VALUE(text=error.msg.lower())
            raise self.fault(cause, error.pos - self._at) from None
        except RecursionError:
            raise self.fault(f"it is nested more than {_MOST_LEVELS} levels deep") from None
        return self._text[start : self._at]

    def members(self) -> Iterator[str]:
        """Yields the name of each member of an object. The caller then reads its value."""
        mark = self._expect("{")
        if self.peek() == "}":
            mark = self._expect("}")
        while mark != "}":
            if self.peek() != '"':
                self._expect('"')
            name = json.loads(self.value())
            self._expect(":")
            yield name
            mark = self._expect(",}")

    def _whole_items(self) -> tuple[int, bool]:
        """Measures the items of an array that the text has whole, and tells whether the array ends after them."""
        pieces = pl.Series([self._text[self._at :]]).str.extract_all(_PIECE).explode().drop_nulls()
        pieces = pieces if pieces.tail(1).str.contains(_WHOLE).all() else pieces.head(-1)
        levels = (2 * pieces.str.tail(1).is_in(["[", "{"]).cast(pl.Int32) - 1).cum_sum()
        ends = pieces.str.len_chars().cum_sum()
        if len(closing := (levels < 0).arg_true()):
            levels = levels[: closing[0]]
        if len(deep := (levels > _MOST_LEVELS).arg_true()):
            raise self.fault(f"it is nested more than {_MOST_LEVELS} levels deep", ends[deep[0]])
        if len(closing):
            return ends[closing[0]] - 1, True
        return (ends[whole[-1]] if len(whole := (levels == 0).arg_true()) else 0), False

    def items(self) -> Iterator[pl.Series]:
        """Yields the texts of an array's items, some at a time."""
        self._expect("[")
        start = ""  # an item of our own stands for those that have been read, so that the comma after them is checked
        while True:
            size, is_last = self._whole_items()
            if size:
                array = f"[{start}{self._text[self._at : self._at + size]}]"
                try:
                    found = list(map(bytes, _ITEMS.decode(array.encode())[bool(start) :]))
                except msgspec.DecodeError:
                    cause, position = _locate_error(array)
                    raise self.fault(cause, max(0, position - len(f"[{start}"))) from None
                self._at, start = self._at + size, "[]"
                yield pl.Series(found, dtype=pl.Binary).cast(pl.String).str.replace_all(r"[\r\n]\s*", " ")
            if is_last:
                self._expect("]")
                return
            if not self._more():
                raise self.fault("it is cut short", len(self._text))

    def _skip_buffered_value(self, level: int) -> bool:
        """Skip an array or object that is complete in the buffer, in a time that depends on its own size alone."""
        try:
            value, end = _VALUES.raw_decode(self._text, self._at)
        except (json.JSONDecodeError, RecursionError):
            return False
        if level + _measure_depth(value) > _MOST_LEVELS + 1:
            raise self.fault(f"it is nested more than {_MOST_LEVELS} levels deep")
        self._at = end
        return True

    def skip(self, level: int) -> None:
        if level > _MOST_LEVELS:
            raise self.fault(f"it is nested more than {_MOST_LEVELS} levels deep")
        if self.peek() in ("[", "{") and self._skip_buffered_value(level):
            return
        if self.peek() == "{":
            for _ in self.members():
                self.skip(level + 1)
        elif self.peek() == "[":
            for _ in self.items():
                pass
        else:
            self.value()

    def records(self, path: list[str]) -> Iterator[pl.Series]:
        """Yields the records at the end of a path. One object in the place of the array is one record."""
        if not path:
            if self.peek() not in ("[", "{"):
                self._expect("[{")
            yield from self.items() if self.peek() == "[" else [pl.Series([re.sub(r"[\r\n]\s*", " ", self.value())])]
            return
        if self.peek() == "[":
            raise FileFailed(json_errors.UNEXPECTED_ARRAY(member=path[0]))
        is_found, others = False, list[str]()
        for name in self.members():
            if fold(name) != fold(path[0]):
                others += [name] if len(others) < 20 else []
                self.skip(1)
            elif is_found:
                raise self.fault(f'the member "{name}" stands twice')
            else:
                is_found = True
                yield from self.records(path[1:])
        if not is_found:
            raise FileFailed(json_errors.NO_RECORDS(member=path[0], suggestion=suggest(path[0], others)))


def texts_in(content: IO[bytes], shape: Shape) -> Iterator[pl.Series]:
    document = _Document(content, shape)
    yield from document.records(shape.format.records.split(".") if shape.format.records else [])
    if document.peek():
        raise document.fault(json_errors.TRAILING_CONTENT())
