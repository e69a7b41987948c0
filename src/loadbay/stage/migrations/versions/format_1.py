"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "loadbay_alert",
        sa.Column("feed", sa.Text(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("feed", "channel", "event"),
    )
    op.create_table(
        "loadbay_change",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("made_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "loadbay_feed",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("stream", sa.Text(), nullable=False),
        sa.Column("sends", sa.BigInteger(), nullable=False),
        sa.Column("key_form", sa.Text()),
        sa.Column("on_duplicate", sa.Text()),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("refusals", sa.Integer(), nullable=False),
        sa.Column("source_trouble", sa.Text()),
        sa.Column("target_trouble", sa.Text()),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("retry_at", sa.DateTime(timezone=True)),
        sa.Column("has_erased", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "loadbay_key",
        sa.Column("feed_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("file_id", sa.Integer(), nullable=False),
        sa.Column("line", sa.BigInteger(), nullable=False),
        sa.Column("hash", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("feed_id", "key"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "loadbay_row",
        sa.Column("file_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("line", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("feed", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql")),
        sa.Column("valid", sa.Boolean(), nullable=False),
        sa.Column("original", sa.Text(), nullable=False),
        sa.Column("edits", sa.Text()),
        sa.Column("raw", sa.Text()),
        sa.Column("entity", sa.Text(), nullable=False),
        sa.Column("problems", sa.Text()),
        sa.Column("rules", sa.Text(), nullable=False),
        sa.Column("superseded_by", sa.Text()),
        sa.Column("was_open", sa.Boolean(), nullable=False),
        sa.Column("send_id", sa.Text()),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("cause", sa.Text()),
        sa.Column("cause_field", sa.Text()),
        sa.CheckConstraint(
            "status IN ('READY', 'COMPLETED', 'ERROR', 'REJECTED', 'SUPERSEDED', 'DISMISSED')", name="known_status"
        ),
        sa.CheckConstraint("valid OR status NOT IN ('READY', 'COMPLETED')", name="only_valid_rows_flow"),
        sa.PrimaryKeyConstraint("file_id", "line"),
    )
    op.create_index("loadbay_row_by_key", "loadbay_row", ["key"])
    op.create_index(
        "loadbay_row_by_status", "loadbay_row", ["status", "feed", "file_id", "line", "cause", "cause_field"]
    )
    op.create_table(
        "loadbay_rules",
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.Column("delivered", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("version"),
    )
    op.create_table(
        "loadbay_user",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("feeds", sa.JSON(none_as_null=True)),
        sa.Column("password_hash", sa.Text()),
        sa.CheckConstraint("role IN ('viewer', 'operator', 'admin')", name="known_role"),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "loadbay_change_row",
        sa.Column("change_id", sa.Integer(), nullable=False),
        sa.Column("file_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("line", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("edits", sa.Text()),
        sa.Column("earlier", sa.Text()),
        sa.Column("keys", sa.Text()),
        sa.Column("stands", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["change_id"],
            ["loadbay_change.id"],
        ),
        sa.PrimaryKeyConstraint("change_id", "file_id", "line"),
    )
    op.create_index("loadbay_change_by_row", "loadbay_change_row", ["file_id", "line", "change_id"])
    op.create_table(
        "loadbay_file",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("feed", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("records", sa.BigInteger(), nullable=False),
        sa.Column("imported", sa.BigInteger(), nullable=False),
        sa.Column("ready", sa.BigInteger(), nullable=False),
        sa.Column("completed", sa.BigInteger(), nullable=False),
        sa.Column("error", sa.BigInteger(), nullable=False),
        sa.Column("rejected", sa.BigInteger(), nullable=False),
        sa.Column("superseded", sa.BigInteger(), nullable=False),
        sa.Column("dismissed", sa.BigInteger(), nullable=False),
        sa.Column("warnings", sa.BigInteger(), nullable=False),
        sa.Column("skipped_lines", sa.BigInteger(), nullable=False),
        sa.Column("skipped", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("stamp", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text()),
        sa.Column("same_as", sa.Integer()),
        sa.Column("rules", sa.Text()),
        sa.Column("layout", sa.Text()),
        sa.Column("arrived_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("adopted", sa.Boolean(), nullable=False),
        sa.Column("purged", sa.Boolean(), nullable=False),
        sa.Column("place", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("destination", sa.Text()),
        sa.Column("moved_to", sa.Text()),
        sa.Column("error_file", sa.Text()),
        sa.CheckConstraint("place IN ('waiting', 'kept', 'done')", name="known_place"),
        sa.CheckConstraint("status <> 'FAILED' OR (records = 0 AND reason IS NOT NULL)", name="failed_has_no_rows"),
        sa.CheckConstraint("status IN ('IMPORTING', 'SUCCESS', 'ERROR', 'FAILED')", name="known_status"),
        sa.CheckConstraint("step IN ('reading', 'resolving', 'staged')", name="known_step"),
        sa.CheckConstraint(
            "imported >= 0 AND ready >= 0 AND completed >= 0 AND error >= 0 AND rejected >= 0 "
            "AND superseded >= 0 AND dismissed >= 0",
            name="counts_not_negative",
        ),
        sa.CheckConstraint(
            "records = imported + ready + completed + error + rejected + superseded + dismissed", name="counts_add_up"
        ),
        sa.ForeignKeyConstraint(
            ["feed"],
            ["loadbay_feed.name"],
        ),
        sa.ForeignKeyConstraint(
            ["rules"],
            ["loadbay_rules.version"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("loadbay_file_by_bytes", "loadbay_file", ["feed", "sha256"])
    op.create_index("loadbay_file_by_name", "loadbay_file", ["feed", "name"])
    op.create_index("loadbay_file_by_place", "loadbay_file", ["feed", "place"])
    op.create_index("loadbay_file_by_status", "loadbay_file", ["feed", "status"])
    op.create_index("loadbay_file_by_step", "loadbay_file", ["feed", "step"])
    op.create_index(
        "loadbay_file_ready",
        "loadbay_file",
        ["feed", "id"],
        sqlite_where=sa.text("ready > 0"),
        postgresql_where=sa.text("ready > 0"),
    )
    op.create_table(
        "loadbay_token",
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("user_name", sa.Text()),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint("kind IN ('login', 'api', 'setup')", name="known_kind"),
        sa.ForeignKeyConstraint(["user_name"], ["loadbay_user.name"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "loadbay_batch",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("file_id", sa.Integer(), nullable=False),
        sa.Column("first_line", sa.BigInteger(), nullable=False),
        sa.Column("last_line", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("sent_through", sa.BigInteger(), nullable=False),
        sa.Column("superseded", sa.LargeBinary()),
        sa.CheckConstraint("status IN ('IMPORTED', 'READY', 'COMPLETED')", name="known_status"),
        sa.ForeignKeyConstraint(
            ["file_id"],
            ["loadbay_file.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_loadbay_batch_file_id", "loadbay_batch", ["file_id"])
    op.create_table(
        "loadbay_send",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("file_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("batch_id", sa.Integer()),
        sa.Column("first_line", sa.BigInteger(), nullable=False),
        sa.Column("last_line", sa.BigInteger(), nullable=False),
        sa.Column("rows", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("answered_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint("state IN ('unanswered', 'answered', 'doubtful')", name="known_state"),
        sa.ForeignKeyConstraint(
            ["file_id"],
            ["loadbay_file.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("loadbay_send_by_state", "loadbay_send", ["state", "file_id", "first_line"])
    op.create_table(
        "loadbay_content",
        sa.Column("batch_id", sa.Integer(), nullable=False),
        sa.Column("sieve", sa.LargeBinary(), nullable=False),
        sa.Column("keys", sa.LargeBinary(), nullable=False),
        sa.Column("records", sa.LargeBinary()),
        sa.ForeignKeyConstraint(["batch_id"], ["loadbay_batch.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("batch_id"),
    )
    if op.get_bind().dialect.name == "postgresql":
        for name in ("sieve", "keys", "records"):
            op.execute(f"ALTER TABLE loadbay_content ALTER {name} SET STORAGE EXTERNAL")
