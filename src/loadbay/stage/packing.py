"""Packs a batch as Parquet, or a tiny one as an Arrow stream.

The keys are packed apart from the records, because the duplicate check and the search read only keys.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import polars as pl

from loadbay.core.records import DELETES, KEY, LINE, VALID, VALUES_HASH
from loadbay.stage.fingerprints import key_fingerprints

# Most values of a text field equal the cell that they were read from, and storing them once halves a batch.
# Such a field's column is named VALUE_COLUMN + _ECHOES + CELL_COLUMN. In it, null means "as in the cell",
# and _NULL, which is never a value, means null.
_ECHOES, _NULL = "\0=", "\0"

_OPTIONAL = {DELETES: pl.String(), VALUES_HASH: pl.Int64()}
_KEYS = [LINE, KEY, VALID, *_OPTIONAL]  # these outlast a purge
_TINY = 50_000  # bytes, below which starting a Parquet reader costs fifty times the reading


def _to_arrow(frame: pl.DataFrame) -> bytes:
    return frame.write_ipc_stream(None, compression="zstd", compat_level=pl.CompatLevel.oldest()).getvalue()


def _is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1")


def _unpacked(data: bytes) -> pl.DataFrame:
    return pl.read_parquet(data) if _is_parquet(data) else pl.read_ipc_stream(data)


def _keys_of(frame: pl.DataFrame) -> pl.DataFrame:
    return frame[[name for name in _KEYS if name in frame.columns]]


def _completed(keys: pl.DataFrame) -> pl.DataFrame:
    lacking = [pl.Series(name, dtype=dtype).clear(len(keys)) for name, dtype in _OPTIONAL.items() if name not in keys]
    return keys.hstack(lacking)


def to_parquet(frame: pl.DataFrame) -> bytes:
    data = io.BytesIO()
    frame.write_parquet(data, compression="zstd", compression_level=1, statistics=False)
    return data.getvalue()


@dataclass(frozen=True)
class Packed:
    """A batch's contents as bytes. Packing and unpacking take a while, so do them outside a transaction."""

    key_bytes: bytes
    record_bytes: bytes | None  # None once purged
    fingerprints: list[dict[str, Any]] = field(default_factory=list)  # only of a batch that is still to be stored

    @classmethod
    def of_arrival(cls, frame: pl.DataFrame, cells: Mapping[str, str]) -> Self:
        """Packs a new batch. An erasure must use `of`, because Arrow keeps the bytes that a null has replaced."""
        if frame.estimated_size() > _TINY:
            return cls.of(frame, cells)
        others = [name for name in frame.columns if name not in _KEYS]
        return cls(_to_arrow(_keys_of(frame)), _to_arrow(frame[others]), key_fingerprints(frame[KEY]))

    @classmethod
    def of(cls, frame: pl.DataFrame, cells: Mapping[str, str]) -> Self:
        """Packs a batch as Parquet. `cells` maps each column of text values to the column that it was read from."""
        records = frame.drop(*_KEYS, *cells, strict=False).hstack(
            [_unless_equal(frame[value], frame[cell]).alias(value + _ECHOES + cell) for value, cell in cells.items()]
        )
        keys = _keys_of(frame)
        return cls(to_parquet(keys), to_parquet(records) if records.width else None, key_fingerprints(keys[KEY]))

    def keys(self) -> pl.DataFrame:
        """Unpacks LINE, KEY, VALID, DELETES and VALUES_HASH."""
        return _completed(_unpacked(self.key_bytes))

    def keys_where(self, wanted: pl.Expr) -> pl.DataFrame:
        if not _is_parquet(self.key_bytes):
            return self.keys().filter(wanted)
        return _completed(pl.scan_parquet(self.key_bytes).filter(wanted).collect())

    def records(self, columns: list[str] | None = None) -> pl.DataFrame:
        """Unpacks the keys, and all other columns or at least `columns`. A purged batch has only its keys."""
        if not self.record_bytes:
            return self.keys()
        if not _is_parquet(self.record_bytes):
            return self.keys().hstack(_unpacked(self.record_bytes))
        stored = list(pl.read_parquet_schema(self.record_bytes))
        if columns is not None:
            named = set(columns)
            wanted = [name for name in stored if name.partition(_ECHOES)[0] in named]
            stored = list(dict.fromkeys(column for name in wanted for column in (name, name.split(_ECHOES)[-1])))
        return self.keys().hstack(_with_echoes(pl.read_parquet(self.record_bytes, columns=stored)))

    def records_among(self, keys: pl.DataFrame, wanted: pl.Expr) -> pl.DataFrame:
        """Unpacks only the wanted records, which for a few is far quicker. `keys` is what `keys()` gave."""
        if not self.record_bytes:
            return keys.filter(wanted)
        if not _is_parquet(self.record_bytes):
            return keys.hstack(_unpacked(self.record_bytes)).filter(wanted)
        if 2 * len(positions := keys.select(wanted.arg_true()).to_series()) > len(keys):
            return self.records().filter(wanted)
        stored = pl.scan_parquet(self.record_bytes, row_index_name=LINE).filter(pl.col(LINE).is_in(positions.implode()))
        return keys[positions].hstack(_with_echoes(stored.drop(LINE).collect()))


def _with_echoes(frame: pl.DataFrame) -> pl.DataFrame:
    def restored(column: pl.Series) -> pl.Series:
        value, _, cell = column.name.partition(_ECHOES)
        return _or_cell(column, frame[cell]).alias(value) if cell else column

    return pl.DataFrame(list(map(restored, frame)))


def _unless_equal(values: pl.Series, cells: pl.Series) -> pl.Series:
    if values.equals(cells):
        return values.clear(len(values))
    differing = values.ne_missing(cells).arg_true()
    return values.clear(len(values)).scatter(differing, values.gather(differing).fill_null(_NULL))


def _or_cell(stored: pl.Series, cells: pl.Series) -> pl.Series:
    if stored.null_count() == len(stored):
        return cells
    differing = stored.is_not_null().arg_true()
    return cells.clone().scatter(differing, stored.gather(differing).replace(_NULL, None))
