"""Seeded files for the two reference feeds, each with the rows that the target must end with."""

import random
from base64 import b64encode
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

_STARTS = [first + second for first in "BDFHKLMNPRST" for second in "aeéioøu"]
_ENDS = [first + second for first in "dlnrv" for second in ("a", "ie", "on", "erg", "ez")]
_INVALID_AMONG = 400  # three kinds of fault, so 0.75%


@dataclass(frozen=True)
class Sample:
    raw: Path
    clean: Path  # the valid rows as the target takes them, without a header
    valid_rows: int


def _random(salt: int, below: int) -> pl.Expr:
    return (pl.col("n").hash(salt) % below).cast(pl.Int64)


def _word(salt: int) -> pl.Expr:
    parts = _STARTS, _ENDS, ["", *_ENDS]
    return pl.concat_str(pl.lit(pl.Series(p)).gather(_random(salt + at, len(p))) for at, p in enumerate(parts))


def _amount(salt: int) -> pl.Expr:
    return pl.format("{}.{}", _random(salt, 20_000), _random(salt + 1, 100).cast(pl.String).str.zfill(2))


def _day(first: date, days: int) -> pl.Expr:
    return pl.lit(first) + pl.duration(days=_random(20, days))


def _shuffled(numbers: range) -> pl.DataFrame:
    return pl.select(n=pl.int_range(numbers.start, numbers.stop, numbers.step).shuffle(1))


def _key(letter: str) -> pl.Expr:
    return letter + pl.col("n").cast(pl.String).str.zfill(8)


def customers(
    folder: Path, rows: int, kind: str = "plain", first: int = 0, invalid_among: int = _INVALID_AMONG
) -> Sample:
    """`kind` is plain, changed (a tenth of the names), quoted, ragged or invalid."""
    fault = _random(30, 3 if kind == "invalid" else invalid_among)
    name, born = _word(1) + " " + _word(5), _day(date(1940, 1, 1), 24_000)
    if kind == "changed":
        name = pl.when(_random(31, 10) == 0).then(_word(9) + " " + _word(5) + "-Later").otherwise(name)
    if kind == "quoted":
        name = pl.when(_random(32, 100) == 0).then(_word(1) + "\n" + _word(5)).otherwise(name)
    is_ragged = (_random(33, 1000) == 0) & (kind == "ragged")
    frame = _shuffled(range(first, first + rows))
    raw = frame.select(
        CustID=pl.when(fault != 0).then(_key("C")),
        FullName=pl.when(fault != 1).then(name),
        BirthDate=pl.when(fault != 2).then(born.dt.strftime("%Y%m%d")).otherwise(born.dt.strftime("%d/%m/%Y")),
        Balance=pl.when(is_ragged).then(_amount(10) + ",surplus").otherwise(_amount(10)),
    )
    clean = frame.filter(fault > 2, ~is_ragged).select(
        customer_name=name,
        dob=born,
        customer_id=_key("C"),
        is_vip=(_amount(10).cast(pl.Decimal(9, 2)) > 10_000).cast(pl.Int8),
    )
    return _write(folder / f"Customer_{kind}_{first}_{rows}.csv", raw, clean, "always" if kind == "quoted" else "never")


def invoices(folder: Path, numbers: range, invalid_among: int = _INVALID_AMONG) -> Sample:
    fault = _random(30, invalid_among)
    raw = _shuffled(numbers).select(
        InvoiceId=_key("A-"),
        CustomerId="C" + _random(1, 50_000).cast(pl.String),
        InvoiceDate=_day(date(2020, 1, 1), 2000),
        Street=pl.when(fault != 0).then(_word(5) + "str. " + _random(9, 200).cast(pl.String)),
        Zip=pl.when(fault != 1).then(_random(2, 99_999).cast(pl.String).str.zfill(5)).otherwise(pl.lit("1067")),
        Country=pl.when(fault != 2).then(pl.lit("DE")).otherwise(pl.lit("Germany")),
        Total=_amount(10),
    )
    clean = raw.filter(pl.col("Street").is_not_null(), pl.col("Zip") != "1067", pl.col("Country") == "DE")
    return _write(folder / f"invoices_{numbers.start}_{len(numbers)}.csv", raw, clean, "never")


def small_files(folder: Path, numbers: range) -> None:
    for number in numbers:
        rows = "".join(f"C{number}-{row},Ada Example,19800115,1.50\n" for row in range(10))
        (folder / f"Customer_{number:05}.csv").write_text(f"CustID,FullName,BirthDate,Balance\n{rows}")


def noise(length: int, seed: int) -> str:
    """Text that can hardly be compressed, like an embedded PDF."""
    return b64encode(random.Random(seed).randbytes(length * 3 // 4)).decode()


def _write(path: Path, raw: pl.DataFrame, clean: pl.DataFrame, quoting: str) -> Sample:
    raw.write_csv(path, quote_style=quoting)
    clean.write_csv(path.with_suffix(".clean"), include_header=False)
    return Sample(path, path.with_suffix(".clean"), len(clean))
