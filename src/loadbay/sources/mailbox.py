"""A folder of a mailbox, over IMAP with TLS. Each attachment is a file, and only whole mails are moved."""

import errno
import imaplib
import io
import posixpath
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from loadbay.core.secrets import Url, expand_secret, mask
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Feed
from loadbay.sources.base import Envelope, Source, SourceFile
from loadbay.sources.mails import LARGEST, Mail, attachment, read_mail
from loadbay.sources.tls import tls_context, untrusted


def _answer(result: tuple[str, list[Any]]) -> list[Any]:
    if result[0] != "OK":
        raise OSError(errno.EIO, b" ".join(result[1]).decode(errors="replace"))
    return result[1]


def _get_literal(parts: list[Any]) -> bytes | None:
    """Return the content in the response to a FETCH, or None if it is missing or empty."""
    return next((part[1] for part in parts if isinstance(part, tuple) and part[1]), None)


def _files_of(mail: Mail, turn: int = 0) -> list[SourceFile]:
    return [
        SourceFile(
            name, size, mail.id, place=f"{mail.id}-{number}", turn=turn, unproven=mail.get_unproven_sender(number)
        )
        for number, (name, size) in enumerate(mail.files)
    ]


class Mailbox(Source):
    """An IMAP folder as a source. A file's path is its mail's id and its number among the attachments."""

    renames = may_be_shared = False
    default_settle = 0.0

    def __init__(self, feed: Feed, url: Url) -> None:
        from loadbay.oauth import Tokens  # it is slow to import

        source = feed.source
        unfit = {
            "source.marker": source.marker,
            "source.reply": source.reply,
            "source.after": source.after == "delete",
            "source.move_after": source.move_after != "staging",
            "lines.pattern": feed.lines and feed.lines.pattern,
        }
        if not url.user or not url.host:
            raise SetupError(f"{feed.file}: source.url: write it as imaps://user@host/FOLDER.")
        if not source.senders:
            raise SetupError(f'{feed.file}: source.senders: list who may send, such as ["*@partner.example"].')
        for setting in (setting for setting, is_set in unfit.items() if is_set):
            raise SetupError(f"{feed.file}: {setting}: a mailbox cannot do that. Remove the setting.")
        super().__init__(feed, "/" + (url.path.strip("/") or "INBOX"), url.origin)
        self.moves_files, self._feed, self._url, self._separator = False, feed, url, "/"
        files = {"ca_file": feed.project / source.ca_file} if source.ca_file else {}
        self._tokens = source.oauth and Tokens(source.oauth, source.timeout, files, "source", "Mails wait.")
        self._client: imaplib.IMAP4_SSL | None = None
        self._known: dict[str, tuple[bytes, dict[str, Mail]]] = {}  # by folder: its UIDVALIDITY, and its mails by UID
        self._empty_uids: dict[str, list[str]] = {}  # by folder: the mails that the server lists, but does not return

    def _log_in(self) -> imaplib.IMAP4_SSL:
        url, written = self._url, self.settings.password
        password = (written and expand_secret(written, "source.password")) or url.password or ""
        tls, timeout = tls_context(self._feed), self.settings.timeout
        client = self._client = imaplib.IMAP4_SSL(url.host, url.port or 993, ssl_context=tls, timeout=timeout)
        way, said = "PLAIN", f"\0{url.user}\0{password}"
        if self._tokens:
            way, said = "XOAUTH2", f"user={url.user}\1auth=Bearer {self._tokens.get()}\1\1"
        answers = [said.encode()]  # a second challenge tells why XOAUTH2 has failed, and wants an empty answer
        try:
            client.authenticate(way, lambda _: answers.pop() if answers else b"")
        except client.abort:
            raise
        except client.error as error:
            if "UNAVAILABLE" in str(error):
                raise
            raise SetupError(
                f"{self._origin} refused the login of {url.user}: {mask(str(error)).rstrip('.')}. "
                f"Check the user and `source.{'oauth' if self._tokens else 'password'}`."
            ) from None
        root = re.search(rb'\) "\\?(.)"', _answer(client.list('""', '""'))[0] or b"")
        self._separator = root[1].decode() if root else "/"
        return client

    @contextmanager
    def _connected(self) -> Iterator[imaplib.IMAP4_SSL]:
        try:
            if self._client:
                self._client.noop()
        except (imaplib.IMAP4.error, OSError):  # the server has ended an idle connection
            self.close()
        try:
            yield self._client or self._log_in()
        except BaseException as error:
            self.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise untrusted(self._origin, error) from None
            if isinstance(error, imaplib.IMAP4.error | OSError):
                raise AwayError(f"{self._origin} is away: {mask(str(error))}. The next run tries again.") from None
            raise

    def _named(self, folder: str) -> str:
        from imap_tools.utils import encode_folder  # it is slow to import

        return encode_folder(self._full(folder).strip("/").replace("/", self._separator)).decode()

    def _fetch(self, client: imaplib.IMAP4_SSL, uid: str) -> bytes | None:
        return _get_literal(_answer(client.uid("FETCH", uid, f"(BODY.PEEK[]<0.{LARGEST + 1}>)")))

    def _list_uids(self, client: imaplib.IMAP4_SSL) -> list[str]:
        return sorted((_answer(client.uid("SEARCH", "UNDELETED"))[0] or b"").decode().split(), key=int)

    def _describe_empty_mail(self, client: imaplib.IMAP4_SSL, uid: str) -> str:
        """Name the mail by its UID, and by its sender and date if the server returns at least those."""
        _, parts = client.uid("FETCH", uid, "(BODY.PEEK[HEADER.FIELDS (FROM DATE)]<0.300>)")
        headers = " ".join((_get_literal(parts) or b"").decode(errors="replace").split())
        name = f"UID {uid}"
        if headers and headers.isprintable():
            name += f" ({headers})"
        return f"{self.show()} lists the mail with {name}, but returns no content for it"

    def _mails(self, client: imaplib.IMAP4_SSL, folder: str) -> dict[str, Mail]:
        """Selects a folder, and gives its mails by UID, in their order. Only new ones are fetched."""
        if client.select(self._named(folder), readonly=self.settings.after == "keep")[0] != "OK":
            if folder == ".":
                raise SetupError(f"{self.show()} cannot be opened. Create that folder, or correct `source.url`.")
            return {}
        validity, (earlier, known) = client.response("UIDVALIDITY")[1][0], self._known.get(folder, (b"", {}))
        found = {}
        empty_uids = []
        for uid in self._list_uids(client):
            if earlier == validity and uid in known:
                found[uid] = known[uid]
            elif (raw := self._fetch(client, uid)) is not None:
                found[uid] = read_mail(raw, self.settings)
            else:
                empty_uids.append(uid)
        if empty_uids:  # a mail that was deleted after the search is no error
            client.noop()
            listed_uids = set(self._list_uids(client))
            empty_uids = [uid for uid in empty_uids if uid in listed_uids]
        self._empty_uids[folder] = empty_uids
        self._known[folder] = validity, found
        return found

    def envelopes(self) -> list[Envelope]:
        """A copy of a mail with the very same bytes is the same mail."""
        with self._connected() as client:
            mails_by_uid = self._mails(client, ".")
            errors_by_uid = {uid: self._describe_empty_mail(client, uid) for uid in self._empty_uids["."]}
        advice = "The next run tries again. To give it up, move it out of that folder."
        if errors_by_uid and self._feed.on_duplicate == "replace":  # taken later, it would overwrite newer rows
            first_empty_uid = min(map(int, errors_by_uid))
            mails_by_uid = {uid: mail for uid, mail in mails_by_uid.items() if int(uid) < first_empty_uid}
            advice = f"Later mails wait. {advice}"
        mails = {mail.id: mail for mail in mails_by_uid.values()}.values()
        return [
            *(Envelope(mail.id, mail.sender, _files_of(mail, turn), mail.refusal) for turn, mail in enumerate(mails)),
            *(Envelope(uid, "", [], None, f"{error}. {advice}") for uid, error in errors_by_uid.items()),
        ]

    def _find(self, client: imaplib.IMAP4_SSL, path: str) -> tuple[str, Mail, SourceFile] | None:
        """Finds an attachment by its path: in the inbox, or in `error`, from where a FAILED file is imported again."""
        for folder in (".", self.settings.error):
            for uid, mail in self._mails(client, folder).items():
                for file in _files_of(mail) if path.startswith(mail.id) else ():
                    if file.path == path:
                        return uid, mail, file
        if self._empty_uids["."]:  # the attachment may be in that mail, and so must not count as gone
            raise OSError(f"it returns no content for the mail with UID {self._empty_uids['.'][0]}")
        return None

    def stat(self, path: str) -> SourceFile | None:
        with self._connected() as client:
            found = self._find(client, path)
        return found[2] if found else None

    def open(self, path: str) -> IO[bytes]:
        with self._connected() as client:
            found = self._find(client, path)
            raw = self._fetch(client, found[0]) if found else None
            if found and raw is None and found[0] in self._list_uids(client):
                raise OSError(f"it returns no content for the mail with UID {found[0]}")
        if raw is None:
            raise FileNotFoundError(errno.ENOENT, "Its mail has gone")
        return io.BytesIO(attachment(raw, int(path.rpartition("-")[2])))

    def move_envelope(self, id: str, folder: str) -> None:
        with self._connected() as client:
            client.create(self._named(folder))  # it may exist
            uids = ",".join(uid for uid, mail in self._mails(client, ".").items() if mail.id == id)
            status, said = client.uid("MOVE", uids, self._named(folder)) if uids else ("OK", [])
        if status != "OK":
            raise SetupError(
                f"A mail cannot be moved to {self.show(posixpath.normpath(folder))}: "
                f"{said[0].decode(errors='replace')} "
                "Check `source.success` and `source.error`, and that the server knows the command MOVE."
            )

    def move(self, path: str, destination: str) -> None:
        raise PermissionError(errno.EACCES, "An attachment moves only with its mail")

    def put(self, path: str, content: IO[bytes]) -> None:
        raise PermissionError(errno.EACCES, "Loadbay writes no file into a mailbox")

    def delete(self, path: str) -> None:
        raise PermissionError(errno.EACCES, "Loadbay deletes no mail")

    def close(self) -> None:
        if self._client:
            with suppress(OSError):
                self._client.shutdown()
        self._client = None

    def list(self) -> list[SourceFile]:
        return [file for mail in self.envelopes() for file in mail.files]
