"""The features, the settings and the files of the feed in a snapshot scenario."""

from dataclasses import dataclass

from simulation.article_feed import TABLE_TARGETS, create_target
from simulation.file_formats import draw_file_format
from simulation.key_types import KEY_TYPES
from simulation.leak_oracle import TABLE

NAME = "Näme"  # the last cell of a record: a cut can split its two-byte character, or leave a valid shorter name
IGNORED_STATEMENTS = {
    "insert": (f"INSERT ON {TABLE}", "substr(NEW.ref, 2) % 2"),
    "update": (f"UPDATE ON {TABLE}", "substr(NEW.ref, 2) % 2 AND NEW.active"),
    "delete": (f"DELETE ON {TABLE}", "true"),
    "soft delete": (f"UPDATE ON {TABLE}", "NOT NEW.active"),
}


def get_supplier(ref):
    return f"V{int(ref[1:]) % 2}"


@dataclass(frozen=True)
class SnapshotFeatures:
    target: str
    file_format: str
    key_type: str
    within: bool
    complete: bool
    approve: bool
    four_eyes: bool
    replies: bool
    varying_zeros: bool  # one key is written with different numbers of zeros in different files
    ignored_statement: str | None

    @classmethod
    def draw(cls, random):
        target = random.choice([*TABLE_TARGETS, "table", "function", "http"])
        ignored_statement = None
        if target in TABLE_TARGETS and random.random() < 0.4:
            deletion = "soft delete" if target == "soft delete" else "delete"
            ignored_statement = random.choice(["insert", "update", deletion, deletion])
        return cls(
            target=target,
            file_format=draw_file_format(random),
            key_type=random.choice(list(KEY_TYPES)),
            within=random.random() < 0.35,
            complete=random.random() < 0.25,
            approve=random.random() < 0.3,
            four_eyes=random.random() < 0.25,
            replies=random.random() < 0.3,
            varying_zeros=random.random() < 0.5,
            ignored_statement=ignored_statement,
        )

    @property
    def key_columns(self):
        return ["supplier"] * self.within + list(KEY_TYPES[self.key_type].fields)

    def get_scope(self, ref):
        return get_supplier(ref) if self.within else None


@dataclass
class Snapshot:
    """A file as the partner means it. `records` has the true cells by `ref`, in the file's order."""

    columns: list[str]
    records: dict[str, dict]
    scopes: set

    def get_version(self, ref):
        return int(self.records[ref]["ver"]) if ref in self.records else None


def write_feed(scenario):
    features = scenario.features
    fields = {"ref": {}, "ver": {"type": "integer", "approve": features.four_eyes}}
    snapshot = {}
    if features.within:
        fields["supplier"] = {}
        snapshot["within"] = ["supplier"]
    fields |= scenario.key_type.fields
    fields |= {"note": {"optional_column": True}, "name": {"required": True}}
    fields = scenario.file_format.locate_fields(fields, list(fields))
    scenario.harness.feed(
        fields | {"active": {"type": "boolean", "value": "true"}},
        key=features.key_columns,
        on_duplicate="replace",
        snapshot=snapshot,
        format=scenario.file_format.settings,
        gate={"complete": features.complete, "approve": features.approve},
        source={"reply": "../out"} if features.replies else {},
        target=create_target(scenario, features.target, features.key_columns),
    )
