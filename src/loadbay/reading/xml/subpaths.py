"""Evaluates what paths read outside their record, once for each anchor, and detects values that streaming would change.

The tree lacks the nodes that are not parsed yet, and the records that were removed. A value that depends on either
fails the file.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

from lxml import etree

from loadbay.errors import FileFailed
from loadbay.messages import xml_errors
from loadbay.reading.xml.parsing import Element
from loadbay.reading.xml.rewriting import FUNCTION_NAME, NAMESPACE_PREFIX, Subpath

NAMESPACE = "urn:loadbay:xml"
_MAX_NODES_PER_SUBPATH = 1000  # each record gets its own copy of them
# Compiled stylesheets are shared between files and threads, so their extension function has no state of its own.
_active_cache: ContextVar["SubpathCache"] = ContextVar("active_cache")


class _Key(NamedTuple):
    subpath_index: int
    anchors: tuple[Element, ...]
    has_document: bool

    def split_by_anchor(self) -> list["_Key"]:
        keys = [_Key(self.subpath_index, (anchor,), False) for anchor in self.anchors]
        if self.has_document:
            keys.append(_Key(self.subpath_index, (), True))
        return keys


def _call_subpath(_context: object, index: float, anchors: list[Element], anchor_count: float) -> Any:
    return _active_cache.get().get_value(_Key(int(index), tuple(anchors), anchor_count > len(anchors)))


EXTENSIONS: dict[Any, Any] = {(NAMESPACE, FUNCTION_NAME): _call_subpath}


@lru_cache(1024)
def compile_xpath(expression: str) -> etree.XPath:
    namespaces = {NAMESPACE_PREFIX: NAMESPACE}
    return etree.XPath(expression, namespaces=namespaces, extensions=EXTENSIONS, smart_strings=False)


def _make_fingerprint(value: Any) -> object:
    """Return what is equal for two results of a subpath if both have the same nodes with the same text."""
    if not isinstance(value, list):
        return repr(value)  # NaN is not equal to itself
    return [(node, node.text) if isinstance(node, Element) else node for node in value]


class SubpathCache:
    """Serves one file. Evaluate rewritten paths within `activate`, and remove records within `track_removal`."""

    def __init__(self, subpaths: Sequence[Subpath]) -> None:
        self._subpaths = subpaths
        self._values: dict[_Key, Any] = {}  # valid until the tree changes
        self._emitted: dict[_Key, object] = {}  # the fingerprints of values that emitted records have read
        self._incomplete: set[_Key] = set()  # their values have lost nodes with the removed records
        self._is_probing = False

    @contextmanager
    def activate(self, root: Element) -> Iterator[None]:
        """Start on a tree that has grown. Raise FileFailed if that changed a value which emitted records have read."""
        self._root = root
        self._values = {}
        token = _active_cache.set(self)
        try:
            for key, fingerprint in self._emitted.items():
                if _make_fingerprint(self.get_value(key)) != fingerprint:
                    raise FileFailed(xml_errors.LATE_VALUE())
            yield
        finally:
            _active_cache.reset(token)

    def get_value(self, key: _Key) -> Any:
        value = self._values.get(key)
        if value is None:
            value = self._evaluate(self._subpaths[key.subpath_index].expression, key)
            self._values[key] = value
            if not self._is_probing:
                self._require_usable(key, value)
        return value

    def _evaluate(self, expression: str, key: _Key) -> Any:
        anchors: Any = list(key.anchors)
        return compile_xpath(expression)(self._root, anchors=anchors, has_document=key.has_document)

    def _require_usable(self, key: _Key, value: Any) -> None:
        if self._incomplete and not self._incomplete.isdisjoint(key.split_by_anchor()):
            raise FileFailed(xml_errors.VALUE_IN_OTHER_RECORDS())
        if isinstance(value, list) and len(value) > _MAX_NODES_PER_SUBPATH:
            raise FileFailed(xml_errors.TOO_MANY_MATCHES(limit=_MAX_NODES_PER_SUBPATH))

    @contextmanager
    def track_removal(self, last_record: Element) -> Iterator[None]:
        """Wrap the removal of the records before `last_record`. Only its ancestors can still gain or lose nodes."""
        ancestors = tuple(last_record.iterancestors())
        open_keys = {
            key for index in range(len(self._subpaths)) for key in _Key(index, ancestors, True).split_by_anchor()
        }
        self._emitted = {
            key: _make_fingerprint(value)
            for key, value in self._values.items()
            if self._subpaths[key.subpath_index].sees_later_nodes and not open_keys.isdisjoint(key.split_by_anchor())
        }
        self._incomplete &= open_keys
        before = self._probe(open_keys)
        yield
        after = self._probe(open_keys)
        self._incomplete |= {key for key in open_keys if before[key] != after[key]}

    def _probe(self, keys: set[_Key]) -> dict[_Key, list[object]]:
        """Return fingerprints for `keys`, also those that no record has read yet, since a later record may."""
        self._is_probing = True
        self._values = {}
        fingerprints = {}
        for key in keys:
            indexed_sets = self._subpaths[key.subpath_index].indexed_sets
            values = [self.get_value(key), *(self._evaluate(expression, key) for expression in indexed_sets)]
            fingerprints[key] = list(map(_make_fingerprint, values))
        self._values = {}
        self._is_probing = False
        return fingerprints
