"""The problems of a row. Their parameters are texts, so that a whole column can be rendered at once.

`value` is the cell in quotes, or the word "empty".
"""

from loadbay.messages.base import Template

REQUIRED = Template("row.required", "{label} is {value}")
UNEXPECTED_VALUE = Template("row.unexpected_value", "{label} is {value}, expected {expected}")
UNREADABLE_VALUE = Template("row.unreadable_value", "{label} is {value}, expected {expected}", team="{advice}")
FALLBACK_USED = Template("row.fallback_used", "{label} is {value}, expected {expected}, so {fallback} is used")
TEXT_FALLBACK_USED = Template("row.text_fallback_used", "{label} is {value}, so {fallback} is used")
ROUNDED = Template("row.rounded", "{label} is {value}, rounded to {scale} decimal places")
SPREADSHEET_ERROR = Template("row.spreadsheet_error", "{label} is {value}, which is a spreadsheet's error and no value")
UNCALCULATED_FORMULA = Template("row.uncalculated_formula", "{label} is {value}, a formula that was never calculated")
SEVERAL_VALUES = Template(
    "row.several_values", "{label} is {value}: its path finds more than one value. Keep the right one"
)
SHIFTED_CELLS = Template(
    "row.shifted_cells", "{label} is {value}. Check all cells of this record, and remove that mark"
)
AMBIGUOUS_NUMBER = Template(
    "row.ambiguous_number",
    "{label} is {value}, which is ambiguous: the mark may be a decimal mark or a thousands separator",
)
AMBIGUOUS_TIME = Template(
    "row.ambiguous_time",
    "{label} is {value}, which is ambiguous: {timezone} skips or repeats it. Write it like 2026-10-25T02:30+02:00",
)
LOST_DIGITS = Template("row.lost_digits", "{label} is {value}, which has lost digits: a spreadsheet has shortened it")
NOT_COMPUTABLE = Template("row.not_computable", "{label} cannot be computed", team=": {error}")
NOT_IN_LOOKUP = Template(
    "row.not_in_lookup",
    "{label} ",
    team="is {value}, which is not in the look-up {lookup}",
    partner="has a value that the receiver does not know",
)
AMBIGUOUS_LOOKUP = Template(
    "row.ambiguous_lookup",
    "{label} ",
    team="is {value}, which the look-up {lookup} lists twice, with different answers",
    partner="has a value that the receiver does not know",
)
INVALID_LOOKUP_VALUE = Template(
    "row.invalid_lookup_value", team="{text}", partner="{label} has a value that the receiver does not know"
)
CHECK_FAILED = Template("row.check_failed", "The check {check} failed", team="{explanation}")
CHECK_NOT_COMPUTABLE = Template("row.check_not_computable", "{check} cannot be checked", team=": {error}")
KEY_TOO_LONG = Template("row.key_too_long", "The key is longer than {limit} bytes, so it could never be deleted")
DELETE_WAITS = Template(
    "row.delete_waits",
    "The delete waits, because a record of its file has no key that can be trusted",
    team=". Repair row {row}, or dismiss it if all missing keys that it does not show are to be deleted",
)
ERASED_KEY_MISSING = Template(
    "row.erased_key_missing",
    "An erased key has left the snapshot, and must be deleted by hand",
    team=". It is the key of row {row}, whose history has the erasure. Delete it from the target, and dismiss this row",
)
LINE_WITHOUT_HEAD = Template(
    "row.line_without_head",
    "No head has the key of this line",
    team=". Ask for both tables again, or add it to its document. Dismiss it",
    partner=". Send both tables again",
)
ORPHAN_RECORD = Template(
    "row.orphan_record", "The record cannot be placed in a document. Give it the key of its document"
)
BESIDE_ORPHAN = Template(
    "row.beside_orphan",
    "A record beside this document cannot be placed, and may belong to it",
    team=". Repair row {file_id}:{line}, or dismiss it and retry this row",
    partner=". Correct line {line}",
)
CONFLICTING_HEADS = Template(
    "row.conflicting_heads",
    'The records of this document disagree about {column}: it is "{value}", but "{other_value}" on line {line}',
)
REPEATED_LINE_KEY = Template(
    "row.repeated_line_key", "Another line of this document has the same {fields}", team=": {key}"
)
REPEATED_LINE = Template(
    "row.repeated_line", "The same line stands in another place of the file, so the document may have been sent twice"
)
WRONG_LINE_COUNT = Template("row.wrong_line_count", "The document has {count} {noun}, expected {expected}")
DUPLICATE_KEY = Template(
    "row.duplicate_key",
    team="{key} is held by {file_name} line {line}",
    partner="The receiver has a row with the same key already",
)
DUPLICATE_KEY_IN_FILE = Template(
    "row.duplicate_key_in_file",
    team="{key} is held by {file_name} line {line}",
    partner="Line {line} of the same file has the same key",
)
KEY_IS_FREE = Template(
    "row.key_is_free",
    team="{key} is free now, so this row can be retried",
    partner="The receiver will look at this row again",
)
REFUSED_BY_TARGET = Template(
    "row.refused_by_target", team="{text}", partner="The receiving system did not take this row"
)
AWAITS_APPROVAL = Template("row.awaits_approval", team="{text}", partner="The row waits for the receiver's approval")
CORRECTION_NOT_APPLIED = Template(
    "row.correction_not_applied",
    team="{text}",
    partner="This correction could not be applied by itself, so the receiver will look at it",
)
DOCUMENT_IS_CLOSED = Template(
    "row.document_is_closed", "The record belongs to row {row}, which can no longer change", team=". Dismiss it"
)
VALUES_PURGED = Template(
    "row.values_purged",
    team="The row in its place was taken back, but its own values have been purged",
    partner="The receiver no longer has the values of this row",
)
