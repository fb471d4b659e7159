"""Real servers and real processes for tests and benchmarks. All of it stays on loopback."""

from tests.harness.ledger import Ledger
from tests.harness.processes import Process, free_port, wait_until
from tests.harness.redis_server import RedisServer
from tests.harness.site import Site

__all__ = ["Ledger", "Process", "RedisServer", "Site", "free_port", "wait_until"]
