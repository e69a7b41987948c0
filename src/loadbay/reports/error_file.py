"""Rows for people with spreadsheets: the error file, and cells that stay text."""

import codecs
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import polars as pl

from loadbay.core import row_ids
from loadbay.core.documents import ITS_LINE, OF_LINES, as_table, record_of
from loadbay.core.problems import load_problems, render_problems
from loadbay.core.records import (
    ABSENT_MARK,
    ERROR_DETAIL,
    FORMULA,
    KEY,
    LINE,
    MALFORMED_MARK,
    MENDED,
    ORIGINAL,
    PROBLEMS,
    RAW,
    RAW_EDIT,
    ROW_ID,
    Layout,
    RowId,
    cells_of,
    from_json,
    prefixed,
    to_json,
)
from loadbay.job import origin_of
from loadbay.messages import Audience
from loadbay.reading import records_of
from loadbay.rules import Rules
from loadbay.rules.occurrences import Counting
from loadbay.settings import Feed, fold
from loadbay.stage import Session, StagedFile
from loadbay.stage.listings import as_listed

_PAGE = 20_000
_IN_MEMORY = 2**22
_PLAIN_NUMBER = r"^[+-]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?$"


def as_text(cells: pl.Expr) -> pl.Expr:
    """Puts `'` before what a spreadsheet would run."""
    runs = cells.str.contains(f"^{FORMULA}") & ~cells.str.contains(_PLAIN_NUMBER)
    return cells.str.pad_start(cells.str.len_chars() + runs.cast(pl.UInt32), "'")


def csv_lines(cells: pl.DataFrame, delimiter: str = ",") -> str:
    """Writes cells as CSV lines with standard quotes, so that no spreadsheet runs any of them."""
    guarded = cells.select(as_text(pl.nth(index).cast(pl.String)).fill_null("") for index in range(cells.width))
    quoted = (
        pl.when(cell.str.contains_any([delimiter, '"', "\r", "\n"]))
        .then('"' + cell.str.replace_all('"', '""', literal=True) + '"')
        .otherwise(cell)
        for cell in map(pl.nth, range(cells.width))
    )
    lines: str = guarded.select((pl.concat_str(quoted, separator=delimiter) + "\r\n").str.join()).item()
    return lines


def csv_header(names: list[str], delimiter: str = ",") -> str:
    return csv_lines(pl.DataFrame([names], orient="row"), delimiter)


def write_for_partner(
    feed: Feed, file: StagedFile, names: list[str], pages: Iterable[pl.DataFrame], out: IO[bytes]
) -> None:
    """Writes CSV with the file's separator, in the feed's encoding. If that lacks a letter, it is UTF-8 with a BOM."""
    encoding, delimiter = codecs.lookup(feed.format.encoding).name, file.layout.delimiter
    delimiter = "," if delimiter[1:] else delimiter
    with tempfile.SpooledTemporaryFile(_IN_MEMORY, "w+", encoding="utf-8", newline="") as whole:
        for text in chain([csv_header(names, delimiter)], (csv_lines(page, delimiter) for page in pages)):
            whole.write(text)
            try:
                text.encode(encoding)
            except UnicodeEncodeError:
                encoding = "utf-8"
        whole.seek(0)
        texts = iter(lambda: whole.read(_IN_MEMORY), "")
        out.writelines(
            codecs.iterencode(texts, "utf-8-sig" if encoding == "utf-8" else encoding)
        )  # Excel needs the BOM


def _columns_of(session: Session, feed: Feed, file: StagedFile, *, as_staged: bool) -> list[str]:
    """Gives the file's columns, followed by those that it lacks and that edits have filled in."""
    columns = [name for name in file.layout.columns if name != file.layout.id_column]
    pages = () if as_staged else _pages(session, file, as_staged=False)
    edited = {name: None for page in pages for edits in page["edits"].drop_nulls() for name in from_json(edits)}
    if feed.lines:
        prefix = "" if feed.is_one_table else OF_LINES
        edited = {prefix + place[1] if (place := record_of(name)) else name: None for name in edited}
        edited = dict.fromkeys(name for name in edited if feed.flat.columns_of([name]))
    return columns + [name for name in edited if name not in (*file.layout.columns, RAW_EDIT, MENDED)]


def _keys_shown(session: Session, feed: Feed, file: StagedFile, lines: pl.Series, *, as_staged: bool) -> pl.DataFrame:
    """Gives the keys that edited rows show in the error file. A row itself may have another, until it is approved."""
    with session.read() as tx:
        rows = [row._replace(edits=None) if as_staged else row for row in tx.rows.get(RowId(file.id, n) for n in lines)]
    records = records_of(rows, file.layout, feed)
    return records.select(LINE, Rules(feed).keys_in(records, origin_of(file, Counting())).alias(KEY))


