"""A Dag's serialized form: all that the scheduler and the API server know of it."""

from dataclasses import replace
from typing import Annotated, Any

import msgspec

from shunter.scheduler import states
from shunter.scheduler.dags.timetable import Timetable
from shunter.sdk import Task
from shunter.sdk.task import MAX_PRIORITY


class DagPlan(msgspec.Struct):
    dag_id: str
    #: Where its file defines it.
    line: int
    #: Each has its `id` and `after`. Once stored, each also has the `executor` and `queue` that it will use.
    tasks: list[Task]
    timetable: Timetable
    max_active_runs: Annotated[int, msgspec.Meta(ge=1, le=10_000)]
    params: dict[str, Any]
    description: str | None
    tags: list[str]


decode_plan = msgspec.json.Decoder(DagPlan).decode


def dag_task_row(run: int, seq: int, task: Task, now: float) -> tuple[Any, ...]:
    spec = msgspec.json.encode(replace(task, after=[]).to_dict())
    # Expanding takes no slot, so it goes ahead of whatever waits for one.
    urgency = -MAX_PRIORITY if "expand" in task.kwargs else -task.priority
    state = states.WAITING if task.after else states.READY
    return run, seq, task.id, spec, task.executor, task.queue, urgency, state, len(task.after), now
