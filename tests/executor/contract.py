"""What every executor must do. Subclass `Contract`, and give it an `executor` fixture with four slots."""

import itertools
import os
import signal
import sys
import time
from collections import defaultdict

import pytest

from shunter.sdk import Attempt, Task
from tests.harness import wait_until
from tests.harness.processes import is_alive


class Driver:
    """Stands where the run loop would."""

    def __init__(self, executor):
        self.executor = executor
        self.started, self.ended, self.output = {}, {}, defaultdict(bytes)
        self._ids = (f"{os.urandom(4).hex()}-{number}" for number in itertools.count())

    def attempt(self, *command, **options):
        name = next(self._ids)
        return Attempt(name, Task(*command, **{"id": name, **options}), run="1")

    def submit(self, *command, **options):
        attempt = self.attempt(*command, **options)
        self.executor.submit([attempt])
        return attempt

    def read(self):
        report = self.executor.outcomes(0.1)
        self.started |= {start.attempt: start for start in report.started}
        for chunk in report.output:
            assert chunk.attempt not in self.ended, "output came after its outcome"
            key = chunk.attempt, chunk.stream
            self.output[key] = self.output[key][: chunk.offset] + chunk.data
        for outcome in report.ended:
            assert outcome.attempt not in self.ended, "an attempt ended twice"
            self.ended[outcome.attempt] = outcome
        report.acknowledge()

    def until(self, condition, what):
        return wait_until(lambda: condition() or self.read(), what)

    def outcome(self, attempt):
        return self.until(lambda: self.ended.get(attempt.id), "an outcome")

    def run(self, *command, **options):
        return self.outcome(self.submit(*command, **options))

    def stdout(self, outcome):
        return self.output[outcome.attempt, "stdout"]


