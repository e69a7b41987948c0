"""An HTTP endpoint that takes JSON."""

import json
import re
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from queue import LifoQueue
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2
import jmespath
from jmespath.exceptions import JMESPathError

from loadbay.core.http import new_clients
from loadbay.core.responses import asked_wait, certificate_advice, words_of
from loadbay.core.schema import Schema, plain
from loadbay.core.secrets import (
    Url,
    expand,
    expand_secret,
    hide,
    hide_variables,
    is_address_name,
    mask,
    may_be_token,
    parse_url,
)
from loadbay.core.send import Outcome, Send
from loadbay.errors import AwayError, SetupError
from loadbay.oauth import Tokens
from loadbay.settings import Feed, TargetSettings
from loadbay.targets.base import Declined, NoAnswer, NotSent, Refused, RolledBack, Target, Unavailable

_REFUSALS = (400, 409, 413, 422)
_NOT_THERE = (404, 410)  # these refuse a row only if the address has that row's values in it
_LONGEST_ANSWER = 65_536
_LONGEST_RESULTS = 64 * 2**20
_MAY_FOLLOW_AN_EFFECT = (207, 300, 301, 302, 303, 304)
_NOTHING_KEPT = "The target took rows, but `target.answer` could not be read from its response."
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|pass|sig", re.IGNORECASE)


class _Throttled(AwayError, Declined):
    pass


class _TimedOut(NoAnswer, Declined):
    pass


class _Busy(Unavailable, Declined):
    pass


class _TurnedAway(SetupError, Declined):
    pass


_NO_ANSWER_BY_STATUS: dict[int, type[NoAnswer]] = {408: _TimedOut, 502: Unavailable, 503: _Busy}


def _expand_header(name: str, written: str) -> str:
    """Return the value of the header `name`, and hide the secrets in it."""
    setting = f"target.headers.{name}"
    value = expand(written, setting).strip()
    is_secret = _SECRET_HEADER.search(name) and (not is_address_name(name) or may_be_token(name, value))
    if not is_secret:
        hide_variables(written, setting, is_http=not is_address_name(name))
        return value
    hide(expand_secret(written, setting).strip())
    hide(value.partition(" ")[2])  # an API may quote a credential without its scheme, such as "Bearer"
    return value


