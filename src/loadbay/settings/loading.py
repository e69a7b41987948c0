"""Reads settings files, and turns their faults into one clear message."""

import glob
import json
import re
from pathlib import Path
from typing import Any, TypeVar

import pydantic
from pydantic_core import ErrorDetails

from loadbay.errors import NotFound, SetupError, suggest
from loadbay.settings.base import Settings
from loadbay.settings.consistency import require_consistent
from loadbay.settings.extending import Provenance, read_extended, read_toml
from loadbay.settings.feed import Feed
from loadbay.settings.project import ProjectSettings

S = TypeVar("S", bound=Settings)


def feed_names(project: Path) -> list[str]:
    return sorted(name.removesuffix(".toml") for name in glob.glob("*.toml", root_dir=project / "feeds"))  # noqa: PTH207


def load_feed(project: Path, name: str) -> Feed:
    if name not in (names := feed_names(project)):
        raise NotFound(f'There is no feed "{name}" in {project / "feeds"}. {suggest(name, names)}')
    feed = _validated(Feed, project, *read_extended(project, f"feeds/{name}.toml"))
    try:
        require_consistent(feed)
    except ValueError as error:
        raise SetupError(f"{feed.file_of(str(error).partition(':')[0])}: {error}") from None
    return feed


def load_project(project: Path) -> ProjectSettings:
    if not (project / "loadbay.toml").exists():
        return ProjectSettings()
    return _validated(ProjectSettings, project, read_toml(project, "loadbay.toml")[0], Provenance(["loadbay.toml"]))


def _validated(settings: type[S], project: Path, data: dict[str, Any], provenance: Provenance) -> S:
    try:
        return settings.model_validate(data, context={"path": project / provenance.files[0], "provenance": provenance})
    except pydantic.ValidationError as error:
        faults = map(_explain, error.errors())
        raise SetupError(
            "\n".join(f"{provenance.file_of(fault.partition(': ')[0])}: {fault}" for fault in faults)
        ) from None


def _explain(detail: ErrorDetails) -> str:
    """Words one validation error. It never quotes a value of the wrong type, which may be a password."""
    context = detail.get("ctx", {})
    path = [*detail["loc"], *([context["key"]] if detail["type"] == "unknown_setting" else [])]
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in path if part != "[key]")
    text = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if detail["type"] == "missing":
        text = "this setting is required."
    elif detail["type"] in ("model_type", "dict_type"):
        text = f"must be a table, such as [{key}]."
    elif detail["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        text = f'"{detail["input"]}" is not valid. {suggest(str(detail["input"]), choices)}'
    return f"{key}: {text}" if key else text


def feed_schema() -> str:
    """A JSON Schema of feed files, for editors."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Feed.model_json_schema()
    schema |= {"if": {"not": {"required": ["extends"]}}, "then": {"required": schema.pop("required")}}
    return json.dumps(schema, indent=1, ensure_ascii=False) + "\n"
