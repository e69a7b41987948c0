"""Why a Parquet file is FAILED."""

from loadbay.messages.base import Template

NOT_PARQUET = Template(
    "parquet.not_parquet",
    "The file is not Parquet.",
    team=" Ask for it again, or correct `format.kind`.",
    partner=" Send it again.",
)
TOO_DEEP = Template(
    "parquet.too_deep",
    "The file is nested more than {limit} levels deep.",
    team=" Ask for a flatter one.",
    partner=" Send a flatter one.",
)
INFINITY = Template(
    "parquet.infinity",
    'The column "{column}" holds infinity, which is no number.',
    team=" Ask for it again.",
    partner=" Correct the file, and send it again.",
)
UNREADABLE = Template(
    "parquet.unreadable",
    "The Parquet file cannot be read ({cause}). It may be cut short.",
    team=" Ask for it again.",
    partner=" Send it again.",
)
