"""Run the examples in README.md and docs/: each page from top to bottom, in a folder and home of its own.

Words after a code block's language, which a rendered page does not show, say what to do with it:

    ```jsonl file=tasks.jsonl    write it to that file (`home/airflow.cfg` is the settings file)
    ```sh test                   run it with `sh -e`; `status=1` expects that exit status
    ```python test               run it as a script
    ```console test              run each `$ ` line, and expect the lines below it; `...` matches anything
    ```sh background=ready       start it, and go on once it has printed that word
    ```sh test fixture=broker    first set up these fixtures, such as `celery_worker`

Commands find `shunter` and `python` on PATH, and the folder on PYTHONPATH. Other blocks are not run.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.harness import Process, wait_until
from tests.harness.site import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^( *)```(\w+) +(\S.*)\n((?s:.*?))^\1```$", re.MULTILINE)
WORDS = {"file", "test", "status", "background", "fixture"}


def examples(page):
    for _, language, words, text in FENCED.findall(page.read_text()):
        yield language, dict(word.partition("=")[::2] for word in shlex.split(words)), textwrap.dedent(text)


def run(site, argv):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(argv, cwd=site.folder, env=site.env, text=True, timeout=120, **options)


def run_script(site, language, text, status):
    script = site.folder / f"example.{'py' if language == 'python' else 'sh'}"
    script.write_text(text)
    done = run(site, [sys.executable, script] if language == "python" else ["sh", "-e", script])
    assert done.returncode == status, f"{text}\n{done.stdout}"


def run_transcript(site, text):
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
    assert steps, f"no line starts with $ in:\n{text}"
    for command, expected in steps:
        printed = run(site, ["sh", "-c", command]).stdout
        matches = doctest.OutputChecker().check_output(
            expected, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        )
        assert matches, f"$ {command}\nexpected:\n{expected}\nprinted:\n{printed}"


def start(site, text, word):
    stem = site.folder / f"background-{len(site.processes)}"
    process = site.keep(Process(text, ["sh", "-ec", text], stem, cwd=site.folder, env=site.env))
    wait_until(lambda: word in process.logs() or process.status == "exited", f"{text} to print {word}", 120)
    assert word in process.logs()


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_work(page, site, request):
    site.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{site.env['PATH']}"
    site.env["PYTHONPATH"] = f"{site.folder}{os.pathsep}{ROOT}"
    site.set("celery", flower_port=0)
    site.set("api", port=0)
    for language, words, text in examples(page):
        assert words.keys() <= WORDS, f"unknown words after ```{language}"
        for fixture in filter(None, words.get("fixture", "").split(",")):
            request.getfixturevalue(fixture)
        if "file" in words:
            (site.folder / words["file"]).parent.mkdir(parents=True, exist_ok=True)
            (site.folder / words["file"]).write_text(text)
        if "background" in words:
            start(site, text, words["background"])
        elif "test" in words and language == "console":
            run_transcript(site, text)
        elif "test" in words:
            run_script(site, language, text, int(words.get("status", 0)))
