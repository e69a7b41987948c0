"""A mailbox on Dovecot: no mail is lost, imported twice, or trusted for its From line."""

import imaplib
import json
import uuid
from email import message_from_bytes, policy
from email.message import EmailMessage
from urllib.parse import parse_qs

import pytest
from bay import at_step, interrupted_at
from hypothesis import given
from hypothesis import strategies as st
from servers.dovecot import PASSWORD, Dovecot
from servers.endpoint import Endpoint

from loadbay.settings import SourceSettings
from loadbay.sources.mails import read_mail

PASS = "mx.ours.example; spf=pass; dmarc=pass (p=reject) header.from=acme.example"
RULES = {"senders": ["*@acme.example"], "trusted_server": "mx.ours.example", "pattern": "*.csv"}


def mail(*files, sender="Ann <ann@acme.example>", results=(PASS,)):
    message = EmailMessage(policy.SMTP)
    for result in results:
        message["Authentication-Results"] = result
    message["From"], message["Message-ID"] = sender, f"<{uuid.uuid4().hex}@acme.example>"
    message.set_content("See the files.")
    for name, rows in files:
        content = rows if isinstance(rows, bytes) else f"id,name\n{rows}\n".encode()
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return message.as_bytes()


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot() as server:
        yield server


@pytest.fixture
def box(bay, dovecot):
    box = dovecot.new_mailbox()
    box.feed = lambda source=(), **settings: bay.feed(source=box.settings | RULES | dict(source), **settings)
    box.feed()
    return box


def test_a_mail_moves_once_all_its_files_have(bay, box):
    box.add(mail(("a.csv", "1,Ann"), ("a.csv", "2,Bob"), ("logo.png", b"x")))
    box.add(mail(("Größe.csv", "3,Cy"), ("b.csv", "4,")))
    report = bay.project.run()
    assert [(file.name, file.moved_to.rpartition("/")[2]) for file in report.files] == [
        *[("a.csv", "success")] * 2,
        *(("Größe.csv", "error"), ("b.csv", "error")),
    ]
    assert (bay.sql(), box.counts()) == ([("1", "Ann"), ("2", "Bob"), ("3", "Cy")], (0, 1, 1))


def test_mails_go_in_the_order_of_their_arrival(bay, box):
    box.feed(on_duplicate="replace")
    box.add(mail(("z.csv", "1,Monday")))
    box.add(mail(("a.csv", "1,Tuesday")))
    assert (bay.project.run().exit_status, bay.sql()) == (0, [("1", "Tuesday")])


def test_a_strangers_mail_and_one_without_a_file_go_to_error_with_an_alert(bay, box, stack):
    bay.configure(alerts={"webhook": (hook := stack.enter_context(Endpoint())).url})
    box.add(mail(("a.csv", "1,Ann"), sender='"ann@acme.example" <eve@else.example>'))
    box.add(mail(("a.pdf", b"x")))
    box.add(mail(("a.csv", "1,Ann"), ("b.csv", "2,Bob" * 100))[:-200])
    report = bay.project.run()
    for file, cause in zip(report.files, ["source.senders", "source.pattern", "damaged"], strict=True):
        assert file.status == "FAILED" and cause in file.reason
    assert [alert["event"] for alert in hook.requests[0].body["alerts"]] == ["file_failed"] * 3
    assert (report.exit_status, box.counts(), list(bay.project.rows())) == (3, (0, 0, 3), [])


@pytest.mark.parametrize(
    ("results", "is_proven"),
    [
        ([PASS], True),
        ([PASS.upper().replace(";", " 1;", 1)], True),
        ([], False),
        (["mx.ours.example; dmarc=fail header.from=acme.example", PASS], False),
        ([PASS.replace("ours", "theirs")], False),
        ([PASS.replace("=acme", "=else")], False),
        ([PASS.partition(";")[2]], False),
        (['mx.ours.example; spf=pass smtp.mailfrom="a; dmarc=pass header.from=acme.example "@else.example'], False),
        (["mx.ours.example; spf=pass (a (b); dmarc=pass header.from=acme.example )"], False),
        ([f"{PASS}; dmarc=fail header.from=acme.example"], False),
    ],
)
def test_only_the_trusted_servers_own_header_is_a_pass(results, is_proven):
    assert read_mail(mail(("a.csv", ""), results=results), SourceSettings(url="x", **RULES)).is_proven == is_proven


