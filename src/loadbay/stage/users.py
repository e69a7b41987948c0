"""Users, and the hashes of their tokens."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from loadbay.core.records import now
from loadbay.results import Token, User
from loadbay.stage.queries import Queries
from loadbay.stage.tables import persons, tokens, users

TokenKind = Literal["login", "api", "setup"]


class Users(Queries):
    def all(self, *conditions: Any) -> list[User]:
        own = sa.select(sa.func.count()).where(tokens.c.user_name == users.c.name, tokens.c.kind == "api")
        query = sa.select(
            users.c.name, users.c.role, users.c.feeds, own.scalar_subquery(), users.c.subject.is_not(None)
        )
        query = query.where(*conditions)
        return [User(*found) for found in self._db.execute(query.order_by(users.c.name))]

    def find(self, name: str) -> User | None:
        return next(iter(self.all(users.c.name == name)), None)

    def with_subject(self, subject: str) -> User | None:
        return next(iter(self.all(users.c.subject == subject)), None)

    def first_name_of(self, subject: str, name: str) -> str:
        """Gives the name under which this person first logged in. At a first login, it stores and gives `name`."""
        self._db.execute(self._backend.insert(persons).on_conflict_do_nothing(), {"subject": subject, "name": name})
        return str(self._db.scalar(sa.select(persons.c.name).filter_by(subject=subject)))

    def password_hash(self, name: str) -> str | None:
        found: str | None = self._db.scalar(sa.select(users.c.password_hash).where(users.c.name == name))
        return found

    def add(self, name: str, **values: Any) -> bool:
        """Adds a user, or returns False if the name is taken, in any letter case."""
        if name.casefold() in {taken.casefold() for taken in self._db.scalars(sa.select(users.c.name))}:
            return False
        insert = self._backend.insert(users).on_conflict_do_nothing().returning(users.c.name)
        return self._db.execute(insert, {"name": name, **values}).first() is not None

    def update(self, name: str, **values: Any) -> None:
        self._db.execute(users.update().where(users.c.name == name).values(values))

    def rename_feed(self, old: str, new: str) -> None:
        for user in self.all():
            if user.feeds and old in user.feeds:
                self.update(user.name, feeds=list(dict.fromkeys(new if feed == old else feed for feed in user.feeds)))

    def remove(self, name: str) -> None:
        self._db.execute(users.delete().where(users.c.name == name))

    def add_token(self, hash: str, kind: TokenKind, user: str | None, expires_at: datetime | None) -> None:
        self._db.execute(tokens.delete().where(tokens.c.expires_at < now()))
        self._db.execute(
            tokens.insert().values(hash=hash, kind=kind, user_name=user, expires_at=expires_at, created_at=now())
        )

    def api_tokens(self, user: str) -> list[Token]:
        query = sa.select(tokens.c.hash, tokens.c.created_at).filter_by(user_name=user, kind="api")
        return [Token(hash[:12], at) for hash, at in self._db.execute(query.order_by(tokens.c.created_at))]

    def _valid(self, hash: str, kind: TokenKind) -> list[Any]:
        lasts = tokens.c.expires_at.is_(None) | (tokens.c.expires_at > now())
        return [tokens.c.hash == hash, tokens.c.kind == kind, lasts]

    def with_token(self, hash: str, kind: TokenKind) -> User | None:
        owner = sa.select(tokens.c.user_name).where(*self._valid(hash, kind)).correlate(None)
        return next(iter(self.all(users.c.name.in_(owner))), None)

    def use_up(self, hash: str, kind: TokenKind) -> bool:
        return self._db.execute(tokens.delete().where(*self._valid(hash, kind))).rowcount > 0

    def remove_tokens(self, user: str, kind: TokenKind, id: str = "") -> None:
        """Removes a user's tokens of this kind. With `id`, it removes only the one whose hash starts with that."""
        own = tokens.c.user_name == user, tokens.c.kind == kind, tokens.c.hash.startswith(id, autoescape=True)
        self._db.execute(tokens.delete().where(*own))
