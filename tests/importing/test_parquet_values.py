"""INT96 timestamps and whole floats reach the target with the value that their sender meant."""

from datetime import datetime

import polars as pl
import pytest
from parquet_files import INT96, encode_int96, write_column
from support import shared

PARQUET = {"kind": "parquet"}


@pytest.mark.parametrize("depth", [0, 2])
def test_int96_keeps_years_outside_nanosecond_range(bay, depth):
    bay.feed({"id": {"from": "s." * depth + "id", "type": "datetime"}}, format=PARQUET)
    timestamps = [datetime(1500, 1, 1, 12), datetime(9999, 12, 31)]
    bay.drop("a.parquet", write_column(list(map(encode_int96, timestamps)), INT96, depth=depth))
    bay.project.run()
    assert [value[:19] for (value,) in bay.sql()] == ["1500-01-01T12:00:00", "9999-12-31T00:00:00"]


@pytest.mark.parametrize(("created_by", "expected_hour"), [("parquet-mr", "12"), ("impala version 4", "10")])
def test_int96_is_utc_unless_from_impala(bay, created_by, expected_hour):
    bay.feed({"id": {"type": "datetime", "timezone": "Europe/Berlin"}}, format=PARQUET)
    bay.drop("a.parquet", write_column([encode_int96(datetime(2026, 6, 30, 12))], INT96, created_by=created_by))
    bay.project.run()
    assert bay.sql()[0][0].startswith(f"2026-06-30T{expected_hour}:00:00")


def test_int96_overflow_fails(bay):
    bay.feed({"id": {"type": "datetime"}}, format=PARQUET)
    wraparound_days = 2**64 // (86_400 * 10**6)
    bay.drop("a.parquet", write_column([encode_int96(datetime(2026, 1, 1), wraparound_days)], INT96))
    assert '"id" holds a date outside' in bay.project.run().files[0].reason


def test_int96_from_spark_fails(bay):
    bay.feed({"a": {"type": "datetime"}}, key=None, format=PARQUET)
    bay.drop("a.parquet", shared("data/parquet/int96_from_spark.parquet").read_bytes())
    assert '"a" holds a date outside' in bay.project.run().files[0].reason


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_whole_float_in_string_field(bay, dtype):
    bay.feed({"id": {}, "buyer": {"from": "buyer.id"}, "amount": {"type": "decimal"}}, format=PARQUET)
    floats = pl.Series("id", [4711.0, 1.5], dtype)
    pl.DataFrame({"id": floats, "buyer": floats.to_frame().to_struct(), "amount": floats}).write_parquet(
        bay.folder / "in/a.parquet"
    )
    bay.project.run()
    assert bay.sql() == [("1.5", "1.5", "1.5"), ("4711", "4711", "4711.0")]


def test_whole_float_from_format_call(bay):
    (bay.folder / "float_reader.py").write_text("def read(_):\n    yield {'id': 4711.0, 'lines': [{'item': 7.0}]}\n")
    target = {"url": "sqlite:///target.db", "table": "t", "lines_table": "l", "create": True}
    bay.feed("id", format={"call": "float_reader:read"}, lines={"fields": {"item": {}}}, target=target)
    bay.drop("a.bin", "x")
    bay.project.run()
    assert bay.sql("SELECT id, item FROM l") == [("4711", "7")]


def test_whole_float_from_lookup_query(bay):
    lookups = {"customers": {"query": "SELECT 7.0 AS code, 4711.0 AS account"}}
    bay.sql("CREATE TABLE t (id text, account text)")
    bay.feed({"id": {}, "account": {"lookup": "customers.account"}}, lookups=lookups)
    bay.take("1,7", header="id,account")
    assert bay.sql() == [("1", "4711")]


def test_float_key_of_earlier_release_is_duplicate(bay):
    bay.feed("id", format=PARQUET)
    pl.DataFrame({"id": ["4711.0"]}).write_parquet(bay.folder / "in/a.parquet")
    bay.project.run()
    pl.DataFrame({"id": [4711.0, 4712.0]}).write_parquet(bay.folder / "in/b.parquet")
    bay.project.run()
    assert bay.sql() == [("4711.0",), ("4712",)]
    assert bay.project.verify() == []
