"""Calls are honoured as they were written, or refused."""

import pytest
from fastapi.testclient import TestClient

from loadbay.portal import make_app
from loadbay.portal.wording import for_clerk, pattern_in_words


@pytest.fixture
def client(bay):
    bay.feed()
    bay.take("1,", "1,Ann")
    bay.take("2,")
    bay.project.add_user("kim", "operator")
    return TestClient(make_app(bay.project), headers={"Authorization": f"Bearer {bay.project.create_token('kim')}"})


def test_a_parameter_in_the_query_is_honoured_or_refused(bay, client):
    fix, before = {"column": "name", "value": "Ann"}, list(bay.project.rows())
    assert client.post("/api/rows/1:2/fix?dry_run=true", json={"values": {"name": "Ann"}}).json()["id"] is None
    upload = client.post("/api/feeds/test/files?dry_run=true", files={"file": ("a.csv", "id,name\n9,Ann\n")})
    assert upload.json()["files"][0]["rows"] == {"READY": 1}
    for query, body in [("dryrun=true", fix), ("file=1&file=2", fix), ("dry_run=true", fix | {"dry_run": False})]:
        assert client.post(f"/api/rows/fix?{query}", json=body).status_code == 400
    assert client.post("/api/feeds/test/pause?dry_run=true").status_code == 400
    assert len(client.get("/api/rows?status=ERROR&status=REJECTED").json()) == 3 and list(bay.project.rows()) == before
    change = client.post("/api/rows/fix?file=2", json=fix).json()
    assert [row["row"] for row in change["details"]] == ["2:2"] and bay.row("2:2").waits_until is None
    assert client.post(f"/api/changes/{change['id']}/undo?dry_run=true").json()["rows"] == {"ERROR": 1}
    assert bay.row("2:2").status == "READY"


def test_an_upload_that_took_nothing_is_no_success(bay, client):
    bay.feed(key="name")
    answer = client.post("/api/feeds/test/files", files={"file": ("a.csv", "id,name\n9,Ann\n")})
    assert answer.status_code == 503 and answer.json()["detail"].startswith("Nothing was imported")


def test_health_the_bearer_scheme_and_ones_own_tokens(bay, client):
    assert client.head("/health").status_code == 200
    assert client.get("/api/openapi.json").json()["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    bay.project.change_user("kim", role="viewer")
    (token,) = client.get("/api/tokens").json()
    assert (
        client.delete(f"/api/tokens/{token['id']}").status_code == 200 and client.get("/api/tokens").status_code == 401
    )


def test_files_by_name_and_day_and_the_way_back(bay, client, set_limits):
    set_limits(portal_page_rows=1)
    day = f"{bay.project.file(1).arrived_at:%Y-%m-%d}"
    assert "f1.csv" in client.get(f"/files?name=F1&since={day}&until={day}").text
    assert "No file matches" in client.get("/files?until=2001-01-01").text
    assert '<a class="button" href="/files">Newer' in client.get("/files?before=2").text
    assert 'href="/rows?feed=test&amp;after=1%3A2">Previous' in client.get("/rows?feed=test&after=1:2,1:3").text


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("[A-Z]{2}", "2 capital letters"),
        (r"A-\d{3,5}", "“A-”, then 3 to 5 digits"),
        ("a|b", "another form"),
        ("ab?", "another form"),
    ],
)
def test_patterns_in_words(pattern, words):
    assert pattern_in_words(pattern) == words


def test_a_clerk_gets_no_setting_and_no_command():
    said = for_clerk(
        "A quote is not closed. Close it and double any quote inside, or see `format.quote` and `format.escape`"
    )
    assert (
        said.plain == "A quote is not closed. Close it and double any quote inside" and "`format.quote`" in said.remedy
    )
    assert for_clerk("it is mended as a whole (`fix --raw`)").plain == "it is mended as a whole"
