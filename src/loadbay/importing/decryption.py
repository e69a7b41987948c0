"""Gives the clear text of an arrival, which may be a pair of files."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from loadbay.reading.openpgp import decrypted
from loadbay.reading.pairs import bound, unbound
from loadbay.reading.unpacking import ENCRYPTED, start_of
from loadbay.settings import Feed


@contextmanager
def open_clear_text(stream: IO[bytes], feed: Feed, *, is_adopted: bool) -> Iterator[IO[bytes]]:
    """Decrypt `stream` if `feed` demands that. A list of adopted keys is our own, and so may come unencrypted."""
    if not feed.source.pgp_key or (is_adopted and not re.match(ENCRYPTED, start_of(stream))):
        yield stream
        return
    with ExitStack() as stack:
        parts = (stack.enter_context(decrypted(part, feed)) for part in unbound(stream, feed))
        yield stack.enter_context(bound(*parts))
