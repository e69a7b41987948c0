"""Gives the partner each reply once.

A reply is written under a hidden name, recorded, and then renamed. So after a kill the hidden file tells whether
the partner may have had it, even if they have taken it away since.
"""

import itertools
import posixpath
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta

from loadbay.core.records import now
from loadbay.errors import AwayError
from loadbay.importing.mover import split_name
from loadbay.job import Job, durable
from loadbay.reading.openpgp import encrypted
from loadbay.reports.reply import write_reply
from loadbay.results import RowStatus, count_open
from loadbay.sources import Source, describe
from loadbay.stage import StagedFile, Transaction

REPLY = "_reply_"


def send_replies(job: Job, connect: Callable[[], Source]) -> None:
    if not (folder := job.feed.source.reply):
        return
    with job.session.read() as tx:
        left = tx.replies.unpublished(job.feed.name)
        due = [file.id for file in tx.files.owing_a_reply(job.feed.name) if _is_due(tx, file)]
    try:
        for name, draft in left:
            _publish(job, connect(), name, draft)
        for id in due:
            job.raise_if_stopped()
            _reply(job, connect(), folder, id)
    except OSError as error:
        raise AwayError(
            f"A reply could not be written: {describe(error)}. Check `source.reply`. The next run tries again."
        ) from None


def _is_due(tx: Transaction, file: StagedFile) -> bool:
    if RowStatus.READY in file.rows:
        return False
    return not tx.replies.count(file.id) if count_open(file.rows) else not file.gate


def _reply(job: Job, source: Source, folder: str, id: int) -> None:
    is_encrypted = bool(job.feed.source.pgp_signer)
    with tempfile.TemporaryFile() as content:
        with job.session.read() as tx:
            if not _is_due(tx, file := tx.files.get(id)):
                return
            write_reply(tx, job.feed, file, content)
            number = tx.replies.count(id) + 1
            draft = posixpath.join(folder, f".loadbay{REPLY}{tx.feeds.get(file.feed).stream}_{id}_{number}.part")
        content.seek(0)
        source.delete(draft)
        with encrypted(content, job.feed) if is_encrypted else nullcontext(content) as out:
            source.put(draft, out)
    durable("reply drafted")
    name = _free_name(job, source, folder, file, ".csv.pgp" if is_encrypted else ".csv")
    with job.session.write(file.feed) as tx:
        tx.replies.add(id, number, name, draft)
        tx.steps.owe_reply(id, bool(count_open(file.rows)) or tx.files.get(id).rows != file.rows)
    durable("reply recorded")
    _publish(job, source, name, draft)
    job.log_file(file, f"was answered in {source.show(posixpath.join(folder, name))}")


def _free_name(job: Job, source: Source, folder: str, file: StagedFile, extension: str) -> str:
    times = (now() + timedelta(seconds=seconds) for seconds in itertools.count())
    names = (f"{split_name(file.name)[0].lstrip('.')}{REPLY}{time:%Y%m%d%H%M%S}{extension}" for time in times)

    def is_taken(name: str) -> bool:
        with job.session.read() as tx:
            is_ours = tx.replies.known([name])
        return bool(is_ours or source.stat(posixpath.join(folder, name)))

    return next(itertools.filterfalse(is_taken, (name.replace("/", "_") for name in names)))


def _publish(job: Job, source: Source, name: str, draft: str) -> None:
    path = posixpath.join(posixpath.dirname(draft), name)
    if source.stat(draft):
        source.delete(draft) if source.stat(path) else source.claim(draft, path)  # an object store copies first
        durable("reply renamed")
    with job.session.write(job.feed.name) as tx:
        tx.replies.note_published(draft)
