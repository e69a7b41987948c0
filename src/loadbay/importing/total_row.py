"""Detects a spreadsheet's row of totals that passes the rules, and would be delivered as one more record."""

import math
import re
from collections.abc import Iterator

import polars as pl

from loadbay.core.reasons import Reason
from loadbay.core.records import LINE, ORIGINAL, VALID, VALUE, prefixed
from loadbay.reading import Reader
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction

_LABEL = re.compile(r"(?i)\W*(?:(?:grand |sub-?)?totals?|sum|(?:gesamt)?summe|gesamt(?:ergebnis)?|totale|totaal)\W*")


def detect_total_row(tx: Transaction, feed: Feed, file: StagedFile, reader: Reader) -> Iterator[Reason]:
    """Yield a hold reason if the last record is valid, has a label such as "Total", and sums a field of the others."""
    if reader.last_record is None:
        return
    cells = prefixed(reader.last_record, ORIGINAL).row(0)
    if not any(cell and _LABEL.fullmatch(cell) for cell in cells):
        return
    last_line = reader.last_record[LINE][0]
    names = [name for name, field in feed.fields.items() if field.is_number and field.deliver]
    sums = dict.fromkeys(names, 0.0)
    stated_totals: dict[str, float | None] = {}
    for batch in tx.batches.of_file(file.id):
        records = tx.batches.packed(batch).records().filter(pl.col(LINE) <= last_line)
        if records.is_empty():  # a snapshot's deletes
            continue
        for name in names:
            numbers = records[VALUE + name].cast(pl.Float64, strict=False)
            sums[name] += float(numbers.filter(records[LINE] < last_line).sum())
            if records[LINE][-1] == last_line and records[VALID][-1]:
                stated_totals[name] = numbers[-1]
    for name, total in stated_totals.items():
        if total and math.isclose(total, sums[name]):
            location = file.layout.place_of(last_line) or f"Line {last_line}: "
            yield Reason("total_row", {"location": location, "field": name, "row": f"{file.id}:{last_line}"})
            return
