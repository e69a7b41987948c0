"""One of two files is cut within its last value."""

import pytest
from bay import TABLE

TRAILER = {"trailer": r"END,(?P<count>\d+)"}


def write_feed(bay, format):
    lines = {"pattern": "lines_*", "fields": {"amount": {"type": "decimal"}}}
    bay.feed(lines=lines, format=format, source={"pattern": "heads_*"}, target=TABLE | {"lines_table": "l"})


def send_pair(bay, heads_end, lines_end):
    number = len(bay.project.files()) + 1
    bay.drop(f"heads_{number}.csv", f"id,name\n{number},Ann{heads_end}")
    bay.drop(f"lines_{number}.csv", f"id,amount\n{number},{lines_end}")
    return bay.project.run().files[-1]


@pytest.mark.parametrize(
    ("format", "heads_end", "history_count"),
    [(TRAILER, "\nEND,1\n", 0), (TRAILER, "\nEND,1\n", 3), (TRAILER, "\nEND,1", 3), ({}, "\n", 0)],
)
def test_truncated_lines_hold_pair(bay, format, heads_end, history_count):
    write_feed(bay, format)
    for _ in range(history_count):
        assert send_pair(bay, heads_end, "125.50\n").reasons == []
    assert send_pair(bay, heads_end, "12").reasons == ["cut"]
    assert bay.project.status()[0].rows.get("COMPLETED", 0) == history_count
    send_pair(bay, heads_end, "125.50\n")
    assert bay.sql("SELECT DISTINCT amount FROM l") == [("125.50",)]


def test_usual_missing_newline_holds_only_first_pair(bay):
    write_feed(bay, TRAILER)
    assert "Its lines may be cut short" in send_pair(bay, "\nEND,1\n", "125.50").gate
    bay.project.approve(1, reason="complete")
    assert send_pair(bay, "\nEND,1\n", "125.50").reasons == []
    assert len(bay.sql("SELECT * FROM l")) == 2


def test_unterminated_heads_do_not_mask_truncated_lines(bay):
    write_feed(bay, {})
    send_pair(bay, "", "125.50\n")
    bay.project.approve(1, reason="complete")
    for _ in range(2):
        assert send_pair(bay, "", "125.50\n").reasons == []
    assert send_pair(bay, "", "12").reasons == ["cut"]
    assert bay.sql("SELECT DISTINCT amount FROM l") == [("125.50",)]
