"""XML records, flat or as documents. Each field is a column of its own name."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import polars as pl
from lxml import etree

from loadbay.core.documents import IS_HEAD
from loadbay.core.records import FAULT, LINE, ORIGINAL, RAW, Layout
from loadbay.errors import FileFailed, SetupError
from loadbay.messages import xml_errors
from loadbay.reading.objects import too_long
from loadbay.reading.reader import Members, Reader
from loadbay.reading.typed import interleaved, joined
from loadbay.reading.xml import stylesheet
from loadbay.reading.xml.limits import require_small_records
from loadbay.reading.xml.parsing import Element, growing_tree, remove
from loadbay.reading.xml.stylesheet import CELL, RECORD, from_the_top, paths_of
from loadbay.reading.xml.subpaths import SubpathCache
from loadbay.reading.xml.unread import UnreadNames
from loadbay.settings import Shape
from loadbay.settings.paths import alternatives, gives_nodes, in_any_namespace

_HEAD = RECORD + "H"
_MOST_TEXT = 2**24  # bytes of values that are staged together


def _bare(path: str) -> str:
    """Takes the predicates off a path."""
    while path != (path := re.sub(r"\[[^\[\]]*\]", "", path)):
        pass
    return path


def _way_to_the_end(element: Element | None) -> Iterator[Element]:
    """Yields the elements that can still grow: each one's last child, down to the last of all."""
    while element is not None:
        yield element
        element = next(element.iterchildren(reversed=True), None)


