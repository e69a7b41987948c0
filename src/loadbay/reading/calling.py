"""`format.call`: the user's own reader, which yields a dict for each record."""

import math
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import IO, Any

import polars as pl

from loadbay.core.functions import load_function, raised
from loadbay.errors import FileFailed, SetupError
from loadbay.messages import FEED_TEXT
from loadbay.reading.objects import as_json
from loadbay.reading.unpacking import seekable
from loadbay.settings import Shape

_AT_ONCE = 5000


def _copied(value: Any) -> Any:
    """Copies a record deeply, since the user's function may reuse one dict.

    JSON would change some values silently, so NaN becomes None, infinity becomes text, and bytes are refused.
    """
    if isinstance(value, dict):
        return {name: _copied(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_copied, value))
    if isinstance(value, float | Decimal) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bytes | bytearray):
        raise TypeError
    return value


def texts_in(content: IO[bytes], shape: Shape) -> Iterator[pl.Series]:
    call = shape.format.call or ""
    function = load_function(call, shape.project, "format.call")
    copy = seekable(content, shape.limits)  # the function may close it

    def records() -> Iterator[Any]:
        try:
            with copy:
                yield from function(copy)
        except FileFailed as failure:  # the feed's own function has written this message for the sender
            raise FileFailed(FEED_TEXT(text=str(failure))) from failure
        except (Exception, SystemExit) as error:
            raise SetupError(
                f"format.call: {raised(call, error)}. The file waits. Correct the function, "
                "or have it raise loadbay.FileFailed for a file that it cannot use."
            ) from error

    found = records()
    try:
        while some := [_copied(dict(record.items())) for record in islice(found, _AT_ONCE)]:
            yield as_json(some, shape)
    except (TypeError, AttributeError, UnicodeError, OverflowError):
        raise SetupError(
            f"format.call: {call} must yield dicts of texts, numbers, dates, None, lists and dicts. The file waits."
        ) from None
