"""A Dag that waits twice without holding a slot: for a file, and then for a person."""

from pathlib import Path

from shunter.sdk import FileTrigger, ask, dag, defer, task


@dag
def release():
    """Ship a build once it has arrived and someone approves."""

    @task
    def arrival(event):
        if event is None:
            defer(FileTrigger("build-*.txt"), timeout="1h")
        return Path(event).stem

    @task
    def approval(build):
        ask(f"Ship {build}?", options=["yes", "no"], default="no", timeout="1h")

    @task
    def ship(build, answer):
        return f"shipped {build}" if answer == "yes" else f"kept {build} back"

    build = arrival()
    ship(build, approval(build))


release()
