"""Drafts a feed from a sample file."""

import re
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
import pydantic

from loadbay.core.records import FAULT, LINE, ORIGINAL
from loadbay.drafting import trees
from loadbay.drafting.asides import asides
from loadbay.drafting.documents import with_lines
from loadbay.drafting.draft import Draft, DraftField, field_names, snake_case
from loadbay.drafting.guessing import guess, names_an_id
from loadbay.drafting.layout import fixed_fields, likely_header, long_separator
from loadbay.errors import FileFailed, UsageError
from loadbay.messages import Message, file_errors, text_errors
from loadbay.reading import open_reader
from loadbay.reading.dialect import Dialect
from loadbay.reading.header import Header, name_columns
from loadbay.reading.text import Text
from loadbay.reading.unpacking import members_of, reject_edi, require_text, unpack
from loadbay.rules import values
from loadbay.settings import Field, Format, PlainTable, Shape, fold

_MOST_CELLS = 10_000_000
_LINES_SEARCHED = 300
_NULLS = ["NULL", "\\N"]


class _Sample:
    """A sample file, with the `[format]` that reads it best."""

    header: Header | None = None

    def __init__(self, file: Path, encoding: str) -> None:
        self._file, self.notes, self.fields = file, list[str](), {"unknown": {"optional_column": True}}
        self.format: dict[str, Any] = {"encoding": encoding} if encoding != "utf-8" else {}
        self._pick_member()
        self._find_kind()
        self.records = self._read()
        for setting in ({"loose_quotes": True}, {"long_rows": "trim"}) if self.header and self._malformed() else ():
            if not self._read(**setting)[FAULT].count() and (
                "loose_quotes" in setting or self._malformed() == len(self.records)
            ):
                self.format |= setting
                self.records = self._read()
                break
        self._skip_asides()

    def _malformed(self) -> int:
        return self.records[FAULT].count()

    def _shape(self, fields: dict[str, Any] | None = None, **format: Any) -> PlainTable:
        format = {"header_within": _LINES_SEARCHED} | self.format | format
        return PlainTable.model_validate({"fields": fields or self.fields, "format": format})

    def _pick_member(self) -> None:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(self._file) as archive:
            if (names := members_of(archive))[1:] and "[Content_Types].xml" not in names:
                largest = max(names, key=lambda name: archive.getinfo(name).file_size)
                glob = re.sub(r"[\d\[\]]+", "*", PurePosixPath(largest).name)
                is_clear = sum(PurePosixPath(name).match(glob) for name in names) == 1
                self.format["member"] = glob if is_clear else largest.replace("[", "[[]")
                self.notes.append(
                    f"CHOOSE the `member`. This is the largest, and the others are left out: {', '.join(names[:9])}"
                )

    def _find_kind(self) -> None:
        with self._file.open("rb") as stream:
            kind, content = unpack(stream, self._shape())
            if kind == "other":
                require_text(content)
                reject_edi(content)
            head = Text(content, self._shape()).head if kind == "other" else []
            lines = [line.rstrip("\r\n") for line in head if line.strip()]
        if lines and lines[0].lstrip().startswith("{"):
            self.format["kind"] = "jsonl"
        elif lines and (separator := long_separator(lines)):
            self.format["delimiter"] = separator
        elif lines and (fixed := fixed_fields(lines)):
            self.fields = fixed[0]
            self.format |= {"kind": "fixed"} | ({"header": True} if fixed[1] else {})
            self.notes.append(
                "CHOOSE each field's `at` by the sender's description: fields that touch cannot be told apart here."
            )
            self.notes.append("For an amount without a decimal mark, set `implied_scale`.")

    def _read(self, **format: Any) -> pl.DataFrame:
        def find(head: list[str], shape: Shape, dialects: list[Dialect]) -> Header:
            self.header = likely_header(head, shape, dialects)
            return self.header

        with self._file.open("rb") as stream:
            reader, frames = open_reader(stream, self._shape(**format), find), list[pl.DataFrame]()
            for frame in reader:
                frames.append(frame)
                if sum(map(len, frames)) * frame.width > _MOST_CELLS:
                    break
        self.layout = reader.layout
        names = [FAULT, *(ORIGINAL + column for column in reader.layout.columns)]
        return pl.concat(frames) if frames else pl.DataFrame(schema=dict.fromkeys(names, pl.String))

    def _skip_asides(self) -> None:
        if self.header and (found := list(asides(self.records, self.header.dialect.delimiter))):
            pattern = "|".join(dict.fromkeys(pattern for _, _, pattern in found))
            if len(rest := self._read(skip_rows=pattern)) == len(self.records) - len({line for line, _, _ in found}):
                self.records, self.format["skip_rows"] = rest, pattern
                self.notes += [
                    f"Line {line} looks like {what}, so `skip_rows` skips it." for line, what, _ in found[:5]
                ]
            else:
                self.notes.append(f"CHOOSE a pattern for `skip_rows`: line {found[0][0]} looks like {found[0][1]}.")

    def columns(self) -> dict[str, str]:
        """Gives what `from` must say for each column that is worth a field, with its name in the records."""
        if not self.header:
            return {name: name for name in self.layout.columns if name not in (*self.layout.unnamed, "unknown")}
        times, found = Counter(fold(cell.replace("\0", "")) for cell in self.header.cells), {}
        for number, (cell, name) in enumerate(zip(self.header.cells, name_columns(self.header), strict=True), 1):
            if name and fold(name) == fold(cell) and times[fold(cell)] == 1 and fold(cell):
                found[name] = name
            elif name and (self.records[ORIGINAL + name].str.strip_chars() != "").any():
                found[f"column_{number}"] = name
        return found

    def finish(self, fields: dict[str, Any]) -> None:
        """Adds what the header, and the workbook's other sheets, call for."""
        if not self.header:
            return
        if not self.header.end:
            self.format |= {"header": False, "columns": self.header.cells}
            self.notes.append("CHOOSE names for the columns, here and in each `from`: the first line looks like data.")
        elif not any(self.records[ORIGINAL + name].str.contains(r"\d").any() for name in self.layout.columns):
            self.notes.append(
                f"CHOOSE: line {self.header.start + 1} is taken for the header, but nothing tells it from a row."
            )
        if self.header.start >= Format().header_within:
            self.format["header_within"] = 2 * self.header.start
        if self.layout.kind == "workbook":
            with self._file.open("rb") as stream:
                if sheets := (reader := open_reader(stream, self._shape(fields, sheet="*"))).layout.sheets:
                    self.format["sheet"] = "*"
                    self.notes.append(f"These sheets have the same columns, and all are read: {', '.join(sheets)}.")
            self.notes += [f"Left out is the {text}." for text in reader.skipped if text.startswith("sheet")]


