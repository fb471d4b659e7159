"""Tasks write their starts and ends to a file, so that lost and repeated runs are counted from outside."""

from collections import Counter
from shlex import quote
from typing import NamedTuple

from tests.harness.processes import wait_until


class Line(NamedTuple):
    event: str
    task: str
    worker: str
    pid: int


class Ledger:
    def __init__(self, folder):
        self.path, self.gate = folder / "ledger", folder / "gate"
        self.path.touch()

    def command(self, body="true"):
        """A shell command that runs `body` between its two lines."""
        write = f'"$SHUNTER_TASK_ID $SHUNTER_WORKER $$" >> {quote(str(self.path))}'
        return f"echo start {write}; {body}; echo end {write}"

    def held(self):
        """One that runs until `open_gate`."""
        return self.command(f"until [ -e {quote(str(self.gate))} ]; do sleep 0.1; done")

    def open_gate(self):
        self.gate.touch()

    def lines(self, event):
        rows = (line.split() for line in self.path.read_text().split("\n")[:-1])
        return [Line(kind, task, worker, int(pid)) for kind, task, worker, pid in rows if kind == event]

    @property
    def starts(self):
        return Counter(line.task for line in self.lines("start"))

    @property
    def ends(self):
        return Counter(line.task for line in self.lines("end"))

    def wait_for_starts(self, count, timeout=30):
        wait_until(lambda: len(self.lines("start")) >= count, f"{count} start(s)", timeout)
        return self.lines("start")

    def wait_for_ends(self, count, timeout=30):
        wait_until(lambda: len(self.lines("end")) >= count, f"{count} end(s)", timeout)
        return self.lines("end")
