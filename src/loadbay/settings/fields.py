"""`[fields.NAME]` and `[[checks]]`."""

import re
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

import polars as pl
import pydantic
from pydantic import AfterValidator, NonNegativeInt, PositiveInt, StringConstraints, model_validator

from loadbay.core.schema import FieldType
from loadbay.settings.base import OneOrMore, Regex, Settings
from loadbay.settings.dates import COUNTED, date_pattern, month_numbers

MAX_PLACES = 18
MAX_DIGITS = 20

Severity = Literal["error", "warning"]
Rule = Literal[
    "required",
    "pattern",
    "one_of",
    "min",
    "max",
    "min_length",
    "max_length",
    "type",
    "scale",
    "fallback",
    "lookup",
    "standard",
]


OCCURRENCE = "_occurrence"
# Characters without a width: a soft hyphen, joiners, marks of direction, and the BOM.
INVISIBLE = (
    "\u00ad\u061c\u180e\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff"
)
_UNSPOKEN = re.compile(rf"[\s_{INVISIBLE}]")


def fold(column: str) -> str:
    """Gives a column's name as it is compared: in lower case, and without spaces or underscores."""
    return _UNSPOKEN.sub("", column).casefold()


def mentions(sql: str | None, name: str) -> bool:
    """Tells whether an expression may use a field. The name may start or end with a sign, as "net (EUR)" does."""
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql or ""))


def _zone(name: str) -> str:
    try:
        pl.Series([datetime(2000, 1, 1)]).dt.replace_time_zone(name or "none")
    except pl.exceptions.PolarsError:
        raise ValueError(f'"{name}" is not a time zone. Write it like "Europe/Berlin".') from None
    return name


def _language(name: str) -> str:
    month_numbers(name)
    return name


def _scalar(value: Any) -> Any:
    if not isinstance(value, str | int | Decimal | date | datetime):
        raise ValueError("must be a text, a number, a date, true or false.")
    return value


Scalar = Annotated[Any, AfterValidator(_scalar)]


