"""Plugins from the folder and from entry points."""

from tests.harness import wait_until

LISTENER = """
from shunter.plugins import hookimpl

@hookimpl
def on_run_state(change):
    with open("heard", "a") as file:
        print(change.dag_id, change.run, change.task, change.state, file=file)

@hookimpl
def on_task_state(change):
    on_run_state(change)
"""
RAISES = """
from shunter.plugins import hookimpl

@hookimpl
def on_task_state():
    raise SystemExit("no more")
"""
TYPES = """
from shunter.bundles import Bundle
from shunter.plugins import hookimpl

class Shelf(Bundle):
    def __init__(self, settings, name, shelf):
        super().__init__(settings, name)
        self.folder = settings.home / shelf

    def fetch(self, version):
        return self.folder

class Echo(BaseTrigger):
    def __init__(self, word):
        self.word = word

    async def run(self):
        yield TriggerEvent(self.word)

@hookimpl
def bundle_types():
    return {"shelf": Shelf}

@hookimpl
def trigger_types():
    return {"echo": Echo}
"""


def heard(site, count):
    (path := site.folder / "heard").touch()
    wait_until(lambda: path.read_text().count("\n") >= count, f"{count} changes")
    return path.read_text().splitlines()


def test_listeners_hear_every_change_whatever_other_plugins_do(dags):
    site, plugins = dags.site, dags.site.home / "plugins"
    dags.write("listener.py", LISTENER, plugins)
    dags.write("a_raises.py", RAISES, plugins)
    dags.write("z_raises.py", RAISES, plugins)
    dags.write("broken.py", "1 / 0", plugins)
    dags.define("told", "@task(retries=1, retry_delay=0)\ndef work(attempt): assert attempt > 1\nwork()")
    _, scheduler = dags.serve()
    dags.run("told")
    changes = ["None running", "work running", "work retry", "work running", "work success", "None success"]
    assert heard(site, 6) == [f"told 1 {change}" for change in changes]
    scheduler.wait_for("the plugin broken.py cannot be loaded")
    scheduler.wait_for("the plugin a_raises.py failed in on_task_state")

    scheduler.kill()
    assert site.shunter("cancel", dags.queue("told")).returncode == 0
    assert heard(site, 8)[6:] == ["told 2 work cancelled", "told 2 None cancelled"]


def test_an_installed_package_adds_bundle_and_trigger_types(dags):
    packages = dags.site.folder / "packages"
    dags.write("shelves.py", TYPES, packages)
    (info := packages / "shelves-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: shelves\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[shunter]\nshelves = shelves\n")
    dags.site.env["PYTHONPATH"] += f":{packages}"
    dags.use_bundles({"name": "top", "classpath": "shelf", "kwargs": {"shelf": "top"}})
    body = "@task\ndef listen(): defer(NamedTrigger('echo', word='hello'))\nlisten()"
    dags.define("shelved", body, folder=dags.site.home / "top")
    dags.serve("triggerer")
    assert dags.run("shelved")["listen"]["result"] == "hello"
