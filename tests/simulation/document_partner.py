"""The partner's moves in a document scenario: files with faulty records, and corrected error files."""

import io
import re
from collections import Counter

from simulation import error_files
from simulation.document_feed import LINE_COLUMNS
from simulation.file_formats import write_csv

VALUE_FAULTS = [
    {"name": ""},
    {"name": "refused"},  # by the target
    {"name": "blocked"},  # by a check
    {"total": "lots"},
    {"total": "12E"},  # resembles an overpunched number, which invites advice on settings
    {"unit": "kilo"},  # a remembered fix can correct it
    {"customer": "C71"},
]
MISSING_KEY = {"number": ""}
MALFORMED_RECORD = {"name": "Ann,Bo"}
ITEM_PATTERN = re.compile(r"item [0-9]+\.[0-9]+")


class DocumentPartner:
    def __init__(self, scenario):
        self.scenario = scenario
        self.features = scenario.features
        self.random = scenario.random
        self.downloaded_error_files = []

    def send_file(self):
        scenario = self.scenario
        versions = self.draw_versions()
        name = scenario.format_file_name(len(scenario.sent_files) + 1)
        scenario.sent_files[name] = versions
        if self.features.two_files:
            self.send_file_pair(name, versions)
        else:
            records = [record for ref, version in versions.items() for record in self.draw_records(ref, version)]
            columns = self.features.header_columns + LINE_COLUMNS * self.features.documents
            scenario.drop_file(name, scenario.file_format.write(columns, records), records)
            scenario.import_files()
        scenario.count_healthy_file(name)

    def draw_versions(self):
        sent_counts = Counter(ref for versions in self.scenario.sent_files.values() for ref in versions)
        versions = {}
        for number in self.random.sample(range(1, 8), self.random.randint(1, 4)):
            if not self.features.policy:
                number = len(sent_counts) + len(versions) + 1
            ref = f"R{number}"
            versions[ref] = sent_counts[ref] + 1 if self.features.policy == "replace" else 1
        return versions

    def draw_fault(self, faults):
        return self.random.choice(faults) if self.random.random() < 0.5 else {}

    def draw_records(self, ref, version):
        header, items = self.features.get_true_document(ref, version, zero_count=self.random.randrange(3))
        faults = [*VALUE_FAULTS, MISSING_KEY, {"number": f"oops{ref}"}]
        if self.features.file_format == "csv":
            faults.append(MALFORMED_RECORD)
        fault = self.draw_fault(faults)
        if not self.features.documents:
            return [header | fault]
        lines = [{"pos": str(position), "item": item} for position, item in enumerate(items, 1)]
        if self.scenario.file_format.is_nested:
            return [header | fault | {"lines": lines}]
        if fault not in (MISSING_KEY, MALFORMED_RECORD):
            return [header | fault | line for line in lines]
        records = [header | line for line in lines]
        self.random.choice(records).update(fault)  # this makes one record an orphan
        return records

    def send_file_pair(self, name, versions):
        """Send headers and lines in either order. Loadbay polls the inbox before the second file is there."""
        headers = []
        lines = []
        for ref, version in versions.items():
            header, items = self.features.get_true_document(ref, version)
            header |= self.draw_fault(VALUE_FAULTS)
            headers.append(header)
            lines += [header | {"pos": str(position), "item": item} for position, item in enumerate(items, 1)]
        lines.sort(key=lambda line: line["pos"])
        files = [
            (name, write_csv(self.features.header_columns, headers)),
            (name.replace(".csv", ".lines"), write_csv(self.features.key_columns + LINE_COLUMNS, lines)),
        ]
        for file_name, content in self.random.sample(files, 2):
            self.scenario.drop_file(file_name, content, content)
            self.scenario.import_files()

    def choose_error_file(self):
        """Return the name and content of an error file on the source, or of a download, whose name is None."""
        files = self.scenario.clerk.files(status="ERROR")
        if files:
            buffer = io.BytesIO()
            self.scenario.clerk.write_error_file(buffer, self.random.choice(files).id)
            self.downloaded_error_files.append((None, buffer.getvalue()))
        paths = sorted(self.scenario.harness.folder.glob("error/*_error_*.csv"))
        partner_contents = self.scenario.leak_oracle.partner_contents
        candidates = [(path.name, path.read_bytes()) for path in paths if path.read_bytes() not in partner_contents]
        candidates += self.downloaded_error_files[-3:]
        return self.random.choice(candidates) if candidates else (None, None)

    def return_error_file(self):
        own_name, content = self.choose_error_file()
        if not content:
            return
        columns, listed_records = error_files.parse_error_file(content)
        is_upload = self.random.random() < 0.25
        records = self.correct_records(listed_records, may_change_total=is_upload and self.features.four_eyes)
        if not own_name:
            records = [record | {"Error_Detail": "see mail"} for record in records]  # a download has the team's text
        name = f"back{len(self.scenario.log)}.csv"
        is_flat_with_key = self.features.policy and not self.features.documents
        variant = self.random.choice(["plain", "plain", "no detail", "sorted", "sorted cells", "own name", "bare"])
        if variant == "no detail" and "Row_Id" in columns and records:  # only Row_Id then marks it as an error file
            columns.remove("Error_Detail")
        elif variant == "sorted":
            records.sort(key=lambda record: record.get("Row_Id") or record["ref"], reverse=True)
        elif variant == "sorted cells" and is_flat_with_key and self.has_intact_keys(listed_records):
            records = error_files.sort_without_row_ids(records)
        elif variant == "own name" and own_name:
            name = own_name
        elif variant == "bare" and own_name and is_flat_with_key:
            name = own_name
            columns = error_files.remove_added_columns(columns)
        content = error_files.write_error_file(columns, records)
        if is_upload:
            self.scenario.log.append(f"  {name}, uploaded: {variant}, {content}")
            self.scenario.clerk.upload("test", name, content)
        else:
            self.scenario.drop_file(name, content, f"{variant}, {content}")
            self.scenario.import_files()

    def has_intact_keys(self, records):
        """Return whether the listed keys are true and distinct. Only then do they show that cells have moved."""
        for record in records:
            header, _ = self.features.get_true_document(record["ref"], int(record["ver"]))
            has_valid_number = record["number"] and not record["number"].startswith("oops")
            if "Row_Id" not in record or not has_valid_number or record["customer"] != header["customer"]:
                return False
        return len({record["ref"] for record in records}) == len(records)

    def correct_records(self, records, *, may_change_total):
        """Correct all, the first or none of each document's records, or leave out all or all but the first."""
        strategies = {}
        corrected_records = []
        for record in records:
            if record["ref"]:  # a line that was added to a document has empty header cells
                identity = record["ref"], int(record["ver"])
            is_first = identity not in strategies
            if is_first:
                strategies[identity] = self.random.choice(["all", "all", "all", "first", "short", "none", "omit"])
            strategy = strategies[identity]
            if strategy == "omit" or (strategy == "short" and self.features.documents and not is_first):
                continue
            if strategy in ("all", "short") or (strategy == "first" and is_first):
                record = self.correct_record(record, identity)
                if may_change_total and self.random.random() < 0.5:
                    record["total"] = "4456.00"
            corrected_records.append(record)
        return corrected_records

    def correct_record(self, record, identity):
        header, items = self.features.get_true_document(*identity)
        if "account" in record:  # in XML and fixed width, each field has a column of its own
            header["account"] = header["customer"]
        if self.features.two_files:
            return record | header | {"lines.customer": header["customer"]}
        if self.features.documents and self.features.file_format == "csv":  # a malformed record's cells are shifted
            cells = [record[column] for column in error_files.remove_added_columns(record)]
            item = ITEM_PATTERN.search(",".join(cells))[0]
            return record | header | {"pos": str(items.index(item) + 1), "item": item}
        return record | header
