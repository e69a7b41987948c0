"""Fixed width as mainframes write it: counted in bytes, and without line ends."""

import re

import polars as pl

from loadbay.core.records import ERROR_DETAIL, ROW_ID
from loadbay.errors import FileFailed
from loadbay.messages import text_errors
from loadbay.settings import Format

FILLER = "\uffff"  # Unicode keeps it for a program's own use
_LINE_END = r"\r\n|\n|\r"


def bytewise(texts: pl.Series, encoding: str) -> pl.Series:
    """Puts a filler after a character for each further byte that it takes, so that characters count as bytes."""
    letters = texts.filter(texts.str.len_bytes() != texts.str.len_chars()).str.extract_all(r"[^\x00-\x7f]")
    sizes = {
        letter: len((letter * 2).encode(encoding, "replace")) - len(letter.encode(encoding, "replace"))
        for letter in letters.explode().drop_nulls().unique()
    }
    wide = {letter: letter + FILLER * (size - 1) for letter, size in sizes.items() if size > 1}
    return texts.str.replace_many(wide) if wide else texts


class RecordEnds:
    """Puts a line end after each record of a text that has none. A text that has them stays as it is."""

    def __init__(self, format: Format) -> None:
        self._format, self._length, self._rest = format, format.record_length or 0, ""
        self._is_needed: bool | None = None

    def __call__(self, text: str, *, is_last: bool) -> str:
        length, in_bytes = self._length, self._format.width_in == "bytes"
        if self._is_needed is False:
            return text
        runs = re.split(_LINE_END, self._rest + text)
        runs = bytewise(pl.Series(runs), self._format.encoding).to_list() if in_bytes else runs
        if self._is_needed is None:
            is_ours = ROW_ID in runs[0][:100_000] or ERROR_DETAIL in runs[0][:100_000]
            is_whole = len(runs[0]) % length == 0 or not "".join(runs[1:]).strip("\x1a")
            self._is_needed = len(runs[0]) > length and is_whole and not is_ours
            if not self._is_needed:
                return text
        last = runs.pop().rstrip("\x1a") if is_last else runs.pop()
        whole = len(last) - len(last) % length
        runs, self._rest = [*runs, last if is_last else last[:whole]], last[whole:].replace(FILLER, "")
        records = [run[at : at + length] for run in runs for at in range(0, len(run), length)]
        if any(len(run) % length for run in runs) or any(record[0] == FILLER for record in records):
            raise FileFailed(text_errors.PARTIAL_RECORD(length=length, unit=self._format.width_in))
        return "".join(record + "\n" for record in records).replace(FILLER, "")
