"""What each worker says of itself with every heartbeat."""

import msgspec


class WorkerInfo(msgspec.Struct):
    name: str
    team: str | None
    queues: list[str]
    slots: int
    #: Tasks now running, by queue.
    running: dict[str, int] = {}
    #: Why it takes no new task: "draining" or "low on memory".
    holding_back: str | None = None
    #: See `Broker.results_fingerprint`.
    results: str = ""
    pid: int = 0


decode_worker = msgspec.json.Decoder(WorkerInfo).decode
