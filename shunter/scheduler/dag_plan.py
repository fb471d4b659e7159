"""A Dag's serialized form: all that the scheduler and the API server know of it."""

from typing import Annotated, Any

import msgspec

from shunter.scheduler.timetable import Timetable
from shunter.sdk import Task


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
