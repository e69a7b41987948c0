"""A digest of how a feed reads its key, and the confirmation that a change of it needs once rows are purged."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from loadbay.core.records import from_json, to_json
from loadbay.errors import SetupError
from loadbay.settings import Feed, Field
from loadbay.stage import StagedFile, Transaction

# The settings of a field that decide its value, apart from `from`, `value` and `lookup`.
_VALUE_SETTINGS = ["at", "join", "type", "trim", "strip", "case", "map", "format", "decimal", "scale", "round"]
_VALUE_SETTINGS += ["default", "fallback", "implied_scale", "negative", "positive", "overpunch", "locale"]
_VALUE_SETTINGS += ["first_year", "timezone", "zones"]
_DEFAULTS = {setting: Field.model_fields[setting].default for setting in _VALUE_SETTINGS}
_STRING_LITERAL = r"'(?:[^']|'')*'"


def _hash_value(value: object) -> str:
    return hashlib.sha256(to_json(value).encode()).hexdigest()[:12]


def _replace_field_names(expression: str, digests: Mapping[str, str]) -> str:
    """Return `expression` with each field's digest instead of its name. String literals stay unchanged."""
    names = [rf"(?<!\w){re.escape(name)}(?!\w)" for name in sorted(digests, key=len, reverse=True)]
    return re.sub("|".join([_STRING_LITERAL, *names]), lambda match: digests.get(match[0], match[0]), expression)


def key_reading(settings: Mapping[str, Any]) -> str:
    """Return a digest of how the rules in `settings` make keys out of cells. Equal digests mean equal keys.

    It covers the key's fields and the fields that they are computed from, whatever those are named, and no others.
    """
    digests: dict[str, str] = {}
    for name, field in settings["fields"].items():
        reading = {setting: field.get(setting, default) for setting, default in _DEFAULTS.items()}
        if field.get("value") is None:
            reading["from"] = field.get("from") or [name]
        else:
            reading["value"] = _replace_field_names(field["value"], digests)
        if "." in (field.get("lookup") or ""):  # a look-up without a column only validates
            reading["lookup"] = field["lookup"]
        digests[name] = _hash_value(reading)
    nulls = settings.get("format", {}).get("nulls") or []
    return _hash_value([[digests[name] for name in settings.get("key", [])], nulls])


def get_current_reading(feed: Feed) -> str:
    return key_reading(from_json(feed.rules_json()))


def _find_last_file(tx: Transaction, feed: Feed) -> StagedFile | None:
    """Return the feed's last staged file that has rows. A withdrawn adoption does not count."""
    before_id = None
    while files := tx.files.matching([feed.name], before=before_id, last=20):
        for file in reversed(files):
            if file.records and file.is_staged and not (file.adopted and file.withdrawn):
                return file
        before_id = files[0].id
    return None


def get_previous_reading(tx: Transaction, feed: Feed) -> str | None:
    """Return the confirmed key reading. For a stage that has not stored it yet, that is the last file's."""
    confirmed_reading = tx.feeds.get(feed.name).confirmed_key_reading
    if confirmed_reading:
        return confirmed_reading
    last_file = _find_last_file(tx, feed)
    return key_reading(tx.feeds.settings(last_file.rules)) if last_file else None


def needs_confirmation(tx: Transaction, feed: Feed) -> bool:
    """Return whether the key reading has changed, and purged or erased rows hold keys only in the old form.

    An adoption under the new reading is a confirmation.
    """
    if not feed.key or feed.on_duplicate == "replace":  # `replace` rejects no duplicates
        return False
    reading = get_current_reading(feed)
    if get_previous_reading(tx, feed) in (None, reading):
        return False
    last_file = _find_last_file(tx, feed)
    if last_file and last_file.adopted and key_reading(tx.feeds.settings(last_file.rules)) == reading:
        return False
    return tx.keys.has_emptied_holder(feed.name)


def require_confirmed_reading(tx: Transaction, feed: Feed) -> None:
    if needs_confirmation(tx, feed):
        raise SetupError(
            f"{feed.file}: the way the key is read has changed, and purged or erased rows hold their keys only in the "
            "old form, so they could be delivered twice. Nothing is imported or delivered. Change it back; or export "
            f"the target's keys and run `loadbay adopt {feed.name} FILE`; or, if no earlier key reads differently or "
            f"can come again, confirm that with `loadbay resume {feed.name}`."
        )


def confirm_key_reading(tx: Transaction, feed: Feed) -> None:
    tx.feeds.note(feed.name, confirmed_key_reading=get_current_reading(feed), key_reading=None, source_trouble=None)
