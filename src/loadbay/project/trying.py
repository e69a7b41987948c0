"""Stages a file on a scratch stage, which changes nothing."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO

from loadbay import duplicates
from loadbay.clearing import gate
from loadbay.core.records import START, now
from loadbay.core.scratch import SweptFolder
from loadbay.errors import UsageError
from loadbay.importing.loader import Loader
from loadbay.importing.twins import twins_among
from loadbay.job import Job, log
from loadbay.messages import Audience
from loadbay.reading.pairs import bound
from loadbay.reports.rows import all_rows
from loadbay.results import Preview, Progress, Row
from loadbay.rules import Rules
from loadbay.settings import Feed
from loadbay.sources import describe
from loadbay.stage import RowFilter, Stage

_MOST_DELETED = 1000


def opened(file: str | Path) -> IO[bytes]:
    try:
        stream = Path(file).open("rb")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {describe(error)}.") from None
    if not stream.seekable():
        stream.close()
        raise UsageError(f"{file} is a pipe. Save it as a file first.")
    return stream


@contextmanager
def opened_with_twin(feed: Feed, file: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields a file's name and its content. Where a feed takes pairs, the other file lies beside it."""
    paths = [file]
    if feed.lines and feed.lines.pattern and file.is_file():
        twins = twins_among(feed, [path.name for path in file.parent.iterdir()])
        paths = next(([file.with_name(name) for name in pair] for pair in twins.items() if file.name in pair), paths)
    with ExitStack() as stack:
        yield paths[0].name, stack.enter_context(bound(*(stack.enter_context(opened(path)) for path in paths)))


def tried(
    rules: Rules,
    name: str,
    stream: IO[bytes],
    stage: Stage | None = None,
    *,
    by: str | None = None,
    at: datetime | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    audience: Audience = Audience.TEAM,
) -> Preview:
    """Stages a file on a scratch stage. With a `stage`, it is checked against that one's keys and earlier files."""
    feed, folder = rules.feed.name, SweptFolder()
    scratch, id, real = Stage("sqlite:///stage.db", Path(folder.name)), 1, None
    for warning in rules.warnings():
        log.warning("Warning: %s: %s", rules.feed.file, warning, extra={"feed": feed})
    with ExitStack() as stack:
        session = stack.enter_context(scratch.session())
        if stage and stage.exists():
            with (real := stack.enter_context(stage.session())).read() as tx:
                duplicates.require_key_form(tx, rules.feed)
                duplicates.require_own_name(tx, rules.feed)
                id = tx.files.last_id() + 1
        with session.write(feed) as tx:
            staged = tx.steps.hand_in(feed, name, by, id=id, arrived_at=at or now())
        staged = Loader(Job(rules, session, on_progress=on_progress), real).stage(staged, stream)
        with session.read() as tx:
            problems = tx.rows.causes(RowFilter(), of_corrections=staged.layout.is_error_file)
            deleted = tx.rows.page(RowFilter(deletes=True), START, _MOST_DELETED) if staged.deletes else []
            if real:
                with real.read() as known:
                    staged = gate.previewed(tx, known, staged)

    def rows() -> Iterator[Row]:
        with folder, closing(scratch):
            yield from all_rows(scratch, RowFilter())

    return Preview(staged.public(audience), problems, rows(), [row.key or "" for row in deleted])
