"""Shunter works when installed as users install it: without the checkout, and without any extra."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.harness.site import ROOT, Command, Worker

TASKS = 10_000
pytestmark = pytest.mark.timeout(900)


def call(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_checkout(to):
    """With changes that are not committed yet."""
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, to / name, follow_symlinks=False)


def as_wheel(source):
    call(sys.executable, "-m", "build", source)  # It builds the wheel from the sdist, so both are tested.
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Everything"]):
        call("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_each_task_runs_once_on_the_worker_of_its_queue(site, celery_broker, ledger, package):
    source, venv = site.folder / "source", site.folder / "venv"
    copy_checkout(source)
    call(sys.executable, "-m", "venv", venv)
    del site.env["PYTHONPATH"]  # Or pip would take the checkout for an installed copy.
    call(venv / "bin/pip", "install", "--constraint", ROOT / "constraints.txt", package(source), env=site.env)
    shutil.rmtree(source)
    installed = next(venv.glob("lib/*/site-packages"))
    assert not any((installed / name).exists() for name in ("worker", "executor", "broker_config", "tests"))
    (site.folder / "worker.py").write_text("def whose():\n    return 'mine'\n")

    def shunter(kind, name, *arguments):
        argv = [venv / "bin/shunter", *arguments]
        return site.keep(kind(name, argv, site.folder / name, env=site.env, cwd=site.folder))

    for queue in ("odd", "even"):
        shunter(Worker, queue, "worker", "-q", queue, "-c", 4, "-H", f"{queue}@test").wait_until_ready()
    queues = {str(number): "odd" if number % 2 else "even" for number in range(1, TASKS + 1)}
    tasks = [{"command": ledger.command(), "queue": queue} for queue in queues.values()]
    tasks.append({"id": "own-module", "call": "worker:whose", "queue": "odd"})
    results = shunter(Command, "run", "run", "--json", site.task_file(tasks)).finish(timeout=600)

    assert results.pop("own-module")["result"] == "mine"
    workers = {task: f"{queue}@test" for task, queue in queues.items()}
    assert ledger.starts == ledger.ends == dict.fromkeys(queues, 1)
    assert {line.task: line.worker for line in ledger.lines("start")} == workers
    assert {task: row["worker"] for task, row in results.items()} == workers

    del site.env["AIRFLOW__CELERY__BROKER_URL"]
    site.set("celery", flower_port=0)
    site.set("api", port=0)
    standalone = shunter(Command, "standalone", "standalone")
    standalone.wait_for("standalone is ready", 120)
    assert shunter(Command, "hello", "run", "--json", "--", "echo", "hello").finish()["1"]["stdout"] == "hello\n"
    standalone.kill("SIGTERM")
    assert standalone.wait() == 0
