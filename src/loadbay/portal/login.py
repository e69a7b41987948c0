"""Logging in and out, the first admin, and the health check."""

import re
import secrets
import threading
from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from limits import parse
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from loadbay.core.tuning import tuning
from loadbay.errors import LoadbayError, UsageError
from loadbay.portal.guard import LOGIN_COOKIE, is_same, services_of
from loadbay.portal.rendering import render

router = APIRouter(include_in_schema=False)
Text = Annotated[str, Form()]
_FORM_COOKIE = "loadbay_form"


class Throttle:
    """Limits password guessing. Only wrong passwords count, and a new password starts afresh."""

    _OF_BOTH = parse("5 per 5 minutes")
    _OF_ADDRESS = parse("100 per 5 minutes")

    def __init__(self) -> None:
        self._counts = MovingWindowRateLimiter(MemoryStorage())
        self._turn = threading.Lock()  # so that attempts made at once count too

    def verify(self, request: Request, name: str, password: str) -> None:
        address = request.client.host if request.client else ""
        counts, logins = self._counts, services_of(request).logins
        user = name, logins.password_mark(name)
        user_limit = parse(tuning.failed_logins_per_user)
        limits = (self._OF_BOTH, *user, address), (self._OF_ADDRESS, address), (user_limit, *user)
        with self._turn:
            if not all(counts.test(*limit) for limit in limits):
                raise HTTPException(429, "Too many attempts. Wait five minutes, or ask an admin for a new password.")
            if not logins.has_password(name, password):
                for limit in limits:
                    counts.hit(*limit)
                raise HTTPException(403, "The name or the password is wrong.")
            counts.clear(*limits[0])


def _set_cookie(request: Request, response: Response, name: str, value: str) -> Response:
    is_secure = request.url.scheme == "https" or services_of(request).settings.portal.url.startswith("https")
    response.set_cookie(name, value, httponly=True, samesite="lax", secure=is_secure)
    return response


def login_form(request: Request, status: int = 200, **values: Any) -> Response:
    """Shows the form to log in. Its token stands in a cookie too, which another site can neither read nor send."""
    token = request.cookies.get(_FORM_COOKIE) or secrets.token_urlsafe()
    values.setdefault("is_setup", request.url.path == "/setup")
    values["has_sign_on"] = services_of(request).settings.portal.oidc
    page = render(request, "login", status, form=token, **values)
    return _set_cookie(request, page, _FORM_COOKIE, token)


def _require_own_form(request: Request, form: str) -> None:
    if not is_same(form, request.cookies.get(_FORM_COOKIE, "")):
        raise HTTPException(403, "The form had expired, or cookies are off. Try again.")


def start_login(request: Request, response: Response, name: str) -> Response:
    services = services_of(request)
    token = services.logins.log_in(name, services.settings.portal.login_lifetime)
    return _set_cookie(request, response, LOGIN_COOKIE, token)


def logged_in(request: Request, name: str, next: str) -> Response:
    is_ours = re.fullmatch(r"/(?![/\\])[!-~]*", next)
    return start_login(request, RedirectResponse(next if is_ours else "/", 303), name)


@router.get("/login")
def login_page(request: Request, next: str = "/", changed: bool = False) -> Response:
    return login_form(request, next=next, news=changed and "Your password is changed. Log in with the new one.")


@router.post("/login")
def log_in(request: Request, name: Text = "", password: Text = "", form: Text = "", next: Text = "/") -> Response:
    try:
        _require_own_form(request, form)
        request.app.state.throttle.verify(request, name.strip(), password)
    except HTTPException as error:
        return login_form(request, error.status_code, error=error.detail, name=name, next=next)
    return logged_in(request, name.strip(), next)


@router.get("/setup")
def setup_page(request: Request, token: str = "") -> Response:
    if token and not services_of(request).logins.needs_first_admin():
        return login_form(
            request, is_setup=False, next="/", news="This link has been used, and there is an admin. Log in."
        )
    return login_form(request, token=token) if token else RedirectResponse("/login", 303)


@router.post("/setup")
def set_up(request: Request, name: Text = "", password: Text = "", form: Text = "", token: Text = "") -> Response:
    _require_own_form(request, form)
    try:
        services_of(request).logins.add_first_admin(token, name.strip(), password)
    except UsageError as error:
        try:  # after a double click, the first press has made this very admin
            request.app.state.throttle.verify(request, name.strip(), password)
        except HTTPException:
            return login_form(request, 400, error=str(error), name=name, token=token)
    return logged_in(request, name.strip(), "/")


@router.post("/logout")
def log_out(request: Request, response: Response) -> None:
    services_of(request).logins.log_out(request.cookies.get(LOGIN_COOKIE, ""))
    response.delete_cookie(LOGIN_COOKIE)


@router.api_route("/health", methods=["GET", "HEAD"])
def health(request: Request) -> dict[str, str]:
    try:
        services_of(request).stage.confirm()
    except LoadbayError:
        raise HTTPException(503, "The stage does not answer.") from None
    return {"status": "ok"}
