"""A folder on an SFTP server whose host key we know."""

import asyncio
import errno
import os
import posixpath
import stat
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import asyncssh

from loadbay.core.secrets import Url, expand, expand_secret
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Feed
from loadbay.sources.base import Source, SourceFile, describe
from loadbay.sources.disk import lasting_file

T = TypeVar("T")

_CHUNK = 2**20  # the time-out applies to each
_KEY_FAMILIES = [
    ["ssh-ed25519"],
    ["ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"],
    ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"],
]
_AWAY = (TimeoutError, asyncssh.DisconnectError, asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection)


class _PinnedHost(asyncssh.SSHClient):
    """Compares a host key that `known_hosts` lacks with `source.host_key`, before any credential is sent."""

    def __init__(self, pinned: str, offered: list[str]) -> None:
        self._pinned, self._offered = pinned.split(), offered

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self._offered.append(key.get_fingerprint())
        return key.get_fingerprint() in self._pinned or key.export_public_key().split()[1].decode() in self._pinned


class Sftp(Source):
    may_delete_when_fetched = True
    has_modification_times = True
    default_settle = 30.0

    def __init__(self, feed: Feed, url: Url) -> None:
        self._url, self._project = url, feed.project
        self._connection: asyncssh.SSHClientConnection | None = None
        self._client: asyncssh.SFTPClient | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        if not url.user or not url.host:
            raise SetupError(f"{feed.file}: source.url: write it as sftp://user@host:port/path.")
        in_home = url.path in ("", "/~") or url.path.startswith("/~/")
        super().__init__(feed, url.path[3:] or "." if in_home else url.path, url.origin)

    def _local(self, setting: str) -> Path | None:
        written = getattr(self.settings, setting)
        return self._project / Path(expand(written, f"source.{setting}")).expanduser() if written else None

    def _options(self) -> dict[str, Any]:
        """Gives the connection's options. None comes from the user's SSH set-up, so a feed works alike for everyone."""
        settings, keys = self.settings, []
        known_hosts, private_key = self._local("known_hosts"), self._local("private_key")
        passphrase = settings.passphrase and expand_secret(settings.passphrase, "source.passphrase")
        password = settings.password and expand_secret(settings.password, "source.password")
        try:
            trusted = asyncssh.import_known_hosts(known_hosts.read_text() if known_hosts else "")
        except (OSError, ValueError) as error:
            raise SetupError(f"`source.known_hosts` cannot be read: {error}.") from None
        try:
            keys = [asyncssh.read_private_key(private_key, passphrase)] if private_key else []
        except (OSError, ValueError) as error:
            raise SetupError(
                f"`source.private_key` cannot be read: {error}. It must be the path of a key file; "
                "an encrypted one needs `source.passphrase`."
            ) from None
        return {
            "username": self._url.user,
            "password": password or self._url.password,
            "client_keys": keys or None,
            "known_hosts": trusted,
            "config": None,
            "agent_path": None,
            "gss_host": None,
            "x509_trusted_certs": None,
            "keepalive_interval": 30,
        }

    async def _log_in(self) -> asyncssh.SSHClientConnection:
        host, port, options = self._url.host, self._url.port or 22, self._options()
        pinned = expand(self.settings.host_key or "", "source.host_key")
        offered: list[str] = []
        # A fingerprint does not tell which of the server's keys it belongs to, so each kind is asked for.
        for algorithms in ([()] if self.settings.known_hosts else []) + _KEY_FAMILIES:
            with suppress(asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed):
                return await asyncssh.connect(
                    host,
                    port,
                    client_factory=lambda: _PinnedHost(pinned, offered),
                    server_host_key_algs=algorithms,
                    **options,
                )
            if offered and not pinned and algorithms:
                break
        if not offered:
            raise SetupError(f"{self._origin} offers no cipher or host key that is still safe. Ask its owner.")
        state = "not the one we know" if pinned or self.settings.known_hosts else "unknown"
        raise SetupError(
            f"The host key of {self._origin} is {state}, so no credential was sent. "
            f"Its fingerprint is {' or '.join(dict.fromkeys(offered))}. "
            "If its owner confirms that, set it as `source.host_key`."
        )

    async def _connected(self) -> asyncssh.SFTPClient:
        if self._client is None or self._connection is None or self._connection.is_closed():
            try:
                self._connection = await self._log_in()
                self._client = await self._connection.start_sftp_client(path_errors="surrogateescape")
            except asyncssh.PermissionDenied:
                raise SetupError(
                    f"{self._origin} refused the login of {self._url.user}. "
                    "Check the user, and `source.password` or `source.private_key`."
                ) from None
            except (OSError, asyncssh.Error) as error:
                raise AwayError(f"{self._origin} cannot be reached: {error}. Check `source.url`.") from None
        return self._client

    def _call(self, action: Callable[[asyncssh.SFTPClient], Awaitable[T]]) -> T:
        """Runs one SFTP action. The event loop has its own thread, so that keepalives are answered during an import."""

        async def timed() -> T:
            async with asyncio.timeout(self.settings.timeout):
                return await action(await self._connected())

        if self._loop is None:
            loop = self._loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=[loop], daemon=True).start()
        try:
            return asyncio.run_coroutine_threadsafe(timed(), self._loop).result()
        except (*_AWAY, ConnectionError) as error:
            self.close()
            cause = str(error) or f"no answer within {self.settings.timeout:g} s (`source.timeout`)"
            raise AwayError(f"{self._origin} is away: {cause}. The next run tries again.") from None
        except asyncssh.SFTPError as error:
            missing = isinstance(error, asyncssh.SFTPNoSuchFile | asyncssh.SFTPNoSuchPath)
            denied = isinstance(error, asyncssh.SFTPPermissionDenied)
            raise OSError(errno.ENOENT if missing else errno.EACCES if denied else errno.EIO, error.reason) from None

    def list(self) -> list[SourceFile]:
        try:
            found = self._call(lambda client: client.readdir(self._inbox))
        except OSError as error:
            raise SetupError(f"{self.show()} cannot be read: {describe(error)}. Correct `source.url`.") from None
        self._require_other_folders(lambda path: self._call(lambda client: client.realpath(path)))
        entries = []
        for item in found:
            name = os.fsdecode(item.filename)
            with suppress(OSError):
                is_link = stat.S_ISLNK(item.attrs.permissions or 0)
                entries.append(self.stat(name) if is_link else _entry(name, item.attrs))
        # A name is no path, whatever the server says.
        return [entry for entry in entries if entry and "/" not in entry.name]

    def stat(self, path: str) -> SourceFile | None:
        try:
            return _entry(path, self._call(lambda client: client.stat(self._full(path))))
        except FileNotFoundError:
            return None

    @contextmanager
    def _opened(self, path: str, mode: str) -> Iterator[asyncssh.SFTPClientFile]:
        remote = self._call(lambda client: client.open(self._full(path), mode))
        yield remote
        self._call(lambda _: remote.close())

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as copy:
            with self._opened(path, "rb") as remote:
                self._download(remote, copy)
            copy.seek(0)
            yield copy

    def secure(self, path: str, copy: Path) -> None:
        """Saves a copy on disk before the remote file is closed, since some servers delete a file at that moment."""
        with self._opened(path, "rb") as remote, lasting_file(copy) as file:
            self._download(remote, file)

    def _download(self, remote: asyncssh.SFTPClientFile, copy: IO[bytes]) -> None:
        while chunk := self._call(lambda _: remote.read(_CHUNK, copy.tell())):
            copy.write(cast(bytes, chunk))

    def _make_folder_of(self, path: str) -> None:
        """Makes only what is missing, since we may lack the right to make any folder."""

        async def make(client: asyncssh.SFTPClient, folder: str) -> None:
            if folder.strip("/") and not await client.isdir(folder):
                await make(client, posixpath.dirname(folder))
                await client.mkdir(folder)

        self._call(lambda client: make(client, posixpath.dirname(self._full(path))))

    def put(self, path: str, content: IO[bytes]) -> None:
        folder, name = posixpath.split(path)
        partial = posixpath.join(folder, f".{name[:100]}.part")
        self._make_folder_of(path)
        with self._opened(partial, "wb") as remote:
            while chunk := content.read(_CHUNK):
                self._call(lambda _: remote.write(chunk))
        self.delete(path)
        self.claim(partial, path)

    def claim(self, path: str, claimed: str) -> None:
        # The plain rename of SFTP, which every server has, refuses to overwrite.
        self._call(lambda client: client.rename(self._full(path), self._full(claimed)))

    def move(self, path: str, destination: str) -> None:
        try:
            self.claim(path, destination)
        except OSError:
            self._make_folder_of(destination)
            self.claim(path, destination)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._call(lambda client: client.remove(self._full(path)))

    def close(self) -> None:
        if self._loop:
            if self._connection:
                self._loop.call_soon_threadsafe(self._connection.abort)
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._loop = self._connection = self._client = None


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()


def _entry(name: str, attrs: asyncssh.SFTPAttrs) -> SourceFile | None:
    is_file = attrs.permissions is None or stat.S_ISREG(attrs.permissions)
    if not is_file:
        return None
    return SourceFile(name, attrs.size or 0, f"{attrs.size}:{attrs.mtime}", modified_at=attrs.mtime)
