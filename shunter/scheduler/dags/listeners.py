"""Tell plugins of changes in a thread of their own, so that a slow one holds no run up."""

import logging
import queue
import threading
from contextlib import suppress

from shunter.plugins import Change, Plugins
from shunter.scheduler.live import Run

_BACKLOG = 100_000
_CLOSING_PATIENCE = 5.0
log = logging.getLogger(__name__)


class Listeners:
    def __init__(self, plugins: Plugins) -> None:
        self._plugins = plugins
        self._hooks = {hook for hook in ("on_run_state", "on_task_state") if plugins.implements(hook)}
        self._changes: queue.Queue[tuple[str, Change] | None] = queue.Queue(_BACKLOG)
        self._dropping = False
        self._thread = threading.Thread(target=self._run, name="shunter-listeners", daemon=True)
        self._thread.start()

    def moved(self, run: Run, task: str | None, state: str, reason: str | None) -> None:
        if self._hooks:
            self.tell(Change(str(run.lease.dag_id), run.id, run.lease.team, state, task, reason))

    def tell(self, change: Change) -> None:
        hook = "on_task_state" if change.task else "on_run_state"
        if hook in self._hooks:
            try:
                self._changes.put_nowait((hook, change))
                self._dropping &= self._changes.qsize() > _BACKLOG // 2
            except queue.Full:
                if not self._dropping:
                    log.warning("plugins' listeners are %d changes behind, and will miss some", _BACKLOG)
                self._dropping = True

    def close(self) -> None:
        with suppress(queue.Full):
            self._changes.put_nowait(None)
            self._thread.join(_CLOSING_PATIENCE)

    def _run(self) -> None:
        while told := self._changes.get():
            self._plugins.call(told[0], change=told[1])
