"""Every route as each kind of visitor, and the rules of logging in."""

import re

import pytest
from fastapi.testclient import TestClient

from loadbay.portal import (
    make_app,
)
from loadbay.portal.server import ROUTERS

PASSWORD = "correct horse"
PUBLIC = {"/login", "/setup", "/health"}
SECRET = "Zanzibar"
BODIES = {
    "/api/rows/{row}/fix": {"values": {"name": "Ann"}},
    "/api/rows/{row}/accept": {"reason": "r"},
    "/api/rows/fix": {"column": "name", "value": "Ann", "rows": ["1:2"]},
    "/api/rows/cells": {"cells": {"1:2": {"name": "Ann"}}},
    "/api/rows/mend": {"column": "name", "how": "case", "value": "upper", "feed": "secret"},
    "/api/rows/replace": {"column": "name", "values": {" ": "Ann"}, "file": 1},
    "/api/rows/{row}/add-line": {"values": {"name": "Ann"}},
    "/api/feeds/{feed}/remembered": {"column": "name", "old": "a", "new": "b"},
    "/api/rows/reopen": {"rows": ["1:2"]},
    "/api/rows/approve": {"rows": ["1:2"]},
    "/api/files/{file}/approve": {"reason": "r"},
    "/api/rows/retry": {"feed": "secret"},
    "/api/rows/dismiss": {"reason": "r", "file": 1},
    "/api/files/{file}/withdraw": {"reason": "r"},
    "/api/feeds/{feed}/abandon": {"reason": "r"},
    "/api/feeds/{feed}/repeat": {"reason": "r"},
    "/api/rows/{row}/note": {"text": "Asked"},
    "/api/rows/assign": {"rows": ["1:2"]},
    "/api/users": {"name": "new", "role": "admin"},
    "/api/users/{name}": {"role": "admin"},
    "/api/password": {"old": "not this one", "new": "another password"},
}
QUERIES = {"/find": {"key": SECRET}, "/api/search": {"text": SECRET}, "/parts/controls": {"change": 1}}
QUERIES |= {"/parts/remember/{row}": {"change": 1}}
QUERIES |= {path: {"feed": "secret"} for path in ("/rows", "/api/suggestions", "/parts/fixes", "/parts/values/name")}
ROUTES = [
    (method, route.path.replace("{column:path}", "name"))
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
]


@pytest.fixture
def client(bay):
    fields = {"id": {"required": True}, "name": {"required": True}, "total": {"type": "decimal", "value": "1"}}
    bay.feed(fields, name="secret", amount="total")
    bay.take(f"{SECRET},", f"{SECRET},Ann")
    bay.project.fix("1:2", {"name": " "})
    bay.feed(name="other", source={"url": "other"})
    return TestClient(make_app(bay.project), follow_redirects=False)


def as_user(client, bay, role, *feeds):
    bay.project.add_user("someone", role, feeds=feeds)
    client.headers["Authorization"] = f"Bearer {bay.project.create_token('someone')}"


def ask(client, method, path):
    values = {
        "feed": "secret",
        "file": 1,
        "row": "1:2",
        "change": 1,
        "name": "someone",
        "id": "1:2" if "rows" in path else 1,
    }
    files = (
        {"file": ("a.csv", "id,name\n9,Ann\n")}
        if method == "POST" and path.endswith(("/files", "/sheet", "-list"))
        else None
    )
    body = BODIES.get(path) if method != "GET" else None
    return client.request(method, path.format(**values), json=body, files=files, params=QUERIES.get(path))


def state(bay):
    return list(bay.project.rows()), bay.project.status(), bay.project.users()


def submit(client, page, **values):
    form = re.search(r'name="form" value="(.*?)"', client.get(page).text)[1]
    return client.post(page.partition("?")[0], data={"form": form, **values})


def test_a_stranger_gets_nothing(bay, client):
    before = state(bay)
    for method, path in [*ROUTES, ("GET", "/api/openapi.json"), ("GET", "/static/grid.js"), ("GET", "/api/none")]:
        if path not in PUBLIC:
            answer, is_page = (
                ask(client, method, path),
                method == "GET" and not path.startswith(("/api", "/metrics", "/parts")),
            )
            assert answer.status_code == (303 if is_page else 401), path
            assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
    assert state(bay) == before and client.get("/health").json() == {"status": "ok"}


def test_a_viewer_reads_all_and_changes_nothing(bay, client):
    as_user(client, bay, "viewer")
    before = state(bay)
    for method, path in ROUTES:
        if path not in {*PUBLIC, "/logout", "/api/tokens/{id}"}:
            assert ask(client, method, path).status_code == (200 if method == "GET" and "users" not in path else 403), (
                path
            )
    assert state(bay) == before


