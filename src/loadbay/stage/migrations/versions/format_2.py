"""Format 2: causes, withdrawals, uploads, documents, answers, remembered fixes, the gate, totals and replies."""

import json
import re
from typing import Any

import polars as pl
import sqlalchemy as sa
from alembic import op

from loadbay.stage.fingerprints import key_fingerprints

revision = "2"
down_revision = "1"

_PAGE = 10_000


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def upgrade() -> None:
    new_columns: dict[str, list[sa.Column[Any]]] = {
        "loadbay_feed": [
            sa.Column("failed_at", sa.DateTime(timezone=True)),
            sa.Column("troubled_since", sa.DateTime(timezone=True)),
            sa.Column("rules", sa.Text),
            sa.Column("key_reading", sa.Text),
            _flag("declared_new"),
            sa.Column("lookups", sa.Text),
            sa.Column("delivery_seen_at", sa.DateTime(timezone=True)),
            sa.Column("writes", sa.BigInteger, nullable=False, server_default="0"),
            sa.Column("given_back", sa.Text, nullable=False, server_default="{}"),
        ],
        "loadbay_file": [
            sa.Column("withdrawal", sa.Integer),
            sa.Column("key_reading", sa.Text),
            sa.Column("lines", sa.BigInteger),
            *(sa.Column(name, sa.Text) for name in ("first_name", "gate", "hold", "behind", "uploaded_by")),
            sa.Column("part_of", sa.Integer),
            _flag("owes_reply"),
            sa.Column("revision", sa.BigInteger, nullable=False, server_default="0"),
        ],
        "loadbay_batch": [_flag("withdrawn")],
        "loadbay_row": [
            _flag("released"),
            _flag("may_hold"),
            sa.Column("waits_until", sa.BigInteger),
            sa.Column("approval", sa.Text),
            sa.Column("edited_key", sa.Text),
        ],
        "loadbay_change": [sa.Column("feed", sa.Text), sa.Column("file_id", sa.Integer)],
        "loadbay_user": [sa.Column("subject", sa.Text)],
        "loadbay_change_row": [sa.Column("reason", sa.Text)],
        "loadbay_token": [sa.Column("created_at", sa.DateTime(timezone=True))],
        "loadbay_send": [sa.Column("manner", sa.Text), sa.Column("last_word", sa.Text), sa.Column("answers", sa.Text)],
    }
    for table, columns in new_columns.items():
        for column in columns:
            op.add_column(table, column)
    _add_tables()
    _mark_rows()
    for table, name, where, indexed in [
        ("loadbay_row", "edited", "edited_key IS NOT NULL", ["edited_key", "file_id", "line"]),
        ("loadbay_row", "malformed", "raw IS NOT NULL", ["file_id", "line"]),
        ("loadbay_file", "at_gate", "gate IS NOT NULL", ["feed", "id"]),
        ("loadbay_file", "owes_reply", "owes_reply", ["feed", "id"]),
    ]:
        op.create_index(f"{table}_{name}", table, indexed, sqlite_where=sa.text(where), postgresql_where=sa.text(where))
    _add_causes()
    _hold_keys_without_wrappers()
    _sort_fingerprints_into_buckets()


def _of_file() -> sa.Column[int]:
    return sa.Column("file_id", sa.Integer, sa.ForeignKey("loadbay_file.id"), primary_key=True, autoincrement=False)


