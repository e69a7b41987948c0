"""`[target]`."""

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import PositiveInt, model_validator

from loadbay.settings.base import Number, Seconds, Settings
from loadbay.settings.fields import Scalar

_COMMON = {"batch_size", "max_refusals", "skip_unchanged"}
_DATABASE = {"url", "timeout", "receipts", "transaction"}
_OF_HTTP = {"method", "headers", "oauth", "connections", "max_per_second", "max_attempts"}
_OF_TLS = {"client_cert", "client_key", "ca_file"}
_READING_ANSWERS = {"success_statuses", "results", "refused_if", "answer"}
_OF_PROCEDURES = {"procedure", "table_type", "columns", "lines_table_type", "success_codes"}
_OF_KIND = {
    "table": _DATABASE | {"table", "lines_table", "lines_link", "mode", "create", "connections", "on_delete"},
    "procedure": _DATABASE | _OF_PROCEDURES | {"table", "lines_table", "delete_procedure", "delete_table_type"},
    "HTTP": {"url", "timeout", "delete_url"} | _OF_HTTP | _OF_TLS | _READING_ANSWERS,
    "Python": {"call", "delete_call"},
}
WAYS_TO_DELETE = {"table": "on_delete", "procedure": "delete_procedure", "HTTP": "delete_url", "Python": "delete_call"}


def _jmespath(expression: str) -> str:
    import jmespath

    try:
        jmespath.compile(expression)
    except ValueError as error:
        raise ValueError(f"not a usable JMESPath: {str(error).splitlines()[0].rstrip(':')}.") from None
    return expression


def _on_delete(value: Any) -> Any:
    if value != "delete" and not (value and isinstance(value, dict)):
        raise ValueError('must be "delete", or values such as { active = false }.')
    return value


JmesPath = Annotated[str, pydantic.AfterValidator(_jmespath)]


class OAuth(Settings):
    token_url: str = pydantic.Field(repr=False)
    """Where client credentials are exchanged for a token."""
    client_id: str
    """The client id that the service has issued."""
    client_secret: str = pydantic.Field(repr=False)
    """The client secret, best as `${NAME}`."""
    scope: str | None = None
    """The rights to ask for, with spaces between them."""
    refresh_token: str | None = pydantic.Field(default=None, repr=False)
    """A refresh token, best as `${NAME}`. Some services, such as Gmail, do not accept client credentials alone."""
    params: dict[str, str] = pydantic.Field(default={}, repr=False)
    """Further fields of the request for a token, such as `audience`."""


