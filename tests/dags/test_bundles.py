"""Bundles, and the commit that a run is pinned to."""

import json
import subprocess

import pytest

from shunter.bundles import load_bundles
from shunter.sdk import ShunterError
from tests.harness import wait_until
from tests.harness.dags import commit, git_bundle, local_bundle


def test_a_push_in_mid_run_changes_nothing(dags, broker, ledger):
    def push(word):
        body = f"@task\ndef say(): return {word!r}\nhold() >> say.override(queue='late')()"
        dags.define("pinned", body, folder=repository)
        pushed = [(commit(repository),)]
        return lambda: dags.query("SELECT bundle_version FROM shunter_dags") == pushed

    def worker(queue):
        """With a home of its own, and so no database and an empty cache."""
        home = dags.site.folder / queue
        dags.site.worker("-q", queue, env={"AIRFLOW_HOME": str(home)})
        return home

    repository = dags.site.folder / "repository"
    push("old")
    dags.use_bundles(git_bundle(repository))
    dags.serve()
    worker("default")
    run = dags.trigger("pinned")
    ledger.wait_for_starts(1)
    wait_until(push("new"), "the push to be seen")
    home = worker("late")
    ledger.open_gate()
    assert run.finish()["say"]["result"] == "old"
    assert dags.run("pinned")["say"]["result"] == "new"

    repository.rename(dags.site.folder / "gone")
    wait_until(lambda: "git failed" in str(dags.errors().get("")), "the bundle's error")
    assert dags.run("pinned")["say"]["result"] == "new"
    assert not list(home.rglob("*.db"))


def test_a_commit_is_found_after_a_forced_push(dags):
    path = dags.write("file.py", "")
    old = commit(dags.folder)
    subprocess.run(["git", "-C", dags.folder, "update-ref", "-d", "HEAD"], check=True)
    path.write_text("rewritten")
    new = commit(dags.folder)
    dags.use_bundles(git_bundle(dags.folder))
    bundle = load_bundles(dags.site.settings())["dags"]
    assert bundle.refresh() == new
    assert [(bundle.fetch(each) / "file.py").read_text() == "rewritten" for each in (old, new)] == [False, True]


def test_a_worker_without_the_bundle_says_so(dags, broker):
    dags.define("lost", "note()")
    dags.site.worker()
    dags.use_bundles(local_bundle(dags.folder))
    dags.serve()
    assert "no such bundle in its dag_bundle_config_list" in dags.run("lost", status=1)["note"]["reason"]


LOCAL = {"name": "a", "classpath": "shunter.bundles.LocalBundle"}
GIT = {"name": "a", "classpath": "shunter.bundles.GitBundle"}


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({}, "expected a JSON list"),
        ([LOCAL | {"team": "red"}], "unknown field `team`"),
        ([LOCAL, LOCAL], "same name"),
        ([LOCAL | {"name": "../a"}], "expected a name"),
        ([LOCAL | {"team_name": "red"}], "multi_team"),
        ([LOCAL | {"classpath": "os.getcwd"}], "subclass of shunter.bundles.Bundle"),
        ([LOCAL | {"kwargs": {"path": 1}}], "path in its kwargs"),
        ([GIT], "expected a repo_url"),
        ([GIT | {"kwargs": {"url": "https://me:hunter2@127.0.0.1/a"}}], "They may be repo_url"),
    ],
)
def test_a_bad_list_is_refused(site, entries, cause):
    site.set("dag_processor", dag_bundle_config_list=json.dumps(entries))
    with pytest.raises(ShunterError, match=cause) as caught:
        load_bundles(site.settings())
    assert "hunter2" not in str(caught.value)
