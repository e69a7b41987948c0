"""`loadbay.toml`."""

from typing import Any, Self

import pydantic
from pydantic import model_validator

from loadbay.results import Role
from loadbay.settings.base import Bytes, OneOrMore, Seconds, Settings


class Group(Settings):
    role: Role
    """The role that the group's members get."""
    feeds: OneOrMore[str] = []
    """The feeds that the group's members see. Default: all."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_role(cls, data: Any) -> Any:
        return {"role": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.role == "partner" and not self.feeds:
            raise ValueError("a partner sees only its own feeds. Name them in `feeds`.")
        if self.role == "admin" and self.feeds:
            raise ValueError("an admin manages all users, and so cannot be limited to some feeds.")
        return self


class OidcSettings(Settings):
    issuer: str
    """The provider's address, below which `.well-known/openid-configuration` lies."""
    client_id: str
    """The client id under which the portal is registered with the provider."""
    client_secret: str = pydantic.Field(repr=False)
    """The portal's client secret, best as `${NAME}`."""
    groups: dict[str, Group] = pydantic.Field(min_length=1)
    groups_claim: str = "groups"
    """The claim of the ID token that lists a user's groups."""
    scope: str = "openid profile email"
    """The scopes that the portal asks for. Some providers send a user's groups only if a scope names them."""


class PortalSettings(Settings):
    url: str = pydantic.Field(default="http://127.0.0.1:8000", pattern=r"^https?://[^/\s]+/?$")
    """The address that people use, for the links in alerts. With `https://`, cookies are marked Secure."""
    login_lifetime: Seconds = pydantic.Field(default=12 * 3600, gt=0)
    """How long a login lasts."""
    undo_window: Seconds = pydantic.Field(default=30, le=3600)
    """How long a row that was changed on a page waits before a watching delivery takes it."""
    max_upload: Bytes = pydantic.Field(default=200 * 1000**2, gt=0)
    """The largest file or sheet that can be uploaded."""
    oidc: OidcSettings | None = None


class AlertSettings(Settings):
    notify: OneOrMore[str] = pydantic.Field(default=[], repr=False)
    """Apprise URLs, such as `slack://...`, or `workflows://...` for Teams. Needs the extra `notify`."""
    webhook: str | None = pydantic.Field(default=None, repr=False)
    """An address that takes a POST with JSON."""
    smtp: str | None = pydantic.Field(default=None, repr=False)
    """The mail server for alerts, as `smtp://user:password@host:587` or `smtps://...`.

    `smtp://` uses STARTTLS for a login, or if the server demands it.
    """
    from_: str | None = pydantic.Field(default=None, alias="from", pattern=r"^[^\r\n]+@[^\r\n]+$")
    """The sender of e-mails."""
    to: OneOrMore[str] = []
    """The recipients of e-mails."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not bool(self.smtp) == bool(self.from_) == bool(self.to):
            raise ValueError("`smtp`, `from` and `to` go together.")
        return self


class ProjectSettings(Settings):
    stage: str = pydantic.Field(default="sqlite:///.loadbay/stage.db", repr=False)
    """The stage's database, as `sqlite:///FILE` or `postgresql://...`. `LOADBAY_STAGE` overrides it."""
    stage_timeout: Seconds = pydantic.Field(default=120, gt=0)
    """How long a PostgreSQL stage may stay silent before it counts as away."""
    portal: PortalSettings = PortalSettings()
    alerts: AlertSettings = AlertSettings()
