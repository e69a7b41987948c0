"""Adds up amounts, exactly. A file's sums are kept until one of its rows changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from decimal import Context, Decimal
from functools import reduce
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import polars as pl

from loadbay.core.records import LINE, Span, from_json, to_json
from loadbay.reports.amounts import CAME, STANDS, amounts_in, fields_of
from loadbay.reports.listing import format_amount
from loadbay.results import Balance, RowStatus, Total
from loadbay.rules import Rules
from loadbay.settings import Feed
from loadbay.stage import Session, StagedFile, Transaction

_CAME_IN = ""  # in the place of a status
_EXACT = Context(prec=80)
_HALF = 10**19  # a sum is made in two halves, so that it cannot overflow


class Sum(NamedTuple):
    currency: str | None
    status: str
    rows: int
    amount: str
    without_amount: int


def _add(amounts: Iterable[str], start: Decimal) -> str:
    return f"{reduce(_EXACT.add, map(Decimal, amounts), start):f}"


def add_up(amounts: Iterable[str], *, like: str) -> str:
    """Adds up amounts exactly, with at least as many decimal places as `like` has."""
    return _add(amounts, _EXACT.subtract(Decimal(like), Decimal(like)))


def _zero(feed: Feed) -> Decimal:
    return Decimal(0).scaleb(-(feed.fields[feed.amount or ""].scale or 0))


def _sums_of(rows: pl.DataFrame, columns: list[str], status: pl.Expr) -> Iterator[Sum]:
    text, currency = pl.col(columns[0]), columns[1]
    places = rows.select((text.str.len_bytes() - 1 - text.str.find(".", literal=True)).max()).item() or 0
    units, half = text.cast(pl.Decimal(38, places)).to_physical(), pl.lit(_HALF, pl.Int128)
    parts = rows.select(currency, status=status, units=units).with_columns(high=pl.col("units") // half)
    low = pl.col("units") - pl.col("high") * half
    sums = parts.group_by(currency, "status").agg(pl.len(), pl.col("high").sum(), low.sum(), lacking=low.null_count())
    for code, of, count, high_sum, low_sum, lacking in sums.rows():
        yield Sum(code, of, count, f"{Decimal(high_sum * _HALF + low_sum).scaleb(-places, _EXACT):f}", lacking)


def _merged(sums: Iterable[Sequence[Any]], zero: Decimal) -> list[Sum]:
    groups = defaultdict(list)
    for each in sums:
        groups[each[0], each[1]].append(each)
    order = [_CAME_IN, *RowStatus]
    merged = (
        Sum(*group, sum(s[2] for s in own), _add((s[3] for s in own), zero), sum(s[4] for s in own))
        for group, own in groups.items()
    )
    return sorted(merged, key=lambda each: (not each.currency, each.currency or "", order.index(each.status)))


def recount(tx: Transaction, rules: Rules, file: StagedFile, statuses: Mapping[int, RowStatus] | None = None) -> str:
    """Gives the file's sums as JSON. `statuses` overrides the stored status of some lines, for a preview."""
    sums: list[Sum] = []
    for batch in tx.batches.of_file(file.id):
        rows = amounts_in(tx, rules, file, batch).drop_nulls("status")
        if statuses:
            status_names = {line: status.value for line, status in statuses.items()}
            rows = rows.with_columns(status=pl.col(LINE).replace_strict(status_names, default=pl.col("status")))
        own = list(_sums_of(rows, STANDS, pl.col("status")))
        is_as_it_came = all(rows[now].equals(rows[came]) for now, came in zip(STANDS, CAME, strict=True))
        came = (each._replace(status=_CAME_IN) for each in own)
        sums += [*own, *(came if is_as_it_came else _sums_of(rows, CAME, pl.lit(_CAME_IN)))]
    return to_json(_merged(sums, Decimal(0)))


def _totals(feed: Feed, sums: Iterable[Sequence[Any]]) -> list[Total]:
    merged = _merged(sums, _zero(feed))
    return [Total(feed.name, each.currency, RowStatus(each.status), *each[2:]) for each in merged if each.status]


