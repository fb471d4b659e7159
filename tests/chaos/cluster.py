"""The processes of a chaos run, and what can be done to them."""

import json
import shutil
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.harness.proxy import Proxy
from tests.harness.site import ROOT

LEASE = 6
WORKERS = ("w1", "w2", "w3")
#: Deliberate bugs, made in a copy of the package: the script, what to find in it, and what to put there.
BREAKAGES = {
    "renewal": [("work.lua", "\nrenew()\n", "\n")],
    "owner-check": [
        (
            "work.lua",
            "return was[5] == 'running' and was[2] == session and tonumber(was[6]) == delivery and was",
            "return was",
        ),
        ("join.lua", "return reply(lost, settled)", "return reply({}, settled)"),
    ],
}


def break_a_copy(site, breakage):
    copy = site.folder / "broken"
    shutil.copytree(ROOT / "shunter", copy / "shunter")
    for name, right, wrong in BREAKAGES[breakage]:
        script = copy / "shunter" / "broker_config" / "lua" / name
        assert right in script.read_text(), f"{name} has changed: update BREAKAGES"
        script.write_text(script.read_text().replace(right, wrong))
    site.env["PYTHONPATH"] = str(copy)


class Cluster:
    """Each fault is a generator that yields how long to wait before it goes on."""

    def __init__(self, site, task_file, max_redeliveries):
        self.site = site
        self.redis = site.redis()
        site.use_celery(self.redis.url, lease=LEASE)
        site.set("celery", max_redeliveries=max_redeliveries)
        self.proxies = {name: site.keep(Proxy(self.redis.port)) for name in (*WORKERS, "submitter")}
        self.processes = {name: site.worker("-c", 16, name=name, env=self._through_proxy(name)) for name in WORKERS}
        self.announced = defaultdict(set)
        threading.Thread(target=self._listen_to_results, daemon=True).start()
        self.submitters = []
        self._submit("run", task_file)

    def _through_proxy(self, name):
        return {"AIRFLOW__CELERY__BROKER_URL": self.redis.url_at(self.proxies[name].port)}

    def _submit(self, *arguments):
        self.processes["submitter"] = self.site.spawn(*arguments, "--json", env=self._through_proxy("submitter"))
        self.submitters.append(self.processes["submitter"])

    def keep_submitting(self):
        """Whether the run goes on. A `resume` that finds Redis down refuses to begin, and an operator tries again."""
        submitter = self.processes["submitter"]
        if submitter.status == "running":
            return True
        if refused := submitter.stderr().startswith("error: cannot use Redis"):
            self._submit("resume", "last")
        return refused

    def _listen_to_results(self):
        """While Redis keeps its data, it must announce only one ending of an attempt."""
        while not self.site.closed:
            life = time.monotonic()
            with (
                suppress(redis.RedisError),
                redis.Redis("127.0.0.1", self.redis.port, socket_timeout=None, retry=Retry(NoBackoff(), 0)) as client,
            ):
                listener = client.pubsub(ignore_subscribe_messages=True)
                listener.psubscribe("celery-task-meta-*")
                for message in listener.listen():
                    record = json.loads(message["data"])
                    outcome = record["result"].get("outcome", record["result"])
                    self.announced[record["task_id"], life].add(
                        (record["status"], outcome["worker"], outcome["delivery"])
                    )
            time.sleep(0.05)

    def kill(self, target, seconds):
        self.processes[target].kill()
        yield seconds
        if target == "submitter":
            self._submit("resume", "last")
        else:
            self.processes[target].start()

    def freeze(self, target, seconds):
        process = self.redis if target == "redis" else self.processes[target]
        process.freeze()
        yield seconds
        process.thaw()

    def cut(self, target, seconds):
        self.proxies[target].cut = True
        yield seconds
        self.proxies[target].cut = False

    def restart_redis(self, _, seconds, data):
        """It comes back with its data `intact`, `stale` or `lost`."""
        if data == "stale":
            self.redis.client.save()
            yield 2
        if data == "intact":
            self.redis.client.shutdown(save=True)
        self.redis.kill()
        if data == "lost":
            Path(self.redis.folder, "dump.rdb").unlink(missing_ok=True)
        yield seconds
        self.redis.start()
        self.redis.wait_until_ready()