def _likely_key(names: list[str], unique: list[str], rows: int, file: Path) -> list[str]:
    """Guesses the key: a unique column that is named like an id, and either stands first or is named like the file."""
    ids = [name for name in unique if names_an_id(name)]
    start = re.findall(r"[^\W\d_]{1,4}", snake_case(file.stem))[:1]
    own = [name for name in ids if name == "id" or name.split("_")[0][:4] in start]
    return own[:1] if own and rows > 1 else ids if ids == names[:1] and rows > 2 else []


def draft(file: Path, encoding: str) -> Draft:
    try:
        return trees.draft(file, encoding) or _draft(_Sample(file, encoding), file)
    except pydantic.ValidationError as error:
        if "encoding" in error.errors()[0]["loc"]:
            raise UsageError(f'"{encoding}" is not an encoding. Try "utf-8", "cp1252" or "utf-16".') from None
        raise UsageError(f"No feed can be drafted from {file.name}: {error.errors()[0]['msg']}") from None
    except FileFailed as failure:
        raise UsageError(
            f"No feed can be drafted from {file.name}. {_explain_failure(failure.get_message())}"
        ) from None


def _explain_failure(message: Message) -> str:
    """Render `message`. Where its advice names a setting that `init` lacks, give the advice for `init`."""
    if message.code == text_errors.WRONG_ENCODING.code:
        return f'{message.render(None)} Give --encoding as the sender\'s, such as "cp1252" or "utf-16".'
    if message.code == file_errors.UNEXPECTED_ENCRYPTION.code:
        return f"{message.render(None)} Draft from a decrypted copy, and then set `source.pgp_key`."
    return str(message)


def _draft(sample: _Sample, file: Path) -> Draft:
    records, columns = sample.records, sample.columns()
    if not (names := field_names(columns)):
        raise FileFailed("No column has a name or a value.")
    whole, malformed = records.filter(pl.col(FAULT).is_null()), records.drop_nulls(FAULT)
    texts = {column: values.clean(whole[ORIGINAL + name], Field(), []) for column, name in columns.items()}
    nulls = [null for null in _NULLS if any((text == null).any() for text in texts.values())]

    fields, unique = [], []
    for column, name in names.items():
        filled = texts[column].filter(~texts[column].is_in(nulls))
        settings, notes = guess(name, filled.unique(maintain_order=True))
        if 0 < len(filled) == len(whole):
            notes.append("required = true  # it is never empty in the sample")
            if filled.n_unique() == len(whole) and settings.get("type") in (None, "integer"):
                unique.append(name)
        if sample.header and sample.header.end and re.fullmatch(r"column_\d+", column):
            notes.append("This column has no name of its own, so it is read by its position.")
        at = {"at": span} if (span := sample.layout.spans.get(column)) else {}
        fields.append(DraftField(name, {"from": column} | at | settings, notes))

    sample.finish({name: {"from": column} for column, name in names.items()})
    if len(malformed):
        fault = Message.from_json(malformed[FAULT][0])
        sample.notes.append(f"Malformed in the sample: {len(malformed):,}. Line {malformed[LINE][0]}: {fault}.")
    key = _likely_key(list(names.values()), unique, len(whole), file)
    candidates = f" Unique in the sample, perhaps by chance: {', '.join(unique[:5])}." if unique else ""
    about = f"Drafted from {len(records):,} rows of {file.name}. Other files may hold what these rows do not show."
    guessed = "A guess: it is unique in the sample. A key cannot change once the feed has rows."
    lacking = f"CHOOSE the fields that identify a row. Without a key, no row counts as a duplicate.{candidates}"
    format = sample.format | ({"nulls": nulls} if nulls else {})
    flat = Draft(about, fields, key, guessed if key else lacking, f"*{file.suffix.lower()}", format, sample.notes)
    is_flat = key or sample.layout.kind == "jsonl"
    return flat if is_flat else with_lines(flat, {name: texts[column] for column, name in names.items()})
