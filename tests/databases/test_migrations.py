"""The tables, made at once or migration by migration."""

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from shunter.scheduler import tables
from shunter.scheduler.database import metadata, upgrade

OLD_RUN = """
    INSERT INTO shunter_runs (token, secret, name, state, created_at, fence, lease_until, cancel_requests)
    VALUES ('token', 'secret', 'old', 'success', 1, 1, 4e9, 0)
"""


def connect(url):
    return sql.create_engine(url, poolclass=sql.NullPool).begin()


@pytest.mark.parametrize("start", [None, *(f"{number:04}" for number in range(1, int(tables.REVISION)))])
def test_several_at_once_bring_any_revision_up_to_date(site, url, dags, start):
    if start:
        with connect(url) as connection:
            upgrade(connection, start)
            connection.execute(sql.text(OLD_RUN))
    opening = [site.spawn("teams", "list") for _ in range(3)]
    assert [each.wait() for each in opening] == [0, 0, 0]
    with connect(url) as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, metadata) == []
    assert dags.query("SELECT name FROM shunter_runs") == [("old",)] * bool(start)


def test_a_newer_database_is_refused(site, dags):
    with dags.database():
        dags.query(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'")
    done = site.shunter("run", "--", "true")
    assert done.returncode == 2 and "Upgrade Shunter" in done.stderr
