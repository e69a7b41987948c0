"""`Project`'s calls that change rows, as JSON."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, UploadFile
from fastapi.responses import StreamingResponse
from pydantic import TypeAdapter

from loadbay.errors import UsageError
from loadbay.portal.api import AS_FORM, Filters, Upload, download
from loadbay.portal.guard import UserProject
from loadbay.portal.strict import Body, StrictRoute
from loadbay.results import Change, MendKind

router = APIRouter(prefix="/api", tags=["Clearing"], route_class=StrictRoute)
_VERSIONS = TypeAdapter(dict[str, int])


class Trial(Body):
    reason: str | None = None
    dry_run: bool = False


class Previewed(Trial):
    """With the `versions` of a dry run, only those rows change, and only if nobody has changed them since."""

    versions: dict[str, int] | None = None


class Fix(Trial):
    values: dict[str, str] = {}
    raw: str | None = None
    remember: bool = False
    version: int | None = None


class NewLine(Previewed):
    values: dict[str, str]


class OldLine(Previewed):
    number: int | None = None


class Cells(Previewed):
    cells: dict[str, dict[str, str]]


class Selection(Filters, Previewed):
    rows: list[str] | None = None


class FixAll(Selection):
    column: str
    value: str
    find: str | None = None


class Mend(Selection):
    column: str
    how: MendKind
    value: str


class Replacement(Selection):
    column: str
    values: dict[str, str]


class Dismissal(Selection):
    reason: str
    release_key: bool = False


class Reasoned(Previewed):
    reason: str


class Abandon(Reasoned):
    release_key: bool = False


class Acceptance(Reasoned):
    holder: str | None = None


class Sheet(Body):
    format: Literal["csv", "xlsx"] = "xlsx"
    file: str | None = None
    status: str | None = None
    key: str | None = None
    cause: str | None = None
    assignee: str | None = None
    older_than: str | None = None


class Table(Upload):
    versions: UploadFile | None = None

    def options(self, dry_run: bool) -> dict[str, Any]:
        try:
            versions = self.versions and _VERSIONS.validate_json(self.versions.file.read())
        except ValueError:
            raise UsageError("`versions` must be a JSON object, as a dry run gave it.") from None
        return {"reason": self.reason, "dry_run": dry_run or self.dry_run, "versions": versions}


@router.post("/rows/{row}/fix")
def fix(project: UserProject, row: str, body: Fix) -> Change:
    """Edits a row's cells, or replaces a malformed record's text.

    It answers 409 if the row no longer has the given `version`.
    """
    return project.fix(row, **dict(body))


@router.post("/rows/{row}/add-line")
def add_line(project: UserProject, row: str, body: NewLine) -> Change:
    """Adds a line at the end of a document."""
    return project.add_line(row, **dict(body))


@router.post("/rows/{row}/remove-line")
def remove_line(project: UserProject, row: str, body: OldLine) -> Change:
    """Removes a line of a document: the record with this id, or the one with this `number`."""
    return project.remove_line(row, **dict(body))


@router.post("/rows/{row}/accept")
def accept(project: UserProject, row: str, body: Acceptance) -> Change:
    """Makes a REJECTED row the holder of its key, or applies a record of a returned error file.

    It answers 409 if `holder` is no longer the row that would be replaced or corrected.
    """
    return project.accept(row, **dict(body))


@router.post("/rows/cells")
def fix_cells(project: UserProject, body: Cells) -> Change:
    """Edits several rows at once: `cells` gives the new values of each, by its id."""
    return project.fix_cells(**dict(body))


@router.post("/rows/fix")
def fix_all(project: UserProject, body: FixAll) -> Change:
    """Sets a column to `value`, in `rows` or in the open rows that match.

    With `find`, only that text within each cell is replaced.
    """
    return project.fix_all(**dict(body))


@router.post("/rows/mend")
def mend(project: UserProject, body: Mend) -> Change:
    """Rewrites a column, in `rows` or in the open rows that match.

    `value` is the width for `pad`, the format for `date`, the decimal mark for `mark`, the letter case for `case`, or
    the column to `copy`.
    """
    return project.mend(**dict(body))


@router.post("/rows/replace")
def replace_values(project: UserProject, body: Replacement) -> Change:
    """Replaces whole cells of a column. `values` maps each old value to its new one."""
    return project.replace_values(**dict(body))


@router.post("/rows/retry")
def retry(project: UserProject, body: Selection) -> Change:
    """Checks `rows`, or the open rows that match, against today's rules."""
    return project.retry(**dict(body))


@router.post("/rows/dismiss")
def dismiss(project: UserProject, body: Dismissal) -> Change:
    """Closes `rows`, or the open rows that match, without delivering them."""
    return project.dismiss(**dict(body))


@router.post("/rows/reopen")
def reopen(project: UserProject, body: Selection) -> Change:
    """Checks dismissed rows again. Those that pass become READY."""
    return project.reopen(**dict(body))


@router.post("/files/{file}/withdraw")
def withdraw(project: UserProject, file: int, body: Reasoned) -> Change:
    """Dismisses the file's unsent rows, frees their keys, and reopens what they superseded."""
    return project.withdraw(file, **dict(body))


@router.post("/feeds/{feed}/abandon")
def abandon(project: UserProject, feed: str, body: Abandon) -> Change:
    """Gives up the sends that the target never answered. Their rows become ERROR, and the target may hold them."""
    return project.abandon(feed, **dict(body))


@router.post("/feeds/{feed}/repeat")
def repeat(project: UserProject, feed: str, body: Reasoned) -> Change:
    """Lets delivery repeat the unanswered sends of withdrawn files."""
    return project.repeat(feed, **dict(body))


@router.post("/changes/{change}/undo")
def undo(project: UserProject, change: int, body: Previewed) -> Change:
    """Takes back a change, in each row that has not been sent or changed since."""
    return project.undo(change, **dict(body))


@router.post("/changes/{change}/send")
def send_now(project: UserProject, change: int) -> None:
    """Lets delivery take a change's rows at once, without waiting for `portal.undo_window` to pass."""
    project.send_now(change)


@router.get("/feeds/{feed}/sheet", response_class=StreamingResponse)
def sheet(project: UserProject, feed: str, wanted: Annotated[Sheet, Query()]) -> StreamingResponse:
    """The open rows that match, as a sheet to correct."""
    name = f"{feed}_open_rows.{wanted.format}"
    return download(name, lambda out: project.write_sheet(out, feed=feed, **dict(wanted)))


@router.post("/feeds/{feed}/sheet")
def fix_from_sheet(project: UserProject, feed: str, form: Annotated[Table, AS_FORM], dry_run: bool = False) -> Change:
    """Takes a corrected sheet, and applies each changed cell to the row that it shows.

    To change only the rows that a dry run showed, upload its `versions` as a JSON file.
    """
    return project.fix_from_sheet(feed, form.name, form.file.file, **form.options(dry_run))
