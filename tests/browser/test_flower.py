"""Flower, as an operator sees it."""

from playwright.sync_api import expect

from tests.harness.flower import start_flower
from tests.harness.processes import is_alive


def test_find_the_workers_and_a_failure_and_terminate_a_task(site, broker, ledger, new_page, screenshot):
    flower = start_flower(site, "--url-prefix", "flower", "--basic-auth", "ann:sesame")
    site.worker("-c", 4, name="cpu1")
    site.worker("-c", 2, "-q", "gpu", name="gpu1")
    tasks = [
        {"id": "extract", "command": ["echo", "hello"]},
        {"id": "root", "call": "math:sqrt", "args": [1764]},
        {"id": "parse", "call": "json:loads", "args": ["<b>not json</b>"]},
        {"id": "<i>check</i>", "command": ["sh", "-c", "exit 3"]},
        {"id": "train", "command": ["sh", "-c", ledger.held()], "queue": "gpu"},
        {"id": "report", "command": "true", "queue": "reports"},
    ]
    run = site.start_run(tasks)
    (training,) = ledger.wait_for_starts(1)
    run.wait_for('"id":"parse"')

    page = new_page(viewport={"width": 1440, "height": 600}, http_credentials={"username": "ann", "password": "sesame"})
    page.goto(flower.url)
    for name in ("cpu1@test", "gpu1@test"):
        expect(page.get_by_role("row").filter(has_text=name)).to_contain_text("Online")
    screenshot(page, "flower-workers")
    page.get_by_role("link", name="gpu1@test").click()
    expect(page.get_by_role("row").filter(has_text="Max concurrency").get_by_role("cell").last).to_have_text("2")
    screenshot(page, "flower-worker")

    page.get_by_role("link", name="Broker").click()
    expect(page.locator("#reports td").nth(1)).to_have_text("1")
    screenshot(page, "flower-broker")

    def open_task(text):
        page.get_by_role("link", name="Tasks").click()
        page.get_by_role("row").filter(has_text=text).locator("a[href*='/task/']").first.click()

    page.get_by_role("link", name="Tasks").click()
    expect(page.get_by_role("row").filter(has_text="math:sqrt")).to_contain_text("42.0")
    expect(page.get_by_role("row").filter(has_text="<i>check</i>")).to_contain_text("exit code 3")
    screenshot(page, "flower-tasks")
    open_task("task parse")
    expect(page.locator("#task-page")).to_contain_text("JSONDecodeError: Expecting value")
    screenshot(page, "flower-failure")

    open_task("task train")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Terminate").click()
    run.wait_for('"id":"train","state":"cancelled"')
    assert not is_alive(training.pid)
    page.goto(f"{flower.url}tasks")
    expect(page.get_by_role("row").filter(has_text="task train")).to_contain_text("REVOKED")
