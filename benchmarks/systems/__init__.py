"""The systems under comparison. Each module has `submit` and `wait`, for one task that gives 0 when it has run."""

import os

REDIS_URL = os.environ.get("BENCH_REDIS_URL")


def run_true():
    """The cheapest way for a peer to run a process."""
    return os.waitstatus_to_exitcode(os.waitpid(os.posix_spawn("/bin/true", ["/bin/true"], {}), 0)[1])


def nothing():
    return 0
