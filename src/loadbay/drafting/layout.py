"""Guesses how a sample is laid out: its kind, its separator and its header."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any

from loadbay.errors import FileFailed
from loadbay.reading.dialect import Dialect
from loadbay.reading.header import Header, bare_name
from loadbay.settings import Shape

_VALUE = re.compile(r"\W*[\d.,/: T-]*\d\W*|\S+@\S+\.\w+")
_ROWS_BELOW = 20


def _shape(cell: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", cell.strip()))


def _columns(lines: list[Header], width: int) -> list[list[str]]:
    return [
        [line.cells[at] for line in lines if at < len(line.cells) and line.cells[at].strip()] for at in range(width)
    ]


def _is_data(line: Header, below: list[Header]) -> bool:
    """Tells whether a line is data and no header: a cell is a number or a date, or looks like the values below.

    A year may still be a column's name.
    """
    for cell, values in zip(line.cells, _columns(below[:_ROWS_BELOW], len(line.cells)), strict=True):
        is_year = re.fullmatch(r"(?:19|20)\d\d", cell) and not any(re.fullmatch(r"(?:19|20)\d\d", v) for v in values)
        is_alike = "9" in _shape(cell) and 2 * sum(_shape(value) == _shape(cell) for value in values) > len(values)
        repeats = cell in values and not any(other.cells == line.cells for other in below)
        if not is_year and (_VALUE.fullmatch(cell) or is_alike or repeats):
            return True
    return False


def _lines(head: list[str], dialects: list[Dialect]) -> list[Header]:
    """Reads each line with the separator that most of them agree on."""
    readings = []
    for dialect in dialects:
        found = ((at, *dialect.first_record(head[at : at + 50])) for at in range(len(head)))
        lines = [Header(dialect, list(map(bare_name, cells)), at, at + count) for at, cells, count in found]
        lines = [line for line in lines if any(line.cells) and not re.match(r'"?sep=', head[line.start], re.IGNORECASE)]
        widths = Counter(len(line.cells) for line in lines if line.cells[1:])
        readings.append((max(((count, width) for width, count in widths.items()), default=(0, 1)), lines))
    (count, _), lines = max(readings, key=lambda reading: reading[0])
    if 2 * count < len(lines) and count < 2:  # a single column
        return [line for line in min(readings, key=lambda reading: reading[0])[1] if not line.cells[1:]] or lines
    return lines


def likely_header(head: list[str], shape: Shape, dialects: list[Dialect]) -> Header:
    """Finds the first line that is as wide as most, well filled, and made of names."""
    lines = _lines(head, dialects)
    filled = [[at for at, cell in enumerate(line.cells, 1) if cell.strip()] or [0] for line in lines]
    usual = max(Counter(places[-1] for places in filled).items(), key=lambda seen: seen[::-1], default=[0])[0]
    wide = [at for at, places in enumerate(filled) if places[-1] >= max(usual, 1) and 2 * len(places) > usual]
    if not wide:
        raise FileFailed("None of its first lines looks like a header.")
    if len((first := lines[wide[0]]).cells) > shape.limits.max_columns:
        raise FileFailed(f"It has more than {shape.limits.max_columns:,} columns.")
    for at in wide[:3]:  # a line of data about the file may stand above the header
        is_set_apart = (
            at == wide[0] or len(filled[at]) > max(map(len, filled[:at])) or len(lines[at].cells) != len(first.cells)
        )
        if is_set_apart and not _is_data(lines[at], lines[at + 1 :]) and (at == wide[0] or lines[at + 1 :]):
            return lines[at]
    return Header(first.dialect, [f"column_{n}" for n in range(1, len(first.cells) + 1)], 0, 0)


def long_separator(lines: list[str]) -> str | None:
    """Finds a separator of several characters, which every line has equally often."""
    runs = set(re.findall(r"[|;,~^¦#*@!\t]+", lines[0]))
    if len(runs) == 1 and len(run := runs.pop()) > 1 and len({line.count(run) for line in lines}) == 1:
        return run if run[:10] == run and not lines[0].endswith(run) else None
    return None


def fixed_fields(lines: list[str]) -> tuple[dict[str, Any], bool] | None:
    """Cuts lines without a separator where all have a space.

    Gives the fields, and whether the first line names them.
    """
    body = lines[1:-1] if lines[3:] else lines
    is_separated = any(
        len({line.count(mark) for line in body}) == 1 and mark in lines[0] and mark in body[0] for mark in ",;\t|"
    )
    is_padded = all("  " in line for line in body) or (len(set(map(len, body))) == 1 and len(body[0]) > 20)
    has_gaps = all("  " in line and line.count(",") < 2 and not set(line) & set(";\t|") for line in lines)
    if not lines[1:] or not is_padded or (is_separated and not has_gaps):
        return None
    has_header = not re.search(r"\d", lines[0]) and all(re.search(r"\d", line) for line in body[-1:])
    width = max(map(len, lines))
    used = "".join("x" if any(line[at : at + 1].strip() for line in lines) else " " for at in range(width))
    # One space parts two fields only where no line goes on across it, as within a name.
    starts = [0]
    for run in re.finditer(r"(?<=x) +(?=x)", used):
        is_in_words = all(line[run.start() - 1 : run.end() + 1].replace(" ", "").isalpha() for line in lines)
        starts += [run.end()] if len(run[0]) > 1 or has_header or not is_in_words else []
    spans = [[start + 1, end] for start, end in pairwise([*starts, width])]
    names = [lines[0][first - 1 : last].strip() if has_header else "" for first, last in spans]
    names = [name if name and names.count(name) == 1 else f"column_{number}" for number, name in enumerate(names, 1)]
    return {
        f"f{at}": {"from": name, "at": span} for at, (name, span) in enumerate(zip(names, spans, strict=True))
    }, has_header
