"""Turns what a table holds back into the values that were delivered, so that the two can be compared."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Context, Decimal
from typing import Any

from loadbay.core.schema import FieldType
from loadbay.targets.columns import NUMERIC, Column, ColumnKind

_AS_TYPE: dict[ColumnKind, FieldType] = {"date": "date", "datetime": "datetime", "bit": "boolean"}
_AS_TYPE |= dict.fromkeys(NUMERIC, "decimal")
_TRUE, _FALSE = ("1", "true", "t", "yes", "y", "\x01"), ("0", "false", "f", "no", "n", "\x00")


def delivered_form(value: Any, type: FieldType, column: Column) -> Any:
    """Gives a driver's value as `entity` would have it, with decimals in their shortest form.

    A value that is not of this type stays as its text.
    """
    if value is None:
        return None
    text = bytes(value).decode(errors="replace") if isinstance(value, bytes | memoryview) else str(value)
    with suppress(ValueError, ArithmeticError):
        if type == "boolean" and text.lower() in (*_TRUE, *_FALSE):
            return text.lower() in _TRUE
        if type in ("integer", "decimal"):
            number = Decimal(text).normalize(Context(prec=100))
            return int(number) if type == "integer" and number == int(number) else f"{number:f}"
        if type in ("date", "datetime"):
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            return moment.isoformat().removesuffix("T00:00:00") if type == "date" else moment.isoformat()
    return text.rstrip(" ") if column.kind == "char" else text.lower() if column.kind == "uuid" else text


def comparable(value: Any, type: FieldType, column: Column) -> Any:
    """Gives equal results for a delivered value and for what its column makes of it."""
    if column.type.startswith("json") and type == "string" and isinstance(value, str):
        with suppress(ValueError):
            return json.dumps(json.loads(value), sort_keys=True)
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True)
    if isinstance(value, bool) and type == "string":
        return value
    if type == "string" and column.type == "boolean":
        type = "boolean"
    return delivered_form(value, _AS_TYPE.get(column.kind, type) if type == "string" else type, column)


def on_clock(value: Any) -> Any:
    """Gives an instant as its server's clock showed it."""
    return value.replace(tzinfo=None) if isinstance(value, datetime) else value
