"""Reads a settings file with the files that it `extends`, and remembers which of them holds each setting."""

import io
import tomllib
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any

from loadbay.errors import SetupError, suggest

STANDARD = "loadbay:"  # starts the name of a base that ships with the package
_STANDARDS = Path(__file__).with_name("standards")
_CHECKS = "checks", "lines.checks", "gate.checks", "gate.similar_rows"
# A partner that sets one of these takes the place of the base's other.
_EITHER = [({"from", "at"}, {"value"}), ({"expect"}, {"call"}), ({"query", "url"}, {"file"})]


@dataclass(frozen=True)
class Provenance:
    files: list[str]  # the feed's own, and then each base
    texts: list[bytes] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)  # by a setting's dotted name

    def file_of(self, setting: str) -> str:
        """Gives the file that last set this setting, or the nearest table around it."""
        while setting and setting not in self.origins:
            setting = setting.rpartition(".")[0]
        return self.origins.get(setting, self.files[0])

    def is_current(self, project: Path) -> bool:
        try:
            return [_read(_path_of(project, file)) for file in self.files] == self.texts
        except OSError:
            return False


def _path_of(project: Path, file: str) -> str:
    if file.startswith(STANDARD):
        return f"{_STANDARDS}/{file.removeprefix(STANDARD)}.toml"
    return file if file.startswith("/") else f"{project}/{file}"


def _read(path: str) -> bytes:
    """A watcher asks for each feed's files every few seconds, and `Path` would take most of that time."""
    with io.FileIO(path) as file:
        return file.readall()


def read_toml(project: Path, file: str) -> tuple[dict[str, Any], bytes]:
    try:
        text = _read(_path_of(project, file))
        return tomllib.loads(text.decode("utf-8-sig"), parse_float=Decimal), text
    except OSError as error:
        raise SetupError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{file} is not UTF-8. Save it again in that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{file} is not valid TOML: {error}.") from None


def read_extended(project: Path, file: str) -> tuple[dict[str, Any], Provenance]:
    provenance, layers = Provenance([]), []
    while True:
        data, text = read_toml(project, file)
        provenance.files.append(file)
        provenance.texts.append(text)
        layers.append((file, data))
        if not isinstance(base := data.get("extends"), str):
            break
        if (project / base).resolve() in [(project / earlier).resolve() for earlier in provenance.files]:
            raise SetupError(
                f"{file}: extends: these files extend each other in a circle: {', '.join(provenance.files)}."
            )
        if base.startswith(STANDARD):
            if base not in (known := sorted(STANDARD + path.stem for path in _STANDARDS.glob("*.toml"))):
                raise SetupError(f'{file}: extends: there is no standard "{base}". {suggest(base, known)}')
        elif not (project / base).is_file():
            raise SetupError(f'{file}: extends: there is no file "{base}". Give its path from the project\'s folder.')
        file = str(PurePosixPath(base))
    merged: dict[str, Any] = {}
    for file, data in reversed(layers):
        _merge(merged, data, "", file, provenance.origins)
    return merged, provenance


def _merge(base: dict[str, Any], own: dict[str, Any], within: str, file: str, origins: dict[str, str]) -> None:
    """Tables merge key by key, and checks by their name. Other values replace."""
    if within.removeprefix("lines.").count(".") == 2:  # of one field, check or look-up
        for ours, theirs in [*_EITHER, *(pair[::-1] for pair in _EITHER)]:
            for name in theirs if ours & own.keys() else ():
                base.pop(name, None)
        if own.keys() & {"from", "at", "value"}:  # the base's `transform` was written for the base's source
            base.pop("transform", None)
    for name, value in own.items():
        origins[setting := within + name] = file
        if isinstance(value, dict):
            base[name] = base[name] if isinstance(base.get(name), dict) else {}
            _merge(base[name], value, f"{setting}.", file, origins)
        elif setting in _CHECKS and isinstance(value, list) and all(isinstance(check, dict) for check in value):
            checks = base[name] = base[name] if isinstance(base.get(name), list) else []
            earlier = {str(check.get("name")): check for check in checks if isinstance(check, dict)}
            for check in value:
                if (merged := earlier.pop(str(check.get("name")), None)) is None:
                    checks.append(merged := {})
                for label in (check.get("name"), next(at for at, each in enumerate(checks, 1) if each is merged)):
                    origins[f"{setting}.{label}"] = file
                    _merge(merged, check, f"{setting}.{label}.", file, origins)
        else:
            base[name] = value
