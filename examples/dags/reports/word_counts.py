"""A cron Dag that fans out over a list."""

import inspect
from importlib import import_module

from shunter.sdk import dag, task


@dag(schedule="30 6 * * *", timezone="Europe/Paris", params={"modules": ["csv", "json", "shlex"]})
def word_counts():
    """Count the words in some of Python's modules, every morning."""

    @task
    def choose(params):
        return params["modules"]

    @task(retries=2, timeout="1m")
    def count(module):
        return len(inspect.getsource(import_module(module)).split())

    @task.bash
    def report(counts, ds):
        return f"echo {ds}: {sum(counts)} words"

    report(count.expand(module=choose()))


word_counts()
