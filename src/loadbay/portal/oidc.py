"""Single sign-on with OpenID Connect: the code flow with PKCE, state and nonce."""

import re
from collections.abc import Mapping
from typing import Any, cast

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import FastAPI, Request, Response
from joserfc.errors import JoseError
from starlette.concurrency import run_in_threadpool
from starlette.middleware.sessions import SessionMiddleware

from loadbay.core.secrets import expand, expand_secret
from loadbay.errors import SetupError, UsageError
from loadbay.job import log
from loadbay.portal.guard import SIGN_ON, SIGNED_ON, services_of
from loadbay.portal.login import logged_in, login_form
from loadbay.project.logins import digest
from loadbay.settings.project import OidcSettings, PortalSettings

_AWAY = "The sign-on service does not answer. Try again shortly. A user with a password can still log in."
_SECONDS = 10


class SingleSignOn:
    def __init__(self, portal: PortalSettings, settings: OidcSettings) -> None:
        self._settings, self._portal = settings, portal
        self._issuer = expand(settings.issuer, "portal.oidc.issuer")
        self._client_id = expand(settings.client_id, "portal.oidc.client_id")
        self._secret = expand_secret(settings.client_secret, "portal.oidc.client_secret")
        if not re.match(r"https://|http://(?:localhost|127\.0\.0\.1|\[::1\])(?:[:/]|$)", self._issuer):
            raise SetupError(
                "loadbay.toml: portal.oidc.issuer: must start with https://, unless it is on this machine."
            )

    def install(self, app: FastAPI) -> None:
        app.add_api_route(SIGN_ON, self._start, include_in_schema=False)
        app.add_api_route(SIGNED_ON, self._finish, include_in_schema=False)
        # The cookie holds state, nonce and verifier meanwhile. All portals of a project sign it alike.
        app.add_middleware(
            SessionMiddleware,
            secret_key=digest(f"sign-on {self._secret}"),
            session_cookie="loadbay_sign_on",
            max_age=600,
            path=SIGN_ON,
            https_only=self._portal.url.startswith("https"),
        )

    def _client(self) -> Any:
        """Makes a new client, which fetches the provider's metadata again.

        So we notice that the provider is away before we send a person there.
        """
        return OAuth().register(
            "provider",
            client_id=self._client_id,
            client_secret=self._secret,
            server_metadata_url=self._issuer.rstrip("/") + "/.well-known/openid-configuration",
            client_kwargs={"scope": self._settings.scope, "code_challenge_method": "S256", "timeout": _SECONDS},
        )

    async def _start(self, request: Request, next: str = "/") -> Response:
        own = self._portal.url if "url" in self._portal.model_fields_set else str(request.base_url)
        request.session["next"] = next[:1000]
        try:
            return cast("Response", await self._client().authorize_redirect(request, own.rstrip("/") + SIGNED_ON))
        except (httpx2.HTTPError, AuthlibBaseError, ValueError, RuntimeError) as error:
            return self._refusal(request, 503, _AWAY, error)

    async def _finish(self, request: Request) -> Response:
        issuer = self._issuer.rstrip("/")
        expected = {
            "iss": {"essential": True, "values": [issuer, f"{issuer}/"]},
            "aud": {"essential": True, "value": self._client_id},
        }
        try:
            claims = (await self._client().authorize_access_token(request, claims_options=expected))["userinfo"]
        except httpx2.HTTPError as error:
            return self._refusal(request, 503, _AWAY, error)
        except (AuthlibBaseError, JoseError, KeyError, ValueError, RuntimeError) as error:
            message = "The sign-on was not accepted. Try again. If it fails again, the portal's log says why."
            return self._refusal(request, 403, message, error)
        try:
            name = await run_in_threadpool(self._admit, request, claims)
        except UsageError as error:
            return self._refusal(request, 403, str(error), error)
        return await run_in_threadpool(logged_in, request, name, request.session.pop("next", "/"))

    def _admit(self, request: Request, claims: Mapping[str, Any]) -> str:
        claim, logins = self._settings.groups_claim, services_of(request).logins
        subject, listed = f"{self._issuer.rstrip('/')} {claims['sub']}", claims.get(claim) or []
        names = listed if isinstance(listed, list) else [listed]
        if not (groups := [group for name, group in self._settings.groups.items() if name in names]):
            log.warning('A sign-on came with no known group in the claim "%s": %r', claim, names[:50])
            if cause := self._why_no_group(claims, names):  # the person may well be in one, and so is not removed
                logins.end_logins(subject)
                raise UsageError(f"{cause} Tell an admin of your organisation's sign-on.")
        name = str(claims.get("preferred_username") or claims.get("email") or claims["sub"])
        name = re.sub(r"^\W|[^\w.@+-]", "_", name)[:100]
        return logins.admit(subject, name, groups)

    def _why_no_group(self, claims: Mapping[str, Any], names: list[Any]) -> str | None:
        claim = self._settings.groups_claim
        if claim not in claims:
            is_left_out = claim in (claims.get("_claim_names") or ()) or claims.get("hasgroups")
            why = (
                "you are in too many groups"
                if is_left_out
                else "you are in no group or in too many, or it is not set up"
            )
            return f'The sign-on did not send the claim "{claim}" with your groups, because {why}.'
        known = {name.rpartition("/")[2].casefold(): name for name in self._settings.groups}
        for name in map(str, names):
            if own := known.get(name.rpartition("/")[2].casefold()):
                return f'The sign-on calls your group "{name}", but portal.oidc.groups has "{own}".'
        return None

    def _refusal(self, request: Request, status: int, message: str, error: Exception) -> Response:
        log.warning("A single sign-on failed: %s: %s", type(error).__name__, str(error)[:300])
        return login_form(request, status, error=message, next=request.session.get("next", "/"))
