"""Passwords, tokens and users."""

import json
import ssl
import stat
import subprocess
import time

import httpx
import jwt
import pytest

from shunter.api import throttle, users
from shunter.api.errors import TooManyTries
from shunter.api.tokens import ATTEMPT, USER
from tests.harness.api_server import PASSWORD, forgeries


def sign_in(api, name, password):
    return api.client().post("/api/v1/token", json={"username": name, "password": password})


def me(api, token):
    return api.client(token).get("/api/v1/me")


def test_first_start_makes_a_private_password_that_outlasts_a_restart(site, start_api):
    api = start_api()
    state = site.home / "shunter"
    password = (state / "admin_password").read_text().strip()
    assert "admin_password" in api.server.stderr() and password not in api.server.logs()
    for name in ("admin_password", "jwt_secret", "fernet_key"):
        assert stat.S_IMODE((state / name).stat().st_mode) == 0o600
    token = sign_in(api, "admin", password).json()["access_token"]
    api.server.kill("SIGTERM")
    assert api.server.wait() == 0
    api.server.restart()
    assert me(api, token).json() == {"name": "admin", "role": "admin", "teams": []}
    assert (state / "admin_password").read_text().strip() == password
    assert site.query("SELECT password_hash FROM shunter_users")[0][0].startswith("$argon2id$")


def test_wrong_name_and_wrong_password_look_alike_and_guessing_is_stopped(api):
    users.create_user(api.database, "guessed", PASSWORD, "viewer")
    unknown = sign_in(api, "nobody", PASSWORD)
    for _ in range(throttle.FOR_A_NAME):
        wrong = sign_in(api, "guessed", "not the password")
        assert (wrong.status_code, wrong.json()) == (401, unknown.json())
    assert sign_in(api, "guessed", PASSWORD).status_code == 429
    api.token("viewer")
    assert sign_in(api, "a-viewer", PASSWORD).status_code == 200


def test_guessing_is_counted_by_network_and_forgotten_after_a_while(monkeypatch):
    limit = throttle.Throttle()
    limit.forgive("2001:db8::1", "regular")
    for number in range(throttle.FOR_AN_ADDRESS):
        limit.admit(f"2001:db8::{number}", f"name{number}")
    with pytest.raises(TooManyTries):
        limit.admit("2001:db8::ffff", "another")
    limit.admit("2001:db8::1", "regular")
    limit.admit("2001:db8:1::1", "another")
    monkeypatch.setattr(throttle, "WINDOW", 0)
    limit.admit("2001:db8::ffff", "another")


def test_an_admin_cannot_shut_itself_out(api):
    admin = api.rest()
    own = f"/api/v1/users/{admin.get('/api/v1/me').json()['name']}"
    assert [admin.patch(own, json={"role": "viewer"}).status_code, admin.delete(own).status_code] == [409, 409]


def test_expired_forged_and_misused_tokens_are_refused(api):
    token = api.token("viewer")
    assert me(api, token).status_code == 200
    for what, forged in forgeries(api, token, USER, other=ATTEMPT).items():
        assert me(api, forged).status_code == 401, what
        assert api.client(cookies={"shunter_session": forged}).get("/").headers["location"] == "/sign-in", what


def test_token_lasts_as_long_as_it_says(api):
    api.token("viewer")
    given = sign_in(api, "a-viewer", PASSWORD).json()
    claims = jwt.decode(given["access_token"], options={"verify_signature": False})
    assert given["expires_in"] == 86400 == pytest.approx(claims["exp"] - time.time(), abs=60)


def test_changes_to_a_user_hold_for_tokens_already_issued(api):
    admin = api.rest()
    admin.post("/api/v1/users", json={"name": "ann", "password": PASSWORD, "role": "admin"})
    token = sign_in(api, "ann", PASSWORD).json()["access_token"]
    admin.patch("/api/v1/users/ann", json={"role": "viewer", "teams": ["red"]})
    assert me(api, token).json() == {"name": "ann", "role": "viewer", "teams": ["red"]}
    change = {"current": "not the password", "new": "cafe\u0301 au lait"}
    assert api.client(token).post("/api/v1/me/password", json=change).status_code == 401
    assert api.client(token).post("/api/v1/me/password", json=change | {"current": PASSWORD}).status_code == 204
    assert me(api, token).status_code == 401
    token = sign_in(api, "ann", "caf\u00e9 au lait").json()["access_token"]
    admin.delete("/api/v1/users/ann")
    admin.post("/api/v1/users", json={"name": "ann", "password": PASSWORD, "role": "admin"})
    assert me(api, token).status_code == 401
    api.server.wait_for("user 'a-admin' deleted the user 'ann'")


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [("/runs?state=failed", "/runs?state=failed"), ("//example.test", "/"), ("/\\example.test", "/"), ("x:y", "/")],
)
def test_sign_in_form_leads_only_to_our_own_pages(api, wanted, reached):
    api.token("viewer")
    client = api.client()
    form = {"username": "a-viewer", "password": PASSWORD, "next": wanted}
    assert client.post("/sign-in", data=form).status_code == 403
    client.get("/sign-in")
    answer = client.post("/sign-in", data=form | {"form_key": api.tokens.form_key(client.cookies["shunter_session"])})
    assert answer.headers["location"] == reached
    assert "HttpOnly" in answer.headers["set-cookie"] and "SameSite=lax" in answer.headers["set-cookie"]


def test_signing_out_ends_the_cookie_for_good(api):
    browser, copy = api.browser("operator", "red", "blue"), api.browser("operator", "red", "blue")
    browser.post("/sign-out", data={"form_key": browser.form_key})
    assert copy.get("/").headers["location"] == "/sign-in"


def test_users_commands(api):
    shunter = api.site.shunter
    made = shunter("users", "create", "bo", "--role", "operator", "--team", "red").stdout.strip()
    assert sign_in(api, "bo", made).status_code == 200
    shunter("users", "update", "bo", "--all-teams", "--password-stdin", input="\ufeffsaved on Windows\r\n")
    assert sign_in(api, "bo", "saved on Windows").status_code == 200
    assert {"name": "bo", "role": "operator", "teams": []} in json.loads(shunter("users", "list", "--json").stdout)
    refused = shunter("users", "update", "bo", "--team", "rde")
    assert refused.returncode == 2 and "no team 'rde'" in refused.stderr
    assert shunter("users", "delete", "bo").returncode == 0
    assert users.find_user(api.database, "bo") is None


def test_https(site, start_api):
    certificate, key = site.folder / "certificate.pem", site.folder / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*make.split(), *files], check=True, capture_output=True)
    site.set("api", ssl_cert=certificate, ssl_key=key)
    url = start_api().server.url
    trusting = ssl.create_default_context(cafile=certificate)
    assert "Secure" in httpx.get(f"{url}/sign-in", verify=trusting, trust_env=False).headers["set-cookie"]
    tasks = [{"id": "asks", "call": "tests.api.askers:read_many", "args": [1]}]
    assert "SSL_CERT_FILE" in site.run(tasks, status=1)["asks"]["reason"]
    site.env["SSL_CERT_FILE"] = str(certificate)
    assert site.run(tasks)["asks"]["result"] == [0]


def test_a_taken_port_is_explained(api):
    done = api.site.shunter("api-server", "--port", httpx.URL(api.server.url).port)
    assert done.returncode == 2 and "Give another port with --port" in done.stderr
