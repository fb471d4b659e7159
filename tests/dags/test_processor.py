"""The Dag processor, among files that are broken and files that change."""

import os

from shunter.scheduler.dags.catalog import get_dag, read_version
from tests.harness import wait_until

TASK = "@task\ndef work(item=1): pass\n"
#: A source, whose first line is the file's second; the line to report; and the cause.
BAD = {
    "syntax.py": ("x = 1\ndef (", 3, "SyntaxError"),
    "raises.py": ("\nx = 1\n1 / 0", 3, "ZeroDivisionError"),
    "imports.py": ("import no_such_module", 2, "no_such_module"),
    "hangs.py": ("x = 1\ntime.sleep(600)", 3, "dag_file_processor_timeout"),
    "exits.py": ("raise SystemExit(0)", 2, "called exit(0)"),
    "vanishes.py": ("os._exit(7)", 2, "ended early"),
    "crashes.py": ("os.abort()", 2, "SIGABRT"),
    "cron.py": ("DAG('cron', schedule='61 * * * *')", 2, "five cron fields"),
    "zone.py": ("DAG('zone', timezone='Mars/Base')", 2, "Europe/Paris"),
    "catchup.py": ("DAG('catchup', schedule='@daily', catchup=True)", 2, "needs a start_date"),
    "far.py": ("DAG('far', schedule='@daily', start_date=datetime.max)", 2, "after the year 9999"),
    "option.py": ("task(retrys=1)", 2, "'retries'"),
    "cycle.py": (TASK + "with DAG('cycle'):\n first = work(); first >> work() >> first", 4, "cycle"),
    "arguments.py": (TASK + "with DAG('arguments'):\n work(other=1)", 5, "do not fit"),
    "opaque.py": (TASK + "with DAG('opaque'):\n work({1})", 5, "must be JSON"),
    "early.py": (TASK + "with DAG('early'):\n list(work())", 5, "known only once it has run"),
    "uncalled.py": (TASK + "with DAG('uncalled'):\n work() >> work", 5, "Call it: work()"),
    "executor.py": (TASK + "with DAG('executor'):\n work.override(executor='Other')()", 4, "'Other'"),
}


def test_each_bad_file_is_reported_with_its_line_and_harms_no_other(dags):
    for name, (source, _, _) in BAD.items():
        dags.write(name, source)
    dags.write("ignored/draft.py", "1 / 0")
    (dags.folder / ".airflowignore").write_text("ignored/  # not yet\n")
    dags.define("good", "note()")
    dags.site.set("dag_processor", dag_file_processor_timeout=4)
    (processor,) = dags.start("dag-processor")
    dags.wait_for_dags("good")
    wait_until(lambda: dags.errors().keys() == BAD.keys(), "every error", 60)
    for name, error in dags.errors().items():
        assert error.line == BAD[name][1] and BAD[name][2] in error.message, error
    done = dags.site.shunter("dags", "errors")
    assert done.returncode == 1 and "dags-folder/raises.py, line 3: ZeroDivisionError" in done.stdout
    assert [dag["dag_id"] for dag in dags.listing("list")] == ["good"]
    assert "Traceback" not in processor.stderr()


def test_only_what_has_changed_is_parsed_again(dags):
    def state():
        return dags.query("SELECT state, task_count FROM shunter_dags WHERE dag_id = 'grows'")[0]

    (dags.folder / "size.py").write_text("COUNT = 1")
    path = dags.define("grows", "from size import COUNT\nfor _ in range(COUNT): note()")
    still = dags.define("still", "note(); print(1, file=open(__file__ + '.log', 'a'), flush=True)")
    (processor,) = dags.start("dag-processor")
    dags.wait_for_dags("grows", "still")
    with dags.database() as database:
        assert read_version(database, get_dag(database, "grows").version)[1] == path.read_text()

    os.utime(still)
    (dags.folder / "size.py").write_text("COUNT = 3")
    wait_until(lambda: state() == ("active", 3), "the change to a module that it imports")
    (dags.folder / "size.py").write_text("COUNT = three")
    wait_until(lambda: state() == ("broken", 3), "the error")
    assert "(in size.py, line 1)" in dags.errors()["grows.py"].message
    refused = dags.site.shunter("dags", "trigger", "grows")
    assert refused.returncode == 2 and "shunter dags errors" in refused.stderr
    path.unlink()
    wait_until(lambda: state()[0] == "removed" and not dags.errors(), "its removal")
    assert processor.stderr().count("still.py") == 1


def test_an_id_has_one_bundle_and_a_team_only_its_own_executors(dags):
    red, blue = dags.use_teams("red", "blue")
    dags.site.set("core", executor="LocalExecutor;red=reds:LocalExecutor")
    first = dags.define("shared", "note.override(executor='reds')()", folder=red)
    dags.define("borrows", "note.override(executor='reds')()", folder=blue)
    dags.start("dag-processor")
    dags.wait_for_dags("shared")
    dags.define("shared", "note()", folder=blue)
    wait_until(lambda: len(dags.errors()) == 2, "both errors")
    assert "is taken by the bundle red" in dags.errors()["shared.py"].message
    assert "'reds'" in dags.errors()["borrows.py"].message
    assert dags.listing("errors", "--team", "red") == []
    first.unlink()
    wait_until(lambda: dags.query("SELECT team, state FROM shunter_dags") == [("blue", "active")], "the id to move")
