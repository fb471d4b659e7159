"""Shapes of work that nothing was tuned for, through `shunter run`, start-up included."""

import random
import time
from contextlib import ExitStack

from benchmarks.arena import arena, processes_started, time_run
from benchmarks.figures import ROUNDS, Figure
from shunter import Client
from tests.harness.postgres import PostgresServer

TRUE = {"command": ["/bin/true"]}


def _seconds(site, tasks):
    return [time_run(site, tasks, suffix="jsonl") for _ in range(ROUNDS)]


def _rate(site, measure, tasks):
    return Figure(measure, "tasks/s", [len(tasks) / seconds for seconds in _seconds(site, tasks)])


def measure_untuned(site):
    with arena(site, "shunter") as running:
        lengths = random.Random(1).choices([0.001, 0.01, 0.1, 1], weights=[60, 25, 14, 1], k=3000)
        seconds = _seconds(running.site, [{"command": ["/bin/sleep", str(length)]} for length in lengths])
        yield Figure("Mixed durations of 1 ms to 1 s", "s", seconds, "16 slots never idle", [sum(lengths) / 16])
        yield _rate(running.site, "64 KiB payloads", [{**TRUE, "env": {"PAYLOAD": "x" * 65536}}] * 2000)
        output = [{"command": ["head", "-c", "10000000", "/dev/zero"]}] * 20
        yield Figure("10 MB of output from each task", "MB/s", [200 / each for each in _seconds(running.site, output)])
        yield _rate(
            running.site, "10,000 tasks that one waits for", [*[TRUE] * 10_000, {**TRUE, "after": [*range(1, 10_001)]}]
        )
    with arena(site, "shunter none") as running:
        queues = [f"q{number}" for number in range(100)]
        for _ in range(2):
            running.site.worker("-c", 8, "-q", ",".join(queues))
        yield _rate(running.site, "100 queues", [{**TRUE, "queue": queue} for queue in queues] * 100)


def measure_postgres(site):
    postgres = site.keep(PostgresServer())
    site.use_celery(site.redis().url)
    site.set("celery", result_backend=f"db+{postgres.new_database()}")
    for _ in range(2):
        site.worker("-c", 8)
    yield _rate(site, "Results in PostgreSQL", [TRUE] * 10_000)
    site.set("database", sql_alchemy_conn=postgres.new_database())
    yield _rate(site, "Results and runs in PostgreSQL", [TRUE] * 10_000)


def measure_teams(site, count=20, each=500):
    """One process submits for every team. Each has a Redis database and a worker of its own."""
    teams, redis = [f"team{number}" for number in range(count)], site.redis("--databases", count)
    site.set("core", multi_team=True, executor=";".join(["LocalExecutor", *(f"{t}=CeleryExecutor" for t in teams)]))
    for number, team in enumerate(teams):
        site.set("celery", team, broker_url=f"{redis.url.rpartition('/')[0]}/{number}")
        assert site.shunter("teams", "create", team).returncode == 0
        site.worker("-c", 4, "--team", team)

    def rate():
        with ExitStack() as stack, processes_started(count * each):
            clients = [stack.enter_context(Client(team=team, config=site.settings())) for team in teams]
            began = time.perf_counter()
            futures = [client.submit(["/bin/true"]) for _ in range(each) for client in clients]
            assert all(future.result().exit_code == 0 for future in futures)
            return len(futures) / (time.perf_counter() - began)

    yield Figure("20 teams, Python API", "tasks/s", [rate() for _ in range(ROUNDS)])
