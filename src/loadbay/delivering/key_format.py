"""Gives each decimal key one form in every write and delete, whatever digits its file had."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import polars as pl

from loadbay.core.records import KEY, from_json
from loadbay.core.send import Send, Shipment
from loadbay.duplicates import order
from loadbay.duplicates.key_digits import record_key_digits, split_digits
from loadbay.job import Job
from loadbay.rules.keys import format_key_decimal, get_key_scales, joined_keys
from loadbay.settings.fields import MAX_PLACES
from loadbay.stage.key_digits import DIGITS, UNKNOWN_DIGITS
from loadbay.targets import Target

_INDEX = "row index"


def _list_equal_decimals(digits: str) -> list[str]:
    """Return every form of the decimal `digits` with up to MAX_PLACES places, the shortest first."""
    whole, _, fraction = digits.partition(".")
    fraction = fraction.rstrip("0")
    place_counts = range(len(fraction), MAX_PLACES + 1)
    return [f"{whole}.{fraction.ljust(places, '0')}".removesuffix(".") for places in place_counts]


class KeyFormatter:
    """Formats the keys of one feed's sends. Call `prepare` before the first send of a delivery."""

    def __init__(self, job: Job, target: Target) -> None:
        self._job = job
        self._target = target
        # A feed that only inserts never has to find a key again, so an amount in its key keeps the file's digits.
        self._scales = get_key_scales(job.feed) if order.may_overwrite(job.feed) else {}
        self._has_recorded_digits = False

    def prepare(self) -> None:
        feed = self._job.feed
        record_key_digits(self._job.session, feed)
        if not self._scales or self._target.reads_key_digits:
            return
        with self._job.session.read() as tx:
            self._scales = from_json(tx.feeds.get(feed.name).key_scales or "{}")
            self._has_recorded_digits = tx.key_digits.has_any(feed.name)

    def format_shipment(self, shipment: Shipment) -> Shipment:
        if not self._scales:
            return shipment
        # The rows of a whole file are read while they are written. Others are formatted once, and before the write.
        if shipment.is_whole:
            return replace(shipment, parts=lambda: map(self._format_send, shipment.parts()))
        sends = [self._format_send(send) for send in shipment.parts()]
        return replace(shipment, parts=lambda: sends)

    def _format_send(self, send: Send) -> Send:
        scales = {name: scale for name, scale in self._scales.items() if name in send.schema}
        canonical = send.entities.with_columns(format_key_decimal(pl.col(name), scales[name]) for name in scales)
        if self._has_recorded_digits and set(self._job.feed.key) <= set(send.schema):
            return self._apply_recorded_digits(send, canonical)
        return replace(send, entities=canonical)

    def _apply_recorded_digits(self, send: Send, canonical: pl.DataFrame) -> Send:
        """Give each key the digits that were delivered last, and each delete all digits that its key may have.

        Where the digits were purged, a write keeps those of its file, which are the likeliest.
        """
        feed = self._job.feed
        keys = joined_keys(send.entities.to_dict(), feed, feed.key).alias(KEY)
        with self._job.session.read() as tx:
            recorded = tx.key_digits.get(feed.name, keys)
        matches = keys.to_frame().with_row_index(_INDEX).join(recorded, on=KEY).sort("rank")
        latest = matches.unique(_INDEX, keep="last")
        staged = send.entities.select(list(self._scales))[latest[_INDEX]]
        delivered = latest.select(split_digits(self._scales))
        is_known = latest[DIGITS] != UNKNOWN_DIGITS
        entities = canonical.with_columns(
            canonical[name].clone().scatter(latest[_INDEX], delivered[name].zip_with(is_known, staged[name]))
            for name in self._scales
            if len(latest)
        )
        delete_matches = matches.filter(send.deletes.gather(matches[_INDEX]))
        aliases = dict[int, list[dict[str, str]]]()
        for index, digits in delete_matches.select(_INDEX, DIGITS).iter_rows():
            sent_digits = entities.select(list(self._scales)).row(index, named=True)
            others = [alias for alias in self._iterate_aliases(digits, sent_digits) if alias != sent_digits]
            aliases.setdefault(send.lines[index], []).extend(others)
        return replace(send, entities=entities, key_aliases=aliases)

    def _iterate_aliases(self, recorded_digits: str, sent_digits: dict[str, str]) -> Iterator[dict[str, str]]:
        if recorded_digits == UNKNOWN_DIGITS:
            candidates = [_list_equal_decimals(digits) for digits in sent_digits.values()]
        else:
            candidates = [[digits] for digits in recorded_digits.split("|")]
        for combination in product(*candidates):
            yield dict(zip(self._scales, combination, strict=True))
