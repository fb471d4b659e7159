"""The web UI, used as a person would, on a real scheduler and worker."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.harness import free_port
from tests.harness.api_server import Api, add_dag, add_run
from tests.harness.dags import Dags

MARKUP = "<img src=x onerror=\"document.title='ran'\">"
SALES = """
from time import sleep

def wait_for(name):
    while not Path(name).exists():
        sleep(0.02)

@dag(schedule="30 6 * * *")
def daily_sales():
    "Load each region's orders, and publish the report once somebody approves."

    @task
    def extract(region, seconds):
        print(f"reading the orders of {region}", flush=True)
        wait_for("read")
        sleep(seconds)
        print("\\x1b[32m1,204 orders\\x1b[0m <b>read</b>")
        return 1204

    @task
    def merge(counts):
        sleep(0.4)
        return sum(counts)

    @task
    def approve(total, event=None):
        if event is None:
            ask(f"Publish today's report, with {total:,} orders?", options=["publish", "hold"], timeout="2h")
        return event

    @task
    def archive(total):
        sleep(0.6)

    @task
    def publish(answer):
        if not Path("mended").exists():
            raise ConnectionError("the warehouse is down")
        print(f"told to {answer}")

    regions = {"europe": 0.7, "asia": 0.3, "americas": 1.1}
    total = merge([extract.override(task_id=f"extract_{name}")(name, took) for name, took in regions.items()])
    archive(total)
    publish(approve(total))

daily_sales()
"""


@pytest.fixture
def api(site):
    with closing(Api(site)) as api:
        yield api
    assert "Traceback" not in api.server.stderr()


def sign_in(page, api, path="/"):
    """By keyboard. Anything that the pages fetch from elsewhere, or that their own policy blocks, fails the test."""
    page.route(lambda url: not url.startswith(api.server.url), lambda route: pytest.fail(route.request.url))
    page.add_init_script("addEventListener('securitypolicyviolation', (event) => { throw event.blockedURI })")
    page.goto(api.server.url + path)
    expect(page.get_by_label("Name")).to_be_focused()
    page.keyboard.type("admin")
    page.keyboard.press("Tab")
    page.keyboard.type((api.site.home / "shunter" / "admin_password").read_text())
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_trigger_follow_approve_and_rerun(site, celery_worker, api, page, screenshot):
    dags = Dags(site)
    dags.write("sales.py", SALES)
    dags.write("broken.py", "import no_such_library")
    dags.serve()
    sign_in(page, api)
    heading, rows = page.get_by_role("heading", level=1), page.get_by_role("row")

    page.get_by_role("button", name="Trigger daily_sales").click()
    rows.get_by_role("link", name="extract_asia").click()
    log = page.get_by_role("log", name="stdout")
    expect(log).to_have_text("reading the orders of asia")
    expect(page.locator(".why")).to_contain_text("has been running on worker@test")
    (site.folder / "read").touch()
    expect(log).to_have_text("reading the orders of asia\n1,204 orders <b>read</b>")
    expect(heading).to_contain_text("success")
    screenshot(page, "task")

    heading.get_by_role("link").click()
    expect(page.locator(".question")).to_contain_text("Publish today's report, with 3,612 orders?")
    expect(rows.filter(has_text="archive")).to_contain_text("success")
    expect(page.locator(".graph a")).to_have_count(7)
    screenshot(page, "ui")
    page.get_by_role("button", name="publish").click()
    expect(heading).to_contain_text("failed")
    expect(rows.filter(has_text="publish")).to_contain_text("the warehouse is down")
    screenshot(page, "failed")

    (site.folder / "mended").touch()
    page.get_by_role("button", name="Rerun failures").click()
    expect(heading).to_contain_text("success")
    page.locator(".graph a", has_text="publish").click()
    expect(log).to_have_text("told to publish")
    page.get_by_role("link", name="Attempt 1").click()
    expect(page.get_by_role("log", name="stderr")).to_contain_text("ConnectionError: the warehouse is down")
    screenshot(page, "attempts")

    page.get_by_role("link", name="Workers").click()
    expect(rows.filter(has_text="worker@test")).to_contain_text("0 of 4")
    expect(page.get_by_role("link", name="Flower")).to_have_attribute("href", "http://127.0.0.1:5555/")
    screenshot(page, "workers")
    page.get_by_role("link", name="Dags").click()
    screenshot(page, "dags")
    page.get_by_role("link", name="1 error in Dag files").click()
    expect(page.locator(".fault")).to_contain_text(re.compile("broken.py, line 2.*no_such_library", re.DOTALL))
    screenshot(page, "errors")
    page.goto(f"{api.server.url}/dags/daily_sales")
    screenshot(page, "dag")
    page.get_by_role("link", name="Code").click()
    expect(page.locator(".code")).to_contain_text("publish(approve(total))")
    screenshot(page, "code")


def test_keyboard_alone_and_markup_stays_text(api, new_page, screenshot):
    for name in ("alpha", "beta", "gamma"):
        add_dag(api.database, name, names=(MARKUP, "second"), text=MARKUP)
    run = add_run(api.database, "beta", "awaiting_input", MARKUP)
    page = new_page(color_scheme="dark")
    sign_in(page, api, f"/runs/{run}/tasks/1")
    expect(page.get_by_role("log", name="stdout")).to_have_text(MARKUP)
    expect(page.get_by_role("button", name=MARKUP)).to_be_visible()
    screenshot(page, "dark")

    def press(keys, reaching):
        page.wait_for_load_state()
        page.keyboard.type(keys)
        page.wait_for_url(api.server.url + reaching)
        assert page.title() != "ran" and page.locator("img").count() == 0

    press("gr", "/runs")
    press("j\n", f"/runs/{run}")
    press("gd", "/")
    press("/a\n", "/?find=a")
    page.keyboard.type("jjjk")
    # The focus outlasts a refresh.
    add_dag(api.database, "aardvark")
    expect(page.get_by_role("link", name="aardvark")).to_be_visible()
    press("\n", "/dags/beta")
    press("ga", "/docs")
    expect(page.get_by_text("/api/v1/runs/{run}/answer")).to_be_visible()

    page.goto(f"{api.server.url}/runs")
    api.server.kill()
    expect(page.get_by_role("status")).to_contain_text("cannot refresh")


def test_form_on_another_site_does_nothing(site, api, page):
    add_dag(api.database, "alpha")
    sign_in(page, api)
    # Even with the form's key, and from the same host, to which the browser sends the cookie.
    form = page.locator("form[action$=trigger]").evaluate("form => form.outerHTML")
    other = f"http://127.0.0.1:{free_port()}/"
    page.route(other, lambda route: route.fulfill(content_type="text/html", body=f"<base href={api.server.url}>{form}"))
    page.goto(other)
    page.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_contain_text("came from another site")
    assert site.query("SELECT id FROM shunter_runs") == []
