"""A key as one text: its parts joined by `|`. Stages hold it, so its form never changes."""

import hashlib
from collections.abc import Mapping

import polars as pl

from loadbay.core.schema import DTYPES, ISO_DATETIME, plain
from loadbay.rules.numbers import at_scale, without_trailing_zeros
from loadbay.settings import Feed

# An index entry has a size limit in PostgreSQL, so a longer key stands as its hash.
LONGEST = 200
HASHED = "^sha256:[0-9a-f]{64}$"

KeyScales = dict[str, int | None]  # the `scale` of each decimal field of a key


def get_key_scales(feed: Feed) -> KeyScales:
    return {name: feed.fields[name].scale for name in feed.key if feed.fields[name].type == "decimal"}


def format_key_decimal(digits: pl.Expr, scale: int | None) -> pl.Expr:
    """Return the canonical digits of a decimal key for a target: the shortest that have at least `scale` places."""
    if not scale:
        return without_trailing_zeros(digits)
    padded = digits + pl.when(digits.str.contains(".", literal=True)).then(pl.lit("")).otherwise(pl.lit("."))
    return (padded + "0" * scale).str.replace(rf"(\.[0-9]{{{scale}}}[0-9]*?)0*$", "${1}")


def joined_keys(values: Mapping[str, pl.Series], feed: Feed, names: list[str]) -> pl.Series:
    parts = []
    for name in names:
        part = pl.col(name).cast(pl.String)
        if feed.fields[name].type == "decimal":
            part = without_trailing_zeros(part)
        parts.append(part.str.replace_all(r"[\\|]", r"\$0") if names[1:] else part)
    own = plain(pl.DataFrame({name: values[name] for name in names}))
    keys = own.select(pl.concat_str(parts, separator="|")).to_series()
    long = (keys.str.len_bytes() > LONGEST).arg_true()
    hashed = [f"sha256:{hashlib.sha256(key.encode()).hexdigest()}" for key in keys.gather(long)]
    return keys.scatter(long, hashed) if hashed else keys


def parts_of(keys: pl.Series, feed: Feed) -> pl.DataFrame:
    """Takes keys apart into the text of each field. No key holds a NUL, so that can stand for what is escaped."""
    if not feed.key[1:]:
        return keys.to_frame(feed.key[0])
    parts = keys.str.replace_many({"\\\\": "\0\1", "\\|": "\0\2"}).str.split_exact("|", len(feed.key) - 1)
    texts = parts.struct.rename_fields(feed.key).struct.unnest()
    return texts.select(pl.all().str.replace_many({"\0\1": "\\", "\0\2": "|"}))


def values_of_keys(keys: pl.Series, feed: Feed) -> pl.DataFrame:
    """The inverse of `joined_keys`, for keys that are not HASHED."""

    def value(name: str) -> pl.Expr:
        field, text = feed.fields[name], pl.col(name)
        if field.type == "decimal" and field.scale is not None:
            return at_scale(text, field.scale)
        if field.type == "datetime":
            return text.str.to_datetime(ISO_DATETIME, time_unit="us")
        if field.type == "date":
            return text.str.to_date("%Y-%m-%d")
        return text == "true" if field.type == "boolean" else text.cast(DTYPES[field.type])

    return parts_of(keys, feed).select(map(value, feed.key))
