"""Where files come from. A new kind is one module with a `Source`, and one line in `open_source`."""

from pathlib import Path

from loadbay.core.secrets import parse_url
from loadbay.errors import SetupError, import_extra
from loadbay.settings import Feed
from loadbay.sources.base import Envelope, Source, SourceFile, describe
from loadbay.sources.folder import Folder

__all__ = ["Envelope", "Source", "SourceFile", "describe", "inbox_of", "open_source"]


def inbox_of(feed: Feed) -> object:
    """Gives a value that is equal for feeds that look into the same inbox."""
    url = parse_url(feed.source.url, "source.url")
    if url.scheme in ("", "file"):
        return (feed.project / Path(url.path).expanduser()).resolve()
    return (
        url.origin,
        url.user,
        feed.source.endpoint_url,
        url.path.rstrip("/") or ("/INBOX" if url.scheme == "imaps" else ""),
    )


def open_source(feed: Feed) -> Source:
    """Makes the feed's source, which connects only when it is first used."""
    url = parse_url(feed.source.url, "source.url")
    if url.scheme in ("", "file"):
        return Folder(feed, url)
    if url.scheme in ("sftp", "s3"):
        module = import_extra(f"loadbay.sources.{url.scheme}", url.scheme)
        source: Source = getattr(module, url.scheme.title())(feed, url)
        return source
    if url.scheme == "ftps":
        from loadbay.sources.ftps import Ftps

        return Ftps(feed, url)
    if url.scheme == "imaps":
        from loadbay.sources.mailbox import Mailbox

        return Mailbox(feed, url)
    raise SetupError(
        f"{feed.file}: source.url: must be a folder, sftp://, ftps://, imaps:// or s3://, not {url.scheme}://."
        + (" That would send the password unencrypted." if url.scheme in ("ftp", "imap") else "")
    )
