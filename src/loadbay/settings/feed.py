"""A whole feed file, and what follows from its settings taken together."""

import hashlib
import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
from pydantic import model_validator

from loadbay.core.schema import Schema
from loadbay.settings.base import OneOrMore, Seconds, Settings
from loadbay.settings.extending import Provenance
from loadbay.settings.fields import OCCURRENCE, Check, Field, fold, mentions
from loadbay.settings.files import Format, Limits
from loadbay.settings.gate import GateSettings, Snapshot
from loadbay.settings.lines import Lines
from loadbay.settings.lookups import Lookup
from loadbay.settings.project import AlertSettings
from loadbay.settings.shape import Shape
from loadbay.settings.source import SourceSettings
from loadbay.settings.target import TargetSettings


class Feed(Settings, Shape):
    extends: str | None = None
    """The file whose settings this feed starts from, or the standard `loadbay:en16931` or `loadbay:camt053`."""
    title: str | None = None
    """Names the feed for people."""
    key: OneOrMore[str] = []
    """The fields that identify a row."""
    on_duplicate: Literal["reject", "repair", "replace"] = "reject"
    """What becomes of a row whose key an earlier row has."""
    on_same_file: Literal["fail", "import"] = "fail"
    """Without `key`: what becomes of a file with the bytes of an earlier one."""
    delete_when: str | None = None
    """A SQL expression over the fields. A row for which it is true deletes its key."""
    retention: Seconds | None = None
    """How long the contents of finished rows are kept, such as `"90d"`. Default: for ever."""
    clear_within: Seconds | None = pydantic.Field(default=None, gt=0)
    """An open row is overdue this long after its file came, such as `"2d"`."""
    amount: str | None = None
    """The field whose values `loadbay totals` adds up."""
    currency: str | None = None
    """The field that tells which amounts belong together."""
    source: SourceSettings
    format: Format = Format()
    limits: Limits = Limits()
    lookups: dict[str, Lookup] = {}
    fields: dict[str, Field] = pydantic.Field(min_length=1)
    checks: list[Check] = []
    lines: Lines | None = None
    snapshot: Snapshot | None = None
    gate: GateSettings = GateSettings()
    target: TargetSettings | None = None
    alerts: AlertSettings | None = None

    _path: Path = pydantic.PrivateAttr()
    _provenance: Provenance = pydantic.PrivateAttr()

    @model_validator(mode="before")
    @classmethod
    def _with_occurrence(cls, data: Any) -> Any:
        """Declares `_occurrence` as a field that is not delivered, if the key names it and the feed does not."""
        fields, key = (data.get("fields"), data.get("key")) if isinstance(data, dict) else (None, None)
        if fields and isinstance(fields, dict) and isinstance(key, list) and OCCURRENCE in key:
            counted = {"value": OCCURRENCE, "type": "integer", "deliver": False}
            return data | {"fields": fields | {OCCURRENCE: fields.get(OCCURRENCE, counted)}}
        return data

    @model_validator(mode="before")
    @classmethod
    def _without_header(cls, data: Any) -> Any:
        """Makes `format.header = false` the default for a feed with record types and `format.columns`."""
        format, lines = (data.get("format"), data.get("lines")) if isinstance(data, dict) else (None, None)
        is_typed = isinstance(lines, dict) and "head_record" in lines
        has_columns = isinstance(format, dict) and "columns" in format
        return data | {"format": {"header": False, **data["format"]}} if is_typed and has_columns else data

    def model_post_init(self, context: Any) -> None:
        self._path = context["path"]
        self._provenance = context.get("provenance") or Provenance([self.file])

    def file_of(self, setting: str) -> str:
        """Gives the file that holds a setting: the feed's own, or one that it extends."""
        return self._provenance.file_of(setting)

    @property
    def is_current(self) -> bool:
        """Tells whether its files are still as they were read."""
        return self._provenance.is_current(self.project)

    @property
    def base(self) -> str | None:
        """The last file in the chain of `extends` that is no standard. Feeds with the same base are partners."""
        extended = [file for file in self._provenance.files[1:] if not file.startswith("loadbay:")]
        return extended[-1] if extended else None

    @property
    def used_lookups(self) -> list[str]:
        fields = [*self.fields.values(), *(self.lines.fields.values() if self.lines else ())]
        return sorted({field.lookup.partition(".")[0] for field in fields if field.lookup})

    @property
    def deletes(self) -> bool:
        return bool(self.snapshot or self.delete_when)

    @property
    def skips_unchanged(self) -> bool:
        """Tells whether a row that equals the last one sent is left out. A table target compares the rows itself."""
        if not self.target or self.target.kind == "table":
            return False
        return self.target.skip_unchanged if "skip_unchanged" in self.target.model_fields_set else bool(self.snapshot)

    @property
    def keeps_ledger(self) -> bool:
        """Tells whether the stage must know the last row that was sent for each key."""
        return bool(self.snapshot) or self.skips_unchanged

    @property
    def deciding_fields(self) -> set[str]:
        """The fields that tell which key a row has, and whether it deletes that."""
        used = [name for name in self.fields if mentions(self.delete_when, name)]
        return set[str]().union(*map(self.inputs_of, [*self.key, *used]))

    def inputs_of(self, name: str) -> set[str]:
        """Gives this field's name, and the names of all fields that it is computed from."""
        earlier, sql = takewhile(lambda other: other != name, self.fields), self.fields[name].value or ""
        return {name}.union(*(self.inputs_of(other) for other in earlier if mentions(sql, other)))

    def get_value_inputs(self, name: str) -> set[str]:
        """As `inputs_of`, but with the inputs of each `transform`, which change a value and never a key."""
        field = self.fields[name]
        earlier_names = takewhile(lambda other: other != name, self.fields)
        used_names = (other for other in earlier_names if mentions(field.value or field.transform, other))
        return {name}.union(*map(self.get_value_inputs, used_names))

    @property
    def confidential_fields(self) -> set[str]:
        """The fields of the head and of the lines whose values come from a look-up, or are computed from such a one."""
        fields = [*self.fields.items(), *(self.lines.fields.items() if self.lines else ())]
        names = {name for name, field in fields if "." in (field.lookup or "")}
        while True:
            expressions = ((name, field.value or field.transform) for name, field in fields)
            derived = {name for name, sql in expressions if any(mentions(sql, other) for other in names)}
            if derived <= names:
                return names
            names |= derived

    @property
    def name(self) -> str:
        return self._path.stem

    @property
    def project(self) -> Path:
        """The folder that relative paths start at."""
        return self._path.parent.parent

    @property
    def file(self) -> str:
        return f"feeds/{self._path.name}"

    @property
    def counts_occurrences(self) -> bool:
        sql = [*(field.value or "" for field in self.fields.values()), *(check.expect or "" for check in self.checks)]
        return any(re.search(rf"\b{OCCURRENCE}\b", text) for text in sql)

    @property
    def record_schema(self) -> Schema:
        return Schema({name: field.type for name, field in self.fields.items()})

    @property
    def delivered(self) -> Schema:
        """The fields that go to the target."""
        types = {name: field.type for name, field in self.fields.items() if field.deliver}
        return Schema(types, self.of_lines.delivered if self.lines else None)

    @property
    def of_lines(self) -> Self:
        assert self.lines
        return super().of_lines.but(checks=self.lines.checks, amount=None, currency=None, delete_when=None)

    @property
    def key_inputs(self) -> list[str]:
        return sorted(set[str]().union(*map(self.inputs_of, self.key)))

    @property
    def name_pattern(self) -> str | None:
        return self.source.name_pattern

    @property
    def document_columns(self) -> list[str]:
        """The columns by which a row of `target.lines_table` names its document."""
        return list(self.target.lines_link if self.target else ()) or self.key

    @property
    def of_lines_table(self) -> Self:
        """Gives the rows of `target.lines_table` as a feed of their own: each has `document_columns`, and a line."""
        assert self.lines and self.target
        target = self.target.but(table=self.target.lines_table, table_type=self.target.lines_table_type)
        target = target.but(columns=None, mode="insert", lines_table=None, lines_table_type=None, delete_procedure=None)
        links = {column: self.fields.get(name, Field(type="integer")) for column, name in target.lines_link.items()}
        fields = (links or {name: self.fields[name] for name in self.key}) | self.lines.fields
        key, target = self.document_columns + self.lines.key, target.but(lines_link={})
        return self.but(fields=fields, lines=None, key=key, on_duplicate="reject", target=target)

    @property
    def of_deletes(self) -> Self:
        """Gives the keys that `target.delete_procedure` takes as a feed of their own."""
        assert self.target
        target = self.target.but(procedure=self.target.delete_procedure, table_type=self.target.delete_table_type)
        target = target.but(columns=None, lines_table=None, lines_table_type=None, delete_procedure=None)
        return self.but(fields={name: self.fields[name] for name in self.key}, lines=None, target=target)

    @property
    def upserts(self) -> bool:
        mode = self.target.mode if self.target else None
        return mode == "upsert" if mode else self.on_duplicate == "replace"

    @property
    def writes_whole_files(self) -> bool:
        return self.target is not None and self.target.transaction == "file"

    @property
    def waits_until_complete(self) -> bool:
        return self.gate.complete or self.writes_whole_files

    @property
    def guarded(self) -> list[str]:
        """The fields whose values need a second person to change. A guarded amount takes its currency with it."""
        with_amount = self.currency if self.amount and self.fields[self.amount].approve else None
        return [name for name, field in self.fields.items() if field.approve or name == with_amount]

    @property
    def guarded_inputs(self) -> set[str]:
        """The fields whose cells need a second person to change: those behind a guarded field, the key or a delete."""
        return self.deciding_fields.union(*map(self.get_value_inputs, self.guarded)) if self.needs_four_eyes else set()

    @property
    def needs_four_eyes(self) -> bool:
        return any(field.approve for own in (self, self.lines) if own for field in own.fields.values())

    @property
    def moves_after_delivery(self) -> bool:
        return self.source.move_after == "delivery" and self.target is not None

    def for_keys_alone(self) -> Self:
        """Gives the feed for reading a list of what the target holds, which may lack other columns and the trailer."""
        is_computed = any(self.fields[name].value for name in self.key)
        fields = {
            name: field if is_computed or name in self.key else field.but(optional_column=True)
            for name, field in self.fields.items()
        }
        lines = self.lines and self.lines.but(
            fields={n: f.but(optional_column=True) for n, f in self.lines.fields.items()}
        )
        own = self.but(fields=fields, lines=lines, source=self.source.but(name_pattern=None))
        own = own.but(format=self.format.but(trailer=None, preamble=[]))
        if self.format.counts_records or (lines and lines.stand_apart):  # nobody exports keys so, and the list is CSV
            named = {name: field.but(from_=self.spellings.get(name, [])) for name, field in fields.items()}
            lines = lines and lines.but(pattern=None, member=None, sheet=None)
            own = own.but(fields=named, lines=lines, format=Format(encoding=self.format.encoding))
        return own

    def text_behind(self, name: str) -> list[str]:
        """Gives the text fields whose cells reach this field: through its expression, or by sharing its column."""
        if (sql := self.fields[name].value) is None:
            own = set(map(fold, self.spellings[name]))
            sharing = (other for other, spellings in self.spellings.items() if own & set(map(fold, spellings)))
            return [other for other in sharing if self.fields[other].type == "string"]
        earlier = takewhile(lambda other: other != name, self.fields)
        used = (o for o in earlier if self.fields[o].type == "string" and mentions(sql, o))
        return [source for other in used for source in self.text_behind(other)]

    def with_spellings_of(self, settings: Mapping[str, Any]) -> Self:
        """Gives a feed whose fields have the names and columns that they had under an earlier `rules_json`."""
        fields = {
            name: Field.model_validate({key: field[key] for key in ("from", "value") if key in field})
            for name, field in settings["fields"].items()
        }
        return self.but(fields=fields)

    def rules_json(self) -> str:
        """Gives all settings that decide a row's verdict, and none that holds a secret."""
        deciding = {"key", "on_duplicate", "delete_when", "format", "fields", "checks", "lines"}
        return self.model_dump_json(include=deciding, by_alias=True, exclude_unset=True)

    @property
    def rules_version(self) -> str:
        return hashlib.sha256(self.rules_json().encode()).hexdigest()[:12]
