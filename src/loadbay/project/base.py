"""What all of a project's calls share: its folder, its stage, and how rows are named."""

import getpass
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Self, TypedDict, TypeVar

from loadbay.clearing import Clearing
from loadbay.clearing.label import Label
from loadbay.core.documents import OF_LINES
from loadbay.core.records import RowId, Span, StagedRow, now, storable_text
from loadbay.errors import LoadbayError, NotFound, UsageError, suggest
from loadbay.project.services import Services
from loadbay.results import FileStatus, ProblemCount, Progress, RowStatus
from loadbay.rules import Rules
from loadbay.settings import fold
from loadbay.settings.base import seconds
from loadbay.stage import RowFilter, StagedFile, Transaction

S = TypeVar("S", RowStatus, FileStatus)


Versions = Mapping[str, int] | None


class Filters(TypedDict, total=False):
    feed: str | None
    base: str | None  # all feeds that extend this file
    file: int | str | None  # an id or a name
    status: str | Iterable[str] | None
    key: str | None  # the parts of a composite key are joined by |
    cause: str | None  # as `problems` gives it
    deletes: bool | None  # true for only the rows that delete
    assignee: str | None
    older_than: str | None  # such as "2d": their file came longer ago than that


class Trial(TypedDict, total=False):
    dry_run: bool
    versions: Versions  # from a dry run: only the rows that it showed change, unless they have changed since


class Options(Trial, total=False):
    reason: str | None


class Dismissal(Trial, Filters): ...


class Selection(Options, Filters): ...


def row_id(written: str) -> RowId:
    if not (found := re.fullmatch(r"([0-9]{1,18}):([0-9]{1,18})", str(written))):
        raise UsageError(f'"{written}" is no row id. Write FILE_ID:LINE, such as 3:17; `loadbay rows` lists them.')
    return RowId(int(found[1]), int(found[2]))


def statuses(kind: type[S], written: str | Iterable[str] | None) -> tuple[S, ...]:
    names = ",".join([written] if isinstance(written, str) else written or ()).upper().replace(",", " ").split()
    for name in names:
        if name not in kind.__members__:
            raise UsageError(f'"{name}" is not a status here. {suggest(name, kind.__members__)}')
    return tuple(kind[name] for name in names)


def id_or_name(file: int | str | None) -> int | str | None:
    return int(file) if isinstance(file, str) and re.fullmatch("[0-9]{1,18}", file) else file


_LONGEST_REASON = 1000
Day = date | str | None  # a day in UTC, or its ISO text


def given(reason: str) -> str:
    if not 0 < len(reason.strip()) <= _LONGEST_REASON:
        raise UsageError(f"Give a reason of up to {_LONGEST_REASON:,} characters. It stays in the history.")
    return reason.strip()


def moment_before(age: str, option: str) -> datetime:
    try:
        return now() - timedelta(seconds=seconds(age))
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{option}: {error}") from None


def span_of(since: Day, until: Day) -> Span:
    """Gives the time from the start of one day to the end of another."""

    def start(day: Day, later: int) -> datetime | None:
        try:
            day = date.fromisoformat(day) if day and isinstance(day, str) else day
            return datetime.combine(day, time(), UTC) + timedelta(later) if isinstance(day, date) else None
        except (ValueError, OverflowError):
            raise UsageError(f'"{day}" is no day. Write it like 2026-12-31.') from None

    first, end = start(since, 0), start(until, 1)
    if first and end and first >= end:
        raise UsageError("The first day lies after the last. Swap them.")
    return first, end


