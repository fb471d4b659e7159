"""The progress bar. It is drawn only when asked, so it can never cut into a task's output."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from shunter.scheduler import states
from shunter.scheduler.live import Run


class Bar:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._progress = Progress(
            TextColumn(f"run {run.id}"),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._row = self._progress.add_task("")

    def show(self, running: int) -> None:
        run = self._run
        failed = run.finished[states.FAILED]
        description = f"{running} running" + (f", {failed} failed" if failed else "")
        self._progress.update(self._row, total=run.total, completed=run.finished.total(), description=description)
        self._progress.start()
        self._progress.refresh()

    def hide(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()
