"""Moves each mail out of the inbox once all of its files are staged."""

from loadbay.importing.arrivals import matches
from loadbay.job import Job, durable
from loadbay.messages import to_message
from loadbay.results import FileStatus
from loadbay.sources import Envelope, Source
from loadbay.stage import Failed, StagedFile

REFUSED = "(a refused mail)"


def _refusal(job: Job, mail: Envelope) -> StagedFile:
    """Records a mail that brings no file as a FAILED file, so that it is listed and alerted like one."""
    reason = (
        mail.refusal or f"The mail from {mail.sender} has no attachment with a name that is taken (`source.pattern`)."
    )
    with job.session.write(job.feed.name) as tx:
        for known in (file for file in tx.files.in_place(job.feed.name, [REFUSED]) if file.path == mail.id):
            return known
        file = tx.steps.arrive(job.feed.name, REFUSED, 0, mail.id, path=mail.id, stays=True)
        file = tx.steps.finish_reading(file.id, Failed(to_message(reason)))
    durable("mail refused")
    job.tally.touched.add(file.id)
    job.tally.opened.add(file.id)
    job.log_file(file, "FAILED")
    return file


def put_mails_away(job: Job, source: Source) -> None:
    settings = source.settings
    for mail in source.envelopes():
        job.raise_if_stopped()
        wanted = {file.path: file.name for file in mail.files if matches(settings.pattern, file.name)}
        refused = [] if wanted else [_refusal(job, mail)]
        if settings.after == "keep":
            continue
        with job.session.read() as tx:
            known = tx.files.in_place(job.feed.name, list(wanted.values()))
            files = refused or [file for file in known if file.path in wanted and file.is_staged]
            is_clean = not any(file.status == FileStatus.FAILED or tx.rows.had_errors(file.id) for file in files)
        if len(files) >= len(wanted):
            folder = settings.success if is_clean else settings.error
            with job.session.write(job.feed.name) as tx:
                for file in files:
                    tx.steps.note_mail_folder(file.id, source.show(folder))
            source.move_envelope(mail.id, folder)
            durable("mail moved")
