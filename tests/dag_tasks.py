"""Tasks for tests' Dags. They write to the site's ledger."""

import os

from shunter.sdk import task


@task.bash
def note(item=None):
    return os.environ["LEDGER_NOTE"]


@task.bash
def hold(item=None):
    """Until the ledger's gate opens."""
    return os.environ["LEDGER_HOLD"]