def _add_tables() -> None:
    op.create_table(
        "loadbay_amount",
        sa.Column("batch_id", sa.Integer, sa.ForeignKey("loadbay_batch.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("fields", sa.Text, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "loadbay_sum",
        _of_file(),
        sa.Column("revision", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("fields", "content")),
    )
    op.create_table(
        "loadbay_reply",
        _of_file(),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text, nullable=False, index=True),
        sa.Column("draft", sa.Text, index=True),
    )
    op.create_table(
        "loadbay_remembered",
        sa.Column("id", sa.Integer, primary_key=True),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("feed", "column_name", "old_value", "new_value", "author")
        ),
        sa.Column("made_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("uses", sa.BigInteger, nullable=False),
        sa.Column("file_id", sa.Integer),
        sa.Column("line", sa.BigInteger),
        sa.Column("change_id", sa.Integer),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "loadbay_remembered_by_value", "loadbay_remembered", ["feed", "column_name", "old_value"], unique=True
    )
    op.create_table(
        "loadbay_upload",
        _of_file(),
        sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )


def _mark_rows() -> None:
    op.execute(
        "UPDATE loadbay_row SET may_hold = true WHERE send_id IN (SELECT id FROM loadbay_send WHERE state = 'doubtful')"
    )
    # Format 1 tells only in the history that a row was withdrawn, or gave up its key.
    op.execute(
        """UPDATE loadbay_row SET released = true WHERE status = 'DISMISSED' AND EXISTS (
        SELECT 1 FROM loadbay_change_row e JOIN loadbay_change c ON c.id = e.change_id
        WHERE e.file_id = loadbay_row.file_id AND e.line = loadbay_row.line AND e.stands
        AND (c.action = 'withdraw' OR (c.action = 'dismiss' AND e.keys IS NOT NULL)))"""
    )
    op.execute("UPDATE loadbay_row SET edited_key = lower(key) WHERE edits IS NOT NULL")


def _hold_keys_without_wrappers() -> None:
    """Format 1 took ="00123", padded quotes and invisible ends for part of a key. Such a row now holds both forms."""
    db, keys = op.get_bind(), sa.table("loadbay_key", *map(sa.column, ("feed_id", "key", "file_id", "line", "hash")))
    unseen = "\u00ad\u061c\u180e\u200b\u200c\u200d\u200e\u200f"
    unseen += "\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff"

    def bare(part: re.Match[str]) -> str:
        text = re.sub(ends := rf"^[\s{unseen}]+|[\s{unseen}]+$", "", part[0])
        return re.sub(ends, "", re.sub(r'^=?"(.*)"$', lambda quoted: quoted[1].replace('""', '"'), text))

    has_any = sa.or_(*(sa.func.replace(keys.c.key, char, "") != keys.c.key for char in '"' + unseen))
    for found in db.execute(sa.select(keys).where(has_any)).mappings().all():
        key = re.sub(r"(?:\\.|[^|])+", bare, found["key"])
        if not db.execute(sa.select(keys).where(keys.c.feed_id == found["feed_id"], keys.c.key == key)).first():
            db.execute(keys.insert().values({**found, "key": key}))
            db.execute(
                sa.text("UPDATE loadbay_file SET key_reading = '1' WHERE id = :file_id"), {"file_id": found["file_id"]}
            )


def _sort_fingerprints_into_buckets() -> None:
    """Fingerprints say how they were hashed, so whatever today's code makes of the keys is right."""
    db = op.get_bind()
    table = op.create_table(
        "loadbay_fingerprint",
        sa.Column("batch_id", sa.Integer, sa.ForeignKey("loadbay_batch.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("bucket", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("hashing", sa.BigInteger, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    for id in db.scalars(sa.text("SELECT batch_id FROM loadbay_content")).all():
        keys = db.execute(sa.text("SELECT keys FROM loadbay_content WHERE batch_id = :id"), {"id": id}).scalar_one()
        buckets = key_fingerprints(pl.read_parquet(bytes(keys))["key"])
        db.execute(table.insert(), [{"batch_id": id, **bucket} for bucket in buckets])
    op.execute("ALTER TABLE loadbay_content DROP COLUMN sieve")


def _with_cause(problem: dict[str, str]) -> dict[str, str]:
    """Format 1 took the cause out of the message each time, with these patterns."""
    if problem["rule"] == "duplicate":
        return problem | {"cause": "The key is held by another row"}
    if problem["rule"] == "target":
        values = r"=\(.*?\)|contains \(.*\)|'[^']*\d[^']*'|\b[\w-]*\d[\w.-]*"
        return problem | {"cause": re.sub(values, "…", problem["message"])}
    cause, found = re.subn(r' is "(?s:.*)", (expected|which is|so) ', r' is "…", \1 ', problem["message"], count=1)
    return problem | {"cause": cause} if found else problem


def _add_causes() -> None:
    db, rows = op.get_bind(), sa.table("loadbay_row", *map(sa.column, ("file_id", "line", "problems")))
    id, after = sa.tuple_(rows.c.file_id, rows.c.line), (0, 0)
    pages = sa.select(rows).where(rows.c.problems.is_not(None)).order_by(rows.c.file_id, rows.c.line).limit(_PAGE)
    update = rows.update().where(rows.c.file_id == sa.bindparam("in_file"), rows.c.line == sa.bindparam("on_line"))
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    while page := db.execute(pages.where(id > sa.tuple_(*after))).all():
        changed = [
            {"in_file": file_id, "on_line": line, "new": encode(list(map(_with_cause, json.loads(problems))))}
            for file_id, line, problems in page
        ]
        db.execute(update.values(problems=sa.bindparam("new")), changed)
        after = page[-1].file_id, page[-1].line
