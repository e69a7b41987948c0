"""Why a workbook is FAILED, or one of its cells is an error."""

from loadbay.messages.base import Template

TOO_LARGE = Template(
    "workbook.too_large", "The workbook unpacks to more than 1 GB, or holds more than 200 MB of text. Send it as CSV."
)
ELEMENT_TOO_LARGE = Template(
    "workbook.element_too_large", "One row or one text of the workbook takes more than 16 MB. Send it as CSV."
)
XLS_TOO_LARGE = Template("workbook.xls_too_large", "The .xls workbook has more than 50 MB. Save it as .xlsx or CSV.")
UNREADABLE = Template(
    "workbook.unreadable",
    "The workbook cannot be read ({cause}). Save it again as .xlsx without a password, or as CSV.",
)
NO_VISIBLE_SHEET = Template(
    "workbook.no_visible_sheet",
    "The workbook has no visible sheet of cells.",
    team=" Name a hidden one in `format.sheet`.",
    partner=" Unhide the sheet with the rows.",
)
NO_SUCH_SHEET = Template(
    "workbook.no_such_sheet",
    'The workbook has no sheet "{sheet}"',
    team="; see `format.sheet`. {suggestion}",
    partner=".",
)
SEVERAL_SHEETS = Template(
    "workbook.several_sheets",
    'The sheets "{first}" and "{second}" both have the columns.',
    team=' Read all with `format.sheet = "*"`, or name one there.',
    partner=" Send each as a file of its own.",
)
UNORDERED_ROWS = Template(
    "workbook.unordered_rows", "The workbook's rows are stored out of order. Open it in a spreadsheet, and save it."
)
TOO_REPETITIVE = Template(
    "workbook.too_repetitive",
    "The workbook repeats texts or merged cells until they would fill the memory. Send it as CSV.",
)
ROW_OUT_OF_RANGE = Template(
    "workbook.row_out_of_range", "Row {row:,} of the workbook lies beyond what a sheet can hold. Send it as CSV."
)
TOO_SPARSE = Template("workbook.too_sparse", "The workbook's cells lie too far apart to be read. Send it as CSV.")
REPEATED_ROW = Template(
    "workbook.repeated_row",
    "The workbook holds row {row} twice.",
    team=" Ask for it again, or as CSV.",
    partner=" Send it again, or as CSV.",
)
MERGED_NUMBER = Template(
    "workbook.merged_number",
    "{label} is {value}: the number is merged over several rows, and would count once for each. "
    "Give each row its own value",
)
