"""A field's `transform`: an expression that replaces the value that was read, without changing any key."""

from collections.abc import Iterable, Mapping

import polars as pl

from loadbay.rules.expressions import Expression
from loadbay.rules.fields import FieldRules, FieldVerdict
from loadbay.rules.judging import Judging
from loadbay.rules.numbers import without_trailing_zeros
from loadbay.settings import Feed, Field

# These settings validate or translate a value. They apply to the result of a transform, and not to its input.
_RESULT_SETTINGS = {
    "required": False,
    "pattern": None,
    "one_of": None,
    "lookup": None,
    "standard": None,
    "min": None,
    "max": None,
    "min_length": None,
    "max_length": None,
}


def list_transformed_fields(feed: Feed) -> list[str]:
    """Return the fields that have a `transform`, except those in `key`: the target must get a key as it was read."""
    return [name for name, field in feed.fields.items() if field.transform and name not in feed.key]


def get_input_settings(field: Field) -> Field:
    """Return the settings by which the cell of a transformed `field` is read."""
    return field.but(**_RESULT_SETTINGS)


def get_result_settings(field: Field) -> Field:
    """Return the settings by which the result is validated. `map` has been applied to the cell, and may not repeat."""
    return field.but(map={})


def add_transform_inputs(feed: Feed, transforms: Mapping[str, Expression], names: Iterable[str]) -> list[str]:
    """Return `names` and all fields that their transforms use, in the order of the feed's fields."""
    required_names = set(names)
    for name in reversed(feed.fields):
        if name in required_names and name in transforms:
            for used_name in feed.fields.keys() & transforms[name].uses:
                required_names |= feed.inputs_of(used_name)
    return [name for name in feed.fields if name in required_names]


def apply_transform(
    judging: Judging, rules: FieldRules, expression: Expression
) -> tuple[pl.Series, FieldVerdict, pl.Series]:
    """Return the transformed values of a field that `judging` has read, their verdict, and the skipped rows."""
    outcome = judging.evaluate(expression)
    source = outcome.as_frame(rules.field.scale).with_columns(
        unsure=False, field=pl.lit(rules.name), label=pl.lit(rules.label)
    )
    if rules.field.type == "decimal" and not outcome.is_text:
        # An unchanged number keeps its digits: 5.00 / 1 stays 5.00.
        original = pl.lit(judging.values[rules.name])
        result = pl.col("result").cast(pl.String)
        is_unchanged = without_trailing_zeros(original) == without_trailing_zeros(result)
        source = source.with_columns(result=pl.when(is_unchanged).then(original).otherwise(result))
    values, verdict = rules.apply(source, judging.tables, is_text=outcome.is_text)
    return values, verdict, source["skipped"]
