"""A message is a code with parameters. Its template says what the team reads, and what a partner reads."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from string import Formatter
from typing import Any, Self


class Audience(Enum):
    TEAM = auto()
    PARTNER = auto()


@dataclass(frozen=True)
class Template:
    """The texts of one code, in the syntax of `str.format`.

    Everyone reads `summary`. The team's text continues with `team`, and the partner's with `partner`. Stages store
    codes and parameter names, so neither may be renamed.
    """

    code: str
    summary: str = ""
    team: str = ""
    partner: str = ""

    def __post_init__(self) -> None:
        if self.code in TEMPLATES:
            raise ValueError(f"The message code {self.code!r} is defined twice.")
        TEMPLATES[self.code] = self

    def __call__(self, **params: Any) -> "Message":
        self.check_params(params)
        return Message(self.code, params)

    @cached_property
    def param_names(self) -> frozenset[str]:
        parts = Formatter().parse(self.summary + self.team + self.partner)
        return frozenset(name for _, name, _, _ in parts if name)

    def check_params(self, params: Mapping[str, Any]) -> None:
        if params.keys() != self.param_names:
            raise TypeError(f"{self.code} takes the parameters {sorted(self.param_names)}, got {sorted(params)}.")

    def get_text(self, audience: Audience | None) -> str:
        """Return the format string for `audience`, or the summary alone if it is None."""
        if audience is Audience.TEAM:
            return self.summary + self.team
        if audience is Audience.PARTNER:
            return self.summary + self.partner
        return self.summary


TEMPLATES: dict[str, Template] = {}


@dataclass(frozen=True)
class Message:
    """A code with its parameters. A parameter is a text, a number, another Message, or a list of Messages."""

    code: str
    params: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.render(Audience.TEAM)

    def render(self, audience: Audience | None) -> str:
        """Format the message for `audience`, or only its summary if that is None."""
        template = TEMPLATES.get(self.code)
        if template is None:
            return TEAM_TEXT(text=self.code).render(audience)
        params = {name: _render_param(value, audience) for name, value in self.params.items()}
        return template.get_text(audience).format_map(params)

    def to_json(self) -> str:
        # The standard encoder escapes lone surrogates, which a file's name may contain.
        return json.dumps(self, default=vars, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls._from_dict(json.loads(text))

    @classmethod
    def _from_dict(cls, stored: dict[str, Any]) -> Self:
        params = {}
        for name, value in stored.get("params", {}).items():
            if isinstance(value, dict):
                value = cls._from_dict(value)
            elif isinstance(value, list):
                value = [cls._from_dict(item) for item in value]
            params[name] = value
        return cls(stored["code"], params)


def _render_param(value: Any, audience: Audience | None) -> Any:
    if isinstance(value, Message):
        return value.render(audience)
    if isinstance(value, list):
        return "; ".join(dict.fromkeys(message.render(audience) for message in value))
    return value


# Any text without a code. Nothing is known about its content, so a partner never reads it.
TEAM_TEXT = Template("team_text", team="{text}", partner="The receiver cannot accept this. Ask them for the reason")
# A text that the feed declares for its sender, such as a field's `message`.
FEED_TEXT = Template("feed_text", "{text}")
CONCATENATED = Template("concatenated", "{first} {second}")
LOCATED = Template("located", "{location}{message}")


def to_message(message: Message | str) -> Message:
    if isinstance(message, Message):
        return message
    return TEAM_TEXT(text=message)