class XmlReader(Reader):
    def __init__(self, content: IO[bytes], shape: Shape) -> None:
        self._content, self._path = content, shape.format.records or ""
        self._sections = [shape, shape.of_lines] if shape.lines else [shape]
        self._found: set[tuple[int, str]] = set()  # the section and the field of each path that has found something
        self._has_lines = False
        feed_paths = [path for section in self._sections for paths in paths_of(section) for path in paths]
        feed_paths += [self._path, (shape.lines and shape.lines.from_) or ""]
        self._unread_names = [UnreadNames(section, feed_paths, shape.limits.max_columns) for section in self._sections]
        layouts = [Layout(list(own.spellings), [], ",", kind="xml") for own in self._sections]
        names = {re.split("[/:]", _bare(own))[-1] for own in alternatives(self._path)}
        name = names.pop() if len(names) == 1 and "*" not in names else "Record"
        super().__init__(shape, replace(joined(*layouts) if shape.lines else layouts[0], record_name=name))

    def _texts(self) -> Iterator[str]:
        """Yields what the stylesheet writes for the records that are whole.

        The last of them stays in the tree and is written again, which shows whether a later element has changed it.
        """
        shape, last = self._shape, ""
        of_lines = paths_of(shape.of_lines) if shape.lines else ()
        paths = stylesheet.compile_paths(self._path, paths_of(shape), shape.lines and shape.lines.from_, of_lines)
        cache = SubpathCache(paths.subpaths)
        for root, is_whole in growing_tree(self._content, shape):
            with cache.activate(root):
                records = paths.find_records(root)
                if records and not is_whole:
                    unfinished = set(_way_to_the_end(root))
                    records = records[: next((at for at, own in enumerate(records) if own in unfinished), None)]
                require_small_records(root, records, is_whole=is_whole)
                if is_whole and not (records or last):
                    self._require_no_records(root)
                text = str(paths.write_records(root.getroottree(), count=str(len(records))))
                if not text.startswith(last) or text[len(last) : len(last) + len(_HEAD)] not in ("", _HEAD):
                    raise FileFailed(xml_errors.LATE_VALUE())
                new_text = text[len(last) :]
                self._collect_unread_names(records, paths.find_lines)
                if records and not is_whole:
                    last = text[text.rindex(_HEAD) :]
                    with cache.track_removal(records[-1]):
                        remove(records[:-1], records[-1])
            yield new_text

    def _collect_unread_names(self, records: list[Element], find_lines: etree.XPath | None) -> None:
        self._unread_names[0].add(records)
        if find_lines is not None and self._unread_names[1].is_needed:
            self._unread_names[1].add([line for record in records for line in find_lines(record)])

    def get_members(self) -> Members:
        members = self._get_section_members(0)
        return members.merge_lines(self._get_section_members(1)) if self._shape.lines else members

    def _get_section_members(self, index: int) -> Members:
        absent_columns = [name for name in self._sections[index].spellings if (index, name) not in self._found]
        return Members(absent_columns, sorted(self._unread_names[index].paths))

    def _require_no_records(self, root: Element) -> None:
        """Fails a file without records, unless their parent element exists and holds nothing that looks like one."""
        fields = {name: self._shape.fields[name] for name in self._shape.spellings}
        paths = {name: (field.from_ or [name])[0] for name, field in fields.items()}
        inside = [name for name, path in paths.items() if ".." not in path and not path.startswith("/")]
        needed = [paths[name] for name in inside if fields[name].required or name in self._shape.key]
        # Where fields read what stands beside the records, other elements are to be expected there.
        tests = (f"[{path if gives_nodes(path) else f'normalize-space({path})'}]" for path in needed)
        looks_alike = "".join(tests) if needed and len(inside) < len(paths) else "[* or @*]"
        for own in alternatives(self._path):
            above, _, name = _bare(own).rpartition("/")
            places = root.xpath(from_the_top(above)) if above.strip("/") else [] if self._shape.lines else [root]
            others = in_any_namespace(f"*[not(self::{name})]{looks_alike}")
            if places and name != "*" and not any(place.xpath(others) for place in places):
                return
        seen = dict.fromkeys(etree.QName(child).localname for child in root.iterchildren("*"))
        children = ", ".join(list(seen)[:9]) or "nothing"
        raise FileFailed(
            xml_errors.NO_RECORDS(path=self._path[:100], root=etree.QName(root).localname, children=children)
        )

    def _section(self, at: int, rows: pl.DataFrame) -> pl.DataFrame:
        shape, blank = self._sections[at], pl.lit(None, pl.String)
        cells, columns = rows["text"].str.split_exact(CELL, len(shape.spellings)).struct.unnest(), []
        for number, name in enumerate(shape.spellings, 1):
            values = stylesheet.value_in(cells.to_series(number), field := shape.fields[name])
            self._found |= {(at, name)} if values.count() else set()
            columns.append((values if field.optional_column else values.fill_null("")).alias(ORIGINAL + name))
        return rows.select(LINE, blank.alias(RAW), blank.alias(FAULT)).hstack(columns)

    def _records(self, text: str, before: int) -> pl.DataFrame:
        rows = pl.Series("text", [text]).str.split(RECORD).explode()[1:].to_frame()
        rows = rows.with_columns(pl.col("text").str.starts_with("H").alias(IS_HEAD))
        rows = rows.with_columns((pl.col(IS_HEAD).cum_sum().cast(pl.Int64) + before).alias(LINE))
        if len(long := rows.filter(pl.col("text").str.len_bytes() > self._shape.limits.max_record_size)):
            raise too_long(long[LINE][0], self._shape.limits)
        if not self._shape.lines:
            return self._section(0, rows)
        heads, lines = self._section(0, rows.filter(IS_HEAD)), self._section(1, rows.filter(~pl.col(IS_HEAD)))
        self._has_lines |= bool(len(lines))
        return interleaved(heads.with_columns(pl.lit(True).alias(IS_HEAD)), lines)

    def _joined_texts(self) -> Iterator[str]:
        waiting = list[str]()
        try:
            for text in filter(None, self._texts()):
                waiting.append(text)
                if sum(map(len, waiting)) > _MOST_TEXT:
                    yield "".join(waiting)
                    waiting = []
        except (etree.XSLTError, etree.XPathError) as error:
            raise SetupError(f"A path of the feed cannot be worked out: {error}. Check each `from`.") from None
        yield from ["".join(waiting)] if waiting else []

    def _frames(self) -> Iterator[pl.DataFrame]:
        count = 0
        for text in self._joined_texts():
            self.last_line = count = (records := self._records(text, count))[LINE][-1]
            yield from records.iter_slices(self._frame_size)
        for at, shape in enumerate(self._sections[: bool(count) + self._has_lines]):
            for name in shape.spellings:
                if (at, name) not in self._found and not shape.fields[name].optional_column:
                    path = (shape.fields[name].from_ or [name])[0]
                    raise FileFailed(xml_errors.MISSING_ELEMENT(noun="line" if at else "record", path=path, field=name))
