"""A RabbitMQ server of a test's own: on loopback, with its own port mapper, folders and cookie."""

import os
import shutil
from contextlib import contextmanager

import amqp

from tests.harness.processes import Process, free_port, is_alive, program, wait_until
from tests.servers.certificates import Certificates

PASSWORD = "hunter2"


class RabbitServer(Process):
    def __init__(self, folder, **settings):
        self.port, self.tls_port, mapper_port = free_port(), free_port(), free_port()
        self.folder = folder / f"rabbitmq-{self.port}"
        self.certificates = tls = Certificates(self.folder / "tls")
        config = [
            f"listeners.tcp.1 = 127.0.0.1:{self.port}",
            f"listeners.ssl.1 = 127.0.0.1:{self.tls_port}",
            f"ssl_options.cacertfile = {tls.ca}\nssl_options.certfile = {tls.cert}\nssl_options.keyfile = {tls.key}",
            "ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true",
            f"default_user = shunter\ndefault_pass = {PASSWORD}",
        ]
        (self.folder / "rabbitmq.conf").write_text("\n".join(config) + "\n")
        terms = ", ".join(f"{{{key}, {value}}}" for key, value in settings.items())
        (self.folder / "advanced.config").write_text(f"[{{rabbit, [{terms}]}}].\n")
        (self.folder / "plugins").write_text("[].\n")
        self._env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(self.folder),  # Erlang makes its cookie here.
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(mapper_port),
            "RABBITMQ_NODENAME": f"rabbit{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "absent"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1} +S 1 +sbwt none "
            "+sbwtdcpu none +sbwtdio none",
        }
        # Left to itself, Erlang starts a mapper that outlives the server.
        self._mapper = Process("epmd", [program("epmd"), "-port", mapper_port], self.folder / "epmd", env=self._env)
        # Debian's script on PATH switches to the system's user and folders.
        server = program("/usr/lib/rabbitmq/bin/rabbitmq-server", "rabbitmq-server")
        super().__init__("rabbitmq", [server], self.folder / "log", env=self._env, cwd=self.folder)
        try:
            self.wait_until_ready()
        except BaseException:
            self.teardown()
            raise

    @property
    def url(self):
        return self.url_at(self.port)

    def url_at(self, port, scheme="amqp"):
        return f"{scheme}://shunter:{PASSWORD}@127.0.0.1:{port}//"

    @contextmanager
    def channel(self):
        with amqp.Connection(f"127.0.0.1:{self.port}", "shunter", PASSWORD, confirm_publish=True) as connection:
            yield connection.channel()

    def waiting(self, queue):
        with self.channel() as channel:
            try:
                return channel.queue_declare(queue, passive=True).message_count
            except amqp.NotFound:
                return 0

    def ready(self):
        try:
            with self.channel():
                return True
        except OSError, amqp.AMQPError:
            return False

    def wait_until_ready(self):
        wait_until(lambda: self.status == "exited" or self.ready(), "RabbitMQ to start", 150)
        assert self.status == "running", self.logs()

    def crash(self):
        pids = [process.pid for process in self.descendants()]
        super().teardown()
        wait_until(lambda: not any(map(is_alive, pids)), "RabbitMQ to die")

    def come_back(self, empty=False):
        if empty:
            shutil.rmtree(self.folder / "data")
        self.start()
        self.wait_until_ready()

    def teardown(self):
        self.crash()
        self._mapper.teardown()
