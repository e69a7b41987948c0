"""What a partner is told of each row. It names nothing of our own systems."""

from collections.abc import Iterator
from typing import IO

import polars as pl

from loadbay.core.problems import error_detail, load_problems
from loadbay.core.records import DELETES, ERASED, ERROR_DETAIL, KEY, LINE, MISSING, PROBLEMS, to_json
from loadbay.messages import Audience
from loadbay.reports.error_file import write_for_partner
from loadbay.results import OPEN, RowStatus
from loadbay.settings import Feed
from loadbay.stage import StagedFile, Transaction


def _find_adopted_keys(tx: Transaction, feed: Feed, keys: pl.Series) -> pl.Series:
    """Return those of `keys` that an adopted file has. The partner may never have sent them."""
    adopted_keys = [keys.clear()]
    for file in tx.files.list_adopted(feed.name):
        for rows in tx.view.of_file(file.id):
            adopted_keys.append(rows[KEY].filter(rows[KEY].is_in(keys.implode())))
    return pl.concat(adopted_keys)


def _pages(tx: Transaction, feed: Feed, file: StagedFile) -> Iterator[pl.DataFrame]:
    has_detail = pl.col("status").is_in([*OPEN, RowStatus.DISMISSED])
    is_missing = pl.col(DELETES).eq_missing(MISSING)
    for batch in tx.batches.of_file(file.id):
        rows = tx.view.of_batch(batch, with_problems=True)
        missing_keys = rows.filter(is_missing)[KEY]
        if len(missing_keys):
            adopted_keys = _find_adopted_keys(tx, feed, missing_keys)
            rows = rows.filter(~(is_missing & pl.col(KEY).is_in(adopted_keys.implode(), nulls_equal=True)))
        details = {
            problems: error_detail(load_problems(problems, Audience.PARTNER))
            for problems in rows.filter(has_detail)[PROBLEMS].drop_nulls().unique()
        }
        answers = {
            line: value if isinstance(value, str) else to_json(value)
            for line, value in tx.sends.answers_by_line(file.id, batch.first_line, batch.last_line).items()
        }
        key = pl.when(~pl.col(KEY).str.starts_with(ERASED)).then(KEY)
        detail = pl.col(PROBLEMS).replace_strict(details, default=None, return_dtype=pl.String)
        answer = pl.col(LINE).replace_strict(answers, default=None, return_dtype=pl.String)
        action = pl.when(pl.col(DELETES).is_null()).then(pl.lit("write")).otherwise(pl.lit("delete"))
        page = rows.select(LINE, key, "status", pl.when(has_detail).then(detail), answer=answer, action=action)
        yield page if feed.deletes else page.drop("action")


def write_reply(tx: Transaction, feed: Feed, file: StagedFile, out: IO[bytes]) -> None:
    """Writes a file's reply, with the encoding and the separator of an error file."""
    names = ["Line", "Key", "Status", ERROR_DETAIL, "Answer", *(["Action"] if feed.deletes else [])]
    write_for_partner(feed, file, names, _pages(tx, feed, file), out)
