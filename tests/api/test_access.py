"""Every route, as nobody, as each role, and from another team."""

import itertools
import re
from typing import NamedTuple

import pytest
import sqlalchemy as sql
from fastapi.routing import iter_route_contexts

from shunter.api import users
from shunter.api.app import create_app
from shunter.api.users import ROLES
from shunter.api.vault import Connections, Variables
from shunter.scheduler import tables
from shunter.scheduler.installation import Installation
from shunter.scheduler.teams import create_teams
from shunter.sdk.execution import Connection
from tests.harness.api_server import PASSWORD, add_run, insert

#: What a user of another team gets: a list without the thing, no word that it exists, or a plain no.
FILTERED, HIDDEN, REFUSED = "filtered", 404, 403
#: For users who are limited to no team.
WHOLE = "whole"


class Rule(NamedTuple):
    role: str
    others: object
    status: int = 200
    body: dict | None = None
    query: str = ""
    first: str = "awaiting_input"


LOG = "?task=first&attempt=1&stream=stdout&start=0"
NEW_USER = {"name": "{name}-new", "password": PASSWORD, "role": "viewer"}
RULES = {
    "GET /api/v1/me": Rule("viewer", FILTERED),
    "GET /api/v1/users": Rule("admin", WHOLE),
    "POST /api/v1/users": Rule("admin", WHOLE, 201, NEW_USER),
    "PATCH /api/v1/users/{name}": Rule("admin", WHOLE, 200, {"role": "admin"}),
    "DELETE /api/v1/users/{name}": Rule("admin", WHOLE, 204),
    "GET /api/v1/teams": Rule("viewer", FILTERED),
    "PUT /api/v1/teams/{name}": Rule("admin", WHOLE),
    "DELETE /api/v1/teams/{name}": Rule("admin", WHOLE, 204),
    "GET /api/v1/dags": Rule("viewer", FILTERED),
    "GET /api/v1/dags/{dag_id}": Rule("viewer", HIDDEN),
    "GET /api/v1/dags/{dag_id}/code": Rule("viewer", HIDDEN),
    "POST /api/v1/dags/{dag_id}/trigger": Rule("operator", HIDDEN, 201),
    "POST /api/v1/dags/{dag_id}/pause": Rule("operator", HIDDEN),
    "POST /api/v1/dags/{dag_id}/unpause": Rule("operator", HIDDEN),
    "GET /api/v1/dag-errors": Rule("viewer", FILTERED),
    "GET /api/v1/runs": Rule("viewer", FILTERED),
    "GET /api/v1/runs/{run}": Rule("viewer", HIDDEN),
    "POST /api/v1/runs/{run}/cancel": Rule("operator", HIDDEN),
    "POST /api/v1/runs/{run}/rerun": Rule("operator", HIDDEN, first="failed"),
    "POST /api/v1/runs/{run}/answer": Rule("operator", HIDDEN, 204, {"task": "first", "answer": "yes"}),
    "GET /api/v1/runs/{run}/why": Rule("viewer", HIDDEN),
    "GET /api/v1/runs/{run}/tasks": Rule("viewer", HIDDEN),
    "GET /api/v1/runs/{run}/tasks/{task:path}": Rule("viewer", HIDDEN),
    "GET /api/v1/runs/{run}/log": Rule("viewer", HIDDEN, query=LOG),
    "GET /api/v1/questions": Rule("viewer", FILTERED),
    "GET /api/v1/queues": Rule("viewer", FILTERED, first="running"),
    "GET /api/v1/workers": Rule("viewer", FILTERED, first="running"),
    "GET /api/v1/variables": Rule("operator", FILTERED),
    "GET /api/v1/variables/{name}": Rule("operator", REFUSED, query="?team=red"),
    "PUT /api/v1/variables/{name}": Rule("operator", REFUSED, 200, {"value": "new"}, "?team=red"),
    "DELETE /api/v1/variables/{name}": Rule("operator", REFUSED, 204, query="?team=red"),
    "GET /api/v1/connections": Rule("admin", FILTERED),
    "GET /api/v1/connections/{name}": Rule("admin", REFUSED, query="?team=red"),
    "PUT /api/v1/connections/{name}": Rule("admin", REFUSED, 200, {"conn_type": "http"}, "?team=red"),
    "DELETE /api/v1/connections/{name}": Rule("admin", REFUSED, 204, query="?team=red"),
    "GET /openapi.json": Rule("viewer", FILTERED),
    "GET /plugins/hello": Rule("viewer", WHOLE),
    "POST /plugins/hello": Rule("operator", WHOLE),
    "GET /": Rule("viewer", FILTERED),
    "GET /dags/{dag_id}": Rule("viewer", HIDDEN),
    "GET /dags/{dag_id}/code": Rule("viewer", HIDDEN),
    "GET /errors": Rule("viewer", FILTERED),
    "GET /runs": Rule("viewer", FILTERED),
    "GET /runs/{run}": Rule("viewer", HIDDEN),
    "GET /runs/{run}/tasks/{seq}": Rule("viewer", HIDDEN),
    "GET /runs/{run}/tasks/{seq}/log": Rule("viewer", HIDDEN, query=LOG),
    "GET /fleet": Rule("viewer", FILTERED, first="running"),
    "GET /docs": Rule("viewer", FILTERED),
    "POST /sign-out": Rule("viewer", FILTERED, 303),
    "POST /dags/{dag_id}/trigger": Rule("operator", HIDDEN, 303),
    "POST /dags/{dag_id}/pause": Rule("operator", HIDDEN, 303, {"paused": "True"}),
    "POST /runs/{run}/cancel": Rule("operator", HIDDEN, 303),
    "POST /runs/{run}/tasks/{seq}/cancel": Rule("operator", HIDDEN, 303),
    "POST /runs/{run}/rerun": Rule("operator", HIDDEN, 303, first="failed"),
    "POST /runs/{run}/answer": Rule("operator", HIDDEN, 303, {"task": "first", "answer": "yes"}),
    "POST /api/v1/me/password": Rule("viewer", FILTERED, 204, {"current": PASSWORD, "new": PASSWORD}),
}
#: They show nothing of a team here. Workers have a test of their own.
OF_NO_TEAM = {"GET /docs", "GET /openapi.json", "GET /api/v1/workers", "POST /sign-out", "POST /api/v1/me/password"}
OPEN = {"GET /health", "GET /sign-in", "POST /sign-in", "POST /api/v1/token"}
#: These take no user. See test_execution.py.
FOR_TASKS = {f"POST /execution/{each}" for each in ("token", "variable", "connection", "xcom-push", "xcom-pull")}
FORMS = [route for route in RULES if route.startswith("POST") and not re.match("POST /(api|plugins)/", route)]
_names = (f"thing{number}" for number in itertools.count())


