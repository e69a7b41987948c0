"""Parses a mail within limits. The standard parser takes quadratic time for a long structured header."""

import email.policy
import re
from email.message import EmailMessage, Message
from email.parser import BytesParser
from functools import cache
from typing import Any

_MAX_DEPTH = 30
_MAX_HEADER_BLOCK_SIZE = 500_000  # the mail's own header
_MAX_TOTAL_HEADER_SIZE = 2_000_000  # the headers of all parts
# These are the only headers whose structure is parsed.
_STRUCTURED_HEADERS = {"from", "content-type", "content-disposition", "content-transfer-encoding"}
_MAX_STRUCTURED_HEADER_SIZE = 4000
_MAX_TOTAL_STRUCTURED_SIZE = 300_000
_DELIMITERS = ';"('  # the parser scans the rest of a header again for each of these
_MAX_DELIMITER_COUNT = 120


class MailLimitError(Exception):
    """A mail exceeds a limit. The message completes the sentence "The mail ..."."""


class _Part(EmailMessage):
    depth = 0

    def attach(self, payload: Any) -> None:
        payload.depth = self.depth + 1
        if payload.depth > _MAX_DEPTH:
            raise MailLimitError(f"has parts that are nested more than {_MAX_DEPTH} levels deep")
        super().attach(payload)


class _HeaderBudget:
    def __init__(self) -> None:
        self._total_size = 0
        self._structured_size = 0

    def add_header(self, name: str, value: str) -> None:
        self._total_size += len(name) + len(value)
        if name.lower() in _STRUCTURED_HEADERS:
            self._structured_size += len(value)
            if len(value) > _MAX_STRUCTURED_HEADER_SIZE:
                raise MailLimitError(f"has a {name} header of more than {_MAX_STRUCTURED_HEADER_SIZE:,} bytes")
            if sum(map(value.count, _DELIMITERS)) > _MAX_DELIMITER_COUNT:
                raise MailLimitError(f"has a {name} header with too many parameters, quotes or comments")
        if self._total_size > _MAX_TOTAL_HEADER_SIZE or self._structured_size > _MAX_TOTAL_STRUCTURED_SIZE:
            raise MailLimitError("has too many or too long headers")


class _LimitedPolicy(email.policy.EmailPolicy):
    budget: Any = None

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        self.budget.add_header(name, value)
        return name, value


def _create_parser() -> "BytesParser[Any]":
    # Without the cache, a header is parsed again at each access.
    settings: dict[str, Any] = {"budget": _HeaderBudget(), "header_factory": cache(email.policy.default.header_factory)}
    return BytesParser(_Part, policy=_LimitedPolicy(**settings))


def parse_headers(raw: bytes) -> Message:
    """Parse only the mail's own header, so that the sender can be checked before any work is spent on the body."""
    header_block = raw[:_MAX_HEADER_BLOCK_SIZE]
    blank_line = re.search(rb"\n\r?\n", header_block)
    if blank_line:
        header_block = header_block[: blank_line.end()]
    elif len(raw) > _MAX_HEADER_BLOCK_SIZE:
        raise MailLimitError(f"has a header of more than {_MAX_HEADER_BLOCK_SIZE:,} bytes")
    headers: Message = _create_parser().parsebytes(header_block, headersonly=True)
    return headers


def parse_mail(raw: bytes) -> Message:
    mail: Message = _create_parser().parsebytes(raw)
    return mail
