"""Spells a workbook's numbers and dates. A text field gets what is shown, and any other the value as it expects it."""

import re
from collections.abc import Mapping
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple

import polars as pl
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from loadbay.reading.workbooks import display
from loadbay.reading.workbooks.sheet import Sheet
from loadbay.settings import Field
from loadbay.settings.dates import EXCEL
from loadbay.settings.spelling import spell_number, spell_time

_LAST_DAY = 2_957_000  # in the year 9999
_DAYS_TO_1904 = (MAC_EPOCH - WINDOWS_EPOCH).days
_PLAIN = r"^(?:0|-?(?:[1-9][0-9]*(?:\.[0-9]*[1-9])?|0\.[0-9]*[1-9]))$"
_FEW_DIGITS = 12  # a number with at most this many characters has no noise from binary fractions


class Cell(NamedTuple):
    value: str | int | float | datetime | time | timedelta
    shown_as: str


def _cell(stored: str, shown_as: str, sheet: Sheet) -> Cell:
    try:
        number = int(stored) if stored.removeprefix("-").isdecimal() else float(stored)
    except ValueError:
        value: Any = from_ISO8601(stored.strip())
        is_day = not isinstance(value, datetime | time | timedelta)
        return Cell(datetime.combine(value, time()) if is_day else value, shown_as)
    if not display.is_time(shown_as):
        return Cell(number if abs(number) < float("inf") else "#NUM!", shown_as)
    is_span = display.is_span(shown_as)
    if not (-_LAST_DAY if is_span else 0) <= number < _LAST_DAY:
        return Cell("#VALUE!", shown_as)
    return Cell(from_excel(number, MAC_EPOCH if sheet.counts_from_1904 else WINDOWS_EPOCH, is_span), shown_as)


def _text(cell: Cell, field: Field | None, sheet: Sheet) -> str:
    value, shown_as = cell
    if isinstance(value, str):
        return value
    if not isinstance(value, int | float):
        shown = display.shown_time(value, shown_as) if not field or field.type == "string" else None
        return shown or (spell_time(value, field) if isinstance(value, datetime) else str(value))
    if not field or field.type == "string":
        return display.shown_number(value, shown_as)
    if "%" in field.strip and display.is_percentage(shown_as):
        return spell_number(f"{(display.digits_of(value) * 100).normalize():f}", field) + "%"
    if sheet.counts_from_1904 and EXCEL in field.format and value < _LAST_DAY:
        value += _DAYS_TO_1904
    return spell_number(f"{display.digits_of(value, 0 if field.type == 'integer' else field.scale):f}", field)


def _as_first_read(cell: Cell, field: Field | None, sheet: Sheet) -> str:
    """Spells a cell as the first release did, which heeded only leading zeros. Its stages hold keys in this form."""
    if not isinstance(cell.value, int | float):
        return _text(Cell(cell.value, "mm-dd-yy"), field, sheet)
    has_zeros = re.fullmatch(r"0+(?:\.0+)?", cell.shown_as) and not (field and field.is_number)
    return _text(cell, None, sheet) if has_zeros else _text(Cell(cell.value, "General"), field, sheet)


class Speller:
    """`fields` has the field that reads each column, and `of_key` the name of each column that a key is made from."""

    def __init__(self, fields: Mapping[int, Field], of_key: Mapping[int, str]) -> None:
        self._fields, self._of_key = fields, of_key
        self.respelled: dict[str, dict[str, str]] = {}

    def texts(self, cells: pl.DataFrame, sheet: Sheet) -> pl.Series:
        texts = cells["text"].clone()
        numbers = cells.with_row_index("at").drop_nulls("format").partition_by("column", "format", as_dict=True)
        places, spelled = [], []
        for (column, format), own in numbers.items():
            places.append(own["at"])
            spelled.append(self._spelled(own["text"], sheet.formats.get(format, "General"), column, sheet))
        if not places:
            return texts
        found = pl.DataFrame([pl.concat(places), pl.concat(spelled).alias("text")]).sort("at")
        return texts.scatter(found["at"], found["text"])

    def _spelled(self, stored: pl.Series, shown_as: str, column: int, sheet: Sheet) -> pl.Series:
        """Spells the numbers of one column and format. Plain ones are done in bulk, and each other value only once."""
        field, plain = self._fields.get(column), stored.clear(len(stored))
        is_value = field and field.is_number and not ("%" in field.strip or display.is_time(shown_as))
        if is_value or (shown_as == "General" and not (field and field.format)):
            digits = stored.cast(pl.Float64, strict=False).cast(pl.String).str.strip_suffix(".0")
            plain = digits.zip_with(digits.str.contains(_PLAIN) & (digits.str.len_bytes() <= _FEW_DIGITS), plain)
            plain = plain.str.replace(".", spell_number(".", field), literal=True)
        if not plain.null_count():
            return plain
        cells = {text: _cell(text, shown_as, sheet) for text in stored.filter(plain.is_null()).unique().to_list()}
        texts = [_text(cell, field, sheet) for cell in cells.values()]
        for cell, text in zip(cells.values(), texts, strict=True) if column in self._of_key else ():
            if text != (old := _as_first_read(cell, field, sheet)):
                self.respelled.setdefault(self._of_key[column], {})[text] = old
        return plain.fill_null(stored.replace_strict(list(cells), texts, default=None, return_dtype=pl.String))