def test_no_route_is_left_out(api):
    installation = Installation(api.settings)
    routes = [route for route in iter_route_contexts(create_app(installation).routes) if route.methods]
    installation.close()
    served = {f"{method} {route.path}".replace("run_id", "run") for route in routes for method in route.methods}
    assert served == {*RULES, *OPEN, *FOR_TASKS}


class Target:
    """Fresh things of the team red for one route to act on."""

    def __init__(self, api, route):
        self.api, self.rule, name = api, RULES[route], next(_names)
        self.method, path = route.split()
        self.in_browser = not path.startswith(("/api/", "/plugins/", "/openapi"))
        run = add_run(api.database, "red", self.rule.first, "red-only")
        self.path = path.replace(":path", "").format(dag_id="red", run=run, task="first", seq=1, name=name)
        self.body = self.rule.body and {key: value.format(name=name) for key, value in self.rule.body.items()}
        if "/users/" in path:
            users.create_user(api.database, name, PASSWORD, "viewer")
        elif "/teams/" in path:
            create_teams(api.database, [name])
        elif "/variables" in path:
            Variables(api.settings, api.database).set("red", name, "red-only")
        elif "/connections" in path:
            Connections(api.settings, api.database).set("red", name, Connection("red-only"))
        elif "errors" in path:
            insert(api.database, tables.dag_errors, bundle="b", team="red", file="", message="red-only", found_at=0)

    def client(self, *user):
        return (self.api.browser if self.in_browser else self.api.rest)(*user) if user else self.api.client()

    def call(self, client, **headers):
        body = {"json": self.body}
        if self.in_browser and self.method == "POST":
            body = {"data": {"form_key": getattr(client, "form_key", ""), **(self.body or {})}}
        return client.request(self.method, self.path + self.rule.query, headers=headers, **body)

    def refused(self, client, **headers):
        """The status of a call that must leave every table as it was."""
        before = self._tables()
        answer = self.call(client, **headers)
        assert self._tables() == before
        assert "red-only" not in answer.text
        return answer.headers["location"].partition("?")[0] if answer.status_code == 303 else answer.status_code

    def _tables(self):
        with self.api.database.read() as connection:
            return [connection.execute(sql.select(table)).all() for table in tables.metadata.tables.values()]


