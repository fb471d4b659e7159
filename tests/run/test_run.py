"""`shunter run`, with real processes."""

import json
import re
import subprocess
import sys

from tests.harness.site import SHUNTER


def test_each_way_that_a_task_can_end_is_reported_and_harms_no_other(site, either_executor):
    (site.folder / "sub").mkdir()
    (site.folder / "data.txt").write_text("not a program")
    run = site.start_run(
        [
            {"id": "shell", "command": "echo out; echo err >&2"},
            {"id": "list", "command": ["printf", "%s|", "$HOME", "a b", "; exit 1", "*"]},
            {"id": "call", "call": "tests.functions:add", "args": [2], "kwargs": {"b": 3}},
            {"id": "place", "command": 'echo "$A $SHUNTER_TASK_ID $SHUNTER_ATTEMPT ${PWD##*/}"', "env": {"A": "é"}}
            | {"cwd": "sub"},
            {"id": "bytes", "command": r"printf '\377\000\n'"},
            {"id": "stdin", "command": "cat"},
            {"id": "exit", "command": "exit 3"},
            {"id": "signal", "command": "kill -SEGV $$"},
            {"id": "slow", "command": "sleep 60", "timeout": "200ms"},
            {"id": "no-program", "command": ["no-such-program"]},
            {"id": "not-a-program", "command": ["./data.txt"]},
            {"id": "no-folder", "command": "true", "cwd": "no-such-folder"},
            {"id": "no-module", "call": "no_such_module:f"},
            {"id": "no-function", "call": "tests.functions:no_such_function"},
            {"id": "raises", "call": "tests.functions:divide", "args": [1, 0]},
        ]
    )
    results = run.finish(1)
    assert results["shell"] | {"duration": 0, "worker": ""} == {
        "id": "shell",
        "state": "success",
        "reason": "exit code 0",
        "exit_code": 0,
        "attempts": 1,
        "queue": "default",
        "team": None,
        "executor": either_executor,
        "worker": "",
        "duration": 0,
        "result": None,
        "stdout": "out\n",
        "stderr": "err\n",
    }
    assert results["list"]["stdout"] == "$HOME|a b|; exit 1|*|"
    assert results["call"]["result"] == 5
    assert results["place"]["stdout"] == "é place 1 sub\n"
    assert results["bytes"]["stdout"] == "\\xff\0\n"
    assert results["exit"]["exit_code"] == 3
    assert "a / b" in results["raises"]["stderr"]
    causes = {
        "exit": "exit code 3",
        "signal": "SIGSEGV",
        "slow": "timed out after 0.2 s",
        "no-program": "no-such-program",
        "not-a-program": "Permission denied",
        "no-folder": "no-such-folder",
        "no-module": "No module named 'no_such_module'",
        "no-function": "no_such_function",
        "raises": "ZeroDivisionError",
    }
    assert {name for name, row in results.items() if row["state"] == "failed"} == set(causes)
    for name, cause in causes.items():
        assert cause in results[name]["reason"]
        assert re.search(f"^task {name} failed.*{re.escape(cause)}", run.stderr(), re.MULTILINE)
    assert "run 1: 6 succeeded, 9 failed" in run.stderr()
    assert "shunter resume 1 --failed" in run.stderr()


def test_a_command_after_dashes_is_passed_on_untouched(site):
    done = site.shunter("run", "--", "printf", "%s|", "--", "--json", "$HOME", "", "a\nb")
    assert (done.returncode, done.stdout) == (0, "--|--json|$HOME||a\nb|")


def test_flags_are_for_the_tasks_that_name_none(site, celery_broker):
    site.worker("-q", "a, b")
    lines = '{"command": "false"}\n{"command": "false", "queue": "b", "retries": 0}\n'
    site.set("shunter", retry_delay=0)
    done = site.shunter("run", "--json", "--format", "jsonl", "-q", "a", "--retries", 1, "-", input=lines)
    rows = map(json.loads, done.stdout.splitlines())
    assert {row["id"]: (row["queue"], row["attempts"]) for row in rows} == {"1": ("a", 2), "2": ("b", 1)}


def test_a_file_without_tasks_succeeds_and_says_so(site):
    done = site.shunter("run", "-", input="# nothing\n\n")
    assert done.returncode == 0 and "no tasks" in done.stderr


