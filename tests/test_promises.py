"""A program that follows the released manual keeps working. `compatibility/` opens stored stages."""

import ast
import hashlib
import inspect
from pathlib import Path

import formats
from surface import ROOT, surface

import loadbay
from loadbay import results

# By format: the digest of the stages that were stored at its release. They never change, although a migration may.
RELEASED_FORMATS = {1: "cfb3afb49d2104db", 2: "9b7f5597f3251ef7", 3: "5ec6ee60c4345c9e"}


def requirements(lines):
    """To require less than before breaks nothing."""
    found = (line.partition(" requires ") for line in lines if " requires [" in line)
    return {name: set(ast.literal_eval(names)) for name, _, names in found}


def test_all_that_the_released_manual_shows_is_still_there():
    released = set(Path(__file__).with_name("released.txt").read_text().splitlines())
    now = surface()
    before, needed = requirements(released), requirements(now)
    assert len(released) > 500 and sorted(line for line in released - now if " requires [" not in line) == []
    assert [name for name in before if name not in needed or needed[name] - before[name]] == []


def test_stored_stages_are_unchanged():
    assert formats.list_formats() == list(RELEASED_FORMATS)
    for number, digest in RELEASED_FORMATS.items():
        content = b"".join(path.read_bytes() for path in sorted(formats.KEPT.glob(f"{number}*/*")))
        assert hashlib.sha256(content).hexdigest()[:16] == digest


def test_the_values_that_a_project_returns_can_be_imported_from_the_top():
    values = [
        name for name, value in vars(results).items() if inspect.isclass(value) and value.__module__ == results.__name__
    ]
    assert values and set(values) <= set(loadbay.__all__)


def test_no_door_touches_what_is_private_to_a_project():
    doors = [path for door in ("cli/*.py", "portal/*.py", "mcp.py") for path in ROOT.glob(f"src/loadbay/{door}")]
    assert doors and [path.name for path in doors if "project._" in path.read_text()] == []
