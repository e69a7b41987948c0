"""A secret that a target repeats is masked before it is stored or shown."""

import base64
import html
import json
import uuid
from urllib.parse import quote, quote_plus

import pytest
from servers.endpoint import Endpoint
from support import make_feed

from loadbay.core.secrets import mask, parse_url
from loadbay.sources import open_source


@pytest.fixture
def token(monkeypatch):
    """A new secret for each test, since a process never forgets one."""
    value = f"t0{uuid.uuid4().hex[:10]}"
    monkeypatch.setenv("HOOK", value)
    return value


@pytest.mark.parametrize(
    ("suffix", "headers"),
    [("/${HOOK}", {}), ("?t=${HOOK}", {}), ("", {"X-Custom": "v1 ${HOOK}"}), ("?site_key=${HOOK}", {})],
    ids=str,
)
def test_echoed_token_is_masked(bay, stack, token, suffix, headers):
    def answer(request):
        echo = f"at {request.path} {request.headers.get('X-Custom')}"
        return 422 if request.body["id"] == "2" else 200, json.dumps({"message": echo})

    api = stack.enter_context(Endpoint(answer))
    target = {"url": api.url + suffix, "headers": headers, "answer": "message"}
    bay.feed(target=target, source={"reply": "replies"})
    bay.take("1,Ann", "2,Bob")
    assert "***" in bay.row("1:2").answer
    assert "***" in bay.row("1:3").error_detail
    assert token not in bay.cli("rows", "--json").out
    files = [path for path in bay.folder.rglob("*") if path.is_file()]
    assert [path for path in files if token.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    "encode",
    [
        str,
        quote,
        quote_plus,
        html.escape,
        lambda text: quote(quote(text, safe="")),
        lambda text: quote(text, safe="").replace("%2F", "%2f"),
        lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
        lambda text: base64.b64encode(text.encode()).decode().rstrip("="),
    ],
)
def test_encoded_token_is_masked(monkeypatch, token, encode):
    secret = f"{token}/+ é&="
    monkeypatch.setenv("SOURCE_TOKEN", secret)
    parse_url("sftp://host/${SOURCE_TOKEN}/in", "source.url")
    assert mask(f"No <{encode(secret)}>") == "No <***>"


def test_token_in_url_variable_is_masked(monkeypatch, token):
    monkeypatch.setenv("API_URL", f"https://api.invalid/invoices/T0{token}{token}")
    url = parse_url("${API_URL}", "target.url")
    assert mask(url.text) == "https://api.invalid/invoices/***"


@pytest.mark.parametrize(
    "written",
    ["postgresql://${DB_USER}@${DB_HOST}/${ERP}", "https://${ERP}/${API}/${TENANT}/${ERP}?company_code=${TENANT}"],
)
def test_address_variables_are_not_masked(monkeypatch, written):
    values = {"DB_USER": "shopper", "DB_HOST": "db.invalid", "ERP": "warehouse", "API": "v2", "TENANT": "northwind"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    text = parse_url(written, "target.url").text
    assert mask(text) == text


def test_refusals_are_grouped_by_http_status(bay, stack):
    api = stack.enter_context(Endpoint(lambda request: (int(request.body["name"]), "")))
    bay.feed(target={"url": api.url})
    bay.take("1,422", "2,422")
    (problem,) = bay.project.problems()
    assert "answered 422" in problem.cause


def test_token_in_source_path_is_masked(monkeypatch, token):
    monkeypatch.setenv("SOURCE_TOKEN", token)
    source = open_source(make_feed("id", source={"url": "ftps://user:ftps-s3cret@host.invalid/${SOURCE_TOKEN}/in"}))
    assert source.show("a.csv").endswith("host.invalid/***/in/a.csv")
    assert source.show("../done/a.csv").endswith("host.invalid/***/done/a.csv")
