"""An HTTP client that heeds the environment's proxies and authorities, and explains what is wrong with them."""

import ssl
from collections.abc import Callable, Mapping
from http.cookiejar import CookieJar
from pathlib import Path
from typing import TypeVar

import httpx2

from loadbay.errors import SetupError

C = TypeVar("C")


def _load(context: ssl.SSLContext, files: Mapping[str, Path]) -> None:
    """Loads the files of `target.ca_file`, `client_cert` and `client_key` into a TLS context."""
    setting = "`target.ca_file`"
    try:
        if "ca_file" in files:
            context.load_verify_locations(files["ca_file"])
        setting = "`target.client_cert` or `client_key`"
        if "client_cert" in files:  # with a password, OpenSSL never asks for one at the terminal
            context.load_cert_chain(files["client_cert"], files.get("client_key"), password="")
    except OSError as error:
        raise SetupError(
            f"{setting} cannot be used: {error}. Give PEM files, and a key without a passphrase."
        ) from None


def new_clients(count: int, timeout: float, make: Callable[..., C], files: Mapping[str, Path] | None = None) -> list[C]:
    """Makes clients that share their cookies. They follow no redirect, which could take a credential elsewhere."""
    try:
        authorities, cookies = httpx2.create_ssl_context(), CookieJar()
        _load(authorities, files or {})
        return [make(timeout=timeout, verify=authorities, cookies=cookies) for _ in range(count)]
    except OSError as error:
        raise SetupError(
            f"The authorities in SSL_CERT_FILE or SSL_CERT_DIR cannot be read: {error}. Correct or unset that variable."
        ) from None
    except (ImportError, ValueError, httpx2.InvalidURL):  # their words may hold the proxy's password
        raise SetupError(
            "The proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY cannot be used. Correct or unset it. "
            'A SOCKS proxy needs: pip install "httpx2[socks]"'
        ) from None
