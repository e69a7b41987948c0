"""Builds small feeds and projects for the tests."""

import io
import json
import os
import subprocess
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

from loadbay.core.problems import load_problems
from loadbay.core.records import ORIGINAL, VALUE, prefixed
from loadbay.core.schema import plain
from loadbay.messages import Message
from loadbay.reading import open_reader
from loadbay.rules import Origin, Rules
from loadbay.settings import Feed
from loadbay.settings.consistency import require_consistent

IS_THOROUGH = os.environ.get("LOADBAY_TEST_PROFILE") == "thorough"
SHARED = Path(__file__).parents[2] / "shared"


def _rotation():
    """Chooses this run's samples and stories. It follows the commit, unless LOADBAY_TEST_ROTATION repeats a run."""
    if given := os.environ.get("LOADBAY_TEST_ROTATION"):
        return int(given)
    commit = subprocess.run(["git", "rev-parse", "HEAD"], cwd=Path(__file__).parent, capture_output=True, text=True)
    return int(commit.stdout[:4] or "0", 16)


ROTATION = _rotation()


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"needs the public data in {SHARED / path}")
    return SHARED / path


def thorough(*values):
    """A test's parameters that only the profile `thorough` runs."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def make_feed(fields, **settings):
    if isinstance(fields, str):
        fields = {name: {} for name in fields.split()}
    data = {"source": {"url": "in"}, "fields": fields, **settings}
    require_consistent(feed := Feed.model_validate(data, context={"path": Path("project/feeds/test.toml")}))
    return feed


def read(data, fields, **settings):
    """Each record as (line, cells), or as (line, fault, raw) when it is malformed."""
    data = data.encode() if isinstance(data, str) else data
    reader = open_reader(io.BytesIO(data), make_feed(fields, **settings))
    records = []
    for frame in reader:
        cells = prefixed(frame, ORIGINAL).to_dicts()
        for (line, fault, raw), row in zip(frame["line", "fault", "raw"].rows(), cells, strict=True):
            records.append((line, str(Message.from_json(fault)), raw) if fault else (line, reader.layout.shown(row)))
    return records


def judge(fields, rows, **settings):
    """The values, problems and validity of rows of cells."""
    records = pl.DataFrame(
        [pl.Series(ORIGINAL + name, [row[name] for row in rows], pl.String) for name in rows[0]]
    ).with_columns(line=pl.int_range(2, len(rows) + 2), raw=None, fault=pl.lit(None, pl.String))
    batch = Rules(make_feed(fields, **settings)).apply(records, Origin("a.csv", 7, datetime(2026, 1, 2, 3, 4)))
    values = plain(prefixed(batch, VALUE)).to_dicts()
    return list(zip(values, map(load_problems, batch["problems"]), batch["valid"], strict=True))


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
