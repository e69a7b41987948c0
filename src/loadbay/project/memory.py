"""The calls that spare people a second correction: remembered fixes, the values of look-ups, and a replay."""

import json
import re
from typing import IO, Unpack

import polars as pl

from loadbay.clearing.naming import Columns
from loadbay.clearing.remembering import ACTION, Mending, checked, require_mended, require_right
from loadbay.clearing.replay import replay
from loadbay.core.documents import cell_name
from loadbay.core.problems import LOOKUP, load_problems
from loadbay.core.records import FAULT, FORMULA, LINE, ORIGINAL, RowId, cells_of, now
from loadbay.errors import FileFailed, NotFound, UsageError
from loadbay.messages import Message
from loadbay.project.base import Base, Options, moment_before
from loadbay.reading import open_reader
from loadbay.reports.error_file import csv_header, csv_lines
from loadbay.results import OPEN, Change, Remembered, Replay
from loadbay.settings import Field, Limits, PlainTable
from loadbay.stage import RowFilter

_LIST = ["Column", "Old", "New"]
_MOST_UPLOADED = 50_000


class Memory(Base):
    def remembered(self, feed: str) -> list[Remembered]:
        """The feed's remembered fixes, with how often each was used."""
        with self._stage.read() as tx:
            return tx.remembered.of_feed(self._ever_named(tx, [feed])[0])

    def remember(
        self, feed: str, column: str, old: str, new: str, *, row: str | None = None, **options: Unpack[Options]
    ) -> Change:
        """Remembers that `old` means `new` in this column, and mends the open rows.

        `row` names the row that the fix came from. Erasing that row also erases the fix.
        """
        fix = checked(self._rules(feed).feed, column, old, new)
        with self._stage.read() as tx:
            source = self._rows(tx, [row])[0] if row else None
            file = source and tx.files.get(source.file_id)
        if source and file and (json.loads(source.original).get(column) or "").strip() == fix[1]:
            require_mended(self._rules(file.feed), file, source, {column: new})
        return self._remember(feed, [fix], source.id if source else None, None, **options)

    def _remember(
        self,
        feed: str,
        fixes: list[tuple[str, str, str]],
        source: RowId | None,
        within: int | None,
        **options: Unpack[Options],
    ) -> Change:
        reason, dry_run = options.get("reason"), options.get("dry_run")
        known = {(fix.column, fix.old): fix for fix in self.remembered(feed)}
        fresh = [fix for fix in fixes if fix[:2] not in known or known[fix[:2]].new != fix[2]]
        require_right(self._rules(feed), fresh)
        replaced = sum(fix[:2] in known for fix in fresh)
        if dry_run:
            known |= {fix[:2]: Remembered(0, feed, *fix, self._who, now(), 0) for fix in fresh}
        else:
            with self._stage.write(feed) as tx:
                known |= {fix[:2]: tx.remembered.keep(feed, *fix, self._who, source) for fix in fresh}
        mending = Mending(self._rules(feed).feed, (known[fix[:2]] for fix in fixes))
        clearing = self._clearing(ACTION, **options)
        clearing.go_on_with(within)
        open_rows = RowFilter([feed], statuses=OPEN, text=fixes[0][1] if len(fixes) == 1 else None)
        clearing.change_pages(feed, mending.matching(self._stage, open_rows), mending.work())
        said = f"{len(fresh):,} new {'fix' if len(fresh) == 1 else 'fixes'} {'would be ' if dry_run else ''}remembered"
        said += f", {replaced:,} in the place of an earlier one." if replaced else "."
        (change := clearing.result()).notes.append(said)
        if fresh and not dry_run:
            with self._stage.write(feed) as tx:
                if change.id:
                    tx.remembered.tie_to(change.id, (known[fix[:2]].id for fix in fresh))
                else:
                    tx.history.open(*self._label(ACTION, reason), feed)
        return change

    def forget(self, feed: str, id: int, *, reason: str | None = None) -> None:
        """Forgets a remembered fix. The rows that it has mended keep their new values."""
        self.remembered(feed)
        with self._stage.write(feed) as tx:
            if not tx.remembered.forget(feed, id):
                raise NotFound(f"The feed {feed} has no remembered fix {id}. `loadbay remembered {feed}` lists them.")
            tx.history.open(*self._label("forget", reason or f"Remembered fix {id}"), feed)

    def write_remembered(self, out: IO[bytes], feed: str) -> None:
        """Writes the feed's remembered fixes as CSV, in the form that `remember_list` takes."""
        rows = [(fix.column, fix.old, fix.new, fix.author, str(fix.uses)) for fix in self.remembered(feed)]
        out.write(csv_header([*_LIST, "Author", "Uses"]).encode("utf-8-sig"))
        out.write(csv_lines(pl.DataFrame(rows, orient="row")).encode() if rows else b"")

    def remember_list(self, feed: str, content: IO[bytes], **options: Unpack[Options]) -> Change:
        """Remembers the fixes in a CSV file or a workbook with the columns Column, Old and New.

        Remembered fixes that the list does not name are kept.
        """
        settings, fixes = self._rules(feed).feed, dict[tuple[str, str], str]()
        as_list = PlainTable(fields=dict.fromkeys(_LIST, Field()), limits=Limits(max_file_size=10**8))
        try:
            reader = open_reader(content, as_list)
            names = [ORIGINAL + column for column in as_list.columns_of(reader.layout.columns).values()]
            for line, fault, *cells in (row for frame in reader for row in frame.select(LINE, FAULT, *names).rows()):
                try:
                    if fault:
                        raise UsageError(f"{Message.from_json(fault)}.")
                    if len(fixes) >= _MOST_UPLOADED:
                        raise UsageError(f"A list may have {_MOST_UPLOADED:,} fixes. Split it.")
                    column, old, new = checked(settings, *(re.sub(f"^'({FORMULA})", r"\1", cell) for cell in cells))
                    if fixes.setdefault((column, old), new) != new:
                        raise UsageError(f'"{old}" has two meanings in the list. Remove one.')
                except UsageError as error:
                    raise UsageError(f"Line {line}: {error} Nothing was remembered.") from None
        except FileFailed as failure:
            cause = str(failure).split(". ")[0]
            raise UsageError(
                f'{cause}. Give a list with the columns {", ".join(_LIST)}, as .xlsx or "CSV UTF-8".'
            ) from None
        return self._remember(feed, [(*value, new) for value, new in fixes.items()], None, None, **options)

    def nearest(self, row: str) -> dict[str, list[str]]:
        """For each of a row's cells whose value a look-up lacks, gives the look-up's most similar values."""
        with self._stage.read() as tx:
            (staged,) = self._rows(tx, [row])
            file = tx.files.get(staged.file_id)
        rules, cells, found = self._rules(file.feed), cells_of(staged), {}
        for problem in [problem for problem in load_problems(staged.problems) if problem.rule == LOOKUP][:20]:
            feed = rules.feed.of_lines if problem.record else rules.feed
            if rules.tables and problem.field in feed.spellings and (lookup := feed.fields[problem.field].lookup):
                column = Columns(rules.feed, file).find(problem.field, lines_first=bool(problem.record))[0]
                name = cell_name(problem.record, column) if problem.record else column
                found[name] = rules.tables(lookup.partition(".")[0]).nearest(cells.get(name) or "")
        return found

    def replay(self, feed: str, *, since: str | None = None) -> Replay:
        """Finds the staged rows that today's rules would judge otherwise, and changes nothing.

        With `since`, such as `"30d"`, it tries only the files that came within that time.
        """
        start = moment_before(since, "since") if since else None
        with self._stage.session() as session:
            return replay(session, self._rules(feed), start)
