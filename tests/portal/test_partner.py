"""Partners: what is open to them, and that nothing of ours reaches them."""

import re

import pytest
from bay import TABLE
from browsing import PASSWORD, cell, press, serving, type_in
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from test_access import BODIES, QUERIES, ROUTES

from loadbay import UsageError
from loadbay.portal import make_app, partner
from loadbay.project.partner import Partner

# Another feed with its file and row, a look-up with its answers, the target, a note, a clerk, and an adopted key.
OURS = [
    "rival",
    "Zanzibar",
    "debtors",
    "4711",
    "4712",
    "4713",
    "no_refunds",
    "target.db",
    "Chaser",
    "kimberly",
    "OLD-1",
]
OWN = [
    (method, route.path.removeprefix("/partner"))
    for r in (partner.pages, partner.api)
    for route in r.routes
    for method in route.methods
]
OF_ANY_USER = {"/login", "/setup", "/health", "/logout", "/account", "/api/password", "/api/tokens", "/api/tokens/{id}"}
FIELDS = {
    "id": {"required": True},
    "name": {"required": True},
    "customer": {"lookup": "debtors.number", "type": "integer", "max": 4712},
    "twice": {"value": "customer || 'x'", "pattern": "4711x"},
}


@pytest.fixture
def client(bay):
    (bay.folder / "debtors.csv").write_text("code,number\nA,4711\nB,4712\nC,4713\n")
    bay.sql("CREATE TABLE t (id, name CONSTRAINT no_refunds CHECK (name <> 'Refund'), customer, twice)")
    checks = [{"name": "known", "expect": "customer < 4712"}]
    more = {"lookups": {"debtors": {"file": "debtors.csv"}}, "checks": checks, "source": {"reply": "../out"}}
    bay.feed(FIELDS, name="acme", target=TABLE | {"create": False}, **more)
    bay.feed(name="rival", source={"url": "other"}, target=None)
    bay.drop("rival.csv", "id,name\nZanzibar,\n", "other")
    bay.project.import_files("rival")
    bay.project.adopt("acme", bay.drop("old.csv", "id,name,customer\nOLD-1,Ann,A\n", "lists"))
    bay.take("1,,A", "2,Refund,A", "3,Cy,AA", "4,Di,B", "5,Ed,C", "6,Fay,A", "6,Fay,A", header="id,name,customer")
    bay.project.add_user("kimberly", "operator")
    kim = bay.project.acting_as("kimberly")
    kim.note("3:2", "Chaser sent")
    kim.assign(["3:2"], "kimberly")
    kim.fix("3:2", {"name": " "}, reason="Chaser")
    bay.project.add_user("pat", "partner", feeds=["acme"], password=PASSWORD)
    client = TestClient(make_app(bay.project), follow_redirects=False)
    client.headers["Authorization"] = f"Bearer {bay.project.create_token('pat')}"
    return client


def ask(client, method, path, feed, file, row):
    values = {"feed": feed, "file": file, "row": row, "change": 1, "name": "pat", "id": row if "rows" in path else file}
    files = {"file": ("a.csv", "id,name,customer\n9,Ann,C\n")} if method == "POST" and path.endswith("/files") else None
    body = {"cells": {row: {"name": "Al"}}} if path.endswith("cells") else BODIES.get(path) if method != "GET" else None
    query = {"file": file} if path == "/api/rows" else QUERIES.get(path)
    return client.request(method, path.format(**values), json=body, files=files, params=query)


def leaks(answer):
    text = re.sub(r"[0-9a-f]{64}|\d:[0-9a-f:]{8,}|\.\d{6}", "", answer.text)  # hashes and times may hold any digits
    return [word for word in OURS if word in text]


def test_every_route_of_the_team_is_closed(bay, client):
    before = list(bay.project.rows()), bay.project.status(), bay.project.users()
    closed = [route for route in ROUTES if route not in OWN and route[1] not in OF_ANY_USER]
    closed += [("GET", "/api/openapi.json"), ("GET", "/static/../rows"), *((m, "/partner" + path) for m, path in OWN)]
    assert len(closed) > 70
    for method, path in closed:
        answer = ask(client, method, path, "acme", 3, "3:2")
        assert answer.status_code in (404, 405) and not leaks(answer), path
    assert (list(bay.project.rows()), bay.project.status(), bay.project.users()) == before


def test_no_open_route_tells_anything_of_ours(bay, client):
    for method, path in [*OWN, ("GET", "/account")]:
        for line in range(2, 9) if "rows/" in path else [2]:
            answer = ask(client, method, path, "acme", 3, f"3:{line}")
            assert answer.status_code < 500 and not leaks(answer), (path, line)
            assert method != "GET" or answer.status_code == 200, path
    assert not leaks(client.get("/files/3?rows=all"))


def test_problems_of_a_rule_that_has_been_renamed_tell_nothing_either(bay, client):
    bay.edit("feeds/acme.toml", "twice", "again")
    bay.edit("feeds/acme.toml", "known", "listed")
    assert not leaks(client.get("/api/rows?file=3"))


