"""Reads a feed's look-ups from their databases and files, when they are first needed."""

import threading
from collections.abc import Collection
from contextlib import closing, suppress
from time import monotonic

import polars as pl

from loadbay.core.records import FAULT, LINE, ORIGINAL, Layout
from loadbay.errors import AwayError, FileFailed, LoadbayError, SetupError
from loadbay.messages import Message, text_errors
from loadbay.reading import open_reader
from loadbay.reading.dialect import Dialect
from loadbay.reading.header import Header
from loadbay.rules import values
from loadbay.rules.lookups import LookupTable
from loadbay.settings import Feed, Field, Format, PlainTable, Shape, TargetSettings, fold
from loadbay.settings.lookups import Lookup
from loadbay.sources import describe
from loadbay.stage import Stage
from loadbay.targets import open_target
from loadbay.targets.database import Database

_LONGEST_BACK_OFF = 30


def _first_line(head: list[str], shape: Shape, dialects: list[Dialect]) -> Header:
    for start, line in enumerate(head):
        cells, dialect = max(((each.first_record([line])[0], each) for each in dialects), key=lambda way: len(way[0]))
        if any(cells) and not line.lower().startswith("sep="):
            return Header(dialect, cells, start, start + 1)
    raise FileFailed("It has no header.")


def _from_file(feed: Feed, name: str, lookup: Lookup) -> LookupTable:
    """Reads a look-up from its file.

    A workbook is read twice: a text field gets what its cells show, and any other field their values.
    """
    layout, shown = _table_in(feed, name, lookup, {"_": Field()})
    typed = [own for own in _asking(feed, name) if own.type != "string"] if layout.kind == "workbook" else []
    in_percent = {fold((own.lookup or "").partition(".")[2]) for own in typed if "%" in own.strip}
    fields = {each: Field(type="decimal", strip=["%"] if fold(each) in in_percent else []) for each in layout.columns}
    return LookupTable(name, layout.columns, shown, typed=_table_in(feed, name, lookup, fields)[1] if typed else None)


def _asking(feed: Feed, name: str) -> list[Field]:
    fields = [*feed.fields.values(), *(feed.lines.fields.values() if feed.lines else ())]
    return [field for field in fields if (field.lookup or "").partition(".")[0] == name]


def _table_in(feed: Feed, name: str, lookup: Lookup, fields: dict[str, Field]) -> tuple[Layout, list[pl.Series]]:
    as_table, frames = PlainTable(fields=fields, format=Format(encoding=lookup.encoding)), list[pl.DataFrame]()
    try:
        with (feed.project / (lookup.file or "")).open("rb") as stream:
            for frame in (reader := open_reader(stream, as_table, _first_line)):
                if len(bad := frame.drop_nulls(FAULT)):
                    fault = Message.from_json(bad[FAULT][0])
                    raise AwayError(f"{lookup.file}: Line {bad[LINE][0]} is malformed. {fault.render(None)}.")
                frames.append(frame)
                if sum(map(len, frames)) > lookup.max_rows:
                    break
    except OSError as error:
        raise AwayError(f"{lookup.file}: {describe(error)}.") from None
    except FileFailed as failure:
        # The advice of a reader's message names the settings of a feed, and not those of a look-up.
        cause = failure.get_message().render(None) or str(failure)
        if failure.get_message().code in (text_errors.WRONG_ENCODING.code, text_errors.UTF16_WITHOUT_BOM.code):
            cause += f' Set `lookups.{name}.encoding`, for example to "cp1252" or "utf-16-le".'
        raise AwayError(f"{lookup.file}: {cause}") from None
    columns = reader.layout.columns
    cells = [
        pl.concat([pl.Series(dtype=pl.String), *(frame[ORIGINAL + c].alias("") for frame in frames)]) for c in columns
    ]
    own = (fields.get(column, Field()) for column in columns)
    return reader.layout, [values.clean(texts, field, []) for texts, field in zip(cells, own, strict=True)]


def _from_query(feed: Feed, name: str, lookup: Lookup) -> LookupTable:
    url = lookup.url or (feed.target and feed.target.url)
    timeout = {"timeout": feed.target.timeout} if feed.target and feed.target.timeout else {}
    settings = TargetSettings.model_validate({"url": url, "table": name} | timeout)
    with closing(open_target(feed.but(target=settings), f"lookups.{name}.url")) as database:
        assert isinstance(database, Database)
        found = database.query(lookup.query or "", lookup.max_rows + 1)
    return LookupTable(name, found.names, found.cells, has_numbers=found.has_numbers)


class Lookups:
    """Gives each look-up as it was first read, until that is forgotten. It raises AwayError or SetupError."""

    def __init__(self, feed: Feed, stage: Stage | None = None) -> None:
        """If the `stage` is given, a look-up that is empty but has had rows before raises AwayError."""
        self._feed, self._stage, self._turns = feed, stage, threading.Lock()
        self._known: dict[str, tuple[float, LookupTable | LoadbayError]] = {}  # each with when it is out of date

    def __call__(self, name: str) -> LookupTable:
        with self._turns:
            if name not in self._known:
                lookup = self._feed.lookups[name]
                try:
                    self._known[name] = monotonic() + lookup.refresh, self._read(name, lookup)
                except LoadbayError as error:
                    self._known[name] = monotonic() + min(lookup.refresh, _LONGEST_BACK_OFF), error
            if isinstance(found := self._known[name][1], LoadbayError):
                raise found.with_traceback(None)
            return found

    def _read(self, name: str, lookup: Lookup) -> LookupTable:
        try:
            table = (_from_file if lookup.file else _from_query)(self._feed, name, lookup)
        except AwayError as error:
            raise AwayError(f"The look-up {name} cannot be read: {error} Files wait, and no row is marked.") from None
        if not len(table) and self._stage:
            with self._stage.read() as tx:
                had_rows = name in tx.feeds.get(self._feed.name).lookups_with_rows
            if had_rows:
                raise AwayError(
                    f"The look-up {name} is empty, but has had rows. Files wait, and no row is marked. "
                    f"If it is meant to be empty, run `loadbay resume {self._feed.name}`."
                )
        if len(table) > lookup.max_rows:
            raise SetupError(
                f"The look-up {name} has more than {lookup.max_rows:,} rows. Narrow it, or raise "
                f"`lookups.{name}.max_rows`."
            )
        for field in _asking(self._feed, name):
            if column := (field.lookup or "").partition(".")[2]:
                table.column(column)
        return table

    def forget(self, *, only_old: bool = False) -> None:
        with self._turns:
            self._known = {name: known for name, known in self._known.items() if only_old and known[0] > monotonic()}


def empty_ones(feed: Feed, names: Collection[str]) -> set[str]:
    """Gives those of these look-ups that can be read, and have no row."""
    lookups, found = Lookups(feed), set[str]()
    for name in set(names) & set(feed.used_lookups):
        with suppress(LoadbayError):
            found |= set() if len(lookups(name)) else {name}
    return found
