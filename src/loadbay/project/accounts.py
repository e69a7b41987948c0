"""The calls that manage who may use the portal and the API."""

import copy
from collections.abc import Iterable
from typing import Any, Self, get_args

from loadbay.core.records import storable_text
from loadbay.errors import NotFound, UsageError, suggest
from loadbay.project.base import Base
from loadbay.project.logins import hash_password, issue, valid_name
from loadbay.results import Role, Token, User
from loadbay.stage import Transaction


class Accounts(Base):
    def acting_as(self, name: str, feeds: Iterable[str] | None = None, *, on_page: bool = False) -> Self:
        """Gives the project as one person sees it.

        Changes are recorded under `name`, and with `feeds` only those feeds are visible. With `on_page`, a watching
        delivery leaves changed rows for `portal.undo_window`, so that they can be undone.
        """
        view = copy.copy(self)
        view._author, view._undo_window = name, self.services.settings.portal.undo_window if on_page else 0
        view._allowed = self._allowed if feeds is None else list(filter(self._sees, feeds))
        return view

    def users(self) -> list[User]:
        """Lists the users by name."""
        with self._stage.read() as tx:
            return tx.users.all()

    def add_user(self, name: str, role: Role, *, feeds: Iterable[str] = (), password: str | None = None) -> None:
        """Adds a user. Without `feeds` the user sees all feeds, and without `password` can only use API tokens."""

        values = self._account(role, feeds, password, [])
        with self._stage.write(None) as tx:
            if not tx.users.add(valid_name(name), **values):
                raise UsageError(
                    f'There is a user "{name}" already, in some letter case. Change that one, or choose another name.'
                )
            self._require_consistent(tx, name)

    def change_user(
        self, name: str, *, role: Role | None = None, feeds: Iterable[str] | None = None, password: str | None = None
    ) -> None:
        """Changes a user's role, feeds or password.

        An empty `feeds` means all feeds. A new password ends the user's logins, but not their API tokens.
        """
        with self._stage.read() as tx:
            had = self._user(tx, name).feeds or []
        values = self._account(role, feeds, password, had)
        with self._stage.write(None) as tx:
            self._local(tx, name)
            if values:
                tx.users.update(name, **values)
            if password is not None:
                tx.users.remove_tokens(name, "login")
            self._require_consistent(tx, name)

    def remove_user(self, name: str) -> None:
        """Removes a user, with all logins and API tokens. The name stays in the history."""
        with self._stage.write(None) as tx:
            tx.users.remove(self._user(tx, name).name)

    def create_token(self, user: str) -> str:
        """Makes an API token with the user's rights, and returns it. It cannot be shown again."""

        with self._stage.write(None) as tx:
            return issue(tx, "api", self._local(tx, user).name, None)

    def tokens(self, user: str) -> list[Token]:
        """The user's API tokens, without their secrets."""
        with self._stage.read() as tx:
            return tx.users.api_tokens(self._user(tx, user).name)

    def revoke_tokens(self, user: str, id: str | None = None) -> None:
        """Ends all API tokens of the user, or the one with this id."""
        if id is not None and id not in [token.id for token in self.tokens(user)]:
            raise NotFound("There is no such token. It may have been ended already.")
        with self._stage.write(None) as tx:
            tx.users.remove_tokens(self._user(tx, user).name, "api", id or "")

    def _account(
        self, role: Role | None, feeds: Iterable[str] | None, password: str | None, had: list[str]
    ) -> dict[str, Any]:
        """Checks a user's new settings, and gives them as columns.

        Feeds that the user `had` need not exist any more.
        """
        if role is not None and role not in get_args(Role):
            raise UsageError(f'"{role}" is no role. {suggest(role, get_args(Role))}')
        values: dict[str, Any] = {} if role is None else {"role": role}
        if feeds is not None:
            values["feeds"] = self._named(names, [*self.feeds(), *had]) if (names := list(feeds)) else None
        return values if password is None else values | {"password_hash": hash_password(password)}

    @staticmethod
    def _user(tx: Transaction, name: str) -> User:
        if not (user := tx.users.find(storable_text(name))):
            raise NotFound(f'There is no user "{name}". {suggest(name, [user.name for user in tx.users.all()])}')
        return user

    def _local(self, tx: Transaction, name: str) -> User:
        """Gives the user, but refuses one of single sign-on.

        Such a user must get no password or token, because those would still work after they have left their groups.
        """
        if (user := self._user(tx, name)).single_sign_on:
            raise UsageError(
                f"{name} logs in by single sign-on, so their groups decide, and they have no password or token. "
                "Change their groups there. For a program, add a user of its own."
            )
        return user

    def _require_consistent(self, tx: Transaction, name: str) -> None:
        if (user := self._user(tx, name)).role == "admin" and user.feeds:
            raise UsageError("An admin manages all users, and so cannot be limited to some feeds. Choose operator.")
        if user.role == "partner" and not user.feeds:
            raise UsageError("A partner sees only its own feeds. Name them, as with --feed NAME.")
