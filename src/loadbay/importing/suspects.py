"""Tracks which files must be read in a child process first."""

from typing import IO, TYPE_CHECKING

from loadbay.importing.error_file_detection import has_error_file_name
from loadbay.job import Job
from loadbay.messages import import_errors
from loadbay.stage import Session, StagedFile

if TYPE_CHECKING:
    from loadbay.importing.probe import ReadProbe

# A crash in native code or in the feed's own function would end the portal for all users.
_READERS_ISOLATED_FOR_UPLOADS = {"parquet", "call"}
_CRASH_CODES = {
    import_errors.INTERRUPTED.code,
    import_errors.MEMORY_LIMIT_EXCEEDED.code,
    import_errors.OUT_OF_MEMORY.code,
    import_errors.READ_TIMEOUT.code,
    import_errors.READER_CRASHED.code,
}


def may_have_crashed(file: StagedFile) -> bool:
    """Tell whether the reason of a FAILED `file` is that its reader died."""
    return file.reason_message is not None and file.reason_message.code in _CRASH_CODES


class Suspects:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._probe: ReadProbe | None = None
        self.file_ids: set[int] = set()

    def check_file(self, file: StagedFile, stream: IO[bytes], history: Session) -> None:
        """If `file` is a suspect, read it in a child process. Raise FileFailed if that dies.

        `history` is the live stage, also in a dry run.
        """
        is_risky_upload = bool(file.uploaded_by) and self._job.feed.format.reader in _READERS_ISOLATED_FOR_UPLOADS
        if file.id not in self.file_ids and not is_risky_upload:
            return
        from loadbay.importing.probe import ReadProbe  # a usual run does not pay for this import

        self._probe = self._probe or ReadProbe(self._job)
        with history.read() as tx:
            is_returned = has_error_file_name(tx, file)
        self._probe.check_file(file, stream, is_returned=is_returned)
        self.file_ids.discard(file.id)
        if not self.file_ids:
            self.close()

    def close(self) -> None:
        """End the child process, which is kept while further suspects are waiting."""
        if self._probe:
            self._probe.close()
