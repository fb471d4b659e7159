"""Local processes, with the interface that pytest-celery's nodes expect of a container."""

import os
import random
import shutil
import signal as signals
import socket
import subprocess
import time
from contextlib import suppress

import psutil

_ports = random.SystemRandom()


def wait_until(condition, what="the condition", timeout=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
    return value


def free_port():
    """Below the range that the kernel hands out, so that it is still free when a server comes back."""
    while True:
        port = _ports.randrange(10_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"the tests need {names[0]} on PATH"
    return found


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """Its stdout and stderr go to files that start with `stem`."""

    def __init__(self, name, argv, stem, **popen_options):
        self.name, self.argv, self._options = name, [str(word) for word in argv], popen_options
        self.stdout_path, self.stderr_path = (stem.with_name(f"{stem.name}.{end}") for end in ("out", "err"))
        self.start()

    def start(self):
        with self.stdout_path.open("ab") as out, self.stderr_path.open("ab") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **self._options}
            self.popen = subprocess.Popen(self.argv, start_new_session=True, **options)

    @property
    def pid(self):
        return self.popen.pid

    @property
    def id(self):
        return str(self.pid)

    @property
    def status(self):
        return "running" if self.popen.poll() is None else "exited"

    def stdout(self):
        return _read(self.stdout_path)

    def stderr(self):
        return _read(self.stderr_path)

    def logs(self):
        return self.stdout() + self.stderr()

    def ready(self):
        return self.status == "running"

    def wait_until_ready(self):
        wait_until(lambda: self.ready() or self.status == "exited", f"{self.name} to start", 60)
        assert self.status == "running", self.logs()

    def wait_for(self, text, timeout=30):
        wait_until(lambda: text in self.logs(), f"{self.name} to print {text!r}", timeout)

    def wait(self, timeout=60):
        return self.popen.wait(timeout)

    def kill(self, signal="SIGKILL"):
        number = signals.Signals[signal] if isinstance(signal, str) else signal
        self.popen.send_signal(number)
        if number == signals.SIGKILL:
            self.popen.wait()

    def freeze(self):
        self.kill("SIGSTOP")

    def thaw(self):
        self.kill("SIGCONT")

    def restart(self, timeout=None):
        self.kill()
        self.start()
        self.wait_until_ready()

    def reload(self):
        self.popen.poll()

    def descendants(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children(recursive=True) if self.status == "running" else []
        return []

    def teardown(self):
        below = self.descendants()
        if self.status == "running":
            os.killpg(self.pid, signals.SIGKILL)
            self.popen.wait()
        for process in below:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _read(path):
    return path.read_text(errors="replace") if path.exists() else ""
