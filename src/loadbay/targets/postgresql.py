"""A PostgreSQL table, written with COPY, or a procedure that takes a `jsonb` array."""

import re
from typing import Any

import polars as pl
import xxhash

from loadbay.core import postgres, zones
from loadbay.core.documents import LINES_FIELD, nested, unnested
from loadbay.core.records import LOCAL
from loadbay.core.schema import Schema
from loadbay.core.secrets import Url
from loadbay.core.send import Outcome, Send
from loadbay.core.sorting import sorted_by
from loadbay.errors import AwayError, SetupError
from loadbay.settings import Feed, Field, TargetSettings
from loadbay.targets.base import Refused
from loadbay.targets.columns import Column, kind_of
from loadbay.targets.connected import Kind, Selected
from loadbay.targets.database import SAVEPOINT, Database
from loadbay.targets.table import Table

# By SQLSTATE or its class, from "PostgreSQL Error Codes". Any other is a row's fault: a bad value (22),
# a constraint (23), a limit (54), a view's check (44), or an error that a trigger or procedure raised.
_AWAY = ("08", "40", "53", "55P03", "55006", "57", "58", "25006", "25P03", "25P04", "72", "XX001", "XX002")
_SETUP = ("2200H", "0A", "0B", "0L", "0P", "25", "26", "28", "2D", "3B", "3D", "3F", "42", "55", "F0", "HV")
_VIOLATIONS_AFTER_KEY_CHECK = ("23503", "23505", "23P01")  # a foreign key, another unique index, an exclusion
_DATETIME_IN_COPY = "%Y-%m-%dT%H:%M:%S%.6f"
_FEW = 1000  # rows, for which sorting costs more than it saves in the table's index
_TYPES = {"string": "text", "integer": "bigint", "datetime": "timestamp"}

# Each column with the type beneath all of its domains.
_COLUMNS = """
WITH RECURSIVE typed AS (
    SELECT attnum AS number, atttypid AS type, atttypmod AS modifier FROM pg_attribute WHERE attrelid = %s::regclass
    UNION ALL
    SELECT number, typbasetype, greatest(modifier, typtypmod) FROM typed JOIN pg_type ON oid = type AND typtype = 'd')
SELECT attname, format_type(type, modifier),
       (attnotnull OR own.typnotnull) AND NOT atthasdef AND own.typdefaultbin IS NULL
       AND attidentity = '' AND NOT EXISTS (
           SELECT FROM pg_trigger WHERE tgrelid = attrelid AND tgtype & 7 = 7),  -- BEFORE INSERT, by row
       CASE WHEN type = 'money'::regtype THEN scale(0::money::numeric)
            WHEN type IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 0
            ELSE information_schema._pg_datetime_precision(type, modifier) END,
       information_schema._pg_char_max_length(type, modifier), t.typname = 'citext'
FROM typed JOIN pg_type t ON t.oid = type AND typtype <> 'd' JOIN pg_attribute ON attnum = number
JOIN pg_type own ON own.oid = atttypid
WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_NATURE = """
SELECT relkind = 'v' OR relhasrules OR row_security_active(oid),
       relkind IN ('v', 'f') OR relhasrules OR relhassubclass OR row_security_active(oid)
           OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
       relkind = 'r' AND relhassubclass, row_security_active(oid),
       EXISTS (SELECT FROM pg_index JOIN pg_collation o ON o.oid = ANY (indcollation::oid[])
               WHERE indrelid = c.oid AND indisunique AND NOT collisdeterministic),
       has_database_privilege(current_database(), 'TEMP')
FROM pg_class c WHERE oid = %s::regclass
"""
# Whether row security may hide some rows, and whether it hides all. It hides none if a permissive policy for SELECT
# is plainly true and no restrictive one applies, and all if no permissive one applies.
_ROW_VISIBILITY = """
SELECT coalesce(NOT (bool_or(pg_get_expr(polqual, polrelid) = 'true') AND bool_and(polpermissive)), true),
       coalesce(NOT bool_or(polpermissive), true)
FROM pg_policy WHERE polrelid = %s::regclass AND polcmd IN ('r', '*') AND EXISTS (
    SELECT FROM unnest(polroles) AS role WHERE CASE WHEN role = 0 THEN true ELSE pg_has_role(role, 'USAGE') END)
"""
# The rows that this transaction has inserted into a table and into the tables that inherit from it.
_INSERTED_ROWS = """
WITH RECURSIVE tree AS (
    SELECT %s::regclass::oid AS member UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = member)
