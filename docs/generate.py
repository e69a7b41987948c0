"""Writes the pages that follow from the code: python docs/generate.py"""

import dataclasses
import inspect
import json
import re
from pathlib import Path
from typing import get_args

import typer

from loadbay import Project, results
from loadbay.cli import app
from loadbay.settings import Feed, ProjectSettings, feed_schema

DOCS = Path(__file__).parent
_TABLES = {"lookups": "[lookups.NAME]", "fields": "[fields.NAME]", "checks": "[[checks]]"}
_TABLES |= {"portal.oidc.groups": "[portal.oidc.groups.NAME]", "gate.checks": "[[gate.checks]]"}
_TABLES |= {"gate.similar_rows": "[[gate.similar_rows]]"}
_INTRODUCTION = """# Reference

<!-- Written by docs/generate.py. -->

Times are seconds, or text such as `"30s"`, `"5m"`, `"24h"` and `"7d"`. Sizes are bytes, or text such as `"20 GB"`.
Relative paths start at the project's folder. In a connection setting, `${NAME}` reads the environment.
[`feed.schema.json`](feed.schema.json) is the JSON Schema of a feed.
"""
_PYTHON = """## Python

```python
from loadbay import Project

with Project("loadbay-demo") as project:
    for row in project.rows(feed="invoices", status="ERROR"):
        print(row.id, row.error_detail)
    project.fix("3:3", {"Zip": "01067"})
    report = project.deliver()
```

A wrong call raises `UsageError`, wrong settings `SetupError` and an outage `AwayError`. All are a `LoadbayError`.
Importing and delivering report a feed's trouble instead of raising it. `**filters` are `feed`, `base`, `file`,
`status`, `key` and `cause`. `Project(folder, on_progress=function)` tells the function of each `Progress`.
"""


def _table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "".join("| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in line) + " |\n" for line in lines)


def _default(setting, is_required):
    if is_required or setting.get("default") in (None, [], {}):
        return "required" * is_required
    return f"`{json.dumps(setting['default'])}`"


def _tables(schema, table, within=""):
    """Yields a table of settings, and then those inside it. A line's fields and checks are told once, as the head's."""
    kinds = {n: re.search(r'#/\$defs/(\w+)"', json.dumps(s)) for n, s in table["properties"].items()}
    inner = {n: kind[1] for n, kind in kinds.items() if kind and not (within == "lines" and n in _TABLES)}
    yield within, table | {"properties": {n: s for n, s in table["properties"].items() if n not in inner}}
    for name, kind in inner.items():
        yield from _tables(schema, schema["$defs"][kind], f"{within}.{name}".lstrip("."))


def _settings(title, model):
    yield f"## {title}\n"
    for name, table in _tables(schema := model.model_json_schema(), schema):
        if heading := name and _TABLES.get(name, f"[{name}]"):
            yield f"### `{heading}`\n"
        yield _table(
            ["Setting", "Default", "Meaning"],
            (
                [f"`{n}`", _default(s, n in table.get("required", ())), _meaning(s)]
                for n, s in table["properties"].items()
            ),
        )


def _meaning(setting):
    choices = next((way["enum"] for way in [setting, *setting.get("anyOf", ())] if "enum" in way), ())
    return setting["description"] + (f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else "")


def _parameter(parameter):
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "option":
        value = "/".join([*parameter.opts, *parameter.secondary_opts]) + ("" if parameter.is_flag else f" {value}")
    has_default = parameter.default is not None and not isinstance(parameter.default, bool)
    return f"- `{value}`: {parameter.help}{f' Default: `{parameter.default}`.' * has_default}\n"


def _commands(name, command):
    yield f"### `{name}`\n\n{command.help}\n"
    if command.params:
        yield "".join(map(_parameter, command.params))
    for subname, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {subname}", subcommand)


def parameters_of(function):
    """Gives a call's parameters, with those that its `**options` stand for."""
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    if not found or found[-1].name != "options":
        return found
    names, kinds = get_args(found[-1].annotation)[0].__annotations__, inspect.Parameter
    defaults = {"reason": None, "dry_run": False, "versions": None}
    named = [kinds(name, kinds.KEYWORD_ONLY, default=value) for name, value in defaults.items() if name in names]
    return found[:-1] + named + ([kinds("filters", kinds.VAR_KEYWORD)] if "feed" in names else [])


def _call(name, function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in parameters_of(function)]
    returned = re.sub(r"(?:\w+\.)+", "", inspect.formatannotation(signature.return_annotation))
    return [f"`{name}{inspect.Signature(bare)}`", "" if returned == "None" else f"`{returned}`", function.__doc__]


def _python():
    yield _PYTHON
    calls = [_call(*member) for member in inspect.getmembers(Project, inspect.isfunction) if member[0][0] != "_"]
    yield _table(["Call", "Returns", "Does"], calls)
    yield "These values have the same names in `--format jsonl` and in the API.\n"
    kinds = inspect.getmembers(results, dataclasses.is_dataclass)
    yield _table(
        ["Value", "Has"], ([f"`{name}`", ", ".join(f"`{f.name}`" for f in dataclasses.fields(k))] for name, k in kinds)
    )


def pages():
    reference = [
        _INTRODUCTION,
        *_settings("A feed", Feed),
        *_settings("`loadbay.toml`", ProjectSettings),
        "## Commands\n",
        *_commands("loadbay", typer.main.get_command(app)),
        *_python(),
    ]
    return {"reference.md": "\n".join(reference), "feed.schema.json": feed_schema()}


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text, encoding="utf-8")
