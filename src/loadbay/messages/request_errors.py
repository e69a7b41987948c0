"""Why a correction is refused, where a partner can cause that in the portal."""

from loadbay.messages.base import Template

NOT_FOUND = Template("request.not_found", "There is no such file or row among yours.")
NO_REPLY = Template("request.no_reply", "This file has no reply.")
ROW_CHANGED = Template(
    "request.row_changed", "The row has changed meanwhile, so nothing was saved. Look at it, and save again."
)
NOT_EDITABLE = Template("request.not_editable", "Line {line} cannot be corrected here any more. Ask the receiver.")
UNKNOWN_COLUMN = Template("request.unknown_column", '{file_name} has no column "{column}".', team=" {suggestion}")
UNKNOWN_LINE = Template(
    "request.unknown_line", "Row {row} has no line number {number}.", team=" To add one, use `add-line`."
)
NOT_TEXT = Template("request.not_text", "A value cannot hold a NUL character, or bytes that are no text. Remove them.")
VALUE_TOO_LONG = Template(
    "request.value_too_long", "A value is longer than {limit:,} bytes", team=" (`limits.max_record_size`).", partner="."
)
MALFORMED_LINE = Template(
    "request.malformed_line", "Line {number} of the text is no whole record, so nothing was saved: {error}."
)
LINE_WITHOUT_KEY = Template(
    "request.line_without_key",
    "Line {number} of the text has no key, so nothing was saved. Give it its document's.",
)
UPLOAD_TOO_LARGE = Template(
    "request.upload_too_large",
    "An upload may have {limit:,} bytes",
    team=" (`portal.max_upload`). Zip or split it.",
    partner=". Zip or split it.",
)
