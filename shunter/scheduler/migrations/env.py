"""Alembic runs this with the connection that `database.upgrade` gives it."""

from alembic import context

from shunter.scheduler.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE, render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()
