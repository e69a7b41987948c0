"""Reads one file into the stage. Its rows stay IMPORTED until all of it is read."""

import io
import json
import re
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import IO, Any

import polars as pl

from loadbay import duplicates
from loadbay.clearing import gate
from loadbay.clearing.remembering import Mending
from loadbay.core.documents import LINES_FIELD
from loadbay.core.prefetch import prefetched
from loadbay.core.problems import load_messages
from loadbay.core.reasons import Reason
from loadbay.core.records import DELETES, KEY, LINE, ORIGINAL, PROBLEMS, VALID, VALUE, VALUES_HASH, now, sha256_of
from loadbay.errors import FileFailed, LoadbayError, SetupError, Stopped
from loadbay.importing import signs
from loadbay.importing.assembler import Assembler, Scattered
from loadbay.importing.bundle import Judged, judge_together
from loadbay.importing.decryption import open_clear_text
from loadbay.importing.error_file_detection import detect_renamed_error_file, has_error_file_name
from loadbay.importing.file_order import FileOrderCheck
from loadbay.importing.float_keys import get_earlier_spellings
from loadbay.importing.optional_columns import OptionalColumns
from loadbay.importing.resolver import resolve
from loadbay.importing.sequence import Series, number_in
from loadbay.importing.similar_rows import SimilarRowDetector
from loadbay.importing.snapshot import with_deletes
from loadbay.importing.suspects import Suspects
from loadbay.importing.total_row import detect_total_row
from loadbay.job import Job, durable, keep_lookups, origin_of
from loadbay.messages import Message, import_errors
from loadbay.reading import Reader, check_size, open_reader
from loadbay.reading.record_counts import require_all_staged
from loadbay.rules import Origin, Totals
from loadbay.rules.occurrences import Counting
from loadbay.settings import Feed
from loadbay.stage import Failed, Packed, Read, Session, StagedFile


def _uses_its_name(feed: Feed) -> bool:
    return any(re.search(r"(?i)\b_feed\b", field.value or "") for field in feed.flat.fields.values())


