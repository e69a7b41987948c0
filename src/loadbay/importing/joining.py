"""Joins heads and lines that came as two tables, on their keys."""

from collections.abc import Iterable, Iterator

import polars as pl

from loadbay.core.documents import HEADLESS, IS_HEAD, OF_LINES, PLACE
from loadbay.core.message_columns import render_messages
from loadbay.core.records import FAULT, LINE, ORIGINAL, RAW, SHIFTED
from loadbay.errors import FileFailed
from loadbay.importing.gathering import OWNER, gathered
from loadbay.messages import Message, import_errors
from loadbay.reading.cells import may_be_two_records
from loadbay.rules import Origin, Rules

_FAULT, _IS_FIRST = pl.col(FAULT), pl.col(LINE) == pl.col(OWNER)


class Joining:
    def __init__(self, rules: Rules, origin: Origin) -> None:
        self._rules, self._origin, self._layout = rules, origin, origin.layout
        feed, of_lines = rules.feed, [name.removeprefix(OF_LINES) for name in self._layout.line_columns or ()]
        self._as_head = {ORIGINAL + OF_LINES + name: ORIGINAL + name for name in of_lines}
        of_head = feed.without_given.columns_of(self._layout.head_columns)
        read = [column for name, column in of_head.items() if name not in feed.key_inputs]
        # A malformed record gets a mark in the last of these, which is an error until a person removes it.
        self._read = {True: read, False: [OF_LINES + name for name in feed.of_lines.columns_of(of_lines).values()]}

    def _refuse(self, records: pl.DataFrame, what: str) -> None:
        if len(records):
            place = self._layout.place_of(line := records[LINE][0]) or f"Line {line}: "
            if records[FAULT][0]:
                error = Message.from_json(records[FAULT][0])
                raise FileFailed(import_errors.UNJOINABLE_MALFORMED_RECORD(location=place, cause=what, error=error))
            raise FileFailed(import_errors.UNJOINABLE_RECORD(location=place, cause=what))

    def _keyed(self, records: pl.DataFrame) -> pl.DataFrame:
        is_head = records[IS_HEAD][0]
        keys = self._rules.keys_in(records if is_head else records.rename(self._as_head), self._origin)
        records = records.with_columns(pl.col(LINE).alias(OWNER), group=keys)
        if records[FAULT].count() or keys.has_nulls():
            unsure = records.filter(pl.col("group").is_null() | may_be_two_records(_FAULT))
            self._refuse(unsure, "The record's key cannot be read, so any document could lack it.")
            for column in (ORIGINAL + name for name in self._read[is_head][-1:]):
                mark = f"{SHIFTED} " + pl.lit(render_messages(records[FAULT], None)) + ": "
                records = records.with_columns((mark.fill_null("") + pl.col(column).fill_null("")).alias(column))
        lacking = (ORIGINAL + name for name in self._layout.columns if ORIGINAL + name not in records.columns)
        records = records.with_columns(pl.lit(None, pl.String).alias(name) for name in lacking)
        return records.select(LINE, FAULT, IS_HEAD, OWNER, "group", *(ORIGINAL + name for name in self._layout.columns))

    def documents(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yields records with their OWNER. Lines without a head are HEADLESS, and none is malformed any longer."""
        for records in gathered(map(self._keyed, frames)):
            self._refuse(records.filter(pl.col(IS_HEAD) & ~_IS_FIRST), "An earlier head has the same key.")
            is_headless, blank = ~pl.col(IS_HEAD) & _IS_FIRST, pl.lit(None, pl.String)
            if records[FAULT].count():
                unsure = records.filter(is_headless.any().over(OWNER) & _FAULT.is_not_null())
                self._refuse(unsure, "No head has the record's key, so any document could lack it.")
            mark = pl.when(is_headless).then(pl.lit("yes")).alias(ORIGINAL + HEADLESS)
            yield records.drop(PLACE).with_columns(mark, blank.alias(RAW), blank.alias(FAULT), stray=blank)
