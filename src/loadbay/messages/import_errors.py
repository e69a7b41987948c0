"""Why a file is FAILED or goes to `source.error`, where the cause is not its format."""

from loadbay.messages.base import Template

OUT_OF_MEMORY = Template(
    "import.out_of_memory",
    "The memory ran out while the file was read.",
    team=" Split the file, or `reimport` it with more memory.",
    partner=" Split the file.",
)
UNEXPECTED_ERROR = Template(
    "import.unexpected_error",
    team="Loadbay failed on this file unexpectedly. Please report it, with the log.",
    partner="The receiver could not read the file. Contact the receiver.",
)
INTERRUPTED = Template(
    "import.interrupted",
    "Reading was interrupted, and the file has gone or changed since.",
    team=" Try `reimport`, or send it again.",
    partner=" Send it again.",
)
PERMISSION_DENIED = Template(
    "import.permission_denied",
    "The file cannot be read",
    team=": {cause}. Correct its rights, then `reimport` it.",
    partner=", because the receiver lacks the permission.",
)
GIVEN_UP = Template("import.given_up", "The file could not be read, and was given up.")
SAME_FILE = Template(
    "import.same_file",
    team="The file has the same bytes as file {file_id} ({file_name}), and without a `key` its rows would "
    'be delivered twice. If that is meant, set `on_same_file = "import"`.',
    partner="The receiver has a file with the same content already.",
)
FIRST_INVALID_ROW = Template("import.first_invalid_row", "The first is line {line}: {location}{problems:.200}.")
ADOPTED_ROW_WITHOUT_KEY = Template(
    "import.adopted_row_without_key",
    team="A row has no key that can be read, so nothing was adopted. {first} Correct it.",
    partner="The receiver could not use the file.",
)
TOO_MANY_ERRORS = Template(
    "import.too_many_errors",
    "More than {limit:,} rows are invalid. {first} Correct the file",
    team=" or the rules, or raise `limits.max_errors`.",
    partner=", and send it again.",
)
ERROR_RATE_TOO_HIGH = Template(
    "import.error_rate_too_high",
    "{invalid_count:,} of {row_count:,} rows are invalid, more than {percent:g}%. {first} Correct the file",
    team=" or the rules, or raise `limits.max_error_percent`.",
    partner=", and send it again.",
)
NO_SEQUENCE_NUMBER = Template(
    "import.no_sequence_number",
    "The file's name has no ",
    team="number that `source.sequence` finds. Rename it, or correct that.",
    partner="sequence number. Rename it.",
)
OLD_SEQUENCE_NUMBER = Template(
    "import.old_sequence_number",
    "The file has the number {number}, where {expected} comes next, so it may undo newer rows.",
    team=" If the sender has started a new series, run `loadbay resume {feed} --next {number}`, and drop it again.",
    partner=" If you have started a new series, tell the receiver.",
)
DOCUMENT_TOO_LONG = Template(
    "import.document_too_long",
    "More than {limit:,} records from line {line} on are one document, or cannot be placed.",
    team=" Check `key` and `[format]`, or raise `lines.max`.",
)
SCATTERED_ORPHAN = Template(
    "import.scattered_orphan",
    "Line {line} cannot be placed in a document: {cause}. The documents of this file are scattered, so it "
    "could belong to any. Correct that line, and drop the file again.",
)
UNJOINABLE_RECORD = Template("import.unjoinable_record", "{location}{cause} Correct that, and send both tables again.")
UNJOINABLE_MALFORMED_RECORD = Template(
    "import.unjoinable_malformed_record",
    "{location}{cause} It is malformed: {error}. Correct that, and send both tables again.",
)
CHANGED_AFTER_READING = Template(
    "import.changed_after_reading",
    "The file grew or changed after it was read ({size_read:,} bytes, now {size:,}). Only what was read is "
    "staged, and its last row may be cut short.",
    team=" Check it, and raise `source.settle` or use `source.marker`.",
    partner=" Contact the receiver.",
)
MOVED_BEFORE_DELIVERY = Template(
    "import.moved_before_delivery",
    "The file was moved before it was delivered.",
    team=" Its rows stay READY and are delivered as soon as {condition}, so do not send it again. {cause}",
    partner=" The receiver has its rows, so do not send it again.",
)
