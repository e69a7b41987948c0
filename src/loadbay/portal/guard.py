"""Checks each request's login and role before any route sees it.

So a new route is closed to strangers, and the body of a stranger's request is never read.
"""

import hmac
import re
from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from loadbay.errors import LoadbayError
from loadbay.messages import request_errors
from loadbay.portal.rendering import OF_PARTNERS, is_for_programs, refusal
from loadbay.project import Project
from loadbay.project.logins import digest
from loadbay.project.services import Services

LOGIN_COOKIE = "loadbay_login"
SIGN_ON, SIGNED_ON = "/login/sso", "/login/sso/callback"
_PUBLIC = {"/login", SIGN_ON, SIGNED_ON, "/setup", "/health", "/static/style.css"}
_FOR_ANY_ROLE = re.compile(r"/logout|/api/password|/api/tokens/\w+")
_OF_ANY_USER = re.compile(rf"{_FOR_ANY_ROLE.pattern}|/api/tokens|/account|/static/[\w.]+")
_LONGEST_FORM = 10_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def is_same(one: str, other: str) -> bool:
    return bool(one) and hmac.compare_digest(digest(one), digest(other))


def services_of(request: Request) -> Services:
    project: Project = request.app.state.project
    return project.services


def _refuse(request: Request) -> Response | None:
    services = services_of(request)
    path, only_reads = request.scope["path"], request.method in ("GET", "HEAD")
    size = int(request.headers.get("content-length", 0))
    if path in _PUBLIC:
        is_small = only_reads or 0 < size <= _LONGEST_FORM
        return None if is_small else refusal(request, 413, "This form is too large.")
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    is_program = scheme.lower() == "bearer"
    token = token.strip() if is_program else request.cookies.get(LOGIN_COOKIE, "")
    if not token or not (user := services.logins.user_of(token, "api" if is_program else "login")):
        if is_for_programs(request) or not only_reads:
            return refusal(request, 401, "Log in, or send an API token as: Authorization: Bearer TOKEN")
        wanted = path + ("?" + request.url.query if request.url.query else "")
        return RedirectResponse("/login?" + urlencode({"next": wanted}), 303)
    request.state.user, request.state.csrf = user, digest(f"csrf {token}")
    request.state.on_page = not is_program
    if user.role == "partner" and not _OF_ANY_USER.fullmatch(path):
        request.scope["path"] = OF_PARTNERS + path  # so that no route of the team can match
    elif path.startswith(OF_PARTNERS):
        return refusal(request, 404, "Not Found")
    if only_reads:
        return None
    if not is_program and not is_same(request.headers.get("x-csrf-token", ""), request.state.csrf):
        return refusal(request, 403, "This page belongs to an earlier login. Load it again.")
    if user.role == "viewer" and not _FOR_ANY_ROLE.fullmatch(path):
        return refusal(request, 403, "A viewer cannot change anything. Ask an admin for the role operator.")
    if size > (limit := services.settings.portal.max_upload):
        return refusal(request, 413, request_errors.UPLOAD_TOO_LARGE(limit=limit))
    return None


async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    request.state.user, request.state.on_page = None, False
    try:
        refused = await run_in_threadpool(_refuse, request)
    except LoadbayError:
        refused = refusal(request, 503, "The stage does not answer. Try again shortly.")
    response = refused or await call_next(request)
    response.headers.update(_HEADERS)
    return response


def _as_the_user(request: Request) -> Project:
    project: Project = request.app.state.project
    return project.acting_as(request.state.user.name, request.state.user.feeds, on_page=request.state.on_page)


def admins_only(request: Request) -> None:
    if request.state.user.role != "admin":
        raise HTTPException(403, "Only an admin manages users.")


UserProject = Annotated[Project, Depends(_as_the_user)]