def test_an_operator_of_another_feed_neither_sees_nor_changes_it(bay, client):
    as_user(client, bay, "operator", "other")
    before = state(bay)
    for method, path in ROUTES:
        answer = ask(client, method, path)
        assert answer.status_code < 500 and (answer.status_code in (403, 404) or "{" not in path), path
        assert "f1.csv" not in answer.text and (SECRET not in answer.text or path == "/find"), path
        assert not re.search(r"\bsecret\b", answer.text) or answer.status_code == 404, path
    assert state(bay) == before


def test_an_operator_clears_rows_through_the_api(bay, client):
    as_user(client, bay, "operator", "secret")
    (row,) = client.get("/api/rows", params={"status": "ERROR"}).json()
    assert client.post("/api/rows/1:2/fix", json={"values": {"name": "Ann"}, "version": 0}).status_code == 409
    change = client.post("/api/rows/1:2/fix", json={"values": {"name": "Ann"}, "version": row["version"]}).json()
    assert change["rows"] == {"READY": 1} and client.get("/api/rows/1:2").json()["events"][-1]["author"] == "someone"
    assert client.post(f"/api/changes/{change['id']}/undo").json()["rows"] == {"ERROR": 1}
    assert client.get("/api/files/1/errors").text.startswith("\ufeffid,name,Row_Id,Error_Detail")
    assert client.post("/api/rows/dismiss", json={"raeson": "r"}).status_code == 422
    assert 'loadbay_rows{feed="secret",status="ERROR"} 1.0' in client.get("/metrics").text
    bay.project.revoke_tokens("someone")
    assert client.get("/api/rows").status_code == 401


def test_a_login_needs_its_token_to_change_anything_and_expires(bay, client):
    assert bay.cli("user", "add", "kim", "--role", "operator", stdin=PASSWORD).status == 0
    assert client.post("/login", data={"name": "kim", "password": PASSWORD}).status_code == 403
    assert submit(client, "/login", name="kim", password=PASSWORD, next="//elsewhere").headers["Location"] == "/"
    assert client.post("/api/feeds/secret/pause").status_code == 403
    token = re.search(r'name="csrf" content="(.*?)"', client.get("/").text)[1]
    assert client.post("/api/feeds/secret/pause", headers={"X-CSRF-Token": token}).status_code == 200
    bay.configure(portal={"login_lifetime": "1ms"})
    client = TestClient(make_app(bay.project), follow_redirects=False)
    assert submit(client, "/login", name="kim", password=PASSWORD).status_code == 303
    assert client.get("/api/rows").status_code == 401


def test_logins_are_throttled(bay, client):
    bay.project.add_user("kim", "viewer", password=PASSWORD)
    attempts = [submit(client, "/login", name="kim", password=word).status_code for word in [*"abcde", PASSWORD]]
    assert attempts == [403] * 5 + [429]
    bay.project.change_user("kim", password=PASSWORD)
    assert submit(client, "/login", name="kim", password=PASSWORD).status_code == 303
    assert "in some letter case" in bay.cli("user", "add", "Kim", "--no-password").err


def test_correct_logins_do_not_count(bay, client, set_limits):
    set_limits(failed_logins_per_user="1 per minute")
    bay.project.add_user("kim", "viewer", password=PASSWORD)
    assert [submit(client, "/login", name="kim", password=PASSWORD).status_code for _ in range(2)] == [303, 303]


def test_the_first_admins_link_works_once(bay, client):
    token = bay.project.services.logins.invite_first_admin()
    attempts = [("wrong", "eve"), (token, "kim"), (token, "kim"), (token, "eve")]  # the third is a double click
    answers = [submit(client, "/setup?token=x", token=token, name=name, password=PASSWORD) for token, name in attempts]
    assert [answer.status_code for answer in answers] == [400, 303, 303, 400]
    assert [user.name for user in bay.project.users()] == [
        "kim"
    ] and not bay.project.services.logins.invite_first_admin()


def test_uploads_have_a_limit(bay, client):
    bay.configure(portal={"max_upload": "1 KB"})
    as_user(client := TestClient(make_app(bay.project)), bay, "operator")
    answer = client.post("/api/feeds/secret/files", files={"file": ("a.csv", "x" * 2000)})
    assert answer.status_code == 413 and "max_upload" in answer.json()["detail"]
    endless = client.post("/api/rows/retry", content=iter([b" " * 2000]), headers={"Content-Type": "application/json"})
    assert endless.status_code == 413
