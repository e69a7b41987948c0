"""Keeps the keys that a snapshot's dismissed malformed records show from being deleted.

The cells of a malformed record may be shifted, so each token of its text counts as a possible key. A key that is kept
by mistake is deleted by the next snapshot.
"""

import re

import polars as pl

from loadbay.core.records import (
    DELETES,
    FAULT,
    KEY,
    LINE,
    MISSING,
    ORIGINAL,
    RAW_EDIT,
    RowId,
    StagedRow,
    cells_of,
)
from loadbay.core.transitions import UNSENT, RowChanges
from loadbay.job import origin_of
from loadbay.rules import Rules
from loadbay.rules.keys import joined_keys, parts_of
from loadbay.rules.occurrences import Counting
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction

_QUOTED_TEXT = re.compile(r'"([^"]*)"')
_SEPARATORS = re.compile(r"[,;:|\"{}\[\]\s\x00]+")


def _split_into_tokens(text: str, delimiter: str) -> set[str]:
    cells = {cell.strip().strip('"') for line in text.splitlines() for cell in line.split(delimiter or ",")}
    return {*cells, *_QUOTED_TEXT.findall(text), *_SEPARATORS.split(text)} - {""}


def _read_key_candidates(feed: Feed, file: StagedFile, records: list[StagedRow]) -> pl.DataFrame:
    """Return the LINE of each of `records`, once for each possible value of the key's fields."""
    columns_by_field = feed.columns_of(file.layout.head_columns)
    columns = sorted({columns_by_field[name] for name in feed.key_inputs if name in columns_by_field})
    candidates = []
    for record in records:
        cells = cells_of(record)
        candidates.append([record.line, *(cells.get(column) for column in columns)])
        for token in _split_into_tokens(cells.get(RAW_EDIT) or record.raw or "", file.layout.delimiter):
            candidates.append([record.line, *(file.layout.given.get(column, token) for column in columns)])
    schema = {LINE: pl.Int64} | {ORIGINAL + column: pl.String for column in columns}
    frame = pl.DataFrame(candidates, schema, orient="row").with_columns(pl.lit(None, pl.String).alias(FAULT))
    values = Rules(feed).values_in(frame, origin_of(file, Counting()), feed.key)
    key_parts = [joined_keys(values, feed, [name]).alias(_get_part_column(feed, name)) for name in feed.key]
    return frame.select(pl.col(LINE).alias("record_line")).hstack(key_parts)


def _get_part_column(feed: Feed, field_name: str) -> str:
    return f"part_{feed.key.index(field_name)}"


def find_protected_deletes(tx: Transaction, feed: Feed, file_id: int) -> dict[RowId, StagedRow]:
    """Return each unsent delete of a snapshot whose key a dismissed malformed record shows, with that record."""
    records = {row.line: row for row in tx.rows.get(tx.ledger.find_dismissed_malformed_rows(file_id))}
    if not records:
        return {}
    is_unsent_delete = (pl.col(DELETES) == MISSING) & pl.col("status").is_in([status.value for status in UNSENT])
    deletes = pl.concat(rows.filter(is_unsent_delete).select(LINE, KEY) for rows in tx.view.of_file(file_id))
    if deletes.is_empty():
        return {}
    key_parts = parts_of(deletes[KEY], feed).rename(lambda name: _get_part_column(feed, name))
    candidates = _read_key_candidates(feed, tx.files.get(file_id), list(records.values()))
    # The most selective part is joined first, so that a part such as a branch does not multiply the rows.
    first_part, *other_parts = sorted(key_parts.columns, key=lambda column: -key_parts[column].n_unique())
    matches = deletes.hstack(key_parts).join(candidates.select("record_line", first_part).unique(), on=first_part)
    for part in other_parts:
        matches = matches.join(candidates, on=["record_line", part], how="semi")
    lines = matches.sort("record_line").select(LINE, "record_line")
    return {RowId(file_id, line): records[record_line] for line, record_line in lines.rows()}


def close_protected_deletes(tx: Transaction, feed: Feed, rows: list[StagedRow], changes: RowChanges) -> None:
    """Close those of `rows` that would delete a key which a dismissed malformed record of their file shows."""
    deletes = [row for row in rows if row.is_missing]
    for file_id in sorted({row.file_id for row in deletes}):
        records = find_protected_deletes(tx, feed, file_id)
        for row in deletes:
            record = records.get(row.id)
            if record is None or changes.current(row).status not in UNSENT:
                continue
            if record.released:  # a row that has released its key supersedes nothing
                changes.dismiss(row)
            else:
                changes.supersede(row, record.id)
