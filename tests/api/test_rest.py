"""What the routes show and do, and what they refuse."""

import socket

import httpx
import pytest

from shunter.api.app import MAX_BODY_BYTES
from shunter.api.log_pages import PAGE_BYTES
from shunter.scheduler import tables
from shunter.sdk.channel import MAX_MESSAGE_BYTES
from tests.harness import wait_until
from tests.harness.api_server import add_dag, add_run, insert, update

MARKUP = "\"'><img src=x onerror=alert(1)>"


def latest_run(api):
    return f"/api/v1/runs/{api.site.query('SELECT max(id) FROM shunter_runs')[0][0]}"


def test_a_real_run_can_be_read_whole(api):
    tasks = [
        {"id": "long/é", "command": "yes é | head -n 200000"},
        {"id": "fails", "command": "echo try $SHUNTER_ATTEMPT >&2; exit 3", "retries": 1},
        {"id": "skipped", "command": "true", "after": ["fails"]},
    ]
    api.site.run(tasks, status=1)
    run, viewer = latest_run(api), api.rest("viewer")
    assert viewer.get(run).json()["tasks"] == {"success": 1, "failed": 1, "upstream_failed": 1}
    assert [task["name"] for task in api.walk(f"{run}/tasks", limit=2)] == ["long/é", "fails", "skipped"]
    assert [task["name"] for task in api.walk(f"{run}/tasks", state="failed")] == ["fails"]
    assert viewer.get(f"{run}/tasks/long/é").json()["state"] == "success"
    history = viewer.get(f"{run}/tasks/fails").json()["history"]
    assert [(each["number"], each["exit_code"]) for each in history] == [(2, 3), (1, 3)]
    assert viewer.get(f"{run}/log?task=fails&stream=stderr&attempt=1").json()["text"] == "try 1\n"
    assert viewer.get(f"{run}/log?task=fails&attempt=3").status_code == 404
    assert "was not run" in viewer.get(f"{run}/why?task=skipped").json()["tasks"][0]["sentence"]
    assert "shunter resume" in api.rest().post(f"{run}/rerun").json()["detail"]

    pages = [{"next": 0, "done": False, "text": ""}]
    while not pages[-1]["done"]:
        pages.append(viewer.get(f"{run}/log", params={"task": "long/é", "start": pages[-1]["next"]}).json())
    assert PAGE_BYTES % 3 == 1, "a page must end within a character"
    assert len(pages) == 4 and "".join(page["text"] for page in pages) == "é\n" * 200000
    assert viewer.get(f"{run}/log", params={"task": "long/é", "start": -6}).json()["text"] == "é\né\n"


def test_a_running_task_is_followed_and_cancelled(api):
    submitter = api.site.start_run([{"id": "long", "command": "echo begun; sleep 600"}])
    operator = api.rest("operator")
    wait_until(lambda: "begun" in operator.get(f"{latest_run(api)}/log?task=long").text)
    assert operator.post(f"{latest_run(api)}/rerun").status_code == 409
    assert operator.post(f"{latest_run(api)}/cancel", json={"tasks": ["long"]}).json()["requested"] == 1
    assert submitter.finish(1)["long"]["state"] == "cancelled"


def test_runs_and_dags_are_paged_without_gaps(api):
    add_dag(api.database, "paged")
    operator = api.rest("operator")
    made = [operator.post("/api/v1/dags/paged/trigger", json={"params": {"n": n}}).json()["id"] for n in range(5)]
    assert [run["id"] for run in api.walk("/api/v1/runs", dag_id="paged", limit=2)] == made[::-1]
    assert operator.get(f"/api/v1/runs/{made[3]}").json()["params"] == {"note": "", "n": 3}
    assert operator.post(f"/api/v1/runs/{made[0]}/cancel").json()["unfinished"] == 0
    assert [run["id"] for run in api.walk("/api/v1/runs", dag_id="paged", state="cancelled")] == made[:1]
    assert operator.post("/api/v1/dags/paged/pause").json()["paused"] is True
    assert [*api.walk("/api/v1/dags", limit=1)] == [*api.walk("/api/v1/dags")]


def test_first_answer_counts_and_must_be_an_option(api):
    run, operator = add_run(api.database, "plain", "awaiting_input", "ship?"), api.rest("operator")

    def asked():
        return [each["question"] for each in api.walk("/api/v1/questions", limit=7) if each["run"] == run]

    def answer(text):
        return operator.post(f"/api/v1/runs/{run}/answer", json={"task": "first", "answer": text}).status_code

    assert asked() == ["ship?"]
    assert [answer("maybe"), answer("yes"), answer("yes")] == [400, 204, 404]
    assert asked() == []
    assert operator.get(f"/api/v1/runs/{run}/tasks/first").json()["history"][0]["answered_by"] == "a-operator"


def test_markup_stays_text_on_every_page(api):
    add_dag(api.database, "marked", names=(MARKUP, "second"), text=MARKUP)
    run = add_run(api.database, "marked", "awaiting_input", MARKUP)
    update(api.database, tables.runs, {"id": run}, name=MARKUP)
    insert(api.database, tables.dag_errors, bundle=MARKUP, file=MARKUP, message=MARKUP, found_at=1)
    pages = ["/", "/dags/marked", "/dags/marked/code", "/errors", "/runs", f"/runs/{run}", f"/runs/{run}/tasks/1"]
    for path in [*pages, f"/?find={MARKUP}", f"/sign-in?next={MARKUP}", f"/dags/{MARKUP}"]:
        answer = api.browser().get(path)
        assert "&lt;" in answer.text and "<img" not in answer.text, path
        assert "default-src 'self'" in answer.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("path", "limit"),
    [("/api/v1/token", MAX_BODY_BYTES), ("/sign-in", MAX_BODY_BYTES), ("/execution/xcom-push", MAX_MESSAGE_BYTES)],
)
def test_oversized_request_is_refused_before_it_has_been_sent(api, path, limit):
    url = httpx.URL(api.server.url)
    kind = "x-www-form-urlencoded" if path == "/sign-in" else "json"
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Type: application/{kind}\r\n"
    declared = f"{head}Content-Length: {limit + 1}\r\n\r\n"
    unfinished = f"{head}Transfer-Encoding: chunked\r\n\r\n{10**10:x}\r\n{'x' * (limit + 1)}"
    for request in (declared, unfinished):
        with socket.create_connection((url.host, url.port), timeout=30) as line:
            line.sendall(request.encode())
            assert line.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize(
    "body",
    [b"{", b"[" * 100_000, b'{"params": {"a": NaN}}', b'{"params": {"a": "\\ud800"}}', b'{"\\ud800": 1}', b"\xff"],
    ids=["cut short", "deep", "NaN", "half a character", "as a key", "not UTF-8"],
)
def test_bad_json_gets_a_sentence(api, body):
    answer = api.rest().post("/api/v1/dags/plain/trigger", content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code in (400, 422) and isinstance(answer.json()["detail"], str)


def test_database_fault_is_logged_and_not_shown(start_api):
    api = start_api()
    assert api.client().get("/health").json() == {"status": "ok"}
    viewer = api.rest("viewer")
    with api.database.write() as connection:
        tables.runs.drop(connection)
    answer = viewer.get("/api/v1/runs")
    assert answer.status_code == 503 and "shunter.db" not in answer.text
    api.server.wait_for("no such table")