def test_a_snapshot_lists_no_adopted_key(bay):
    target = TABLE | {"on_delete": "delete"}
    bay.feed(snapshot={}, on_duplicate="replace", source={"reply": "../out"}, target=target)
    bay.project.adopt("test", bay.drop("old.csv", "id,name\nOLD-1,Ann\n1,Bob\n", "lists"))
    assert bay.take("1,Bob", deliver=False).files[0].deletes == 1
    bay.project.add_user("pat", "partner", feeds=["test"])
    client = TestClient(make_app(bay.project), headers={"Authorization": f"Bearer {bay.project.create_token('pat')}"})
    for path in ("/api/files/2/reply", "/api/rows?file=2", "/files/2", "/rows/2:3"):
        assert (answer := client.get(path)).status_code == 200 and not leaks(answer), path


@pytest.mark.parametrize("file", [1, 2], ids=["of another feed", "adopted"])
def test_other_files_do_not_exist(bay, client, file):
    before = list(bay.project.rows())
    for method, path in OWN:
        if "{" in path or path.startswith("/api/rows"):
            answer, missing = (ask(client, method, path, "other", id, f"{id}:2") for id in (file, 99))
            assert answer.status_code == 404 and answer.text == missing.text, path
    assert client.get("/feeds/rival").status_code == 404 and list(bay.project.rows()) == before


def test_a_partner_corrects_only_open_rows_that_the_target_cannot_hold(bay, client):
    def fix(row, **more):
        return client.post(f"/api/rows/{row}/fix", json={"values": {"name": "Al"}, **more})

    assert "kimberly" not in (stale := fix("3:2", version=0)).text and stale.status_code == 409
    assert [fix("3:2", remember=True).status_code, fix("3:7").status_code] == [403, 400]
    bay.sql("UPDATE loadbay_row SET may_be_in_target = 1 WHERE file_id = 3 AND line = 3", ".loadbay/stage.db")
    assert [fix(row).status_code for row in ("3:3", "3:2", "3:2")] == [400, 200, 400]
    bay.project.run("acme")
    assert bay.sql("SELECT id, name FROM t ORDER BY 1") == [("1", "Al"), ("6", "Fay")]


def test_a_returned_file_leads_to_the_rows_that_are_still_open(bay, client):
    errors = client.get("/api/files/3/errors").content.replace(b"1, ,A", b"1,Al,A")
    (file,) = client.post("/api/feeds/acme/files", files={"file": ("e.csv", errors)}).json()["files"]
    assert 'href="/files/3">That file shows' in (page := client.get(f"/files/{file['id']}")).text and not leaks(page)
    assert (bay.row("3:2").status, bay.row("3:4").status) == ("READY", "ERROR")


def test_an_outage_and_a_failed_file_name_no_look_up(bay, client):
    bay.edit("feeds/acme.toml", "key =", "limits = { max_errors = 0 }\nkey =")
    answer = ask(client, "POST", "/api/feeds/{feed}/files", "acme", 3, "")
    assert answer.json()["files"][0]["status"] == "FAILED" and not leaks(answer)
    (bay.folder / "debtors.csv").unlink()
    for path in ("/api/feeds/{feed}/files", "/api/rows/{row}/fix"):
        answer = ask(client, "POST", path, "acme", 3, "3:2")
        assert answer.status_code == 503 and not leaks(answer)


def test_a_partner_needs_feeds_and_the_team_has_no_partners_route(bay, client):
    with pytest.raises(UsageError, match="only its own feeds"):
        bay.project.change_user("pat", feeds=[])
    client.headers["Authorization"] = f"Bearer {bay.project.create_token('kimberly')}"
    assert client.get("/partner/").status_code == 404


def test_a_partner_sends_a_file_and_corrects_it(bay, page, stack):
    bay.feed()
    bay.project.add_user("pat", "partner", feeds=["test"], password=PASSWORD)
    page.goto(stack.enter_context(serving(bay.project)))
    page.get_by_label("Name").fill("pat")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_label("Choose a file").set_input_files(bay.drop("a.csv", "id,name\n1,Ann\n2,\n", "desk"))
    press(page, "Preview")
    expect(page.get_by_text("1 row of 2 has a problem")).to_be_visible()
    press(page, "Send this file")
    expect(cell(page, "name of row 1:3")).to_have_attribute("aria-invalid", "true")
    type_in(page, "name of row 1:3", "Bob")
    expect(page.get_by_text("1 row saved and accepted")).to_be_visible()
    bay.project.run()
    expect(page.get_by_text("2 delivered")).to_be_visible()
    assert bay.sql() == [("1", "Ann"), ("2", "Bob")]


def test_a_page_of_files_is_full_although_some_files_are_ours(bay, client):
    for number in range(3):
        bay.project.adopt("acme", bay.drop("old.csv", f"id,name,customer\nOLD-{number + 2},Ann,A\n", "lists"))
    bay.take("7,Gil,A", header="id,name,customer")
    (pat,) = (user for user in bay.project.users() if user.name == "pat")
    assert [file.id for file in Partner(bay.project, pat).files(None, 2)] == [7, 3]


def test_a_user_is_given_either_some_feeds_or_all(bay, client):
    assert bay.cli("user", "change", "kimberly", "--feed", "acme", "--all-feeds").status == 2
