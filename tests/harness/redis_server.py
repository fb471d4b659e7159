"""A Redis server of a test's own."""

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.harness.processes import Process, free_port, program


class RedisServer(Process):
    """It comes back empty from a restart, unless it is `durable`."""

    def __init__(self, folder, *options, durable=False, password=None):
        self.port, self.password = free_port(), password
        self.folder = folder / f"redis-{self.port}"
        self.folder.mkdir(parents=True)
        argv = [program("redis-server", "valkey-server"), "--port", self.port, "--bind", "127.0.0.1"]
        argv += ["--dir", self.folder, "--save", "", "--appendonly", "yes" if durable else "no"]
        argv += ["--requirepass", password] if password else []
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, socket_timeout=10, retry=Retry(NoBackoff(), 0)
        )
        super().__init__("redis", [*argv, *options], self.folder / "log")
        self.wait_until_ready()

    @property
    def url(self):
        return self.url_at(self.port)

    def url_at(self, port):
        return f"redis://{f':{self.password}@' if self.password else ''}127.0.0.1:{port}/0"

    @property
    def celeryconfig(self):
        return {"url": self.url, "host_url": self.url}

    def ready(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def waiting(self, queue="default"):
        """How many messages are on a queue, in all its priority bands."""
        return sum(self.client.llen(queue + band) for band in ("", "\x06\x163", "\x06\x166", "\x06\x169"))

    def teardown(self):
        self.client.close()
        super().teardown()
