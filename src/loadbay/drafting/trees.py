"""Drafts a feed from XML, JSON or Parquet, whose records are trees. It recognises the two standards."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import msgspec
import polars as pl

from loadbay.drafting.draft import Draft, DraftField, field_names
from loadbay.drafting.guessing import guess, names_an_id
from loadbay.errors import FileFailed
from loadbay.reading import parquet
from loadbay.reading.record_counts import require_declared_count
from loadbay.reading.unpacking import blocks_of, is_xml, start_of, unpack
from loadbay.rules import values
from loadbay.settings import Field, Format, Limits, PlainTable

_LARGEST, _MOST_RECORDS = 50 * 10**6, 5000
_STANDARDS = dict.fromkeys(["xsd:Invoice-2", "xsd:CreditNote-2", "CrossIndustryInvoice:100"], "en16931")
_STANDARDS |= {"xsd:camt.053.": "camt053"}
_DECODER = msgspec.json.Decoder(float_hook=str)

Tree = Any  # a dict, a list, or a text


def _tree_of(element: Any) -> Tree:
    """Turns an element into a dict with a list for each child's name, since any child may turn out to repeat."""
    tree: dict[str, Any] = {
        f"@{name.rpartition('}')[2]}": text for name, text in element.items() if "XMLSchema" not in name
    }
    for child in element.iterchildren("*"):
        tree.setdefault(child.tag.rpartition("}")[2], []).append(_tree_of(child))
    return tree if len(element) else tree | {"": element.text}


def _below(trees: list[Tree], path: tuple[str, ...]) -> list[Tree]:
    for name in path:
        found = (tree.get(name) for tree in trees if isinstance(tree, dict))
        trees = [item for own in found for item in (own if isinstance(own, list) else [own]) if item is not None]
    return trees


