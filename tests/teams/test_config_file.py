"""airflow.cfg as people save and type it."""

import pytest

from shunter.broker_config.config_file import MAX_FILE_BYTES, read_config
from shunter.broker_config.settings import Settings
from shunter.executor.routing import read_line
from shunter.sdk import ShunterError

CLEAN = "[core]\nparallelism = 12\n\n[team_a=celery]\nbroker_url = redis://:p#w%40@h/0\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n").rstrip(),
        CLEAN.replace(" = ", ": "),
        CLEAN.replace("12", '"12"  # a dozen'),
        CLEAN.replace("%", "%%"),
        CLEAN.replace("[team_a=celery]", "[ Team_A = Celery ]  # theirs").replace("parallelism", "PARALLELISM"),
        CLEAN.replace("\np", "\n; a comment\n    p").replace("\nb", "\n\tb"),
    ],
)
def test_these_all_read_the_same(tmp_path, text):
    (tmp_path / "a.cfg").write_bytes(text.encode())
    wanted = {"core": {"parallelism": "12"}, "team_a=celery": {"broker_url": "redis://:p#w%40@h/0"}}
    assert read_config(tmp_path / "a.cfg") == wanted


@pytest.mark.parametrize(
    "line",
    [
        "LocalExecutor;\n    backend=CeleryExecutor;\n    b=LocalExecutor;",
        "\n  LocalExecutor ;  # for all\n\n  backend = CeleryExecutor ;\n  # c=LocalExecutor;\n  b = LocalExecutor",
        "LocalExecutor;\n  ;c=LocalExecutor;\n  backend=CeleryExecutor;b=\n  LocalExecutor\nparallelism = 2",
    ],
)
def test_the_executor_line_may_be_wrapped(load, line):
    assert [entry.team for entry in read_line(load(f"[core]\nexecutor = {line}"))] == [None, "backend", "b"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[core]\nexecutor = LocalExecutor;\nteam_a=CeleryExecutor", "line 3: this looks like the rest of"),
        (b"[core]\nexecutor = LocalExecutor\n  ;team_a=CeleryExecutor", "line 3: a line that begins with `;`"),
        (b"[core]\nexecutor = LocalExecutor\n  multi_team = True", "multi_team is indented more than executor"),
        (b"[core]\nparallelism = 2\n  fernet_key = hunter2", "fernet_key is indented more than parallelism"),
        (b"[a=celery]\npool = x\n broker_url_cmd = echo hunter2", "broker_url_cmd is indented more than pool"),
        (b"broker_url = redis://:hunter2@h", "line 1: expected a section"),
        (b"[celery]\nhunter2", "line 2: expected `key = value`"),
        (b"[celery]\na = hunter2\na = hunter2", "line 3: [celery] sets a twice"),
        (b"[celery]\na = hunter2\n[Celery]\nA = hunter2", "[celery] sets a twice"),
        (b"[celery]\n[celery]", "line 2: the section [celery] appears twice"),
        (CLEAN.encode("utf-16"), "Save the file as UTF-8"),
        (CLEAN.encode("utf-16-le"), "Save the file as UTF-8"),
        pytest.param(b"#" * (MAX_FILE_BYTES + 1), "may take 4 MiB", id="large"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause_and_no_secret(tmp_path, content, cause):
    (tmp_path / "a.cfg").write_bytes(content)
    with pytest.raises(ShunterError, match=r"a\.cfg") as caught:
        read_config(tmp_path / "a.cfg")
    assert cause in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_the_file_is_the_argument_else_the_variable_else_the_one_at_home(tmp_path):
    for name in ("given", "variable", "airflow"):
        (tmp_path / f"{name}.cfg").write_text(f"[which]\nfile = {name}")
    home = {"AIRFLOW_HOME": str(tmp_path)}
    both = home | {"AIRFLOW_CONFIG": str(tmp_path / "variable.cfg")}
    loaded = Settings.load(tmp_path / "given.cfg", both), Settings.load(None, both), Settings.load(None, home)
    assert [each.lookup("which", "file").value for each in loaded] == ["given", "variable", "airflow"]


def test_the_file_may_be_absent_unless_it_was_asked_for(tmp_path):
    assert Settings.load().sections == {}
    with pytest.raises(ShunterError, match=r"cannot read the settings file .*: No such file"):
        Settings.load(tmp_path / "absent.cfg")