class Base:
    def __init__(self, folder: str | Path = ".", *, on_progress: Callable[[Progress], None] | None = None) -> None:
        self.folder = Path(folder).resolve()
        if not (self.folder / "feeds").is_dir():
            raise UsageError(
                f"{self.folder} is no Loadbay project: it has no folder `feeds`. "
                "Choose another with -C, or start one with `loadbay init`."
            )
        self.services = Services(self.folder, on_progress)
        self._stage, self._site = self.services.stage, self.services.site
        self._author: str | None = None
        self._undo_window = 0.0
        self._allowed: list[str] | None = None  # the feeds that this user may see, if not all

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections to the stage."""
        self._stage.close()

    def feeds(self) -> list[str]:
        """The names of the feeds."""
        return [name for name in self.services.catalog.names() if self._sees(name)]

    @property
    def _who(self) -> str:
        with suppress(KeyError, OSError):  # a container may run under an id that has no name
            return self._author or getpass.getuser()
        return "unknown"

    def _sees(self, feed: str) -> bool:
        return self._allowed is None or feed in self._allowed

    def _named(self, feeds: Iterable[str], among: list[str] | None = None) -> list[str]:
        """Checks that these feeds exist, and returns their names. If none is named, it returns all of them."""
        among = self.feeds() if among is None else among
        for name in (feeds := list(dict.fromkeys(feeds))):
            if name not in among:
                raise NotFound(f'There is no feed "{name}". {suggest(name, among)}')
        return feeds or among

    def _ever_named(self, tx: Transaction, feeds: Iterable[str]) -> list[str]:
        """As `_named`, but it also knows the staged feeds whose file is gone."""
        return self._named(feeds, sorted({*self.feeds(), *filter(self._sees, tx.feeds.names())}))

    def _rules(self, name: str, among: list[str] | None = None) -> Rules:
        return self.services.catalog.rules(self._named([name], among)[0])

    def _clearing(
        self, action: str, reason: str | None = None, dry_run: bool = False, versions: Versions = None
    ) -> Clearing:
        return Clearing(self._stage, self._rules, *self._label(action, reason), dry_run, versions, self._undo_window)

    def _label(self, action: str, reason: str | None) -> Label:
        return Label(action, self._who, given(reason) if reason and reason.strip() else None)

    def _file(self, tx: Transaction, file: int | str) -> StagedFile:
        found = tx.files.matching(self._allowed, id_or_name(file))
        if not found:
            raise NotFound(f'There is no file "{file}". Look up its id among the files.')
        if found[1:]:
            ids = ", ".join(str(file.id) for file in found[-10:])
            raise UsageError(f'Several files are named "{file}". Give the id of one: {ids}.')
        return found[0]

    def _rows(self, tx: Transaction, written: Iterable[str]) -> list[StagedRow]:
        """Gives the rows with these ids, or raises NotFound. The id of any record of a document finds the document."""
        ids = set(map(row_id, written))
        found = tx.rows.get(ids)
        if others := ids - {row.id for row in found}:
            ids = ids - others | {tx.rows.document_with(id) or id for id in others}
            found = tx.rows.get(ids)
        files = tx.files.by_id(row.file_id for row in found)
        if missing := ids - {row.id for row in found if self._sees(files[row.file_id].feed)}:
            raise NotFound(f"There is no row {min(missing)}. Look up its id among the rows.")
        return found

    def _filter(self, tx: Transaction, filters: Filters) -> RowFilter:
        if unknown := set(filters) - set(Filters.__annotations__):
            raise TypeError(f"unknown filter: {min(unknown)}")
        feed, key = filters.get("feed"), filters.get("key")
        feeds, keys = self._ever_named(tx, [feed] if feed else []), None
        if base := filters.get("base"):
            feeds = [name for name in feeds if (settings := self.services.catalog.find(name)) and settings.base == base]
            if not feeds:
                raise NotFound(f'No such feed extends "{base}". Write the base as the feeds\' `extends` does.')
        if key is not None:
            keys = {name: forms for name in feeds if (forms := self._forms_of(name, key))}
        file, wanted = id_or_name(filters.get("file")), statuses(RowStatus, filters.get("status"))
        causes = [storable_text(cause)] if (cause := filters.get("cause")) else []
        if base and cause:
            causes += [each.cause for each in tx.rows.causes(RowFilter(feeds)) if self._by_field(each) == cause]
        filter = RowFilter(feeds, file, wanted, keys, tuple(causes), deletes=bool(filters.get("deletes")))
        before = moment_before(age, "older_than") if (age := filters.get("older_than")) else None
        return replace(filter, assignee=storable_text(filters.get("assignee") or "") or None, arrived_before=before)

    def _by_field(self, problem: ProblemCount) -> str:
        """Replaces the column's name in a problem's cause by the field's, so that all partners' causes read alike."""
        feed, cause = self.services.catalog.find(problem.feed), problem.cause
        for name, spellings in feed.flat.spellings.items() if feed else ():
            if name.removeprefix(OF_LINES) == problem.field:
                forms = "|".join(r"[\s_]*".join(map(re.escape, fold(each))) for each in spellings)
                cause = re.sub(rf"(?i)^(?:{forms})(?!\w)", problem.field.replace("\\", r"\\"), cause)
        return cause

    def _forms_of(self, feed: str, written: str) -> list[str]:
        """Gives the forms that a typed key may have in the stage: as today's rules read it, and as it was typed.

        Earlier rules may have kept it as it was typed.
        """
        forms = [written := storable_text(written)]
        with suppress(LoadbayError):  # its file may be broken or gone
            rules = self._rules(feed)
            forms = [rules.key_of(written) or "", written] if rules.feed.key else []
        return list(dict.fromkeys(filter(None, forms)))
