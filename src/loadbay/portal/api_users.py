"""Users and their tokens as JSON."""

from fastapi import APIRouter, Depends, Request, Response

from loadbay.errors import UsageError
from loadbay.portal.guard import UserProject, admins_only
from loadbay.portal.login import start_login
from loadbay.portal.strict import Body, StrictRoute
from loadbay.results import Role, Token, User

router = APIRouter(prefix="/api", tags=["Users"], route_class=StrictRoute)
_ADMINS = [Depends(admins_only)]


class NewUser(Body):
    name: str
    role: Role
    feeds: list[str] = []
    password: str | None = None


class UserChange(Body):
    role: Role | None = None
    feeds: list[str] | None = None
    password: str | None = None
    revoke_tokens: bool = False


class Passwords(Body):
    old: str
    new: str
    revoke_tokens: bool = False


def _keep_own_role(request: Request, name: str) -> None:
    if name == request.state.user.name:
        raise UsageError("That would lock you out. Ask another admin, or use `loadbay user`.")


@router.get("/users", dependencies=_ADMINS)
def users(project: UserProject) -> list[User]:
    """All users."""
    return project.users()


@router.post("/users", dependencies=_ADMINS)
def add_user(project: UserProject, body: NewUser) -> None:
    """Adds a user. Without `feeds`, the user sees all."""
    project.add_user(**dict(body))


@router.patch("/users/{name}", dependencies=_ADMINS)
def change_user(request: Request, response: Response, project: UserProject, name: str, body: UserChange) -> None:
    """Changes a user's role, feeds or password.

    A new password ends the user's logins. Their API tokens end only with `revoke_tokens`.
    """
    if body.role not in (None, "admin"):
        _keep_own_role(request, name)
    project.change_user(name, role=body.role, feeds=body.feeds, password=body.password)
    if body.revoke_tokens:
        project.revoke_tokens(name)
    if body.password and name == request.state.user.name and request.state.on_page:
        start_login(request, response, name)


@router.delete("/users/{name}", dependencies=_ADMINS)
def remove_user(request: Request, project: UserProject, name: str) -> None:
    """Removes a user, with all logins and tokens."""
    _keep_own_role(request, name)
    project.remove_user(name)


@router.post("/users/{name}/tokens", dependencies=_ADMINS)
def create_token(project: UserProject, name: str) -> dict[str, str]:
    """Makes an API token with the user's rights. It is shown this once."""
    return {"token": project.create_token(name)}


@router.delete("/users/{name}/tokens", dependencies=_ADMINS)
def revoke_tokens(project: UserProject, name: str) -> None:
    """Ends all API tokens of the user."""
    project.revoke_tokens(name)


@router.get("/tokens")
def own_tokens(request: Request, project: UserProject) -> list[Token]:
    """Your own API tokens, without their secrets."""
    return project.tokens(request.state.user.name)


@router.delete("/tokens/{id}")
def revoke_own_token(request: Request, project: UserProject, id: str) -> None:
    """Ends one of your own API tokens."""
    project.revoke_tokens(request.state.user.name, id)


@router.post("/password")
def change_password(request: Request, project: UserProject, body: Passwords) -> None:
    """Changes your own password, and ends your logins."""
    request.app.state.throttle.verify(request, request.state.user.name, body.old)
    project.change_user(request.state.user.name, password=body.new)
    if body.revoke_tokens:
        project.revoke_tokens(request.state.user.name)
