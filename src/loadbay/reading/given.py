"""Values of the whole file, from its name and from above its header. Each becomes a column of every record."""

from dataclasses import replace
from itertools import takewhile

import polars as pl

from loadbay.core.records import Layout, storable_text
from loadbay.errors import FileFailed
from loadbay.messages import file_errors, text_errors
from loadbay.reading.reader import Reader
from loadbay.settings import Shape, fold
from loadbay.settings.shape import groups_of


def _found(pattern: str, texts: list[str]) -> list[dict[str, str]]:
    """Gives the different sets of values that a pattern's named groups find."""
    lines = pl.Series([storable_text(text).rstrip("\r\n") for text in texts], dtype=pl.String)
    lines = lines.filter(lines.str.contains(pattern))
    if not (names := groups_of(pattern)):
        return [{}] if len(lines) else []
    return lines.str.extract_groups(pattern).struct.unnest().select(names).fill_null("").unique().to_dicts()


def _preamble(reader: Reader, shape: Shape) -> list[str]:
    if reader.above or not (reader.text and (skipped := shape.format.skip_rows)):
        return reader.above
    return list(takewhile(lambda line: _found(f"^(?:{skipped})|^\\s*$", [line]), reader.text.head))


def with_given(reader: Reader, shape: Shape, name: str) -> Layout:
    layout, given = reader.layout, dict[str, str]()
    if shape.name_pattern:
        if not (found := _found(shape.name_pattern, [name])):
            raise FileFailed(file_errors.NAME_MISMATCH())
        given |= found[0]
    for pattern in shape.format.preamble:
        if len(found := _found(pattern, _preamble(reader, shape))) != 1:
            template = text_errors.AMBIGUOUS_PREAMBLE if found else text_errors.NO_PREAMBLE
            raise FileFailed(template(pattern=pattern))
        given |= found[0]
    for column in (column for column in layout.columns if fold(column) in map(fold, given)):
        raise FileFailed(text_errors.GROUP_SHADOWS_COLUMN(column=column))
    return replace(layout, columns=[*given, *layout.columns], given=given)
