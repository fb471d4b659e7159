"""`logs`."""

import os
import pty
import shutil

from tests.harness import wait_until

ODD_BYTES = r"printf 'a\377\000\033[2J[red]z'; printf oops >&2"


def gated(ledger, before, after):
    return f"{before}; {ledger.held()}; {after}"


def test_bytes_survive_in_a_pipe_and_are_only_text_on_a_terminal(site, either_executor):
    site.run([ODD_BYTES, "true", "echo last"])
    done = site.shunter("logs", "last", 1, text=False)
    assert (done.stdout, done.stderr) == (b"a\xff\x00\x1b[2J[red]z", b"oops")
    both = site.shunter("logs", 1, text=False)
    assert (both.stdout, both.stderr) == (done.stdout + b"last\n", b"==> task 1\noops==> task 3\n")
    assert site.shunter("logs", 1, 2).stderr.startswith("no output from task 2")

    screen, terminal = pty.openpty()
    assert site.spawn("logs", 1, 1, stdout=terminal).wait() == 0
    assert os.read(screen, 1000) == rb"a\xff\x00\x1b[2J[red]z"
    os.close(screen)
    os.close(terminal)


def test_follow_is_live_and_goes_through_retries(site, celery_worker, ledger):
    site.set("shunter", retry_delay=0)
    flaky = gated(ledger, "echo try $SHUNTER_ATTEMPT", "echo end; [ $SHUNTER_ATTEMPT = 2 ]")
    run = site.start_run([{"command": flaky, "retries": 1}, {"command": "echo after", "after": ["1"]}])
    ledger.wait_for_starts(1)
    one, whole = site.spawn("logs", "-f", "last", 1), site.spawn("logs", "-f", "last")
    one.wait_for("try 1")
    whole.wait_for("try 1")
    ledger.open_gate()
    run.finish()
    assert (one.wait(), one.stdout()) == (0, "try 1\nend\ntry 2\nend\n")
    assert (whole.wait(), whole.stdout()) == (0, one.stdout() + "after\n")
    assert site.shunter("logs", 1, 1).stdout == "try 2\nend\n"
    assert site.shunter("logs", 1, 1, "--attempt", 1).stdout == "try 1\nend\n"
    assert "has had 2 attempts" in site.shunter("logs", 1, 1, "--attempt", 3).stderr


def test_output_that_waits_in_the_broker_is_read_and_left_there(site, celery_worker, ledger):
    run = site.start_run([gated(ledger, "echo stored", "seq 200000")])
    wait_until(lambda: site.shunter("logs", "last").stdout == "stored\n", "the first line")
    run.kill()
    follow = site.spawn("logs", "-f", "last", 1)
    follow.wait_for("To carry on: shunter resume 1")
    ledger.open_gate()
    everything = "stored\n" + "".join(f"{number}\n" for number in range(1, 200_001))
    assert (follow.wait(), follow.stdout() == everything) == (0, True)
    assert site.shunter("logs", "last").stdout == everything
    assert site.spawn("resume", "last", "--json").finish()["1"]["stdout"] == everything
    assert site.shunter("logs", "last").stdout == everything


def test_output_outlives_a_worker_and_its_disk(site, ledger):
    site.use_celery(site.redis().url, lease=2)
    disk, printed = site.folder / "disk", site.folder / "printed"
    worker = site.worker(name="first", env={"AIRFLOW_HOME": str(disk)})
    lines = f"for n in $(seq 600); do echo line $n; echo $n >> {printed}; sleep 1; done"
    run = site.start_run([f"[ $SHUNTER_WORKER = first@test ] || exec echo again; {lines}"])
    wait_until(lambda: printed.exists() and len(printed.read_text().split()) >= 4, "four lines")
    worker.kill()
    last = len(printed.read_text().split())
    shutil.rmtree(disk)
    site.worker()
    run.finish()
    done = site.shunter("logs", "last", 1)
    *kept, again = done.stdout.splitlines()
    assert (kept, again) == ([f"line {n}" for n in range(1, len(kept) + 1)], "again")
    assert len(kept) >= last - 2
    assert "task 1 lost its worker here, and started again" in done.stderr
