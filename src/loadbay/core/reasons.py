"""The reasons for which a file waits at the gate. The stage keeps their kinds and facts, and words are made to show."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from loadbay.core.records import from_json, to_json

Kind = Literal[
    "checking",
    "changing",
    "incomplete",
    "behind",
    "every_file",
    "uploaded",
    "unproven",
    "few_rows",
    "shrunk",
    "missing",
    "missing_last_keys",
    "older_file",
    "cut",
    "embedded_records",
    "total_row",
    "swapped_dates",
    "other_mark",
    "renamed",
    "other_columns",
    "undoing",
    "same_rows",
    "similar_rows",
    "check",
    "out_of_sequence",
    "resembles_error_file",
    "noted",
]

_WORDS: dict[Kind, str] = {
    "checking": "Its rows are still being checked.",
    "changing": "A change of many of its rows ({change}) has not ended. "
    "If it was interrupted, make it again, or approve the file as it is.",
    "incomplete": "It goes whole or not at all, and {rows:,} row{s} {are} open.",
    "behind": "It shares a key with file {id} ({name}), which waits too. "
    "If it takes that one's place, withdraw that one (`loadbay withdraw {id}`).",
    "every_file": "Every file of this feed needs approval (`gate.approve`).",
    "uploaded": "{by} uploaded it, so someone else must approve it.",
    "unproven": "Its mail says that it is from {sender}, but anyone can write that (`source.trusted_server`). "
    "If the sender confirms it, approve it. Otherwise withdraw it.",
    "few_rows": "It has {rows:,} row{s}, and fewer than {least:,} need approval (`gate.min_rows`).",
    "shrunk": "It has {rows:,} row{s}, and file {id} had {had:,}. "
    "More than {percent:g}% fewer need approval (`gate.max_shrink_percent`).",
    "missing": "It lacks {rows:,} of the {had:,} keys{scope}, and would delete them (`snapshot.max_missing_percent`). "
    "If it is incomplete, withdraw it. If they have really gone, approve it.",
    "missing_last_keys": "It may be cut at a line end: it lacks the last two keys{scope} in file {id}, and would "
    "delete them. If it is incomplete, withdraw it. If they have really gone, approve it. "
    "If that is usual for this feed, say so as you approve it (`--usual`).",
    "older_file": "It would overwrite rows of file {id} ({name}), which was found together with it and is over an hour "
    "newer. If it is out of date, withdraw it. Otherwise approve it. "
    "An engineer can set the order of such files (`source.order`).",
    "cut": "It may be cut short, perhaps within its last value: unlike file {id}, it stops without a line end. "
    "If it is incomplete, withdraw it. Otherwise approve it.",
    "embedded_records": "{location}A quoted cell holds lines that look like records, so stray quotes may have "
    "joined several rows. If so, withdraw the file and ask for a corrected one. If the cell is right, approve it.",
    "total_row": "{location}The last record seems to be a total, since its {field} is the sum of all others. "
    "If so, dismiss it (`loadbay dismiss {row}`), and have an engineer set `format.trailer` or `format.skip_rows`. "
    "Then approve the file.",
    "swapped_dates": "The dates in {column} seem to have day and month swapped: line {line} can be read only so, "
    "and {rows:,} other{s} would mean another day. Ask the sender, and check the other dates too. "
    "If they are swapped, mend the whole file (`loadbay mend {quoted} date {value} --file {id}`), and then approve it.",
    "other_mark": "The numbers in {column} seem to have another decimal mark: line {line} can be read only so, "
    "and {rows:,} other{s} would mean another amount. Ask the sender. "
    "If that is so, mend the whole file (`loadbay mend {quoted} mark {value} --file {id}`), and then approve it.",
    "renamed": "A column may have been renamed: it lacks {lacks}, which file {id} had, and has {has} instead. "
    "If that is no new name, approve the file. Otherwise an engineer must add the name first. "
    "That is: add it to the field's `from`, and run `loadbay retry --file {own} --status READY,ERROR`.",
    "other_columns": "Its columns differ from those of file {id} (`gate.same_columns`): {difference}. "
    "If the feed still reads it rightly, approve it.",
    "undoing": "It has the same rows as file {id}, and would undo what later files have changed in {rows:,} row{s}. "
    "If it was sent again by mistake, withdraw it. Otherwise approve it.",
    "similar_rows": "It has {rows:,} row{s} that may have been staged before under another key (`gate.similar_rows`): "
    "{row_ids}. Row {row} resembles row {other_row}. "
    "Dismiss each row that is a duplicate and then approve the file, or withdraw it.",
    "same_rows": "It has the same rows as file {id}, and without a `key` they would be delivered twice. "
    "If it was sent again by mistake, withdraw it. Otherwise approve it.",
    "check": "{message}{detail}. Correct its rows, withdraw it, or approve it as it is.",
    "out_of_sequence": "It has the number {number}, where {expected} comes next (`source.sequence`). "
    "If it was sent by mistake, withdraw it. Otherwise approve it.",
    "resembles_error_file": "It has only keys that the error file of file {id} listed, and would delete {rows:,} other "
    "key{s}. If it is that error file, withdraw it and drop it under its original name. Otherwise approve it.",
    "noted": "{text}",  # a stage of format 2 kept only the words
}
# `retry` cannot read another member of JSON or XML, so a "renamed" with the fact `is_member` has another remedy.
_RENAMED_MEMBER = (
    "A member may have been renamed: it lacks {lacks}, which file {id} had, and has {has} instead. "
    "If that is no new name, approve the file. Otherwise an engineer must add the name to the field's `from`. "
    "Then withdraw the file (`loadbay withdraw {own}`), and drop it again."
)
# A "cut" with the fact `table` is about one of two tables.
_CUT_TABLE = (
    "Its {table} may be cut short, perhaps within the last value: unlike {other}, they stop without a line end. "
    "If they are incomplete, withdraw the file. Otherwise approve it."
)


class Reason(NamedTuple):
    kind: Kind
    facts: dict[str, Any]

    @property
    def needs_approval(self) -> bool:
        """Tells whether a person can end this reason with `approve`."""
        return self.kind not in ("checking", "incomplete", "behind")

    def __str__(self) -> str:
        plural = {"s": "", "are": "is"} if self.facts.get("rows") == 1 else {"s": "s", "are": "are"}
        template = _WORDS[self.kind]
        if self.kind == "renamed" and "is_member" in self.facts:
            template = _RENAMED_MEMBER
        elif self.kind == "cut" and "table" in self.facts:
            template = _CUT_TABLE
        return template.format(**self.facts, **plural)


CHECKING = Reason("checking", {})


def in_words(reasons: Iterable[Reason]) -> str | None:
    return " ".join(map(str, reasons)) or None


def dump_reasons(reasons: list[Reason]) -> str | None:
    return to_json(reasons) if reasons else None


def load_reasons(text: str | None) -> list[Reason]:
    return [Reason(*each) for each in from_json(text)] if text else []
