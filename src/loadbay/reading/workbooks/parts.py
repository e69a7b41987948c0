"""The parts of an `.xlsx` archive. The large ones are cut into pieces, so that none is ever in memory whole."""

import codecs
import html
import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import IO, Any
from urllib.parse import unquote

from defusedxml.ElementTree import iterparse

from loadbay.errors import FileFailed
from loadbay.messages import workbook_errors
from loadbay.reading.unpacking import check_size
from loadbay.settings import Limits

_MOST_UNPACKED = 1000**3
_MOST_OUTSIDE_SHEETS = 200 * 1000**2  # the shared texts are held in memory
_PIECE = 2**21
_LONGEST_ELEMENT = 2**24


def too_large() -> FileFailed:
    return FileFailed(workbook_errors.TOO_LARGE())


class Parts:
    def __init__(self, stream: IO[bytes], limits: Limits) -> None:
        self._archive = zipfile.ZipFile(stream)
        # Names match in any letter case, and some programs write them with backslashes.
        self._parts = {part.filename.replace("\\", "/").lower(): part for part in self._archive.infolist()}
        check_size(size := sum(part.file_size for part in self._parts.values()), limits)
        if size > _MOST_UNPACKED:
            raise too_large()

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._parts

    def _open(self, name: str, *, is_sheet: bool = False) -> IO[bytes]:
        if name not in self:
            raise ValueError(f"it lacks the part {name}")
        if not is_sheet and self._parts[name.lower()].file_size > _MOST_OUTSIDE_SHEETS:
            raise too_large()
        return self._archive.open(self._parts[name.lower()])

    def elements(self, name: str) -> Iterator[tuple[str, str, dict[str, str]]]:
        """Yields each element's parent, name and attributes, all without their namespaces."""
        path: list[Any] = []
        with self._open(name) as source:
            for event, element in iterparse(source, ("start", "end")):
                if event == "end":
                    path.pop()
                    path[-1].remove(element) if path else None
                    continue
                parent, own = (tag.rpartition("}")[2] for tag in (path[-1].tag if path else "", element.tag))
                yield parent, own, {key.rpartition("}")[2]: value for key, value in element.attrib.items()}
                path.append(element)

    def related(self, name: str) -> dict[str, tuple[str, str]]:
        """Gives the kind and the name of each part that this one refers to, by the reference's id."""
        folder, own = posixpath.split(name)
        found = (each for _, _, each in self.elements(posixpath.join(folder, "_rels", f"{own}.rels")) if "Id" in each)

        def named(target: str) -> str:
            return posixpath.normpath(posixpath.join("/", folder, unquote(target).replace("\\", "/"))).lstrip("/")

        return {each["Id"]: (posixpath.basename(each["Type"]), named(each["Target"])) for each in found}

    def _markup(self, name: str, *, is_sheet: bool) -> Iterator[str]:
        """Yields a part's text without comments, and its tags without the prefix that the first one has."""
        with self._open(name, is_sheet=is_sheet) as source:
            start = source.read(2)
            source.seek(0)
            encoding = "utf-16" if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8"
            rest, prefix = "", None
            for block in codecs.iterdecode(iter(partial(source.read, _PIECE), b""), encoding):
                text = re.sub(r"(?s)<!--.*?-->", "", rest + block) if "<!" in block or "<!" in rest else rest + block
                end = text.find("<!--") if "<!--" in text else max(0, text.rfind("<"))
                text, rest = text[:end], _short(text[end:])
                if prefix is None:
                    prefix = found[1] if (found := re.search(r"<([\w.-]+:)(?:worksheet|sst)\b", text)) else ""
                yield text.replace(f"<{prefix}", "<").replace(f"</{prefix}", "</") if prefix else text
            if not re.match(r"</[\w.:-]+\s*>|<[^>]*/>", rest):
                raise ValueError(f"its part {name} is cut short")
            yield rest.replace(prefix or "\0", "")

    def pieces(self, name: str, container: str, tag: str) -> Iterator[tuple[bool, str]]:
        """Yields True with a run of whole elements of this tag, and False with what stands before and after all."""
        texts, start, rest = self._markup(name, is_sheet=tag == "row"), re.compile(rf"<{tag}[\s/>]"), ""
        for text in texts:
            if found := start.search(text):
                yield False, text[: found.start()]
                rest = text[found.start() :]
                break
            yield False, text
        while rest:
            inside, closing, after = rest.partition(f"</{container}")
            if closing:
                yield from [(True, _plain(_short(inside))), (False, after)]
                yield from ((False, text) for text in texts)
                return
            if (cut := rest.rfind(f"<{tag}")) > 0:
                yield True, _plain(rest[:cut])
            if (more := next(texts, None)) is None:
                raise ValueError(f"its part {name} is cut short")
            rest = _short(rest[max(0, cut) :]) + more


def _plain(xml: str) -> str:
    return re.sub(r"(?s)<!\[CDATA\[(.*?)\]\]>", lambda found: html.escape(found[1]), xml)


def _short(text: str) -> str:
    if len(text) > _LONGEST_ELEMENT:
        raise FileFailed(workbook_errors.ELEMENT_TOO_LARGE())
    return text
