"""The user's own Python functions."""

import importlib
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from loadbay.core.secrets import mask
from loadbay.errors import SetupError


def load_function(call: str, project: Path, setting: str) -> Callable[[Any], Any]:
    module, _, name = call.partition(":")
    if (folder := str(project)) not in sys.path:
        sys.path.append(folder)
    try:
        function: Callable[[Any], Any] = getattr(importlib.import_module(module), name)
    except (Exception, SystemExit) as error:
        raise SetupError(
            f"{setting}: {call} cannot be loaded: {mask(repr(error))}. Put its module in the project folder, or "
            "install it."
        ) from None
    return function


def raised(call: str, error: BaseException) -> str:
    """Describes an exception without its own words, which may quote a row and would end up in the log."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{call} raised {type(error).__name__} in {Path(place.filename).name} line {place.lineno}"
