"""A folder on an FTP server, with TLS for the login and for every transfer."""

import errno
import ftplib
import posixpath
import socket
import ssl
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from loadbay.core.secrets import Url, expand_secret
from loadbay.core.tuning import tuning
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Feed
from loadbay.sources.base import Source, SourceFile, describe
from loadbay.sources.disk import lasting_file
from loadbay.sources.tls import tls_context, untrusted

_IDLE = 5  # seconds after which we ask whether the server has hung up
_BLOCK = 2**18


class _Client(ftplib.FTP_TLS):
    """Adds what `ftplib` lacks: implicit TLS, and transfers that reuse the login's TLS session, as servers demand."""

    def open(self, host: str, port: int) -> None:
        if port != tuning.implicit_ftps_port:
            self.connect(host, port)
            self.auth()
            return
        plain = socket.create_connection((host, port), self.timeout)
        self.host, self.af, self.sock = host, plain.family, self.context.wrap_socket(plain, server_hostname=host)
        self.file = self.sock.makefile("r", encoding=self.encoding)
        self.getresp()

    def ntransfercmd(self, cmd: str, rest: Any = None) -> tuple[socket.socket, int | None]:
        plain, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        assert isinstance(self.sock, ssl.SSLSocket)
        return self.context.wrap_socket(plain, server_hostname=self.host, session=self.sock.session), size


class Ftps(Source):
    may_delete_when_fetched = True
    has_modification_times = True
    default_settle = 30.0

    def __init__(self, feed: Feed, url: Url) -> None:
        if not url.user or not url.host:
            raise SetupError(f"{feed.file}: source.url: write it as ftps://user@host:port/path.")
        self._feed, self._url, self._home, self._used = feed, url, "/", 0.0
        self._client: _Client | None = None
        in_home = url.path in ("", "/~") or url.path.startswith("/~/")
        super().__init__(feed, url.path[3:] or "." if in_home else url.path, url.origin)

    def _log_in(self) -> _Client:
        written = self.settings.password
        password = (written and expand_secret(written, "source.password")) or self._url.password
        client = self._client = _Client(context=tls_context(self._feed), timeout=self.settings.timeout)
        try:
            client.open(self._url.host, self._url.port or 21)
        except ftplib.error_perm:
            raise SetupError(f"{self._origin} offers no TLS, so no credential was sent. Ask its owner.") from None
        try:
            client.login(self._url.user or "", password or "")
            client.prot_p()
            self._home = client.pwd()
        except (ftplib.error_perm, ValueError):
            raise SetupError(
                f"{self._origin} refused the login of {self._url.user}. Check the user and `source.password`."
            ) from None
        return client

    @contextmanager
    def _connected(self) -> Iterator[_Client]:
        """A command that the server refuses raises OSError. After any other fault, the connection is given up."""
        if self._client and time.monotonic() - self._used > _IDLE:
            try:
                self._client.voidcmd("NOOP")
            except ftplib.all_errors:
                self.close()
        try:
            yield self._client or self._log_in()
        except ftplib.error_perm as error:
            raise OSError(errno.EIO, str(error)) from None
        except BaseException as error:
            self.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise untrusted(self._origin, error) from None
            if isinstance(error, UnicodeError):
                raise SetupError(f"{self.show()} has a name that is not UTF-8. Rename that file.") from None
            if isinstance(error, ftplib.all_errors):
                cause = str(error) or "it has hung up"
                raise AwayError(f"{self._origin} is away: {cause}. The next run tries again.") from None
            raise
        finally:
            self._used = time.monotonic()

    def _at(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._home, self._full(path)))

    def _resolved(self, folder: str) -> str:
        with self._connected() as client:
            client.cwd(posixpath.join(self._home, folder))
            return client.pwd()

    def list(self) -> list[SourceFile]:
        """Uses NLST, SIZE and MDTM, since servers such as vsftpd have no MLSD."""
        self._require_other_folders(self._resolved)
        try:
            with self._connected() as client:
                client.cwd(self._at("."))
                try:
                    names = client.nlst()
                except (ftplib.error_perm, ftplib.error_temp) as error:
                    if "no files" not in str(error).lower():  # some servers say so of an empty folder
                        raise
                    names = []
        except OSError as error:
            raise SetupError(f"{self.show()} cannot be read: {describe(error)}. Correct `source.url`.") from None
        own = (name.removeprefix("./") for name in names)
        return [entry for name in own if "/" not in name and (entry := self.stat(name))]

    def stat(self, path: str) -> SourceFile | None:
        with self._connected() as client:
            try:
                client.voidcmd("TYPE I")
                size, changed = client.size(self._at(path)) or 0, client.voidcmd(f"MDTM {self._at(path)}")
            except ftplib.error_perm as error:
                if str(error).startswith("550"):  # it is missing, or a folder
                    return None
                raise SetupError(f"{self._origin} does not tell a file's size and time: {error}.") from None
        return SourceFile(path, size, f"{size}:{changed[4:]}", modified_at=_parse_mdtm_time(changed[4:]))

    def _download(self, path: str, copy: IO[bytes]) -> None:
        if not (found := self.stat(path)):
            raise FileNotFoundError(errno.ENOENT, "It has gone")
        with self._connected() as client:
            client.retrbinary(f"RETR {self._at(path)}", copy.write, _BLOCK)
            if copy.tell() < found.size:
                raise EOFError(f"the transfer ended after {copy.tell():,} of {found.size:,} bytes")

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as copy:
            self._download(path, copy)
            copy.seek(0)
            yield copy

    def secure(self, path: str, copy: Path) -> None:
        with lasting_file(copy) as file:
            self._download(path, file)

    def _make_folder_of(self, path: str) -> None:
        with self._connected() as client:
            for folder in reversed(Path(self._at(path)).parents[:-1]):
                with suppress(ftplib.error_perm):  # it exists, or else the next command says what is wrong
                    client.mkd(str(folder))

    def put(self, path: str, content: IO[bytes]) -> None:
        folder, name = posixpath.split(path)
        partial = posixpath.join(folder, f".{name[:100]}.part")
        self._make_folder_of(path)
        with self._connected() as client:
            client.storbinary(f"STOR {self._at(partial)}", content, _BLOCK)
        self.delete(path)
        self.claim(partial, path)

    def claim(self, path: str, claimed: str) -> None:
        if self.stat(claimed):  # FTP's rename would overwrite it
            raise FileExistsError(errno.EEXIST, f"{self.show(claimed)} exists")
        if not self.stat(path):
            raise FileNotFoundError(errno.ENOENT, "It has gone")
        with self._connected() as client:
            client.rename(self._at(path), self._at(claimed))

    def move(self, path: str, destination: str) -> None:
        self._make_folder_of(destination)
        self.claim(path, destination)

    def delete(self, path: str) -> None:
        if self.stat(path):
            with self._connected() as client:
                client.delete(self._at(path))

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None


def _parse_mdtm_time(text: str) -> float | None:
    """Return the seconds since 1970 for `YYYYMMDDHHMMSS[.fraction]` in UTC, or None if `text` has another form."""
    whole_seconds, _, fraction = text.strip().partition(".")
    try:
        return datetime.strptime(whole_seconds, "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp() + float(f"0.{fraction}")
    except ValueError:
        return None