class Loader:
    """Reads files into the job's stage. A dry run works on a scratch stage, and also looks into the `real` one."""

    def __init__(self, job: Job, real: Session | None = None) -> None:
        self._job, self._feed, self._session, self._real = job, job.feed, job.session, real
        self._judged_ahead: dict[int, Judged] = {}
        self.suspects = Suspects(job)
        self._order_check = FileOrderCheck(job.feed)

    def judge_ahead(self, contents: dict[int, tuple[str, bytes]]) -> set[int]:
        """Judges small files at once, given their names and bytes. Returns the ids of those that it has judged."""
        origin = Origin("", 0, now(), feed=self._first_name or self._feed.name)
        self._judged_ahead = judge_together(self._job.rules, contents, origin)
        return set(self._judged_ahead)

    def stage(self, file: StagedFile, stream: IO[bytes]) -> StagedFile:
        """Reads and resolves a file that was handed to us, and so cannot change meanwhile."""
        return self.finish(file, self.read(file, stream))

    def read(self, file: StagedFile, stream: IO[bytes]) -> Read | Failed:
        """Reads a file into batches. It writes nothing else, so that an interrupted reading can start over."""
        sha256 = same_as = None
        try:
            check_size(stream.seek(0, io.SEEK_END), self._feed.limits)
            self.suspects.check_file(file, stream, self._real or self._session)
            stream.seek(0)
            with open_clear_text(stream, self._feed, is_adopted=file.adopted) as clear:
                sha256 = sha256_of(clear)  # the same content has other bytes each time it is encrypted
                size = clear.tell()
                clear.seek(0)
                with (self._real or self._session).read() as tx:
                    same = tx.files.with_bytes(self._feed.name, sha256, file.id)
                same_as = same[0].id if same else None
                self._refuse_repeat(same)
                read = Read(sha256, same_as)
                try:
                    return self._read_clear(file, clear, size, read, is_scattered=False)
                except Scattered:
                    return self._read_clear(file, clear, size, read, is_scattered=True)
        except FileFailed as failure:
            return Failed(failure.get_message(), sha256, same_as)
        except MemoryError:
            return Failed(import_errors.OUT_OF_MEMORY(), sha256, same_as)
        except (LoadbayError, Stopped, OSError):
            raise
        except (Exception, pl.exceptions.PanicException):  # a bug, which must not block the files after this one
            self._job.tally.add_bug(file.feed)
            return Failed(import_errors.UNEXPECTED_ERROR(), sha256, same_as)

    @cached_property
    def _first_name(self) -> str | None:
        """The feed's name before a rename. Two feeds must not share a `_feed`, or their rows would be one partner's."""
        with (self._real or self._session).read() as tx:
            feed, first_name = self._feed, tx.files.first_name(self._feed.name)
            others = tx.files.renamed_from(first_name or feed.name, feed.name) if _uses_its_name(feed) else []
        if others:
            raise SetupError(
                f'`_feed` is "{first_name or feed.name}" in the feed {others[0]} too, which once had that name. '
                "Give this feed another name, or a constant in the place of `_feed`."
            )
        return first_name

    def _read_clear(
        self,
        file: StagedFile,
        stream: IO[bytes],
        size: int,
        read: Read,
        *,
        is_scattered: bool,
        present_columns: Iterable[str] = (),
    ) -> Read:
        stream.seek(0)
        ahead = self._judged_ahead.pop(file.id, None)
        shape = self._feed.for_keys_alone() if file.adopted else self._feed
        first_name = self._first_name
        with (self._real or self._session).read() as tx:
            self._mending = Mending(self._feed, tx.remembered.of_feed(self._feed.name))
            is_returned = has_error_file_name(tx, file)
        if is_returned:
            ahead = None
        reader = ahead.reader if ahead else open_reader(stream, shape, name=file.name, is_returned=is_returned)
        with self._session.write(self._feed.name) as tx:
            file = tx.steps.start_reading(file.id, reader.layout, tx.feeds.keep_rules(self._feed), first_name)
        is_usual = not (file.adopted or file.is_returned)  # only a partner's usual files are compared and numbered
        if is_usual and self._feed.source.sequence:
            with (self._real or self._session).read() as tx:
                doubts = Series(tx, self._feed, file.id).doubts(file)
            read = replace(read, doubts=doubts, number=number_in(self._feed, file.name))
        origin, misreading = origin_of(file, Counting()), signs.Misreading(self._feed, file)
        assembler = Assembler(self._job.rules, origin, is_scattered=is_scattered) if self._feed.lines else None
        totals, cells = Totals(self._feed), signs.CellsHash(self._feed)
        similar_rows = SimilarRowDetector(self._job, file)
        optional_columns = OptionalColumns(self._feed, file, present_columns)
        if ahead:
            batches = ((batch, self._packed(batch)) for batch in ahead.batches)
        else:
            frames = optional_columns.fill_omitted_cells(assembler.documents(reader) if assembler else reader)
            batches = self._prepared(file, frames, origin)
        with closing(batches):
            observers = [totals.add, misreading.add, cells.add, similar_rows.add_batch] if is_usual else [totals.add]
            row_count, warnings, lines = self._stage_batches(
                file, reader, batches, observers, lambda: (min(stream.tell(), size), size)
            )
        if assembler:
            require_all_staged(reader.record_count, assembler.nested_record_count)
            require_all_staged(assembler.document_count, row_count)
        else:
            require_all_staged(reader.record_count, row_count)
        if optional_columns.needs_second_pass:
            present_columns = optional_columns.present_columns
            return self._read_clear(
                file, stream, size, read, is_scattered=is_scattered, present_columns=present_columns
            )
        if reader.trailer:
            totals.compare(reader.trailer, [lines, assembler.records] if assembler else [])
        skipped: dict[str, Any] = {"skipped_lines": reader.skipped_lines, "skipped": reader.skipped}
        read = replace(read, warnings=warnings, lines=lines if assembler else None, **skipped)
        if not is_usual:
            return read
        file = signs.record_structure(self._session, self._feed, file, reader)
        hold_reasons = [*read.doubts, *similar_rows.detect_hold_reasons(self._real)]
        with self._session.read() as tx:
            hold_reasons += misreading.doubts(tx)
        read = replace(read, doubts=hold_reasons, ends_open=reader.ends_open, cells_hash=cells.value)
        if self._feed.snapshot:
            read = with_deletes(self._job, self._real, file, read, reader.last_line)
        return replace(read, doubts=[*read.doubts, *self._detect_anomalies(file, read, reader)])

    def _detect_anomalies(self, file: StagedFile, read: Read, reader: Reader) -> list[Reason]:
        """Return the hold reasons that follow from the whole of `file`, and from the feed's earlier files."""
        feed = self._feed
        may_be_renamed = feed.gate.same_columns or any(field.optional_column for field in feed.flat.fields.values())
        with self._session.read() as tx, self._real.read() if self._real else nullcontext(tx) as history:
            last_file = history.files.last_passed(feed.name, file.id) if may_be_renamed else None
            return [
                *detect_renamed_error_file(tx, history, file, read),
                *self._order_check.detect_overwrite(tx, file),
                *signs.detect_truncation(history, feed, file, reader),
                *signs.detect_embedded_records(reader),
                *detect_total_row(tx, feed, file, reader),
                *signs.of_columns(feed, file, last_file),
                *signs.detect_renamed_members(history, feed, file, last_file),
                *signs.of_repeat(tx, history, feed, file, read),
            ]

    def _refuse_repeat(self, same: list[StagedFile]) -> None:
        if self._feed.key or self._feed.on_same_file == "import":
            return
        for other in same:
            if other.records:
                raise FileFailed(import_errors.SAME_FILE(file_id=other.id, file_name=other.name))

    def _stage_batches(
        self,
        file: StagedFile,
        reader: Reader,
        batches: Iterable[tuple[pl.DataFrame, Packed]],
        observers: Sequence[Callable[[pl.DataFrame], None]],
        progress: Callable[[], tuple[int, int]],
    ) -> tuple[int, int, int]:
        """Stage `batches`. Return the counts of rows, of valid rows with a warning, and of the documents' lines."""
        limits = self._feed.limits
        first_error: Message | None = None
        records = invalid = warnings = lines = 0
        for batch, packed in batches:
            lines += int(batch[VALUE + LINES_FIELD].list.len().sum()) if self._feed.lines else 0
            self._job.raise_if_stopped()
            for observe in observers:
                observe(batch)
            records += len(batch)
            if not file.is_returned:
                invalid += self._mending.count_invalid(self._job.rules, batch, origin_of(file, Counting()))
            warnings += batch[PROBLEMS].filter(batch[VALID]).count()
            if invalid and not first_error:
                line, problems = batch.select(LINE, PROBLEMS).filter(~batch[VALID]).row(0)
                first_error = import_errors.FIRST_INVALID_ROW(
                    line=line, location=file.layout.place_of(line), problems=load_messages(problems)
                )
            if invalid and file.adopted:
                raise FileFailed(import_errors.ADOPTED_ROW_WITHOUT_KEY(first=first_error))
            if invalid > limits.max_errors:
                raise FileFailed(import_errors.TOO_MANY_ERRORS(limit=limits.max_errors, first=first_error))
            respelled = reader.respelled or get_earlier_spellings(self._feed, reader, batch)
            with self._session.write(self._feed.name) as tx:
                tx.batches.add(file.id, batch, packed)
                if respelled:
                    duplicates.convert_first_read_keys(tx, self._job.rules, file, batch, respelled)
            durable("batch staged")
            self._job.progress(file, "reading", *progress())
        if limits.max_error_percent is not None and 100 * invalid > limits.max_error_percent * records:
            raise FileFailed(
                import_errors.ERROR_RATE_TOO_HIGH(
                    invalid_count=invalid, row_count=records, percent=limits.max_error_percent, first=first_error
                )
            )
        return records, warnings, lines

    def _prepared(
        self, file: StagedFile, frames: Iterable[pl.DataFrame], origin: Origin
    ) -> Generator[tuple[pl.DataFrame, Packed], None, None]:
        """Yields each batch judged and packed. Reading, judging and packing each run on a thread of their own."""
        judged = prefetched(self._judged(file, records, origin) for records in prefetched(frames))
        return prefetched((batch, self._packed(batch)) for batch in judged)

    def _judged(self, file: StagedFile, records: pl.DataFrame, origin: Origin) -> pl.DataFrame:
        batch = self._job.rules.apply(records, origin)
        if file.adopted:  # the target holds these rows, whatever today's rules say
            batch = batch.drop(DELETES, VALUES_HASH, strict=False).with_columns(
                pl.col(KEY).is_not_null().alias(VALID), pl.when(pl.col(KEY).is_null()).then(PROBLEMS)
            )
        elif file.is_returned:  # its records only correct other rows
            batch = batch.with_columns(pl.lit(False).alias(VALID), corrects=pl.lit(""))
        return batch

    def _packed(self, batch: pl.DataFrame) -> Packed:
        fields = self._feed.fields
        read = self._feed.columns_of([n.removeprefix(ORIGINAL) for n in batch.columns if n.startswith(ORIGINAL)])
        texts = [name for name in read if fields[name].deliver and batch[VALUE + name].dtype == pl.String]
        cells = {VALUE + name: ORIGINAL + read[name] for name in texts}
        helpers = {VALUE + name for name, field in fields.items() if not field.deliver}
        return Packed.of_arrival(batch[[name for name in batch.columns if name not in helpers]], cells)

    def finish(self, file: StagedFile, result: Read | Failed) -> StagedFile:
        with self._session.write(self._feed.name) as tx:
            if isinstance(result, Read):
                duplicates.keep_key_form(tx, self._feed)
                keep_lookups(tx, self._job.rules)
                if tx.feeds.get(file.feed).key_reading != duplicates.key_reading(json.loads(self._feed.rules_json())):
                    tx.feeds.note(file.feed, key_reading=None)
            elif not file.adopted:
                result = replace(result, number=number_in(self._feed, file.name))
            file = tx.steps.finish_reading(file.id, result)
            if isinstance(result, Read):
                with self._real.read() if self._real else nullcontext() as real:
                    file = gate.admit(tx, self._feed, file, real)
                if self._feed.source.reply and not file.adopted:
                    file = tx.steps.owe_reply(file.id, True)
        durable("file read")
        return resolve(self._job, file, self._real)
