"""Detects that a feed delivers to another destination, which has none of the rows that were sent before."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from itertools import product
from urllib.parse import parse_qsl, urlsplit

from loadbay.core.secrets import expand_without_credentials, is_credential_name, mask
from loadbay.job import Job
from loadbay.settings import TargetSettings
from loadbay.targets import Target

_MAX_FORMAT_3_OPTIONS = 10  # each doubles the number of candidate fingerprints
_PASSWORD = re.compile(r"^([\w+]+://[^/:]*):[^/]*@")
# Headers and URL options that describe the client or the connection, and select no destination.
_TRANSPORT_PARAMETERS = {"user-agent", "accept-encoding", "accept-language", "application_name", "connect_timeout"}


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _expand(text: str | None) -> str:
    return expand_without_credentials(text or "", "target")


def _describe_parameters(parameters: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the headers or options that may select a destination, in an order that edits do not affect."""
    return sorted(
        (name.lower(), value.strip())
        for name, value in parameters
        if not is_credential_name(name) and name.lower() not in _TRANSPORT_PARAMETERS
    )


def _describe_table(table: Mapping[str, str]) -> list[tuple[str, str]]:
    return _describe_parameters((name, _expand(value)) for name, value in table.items())


def _describe_url(written: str | None) -> object:
    """Return the parts of the URL `written` other than its credentials."""
    without_password = _PASSWORD.sub(r"\1@", written or "")  # before expansion, since a password may contain "/"
    parts = urlsplit(_expand(without_password))
    host = parts.netloc.rpartition("@")[2]
    return parts.scheme, parts.username, host, parts.path, _describe_parameters(parse_qsl(parts.query))


def compute_fingerprint(settings: TargetSettings) -> str:
    """Return a digest of the `settings` that select a destination. Rotating a credential does not change it."""
    parts = [
        _describe_url(settings.url),
        _describe_url(settings.delete_url),
        _describe_table(settings.headers),
        _expand(settings.client_cert),
        settings.call,
        settings.procedure,
    ]
    oauth = settings.oauth
    if oauth:
        parts += [_describe_url(oauth.token_url), _expand(oauth.client_id), oauth.scope, _describe_table(oauth.params)]
    return _compute_digest(parts)


def _compute_format_3_fingerprints(target: Target) -> set[str]:
    """Return the fingerprints that a stage of format 3 may hold for `target`.

    They covered the URL's options after masking, so any option may have been masked by a secret of that process.
    """
    url = target.url
    settings = target.settings
    option_texts = {mask(str(url.options))}
    if len(url.options) <= _MAX_FORMAT_3_OPTIONS:
        for values in product(*((value, "***") for value in url.options.values())):
            option_texts.add(str(dict(zip(url.options, values, strict=True))))
    return {
        _compute_digest((url.origin, url.path, text, settings.call, settings.procedure, target.deletes_at))
        for text in option_texts
    }


def synchronize_destination(job: Job, target: Target) -> None:
    """Record the feed's destination. If it has changed, forget the values and deletes that the former one accepted."""
    feed = job.feed
    if not (feed.keeps_ledger or feed.deletes):
        return
    fingerprint = compute_fingerprint(target.settings)
    with job.session.read() as tx:
        state = tx.feeds.get(feed.name)
    if state.target_form == fingerprint:
        target.has_deleted = state.has_deleted
        return
    is_same_destination = state.target_form in _compute_format_3_fingerprints(target)
    target.has_deleted = state.has_deleted and is_same_destination
    with job.session.write(feed.name) as tx:
        if not is_same_destination:
            tx.ledger.forget_values(feed.name)
        tx.feeds.note(feed.name, target_form=fingerprint, has_deleted=target.has_deleted)
