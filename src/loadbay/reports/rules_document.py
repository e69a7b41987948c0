"""A feed's business rules as Markdown, for an analyst or a partner to sign off."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from loadbay.core.documents import OF_LINES
from loadbay.results import Problem
from loadbay.rules import Rules
from loadbay.rules.misreading import other_way
from loadbay.rules.values import as_text, expected
from loadbay.settings import Feed, Field
from loadbay.settings.base import duration
from loadbay.settings.fields import MAX_PLACES

_POLICIES = {
    "reject": "A row whose key was seen before, in this file or an earlier one, is REJECTED, even if the first row has "
    "errors or was dismissed. A person then decides which row stands.",
    "repair": "A row whose key was seen before is REJECTED, with two exceptions for files that are sent again: a row "
    "that equals the first is SUPERSEDED, and a different row takes the place of one from an earlier file that is "
    "still in ERROR.",
    "replace": "The last valid row of a key wins. Earlier valid rows of the same file, and open rows of earlier files, "
    "are SUPERSEDED. A row that is corrected late never overwrites newer data.",
}
_RULE = ["Field", "Must hold", "Otherwise", "Message"]
_EFFECTS = {"error": "Held back", "warning": "Delivered with a warning"}


def _text(text: object) -> str:
    return re.sub(r"[\\`*\[\]<>|#&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(text).split()))


def _code(text: object) -> str:
    text = " ".join(str(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _codes(values: Iterable[object], joiner: str = ", ") -> str:
    return joiner.join(_code(as_text(value)) for value in values)


def _table(head: list[str], rows: Iterable[Iterable[str]]) -> Iterator[str]:
    for cells in [head, ["---"] * len(head), *rows]:
        yield "| " + " | ".join(re.sub(r"(?<!\\)\|", r"\|", cell) for cell in cells) + " |"


def _place(url: str) -> str:
    """Shows a URL without its login, its options and for HTTP its path, since any of them may be a secret."""
    url = re.sub(r"(?<=://).*@", "", url).partition("?")[0]
    return _code(re.sub(r"(?i)^(https?://[^/]*).*", r"\1", url))


def _source(feed: Feed) -> Iterator[str]:
    source, format = feed.source, feed.format
    separator = _code(format.delimiter.replace("\t", "tab")) if format.delimiter else "comma, semicolon, tab or bar"
    yield f"- Files named {_code(source.pattern)} are taken from {_place(source.url)}."
    if source.marker:
        yield f"- A file is taken once its marker {_code(source.marker)} exists."
    cutting = {
        "delimited": f"the separator is {separator}",
        "fixed": "fields have a fixed width",
        "jsonl": "each line is a JSON object",
        "json": f"the records are the JSON array {_code(format.records) if format.records else 'of the file'}",
    }
    others = {
        "xml": f"Files are XML, and a record is {_code(format.records)}. Only what the fields read is kept.",
        "parquet": "Files are Parquet.",
        "call": f"Files are read by the function {_code(format.call)}.",
    }
    yield f"- {others.get(format.reader) or f'The encoding is {_text(format.encoding)}, and {cutting[format.kind]}.'}"
    if format.kind == "xml":
        yield "- A path that finds several different values is an error."
    elif format.kind == "fixed":
        yield f"- Files have {'a' if format.has_header else 'no'} header."
    elif format.header:
        yield "- Columns are matched by name, in any order and letter case. Others are kept, but not delivered."
    else:
        yield f"- Files have no header. Their columns are {_codes(format.columns)}."
    optional = {
        "Files are taken in the order of the number that {} finds in their names. After a gap they wait.": (
            source.sequence and _code(source.sequence)
        ),
        "A file's name must match {}.": source.name_pattern and _code(source.name_pattern),
        "Lines above the header must match {}.": _codes(format.preamble, " and "),
        "A file is due at {}.": source.expect and f"{_code(source.expect)} (cron, in {source.expect_timezone})",
        "A file is expected every {}.": source.expect_every and duration(source.expect_every),
        "Files must be encrypted with OpenPGP{}.": source.pgp_key
        and (", and signed by the sender" if source.pgp_signer else ", for our key"),
        "In an archive, the file {} is read.": format.member and _code(format.member),
        "In a workbook, {} is read.": format.sheet
        and ("each sheet with the columns" if format.sheet == "*" else f"the sheet {_code(format.sheet)}"),
        "Quotes inside a field are not doubled.": format.loose_quotes,
        "A row may have empty fields beyond the header's last.": format.long_rows == "trim",
        "These values count as empty: {}.": _codes(format.nulls),
        "Lines that start with a match of {} are skipped.": format.skip_rows and _code(format.skip_rows),
        "The last line must match {}, and agree with the rows.": format.trailer and _code(format.trailer),
        "A row may leave out empty fields at its end.": format.short_rows == "pad",
    }
    yield from ("- " + line.format(value) for line, value in optional.items() if value)


def _treatment(field: Field) -> str:
    steps = {
        f"characters {' to '.join(map(str, field.at or ()))}": field.at,
        "the column may be missing": field.optional_column,
        "trimmed": field.trim and field.value is None,
        f"{_codes(field.strip)} removed": field.strip,
        f"made {field.case} case": field.case,
        ", ".join(f"{_code(old)} becomes {_codes([new])}" for old, new in field.map.items()): field.map,
        f"written as {_codes(field.format, ' or ')}": field.format,
        f"becomes {_code(field.lookup)}": "." in (field.lookup or ""),
        f"month names in {_code(field.locale)}": field.locale,
        f"two-digit years from {field.first_year}": "first_year" in field.model_fields_set,
        f"local time in {_code(field.timezone)}": field.timezone,
        ", ".join(f"{_code(name)} is {offset}" for name, offset in field.zones.items()): field.zones,
        f"negative with {_codes(field.negative, ' or ')}": field.negative,
        f"positive with {_codes(field.positive, ' or ')}": field.positive,
        f"{field.implied_scale} decimal places without a mark": field.implied_scale,
        f"decimal mark {_codes(field.decimal, ' or ')}": field.type == "decimal",
        f"{_codes([field.default])} if empty": field.default is not None,
        f"{_codes([field.fallback])} if empty or unreadable": field.fallback is not None,
        f"then {_code(field.transform)}": field.transform,
    }
    return "; ".join(step for step, applies in steps.items() if applies)


def _condition(problem: Problem, field: Field) -> str:
    """Says what must hold for a row not to get this problem."""
    lookup = (field.lookup or "").partition(".")[0]
    readable = f"is {_text(expected(field))}" if field.type != "string" else "is not empty"
    return {
        "required": "is not empty",
        "value": "can be computed",
        "type": "is not ambiguous" if "is ambiguous" in problem.message else readable,
        "fallback": readable,
        "scale": f"has at most {MAX_PLACES if field.scale is None else field.scale} decimal places",
        "pattern": f"matches {_code(field.pattern)}",
        "lookup": f"{'has one answer' if 'twice' in problem.message else 'is'} in the look-up {_code(lookup)}",
        "standard": f"is a valid {_code(field.standard)} number",
        "one_of": f"is one of {_codes(field.one_of or ())}",
        "min": f"is at least {_text(as_text(field.min))}",
        "max": f"is at most {_text(as_text(field.max))}",
        "min_length": f"has at least {field.min_length} characters",
        "max_length": f"has at most {field.max_length} characters",
    }[problem.rule]


def _validations(rules: Rules, *, of_lines: bool = False) -> Iterator[list[str]]:
    feed = rules.feed.of_lines if of_lines else rules.feed
    for problem in rules.possible_problems(of_lines=of_lines):
        condition = _condition(problem, feed.fields[problem.field or ""])
        yield [_code(problem.field), condition, _EFFECTS[problem.severity], _text(problem.message)]
    for check in feed.checks:
        condition = _code(check.expect) if check.expect else f"passes the function {_code(check.call)}"
        yield [_code(check.field or check.name), condition, _EFFECTS[check.severity], _text(check.text)]


def _duplicates(feed: Feed) -> str:
    if feed.key:
        return f"A row is identified by {_codes(feed.key, ' and ')}. {_POLICIES[feed.on_duplicate]}"
    fate = "is FAILED" if feed.on_same_file == "fail" else "is imported again"
    return f"Rows have no key, so none is a duplicate. A file with the same bytes as an earlier one {fate}."


def _target(feed: Feed) -> str:
    if not (target := feed.target):
        return "The feed has no target yet, so valid rows stay READY."
    place, verb = _place(target.url or ""), "inserted, or updated by their key," if feed.upserts else "inserted"
    way = {
        "table": f"{verb} in the table {_code(target.table)} of {place}",
        "procedure": f"passed in batches to the procedure {_code(target.procedure)} of {place}",
        "HTTP": f"sent as JSON by {target.method} to {place}",
        "Python": f"passed in batches to the function {_code(target.call)}",
    }[target.kind]
    skipped = " A row that equals the last one for its key is not sent again." if feed.skips_unchanged else ""
    return f"Valid rows are {way}. A row that the target refuses is held back with the target's own message.{skipped}"


def _deletes(feed: Feed) -> Iterator[str]:
    if snapshot := feed.snapshot:
        scope = f" for its own values of {_codes(snapshot.within, ' and ')}" if snapshot.within else ""
        yield f"- Each file holds everything{scope}. A key that an earlier file had and this one lacks is deleted."
        yield (
            f"- A file that lacks all keys, or more than {snapshot.max_missing_percent:g}% of them and more than five, "
            "waits for approval. So does one that, unlike the last one, stops without a line end, "
            "or lacks its last two keys."
        )
        yield "- A key is not deleted for errors in its row. While a key is in doubt, its file deletes nothing."
    if feed.delete_when:
        yield f"- A row deletes its key if {_code(feed.delete_when)}. Only that and its key must be valid."
    if target := feed.target:
        marks = target.on_delete.items() if isinstance(target.on_delete, dict) else ()
        values = ", ".join(f"{_code(name)} = {_codes([value])}" for name, value in marks)
        way = {
            "table": f"stays in the table, and gets {values}" if values else "is removed from the table",
            "procedure": f"is passed to the procedure {_code(target.delete_procedure)}",
            "HTTP": f"is sent by DELETE to {_place(target.delete_url or '')}",
            "Python": f"is passed to the function {_code(target.delete_call)}",
        }[target.kind]
        yield f"- A deleted key {way}."


def _signs(feed: Feed) -> Iterator[str]:
    fields = feed.flat.fields
    either_way = {name.removeprefix(OF_LINES): field for name, field in fields.items() if other_way(field)}
    numbers, dates = ([name for name in either_way if either_way[name].is_number == side] for side in (True, False))
    signs = {
        f"its dates in {_codes(dates, ' or ')} seem to have day and month swapped": dates,
        f"its numbers in {_codes(numbers, ' or ')} seem to have the other decimal mark": numbers,
        "an optional column seems to have been renamed": any(field.optional_column for field in fields.values()),
        "its columns differ from those of the last file that passed": feed.gate.same_columns,
        "it has the bytes of an earlier file, and would undo a later change": feed.on_duplicate == "replace",
    }
    yield from (f"- A file waits for approval if {sign}." for sign, applies in signs.items() if applies)
    for similar in (similar for similar in feed.gate.similar_rows if similar.fields):
        other = f"a row with another {_codes(similar.across, ' or ')}" if similar.across else "a row that it lacks"
        yield f"- A file waits for approval if a new row has the {_codes(similar.fields, ' and ')} of {other}."
    for check in feed.gate.checks:
        each = f" for each {_codes(check.per, ' and ')}" if check.per else ""
        yield f"- A file waits unless {_code(check.expect)} holds{each}: {_text(check.text)}."


def _controls(feed: Feed) -> list[str]:
    gate, sections = feed.gate, [feed, *([feed.of_lines] if feed.lines else [])]
    guarded = [name for section in sections for name, field in section.fields.items() if field.approve]
    controls = {
        "A file waits at the gate while any of its rows is open.": feed.waits_until_complete,
        "A file is written in one transaction, whole or not at all.": feed.writes_whole_files,
        "Every file waits for a person's approval.": gate.approve,
        f"A file with fewer than {gate.min_rows:,} rows waits for approval.": gate.min_rows,
        f"A file with over {gate.max_shrink_percent or 0:g}% fewer rows than the last that passed needs approval.": (
            gate.max_shrink_percent is not None
        ),
        f"A second person approves each upload, and each edit of {_codes(guarded, ' or ')} or the key.": guarded,
        f"Totals add up {_codes(filter(None, [feed.amount, feed.currency]), ' by ')}.": feed.amount,
        f"The partner gets a reply with each row's status in {_code(feed.source.reply)}.": feed.source.reply,
    }
    return [f"- {text}" for text, applies in controls.items() if applies] + list(_signs(feed))


def _files(feed: Feed) -> Iterator[str]:
    source, limits = feed.source, feed.limits
    if source.after == "keep":
        yield "- Files stay where they are. A file with a new size or time is a new arrival."
    else:
        fate = "deleted" if source.after == "delete" else f"moved to {_code(source.success)}"
        yield f"- After {'delivery' if feed.moves_after_delivery else 'staging'}, a file without open rows is {fate}."
        yield f"- Any other goes to {_code(source.error)}, beside an error file with its open rows and their messages."
    share = "" if limits.max_error_percent is None else f" or {limits.max_error_percent:g}%"
    yield (
        "- A file is FAILED, and none of its rows is used, if it lacks a column, cannot be read, holds more than "
        f"{limits.max_file_size:,} bytes, or has more than {limits.max_errors:,}{share} invalid rows."
    )
    kept = "until they are purged" if feed.retention is None else f"for {duration(feed.retention)}"
    yield f"- The contents of finished rows are kept {kept}."


def _lines(rules: Rules) -> Iterator[str]:
    feed, lines = rules.feed, rules.feed.lines
    assert lines
    yield "A row is a document: a head and its lines, which are checked, corrected and delivered as one.\n"
    if feed.is_one_table:
        yield "- All records of a file with one key are one document. They repeat the head, or leave it blank."
    elif lines.head_record:
        yield f"- A head starts with {_code(lines.head_record)}, and each line with {_code(lines.line_record)}."
    elif lines.stand_apart:
        kind = "sheet" if lines.sheet else "file"
        yield f"- The lines are the {kind} {_code(lines.pattern or lines.member or lines.sheet)}, joined on the key."
    else:
        yield f"- The lines are {'' if feed.format.kind == 'xml' else 'the array '}{_code(lines.from_ or 'lines')}."
    unique = f" No two may share {_codes(lines.key, ' and ')}." if lines.key else ""
    yield f"- A document has {lines.min} to {lines.max:,} lines.{unique}"
    if feed.target and feed.target.lines_table:
        yield f"- They go to the table {_code(feed.target.lines_table)}, in the same transaction as the head."
    yield from ["", *_mapping(feed.of_lines), "", *_table(_RULE, _validations(rules, of_lines=True))]


def _lookups(feed: Feed) -> Iterator[str]:
    yield "A row whose value a look-up lacks is checked again whenever that look-up has changed.\n"
    for name in feed.used_lookups:
        lookup = feed.lookups[name]
        place = _place(lookup.url) if lookup.url else "the target's database"
        yield f"- {_code(name)} is " + (
            f"the file {_code(lookup.file)}." if lookup.file else f"{_code(lookup.query)} on {place}."
        )


def _mapping(feed: Feed) -> Iterator[str]:
    mapping = []
    for name, field in feed.fields.items():
        noun = "path" if feed.format.kind == "xml" else "column"
        source = _code(field.value) if field.value else f"{noun} " + _codes(field.from_ or [name], " or ")
        mapping.append([_code(name), source, field.type, _treatment(field), "yes" if field.deliver else "no"])
    return _table(["Field", "From", "Type", "Treatment", "Delivered"], mapping)


def _for_partner(rules: Rules, *, of_lines: bool) -> Iterator[str]:
    feed, demands = rules.feed.of_lines if of_lines else rules.feed, defaultdict(list)
    for problem in (problem for problem in rules.possible_problems(of_lines=of_lines) if problem.field):
        name = problem.field or ""
        is_ours = problem.rule == "lookup" or (name in rules.feed.confidential_fields and problem.rule != "required")
        is_mapped = problem.rule == "one_of" and feed.fields[name].map
        demands[_codes(feed.spellings.get(name, []), " or ")].append(
            "is known to the receiver" if is_ours or is_mapped else _condition(problem, feed.fields[name])
        )
    columns = dict.fromkeys(_codes(spellings, " or ") for spellings in feed.spellings.values())
    rows = ([column, ", and ".join(dict.fromkeys(demands[column])) or "is any text"] for column in columns)
    yield from _table(["Column", "Its value"], rows)
    if checks := [_text(check.message or f"The check {check.name} failed") for check in feed.checks]:
        yield from ["\nA row can also get one of these messages:\n", *(f"- {message}" for message in checks)]


def describe_for_partner(rules: Rules) -> str:
    """Tells only what a file must hold, and nothing of where it comes from or goes to."""
    feed = rules.feed
    files = [line for line in list(_source(feed))[1:] if not (feed.format.call and feed.format.call in line)]
    key = [feed.spellings[name][0] for name in feed.key if name in feed.spellings]
    if key and len(key) == len(feed.key):
        files.append(f"- A row is identified by {_codes(key, ' and ')}.")
    if feed.snapshot:
        files.append("- Each file must be complete: what an earlier file had and this one lacks is deleted.")
    sections = {"Files": files, "Columns": list(_for_partner(rules, of_lines=False))}
    if feed.lines:
        sections["Columns of the lines"] = list(_for_partner(rules, of_lines=True))
    return _document(feed, sections)


def _document(feed: Feed, sections: Mapping[str, Iterable[str]]) -> str:
    parts = (f"## {title}\n\n" + "\n".join(lines) for title, lines in sections.items())
    return "\n\n".join([f"# {_text(feed.title or feed.name)}", *parts]) + "\n"


def describe(rules: Rules) -> str:
    feed = rules.feed
    sections = {
        "Overview": [
            f"These are the rules of the feed {_code(feed.name)}, version {_code(feed.rules_version)}. Every row of "
            "every file is checked against them, and is either delivered or kept with the reason why it was not."
            + (f" They include those of {_code(feed.extends)}." if feed.extends else "")
        ],
        "Source": _source(feed),
        "Field mapping": _mapping(feed),
        "Validations": [
            'A row gets the first problem of each field. "…" stands for the value. A row with too many or too few '
            "fields is always held back. A message names a column as the file spells it.\n",
            *_table(_RULE, _validations(rules)),
        ],
        **({"Lines": _lines(rules)} if feed.lines else {}),
        **({"Look-ups": _lookups(feed)} if feed.used_lookups else {}),
        "Duplicates": [_duplicates(feed)],
        **({"Deletes": _deletes(feed)} if feed.deletes else {}),
        **({"Controls": controls} if (controls := _controls(feed)) else {}),
        "Target": [_target(feed)],
        "What happens to files": _files(feed),
    }
    return _document(feed, sections)
