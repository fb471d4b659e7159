"""Tasks that print more than there is room for."""

import re
from pathlib import Path

from tests.harness import wait_until
from tests.harness.processes import program

MIB = 1 << 20
CUT = re.compile(rb"\n\[shunter: ([\d,]+) bytes cut here: (.*)\]\n")


def printing(size):
    return f"printf head; head -c {size - 8} /dev/zero; printf tail"


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def cuts_in(site, task, size):
    """The reasons that `logs` gives, having checked that they account for every byte that is missing."""
    printed = site.shunter("logs", "last", task, text=False).stdout
    cuts = CUT.findall(printed)
    assert len(CUT.sub(b"", printed)) + sum(int(count.replace(b",", b"")) for count, _ in cuts) == size
    assert printed.endswith(b"tail")
    return printed[:4], [reason.decode() for _, reason in cuts]


def test_a_gigabyte_of_output_is_cut_and_takes_little_memory(site, broker, ledger):
    worker = site.worker()
    site.run(["echo warm"])
    ours = [worker.pid, *(each.pid for each in worker.descendants())]
    run = site.start_run([printing(1 << 30), {"command": ledger.held(), "after": ["1"]}])
    before = sum(map(peak_memory, ours))
    ledger.wait_for_starts(1, timeout=150)
    assert sum(map(peak_memory, ours)) - before < 64 * MIB
    assert broker.client.info("memory")["used_memory_peak"] < 64 * MIB
    assert peak_memory(run.pid) < 300 * MIB
    ledger.open_gate()
    assert run.finish()["1"]["state"] == "success"

    head, reasons = cuts_in(site, 1, 1 << 30)
    whole = Path(re.fullmatch(r"it is over \[shunter\] output_limit; all of it is in [^:]+:(.*)", reasons[-1])[1])
    assert (head, whole.stat().st_size) == (b"head", 1 << 30)
    whole.unlink()


def test_output_that_nobody_reads_does_not_fill_redis(site, broker, ledger):
    site.set("celery", broker_output_limit="8MiB")
    run = site.start_run([ledger.command(printing(10 * MIB))] * 12)
    wait_until(lambda: broker.waiting() == 12, "the tasks to be sent")
    run.kill()
    worker = site.worker("-c", 4)
    ledger.wait_for_ends(12, timeout=120)
    worker.kill("SIGTERM")
    assert worker.wait() == 0
    assert broker.client.info("memory")["used_memory_peak"] < 40 * MIB
    assert len(site.spawn("resume", "last", "--json").finish()) == 12
    assert ledger.starts.total() == 12
    _, reasons = cuts_in(site, 12, 10 * MIB)
    assert reasons[-1].startswith("the broker holds too much unread output; all of it is in ")


def test_a_full_disk_costs_only_the_middle_of_the_output(site, broker):
    disk = site.folder / "disk"
    disk.mkdir()
    small_disk = [program("unshare"), "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', disk]
    worker = site.worker(wrapper=small_disk, env={"AIRFLOW_HOME": str(disk)})
    site.run(["echo warm"])
    ours = [worker.pid, *(each.pid for each in worker.descendants())]
    before = sum(map(peak_memory, ours))
    later = [{"command": command, "after": ["1"]} for command in (printing(MIB), "echo short; sleep 1; echo whole")]
    assert site.run([printing(200 * MIB), *later])["3"]["stdout"] == "short\nwhole\n"
    assert sum(map(peak_memory, ours)) - before < 64 * MIB

    full = "it could not be written to the worker's disk (No space left on device)"
    head, (reason,) = cuts_in(site, 1, 200 * MIB)
    assert (head, reason.startswith(f"{full}; the first ")) == (b"head", True)
    assert cuts_in(site, 2, MIB)[1] == [full]
