"""What a person sees, on a real pseudo-terminal."""

import os
import re
import select
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from tests.harness import wait_until
from tests.harness.site import SHUNTER

ON_THE_TERMINAL = "import os, sys; os.login_tty(int(sys.argv[1])); os.execv(sys.argv[2], sys.argv[2:])"
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


class Terminal:
    def __init__(self, site, *arguments):
        self.fd, other_end = os.openpty()
        termios.tcsetwinsize(self.fd, (24, 100))
        env = {name: value for name, value in site.env.items() if not re.search("COLOR|^TTY_|COLUMNS", name)}
        argv = [sys.executable, "-c", ON_THE_TERMINAL, str(other_end), *SHUNTER, *arguments]
        self.process = subprocess.Popen(argv, env=env | {"TERM": "xterm"}, cwd=site.folder, pass_fds=[other_end])
        os.close(other_end)
        self._received = b""

    def raw(self):
        with suppress(OSError):  # Linux's way to say that the other end has closed.
            while select.select([self.fd], [], [], 0)[0] and (data := os.read(self.fd, 1 << 16)):
                self._received += data
        return self._received.decode(errors="replace")

    def screen(self):
        """The lines that remain, once the cursor's moves and erasures have been carried out."""
        lines, row = [""], 0
        for piece in re.split(r"(\x1b\[[\d;?]*\w|\r|\n)", self.raw()):
            if piece == "\n":
                row += 1
                lines += [""] * (row == len(lines))
            elif piece == "\x1b[1A":
                row -= 1
            elif piece == "\x1b[2K":
                lines[row] = ""
            elif not piece.startswith(("\x1b", "\r")):
                lines[row] += piece
        return [line for line in lines if line]

    def wait_for(self, pattern):
        wait_until(lambda: re.search(pattern, "\n".join(self.screen())), f"{pattern} on the screen", 60)

    def finish(self):
        wait_until(lambda: self.raw() and self.process.poll() is not None, "the command to end", 60)
        assert self.raw().rfind(SHOW_CURSOR) >= self.raw().rfind(HIDE_CURSOR)
        return self.process.returncode


@pytest.fixture
def terminal(site):
    opened = []
    yield lambda *arguments: opened.append(Terminal(site, *arguments)) or opened[-1]
    for each in opened:
        each.process.kill()
        each.process.wait()
        os.close(each.fd)


def test_the_bar_counts_and_leaves_only_the_output_behind(site, ledger, terminal):
    shown = terminal("run", site.task_file(["echo first", "false", f"{ledger.held()}; printf 'no newline'"]))
    shown.wait_for(r"run 1 .* 2/3 1 running, 1 failed")
    ledger.open_gate()
    assert shown.finish() == 1
    first, second, failure, summary, _advice = shown.screen()
    assert (first, second) == ("first", "no newline")
    assert failure.startswith("task 2 failed") and summary.startswith("run 1: 2 succeeded, 1 failed")


def test_ctrl_c_cancels_rather_than_fails_and_says_how_to_resume(site, ledger, terminal):
    shown = terminal("run", site.task_file([ledger.held()] * 2))
    shown.wait_for("0/2 2 running")
    os.write(shown.fd, b"\x03")
    assert shown.finish() == 130
    assert shown.screen()[-2].startswith("run 1: 2 cancelled")
    assert shown.screen()[-1] == "To carry on: shunter resume 1"
    assert not any("0/2" in line for line in shown.screen())


def test_output_cannot_steer_the_terminal(site, terminal):
    shown = terminal("run", "--", "printf", r"\033]0;title\007\033[2J")
    assert shown.finish() == 0
    assert shown.screen()[0] == r"\x1b]0;title\x07\x1b[2J"


def test_there_is_no_bar_without_a_terminal(site):
    assert re.fullmatch(r"run 1: 1 succeeded in [\d.]+ s\n", site.shunter("run", "--", "sleep", "0.6").stderr)
