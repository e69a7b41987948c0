"""Format 3: returned error files as corrections, the gate's typed reasons, refusals within a send, and deletes."""

import json
import re
from typing import Any

import polars as pl
import sqlalchemy as sa
from alembic import op

from loadbay.stage.fingerprints import key_fingerprints
from loadbay.stage.listings import as_listed
from loadbay.stage.packing import Packed, to_parquet

revision = "3"
down_revision = "2"

_WAS_OPEN = """(was_open OR EXISTS (SELECT 1 FROM loadbay_change_row e WHERE e.file_id = r.file_id AND e.line = r.line
    AND (e.earlier LIKE :error OR e.earlier LIKE :rejected)))"""
_OPEN_BEFORE = {"error": '%"status":"ERROR"%', "rejected": '%"status":"REJECTED"%'}


def _run(statement: str, **values: Any) -> Any:
    return op.get_bind().execute(sa.text(statement), values)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def upgrade() -> None:
    texts = {
        "file": ["doubts", "approved_by", "changing", "unproven", "cells_hash"],
        "row": ["returned", "corrects"],
        "send": ["refusals"],
    }
    texts["feed"] = ["ends", "filled_lookups"]
    for table, names in texts.items():
        for name in names:
            op.add_column(f"loadbay_{table}", sa.Column(name, sa.Text))
    op.create_index("loadbay_file_by_cells", "loadbay_file", ["feed", "cells_hash"])
    op.add_column("loadbay_send", _flag("may_repeat"))
    op.add_column("loadbay_feed", _flag("was_asked_to_wait"))
    op.create_table(
        "loadbay_person", sa.Column("subject", sa.Text, primary_key=True), sa.Column("name", sa.Text, nullable=False)
    )
    _run("INSERT INTO loadbay_person SELECT subject, name FROM loadbay_user WHERE subject IS NOT NULL")
    _add_deletes()
    _renew_fingerprints()
    _add_listings()
    _type_reasons()
    _reopen_returned_files()
    _add_partners()
    _add_team()
    _run("ALTER TABLE loadbay_file DROP COLUMN hold")
    _run("ALTER TABLE loadbay_row RENAME COLUMN may_hold TO may_be_in_target")
    renamed = "UPDATE loadbay_change_row SET earlier = replace(earlier, :old, :new) WHERE earlier LIKE '%may_hold%'"
    _run(renamed, old='"may_hold":', new='"may_be_in_target":')
    awaits = '%"rule":"approval","severity":"error"%'
    _run("UPDATE loadbay_row SET valid = false WHERE status = 'ERROR' AND problems LIKE :awaits", awaits=awaits)


def _count(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, server_default="0")


