"""schemathesis sends what the OpenAPI document allows, and what it does not."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from shunter.api import users
from tests.harness.api_server import PASSWORD, add_dag, add_run, claim_of

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# It would otherwise find its own user in a list, and delete it.
CONFIG = """
[[operations]]
include-path = "/api/v1/users/{name}"
parameters = { name = "spare" }
"""


@pytest.mark.timeout(400)
def test_no_request_makes_the_server_fail(site, start_api):
    api = start_api()
    add_dag(api.database, "plain")
    users.create_user(api.database, "spare", PASSWORD, "viewer")
    *_, running = (add_run(api.database, "plain", state, "text") for state in ("failed", "awaiting_input", "running"))
    of_task = api.client().post("/execution/token", json=claim_of(api.database, running)).json()["access_token"]
    document = api.rest().get("/openapi.json").json()
    (site.folder / "openapi.json").write_text(json.dumps(document))
    (site.folder / "schemathesis.toml").write_text(CONFIG)
    tested = 0
    for choice, token in (("include", of_task), ("exclude", api.token())):
        options = f"--url {api.server.url} --{choice}-path-regex ^/execution --checks {CHECKS} --phases fuzzing"
        options += " --seed 1 --max-examples 12 --generation-database none --suppress-health-check all --no-color"
        argv = [Path(sys.executable).with_name("st"), "run", "openapi.json", *options.split()]
        done = subprocess.run(
            [*argv, "-H", f"Authorization: Bearer {token}"], cwd=site.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        tested += int(re.search(r"Tested: (\d+)", done.stdout)[1])
    assert tested == sum(map(len, document["paths"].values()))
    assert api.client(token).get("/api/v1/me").json()["role"] == "admin"
    assert "Traceback" not in api.server.stderr()
