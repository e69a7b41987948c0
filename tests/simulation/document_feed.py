"""The features, the settings and the true content of the feed in a document scenario."""

from dataclasses import dataclass

from simulation.file_formats import FILE_FORMATS, draw_file_format
from simulation.key_types import KEY_TYPES
from simulation.leak_oracle import CHECK_LITERAL, CONSTRAINT, LINES_TABLE, LOOKUP, LOOKUP_ANSWER, TABLE

LINE_COLUMNS = ["pos", "item"]
ADOPTED_REF = "R7"
IGNORED_STATEMENTS = {
    "insert": (f"INSERT ON {TABLE}", "NEW.ref IN ('R1', 'R3', 'R5')"),
    "update": (f"UPDATE ON {TABLE}", "NEW.ref IN ('R1', 'R3', 'R5')"),
    "insert line": (f"INSERT ON {LINES_TABLE}", "NEW.pos = 2"),
    "delete line": (f"DELETE ON {LINES_TABLE}", "OLD.pos = 2"),
}


@dataclass(frozen=True)
class DocumentFeatures:
    policy: str | None  # None for a feed without a key
    file_format: str
    key_type: str
    documents: bool
    two_files: bool
    line_keys: bool
    complete: bool
    approve: bool
    whole_files: bool
    four_eyes: bool
    lookups: bool
    row_ids: bool
    adoption: bool
    replies: bool
    move_after_delivery: bool
    ignored_statement: str | None

    @classmethod
    def draw(cls, random):
        policy = random.choice(["reject", "repair", "replace", "replace", None])
        documents = policy is not None and random.random() < 0.4
        two_files = documents and random.random() < 0.3
        statements = ["insert"]
        if policy == "replace":
            statements.append("update")
        if documents:
            statements.append("insert line")
        if documents and policy == "replace":
            statements.append("delete line")
        return cls(
            policy=policy,
            file_format="csv" if two_files else draw_file_format(random),
            key_type=random.choice(list(KEY_TYPES)),
            documents=documents,
            two_files=two_files,
            line_keys=random.random() < 0.5,
            complete=random.random() < 0.25,
            approve=random.random() < 0.45,
            whole_files=random.random() < 0.25,
            four_eyes=random.random() < 0.35,
            lookups=random.random() < 0.4,
            row_ids=documents or not policy or random.random() < 0.8,
            adoption=policy in ("reject", "repair") and random.random() < 0.4,
            replies=random.random() < 0.3,
            move_after_delivery=random.random() < 0.25,
            ignored_statement=random.choice(statements) if random.random() < 0.25 else None,
        )

    @property
    def key_columns(self):
        return ["customer", *KEY_TYPES[self.key_type].fields]

    @property
    def header_columns(self):
        return ["ref", "ver", *self.key_columns, "unit", "name", "total"]

    def get_true_document(self, ref, version, zero_count=0):
        """Return the header's cells and the items that the partner means by this version of the document `ref`."""
        number = int(ref[1:])
        header = {"ref": ref, "ver": str(version), "customer": f"C{number % 3 + 1}"}
        header |= KEY_TYPES[self.key_type].format_cells(number, zero_count)
        header |= {"unit": "kg", "name": f"Name {number}.{version}", "total": f"{number}{version}.50"}
        items = [f"item {version}.{index}" for index in range((number + version) % 3 + 1)]
        return header, items


def write_customers(harness, customers):
    records = "".join(f"{customer},{LOOKUP_ANSWER}_{customer}\n" for customer in customers)
    (harness.folder / f"{LOOKUP}.csv").write_text(f"id,account\n{records}")


def create_tables(harness, features):
    key = ", ".join(features.key_columns)
    constraints = f"CONSTRAINT {CONSTRAINT} CHECK (name <> 'refused')"
    if features.policy == "replace":
        constraints += f", PRIMARY KEY ({key})"
    columns = ", ".join(features.header_columns)
    if features.key_type == "integer":
        columns = columns.replace("number", "number integer")
    harness.sql(f"CREATE TABLE {TABLE} ({columns.replace('part', 'part integer')}, account, {constraints})")
    harness.sql(f"CREATE TABLE {LINES_TABLE} ({key}, pos, item)")


def write_feed(harness, features):
    file_format = FILE_FORMATS[features.file_format]
    columns = features.header_columns + LINE_COLUMNS
    fields = {
        "ref": {},
        "ver": {"type": "integer"},
        "customer": {"required": True, "pattern": "C[0-9]"},
        **KEY_TYPES[features.key_type].fields,
        "unit": {"one_of": ["kg"]},
        "name": {"required": True},
        "total": {"type": "decimal", "scale": 2, "required": True, "approve": features.four_eyes},
    }
    source = {"row_ids": features.row_ids}
    target = {"url": "sqlite:///target.db", "table": TABLE, "transaction": "file" if features.whole_files else "batch"}
    settings = {
        "amount": "total",
        "format": file_format.settings,
        "gate": {"complete": features.complete, "approve": features.approve},
        "checks": [{"name": "allowed", "expect": f"name NOT IN ('blocked', '{CHECK_LITERAL}')"}],
        "key": None,
    }
    if features.policy:
        settings |= {"key": features.key_columns, "on_duplicate": features.policy}
    if features.lookups:
        fields["customer"] = {"required": True, "lookup": LOOKUP}
        fields["account"] = {"from": "customer", "lookup": f"{LOOKUP}.account"}
        settings["lookups"] = {LOOKUP: {"file": f"{LOOKUP}.csv"}}
        write_customers(harness, ["C1", "C2"])  # C3 is correct, and the look-up gets it later
    if features.documents:
        line_fields = file_format.locate_fields({"pos": {"type": "integer"}, "item": {"required": True}}, columns)
        settings["lines"] = {"fields": line_fields, "key": ["pos"] if features.line_keys else []}
        target["lines_table"] = LINES_TABLE
    if features.documents and file_format.is_nested:
        settings["lines"]["from"] = "lines"
    if features.two_files:
        source["pattern"] = "*.csv"
        settings["lines"]["pattern"] = "*.lines"
    if features.replies:
        source["reply"] = "../out"
    if features.move_after_delivery:
        source["move_after"] = "delivery"
    harness.feed(file_format.locate_fields(fields, columns), source=source, target=target, **settings)
