"""The files in examples/."""

import hashlib
import sys

import pytest

from tests.harness import Process
from tests.harness.site import ROOT

EXAMPLES = ROOT / "examples"


def run_example(site, name, *arguments):
    argv = [sys.executable, EXAMPLES / name, *arguments]
    process = site.keep(Process(name, argv, site.folder / name, env=site.env, cwd=site.folder))
    assert process.wait(500) == 0, process.logs()
    return process.stdout()


@pytest.mark.timeout(600)
def test_the_demo_verifies_its_work_and_leaves_nothing_behind(site):
    (site.home / "airflow.cfg").write_text("not a settings file")
    (scratch := site.folder / "scratch").mkdir()
    site.env["TMPDIR"] = str(scratch)
    site.set("core", executor="NoSuchExecutor")
    assert "All verified" in run_example(site, "demo.py")
    assert [path.name for path in site.home.iterdir()] == ["airflow.cfg"]
    assert not any(scratch.iterdir())


@pytest.mark.timeout(600)
def test_the_dags_of_two_teams(site):
    said = run_example(site, "two_teams_dags.py")
    assert "30 6 * * * (Europe/Paris)" in said and "Both Dags ran" in said


def test_the_client(site):
    (site.folder / "a file").write_bytes(b"content")
    assert run_example(site, "client.py", "a file") == f"{hashlib.sha256(b'content').hexdigest()}  a file\n"


def test_the_pipeline(site):
    done = site.shunter("run", EXAMPLES / "pipeline.jsonl")
    assert (done.returncode, done.stdout) == (0, f"{sum('7' in str(n) for n in range(100_001))}\n")
    assert [path.name for path in site.folder.glob("numbers.*")] == ["numbers.gz"]
