"""Unchanged rows are sent again exactly if the feed delivers to another destination."""

import hashlib

import pytest
from servers.endpoint import Endpoint

from loadbay.delivering.destination import compute_fingerprint
from loadbay.settings import TargetSettings

URL = "https://api.invalid/rows"
OAUTH = {"token_url": "https://login.invalid", "client_id": "loadbay", "client_secret": "${CLIENT_SECRET}"}


@pytest.fixture
def api(bay, stack):
    def write_feed(query="", **headers):
        target = {"url": endpoint.url + query, "delete_url": endpoint.url + "/{id}", "headers": headers}
        bay.feed(target=target, on_duplicate="replace", snapshot={})

    endpoint = stack.enter_context(Endpoint())
    endpoint.write_feed = write_feed
    return endpoint


def test_changed_tenant_header_resends_rows(bay, api):
    api.write_feed(**{"X-Tenant": "test", "Authorization": "Bearer first-token"})
    bay.take("1,Ann", "2,Bob")
    api.write_feed(**{"X-Tenant": "test", "Authorization": "Bearer second-token"})
    bay.take("1,Ann", "2,Bobby")
    api.write_feed(**{"X-Tenant": "production", "Authorization": "Bearer second-token"})
    assert bay.take("2,Bobby", "1,Ann").exit_status == 0
    assert [(request.headers["X-Tenant"], request.body["name"]) for request in api.requests] == [
        ("test", "Ann"),
        ("test", "Bob"),
        ("test", "Bobby"),
        ("production", "Bobby"),
        ("production", "Ann"),
    ]


def test_format_3_fingerprint_resends_nothing(bay, api):
    api.write_feed("?api_key=key-of-format-3&tenant=test&v=2", **{"X-Tenant": "test"})
    bay.take("1,Ann", "2,Bob")
    origin = api.url.removesuffix("/rows")
    parts = origin, "/rows", "{'api_key': '***', 'tenant': '***', 'v': '2'}", None, None, api.url + "/{id}"
    with bay.project.services.stage.write("test") as tx:
        tx.feeds.note("test", target_form=hashlib.sha256(repr(parts).encode()).hexdigest()[:16])
    assert bay.take("1,Ann", "2,Bobby").exit_status == 0
    assert [row["name"] for row in api.rows()] == ["Ann", "Bob", "Bobby"]


@pytest.mark.parametrize(
    ("settings", "variable", "is_other_destination"),
    [
        ({"headers": {"X-Tenant": "${VALUE}"}}, "VALUE", True),
        ({"headers": {"X-Tenant-Key": "${TENANT_KEY}"}}, "TENANT_KEY", True),
        ({"url": URL + "?company_code=${VALUE}"}, "VALUE", True),
        ({"url": URL + "/${VALUE}"}, "VALUE", True),
        ({"url": "https://${VALUE}:password@api.invalid"}, "VALUE", True),
        ({"delete_url": URL + "/{id}?shop=${VALUE}"}, "VALUE", True),
        ({"oauth": OAUTH | {"client_id": "${VALUE}"}}, "VALUE", True),
        ({"oauth": OAUTH | {"params": {"audience": "${VALUE}"}}}, "VALUE", True),
        ({"headers": {"X-Api-Key": "${VALUE}"}}, "VALUE", False),
        ({"headers": {"X-Custom": "${ERP_TOKEN}"}}, "ERP_TOKEN", False),
        ({"headers": {"User-Agent": "${VALUE}"}}, "VALUE", False),
        ({"url": URL + "/${ERP_TOKEN}"}, "ERP_TOKEN", False),
        ({"url": URL + "?sig=${VALUE}"}, "VALUE", False),
        ({"url": "https://user:${VALUE}@api.invalid"}, "VALUE", False),
        ({"oauth": OAUTH}, "CLIENT_SECRET", False),
    ],
    ids=str,
)
def test_fingerprint_ignores_only_credentials(monkeypatch, settings, variable, is_other_destination):
    target = TargetSettings.model_validate({"url": URL} | settings)
    monkeypatch.setenv(variable, "first")
    first_fingerprint = compute_fingerprint(target)
    monkeypatch.setenv(variable, "second")
    assert (compute_fingerprint(target) != first_fingerprint) == is_other_destination
