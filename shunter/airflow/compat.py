"""Everything that differs between Airflow 3.3 and 3.4."""

from typing import Any

from airflow import __version__
from airflow.executors.base_executor import BaseExecutor

SINCE_3_4 = tuple(int(part) for part in __version__.split(".")[:2]) >= (3, 4)


class VersionedExecutor(BaseExecutor):  # type: ignore[misc]
    """Takes tasks, callbacks and connection tests."""

    if SINCE_3_4:
        from airflow.executors.workloads import WorkloadType

        supported_workload_types = frozenset(WorkloadType)
        supports_task_instance_uuid = True
    else:
        supports_callbacks = supports_connection_test = True

        def log_task_event(self, **event: Any) -> None:
            super().log_task_event(**event)
            # The scheduler drops each entry as it hands it to SQLAlchemy 2.1, which then finds it empty.
            self._entries_being_saved = list(self._task_event_logs)

    def task_key(self, ti: Any) -> Any:
        return self.get_task_key(ti) if SINCE_3_4 else ti.key

    def workload_key(self, workload: Any) -> Any:
        return self.get_workload_key(workload) if SINCE_3_4 else workload.key

    def unsent(self) -> list[dict[Any, Any]]:
        """The workloads that wait for an open slot, by key."""
        if SINCE_3_4:
            return list(self.executor_queues.values())
        return [self.queued_tasks, self.queued_callbacks, self.queued_connection_tests]
