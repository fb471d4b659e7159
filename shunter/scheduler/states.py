"""The states of a task, and the marks that a cancel leaves on it."""

from enum import IntEnum

WAITING = "waiting"  # for the tasks that it comes after
READY = "ready"  # for room in its queue's window
RETRY = "retry"  # for its backoff to pass
DEFERRED = "deferred"  # for a trigger
AWAITING_INPUT = "awaiting_input"  # for a person
QUEUED = "queued"
RUNNING = "running"
SUCCESS = "success"
FAILED = "failed"
CANCELLED = "cancelled"
UPSTREAM_FAILED = "upstream_failed"

#: No executor has an attempt of it.
UNSENT = (WAITING, READY, RETRY, DEFERRED, AWAITING_INPUT)
SENT = (QUEUED, RUNNING)
UNFINISHED = UNSENT + SENT
FINAL = (SUCCESS, FAILED, CANCELLED, UPSTREAM_FAILED)

#: A run's states are this one, and RUNNING, SUCCESS, FAILED and CANCELLED.
#: That of a Dag is QUEUED until a scheduler starts it.
LOADING = "loading"

#: A wait's states. One that is OVER has an event or an error that the run's owner has yet to see.
OPEN, OVER, CLOSED = "open", "over", "closed"


class Cancel(IntEnum):
    #: It was interrupted and resumed before its attempt had ended. If that ends as cancelled, it runs again.
    WITHDRAWN = -1
    NONE = 0
    #: By Ctrl-C. `resume` runs it.
    INTERRUPTED = 1
    #: On purpose. Only `resume --failed` runs it.
    REQUESTED = 2
