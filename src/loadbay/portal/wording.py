"""Rewords messages for a clerk. What only an engineer can use is set apart, so that a page can fold it away."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from loadbay.core.documents import OF_HEAD, REMOVED, record_of
from loadbay.core.records import RAW_EDIT
from loadbay.results import Change, RowStatus, Suggestion
from loadbay.rules.values import expected
from loadbay.settings import Feed, Field
from loadbay.settings.dates import EXCEL, UNIX
from loadbay.settings.spelling import spell_time

_EXAMPLE = datetime(2026, 12, 31, 14, 30, 5)
_CLASSES = {r"\d": "digit", "[0-9]": "digit", "[A-Z]": "capital letter", "[a-z]": "small letter", "[A-Za-z]": "letter"}
_CLASSES |= {"[a-zA-Z]": "letter", "[A-Z0-9]": "capital letter or digit", "[0-9A-Z]": "capital letter or digit"}
_PART = re.compile(rf"({'|'.join(map(re.escape, _CLASSES))})(\+|\{{\d+(?:,\d+)?\}})?|((?:[\w /-]|\\[.-])+)(?![{{?*+])")
_CLAUSES = re.compile(r"(?<=[.;?]) +|\n")
_CODE_OR_QUOTED = re.compile(r'(`[^`]*`)|"[^"]*"')
_KEPT = "\ue000"  # stands for a sender's backtick while a message is reworded
_ASIDE = re.compile(r" ?\([^()]*`[^()]*\)|, (?:or|and|then) [^,]*`.*")
_FATES = {
    "READY": "READY",
    "ERROR": "in ERROR, and still open",
    "REJECTED": "REJECTED, for a person to decide on",
    "SUPERSEDED": "closed, since another row stands in that place",
    "DISMISSED": "DISMISSED, and not delivered",
    "awaiting": "waiting for approval",
    "joined": "placed in the right document",
}


class Said(NamedTuple):
    plain: str
    remedy: str  # with backticks around what is to be typed


def pattern_in_words(pattern: str) -> str:
    """Describes a pattern that is a plain sequence, such as A-[0-9]{4}. Of any other it says only that it is one."""
    words, at, pattern = [], 0, pattern.removeprefix("^").removesuffix("$")
    while found := _PART.match(pattern, at):
        kind, count, text = found.groups()
        if kind:
            number = {None: "1", "+": "some"}.get(count) or count.strip("{}").replace(",", " to ")
            words.append(
                f"{number} " + (_CLASSES[kind] if number == "1" else _CLASSES[kind].replace(" or", "s or") + "s")
            )
        else:
            words.append("“" + text.replace("\\", "") + "”")
        at = found.end()
    return ", then ".join(words) if words and at == len(pattern) else "another form"


def date_example(pattern: str) -> str:
    return spell_time(_EXAMPLE, Field(type="date", format=[pattern]))


def _jargon(feed: Feed) -> Iterator[tuple[str, str, str]]:
    """Yields each phrase of the feed's standard messages that needs an engineer, its plain words, and its remedy."""
    for name, field in feed.flat.fields.items():
        if field.pattern:
            remedy = f"`{name}` must match `{field.pattern}`."
            yield f"the pattern {field.pattern}", pattern_in_words(field.pattern), remedy
        if field.type in ("date", "datetime"):
            example = " or ".join(map(date_example, field.format or ["yyyy-MM-dd"]))
            yield expected(field), f"a date written like {example} (for 31 December 2026)", ""
    for check in feed.checks:
        yield f"failed, expected {check.expect}", "failed", f"The check expects `{check.expect}`."


def for_clerk(message: str, feed: Feed | None = None) -> Said:
    remedies, spellings = [], chain(*feed.flat.spellings.values()) if feed else ()
    # Backticks in a quoted value or in a column's name are the sender's, and mark nothing for an engineer.
    message = _CODE_OR_QUOTED.sub(lambda found: found[1] or found[0].replace("`", _KEPT), message)
    for name in (name for name in spellings if "`" in name):
        message = re.sub(re.escape(name), lambda found: found[0].replace("`", _KEPT), message, flags=re.IGNORECASE)
    for phrase, words, remedy in sorted(_jargon(feed), key=lambda each: -len(each[0])) if feed else ():
        if phrase in message:
            message = message.replace(phrase, words)
            remedies.append(remedy)
    clauses = [_ASIDE.sub("", clause) for clause in _CLAUSES.split(message)]
    if "`" in message and (plain := " ".join(clause for clause in clauses if "`" not in clause)):
        message, remedies = plain, [message, *remedies]
    return Said(message.replace("`", "").replace(_KEPT, "`"), " ".join(filter(None, remedies)).replace(_KEPT, "ˋ"))


def cell_in_words(name: str) -> str:
    if place := record_of(name):
        number, column = place
        return f"Line {number} removed" if column == REMOVED else f"{column.removeprefix(OF_HEAD)} of line {number}"
    return "Raw text" if name == RAW_EDIT else name


def fates_in_words(change: Change, *, preview: bool) -> Iterator[str]:
    """Yields one sentence for each thing that has become of a change's rows, or would."""
    counts: dict[str, int] = {status.value: count for status, count in change.rows.items()}
    joined = sum(row.status == RowStatus.SUPERSEDED and not (row.key or row.skipped) for row in change.details)
    for fate, status, count in (("awaiting", "ERROR", change.awaiting), ("joined", "SUPERSEDED", joined)):
        if count := min(count, counts.get(status, 0)):
            counts |= {status: counts[status] - count, fate: count}
    for fate, count in ((fate, count) for fate, count in counts.items() if count):
        verb = "would be" if preview else "is" if count == 1 else "are"
        yield f"{count:,} {'row' if count == 1 else 'rows'} {verb} {_FATES.get(fate, fate)}."


def suggestion_in_words(suggestion: Suggestion) -> str:
    column, value = suggestion.column, suggestion.value
    if suggestion.how == "date":
        return f"Read {column} as {format_in_words(value)}"
    return {
        "pad": f"Pad {column} with zeros to {value} characters",
        "mark": f"Read {column} with a decimal {'comma' if value == ',' else 'point'}",
        "case": f"Write {column} in {value} case",
        "copy": f"Copy {value} into {column}",
    }[suggestion.how]


def format_in_words(pattern: str) -> str:
    if pattern == EXCEL:
        return "a spreadsheet's number of a day (46387)"
    if pattern in UNIX:
        return f"{'seconds' if pattern == 'unix' else 'milliseconds'} since 1970"
    order = [{"d": "day", "M": "month", "y": "year"}[letter] for letter in dict.fromkeys(re.findall("[dMy]", pattern))]
    return f"{', '.join(order)} ({date_example(pattern)})"
