"""Copies a whole stage into an empty one, and hands over to it.

The copy is committed as unfinished, then the old stage as moved, and only then is the copy put in charge. So at no
moment can both be used, and the same call finishes what an interrupted one has left.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl
import sqlalchemy as sa
import xxhash

from loadbay.errors import SetupError, StageError, UsageError
from loadbay.stage import tables, upgrade
from loadbay.stage.backends import Backend, Postgresql
from loadbay.stage.queries import frame_of
from loadbay.stage.tables import handover

_COPIED = [table for table in tables.metadata.sorted_tables if table not in (tables.version, handover)]
_IN_FRAMES: dict[type, Any] = {int: pl.Int64, str: pl.String, bool: pl.Boolean}
_STATE = sa.select(handover.c.state, handover.c.other)
_PIECE = 2**25  # a page ends once it has about this many bytes


def require_in_charge(backend: Backend, connection: sa.Connection) -> None:
    """Raises SetupError if this stage has moved, or is an unfinished copy.

    Each write calls it first. On PostgreSQL, that also makes the write wait while a copy is being made.
    """
    for state, other in connection.execute(_STATE).all():
        if state == "moved":
            raise SetupError(f"The stage {backend.where} has moved to {other}. Name that one as `stage`.")
        raise SetupError(f"The stage {backend.where} is an unfinished copy of {other}. Run `loadbay copy-stage` again.")


def _schema(table: sa.Table) -> dict[str, Any] | None:
    plain = (sa.Integer, sa.String, sa.Boolean)
    if all(isinstance(column.type, plain) for column in table.columns):
        return {column.name: _IN_FRAMES[column.type.python_type] for column in table.columns}
    return None


def _pages(connection: sa.Connection, table: sa.Table) -> Iterator[Sequence[Any]]:
    """Yields a table's rows in pages. Where rows may be large, a page is limited by its bytes."""
    has_bytes = any(isinstance(column.type, sa.LargeBinary) for column in table.columns)
    size = 1 if has_bytes else 100 if table in (tables.rows, tables.entries) else 50_000
    page, length = list[Any](), 0
    for part in connection.execute(table.select().execution_options(yield_per=size)).partitions():
        page += map(tuple, part)
        length += _PIECE if size > 100 else len(pickle.dumps(page[-len(part) :])) + 2000 * len(part)
        if length >= _PIECE:
            yield page
            page, length = [], 0
    yield from [page] if page else []


def _digest(table: sa.Table, page: Sequence[Any]) -> int:
    """Gives a checksum of these rows that does not depend on their order."""
    if schema := _schema(table):
        return int(frame_of(page, schema).hash_rows().cast(pl.Int128).sum())
    values = ([xxhash.xxh3_128_digest(v) if isinstance(v, bytes) else v for v in row] for row in page)
    return sum(xxhash.xxh3_64_intdigest(ascii(row).encode()) for row in values)


def _copy_table(old: sa.Connection, backend: Backend, new: sa.Connection, table: sa.Table) -> None:
    digest = 0
    for page in _pages(old, table):
        digest += _digest(table, page)
        if schema := _schema(table):
            backend.insert_frame(new, table, frame_of(page, schema))
        else:
            new.execute(table.insert(), [dict(zip(table.columns.keys(), row, strict=True)) for row in page])
    if digest != sum(_digest(table, page) for page in _pages(new, table)):
        raise StageError(f"The copy of {table.name} differs from the original, so the old stage stays in charge.")
    if isinstance(backend, Postgresql) and (id := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, id.name)
        new.execute(sa.select(sa.func.setval(sequence, sa.func.coalesce(sa.func.max(id), 0) + 1, False)))


def copy(
    source: Backend, old: sa.Connection, backend: Backend, new: sa.Connection, durable: Callable[[str], None]
) -> None:
    upgrade.bring_up_to_date(backend, new)
    with source.transaction(old, write=True):
        if isinstance(source, Postgresql):
            old.exec_driver_sql(f"LOCK TABLE {handover.name}")
        if ("moved", backend.where) in map(tuple, old.execute(_STATE).all()):
            with backend.transaction(new, write=False):
                if ("unfinished", source.where) not in map(tuple, new.execute(_STATE).all()):
                    raise UsageError(
                        f"This stage has moved to {backend.where} already, so nothing was copied. If that one is "
                        f"lost, restore its backup. If it was never used, delete the row of {handover.name} here."
                    )
        else:
            require_in_charge(source, old)
            with backend.transaction(new, write=True):
                _make_room(source, backend, new)
                for table in _COPIED:
                    _copy_table(old, backend, new, table)
            durable("stage copied")
            old.execute(handover.insert().values(state="moved", other=backend.where))
    durable("old stage closed")
    with backend.transaction(new, write=True):
        new.execute(handover.delete().filter_by(state="unfinished", other=source.where))


def _make_room(source: Backend, backend: Backend, new: sa.Connection) -> None:
    """Drops an unfinished copy of this stage. Anything else that is there is left alone, and stops the copy."""
    if new.execute(handover.delete().filter_by(state="unfinished", other=source.where)).rowcount:
        for table in reversed(_COPIED):
            new.execute(table.delete())
    if any(new.scalar(sa.select(sa.exists().select_from(table))) for table in [*_COPIED, handover]):
        raise UsageError(f"The stage {backend.where} is not empty. Name an empty database or a new file.")
    new.execute(handover.insert().values(state="unfinished", other=source.where))
