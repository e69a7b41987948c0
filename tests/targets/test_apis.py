"""APIs as they are: their answers, logins, addresses, and many requests at once."""

import json
import ssl
import threading
from contextlib import nullcontext

import pytest
import trustme
from bay import interrupted_at
from servers.endpoint import DROP, Endpoint


@pytest.fixture
def api(bay, stack):
    def connect(answer=lambda request: None, /, path="", **target):
        endpoint = stack.enter_context(Endpoint(answer))
        bay.feed(target={"url": endpoint.url + path} | target)
        return endpoint

    return connect


def answers(bay):
    return [row.answer for row in bay.project.rows()]


def test_answers_are_kept_until_they_are_erased_or_purged(bay, api):
    def answer(request):
        return 200, json.dumps({"all": [{"ok": row["id"] != "2", "no": f"DOC-{row['id']}"} for row in request.rows]})

    api(answer, batch_size=10, results="all", refused_if="!ok", answer="no")
    bay.take("1,Ann", "2,Bob", "3,Cy")
    assert answers(bay) == ["DOC-1", None, "DOC-3"] and 'delivered, answer "DOC-3"' in bay.cli("history", "1:4").out
    bay.project.erase("test", "1")
    assert answers(bay) == [None, None, "DOC-3"]
    bay.project.purge(older_than="0s")
    assert answers(bay) == [None] * 3


def test_a_response_without_an_answer_still_delivers_and_warns(bay, api):
    api(lambda request: (201, '{"no": 4711}' if request.body["id"] == "1" else "Created"), answer="no")
    assert len(bay.take("1,Ann", "2,Bob").warnings) == 1 and answers(bay) == [4711, None]


def test_a_function_gives_answers(bay):
    (bay.folder / "numbering.py").write_text("def put(batch):\n    batch.answer(1, {'no': 7})\n")
    bay.feed(target={"call": "numbering:put"})
    bay.take("1,Ann", "2,Bob")
    assert answers(bay) == [None, {"no": 7}]


def test_a_field_in_the_address_stays_in_its_segment(bay, api):
    endpoint = api(path="/{id}?by={name}", method="PUT")
    bay.take("a/../b?x#y,Ä &", "..,Bob", "{name},Cy")
    assert [request.path for request in endpoint.requests] == [
        "/rows/a%2F..%2Fb%3Fx%23y?by=%C3%84%20%26",
        "/rows/%7Bname%7D?by=Cy",
    ]
    assert "cannot stand in the path" in bay.row("1:3").error_detail


@pytest.mark.parametrize(("lasts", "tokens"), [(3600, 2), (0.001, 4)])
def test_a_token_is_renewed_when_it_ends_and_once_on_a_401(bay, api, stack, lasts, tokens):
    def token(request):
        return 200, json.dumps({"access_token": f"token-{len(logins.requests)}", "expires_in": lasts})

    logins = stack.enter_context(Endpoint(token))
    oauth = {"token_url": logins.url, "client_id": "us", "client_secret": "s3cret", "scope": "write"}
    endpoint = api(
        lambda request: (401, "") if request.headers["Authorization"] == "Bearer token-1" else None, oauth=oauth
    )
    assert bay.take("1,Ann", "2,Bob", "3,Cy").exit_status == 0 and len(endpoint.rows()) == 3
    assert [request.body for request in logins.requests] == ["grant_type=client_credentials&scope=write"] * tokens
    for status, exit_status in ((401, 2), (503, 4)):
        logins.answer = lambda request, status=status: (status, "")
        assert bay.take(f"{status},Di").exit_status == exit_status and "ERROR" not in bay.statuses().values()


def test_requests_are_in_flight_together(bay, api):
    together = threading.Barrier(4, timeout=10)
    endpoint = api(lambda request: (together.wait(), None)[1], connections=4)
    assert bay.take(*(f"{n},Ann" for n in range(8))).exit_status == 0 and len(endpoint.rows()) == 8


