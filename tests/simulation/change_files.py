"""A scenario of files of changes, with partial updates and deletes. A dict is the exact model of the target."""

import os
import time
from dataclasses import dataclass

from simulation.article_feed import create_target, read_articles
from simulation.file_formats import draw_file_format, truncate_file
from simulation.key_types import KEY_TYPES
from simulation.scenario import Scenario

OPTIONAL_COLUMNS = ("note", "color")
MODIFICATION_INTERVAL_SECONDS = 2 * 3600  # names decide between files that were modified within one hour


@dataclass(frozen=True)
class ChangeFileFeatures:
    file_format: str
    key_type: str
    deletes: bool
    varying_zeros: bool
    order_by_modified: bool
    approve: bool

    @classmethod
    def draw(cls, random):
        return cls(
            file_format=random.choice([draw_file_format(random), random.choice(["jsonl", "json", "xml", "csv"])]),
            key_type=random.choice(list(KEY_TYPES)),
            deletes=random.random() < 0.6,
            varying_zeros=random.random() < 0.5,
            order_by_modified=random.random() < 0.15,
            approve=random.random() < 0.2,
        )


class ChangeFileScenario(Scenario):
    features_class = ChangeFileFeatures

    def __init__(self, harness, seed, article_count=4):
        super().__init__(harness, seed)
        self.article_count = article_count
        self.expected_articles = {}
        self.file_count = 0
        self.record_count = 0
        self.passed_file_count = 0
        self.is_settled = True  # the model has every file that the target may have
        self.write_feed()

    def write_feed(self):
        key_columns = list(self.key_type.fields)
        fields = {"ref": {}, "ver": {"type": "integer"}, "op": {"one_of": ["U", "D"], "deliver": False}}
        fields |= self.key_type.fields
        fields |= {column: {"optional_column": True} for column in OPTIONAL_COLUMNS}
        fields["name"] = {"required": True}
        settings = {"target": create_target(self, "table", key_columns)}
        if self.features.deletes:
            settings["delete_when"] = "op = 'D'"
        else:
            del settings["target"]["on_delete"]
        if self.features.order_by_modified:
            settings["source"] = {"order": "modified"}
        self.harness.feed(
            self.file_format.locate_fields(fields, list(fields)) | {"active": {"type": "boolean", "value": "true"}},
            key=key_columns,
            on_duplicate="replace",
            format=self.file_format.settings,
            gate={"approve": self.features.approve},
            **settings,
        )

    def get_move_weights(self):
        return {self.send_file: 4, self.send_two_files: 2, self.send_truncated_file: 2}

    def draw_file(self):
        """Return the columns and the records of a file. It may change one key several times."""
        optional_columns = list(OPTIONAL_COLUMNS)
        if not self.file_format.has_fixed_columns and self.random.random() < 0.3:
            optional_columns.remove(self.random.choice(optional_columns))
        records = [self.draw_record(optional_columns) for _ in range(self.random.randint(1, 4))]
        return ["ref", "ver", "op", *self.key_type.fields, *optional_columns, "name"], records

    def draw_record(self, optional_columns):
        self.record_count += 1
        number = self.random.randrange(self.article_count)
        is_delete = self.features.deletes and self.random.random() < 0.2
        zero_count = self.random.randrange(3) if self.features.varying_zeros else 1
        record = {"ref": f"R{number}", "ver": str(self.record_count), "op": "D" if is_delete else "U"}
        record |= self.key_type.format_cells(number, zero_count)
        for column in optional_columns:
            if not self.file_format.has_sparse_records or self.random.random() < 0.6:
                record[column] = self.random.choice(["", *[f"{column} {self.record_count}"] * 4])
        return record | {"name": f"Näme {self.record_count}."}

    def apply_to_model(self, records):
        """An empty value is a null. A column that a record lacks keeps its value."""
        for record in records:
            if record["op"] == "D":
                self.expected_articles.pop(record["ref"], None)
                continue
            article = self.expected_articles.setdefault(record["ref"], dict.fromkeys(OPTIONAL_COLUMNS))
            article |= {"ver": int(record["ver"]), "name": record["name"]}
            article |= {column: record[column] or None for column in OPTIONAL_COLUMNS if column in record}

    def get_next_name(self):
        self.file_count += 1
        return self.format_file_name(self.file_count)

    def process_files(self, records_by_name):
        """Import, review and deliver the dropped files. `records_by_name` is in the order of modification."""
        self.is_settled = False
        self.deliver_rows()
        for name in records_by_name.keys() - self.damaged_files:
            self.count_healthy_file(name)
        self.review_gate()
        self.run_command(self.harness.project.deliver)
        for name, records in records_by_name.items():
            if name not in self.withdrawn_files:
                self.apply_to_model(records)
                self.passed_file_count += 1
        self.is_settled = True

    def send_file(self):
        name = self.get_next_name()
        columns, records = self.draw_file()
        self.drop_file(name, self.file_format.write(columns, records), records)
        self.process_files({name: records})

    def send_two_files(self, *, may_reverse_names=True):
        """Send two files at once. If the older one's name sorts last, the approver withdraws it should it wait."""
        names = [self.get_next_name(), self.get_next_name()]
        if may_reverse_names and self.random.random() < 0.5:
            names.reverse()
            if not self.features.order_by_modified:
                self.damaged_files.add(names[0])
        records_by_name = {}
        for name, age_seconds in zip(names, [MODIFICATION_INTERVAL_SECONDS, 0], strict=True):
            columns, records = self.draw_file()
            path = self.drop_file(name, self.file_format.write(columns, records), f"{age_seconds} s old, {records}")
            modified_at = time.time() - age_seconds
            os.utime(path, (modified_at, modified_at))
            records_by_name[name] = records
        self.process_files(records_by_name)

    def send_truncated_file(self):
        """Send a file that is cut at any byte. Its whole records before a cut at a line end are a valid file.

        A cut within a line shows only against earlier files that ended with a newline: one if the feed can delete,
        and otherwise three. Before that, Loadbay promises nothing, and the move is skipped.
        """
        if self.file_format.is_line_based and self.passed_file_count < (1 if self.features.deletes else 3):
            return
        name = self.get_next_name()
        columns, records = self.draw_file()
        content = self.file_format.write(columns, records)
        content, record_count = truncate_file(self.random, self.file_format, content)
        if not record_count:
            self.damaged_files.add(name)
        self.drop_file(name, content, f"truncated, {content[-300:]}")
        self.process_files({name: records[: record_count or 0]})
        if name in self.damaged_files - self.withdrawn_files:
            self.check_invariants()
            self.withdraw_file(self.clerk.file(name))
            self.passed_file_count -= 1

    def resolve_open_rows(self):
        """No record is faulty, so there is nothing to resolve."""

    def play_healthy_history(self, file_count):
        while self.file_count < file_count:
            if self.random.random() < 0.3:
                self.send_two_files(may_reverse_names=False)
            else:
                self.send_file()
            self.check_invariants()

    def check_target(self):
        articles = read_articles(self)
        if not self.is_settled:
            return
        for ref in sorted(articles.keys() | self.expected_articles.keys()):
            actual = articles.get(ref) and {name: articles[ref][name] for name in [*OPTIONAL_COLUMNS, "ver", "name"]}
            expected = self.expected_articles.get(ref)
            assert actual == expected, f"wrong article: {ref} is {actual}, expected {expected}"

    def check_final_state(self):
        findings = [finding for finding in self.harness.project.verify_target() if finding.is_fault]
        assert not findings, f"verify_target: {findings}"