@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 20), st.binary(max_size=8)), max_size=5))
def test_any_bytes_are_a_mail_or_a_refusal(edits):
    raw = mail(("a.csv", "1,Ann"))
    for at, cut, new in edits:
        raw = raw[:at] + new + raw[at + cut :]
    found = read_mail(raw, SourceSettings(url="x", **RULES))
    assert (found.refusal and not found.files) or found.sender.endswith("@acme.example")


def test_an_unproven_file_waits_also_when_it_is_read_again(bay, box):
    box.add(mail(("a.csv", b"id,label\n1,Ann\n"), results=[]))
    assert bay.project.run().files[0].status == "FAILED"
    box.feed(fields={"id": {}, "name": {"from": "label"}})
    assert bay.project.reimport(1).files[0].reasons == ["unproven"]
    bay.project.run()
    assert bay.statuses() == {"1:2": "READY"}
    bay.project.approve(1, reason="Ann confirmed it")
    assert (bay.project.run().exit_status, bay.sql()) == (0, [("1", "Ann")])


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_only_a_proven_or_accepted_error_file_corrects_rows(bay, box, is_confirmed):
    box.add(mail(("a.csv", "1,")))
    bay.project.run()
    with (path := bay.folder / "errors.csv").open("wb") as out:
        bay.project.write_error_file(out, 1)
    box.add(mail(("e.csv", path.read_bytes().replace(b"1,,", b"1,Ann,")), results=[]))
    bay.project.run()
    assert "nothing proves" in bay.row("2:2").error_detail and bay.row("1:2").edits == {}
    if is_confirmed:
        bay.project.accept("2:2", reason="Ann confirmed it")
    else:
        box.add(mail(("e.csv", path.read_bytes().replace(b"1,,", b"1,Ann,"))))
    bay.project.run()
    assert bay.sql() == [("1", "Ann")]


@pytest.mark.parametrize(
    "step", ["file recorded", "batch staged", "file read", "file staged", "mail refused", "mail moved"]
)
def test_an_interrupted_run_is_finished_without_a_second_import(bay, box, step):
    box.feed(key=None, on_same_file="import")
    for each in (mail(("a.csv", "1,Ann"), ("a.csv", "2,Bob")), mail(), mail(("a.csv", "3,Cy"))):
        box.add(each)
    with interrupted_at(step):
        bay.project.run()
    bay.project.run()
    assert (bay.sql(), box.counts()) == ([("1", "Ann"), ("2", "Bob"), ("3", "Cy")], (0, 2, 1))
    assert len(bay.project.files()) == 4


def test_a_new_uidvalidity_neither_loses_nor_repeats_a_mail(bay, box):
    box.feed({"url": box.settings["url"].replace("INBOX", "in")}, key=None, on_same_file="import")
    box.add(first := mail(("a.csv", "1,Ann")), "in")

    def restore():
        """The folder is made anew, and another mail gets the first one's UID."""
        with box.client() as client:
            client.delete("in")
        for each in (mail(("a.csv", "2,Bob")), first):
            box.add(each, "in")

    with at_step("file staged", restore):
        bay.project.run()
    bay.project.run()
    box.add(first, "in")
    bay.project.run()
    assert (bay.sql(), box.counts()) == ([("1", "Ann"), ("2", "Bob")], (0, 3, 0))


def test_two_feeds_cannot_share_a_folder_that_mails_are_moved_from(bay, box):
    box.feed({"pattern": "prices*"}, name="prices")
    box.add(mail(("orders.csv", "1,Ann"), ("prices.csv", "2,Bob")))
    assert "a folder of its own" in bay.cli("run", "prices").err and box.counts() == (1, 0, 0)


def test_keep_moves_nothing_and_takes_each_mail_once(bay, box):
    box.feed({"after": "keep"})
    box.add(mail(("a.csv", "1,Ann")))
    box.add(mail())
    assert ([len(bay.project.run().files) for _ in range(2)], box.counts()) == ([2, 0], (2, 0, 0))


@pytest.mark.parametrize("grant", ["client_credentials", "refresh_token"])
def test_oauth_logs_in(bay, box, stack, grant):
    tokens = stack.enter_context(Endpoint(lambda request: (200, json.dumps({"access_token": PASSWORD}))))
    oauth = {"token_url": tokens.url, "client_id": "bay", "client_secret": "s3cret"}
    box.feed({"password": "unused", "oauth": oauth | ({grant: "lasting"} if grant == "refresh_token" else {})})
    box.add(mail(("a.csv", "1,Ann")))
    assert (bay.project.run().exit_status, bay.sql()) == (0, [("1", "Ann")])
    asked = parse_qs(tokens.requests[0].body)
    assert (asked["grant_type"], "refresh_token" in asked) == ([grant], grant == "refresh_token")


