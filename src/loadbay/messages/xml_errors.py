"""Why an XML file, or a PDF that carries one, is FAILED."""

from loadbay.messages.base import Template

DOCTYPE = Template(
    "xml.doctype",
    "The file has a DOCTYPE, and no DTD or entity is ever read.",
    team=" Ask for plain XML.",
    partner=" Send plain XML.",
)
MALFORMED = Template(
    "xml.malformed",
    "The file is not well-formed XML: {cause}. It may be cut short.",
    team=" Ask for it again.",
    partner=" Send it again.",
)
NO_ELEMENT = Template(
    "xml.no_element", "The file has no XML element.", team=" Ask for it again.", partner=" Send it again."
)
TOO_DEEP = Template(
    "xml.too_deep",
    "The file is nested more than {limit} levels deep.",
    team=" Ask for a flatter one.",
    partner=" Send a flatter one.",
)
RECORD_TOO_LARGE = Template(
    "xml.record_too_large",
    "One record, or what lies outside the records, has more than {node_limit:,} nodes or {megabyte_limit} MB.",
    team=" Check `format.records`, or ask for smaller files.",
    partner=" Send smaller files.",
)
LATE_VALUE = Template(
    "xml.late_value",
    "A field reads a value that stands after its records, and the file is too large to wait for it.",
    team=" Ask for smaller files, or for that value to come first.",
    partner=" Send smaller files, or put that value first.",
)
VALUE_IN_OTHER_RECORDS = Template(
    "xml.value_in_other_records",
    "A field reads a value of other records, and the file is too large to keep them in memory.",
    team=" Ask for files of up to 4 MB, or change the field's `from`.",
    partner=" Send files of up to 4 MB.",
)
TOO_MANY_MATCHES = Template(
    "xml.too_many_matches",
    "A value that several records or lines share occurs more than {limit:,} times.",
    team=" Narrow the `from` that starts with `../` or `/`, for example with `[1]`, or ask for a corrected file.",
    partner=" Send it only once.",
)
NO_RECORDS = Template(
    "xml.no_records",
    team='No element is at `format.records` ("{path}"). The root is {root}, and holds {children}. Correct '
    "that setting, or ask for the right file.",
    partner="The file lacks the expected records. The root is {root}, and holds {children}. Send the agreed format.",
)
MISSING_ELEMENT = Template(
    "xml.missing_element",
    "No {noun} has ",
    team='"{path}", which the field {field} reads. Correct its `from`, or set `optional_column = true`.',
    partner="a value for the field {field}.",
)
TOO_MANY_ATTACHMENTS = Template(
    "xml.too_many_attachments",
    "The PDF has more than {limit} attachments.",
    team=" Ask for the XML alone.",
    partner=" Send the XML alone.",
)
NO_SINGLE_ATTACHMENT = Template(
    "xml.no_single_attachment",
    "The PDF must carry one XML file, but its attachments are: {names}. A plain PDF is no e-invoice.",
    team=" Ask for one, or pick the attachment with `format.member`.",
)
UNREADABLE_PDF = Template(
    "xml.unreadable_pdf", "The PDF cannot be read ({cause}).", team=" Ask for it again.", partner=" Send it again."
)
