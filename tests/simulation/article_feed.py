"""A feed of articles that replaces rows by key, with its targets. Snapshot and change file scenarios share it."""

import sqlite3
from contextlib import closing
from urllib.parse import unquote
from uuid import uuid4

from servers.endpoint import Endpoint

from simulation.leak_oracle import CONSTRAINT, TABLE, TARGET_MESSAGE, URL_TOKEN

TOKEN_VARIABLE = "LOADBAY_TEST_TOKEN"
FOREIGN_REF = "R99"  # another writer's row
INVALID_NUMBER = "oops"
FOREIGN_KEY = {"supplier": "V1", "number": INVALID_NUMBER, "part": 1}  # a faulty record can name it, but never sends it
TABLE_TARGETS = ("table", "soft delete", "whole files")
FUNCTION_MODULE = """from pathlib import Path
from simulation.article_feed import Receiver

receiver = Receiver(Path(__file__).with_name("target.db"), {key_columns})

def write(batch):
    return {{index: "{message}" for index, row in enumerate(batch.rows) if not receiver.write_row(row)}}

def delete(batch):
    for row in batch.rows:
        receiver.delete_row([row[column] for column in receiver.key_columns])
"""


class Receiver:
    """The system behind a function or an API. Like most, it compares keys as text."""

    def __init__(self, database_path, key_columns):
        self.database_path = database_path
        self.key_columns = key_columns

    def execute(self, statement, values):
        texts = [value if value is None or isinstance(value, int) else str(value) for value in values]
        with closing(sqlite3.connect(self.database_path)) as connection, connection:
            connection.execute(statement, texts)

    def write_row(self, row):
        """Store `row`, or return False to refuse it."""
        if row["name"] == "refused":
            return False
        self.execute(f"REPLACE INTO {TABLE} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", row.values())
        return True

    def delete_row(self, key):
        condition = " AND ".join(f"CAST({column} AS text) = ?" for column in self.key_columns)
        self.execute(f"DELETE FROM {TABLE} WHERE {condition}", map(str, key))

    def answer_request(self, request):
        """Answer as an API that echoes the request's path, and so the token, in a refusal."""
        if request.method == "DELETE":
            self.delete_row(map(unquote, request.path.split("/")[-len(self.key_columns) :]))
        elif not self.write_row(request.body):
            return 422, f"{TARGET_MESSAGE} at {request.path}"
        return None


def create_table(harness, key_columns):
    key = ", ".join(key_columns)
    constraint = f"CONSTRAINT {CONSTRAINT} CHECK (name <> 'refused')"
    harness.sql(f"CREATE TABLE {TABLE} (ref, ver, {key}, note, color, name, active, {constraint}, PRIMARY KEY ({key}))")
    foreign_key = ", ".join(repr(FOREIGN_KEY[column]) for column in key_columns)
    harness.sql(f"INSERT INTO {TABLE} (ref, ver, {key}, active) VALUES ('{FOREIGN_REF}', 0, {foreign_key}, 1)")


def create_target(scenario, kind, key_columns):
    """Create the table and whatever stands before it, and return the feed's `[target]`."""
    directory = scenario.harness.folder
    create_table(scenario.harness, key_columns)
    if kind == "function":
        module = f"articles_{uuid4().hex}"  # Python caches a module by its name
        (directory / f"{module}.py").write_text(FUNCTION_MODULE.format(key_columns=key_columns, message=TARGET_MESSAGE))
        return {"call": f"{module}:write", "delete_call": f"{module}:delete"}
    if kind == "http":
        receiver = Receiver(directory / "target.db", key_columns)
        endpoint = scenario.resources.enter_context(Endpoint(receiver.answer_request))
        url = f"{endpoint.url}/${{{TOKEN_VARIABLE}}}"
        return {"url": url, "delete_url": url + "".join(f"/{{{column}}}" for column in key_columns)}
    target = {"url": "sqlite:///target.db", "table": TABLE, "on_delete": "delete"}
    if kind == "soft delete":
        target["on_delete"] = {"active": False}
    if kind == "whole files":
        target["transaction"] = "file"
    return target


def read_articles(scenario):
    """Return the target's active rows by `ref`, without the other writer's row, which must be untouched."""
    rows = scenario.read_target(clause="WHERE active")
    articles = {row["ref"]: row for row in rows}
    assert len(articles) == len(rows), f"duplicate article: {[(row['ref'], row['number']) for row in rows]}"
    foreign_row = articles.pop(FOREIGN_REF, None)
    assert foreign_row, "foreign row: it was deleted"
    assert foreign_row["ver"] == 0, "foreign row: it was changed"
    for ref, row in articles.items():
        assert f"R{scenario.key_type.parse_number(row)}" == ref, f"wrong key: {row}"
    return articles


def check_token_is_masked(scenario):
    for row in scenario.get_open_rows():
        assert URL_TOKEN not in row.error_detail, f"unmasked token: {row.id} has {row.error_detail}"
