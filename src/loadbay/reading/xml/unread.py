"""Finds the elements and attributes that no field reads, where a renamed optional one would appear."""

import re
from collections.abc import Iterable

from loadbay.reading.xml.parsing import Element
from loadbay.settings import Shape
from loadbay.settings.paths import alternatives, split_outside_brackets, split_predicates

_Steps = tuple[str, ...]
_NAME = r"[^\W\d][\w.-]*"


def _get_parent_paths(path: str) -> set[_Steps]:
    """Return the paths of the elements whose children `path` selects by name, relative to its context."""
    parent_paths: set[_Steps] = {()}
    for alternative in alternatives(path):
        steps: list[str] = []
        for step in split_outside_brackets(alternative, "/")[:-1]:
            name = split_predicates(step)[0]
            if not re.fullmatch(rf"\.\.|(?:{_NAME}:)?{_NAME}", name):
                break
            steps.append(name.rpartition(":")[2])
            parent_paths.add(tuple(steps))
    return parent_paths


def _select_elements(elements: Iterable[Element], steps: _Steps) -> Iterable[Element]:
    for step in steps:
        if step == "..":
            elements = {parent for element in elements if (parent := element.getparent()) is not None}
        else:
            elements = [child for element in elements for child in element.iterchildren(f"{{*}}{step}")]
    return elements


class UnreadNames:
    """Collects `paths` for one section, a record or a document's line. Without an optional field it does nothing."""

    def __init__(self, section: Shape, feed_paths: list[str], max_count: int) -> None:
        self.paths: set[str] = set()
        self._max_count = max_count
        self._read_names = set(re.findall(_NAME, " ".join(feed_paths)))
        self._parent_paths: set[_Steps] = set()
        for name in section.spellings:
            field = section.fields[name]
            if field.optional_column:
                self._parent_paths.update(*map(_get_parent_paths, field.from_ or [name]))

    @property
    def is_needed(self) -> bool:
        return bool(self._parent_paths)

    def add(self, elements: list[Element]) -> None:
        for steps in self._parent_paths:
            parents = _select_elements(elements, steps)
            tags = {child.tag for parent in parents for child in parent.iterchildren("*")}
            attributes = {name for parent in parents for name in parent.keys()}  # noqa: SIM118
            for prefix, qualified_names in (("", tags), ("@", attributes)):
                names = {str(name).rpartition("}")[2] for name in qualified_names} - self._read_names
                for name in sorted(names)[: max(0, self._max_count - len(self.paths))]:
                    self.paths.add("/".join([*steps, prefix + name]))
