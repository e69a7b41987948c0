"""Runs today's rules on staged rows, with their edits. Nothing here changes the stage."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import NamedTuple

import polars as pl

from loadbay.core.documents import OF_HEAD, RECORDS, WAITS_FOR, record_of
from loadbay.core.records import MENDED, RAW_EDIT, RowId, StagedRow, from_json, storable_text, to_json
from loadbay.core.transitions import Verdict
from loadbay.duplicates import numbering_of, snapshots
from loadbay.errors import UsageError
from loadbay.job import origin_of
from loadbay.messages import request_errors
from loadbay.reading import cells_in, records_of
from loadbay.rules import Rules
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction

NewCells = Mapping[str, str] | str  # the new texts of a row's columns, or the reason why the row is left alone
Edit = Callable[[Feed, StagedFile, list[StagedRow]], list[NewCells]]


def for_each_row(edit: Callable[[Feed, StagedFile, StagedRow], NewCells]) -> Edit:
    return lambda feed, file, rows: [edit(feed, file, row) for row in rows]


class Draft(NamedTuple):
    """What a row would be after an edit."""

    edits: str | None
    verdict: Verdict


@for_each_row
def unedited(feed: Feed, file: StagedFile, row: StagedRow) -> Mapping[str, str]:
    return {}


def require_storable(text: str, feed: Feed) -> None:
    if text != storable_text(text):
        raise UsageError(request_errors.NOT_TEXT())
    if len(text.encode()) > feed.limits.max_record_size:
        raise UsageError(request_errors.VALUE_TOO_LONG(limit=feed.limits.max_record_size))


def _with_edits(row: StagedRow, new: Mapping[str, str], feed: Feed, file: StagedFile) -> str | None:
    """Adds new texts, whose columns have the file's spelling, to the row's earlier edits."""
    if not new:
        return row.edits
    original, edits = from_json(row.original), from_json(row.edits or "{}")
    for text in new.values():
        require_storable(text, feed)
    if RAW_EDIT in new and row.raw is not None:
        text = new[RAW_EDIT].rstrip("\r\n")
        cells, fault = cells_in({row.line: text}, file.layout, feed)[row.line]
        edits, new = {} if fault else cells, {**new, RAW_EDIT: text}
    elif MENDED in new:
        edits.pop(RAW_EDIT, None)
    if feed.lines:  # a head's column changes for the whole document, also where a record said otherwise
        places = ((name, record_of(name)) for name in original | edits)
        own = {name: place[1] for name, place in places if place and place[1].startswith(OF_HEAD)}
        new = {name: "" for name, column in own.items() if column.removeprefix(OF_HEAD) in new} | dict(new)
    # Of a malformed record, `original` is only a guess, so nothing is left out for being equal to it.
    kept = {name: text for name, text in (edits | dict(new)).items() if row.raw or text != (original.get(name) or "")}
    return to_json(kept) if kept else None


def draft(
    rules: Rules,
    files: Mapping[int, StagedFile],
    rows: list[StagedRow],
    edit: Edit,
    tx: Transaction | None = None,
    waits_for: Mapping[RowId, int] | None = None,
) -> dict[StagedRow, Draft | str]:
    """Edits and judges each row. One that the edit leaves alone gets the reason instead.

    Only with a transaction can a verdict depend on the file's other rows.
    `waits_for` gives, for a document, the line of the unplaced record that blocks it.
    """
    feed, version, drafts = rules.feed, rules.feed.rules_version, dict[StagedRow, Draft | str]()
    for file_id, group in groupby(rows, lambda row: row.file_id):
        file, own, edited = files[file_id], list(group), {}
        for row, new in zip(own, edit(feed, file, own), strict=True):
            if isinstance(new, str):
                drafts[row] = new
            elif not row.is_missing:
                edited[row] = row._replace(edits=_with_edits(row, new, feed, file))
        if missing := [row for row in own if row.is_missing and row not in drafts]:
            verdicts = snapshots.verdicts_of(feed, missing, snapshots.blocker_of(tx, feed, file_id) if tx else None)
            drafts |= {row: Draft(None, verdict) for row, verdict in zip(missing, verdicts, strict=True)}
        if edited:
            origin = origin_of(file, numbering_of(tx, [*edited]))
            blockers = pl.Series(WAITS_FOR, [(waits_for or {}).get(row.id) for row in edited], pl.Int64)
            records = snapshots.keep_empty_cells(feed, [*edited], records_of([*edited.values()], file.layout, feed))
            records = rules.apply(records.with_columns(blockers), origin)
            records = records.drop(RECORDS, strict=False)
            judged = feed.delivered.as_json(records).with_columns(rules=pl.lit(version))
            found = judged.select(name for name in Verdict._fields if name in judged.columns).to_dicts()
            for (row, after), verdict in zip(edited.items(), found, strict=True):
                drafts[row] = Draft(after.edits, Verdict(**verdict))
    return drafts
