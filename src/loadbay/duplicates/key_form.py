"""Notices the edits of a feed that would let a key through twice: of its key, of its policy, and of its name."""

import hashlib
import json
import posixpath
import re
from collections.abc import Mapping

import polars as pl

from loadbay.core.records import KEY, ORIGINAL, to_json
from loadbay.duplicates.holders import hand_over, holders_of
from loadbay.duplicates.key_digest import key_reading
from loadbay.errors import SetupError
from loadbay.job import origin_of
from loadbay.rules import Rules
from loadbay.rules.occurrences import Counting
from loadbay.settings import Feed, feed_names
from loadbay.stage import StagedFile, Transaction


def convert_first_read_keys(
    tx: Transaction, rules: Rules, file: StagedFile, batch: pl.DataFrame, respelled: Mapping[str, Mapping[str, str]]
) -> None:
    """Gives rows that the first release read from a workbook their keys in today's form too.

    No migration can do this, since today's form depends on a cell's display format, which only a new file shows.
    """
    respellings = {ORIGINAL + column: dict(texts) for column, texts in list(respelled.items())}
    earlier = (pl.col(name).replace(texts) for name, texts in respellings.items() if name in batch.columns)
    old = rules.keys_in(batch.with_columns(earlier), origin_of(file, Counting()))
    forms = {then: now for then, now in zip(old, batch[KEY], strict=True) if then and now and then != now}
    holding = holders_of(tx, file.feed, [*forms, *forms.values()])
    files = tx.files.by_id(holder.id.file_id for holder in holding.values())
    first = {id for id, own in files.items() if own.layout.kind is None and own.name.lower().endswith(".xlsx")}
    if file.layout.record_name:  # Parquet and `format.call`, whose whole floats once kept their ".0"
        first = {id for id, earlier_file in files.items() if earlier_file.layout.record_name}
    of_first = {key: holder for key, holder in holding.items() if holder.id.file_id in first}
    taken = {now: of_first[then] for then, now in forms.items() if now not in holding and then in of_first}
    hand_over(tx, file.feed, taken)
    for id in {holder.id.file_id for holder in taken.values()}:
        tx.steps.note_key_reading(id, key_reading(json.loads(rules.feed.rules_json())))


def ends_of(feed: Feed) -> str:
    """Gives a digest of a feed's source and one of its target, with a space between. No secret goes into them."""

    def digest(url: str | None, *names: str | None) -> str:
        place = posixpath.normpath(re.sub(r"//.*@|\?.*", "/", url or ""))
        return hashlib.sha256(to_json([place, *(name and name.lower() for name in names)]).encode()).hexdigest()[:12]

    to = feed.target and digest(feed.target.url, feed.target.procedure or feed.target.table, feed.target.call)
    return f"{digest(feed.source.url)} {to or ''}"


def earlier_name(tx: Transaction, feed: Feed) -> str | None:
    """For a feed without rows, finds a staged one with the same source, target or rules whose file has gone."""
    if tx.feeds.get(feed.name).declared_new or tx.files.has_rows(feed.name):
        return None
    for name in sorted(set(tx.feeds.names()) - set(feed_names(feed.project))):
        is_alike = tx.feeds.get(name).rules == feed.rules_version or tx.files.has_used(name, feed.rules_version)
        is_alike |= bool(set((tx.feeds.get(name).ends or "").split()) & set(ends_of(feed).split()))
        if is_alike and tx.files.has_rows(name):
            return name
    return None


def require_own_name(tx: Transaction, feed: Feed) -> None:
    if old := earlier_name(tx, feed):
        raise SetupError(
            f'{feed.file} looks like the feed "{old}" under a new name. As a new feed it would not know what was '
            f"delivered, so nothing is imported. Run `loadbay rename {old} {feed.name}`; or, if it is a new feed, "
            f"`loadbay resume {feed.name}`."
        )


def _form(feed: Feed) -> tuple[str, str | None]:
    fields = {name: feed.fields[name] for name in feed.key}
    key = ", ".join(
        f"{name} ({field.type}{f', {field.case} case' if field.case else ''})" for name, field in fields.items()
    )
    return f"{key} with [lines]" if feed.lines else key, feed.on_duplicate if key else None


def require_key_form(tx: Transaction, feed: Feed) -> None:
    known, (key, policy) = tx.feeds.get(feed.name), _form(feed)
    if known.key_form != key:
        change = f"`key` was {known.key_form or 'unset'} and is now {key or 'unset'}"
    elif known.on_duplicate == "replace" != policy:  # `replace` keeps no index of keys
        change = f'`on_duplicate` was "replace" and is now "{policy}"'
    else:
        return
    if tx.files.has_rows(feed.name):
        raise SetupError(
            f"{feed.file}: {change}, but the stage holds rows of this feed and cannot follow that. "
            "Change it back, or start a feed of another name and `adopt` what was delivered."
        )


def keep_key_form(tx: Transaction, feed: Feed) -> None:
    require_key_form(tx, feed)
    key, policy = _form(feed)
    tx.feeds.note(feed.name, key_form=key, on_duplicate=policy)
