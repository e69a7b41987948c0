"""Why a record is malformed. A reader puts one of these into the column FAULT."""

from loadbay.messages.base import Template

NUL_CHARACTER = Template(
    "record.nul_character", "The record holds a NUL character", team=". Remove it", partner=". Remove it"
)
UNCLOSED_QUOTE = Template(
    "record.unclosed_quote",
    "A quote opens a field and is not closed properly",
    team=". Close it and double any quote inside, or see `format.loose_quotes`, `format.quote` and `format.escape`",
    partner=". Close it and double any quote inside",
)
LONG_DELIMITER = Template(
    "record.long_delimiter",
    "Expected {expected} {unit}, found {actual}",
    team='. If the separator has two characters, set `format.delimiter = "{delimiter}"`',
)
TRAILING_DELIMITER = Template(
    "record.trailing_delimiter",
    "Expected {expected} {unit}, found {actual}",
    team=". A value that holds the separator must stand in quotes. If this sender ends rows with a "
    'separator, set `format.long_rows = "trim"`',
    partner=". A value that holds the separator must stand in quotes",
)
TOO_MANY_FIELDS = Template(
    "record.too_many_fields",
    "Expected {expected} {unit}, found {actual}",
    team=". A value that holds the separator must stand in quotes. If it is the last, see `format.rest`",
    partner=". A value that holds the separator must stand in quotes",
)
TOO_FEW_FIELDS = Template(
    "record.too_few_fields",
    "Expected {expected} {unit}, found {actual}",
    team='. If this sender leaves out trailing empty fields, set `format.short_rows = "pad"`',
)
ENDS_IN_NUMBER = Template(
    "record.ends_in_number",
    "Expected {expected} {unit}, found {actual}",
    team=". The line ends within a number",
    partner=". The line ends within a number",
)
LINE_TOO_SHORT = Template(
    "record.line_too_short",
    "Expected {expected} {unit}, found {actual}",
    team='. If this sender leaves out the spaces at the end, set `format.short_rows = "pad"`',
)
LINE_TOO_LONG = Template(
    "record.line_too_long",
    "Expected {expected} {unit}, found {actual}",
    team=". A value may be too long, and have moved those after it",
    partner=". A value may be too long, and have moved those after it",
)
LINE_BREAK = Template("record.line_break", "A record is one line")
PADDED_BY_BYTES = Template(
    "record.padded_by_bytes",
    "The line is as long as the others in bytes, and shorter in characters, so its fields have moved",
    team='. Set `format.width_in = "bytes"`',
)
NOT_PADDED_BY_BYTES = Template(
    "record.not_padded_by_bytes",
    "The line does not seem to be counted in bytes",
    team=". Check `format.width_in` and the fields' `at`",
)
POSITIONS_CHANGED = Template(
    "record.positions_changed",
    "The row was cut at other positions than ",
    team="`at` gives now. Withdraw its file, and drop that again",
    partner="the receiver expects now",
)
STILL_MARKED = Template(
    "record.still_marked",
    "This record was malformed and still carries {mark}",
    team=". Correct its cells and remove that mark",
    partner=". Correct its cells and remove that mark",
)
UNKNOWN_TYPE = Template(
    "record.unknown_type",
    "The record is neither a head nor a line",
    team=". If it is no data, skip it with `format.skip_rows`",
)
NO_KEY = Template("record.no_key", "It has no key")
WAS_MALFORMED = Template("record.was_malformed", "The record is malformed")
INVALID_JSON = Template("record.invalid_json", "The line is not one JSON object: {cause}")
JSON_TOO_DEEP = Template("record.json_too_deep", "The line is nested more than {limit} levels deep")
REPEATED_MEMBER = Template("record.repeated_member", 'The member "{member}" stands twice, with different values')
TWO_SPELLINGS = Template("record.two_spellings", "The object has {member} in two spellings")
NOT_AN_OBJECT = Template(
    "record.not_an_object", "{member} is no object, so the feed cannot read the members that it expects there"
)
NOT_AN_ARRAY = Template("record.not_an_array", "{member} is no array of objects")