@pytest.mark.parametrize("mishap", [DROP, (503, ""), (429, ""), (401, "")], ids=str)
@pytest.mark.parametrize("is_killed", [False, True])
def test_one_of_many_that_fails_is_neither_skipped_nor_doubled(bay, api, mishap, is_killed):
    endpoint = api(lambda request: {"1": mishap, "4": (422, "no")}.get(request.body["id"]), connections=4)
    with interrupted_at("answer recorded") if is_killed else nullcontext():
        bay.take(*(f"{n},Ann" for n in range(7)))
    assert bay.row("1:3").status == "READY"
    endpoint.answer = lambda request: (422, "no") if request.body["id"] == "4" else None
    bay.project.deliver()
    assert sorted(row["id"] for row in endpoint.rows()) == list("012356")
    assert bay.project.files()[0].rows == {"COMPLETED": 6, "ERROR": 1} and bay.project.verify() == []


def test_no_row_is_lost_when_the_last_of_many_requests_is_refused(bay, stack):
    api = stack.enter_context(
        Endpoint(lambda request: (422, "no") if any(row["id"] == "38" for row in request.rows) else None)
    )
    bay.feed(target={"url": api.url, "connections": 4, "batch_size": 3})
    report = bay.take(*(f"{id},{'Ann' * bool(id % 7)}" for id in range(40)))
    assert sorted(int(row["id"]) for row in api.rows()) == [id for id in range(40) if id % 7 and id != 38]
    assert report.files[0].rows == {"COMPLETED": 33, "ERROR": 7} and bay.project.verify() == []


@pytest.mark.parametrize("status", [404, 410])
def test_a_row_whose_own_address_is_not_there_holds_up_no_other(bay, api, status):
    api(lambda request: (status, "no such order") if request.path.endswith("/1") else None, path="/{id}", method="PUT")
    bay.take("1,Ann", "2,Bob")
    assert bay.statuses() == {"1:2": "ERROR", "1:3": "COMPLETED"} and "no such order" in bay.row("1:2").error_detail


@pytest.mark.parametrize("wait", ["600", "20.0"])
@pytest.mark.parametrize("by_token_server", [False, True])
def test_a_wait_that_a_server_asks_for_outlasts_the_run(bay, api, stack, wait, by_token_server):
    busy = stack.enter_context(Endpoint(lambda request: (429, "", {"Retry-After": wait})))
    oauth = {"token_url": busy.url, "client_id": "us", "client_secret": "s3cret"}
    api(oauth=oauth) if by_token_server else bay.feed(target={"url": busy.url})
    assert bay.take("1,Ann").exit_status == bay.project.run().exit_status == 4 and len(busy.requests) == 1
    bay.project.resume("test")
    assert bay.project.run().exit_status == 4 and len(busy.requests) == 2


def test_the_token_server_gets_further_fields_and_its_words_are_shown(bay, api, stack):
    def token(request):
        return 401, json.dumps({"error": "invalid_client", "error_description": "The secret s3cret has expired"})

    logins = stack.enter_context(Endpoint(token))
    api(oauth={"token_url": logins.url, "client_id": "us", "client_secret": "s3cret", "params": {"audience": "a b"}})
    (trouble,) = bay.take("1,Ann").troubles
    assert "has expired" in trouble.message and "s3cret" not in trouble.message
    assert all("audience=a+b" in request.body for request in logins.requests)


def test_an_api_with_its_own_authority_that_wants_a_client_certificate(bay, stack):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode, ours = ssl.CERT_REQUIRED, authority.issue_cert("loadbay.example")
    for name, pem in {"ca": authority.cert_pem, "cert": ours.cert_chain_pems[0], "key": ours.private_key_pem}.items():
        pem.write_to_path(bay.folder / f"{name}.pem")
    endpoint = stack.enter_context(Endpoint(tls=tls))
    target = {"url": endpoint.url.replace("http", "https")}
    for more, says in [({}, "target.ca_file"), ({"ca_file": "gone.pem"}, "`target.ca_file` cannot be used")]:
        bay.feed(target=target | more)
        assert says in bay.take(f"{len(more)},Ann").troubles[0].message
    bay.feed(target=target | {"ca_file": "ca.pem", "client_cert": "cert.pem", "client_key": "key.pem"})
    assert bay.project.run().exit_status == 0 and len(endpoint.rows()) == 2


def test_an_answer_that_is_no_whole_text_still_delivers(bay, api):
    api(lambda request: (201, r'{"no": "A\ud800"}'), answer="no")
    assert bay.take("1,Ann").exit_status == 0 and answers(bay) == ["A?"]
