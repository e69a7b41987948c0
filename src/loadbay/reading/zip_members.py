"""Opens a zip member with bounded memory.

For bzip2 and LZMA, `zipfile` decompresses each chunk of input completely, and a few bytes can expand to gigabytes.
"""

import bz2
import copy
import io
import lzma
import zipfile
import zlib
from typing import IO, Any

_CHUNK_SIZE = 2**16
_MAX_LZMA_MEMORY = 300 * 2**20  # 7-Zip's highest level uses a dictionary of 256 MiB
_LZMA_PROPERTIES_START = 4
_LZMA_HEADER_SIZE = 9
_LZMA_UNKNOWN_SIZE = b"\xff" * 8


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo | str) -> IO[bytes]:
    """Open `member` for reading. It raises what `ZipFile.open` does."""
    if isinstance(member, str):
        member = archive.getinfo(member)
    if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return archive.open(member)
    if member.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        raise NotImplementedError(f"compression method {member.compress_type} is not supported")
    stored_member = copy.copy(member)
    stored_member.compress_type = zipfile.ZIP_STORED
    stored_member.file_size = member.compress_size
    stored_member.CRC = None  # type: ignore[assignment]  # it is the checksum of the decompressed bytes
    return io.BufferedReader(_DecompressingStream(archive.open(stored_member), member))


class _DecompressingStream(io.RawIOBase):
    def __init__(self, compressed: IO[bytes], member: zipfile.ZipInfo) -> None:
        self._compressed = compressed
        self._member = member
        self._rewind()

    def _rewind(self) -> None:
        self._compressed.seek(0)
        self._position = 0
        self._checksum = 0
        self._decompressor: bz2.BZ2Decompressor | lzma.LZMADecompressor
        if self._member.compress_type == zipfile.ZIP_BZIP2:
            self._decompressor = bz2.BZ2Decompressor()
            return
        properties = self._compressed.read(_LZMA_HEADER_SIZE)[_LZMA_PROPERTIES_START:]
        self._decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, _MAX_LZMA_MEMORY)
        self._decompressor.decompress(properties + _LZMA_UNKNOWN_SIZE)

    def _decompress(self, max_size: int) -> bytes:
        while not self._decompressor.eof:
            chunk = b""
            if self._decompressor.needs_input:
                chunk = self._compressed.read(_CHUNK_SIZE)
            data = self._decompressor.decompress(chunk, max_size)
            if data:
                return data
            if not chunk and self._decompressor.needs_input:
                break
        raise EOFError(f"{self._member.filename} ends before its declared size")

    def readinto(self, buffer: Any) -> int:
        max_size = min(len(buffer), self._member.file_size - self._position)
        if not max_size:
            return 0
        data = self._decompress(max_size)
        buffer[: len(data)] = data
        self._position += len(data)
        self._checksum = zlib.crc32(data, self._checksum)
        if self._position == self._member.file_size and self._checksum != self._member.CRC:
            raise zipfile.BadZipFile(f"Bad CRC-32 for file {self._member.filename!r}")
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._member.file_size}
        target = min(origins[whence] + offset, self._member.file_size)
        if target < self._position:
            self._rewind()
        while self._position < target:
            self.read(min(_CHUNK_SIZE, target - self._position))
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._compressed.close()
        super().close()
