"""A running `shunter api-server`, and rows for it to show."""

import copy
import json
import re
import time
from functools import cache

import httpx
import jwt
import msgspec
from jwt.utils import base64url_encode

from shunter.api import users
from shunter.api.tokens import USER, Tokens
from shunter.scheduler import tables
from shunter.scheduler.dags import catalog
from shunter.scheduler.dags.plan import DagPlan
from shunter.scheduler.dags.timetable import Timetable
from shunter.scheduler.database import Database
from shunter.scheduler.grants import grant_for
from shunter.sdk import Outcome, Task
from shunter.sdk.outcome import Wait
from tests.harness.site import Command

PASSWORD = "correct horse"
_READY = re.compile(r" ready: (https?://\S+)/")


class ApiServer(Command):
    def ready(self):
        return _READY.search(self.stderr())

    def start(self):
        self.stderr_path.unlink(missing_ok=True)
        super().start()

    @property
    def url(self):
        return self.ready()[1]


@cache
def _plain_http():
    """One for all clients: each would otherwise load every certificate authority."""
    return httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))


class Api:
    def __init__(self, site, port=0):
        self.site = site
        self.server = site.spawn("api-server", "--port", port, kind=ApiServer)
        self.settings = site.settings()
        self.database = Database(self.settings)
        self.tokens = Tokens(self.settings)
        self.server.wait_until_ready()

    def close(self):
        self.database.close()

    def client(self, token=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.server.url, headers=headers, timeout=60, transport=_plain_http(), **options)

    def token(self, role="admin", *teams):
        """Of a user with that role and those teams, who is made on first use."""
        name = "-".join(["a", role, *teams])
        user = users.find_user(self.database, name) or users.create_user(self.database, name, PASSWORD, role, teams)
        return self.tokens.issue(USER, sub=name, stamp=user.stamp)

    def rest(self, role="admin", *teams):
        return self.client(self.token(role, *teams))

    def walk(self, path, **params):
        """The items of every page."""
        while True:
            page = self.rest().get(path, params=params).json()
            yield from page["items"]
            if page["next"] is None:
                return
            params["after"] = page["next"]

    def browser(self, role="admin", *teams):
        """It has the cookie of a sign-in, and `form_key` for its forms."""
        token = self.token(role, *teams)
        client = self.client(cookies={"shunter_session": token})
        client.form_key = self.tokens.form_key(token)
        return client


def forgeries(api, token, audience, other):
    """Tokens with the claims of a good one, each wrong in one way."""
    claims = jwt.decode(token, options={"verify_signature": False})
    head, body, signature = token.split(".")
    late = copy.copy(api.tokens)
    late.life = {audience: -5}

    def encoded(part):
        return base64url_encode(json.dumps(part).encode()).decode()

    return {
        "expired": late.issue(audience, **claims),
        "for another use": api.tokens.issue(other, **claims),
        "signed with another key": jwt.encode(claims, jwt.Key.from_secret(b"k" * 32, "HS256")),
        "unsigned": f"{encoded({'alg': 'none'})}.{body}.",
        "prolonged": f"{head}.{encoded(claims | {'exp': claims['exp'] + 1})}.{signature}",
        "no token": "nonsense",
    }


def insert(database, table, **row):
    with database.write() as connection:
        connection.execute(table.insert().values(row))


def update(database, table, where, **values):
    with database.write() as connection:
        connection.execute(table.update().filter_by(**where).values(values))


def add_dag(database, dag_id, team=None, names=("first", "second"), text="", chained=True):
    """As the Dag processor would store it. `text` is its description and its source."""
    tasks = [
        Task(["true"], id=name, after=list(names[at - 1 : at]) * chained, executor="LocalExecutor", queue="default")
        for at, name in enumerate(names)
    ]
    plan = DagPlan(dag_id, 1, tasks, Timetable("@daily"), 16, {"note": text}, text, [])
    version = f"{hash(dag_id):x}"
    insert(database, tables.dag_versions, digest=version, plan=msgspec.json.encode(plan), source=text.encode())
    insert(
        database,
        tables.dags,
        dag_id=dag_id,
        bundle="main",
        team=team,
        file="a.py",
        state="active",
        paused=0,
        version=version,
        description=text,
        task_count=len(tasks),
        max_active_runs=16,
        timetable=msgspec.json.encode(plan.timetable).decode(),
        parsed_at=time.time(),
    )


def add_run(database, dag_id, first="failed", text=""):
    """A run whose first task has had one attempt and is in that state. `text` is its output, reason and question."""
    run, now = catalog.trigger_dag(database, dag_id), time.time()
    task, ended = {"run_id": run, "seq": 1}, first == "failed"
    update(database, tables.runs, {"id": run}, state=first if ended else "running", ended_at=now if ended else None)
    update(database, tables.tasks, task, state=first, attempts=1, delivery=int(now * 1000), worker=text, reason=text)
    key = {**task, "number": 1}
    insert(database, tables.output, **key, delivery=1, stream="stdout", start=0, data=text.encode())
    if first != "running":
        outcome = msgspec.json.encode(Outcome("", "failed", "exit", text, worker=text, delivery=1))
        insert(database, tables.attempts, **key, state=first, ended_at=now, outcome=outcome)
    if first == "awaiting_input":
        wait = msgspec.json.encode(Wait(question=text, options=["yes", text]))
        team = catalog.get_dag(database, dag_id).team
        insert(database, tables.waits, **key, kind=first, state="open", team=team, queue="q", spec=wait, created_at=now)
    return run


def claim_of(database, run, seq=1, number=1):
    """What the worker that holds this attempt would trade for a token."""
    with database.read() as connection:
        row = connection.execute(tables.runs.select().filter_by(id=run)).one()
    attempt = f"{row.token}-{seq}-{number}"
    return {"run": str(run), "attempt": attempt, "grant": grant_for(row.secret, attempt)}
