"""A decimal key has one form in the target, also if it arrived there with other digits."""

from contextlib import contextmanager
from decimal import Decimal
from unittest import mock

import polars as pl
import pytest
import receivers
from bay import TABLE, interrupted_at
from hypothesis import given
from hypothesis import strategies as st
from servers.endpoint import Endpoint

from loadbay.delivering.key_format import KeyFormatter
from loadbay.rules.keys import format_key_decimal

FIELDS = {"id": {"type": "decimal"}, "name": {}}


@contextmanager
def delivering_like_format_3():
    """Deliver each key with the digits of its file, and record nothing about them."""
    with (
        mock.patch.multiple(KeyFormatter, prepare=lambda self: None, format_shipment=lambda self, shipment: shipment),
        mock.patch("loadbay.clearing.retention.record_key_digits"),
    ):
        yield


@pytest.fixture
def api(bay, stack):
    """An API that stores names by the text of their keys, and answers 404 to the delete of an unknown key."""

    def answer(request):
        if request.method != "DELETE":
            endpoint.names[request.body["id"]] = request.body["name"]
            return None
        return (204, "") if endpoint.names.pop(request.path.rpartition("/")[2], None) else (404, "")

    def write_feed(fields=FIELDS):
        target = {"url": endpoint.url, "delete_url": endpoint.url + "/{id}"}
        bay.feed(fields, target=target, on_duplicate="replace", snapshot={})

    endpoint = stack.enter_context(Endpoint(answer))
    endpoint.names = {}
    endpoint.write_feed = write_feed
    write_feed()
    return endpoint


@given(st.integers(-(10**12), 10**12), st.integers(0, 6), st.integers(0, 4), st.none() | st.integers(0, 8))
def test_equal_decimals_get_equal_digits(unscaled, places, extra_zeros, scale):
    value = Decimal(unscaled).scaleb(-places)
    forms = pl.DataFrame({"id": [f"{value:f}", f"{value:.{places + extra_zeros}f}"]})
    first, second = forms.select(format_key_decimal(pl.col("id"), scale))["id"]
    assert first == second
    assert Decimal(first) == value
    assert len(first.partition(".")[2]) >= (scale or 0)


@pytest.mark.parametrize("purge", ["never", "before upgrade", "after upgrade"])
def test_api_key_keeps_delivered_digits(bay, api, purge):
    with delivering_like_format_3():
        bay.take("1.50,Ann", "2.00,Bob", "3,Cy")
        if purge == "before upgrade":
            assert bay.project.purge(older_than="0s")
    if purge == "after upgrade":
        assert bay.project.purge(older_than="0s")
    second_key = "2.00" if purge == "before upgrade" else "2.0"
    assert bay.take(f"{second_key},Bobby", "3,Cy", "4.0,Di").exit_status == 0
    assert api.names == {"2.00": "Bobby", "3": "Cy", "4": "Di"}


def test_api_delete_removes_every_delivered_form(bay, api):
    with delivering_like_format_3():
        bay.take("1.50,Ann", "3,Cy")
        bay.take("1.5,Anne", "3,Cy")
    assert bay.take("3,Cy").exit_status == 0
    assert api.names == {"3": "Cy"}


def test_send_in_doubt_is_repeated_with_its_digits(bay, api):
    with delivering_like_format_3(), interrupted_at("send written"):
        bay.take("1.50,Ann", "2.50,Bob")
    assert bay.project.deliver().exit_status == 0
    assert api.names == {"1.50": "Ann", "2.5": "Bob"}


def test_adopted_key_keeps_its_digits(bay, api, tmp_path):
    bay.take("3,Cy")
    api.names |= {"1.50": "Ann", "2.00": "Bob"}
    (tmp_path / "keys.csv").write_text("id,name\n1.50,Ann\n2.00,Bob\n3,Cy\n")
    bay.project.adopt("test", tmp_path / "keys.csv")
    assert bay.take("2,Bobby", "3,Cy").exit_status == 0
    assert api.names == {"2.00": "Bobby", "3": "Cy"}


def test_edited_scale_changes_no_key(bay, api):
    api.write_feed(FIELDS | {"id": {"type": "decimal", "scale": 2}})
    bay.take("1.5,Ann", "2,Bob")
    api.write_feed(FIELDS | {"id": {"type": "decimal", "scale": 3}})
    assert bay.take("2,Bobby", "3.125,Cy").exit_status == 0
    assert api.names == {"2.00": "Bobby", "3.125": "Cy"}


def test_inserted_key_keeps_its_digits_after_switch_to_replace(bay, api):
    bay.feed(FIELDS, target={"url": api.url})
    bay.take("1.50,Ann")
    bay.feed(FIELDS, target={"url": api.url}, on_duplicate="replace")
    assert bay.take("1.5,Anne").exit_status == 0
    assert api.names == {"1.50": "Anne"}


def test_erase_removes_recorded_digits(bay, api):
    with delivering_like_format_3():
        bay.take("1.50,Ann", "2.50,Bob")
    bay.take("1.50,Ann", "2.50,Bobby")
    bay.project.erase("test", "1.5", reason="requested")
    with bay.project.services.stage.read() as tx:
        assert tx.key_digits.get("test", pl.Series(["1.5", "2.5"]))["digits"].to_list() == ["2.50"]


@pytest.mark.sampled
@pytest.mark.parametrize("kind", receivers.TABLES)
def test_table_key_is_matched_by_stored_digits(bay, request, stack, kind):
    receiver = kind(request, stack)
    target = receiver.settings | receiver.deleting | {"lines_table": f"{receiver.settings['table']}_line"}
    settings = {"lines": {"fields": {"item": {}}}, "on_duplicate": "replace", "delete_when": "name = 'D'"}
    bay.feed(FIELDS, target=target, **settings)
    receiver.connect(bay)
    receiver.sql(f"CREATE TABLE {receiver.table} (id varchar(20) PRIMARY KEY, name varchar(20))")
    receiver.sql(f"CREATE TABLE {receiver.table}_line (id varchar(20), item varchar(20))")
    receiver.sql(f"INSERT INTO {receiver.table} VALUES ('1.50', 'Ann'), ('1.500', 'Anne'), ('2.00', 'Bob')")
    receiver.sql(f"INSERT INTO {receiver.table}_line VALUES ('1.50', 'a'), ('2.00', 'b'), ('2.0', 'b')")
    assert bay.take("1.5,D,a", "2,Bobby,c", "3.0,Cy,d", header="id,name,item").exit_status == 0
    assert receiver.rows(["id", "name"]) == [("2.00", "Bobby"), ("3", "Cy")]
    assert receiver.sql(f"SELECT * FROM {receiver.table}_line ORDER BY 1") == [("2.00", "c"), ("3", "d")]
    assert bay.cli("verify", "--target").status == 0


def test_verify_reports_key_in_two_forms(bay):
    bay.feed(FIELDS, target=TABLE, on_duplicate="replace")
    bay.take("1.5,Ann")
    bay.sql("INSERT INTO t VALUES ('1.50', 'Stale')")
    assert "is in the target 2 times" in bay.cli("verify", "--target").out