class TargetSettings(Settings):
    url: str | None = pydantic.Field(default=None, repr=False)
    """The target's address: `sqlite:///FILE`, `postgresql://`, `mysql://`, `mssql://`, `http://` or `https://`.

    In an HTTP address, `{field}` stands for the row's value of that field.
    """
    table: str | None = None
    """The table, as `NAME` or `SCHEMA.NAME`. With `procedure`, it is the table that the procedure writes to."""
    lines_table: str | None = None
    """The table for a document's lines. Each row has the key's fields too."""
    lines_link: dict[str, str] = {}
    """Links lines to their head by a column of the head's table instead of the key: `{ invoice_id = "id" }`."""
    mode: Literal["insert", "upsert"] | None = None
    """How rows are written to a table. Default: `upsert` under `on_duplicate = "replace"`, otherwise `insert`."""
    create: bool = False
    """Makes the table when it is missing."""
    skip_unchanged: bool = True
    """An upsert leaves rows unwritten that would not change. Turn it off if triggers must see them.

    Other targets are not sent a row that equals the last one for its key. For them it is on only under `[snapshot]`.
    """
    on_delete: Annotated[Literal["delete"] | dict[str, Scalar] | None, pydantic.BeforeValidator(_on_delete)] = None
    """A table: `"delete"`, or the values that a deleted row gets instead, such as `{ active = false }`."""
    delete_procedure: str | None = None
    """A procedure that takes a batch of keys to delete."""
    delete_table_type: str | None = None
    """SQL Server: the type of the table-valued parameter of `delete_procedure`."""
    delete_url: str | None = pydantic.Field(default=None, repr=False)
    """HTTP: the address that takes a `DELETE`, with each of the key's fields as `{field}`."""
    delete_call: str | None = pydantic.Field(default=None, pattern=r"^[\w.]+:\w+$")
    """A Python function that takes a batch of keys to delete."""
    receipts: bool | None = None
    """Records each write in `loadbay_receipt`. Default: true for `insert` and procedures."""
    transaction: Literal["batch", "file"] = "batch"
    """With `file`, a database gets each file whole or not at all. It implies `gate.complete` and `receipts`."""
    connections: int = pydantic.Field(default=2, ge=1, le=64)
    """PostgreSQL tables and HTTP: how many writes may run at once. For HTTP the default is 1."""
    procedure: str | None = None
    """A PostgreSQL or SQL Server procedure that takes a batch."""
    table_type: str | None = None
    """SQL Server: the type of the procedure's table-valued parameter."""
    lines_table_type: str | None = None
    """SQL Server: the type of the procedure's second parameter, which takes the lines with the key's fields."""
    columns: list[str] | None = None
    """SQL Server: the fields in the order of the columns of `table_type`. Default: the feed's order."""
    success_codes: list[int] = pydantic.Field(default=[0], min_length=1)
    """SQL Server: the procedure's return codes that mean success. Any other rolls the call back."""

    method: Literal["POST", "PUT", "PATCH"] = "POST"
    """HTTP: the method of the requests that send rows."""
    headers: dict[str, str] = pydantic.Field(default={}, repr=False)
    """HTTP: the headers of every request, such as `{ Authorization = "Bearer ${TOKEN}" }`."""
    oauth: OAuth | None = None
    client_cert: str | None = None
    """HTTP: the PEM file of a client certificate. It may hold the key too."""

    client_key: str | None = None
    """HTTP: the PEM file with the key of `client_cert`. The key must have no passphrase."""

    ca_file: str | None = None
    """HTTP: a PEM file of authorities that are trusted beside the usual ones."""

    max_per_second: Number | None = pydantic.Field(default=None, gt=0)
    """HTTP: the most requests in a second."""
    max_attempts: PositiveInt = 10
    """HTTP: how often a request is tried if it keeps failing while others succeed."""
    success_statuses: list[Annotated[int, pydantic.Field(ge=200, le=599)]] = []
    """HTTP: statuses beside 2xx that mean accepted, such as `[303]`."""
    refused_if: JmesPath | None = None
    """HTTP: a JMESPath into the response. If it gives true, the rows count as refused despite a 2xx status."""
    answer: JmesPath | None = None
    """HTTP: a JMESPath to what is kept as the row's `answer`, such as a new document number."""
    results: JmesPath | None = None
    """HTTP: a JMESPath to one result for each row, in order. `refused_if` and `answer` then apply to each."""
    call: str | None = pydantic.Field(default=None, pattern=r"^[\w.]+:\w+$")
    """Instead of `url`: a Python function that takes each batch of rows, as `module:function`."""
    batch_size: PositiveInt | None = None
    """The most rows in one write. Default: 1 for HTTP, otherwise what suits the target."""
    timeout: Seconds | None = pydantic.Field(default=None, gt=0)
    """How long one write may take. Default: 30 s for HTTP, 5 minutes for a database."""
    max_refusals: PositiveInt = 1000
    """Delivery of the feed pauses once the target has refused this many rows in succession."""

    @property
    def kind(self) -> str:
        if self.call:
            return "Python"
        return "procedure" if self.procedure else "table" if self.table else "HTTP"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.url or self.call):
            raise ValueError("set `url`, or `call` for a Python function.")
        if self.kind == "HTTP" and not (self.url or "").lower().startswith(("http", "${")):
            raise ValueError("a database needs `table` or `procedure`.")
        if self.transaction == "file" and self.receipts is False:
            raise ValueError('`transaction = "file"` needs `receipts`, which tell after a crash if a file went in.')
        if self.client_key and not self.client_cert:
            raise ValueError("`client_key` needs `client_cert`.")
        if self.results and not (self.refused_if or self.answer):
            raise ValueError("`results` needs `refused_if` or `answer`, which say what to take from each result.")
        if stray := sorted(self.model_fields_set - _COMMON - _OF_KIND[self.kind]):
            raise ValueError(f"`{stray[0]}` does not apply to {self.kind} targets. Remove it.")
        return self
