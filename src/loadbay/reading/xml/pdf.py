"""The XML that a ZUGFeRD or Factur-X invoice carries inside its PDF."""

import io
import logging
from itertools import islice
from typing import IO

import pypdf

from loadbay.errors import FileFailed
from loadbay.messages import xml_errors
from loadbay.reading.unpacking import matching, seekable
from loadbay.settings import Shape

_LARGEST, _MOST_ATTACHMENTS = 100 * 10**6, 100
_OF_INVOICES = "factur-x.xml", "zugferd-invoice.xml", "xrechnung.xml"

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its warnings may quote the file


def _attachment(pdf: pypdf.PdfReader, glob: str | None) -> bytes:
    attachments = list(islice(pdf.attachment_list, _MOST_ATTACHMENTS + 1))
    if len(attachments) > _MOST_ATTACHMENTS:
        raise FileFailed(xml_errors.TOO_MANY_ATTACHMENTS(limit=_MOST_ATTACHMENTS))
    names = [str(each.alternative_name or each.name) for each in attachments]
    known = [] if glob else [name for name in names if name.lower() in _OF_INVOICES]
    if len(picked := known or matching(names, glob or "*.xml")) != 1:
        raise FileFailed(xml_errors.NO_SINGLE_ATTACHMENT(names=", ".join(names[:9]) or "none"))
    return attachments[names.index(picked[0])].content  # pypdf stops at 75 MB


def xml_in(content: IO[bytes], shape: Shape) -> IO[bytes]:
    with seekable(content, shape.limits.but(max_file_size=min(_LARGEST, shape.limits.max_file_size))) as copy:
        try:
            return io.BytesIO(_attachment(pypdf.PdfReader(copy), shape.format.member))
        except (FileFailed, MemoryError):
            raise
        except Exception as error:  # the library lets out whatever a damaged part causes
            raise FileFailed(xml_errors.UNREADABLE_PDF(cause=str(error)[:100])) from None
