"""The fields of a record with their types, and all conversions that depend on those types."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import islice
from typing import Any, Literal, Self

import polars as pl
import xxhash

from loadbay.core.documents import DIGEST, LINES_FIELD, RECORDS, nested, side_by_side, unnested
from loadbay.core.records import KEY, NOTE, ORIGINAL, SENT_NOTES, VALUE, VALUES_HASH, from_json, prefixed, to_json

FieldType = Literal["string", "integer", "decimal", "boolean", "date", "datetime"]

# Decimals travel as plain digits, so that no scale is imposed on them and no float touches them.
DTYPES: dict[FieldType, pl.DataType] = {
    "string": pl.String(),
    "integer": pl.Int64(),
    "decimal": pl.String(),
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
}
ISO_DATETIME = "%Y-%m-%dT%H:%M:%S%.f"


def plain(values: pl.DataFrame) -> pl.DataFrame:
    """Gives typed values as JSON and SQLite hold them: dates and times become ISO text."""
    if isinstance(values.schema.get(LINES_FIELD), pl.List):
        lines, owners = unnested(values[LINES_FIELD])
        if any(dtype.is_temporal() for dtype in lines.dtypes):
            values = values.with_columns(nested(plain(lines), owners, len(values)).alias(LINES_FIELD))
    if not any(dtype.is_temporal() for dtype in values.dtypes):
        return values
    return values.with_columns(pl.col(pl.Date).cast(pl.String), pl.col(pl.Datetime).dt.to_string(ISO_DATETIME))


class Schema(Mapping[str, FieldType]):
    """Maps each field's name to its type. Two schemas are equal if they have the same fields, in any order.

    A document's schema maps the fields of its head, and has those of its `lines` apart.
    """

    def __init__(self, types: Mapping[str, FieldType], lines: "Schema | None" = None) -> None:
        self._types, self.lines = dict(types), lines
        self._names = [*types, LINES_FIELD] if lines else [*types]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and (self._types, self.lines) == (other._types, other.lines)

    def __getitem__(self, name: str) -> FieldType:
        return self._types[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    @classmethod
    def from_json(cls, text: str) -> Self:
        types = from_json(text)
        lines = types.pop(LINES_FIELD) if isinstance(types.get(LINES_FIELD), dict) else None
        return cls(types, lines and cls(lines))

    def to_json(self) -> str:
        return to_json({**self, LINES_FIELD: dict(self.lines)} if self.lines else self._types)

    @property
    def value_columns(self) -> list[str]:
        """The columns in which a frame of records has these fields."""
        return [VALUE + name for name in self._names]

    def entities_in(self, records: pl.DataFrame) -> pl.DataFrame:
        """Takes these fields out of a frame of records, under their own names."""
        return pl.DataFrame([records[VALUE + name].alias(name) for name in self._names])

    def as_json(self, records: pl.DataFrame) -> pl.DataFrame:
        """Folds the cells of each record into the JSON column `original`, and these fields into `entity`."""
        entity = pl.lit(plain(self.entities_in(records)).to_struct().struct.json_encode())
        for note in prefixed(records, NOTE):
            member = note.to_frame(f"_{note.name}").to_struct().struct.json_encode().str.slice(1)
            entity = pl.when(pl.lit(note.is_null())).then(entity).otherwise(entity.str.head(-1) + "," + pl.lit(member))
        cells = prefixed(records, ORIGINAL)
        original = cells.to_struct().struct.json_encode() if cells.width else pl.repeat("{}", len(records), eager=True)
        if RECORDS in records.columns:
            original = pl.Series(list(map(side_by_side, original, records[RECORDS].to_list())), dtype=pl.String)
        others = records.select(pl.exclude(RECORDS, f"^({ORIGINAL}|{VALUE}|{NOTE})(?s:.*)$"))
        return others.with_columns(original=original, entity=entity)

    def hash_values(self, records: pl.DataFrame) -> pl.Series:
        """Gives VALUES_HASH for a frame of records. If the hash ever changed, each row would only be sent once more."""
        texts = plain(self.entities_in(records)).to_struct().struct.json_encode()
        for note in (records[name] for name in SENT_NOTES if name in records.columns):
            texts += (note.name + note).fill_null("")
        return _hashed(texts).alias(VALUES_HASH)

    def blank(self, count: int) -> pl.DataFrame:
        """Gives so many entities without any value or line."""
        empty = to_json(dict.fromkeys(self) | {LINES_FIELD: []})
        return self.entities_from_json([empty]).select(pl.all().gather(pl.zeros(count, pl.UInt32)))

    def entities_from_json(self, texts: list[str]) -> pl.DataFrame:
        """Gives the typed values of entities that `as_json` wrote."""
        entities = list(map(from_json, texts))
        if not self.lines:
            return self._typed(entities)
        owners = pl.Series([at for at, entity in enumerate(entities) for _ in entity[LINES_FIELD]], dtype=pl.UInt32)
        lines = self.lines._typed([line for entity in entities for line in entity[LINES_FIELD]])
        return self._typed(entities).with_columns(nested(lines, owners, len(entities)).alias(LINES_FIELD))

    def _typed(self, entities: list[dict[str, Any]]) -> pl.DataFrame:

        def column(name: str, kind: FieldType) -> pl.Series:
            values = [entity[name] for entity in entities]
            if kind == "date":
                return pl.Series(name, values, pl.String).str.to_date("%Y-%m-%d")
            if kind == "datetime":
                return pl.Series(name, values, pl.String).str.to_datetime(ISO_DATETIME, time_unit="us")
            return pl.Series(name, values, DTYPES[kind])

        return pl.DataFrame([column(name, kind) for name, kind in self.items()])

    def python_rows(self, entities: pl.DataFrame) -> Iterator[dict[str, Any]]:
        """Gives each entity as Python values, with a Decimal for each decimal."""
        columns = {column.name: self._python_values(column) for column in entities}
        return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))

    def _python_values(self, column: pl.Series) -> list[Any]:
        if self.lines and column.name == LINES_FIELD:
            counts = column.list.len().fill_null(0)
            lines = self.lines.python_rows(column.filter(counts > 0).explode().struct.unnest())
            return [list(islice(lines, count)) for count in counts]
        if self._types.get(column.name) == "decimal":
            return [None if text is None else Decimal(text) for text in column.to_list()]
        return column.to_list()

    def hash_cells(self, records: pl.DataFrame, columns: Mapping[str, str]) -> pl.Series:
        """Hashes the cells that these fields read. `columns` names each field's column. Empty cells do not count.

        Stages hold these hashes, so the way they are made never changes.
        """
        cells = [(name, pl.col(ORIGINAL + columns[name]).cast(pl.String)) for name in sorted(self) if name in columns]
        parts: list[pl.Expr] = [pl.when(cell != "").then(f"{name}\0" + cell) for name, cell in cells]
        parts += [pl.col(ORIGINAL + DIGEST)] if ORIGINAL + DIGEST in records.columns else []
        return _hashed(records.select(pl.concat_str(parts or [KEY], separator="\0", ignore_nulls=True)).to_series())


def _hashed(texts: pl.Series) -> pl.Series:
    hashes = list(map(xxhash.xxh3_64_intdigest, texts.cast(pl.Binary).to_list()))
    return pl.Series(hashes, dtype=pl.UInt64).reinterpret(signed=True)
