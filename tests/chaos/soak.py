"""A worker must not grow with the tasks that it has run: `python -m tests.chaos.soak [TASKS]`."""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil

from tests.harness import Site, wait_until

ALLOWED_GROWTH = 1.10


def run_tasks(site, count):
    path = site.folder / "tasks.jsonl"
    kinds = ['{"command": ["/bin/true"]}'] * 7 + ['{"command": "echo some output", "timeout": 3600}'] * 2
    kinds.append('{"call": "tests.functions:add", "args": [1, 2]}')
    path.write_text("".join(f"{kinds[number % len(kinds)]}\n" for number in range(count)))
    assert site.shunter("run", path, timeout=3600).returncode == 0


def footprint(worker):
    """Memory and descriptors of the worker and its supervisor, once its tasks are gone."""
    wait_until(lambda: len(worker.descendants()) == 1, "the last task to go")
    processes = [psutil.Process(worker.pid), *worker.descendants()]
    return sum(each.memory_info().rss for each in processes), sum(each.num_fds() for each in processes)


def main(total=200_000):
    with tempfile.TemporaryDirectory(prefix="shunter-soak-") as folder, closing(Site(Path(folder))) as site:
        site.use_celery(site.redis().url)
        worker, sizes = site.worker(), []
        for done, count in ((total // 10, total // 10), (total, total - total // 10)):
            run_tasks(site, count)
            sizes.append(footprint(worker))
            print(f"after {done:,} tasks: {sizes[-1][0] / 1e6:.1f} MB resident, {sizes[-1][1]} descriptors", flush=True)
    return 0 if all(late <= early * ALLOWED_GROWTH for early, late in zip(*sizes, strict=True)) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
