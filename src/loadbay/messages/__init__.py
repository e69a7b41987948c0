"""Every text that may reach a partner, as a code with parameters.

Code that finds a problem makes a `Message` from a `Template`, and never a finished sentence. Whoever shows it names
the `Audience`. A partner gets a generic text for anything without a known code.
"""

from loadbay.messages import (
    file_errors,
    import_errors,
    json_errors,
    parquet_errors,
    record_errors,
    request_errors,
    row_problems,
    text_errors,
    workbook_errors,
    xml_errors,
)
from loadbay.messages.base import (
    CONCATENATED,
    FEED_TEXT,
    LOCATED,
    TEAM_TEXT,
    TEMPLATES,
    Audience,
    Message,
    Template,
    to_message,
)

__all__ = [
    "CONCATENATED",
    "FEED_TEXT",
    "LOCATED",
    "TEAM_TEXT",
    "TEMPLATES",
    "Audience",
    "Message",
    "Template",
    "file_errors",
    "import_errors",
    "json_errors",
    "parquet_errors",
    "record_errors",
    "request_errors",
    "row_problems",
    "text_errors",
    "to_message",
    "workbook_errors",
    "xml_errors",
]
