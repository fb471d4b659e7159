"""Faults of workers."""

import fcntl
import os
import signal

import psutil
import pytest

from tests.faults.checks import assert_each_ran_once, let_pass, records
from tests.harness import wait_until
from tests.harness.processes import is_alive, program

# Each is a different way to get out from under a parent.
SCATTER = "sleep 300 & setsid sleep 300 & (env -i setsid sleep 300 &) ; (env -i timeout 300 sleep 300 &) ; "


def scattered_processes(worker):
    def found():
        below = worker.descendants()
        return below if sum(_command(process) == ["sleep", "300"] for process in below) == 4 else None

    return wait_until(found, "the task's four children")


def _command(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return None


@pytest.mark.parametrize("draining", [False, True])
def test_a_long_task_under_a_short_lease_starts_once(site, ledger, short_lease, draining):
    first = site.worker()
    run = site.start_run([ledger.command("sleep 20")])
    ledger.wait_for_starts(1)
    site.worker()
    if draining:
        first.kill("SIGTERM")
    assert_each_ran_once(run.finish(), ledger, 1)
    if draining:
        assert first.wait() == 0
        assert "Traceback" not in first.logs()


@pytest.mark.parametrize("lease", [3, 30])
def test_a_killed_workers_task_dies_and_ends_elsewhere(site, broker, ledger, lease):
    if lease != 30:  # That one is the default.
        site.set("celery_broker_transport_options", visibility_timeout=lease)
    first = site.worker(name="first")
    run = site.start_run([SCATTER + ledger.held()])
    processes = scattered_processes(first)
    site.worker(name="second")
    first.kill()
    starts = ledger.wait_for_starts(2, timeout=lease + 5)
    assert not [process for process in processes if is_alive(process.pid)]
    assert [start.worker for start in starts] == ["first@test", "second@test"]
    ledger.open_gate()
    row = run.finish()["1"]
    assert (row["worker"], row["attempts"], ledger.ends) == ("second@test", 1, {"1": 1})


def test_tasks_die_when_worker_and_supervisor_are_killed_at_once(site, broker, ledger):
    worker = site.worker()
    site.start_run([ledger.held()])
    [start] = ledger.wait_for_starts(1)
    [supervisor] = psutil.Process(worker.pid).children()
    worker.freeze()
    supervisor.kill()
    worker.kill()
    wait_until(lambda: not is_alive(start.pid), "the task to die", 5)


def test_a_killed_supervisor_is_replaced(site, broker, ledger):
    worker = site.worker()
    run = site.start_run([f"(env -i timeout 300 sleep 300 &) ; {ledger.held()}"])
    [start] = ledger.wait_for_starts(1)
    [stray] = wait_until(lambda: [each for each in worker.descendants() if _command(each) == ["sleep", "300"]], "it")
    psutil.Process(worker.pid).children()[0].kill()
    ledger.wait_for_starts(2)
    assert not is_alive(start.pid) and not is_alive(stray.pid)
    ledger.open_gate()
    assert run.finish()["1"]["attempts"] == 1


@pytest.mark.parametrize("how", ["frozen", "cut off"])
def test_a_worker_that_returns_too_late_kills_its_copy(site, proxy, ledger, short_lease, how):
    first = site.worker(name="first", env=proxy.env)
    run = site.start_run([f"echo $SHUNTER_WORKER; {ledger.held()}"])
    [stale] = ledger.wait_for_starts(1)
    site.worker(name="second")
    first.freeze() if how == "frozen" else setattr(proxy, "cut", True)
    ledger.wait_for_starts(2)
    assert is_alive(stale.pid)
    first.thaw() if how == "frozen" else setattr(proxy, "cut", False)
    wait_until(lambda: not is_alive(stale.pid), "the stale copy to be killed")
    ledger.open_gate()
    row = run.finish()["1"]
    assert (row["worker"], row["stdout"], ledger.ends) == ("second@test", "second@test\n", {"1": 1})


def test_the_result_of_a_stale_copy_is_discarded(site, broker, ledger, short_lease):
    first = site.worker(name="first")
    body = "if [ $SHUNTER_WORKER = first@test ]; then until [ -e stop ]; do sleep 0.1; done; exit 9; fi"
    run = site.start_run([f"{ledger.command()}; {body}; until [ -e {ledger.gate} ]; do sleep 0.1; done"])
    [stale] = ledger.wait_for_starts(1)
    site.worker(name="second")
    first.freeze()
    ledger.wait_for_starts(2)
    (site.folder / "stop").touch()
    wait_until(lambda: not is_alive(stale.pid), "the stale copy to end")
    first.thaw()
    first.wait_for("the broker is back")
    ledger.open_gate()
    assert run.finish()["1"]["worker"] == "second@test"


def test_a_worker_that_returns_before_anyone_took_its_task_keeps_it(site, broker, ledger, short_lease):
    worker = site.worker()
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    worker.freeze()
    wait_until(lambda: broker.waiting() == 1, "the lease to run out")
    worker.thaw()
    wait_until(lambda: broker.waiting() == 0, "the worker to take it back")
    ledger.open_gate()
    assert_each_ran_once(run.finish(), ledger, 1)


@pytest.mark.parametrize(("first_clock", "second_clock"), [("-10m", "+10m"), ("+10m", "-10m")])
def test_workers_clocks_do_not_matter(site, ledger, short_lease, first_clock, second_clock):
    def worker(name, clock):
        started = site.worker(name=name, wrapper=[program("faketime"), "--exclude-monotonic", "-f", clock])
        return psutil.Process(started.pid).children()[0]

    first = worker("first", first_clock)
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    worker("second", second_clock)
    let_pass(2 * short_lease)
    assert ledger.starts == {"1": 1}
    first.kill()
    ledger.wait_for_starts(2, timeout=short_lease + 5)
    ledger.open_gate()
    assert run.finish()["1"]["worker"] == "second@test"


def test_a_task_that_kills_its_worker_fails_alone(site, ledger, short_lease):
    worker = site.worker("-c", 8)
    killer = ledger.command("read _ _ _ worker _ < /proc/$PPID/stat; kill -KILL $worker; sleep 60")
    run = site.start_run([{"command": killer, "id": "killer"}] + [ledger.command("sleep 0.5")] * 20)

    def run_has_ended():
        if worker.status == "exited":
            worker.start()
        return run.status == "exited"

    wait_until(run_has_ended, "the run to end", 120)
    results = run.finish(1)
    assert results.pop("killer")["reason"].startswith("worker_lost")
    assert ledger.starts["killer"] == 4
    assert [row["state"] for row in results.values()] == ["success"] * 20


def test_without_redeliveries_a_lost_task_fails_and_its_retries_apply(site, ledger, short_lease):
    site.set("celery", max_redeliveries=0)
    first = site.worker()
    run = site.start_run([ledger.held(), {"command": ledger.held(), "retries": 1}])
    ledger.wait_for_starts(2)
    first.kill()
    site.worker()
    ledger.open_gate()
    results = run.finish(1)
    assert results["1"]["reason"].startswith("worker_lost")
    assert (results["2"]["state"], results["2"]["attempts"], ledger.starts) == ("success", 2, {"1": 1, "2": 2})


def test_no_slot_leaks_when_workers_are_killed_ten_times(site, broker, ledger, short_lease):
    site.set("celery", max_redeliveries=100)
    site.set("celery_broker_transport_options", visibility_timeout=1.5)
    run = site.start_run([ledger.held()] * 4)
    worker = site.worker("-c", 4)
    for round_ in range(1, 11):
        ledger.wait_for_starts(4 * round_)
        worker.restart()
    ledger.wait_for_starts(44)
    ledger.open_gate()
    assert len(run.finish()) == 4
    ledger.gate.unlink()
    site.start_run([ledger.held()] * 4)
    ledger.wait_for_starts(48)
    assert broker.client.zcard("shunter:1:workers") == len(broker.client.keys("shunter:1:held:*")) == 1


def test_a_second_signal_hands_tasks_back_at_once(site, broker, ledger):
    first = site.worker()
    run = site.start_run([ledger.held()])
    [start] = ledger.wait_for_starts(1)
    first.kill("SIGTERM")
    first.wait_for("draining")
    first.kill("SIGINT")
    assert first.wait() == 0
    assert not is_alive(start.pid)
    assert (broker.waiting(), records(broker, "lost")) == (1, ["0"])
    ledger.open_gate()
    site.worker()
    assert run.finish()["1"]["attempts"] == 1


def test_a_draining_worker_takes_nothing_new(site, broker, ledger):
    worker = site.worker()
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    os.killpg(worker.pid, signal.SIGINT)  # As Ctrl-C does.
    worker.wait_for("draining")
    site.start_run(["true"])
    wait_until(lambda: broker.waiting() == 1, "the new task to be queued")
    ledger.open_gate()
    assert_each_ran_once(run.finish(), ledger, 1)
    assert (worker.wait(), broker.waiting()) == (0, 1)


def test_a_worker_stops_though_redis_is_away(site, broker, ledger):
    worker = site.worker()
    site.start_run([ledger.held()])
    [start] = ledger.wait_for_starts(1)
    broker.kill()
    worker.kill("SIGTERM")
    worker.wait_for("draining")
    worker.kill("SIGTERM")
    assert worker.wait() == 0
    assert not is_alive(start.pid)


def test_tasks_wait_for_descriptors(site, broker, ledger):
    worker = site.worker("-c", 60, wrapper=[program("prlimit"), "--nofile=64:64"])
    run = site.start_run([ledger.held()] * 60)
    ledger.wait_for_starts(10)
    ledger.open_gate()
    assert_each_ran_once(run.finish(), ledger, 60)
    assert worker.status == "running"


def test_tasks_fail_with_the_cause_when_no_process_can_be_started(site, broker):
    worker = site.worker()
    [supervisor] = psutil.Process(worker.pid).children()
    site.run(["true"])
    supervisor.rlimit(psutil.RLIMIT_NOFILE, (supervisor.num_fds() + 2,) * 2)
    assert "Too many open files" in site.run(["true"], status=1)["1"]["reason"]
    assert worker.status == "running"


def test_tasks_wait_for_processes(site, broker, ledger):
    # The limit on processes binds only a user who is not root, and counts all that user's threads.
    user = 50_000 + os.getpid() % 10_000
    drop = [program("setpriv"), f"--reuid={user}", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    worker = site.worker("-c", 40, wrapper=[*drop, program("prlimit"), "--nproc=12"])
    results = site.run([{"command": ["/bin/sleep", "0.2"]}] * 40)
    assert [row["attempts"] for row in results.values()] == [1] * 40
    assert worker.status == "running"


def test_the_submitters_limit_on_redeliveries_holds_whoever_finds_the_lease_gone(site, broker, ledger, short_lease):
    first = site.worker()
    run = site.start_run([ledger.held()], env={"AIRFLOW__CELERY__MAX_REDELIVERIES": "0"})
    ledger.wait_for_starts(1)
    site.worker()
    run.kill()
    first.kill()
    wait_until(lambda: records(broker, "state") == ["done"], "the other worker to end the attempt")
    assert ledger.starts == {"1": 1}


def test_a_worker_whose_log_is_not_read_keeps_its_lease(site, broker, ledger, short_lease):
    reader, writer = os.pipe()
    site.worker(stderr=writer, wait=False)
    run = site.start_run([ledger.held()])
    ledger.wait_for_starts(1)
    with open(reader, "rb", buffering=0) as log, open(writer, "wb", buffering=0) as pipe:
        log.read(1 << 16)
        pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
        site.run(["false"], status=1)
        site.worker()
        let_pass(2 * short_lease)
        ledger.open_gate()
        assert_each_ran_once(run.finish(), ledger, 1)


def test_tasks_follow_a_working_directory_that_is_replaced(site, broker):
    release = site.folder / "release"
    release.mkdir()
    site.worker(wrapper=[program("env"), "-C", release])
    release.rmdir()
    assert "cannot enter the directory" in site.run([{"call": "os:getcwd"}], status=1)["1"]["reason"]
    release.mkdir()
    assert site.run([{"call": "os:getcwd"}])["1"]["result"] == str(release)


def test_a_worker_does_not_start_in_a_directory_that_tasks_cannot_enter(site, broker):
    worker = site.worker(wrapper=["sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "sh"], wait=False)
    assert worker.wait() == 2
    assert "cannot be entered" in worker.stderr()


def test_a_worker_that_froze_as_it_claimed_starts_nothing_that_it_has_lost(site, short_lease, proxy, ledger):
    frozen = site.worker(name="frozen", env=proxy.env)
    proxy.before_reply(b"shunter.run", frozen.freeze)
    run = site.start_run([ledger.command()] * 4)
    wait_until(lambda: psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED, "it to claim")
    site.worker(name="other")
    assert {row["worker"] for row in run.finish().values()} == {"other@test"}
    frozen.thaw()
    frozen.wait_for("no longer this worker's")
    frozen.kill("SIGTERM")
    assert frozen.wait() == 0
    assert list(ledger.starts.values()) == [1] * 4
