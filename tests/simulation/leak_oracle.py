"""Checks that nothing internal is written to the source. Scenarios put `MARKER` into every internal name and value."""

import re

MARKER = "zzsecret"
TABLE = f"{MARKER}_table"
LINES_TABLE = f"{MARKER}_lines"
CONSTRAINT = f"{MARKER}_constraint"
TARGET_MESSAGE = f"{MARKER}_message"
URL_TOKEN = f"{MARKER}_token"
LOOKUP = f"{MARKER}_lookup"
LOOKUP_ANSWER = f"{MARKER}_answer"
ADOPTED_FILE = f"{MARKER}_adopted.csv"
CHECK_LITERAL = f"{MARKER}_expression"
CLERK = f"{MARKER}_clerk"
APPROVER = f"{MARKER}_approver"
CHANGE_REASON = f"{MARKER}_reason"

# Advice cannot be marked, so it is recognized by the syntax of a setting or a command, whatever the sentence.
SETTING_PATTERN = r"\b(?:format|source|target|limits|gate|snapshot|lines)\.[a-z]+_[a-z_]+|`[a-z]+\.[a-z_]+"
ASSIGNMENT_PATTERN = r"\b[a-z_]+ = (?:true|false|[\"\[])"
COMMAND_PATTERN = r"\bloadbay [a-z]+"
LEAK_PATTERN = re.compile("|".join([rf"{MARKER}\w*", SETTING_PATTERN, ASSIGNMENT_PATTERN, COMMAND_PATTERN]))
SOURCE_DIRECTORIES = ("in", "error", "success", "out")


class LeakOracle:
    def __init__(self, project_directory):
        self.project_directory = project_directory
        self.partner_contents = set()  # what the partner wrote is no leak, wherever Loadbay moves it

    def check_source(self):
        for directory in SOURCE_DIRECTORIES:
            for path in self.project_directory.glob(f"{directory}/*"):
                self.check_file(path)

    def check_file(self, path):
        content = path.read_bytes()
        if content in self.partner_contents:
            return
        for line in [path.name, *content.decode(errors="replace").splitlines()]:
            match = LEAK_PATTERN.search(line)
            assert not match, f"leak: {match[0]!r} is in {path.parent.name}/{path.name}: {line}"
