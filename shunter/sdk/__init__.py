"""What a task is, how it ended, and what runs inside its process. Standard library only."""

from shunter.sdk.errors import ShunterError, TaskFailed
from shunter.sdk.outcome import Chunk, Outcome, RemoteError, Started
from shunter.sdk.task import Attempt, Task

__all__ = ["Attempt", "Chunk", "Outcome", "RemoteError", "ShunterError", "Started", "Task", "TaskFailed"]
