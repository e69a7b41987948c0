"""The rows that delete: those that `delete_when` marks, and those that stand for a key which a snapshot lacks."""

import polars as pl

from loadbay.core.message_columns import encode_messages
from loadbay.core.problems import SNAPSHOT, problem_json
from loadbay.core.records import ASKED, DELETES, KEY, LINE, MISSING, PROBLEMS, VALID, VALUE, RowId
from loadbay.core.schema import Schema
from loadbay.messages import row_problems
from loadbay.rules.expressions import Expression
from loadbay.rules.fields import first_problem, make_finding
from loadbay.rules.judging import Judging
from loadbay.rules.keys import HASHED, LONGEST, values_of_keys
from loadbay.rules.section import Section, verdict_of
from loadbay.settings import Check, Feed

_WHEN = Check.model_construct(name="delete_when", expect="")


class DeleteRules:
    def __init__(self, head: Section) -> None:
        self._feed, self.expression = head.feed, None
        if sql := head.feed.delete_when:
            with head.setting("delete_when: "):
                self.expression = Expression(sql, head.known)
                if not self.expression.gives_truth:
                    raise ValueError("the expression must give true or false.")

    def apply(self, judging: Judging, keys: pl.Series) -> list[pl.Series]:
        """Gives DELETES, if a row can delete. Only the key of such a row must be valid, and what marks it."""
        found = []
        if self.expression:
            outcome = judging.evaluate(self.expression).as_frame()
            judging.excuse(asks := outcome["result"].fill_null(False), self._feed.deciding_fields)
            judging.verdicts.append(verdict_of(_WHEN, outcome.with_columns(result=True)))
            found.append(pl.select(pl.when(pl.lit(asks)).then(pl.lit(ASKED)).alias(DELETES)).to_series())
        if self._feed.snapshot:
            is_hashed = pl.col(KEY).str.contains(HASHED)
            too_long = make_finding("max_length", "error", is_hashed, row_problems.KEY_TOO_LONG, limit=LONGEST)
            judging.verdicts.append(first_problem(keys.to_frame(KEY), [too_long], self._feed.key[0]))
        return found


def missing_rows(feed: Feed, schema: Schema, keys: pl.DataFrame, blocker: RowId | None = None) -> pl.DataFrame:
    """Takes LINE and KEY, and gives the records that delete these keys. With a `blocker`, they wait for that row."""
    values = schema.blank(len(keys)).with_columns(values_of_keys(keys[KEY], feed)).rename(lambda name: VALUE + name)
    problems = pl.lit(None, pl.String)
    if blocker:
        message = encode_messages(row_problems.DELETE_WAITS, row=str(blocker))
        cause = pl.lit(row_problems.DELETE_WAITS.summary)
        problems = "[" + problem_json(None, SNAPSHOT, "error", message, cause) + "]"
    verdict = pl.lit(not blocker).alias(VALID), problems.alias(PROBLEMS), pl.lit(MISSING).alias(DELETES)
    return keys.select(LINE, KEY).with_columns(*verdict).hstack(values)
