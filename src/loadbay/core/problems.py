"""A row's problems as the stage keeps them: a JSON list of objects.

Each has `field`, `rule`, `severity` and `cause`, and the `code` and `params` of its message. The `cause` is the team's
text without the row's values, by which open rows are grouped. A problem of a document's line also has `line`, `record`
and `location`. One that an earlier release has stored has a finished `message` in the place of a code.
"""

from collections.abc import Iterable
from typing import Any, Final, NamedTuple

import polars as pl

from loadbay.core.message_columns import ColumnRenderer, encode_messages
from loadbay.core.records import FAULT, RAW, from_json, to_json
from loadbay.messages import LOCATED, TEMPLATES, Audience, Message, record_errors, to_message
from loadbay.results import Problem

MALFORMED, DUPLICATE, TARGET, PURGED = "malformed", "duplicate", "target", "purged"  # rules that no feed declares

LOOKUP: Final = "lookup"
APPROVAL = "approval"
RETURNED = "returned"  # a record of a returned error file that waits for a person
SNAPSHOT = "snapshot"  # a delete that waits, because a record of its file could have any key
UNPLACED = "unplaced"  # a record that belongs to no document, or a document beside one

# The FAULT of a staged record, whose batch keeps only the text of a malformed one.
FAULT_OF_STAGED = pl.when(pl.col(RAW).is_not_null()).then(encode_messages(record_errors.WAS_MALFORMED)).alias(FAULT)


class RowError(NamedTuple):
    """An error that is added to one row, outside the rules."""

    rule: str
    message: Message
    cause: str
    field: str | None = None


def problem_json(field: str | pl.Expr | None, rule: str, severity: str, message: pl.Expr, cause: pl.Expr) -> pl.Expr:
    """Makes one problem for each row of a frame. `message` is encoded as `core.message_columns` describes."""
    name = field if isinstance(field, pl.Expr) else pl.lit(field, pl.String)
    members = pl.struct(field=name, rule=pl.lit(rule), severity=pl.lit(severity), cause=cause).struct.json_encode()
    return pl.concat_str(members.str.strip_suffix("}"), pl.lit(","), message.str.strip_prefix("{"))


def with_members(problems: pl.Series, members: pl.DataFrame) -> pl.Series:
    """Adds the columns of `members` to the JSON object of each row's problem."""
    return problems.str.head(-1) + "," + members.to_struct().struct.json_encode().str.slice(1)


def _from_each(problems: pl.Series, fields: dict[str, Any], **wanted: pl.Expr) -> pl.DataFrame:
    """Evaluates expressions over each row's decoded `problems`. Rows mostly share theirs, so each is decoded once."""
    texts = problems.to_frame("text")
    decoded = texts.unique().with_columns(problems=pl.col("text").str.json_decode(pl.List(pl.Struct(fields))))
    return texts.join(decoded.select("text", **wanted), on="text", how="left", maintain_order="left").drop("text")


def first_causes(problems: pl.Series) -> pl.DataFrame:
    """Gives the `cause` and the `cause_field` of each row's first error."""
    fields = dict.fromkeys(["field", "severity", "message", "cause"], pl.String)
    first = pl.col("problems").list.filter(pl.element().struct["severity"] == "error").list.first().struct
    cause = pl.coalesce(first["cause"], first["message"])
    return _from_each(problems, fields, cause=cause.str.head(200), cause_field=first["field"].str.head(200))


def render_problems(problems: pl.Series, audience: Audience) -> pl.Series:
    """Render each row's problems for `audience`, and join them."""
    renderer = ColumnRenderer(problems)
    fields = renderer.fields | dict.fromkeys(["message", "cause", "location"], pl.String())
    problem = pl.element()
    team_text = pl.coalesce(problem.struct["message"], problem.struct["cause"])
    text = problem.struct["location"].fill_null("") + renderer.render(problem, audience, team_text)
    texts = pl.col("problems").list.eval(text).list.unique(maintain_order=True)
    return _from_each(problems, fields, messages=texts.list.join("; ")).to_series()


def _get_message(problem: dict[str, Any]) -> Message:
    if problem.get("code") in TEMPLATES:
        message = Message(problem["code"], problem.get("params", {}))
    else:
        message = to_message(problem.get("message") or problem["cause"])
    if "location" in problem:
        return LOCATED(location=problem["location"], message=message)
    return message


def load_messages(problems: str) -> list[Message]:
    return [_get_message(problem) for problem in from_json(problems)]


def load_problems(problems: str | None, audience: Audience = Audience.TEAM) -> list[Problem]:
    loaded = []
    for problem in from_json(problems or "[]"):
        message = _get_message(problem).render(audience)
        detail = problem.get("detail") if audience is Audience.TEAM else None
        names = problem["field"], problem["rule"], problem["severity"]
        loaded.append(Problem(*names, message, problem.get("line"), problem.get("record"), detail))
    return loaded


def with_first(error: RowError, problems: str | None) -> str:
    """Puts one more problem in front of a row's others."""
    members = {"field": error.field, "rule": error.rule, "severity": "error", "cause": error.cause}
    return to_json([members | vars(error.message), *from_json(problems or "[]")])


def without_rule(rule: str, problems: str | None) -> str | None:
    others = [problem for problem in from_json(problems or "[]") if problem["rule"] != rule]
    return to_json(others) if others else None


def has_rule(rule: str, problems: str | None) -> bool:
    return any(problem["rule"] == rule for problem in from_json(problems or "[]"))


def is_malformed(problems: Iterable[Problem]) -> bool:
    return any(problem.rule == MALFORMED for problem in problems)


def error_detail(problems: Iterable[Problem]) -> str:
    """Joins all messages of a row that has an error. Warnings alone give an empty text."""
    problems = list(problems)
    if any(problem.severity == "error" for problem in problems):
        return "; ".join(dict.fromkeys(problem.message for problem in problems))
    return ""
