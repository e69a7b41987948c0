"""Finds the settings of a feed that contradict each other."""

import re
from collections.abc import Collection
from datetime import date, datetime
from decimal import Decimal

from loadbay.core.documents import LINES_FIELD
from loadbay.errors import suggest
from loadbay.settings.feed import Feed
from loadbay.settings.fields import OCCURRENCE, fold
from loadbay.settings.files import ROW_COUNT
from loadbay.settings.paths import require_paths
from loadbay.settings.target import WAYS_TO_DELETE

_WRITTEN_AS: dict[str, list[type]] = {"string": [str], "integer": [int], "decimal": [int, Decimal], "boolean": [bool]}
_WRITTEN_AS |= {"date": [date], "datetime": [datetime]}


def require_consistent(feed: Feed) -> None:
    """Raises ValueError, whose message starts with the setting."""
    _of_fields(feed, "")
    _require_fields("format.preamble", given := list(map(fold, feed.given_columns)), given)
    if feed.format.kind == "xml":
        require_paths("format.records", [feed.format.records or ""], of_elements=True)
    every = {**(feed.lines.fields if feed.lines else {}), **feed.fields}
    _require_fields("checks.field", list({c.field for c in feed.checks if c.field}), every)
    numbers = [name for name, field in every.items() if field.is_number]
    _require_fields("format.trailer", list(feed.format.trailer_groups), [ROW_COUNT, *numbers])
    _require_fields("amount", [feed.amount] if feed.amount else [], [n for n, f in feed.fields.items() if f.is_number])
    texts = [name for name, field in feed.fields.items() if field.type == "string"]
    _require_fields("currency", [feed.currency] if feed.currency else [], texts)
    if feed.currency and not feed.amount:
        raise ValueError("`currency` needs `amount`.")
    if feed.source.pgp_signer and not feed.source.pgp_key:
        raise ValueError("source.pgp_signer: only the signatures of encrypted files are checked, so set `pgp_key` too.")
    if feed.source.reply and feed.source.pgp_key and not feed.source.pgp_signer:
        raise ValueError("source.reply: the files are encrypted, so a reply needs the partner's key as `pgp_signer`.")
    if not feed.source.row_ids and (not feed.key or feed.lines or feed.counts_occurrences):
        raise ValueError(
            "source.row_ids: without `Row_Id`, only its key tells which row a record of an error file corrects. "
            "So `false` needs a `key` without `_occurrence`, and no [lines]."
        )
    if not feed.key and feed.on_duplicate != "reject":
        raise ValueError("`on_duplicate` needs `key`.")
    if feed.target:
        _require_fields("target.columns", feed.target.columns or [], feed.delivered)
        if feed.target.kind == "table" and feed.upserts:
            if not feed.key:
                raise ValueError('target.mode: "upsert" needs `key`.')
            _require_fields("key (an upsert must deliver it)", feed.key, feed.delivered)
        if not feed.lines and (feed.target.lines_table or feed.target.lines_table_type or feed.target.lines_link):
            raise ValueError("target: `lines_table`, `lines_table_type` and `lines_link` need [lines].")
    for name, lookup in feed.lookups.items():
        if lookup.query and not lookup.url and not (feed.target and feed.target.kind in ("table", "procedure")):
            raise ValueError(f"lookups.{name}: the target is no database, so `query` needs `url`.")
    if feed.lines:
        _of_lines(feed)
    for check in feed.gate.checks:
        _require_fields(f"gate.checks.{check.name}.per", check.per, feed.fields)
    for similar in feed.gate.similar_rows:
        for setting in ("fields", "across", "balances", "per"):
            _require_fields(f"gate.similar_rows.{similar.name}.{setting}", getattr(similar, setting), feed.fields)
        if similar.balances and not similar.across:
            raise ValueError(f"gate.similar_rows.{similar.name}.balances: set `across` too, such as a statement's id.")
    if feed.deletes or feed.skips_unchanged:
        _of_last_rows(feed)


def _of_last_rows(feed: Feed) -> None:
    """Checks a feed that deletes or leaves out unchanged rows. Both go by the last row of each key."""
    setting = "snapshot" if feed.snapshot else "delete_when" if feed.delete_when else "target.skip_unchanged"
    if feed.on_duplicate != "replace":
        raise ValueError(f'{setting}: it needs a `key`, and `on_duplicate = "replace"`.')
    if not feed.deletes:
        return
    _require_fields("key (a delete must deliver it)", feed.key, feed.delivered)
    if feed.snapshot:
        _require_fields("snapshot.within", feed.snapshot.within, feed.key[:] if feed.key[1:] else [])
        if set(feed.snapshot.within) == set(feed.key):
            raise ValueError("snapshot.within: with all of the key's fields, no key could ever be missing.")
        for name in (name for name in feed.key if feed.fields[name].type == "datetime"):
            if not feed.fields[name].timezone:
                raise ValueError(f"fields.{name}: in a snapshot's key, a datetime needs its `timezone`.")
    if not (target := feed.target):
        return
    if not getattr(target, way := WAYS_TO_DELETE[target.kind]):
        raise ValueError(f"target: with `{setting}`, the feed deletes rows. Say how with `target.{way}`.")
    if target.kind == "table" and not feed.upserts:
        raise ValueError(f'target.mode: with `{setting}`, a table needs "upsert".')
    if bool(target.table_type) != bool(target.delete_table_type):
        raise ValueError("target: `table_type` and `delete_table_type` go together.")
    for name, value in target.on_delete.items() if isinstance(target.on_delete, dict) else ():
        always = [name for name in feed.delivered if name not in feed.key and not feed.fields[name].may_be_absent]
        if name not in always:
            raise ValueError(
                f'target.on_delete: "{name}" must be a field that every row delivers, so that a key which returns gets '
                f'its value back. Add one, such as [fields.{name}] with `value = "true"` and `type = "boolean"`.'
            )
        if type(value) not in _WRITTEN_AS[feed.fields[name].type]:
            raise ValueError(f"target.on_delete: the value for {name} must be of its type, {feed.fields[name].type}.")


