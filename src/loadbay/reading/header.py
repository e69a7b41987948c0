"""Finds the header and the separator, and names the columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from loadbay.core import row_ids
from loadbay.core.documents import OF_LINES
from loadbay.core.records import ERROR_DETAIL, ROW_ID, Layout
from loadbay.errors import FileFailed, nearest
from loadbay.messages import Message, text_errors
from loadbay.reading.dialect import Dialect
from loadbay.reading.reader import too_many_columns
from loadbay.settings import Format, Shape, fold

_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Header:
    dialect: Dialect
    cells: list[str]
    start: int  # the number of lines above the header
    end: int  # the number of lines above the first row
    is_error_file: bool = False
    written: dict[int, str] = field(default_factory=dict)  # the cells for which `cells` has column_N, by position
    id_at: int | None = None  # the position of an error file's Row_Id
    detail_at: int | None = None  # the position of an error file's Error_Detail

    def dialect_for_rows(self, format: Format) -> Dialect:
        return replace(self.dialect, width=len(self.cells)) if format.rest and not self.is_error_file else self.dialect


def dialects_of(shape: Shape) -> list[Dialect]:
    format = shape.format
    delimiters = (
        [format.delimiter] if format.delimiter else [d for d in _DELIMITERS if d not in (format.quote, format.escape)]
    )
    return [Dialect.declared(format, delimiter) for delimiter in delimiters]


def error_file_header(head: list[str], shape: Shape, *, is_returned: bool = False) -> Header | None:
    """Finds the header of a returned error file: it has Error_Detail, or Row_Id above an id in our form.

    Such a file has a header and standard quotes, whatever the feed's own format. With `is_returned`, the file is known
    to be one, and needs neither column.
    """
    declared = {fold(spelling) for spellings in shape.spellings.values() for spelling in spellings}
    signs = {fold(ERROR_DETAIL), fold(ROW_ID)} - declared
    if not is_returned and not any(sign in fold("".join(head[: shape.format.header_within])) for sign in signs):
        return None
    standard = [Dialect(delimiter) for delimiter in (shape.format.delimiter or ",", *_DELIMITERS)]
    for header in _candidates(head, standard, shape):
        found = {fold(cell): at for at, cell in enumerate(header.cells) if fold(cell) in signs}
        has_ids = fold(ROW_ID) in found and any(map(row_ids.found_in, head[header.end :]))
        is_known = is_returned and shape.columns_of(header.cells)
        if (is_known or has_ids or fold(ERROR_DETAIL) in found) and not _missing(header, shape):
            id_at, detail_at = found.get(fold(ROW_ID)), found.get(fold(ERROR_DETAIL))
            return _checked(replace(header, is_error_file=True, id_at=id_at, detail_at=detail_at), shape)
    return None


def find_header(head: list[str], shape: Shape, dialects: list[Dialect]) -> Header:
    if header := error_file_header(head, shape):
        return header
    if columns := shape.format.columns:
        return _checked(_addressed(Header(best_fit(head, dialects, len(columns)), columns, 0, 0), shape), shape)
    seen = []
    for header in _candidates(head, dialects, shape):
        if not _missing(header, shape) and shape.columns_of(header.cells):
            return _checked(header, shape)
        seen.append(header)
    raise _no_header(seen, shape)


def _candidates(head: list[str], dialects: list[Dialect], shape: Shape) -> Iterator[Header]:
    """Yields each line as a possible header in each dialect. For one line, the reading with the most cells is first."""
    for start in range(min(shape.format.header_within, len(head))):
        if re.match(r'"?sep=.', head[start], re.IGNORECASE):
            continue
        readings = [(dialect, *dialect.first_record(islice(head, start, None))) for dialect in dialects]
        for dialect, cells, lines in sorted(readings, key=lambda reading: -len(reading[1])):
            if any(cell.strip() for cell in cells):
                yield _addressed(Header(dialect, list(map(bare_name, cells)), start, start + lines), shape)


def bare_name(cell: str) -> str:
    return re.sub(r'^\s*="(.*)"\s*$', r"\1", cell)


def _addressed(header: Header, shape: Shape) -> Header:
    """Names a column column_N if a field asks for it so, and it has no name or shares its name."""
    cells, written, folded = list(header.cells), {}, list(map(fold, header.cells))
    for spelling in (fold(spelling) for spellings in shape.spellings.values() for spelling in spellings):
        at = int(found[1]) - 1 if (found := re.fullmatch(r"column([1-9][0-9]{0,4})", spelling)) else len(cells)
        if at < len(cells) and spelling not in folded and (not folded[at] or folded.count(folded[at]) > 1):
            cells[at], written[at] = f"column_{at + 1}", header.cells[at]
    return replace(header, cells=cells, written=written)


def best_fit(head: list[str], dialects: list[Dialect], width: int) -> Dialect:
    def fit(dialect: Dialect) -> tuple[int, int]:
        widths = [len(dialect.first_record([line])[0]) for line in head]
        return widths.count(width), sum(widths)

    return max(dialects, key=fit)


def _missing(header: Header, shape: Shape) -> list[str]:
    found = shape.columns_of(header.cells)
    return [s[0] for name, s in shape.spellings.items() if name not in found and not shape.fields[name].optional_column]


def _checked(header: Header, shape: Shape) -> Header:
    if len(header.cells) - 2 * header.is_error_file > shape.limits.max_columns:
        raise too_many_columns(len(header.cells), shape.limits)
    folded = [fold(cell) for cell in header.cells]
    for name, spellings in shape.spellings.items():
        accepted = set(map(fold, spellings))
        if len(places := [index for index, cell in enumerate(folded) if cell in accepted]) > 1:
            names = " and ".join(f'"{header.cells[index]}" (column {index + 1})' for index in places[:3])
            setting = f"lines.fields.{name.removeprefix(OF_LINES)}" if name.startswith(OF_LINES) else f"fields.{name}"
            raise FileFailed(
                text_errors.REPEATED_COLUMN(columns=names, field=name, setting=setting, position=places[0] + 1)
            )
    return header


def _no_header(seen: list[Header], shape: Shape) -> FileFailed:
    wanted, within = [spellings[0] for spellings in shape.spellings.values()], shape.format.header_within
    best = max(seen, key=lambda h: (len(shape.columns_of(h.cells)), len(h.cells)), default=None)
    if best is None:
        return FileFailed(text_errors.BLANK_HEADER(line_count=within))
    if disguise := _disguise(seen, shape):
        return FileFailed(disguise)
    found = [cell.strip()[:40].replace("\0", "") for cell in best.cells if cell.strip()]
    shown = ", ".join(f'"{name}"' if "`" in name else name for name in found[:30]) + (", ..." if found[30:] else "")
    unused = [cell for cell in found if cell not in shape.columns_of(found).values()]
    missing = dict.fromkeys(_missing(best, shape) or wanted)
    hints = [f'"{name}"' + (f' (nearest: "{close}")' if (close := nearest(name, unused)) else "") for name in missing]
    unnamed = [at for at, cell in enumerate(best.cells, 1) if not cell.strip()]
    columns = {"line": best.start + 1, "missing": ", ".join(hints), "found": shown}
    if shape.columns_of(best.cells):
        advice = f' A column without a name is read with `from = "column_{unnamed[0]}"`.' if unnamed else ""
        advice += f" If the real header lies below line {within}, raise `format.header_within`."
        if not shown.isascii():
            advice += " If a name looks garbled, check `format.encoding`."
        return FileFailed(text_errors.MISSING_COLUMN(advice=advice, **columns))
    return FileFailed(text_errors.NO_HEADER(line_count=within, **columns))


def _disguise(seen: list[Header], shape: Shape) -> Message | None:
    """Says why a line whose names look right is no header."""
    for header in seen:
        line = header.start + 1
        if re.search(r"\w\0\w\0", "".join(header.cells)):
            return text_errors.UTF16_WITHOUT_BOM(line=line)
        whole, *others = header.cells
        separator = header.dialect.delimiter
        if separator in whole and not any(others) and shape.columns_of(whole.split(separator)):
            return text_errors.QUOTED_HEADER(line=line, cell=whole[:100])
    return None


def name_columns(header: Header) -> list[str | None]:
    """A unique name for each column. None stands for an error file's Error_Detail."""
    taken = {cell.strip() for cell in header.cells}
    names: list[str | None] = []
    used: set[str] = set()
    for number, cell in enumerate(header.cells, 1):
        name = cell.strip().replace("\0", "")
        if not name or name in used:
            name = f"column_{number}"
            while name in taken:
                name += "_"
        used.add(name)
        names.append(None if number - 1 == header.detail_at else name)
    return names


def layout_of(header: Header) -> Layout:
    """Gives the layout of delimited text with this header."""
    named = list(zip(name_columns(header), header.cells, strict=True))
    return Layout(
        columns=[name for name, _ in named if name],
        unnamed=[name for name, cell in named if name and not cell.strip()],
        delimiter=header.dialect.delimiter,
        is_error_file=header.is_error_file,
        kind="delimited",
        id_column=None if header.id_at is None else named[header.id_at][0],
    )
