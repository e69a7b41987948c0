"""Puts the routes together, and serves them."""

import gc
import socket
import threading
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from loadbay.errors import Conflict, LoadbayError, NotFound, UsageError, import_extra
from loadbay.job import log
from loadbay.portal import (
    api,
    api_clearing,
    api_memory,
    api_money,
    api_users,
    login,
    metrics,
    pages,
    pages_money,
    pages_team,
    partner,
    parts,
)
from loadbay.portal.guard import guard
from loadbay.portal.rendering import compile_templates, refusal
from loadbay.project import Project

_ABOUT = (
    "Send a token from `loadbay user token NAME` as `Authorization: Bearer TOKEN`. A viewer may use GET; all else "
    'takes an operator, and users an admin. An error comes as `{"detail": "..."}`.'
)
ROUTERS = [
    module.router
    for module in (
        login,
        pages,
        pages_money,
        pages_team,
        parts,
        api,
        api_clearing,
        api_memory,
        api_money,
        api_users,
        metrics,
    )
]
_STATUSES: dict[type, int] = {NotFound: 404, Conflict: 409, UsageError: 400}


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(request, error.status_code, error.detail)
    if isinstance(error, RequestValidationError):  # its own answer would repeat the input, which may be a password
        faults = (f"{'.'.join(map(str, fault['loc'][1:]))}: {fault['msg']}." for fault in error.errors())
        return refusal(request, 422, " ".join(faults))
    assert isinstance(error, LoadbayError)
    return refusal(request, _STATUSES.get(type(error), 503), error.get_message())


def make_app(project: Project) -> FastAPI:
    app = FastAPI(
        title="Loadbay",
        description=_ABOUT,
        version=version("loadbay"),
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    for kind in (LoadbayError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.state.project, app.state.throttle = project, login.Throttle()
    for router in [*ROUTERS, partner.pages, partner.api]:
        app.include_router(router)
    if (portal := project.services.settings.portal).oidc:
        import_extra("loadbay.portal.oidc", "oidc").SingleSignOn(portal, portal.oidc).install(app)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=project.services.settings.portal.max_upload)
    app.middleware("http")(guard)
    describe = app.openapi

    def with_login() -> dict[str, Any]:
        """Adds the bearer token to the API's description. FastAPI cannot see the guard, which is no part of a route."""
        description = describe()
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return description | {"security": [{"token": []}]}

    app.openapi = with_login  # type: ignore[method-assign]
    return app


def serve(project: Project, host: str, port: int, *, run: bool) -> None:
    """Serves the portal until the project is stopped."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"{host}:{port} cannot be used: {error.strerror}. Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    if "url" in project.services.settings.portal.model_fields_set:
        address = project.services.settings.portal.url.rstrip("/")
    invitation = project.services.logins.invite_first_admin()
    # An access log would hold the keys that people search for.
    config = uvicorn.Config(make_app(project), log_config=None, access_log=False, timeout_graceful_shutdown=10)
    server = uvicorn.Server(config)
    compile_templates()
    # Without these settings, a page would now and then wait while the garbage collector searches many objects.
    gc.freeze()
    gc.set_threshold(20_000)
    threads = [threading.Thread(target=server.run, args=[[listener]])]
    threads += [threading.Thread(target=project.run, kwargs={"watch": True})] if run else []
    for thread in threads:
        thread.start()
    log.info("The portal is at %s", address)
    if invitation:
        print(f"Create the first admin with this one-time link:\n{address}/setup?token={invitation}", flush=True)
    while not project.services.site.stop.wait(0.2) and all(thread.is_alive() for thread in threads):
        pass
    project.stop()
    server.should_exit = True
    for thread in threads:
        thread.join()
