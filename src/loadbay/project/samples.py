"""Tests feed files: each sample is staged on an empty scratch stage, and compared with what is expected of it."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from loadbay.core.records import now
from loadbay.errors import AwayError, SetupError, UsageError
from loadbay.importing.twins import twins_among
from loadbay.lookups import Lookups
from loadbay.project.base import Base
from loadbay.project.trying import opened_with_twin, tried
from loadbay.reports.listing import as_json
from loadbay.results import SampleResult
from loadbay.rules import Rules
from loadbay.settings import Feed
from loadbay.settings.lookups import Lookup

_EXPECTED = ".expected.jsonl"
_MOST_DIFFERENCES = 50


def _standing_alone(feed: Feed, folder: Path) -> Rules:
    """Gives the feed's rules without anything that needs a secret or a connection.

    Look-ups are read from files, and samples are read without OpenPGP.
    """
    lookups = {}
    for name in feed.used_lookups:
        own, path = feed.lookups[name], folder / "lookups" / f"{name}.csv"
        if not (path.exists() or own.file):
            raise UsageError(f"The look-up {name} needs sample rows. Save some as {path.relative_to(feed.project)}.")
        lookups[name] = Lookup(file=str(path.relative_to(feed.project))) if path.exists() else own
    source = feed.source.model_copy(update={"pgp_key": None, "pgp_signer": None})
    rules = Rules(alone := feed.but(lookups=lookups, source=source)).using(Lookups(alone))
    try:
        rules.lookups_digest()
    except AwayError as error:
        raise SetupError(str(error)) from None
    return rules


def _outcome(rules: Rules, sample: Path, at: datetime) -> Iterator[dict[str, Any]]:
    """Yields an object for the file, and one for each row. The time of arrival is kept, since rules may use it."""
    with opened_with_twin(rules.feed, sample) as (name, stream):
        preview = tried(rules, name, stream, at=at)
    file = preview.file
    yield {"file": file.name, "arrived_at": at, "status": file.status, "reason": file.reason, "gate": file.reasons}
    for row in preview.rows:
        problems = [problem.message for problem in row.problems]
        own = {"line": row.line, "status": row.status, "key": row.key, "values": row.entity, "problems": problems}
        yield own | ({"deletes": True} if row.deletes else {})


def _expected(path: Path) -> tuple[datetime, list[dict[str, Any]]]:
    try:
        lines = [dict(json.loads(line)) for line in path.read_bytes().splitlines() if line.strip()]
        return datetime.fromisoformat(lines[0]["arrived_at"]), lines
    except (OSError, ValueError, LookupError, TypeError):
        return now(), []


def _unlike(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old, 1)), dict(enumerate(new, 1))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _unlike(f"{path}.{name}".lstrip("."), old.get(name, ...), new.get(name, ...))
    elif old != new:
        was, has = ("nothing" if value is ... else as_json(value) for value in (old, new))
        yield f"{path.removeprefix('values.') or 'the row'}: expected {was}, got {has}"


def _differences(expected: list[dict[str, Any]], found: list[dict[str, Any]]) -> list[str]:
    old, new = ({each.get("line"): each for each in side} for side in (expected, found))
    differences = [
        f"{f'line {line}' if line else 'the file'}, {text}"
        for line in old | new
        for text in _unlike("", old.get(line, ...), new.get(line, ...))
    ]
    more = len(differences) - _MOST_DIFFERENCES
    return differences[:_MOST_DIFFERENCES] + ([f"and {more:,} more"] if more > 0 else [])


class Samples(Base):
    def test(self, *feeds: str, update: bool = False) -> list[SampleResult]:
        """Compares the rows of each file in `samples/FEED/` with its `NAME.expected.jsonl`.

        With `update`, it writes the expected files instead.
        """
        folders = [] if feeds else sorted(path.name for path in self.folder.glob("samples/[!.]*") if path.is_dir())
        stray = "No feed has this name. Rename the folder, or delete it."
        results = [SampleResult(name, f"samples/{name}/", [stray]) for name in folders if name not in self.feeds()]
        for name in self._named(feeds):
            feed, folder = self._rules(name).feed, self.folder / "samples" / name
            names = sorted(path.name for path in folder.glob("[!.]*") if path.is_file())
            twins = twins_among(feed, names).values() if feed.lines and feed.lines.pattern else []
            samples = [each for each in names if not each.endswith(_EXPECTED) and each not in twins]
            if feeds and not samples:
                raise UsageError(f"{name} has no sample. Put one of its files into samples/{name}/.")
            for lost in (each for each in names if each.endswith(_EXPECTED) and each[: -len(_EXPECTED)] not in names):
                results.append(SampleResult(name, lost, ["Its sample has gone. Bring that back, or delete this."]))
            rules = _standing_alone(feed, folder) if samples else None
            results += [self._test(rules, folder / sample, update) for sample in samples if rules]
        if not results:
            raise UsageError("No feed has a sample. Put a file into samples/FEED/, and run: loadbay test --update")
        return results

    @staticmethod
    def _test(rules: Rules, sample: Path, update: bool) -> SampleResult:
        at, expected = _expected(path := sample.with_name(sample.name + _EXPECTED))
        lines = [as_json(each) + "\n" for each in _outcome(rules, sample, at)]
        differences = [f"{path.name} is missing or cannot be read. Write it with --update, and review it."]
        if expected:
            differences = _differences(expected, list(map(json.loads, lines)))
        if update and differences:
            path.write_text("".join(lines), encoding="utf-8")
        return SampleResult(rules.feed.name, sample.name, [] if update else differences, update and bool(differences))
