"""How soon the API server's pages and lists answer over a large metadata database."""

import time
from contextlib import closing
from statistics import median

from benchmarks.figures import Figure
from shunter.scheduler import tables
from shunter.scheduler.teams import create_teams
from tests.harness.api_server import Api, add_dag, add_run, update

ROWS = 1_000_000
DAGS, TASKS_IN_A_RUN = 200, 10
RUNS = ROWS // TASKS_IN_A_RUN
_REQUESTS = 7
_NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT {} UNION ALL SELECT n + 1 FROM numbers WHERE n < {})"
_TASKS = """INSERT INTO shunter_tasks
    (run_id, seq, name, spec, executor, queue, urgency, state, waiting_on, attempts, since, delivery, worker)
    SELECT {run}, {seq}, printf('task%07d', {seq}), x'7b7d', 'LocalExecutor', 'default', 0, {state}, 0, 0, {now} + 1,
    {now} * 1000, 'worker' FROM numbers"""


def _fill(database):
    """Run 1 has 1,000,000 tasks and is half done. The small runs after it have as many between them."""
    create_teams(database, ["team0", "team1"])
    for number in range(DAGS):
        add_dag(database, f"dag{number}", f"team{number % 2}")
    add_run(database, "dag0", "running", "a line of output\n" * 10_000)
    update(database, tables.tasks, {"run_id": 1}, worker="worker", reason=None)
    now = int(time.time())
    half_done = f"CASE WHEN n % 1000 = 0 THEN 'failed' WHEN n < {ROWS // 2} THEN 'success' ELSE 'ready' END"
    small = {"run": f"2 + n / {TASKS_IN_A_RUN}", "seq": f"1 + n % {TASKS_IN_A_RUN}", "state": "'success'"}
    statements = [
        _NUMBERS.format(3, ROWS) + _TASKS.format(run=1, seq="n", state=half_done, now=now),
        _NUMBERS.format(0, ROWS - 1) + _TASKS.format(**small, now=now),
        f"""{_NUMBERS.format(2, RUNS + 1)} INSERT INTO shunter_runs
        (id, token, secret, name, dag_id, team, state, created_at, ended_at, fence, lease_until, cancel_requests)
        SELECT n, '', '', 'dag' || (n % {DAGS}), 'dag' || (n % {DAGS}), 'team' || (n % 2),
        CASE WHEN n % 101 THEN 'success' ELSE 'failed' END, {now}, {now} + 1, 0, 0, 0 FROM numbers""",
    ]
    with database.write() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
        assert connection.exec_driver_sql("SELECT count(*) FROM shunter_tasks").scalar() == 2 * ROWS


def _milliseconds(client, path):
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


def measure_api(site):
    site.set("core", multi_team=True)
    filters = ("", "?state=success", "?state=failed", f"?after={RUNS // 100}")
    of_the_large_run = ("", "?state=ready", "?state=failed", f"?after={ROWS - 200}", f"?state=ready&after={ROWS - 201}")
    groups = {
        "page of Dags": ["/", "/?find=dag1", "/dags/dag2"],
        "page of runs": [f"/runs{each}" for each in filters],
        "page of a run": ["/runs/2", *(f"/runs/1{each}" for each in of_the_large_run)],
        "page of a task": ["/runs/1/tasks/1", f"/runs/1/tasks/{ROWS - 1}"],
        "page of queues and workers": ["/fleet"],
        "list of Dags": ["/api/v1/dags"],
        "list of runs": [f"/api/v1/runs{each}" for each in (*filters, "?dag_id=dag2", "?dag_id=dag2&state=success")],
        "list of tasks": [f"/api/v1/runs/1/tasks{each}" for each in of_the_large_run],
        "list of queues or workers": ["/api/v1/queues", "/api/v1/workers"],
        "run with its counts": ["/api/v1/runs/1"],
    }
    with closing(Api(site)) as api:
        _fill(api.database)
        for what, paths in groups.items():
            sign_in = api.browser if what.startswith("page") else api.rest
            clients = [sign_in("viewer", *teams) for teams in ([], ["team0"], ["team0", "team1"])]
            timed = [[_milliseconds(each, path) for _ in range(_REQUESTS)] for each in clients for path in paths]
            yield Figure(f"API server, 2,000,000 task rows: slowest {what}", "ms", max(timed, key=median), target=100)
