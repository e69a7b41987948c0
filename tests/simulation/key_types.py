"""The key types that a scenario can draw. Each maps a record's number to key cells, and delivered values back."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

FIRST_DATE = date(2026, 1, 1)


@dataclass(frozen=True)
class KeyType:
    """`fields` has the settings of each key field. Every type has the field `number`."""

    fields: dict
    format_cells: Callable  # (number, zero_count) -> cells; `zero_count` varies the text, never the value
    parse_number: Callable  # values by field name -> number


KEY_TYPES = {
    "string": KeyType(
        {"number": {"required": True, "pattern": "N[0-9]+"}},
        lambda number, zero_count: {"number": f"N{number}"},
        lambda values: int(values["number"][1:]),
    ),
    "integer": KeyType(
        {"number": {"required": True, "type": "integer"}},
        lambda number, zero_count: {"number": "0" * zero_count + str(1000 + number)},
        lambda values: int(values["number"]) - 1000,
    ),
    "decimal": KeyType(
        {"number": {"required": True, "type": "decimal"}},
        lambda number, zero_count: {"number": f"{1000 + number}.5" + "0" * zero_count},
        lambda values: int(Decimal(values["number"])) - 1000,
    ),
    "date": KeyType(
        {"number": {"required": True, "type": "date"}},
        lambda number, zero_count: {"number": str(FIRST_DATE + timedelta(days=number))},
        lambda values: (date.fromisoformat(values["number"]) - FIRST_DATE).days,
    ),
    "composite": KeyType(
        {"number": {"required": True, "pattern": "N[0-9]+"}, "part": {"required": True, "type": "integer"}},
        lambda number, zero_count: {"number": f"N{number // 2}", "part": str(number % 2)},
        lambda values: int(values["number"][1:]) * 2 + int(values["part"]),
    ),
}
