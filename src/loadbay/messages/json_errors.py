"""Why a JSON or JSON Lines file is FAILED."""

from loadbay.messages.base import Template

WRONG_ENCODING = Template(
    "json.wrong_encoding",
    "The file holds bytes that are not {encoding}.",
    team=" Set `format.encoding`.",
    partner=" Save it as {encoding}.",
)
INVALID = Template(
    "json.invalid",
    "The file is no usable JSON on line {line}, near {excerpt!r}: {cause}.",
    team=" Ask for it again.",
    partner=" Correct it, and send it again.",
)
RECORD_TOO_LONG = Template(
    "json.record_too_long",
    "a record is ",
    team="longer than `limits.max_record_size`, or a bracket or a quote is not closed",
    partner="too long, or a bracket or a quote is not closed",
)
INVALID_VALUE = Template(
    "json.invalid_value", "{text}, or a value is ", team="longer than `limits.max_record_size`", partner="too long"
)
TRAILING_CONTENT = Template(
    "json.trailing_content", "more follows its end", team='. For one object on each line, set `format.kind = "jsonl"`'
)
UNEXPECTED_ARRAY = Template(
    "json.unexpected_array",
    "An array stands where ",
    team='`format.records` expects the member "{member}". Correct that.',
    partner='an object with the member "{member}" is expected.',
)
NO_RECORDS = Template(
    "json.no_records", 'The file has no member "{member}"', team="; see `format.records`. {suggestion}", partner="."
)
NOT_JSON_LINES = Template(
    "json.not_json_lines",
    "The file is one JSON document.",
    team=' Set `format.kind = "json"`, and ask for an array of objects.',
    partner=" Send one object on each line.",
)
MISSING_MEMBER = Template(
    "json.missing_member",
    'No {noun} has the member "{member}"{hint}.',
    team=" Add the file's spelling to the field's `from`, or set `optional_column = true`.",
)
