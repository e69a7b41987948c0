"""OpenPGP through GnuPG, which reads what every sender's program writes.

Clear text lies only in a file without a name, and the keys in a folder that goes even after a kill.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from loadbay.core.scratch import SweptFolder
from loadbay.core.secrets import expand_secret
from loadbay.errors import FileFailed, SetupError, import_extra
from loadbay.messages import Message, file_errors
from loadbay.reading.unpacking import check_size
from loadbay.settings import Feed

_OPTIONS = ["--no-options", "--no-auto-key-retrieve", "--disable-dirmngr", "--trust-model", "always"]
_WRONG_PASSPHRASE = re.compile(
    r"BAD_PASSPHRASE|MISSING_PASSPHRASE|ERROR pkdecrypt_failed (?:67108875|67109041|67108949)"
    r"|[Bb]ad passphrase|No passphrase|No pinentry|can't get input"
)
# Armour, or a packet of compressed data or of a signature that is checked in one pass.
_SIGNED = rb"(?s)\s*-----BEGIN PGP (?:SIGNED )?MESSAGE|(?:\xa3|\xc8[\xe0-\xfe])[\x01-\x03]|[\x90\xc4]\x0d\x03[\0\x01]"


class _Keyring:
    def __init__(self, home: str, feed: Feed) -> None:
        self._feed, source = feed, feed.source
        try:
            self.gpg = import_extra("gnupg", "pgp").GPG(gnupghome=home, options=_OPTIONS)
        except (OSError, ValueError):
            raise SetupError("`source.pgp_key` needs the program gpg. Install GnuPG: apt-get install gnupg") from None
        self.gpg.buffer_size = 2**20
        self.signers = set(self._imported("pgp_signer", source.pgp_signer).fingerprints) if source.pgp_signer else set()

    def _imported(self, setting: str, written: str) -> Any:
        text = expand_secret(written, f"source.{setting}") if "${" in written else written
        try:
            is_inline = "-----BEGIN PGP" in text
            data = text.encode() if is_inline else (self._feed.project / Path(text).expanduser()).read_bytes()
        except OSError as error:
            raise SetupError(
                f"{self._feed.file}: source.{setting}: its file cannot be read: {error.strerror}."
            ) from None
        found = self.gpg.import_keys(data)
        if not (found.sec_read if setting == "pgp_key" else found.fingerprints):
            option = "--export-secret-keys" if setting == "pgp_key" else "--export"
            raise SetupError(
                f"{self._feed.file}: source.{setting}: it holds no such key. Make one with: gpg --armor {option}"
            )
        if found.sec_read and not found.sec_imported:
            raise SetupError("gpg cannot start its agent. Check that gpg-agent is installed, and that TMPDIR is short.")
        return found

    def write_to(self, out: IO[bytes]) -> None:
        def write(data: bytes) -> bool:
            out.write(data)
            return False  # so that the library keeps no copy

        self.gpg.on_data = write

    def _opened(self, stream: IO[bytes], out: IO[bytes]) -> tuple[str, bool]:
        """Decrypts or unwraps one layer into `out`. Gives gpg's messages, and whether all but a signature was valid."""
        source, limits = self._feed.source, self._feed.limits
        self.write_to(out)
        options = ["--max-output", str(limits.max_file_size + 2**20), *([] if self.signers else ["--skip-verify"])]
        # Given an empty passphrase, gpg would use the file's first line instead. An unlocked key ignores the "-".
        passphrase = expand_secret(source.pgp_passphrase, "source.pgp_passphrase") if source.pgp_passphrase else "-"
        result = self.gpg.decrypt_file(stream, passphrase=passphrase, extra_args=options)
        _raise_if_unwritten(result)
        check_size(out.tell(), limits)
        out.seek(0)
        is_only_unsigned = self.signers and re.search("ERRSIG|BADSIG|(?:EXP|REV)KEYSIG", result.stderr)
        return result.stderr, bool(not result.returncode or is_only_unsigned)

    def decrypt(self, stream: IO[bytes], out: IO[bytes], inner: IO[bytes]) -> IO[bytes]:
        """Decrypts, and gives the stream with the clear text: `out`, or `inner` if it was signed in a separate pass."""
        self._imported("pgp_key", self._feed.source.pgp_key or "")
        said, is_intact = self._opened(stream, out)
        if "DECRYPTION_KEY" not in said and "ENC_TO" in said and _WRONG_PASSPHRASE.search(said):
            raise SetupError(
                f"{self._feed.file}: `source.pgp_passphrase` does not unlock `pgp_key`. Files wait until it does."
            )
        if "DECRYPTION_OKAY" not in said or not is_intact:
            raise FileFailed(_why_unreadable(said))
        is_signed_within = re.match(_SIGNED, out.read(100))
        out.seek(0)
        if is_signed_within:
            more, is_intact = self._opened(out, inner)
            if not is_intact:
                raise FileFailed(file_errors.DAMAGED_SIGNED_MESSAGE())
            said, out = f"{said}NEWSIG\n{more}", inner
        if self.signers and not self.signers & set(
            re.findall(r"(?s)\] GOODSIG (?:(?!NEWSIG).)*?\] VALIDSIG [^\n]* (\w{40,64})\r?\n", said)
        ):
            raise FileFailed(_why_unsigned(said))
        return out


