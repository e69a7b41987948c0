"""The calls that tell what the stage holds."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import IO, Unpack

from loadbay.clearing.accepting import prospect
from loadbay.core.records import START
from loadbay.core.secrets import expand
from loadbay.delivering.reconcile import reconcile, why_not_comparable
from loadbay.duplicates import policy_named
from loadbay.errors import AwayError, LoadbayError, NotFound, UsageError
from loadbay.messages import Audience
from loadbay.project.base import Base, Filters, id_or_name, row_id, statuses
from loadbay.reports import totals
from loadbay.reports.error_file import write_error_file
from loadbay.reports.export import ExportFormat, exported
from loadbay.reports.punctuality import missed, overdue_rows
from loadbay.reports.rows import all_rows, history_of, shown
from loadbay.reports.rules_document import describe
from loadbay.results import (
    Activity,
    FeedStatus,
    File,
    FileStatus,
    History,
    ProblemCount,
    Row,
    RowStatus,
    TargetFinding,
    count_open,
    gravest,
)
from loadbay.runtime.runner import locked
from loadbay.stage import FeedState


class Views(Base):
    def status(
        self,
        *feeds: str,
        file: int | str | None = None,
        status: str | Iterable[str] | None = None,
        key: str | None = None,
    ) -> list[FeedStatus]:
        """Gives each feed's counts, and what blocks it. With filters, it counts the rows that match and their files."""
        with self._stage.read() as tx:
            names = self._ever_named(tx, feeds)
            found = [(tx.feeds.get(name), tx.files.totals(name), tx.sends.in_doubt(name)) for name in names]
            at_gate = {name: sum(file.is_staged for file in tx.files.at_gate(name)) for name in names}
        if file is not None or status or key is not None:
            found = [(state, self._matching_totals(state.name, file, status, key), sent) for state, _, sent in found]
        declared = self.feeds()
        return [
            self._status_of(state, *counts, sum(sent.values()), at_gate[state.name], declared)
            for state, counts, sent in found
        ]

    def _status_of(
        self,
        state: FeedState,
        files: dict[FileStatus, int],
        rows: dict[RowStatus, int],
        in_doubt: int,
        at_gate: int,
        declared: list[str],
    ) -> FeedStatus:
        sides = {"source": state.trouble("source"), "target": state.trouble("target")}
        away = [side for side, trouble in sides.items() if trouble and trouble[1] == AwayError.exit_status]
        if state.paused and "target" in away:  # nobody tries the target meanwhile, so it may well be back
            del sides[away.pop()]
        troubles = list(dict.fromkeys(filter(None, sides.values())))
        is_open = count_open(rows) or FileStatus.FAILED in files or at_gate
        since, statuses = state.troubled_since if troubles else None, [status for _, status in troubles]
        late: tuple[datetime | None, int] = None, 0
        try:
            feed = self._rules(state.name, declared).feed
            with self._stage.read() as tx:
                late = missed(tx, feed), overdue_rows(tx, feed)
            expand(feed.source.url, "source.url")
            for setting in ("url", "table", "lines_table", "procedure") if feed.target else ():
                expand(getattr(feed.target, setting) or "", f"target.{setting}")
        except LoadbayError as error:
            is_retired = isinstance(error, NotFound) and RowStatus.READY not in rows
            troubles, statuses = [(str(error), error.exit_status)], [] if is_retired else [error.exit_status]
            away = []
        trouble = "\n".join(message for message, _ in troubles) or None
        exit_status = gravest([*statuses, 3 if is_open else 0])
        return FeedStatus(
            state.name,
            state.paused,
            trouble,
            files,
            rows,
            in_doubt,
            exit_status,
            since,
            state.next_try,
            at_gate,
            away,
            *late,
        )

    def _matching_totals(
        self, feed: str, file: int | str | None, status: str | Iterable[str] | None, key: str | None
    ) -> tuple[dict[FileStatus, int], dict[RowStatus, int]]:
        wanted, files = statuses(RowStatus, status) or tuple(RowStatus), self.files(feed=feed, file=file)
        if key is None:
            counts = [(each.id, of, n) for each in files for of, n in each.rows.items()]
        else:
            counts = [(row_id(row.id).file_id, row.status, 1) for row in self.rows(feed=feed, file=file, key=key)]
        ids = {id for id, of, _ in counts if of in wanted}
        rows = {of: total for of in wanted if (total := sum(n for _, other, n in counts if other == of))}
        return dict(Counter(each.status for each in files if each.id in ids)), rows

    def activity(self, feed: str) -> Activity:
        """The feed's last file, its oldest open rows, and its rows of the last two weeks by day."""
        with self._stage.read() as tx:
            return tx.files.activity(self._ever_named(tx, [feed])[0], 14, tx.feeds.get(feed).delivery_seen_at)

    def rules(self, feed: str) -> str:
        """The feed's business rules as Markdown, without any secret."""
        return describe(self._rules(feed))

    def files(
        self,
        *,
        feed: str | None = None,
        file: int | str | None = None,
        status: str | Iterable[str] | None = None,
        key: str | None = None,
        before: int | None = None,
        last: int | None = None,
        name_has: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[File]:
        """Lists files in order of arrival.

        With `key`, it lists those that have a row with that key. With `last`, it lists only that many of the latest.
        """
        with self._stage.read() as tx:
            feeds = self._ever_named(tx, [feed] if feed else [])
            arrived, most = (
                (since and since.astimezone(UTC), until and until.astimezone(UTC)),
                last if key is None else None,
            )
            wanted = statuses(FileStatus, status)
            found = tx.files.matching(feeds, id_or_name(file), wanted, before, most, name_has=name_has, arrived=arrived)
        if key is not None:
            ids = {row_id(row.id).file_id for row in self.rows(feed=feed, key=key)}
            found = [file for file in found if file.id in ids][-last if last else 0 :]
        return [file.public() for file in found]

    def file(self, file: int | str) -> File:
        """Gives one file, by its id or its name."""
        with self._stage.read() as tx:
            return self._file(tx, file).public()

    def write_error_file(self, out: IO[bytes], file: int | str) -> None:
        """Writes the rows of a file that are open now, with their edits, as an error file."""
        with self._stage.session() as session:
            with session.read() as tx:
                found = self._file(tx, file)
            write_error_file(session, self._rules(found.feed).feed, found, out, Audience.TEAM, as_staged=False)

    def rows(self, *, after: str | None = None, limit: int | None = None, **filters: Unpack[Filters]) -> Iterator[Row]:
        """Lists rows in file and line order, from the row that follows `after`."""
        if limit is not None and limit < 0:
            raise UsageError("`limit` cannot be negative.")
        with self._stage.read() as tx:
            filter = self._filter(tx, filters)
        return all_rows(self._stage, filter, row_id(after) if after else START, limit)

    def export(self, format: ExportFormat, **filters: Unpack[Filters]) -> Iterator[str]:
        """Yields the rows that match as pieces of CSV or JSON Lines text.

        For many rows it is far quicker than `rows`.
        """
        with self._stage.read() as tx:
            filter = self._filter(tx, filters)
        return exported(self._stage, filter, format)

    def rows_by_id(self, ids: Iterable[str]) -> list[Row]:
        """Gives the rows with these ids, in file and line order."""
        with self._stage.read() as tx:
            return shown(tx, self._rows(tx, ids))

    def problems(
        self,
        *,
        feed: str | None = None,
        file: int | str | None = None,
        status: str | None = None,
        base: str | None = None,
        assignee: str | None = None,
        older_than: str | None = None,
    ) -> list[ProblemCount]:
        """Counts the open rows by their first error, the commonest first.

        With `base`, the rows of all feeds that extend that file are counted together.
        """
        with self._stage.read() as tx:
            filters = Filters(feed=feed, file=file, status=status, base=base, assignee=assignee, older_than=older_than)
            found = tx.rows.causes(self._filter(tx, filters))
        if not base:
            return found
        counts = Counter[tuple[str | None, str]]()
        for problem in found:
            counts[problem.field, self._by_field(problem)] += problem.rows
        return [ProblemCount(base, *cause, rows) for cause, rows in counts.most_common()]

    def history(self, row: str) -> History:
        """One row, where it came from, each change of it, and when it was delivered."""
        with self._stage.read() as tx:
            history = history_of(tx, staged := self._rows(tx, [row])[0])
            feed = self.services.catalog.find(history.file.feed)
            accept = prospect(tx, feed, staged) if feed else None
            return replace(history, caution=accept.caution) if accept else history

    def verify(self) -> list[str]:
        """Recounts every file with its totals, and checks the stage's invariants. Returns the faults."""
        with self._stage.read() as tx:
            ids, faults = [file.id for file in tx.files.matching()], list(tx.audit.key_faults())
        for id in ids:
            with self._stage.read() as tx:
                if file := tx.files.find(id):
                    is_indexed = policy_named(tx.feeds.get(file.feed).on_duplicate).keeps_index
                    found = list(tx.audit.faults(file, is_indexed=is_indexed))
                    if not found and (settings := self.services.catalog.find(file.feed)) and settings.amount:
                        found += totals.faults(tx, self.services.catalog.rules(file.feed), file)
                    faults += [f"File {id} ({file.name}): {fault}" for fault in found]
        return faults

    def verify_target(self, *feeds: str) -> Iterator[TargetFinding]:
        """Compares the delivered rows with the target's table, and only reads. The feed's delivery waits meanwhile."""
        rules = {name: self._rules(name) for name in self._named(feeds)}
        reasons = {name: why_not_comparable(each.feed) for name, each in rules.items()}
        if all(reasons.values()):
            raise UsageError("Only a feed that delivers its key to a table can be compared with its target.")
        for name, reason in reasons.items():
            if reason:
                yield TargetFinding(name, f"Not compared, because {reason}.")
            else:
                with self._stage.session() as session, locked(session, name, "deliver"):
                    yield from reconcile(session, rules[name])
