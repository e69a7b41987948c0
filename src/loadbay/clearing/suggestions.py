"""Finds the mends that would help a group of rows, by trying each of them on those rows."""

from collections.abc import Iterator, Mapping

import polars as pl

from loadbay.clearing.mends import mending
from loadbay.clearing.naming import Columns
from loadbay.clearing.revalidate import Draft, draft
from loadbay.core.documents import OF_LINES
from loadbay.core.problems import is_malformed, load_problems
from loadbay.core.records import StagedRow, cells_of
from loadbay.results import MendKind
from loadbay.rules import Rules
from loadbay.settings import Field
from loadbay.settings.dates import EXCEL, date_pattern
from loadbay.settings.fields import mentions
from loadbay.stage import StagedFile

# Each stands beside its twin with day and month swapped. Where both fit, both are offered.
_DAYS = [f"{a}{mark}{b}{mark}{year}" for mark in "./-" for year in ("yyyy", "yy") for a, b in ("dM", "Md")]
_DAYS += [
    "yyyy-M-d",
    "yyyy/M/d",
    "yyyy.M.d",
    "yyyyMMdd",
    "ddMMyyyy",
    "MMddyyyy",
    "d MMM yyyy",
    "d-MMM-yyyy",
    "d-MMM-yy",
]
_DAYS += ["MMM d, yyyy", "d MMMM yyyy", "MMMM d, yyyy"]
DATE_FORMATS = [*(day + time for time in ("", " H:mm", " H:mm:ss") for day in _DAYS), EXCEL]
_MOST_COPIES = 2  # where more columns would do, the rule says too little about what belongs there


def _candidates(field: Field, texts: list[str], others: list[str]) -> Iterator[tuple[MendKind, str]]:
    filled = pl.Series([text.strip() for text in texts if text.strip()], dtype=pl.String)
    if field.type in ("date", "datetime"):
        is_serial = filled.str.contains(r"^[2-6][0-9]{4}(?:[.,][0-9]+)?$").any()  # the years from 1954 to 2091
        for name in DATE_FORMATS:
            if is_serial if name == EXCEL else filled.str.contains(f"^{date_pattern(name).shape}$").any():
                yield "date", name
    elif field.type in ("decimal", "integer"):
        yield "mark", "," if field.decimal[0] == "." else "."
    elif len(filled):
        widths = {len(text) + more for text in filled if text.isdigit() and len(text) < 30 for more in (1, 2, 3, 4)}
        yield from (("pad", str(width)) for width in sorted(widths)[:8])
        yield from (("case", case) for case in ("upper", "lower", "title"))
    if len(filled) < len(texts) and (field.type != "string" or field.pattern or field.one_of):
        yield from (("copy", other) for other in others)


def candidates_that_help(
    rules: Rules, files: Mapping[int, StagedFile], rows: list[StagedRow]
) -> Iterator[tuple[str, MendKind, str]]:
    """Yields each column and mend that makes some of these rows valid which are not valid as they are."""
    feed = rules.feed
    rows = [row for row in rows if not row.valid and not is_malformed(load_problems(row.problems))]
    named = {problem.field for row in rows for problem in load_problems(row.problems) if problem.severity == "error"}
    checks = [*feed.checks, *(feed.lines.checks if feed.lines else ())]
    columns = list(dict.fromkeys(name for file in files.values() for name in file.layout.columns))
    naming, flat = {id: Columns(feed, file) for id, file in files.items()}, feed.flat
    for own, spellings in flat.spellings.items():
        name = own.removeprefix(OF_LINES)
        is_checked = any(mentions(check.expect or name, name) for check in checks)
        if name in named or (is_checked and not named <= {each.removeprefix(OF_LINES) for each in flat.spellings}):
            texts = [
                cells_of(row).get(cell) or "" for row in rows for cell in naming[row.file_id].cells(spellings[0], row)
            ]
            others = [other for other in columns[:30] if own not in flat.columns_of([other])]
            helpful, seen = [], set()
            for how, value in _candidates(flat.fields[own], texts, others):
                drafts = draft(rules, files, rows, mending(spellings[0], how, value)).values()
                mended = tuple(
                    made.edits if isinstance(made, Draft) and made.verdict.valid else None for made in drafts
                )
                if any(mended) and mended not in seen:
                    seen.add(mended)
                    helpful.append((spellings[0], how, value))
            copies = sum(how == "copy" for _, how, _ in helpful)
            yield from (each for each in helpful if each[1] != "copy" or copies <= _MOST_COPIES)
