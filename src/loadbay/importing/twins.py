"""`lines.pattern`: a file of heads and a file of lines are one arrival, and neither is taken alone."""

import fnmatch
import json
import re
from contextlib import suppress
from dataclasses import replace

from loadbay.core.records import now
from loadbay.errors import AwayError
from loadbay.importing.arrivals import get_sort_key, is_named_as_error_file
from loadbay.job import Job
from loadbay.reading.kinds import if_returned
from loadbay.settings import Feed
from loadbay.sources import Source, SourceFile

_PATIENCE = 3600  # seconds


def _stars(pattern: str, name: str) -> tuple[str, ...] | None:
    """Gives what each `*` of a glob matches."""
    parts = (fnmatch.translate(part)[:-2] for part in pattern.lower().split("*"))
    return found.groups() if (found := re.fullmatch("(?s)" + "(.*)".join(parts), name.lower())) else None


def twins_among(feed: Feed, names: list[str]) -> dict[str, str]:
    """Maps the name of each file of heads to the name of its file of lines, if that is among these names."""
    assert feed.lines and feed.lines.pattern
    of_lines = {stars: name for name in names if (stars := _stars(feed.lines.pattern, name)) is not None}
    heads = (name for name in names if name not in of_lines.values() and not is_named_as_error_file(name))
    return {
        name: of_lines.pop(stars) for name in list(heads) if (stars := _stars(feed.source.pattern, name)) in of_lines
    }


def _first_seen(job: Job, names: list[str]) -> dict[str, float]:
    """Gives the time at which each file was first seen. The stage keeps those, since runs may be hours apart."""
    with job.session.read() as tx:
        known = json.loads(tx.feeds.get(job.feed.name).first_seen)
    if (
        times := dict.fromkeys(names, now().timestamp()) | {name: known[name] for name in names if name in known}
    ) != known:
        with job.session.write(job.feed.name) as tx:
            tx.feeds.note(job.feed.name, first_seen=json.dumps(times))
    return times


def _is_returned(feed: Feed, source: Source, entry: SourceFile) -> bool:
    """Tells whether a file is a returned error file, which needs no second file.

    If the source may delete a file that is opened, only the name decides.
    """
    if is_named_as_error_file(entry.name) or source.may_delete_when_fetched:
        return is_named_as_error_file(entry.name)
    with suppress(OSError), source.open(entry.name) as stream:
        return if_returned(stream, feed.without_given) is not None
    return False


def paired(job: Job, source: Source, settled: list[SourceFile], seen: list[SourceFile]) -> list[SourceFile]:
    """Gives the arrivals that are whole, in the order in which their first file was seen."""
    feed, ready, names = job.feed, {entry.name: entry for entry in settled}, [entry.name for entry in seen]
    twins, times, arrivals, is_blocked = twins_among(feed, names), _first_seen(job, names), [], False
    since = {name: min(times[name], times[twins.get(name, name)]) for name in names if name not in twins.values()}
    entries = {entry.name: entry for entry in seen}
    sort_keys = {
        name: get_sort_key(source, replace(entries[name], twin=entries.get(twins.get(name, "")))) for name in since
    }
    for name in sorted(since, key=lambda name: (since[name], sort_keys[name])):
        entry, twin = ready.get(name), ready.get(twins.get(name, ""))
        if entry and twin:
            arrivals += [] if is_blocked else [replace(entry, twin=twin)]
        elif entry and name not in twins and _is_returned(feed, source, entry):
            arrivals.append(entry)
        else:
            is_blocked = feed.on_duplicate == "replace"  # a later pair would be overwritten by this one
            if name not in twins and now().timestamp() - since[name] > _PATIENCE:
                message = (
                    f"{source.show(name)} has waited for its second file for over an hour"
                    f"{', and later files wait behind it' if is_blocked else ''}. "
                    "Ask the sender for that file, or remove this one from the inbox."
                )
                job.tally.add_trouble(feed.name, AwayError(message))
    return arrivals
