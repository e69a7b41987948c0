"""A connection to a database: its transactions, the kinds of its errors, and the query of a look-up."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

import polars as pl

from loadbay.core.secrets import mask
from loadbay.errors import AwayError, SetupError
from loadbay.targets.base import Refused, Target

Kind = type[Refused] | type[AwayError] | type[SetupError]


class Selected(NamedTuple):
    names: list[str]
    cells: list[pl.Series]  # of each column, as text
    has_numbers: bool  # in its first column


def _as_texts(values: list[Any]) -> pl.Series:
    def text(value: Any) -> str | None:
        if isinstance(value, Decimal | bytes):
            return value.decode(errors="replace") if isinstance(value, bytes) else f"{value:f}"
        if isinstance(value, float):  # as PostgreSQL formats it: 4711, and not 4711.0
            return str(value).removesuffix(".0")
        return None if value is None else str(value)

    return pl.Series(values if set(map(type, values)) == {str} else list(map(text, values)), dtype=pl.String)


class Connected(Target):
    driver_error: ClassVar[type[Exception]]
    mark = "?"
    _connection: Any = None

    @abstractmethod
    def _connect(self) -> Any:
        """Opens a DB-API connection."""

    @abstractmethod
    def classify_error(self, error: Any) -> tuple[Kind, str]:
        """The kind of a driver's error, and the database's own words."""

    def _share_connection(self) -> None:
        """Passes the connection on to whatever writes in the same transaction."""

    def _configure(self) -> None:
        """Makes the settings that must hold for one transaction only."""

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def _qualified(self, name: str) -> str:
        return ".".join(map(self.quote, name.split(".", 1)))

    def _list(self, names: Iterable[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.quote(name) for name in names)

    @property
    def _where(self) -> str:
        return self.url.origin + self.url.path

    @property
    def _timeout(self) -> float:
        return self.settings.timeout or 300

    def _execute(self, sql: str, *parameters: Any) -> list[Any]:
        cursor = self._connection.cursor()
        cursor.execute(sql, *([parameters] if parameters else []))
        return list(cursor.fetchall()) if cursor.description else []

    @contextmanager
    def _transaction(self, *, refusable: bool = False) -> Iterator[None]:
        try:
            try:
                self._connection = self._connection or self._connect()
                self._share_connection()
                self._configure()
                yield
                self._connection.commit()
            except BaseException:
                self._roll_back()
                raise
        except self.driver_error as error:
            kind, words = self.classify_error(error)
            words = mask(" ".join(words.split()))
            sentence = words if words.endswith((".", "?")) else f"{words}."
            if kind is Refused and refusable:
                raise Refused(words) from None
            self.close()
            if kind is AwayError:
                raise AwayError(f"The target {self._where} is away: {sentence} Rows stay READY.") from None
            raise SetupError(
                f"The target {self._where} cannot be used: {sentence} Rows stay READY. "
                f"Check [target] in {self.feed.file}, and the database's objects and rights."
            ) from None

    def _roll_back(self) -> None:
        try:
            if self._connection:
                self._connection.rollback()
        except self.driver_error:
            self.close()

    def query(self, sql: str, limit: int) -> Selected:
        """Reads a look-up. It stands inside a SELECT, in a transaction that may not write and is rolled back."""
        sql = sql.strip().rstrip(";")
        code = re.sub(r"""(?s)'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", "", sql)
        depths = list(accumulate((char == "(") - (char == ")") for char in code))
        if ";" in code or min(depths, default=0) < 0 or not re.match(r"(?i)[\s(]*(?:select|with|values|table)\b", code):
            raise SetupError(f"The look-up {self.settings.table} must be one SELECT. Correct its `query`.")
        try:
            self._connection = self._connect()
            return self._select(f"({sql}\n) AS q", limit)
        except self.driver_error as error:
            kind, words = self.classify_error(error)
            said = f"{self._where}: {mask(' '.join(words.split())).rstrip('.')}."
            if kind is AwayError:
                raise AwayError(said) from None
            raise SetupError(
                f"The look-up {self.settings.table} cannot be read: {said} Check its `query` and `url`."
            ) from None
        finally:
            self._roll_back()

    @abstractmethod
    def _select(self, source: str, limit: int) -> Selected: ...

    def _fetched(self, sql: str) -> Selected:
        (cursor := self._connection.cursor()).execute(sql)
        names, parts, has_numbers = [column[0] for column in cursor.description], [], False
        while rows := cursor.fetchmany(100_000):
            has_numbers |= isinstance(next((row[0] for row in rows if row[0] is not None), None), int | float | Decimal)
            parts.append([_as_texts([row[at] for row in rows]) for at in range(len(names))])
        return Selected(
            names, [pl.concat([_as_texts([]), *(part[at] for part in parts)]) for at in range(len(names))], has_numbers
        )

    def close(self) -> None:
        if self._connection:
            with suppress(self.driver_error):
                self._connection.close()
        self._connection = None
