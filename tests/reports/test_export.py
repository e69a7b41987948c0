"""An export has just what `rows` gives."""

import csv
import io
import json
import random

import pytest

from loadbay import Row
from loadbay.reports.listing import as_csv, as_json


def loose(cell):
    return json.loads(cell) if cell.startswith(('{"', "[{")) else cell


def require_same(project, **filters):
    rows = list(project.rows(**filters))
    lines = "".join(project.export("jsonl", **filters)).split("\n")[:-1]
    assert list(map(json.loads, lines)) == [json.loads(as_json(row)) for row in rows]
    tables = (
        csv.reader(io.StringIO("".join(texts), newline=""))
        for texts in (project.export("csv", **filters), as_csv(rows, Row))
    )
    exported, listed = ([list(map(loose, line)) for line in table] for table in tables)
    assert exported == listed


@pytest.mark.both_stages
def test_rows_of_each_status_across_batches_and_pages(staged, small_batches, set_limits):
    set_limits(stage_page_rows=2)
    staged.feed({"id": {}, "name": {"required": True}, "note": {"optional_column": True}}, on_duplicate="replace")
    staged.take("1,Ann", "2,", "3,", "4,", "5,Ed", "6,a,b", "7,Gus", "7,Hal", "8,Ida")
    staged.project.fix("1:3", {"name": "Bob"})
    staged.take("3,Cy,x", "9,Jo,", header="id,name,note", deliver=False)
    for filters in ({}, {"status": "READY"}, {"status": "ERROR,COMPLETED", "file": 1}, {"key": "3"}, {"key": "none"}):
        require_same(staged.project, **filters)


def test_the_demos_feeds(bay):
    bay.examples("customers", "invoices")
    bay.project.run()
    require_same(bay.project)


def test_any_text(bay):
    draw = random.Random(1)
    texts = ["".join(draw.choices([*'=-@,"\\\n ä😀_\x7f', '":null'], k=draw.randrange(6))) for _ in range(600)]
    bay.feed({"id": {}, "name": {}}, target=None)
    csv.writer(out := io.StringIO()).writerows([["id", "name"], *zip(texts[:300], texts[300:], strict=True)])
    assert bay.project.upload("test", "a.csv", out.getvalue().encode()).files[0].rows["READY"] > 100
    require_same(bay.project)
