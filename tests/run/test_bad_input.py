"""Bad input is refused before anything is sent, with its place and cause. Untidy input reads like clean input."""

import io
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shunter.cli.main import main
from shunter.scheduler.taskfile import BadTask, open_task_file, read_tasks
from shunter.sdk.task import TASK_FIELDS, Task
from tests.harness import free_port


@pytest.fixture
def refused(tmp_path, monkeypatch, capsys):
    """Runs a command, which must exit with 2, and returns its message."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        assert (status, printed.out) == (2, "")
        return printed.err

    return run


BAD_LINES = {
    '{"command": "true"': "expected one JSON object",
    '{"command": "true"} {"command": "true"}': "expected one JSON object",
    "{'command': 'true'}": "double quotes",
    "echo hello": "--format lines",
    '["true"]': "found a list",
    '{"comand": "true"}': "unknown key 'comand'. Did you mean 'command'?",
    '{"command": "true", "command": "false"}': "the key 'command' appears twice",
    '{"id": "first", "command": "true"}': "already that of line 1",
    '{"id": "a", "command": "true", "after": ["a"]}': "cycle: 'a' after 'a'",
    '{"command": "true", "after": ["frist"]}': "Did you mean 'first'?",
    '{"command": "true", "after": "first"}': "'after' must be a list of ids",
    json.dumps({"command": "true", "queue": "q" * 257}): "1 to 256 characters, found 257",
    '{"command": "true", "queue": "a,b"}': "Name one queue",
    '{"command": "true", "queue": "gpu"}': "would go unused",
    '{"command": "true", "executor": "Nope"}': "'Nope'",
    json.dumps({"command": "x" * (1 << 20)}): "1 MiB",
    json.dumps({"command": "é" * 600_000}, ensure_ascii=False): "1 MiB",
    '{"call": "m:f", "args": ' + "[" * 100 + "]" * 100 + "}": "64 levels",
    "[" * 100_000: "nests too deeply",
    '{"call": "m:f", "args": [NaN]}': "has no nan",
    '{"call": "m:f", "args": [' + "9" * 5000 + "]}": "digits",
    '{"call": "m:f", "args": ["\\ud800"]}': "valid Unicode",
    '{"command": "\\ud800"}': "valid Unicode",
    '{"call": "m.f"}': "package.module:function",
    '{"call": "m:f", "command": "true"}': "found both",
    "{}": "found neither",
    '{"command": []}': "is empty",
    '{"command": ["sleep", 1]}': "a list of texts",
    '{"command": "a\\u0000b"}': "NUL",
    '{"command": "true", "env": {"A": 1}}': "'env' must be an object whose values are texts",
    '{"command": "true", "timeout": "soon"}': "found 'soon'",
    '{"command": "true", "timeout": 0}': "above 0",
    '{"command": "true", "retries": -1}': "from 0 to 1000",
    '{"command": "true", "retries": true}': "a whole number",
    '{"command": "true", "priority": 1e30}': "a whole number",
    '{"command": "true", "id": "a\\nb"}': "printable",
}


@pytest.mark.parametrize("line", BAD_LINES, ids=lambda line: line[:50])
def test_a_bad_line_is_named_and_nothing_runs(refused, tmp_path, line):
    (tmp_path / "t.jsonl").write_text(f'{{"id": "first", "command": "touch ran"}}\n\n{line}\n')
    message = refused("run", "t.jsonl")
    assert message.startswith("error: t.jsonl, line 3: ") and BAD_LINES[line] in message
    assert len(message) < 600
    assert "no run yet" in refused("resume", "last")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"command": "true"}\n', "--format jsonl"),
        ("echo\xa0a\n".encode(), "no-break space"),
        (b"echo a \\\n  b\n", "ends in a backslash"),
        ("echo é\n".encode("latin-1"), "Save the file as UTF-8"),
        ("echo a\n".encode("utf-16"), "Save the file as UTF-8"),
    ],
)
def test_a_file_of_commands_that_would_be_misread_is_refused(refused, tmp_path, content, cause):
    (tmp_path / "t.txt").write_bytes(content)
    message = refused("run", "t.txt")
    assert "t.txt, line 1: " in message and cause in message


def test_a_long_cycle_is_shown_briefly(refused, tmp_path):
    lines = (json.dumps({"id": n, "command": "true", "after": [(n + 1) % 20_000]}) for n in range(20_000))
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    message = refused("run", "t.jsonl")
    assert "cycle" in message and len(message) < 300


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "COMMAND"),
        ("rnu", "maybe you meant 'run'?"),
        ("dags lst", "maybe you meant 'list'?"),
        ("run", "expected one of"),
        ("run t.txt -- true", "expected one of"),
        ("run missing.txt", "No such file"),
        ("run .", "Is a directory"),
        ("run echo hello", "shunter run -- CMD"),
        ("run --timeout soon -- true", "found 'soon'"),
        ("run --retries -1 -- true", "from 0 to 1000"),
        (f"run -q {'q' * 257} -- true", "256 characters"),
        ("run -t nobody -- true", "teams are off"),
        ("run --config missing.cfg -- true", "missing.cfg"),
        ("resume 7", "there is no run 7"),
        ("resume first", "a run's number or `last`"),
        ("stop -- true", "only `shunter run`"),
        ("stop --pid .", "Is a directory"),
        ("worker -c 0", "from 1"),
        ("standalone -q ,", "expected queue names"),
    ],
)
def test_bad_usage(refused, arguments, cause):
    assert cause in refused(*arguments.split())


def test_a_wrong_setting_names_itself_its_value_and_its_source(refused, tmp_path, monkeypatch):
    (tmp_path / "a.cfg").write_bytes(b"\xef\xbb\xbf# mine\r\n\r\n[core]\r\nparallelism = lots  # why not\r\n")
    message = refused("run", "--config", "a.cfg", "--", "true")
    assert all(part in message for part in ("[core] parallelism", "'lots'", "a.cfg"))
    monkeypatch.setenv("AIRFLOW__CORE__PARALLELISM", "0")
    message = refused("run", "--", "true")
    assert all(part in message for part in ("[core] parallelism", "'0'", "$AIRFLOW__CORE__PARALLELISM"))


@pytest.mark.parametrize("command", [("run", "--", "true"), ("worker",)])
@pytest.mark.parametrize("silent", [False, True])
def test_an_unreachable_broker_is_named_without_its_password(site, command, silent):
    with socket.create_server(("127.0.0.1", 0)) as never_answers:
        port = never_answers.getsockname()[1] if silent else free_port()
        site.use_celery(f"redis://:hunter2@127.0.0.1:{port}/0")
        done = site.shunter(*command, timeout=60)
    assert done.returncode == 2
    assert f"127.0.0.1:{port}" in done.stderr and "hunter2" not in done.stderr


UNTIDY = {
    "BOM": lambda text: f"\ufeff{text}",
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank lines and comments": lambda text: "#!/bin/sh\n" + text.replace("\n", "\n\n \t\n  # note\n"),
    "indented": lambda text: "  " + text.replace("\n", " \n\t"),
    "joined files": lambda text: "\ufeff" + text.replace("\n", "\n\ufeff"),
}


@pytest.mark.parametrize("untidy", UNTIDY)
@pytest.mark.parametrize("as_json", [False, True])
def test_an_untidy_file_reads_like_a_clean_one(tmp_path, untidy, as_json):
    commands = ["echo 'é # kept'", "{ true; }", "[ -e x ]", "echo '\u2028'"]
    lines = [json.dumps({"command": each}, ensure_ascii=False) if as_json else each for each in commands]
    (tmp_path / "t").write_bytes(UNTIDY[untidy]("\n".join(lines) + "\n").encode())
    with open_task_file(str(tmp_path / "t")) as file:
        assert [task.command for _, task in read_tasks(file, as_json, {})] == commands


def test_values_are_read_as_they_are_meant():
    line = '{"command": "true", "id": 7, "after": [3], "retries": 2.0, "timeout": "2m", "queue": null}'
    [(_, task)] = read_tasks(io.StringIO(line), True, {"queue": "a", "retries": 5})
    assert task == Task("true", id="7", after=["3"], retries=2, timeout=120, queue="a")


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@given(st.sampled_from([{"command": "true"}, {"call": "m:f"}]), st.sampled_from(TASK_FIELDS), _VALUES)
def test_any_value_for_any_key_is_a_task_or_a_clear_refusal(base, key, value):
    try:
        assert len(list(read_tasks(io.StringIO(json.dumps(base | {key: value})), True, {}))) == 1
    except BadTask as error:
        assert error.seq == 1 and str(error).endswith(".")