def test_tasks_wait_for_those_before_them_and_a_failure_stops_only_its_branch(site, either_executor, ledger):
    results = site.run(
        [
            {"id": "join", "command": ledger.command(), "after": ["left", "right"]},
            {"id": "left", "command": ledger.command("sleep 0.3"), "after": ["root"]},
            {"id": "right", "command": ledger.command(), "after": ["root", "root"]},
            {"id": "root", "command": ledger.command("sleep 0.3")},
            {"id": "bad", "command": "false"},
            {"id": "child", "command": ledger.command(), "after": ["bad", "root"]},
            {"id": "grandchild", "command": ledger.command(), "after": ["child"]},
        ],
        status=1,
    )
    order = [" ".join(line.split()[:2]) for line in ledger.path.read_text().splitlines()]
    assert order[:2] == ["start root", "end root"] and order[-2:] == ["start join", "end join"]
    assert set(ledger.starts) == {"root", "left", "right", "join"}
    assert results["child"]["state"] == results["grandchild"]["state"] == "upstream_failed"
    assert "bad" in results["child"]["reason"]


def test_retries_back_off_and_only_the_last_attempt_is_printed(site, either_executor):
    site.set("shunter", retry_delay=0.3)
    clock = f"{sys.executable} -Sc 'import time; print(time.time())' >> times"
    flaky = f"{clock}; echo try $SHUNTER_ATTEMPT; test $SHUNTER_ATTEMPT = 3"
    results = site.run([{"command": flaky, "retries": 5}, {"command": "false", "retries": 1}], status=1)
    assert [results["1"][key] for key in ("state", "attempts", "stdout")] == ["success", 3, "try 3\n"]
    assert [results["2"][key] for key in ("state", "attempts")] == ["failed", 2]
    first, second, third = map(float, (site.folder / "times").read_text().split())
    assert second - first >= 0.15 and third - second >= 0.3


def test_higher_priorities_start_first(site, either_executor, ledger):
    site.set("core", parallelism=1)
    if either_executor == "CeleryExecutor":
        site.worker("-q", "one", "-c", 1)
    priorities = [0, -1, 2, 100, 1, 0, 11, -50]
    site.run([{"command": ledger.command(), "priority": each, "queue": "one"} for each in priorities])
    assert [int(line.task) for line in ledger.lines("start")] == [4, 7, 3, 5, 1, 6, 2, 8]


def test_output_is_exact_and_never_interleaved(site, either_executor):
    chatty = "for i in 1 2 3; do yes $SHUNTER_TASK_ID | head -n 100000; sleep 0.1; done; printf '\\377\\033'\n"
    done = site.shunter("run", "-", input=chatty.encode() * 6, text=False)
    pieces = sorted(done.stdout.split(b"\xff\x1b"))
    assert pieces == [b"", *(b"%d\n" % number * 300_000 for number in range(1, 7))]


def test_too_much_output_keeps_its_head_and_tail_and_names_the_whole_file(site):
    site.set("shunter", output_limit="256KiB")
    printed = site.shunter("run", "--", "seq", 1_000_000).stdout
    assert printed.startswith("1\n2\n") and printed.endswith("\n1000000\n") and len(printed) < 3_000_000
    with open(re.search(r"all of it is in [^:]+:(\S+\.stdout)", printed)[1]) as whole:
        assert whole.read().split() == [str(number) for number in range(1, 1_000_001)]


def shell(site, script):
    """`"$@"` is the shunter command."""
    argv = ["bash", "-o", "pipefail", "-c", script, "bash", *SHUNTER]
    return subprocess.run(argv, env=site.env, cwd=site.folder, capture_output=True, text=True, timeout=120)


def test_a_reader_that_leaves_changes_neither_the_run_nor_its_status(site, ledger):
    path = site.task_file([*[ledger.command("seq 50000")] * 10, "false"])
    done = shell(site, f'"$@" run {path} 2>&1 | head -n 1')
    assert (done.returncode, done.stdout, done.stderr) == (1, "1\n", "")
    assert ledger.ends.total() == 10


def test_closed_standard_streams_are_read_as_empty(site):
    assert shell(site, '"$@" run -- sh -c "echo a; echo b >&2; touch ran" <&- >&- 2>&-').returncode == 0
    assert (site.folder / "ran").exists()


def test_output_that_cannot_be_written_is_an_error_and_the_run_goes_on(site, ledger):
    path = site.task_file([ledger.command("seq 50000")] * 3)
    done = shell(site, f'"$@" run {path} 1< {path}')
    assert done.returncode == 2
    assert "cannot write to stdout" in done.stderr and "shunter logs 1" in done.stderr
    assert "Traceback" not in done.stderr
    assert ledger.ends.total() == 3


def test_a_long_list_of_failures_is_cut_short(site):
    done = site.shunter("run", "-", input="false\n" * 25)
    assert done.stderr.count("failed on") == 20 and "and 5 more" in done.stderr
