"""Writes many rows as CSV or JSON Lines.

Most rows of a file differ only in their id, line, key, status, cells and values. So only the first of them is made into
a `Row`, and the others copy its remaining fields.
"""

from collections.abc import Iterator
from dataclasses import fields
from typing import Literal

import polars as pl

from loadbay.core.records import KEY, LINE, PROBLEMS, RAW
from loadbay.reports.error_file import csv_header, csv_lines
from loadbay.reports.listing import as_cell, as_json
from loadbay.reports.rows import shown
from loadbay.results import Row, RowStatus
from loadbay.stage import RowFilter, Stage, StagedFile, Transaction, frames_of, staged_rows

ExportFormat = Literal["csv", "jsonl"]
_ROWS_AT_ONCE = 50_000
_NAMES = [field.name for field in fields(Row)]
_ONLY_ITS_VALUES = pl.all_horizontal(
    pl.col("status").is_in([RowStatus.READY, RowStatus.COMPLETED]),
    pl.col("version") == 0,
    pl.col(PROBLEMS, RAW, "edits", "superseded_by", "corrects", "deletes").is_null(),
    ~pl.col("original").str.contains('":null', literal=True),  # an absent cell is left out
    ~pl.col("entity").str.contains_any([',"_', '{"_']),  # and so is a note of the rules
)


def _texts(rows: list[Row], format: ExportFormat) -> pl.DataFrame:
    write = as_cell if format == "csv" else as_json
    cells = [[write(value, compact=True) for value in vars(row).values()] for row in rows]
    return pl.DataFrame(cells, dict.fromkeys(_NAMES, pl.String), orient="row")


def _like(model: pl.DataFrame, rows: pl.DataFrame, format: ExportFormat) -> pl.DataFrame:
    texts = {"id": pl.format("{}:{}", "file_id", LINE), "status": pl.col("status"), KEY: pl.col(KEY)}
    if format == "jsonl":
        texts = {name: pl.struct(v=text).struct.json_encode().str.slice(5).str.head(-1) for name, text in texts.items()}
    own = texts | {LINE: pl.col(LINE).cast(pl.String), "original": pl.col("original"), "entity": pl.col("entity")}
    return rows.select(**{name: own.get(name, pl.lit(model[name][0])) for name in _NAMES})


def _of_file(tx: Transaction, file: StagedFile, rows: pl.DataFrame, format: ExportFormat) -> pl.DataFrame:
    has_answers = bool(tx.sends.answers_by_line(file.id, rows[LINE][0], rows[LINE][-1]))
    is_plain = file.layout.line_columns is None and not (file.layout.unnamed or has_answers)
    is_usual = rows.select(_ONLY_ITS_VALUES & is_plain).to_series()
    usual, others = rows.filter(is_usual), rows.filter(~is_usual)
    parts = [_texts(shown(tx, staged_rows(some.rows())), format) for some in others.iter_slices(10_000)]
    if len(usual):
        parts.append(_like(_texts(shown(tx, staged_rows(usual[:1].rows())), format), usual, format))
    return pl.concat(parts).sort(pl.col(LINE).cast(pl.Int64)) if len(others) else parts[0]


def exported(stage: Stage, filter: RowFilter, format: ExportFormat) -> Iterator[str]:
    yield from [csv_header(_NAMES)] if format == "csv" else []
    as_object = pl.format("{{" + ",".join(f'"{name}":{{}}' for name in _NAMES) + "}}\n", *_NAMES)
    for frame in (part for whole in frames_of(stage, filter) for part in whole.iter_slices(_ROWS_AT_ONCE)):
        with stage.read() as tx:
            files = frame.partition_by("file_id", as_dict=True).items()
            texts = pl.concat(_of_file(tx, tx.files.get(id), rows, format) for (id,), rows in files)
        yield csv_lines(texts) if format == "csv" else texts.select(as_object.str.join()).item()
