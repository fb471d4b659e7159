"""The orphans that the supervisor inherits. Each lives exactly as long as the task that started it."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from shunter.worker import strays, system

_PATIENCE = 0.2


class Running(Protocol):
    job: int
    attempt: str


class Orphans:
    def __init__(self) -> None:
        self._subreaper = system.Subreaper()
        #: For each orphan, the jobs that may have started it: one, unless it left its group and hid its environment.
        self._suspects: dict[int, set[int]] = {}

    def __bool__(self) -> bool:
        return bool(self._suspects)

    def forget(self, pid: int) -> None:
        self._suspects.pop(pid, None)

    def of(self, job: int) -> list[int]:
        return [pid for pid, jobs in self._suspects.items() if jobs == {job}]

    def find(self, running: Mapping[int, Running], born_after: int | None = None) -> None:
        """`running` has the tasks by the pid of their first process."""
        for pid in self._subreaper.children(running.keys(), born_after):
            if pid not in self._suspects:
                self._suspects[pid] = _possible_parents(pid, running)

    def sweep(self, running: Mapping[int, Running], born_after: int | None = None) -> None:
        """Kill those whose task has ended, and wait a moment for them to go."""
        self.find(running, born_after)
        if not self._suspects:
            return
        jobs = {task.job for task in running.values()}
        give_up = time.monotonic() + _PATIENCE
        while doomed := [pid for pid, suspects in self._suspects.items() if suspects.isdisjoint(jobs)]:
            strays.kill_trees([pid for pid in doomed if not self._reap(pid)])
            self.find(running)  # The children of those that died are ours now.
            if time.monotonic() > give_up:
                return  # Stuck in the kernel. It dies when it comes out, and is reaped like any child.
            time.sleep(0.001)

    def _reap(self, pid: int) -> bool:
        with suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG)[0] == 0:
                return False
        self.forget(pid)
        return True


def _possible_parents(pid: int, running: Mapping[int, Running]) -> set[int]:
    for leader in (strays.group_of(pid), strays.session_of(pid)):
        if leader and leader in running:
            return {running[leader].job}
    attempt = strays.attempt_of(pid)
    return {task.job for task in running.values() if attempt in (None, task.attempt)}
