"""Everything on one host: a private Redis, and the components that use it."""

import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from shunter.broker_config.locks import HeldFile
from shunter.broker_config.option import Option
from shunter.broker_config.options import api, celery, core, flower
from shunter.broker_config.private_redis import READY, PrivateRedis, find_server, is_free
from shunter.broker_config.settings import STANDALONE_FILE, Settings
from shunter.cli.api_extra import has_extra
from shunter.cli.services import Service, Services
from shunter.cli.terminal import say
from shunter.sdk.errors import ShunterError
from shunter.worker.plan import Plan
from shunter.worker.system import redis_install_command

#: For a component that serves pages. Its address is then repeated in the closing message.
_ADDRESS = r"(?<=ready: )http://\S+"


def components(settings: Settings, options: Namespace) -> list[Service]:
    """They start together once Redis is up, and stop from last to first."""

    def command(name: str, *arguments: str, ready: str = " ready: ") -> Service:
        config = ["--config", str(settings.path)] if options.config else []
        return Service(name, [sys.executable, "-P", "-m", "shunter", *config, name, *arguments], ready)

    plan = Plan.of(settings, options.queues, options.concurrency)
    pages = {"flower": flower.FLOWER_PORT} | ({"api-server": api.PORT} if has_extra() else {})
    return [
        *(command(name, f"--port={_port(settings, option)}", ready=_ADDRESS) for name, option in pages.items()),
        *map(command, ("dag-processor", "triggerer", "scheduler")),
        command("worker", f"--queues={','.join(plan.queues)}", f"--concurrency={plan.slots}"),
    ]


def _port(settings: Settings, option: Option[int]) -> int:
    """A port that the user chose is never swapped for another."""
    port = settings.get(option)
    return port if settings.is_set(option) or is_free(port) else 0


def run_standalone(settings: Settings, options: Namespace) -> int:
    _check_settings(settings)
    wanted = components(settings, options)
    if (server := find_server()) is None:
        raise ShunterError(
            f"expected redis-server or valkey-server on PATH, found neither. Install one: {redis_install_command()}"
        )
    with ExitStack() as stack:
        announcement = _hold(settings.state_dir() / STANDALONE_FILE)
        stack.callback(announcement.release)
        redis = PrivateRedis(settings.state_dir("redis"))
        if redis.lost_port:
            say(f"note: port {redis.lost_port} is taken, so Redis moves to {redis.port}, with its data.")
        services = Services()
        stack.callback(services.stop)
        if services.start([Service("redis", [server, "-"], READY, True, redis.folder, redis.open_config)]):
            announcement.write(redis.url)
            if started := services.start(wanted):
                _welcome(settings, redis, started)
                services.keep_going()
    return int(services.failed)


def _check_settings(settings: Settings) -> None:
    if found := settings.lookup(celery.BROKER_URL.section, celery.BROKER_URL.key):
        raise ShunterError(
            f"standalone brings its own Redis, but {celery.BROKER_URL} is set in {found.source}. "
            "Remove it or use another AIRFLOW_HOME; or start `shunter worker` on that broker."
        )
    found = settings.lookup(core.EXECUTOR.section, core.EXECUTOR.key)
    if found and "CeleryExecutor" not in found.value.partition(";")[0]:
        say(f"warning: {core.EXECUTOR} in {found.source} has no global CeleryExecutor, so no task reaches this worker.")


def _hold(path: Path) -> HeldFile:
    try:
        return HeldFile(path, "")
    except BlockingIOError:
        raise ShunterError(
            f"a standalone already runs in {path.parents[1]}. Use that one, or give this one another AIRFLOW_HOME."
        ) from None


def _welcome(settings: Settings, redis: PrivateRedis, started: dict[str, str]) -> None:
    say(f"standalone is ready, with Redis on 127.0.0.1:{redis.port}. Commands in the home {settings.home} use it.")
    for name, address in started.items():
        if address.startswith("http"):
            say(f"  {name}: {address}")
    if "api-server" not in started:
        say("  for the web UI: pip install 'shunter[api]'")
    say("  try, in another terminal: shunter run -- echo hello")
    say("  Ctrl-C lets running tasks finish, then stops; a second one hands them back to their queues.")
