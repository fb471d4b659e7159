"""Variables and connections: over REST, by command, and at rest."""

import json
from contextlib import closing

import pytest
from cryptography.fernet import Fernet

from shunter.api.errors import Conflict
from shunter.api.vault import MAX_ENTRY_BYTES, Variables, parse_connection
from shunter.scheduler.database import Database
from shunter.sdk import ShunterError
from shunter.sdk.execution import Connection


def test_secrets_go_in_and_never_come_out(api):
    admin = api.rest()
    connection = {"conn_type": "pg", "schema": "sales", "password": "hush-1", "extra": {"key": "hush-2"}}
    answers = [
        admin.put("/api/v1/connections/db", json=connection),
        admin.put("/api/v1/variables/marked", json={"value": "hush-3", "secret": True}),
        admin.put("/api/v1/variables/marked", json={"value": "hush-4"}),
        admin.put("/api/v1/variables/api_key", json={"value": "hush-5"}),
        *(admin.get(f"/api/v1/{path}") for path in ("connections", "connections/db", "variables", "variables/marked")),
    ]
    assert {answer.status_code for answer in answers} == {200}
    assert answers[0].json().items() >= {"schema": "sales", "has_password": True, "extra_keys": ["key"]}.items()
    answers.append(admin.put("/api/v1/connections/db", json=connection | {"port": "hush-6"}))
    assert answers[-1].status_code == 422
    assert not any("hush" in answer.text for answer in answers)
    assert "hush" not in api.server.logs()
    files = list((api.site.home / "shunter").glob("shunter.db*"))
    assert files and not any(b"hush" in path.read_bytes() for path in files)


def test_variables_are_paged_across_teams(api):
    admin = api.rest()
    stored = {(team, name) for team in (None, "red", "blue") for name in ("paged a", "paged é")}
    for team, name in stored:
        admin.put(f"/api/v1/variables/{name}", params={"team": team} if team else {}, json={"value": str(team)})
    found = [each for each in api.walk("/api/v1/variables", limit=1) if each["name"].startswith("paged")]
    assert len(found) == len(stored) and {(each["team"], each["name"]) for each in found} == stored
    assert all(each["value"] == str(each["team"]) for each in found)


def test_too_large_a_value_is_refused(api):
    answer = api.rest().put("/api/v1/variables/large", json={"value": "x" * MAX_ENTRY_BYTES})
    assert answer.status_code == 400 and "may take 256 KiB" in answer.text


def test_a_team_with_secrets_is_not_deleted(api):
    """A later team of that name would inherit them."""
    admin = api.rest()
    admin.put("/api/v1/teams/green")
    admin.put("/api/v1/variables/token?team=green", json={"value": "green's"})
    assert "Delete its variables" in admin.delete("/api/v1/teams/green").text
    admin.delete("/api/v1/variables/token?team=green")
    assert admin.delete("/api/v1/teams/green").status_code == 204


def test_commands_and_rest_share_one_store(api):
    shunter, admin = api.site.shunter, api.rest()
    shunter("variables", "set", "db_password", "--team", "red", input="hush-7\r\n")
    assert admin.get("/api/v1/variables/db_password?team=red").json()["secret"] is True
    assert shunter("variables", "get", "db_password", "--team", "red").returncode == 2
    assert shunter("variables", "get", "db_password", "--team", "red", "--reveal").stdout == "hush-7\n"
    admin.put("/api/v1/variables/colour?team=red", json={"value": "\x1b[31mred"})
    listed = shunter("variables", "list").stdout
    assert "colour" in listed and "hush" not in listed and "\x1b" not in listed
    shunter("connections", "set", "shop", "pg://ann:hush-8@db.test:5432/shop")
    assert admin.get("/api/v1/connections/shop").json() in json.loads(shunter("connections", "list", "--json").stdout)
    shunter("connections", "delete", "shop")
    assert admin.get("/api/v1/connections/shop").status_code == 404


def test_keys_can_be_rotated_and_a_wrong_one_harms_nothing(site):
    old, new = (Fernet.generate_key().decode() for _ in range(2))
    with closing(Database(site.settings())) as database:

        def variables(key):
            site.set("core", fernet_key=key)
            return Variables(site.settings(), database)

        variables(old).set(None, "a", "1")
        with pytest.raises(Conflict, match="another key"):
            variables(new).set(None, "b", "2")
        with pytest.raises(ShunterError, match="expected 32 bytes"):
            variables("short")
        variables(f"{new}, {old}")
        assert "1 variable" in site.shunter("rotate-fernet-key").stderr
        assert [entry.content["value"] for entry in variables(new).page(None)] == ["1"]


def test_connection_is_read_from_a_uri():
    found = parse_connection(" postgres://a%40b:p%2Fw@[::1]:5432/shop?sslmode=require\n")
    assert found == Connection("postgres", "::1", 5432, "shop", "a@b", "p/w", {"sslmode": "require"})


@pytest.mark.parametrize("uri", ["hush", "pg://a:1/hush@db", "pg://a:1?hush@db", "pg://a:1#hush@db", "pg://db:hush"])
def test_uri_that_would_show_its_password_is_refused(uri):
    with pytest.raises(ShunterError, match="expected a connection") as refusal:
        parse_connection(uri)
    assert "hush" not in str(refusal.value)