def test_a_wrong_set_up_names_its_remedy(bay, box):
    box.add(mail(("a.csv", "1,Ann")))
    wrong = {"password": "wrong-s3cret", "ca_file": "", "url": box.settings["url"] + "x", "senders": [], "reply": "out"}
    for name, value in wrong.items():
        box.feed({name: value})
        run = bay.cli("run")
        assert run.status == 2 and f"source.{name}" in run.err and "s3cret" not in run.err
    assert (bay.project.files(), box.counts()) == ([], (1, 0, 0))


@pytest.mark.parametrize("inner_sender", ["eve@else.example", "bob@acme.example"])
def test_attachment_of_attached_mail_is_unproven(bay, box, inner_sender):
    outer_mail = message_from_bytes(mail(("a.csv", "1,Ann")), policy=policy.SMTP)
    outer_mail.add_attachment(message_from_bytes(mail(("b.csv", "2,Eve"), sender=inner_sender), policy=policy.SMTP))
    box.add(outer_mail.as_bytes())
    report = bay.project.run()
    assert bay.sql() == [("1", "Ann")]
    assert report.files[1].reasons == ["unproven"]
    assert inner_sender in report.files[1].gate


@pytest.fixture
def empty_uids(monkeypatch):
    """The server returns no body for these UIDs, as Microsoft 365 can."""
    uids = set()
    send_command = imaplib.IMAP4.uid

    def send_or_skip(client, command, *arguments):
        if command == "FETCH" and arguments[0] in uids and "PEEK[]" in arguments[1]:
            return "OK", [None]
        return send_command(client, command, *arguments)

    monkeypatch.setattr(imaplib.IMAP4, "uid", send_or_skip)
    return uids


@pytest.mark.parametrize(("on_duplicate", "expected_ids"), [("reject", ["1", "3"]), ("replace", ["1"])])
def test_mail_without_content_is_reported(bay, box, empty_uids, on_duplicate, expected_ids):
    box.feed(on_duplicate=on_duplicate)
    for id in "123":
        box.add(mail(("a.csv", f"{id},Ann")))
    empty_uids.add("2")
    report = bay.project.run()
    assert report.exit_status == 4
    assert "UID 2 (From: Ann <ann@acme.example>)" in report.troubles[0].message
    assert [id for id, _ in bay.sql()] == expected_ids
    empty_uids.clear()
    assert bay.project.run().exit_status == 0
    assert [id for id, _ in bay.sql()] == ["1", "2", "3"]


def test_claimed_mail_without_content_is_not_failed(bay, box, empty_uids):
    box.add(mail(("a.csv", "1,Ann")))
    with interrupted_at("batch staged"):
        bay.project.run()
    empty_uids.add("1")
    assert bay.project.run().exit_status == 4
    empty_uids.clear()
    assert bay.project.run().exit_status == 0
    assert bay.sql() == [("1", "Ann")]


def nest_parts(depth):
    return b"".join(
        b"Content-Type: multipart/mixed; boundary=b%d\n\n--b%d\n" % (index, index) for index in range(depth)
    )


@pytest.mark.parametrize(
    ("raw", "expected_refusal"),
    [
        (b"From: " + b"a " * 700_000 + b"<eve@else.example>\n\n", "header of more than 500,000 bytes"),
        (b"From: " + b"a " * 70_000 + b"<eve@else.example>\n\n", "From header of more than"),
        (b"From: eve@else.example\n" + nest_parts(100), "may not send files"),
        (b"From: ann@acme.example\n" + nest_parts(100), "nested more than 30"),
        (b"From: ann@acme.example\n" + nest_parts(1) + b"Content-Type: a/b" + b";a" * 700_000, "Content-Type header"),
        (b"From: ann@acme.example\n" + nest_parts(1) + b"X: %b\n" % (b"a" * 1000) * 3000, "too long headers"),
        (b"From: ann@acme.example\nContent-Type: a/b" + b'";' * 1000, "too many parameters"),
    ],
    ids=["header", "from", "unlisted", "depth", "part_header", "total", "delimiters"],
)
def test_mail_past_limit_is_refused(raw, expected_refusal):
    assert expected_refusal in read_mail(raw, SourceSettings(url="in", **RULES)).refusal
