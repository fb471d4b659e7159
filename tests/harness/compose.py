"""The services of docker-compose.yml as local processes, each with a folder that stands for its container's disk."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

from tests.harness.processes import Process, free_port, program, wait_until
from tests.harness.site import ROOT

#: What an image's PATH stands for.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
_PORTS = "5432|6379|5555|8080|9808"
_FOLDERS = "/dags|/data|/var/lib/shunter"


def dockerfile(instruction):
    """The arguments of each line with this instruction."""
    return re.findall(rf"^{instruction} (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def compose_config(folder):
    """`docker-compose config` on a copy of the file. It needs no daemon, and is given none."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    argv = [program("docker-compose"), "--profile", "*", "config", "--format", "json"]
    env = {"HOME": str(folder), "DOCKER_HOST": f"unix://{folder}/no-daemon"}
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=60)


class Container(Process):
    def __init__(self, name, argv, stem, probe, **options):
        self._probe = probe
        super().__init__(name, argv, stem, **options)

    def execute(self, argv):
        return subprocess.run(argv, **self._options, capture_output=True, text=True, timeout=60)

    def ready(self):
        return self.execute(self._probe).returncode == 0 if self._probe else " ready" in self.stderr()


class Compose:
    def __init__(self, site, services, postgres):
        self._site, self.services, self._postgres = site, services, postgres
        self.ports = defaultdict(free_port, postgres=postgres.port)
        self.containers = defaultdict(list)

    def up(self, scale):
        wanted = {name: each.get("depends_on", {}) for name, each in self.services.items() if "profiles" not in each}
        order = TopologicalSorter(wanted)
        order.prepare()
        while names := order.get_ready():
            for name in names:
                self.containers[name] = [self.start(name) for _ in range(scale.get(name, 1))]
            for name in names:
                for container in self.containers[name]:
                    self._wait(name, container)
            order.done(*names)

    def _wait(self, name, container):
        if self.services[name]["restart"] == "no":
            assert container.wait() == 0, container.logs()
        else:
            wait_until(lambda: container.status == "exited" or container.ready(), f"{name} to be healthy", 180)
            assert container.status == "running", container.logs()

    def run(self, *arguments):
        """As `docker compose run shunter ...`. Returns its stdout."""
        container = self.start("shunter", arguments)
        assert container.wait(180) == 0, container.logs()
        return container.stdout()

    def start(self, name, command=None):
        service = self.services[name]
        host = f"{name}-{len(self._site.processes)}"
        disk = self._site.folder / host
        self._mount(service, disk)

        def local(text):
            return self._localize(name, disk, text)

        env, argv = dict(service["environment"]), [local(word) for word in service["command"] or ()]
        if "build" in service:
            env = dict(line.split("=", 1) for line in dockerfile("ENV")) | env
            argv = [*json.loads(dockerfile("ENTRYPOINT")[-1]), *(command or argv)]
            # Each container would have a host name of its own.
            argv += ["-H", f"shunter@{host}"] if argv[1] == "worker" else []
        elif name == "postgres":
            argv = self._stand_in_for_postgres(env)
        kind, *probe = map(local, service.get("healthcheck", {"test": ["NONE"]})["test"])
        probe = ["sh", "-c", *probe] if kind == "CMD-SHELL" else probe
        env = {key: local(value) for key, value in env.items()} | {"PATH": PATH, "HOME": str(disk)}
        return self._site.keep(Container(host, argv, disk / "log", probe, env=env, cwd=disk))

    def _mount(self, service, disk):
        disk.mkdir()
        for volume in service.get("volumes", ()):
            source, target = self._site.folder / "volumes" / volume["source"], Path(f"{disk}{volume['target']}")
            if volume["type"] == "volume":
                source.mkdir(parents=True, exist_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source.resolve(strict=True))

    def _localize(self, name, disk, text):
        def address(match):
            host, own = match["host"], match["host"] in (None, "127.0.0.1")
            assert own or self.services[name]["networks"].keys() & self.services[host]["networks"].keys(), (name, host)
            return f"{'127.0.0.1:' * bool(host)}{self.ports[name if own else host]}"

        text = re.sub(rf"(?:(?P<host>[\w.-]+):)?\b(?:{_PORTS})\b", address, text.replace("0.0.0.0", "127.0.0.1"))
        # `config` prints a literal dollar sign doubled.
        return re.sub(rf"(?<![\w/])(?={_FOLDERS})", str(disk), text).replace("$$", "$")

    def _stand_in_for_postgres(self, env):
        with self._postgres.connect() as connection:
            connection.execute(f"CREATE DATABASE {env['POSTGRES_DB']}")
        return ["sleep", "3600"]
