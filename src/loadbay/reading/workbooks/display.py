"""What a workbook shows for a number or a time, by the cell's display format. No digit is ever left out."""

import operator
import re
from datetime import datetime, time, timedelta
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache

from openpyxl.styles.numbers import BUILTIN_FORMATS

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm|a/p|e[+-]|([ymdhs])\1*|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?[0-9]+(?:\.[0-9]+)?)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_DIGITS = ("0", "#", "?")
# Each computer shows these in its own way: the system's short and long date, and names in another language than
# English.
_LOCAL = re.compile(
    r"mm-dd-yy$|m/d/yy h:mm$|.*\[\$-(?:F[48]00|x-sys)|\[\$-(?![0-9A-F]*09\]|en)[^\]]+\].*(?:mmm|ddd)", re.IGNORECASE
)
# The formats that a workbook names only by their id. Those of East Asia and Thailand differ between computers too.
BUILT_IN = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "mm-dd-yy") | BUILTIN_FORMATS
_MOST_PLACES_MEANT = 6


@lru_cache(1000)
def _sections(shown_as: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.finditer(shown_as):
        sections.append([]) if token[0] == ";" else sections[-1].append(token[0])
    return sections


@lru_cache(1000)
def _literal(token: str) -> str:
    if token.startswith("["):  # a colour, a condition, or a currency such as [$€-407]
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    return token.strip('"') if token[0] == '"' else token[1:] if token[0] == "\\" else "" if token[0] in "_*" else token


def digits_of(value: float, places: int | None = None) -> Decimal:
    """Gives a number with the 15 digits that a spreadsheet keeps. The rest is the noise of binary fractions.

    A subtraction moves that noise forward: 250.1 - 250 is 0.0999999999999943. So a number of many digits that is within
    a tiny distance of a number with so many `places` is rounded to that number.
    """
    if isinstance(value, int) or (value.is_integer() and abs(value) < 2**53):
        return Decimal(value) + 0
    if len(text := repr(value)) > 13 and len(text.partition("e")[0].strip("-0.")) > 12:
        near = round(value, _MOST_PLACES_MEANT if places is None else places)
        hair = 10 ** -max(7, 5 + (_MOST_PLACES_MEANT if places is None else places))
        value = near if abs(value - near) < hair and (near or places is not None) else value
    return Decimal(f"{value:.15g}") + 0


@lru_cache(1000)
def is_span(shown_as: str) -> bool:
    return any(re.fullmatch(r"(?i)\[(?:h+|m+|s+)\]", token) for token in _sections(shown_as)[0])


@lru_cache(1000)
def is_time(shown_as: str) -> bool:
    """Tells whether a format shows a date or a time. One with places for digits, such as 0.00 USD, shows a number."""
    codes = "".join(token[0] if token[0] not in '"[\\_*' else "" for token in _sections(shown_as)[0]).lower()
    return is_span(shown_as) or bool(
        re.search("[ymdhs]", codes) and not re.search("[0#?]", re.sub(r"s[.,]0+", "", codes))
    )


def is_percentage(shown_as: str) -> bool:
    return "%" in _sections(shown_as)[0]


def _section_for(number: Decimal, shown_as: str) -> tuple[list[str], bool]:
    """Gives the part of the format that applies, and whether it shows a negative number's sign itself."""
    sections = _sections(shown_as)
    conditions = [next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections]
    if any(conditions):
        fits = (not found or _COMPARISONS[found[1]](number, Decimal(found[2])) for found in conditions)
        section = next((section for section, does in zip(sections, fits, strict=True) if does), [])
    else:
        section = sections[1 if number < 0 and sections[1:] else 2 if number == 0 and sections[2:] else 0]
    own = "".join(_literal(token) for token in section if token not in sections[0])
    return section, bool(re.search(r"[-(−]|[^\W\d]", own))


def shown_number(value: float, shown_as: str) -> str:
    number = digits_of(value)
    tokens, has_sign = _section_for(number, shown_as)
    tokens = ["0" if token.lower() in ("general", "@") else token for token in tokens]
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    is_dash = not number and not {"0", "#"} & set(tokens)  # as accountants show a zero
    if (
        not places
        or is_dash
        or any(token.lower() in ("e+", "e-") for token in tokens)
        or "," in tokens[places[-1] :][:2]
    ):
        return f"{number:f}"  # it would be hidden, or cut to a power of ten or to thousands
    if "/" in tokens[places[0] : places[-1] + 2] and "?" in tokens:
        whole, rest = divmod(Fraction(abs(number)), 1)
        is_exact = rest and rest.denominator < 10 ** (tokens.count("?") // 2 or 1)
        return ("-" if number < 0 else "") + f"{whole or ''} {rest}".strip() if is_exact else f"{number:f}"
    integer, _, fraction = f"{(abs(number) * 100 ** tokens.count('%')).normalize(Context(prec=400)):f}".partition(".")
    point = tokens.index(".") if "." in tokens else places[-1] + 1
    before, after = tokens[:point], tokens[point + 1 :] if "." in tokens else tokens[point:]
    fraction = fraction.ljust(after.count("0"), "0")
    unit = "".join(_literal(token) for token in after if token not in _DIGITS)
    text = _whole(before, integer) + (f".{fraction}" if fraction else "") + unit
    return ("-" if number < 0 and not has_sign else "") + text.strip()


def _whole(tokens: list[str], digits: str) -> str:
    """Puts a whole number's digits into a format's places, from the right. The first place takes all that remain."""
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        return "".join(map(_literal, tokens)) + digits
    digits, texts = digits.zfill(tokens.count("0")), list(map(_literal, tokens))
    if "," in tokens[places[0] : places[-1]]:
        return "".join([*texts[: places[0]], re.sub(r"\B(?=(?:...)+$)", ",", digits), *texts[places[-1] + 1 :]])
    for at in reversed(places):
        texts[at], digits = (digits, "") if at == places[0] else (digits[-1:], digits[:-1])
    return "".join(texts)


def shown_time(value: datetime | time | timedelta, shown_as: str) -> str | None:
    """Gives a time as its format shows it, or None if that would hide a part or differ between computers."""
    span = value if isinstance(value, timedelta) else timedelta()
    moment = datetime.combine(datetime.min, value) if isinstance(value, time) else datetime.min + abs(span)
    moment = value if isinstance(value, datetime) else moment
    tokens = _sections(shown_as)[0]
    codes = [token.lower() for token in tokens]
    hour = (moment.hour % 12 or 12) if {"am/pm", "a/p"} & set(codes) else moment.hour
    numbers = {"y": moment.year % 100, "M": moment.month, "d": moment.day}
    numbers |= {"h": hour, "m": moment.minute, "s": moment.second}
    names = {"yyyy": "%Y", "yyy": "%Y", "MMMM": "%B", "MMM": "%b", "dddd": "%A", "ddd": "%a"}
    names |= {"am/pm": "%p", "a/p": "%p"}
    parts = [at for at, code in enumerate(codes) if re.fullmatch(r"[ymdhs]+|\[(?:h+|m+|s+)\]", code)]
    for index, at in enumerate(parts):  # m is a minute after an hour or before a second
        beside = "h" in "".join(codes[p] for p in parts[:index][-1:]) or any(
            "s" in codes[p] for p in parts[index + 1 :][:1]
        )
        codes[at] = codes[at].upper() if codes[at][0] == "m" and (codes[at][2:] or not beside) else codes[at]
    shown = {codes[at].strip("[")[0] for at in parts if not codes[at].startswith("ddd")}
    needed = {code for code in "hms" if getattr(moment, {"h": "hour", "m": "minute", "s": "second"}[code])}
    if isinstance(value, datetime):
        needed |= {"y", "M"} if moment.day == 1 else {"y", "M", "d"}
    # An elapsed part, such as [h], takes in all larger ones.
    units = {"h": timedelta(hours=1), "m": timedelta(minutes=1), "s": timedelta(seconds=1)}
    elapsed = next((codes[at][1] for at in parts if codes[at][0] == "["), "")
    needed -= set("hms"[: "hms".find(elapsed)])
    hides_days = span < timedelta() or (span.days and not elapsed)
    if _LOCAL.match(shown_as) or needed - shown or moment.microsecond or hides_days:
        return None

    def text(token: str, code: str) -> str:
        if elapsed and re.fullmatch(rf"\[{elapsed}+\]", code):
            return str((moment - datetime.min) // units[elapsed]).zfill(len(code) - 2)
        if code in names:
            return moment.strftime(names[code])
        return str(numbers[code[0]]).zfill(min(len(code), 2)) if re.fullmatch(r"[yMdhms]+", code) else _literal(token)

    return "".join(map(text, tokens, codes)).strip()
