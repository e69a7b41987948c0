"""Alerts, metrics and logs."""

import email
import json
import ssl
import time

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from servers.endpoint import Endpoint
from servers.process import free_port, wait_for

PERSONAL = "Annabelle"


@pytest.fixture
def hook(stack):
    return stack.enter_context(Endpoint())


def events(hook):
    """Those since the last call."""
    requests, hook.requests = hook.requests, []
    assert PERSONAL not in str([request.body for request in requests])
    return [alert["event"] for request in requests for alert in request.body["alerts"]]


@pytest.mark.both_stages
def test_each_event_is_reported_once_with_counts_and_a_link(staged, hook):
    staged.configure(alerts={"webhook": hook.url}, portal={"url": "https://bay.example.com"})
    staged.feed()
    staged.take("1,Ann", f",{PERSONAL}")
    assert (
        hook.requests[0].body["text"] == "Loadbay, test:\nFile 1 has 1 open of 2 rows. https://bay.example.com/files/1"
    )
    staged.take(header=PERSONAL)
    staged.take("2,Bob")
    staged.project.run()
    assert events(hook) == ["open_rows", "file_failed"]


def test_a_trouble_is_reported_again_only_after_it_had_ended(bay, hook, stack):
    bay.configure(alerts={"webhook": hook.url})
    bay.feed(target={"url": (api := stack.enter_context(Endpoint())).url})
    for number, answer in enumerate([(429, ""), (429, ""), None, (401, "")]):
        api.answer = lambda request, answer=answer: answer
        bay.take(f"{number},{PERSONAL}")
    assert events(hook) == ["target", "target"]
    bay.project.pause("test")
    bay.project.run()
    bay.edit("feeds/test.toml", '"in"', '"nowhere"')
    bay.project.run()
    bay.edit("feeds/test.toml", "source", "sauce")
    bay.project.run()
    assert events(hook) == ["paused", "source", "settings"]


def test_a_file_that_is_due_is_missed_once(bay, hook):
    bay.configure(alerts={"webhook": hook.url})
    bay.feed(source={"expect_every": "1h"})
    bay.take("1,Ann")
    assert events(hook) == []
    bay.sql("UPDATE loadbay_file SET arrived_at = datetime('now', '-2 hours')", ".loadbay/stage.db")
    bay.project.run()
    bay.project.run()
    assert events(hook) == ["late"]


def test_an_alert_that_could_not_be_sent_is_tried_again(bay, hook):
    bay.configure(alerts={"webhook": hook.url + "/s3cret-path"})
    bay.feed()
    hook.answer = lambda request: (503, "")
    bay.drop("a.csv", "id,name\n1,\n")
    result = bay.cli("run")
    assert result.status == 3 and "could not be sent" in result.err and "s3cret" not in result.err
    hook.answer = lambda request: None
    bay.project.run()
    bay.project.run()
    assert events(hook) == ["open_rows", "open_rows"]


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(envelope)
        return "250 OK"


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, whose authority the client trusts."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(tmp_path / "authority.pem"))
    return context


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize(("login", "lacks"), [("", []), ("bay:pässwörd@", []), ("bay:pässwörd@", ["PLAIN"])])
def test_a_relay_that_demands_starttls(bay, stack, tls, login, lacks):
    def check(server, session, envelope, mechanism, data):
        return AuthResult(success=data.password.decode() == "pässwörd", handled=False)

    options = {"tls_context": tls, "require_starttls": True, "authenticator": check, "auth_required": bool(login)}
    server = Controller(
        mailbox := Mailbox(),
        "127.0.0.1",
        free_port(),
        server_hostname="localhost",
        auth_exclude_mechanism=lacks,
        **options,
    )
    server.start()
    stack.callback(server.stop)
    bay.configure(
        alerts={"smtp": f"smtp://{login}127.0.0.1:{server.port}", "from": "a@example.com", "to": "b@example.com"}
    )
    bay.feed()
    bay.take("1,")
    assert len(mailbox) == 1


def test_apprise_reaches_a_teams_workflow_and_a_feed_may_have_its_own_alerts(bay, hook, stack, tls):
    teams = stack.enter_context(Endpoint(tls=tls))
    bay.configure(alerts={"webhook": hook.url})
    bay.feed(alerts={"notify": [f"workflows://127.0.0.1:{teams.port}/abc123/s3cret", "nosuch://s3cret"]})
    bay.drop("a.csv", "id,name\n1,\n")
    said = bay.cli("run").err + bay.cli("run").err
    (request,) = teams.requests
    card = request.body["attachments"][0]["content"]
    assert card["type"] == "AdaptiveCard" and "File 1 has 1 open of 1 rows" in str(card) and hook.requests == []
    assert "cannot use the URL that starts with nosuch://" in said and "s3cret" not in said


def test_alerts_go_by_email_while_watching(bay, stack):
    server = Controller(mailbox := Mailbox(), hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
    server.start()
    stack.callback(server.stop)
    bay.configure(
        alerts={"smtp": f"smtp://127.0.0.1:{server.port}", "from": "bay@example.com", "to": "ops@example.com"}
    )
    bay.feed(source={"poll": "50ms"})
    bay.drop("a.csv", f"id,name\n,{PERSONAL}\n")
    bay.spawn("run", "--watch")
    wait_for(lambda: mailbox)
    time.sleep(0.5)
    (mail,) = mailbox
    assert email.message_from_bytes(mail.content)["Subject"] == "Loadbay, test: File 1 has 1 open of 1 rows."
    assert mail.rcpt_tos == ["ops@example.com"] and PERSONAL.encode() not in mail.content


def test_json_logs_name_feed_and_file_and_hold_no_contents(bay, stack, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-token")
    api = stack.enter_context(Endpoint(lambda r: (422, PERSONAL) if r.body["id"] == "1" else (401, "s3cret-token")))
    bay.feed(target={"url": api.url, "headers": {"Authorization": "Bearer ${TOKEN}"}})
    bay.drop("a.csv", f"id,name\n1,{PERSONAL}\n,{PERSONAL}\n2,{PERSONAL}\n")
    bay.drop("b.csv", f"{PERSONAL}\n")
    result = bay.cli("--log-format", "json", "run")
    lines = list(map(json.loads, result.err.splitlines()))
    assert [(line["feed"], line.get("file"), line["level"]) for line in lines] == [
        *[("test", "a.csv", "info")] * 2,
        *[("test", "b.csv", "info")] * 2,
        ("test", None, "error"),
    ]
    assert PERSONAL not in result.err and "s3cret" not in result.err + result.out
