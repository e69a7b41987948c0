"""A row of totals that no setting declares, and that passes the rules."""

import pytest
from bay import TABLE
from writers import as_csv, workbook

FIELDS = {"id": {}, "amount": {"type": "decimal"}}
ROWS = [["id", "amount"], ["A1", 1250.5], ["A2", 4.25]]


@pytest.mark.parametrize("write", [as_csv, workbook])
def test_total_row_holds_file(bay, write):
    bay.feed(FIELDS, on_duplicate="replace", snapshot={}, target=TABLE | {"mode": "upsert", "on_delete": "delete"})
    bay.drop("a", write([*ROWS, ["Total", 1254.75]]))
    (file,) = bay.project.run().files
    assert file.reasons == ["total_row"]
    assert "loadbay dismiss 1:4" in file.gate
    bay.project.dismiss("1:4", reason="a total")
    bay.project.approve(1, reason="without the total")
    bay.project.run()
    assert bay.sql("SELECT id FROM t ORDER BY 1") == [("A1",), ("A2",)]


@pytest.mark.parametrize("last_row", [["Total", 80], ["A3", 1254.75]])
def test_label_or_sum_alone_is_delivered(bay, last_row):
    bay.feed(FIELDS)
    bay.drop("a", as_csv([*ROWS, last_row]))
    bay.project.run()
    assert len(bay.sql()) == 3
