"""Compares a file's trailer with what was read."""

from collections.abc import Collection
from decimal import Context, Decimal

import polars as pl

from loadbay.core.documents import LINES_FIELD, RECORDS, unnested
from loadbay.core.records import LINE, ORIGINAL, RAW, VALUE, prefixed
from loadbay.errors import FileFailed
from loadbay.messages import text_errors
from loadbay.rules import values
from loadbay.rules.numbers import numbers_of
from loadbay.settings import Feed, Field
from loadbay.settings.fields import MAX_PLACES
from loadbay.settings.files import ROW_COUNT

_EXACT = Context(prec=60)


class Totals:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._sums = dict.fromkeys(feed.format.trailer_groups, Decimal(0))
        self._doubts: dict[str, str] = {}

    def add(self, batch: pl.DataFrame) -> None:
        for name, total in self._sums.items():
            if name == ROW_COUNT:
                amount = Decimal(len(batch))
            else:
                exact = self._as_written(batch, name).cast(pl.Decimal(38, MAX_PLACES))
                # Summed in two halves, so that no batch can overflow 38 digits.
                whole = exact.floor()
                amount = _EXACT.add(Decimal(whole.cast(pl.Int128).sum()), Decimal((exact - whole).sum()))
            self._sums[name] = _EXACT.add(total, amount)

    def _as_written(self, batch: pl.DataFrame, name: str) -> pl.Series:
        """Gives a field's numbers as the sender wrote and summed them: before `scale`, `default` and `fallback`."""
        feed = self._feed
        if name not in feed.fields:
            feed, values_of_lines = feed.of_lines, unnested(batch[VALUE + LINES_FIELD])[0]
            batch = unnested(batch[RECORDS])[0].with_columns(pl.lit(None).alias(RAW))
            if name not in feed.spellings:
                return values_of_lines.get_column(name, default=pl.Series([], dtype=pl.String))
        field, column = feed.fields[name], feed.columns_of(prefixed(batch, ORIGINAL).columns).get(name)
        if not column:
            return batch.get_column(VALUE + name, default=pl.Series([], dtype=pl.String))
        text = values.clean(batch[ORIGINAL + column], field, self._feed.format.nulls)
        numbers = numbers_of(text, field)["value"]
        if len(unread := batch[LINE].filter(batch[RAW].is_not_null() | (numbers.is_null() & text.is_not_null()))):
            self._doubts.setdefault(name, f" Line {unread[0]} cannot be read, which may be why.")
        return numbers

    def compare(self, trailer: dict[str, str], other_counts: Collection[int] = ()) -> None:
        """Raises FileFailed if the trailer's count or sums differ from those of the rows.

        A file of documents may count its lines or its records instead. `other_counts` has those two numbers.
        """
        for name, written in trailer.items():
            fields = {**(self._feed.lines.fields if self._feed.lines else {}), **self._feed.fields}
            field = Field(type="integer") if name == ROW_COUNT else fields[name]
            stated = numbers_of(values.clean(pl.Series([written.strip()]), field, []), field)["value"][0]
            if stated is None or Decimal(stated) not in (
                self._sums[name],
                *(other_counts if name == ROW_COUNT else ()),
            ):
                what = "the number of rows" if name == ROW_COUNT else f"the sum of {name}"
                actual = f"{self._sums[name].normalize(_EXACT):f}"
                template = text_errors.TRAILER_MISMATCH
                if name in self._feed.confidential_fields:
                    template = text_errors.TRAILER_MISMATCH_WITH_LOOKUP
                raise FileFailed(
                    template(quantity=what, stated=written, actual=actual, note=self._doubts.get(name, ""))
                )
