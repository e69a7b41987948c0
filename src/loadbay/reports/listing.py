"""Results as JSON and CSV, for the command line and for downloads."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any

from loadbay.results import counted


def _plain(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else vars(value)


def as_json(value: object, *, compact: bool = False) -> str:
    return json.dumps(value, ensure_ascii=False, default=_plain, separators=(",", ":") if compact else None)


def as_cell(value: object, *, compact: bool = False) -> str:
    return value if isinstance(value, str) else "" if value is None else as_json(value, compact=compact).strip('"')


def as_csv(items: Iterable[Any], kind: Any) -> Iterator[str]:
    """Yields the header and then some lines at a time, with one column for each field of the dataclass `kind`."""
    import polars as pl  # `--help` does without it

    from loadbay.reports.error_file import csv_header, csv_lines

    items, names = iter(items), list(kind.__dataclass_fields__)
    yield csv_header(names)
    while page := [[as_cell(value) for value in vars(item).values()] for item in islice(items, 5000)]:
        yield csv_lines(pl.DataFrame(page, dict.fromkeys(names, pl.String), orient="row"))


def format_amount(amount: str, *, signed: bool = False) -> str:
    return format(Decimal(amount), "+,f" if signed else ",f")


def format_lasting(seconds: float) -> str:
    units = ("day", 86400), ("hour", 3600), ("minute", 60)
    return next((counted(int(seconds // size), unit) for unit, size in units if seconds >= size), "under a minute")
