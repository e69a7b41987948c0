"""The ways in which an alert leaves. Each raises OSError or SetupError if it was not taken."""

import base64
import hashlib
import ssl
from collections.abc import Callable
from dataclasses import asdict, dataclass
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import partial
from typing import TYPE_CHECKING

from loadbay.core.secrets import expand_secret, parse_url
from loadbay.errors import SetupError, import_extra
from loadbay.settings import AlertSettings

if TYPE_CHECKING:
    import smtplib

_TIMEOUT = 10
_MOST_LINES = 20
_NEEDS_TLS = 530


@dataclass(frozen=True)
class Alert:
    event: str
    text: str
    url: str


Channel = Callable[[str, list[Alert]], None]


def channels_of(settings: AlertSettings) -> dict[str, Channel]:
    """Gives each channel by its name, under which the stage remembers the alerts that it was sent.

    The first word of a name is the channel's setting.
    """
    found: dict[str, Channel] = {}
    if settings.webhook:
        found["webhook"] = partial(_post, settings.webhook)
    if settings.smtp:
        found["smtp"] = partial(_mail, settings)
    for url in settings.notify:
        found[f"notify {hashlib.sha256(url.encode()).hexdigest()[:8]}"] = partial(_notify, url)
    return found


def _text(alerts: list[Alert]) -> str:
    more = [f"And {len(alerts) - _MOST_LINES:,} more."] if alerts[_MOST_LINES:] else []
    return "\n".join([f"{alert.text} {alert.url}" for alert in alerts[:_MOST_LINES]] + more)


def _post(url: str, feed: str, alerts: list[Alert]) -> None:
    import httpx2

    from loadbay.core.http import new_clients

    body = {"text": f"Loadbay, {feed}:\n{_text(alerts)}", "feed": feed, "alerts": list(map(asdict, alerts))}
    try:
        with new_clients(1, _TIMEOUT, httpx2.Client)[0] as client:
            answer = client.post(expand_secret(url, "alerts.webhook"), json=body)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise OSError(error) from None
    if not answer.is_success:
        raise OSError(f"it answered {answer.status_code}")


def _notify(url: str, feed: str, alerts: list[Alert]) -> None:
    apprise = import_extra("apprise", "notify")
    service, expanded = apprise.Apprise(), expand_secret(url, "alerts.notify")
    if not service.add(expanded):
        raise SetupError(f"Apprise cannot use the URL that starts with {expanded.partition(':')[0][:20]}://")
    if not service.notify(_text(alerts), f"Loadbay, {feed}", "warning", body_format="text"):
        raise OSError("the service did not take it")


def _mail(settings: AlertSettings, feed: str, alerts: list[Alert]) -> None:
    import smtplib

    url, tls = parse_url(settings.smtp or "", "alerts.smtp"), ssl.create_default_context()
    message = EmailMessage()
    message["Subject"] = " ".join(f"Loadbay, {feed}: {alerts[0].text}".split())
    message["From"], message["To"] = settings.from_, ", ".join(settings.to)
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain="loadbay.invalid")
    message.set_content(_text(alerts))
    if url.scheme not in ("smtp", "smtps"):
        raise SetupError("it must start with smtp:// or smtps://")
    with (
        smtplib.SMTP_SSL(url.host, url.port or 0, timeout=_TIMEOUT, context=tls)
        if url.scheme == "smtps"
        else smtplib.SMTP(url.host, url.port or 0, timeout=_TIMEOUT)
    ) as server:
        if url.user:
            if url.scheme == "smtp":
                server.starttls(context=tls)
            _log_in(server, url.user, url.password or "")
        try:
            server.send_message(message)
        except smtplib.SMTPSenderRefused as refusal:
            # Only on demand, since many a relay offers STARTTLS with a certificate that nobody can verify.
            if refusal.smtp_code != _NEEDS_TLS or not server.has_extn("starttls"):
                raise
            server.starttls(context=tls)
            server.send_message(message)


def _log_in(server: "smtplib.SMTP", user: str, password: str) -> None:
    """Logs in to the server. smtplib takes only ASCII, so for other letters we speak PLAIN or LOGIN ourselves."""
    if (user + password).isascii():
        server.login(user, password)
        return
    server.ehlo_or_helo_if_needed()
    is_plain = "PLAIN" in server.esmtp_features.get("auth", "").upper().split()
    code, _ = server.docmd("AUTH", "PLAIN" if is_plain else "LOGIN")
    for reply in [f"\0{user}\0{password}"] if is_plain else [user, password]:
        if code == 334:  # the server asks for more
            code, _ = server.docmd(base64.b64encode(reply.encode()).decode())
    if code != 235:
        raise OSError(f"the login was refused with {code}")
