"""Run tasks while workers, Redis and the submitter are killed, frozen and cut off, then have the checker judge."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.chaos.checker import check
from tests.chaos.cluster import BREAKAGES, LEASE, WORKERS, Cluster, break_a_copy
from tests.harness import Site

SHORT, LONG, ANY = (0.1, 0.8), (LEASE + 3, LEASE + 6), (0.2, LEASE + 2)
#: What is done, to whom, and for how long.
FAULTS = {
    "kill-worker": (Cluster.kill, WORKERS, SHORT),
    "freeze-worker": (Cluster.freeze, WORKERS, SHORT),
    "freeze-worker-past-lease": (Cluster.freeze, WORKERS, LONG),
    "cut-worker": (Cluster.cut, WORKERS, SHORT),
    "cut-worker-past-lease": (Cluster.cut, WORKERS, LONG),
    "kill-submitter": (Cluster.kill, ["submitter"], SHORT),
    "freeze-submitter": (Cluster.freeze, ["submitter"], SHORT),
    "cut-submitter": (Cluster.cut, ["submitter"], SHORT),
    "freeze-redis": (Cluster.freeze, ["redis"], ANY),
    "restart-redis": (partial(Cluster.restart_redis, data="intact"), ["redis"], ANY),
    "stale-redis": (partial(Cluster.restart_redis, data="stale"), ["redis"], SHORT),
    "empty-redis": (partial(Cluster.restart_redis, data="lost"), ["redis"], SHORT),
}
TASKS_BETWEEN_FAULTS = 2800
STALLED_AFTER = 90


def write_tasks(site, count, chance):
    note = 'read t _ </proc/uptime; echo "$t {} $SHUNTER_TASK_ID $SHUNTER_WORKER" >>ledger'
    lengths = ["", "sleep 0.3;", "sleep 2;", f"sleep {LEASE + 2};"]
    bodies = chance.choices(lengths, weights=[989, 8, 2, 1], k=count)
    path = site.folder / "tasks.txt"
    path.write_text("".join(f"{note.format('start')}; {body} {note.format('end')}\n" for body in bodies))
    return path


def plan_faults(count, chance, kinds):
    """Every kind at least once, each due when so many lines are in the ledger."""
    kinds = kinds * max(1, round(count / TASKS_BETWEEN_FAULTS / len(FAULTS)))
    chance.shuffle(kinds)
    moments = sorted(chance.randrange(10, int(count * 1.8)) for _ in kinds)
    return [
        (moment, kind, chance.choice(FAULTS[kind][1]), chance.uniform(*FAULTS[kind][2]))
        for moment, kind in zip(moments, kinds, strict=True)
    ]


def inject(cluster, plan):
    """Until the run has ended, or has stalled. Faults overlap, but not on one target. Returns those injected."""
    under_way, injected = {}, Counter()
    lines, last_progress = 0, time.monotonic()
    with cluster.site.ledger.path.open("ab", buffering=0) as writer, cluster.site.ledger.path.open("rb") as reader:

        def note(event, kind, target):
            writer.write(f"{Path('/proc/uptime').read_text().split()[0]} {event} {kind} {target}\n".encode())

        while under_way or cluster.keep_submitting():
            now = time.monotonic()
            if new := reader.read().count(b"\n"):
                lines, last_progress = lines + new, now
            if now > last_progress + STALLED_AFTER:
                break
            for due in [each for each in plan if each[0] <= lines]:
                _, kind, target, seconds = due
                if target not in under_way:
                    plan.remove(due)
                    note("begin", kind, target)
                    injected[kind] += 1
                    under_way[target] = now, kind, FAULTS[kind][0](cluster, target, seconds)
            for target, (moment, kind, steps) in list(under_way.items()):
                if now >= moment and (pause := next(steps, None)) is not None:
                    under_way[target] = time.monotonic() + pause, kind, steps
                elif now >= moment:
                    del under_way[target]
                    note("over", kind, target)
            time.sleep(0.02)
    return injected


def run(site, count, seed, breakage):
    chance, began = random.Random(seed), time.monotonic()
    kinds, max_redeliveries = list(FAULTS), 20
    if breakage:
        break_a_copy(site, breakage)
        # In a short run, other faults would excuse or wipe out what the bug does.
        kinds, max_redeliveries = ["freeze-worker-past-lease"], 2
    cluster = Cluster(site, write_tasks(site, count, chance), max_redeliveries)
    injected = inject(cluster, plan_faults(count, chance, kinds))
    recorded, announced = defaultdict(list), defaultdict(set, cluster.announced)
    for seq, state in site.query("SELECT seq, state FROM shunter_attempts"):
        recorded[str(seq)].append(state)
    for submitter in cluster.submitters:
        for task, row in submitter.results().items():
            announced[task, "printed"].add((row["state"], row["worker"], submitter.name))
    verdict = check(site.ledger.path.read_text().splitlines(), map(str, range(1, count + 1)), recorded, announced)
    print(
        f"seed {seed}{f' with {breakage} broken' if breakage else ''}: {count:,} tasks, {injected.total()} faults of "
        f"{len(injected)} kinds, {verdict.explained_repeats} explained repeats, {time.monotonic() - began:.0f} s\n"
        "  lost {}, two final states {}, unexplained repeats {}".format(*verdict.counts),
        flush=True,
    )
    if any(verdict.counts):
        print("  for example:", verdict.lost[:5], verdict.two_final_states[:5], verdict.unexplained_repeats[:5])
        print("  the submitter's last words:", *cluster.submitters[-1].stderr().splitlines()[-15:], sep="\n    ")
    return verdict


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--break", dest="breakage", choices=BREAKAGES, help="put a bug in: the checker must object")
    parser.add_argument("--keep", action="store_true", help="keep the ledger and the logs of a clean run too")
    options = parser.parse_args()
    clean = True
    for seed in options.seeds:
        folder = Path(tempfile.mkdtemp(prefix="shunter-chaos-"))
        with closing(Site(folder)) as site:
            failed = any(run(site, options.tasks, seed, options.breakage).counts)
        clean &= not failed
        keep = options.keep or (failed and not options.breakage)
        print(f"  kept in {folder}") if keep else shutil.rmtree(folder)
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
