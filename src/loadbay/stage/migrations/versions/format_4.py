"""Format 4."""

import hashlib

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def _add_key_digits() -> None:
    """Add the storage for the digits of decimal keys. A feed's first delivery or purge fills it."""
    op.add_column("loadbay_feed", sa.Column("key_scales", sa.Text))
    op.add_column("loadbay_feed", sa.Column("key_digits_through", sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "loadbay_key_digits",
        sa.Column("feed_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True),
        sa.Column("digits", sa.Text, primary_key=True),
        sa.Column("rank", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )


def upgrade() -> None:
    _add_key_digits()
    _add_reason_messages()
    _add_snapshot_and_order_state()
    _add_approval_coverage()
    _create_signature_table()


def _add_approval_coverage() -> None:
    """Cover the READY rows of approved files, and their valid ERROR rows, which the target refused or left in doubt."""
    op.add_column("loadbay_batch", sa.Column("approved", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("loadbay_row", sa.Column("approved_hash", sa.Text))
    connection = op.get_bind()
    is_of_approved_file = "file_id IN (SELECT id FROM loadbay_file WHERE approved_by IS NOT NULL)"
    op.execute(f"UPDATE loadbay_batch SET approved = true WHERE status = 'READY' AND {is_of_approved_file}")
    select_page = sa.text(
        f"""SELECT file_id, line, entity, deletes FROM loadbay_row
        WHERE (file_id, line) > (:file_id, :line) AND valid AND status IN ('READY', 'ERROR') AND {is_of_approved_file}
        ORDER BY file_id, line LIMIT 10000"""
    )
    update_hash = sa.text("UPDATE loadbay_row SET approved_hash = :hash WHERE file_id = :file_id AND line = :line")
    page = connection.execute(select_page, {"file_id": 0, "line": 0}).all()
    while page:
        parameters = []
        for file_id, line, entity, deletes in page:
            canonical_json = msgspec.json.encode([msgspec.json.decode(entity), deletes], order="sorted")
            approved_hash = hashlib.sha256(canonical_json).hexdigest()[:32]
            parameters.append({"file_id": file_id, "line": line, "hash": approved_hash})
        connection.execute(update_hash, parameters)
        page = connection.execute(select_page, {"file_id": page[-1].file_id, "line": page[-1].line}).all()


def _create_signature_table() -> None:
    """A feed's next import indexes its earlier files, since that needs the feed's rules."""
    op.create_table(
        "loadbay_signature",
        sa.Column("feed_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("signature", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("file_id", sa.Integer, primary_key=True, autoincrement=False, index=True),
        sa.Column("line", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("scope", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )


def _add_reason_messages() -> None:
    """Earlier reasons get no code, so a partner reads a generic text for them."""
    op.add_column("loadbay_file", sa.Column("reason_message", sa.Text))


def _add_snapshot_and_order_state() -> None:
    op.add_column("loadbay_feed", sa.Column("confirmed_key_reading", sa.Text))
    op.add_column("loadbay_feed", sa.Column("usual_truncation_file", sa.Integer))
    op.add_column("loadbay_feed", sa.Column("found_after", sa.Text, nullable=False, server_default="{}"))
    op.add_column("loadbay_file", sa.Column("modified_at", sa.Double))
    op.add_column("loadbay_file", sa.Column("found_after", sa.Integer))
    op.create_table(
        "loadbay_erased_key",
        sa.Column("feed_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True),
        sa.Column("scope_fields", sa.Text),
        sa.Column("scope_hash", sa.Text),
        sa.Column("notice_file", sa.Integer),
    )
