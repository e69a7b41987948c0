"""The gate: why a file waits there, and the one review of those reasons, with which every change ends."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from decimal import Decimal

import polars as pl

from loadbay.clearing.approvals import is_same_person
from loadbay.core.reasons import CHECKING, Reason, in_words
from loadbay.core.records import KEY
from loadbay.core.transitions import UNSENT
from loadbay.duplicates import policy_of
from loadbay.results import count_open
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction


def admit(tx: Transaction, feed: Feed, file: StagedFile, real: Transaction | None = None) -> StagedFile:
    """Puts a file that has just been read at the gate, if it may have to wait. `review` decides once it is resolved.

    A returned error file never waits. The rows that it corrects do, with their own file.
    """
    if file.adopted or file.layout.is_error_file:
        return file
    doubts, behind = [*file.doubts, *_doubts(real or tx, feed, file)], _ahead_of(tx, tx, file)
    may_wait = doubts or behind or feed.waits_until_complete or feed.gate.checks
    return tx.steps.admit(file.id, doubts, behind) if may_wait else file


def previewed(tx: Transaction, real: Transaction, file: StagedFile) -> StagedFile:
    """Adds to a file of a scratch stage the files of the `real` one behind which it would wait."""
    ahead = real.files.by_id([] if file.layout.is_error_file else _ahead_of(tx, real, file))
    reasons = [*file.waits_for, *map(_behind, ahead.values())]
    return replace(file, gate=in_words(reasons), reasons=[reason.kind for reason in reasons])


def _doubts(tx: Transaction, feed: Feed, file: StagedFile) -> Iterator[Reason]:
    """Yields the reasons for which a person must look at a new file."""
    gate = feed.gate
    if gate.approve:
        yield Reason("every_file", {})
    if file.unproven:
        yield Reason("unproven", {"sender": file.unproven})
    if file.uploaded_by and feed.needs_four_eyes:
        yield Reason("uploaded", {"by": file.uploaded_by})
    if file.came < gate.min_rows:
        yield Reason("few_rows", {"rows": file.came, "least": gate.min_rows})
    percent = gate.max_shrink_percent
    last = None if percent is None else tx.files.last_passed(feed.name, file.id)
    if last and 100 * (last.came - file.came) > Decimal(str(percent)) * last.came:
        yield Reason("shrunk", {"rows": file.came, "id": last.id, "had": last.came, "percent": float(percent or 0)})


def _behind(other: StagedFile) -> Reason:
    return Reason("behind", {"id": other.id, "name": other.name})


def _ahead_of(tx: Transaction, real: Transaction, file: StagedFile) -> list[int]:
    waiting = [other for other in real.files.at_gate(file.feed) if other.id < file.id and not other.withdrawn]
    return _sharing_keys(tx, real, file, waiting)


def _keys_of(tx: Transaction, file: StagedFile) -> Iterator[pl.Series]:
    """Yields the keys of a file's rows as hashes, so that those of a large file fit into memory."""
    for rows in tx.view.of_file(file.id):
        yield rows.filter(released=False)[KEY].drop_nulls().hash()


def _sharing_keys(tx: Transaction, real: Transaction, file: StagedFile, others: list[StagedFile]) -> list[int]:
    if not (others and file.records):
        return []
    own = pl.concat(_keys_of(tx, file)).sort()

    def has_any(keys: pl.Series) -> bool:
        return bool((own.gather(own.search_sorted(keys).clip(upper_bound=len(own) - 1)) == keys).any())

    return [other.id for other in others if len(own) and any(map(has_any, _keys_of(real, other)))]


def to_review(tx: Transaction, feed: Feed) -> list[int]:
    """Gives the files at the gate, and those that must return there.

    A file returns if it goes whole, nothing of it has been sent, and it has an open row or an unfinished change.
    """
    unsent = tx.files.not_begun(feed.name) if feed.waits_until_complete else []
    returning = [file for file in unsent if count_open(file.rows) or file.changing]
    return sorted({file.id for file in tx.files.at_gate(feed.name) + returning})


def revoke_approvals(tx: Transaction, file_ids: Collection[int]) -> list[StagedFile]:
    """Revoke the approval of each of these changed files that still waits at the gate, and return those files.

    This is for feeds without `gate.approve`, whose rows never wait individually for the approval of their file.
    """
    if not file_ids:
        return []
    approved_files = [file for file in tx.files.by_id(file_ids).values() if file.gate and file.approved_by]
    for file in approved_files:
        tx.steps.note_approval(file.id, None)
    return approved_files


def review(tx: Transaction, feed: Feed, also: Collection[int] = ()) -> list[StagedFile]:
    """Works out anew why each file waits, and returns the files that have passed.

    `also` names further files to review. One file's passing or return can change another's reasons, so it repeats until
    no file passes or returns.
    """
    passed, is_settled = dict[int, StagedFile](), False
    while not is_settled:
        is_settled = True
        for file in map(tx.files.get, sorted({*to_review(tx, feed), *also})):
            if (reasons := list(_reasons(tx, feed, file))) == file.waits_for:
                continue
            tx.steps.note_reasons(file.id, reasons)
            if not reasons and not file.withdrawn:
                tx.steps.note_behind(file.id, [])
                policy_of(feed).take_effect(tx, passed.setdefault(file.id, file))
            elif reasons and not file.gate:
                _put_others_behind(tx, file)
            is_settled &= bool(reasons) == bool(file.gate)
    return [file for file in map(tx.files.get, passed) if not file.gate]


def _put_others_behind(tx: Transaction, file: StagedFile) -> None:
    """When a file returns to the gate, makes the later ones wait too that share a key with it and are not yet sent."""
    for other in tx.files.by_id(_sharing_keys(tx, tx, file, tx.files.not_begun(file.feed, file.id))).values():
        tx.steps.note_behind(other.id, sorted({*other.behind, file.id}))
        if not other.gate:
            _put_others_behind(tx, tx.steps.note_reasons(other.id, [CHECKING]))


def _reasons(tx: Transaction, feed: Feed, file: StagedFile) -> Iterator[Reason]:
    if file.withdrawn:
        yield from [CHECKING] if file.gate and set(file.rows) & set(UNSENT) else []
        return
    ahead = tx.files.by_id(file.behind).values() if file.behind else []
    if not file.is_staged or any(other.withdrawn for other in ahead):  # until `free_those_behind` has run
        yield CHECKING
    if file.changing:
        yield Reason("changing", {"change": file.changing})
    if feed.waits_until_complete and not file.is_returned and (count := count_open(file.rows)):
        yield Reason("incomplete", {"rows": count})
    if not file.approved_by:
        yield from file.doubts
    yield from (_behind(other) for other in ahead if other.gate and not other.withdrawn)


def is_uploader(file: StagedFile, person: str) -> bool:
    """Tells whether the file waits because this person has uploaded it."""
    return any(is_same_person(reason.facts["by"], person) for reason in file.doubts if reason.kind == "uploaded")
