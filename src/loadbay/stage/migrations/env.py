"""Alembic runs this inside the transaction of `upgrade.migrate`."""

from alembic import context

from loadbay.stage import tables

context.configure(context.config.attributes["connection"], version_table=tables.version.name)
context.run_migrations()