class Http(Target):
    default_batch_size = 1
    deletes_in_a_send = 1

    def __init__(self, feed: Feed, settings: TargetSettings, url: Url) -> None:
        super().__init__(feed, settings, url)
        self._timeout, self._next_start = settings.timeout or 30, 0.0
        self.manner = "object" if self.batch_size == 1 else "array"
        self.requests_at_once = settings.connections if "connections" in settings.model_fields_set else 1
        self._turns = threading.Lock()
        # One client for each request in flight, because a client's work grows with the square of its connections.
        self._clients: list[httpx2.Client] = []
        self._free = LifoQueue[httpx2.Client]()
        self._reads_answers = bool(settings.refused_if or settings.results)
        self._longest = _LONGEST_RESULTS if self._reads_answers or settings.answer else _LONGEST_ANSWER
        written_files = {name: getattr(settings, name) for name in ("ca_file", "client_cert", "client_key")}
        self._files = {
            name: feed.project / expand(path, f"target.{name}") for name, path in written_files.items() if path
        }
        self._tokens = settings.oauth and Tokens(
            settings.oauth, self._timeout, self._files, "target", "Rows stay READY.", (RolledBack, NotSent)
        )
        self._in_url = [name for name in feed.fields if f"{{{name}}}" in url.text]
        for name in self._in_url:
            if name not in feed.delivered or self.batch_size > 1 or f"{{{name}}}" in urlsplit(url.text).netloc:
                raise SetupError(
                    f"{feed.file}: target.url: {{{name}}} must be a delivered field in the path or the query, "
                    "and `batch_size` must be 1."
                )
        self._delete_url = parse_url(settings.delete_url or "", "target.delete_url")
        self.deletes_at = self._delete_url.origin + self._delete_url.path
        if settings.delete_url:
            place = urlsplit(self._delete_url.text)
            named = {name for name in feed.fields if f"{{{name}}}" in self._delete_url.text}
            if named != set(feed.key) or "{" in place.netloc or place.scheme not in ("http", "https"):
                raise SetupError(
                    f"{feed.file}: target.delete_url: it must be an address with just the key's fields in its path or "
                    f"its query, such as https://HOST/items/{'/'.join(f'{{{name}}}' for name in feed.key)}."
                )
        self._headers = httpx2.Headers({"Content-Type": "application/json", "User-Agent": "loadbay"})
        for name, written in settings.headers.items():
            value = _expand_header(name, written)
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+:[ -~]*", f"{name}:{value}", re.ASCII):
                raise SetupError(f"{feed.file}: target.headers.{name}: a header must be one line of plain ASCII.")
            self._headers[name] = value

    def _connect(self) -> None:
        if not self._clients:
            make = partial(httpx2.Client, headers=self._headers)
            self._clients, self._free = (
                new_clients(self.requests_at_once, self._timeout, make, self._files),
                LifoQueue(),
            )
            for client in self._clients:
                self._free.put(client)

    def prepare(self, schema: Schema) -> None:
        self._connect()

    def _url_of(self, url: str, row: Mapping[str, Any]) -> str:
        """Puts a row's values into the address, percent-encoded. One that would leave its path segment is refused."""
        for name, value in row.items():
            text = "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
            if text in ("", ".", "..") and f"{{{name}}}" in urlsplit(url).path:
                raise Refused(f'{name} is "{text}", which cannot stand in the path of the target\'s address')
            url = url.replace(f"{{{name}}}", quote(text, safe=""))
        return url

    def _request(self, method: str, url: str, content: bytes, headers: dict[str, str]) -> tuple[httpx2.Response, bytes]:
        """Makes a request. A token may be revoked before it ends, so a 401 gets one more try with a new one."""
        if not self._tokens:
            return self._exchange(method, url, content, headers)
        token = self._tokens.get()
        answer = self._exchange(method, url, content, headers | {"Authorization": f"Bearer {token}"})
        if answer[0].status_code != 401:
            return answer
        return self._exchange(method, url, content, headers | {"Authorization": f"Bearer {self._tokens.get(token)}"})

    def _exchange(
        self, method: str, url: str, content: bytes, headers: dict[str, str]
    ) -> tuple[httpx2.Response, bytes]:
        with self._turns:
            self._connect()
            if rate := self.settings.max_per_second:
                time.sleep(max(0, self._next_start - time.monotonic()))
                self._next_start = time.monotonic() + 1 / rate
        client, body, deadline = self._free.get(), b"", time.monotonic() + self._timeout
        try:
            with client.stream(method, url, content=content, headers=headers) as response:
                with suppress(httpx2.HTTPError):  # the status is the answer
                    for chunk in response.iter_bytes():
                        body += chunk
                        if len(body) > self._longest or time.monotonic() > deadline:
                            break
                return response, body[: self._longest]
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
            raise RolledBack(f"{self.feed.file}: target.url is not a usable address.") from None
        except httpx2.HTTPError as error:
            cause = mask(str(error)).rstrip(".") or type(error).__name__
            said = f"The target {self.url.origin} is away: {cause}."
            if advice := certificate_advice(cause):
                raise RolledBack(f"{said} Rows stay READY. {advice}") from None
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                raise NotSent(f"{said} Rows stay READY.") from None
            raise NoAnswer(said) from None
        finally:
            self._free.put(client)

    def write(self, send: Send) -> Outcome:
        if send.deletes.any():
            return self._delete(send.of_keys(self.feed.key))
        array = self._as_json(send.entities)
        row = json.loads(array)[0] if self._in_url else {}
        url = self._url_of(self.url.text, {name: row.get(name) for name in self._in_url})
        content = array[1:-1] if (send.receipt.manner or self.manner) == "object" and len(send) == 1 else array
        response, text = self._send(self.settings.method, url, content, send.receipt.id)
        if response.is_success and (response.status_code != 207 or self.settings.results):
            return self._outcome(send, text, response)
        return self._unless_success(send, response, text, is_own_address=bool(self._in_url))

    def _delete(self, keys: Send) -> Outcome:
        """Delete one key, with a request for each of its forms in `keys`.

        A 404 counts as success only once a confirmed delete has shown the address to be right.
        """
        if not self.settings.delete_url:
            raise RolledBack(f"{self.feed.file}: some rows delete their keys. Say how with `target.delete_url`.")
        is_confirmed = False
        not_found = None
        for index, key in enumerate(plain(keys.entities).iter_rows(named=True)):
            idempotency_key = str(uuid.uuid5(uuid.UUID(keys.receipt.id), str(index))) if index else keys.receipt.id
            response, text = self._send("DELETE", self._url_of(self._delete_url.text, key), "", idempotency_key)
            if response.is_success and response.status_code != 207:
                if text.strip() and self.settings.refused_if and not self.settings.results:
                    self._outcome(keys, text, response)
                is_confirmed = True
                self.has_deleted = True
            elif response.status_code in _NOT_THERE:
                not_found = response
            else:
                self._unless_success(keys, response, text, is_own_address=True)
        if not_found is not None and not self.has_deleted:
            raise Refused(
                f"{self._said(not_found)}, and has never confirmed a delete, so `target.delete_url` may be wrong. "
                "If that is right, dismiss this row",
                http_status=not_found.status_code,
            )
        return Outcome(has_deleted=is_confirmed)

    def _send(self, method: str, url: str, content: str, idempotency_key: str) -> tuple[httpx2.Response, str]:
        response, body = self._request(method, url, content.encode(), {"Idempotency-Key": idempotency_key})
        return response, body.decode(response.encoding or "utf-8", "replace")

    def _said(self, response: httpx2.Response) -> str:
        return f"The target {self.url.origin} answered {response.status_code} {mask(response.reason_phrase)}"

    def _unless_success(self, send: Send, response: httpx2.Response, text: str, *, is_own_address: bool) -> Outcome:
        """Raises for an answer that is no plain 2xx, unless the feed takes its status for a success."""
        status, said = response.status_code, self._said(response)
        if status in self.settings.success_statuses and not response.is_success:
            return Outcome()
        if status == 429:
            raise _Throttled(f"{said}. Rows stay READY.", retry_after=asked_wait(response))
        # To a send in doubt, 409 may mean that the first request is still at work, or that it made the row.
        if status in _NO_ANSWER_BY_STATUS or status >= 500 or (status == 409 and send.receipt.in_doubt):
            error_class = _NO_ANSWER_BY_STATUS.get(status, NoAnswer)
            raise error_class(f"{said}.", retry_after=asked_wait(response), http_status=status)
        if status in _REFUSALS or (status in _NOT_THERE and is_own_address):
            message = words_of(text)
            if message:
                raise Refused(message)
            raise Refused(said, http_status=status)
        raise self._wrong_setup(response)

    def _outcome(self, send: Send, text: str, response: httpx2.Response) -> Outcome:
        """Reads a 2xx answer as `refused_if` and `results` say."""
        refused_if, kept = self.settings.refused_if, self.settings.answer
        if not (self._reads_answers or kept):
            return Outcome()
        said = self._said(response)
        no_answer = partial(NoAnswer, http_status=response.status_code)
        try:
            answer = json.loads(text)
            results = jmespath.search(self.settings.results, answer) if self.settings.results else [answer]
            if self.settings.results and not (isinstance(results, list) and len(results) == len(send)):
                raise no_answer(f"{said}, but `target.results` does not give one result for each row.")
            refused = {
                at: each for at, each in enumerate(results) if refused_if and jmespath.search(f"!!({refused_if})", each)
            }
        except JMESPathError:
            raise no_answer(f"{said}, but `target.refused_if` or `results` fails on it.") from None
        except (ValueError, RecursionError):
            if not self._reads_answers:
                return Outcome(warning=_NOTHING_KEPT)
            raise no_answer(f"{said}, but not with JSON.") from None
        words = {at: words_of(json.dumps(each)) or said for at, each in refused.items()}
        if words and not self.settings.results:
            raise Refused(words[0])
        try:
            answers = [jmespath.search(kept, each) for each in results] if kept else []
        except JMESPathError:
            return send.outcome(words, {}, _NOTHING_KEPT)
        return send.outcome(words, dict(enumerate(answers if self.settings.results else answers * len(send))))

    def _wrong_setup(self, response: httpx2.Response) -> SetupError:
        status = response.status_code
        if status == 207:
            advice = "It may have refused some rows: say how to read it with `target.results` and `target.refused_if`"
        elif response.is_redirect:
            advice = "Redirects are not followed: set the final `target.url`"
            if status in (302, 303):
                advice += f", or if this means accepted, `target.success_statuses = [{status}]`"
        elif response.request.method == "DELETE":
            advice = "Check `target.delete_url` and `target.headers`"
        else:
            advice = "Check `target.url`, `target.method` and `target.headers`"
        return (SetupError if status in _MAY_FOLLOW_AN_EFFECT else _TurnedAway)(
            f"{self._said(response)}. Rows stay READY. {advice}."
        )

    def check(self) -> list[str]:
        response, _ = self._request("OPTIONS", self._url_of(self.url.text, dict.fromkeys(self._in_url, "0")), b"", {})
        is_wrong = response.status_code in (401, 403) or response.is_redirect
        if is_wrong and response.status_code not in self.settings.success_statuses:
            raise self._wrong_setup(response)
        unknown = [name for name in re.findall(r"\{(\w+)\}", self.url.path) if name not in self._in_url]
        said = f"{self.url.origin} answered {response.status_code} to OPTIONS."
        warnings = [f"target.url holds {{{name}}}, which is no field." for name in unknown]
        return [f"{said} Only a delivery shows whether it takes the rows.", *warnings]

    def close(self) -> None:
        while self._clients:
            self._clients.pop().close()
