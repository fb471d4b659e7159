"""Judge a chaos run from what was written down. It knows the promises, and nothing of how they are kept.

The ledger has a line for each start and end of a task, and for each beginning and end of a fault:
    <uptime> start|end <task> <worker>
    <uptime> begin|over <fault> <target>
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from math import inf

#: The only faults after which a task may start again, and then only one that was on that worker.
EXCUSES = ("kill-worker", "freeze-worker-past-lease", "cut-worker-past-lease")
#: With nothing wrong for this long after a task's end, its outcome must be safe.
SETTLING = 3.0
#: How long the effects of a fault may last: reconnecting, and the grace after a restart.
AFTERMATH = 6.0


@dataclass
class Fault:
    kind: str
    target: str
    begin: float
    over: float = inf


@dataclass
class Verdict:
    lost: list[str]
    two_final_states: list[str]
    unexplained_repeats: list[str]
    explained_repeats: int

    @property
    def counts(self):
        return len(self.lost), len(self.two_final_states), len(self.unexplained_repeats)


def check(ledger_lines, task_ids, recorded, announced):
    """`recorded` has each task's stored final states. `announced` has sets of endings, each of which must agree."""
    starts, ends, faults = _read(ledger_lines)
    repeats = [
        (task, _is_explained(earlier, later, ends[task], faults))
        for task, times in starts.items()
        for earlier, later in pairwise(times)
    ]
    doubled = {task for task, states in recorded.items() if len(states) > 1}
    return Verdict(
        lost=[task for task in task_ids if not ends[task] or "success" not in recorded.get(task, ())],
        two_final_states=sorted(doubled | {key[0] for key, endings in announced.items() if len(endings) > 1}),
        unexplained_repeats=[task for task, explained in repeats if not explained],
        explained_repeats=sum(explained for _, explained in repeats),
    )


def _read(lines):
    starts, ends, faults = defaultdict(list), defaultdict(list), []
    for line in lines:
        moment, event, subject, where = line.split()
        if event == "begin":
            faults.append(Fault(subject, where, float(moment)))
        elif event == "over":
            next(each for each in reversed(faults) if each.target == where).over = float(moment)
        else:
            (starts if event == "start" else ends)[subject].append((float(moment), where.partition("@")[0]))
    return starts, ends, faults


def _is_explained(earlier, later, ends, faults):
    (started, worker), (again, other) = earlier, later
    for fault in faults:
        # A worker that froze between a claim and its start starts the task when it thaws, after another has.
        is_frozen = (fault.kind, fault.target) == ("freeze-worker-past-lease", other)
        if is_frozen and other != worker and fault.begin <= started and again <= fault.over + 1:
            return True
    safe = min((moment for moment, where in ends if where == worker and moment >= started), default=inf) + SETTLING
    for fault in faults:
        if fault.target in ("redis", "submitter", worker) and fault.begin < safe:
            safe = max(safe, fault.over + AFTERMATH + SETTLING)
    return any(
        fault.kind in EXCUSES
        and fault.target == worker
        and fault.begin <= min(safe, again)
        and started <= fault.over + 1
        for fault in faults
    )
