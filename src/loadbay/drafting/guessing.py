"""The likely type of a column. Where the values allow two readings, it stays text, and a person chooses."""

import re
from importlib.util import find_spec
from typing import Any

import polars as pl

from loadbay.drafting.draft import toml
from loadbay.rules import values
from loadbay.settings import Field

Settings = dict[str, Any]
_ID = r"id|key|no|nr|num|number|nummer|code|sku|ref|reference|uuid"
_CODE = rf"{_ID}|zip|plz|postal|postcode|phone|tel|fax|mobile|account|iban|ean|isbn|vat|version"
_TIMES = ["", " H:mm", " H:mm:ss", " h:mm a", " h:mm:ss a"]
_DATES = [
    *(f"{a}{mark}{b}{mark}{year}" for year in ("yyyy", "yy") for mark in "/-" for a, b in ("dM", "Md")),
    *("yy/MM/dd", "yy-MM-dd", "d.M.yyyy", "d.M.yy", "yyyy/M/d", "yyyy.M.d"),
    *("d-MMM-yyyy", "d-MMM-yy", "d MMM yyyy", "d MMMM yyyy", "MMM d, yyyy", "MMMM d, yyyy"),
    *("d. MMMM yyyy", "yyyy-MM-dd"),
]
_CURRENCIES = "$£€¥"
_SIGNS = {"DR": "CR", "DB": "CR", "D": "C", "S": "H"}
_LANGUAGES = ["de", "fr", "es", "it", "nl", "pt", "sv", "da", "nb", "pl"]
# Names such as CST, IST and BST mean several zones, and are left to a person.
_ZONES = {"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "EST": -5, "EDT": -4, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2}
_ZONES |= {"MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11}


def names_an_id(name: str) -> bool:
    return re.search(rf"(?:^|_)(?:{_ID})$|(?<![aeiou])id$", name) is not None


def _reading(texts: pl.Series, settings: Settings) -> pl.Series | None:
    """Reads the texts with these settings, or gives None if any of them cannot be read."""
    field = Field.model_validate(settings)
    for some in (texts[:20], texts):
        read = values.read(values.clean(some, field, []), field)["value"]
        if read.has_nulls():
            return None
    return read


def _dates(texts: pl.Series) -> list[Settings]:
    zones = set(texts.str.extract(r"[0-9M] ([A-Z]{3,4})$").drop_nulls())
    offsets = {name: f"{_ZONES[name]:+03}:00" for name in sorted(zones & set(_ZONES))}
    table = {"zones": offsets} if offsets else {}
    times = [time for time in _TIMES if bool(time) == (":" in texts[0])]
    dates = [
        {"type": "datetime" if time else "date", "format": day + time + (" z" if zones else "")} | table
        for day in _DATES
        for time in times
    ]
    fitting = [settings for settings in dates if _reading(texts, settings) is not None]
    named = [settings for settings in dates if "MMMM" in settings["format"] or "-MMM-" in settings["format"]]
    for language in _LANGUAGES if texts.str.contains(r"^\d+\W+\p{L}{3}").all() and find_spec("babel") else ():
        fitting = fitting or [
            own for settings in named if _reading(texts, own := settings | {"locale": language}) is not None
        ]
    return fitting


def _signed(name: str, texts: pl.Series) -> list[Settings]:
    """Drafts amounts such as 5.00 DR."""
    marks = set(texts.str.extract(r"[0-9] ?([A-Z]{1,2})$").drop_nulls())
    for negative, positive in _SIGNS.items():
        if marks and marks <= {negative, positive}:
            numbers = _candidates(name, texts.str.replace(r" ?[A-Z]{1,2}$", ""))
            return [
                each | {"negative": [negative], "positive": [positive]} for each in numbers if each["type"] == "decimal"
            ]
    return []


def _candidates(name: str, texts: pl.Series) -> list[Settings]:
    def all_match(pattern: str) -> bool:
        return bool(texts.str.contains(f"^(?:{pattern})$").all())

    if all_match("(?i)true|false|yes|no") or (all_match("(?i)y|n") and len(texts) > 1):
        return [{"type": "boolean"}]
    if all_match(r"\d{4}-\d\d-\d\d(?:[T ].*[\dZ])?"):
        return [{"type": "datetime" if texts.str.contains("[T ]").any() else "date"}]
    if re.search(rf"(?:^|_)(?:{_CODE})(?:_|$)", name) or names_an_id(name):
        return []
    if all_match(r"(?:19|20)\d\d[01]\d[0-3]\d"):
        return [{"type": "date", "format": "yyyyMMdd"}]
    if all_match(r"\w+\.?[ ./-]\w+[,.]?[ ./-]\d{2,4}(?: .*)?|\d{4}[./-]\d+[./-]\d+(?: .*)?") and (
        fitting := _dates(texts)
    ):
        return fitting
    if all_match(r"-?\d{1,15}"):
        return [{"type": "integer"}]
    if texts.str.contains("[.,]").any() and all_match(rf"[\d\s.,'()+{_CURRENCIES}-]+"):
        signs = [sign for sign in _CURRENCIES if texts.str.contains(sign, literal=True).any()]
        # Without their signs, two currencies could not be told apart.
        return [
            {"type": "decimal", "decimal": mark} | ({"strip": signs} if signs else {}) for mark in ".," if not signs[1:]
        ]
    return _signed(name, texts)


def guess(name: str, texts: pl.Series) -> tuple[Settings, list[str]]:
    """Guesses a field's settings from its column's distinct, non-empty values, and gives comments for the draft."""
    if not len(texts):
        return {}, ["Text, because the sample has no value."]
    if texts.str.contains(r"^-?0\d[\d,]*$|^-?0\d+\.\d*$").any():
        return {}, ["Text, because values have leading zeros."]
    ways: list[tuple[Settings, pl.Series]] = []
    for settings in _candidates(name, texts):
        read = _reading(texts, settings)
        if read is not None and not any(
            read.equals(other) and "MMM" in settings.get("format", "") for _, other in ways
        ):
            ways.append((settings, read))
    if len(ways) > 1:
        choices = [", ".join(f"{key} = {toml(value)}" for key, value in settings.items()) for settings, _ in ways]
        return {}, [
            f"CHOOSE, each setting on a line of its own. {toml(texts[0])} is ambiguous, so it stays text:",
            *(f"  {c}" for c in choices),
        ]
    if ways and ways[0][0]["type"] == "decimal":
        places = ways[0][1].str.extract(r"\.(\d+)").str.len_chars().max()
        return ways[0][0], [f"scale = {places!s}  # the most decimal places in the sample"] if places else []
    if ways and re.search("(?<!y)yy(?!y)", ways[0][0].get("format", "")):
        return ways[0][0], ["CHOOSE the hundred years that yy means. For dates of birth, set: first_year = 1930"]
    if not ways and texts.str.contains(r"\d:\d\d.* [A-Z]{3,4}$").all():
        return {}, ["Text, because a zone is not known. For a `datetime`, use the pattern letter z, and `zones`."]
    return (ways[0][0] if ways else {}), []
