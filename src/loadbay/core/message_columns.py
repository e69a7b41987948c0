"""Messages for whole columns. Each is the JSON of a `Message` whose parameters are texts."""

from collections.abc import Sequence
from string import Formatter

import polars as pl

from loadbay.messages import TEAM_TEXT, TEMPLATES, Audience, Template

_CODE_MEMBER = r'"code":"([\w.]+)"'  # inside a JSON string the quotes would be escaped, so no value can match


def encode_messages(template: Template, /, **params: pl.Expr | str | int) -> pl.Expr:
    """Return an expression for one message in each row. A parameter that is no expression is a constant."""
    template.check_params(params)
    members = [pl.lit(template.code).alias("code")]
    if params:
        texts = [_to_text(value).alias(name) for name, value in params.items()]
        members.append(pl.struct(texts).alias("params"))
    return pl.struct(members).struct.json_encode()


def _to_text(value: pl.Expr | str | int) -> pl.Expr:
    if isinstance(value, pl.Expr):
        return value.cast(pl.String)
    return pl.lit(str(value))


def get_param(messages: pl.Expr, name: str) -> pl.Expr:
    """Return the parameter `name` of each encoded message, or null."""
    return messages.str.json_path_match(f"$.params.{name}")


class ColumnRenderer:
    """Renders the messages that occur in a series of JSON texts, once those are decoded with `fields`."""

    def __init__(self, texts: pl.Series) -> None:
        members = texts.str.extract_all(_CODE_MEMBER).explode().unique()
        codes = members.str.extract(_CODE_MEMBER).drop_nulls()
        self._templates = [TEMPLATES[code] for code in codes if code in TEMPLATES]
        param_names = TEAM_TEXT.param_names.union(*(template.param_names for template in self._templates))
        self.fields: dict[str, pl.DataType] = {
            "code": pl.String(),
            "params": pl.Struct(dict.fromkeys(sorted(param_names), pl.String)),
        }

    def render(self, message: pl.Expr, audience: Audience | None, team_text: pl.Expr) -> pl.Expr:
        """Render a decoded `message`. One without a known code is `team_text` for the team."""
        code = message.struct["code"]
        choices = []
        for template in self._templates:
            params = {name: message.struct["params"].struct[name] for name in template.param_names}
            choices.append(pl.when(code == template.code).then(format_texts(template, audience, **params)))
        return pl.coalesce(*choices, format_texts(TEAM_TEXT, audience, text=team_text))


def format_texts(template: Template, audience: Audience | None, /, **params: pl.Expr | str | int) -> pl.Expr:
    """Return an expression for the text that `Message.render` gives in each row."""
    parts = [pl.lit("")]
    for literal, name, _, _ in Formatter().parse(template.get_text(audience)):
        parts.append(pl.lit(literal))
        if name:
            parts.append(_to_text(params[name]))
    return pl.concat_str(parts)


def render_messages(messages: pl.Series, audience: Audience | None) -> pl.Series:
    """Render a series of encoded messages. A null stays null."""
    renderer = ColumnRenderer(messages)
    decoded = messages.str.json_decode(pl.Struct(renderer.fields)).to_frame("message")
    message = pl.col("message")
    text = renderer.render(message, audience, message.struct["code"])
    return decoded.select(pl.when(message.is_not_null()).then(text).alias(messages.name)).to_series()


def evaluate_first_match(
    frame: pl.DataFrame, choices: Sequence[tuple[pl.Expr, pl.Expr]]
) -> tuple[pl.Series, pl.Series]:
    """Take pairs of a condition and a text. Return the index and the text of each row's first true one, or nulls.

    Unlike `pl.when`, this evaluates a text only for the rows that need it.
    """
    first_index = pl.coalesce(pl.when(condition).then(index) for index, (condition, _) in enumerate(choices))
    indexes = frame.with_columns(_index=first_index)["_index"]
    texts = pl.Series(dtype=pl.String).clear(len(frame))
    if not indexes.count():
        return indexes, texts
    for index in indexes.drop_nulls().unique():
        rows = (indexes == index).arg_true()
        _, text = choices[index]
        texts = texts.scatter(rows, frame[rows].with_columns(_text=text)["_text"])
    return indexes, texts
