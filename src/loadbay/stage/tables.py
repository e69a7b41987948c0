"""One set of tables for SQLite and PostgreSQL. A change here needs a migration and a new FORMAT."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from loadbay.results import FileStatus, RowStatus

FORMAT = "4"

metadata = sa.MetaData()


class Utc(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets the zone, and PostgreSQL answers in the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def _required(name: str, kind: Any, *more: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *more, nullable=False, **options)


def _flag(name: str) -> sa.Column[bool]:
    return _required(name, sa.Boolean, server_default=sa.false())


def _count(name: str) -> sa.Column[int]:
    return _required(name, sa.BigInteger, server_default="0")


def _partial_index(name: str, where: str, *columns: str) -> sa.Index:
    """Gets its condition only when it is made, because naming a dialect here would import it at every start."""

    def restrict(index: sa.Index, connection: sa.Connection, **_: Any) -> None:
        index.dialect_options[connection.dialect.name]["where"] = sa.text(where)

    sa.event.listen(index := sa.Index(name, *columns), "before_create", restrict)
    return index


def _one_of(column: str, values: Any) -> sa.CheckConstraint:
    return sa.CheckConstraint(f"{column} IN ({', '.join(repr(str(v)) for v in values)})", f"known_{column}")


# Keys compare by their bytes: a language's collation is slower, and can change under an index.
_KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
COUNTS = {status: status.lower() for status in RowStatus}

version = sa.Table("loadbay_version", metadata, sa.Column("version_num", sa.String(32), primary_key=True))

feeds = sa.Table(
    "loadbay_feed",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _required("name", sa.Text, unique=True),
    _required("stream", sa.Text),  # random: tells this feed's receipts from those of other stages
    _required("sends", sa.BigInteger, default=0),
    sa.Column("key_form", sa.Text),
    sa.Column("on_duplicate", sa.Text),
    _required("paused", sa.Boolean, default=False),
    _required("refusals", sa.Integer, default=0),
    sa.Column("source_trouble", sa.Text),
    sa.Column("target_trouble", sa.Text),
    _required("failures", sa.Integer, default=0),  # deliveries in succession that met trouble
    sa.Column("retry_at", Utc),
    _required("has_erased", sa.Boolean, default=False),
    _required("created_at", Utc),
    sa.Column("failed_at", Utc),  # when the back-off until `retry_at` began
    sa.Column("troubled_since", Utc),
    sa.Column("rules", sa.Text),  # the version of its rules at its last import, by which it is known if renamed
    sa.Column("key_reading", sa.Text),  # how all of its files' keys have been read; null if they differ
    _flag("declared_new"),
    sa.Column("lookups", sa.Text),  # a digest of the look-ups by which its waiting rows were last judged
    sa.Column("delivery_seen_at", Utc),  # when a process last looked for rows to deliver
    _required("writes", sa.BigInteger, server_default="0"),  # counts the transactions that have written for it
    _required("given_back", sa.Text, server_default="{}"),  # by name: how often in succession a file changed
    _flag("was_asked_to_wait"),  # the target has named `retry_at` itself, so a single run heeds it too
    sa.Column("ends", sa.Text),  # digests of its source and its target, by which it is known if renamed
    sa.Column("filled_lookups", sa.Text),  # a JSON list of its look-ups that have had rows
    _count("ledger_edition"),  # grows whenever its ledger is written or dropped
    _count("forgotten_through"),  # a file's id: equalling a row of it or of an earlier file makes no row unchanged
    sa.Column("target_form", sa.Text),  # a digest of the target to which the rows in its ledger were sent
    _flag("has_deleted"),  # that target has confirmed a delete
    _count("series_after"),  # the files after this one are in the present series of `source.sequence`
    sa.Column("series_start", sa.BigInteger),  # its first number, if a person has named it
    _required("first_seen", sa.Text, server_default="{}"),  # by name: since when each file of a pair has waited
    sa.Column("key_scales", sa.Text),  # JSON: the scale with which each decimal field of the key is delivered
    _count("key_digits_through"),  # the id of the last adopted file whose digits are in `key_digits`
    sa.Column("confirmed_key_reading", sa.Text),  # the key reading under which its purged keys are known to be held
    sa.Column("usual_truncation_file", sa.Integer),  # its approver has declared missing last keys usual
    _required("found_after", sa.Text, server_default="{}"),  # by a hash of name and stamp: a file's `found_after`
)

rules = sa.Table(
    "loadbay_rules",
    metadata,
    sa.Column("version", sa.Text, primary_key=True),
    _required("settings", sa.Text),
    _required("delivered", sa.Text),
)

files = sa.Table(
    "loadbay_file",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _required("feed", sa.Text, sa.ForeignKey(feeds.c.name)),
    _required("name", sa.Text),
    _required("status", sa.Text),
    _required("step", sa.Text),
    sa.Column("reason", sa.Text),
    _required("records", sa.BigInteger, default=0),
    *(_required(count, sa.BigInteger, default=0) for count in COUNTS.values()),
    _required("warnings", sa.BigInteger, default=0),
    _required("skipped_lines", sa.BigInteger, default=0),
    _required("skipped", sa.Text, default="[]"),
    _required("size", sa.BigInteger),
    _required("stamp", sa.Text),
    sa.Column("sha256", sa.Text),
    sa.Column(
        "cells_hash", sa.Text
    ),  # under `replace`, or without a key: the same however the file is packed or encoded
    sa.Column("same_as", sa.Integer),
    sa.Column("rules", sa.Text, sa.ForeignKey(rules.c.version)),
    sa.Column("layout", sa.Text),
    _required("arrived_at", Utc),
    _required("adopted", sa.Boolean, default=False),
    _required("purged", sa.Boolean, default=False),
    _required("place", sa.Text),
    _required("path", sa.Text),
    sa.Column("destination", sa.Text),
    sa.Column("moved_to", sa.Text),
    sa.Column("error_file", sa.Text),
    sa.Column("withdrawal", sa.Integer),  # the change that withdrew it
    sa.Column("key_reading", sa.Text),  # how its keys were last read, if not by its own rules
    sa.Column("lines", sa.BigInteger),  # of its documents
    sa.Column("first_name", sa.Text),  # of its feed, if that was renamed after it had staged a row
    sa.Column("gate", sa.Text),  # JSON: the reasons for which it waits at the gate now
    sa.Column("doubts", sa.Text),  # JSON: the reasons that it came with, which only an approval ends
    sa.Column("approved_by", sa.Text),  # null again once it needs a new approval
    sa.Column("changing", sa.Text),  # names a change of many of its rows, until that has ended
    sa.Column("behind", sa.Text),  # JSON: the earlier files at the gate that share a key with it
    sa.Column("part_of", sa.Integer),  # the file that this returned error file corrects
    sa.Column("uploaded_by", sa.Text),
    _flag("owes_reply"),
    _required("revision", sa.BigInteger, server_default="0"),  # grows whenever one of its rows changes
    _count("deletes"),
    _count("missing"),  # of `deletes`: those for keys that a snapshot lacks
    _count("unchanged"),
    sa.Column("snapshot", sa.Text),  # JSON: its `Forecast`, if it was read as a snapshot
    _flag("ends_open"),  # its last line has no line end
    sa.Column("number", sa.BigInteger),  # in `source.sequence`
    sa.Column("twin", sa.Text),  # JSON: the second file, which has the lines
    sa.Column("unproven", sa.Text),  # the sender that its mail names, if nothing proves that
    sa.Column("reason_message", sa.Text),  # JSON: the code and the parameters from which `reason` was rendered
    sa.Column("modified_at", sa.Double),  # on the source, in seconds since 1970
    sa.Column("found_after", sa.Integer),  # if it was found with a much newer file: the feed's last file at that time
    _one_of("status", FileStatus),
    _one_of("step", ["reading", "resolving", "staged"]),
    _one_of("place", ["waiting", "kept", "done"]),
    sa.CheckConstraint(f"records = {' + '.join(COUNTS.values())}", "counts_add_up"),
    sa.CheckConstraint(" AND ".join(f"{count} >= 0" for count in COUNTS.values()), "counts_not_negative"),
    sa.CheckConstraint("status <> 'FAILED' OR (records = 0 AND reason IS NOT NULL)", "failed_has_no_rows"),
    sa.Index("loadbay_file_by_name", "feed", "name"),
    sa.Index("loadbay_file_by_bytes", "feed", "sha256"),
    sa.Index("loadbay_file_by_cells", "feed", "cells_hash"),
    sa.Index("loadbay_file_by_place", "feed", "place"),
    sa.Index("loadbay_file_by_step", "feed", "step"),
    sa.Index("loadbay_file_by_status", "feed", "status"),
    _partial_index("loadbay_file_ready", "ready > 0", "feed", "id"),
    _partial_index("loadbay_file_at_gate", "gate IS NOT NULL", "feed", "id"),
    _partial_index("loadbay_file_owes_reply", "owes_reply", "feed", "id"),
)

batches = sa.Table(
    "loadbay_batch",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _required("file_id", sa.Integer, sa.ForeignKey(files.c.id), index=True),
    _required("first_line", sa.BigInteger),
    _required("last_line", sa.BigInteger),
    _required("status", sa.Text),
    _required("sent_through", sa.BigInteger, default=0),  # its rows up to this line are COMPLETED
    sa.Column("superseded", sa.LargeBinary),
    _flag("withdrawn"),  # its rows after `sent_through` are DISMISSED and released, whatever `status` says
    # Parquet, once it has been compared: for each line from the first, whether it is COMPLETED without a send.
    sa.Column("unchanged", sa.LargeBinary),
    _flag("in_ledger"),
    _flag("approved"),  # an approval of its file covers its READY rows that have no override
    _one_of("status", [RowStatus.IMPORTED, RowStatus.READY, RowStatus.COMPLETED]),
)

# A batch's contents lie in a table of their own, because SQLite writes a whole row again to change any column of it.
contents = sa.Table(
    "loadbay_content",
    metadata,
    sa.Column("batch_id", sa.Integer, sa.ForeignKey(batches.c.id, ondelete="CASCADE"), primary_key=True),
    _required("keys", sa.LargeBinary),
    sa.Column("records", sa.LargeBinary),  # null once purged
)

fingerprints = sa.Table(
    "loadbay_fingerprint",
    metadata,
    sa.Column("batch_id", sa.Integer, sa.ForeignKey(batches.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("bucket", sa.Integer, primary_key=True, autoincrement=False),
    _required("hashing", sa.BigInteger),
    _required("content", sa.LargeBinary),
)

# The last row that was sent for each key, as far as it lies in batches that are `in_ledger`. See `ledger.py`.
ledgers = sa.Table(
    "loadbay_ledger",
    metadata,
    sa.Column("feed_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
    _required("rows", sa.BigInteger),
    _required("content", sa.LargeBinary),
)

# PostgreSQL would compress these. Parquet is compressed already, and fingerprints must be quick to write and to search.
for _column in (contents.c["keys"], contents.c.records, fingerprints.c.content, ledgers.c.content):
    _alter = sa.DDL(f"ALTER TABLE %(table)s ALTER {_column.name} SET STORAGE EXTERNAL")  # type: ignore[no-untyped-call]
    sa.event.listen(_column.table, "after_create", _alter.execute_if(dialect="postgresql"))

# Each row's amount and currency, put aside before a purge or an erasure drops them from the batch.
amounts = sa.Table(
    "loadbay_amount",
    metadata,
    sa.Column("batch_id", sa.Integer, sa.ForeignKey(batches.c.id, ondelete="CASCADE"), primary_key=True),
    _required("fields", sa.Text),
    _required("content", sa.LargeBinary),
)

sums = sa.Table(
    "loadbay_sum",
    metadata,
    sa.Column("file_id", sa.Integer, sa.ForeignKey(files.c.id), primary_key=True, autoincrement=False),
    _required("revision", sa.BigInteger),  # of the file, when it was added up
    _required("fields", sa.Text),  # that were added up
    _required("content", sa.Text),
)

# The rows that error files have listed, so that a record without a Row_Id can be matched by its key.
listings = sa.Table(
    "loadbay_listing",
    metadata,
    sa.Column("file_id", sa.Integer, sa.ForeignKey(files.c.id), primary_key=True, autoincrement=False),
    _required("content", sa.LargeBinary),  # Parquet: each row's line, and a hash of its key
    _flag("has_bare_ids"),  # format 2 may have written error files for it, whose Row_Ids have no check
)

replies = sa.Table(
    "loadbay_reply",
    metadata,
    sa.Column("file_id", sa.Integer, sa.ForeignKey(files.c.id), primary_key=True, autoincrement=False),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    _required("name", sa.Text, index=True),
    sa.Column("draft", sa.Text, index=True),  # where it lies under a hidden name, until it has got its own
)

rows = sa.Table(
    "loadbay_row",
    metadata,
    sa.Column("file_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("line", sa.BigInteger, primary_key=True, autoincrement=False),
    _required("feed", sa.Text),
    _required("status", sa.Text),
    sa.Column("key", _KEY),
    _required("valid", sa.Boolean),
    _required("original", sa.Text),
    sa.Column("edits", sa.Text),
    sa.Column("raw", sa.Text),
    _required("entity", sa.Text),
    sa.Column("problems", sa.Text),
    _required("rules", sa.Text),
    sa.Column("superseded_by", sa.Text),
    _required("was_open", sa.Boolean),
    sa.Column("send_id", sa.Text),
    _required("version", sa.Integer),
    sa.Column("cause", sa.Text),  # its first error, less the values in it: rows are grouped by this
    sa.Column("cause_field", sa.Text),
    _flag("released"),
    _flag("may_be_in_target"),
    sa.Column("waits_until", sa.BigInteger),
    sa.Column("approval", sa.Text),
    sa.Column("returned", sa.Text),
    sa.Column("corrects", sa.Text),
    sa.Column("edited_key", sa.Text),  # in lower case, if the row has edits: its batch may know it by another
    sa.Column("deletes", sa.Text),
    sa.Column("values_hash", sa.BigInteger),
    sa.Column("approved_hash", sa.Text),
    _one_of("status", [status for status in RowStatus if status != RowStatus.IMPORTED]),
    sa.CheckConstraint("valid OR status NOT IN ('READY', 'COMPLETED')", "only_valid_rows_flow"),
    sa.Index("loadbay_row_by_key", "key"),
    _partial_index("loadbay_row_edited", "edited_key IS NOT NULL", "edited_key", "file_id", "line"),
    _partial_index("loadbay_row_malformed", "raw IS NOT NULL", "file_id", "line"),
    sa.Index("loadbay_row_by_status", "status", "feed", "file_id", "line", "cause", "cause_field"),
)

keys = sa.Table(
    "loadbay_key",
    metadata,
    sa.Column("feed_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("key", _KEY, primary_key=True),
    _required("file_id", sa.Integer),
    _required("line", sa.BigInteger),
    _required("hash", sa.BigInteger),
    sqlite_with_rowid=False,
)

# The digits under which a target holds a decimal key, for the keys that have any but the canonical ones.
key_digits = sa.Table(
    "loadbay_key_digits",
    metadata,
    sa.Column("feed_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("key", _KEY, primary_key=True),
    sa.Column("digits", sa.Text, primary_key=True),
    _required("rank", sa.BigInteger),
    sqlite_with_rowid=False,
)

# For `gate.similar_rows`: hashes of some values of each row. See `signatures.py`.
signatures = sa.Table(
    "loadbay_signature",
    metadata,
    sa.Column("feed_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("signature", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("file_id", sa.Integer, primary_key=True, autoincrement=False, index=True),
    sa.Column("line", sa.BigInteger, primary_key=True, autoincrement=False),
    _required("scope", sa.BigInteger),  # a hash of the fields in `across`
    sqlite_with_rowid=False,
)

# The erased keys of snapshot feeds, by their hashes. See `duplicates/erased_keys.py`.
erased_keys = sa.Table(
    "loadbay_erased_key",
    metadata,
    sa.Column("feed_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("key", _KEY, primary_key=True),
    sa.Column("scope_fields", sa.Text),  # `snapshot.within` at the time of the erasure
    sa.Column("scope_hash", sa.Text),
    sa.Column("notice_file", sa.Integer),  # the snapshot that has reported it as missing
)

sends = sa.Table(
    "loadbay_send",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _required("file_id", sa.Integer, sa.ForeignKey(files.c.id)),
    _required("number", sa.BigInteger),  # counts up within its feed
    sa.Column("batch_id", sa.Integer),  # null for a send of loose rows, which name it in their send_id
    _required("first_line", sa.BigInteger),
    _required("last_line", sa.BigInteger),
    _required("rows", sa.Integer),
    _required("state", sa.Text),
    _required("attempts", sa.Integer, default=0),
    sa.Column("answered_at", Utc),
    sa.Column("manner", sa.Text),
    sa.Column("last_word", sa.Text),  # of the target, while the send is unanswered: "declined" or "refused"
    sa.Column("answers", sa.Text),  # what the target said of each row that it took: JSON, by the row's line
    sa.Column("refusals", sa.Text),  # of an unanswered send: the rows that its transaction leaves out, as JSON
    _flag("may_repeat"),  # a person has confirmed that it is repeated, although its file is withdrawn
    _one_of("state", ["unanswered", "answered", "doubtful"]),
    sa.Index("loadbay_send_by_state", "state", "file_id", "first_line"),
)

# A FAILED upload has no place on the source, so it is kept here for `reimport`.
uploads = sa.Table(
    "loadbay_upload",
    metadata,
    sa.Column("file_id", sa.Integer, sa.ForeignKey(files.c.id), primary_key=True, autoincrement=False),
    sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
    _required("content", sa.LargeBinary),
)

changes = sa.Table(
    "loadbay_change",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _required("action", sa.Text),
    _required("author", sa.Text),
    sa.Column("reason", sa.Text),
    _required("made_at", Utc),
    sa.Column("feed", sa.Text),  # if it is about a whole feed or file
    sa.Column("file_id", sa.Integer),
)

entries = sa.Table(
    "loadbay_change_row",
    metadata,
    sa.Column("change_id", sa.Integer, sa.ForeignKey(changes.c.id), primary_key=True),
    sa.Column("file_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("line", sa.BigInteger, primary_key=True, autoincrement=False),
    _required("status", sa.Text),  # after the change
    sa.Column("edits", sa.Text),  # after the change
    sa.Column("earlier", sa.Text),  # what the change replaced; null once it cannot be undone
    sa.Column("keys", sa.Text),  # how it changed who holds a key
    sa.Column("reason", sa.Text),  # for this row, where that is not the change's
    _required("stands", sa.Boolean),  # false once undone, and for the undoing itself
    sa.Index("loadbay_change_by_row", "file_id", "line", "change_id"),
)

remembered = sa.Table(
    "loadbay_remembered",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    *(_required(name, sa.Text) for name in ("feed", "column_name", "old_value", "new_value", "author")),
    _required("made_at", Utc),
    _required("uses", sa.BigInteger, default=0),
    sa.Column("file_id", sa.Integer),  # with `line`, the row that it came from
    sa.Column("line", sa.BigInteger),
    sa.Column("change_id", sa.Integer),  # whose undo forgets it
    sa.Index("loadbay_remembered_by_value", "feed", "column_name", "old_value", unique=True),
    sqlite_autoincrement=True,
)

users = sa.Table(
    "loadbay_user",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    _required("role", sa.Text),
    sa.Column("feeds", sa.JSON(none_as_null=True)),  # null for all
    sa.Column("password_hash", sa.Text),
    sa.Column("subject", sa.Text),  # who the user is at the provider of single sign-on
    _one_of("role", ["partner", "viewer", "operator", "admin"]),
)

# The name of each user of single sign-on. It outlasts the user, so that one who returns is the same person.
persons = sa.Table(
    "loadbay_person",
    metadata,
    sa.Column("subject", sa.Text, primary_key=True),
    _required("name", sa.Text),
)

tokens = sa.Table(
    "loadbay_token",
    metadata,
    sa.Column("hash", sa.Text, primary_key=True),
    _required("kind", sa.Text),
    sa.Column("user_name", sa.Text, sa.ForeignKey(users.c.name, ondelete="CASCADE")),
    sa.Column("expires_at", Utc),
    sa.Column("created_at", Utc),
    _one_of("kind", ["login", "api", "setup"]),
)

alerts = sa.Table(
    "loadbay_alert",
    metadata,
    sa.Column("feed", sa.Text, primary_key=True),
    sa.Column("channel", sa.Text, primary_key=True),
    sa.Column("event", sa.Text, primary_key=True),
)

# The rows that were open when a change came to them. An open row that nobody has touched is not here.
handled = sa.Table(
    "loadbay_handled",
    metadata,
    sa.Column("file_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("line", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("seconds", sa.BigInteger),  # from its file's arrival until it was cleared; null while it is open
    sa.Column("cause", sa.Text),  # the cause of the first error that it had
    sa.Column("cause_field", sa.Text),
)

notes = sa.Table(
    "loadbay_note",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _required("file_id", sa.Integer),
    _required("line", sa.BigInteger),
    *(_required(name, sa.Text) for name in ("action", "author", "text", "status")),  # the action is note or assign
    _required("made_at", Utc),
    sa.Index("loadbay_note_by_row", "file_id", "line"),
)

assignments = sa.Table(
    "loadbay_assignment",
    metadata,
    sa.Column("file_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("line", sa.BigInteger, primary_key=True, autoincrement=False),
    _required("assignee", sa.Text),
)

# While this has a row, the stage is not in charge: it has "moved" to the other, or is an "unfinished" copy of that.
handover = sa.Table(
    "loadbay_handover", metadata, sa.Column("state", sa.Text, primary_key=True), _required("other", sa.Text)
)
