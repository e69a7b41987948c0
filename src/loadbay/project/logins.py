"""Passwords and tokens. The stage holds only their hashes."""

import hashlib
import re
import secrets
from contextlib import suppress
from datetime import timedelta
from functools import cache
from itertools import chain
from typing import get_args

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from loadbay.core.records import now, storable_text
from loadbay.errors import UsageError
from loadbay.results import Role, User
from loadbay.settings.project import Group
from loadbay.stage import Stage, TokenKind, Transaction

SHORTEST_PASSWORD = 10
_hasher = PasswordHasher()


def valid_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,99}", name):
        raise UsageError("A user's name has up to 100 letters, digits and . @ + - _, and no spaces.")
    return name


def hash_password(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= 1000:
        raise UsageError(f"A password needs {SHORTEST_PASSWORD} to 1,000 characters.")
    return _hasher.hash(storable_text(password))


@cache
def _nobody() -> str:
    return _hasher.hash(secrets.token_hex())


def digest(token: str) -> str:
    return hashlib.sha256(storable_text(token).encode()).hexdigest()


def issue(tx: Transaction, kind: TokenKind, user: str | None, seconds: float | None) -> str:
    token = "lb_" + secrets.token_urlsafe(32)
    tx.users.add_token(digest(token), kind, user, None if seconds is None else now() + timedelta(seconds=seconds))
    return token


def _has_admin(tx: Transaction) -> bool:
    return any(user.role == "admin" for user in tx.users.all())


class Logins:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def has_password(self, name: str, password: str) -> bool:
        """Checks a password. An unknown name takes as long as a wrong password."""
        with self._stage.read() as tx:
            known = tx.users.password_hash(storable_text(name))
        with suppress(VerificationError):
            return _hasher.verify(known or _nobody(), storable_text(password))
        return False

    def password_mark(self, name: str) -> str:
        """Gives a text that changes whenever the user's password is set."""
        with self._stage.read() as tx:
            return digest(tx.users.password_hash(storable_text(name)) or "")

    def log_in(self, name: str, seconds: float) -> str:
        with self._stage.write(None) as tx:
            return issue(tx, "login", name, seconds)

    def admit(self, subject: str, name: str, groups: list[Group]) -> str:
        """Gives a user of single sign-on the highest role among their groups, and returns their name.

        One who is in no group is removed, which ends their logins too. One who returns gets the same name again,
        since the history knows people by their names.
        """
        with self._stage.write(None) as tx:
            known = tx.users.with_subject(subject := storable_text(subject))
            if groups:
                role = max((group.role for group in groups), key=get_args(Role).index)
                own = [group.feeds for group in groups if group.role == role]
                rights = {"role": role, "feeds": sorted(set(chain(*own))) if all(own) else None}
                if known:
                    tx.users.update(known.name, **rights)
                elif not tx.users.add(
                    name := tx.users.first_name_of(subject, valid_name(name)), subject=subject, **rights
                ):
                    raise UsageError(f'Another user is named "{name}" already. Ask an admin to remove that one.')
                return known.name if known else name
            if known:
                tx.users.remove(known.name)
        raise UsageError("You are in no group that may use Loadbay. Ask an admin of your organisation's sign-on.")

    def end_logins(self, subject: str) -> None:
        with self._stage.write(None) as tx:
            if known := tx.users.with_subject(storable_text(subject)):
                tx.users.remove_tokens(known.name, "login")

    def log_out(self, token: str) -> None:
        with self._stage.write(None) as tx:
            tx.users.use_up(digest(token), "login")

    def user_of(self, token: str, kind: TokenKind) -> User | None:
        with self._stage.read() as tx:
            return tx.users.with_token(digest(token), kind)

    def invite_first_admin(self) -> str | None:
        """Gives the token of a one-time link that creates the first admin, or None if there is an admin."""
        with self._stage.write(None) as tx:
            return None if _has_admin(tx) else issue(tx, "setup", None, 24 * 3600)

    def needs_first_admin(self) -> bool:
        with self._stage.read() as tx:
            return not _has_admin(tx)

    def add_first_admin(self, token: str, name: str, password: str) -> None:
        values = {"name": valid_name(name), "role": "admin", "password_hash": hash_password(password)}
        with self._stage.write(None) as tx:
            if _has_admin(tx) or not tx.users.use_up(digest(token), "setup"):
                raise UsageError(
                    "This link has been used, or has expired. Log in, or start the portal again for a new one."
                )
            if not tx.users.add(**values):
                raise UsageError(f'There is a user "{name}" already. Choose another name.')
