"""Why a file is FAILED, whatever its format: its size, its archive, its encryption or its name."""

from loadbay.messages.base import Template

TOO_LARGE = Template(
    "file.too_large",
    "The file holds more than {limit:,} bytes.",
    team=" Split it, or raise `limits.max_file_size`.",
    partner=" Split it.",
)
EMPTY = Template(
    "file.empty",
    "The file is empty: it has no bytes.",
    team=" Ask for it again. If it was taken in mid-upload, raise `source.settle` or use `source.marker`.",
    partner=" Send it again.",
)
ERROR_FILE_WITHOUT_HEADER = Template(
    "file.error_file_without_header",
    "The file has the name of an error file, but cannot be read as a table with that file's header. "
    "Return the error file with its header and columns, or give a new file another name.",
)
TOO_MANY_COLUMNS = Template(
    "file.too_many_columns",
    "The file has {count:,} columns, more than {limit:,}.",
    team=" Remove some, or raise `limits.max_columns`.",
    partner=" Remove some.",
)
RECORD_TOO_LONG = Template(
    "file.record_too_long",
    "Record {number} is longer than {limit:,} bytes.",
    team=" Raise `limits.max_record_size`.",
    partner=" Shorten it.",
)
IS_HTML = Template(
    "file.is_html",
    "The file is an HTML table, whatever its name says.",
    team=" Open it in a spreadsheet and save it as .xlsx or CSV, or ask the sender for one of those.",
    partner=" Open it in a spreadsheet and save it as .xlsx or CSV.",
)
IS_WEB_ARCHIVE = Template(
    "file.is_web_archive",
    "The file is HTML in a web archive, whatever its name says.",
    team=" Open it in a spreadsheet and save it as .xlsx or CSV, or ask the sender for one of those.",
    partner=" Open it in a spreadsheet and save it as .xlsx or CSV.",
)
IS_XML = Template(
    "file.is_xml",
    "The file is XML, whatever its name says.",
    team=' Set `format.kind = "xml"`, or ask for CSV or .xlsx.',
    partner=" Send the agreed format.",
)
IS_PARQUET = Template(
    "file.is_parquet",
    "The file is Parquet.",
    team=' Set `format.kind = "parquet"`, or ask for CSV.',
    partner=" Send the agreed format.",
)
IS_PDF = Template(
    "file.is_pdf",
    "The file is a PDF.",
    team=' If it is an e-invoice, use `extends = "loadbay:en16931"`. Otherwise ask for CSV.',
    partner=" Send the agreed format.",
)
UNSUPPORTED_WORKBOOK = Template(
    "file.unsupported_workbook",
    "The file is a workbook in the format .{extension}.",
    team=" Open it in a spreadsheet and save it as .xlsx or CSV, or ask the sender for one of those.",
    partner=" Open it in a spreadsheet and save it as .xlsx or CSV.",
)
UNSUPPORTED_ARCHIVE = Template(
    "file.unsupported_archive", "The file is an archive other than zip or gzip. Drop it unpacked."
)
NESTED_ARCHIVES = Template("file.nested_archives", "The file is archives within archives. Drop it unpacked.")
BROKEN_ARCHIVE = Template(
    "file.broken_archive",
    "The archive is broken ({cause}).",
    team=" Ask for the file again. If it was taken in mid-upload, raise `source.settle` or use `source.marker`.",
    partner=" Send it again.",
)
LOCKED_ARCHIVE = Template("file.locked_archive", "The archive cannot be opened ({cause}). Drop the file unpacked.")
NO_SINGLE_MEMBER = Template(
    "file.no_single_member",
    "The archive must hold one file, but it holds {names}.",
    team=" Pick one with `format.member`, or drop each file unpacked.",
    partner=" Drop each file unpacked.",
)
NO_MATCHING_MEMBER = Template(
    "file.no_matching_member",
    "The archive must hold one file that matches ",
    team='`format.member` ("{pattern}"), but it holds {names}. Correct that setting.',
    partner='"{pattern}", but it holds {names}.',
)
INCOMPLETE_PAIR = Template(
    "file.incomplete_pair",
    'The heads and their lines ("{pattern}") must come together, here as a zip of those two files. This {content}.',
)
IN_LINES_TABLE = Template("file.in_lines_table", "In the table of the lines: {message}")
NAME_MISMATCH = Template(
    "file.name_mismatch",
    "The file's name does not match ",
    team="`source.name_pattern`. Rename it, or correct that.",
    partner="the agreed form. Rename it.",
)
UNEXPECTED_ENCRYPTION = Template(
    "file.unexpected_encryption",
    "The file is encrypted with OpenPGP.",
    team=" Set `source.pgp_key`, and have it encrypted once, last.",
    partner=" The receiver expects it unencrypted, or encrypted only once.",
)
NOT_ENCRYPTED = Template(
    "file.not_encrypted",
    "The file is not encrypted with OpenPGP, and ",
    team="`source.pgp_key` demands that. Ask for it again.",
    partner="the receiver demands that. Send it again, encrypted.",
)
WRONG_RECIPIENT = Template(
    "file.wrong_recipient",
    "The file is encrypted for another key ({key_ids}).",
    team=" Send the partner ours, or check `source.pgp_key`.",
    partner=" Encrypt it with the receiver's key.",
)
NO_INTEGRITY_CODE = Template(
    "file.no_integrity_code",
    "The file is encrypted without an integrity code (MDC), so nothing shows that it is unchanged.",
    team=" Ask the sender to turn that on, or to use a newer program.",
    partner=" Turn that on, or use a newer program.",
)
DAMAGED_CIPHERTEXT = Template(
    "file.damaged_ciphertext",
    "The encrypted file is not intact: it was cut short or changed.",
    team=" Ask for it again. If it was taken in mid-upload, raise `source.settle` or use `source.marker`.",
    partner=" Send it again.",
)
DAMAGED_SIGNED_MESSAGE = Template(
    "file.damaged_signed_message",
    "The signed message within the encrypted file is not intact.",
    team=" Ask for it again.",
    partner=" Send it again.",
)
EXPIRED_SIGNATURE = Template(
    "file.expired_signature",
    "The file is signed with a key that has expired or was revoked.",
    team=" Renew `source.pgp_signer`.",
    partner=" Give the receiver your current key.",
)
BAD_SIGNATURE = Template(
    "file.bad_signature",
    "The file's signature does not fit its content.",
    team=" Ask for it again.",
    partner=" Send it again.",
)
WEAK_SIGNATURE = Template(
    "file.weak_signature",
    "The file's signature uses MD5, which can be forged.",
    team=" Ask the sender to sign with SHA-256.",
    partner=" Sign it with SHA-256.",
)
WRONG_SIGNER = Template(
    "file.wrong_signer",
    "The file is signed with the key {key_id}, and not with ",
    team="`source.pgp_signer`. Ask who sent it.",
    partner="the key that the receiver expects.",
)
NOT_SIGNED = Template(
    "file.not_signed",
    "The file is not signed, and ",
    team="`source.pgp_signer` demands that. Ask for it again, signed.",
    partner="the receiver demands that. Send it again, signed.",
)