SELECT sum(pg_stat_get_xact_tuples_inserted(member)) FROM tree
"""
_UNIQUE = """
SELECT array(SELECT attname::text FROM pg_attribute
             WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))
FROM pg_index
WHERE indrelid = %s::regclass AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL
"""


def _column(name: str, type: str, required: bool, places: int | None, length: int | None, folds_case: bool) -> Column:
    if scale := re.fullmatch(r"numeric\(\d+,(-?\d+)\)", type):
        places = int(scale[1])
    kind = "other" if type.endswith("]") else kind_of(type)
    has_zone = kind == "datetime" and "with time zone" in type
    return Column(name, type, kind, required, places, length, folds_case, has_zone=has_zone)


def _written_as(column: Column) -> str:
    """Gives a column's type for the temporary table: `numeric` for `money`, whose locale may read 12.50 as 1,250."""
    return "numeric" if column.type == "money" else column.type


class _Postgresql(Database):
    driver_error = postgres.Error
    mark = "%s"
    can_check_early = True

    def _connect(self) -> Any:
        return postgres.connect(self.url, self._timeout, owns_session=False)

    def _configure(self) -> None:
        timeout = f"SET LOCAL statement_timeout = {max(1, round(self._timeout * 1000))};"
        self._execute(timeout + postgres.SETTINGS.format(scope="LOCAL"))

    def _keep_write(self) -> None:
        checks = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED; " if self._checks_early else ""
        self._execute(f"{checks}RELEASE {SAVEPOINT}; {SAVEPOINT}")

    def classify_error(self, error: Any) -> tuple[Kind, str]:
        if error.sqlstate is None:
            return SetupError if postgres.is_refused_login(error) else AwayError, str(error)
        words = ". ".join(filter(None, [error.diag.message_primary, error.diag.message_detail])) or str(error)
        if error.sqlstate.startswith(_AWAY):
            return AwayError, error.diag.message_primary or words
        if (
            error.diag.source_function == "ExecWithCheckOptions"
        ):  # a row's breach of a policy has the code of a missing right
            return Refused, words
        return SetupError if error.sqlstate.startswith(_SETUP) else Refused, words

    def _sql_type(self, field: Field, *, is_key: bool) -> str:
        if field.type == "decimal":
            return "numeric" if field.scale is None else f"numeric(38, {field.scale})"
        return _TYPES.get(field.type, field.type)

    def _select(self, source: str, limit: int) -> Selected:
        """Reads a look-up. The server joins each column into one text, which is far quicker than a million rows."""
        self._execute("SET TRANSACTION READ ONLY; SET LOCAL DateStyle = ISO")
        self._configure()
        columns = self._connection.execute(f"SELECT * FROM {source} LIMIT 0", binary=True).description
        names = [f"c{at}" for at in range(len(columns))]
        joined = ", ".join(f"string_agg(coalesce(replace({name}::text, chr(31), ''), ''), chr(31))" for name in names)
        query = f"SELECT {joined} FROM (SELECT * FROM {source} LIMIT {limit}) AS limited ({', '.join(names)})"
        texts = self._connection.execute(query, binary=True).fetchone()
        cells = [pl.Series([text], dtype=pl.String).drop_nulls().str.split("\x1f").explode() for text in texts]
        return Selected([column.name for column in columns], cells, kind_of(columns[0].type_display) == "number")

    def _spellings(self, name: str) -> list[str]:
        """Gives a name as it is written, and as PostgreSQL folds it when it has no quotes."""
        return [self._qualified(name), self._qualified(name.lower())]

    def _find(self, table: str) -> tuple[str, list[Column]] | None:
        found = self._execute("SELECT coalesce(to_regclass(%s), to_regclass(%s))::text", *self._spellings(table))[0][0]
        return (found, [_column(*column) for column in self._execute(_COLUMNS, found, found)]) if found else None


