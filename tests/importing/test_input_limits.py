"""Small files that would expand without bound are refused, and the next file is delivered."""

import io
import random
import tracemalloc
import zipfile

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from parquet_files import write_integers

from loadbay.errors import FileFailed
from loadbay.reading.parquet_metadata import read_metadata
from loadbay.reading.zip_members import open_member
from loadbay.settings import Limits

COMPRESSIONS = [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


def write_zip(members, compression):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("options", "expected_reason"),
    [
        ({"depth": 2000}, "nested more than 100 levels"),
        ({"depth": 200}, "nested more than 100 levels"),
        ({"page": {"size": 400 * 10**6}}, 'A value in the column "id" is longer'),
        ({"page": {"value_count": 2 * 10**9}}, "`limits.max_memory`"),
        ({"page": {"value_count": 10**6, "size": 2 * 10**9}}, "`limits.max_file_size`"),
        ({"page": {"encoding": 10}}, "encoding 10"),
    ],
)
def test_parquet_past_limit_fails(bay, options, expected_reason):
    bay.feed("id", format={"kind": "parquet"}, limits={"max_memory": "1GB", "max_file_size": "20GB"})
    if "size" in options.get("page", ()):
        bay.edit("feeds/test.toml", "20GB", "1GB")
    bay.drop("a.parquet", write_integers(1, **options))
    bay.drop("b.parquet", write_integers(2))
    assert expected_reason in bay.project.run().files[0].reason
    assert bay.sql() == [("2",)]


def test_corrupt_parquet_metadata_raises_only_file_failed(tmp_path):
    path = tmp_path / "a.parquet"
    pl.DataFrame({"id": ["1", "2"], "lines": [[{"item": 1}], []]}).write_parquet(path)
    intact_content = path.read_bytes()
    generator = random.Random(0)
    failure_count = 0
    for _ in range(500):
        content = bytearray(intact_content)
        content[generator.randrange(len(content))] = generator.randrange(256)
        path.write_bytes(content)
        with path.open("rb") as file:
            try:
                read_metadata(file, Limits(max_memory=10**9))
            except FileFailed:
                failure_count += 1
    assert 0 < failure_count < 500


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_zip_member_memory_is_bounded(compression):
    member_size = 30 * 10**6
    archive = zipfile.ZipFile(io.BytesIO(write_zip({"a.csv": bytes(member_size)}, compression)))
    tracemalloc.start()
    try:
        assert open_member(archive, "a.csv").read(1024) == bytes(1024)
        peak_size = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_size < member_size / 2


@given(st.sampled_from(COMPRESSIONS), st.binary(max_size=50), st.integers(0, 1000), st.integers(0, 20_000))
def test_zip_member_round_trip(compression, pattern, repeat_count, offset):
    content = pattern * repeat_count
    member = open_member(zipfile.ZipFile(io.BytesIO(write_zip({"a": content}, compression))), "a")
    assert member.read() == content
    member.seek(offset)
    assert member.read(100) == content[offset : offset + 100]


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("field_offset", [16, 20, 24], ids=["checksum", "compressed_size", "size"])
def test_damaged_zip_member_fails(bay, compression, field_offset):
    content = bytearray(write_zip({"a.csv": "id,name\n" + "1,Ann\n" * 20}, compression))
    content[content.index(b"PK\x01\x02") + field_offset] //= 2
    bay.feed()
    bay.drop("a.zip", bytes(content))
    bay.drop("b.zip", write_zip({"b.csv": "id,name\n2,Bob\n"}, compression))
    assert "The archive is broken" in bay.project.run().files[0].reason
    assert bay.sql() == [("2", "Bob")]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_workbook_with_other_compression_is_read(bay, compression):
    buffer = io.BytesIO()
    pl.DataFrame({"id": ["1"], "name": ["Ann"]}).write_excel(buffer)
    workbook = zipfile.ZipFile(buffer)
    bay.feed()
    bay.drop("a.xlsx", write_zip({name: workbook.read(name) for name in workbook.namelist()}, compression))
    bay.project.run()
    assert bay.sql() == [("1", "Ann")]
