"""Finds the values of many records in one call. An XPath call for each cell would take several times as long."""

import secrets
from functools import lru_cache
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

import polars as pl
from lxml import etree

from loadbay.core.records import SEVERAL
from loadbay.reading.xml.rewriting import NAMESPACE_PREFIX, PathRewriter, Subpath, merge_sibling_paths
from loadbay.reading.xml.subpaths import EXTENSIONS, NAMESPACE, compile_xpath
from loadbay.settings import Field, Shape
from loadbay.settings.paths import alternatives, gives_nodes, in_any_namespace

# The stylesheet writes one text, in which these start a record, a cell and a value. No file can know them.
RECORD, CELL, _VALUE = (f"~{letter}{secrets.token_urlsafe(7)}" for letter in "RCV")
_PATHS = tuple[tuple[str, ...], ...]  # for each field, its paths
_HAS_ELEMENTS = "[other elements]"


def paths_of(shape: Shape) -> _PATHS:
    return tuple(tuple(shape.fields[name].from_ or [name]) for name in shape.spellings)


def _make_absolute(path: str) -> list[str]:
    """Return the absolute paths for `format.records`, which may start with the root's name or leave that out."""
    absolute_paths = []
    for alternative in alternatives(path):
        if alternative.startswith(("/", "(")):
            absolute_paths.append(alternative)
        else:
            absolute_paths += [f"/{alternative}", f"/*/{alternative}"]
    return absolute_paths


def from_the_top(path: str) -> str:
    """Gives the absolute XPath for `format.records`."""
    return in_any_namespace("|".join(_make_absolute(path)))


def _cell(paths: tuple[str, ...], rewriter: PathRewriter) -> str:
    """Writes the values of the first path that finds any text."""
    path, is_nodes = rewriter.rewrite(paths[0]), gives_nodes(paths[0])
    if is_nodes:
        nested = f'<if test="*">{_VALUE}{_HAS_ELEMENTS}</if>'
        own = f'<for-each select={quoteattr(path)}>{_VALUE}<value-of select="."/>{nested}</for-each>'
    else:
        own = f"{_VALUE}<value-of select={quoteattr(path)}/>"
    if not paths[1:]:
        return own
    test = quoteattr(f"({path})[normalize-space()]" if is_nodes else f"normalize-space({path})")
    return f"<choose><when test={test}>{own}</when><otherwise>{_cell(paths[1:], rewriter)}</otherwise></choose>"


class CompiledPaths(NamedTuple):
    """A feed's paths. Call them only while a SubpathCache of `subpaths` is active."""

    find_records: etree.XPath
    find_lines: etree.XPath | None  # from one record
    write_records: etree.XSLT  # writes the first `count` records. A head starts with H, and a line with L
    subpaths: list[Subpath]


@lru_cache(64)
def compile_paths(records: str, of_head: _PATHS, lines: str | None, of_lines: _PATHS) -> CompiledPaths:
    rewriter = PathRewriter()
    head, line = ("".join(CELL + _cell(paths, rewriter) for paths in own) for own in (of_head, of_lines))
    find_lines = None
    below = ""
    if lines:
        find_lines = compile_xpath(rewriter.rewrite("|".join(merge_sibling_paths(alternatives(lines)))))
        below = f"<for-each select={quoteattr(find_lines.path)}>{RECORD}L{line}</for-each>"
    records_path = rewriter.rewrite_predicates(_make_absolute(records))
    chosen = quoteattr(f"({records_path})[position() <= $count]")
    text = (
        f'<stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform" '
        f'xmlns:{NAMESPACE_PREFIX}="{NAMESPACE}">'
        '<output method="text" encoding="utf-8"/><param name="count"/>'
        f'<template match="/"><for-each select={chosen}>{RECORD}H{head}{below}</for-each></template></stylesheet>'
    )
    transform = etree.XSLT(
        etree.fromstring(text), extensions=EXTENSIONS, access_control=etree.XSLTAccessControl.DENY_ALL
    )
    return CompiledPaths(compile_xpath(records_path), find_lines, transform, rewriter.subpaths)


def value_in(cells: pl.Series, field: Field) -> pl.Series:
    """Takes what the stylesheet wrote for one field. It gives null where the path has found nothing."""
    values = cells.replace("", None).str.strip_prefix(_VALUE)
    if len(several := values.str.contains(_VALUE, literal=True).arg_true()):
        own = pl.first().str.split(_VALUE).list.eval(pl.element().str.strip_chars().replace("", None).drop_nulls())
        different = own.list.unique(maintain_order=True)
        one = pl.when(different.list.len() > 1).then(f"{SEVERAL} " + different.list.join(" | "))
        joined = one.otherwise(different.list.join("")) if field.join is None else own.list.join(field.join)
        values = values.scatter(several, values.gather(several).to_frame().select(joined).to_series())
    return values
