"""Notes which times came without a zone. A column that holds instants reads those in its server's zone.

All other times are UTC. A row's note names its fields, and gives a field of its lines a digit for each line.
"""

from collections.abc import Mapping

import polars as pl

from loadbay.core.documents import LINES_FIELD, OF_LINES

Local = Mapping[str, pl.Series]  # by field: whether each row's time came without a zone
OFFSET_AT_END = r"(?:Z|[+-][0-9]{2}(?::?[0-9]{2}){0,2}(?:\.0+)?)$"


def of_lines(local: Local, owners: pl.Series, count: int) -> list[pl.Series]:
    """Gives the parts of each document's note that speak of its lines."""
    if not local:
        return []
    digits = pl.DataFrame(dict(local)).cast(pl.Int8).cast(pl.String).with_columns(_owner=owners)
    joined = digits.group_by("_owner").agg(pl.all().str.join("")).sort("_owner")
    return [
        pl.Series(dtype=pl.String).clear(count).scatter(joined["_owner"], f"{OF_LINES}{name}=" + joined[name])
        for name in local
    ]


def _part(notes: pl.Series, start: str) -> pl.Series:
    """Finds the part of each note that begins with `start`, and gives the rest of it, or null if there is none."""
    parts = {note: f",{note},".partition(f",{start}") for note in notes.drop_nulls().unique()}
    rests = [rest.partition(",")[0] if found else None for _, found, rest in parts.values()]
    return notes.replace_strict(list(parts), rests, default=None, return_dtype=pl.String) if parts else notes


def in_heads(notes: pl.Series, names: list[str]) -> dict[str, pl.Series]:
    return {name: _part(notes, f"{name},").is_not_null() for name in names}


def in_lines(notes: pl.Series, entities: pl.DataFrame, names: list[str]) -> dict[str, pl.Series]:
    """Tells, for each of these fields and each line of these documents, whether its time came without a zone."""
    sizes = entities[LINES_FIELD].list.len()
    digits = (_part(notes, f"{OF_LINES}{name}=").fill_null("").str.pad_end(sizes, "0") for name in names)
    return {
        name: pl.Series(list("".join(own)), dtype=pl.String) == "1" for name, own in zip(names, digits, strict=True)
    }


def with_offsets(entities: pl.DataFrame, local: Local) -> pl.DataFrame:
    """Spells these fields as ISO 8601, with the offset of UTC where that is their zone."""
    return entities.with_columns(
        pl.col(name).dt.to_string("%Y-%m-%dT%H:%M:%S%.f")
        + pl.when(pl.lit(own)).then(pl.lit("")).otherwise(pl.lit("+00:00"))
        for name, own in local.items()
    )