class Contract:
    @pytest.fixture
    def driver(self, executor):
        return Driver(executor)

    def test_a_shell_command_reports_its_code_output_and_duration(self, driver):
        outcome = driver.run("echo out; echo err >&2; sleep 0.2; exit 3")
        assert (outcome.state, outcome.exit_code, outcome.reason) == ("failed", 3, "exit code 3")
        assert (driver.stdout(outcome), driver.output[outcome.attempt, "stderr"]) == (b"out\n", b"err\n")
        assert outcome.duration >= 0.2
        assert outcome.worker

    def test_a_list_never_passes_through_a_shell(self, driver):
        outcome = driver.run(["printf", "%s|", "$HOME; echo x", "*", "", "`id`"])
        assert (outcome.state, driver.stdout(outcome)) == ("success", b"$HOME; echo x|*||`id`|")

    def test_a_function_returns_its_result(self, driver):
        assert driver.run(call="tests.functions:add", args=[1], kwargs={"b": 2}).result == 3
        assert driver.run(call="tests.functions:add_later", args=[1, 2]).result == 3

    def test_each_attempt_has_a_new_process(self, driver):
        assert len({driver.run(call="tests.functions:pid").result for _ in range(5)} - {os.getpid()}) == 5

    def test_a_function_holds_nothing_of_other_tasks(self, driver, ledger):
        alone = driver.run(call="tests.functions:descriptors").result
        for _ in range(3):
            driver.submit(ledger.held())
        driver.until(lambda: len(ledger.starts) == 3, "three starts")
        assert driver.run(call="tests.functions:descriptors").result == alone
        ledger.open_gate()

    def test_an_exception_comes_with_its_traceback(self, driver):
        outcome = driver.run(call="tests.functions:divide", args=[1, 0])
        assert (outcome.state, outcome.reason) == ("failed", "ZeroDivisionError: division by zero")
        assert "in divide" in outcome.error.traceback

    @pytest.mark.parametrize(
        ("task", "cause"),
        [
            ({"command": ["no-such-program"]}, "cannot run 'no-such-program'"),
            ({"call": "no_such_module:f"}, "No module named 'no_such_module'"),
            ({"call": "tests.functions:absent"}, "cannot import tests.functions:absent"),
            ({"command": "true", "cwd": "/no/such/folder"}, "cannot enter the directory"),
        ],
    )
    def test_what_cannot_start_fails_alone_with_the_cause(self, driver, task, cause):
        bad, good = driver.submit(**task), driver.submit("true")
        assert (driver.outcome(bad).state, driver.outcome(good).state) == ("failed", "success")
        assert cause in driver.outcome(bad).reason

    def test_a_task_gets_its_env_cwd_and_ids(self, driver, tmp_path):
        outcome = driver.run(
            'echo "$A $PWD $SHUNTER_RUN_ID $SHUNTER_TASK_ID"', env={"A": "é b"}, cwd=str(tmp_path), id="t"
        )
        assert driver.stdout(outcome).decode() == f"é b {tmp_path.resolve()} 1 t\n"

    def test_output_is_kept_byte_for_byte(self, driver):
        outcome = driver.run([sys.executable, "-c", "import sys; sys.stdout.buffer.write(bytes(range(256)) * 8000)"])
        assert driver.stdout(outcome) == bytes(range(256)) * 8000

    def test_start_and_output_arrive_while_it_runs(self, driver, ledger):
        attempt = driver.submit(f"echo early; {ledger.held()}")
        driver.until(lambda: driver.output[attempt.id, "stdout"] == b"early\n", "live output")
        driver.until(lambda: attempt.id in driver.started, "its start")
        assert not driver.ended
        ledger.open_gate()
        assert driver.outcome(attempt).state == "success"

    def test_a_signal_is_named(self, driver):
        assert driver.run("kill -SEGV $$").reason == "killed by SIGSEGV"
        killed = driver.run("kill -KILL $$")
        assert (killed.signal, killed.exit_code) == (signal.SIGKILL, None)
        assert "memory" in killed.reason

    def test_a_timeout_sends_term_first(self, driver):
        outcome = driver.run("trap 'echo cleaned; exit 0' TERM; sleep 60 & wait", timeout=1)
        assert (outcome.state, outcome.cause, driver.stdout(outcome)) == ("failed", "timeout", b"cleaned\n")

    def test_a_task_that_blocks_signals_and_spins_is_killed(self, driver):
        spin = "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\nwhile True: pass"
        outcome = driver.run([sys.executable, "-c", spin], timeout=2)
        assert (outcome.reason, outcome.signal) == ("timed out after 2 s", signal.SIGKILL)

    def test_no_descendant_outlives_its_task(self, driver):
        daemon = "import subprocess as s; print(s.Popen(['sleep', '60'], start_new_session=True, env={}).pid)"
        outcome = driver.run(f'sleep 60 & echo $!; {sys.executable} -c "{daemon}"')
        pids = [int(pid) for pid in driver.stdout(outcome).split()]
        assert len(pids) == 2
        wait_until(lambda: not any(map(is_alive, pids)), "its descendants to die", 5)

    def test_no_more_run_than_there_are_slots(self, driver, ledger):
        attempts = [driver.submit(ledger.held()) for _ in range(7)]
        driver.until(lambda: len(driver.started) >= 4, "four starts")
        driver.executor.cancel(attempts[-1:])  # Its outcome shows that all before it have been dealt with.
        assert driver.outcome(attempts[-1]).state == "cancelled"
        assert len(ledger.wait_for_starts(4)) == len(driver.started) == 4
        ledger.open_gate()
        assert {driver.outcome(attempt).state for attempt in attempts[:-1]} == {"success"}
        assert ledger.starts == {attempt.id: 1 for attempt in attempts[:-1]}

    def test_cancel_ends_a_running_task_and_its_children(self, driver):
        attempt = driver.submit("sleep 60 & echo $!; wait")
        child = int(driver.until(lambda: driver.output[attempt.id, "stdout"], "its child's pid"))
        began = time.monotonic()
        driver.executor.cancel([attempt])
        assert driver.outcome(attempt).state == "cancelled"
        assert time.monotonic() - began < 30
        assert not is_alive(child)

    def test_an_attempt_that_is_under_way_is_not_started_again(self, driver, ledger):
        attempt = driver.submit(ledger.held())
        ledger.wait_for_starts(1)
        driver.executor.submit([attempt])
        driver.executor.adopt([attempt], {})
        driver.run("true")
        ledger.open_gate()
        assert driver.outcome(attempt).state == "success"
        assert ledger.starts == {attempt.id: 1}

    def test_an_adopted_attempt_that_was_never_sent_runs(self, driver, ledger):
        attempt = driver.attempt(ledger.command())
        driver.executor.adopt([attempt], {})
        assert driver.outcome(attempt).state == "success"
        assert ledger.starts == {attempt.id: 1}

    def test_many_attempts_each_end_once(self, driver):
        attempts = [driver.attempt(["true"]) for _ in range(500)]
        driver.executor.submit(attempts)
        assert {driver.outcome(attempt).state for attempt in attempts} == {"success"}