@pytest.mark.parametrize("route", RULES)
def test_route_admits_only_its_roles_and_teams(api, route):
    target, rule = Target(api, route), RULES[route]
    assert target.refused(target.client()) == (403 if route in FORMS else "/sign-in" if target.in_browser else 401)
    for role, teams in itertools.product(ROLES, [["blue"], ["red"], []]):
        client = target.client(role, *teams)
        if ROLES.index(role) < ROLES.index(rule.role) or (teams and rule.others == WHOLE):
            assert target.refused(client) == 403, (role, teams)
        elif teams == ["blue"] and rule.others != FILTERED:
            assert target.refused(client) == rule.others, role
        else:
            answer = target.call(client)
            assert answer.status_code == rule.status, (role, teams, answer.text)
            assert answer.headers.get("location") != "/sign-in" or route == "POST /sign-out"
            assert teams != ["blue"] or not re.search(r"\b(red|plain)\b", answer.text), role
            target = target if target.method == "GET" else Target(api, route)


@pytest.mark.parametrize(
    "route", [route for route in sorted(RULES.keys() - OF_NO_TEAM) if RULES[route].others == FILTERED]
)
def test_what_is_filtered_for_one_team_is_shown_to_the_other(api, route):
    """Or the test above could not fail."""
    target = Target(api, route)
    page = target.call(target.client("admin", "red", "blue")).text
    assert re.search(r"\bred\b", re.sub(r"(?s)<header>.*</header>", "", page))


@pytest.mark.parametrize("path", ["dags/plain", "runs/{run}", "runs/{run}/log?task=first", "variables/x"])
def test_a_user_of_a_team_sees_nothing_global(api, path):
    path = f"/api/v1/{path.format(run=add_run(api.database, 'plain'))}"
    api.rest().put("/api/v1/variables/x", json={"value": "1"})
    assert api.rest().get(path).status_code == 200
    assert api.rest("admin", "red").get(path).status_code in (403, 404)


@pytest.mark.parametrize("route", FORMS)
def test_form_from_another_site_is_refused(api, route):
    target = Target(api, route)
    client = target.client("admin")
    for site in ("cross-site", "same-site"):
        assert target.refused(client, **{"Sec-Fetch-Site": site}) == 403
    for client.form_key in ("", "é", target.client("viewer").form_key):
        assert target.refused(client) == 403


def test_cookie_does_not_open_rest(api):
    assert api.browser().post("/api/v1/dags/red/trigger").status_code == 401


def test_teams_see_only_their_own_workers(site, start_api):
    site.set("core", multi_team=True, executor="LocalExecutor;red=CeleryExecutor;blue=CeleryExecutor")
    for team in ("red", "blue"):
        site.set("celery", team=team, broker_url=site.redis().url)
    api = start_api()
    create_teams(api.database, ["red", "blue"])
    site.worker("--team", "red", name="red-only")
    for client, path in ((api.rest, "/api/v1/workers"), (api.rest, "/api/v1/queues"), (api.browser, "/fleet")):
        assert "red-only@test" in client("viewer", "red").get(path).text
        assert "red-only" not in client("admin", "blue").get(path).text