class Field(Settings):
    from_: OneOrMore[str] = pydantic.Field(default=[], alias="from")
    """The column, or a list of its spellings. Default: the field's name. XML: an XPath, or several tried in order."""
    join: str | None = None
    """XML: if the path finds several values, they are joined by this text. Without it, that is an error."""
    value: str | None = None
    """Instead of `from`: a SQL expression over earlier fields."""
    transform: str | None = None
    """A SQL expression over this and earlier fields. Its result replaces the value that was read, except in a key."""
    at: list[PositiveInt] | None = pydantic.Field(default=None, min_length=2, max_length=2)
    """Fixed width: the first and the last character, counted from 1."""
    type: FieldType = "string"
    """The type of the value. It is never guessed from the file."""
    trim: bool = True
    """Removes white space and invisible characters at both ends."""
    required: bool = False
    """The value must not be empty. Key fields are always required."""
    pattern: Regex | None = None
    """A regular expression that the whole value must match."""
    one_of: list[Scalar] | None = None
    """The values that are allowed."""
    lookup: str | None = None
    """`NAME`: the value must be in that look-up's first column. `NAME.COLUMN`: it becomes that column's value."""
    standard: str | None = None
    """Checks a number by its name in python-stdnum, such as `iban`, `eu.vat` or `ean`."""
    approve: bool = False
    """An edit that changes the value must be approved by a second person."""
    min: Scalar = None
    """The lowest value that is allowed."""
    max: Scalar = None
    """The highest value that is allowed."""
    min_length: NonNegativeInt | None = None
    """The fewest characters that the value may have."""
    max_length: NonNegativeInt | None = None
    """The most characters that the value may have."""
    format: OneOrMore[str] = []
    """A date pattern, `excel`, `unix` or `unix_ms`, or a list tried in order. Default: ISO 8601."""
    locale: Annotated[str, AfterValidator(_language)] | None = None
    """The language of month names, such as `"de"`. Default: English."""
    first_year: int = pydantic.Field(default=1969, ge=1000, le=9900)
    """The earliest year that a two-digit year (`yy`) can mean. With 1969, `69` is 1969 and `68` is 2068."""
    timezone: Annotated[str, AfterValidator(_zone)] | None = None
    """The zone of times without an offset, such as `"Europe/Berlin"`. They are then kept as UTC."""
    zones: dict[str, Annotated[str, StringConstraints(pattern=r"^[+-][01][0-9]:[0-5][0-9]$")]] = {}
    """The offsets of the names that the pattern letter `z` reads, such as `{PST = "-08:00"}`."""
    decimal: OneOrMore[Literal[".", ","]] = pydantic.Field(default=["."], min_length=1, max_length=2)
    """The decimal mark. A list allows both marks. With `[".", ","]`, `1.250` is 1.25, and `1,250` is an error."""
    scale: int | None = pydantic.Field(default=None, ge=0, le=MAX_PLACES)
    """The number of decimal places. A value with more is an error, unless `round` is set."""
    implied_scale: int | None = pydantic.Field(default=None, ge=1, le=MAX_PLACES)
    """The decimal places of a number that is written without a mark: with 2, `001250` is 12.50."""
    negative: OneOrMore[Annotated[str, StringConstraints(min_length=1)]] = []
    """Marks before or after a number that make it negative, such as `["DR"]`."""
    positive: OneOrMore[Annotated[str, StringConstraints(min_length=1)]] = []
    """Marks before or after a number that leave it positive, such as `["CR"]`."""
    overpunch: bool = False
    """The last digit may hold the sign, as COBOL writes it: `1255{` is 12550, and `1255}` is -12550."""

    round: bool = False
    """Rounds to `scale`, half away from zero, with a warning."""
    strip: OneOrMore[str] = []
    """Texts to remove before typing, such as a currency sign."""
    case: Literal["upper", "lower"] | None = None
    """Changes the letter case before typing."""
    map: dict[str, Scalar] = {}
    """Replaces whole values, after `strip` and `case`."""
    default: Scalar = None
    """The value that an empty cell gets, without a warning."""
    fallback: Scalar = None
    """The value that an empty or unreadable cell gets, with a warning."""
    optional_column: bool = False
    """The file may lack this column.

    An upsert then keeps the table's value, unless the field has a `default` or a `fallback`.
    """
    message: str | None = None
    """Your own message for any problem of this field."""
    messages: dict[Rule, str] = {}
    """Your own messages by rule, such as `{ pattern = "Give five digits" }`. They go before `message`."""
    severity: Severity | None = None
    """Whether breaking this field's rules is an error or a warning. Default: `error`, but `warning` for `fallback`."""
    deliver: bool = True
    """With `false`, the field is read and checked, but not sent to the target."""
    auxiliary: bool = False
    """The field is only an input for a `transform` or a check, so adding it to a feed changes no key.

    It implies `deliver = false` and `optional_column = true`.
    """

    @model_validator(mode="before")
    @classmethod
    def _apply_auxiliary(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("auxiliary") is True:
            return {"deliver": False, "optional_column": True} | data
        return data

    @property
    def is_number(self) -> bool:
        return self.type in ("decimal", "integer")

    @property
    def may_be_absent(self) -> bool:
        """Tells whether a file without this column says nothing about the field."""
        return self.optional_column and self.default is None and self.fallback is None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.value is not None and (self.from_ or self.at):
            raise ValueError(f"set either `{'at' if self.at else 'from'}` or `value`, not both.")
        if self.value is not None and self.transform is not None:
            raise ValueError("`transform` changes a value that was read. Put its expression into `value` instead.")
        if self.at and self.at[0] > self.at[1]:
            raise ValueError("`at` gives the first and the last character, such as [19, 28], and not a length.")
        if both := {mark.lower() for mark in self.negative} & {mark.lower() for mark in self.positive}:
            raise ValueError(f'"{min(both)}" cannot be both `negative` and `positive`.')
        if punched := {"{", "}"} & {*self.negative, *self.positive}:
            raise ValueError(
                f'"{min(punched)}" is no mere sign: it stands for the last digit too. Set `overpunch = true`.'
            )
        dates, numbers = ["date", "datetime"], ["decimal", "integer"]
        only_for = dict.fromkeys(["format", "locale", "first_year", "zones"], dates) | {"timezone": ["datetime"]}
        only_for |= dict.fromkeys(["decimal", "negative", "positive", "overpunch"], numbers)
        only_for |= {"scale": ["decimal"], "implied_scale": ["decimal"], "min": numbers + dates, "max": numbers + dates}
        for setting, types in only_for.items():
            if setting in self.model_fields_set and self.type not in types:
                raise ValueError(f"`{setting}` needs `type` to be {' or '.join(types)}.")
        if self.round and self.scale is None:
            raise ValueError("`round` needs `scale`.")
        for pattern in self.format:
            if pattern not in COUNTED:
                date_pattern(pattern)
        return self


class Check(Settings):
    name: str
    """The name under which a row's problems show this check."""
    expect: str | None = None
    """A SQL expression over the fields. A row passes if it gives true or null."""
    call: str | None = pydantic.Field(default=None, pattern=r"^[\w.]+:\w+$")
    """Instead of `expect`: a `module:function` that takes a Polars frame of the fields, and gives a Boolean series."""
    message: str | None = None
    """The message for a row that fails the check."""
    severity: Severity = "error"
    """With `error`, a row that fails is not delivered. With `warning`, it is delivered all the same."""
    field: str | None = None
    """The field that the problem is shown at."""

    @property
    def text(self) -> str:
        return self.message or f"The check {self.name} failed" + (f", expected {self.expect}" if self.expect else "")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.expect is None) == (self.call is None):
            raise ValueError("set either `expect` or `call`.")
        return self
