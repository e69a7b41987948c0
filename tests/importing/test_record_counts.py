"""A reader or a pipeline that ends early never passes for the end of the file."""

import io
from itertools import islice

import polars as pl
import pytest
from parquet_files import write_integers
from support import shared

from loadbay.core.prefetch import prefetched
from loadbay.importing.assembler import Assembler
from loadbay.importing.loader import Loader
from loadbay.reading.workbooks import xlsx

PARQUET = {"kind": "parquet"}
EDIFACT = "UNB+UNOC:3+SENDER+RECEIVER+260101:1200+1'UNH+1+ORDERS:D:96A:UN'BGM+220+4711'UNT+3+1'UNZ+1+1'"
X12 = "ISA*00*          *00*          *ZZ*SENDER         *ZZ*RECEIVER       *260101*1200*U*00401*1*0*P*>~IEA*0*1~"


@pytest.fixture
def truncated_batches(monkeypatch):
    """`collect_batches` ends after one row, as it does after a panic in one of its threads."""
    monkeypatch.setattr(pl.LazyFrame, "collect_batches", lambda rows, **_: iter([rows.head(1).collect()]))


@pytest.mark.usefixtures("truncated_batches")
@pytest.mark.parametrize("file_count", [1, 3])
def test_truncated_parquet_read_fails(bay, file_count):
    bay.feed("id", format=PARQUET)
    for index in range(file_count):
        bay.drop(f"a{index}.parquet", write_integers(1, 2))
    bay.drop("b.parquet", write_integers(3))
    report = bay.project.run()
    assert [file.status for file in report.files] == ["FAILED"] * file_count + ["SUCCESS"]
    assert "declares 2 records, but 1 were read" in report.files[0].reason
    assert bay.sql() == [("3",)]


@pytest.mark.usefixtures("truncated_batches")
def test_truncated_parquet_read_fails_check_and_init(bay):
    bay.feed("id", format=PARQUET)
    path = bay.drop("a.parquet", write_integers(1, 2), "samples")
    assert "declares 2 records" in bay.project.check("test", path).file.reason
    assert "declares 2 records" in bay.cli("init", "--from", path).err


def test_parquet_with_false_row_count_fails(bay):
    bay.feed("id", format=PARQUET)
    bay.drop("a.parquet", write_integers(1, 2, declared_count=3))
    assert bay.project.run().files[0].status == "FAILED"


def test_parquet_documents_count_heads_only(bay):
    bay.feed("id", format=PARQUET, lines={"fields": {"item": {}}}, target=None)
    documents = [{"id": "1", "lines": [{"item": "a"}, {"item": "b"}]}, {"id": "2", "lines": [{"item": "c"}]}]
    pl.DataFrame(documents).write_parquet(bay.folder / "in/a.parquet")
    assert bay.project.run().files[0].rows == {"READY": 2}


def test_parquet_alp_encoding_fails(bay):
    bay.feed({"float_plain": {}}, key=None, format=PARQUET)
    bay.drop("a.parquet", shared("data/parquet/alp_extended.zstd.parquet").read_bytes())
    report = bay.project.run()
    assert report.exit_status == 3
    assert '"float_alp_1024" uses Parquet encoding 10' in report.files[0].reason


@pytest.mark.usefixtures("small_batches")
def test_truncated_pipeline_fails(bay, monkeypatch):
    prepare_batches = Loader._prepared
    monkeypatch.setattr(Loader, "_prepared", lambda *args: (batch for batch in islice(prepare_batches(*args), 1)))
    bay.feed()
    bay.drop("a.csv", "id,name\n1,Ann\n2,Bob\n3,Cy\n")
    assert bay.project.run().files[0].status == "FAILED"


def test_record_lost_in_assembler_fails(bay, monkeypatch):
    monkeypatch.setattr(Assembler, "_if_adjacent", lambda _, records: records.head(1))
    bay.feed("id", lines={"fields": {"item": {}}}, target=None)
    report = bay.take("1,a", "1,b", header="id,item")
    assert "read 2 records, but would have staged 1" in report.files[0].reason


def test_panic_in_workbook_thread_fails(bay, monkeypatch):
    def panic(*_):
        raise pl.exceptions.PanicException("index out of bounds")

    monkeypatch.setattr(xlsx, "cells_in", panic)
    bay.feed()
    workbook = io.BytesIO()
    pl.DataFrame({"id": ["1"], "name": ["Ann"]}).write_excel(workbook)
    bay.drop("a.xlsx", workbook.getvalue())
    assert bay.project.run().files[0].status == "FAILED"


def test_prefetch_yields_none_and_raises_panic():
    def generate_items():
        yield None
        raise pl.exceptions.PanicException("index out of bounds")

    items = prefetched(generate_items())
    assert next(items) is None
    with pytest.raises(pl.exceptions.PanicException):
        next(items)


@pytest.mark.parametrize(
    ("text", "standard"),
    [(EDIFACT, "EDIFACT"), ("UNA:+.? '\r\n" + EDIFACT.replace("'", "'\r\n"), "EDIFACT"), (X12, "X12")],
    ids=["edifact", "edifact_lines", "x12"],
)
def test_edi_interchange_is_named(bay, text, standard):
    bay.feed({"id": {"from": "column_1"}}, key=None)
    path = bay.drop("order.edi", text)
    assert f"an {standard} interchange" in bay.cli("init", "--from", path).err
    assert f"an {standard} interchange" in bay.project.run().files[0].reason


def test_edi_segments_stay_readable_without_header(bay):
    format = {"header": False, "columns": ["tag", "value"], "delimiter": "+", "skip_rows": "UN"}
    bay.feed("tag value", key=None, format=format)
    bay.drop("order.edi", EDIFACT.replace("220+", "").replace("'", "\n"))
    bay.project.run()
    assert bay.sql() == [("BGM", "4711")]