def _repeated(trees: list[Tree], least: int, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yields each outermost path at which one tree has at least so many objects, with their count in all trees."""
    counts, most = Counter[str](), Counter[str]()
    for tree in (tree for tree in trees if isinstance(tree, dict)):
        for name, own in tree.items():
            size = sum(isinstance(item, dict) and set(item) != {""} for item in own) if isinstance(own, list) else 0
            counts[name], most[name] = counts[name] + size, max(most[name], size)
    for name in counts:
        if most[name] >= least:
            yield (*path, name), counts[name]
        else:
            yield from _repeated(_below(trees, (name,)), least, (*path, name))


def _commonest(trees: list[Tree], least: int) -> tuple[str, ...]:
    return max(_repeated(trees, least), key=lambda found: found[1], default=((), 0))[0]


def _cells(
    tree: Tree, without: tuple[str, ...], *, is_xml: bool, path: tuple[str, ...] = ()
) -> Iterator[tuple[str, str]]:
    if isinstance(tree, dict):
        for name in (name for name in tree if (*path, name) != without):
            yield from _cells(tree[name], without, is_xml=is_xml, path=(*path, name))
    elif isinstance(tree, list) and is_xml:
        yield from (cell for item in tree for cell in _cells(item, without, is_xml=True, path=path))
    else:
        text = tree if isinstance(tree, str) else "" if tree is None else msgspec.json.encode(tree).decode()
        yield ("/" if is_xml else ".").join(filter(None, path)) or ".", text


def _fields(trees: list[Tree], without: tuple[str, ...], taken: list[str], *, is_xml: bool) -> list[DraftField]:
    rows = [dict(_cells(tree, without, is_xml=is_xml)) for tree in trees[:_MOST_RECORDS]]
    fields = []
    for path, name in field_names(dict.fromkeys(path for row in rows for path in row)).items():
        texts = values.clean(pl.Series([row.get(path) or "" for row in rows]), Field(), [])
        settings, notes = guess(name, texts.drop_nulls().unique(maintain_order=True))
        if not settings and "ambiguous" in "".join(notes) and texts.drop_nulls().str.contains(r"^-?\d+(\.\d+)?$").all():
            settings, notes = {"type": "decimal"}, []  # these formats have no other decimal mark
        settings |= {} if all(path in row for row in rows) else {"optional_column": True}
        is_unique = names_an_id(name) and texts.drop_nulls().n_unique() == len(rows)
        own = f"line_{name}" if name in taken else name
        fields.append(DraftField(own, {"from": path} | settings, notes, is_unique=is_unique))
    return fields


def _draft(file: Path, format: dict[str, Any], records: list[Tree]) -> Draft:
    is_xml = format["kind"] == "xml"
    below = _commonest(records, 2 if is_xml else 1)
    if not (fields := _fields(records, below, [], is_xml=is_xml)):
        raise FileFailed("It has no record with a value.")
    key = [field.name for field in fields if field.is_unique][:1]
    about = f"Drafted from {len(records):,} records of {file.name}. Other files may hold what these do not show."
    note = "CHOOSE the fields that identify a row. A key cannot change once the feed has rows."
    notes = ["CHOOSE whether `records` is right: it must lead to what becomes one row."] if "records" in format else []
    if below and not key:
        key = [fields[0].name]
    draft = Draft(about, fields, key, note, f"*{file.suffix.lower()}", format, notes)
    lines = _fields(_below(records, below), (), [field.name for field in fields], is_xml=is_xml) if below else []
    return replace(draft, lines=lines, lines_from=("/" if is_xml else ".").join(below)) if lines else draft


def _of_xml(file: Path, content: IO[bytes], shape: PlainTable) -> Draft:
    from loadbay.reading.xml.parsing import growing_tree

    *_, (root, _) = growing_tree(content, shape)
    for element in (root, *root.iterchildren("*")):
        for standard in (name for sign, name in _STANDARDS.items() if sign in str(element.tag)):
            return Draft(f"{file.name} follows a standard, which has all fields and checks.", [], [], standard=standard)
    tree, name = _tree_of(root), str(root.tag).rpartition("}")[2]
    is_one_record = any(names_an_id(own) for own in field_names(key for key in tree).values()) and not name.endswith(
        "s"
    )
    path = () if is_one_record else _commonest([tree], 2) or _commonest([tree], 1)
    return _draft(file, {"kind": "xml", "records": "/".join([name, *path])}, _below([tree], path))


def _of_json(file: Path, content: IO[bytes], shape: PlainTable, encoding: str) -> Draft | None:
    try:
        text = b"".join(blocks_of(content, shape.limits, 2**22)).decode(encoding).lstrip("\ufeff")
        tree = _DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeError, LookupError, RecursionError):
        return None  # it may be JSON Lines, or other text
    if isinstance(tree, dict) and file.suffix.lower() in (".jsonl", ".ndjson"):
        return None
    is_one_record = isinstance(tree, list) or any(map(names_an_id, field_names(tree).values()))
    path = () if is_one_record else _commonest([tree], 1)
    format = {"kind": "json"} | ({"records": ".".join(path)} if path else {})
    format |= {} if encoding == "utf-8" else {"encoding": encoding}
    return _draft(file, format, tree if isinstance(tree, list) else _below([tree], path))


def _sample_parquet(content: IO[bytes], shape: PlainTable) -> list[Tree]:
    texts = parquet.texts_in(content, shape)
    records = list(map(_DECODER.decode, islice(chain.from_iterable(texts), _MOST_RECORDS)))
    if len(records) < _MOST_RECORDS:
        require_declared_count(texts.declared_count, len(records))
    return records


def draft(file: Path, encoding: str) -> Draft | None:
    """Drafts a feed from an XML, JSON or Parquet file, or gives None for a file of another format."""
    shape = PlainTable(fields={}, format=Format())
    with file.open("rb") as stream:
        try:
            kind, content = unpack(stream, shape)
        except FileFailed:
            return None
        start, small = start_of(content) if kind == "other" else b"", shape.but(limits=Limits(max_file_size=_LARGEST))
        if start.startswith(b"PAR1"):
            return _draft(file, {"kind": "parquet"}, _sample_parquet(content, shape))
        if start.startswith(b"%PDF-") or (is_xml(start) and b"<html" not in start.lower()):
            return _of_xml(file, content, small)
        first = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
        is_lines = any(line.startswith(b"{") for line in first.splitlines()[1:]) and first.startswith(b"{")
        return _of_json(file, content, small, encoding) if first.startswith((b"{", b"[")) and not is_lines else None
