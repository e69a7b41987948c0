"""Tells what a file is by its content, and opens gzip and zip within `max_file_size`."""

import errno
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import IO, Literal, cast

from loadbay.errors import FileFailed
from loadbay.messages import file_errors
from loadbay.settings import Limits, Shape

Kind = Literal["other", "xlsx", "xls"]

_MOST_GZIP_SAVES = 1032  # the highest ratio that deflate can reach
_MOST_LAYERS = 3
_BROKEN = OSError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, NotImplementedError
ENCRYPTED = rb"(?s)\s*-----BEGIN PGP MESSAGE|\x84.\x03|\x85..\x03|\xc1..?\x03"
_MARKUP = rb"(?is)(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*"
_XML = rb"(?:<\?xml|<!--|<[\w:.-]+(?:\s[^<>]*)?>\s*<(?=.*(?:</|/>))|<[\w:.-]+\s[^<>]*xmlns)"
_UNREADABLE = {
    _MARKUP + rb"(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*<(?:!doctype html|html|head|meta|style|body|table|div)\b": (
        file_errors.IS_HTML
    ),
    _MARKUP + rb"MIME-Version:": file_errors.IS_WEB_ARCHIVE,
    _MARKUP + _XML: file_errors.IS_XML,
    rb"PAR1\x15": file_errors.IS_PARQUET,
    rb"%PDF-": file_errors.IS_PDF,
    rb"7z\xbc\xaf|Rar!\x1a|BZh[1-9]1AY|\xfd7zXZ": file_errors.UNSUPPORTED_ARCHIVE,
}


def check_size(size: int, limits: Limits) -> None:
    if size > limits.max_file_size:
        raise FileFailed(file_errors.TOO_LARGE(limit=limits.max_file_size))


@contextmanager
def _intact() -> Iterator[None]:
    try:
        yield
    except _BROKEN as error:
        # Bad data has no error number, but for an offset that lies outside the file. Any other is the disk's.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise FileFailed(file_errors.BROKEN_ARCHIVE(cause=str(error))) from None


def blocks_of(stream: IO[bytes], limits: Limits, block_size: int) -> Iterator[bytes]:
    size = 0
    with _intact():
        while block := stream.read(block_size):
            size += len(block)
            check_size(size, limits)
            yield block
    if not size:
        raise FileFailed(file_errors.EMPTY())


def unpack(stream: IO[bytes], shape: Shape) -> tuple[Kind, IO[bytes]]:
    """Gives what lies inside any archives."""
    stream.seek(0)
    with _intact():
        for layer in range(_MOST_LAYERS + 1):
            start = stream.read(1024)
            stream.seek(0)
            is_zip, is_xls = start.startswith((b"PK\x03\x04", b"PK\x05\x06")), start.startswith(b"\xd0\xcf\x11\xe0")
            is_gzip = start.startswith(b"\x1f\x8b")
            if layer and (is_zip or is_xls or is_gzip):
                stream = seekable(stream, shape.limits)
            if is_xls:
                return "xls", stream
            if is_zip and _is_workbook(archive := zipfile.ZipFile(stream)):
                return "xlsx", stream
            if is_zip:
                stream = _member(archive, shape)
            elif is_gzip:
                _measure_gzip(stream, shape.limits)
                stream = cast("IO[bytes]", gzip.GzipFile(fileobj=stream, mode="rb"))
            else:
                if re.match(ENCRYPTED, start):
                    raise FileFailed(file_errors.UNEXPECTED_ENCRYPTION())
                return "other", stream
    raise FileFailed(file_errors.NESTED_ARCHIVES())


def start_of(stream: IO[bytes]) -> bytes:
    with _intact():
        start = stream.read(1024)
        stream.seek(0)
    return start


def is_xml(start: bytes) -> bool:
    return bool(re.match(_MARKUP + _XML, start.replace(b"\0", b"")))


def require_text(stream: IO[bytes]) -> None:
    start = start_of(stream).replace(b"\0", b"")
    for pattern, template in _UNREADABLE.items():
        if re.match(pattern, start):
            raise FileFailed(template())


def seekable(stream: IO[bytes], limits: Limits) -> IO[bytes]:
    """Copies a stream into a temporary file that can seek. That file has no name, so a kill leaves nothing behind."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    copy.writelines(blocks_of(stream, limits, 2**22))
    copy.seek(0)
    return copy


def _measure_gzip(stream: IO[bytes], limits: Limits) -> None:
    """Refuses a gzip file that unpacks to more than `max_file_size`, which is quicker than staging it up to there."""
    packed, size = stream.seek(0, 2), 0
    stream.seek(0)
    if packed * _MOST_GZIP_SAVES > limits.max_file_size:
        unpacked = gzip.GzipFile(fileobj=stream, mode="rb")
        # Without a line end, `max_record_size` is passed much sooner.
        while b"\n" in (block := unpacked.read(2**22)) or b"\r" in block:
            size += len(block)
            check_size(size, limits)
        stream.seek(0)


def _is_workbook(archive: zipfile.ZipFile) -> bool:
    names = set(archive.namelist())
    if "xl/workbook.bin" in names or {"mimetype", "content.xml"} <= names:
        raise FileFailed(file_errors.UNSUPPORTED_WORKBOOK(extension="ods" if "mimetype" in names else "xlsb"))
    return "[Content_Types].xml" in names


def members_of(archive: zipfile.ZipFile) -> list[str]:
    """Lists an archive's files, without folders and without hidden files such as those that macOS adds."""
    names = (member.filename for member in archive.infolist() if not member.is_dir())
    return [name for name in names if not PurePosixPath(name).name.startswith(".")]


def matching(names: list[str], glob: str) -> list[str]:
    """Gives the members whose path or name matches, in any letter case."""
    short = {name: (name.lower(), PurePosixPath(name).name.lower()) for name in names}
    return [name for name in names if any(fnmatchcase(path, glob.lower()) for path in short[name])]


def _member(archive: zipfile.ZipFile, shape: Shape) -> IO[bytes]:
    names, glob = members_of(archive), shape.format.member
    picked = matching(names, glob or "*")
    if len(picked) != 1:
        listing = ", ".join(names[:9]) or "nothing"
        if glob:
            raise FileFailed(file_errors.NO_MATCHING_MEMBER(pattern=glob, names=listing))
        raise FileFailed(file_errors.NO_SINGLE_MEMBER(names=listing))
    check_size(archive.getinfo(picked[0]).file_size, shape.limits)
    try:
        return archive.open(picked[0])
    except RuntimeError as error:
        raise FileFailed(file_errors.LOCKED_ARCHIVE(cause=str(error))) from None
