"""OAuth for a target or a mailbox: one token for all requests, renewed when it ends."""

import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal
from urllib.parse import urlencode

import httpx2
from authlib.common.errors import AuthlibBaseError

from loadbay.core.http import new_clients
from loadbay.core.responses import asked_wait, certificate_advice, words_of
from loadbay.core.secrets import expand, expand_secret, hide, mask, parse_url
from loadbay.errors import AwayError, SetupError
from loadbay.settings.target import OAuth

_IN_HEADER: Final = "client_secret_basic"
_IN_FORM: Final = "client_secret_post"


class Tokens:
    def __init__(
        self,
        settings: OAuth,
        timeout: float,
        files: Mapping[str, Path],
        table: str,
        meanwhile: str,
        errors: tuple[type[SetupError], type[AwayError]] = (SetupError, AwayError),
    ) -> None:
        """`table` is "source" or "target", and names the settings in messages.

        Each fault's message includes the sentence `meanwhile`, and it is raised as one of the two `errors`.
        """
        self._setting, self._meanwhile, (self._wrong, self._away) = (own := f"{table}.oauth"), meanwhile, errors
        self._url, self._timeout = parse_url(settings.token_url, f"{own}.token_url"), timeout
        self._id = expand(settings.client_id, f"{own}.client_id")
        self._secret = expand_secret(settings.client_secret, f"{own}.client_secret")
        self._scope, self._files, self._grant = settings.scope, files, "client_credentials"
        self._params = {name: expand(text, f"{own}.params.{name}") for name, text in settings.params.items()}
        if settings.refresh_token:
            self._grant = "refresh_token"
            self._params["refresh_token"] = expand_secret(settings.refresh_token, f"{own}.refresh_token")
        self._token, self._ends, self._lock = "", 0.0, threading.Lock()

    def get(self, refused: str | None = None) -> str:
        """Gives a token that has not ended, and is not the `refused` one."""
        with self._lock:
            if time.monotonic() >= self._ends or self._token == refused:
                self._renew()
            return self._token

    def _ask(self, method: Literal["client_secret_basic", "client_secret_post"]) -> Any:
        from authlib.integrations.httpx_client import OAuth2Client  # it is slow to import, and few targets need it

        make = partial(OAuth2Client, self._id, self._secret, method, scope=self._scope, encode_client_credentials=True)
        with new_clients(1, self._timeout, make, self._files)[0] as client:
            client.register_compliance_hook("access_token_response", httpx2.Response.raise_for_status)
            try:
                return client.fetch_token(self._url.text, grant_type=self._grant, body=urlencode(self._params))
            except httpx2.HTTPStatusError as error:
                # RFC 6749 puts the client's login into a header, but some servers take it only in the form.
                if method == _IN_FORM or error.response.status_code not in (400, 401):
                    raise
                first = error
        try:
            return self._ask(_IN_FORM)
        except httpx2.HTTPStatusError as error:
            if error.response.status_code in (400, 401):
                error.add_note(first.response.text)  # either of the two answers may have the true cause
            raise

    def _renew(self) -> None:
        start, said = time.monotonic(), f"The token server {self._url.origin}"
        try:
            with suppress(AuthlibBaseError, ValueError, LookupError, TypeError, AttributeError):
                if re.fullmatch("[!-~]+", token := (answer := self._ask(_IN_HEADER))["access_token"]):
                    hide(token)
                    lasts = float(answer.get("expires_in") or "inf")
                    self._token, self._ends = token, start + lasts - min(30, lasts / 10)
                    return
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
            raise self._wrong(f"`{self._setting}.token_url` is not a usable address. {self._meanwhile}") from None
        except httpx2.HTTPStatusError as error:
            said += f" answered {error.response.status_code} {error.response.reason_phrase}"
            texts = [*getattr(error, "__notes__", ()), error.response.text]
            words = "; ".join(dict.fromkeys(filter(None, (mask(words_of(text))[:500] for text in texts))))
            said += f" ({words})" if words else ""
            if error.response.status_code in (408, 429) or error.response.is_server_error:
                raise self._away(f"{said}. {self._meanwhile}", retry_after=asked_wait(error.response)) from None
            said += ", and"
        except httpx2.HTTPError as error:
            cause = mask(str(error)).rstrip(".") or type(error).__name__
            if advice := certificate_advice(cause, self._setting.partition(".")[0]):
                raise self._wrong(f"{said} cannot be used: {cause}. {self._meanwhile} {advice}") from None
            raise self._away(f"{said} is away: {cause}. {self._meanwhile}") from None
        raise self._wrong(f"{said} gave no token. {self._meanwhile} Check `{self._setting}`.")