def write_error_file(
    session: Session, feed: Feed, file: StagedFile, out: IO[bytes], audience: Audience, *, as_staged: bool
) -> None:
    """Writes the file's open rows as they stand now, with messages for `audience`, and notes that they are listed.

    With `as_staged`, it writes them as they came.
    """
    flat, columns, listed = feed.flat, _columns_of(session, feed, file, as_staged=as_staged), []
    is_declared = any(fold(ROW_ID) in map(fold, spellings) for spellings in flat.spellings.values())
    has_ids = feed.source.row_ids and not is_declared
    optional = {column for name, column in flat.columns_of(columns).items() if flat.fields[name].may_be_absent}

    def cells_in(page: pl.DataFrame) -> pl.DataFrame:
        listed.append(as_listed(own := page.filter(pl.col("corrects").is_null())))
        if feed.key and len(edited := own.drop_nulls("edits")[LINE]):
            listed.append(as_listed(_keys_shown(session, feed, file, edited, as_staged=as_staged)))
        shown = page.with_columns(version=0, edits=None) if as_staged else page
        states = shown.select(LINE, "version", "original", "edits").iter_rows()
        page = page.with_columns(id=pl.Series([row_ids.written(f"{file.id}:{line}", *rest) for line, *rest in states]))
        page = page if as_staged else _with_edits(session, feed, file, page)
        page = _by_record(page, set(feed.columns_of(columns).values()), columns) if feed.lines else page
        *cells, detail = _cells(page, columns, optional, file.layout, audience)
        cells += [page["id"], detail] if has_ids else [detail]
        return pl.DataFrame({str(index): cell for index, cell in enumerate(cells)})

    names = ["" if name in file.layout.unnamed else name for name in columns]
    names += [ROW_ID, ERROR_DETAIL] if has_ids else [ERROR_DETAIL]
    write_for_partner(feed, file, names, map(cells_in, _pages(session, file, as_staged=as_staged)), out)
    if feed.key and listed:
        with session.write(file.feed) as tx:
            tx.listings.add(file.id, pl.concat(listed))


def write_causes(session: Session, file: StagedFile, out: IO[bytes]) -> None:
    """Writes only the line and the broken rules of each open row, for where no cell may be shown."""
    out.write(csv_header(["Line", "Problems"]).encode("utf-8-sig"))
    for page in _pages(session, file, as_staged=True):
        named = (
            ", ".join(" ".join(filter(None, [p.field, p.rule])) for p in load_problems(some)) for some in page[PROBLEMS]
        )
        out.write(csv_lines(page.select(LINE, problems=pl.Series(named))).encode())


def _pages(session: Session, file: StagedFile, *, as_staged: bool) -> Iterator[pl.DataFrame]:
    line = 0
    while True:
        with session.read() as tx:
            page = tx.rows.for_error_file(file.id, line, _PAGE, as_staged=as_staged)
        if len(page):
            yield page
        if len(page) < _PAGE:
            return
        line = page[LINE][-1]


def _with_edits(session: Session, feed: Feed, file: StagedFile, page: pl.DataFrame) -> pl.DataFrame:
    if not len(edited := page["edits"].is_not_null().arg_true()):
        return page
    with session.read() as tx:
        rows = tx.rows.get(RowId(file.id, line) for line in page[LINE].gather(edited))
    records = records_of(rows, file.layout, feed)
    cells = prefixed(records, ORIGINAL).to_struct().struct.json_encode()
    cells = pl.Series([to_json(cells_of(row)) for row in rows]) if feed.lines else cells
    return page.with_columns(page["original"].scatter(edited, cells), page[RAW].scatter(edited, records[RAW]))


def _by_record(page: pl.DataFrame, of_head: set[str], columns: list[str]) -> pl.DataFrame:
    """Gives each record of a page's documents a row of its own, which repeats the head and has its own problems."""
    rows = []
    for row in page.iter_rows(named=True):
        table, problems = as_table(from_json(row["original"])), from_json(row[PROBLEMS] or "[]")
        for at, (number, head, own) in enumerate(table):
            of_lines = (name for name in columns if name not in of_head and name not in head)
            cells = head | {name: own.get(name.removeprefix(OF_LINES)) if own else "" for name in of_lines}
            mine = [problem for problem in problems if (problem.get("record") or table[0][0]) == number]
            record = {LINE: int(own.get(ITS_LINE) or row[LINE]), "original": to_json(cells), PROBLEMS: to_json(mine)}
            rows.append(row | record | {RAW: None if at else row[RAW]})
    return pl.DataFrame(rows, page.schema)


def _cells(
    page: pl.DataFrame, columns: list[str], optional: set[str], layout: Layout, audience: Audience
) -> list[pl.Series]:
    original = page["original"].str.json_decode(pl.Struct(dict.fromkeys(columns, pl.String)))
    # Polars would take a name such as ^x$ for a pattern.
    numbered = original.struct.rename_fields([str(index) for index in range(len(columns))]).struct.unnest()
    marks = (ABSENT_MARK if name in optional else "" for name in columns)
    filled = (cell.fill_null(mark) for mark, cell in zip(marks, numbered, strict=True))
    cells = [cell.str.replace_all("\0", "␀", literal=True) for cell in filled]
    # Spread over cells, a malformed record would look whole. The mark keeps it an error until someone removes it.
    last = max(index for index, name in enumerate(columns) if name not in layout.unnamed)
    marked = (
        MALFORMED_MARK + " " + cells[last].str.strip_prefix(MALFORMED_MARK).str.strip_prefix(" ")
    ).str.strip_suffix(" ")
    cells[last] = marked.zip_with(page[RAW].is_not_null(), cells[last])
    detail = render_problems(page[PROBLEMS], audience)
    if layout.names_places:
        detail = (pl.Series(list(map(layout.place_of, page[LINE]))) + detail).zip_with(detail != "", detail)
    return [*cells, detail]
