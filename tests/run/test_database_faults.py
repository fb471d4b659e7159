"""A transaction of the run loop fails, before or after the database has committed it."""

from contextlib import contextmanager

import pytest

from shunter import Client
from shunter.scheduler.database import Database, DatabaseError


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("redeliveries", [0, 3])
def test_each_task_runs_once(site, ledger, monkeypatch, committed, redeliveries):
    """The step that fails records one task's end, and sends the task that comes after it."""
    write, failures = Database.write, []

    @contextmanager
    def failing_once(database):
        with write(database) as connection:
            yield connection
            fails = not failures and connection.exec_driver_sql("SELECT 1 FROM shunter_attempts").first()
            if fails and connection.connection.in_transaction:
                failures.append(connection.commit() if committed else None)
                raise DatabaseError("the connection was lost.")

    monkeypatch.setattr(Database, "write", failing_once)
    site.set("celery", max_redeliveries=redeliveries)
    with Client(config=site.settings()) as client:
        first = client.submit(ledger.held())
        second = client.options(after=first).submit(ledger.command("sleep 0.2"))
        ledger.wait_for_starts(1)
        ledger.open_gate()
        assert [each.result(60).exit_code for each in (first, second)] == [0, 0]
    assert (len(failures), ledger.starts) == (1, {first.id: 1, second.id: 1})