def _add_deletes() -> None:
    """Adds what deletes, snapshots, numbered files and pairs of files need."""
    columns: dict[str, list[sa.Column[Any]]] = {
        "feed": [*map(_count, ["ledger_edition", "forgotten_through", "series_after"]), _flag("has_deleted")],
        "file": [*map(_count, ["deletes", "missing", "unchanged"]), _flag("ends_open")],
        "batch": [sa.Column("unchanged", sa.LargeBinary), _flag("in_ledger")],
        "row": [sa.Column("deletes", sa.Text), sa.Column("values_hash", sa.BigInteger)],
    }
    columns["feed"] += [sa.Column("target_form", sa.Text), sa.Column("series_start", sa.BigInteger)]
    columns["file"] += [sa.Column("snapshot", sa.Text), sa.Column("number", sa.BigInteger)]
    columns["feed"].append(sa.Column("first_seen", sa.Text, nullable=False, server_default="{}"))
    columns["file"].append(sa.Column("twin", sa.Text))
    for table, own in columns.items():
        for column in own:
            op.add_column(f"loadbay_{table}", column)
    op.create_table(
        "loadbay_ledger",
        sa.Column("feed_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        _run("ALTER TABLE loadbay_ledger ALTER content SET STORAGE EXTERNAL")


def _add_partners() -> None:
    """SQLite changes a constraint by making the table anew, which would delete the users' tokens."""
    _run("CREATE TEMPORARY TABLE loadbay_kept_token AS SELECT * FROM loadbay_token")
    _run("DELETE FROM loadbay_token")
    with op.batch_alter_table("loadbay_user") as users:
        users.drop_constraint("known_role", type_="check")
        users.create_check_constraint("known_role", "role IN ('partner', 'viewer', 'operator', 'admin')")
    _run("INSERT INTO loadbay_token SELECT * FROM loadbay_kept_token")
    _run("DROP TABLE loadbay_kept_token")


def _of_row() -> list[sa.Column[Any]]:
    kinds = {"file_id": sa.Integer(), "line": sa.BigInteger()}
    return [sa.Column(name, kind, primary_key=True, autoincrement=False) for name, kind in kinds.items()]


def _add_team() -> None:
    """Adds notes, assignees and the handover to a copy. The history tells which rows were open, but not why."""

    def texts(*names: str, nullable: bool = False) -> list[sa.Column[Any]]:
        return [sa.Column(name, sa.Text, nullable=nullable) for name in names]

    op.create_table("loadbay_handover", sa.Column("state", sa.Text, primary_key=True), *texts("other"))
    op.create_table("loadbay_assignment", *_of_row(), *texts("assignee"))
    op.create_table(
        "loadbay_note",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("file_id", sa.Integer, nullable=False),
        sa.Column("line", sa.BigInteger, nullable=False),
        *texts("action", "author", "text", "status"),
        sa.Column("made_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("loadbay_note_by_row", "loadbay_note", ["file_id", "line"])
    causes = texts("cause", "cause_field", nullable=True)
    op.create_table("loadbay_handled", *_of_row(), sa.Column("seconds", sa.BigInteger), *causes)
    changed = """(SELECT max(made_at) FROM loadbay_change c JOIN loadbay_change_row e ON e.change_id = c.id
        WHERE e.file_id = r.file_id AND e.line = r.line)"""
    replaced = "(SELECT arrived_at FROM loadbay_file l WHERE l.id > f.id AND r.superseded_by LIKE l.id || ':%')"
    cleared = f"coalesce({replaced}, {changed}, f.arrived_at)"
    seconds = f"(julianday({cleared}) - julianday(f.arrived_at)) * 86400"
    if op.get_bind().dialect.name == "postgresql":
        seconds = f"extract(epoch FROM {cleared} - f.arrived_at)"
    _run(
        f"""INSERT INTO loadbay_handled (file_id, line, seconds) SELECT r.file_id, r.line, CAST({seconds} AS BIGINT)
        FROM loadbay_row r JOIN loadbay_file f ON f.id = r.file_id
        WHERE r.status NOT IN ('ERROR', 'REJECTED') AND {_WAS_OPEN}""",
        **_OPEN_BEFORE,
    )


def _renew_fingerprints() -> None:
    """Format 2 kept hashes of the keys, which do not show how a key ends."""
    _run("DELETE FROM loadbay_fingerprint")
    if op.get_bind().dialect.name == "postgresql":
        _run("ALTER TABLE loadbay_fingerprint ALTER content SET STORAGE EXTERNAL")
    for id in _run("SELECT batch_id FROM loadbay_content").scalars().all():
        keys = _run("SELECT keys FROM loadbay_content WHERE batch_id = :id", id=id).scalar_one()
        for bucket in key_fingerprints(Packed(bytes(keys), None).keys()["key"]):
            _run("INSERT INTO loadbay_fingerprint VALUES (:id, :bucket, :hashing, :content)", id=id, **bucket)


def _add_listings() -> None:
    """Format 2 did not note which rows an error file listed. So each row that has ever been open counts as listed."""
    listings = op.create_table(
        "loadbay_listing",
        sa.Column("file_id", sa.Integer, sa.ForeignKey("loadbay_file.id"), primary_key=True, autoincrement=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        _flag("has_bare_ids"),
    )
    ever_open = f"FROM loadbay_row r WHERE (status IN ('ERROR', 'REJECTED') OR {_WAS_OPEN})"
    for id in _run("SELECT DISTINCT file_id FROM loadbay_row").scalars().all():
        lines = _run(f"SELECT line {ever_open} AND file_id = :id", id=id, **_OPEN_BEFORE).scalars().all()
        batches = _run(
            "SELECT keys FROM loadbay_content JOIN loadbay_batch b ON b.id = batch_id WHERE file_id = :id", id=id
        )
        keys = pl.concat(
            Packed(bytes(keys), None).keys_where(pl.col("line").is_in(lines)) for keys in batches.scalars()
        )
        op.get_bind().execute(
            listings.insert(), {"file_id": id, "content": to_parquet(as_listed(keys)), "has_bare_ids": True}
        )


def _type_reasons() -> None:
    """The next review works out anew why each file waits. Only the words for what needs a person must be kept."""
    approvers = dict(_run("SELECT file_id, author FROM loadbay_change WHERE action = 'approve' ORDER BY id").all())
    files = _run(
        "SELECT id, gate, hold, uploaded_by FROM loadbay_file WHERE gate IS NOT NULL OR hold IS NOT NULL OR ready > 0"
    )
    for id, gate, hold, uploader in files.all():
        uploaded, doubts = f"{uploader} uploaded it, so someone else must approve it.", list[Any]()
        if text := (hold or "").replace(uploaded, "").strip() or (id in approvers and "It needs approval."):
            doubts.append(["noted", {"text": text}])
        if uploaded in (hold or ""):
            doubts.append(["uploaded", {"by": uploader}])
        _run(
            "UPDATE loadbay_file SET gate = :gate, doubts = :doubts, approved_by = :by WHERE id = :id",
            id=id,
            gate=gate and json.dumps(doubts if hold else [["checking", {}]]),
            doubts=json.dumps(doubts) if doubts else None,
            by=None if hold else approvers.get(id),
        )


def _reopen_returned_files() -> None:
    """In format 2, a returned error file became new rows. One of which nothing was sent is made a correction instead.

    The rows that it has displaced are open again, and the next import applies it to them as it would a new one.
    """
    has_sends = "EXISTS (SELECT 1 FROM loadbay_send s WHERE s.file_id IN (f.id, f.part_of))"
    waits = f"withdrawal IS NULL AND NOT adopted AND (gate IS NOT NULL OR (part_of IS NOT NULL AND NOT {has_sends}))"
    query = f"SELECT id, layout, step, {waits} FROM loadbay_file f WHERE layout LIKE :flag ORDER BY id"
    for id, text, step, is_waiting in _run(query, flag='%"is_error_file":true%').all():
        layout = json.loads(text)
        layout["id_column"] = next((c for c in layout["columns"] if re.sub(r"[\s_]", "", c).lower() == "rowid"), None)
        text = json.dumps(layout, ensure_ascii=False, separators=(",", ":"))
        _run("UPDATE loadbay_file SET layout = :text WHERE id = :id", id=id, text=text)
        if step == "resolving" or (step == "staged" and is_waiting):
            _reopen_rows_displaced_by(id)
            _run(
                """UPDATE loadbay_file SET step = 'resolving', status = 'IMPORTING', gate = NULL, doubts = NULL,
                approved_by = NULL, behind = NULL, revision = revision + 1 WHERE id = :id""",
                id=id,
            )


def _reopen_rows_displaced_by(returned: int) -> None:
    displaced = _run(
        """SELECT r.file_id, r.line, r.problems FROM loadbay_row r JOIN loadbay_file f ON f.id = r.file_id
        WHERE r.status = 'SUPERSEDED' AND r.superseded_by LIKE :by AND r.file_id < :id AND r.problems IS NOT NULL
        AND f.withdrawal IS NULL AND NOT EXISTS (SELECT 1 FROM loadbay_row d WHERE d.file_id = :id
            AND d.status = 'DISMISSED' AND d.file_id || ':' || d.line = r.superseded_by)""",
        id=returned,
        by=f"{returned}:%",
    )
    for file_id, line, problems in displaced.all():
        status = "rejected" if json.loads(problems)[0]["rule"] == "duplicate" else "error"
        _run(
            """UPDATE loadbay_row SET status = :status, superseded_by = NULL, was_open = false, version = version + 1
            WHERE file_id = :id AND line = :line""",
            status=status.upper(),
            id=file_id,
            line=line,
        )
        _run(
            f"""UPDATE loadbay_file SET superseded = superseded - 1, {status} = {status} + 1, revision = revision + 1,
            status = CASE step WHEN 'staged' THEN 'ERROR' ELSE status END WHERE id = :id""",
            id=file_id,
        )
