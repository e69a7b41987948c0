"""What one mail brings: its files, and whether its sender is proven."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.message import Message
from fnmatch import fnmatchcase
from pathlib import PureWindowsPath
from typing import Any

from loadbay.settings import SourceSettings
from loadbay.sources.mail_parsing import MailLimitError, parse_headers, parse_mail

LARGEST = 100 * 10**6  # bytes of a whole mail
_MOST_PARTS = 1000
_UNNAMED = "unnamed"
# A sender chooses what stands in quotes and in comments, so neither counts. An inner comment is removed first.
_ASIDE = re.compile(r'"(?:[^"\\]|\\.)*"|\((?:[^()\\]|\\.)*\)')


@dataclass(frozen=True)
class Mail:
    """One mail. Its `id` is a hash of its bytes, and so stays the same in any folder and under any UID."""

    id: str
    sender: str = ""
    is_proven: bool = False
    files: list[tuple[str, int]] = field(default_factory=list)  # the name and the size of each attachment
    refusal: str | None = None
    inner_senders: dict[int, str] = field(default_factory=dict)  # by index in `files`, for those of attached mails

    def get_unproven_sender(self, file_index: int) -> str | None:
        """Return who is named as the sender of a file, or None if that is proven."""
        if file_index in self.inner_senders:
            return self.inner_senders[file_index]
        if self.is_proven:
            return None
        return self.sender


@dataclass(frozen=True)
class _Attachment:
    name: str
    part: Message
    inner_sender: str | None  # the sender of the attached mail that contains it, if any


def _has_dmarc_pass(mail: Message, sender: str, server: str) -> bool:
    """Tells whether our server found that the sender passes DMARC.

    Only the topmost Authentication-Results (RFC 8601) counts, since the sender may have written any below it.
    """
    said = next((text for name, text in mail.raw_items() if name.lower() == "authentication-results"), "")
    said = " ".join(said[:10_000].lower().split())
    while (plain := _ASIDE.sub(" ", said)) != said:
        said = plain
    clauses = [clause.split() or [""] for clause in said.split(";")]
    author = _UNNAMED if "=" in clauses[0][0] else clauses[0][0]
    results = [clause for clause in clauses if clause[0].startswith("dmarc=")]
    is_pass = len(results) == 1 and results[0][0] == "dmarc=pass"
    return author == server.lower() and is_pass and f"header.from={sender.rpartition('@')[2]}" in results[0]


def _get_sender(mail: Any) -> str:
    """Return the address in From, or "" unless there is exactly one."""
    addresses = [address.addr_spec.lower() for header in mail.get_all("From", []) for address in header.addresses]
    if len(addresses) != 1:
        return ""
    return str(addresses[0][:200])


def _find_attachments(part: Any, inner_sender: str | None = None) -> Iterator[_Attachment]:
    if not part.is_multipart():
        name = PureWindowsPath(part.get_filename() or "").name[-200:]
        if name:
            yield _Attachment(name, part, inner_sender)
        return
    for child in part.get_payload():
        if part.get_content_maintype() == "message":
            yield from _find_attachments(child, _get_sender(child) or "an attached mail without a sender")
        else:
            yield from _find_attachments(child, inner_sender)


def _content(part: Message) -> bytes:
    content = part.get_payload(decode=True)
    return content if isinstance(content, bytes) else b""


def attachment(raw: bytes, number: int) -> bytes:
    return _content(list(_find_attachments(parse_mail(raw)))[number].part)


def read_mail(raw: bytes, settings: SourceSettings) -> Mail:
    id = hashlib.sha256(raw).hexdigest()[:32]
    if len(raw) > LARGEST or raw.count(b"\n--") > 100 * _MOST_PARTS:
        return Mail(
            id, refusal=f"The mail has more than {LARGEST // 10**6} MB, or too many parts. Ask for a smaller one."
        )
    sender = ""
    try:
        sender = _get_sender(parse_headers(raw))
        if not (sender and any(fnmatchcase(sender, pattern.lower()) for pattern in settings.senders)):
            refusal = f"The mail is from {sender or 'no single sender'}, who may not send files (`source.senders`)."
            return Mail(id, sender, refusal=refusal)
        mail = parse_mail(raw)
        attachments = list(_find_attachments(mail))
        files = [(attached.name, len(_content(attached.part))) for attached in attachments]
        is_damaged = any(part.defects for part in mail.walk())  # decoding a part has noted its defects
    except MailLimitError as error:
        return Mail(id, sender, refusal=f"The mail {error}. Ask for it again.")
    except Exception:  # the parser has many ways to fail on what anyone may send, and no mail may block the others
        return Mail(id, refusal="The mail cannot be read. Ask for it again.")
    if is_damaged or files[_MOST_PARTS:]:
        return Mail(id, sender, refusal=f"The mail from {sender} is damaged or has too many parts. Ask for it again.")
    if settings.pgp_signer:  # each file is signed, or else FAILED
        return Mail(id, sender, True, files)
    is_proven = bool(settings.trusted_server and _has_dmarc_pass(mail, sender, settings.trusted_server))
    # DMARC proves only the outer mail. A forward or a bounce may contain anyone's mail, with any From line.
    inner_senders = {
        index: attached.inner_sender for index, attached in enumerate(attachments) if attached.inner_sender
    }
    return Mail(id, sender, is_proven, files, inner_senders=inner_senders)
