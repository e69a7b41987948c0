"""The calls that clear open rows. Each runs all rules and the duplicate check again, and can be undone."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import IO, Any, Literal, Unpack, cast

from loadbay.clearing import Work, actions, mends, sheet_edits, sheets, undo, withdraw
from loadbay.clearing.accepting import accepting
from loadbay.clearing.changeset import end_of_window
from loadbay.clearing.comparing import RETURN_ACTION
from loadbay.clearing.naming import Columns
from loadbay.clearing.outcome import Tallied
from loadbay.clearing.remembering import checked, require_mended, require_right
from loadbay.clearing.splitting import parts_of, splitting
from loadbay.clearing.withdraw import free_those_behind
from loadbay.core.records import RowId
from loadbay.core.transitions import FINAL_ACTIONS, UNSENT
from loadbay.delivering import abandon
from loadbay.errors import Conflict, NotFound, UsageError
from loadbay.job import Job
from loadbay.messages import import_errors
from loadbay.project.base import Dismissal, Filters, Options, Selection, Trial, Versions, given, id_or_name, row_id
from loadbay.project.memory import Memory
from loadbay.reports.rows import all_rows, if_coming
from loadbay.results import OPEN, Change, MendKind, RowStatus
from loadbay.runtime.runner import locked
from loadbay.stage import Failed, StagedFile, Transaction

_OPTIONS = set(Options.__annotations__)
_WITHIN_A_FILE = "status", "key", "cause", "deletes", "assignee", "older_than"


def _require_named(action: str, rows: Iterable[str] | None, options: Mapping[str, Any]) -> None:
    if rows is None and not any(value for name, value in options.items() if name not in _OPTIONS):
        raise UsageError(f"Name the rows to {action}, by their ids or with a filter such as the feed.")


class Corrections(Memory):
    def _change(self, action: str, work: Work, rows: Iterable[str] | None, options: Mapping[str, Any]) -> Change:
        clearing = self._clearing(action, **{name: options[name] for name in options if name in _OPTIONS})
        filters = cast("Filters", {name: value for name, value in options.items() if name not in _OPTIONS})
        with self._stage.read() as tx:
            if empty := [name for name, value in filters.items() if value == ""]:
                raise UsageError(f"The filter `{empty[0]}` is empty. Give it a value, or leave it out.")
            filter = self._filter(tx, filters)
            if filter.file is not None and not tx.files.matching(filter.feeds, filter.file):
                raise NotFound(f'There is no file "{filter.file}". Look up its id among the files.')
            found = None if rows is None else self._rows(tx, [rows] if isinstance(rows, str) else rows)
        if found is None:
            change = clearing.of_matching(replace(filter, statuses=filter.statuses or OPEN), work)
            if not change.rows and (lacks := [why for why in change.skipped if why.startswith(mends.NO_COLUMN)]):
                raise UsageError(f"No row can be changed: {lacks[0]}. Name a field, or a column of the file.")
            return change
        if any(filters.values()):
            raise UsageError("Give either row ids or filters, not both.")
        return clearing.of_rows(found, work)

    def fix(
        self,
        row: str,
        values: Mapping[str, str] | None = None,
        *,
        raw: str | None = None,
        version: int | None = None,
        reason: str | None = None,
        dry_run: bool = False,
        remember: bool = False,
    ) -> Change:
        """Edits a row's cells, or with `raw` replaces a malformed record's text, and checks the row again.

        With `version`, it raises Conflict if the row no longer has that version. In a document, a column of the lines
        means the line whose record has this id. Another line is named by its number, as in `lines.2.Amount`. If `raw`
        has a whole record on each of its lines, the further records become new rows. With `remember`, other open rows
        and later files get the same fix.
        """
        if raw is not None and not values:
            with self._stage.read() as tx:
                (staged,) = self._rows(tx, [row])
                file = tx.files.get(staged.file_id)
            if staged.raw is not None and (parts := parts_of(raw, self._rules(file.feed).feed, file)):
                options = {
                    "reason": reason or f"Row {staged.id} held {sum(map(len, parts))} records",
                    "dry_run": dry_run,
                }
                return self._change("split" if parts[1:] else "fix", splitting(parts, version), [row], options)
        work = actions.fixing(mends.by_record(self._by_row({row: values or {}}), raw), version)
        feed, source, fixes = self._to_remember(row, values or {}) if remember else ("", None, [])
        change = self._change("fix", work, [row], {"reason": reason, "dry_run": dry_run})
        if fixes:
            others = self._remember(feed, fixes, source, change.id, reason=reason, dry_run=dry_run)
            count = sum(others.rows.values()) - (dry_run and str(source) in others.versions)
            change.notes.append(
                f"{others.notes[-1]} Other open rows that it {'would mend' if dry_run else 'has mended'}: {count:,}."
            )
        return change

    def _to_remember(self, row: str, values: Mapping[str, str]) -> tuple[str, RowId, list[tuple[str, str, str]]]:
        """Gives the feed, the row and the fixes to remember. A fix starts from the value that the partner sent."""
        with self._stage.read() as tx:
            (staged,) = self._rows(tx, [row])
            file = tx.files.get(staged.file_id)
        rules = self._rules(file.feed)
        feed, original = rules.feed, json.loads(staged.original)
        cells = {Columns(feed, file).cell(name, staged, row_id(row).line): text for name, text in values.items()}
        fixes = [checked(feed, name, original.get(name) or "", text) for name, text in cells.items()]
        require_right(rules, fixes)
        require_mended(rules, file, staged, cells)
        return file.feed, staged.id, fixes

    def _by_row(self, cells: Mapping[str, Mapping[str, str]]) -> dict[RowId, list[tuple[int, Mapping[str, str]]]]:
        found = defaultdict(list)
        with self._stage.read() as tx:
            own = {row.id for row in self._rows(tx, cells)}
            for written, values in cells.items():
                id = row_id(written)
                found[id if id in own else tx.rows.document_with(id) or id].append((id.line, values))
        return found

    def add_line(self, row: str, values: Mapping[str, str], **options: Unpack[Options]) -> Change:
        """Adds a line at the end of a document."""
        return self._change("fix", actions.fixing(mends.adding_line(values)), [row], options)

    def remove_line(self, row: str, number: int | None = None, **options: Unpack[Options]) -> Change:
        """Removes a line of a document: the record with this id, or the one with this `number`."""
        return self._change("fix", actions.fixing(mends.removing_line(row_id(row).line, number)), [row], options)

    def fix_cells(self, cells: Mapping[str, Mapping[str, str]], **options: Unpack[Options]) -> Change:
        """Edits several rows at once: `cells` gives the new values of each, by its id."""
        return self._change("fix", actions.fixing(mends.by_record(self._by_row(cells))), cells, options)

    def fix_all(
        self,
        column: str,
        value: str,
        rows: Iterable[str] | None = None,
        *,
        find: str | None = None,
        **options: Unpack[Selection],
    ) -> Change:
        """Sets a column to `value`, in `rows` or in the open rows that match the filters.

        With `find`, only that text within each cell is replaced.
        """
        return self._change("fix", actions.fixing(mends.setting(column, value, find)), rows, options)

    def mend(
        self, column: str, how: MendKind, value: str, rows: Iterable[str] | None = None, **options: Unpack[Selection]
    ) -> Change:
        """Rewrites a column, in `rows` or in the open rows that match the filters.

        `pad` fills it with zeros to the width `value`. `date` reads it in the format `value`, and `mark` with the
        decimal mark `value`. `case` makes it `upper`, `lower` or `title`. `copy` takes it from the column `value`. A
        `date` or `mark` mend of a whole file at the gate covers its valid rows too.
        """
        whole, file = False, options.get("file")
        if how in ("date", "mark") and rows is None and file and not any(map(options.get, _WITHIN_A_FILE)):
            with self._stage.read() as tx:
                found = tx.files.matching(self._filter(tx, {"feed": options.get("feed")}).feeds, id_or_name(file))
            if whole := len(found) == 1 and bool(found[0].gate):
                options["status"] = UNSENT
        work = actions.fixing(mends.mending(column, how, value, whole=whole), of_whole_file=whole)
        return self._change("fix", work, rows, options)

    def replace_values(
        self, column: str, values: Mapping[str, str], rows: Iterable[str] | None = None, **options: Unpack[Selection]
    ) -> Change:
        """Replaces whole cells of a column, in `rows` or in the open rows that match the filters.

        `values` maps each old value to its new one.
        """
        return self._change("fix", actions.fixing(mends.replacing(column, values)), rows, options)

    def retry(self, rows: Iterable[str] | None = None, **options: Unpack[Selection]) -> Change:
        """Checks `rows`, or the open rows that match, against today's rules. Those that pass become READY."""
        return self._change("retry", actions.retrying(), rows, options)

    def dismiss(
        self, rows: Iterable[str] | None = None, *, reason: str, release_key: bool = False, **options: Unpack[Dismissal]
    ) -> Change:
        """Closes `rows`, or the open rows that match, without delivering them.

        They keep their keys unless `release_key` is set.
        """
        _require_named("dismiss", rows, options)
        work = actions.dismissing(release_key=release_key)
        return self._change("dismiss", work, rows, {**options, "reason": given(reason)})

    def reopen(self, rows: Iterable[str] | None = None, **options: Unpack[Selection]) -> Change:
        """Checks dismissed rows again: `rows`, or those that match the filters. Those that pass become READY."""
        _require_named("reopen", rows, options)
        if rows is None:
            options["status"] = options.get("status") or RowStatus.DISMISSED
        return self._change("reopen", actions.reopening(), rows, options)

    def accept(self, row: str, *, reason: str, holder: str | None = None, **options: Unpack[Trial]) -> Change:
        """Makes a REJECTED row the holder of its key, or applies a record of a returned error file.

        `holder` names the row that you expect to be replaced or corrected. If that is another row by now, it raises
        Conflict.
        """
        with self._stage.read() as tx:
            file = tx.files.get((rows := self._rows(tx, [row]))[0].file_id)
        return self._clearing("accept", given(reason), **options).about(file).of_rows(rows, accepting(holder))

    def _in_doubt(
        self, tx: Transaction, feed: str, files: Iterable[StagedFile], status: RowStatus, versions: Versions
    ) -> Change:
        """Previews what `abandon` or `repeat` would make of the rows in these files' sends in doubt.

        It raises Conflict if the earlier preview, which gave `versions`, showed other rows.
        """
        receipts = [left.receipt for file in files for left in tx.outbox.unanswered(file) if left.receipt.in_doubt]
        rows, preview = [row for receipt in receipts for row in tx.outbox.rows_of(receipt)], Tallied()
        for row in rows:
            preview.rows[status] += 1
            preview.versions[str(row.id)] = row.version
            preview.note(row, row._replace(status=status))
        if versions is not None and versions != preview.versions:
            raise Conflict("Other rows are in doubt than in the preview, so nothing was changed. Look again.")
        preview.note_amounts(tx, self._rules(feed), [row._replace(status=status) for row in rows])
        return preview.result(None)

    def abandon(self, feed: str, *, reason: str, release_key: bool = False, **options: Unpack[Trial]) -> Change:
        """Gives up the sends that the target never answered.

        Their rows become ERROR, and the target may hold them. Set `release_key` only if you have seen that the target
        has none of these rows. Rows of a withdrawn file then free their keys.
        """
        rules, label = self._rules(feed), self._label("abandon", given(reason))
        with self._stage.session() as session, locked(session, feed, "deliver"):
            with session.read() as tx:
                files = tx.files.by_id(tx.sends.in_doubt(feed)).values()
                preview = self._in_doubt(tx, feed, files, RowStatus.ERROR, options.get("versions"))
            return (
                preview
                if options.get("dry_run")
                else abandon(Job(rules, session), label, may_be_in_target=not release_key)
            )

    def repeat(self, feed: str, *, reason: str, **options: Unpack[Trial]) -> Change:
        """Lets delivery repeat the unanswered sends of withdrawn files, so that their rows do arrive."""
        with self._stage.write(self._named([feed])[0]) as tx:
            if not (files := [file for file in tx.files.by_id(tx.sends.in_doubt(feed)).values() if file.withdrawn]):
                raise UsageError(f"No withdrawn file of {feed} has a send in doubt, so there is nothing to confirm.")
            change = self._in_doubt(tx, feed, files, RowStatus.READY, options.get("versions"))
            if not options.get("dry_run"):
                tx.sends.confirm_repeat([file.id for file in files])
                tx.feeds.back_off(feed, 0, None)
                for file in files:
                    tx.history.open(*self._label("repeat", given(reason)), feed, file.id)
        return change

    def withdraw(self, file: int | str, *, reason: str, dry_run: bool = False, versions: Versions = None) -> Change:
        """Dismisses a file's unsent rows, frees their keys, and reopens what they superseded.

        COMPLETED rows stay. Withdrawing a returned error file also takes back its edits, in each row that has not been
        sent or changed since.
        """
        with self._stage.read() as tx:
            found = self._file(tx, file)
            corrections = tx.history.about(found.id, [RETURN_ACTION, "accept"] if found.is_returned else [])
        if found.step == "reading" and dry_run:
            return Change(None, 0, {}, {}, notes=["It has not been read, and would be given up."])
        found = self._give_up(found) if found.step == "reading" else found
        if not found.is_staged:
            raise UsageError(f"File {found.id} is still being imported. Pause its feed, and withdraw it afterwards.")
        clearing, notes = self._clearing("withdraw", given(reason), dry_run, versions), []
        if corrections:  # undoing them changes the file's records, so the preview is compared first
            with self._stage.read() as tx:
                clearing.require_as_previewed(tx, found)
            clearing = self._clearing("withdraw", given(reason), dry_run)
        for id in corrections:
            undone = undo(self._clearing("undo", f"Takes back change {id}: {reason}"[:1000], dry_run), id, [found.feed])
            notes.append(
                f"Rows whose edits {'would be' if dry_run else 'were'} taken back for good: {undone.changed:,}."
            )
            notes += [f"{count:,} of the rows that it edited: {why}." for why, count in undone.skipped.items()]
        with self._withdrawing([found]):
            change = withdraw(clearing, found)
        settings = None if dry_run else self.services.catalog.find(found.feed)
        behind = free_those_behind(self._stage, clearing, settings) if settings else []
        return replace(change, notes=change.notes + notes + behind, freed=0 if behind else change.freed)

    def _give_up(self, file: StagedFile) -> StagedFile:
        """Fails a file whose reading has broken off, unless an import is at work on its feed."""
        with (
            self._stage.session() as session,
            session.try_lock(file.feed, "import") as is_idle,
            session.write(file.feed) as tx,
        ):
            if is_idle and tx.files.get(file.id).step == "reading":
                tx.steps.finish_reading(file.id, Failed(import_errors.GIVEN_UP()))
            return tx.files.get(file.id)

    @contextmanager
    def _withdrawing(self, files: list[StagedFile]) -> Iterator[None]:
        """Takes a lock for each file, which tells a running delivery not to finish its withdrawal meanwhile."""
        with self._stage.session() as session, ExitStack() as locks:
            for file in files:
                locks.enter_context(session.try_lock(file.feed, f"withdraw {file.id}"))
            yield

    def _feeds_of(self, change: int) -> tuple[str | None, list[str]]:
        with self._stage.read() as tx:
            action, feeds = tx.history.action_of(change), tx.history.feeds_of(change) if abs(change) < 2**31 else []
        if not feeds or not all(map(self._sees, feeds)):
            raise NotFound(f"There is no change {change}. `loadbay history ROW` lists a row's changes.")
        return action, feeds

    def undo(
        self, change: int, *, reason: str | None = None, dry_run: bool = False, versions: Versions = None
    ) -> Change:
        """Takes back a change, in each row that has not been sent or changed since.

        In the portal, a dry run restarts the time for which delivery leaves these rows.
        """
        action, feeds = self._feeds_of(change)
        if action in FINAL_ACTIONS:
            raise UsageError(f"Change {change} cannot be undone, because it was made by: {action}.")
        with self._stage.read() as tx:
            withdrawn = tx.files.withdrawn_by(change)
        reason = f"Takes back change {change}" + (f": {reason}" if reason else "")
        until = end_of_window(self._undo_window) if dry_run else None
        waits_until = if_coming(until) if until and self._wait_until(change, until) else None
        with self._withdrawing(withdrawn):
            result = undo(self._clearing("undo", reason, dry_run, versions), change, feeds)
        if not (result.rows or result.notes):
            why = "; or ".join(result.skipped) or "it was about a whole file or feed"
            raise UsageError(f"Change {change} cannot be undone for any row: {why}.")
        return replace(result, waits_until=waits_until)

    def _wait_until(self, change: int, until: int | None) -> int:
        count = 0
        for feed in self._feeds_of(change)[1]:
            with self._stage.write(feed) as tx:
                count += tx.history.wait_until(change, until)
        return count

    def send_now(self, change: int) -> None:
        """Lets delivery take a change's rows at once, without waiting for `portal.undo_window` to pass."""
        self._wait_until(change, None)

    def write_sheet(self, out: IO[bytes], format: Literal["csv", "xlsx"], **filters: Unpack[Filters]) -> None:
        """Writes one feed's open rows as a sheet to correct."""
        if not (feed := filters.get("feed")):
            raise UsageError("A sheet holds the rows of one feed. Choose the feed.")
        with self._stage.read() as tx:
            filter = self._filter(tx, filters)
        rows = all_rows(self._stage, replace(filter, statuses=filter.statuses or OPEN), limit=sheets.MOST_ROWS)
        with_cells = (row for row in rows if row.original or not row.deletes)
        sheets.write_sheet(self._rules(feed).feed, with_cells, format, out)

    def fix_from_sheet(self, feed: str, name: str, content: IO[bytes], **options: Unpack[Options]) -> Change:
        """Takes a corrected sheet from `write_sheet`, and applies each changed cell to the row that it shows."""
        settings = self._rules(feed).feed
        sheet = sheet_edits.read_sheet(settings, name, content)
        with self._stage.read() as tx:
            rows = self._rows(tx, sheet)
            files = tx.files.by_id(row.file_id for row in rows)
        if others := {file.feed for file in files.values()} - {feed}:
            raise UsageError(f"{name} holds rows of the feed {min(others)}. Upload it there.")
        sheet_edits.require_own_rows(sheet, rows, files, settings)
        options["reason"] = options.get("reason") or f"From the sheet {name[:200]}"
        return self._clearing("fix", **options).of_rows(rows, actions.fixing(sheet_edits.from_sheet(sheet)))