def of_file(
    tx: Transaction, rules: Rules, file: StagedFile, statuses: Mapping[int, RowStatus] | None = None
) -> list[Total]:
    return _totals(rules.feed, from_json(recount(tx, rules, file, statuses)))


def to_deliver(tx: Transaction, rules: Rules, file: StagedFile) -> str:
    """Gives the amounts of a file's READY rows in brackets, for the end of a sentence."""
    ready = [total for total in of_file(tx, rules, file) if total.status == RowStatus.READY]
    sums = ", ".join(f"{format_amount(total.amount)} {total.currency or ''}".strip() for total in ready)
    return f" ({sums})" if sums else ""


def with_rows(totals: list[Total], feed: Feed, rows: pl.DataFrame) -> list[Total]:
    """Adds a feed's rows, which have `status` and STANDS, to the totals so far."""
    own = [Sum(t.currency, t.status, t.rows, t.amount, t.without_amount) for t in totals if t.feed == feed.name]
    return [t for t in totals if t.feed != feed.name] + _totals(
        feed, chain(own, _sums_of(rows, STANDS, pl.col("status")))
    )


def sums_by_day(session: Session, rules: Rules, arrived: Span, file: int | None = None) -> dict[date, list[Any]]:
    """Brings the sums of these files up to date, and gives them by their day of arrival."""
    feed, days = rules.feed, defaultdict[date, list[Any]](list)
    with session.read() as tx:
        found = tx.sums.of_files(feed.name, fields_of(feed), arrived, file)
    for id, at, content in found:
        if content is None:
            with session.read() as tx:
                content = recount(tx, rules, staged := tx.files.get(id))
            with session.write(feed.name) as tx:
                tx.sums.keep(staged, fields_of(feed), content)
        days[at.date()] += from_json(content)
    return days


def balances(session: Session, rules: Rules, arrived: Span, file: int | None = None) -> list[Balance]:
    name, zero = rules.feed.name, _zero(rules.feed)
    days = {day: _merged(sums, zero) for day, sums in sorted(sums_by_day(session, rules, arrived, file).items())}
    by_currency = defaultdict[str | None, dict[date, dict[RowStatus, str]]](lambda: defaultdict(dict))
    for day, sums in days.items():
        for each in (each for each in sums if each.status):
            by_currency[each.currency][day][RowStatus(each.status)] = each.amount
    found = []
    for currency, group in groupby(_merged(chain(*days.values()), zero), attrgetter("currency")):
        own = list(group)
        came_in = _add((each.amount for each in own if not each.status), zero)
        totals = [Total(name, currency, RowStatus(each.status), *each[2:]) for each in own if each.status]
        corrections = _add((total.amount for total in totals), _EXACT.subtract(zero, Decimal(came_in)))
        if Decimal(came_in) and not totals:  # all rows were corrected to other currencies, but `came_in` needs a line
            totals = [Total(name, currency, RowStatus.COMPLETED, rows=0, amount=f"{zero:f}", without_amount=0)]
        if totals:
            totals[:1] = [replace(total, came_in=came_in, corrections=corrections) for total in totals[:1]]
            unread = sum(each.without_amount for each in own if not each.status)
            found.append(Balance(name, currency, came_in, corrections, totals, dict(by_currency[currency]), unread))
    return found


def faults(tx: Transaction, rules: Rules, file: StagedFile) -> Iterator[str]:
    """Compares the sums that are kept with a recount."""
    for *_, kept in tx.sums.of_files(file.feed, fields_of(rules.feed), (None, None), file.id):
        if kept is not None and kept != (counted := recount(tx, rules, file)):
            yield f"its totals say {_in_words(kept)}, but a recount gives {_in_words(counted)}"


def _in_words(content: str) -> str:
    sums = (Sum(*each) for each in from_json(content))
    return ", ".join(" ".join(filter(None, [s.amount, s.currency, s.status or "came in"])) for s in sums) or "nothing"
