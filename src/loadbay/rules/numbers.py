"""Numbers as people write them, to plain digits such as `-1234.50`. No float is involved."""

import re

import polars as pl

from loadbay.settings.dates import literal
from loadbay.settings.fields import MAX_DIGITS, Field

_TEXT = pl.col("text")
OVERPUNCHED = r"^[0-9]*(?:[.,][0-9]*)?[{}A-Rp-y]$"
_GROUPING = " \u00a0\u202f'’"


def _shape(mark: str) -> str:
    grouping = _GROUPING + ("," if mark == "." else ".")
    grouped = "|".join(rf"[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{3}})+" for separator in grouping)
    return rf"^(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]{{1,3}})?$"


def numbers_of(text: pl.Series, field: Field) -> pl.DataFrame:
    """As `read_numbers`, with the field's marks for the sign and its implied places."""
    if field.overpunch:
        text = text.to_frame("text").select(_without_overpunch()).to_series()
    if field.negative or field.positive:
        text = text.to_frame("text").select(_with_sign(field)).to_series()
    if field.implied_scale:
        text = text.to_frame("text").select(_with_mark(field.implied_scale, list(field.decimal))).to_series()
    return read_numbers(text, list(field.decimal))


def _without_overpunch() -> pl.Expr:
    last = _TEXT.str.tail(1)
    digit = last.replace(dict(zip("{ABCDEFGHI}JKLMNOPQRpqrstuvwxy", "0123456789" * 3, strict=True)))
    sign = pl.when(last.str.contains("[}J-Rp-y]")).then(pl.lit("-")).otherwise(pl.lit(""))
    return pl.when(_TEXT.str.contains(OVERPUNCHED)).then(sign + _TEXT.str.head(-1) + digit).otherwise(_TEXT)


def _with_sign(field: Field) -> pl.Expr:
    """Turns the field's `negative` and `positive` marks into a sign. Two signs, as in -5.00 DR, stay unreadable."""
    ways = []
    for sign, marks in (("-", field.negative), ("", field.positive)):
        if marks:
            mark, number = f"(?i:{'|'.join(map(literal, marks))})", r"([0-9.,](?:.*[0-9.,])?)"
            ways += [sign + _TEXT.str.extract(way) for way in (rf"^{number}\s*{mark}$", rf"^{mark}\s*{number}$")]
    return pl.coalesce(*ways, _TEXT)


def _with_mark(places: int, marks: list[str]) -> pl.Expr:
    """A number with a decimal mark stays. Any other but plain digits is unreadable: 125,000 may be 1250.00."""
    digits = _TEXT.str.strip_chars("+-−() ").str.strip_chars_start("0").str.pad_start(places + 1, "0")
    sign = pl.when(_TEXT.str.contains(r"^[-−(]|-$")).then(pl.lit("-")).otherwise(pl.lit(""))
    marked = pl.concat_str(sign, digits.str.head(-places), pl.lit(marks[0]), digits.str.tail(places))
    is_digits = _TEXT.str.contains(r"^(?:[-+−]? *[0-9]+|[0-9]+ *[-+]|\([0-9]+\))$")
    return pl.when(is_digits).then(marked).when(_TEXT.str.contains_any(marks)).then(_TEXT)


