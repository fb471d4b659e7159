"""A task's process is handed no credential."""

import os
import re
from pathlib import Path

import pytest

from shunter.worker.environment import task_environment


def what_a_task_can_see(pattern):
    """Runs as a forked task. The pattern matches the password without holding it."""
    found = {"environment": any(re.search(pattern, value) for value in os.environ.values()), "memory": False}
    found["descriptors"] = sorted(
        os.readlink(path).split(":")[0] for path in Path("/proc/self/fd").iterdir() if path.exists()
    )
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, mode = line.split()[:2]
            if mode.startswith("rw"):
                start, end = (int(address, 16) for address in span.split("-"))
                found["memory"] |= bool(re.search(pattern.encode(), os.pread(memory.fileno(), end - start, start)))
    return found


@pytest.mark.parametrize("executor", ["LocalExecutor", "CeleryExecutor"])
def test_no_credential_is_in_a_tasks_environment_descriptors_or_memory(site, executor):
    secret = f"pw{os.urandom(8).hex()}wp"
    broker = site.redis(password=secret)
    site.use_celery(broker.url.replace(secret, "${REDIS_PASSWORD}"))
    site.set("core", executor=executor)
    site.env |= {"REDIS_PASSWORD": secret, "OTHER_NAME_FOR_IT": broker.url, "HARMLESS": "ok0123456789abcdefko"}
    if executor == "CeleryExecutor":
        site.worker()
    call = f"{__name__}:what_a_task_can_see"
    results = site.run([{"call": call, "args": [pattern]} for pattern in ("pw[0-9a-f]{16}wp", "ok[0-9a-f]{16}ko")])
    # Its stdin, stdout, stderr, lifeline and channel.
    descriptors = ["/dev/null", "pipe", "pipe", "pipe", "socket"]
    assert results["1"]["result"] == {"environment": False, "memory": False, "descriptors": descriptors}
    assert results["2"]["result"] == {"environment": True, "memory": True, "descriptors": descriptors}


@pytest.mark.parametrize(("url", "passed_on"), [("postgresql://me@db/x", False), ("postgresql://me:mine@db/x", True)])
def test_a_drivers_password_variable_is_withheld_if_a_setting_relies_on_it(site, url, passed_on):
    site.set("celery", result_backend=f"db+{url}")
    site.env["PGPASSWORD"] = "for-libpq"
    assert ("PGPASSWORD" in task_environment(site.settings())) == passed_on