def _raise_if_unwritten(result: Any) -> None:
    """Raises an error from writing the output, such as a full disk, which python-gnupg's thread would swallow."""
    if result.on_data_failure:
        raise result.on_data_failure


def _why_unreadable(said: str) -> Message:
    if "NO_SECKEY" in said and "DECRYPTION_KEY" not in said:
        return file_errors.WRONG_RECIPIENT(key_ids=", ".join(re.findall(r"ENC_TO (\w+)", said)))
    if re.search(r"DECRYPTION_INFO 0 \d+(?: 0)?\s*\n|nomdc|not integrity protected", said):
        return file_errors.NO_INTEGRITY_CODE()
    if not re.search("ENC_TO|BEGIN_DECRYPTION|CRC error|armor", said):
        return file_errors.NOT_ENCRYPTED()
    return file_errors.DAMAGED_CIPHERTEXT()


def _why_unsigned(said: str) -> Message:
    if re.search("(?:EXP|REV)KEYSIG", said):
        return file_errors.EXPIRED_SIGNATURE()
    if "BADSIG" in said:
        return file_errors.BAD_SIGNATURE()
    if re.search(r"ERRSIG \w+ \d+ 1 |MD5", said):
        return file_errors.WEAK_SIGNATURE()
    if other := re.search(r"(?:ERRSIG|GOODSIG) (\w+)", said):
        return file_errors.WRONG_SIGNER(key_id=other[1])
    return file_errors.NOT_SIGNED()


@contextmanager
def decrypted(stream: IO[bytes], feed: Feed) -> Iterator[IO[bytes]]:
    """Gives the clear text once all of it is known to be intact, and signed if it must be."""
    with tempfile.TemporaryFile() as outer, tempfile.TemporaryFile() as inner:
        with SweptFolder() as home:
            clear = _Keyring(home, feed).decrypt(stream, outer, inner)
        yield clear


@contextmanager
def encrypted(stream: IO[bytes], feed: Feed) -> Iterator[IO[bytes]]:
    """Encrypts for `pgp_signer`."""
    with tempfile.TemporaryFile() as out:
        with SweptFolder() as home:
            (keyring := _Keyring(home, feed)).write_to(out)
            result = keyring.gpg.encrypt_file(stream, sorted(keyring.signers), armor=False)
        _raise_if_unwritten(result)
        if not result.ok:
            raise SetupError(
                f"{feed.file}: source.pgp_signer: nothing can be encrypted for this key ({result.status}). Renew it."
            )
        out.seek(0)
        yield out


def can_encrypt(feed: Feed) -> bool:
    """Tells whether there is a `pgp_signer`, and whether it has a key for encryption that is still valid."""
    if not feed.source.pgp_signer:
        return False
    with SweptFolder() as home:
        keyring = _Keyring(home, feed)
        return bool(keyring.gpg.encrypt(b" ", sorted(keyring.signers)).ok)