class PostgresqlTable(_Postgresql, Table):
    default_batch_size = 150_000

    def __init__(self, feed: Feed, settings: TargetSettings, url: Url) -> None:
        super().__init__(feed, settings, url)
        self.connections = settings.connections
        self._keys_collide = False

    def _unique_indexes(self) -> list[set[str]]:
        return [set(names) for (names,) in self._execute(_UNIQUE, self._table)]

    def _study(self, matched: dict[str, Column]) -> None:
        """Learns how to write the table. COPY ignores rules, and fails on a view and under row-level security."""
        (nature,) = self._execute(_NATURE, self._table)
        self._needs_insert, self._may_drop_rows, self._has_child_tables, has_row_security, is_inexact, may_stage = (
            nature
        )
        self._may_hide_rows = False
        if has_row_security:
            ((self._may_hide_rows, self._hides_all_rows),) = self._execute(_ROW_VISIBILITY, self._table)
        self._confuses_keys = is_inexact or any(matched[name].folds_case for name in self.feed.key if name in matched)
        if any(column.type == "money" for column in matched.values()):
            self._needs_insert |= self._execute("SELECT strpos(1.5::money::text, '1.50') = 0")[0][0]
        if self._needs_insert and not may_stage:
            raise SetupError(f"Writing to {self._table} needs a temporary table. Grant TEMPORARY on the database.")
        # The planner names what cannot work: a generated column or identity, a rule beside an upsert, a missing right.
        self._columns = matched
        nothing = ", ".join(f"NULL::{column.type}" for column in matched.values())
        self._execute(f"EXPLAIN {self._insert(f'SELECT {nothing} WHERE false')}")

    def _selected(self, column: Column) -> str:
        name = self.quote(column.name)
        return (
            f"to_json({name}) #>> '{{}}'" if column.has_zone else f"{name}::numeric" if column.type == "money" else name
        )

    def _marked(self, column: Column) -> str:
        return "%s::numeric" if column.type == "money" else "%s"

    def _streaming_cursor(self) -> Any:
        return self._connection.cursor("loadbay_verify")

    def _as_parameters(self, entities: pl.DataFrame) -> pl.DataFrame:
        return entities.with_columns(pl.col(pl.Datetime).dt.to_string(_DATETIME_IN_COPY)).cast(pl.String)

    def _refuse_hidden_keys(self, keys: pl.DataFrame) -> None:
        if not self._may_hide_rows:
            return
        if self._head:  # lines have no unique key by which a hidden one could be found
            if self._hides_all_rows and len(keys):
                raise Refused(
                    f"The row security of {self.settings.table} hides all lines, so their delete cannot be confirmed. "
                    "Add a policy for SELECT"
                )
            return
        for key, is_visible in list(self._presence(keys)):
            if not is_visible and not self._is_key_unused(key):
                raise Refused(
                    "The table's row security may hide the row of this key, so its delete cannot be confirmed. "
                    "Let this login SELECT the row and retry, or dismiss this row if the key is gone"
                )

    def _is_key_unused(self, key: tuple[Any, ...]) -> bool:
        """Return whether an insert of `key`, which is rolled back, proves that no row has it.

        The other values are copied from any visible row, so that they satisfy the constraints and policies.
        """
        key_columns = [self._columns[name] for name in self.feed.key]
        values = [f"%s::{_written_as(column)}" for column in key_columns]
        values += [self._escaped(f"template.{self.quote(name)}") for name in self._others]
        insert = self._escaped(f"INSERT INTO {self._table} ({self._list(self._key + self._others)})")
        source = self._escaped(
            f"(SELECT) AS one LEFT JOIN (SELECT {self._list(self._names)} FROM {self._table} LIMIT 1) AS template "
            f"ON true ON CONFLICT ({self._list(self._key)}) DO NOTHING"
        )
        self._execute("SAVEPOINT loadbay_probe")
        try:
            is_unused = self._execute_counted(f"{insert} SELECT {', '.join(values)} FROM {source}", *key) == 1
        except postgres.Error as error:
            if self.classify_error(error)[0] is AwayError:
                raise
            is_unused = error.sqlstate in _VIOLATIONS_AFTER_KEY_CHECK
        self._execute("ROLLBACK TO SAVEPOINT loadbay_probe; RELEASE SAVEPOINT loadbay_probe")
        return is_unused

    def _put(self, entities: pl.DataFrame) -> int:
        if self.feed.upserts or not self._has_child_tables:
            return self._write_frame(entities)
        # A trigger that routes a row to a child table returns NULL, so the statement does not count that row.
        inserted_before = self._execute(_INSERTED_ROWS, self._table)[0][0]
        affected_rows = self._write_frame(entities)
        inserted_after = self._execute(_INSERTED_ROWS, self._table)[0][0]
        return max(affected_rows, int(inserted_after - inserted_before))

    def _write_frame(self, entities: pl.DataFrame) -> int:
        if len(entities) > _FEW and (key := [field for field in self.feed.key if field in entities.columns]):
            entities = sorted_by(entities, self._head.feed.key if self._head else key)  # lines keep their order
        entities = entities.rename({field: column.name for field, column in self._columns.items()})
        if not (self.feed.upserts or self._needs_insert):
            return postgres.copy_frame(self._connection.cursor(), self._table, entities)
        if not (self._keys_collide or self._needs_insert):  # COPY is far quicker, as long as the keys are new
            try:
                self._execute("SAVEPOINT direct")
                return postgres.copy_frame(self._connection.cursor(), self._table, entities)
            except postgres.IntegrityError:
                self._execute("ROLLBACK TO SAVEPOINT direct")
        self._keys_collide = True
        return self._put_through_temporary_table(entities)

    def _put_through_temporary_table(self, entities: pl.DataFrame) -> int:
        types = ", ".join(f"{self.quote(column.name)} {_written_as(column)}" for column in self._columns.values())
        # It is used again within the transaction, since each dropped table would keep a lock until the commit.
        incoming = f"loadbay_incoming_{xxhash.xxh3_64_hexdigest(types.encode())}"
        self._execute(
            f"CREATE TEMP TABLE IF NOT EXISTS {incoming} ({types}) ON COMMIT DROP; TRUNCATE pg_temp.{incoming}"
        )
        postgres.copy_frame(self._connection.cursor(), f"pg_temp.{incoming}", entities)
        rows = f"SELECT {self._list(self._names)} FROM pg_temp.{incoming} n"
        if self.feed.upserts and self.settings.skip_unchanged:
            # Unlike a WHERE on the conflict, this does not even lock the rows. *= compares values of any type.
            others = [column for column in self._columns.values() if column.name in (self._others or self._key)]
            old, new = (", ".join(f"{side}.{self.quote(c.name)}::{c.type}" for c in others) for side in "on")
            rows += (
                f" WHERE NOT EXISTS (SELECT FROM {self._table} o "
                f"WHERE ({self._list(self._key, 'o.')}) = ({self._list(self._key, 'n.')}) "
                f"AND ROW({old})::record *= ROW({new})::record OFFSET 0)"
            )
            ((ignored_rows,),) = self._execute(
                f"WITH changed AS ({rows}), written AS ({self._insert('SELECT * FROM changed')} RETURNING 1) "
                "SELECT (SELECT count(*) FROM changed) - (SELECT count(*) FROM written)"
            )
            return len(entities) - int(ignored_rows)
        return self._execute_counted(self._insert(rows))

    def _insert(self, rows: str) -> str:
        sql = f"INSERT INTO {self._table} ({self._list(self._names)}) {rows}"
        if not self.feed.upserts:
            return sql
        others = self._others or self._key
        update = f"DO UPDATE SET ({self._list(others)}) = ROW({self._list(others, 'excluded.')})"
        return f"{sql} ON CONFLICT ({self._list(self._key)}) {update}"