def read_numbers(text: pl.Series, marks: list[str]) -> pl.DataFrame:
    """Gives `value`, null where unreadable, and `ambiguous`. Only unusual spellings take the long way."""
    mark, separator = marks[0], "," if marks[0] == "." else "."
    places = rf"(?:[{mark}][0-9]+)"
    plain = rf"(?:0|[1-9][0-9]{{0,{MAX_DIGITS - 1}}}){places}?"
    # Where the separator may be a decimal mark too, only the places after it show that it is none.
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{3}}){{1,{MAX_DIGITS // 3 - 1}}}{places}"
    usual = text.str.contains(rf"^-?(?:{plain}|{grouped}{'' if separator in marks else '?'})$")
    has_groups = text.str.contains(separator, literal=True).any()
    value = text.str.replace_all(separator, "", literal=True) if has_groups else text.clone()
    value = value if mark == "." else value.str.replace(mark, ".", literal=True)
    ambiguous = pl.repeat(False, len(text), eager=True)
    unusual = (~usual | text.str.starts_with("-0")).arg_true()
    if len(unusual):
        read = _read_unusual(text.gather(unusual), marks)
        value = value.scatter(unusual, read["value"])
        ambiguous = ambiguous.scatter(unusual, read["ambiguous"])
    return pl.DataFrame({"value": value, "ambiguous": ambiguous})


def _read_unusual(text: pl.Series, marks: list[str]) -> pl.DataFrame:
    body, mantissa, digits, point = pl.col("body"), pl.col("mantissa"), pl.col("digits"), pl.col("point")
    unsigned = pl.coalesce(
        _TEXT.str.extract(r"^\((.*)\)$"), _TEXT.str.extract(r"^[-+−](.*)$"), _TEXT.str.strip_suffix("-")
    )

    def with_point(mark: str) -> pl.Expr:
        bare = body.str.replace_all(rf"[^0-9eE+\-{re.escape(mark)}]", "").str.replace(mark, ".", literal=True)
        return pl.when(body.str.contains(_shape(mark))).then(bare)

    second = marks[-1] if marks[-1] != marks[0] else None
    ambiguous = body.str.contains(rf"^[1-9][0-9]{{0,2}}[{second}][0-9]{{3}}$") if second else pl.lit(False)
    exponent = pl.col("number").str.extract(r"[eE](.*)").cast(pl.Int64).fill_null(0)
    whole = digits.str.head(point).str.strip_chars_start("0").str.pad_start(1, "0")
    sign = pl.when(pl.col("negative") & digits.str.contains("[1-9]")).then(pl.lit("-")).otherwise(pl.lit(""))
    value = pl.concat_str(sign, whole, pl.lit("."), digits.str.slice(point)).str.strip_suffix(".")
    return (
        text.to_frame("text")
        .with_columns(body=unsigned.str.strip_chars(), negative=_TEXT.str.contains(r"^[-−(]|-$"))
        .with_columns(number=pl.coalesce(with_point(mark) for mark in marks), ambiguous=ambiguous)
        .with_columns(mantissa=pl.col("number").str.replace(r"[eE].*", ""))
        .with_columns(
            digits=mantissa.str.replace(".", "", literal=True),
            point=mantissa.str.extract(r"^([0-9]*)").str.len_bytes() + exponent,
        )
        .with_columns(digits.str.pad_start(digits.str.len_bytes() + (-point).clip(0), "0"), point=point.clip(0))
        .with_columns(digits.str.pad_end(point, "0"))
        .select(
            pl.when(~pl.col("ambiguous"), whole.str.len_bytes() <= MAX_DIGITS).then(value).alias("value"), "ambiguous"
        )
    )


def without_trailing_zeros(digits: pl.Expr) -> pl.Expr:
    short = digits.str.strip_chars_end("0").str.strip_suffix(".")
    return pl.when(digits.str.contains(".", literal=True)).then(short).otherwise(digits)


def exceeds(digits: pl.Expr, places: int) -> pl.Expr:
    return digits.str.contains(rf"\.[0-9]{{{places}}}0*[1-9]")


def is_at_scale(digits: pl.Expr, places: int) -> pl.Expr:
    """Finds numbers that `at_scale` would leave as they are."""
    return digits.str.contains(rf"^-?[0-9]{{1,{MAX_DIGITS - 1}}}\.[0-9]{{{places}}}$")


def at_scale(digits: pl.Expr, places: int) -> pl.Expr:
    """Rounds half away from zero. Only the first dropped digit matters, so the others go first."""
    last = digits.str.find(".", literal=True) + places + 2
    wide = digits.str.head(last.fill_null(2 * MAX_DIGITS)).cast(pl.Decimal(38, places + 1), strict=False)
    return wide.round(places, mode="half_away_from_zero").cast(pl.Decimal(38, places)).cast(pl.String)
