"""Makes a frame of records out of staged rows, as they stand with their edits."""

from dataclasses import replace
from itertools import groupby

import polars as pl

from loadbay.core.documents import ITS_LINE, OF_LINES, RECORD, RECORDS, REMOVED, Cells, cell_name, nested, taken_apart
from loadbay.core.records import FAULT, LINE, MENDED, ORIGINAL, RAW, RAW_EDIT, Layout, StagedRow, from_json
from loadbay.messages import record_errors
from loadbay.reading.delimited import splitter_for
from loadbay.reading.fixed import FixedCutter, spans_of
from loadbay.reading.json_documents import JsonDocumentCutter
from loadbay.reading.json_lines import JsonCutter
from loadbay.reading.text import TEXT
from loadbay.reading.typed import TypedCutter
from loadbay.settings import Shape


def read_again(raw: dict[int, str], layout: Layout, shape: Shape) -> pl.DataFrame:
    """Cuts the texts of malformed or retyped records into cells, in the same way as the rest of their file."""
    records = pl.DataFrame({LINE: list(raw), TEXT: list(raw.values())}, {LINE: pl.Int64, TEXT: pl.String})
    given = (pl.lit(text, pl.String).alias(ORIGINAL + column) for column, text in layout.given.items())
    own = replace(layout, columns=[name for name in layout.columns if name not in layout.given])
    return _cut(records, own, shape).with_columns(given)


def _cut(records: pl.DataFrame, layout: Layout, shape: Shape) -> pl.DataFrame:
    if layout.has_record_types:
        return TypedCutter(layout, shape).split(records)
    if layout.kind == "jsonl":
        return (JsonDocumentCutter if shape.lines else JsonCutter)(layout, shape).split(records)
    return (FixedCutter if layout.kind == "fixed" else splitter_for)(layout, shape.flat).split(records)


def cells_in(raw: dict[int, str], layout: Layout, shape: Shape) -> dict[int, tuple[Cells, str | None]]:
    """Gives the cells of each of these texts as a row has them, and why it is malformed."""
    found: dict[int, tuple[Cells, str | None]] = {}
    for line, group in groupby(read_again(raw, layout, shape).to_dicts() if raw else (), lambda record: record[LINE]):
        first, *others = records = list(group)
        cells = {name: first[ORIGINAL + name] for name in layout.head_columns}
        for number, record in enumerate(others if layout.kind == "jsonl" else records, 1) if shape.lines else ():
            own = {name.removeprefix(OF_LINES): record[ORIGINAL + name] for name in layout.line_columns or ()}
            cells |= {cell_name(number, name): text for name, text in (own | {ITS_LINE: str(line)}).items()}
        found[line] = cells, first[FAULT]
    return found


def _frame(rows: list[Cells], names: list[str]) -> pl.DataFrame:
    columns = dict.fromkeys([*names, *(name for row in rows for name in row)])
    return pl.DataFrame([pl.Series(ORIGINAL + name, [row.get(name) for row in rows], pl.String) for name in columns])


def _documents(rows: list[Cells], lines: list[int], layout: Layout) -> pl.DataFrame:
    apart = list(map(taken_apart, rows))
    heads, records = [head for head, _ in apart], [own for _, own in apart]
    kept = [
        (at, number, cells) for at, own in enumerate(records) for number, cells in own.items() if not cells.get(REMOVED)
    ]
    names = [ITS_LINE, *(name.removeprefix(OF_LINES) for name in layout.line_columns or ())]
    flat = _frame([cells for _, _, cells in kept], names).with_columns(
        pl.Series(RECORD, [n for _, n, _ in kept], pl.Int64)
    )
    flat = flat.with_columns(pl.col(ORIGINAL + ITS_LINE).cast(pl.Int64).alias(LINE))
    owners = pl.Series([at for at, _, _ in kept], dtype=pl.UInt32)
    return _frame(heads, layout.head_columns).with_columns(nested(flat, owners, len(lines)).alias(RECORDS))


def records_of(rows: list[StagedRow], layout: Layout, shape: Shape) -> pl.DataFrame:
    edits, lines = [from_json(row.edits or "{}") for row in rows], [row.line for row in rows]
    raw = {
        row.line: own.pop(RAW_EDIT, row.raw)
        for row, own in zip(rows, edits, strict=True)
        if row.raw is not None and not own.pop(MENDED, None)
    }
    again, unread = cells_in(raw, layout, shape), (Cells(), None)
    cells = [
        from_json(row.original) | again.get(row.line, unread)[0] | own for row, own in zip(rows, edits, strict=True)
    ]
    faults = [again.get(line, unread)[1] for line in lines]
    texts = [raw[line] if fault else None for line, fault in zip(lines, faults, strict=True)]
    if any(layout.spans.get(column, span) != span for column, span in spans_of(shape.flat).items()):
        faults = [record_errors.POSITIONS_CHANGED().to_json()] * len(rows)
    frame = _documents(cells, lines, layout) if shape.lines else _frame(cells, layout.columns)
    return frame.with_columns(
        pl.Series(RAW, texts, pl.String), pl.Series(FAULT, faults, pl.String), pl.Series(LINE, lines, pl.Int64)
    )