class PostgresqlProcedure(_Postgresql):
    _call: str

    def _inspect(self, schema: Schema, *, may_create: bool) -> dict[str, Column]:
        written = self.settings.procedure or ""
        query = (
            "SELECT oid::regproc::text, prokind FROM pg_proc "
            "WHERE oid = coalesce(to_regprocedure(%s), to_regprocedure(%s))"
        )
        if not (found := self._execute(query, *(f"{name}(jsonb)" for name in self._spellings(written)))):
            raise SetupError(
                f'The target {self._where} has no procedure "{written}" that takes one jsonb argument. '
                "Rows stay READY. Make it, or correct its name in [target]."
            )
        self._call = f"{'CALL' if found[0][1] == 'p' else 'SELECT'} {found[0][0].replace('%', '%%')}(%s::jsonb)"
        return {}

    def _write_rows(self, send: Send) -> Outcome:
        """Calls the procedure. Times with a zone get an offset, which `timestamptz` heeds and `timestamp` ignores."""
        notes, entities = send.note(LOCAL), send.entities
        times, of_lines = (
            [n for n in own if own[n] == "datetime"] for own in (send.schema, send.schema.lines or Schema({}))
        )
        if of_lines:
            lines, owners = unnested(entities[LINES_FIELD])
            lines = zones.with_offsets(lines, zones.in_lines(notes, entities, of_lines))
            entities = entities.with_columns(nested(lines, owners, len(entities)).alias(LINES_FIELD))
        self._execute(self._call, self._as_json(zones.with_offsets(entities, zones.in_heads(notes, times))))
        return Outcome()