def _of_fields(feed: Feed, within: str) -> None:
    if not feed.spellings or not feed.delivered:
        raise ValueError(f"{within}fields: at least one must be read from the file, and one be delivered.")
    for name, field in feed.fields.items():
        if not re.fullmatch(r"[^\W_][\w .#/()%-]*", name) and not name == field.value == OCCURRENCE:
            raise ValueError(f'{within}fields: "{name}" must start with a letter or digit and hold no quotes.')
        is_read = field.value is None and not feed.is_given(name)
        if within and feed.is_given(name):
            raise ValueError(f"lines.fields.{name}: a value of the whole file belongs to the head. Move the field.")
        if field.join is not None and feed.format.kind != "xml":
            raise ValueError(f'{within}fields.{name}: `join` needs `format.kind = "xml"`.')
        if is_read and feed.format.kind == "xml":
            require_paths(f"{within}fields.{name}.from", field.from_ or [name])
        if is_read and (field.at is None) == (feed.format.kind == "fixed"):
            raise ValueError(f'{within}fields.{name}: `at` and `format.kind = "fixed"` go together.')
        if field.lookup and (lookup := field.lookup.partition(".")[0]) not in feed.lookups:
            raise ValueError(
                f"{within}fields.{name}.lookup: there is no [lookups.{lookup}]. {suggest(lookup, feed.lookups)}"
            )
    _require_fields(f"{within}key", feed.key, feed.fields)
    for name in (name for part in feed.key if not within for name in feed.inputs_of(part)):
        if feed.fields[name].auxiliary:
            raise ValueError(f"fields.{name}.auxiliary: the key uses this field. Set `deliver = false` instead.")
        if "." in (feed.fields[name].lookup or ""):
            raise ValueError(f"fields.{name}.lookup: a key may be checked by a look-up, but not translated by one.")
    if feed.format.columns:
        found = feed.columns_of(feed.format.columns + feed.given_columns)
        for name, spellings in feed.spellings.items():
            if name not in found and not feed.fields[name].optional_column:
                raise ValueError(f'{within or "format."}columns: add "{spellings[0]}", which field {name} reads.')


def _of_lines(feed: Feed) -> None:
    assert feed.lines
    lines, own, kind, target = feed.lines, feed.of_lines, feed.format.kind, feed.target
    _of_fields(own, "lines.")
    _require_fields("lines.checks.field", list({c.field for c in own.checks if c.field}), own.fields)
    if not feed.key or feed.counts_occurrences or own.counts_occurrences:
        raise ValueError(f"lines: a document needs a `key`, and cannot use `{OCCURRENCE}`.")
    if taken := {LINES_FIELD, lines.name} & set(feed.fields) or set(feed.key) & set(own.fields):
        raise ValueError(f'lines: the name "{min(taken)}" is needed twice. Rename a field, and keep its `from`.')
    if (lines.from_ and not feed.format.nests) or (lines.head_record and feed.format.nests):
        raise ValueError("lines: `from` is for JSON, XML and Parquet, and record types are for the other kinds.")
    if kind == "xml" and not lines.from_:
        raise ValueError('lines: in XML, set `from` to the path of the lines from their record, such as "Items/Item".')
    if kind == "xml":
        require_paths("lines.from", [lines.from_ or ""], of_elements=True)
    if lines.pattern and (lines.pattern.count("*") != feed.source.pattern.count("*")):
        raise ValueError("lines.pattern: files pair by what `*` matches, so `source.pattern` needs as many of those.")
    if lines.pattern and lines.pattern.lower() == feed.source.pattern.lower():
        raise ValueError("lines.pattern: it must differ from `source.pattern`.")
    if lines.stand_apart and bool(lines.columns) != bool(feed.format.columns):
        raise ValueError("lines: in tables without a header, `lines.columns` and `format.columns` go together.")
    if target and (taken := set(target.lines_link) & set(own.fields)):
        raise ValueError(f'target.lines_link: "{min(taken)}" is also a field of the lines. Rename that field.')
    if lines.head_record and kind == "delimited" and not (feed.format.columns and lines.columns):
        raise ValueError("lines: record types need `format.columns` for the head, and `lines.columns` for the line.")
    of_head = {fold(spelling) for spellings in feed.spellings.values() for spelling in spellings}
    for name, spellings in own.spellings.items() if feed.is_one_table else ():
        if of_head & set(map(fold, spellings)):
            raise ValueError(f"lines.fields.{name}: its column is the head's. Take the head's field with `value`.")
        is_needed = feed.format.columns and not own.fields[name].optional_column
        if is_needed and name not in own.columns_of(feed.format.columns):
            raise ValueError(f'format.columns: add "{spellings[0]}", which the line\'s field {name} reads.')
    if target and (target.kind == "table" or target.table_type):
        setting = "lines_table" if target.kind == "table" else "lines_table_type"
        if not getattr(target, setting):
            raise ValueError(f"target: a feed with [lines] needs `{setting}`.")
        _require_fields("key (the lines need it to be delivered)", feed.key, feed.delivered)


def _require_fields(setting: str, names: list[str], valid: Collection[str]) -> None:
    for name in names:
        if name not in valid:
            raise ValueError(f'{setting}: "{name}" is not a fitting field. {suggest(name, valid)}')
        if names.count(name) > 1:
            raise ValueError(f'{setting}: "{name}" is listed twice.')
