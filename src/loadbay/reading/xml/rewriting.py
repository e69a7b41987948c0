"""Rewrites the parts of an XPath that leave their context node into calls of an extension function.

`../Acct/Id` scans all siblings of a record, and has the same value for each of them. It becomes a call with the anchor
`..` and the index of the subpath `Acct/Id`, so that `subpaths.SubpathCache` evaluates it once for each anchor.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from lxml import etree

from loadbay.settings.paths import in_any_namespace, split_operands, split_outside_brackets, split_predicates

NAMESPACE_PREFIX = "loadbay"
FUNCTION_NAME = "subpath"
_FUNCTION_CALL = re.compile(r"(?s)([\w-]*)\s*\((.*)\)")
_NODE_TYPES = {"node", "text", "comment", "processing-instruction"}
# These reduce any number of nodes to one value, which is then cached in place of the nodes.
_REDUCING_FUNCTIONS = {"count", "sum", "boolean", "not", "string", "normalize-space", "number", "name", "local-name"}
_UPWARD_AXES = {"parent", "ancestor", "ancestor-or-self"}
_LATERAL_AXES = {"following", "following-sibling", "preceding", "preceding-sibling"}


@dataclass(frozen=True)
class Subpath:
    """An XPath over the variables `$anchors` (elements) and `$has_document` (whether the document node is one too)."""

    expression: str
    # The node sets in which a predicate of `expression` counts positions.
    indexed_sets: tuple[str, ...] = ()
    # False if nodes that are parsed later cannot change what the caller reads.
    sees_later_nodes: bool = True


class _Step(NamedTuple):
    selector: str  # empty for the gap in `//`, and before the first slash of an absolute path
    predicates: tuple[str, ...] = ()

    @property
    def axis(self) -> str:
        if self.selector == "..":
            return "parent"
        if self.selector.startswith("@"):
            return "attribute"
        match = re.match(r"([\w-]+)\s*::", self.selector)
        return match[1] if match else "child"

    def __str__(self) -> str:
        return self.selector + "".join(f"[{predicate}]" for predicate in self.predicates)


def _parse_steps(path: str) -> list[_Step]:
    steps = []
    for text in split_outside_brackets(path, "/"):
        selector, predicates = split_predicates(text)
        steps.append(_Step(selector, tuple(predicates)))
    return steps


def _is_positional(predicate: str) -> bool:
    if re.search(r"\b(?:position|last)\s*\(", predicate):
        return True
    return isinstance(etree.Element("_").xpath(in_any_namespace(predicate)), float)


def _split_at_anchor(steps: list[_Step]) -> tuple[list[_Step], list[_Step]] | None:
    """Split a path after its first run of upward steps. Return None if no step reads below that anchor.

    The anchor of an absolute path has no steps.
    """
    if not steps[0].selector:
        return ([], steps[1:]) if steps[-1].selector else None
    for index, step in enumerate(steps):
        remaining_steps = steps[index + 1 :]
        reads_below = remaining_steps and remaining_steps[0].axis not in {"attribute", *_UPWARD_AXES}
        if step.axis in _UPWARD_AXES and reads_below:
            return steps[: index + 1], remaining_steps
    return None


def merge_sibling_paths(paths: list[str]) -> list[str]:
    """Turn `A/B` and `A/C` into `A/*[self::B or self::C]`.

    libxml2 compares each pair of nodes in a union, and then walks along the siblings to sort them.
    """
    merged_paths = []
    last_steps_by_parent = defaultdict[str, list[_Step]](list)
    for path in paths:
        *parent_steps, last_step = _parse_steps(path)
        is_element_name = re.fullmatch(r"(?:[^\W\d][\w.-]*:)?[^\W\d][\w.-]*", last_step.selector)
        if is_element_name and not any(map(_is_positional, last_step.predicates)):
            last_steps_by_parent["".join(f"{step}/" for step in parent_steps)].append(last_step)
        else:
            merged_paths.append(path)
    for parent, last_steps in last_steps_by_parent.items():
        if len(last_steps) == 1:
            merged_paths.append(f"{parent}{last_steps[0]}")
        else:
            condition = " or ".join(f"self::{step}" for step in last_steps)
            merged_paths.append(f"{parent}*[{condition}]")
    return merged_paths


class PathRewriter:
    """Collects the `subpaths` of all expressions that it rewrites."""

    def __init__(self) -> None:
        self.subpaths: list[Subpath] = []

    def rewrite(self, expression: str) -> str:
        """Return an XPath with the value of `expression`, in which names match in any namespace."""
        return in_any_namespace(self._rewrite_expression(expression))

    def rewrite_predicates(self, paths: list[str]) -> str:
        """Return the union of `paths`, which are evaluated only once, with their predicates rewritten."""
        return in_any_namespace("|".join(self._format_steps(_parse_steps(path)) for path in merge_sibling_paths(paths)))

    def _rewrite_expression(self, expression: str) -> str:
        parts = []
        for operand, operator in split_operands(expression):
            parts.append(self._rewrite_path(_parse_steps(operand)) if operand else "")
            parts.append(operator)
        return " ".join(parts)

    def _rewrite_path(self, steps: list[_Step], function: str = "") -> str:
        """Rewrite a path, or the call of `function` on it."""
        anchor_and_subpath = _split_at_anchor(steps)
        if anchor_and_subpath is None:
            path = self._format_steps(steps)
            return f"{function}({path})" if function else path
        return self._format_subpath(*anchor_and_subpath, function)

    def _format_subpath(self, anchor_steps: list[_Step], subpath_steps: list[_Step], function: str) -> str:
        start = _Step("($anchors | /self::node()[$has_document])")
        path = self._rewrite_path([_Step("$start"), *subpath_steps])
        indexed_sets = []
        for index, step in enumerate(subpath_steps):
            if any(map(_is_positional, step.predicates)):
                indexed_steps = [start, *subpath_steps[:index], _Step(step.selector)]
                indexed_sets.append(in_any_namespace("/".join(map(str, indexed_steps))))
        expression = f"{function}({path.replace('$start', start.selector)})"
        subpath = Subpath(in_any_namespace(expression), tuple(indexed_sets))
        return self._format_call(subpath, self._format_steps(anchor_steps))

    def _format_call(self, subpath: Subpath, anchor: str) -> str:
        """An empty `anchor` is the document node. lxml drops that node from a node set, so the count is passed too."""
        if subpath not in self.subpaths:
            self.subpaths.append(subpath)
        arguments = f"{anchor}, count({anchor})" if anchor else "/.., 1"
        return f"{NAMESPACE_PREFIX}:{FUNCTION_NAME}({self.subpaths.index(subpath)}, {arguments})"

    def _format_steps(self, steps: list[_Step]) -> str:
        texts = []
        for step in steps:
            if step.axis in _LATERAL_AXES:
                texts.append(self._format_lateral_guard(step))
            predicates = tuple(self._rewrite_predicate(predicate, step) for predicate in step.predicates)
            texts.append(str(_Step(self._rewrite_selector(step.selector), predicates)))
        return "/".join(texts)

    def _rewrite_predicate(self, predicate: str, step: _Step) -> str:
        if step.axis in _UPWARD_AXES and not _is_positional(predicate):  # it reads the children of an ancestor
            return self._format_subpath([_Step(".")], [_Step("self::node()", (predicate,))], "boolean")
        return self._rewrite_expression(predicate)

    def _rewrite_selector(self, selector: str) -> str:
        call = _FUNCTION_CALL.fullmatch(selector)
        if not call or call[1] in _NODE_TYPES:
            return selector
        function, arguments = call.groups()
        if function in _REDUCING_FUNCTIONS and arguments.strip() and len(split_operands(arguments)) == 1:
            return self._rewrite_path(_parse_steps(arguments), function)
        return f"{function}({self._rewrite_expression(arguments)})"

    def _format_lateral_guard(self, step: _Step) -> str:
        """Return a step that filters nothing, and tells the cache which nodes a lateral step can select."""
        node_test = step.selector.partition("::")[2]
        if step.axis.endswith("-sibling"):
            anchor = ".."
            candidates = f"$anchors/{node_test}"
        else:
            anchor = ""
            candidates = f"/self::node()[$has_document]//{node_test}"
        subpath = Subpath(in_any_namespace(f"count({candidates})"), sees_later_nodes=step.axis.startswith("following"))
        return f"self::node()[{self._format_call(subpath, anchor)} >= 0]"
