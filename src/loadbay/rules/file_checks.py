"""`[[gate.checks]]`: expressions that aggregate all rows of a file, or each group of them."""

from collections.abc import Iterator

import polars as pl

from loadbay.core.reasons import Reason
from loadbay.core.records import LINE
from loadbay.rules.expressions import Expression, Lines
from loadbay.rules.judging import Judging
from loadbay.rules.section import Section
from loadbay.settings.gate import FileCheck

_UNREAD, _ZONED = "unread:", "zoned:"


class FileChecks:
    def __init__(self, head: Section) -> None:
        self._checks: list[tuple[FileCheck, Expression]] = []
        fields = {name: head.known[name] for name in head.feed.fields}
        for check in head.feed.gate.checks:
            with head.setting(f"gate.checks.{check.name}.expect: "):
                if varying := Expression.names_in(check.expect) & (fields.keys() - set(check.per)):
                    raise ValueError(
                        f"each row has its own {min(map(str, varying))}. Aggregate it, or add it to `per`."
                    )
                expression = Expression(check.expect, {name: fields[name] for name in check.per}, fields)
                if not (expression.gives_truth and expression.aggregates):
                    raise ValueError("the expression must aggregate the rows, and give true or false.")
            self._checks.append((check, expression))
        self.uses = sorted(
            {name for check, expression in self._checks for name in (*check.per, *expression.aggregated)}
        )

    def inputs_in(self, judging: Judging) -> pl.DataFrame:
        """Gives the values that the checks need from a batch. A readable value counts even if it breaks a rule."""
        columns = [judging.records[LINE]]
        for name in self.uses:
            value, in_error, has_zone = judging.input(name)
            columns += [value.alias(name), (in_error & value.is_null()).alias(_UNREAD + name)]
            columns += [] if has_zone is None else [has_zone.alias(_ZONED + name)]
        return pl.DataFrame(columns)

    def failures(self, rows: pl.DataFrame) -> Iterator[Reason]:
        """Takes `inputs_in` for all of a file's rows, and yields a reason for each check that does not hold."""
        for check, expression in self._checks:
            if (detail := _first_failure(check, expression, rows)) is not None:
                yield Reason("check", {"name": check.name, "message": check.text, "detail": detail})


def _first_failure(check: FileCheck, expression: Expression, rows: pl.DataFrame) -> str | None:
    unread = pl.any_horizontal(pl.lit(False), *(_UNREAD + name for name in (*check.per, *expression.aggregated)))
    if len(lines := rows.filter(unread)[LINE]):
        return f" (it cannot be checked until line {lines.min()!s} has been corrected)"
    if check.per:
        groups = rows.unique(check.per, keep="first", maintain_order=True).with_row_index("owner")
        rows = rows.join(groups.select("owner", *check.per), on=check.per, nulls_equal=True)
    else:
        groups, rows = pl.DataFrame({"owner": [0]}), rows.with_columns(owner=0)
    if not len(groups):
        return None

    def inputs(frame: pl.DataFrame, name: str) -> tuple[pl.Series, pl.Series, pl.Series | None]:
        return frame[name], frame[_UNREAD + name], frame.get_column(_ZONED + name, default=None)

    of_rows = Lines(lambda name: inputs(rows, name), rows["owner"])
    outcome = expression.evaluate(
        lambda name: inputs(groups, name), pl.zeros(len(groups), pl.Boolean, eager=True), of_rows
    )
    results = outcome.as_frame()
    if not len(broken := (~results["result"].fill_null(True) | results["failure"].is_not_null()).arg_true()):
        return None
    group = ", ".join(f"{name} {groups[name][broken[0]]}" for name in check.per)
    more = f"; {len(broken) - 1:,} more groups fail" if len(broken) > 1 else ""
    return f" ({group}{': ' if group else ''}{results['failure'][broken[0]] or outcome.sides(broken[:1])[0]}{more})"
