"""Makes a new stage, migrates an older one, and refuses a newer one untouched."""

from pathlib import Path

import sqlalchemy as sa

from loadbay.errors import SetupError
from loadbay.stage import tables
from loadbay.stage.backends import Backend, Sqlite

_MIGRATION_LOCK = 0x6C6F6164626179  # "loadbay"


def _read_format(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(tables.version.name):
        return None
    found: str | None = connection.scalar(sa.select(tables.version.c.version_num))
    return found


def format_of(backend: Backend, connection: sa.Connection) -> str | None:
    with backend.transaction(connection, write=False):
        found = _read_format(connection)
    if found is not None and not (found.isdigit() and int(found) <= int(tables.FORMAT)):
        raise SetupError(
            f"The stage {backend.where} has format {found}, from a newer Loadbay; this one reads up to "
            f"format {tables.FORMAT}. Nothing was changed. Upgrade Loadbay."
        )
    return found


def bring_up_to_date(backend: Backend, connection: sa.Connection) -> None:
    if format_of(backend, connection) == tables.FORMAT:
        return
    if isinstance(backend, Sqlite):
        backend.use_wal(connection)
    with backend.transaction(connection, write=True):
        if not isinstance(backend, Sqlite):
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        if _read_format(connection) is not None:
            migrate(connection)
        else:
            # Importing Alembic takes longer than a small run, and a test shows that the result is the same.
            tables.metadata.create_all(connection)
            connection.execute(tables.version.insert().values(version_num=tables.FORMAT))


def migrate(connection: sa.Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(settings, tables.FORMAT)
