"""Why a delimited or fixed-width file is FAILED. A workbook has the same messages about its header."""

from loadbay.messages.base import Template

WRONG_ENCODING = Template(
    "text.wrong_encoding",
    "Line {line} holds bytes that are not {encoding}.",
    team=' Set `format.encoding` to the sender\'s: Excel on Windows writes "cp1252", or "utf-16" for Unicode'
    ' text ("utf-16-le" if that has no BOM). All files of a feed must have the same encoding.',
    partner=" Save the file as {encoding}.",
)
UTF16_WITHOUT_BOM = Template(
    "text.utf16_without_bom",
    "Line {line} has NULs between the letters: the file is UTF-16 without a BOM.",
    team=' Set `format.encoding = "utf-16-le"`, or "utf-16-be" if it starts with a NUL.',
    partner=" Save it in the agreed encoding.",
)
LINE_TOO_LONG = Template(
    "text.line_too_long",
    "The record on line {line} is longer than {limit:,} bytes.",
    team=" Raise `limits.max_record_size`, or for fixed width without line ends set `format.record_length`.",
    partner=" Check its line ends and quotes.",
)
SINGLE_SKIPPED_LINE = Template(
    "text.single_skipped_line",
    "The file is one line of several records",
    team=", and `format.skip_rows` skips it. Ask for line ends.",
    partner=". Send it with line ends.",
)
SINGLE_LINE = Template(
    "text.single_line",
    "The file is one line that holds several records.",
    team=" Set `format.record_length`, or ask for line ends.",
    partner=" Send it with line ends.",
)
PARTIAL_RECORD = Template(
    "text.partial_record",
    "The file does not consist of whole records of {length:,} {unit}. It may be cut short.",
    team=" Ask for it again, or check `format.record_length` and `format.width_in`.",
    partner=" Send it again.",
)
HEADER_IS_DATA = Template(
    "text.header_is_data",
    "Line {line} is a row, and no header.",
    team=" Remove `format.header`, or ask for one.",
    partner=" Send the file with a header.",
)
SECOND_HEADER = Template(
    "text.second_header",
    "Line {line} is a second header with other columns: {columns}. The rows below it would be misread. "
    "Split the file there, and drop each part on its own.",
)
REPEATED_COLUMN = Template(
    "text.repeated_column",
    "The header repeats a column: {columns} would all fill the field {field}. Rename all but one in the file",
    team=', or pick one with `{setting}.from = "column_{position}"`.',
    partner=".",
)
BLANK_HEADER = Template(
    "text.blank_header",
    "The file has no header: its first {line_count} lines are blank or unreadable.",
    team=" Ask for it again, or check `format.header_within` and `format.quote`.",
    partner=" Send it again.",
)
MISSING_COLUMN = Template(
    "text.missing_column",
    "The header on line {line} lacks the column {missing}. Found: {found}.",
    team=" Add the file's spelling to the field's `from`, or set `optional_column = true`.{advice}",
    partner=" Correct the header.",
)
NO_HEADER = Template(
    "text.no_header",
    "No header in the first {line_count} lines holds the columns {missing}. Line {line} has: {found}.",
    team=" Check each field's `from`, `format.delimiter`, `format.encoding`, `format.header_within`, "
    "`format.kind` and a workbook's `format.sheet`, or set `format.header = false` with "
    "`format.columns`.",
    partner=" Correct the header.",
)
QUOTED_HEADER = Template(
    "text.quoted_header",
    'Line {line} is one quoted cell, "{cell}", with all the names inside it. A spreadsheet has opened the '
    "file with another separator, and saved it.",
    team=" Ask for the original, or use Text to Columns.",
    partner=" Send the original, or use Text to Columns.",
)
NO_PREAMBLE = Template(
    "text.no_preamble",
    "No lines above the header ",
    team="match {pattern}. Ask for the file again, or correct `format.preamble`.",
    partner="have the agreed form. Send the complete file.",
)
AMBIGUOUS_PREAMBLE = Template(
    "text.ambiguous_preamble",
    "Lines with different values above the header ",
    team="match {pattern}. Ask for the file again, or correct `format.preamble`.",
    partner="stand where one is expected.",
)
PREAMBLE_CHANGED = Template(
    "text.preamble_changed",
    '{location} has "{value}" where {first_location} has "{first_value}", but that value applies to the whole file.',
    team=" Split the file there and drop each part on its own, or narrow {pattern} in `format.preamble`.",
    partner=" Send a separate file for each value.",
)
GROUP_SHADOWS_COLUMN = Template(
    "text.group_shadows_column",
    'The file has a column "{column}"',
    team=", and a pattern has a group of that name. Rename the group.",
    partner=", which the receiver does not expect.",
)
NO_TRAILER = Template(
    "text.no_trailer",
    'The file does not end with its trailer: the last line is "{text}". It may be cut short.',
    team=" Ask for it again, or correct `format.trailer`.",
    partner=" Send it again.",
)
TRAILER_MISMATCH = Template(
    "text.trailer_mismatch",
    'The trailer gives {quantity} as "{stated}", but the rows give {actual}.{note}',
    team=" Ask for the file again, or correct `format.trailer`.",
    partner=" Correct the file, and send it again.",
)
TRAILER_MISMATCH_WITH_LOOKUP = Template(
    "text.trailer_mismatch_with_lookup",
    'The trailer gives {quantity} as "{stated}", but the rows give ',
    team="{actual}.{note} Ask for the file again, or correct `format.trailer`.",
    partner="another. Correct the file, and send it again.",
)
