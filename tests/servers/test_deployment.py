"""The systemd unit and the Kubernetes manifests of docs/deploy.md."""

import configparser
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import yaml

from tests.harness import wait_until
from tests.harness.processes import program
from tests.harness.site import ROOT, Worker


def example(language):
    (text,) = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs/deploy.md").read_text(), re.MULTILINE | re.DOTALL)
    return text


def test_the_systemd_unit_is_valid_and_its_worker_drains(site, broker, ledger):
    text = example("ini").replace("/opt/shunter/bin", str(Path(sys.executable).parent))
    (site.folder / "shunter-worker@.service").write_text(text)
    verify = [program("systemd-analyze"), "verify", "--recursive-errors=no", "./shunter-worker@spark.service"]
    checked = subprocess.run(verify, cwd=site.folder, capture_output=True, text=True, timeout=60)
    assert (checked.returncode, "shunter-worker@" in checked.stderr) == (0, False), checked.stderr

    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(text)
    _, *arguments = shlex.split(unit["Service"]["ExecStart"].replace("%I", "spark").replace("%H", socket.gethostname()))
    worker = site.spawn(*arguments, kind=Worker)
    run = site.start_run([ledger.held()], "-q", "spark")
    ledger.wait_for_starts(1)
    worker.kill("SIGTERM")
    worker.wait_for("draining")
    ledger.open_gate()
    assert (run.finish()["1"]["worker"], worker.wait()) == (f"spark@{socket.gethostname()}", 0)


def test_keda_has_its_metrics_with_no_worker_up_and_the_probes_pass(site, broker):
    deployment, scaled = yaml.safe_load_all(example("yaml"))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    trigger = scaled["spec"]["triggers"][0]["metadata"]

    def queried():
        found = dict(re.findall(r'^(\w+)\{queue="spark",team=""\} (.*)', site.shunter("metrics").stdout, re.MULTILINE))
        return {name.split("_")[-1]: float(found[name]) for name in re.findall(r"shunter_\w+", trigger["query"])}

    run = site.start_run(["true"] * 100, "-q", "spark")
    wait_until(lambda: broker.waiting("spark"), "tasks to be sent")
    assert queried() == {"running": 0, "waiting": 100, "stranded": 0, "paused": 0}
    worker = site.spawn(*container["args"], kind=Worker)
    run.finish()
    assert f'shunter_queue_slots{{queue="spark",team=""}} {trigger["threshold"]}.0' in site.shunter("metrics").stdout
    for probe in ("readinessProbe", "livenessProbe"):
        assert site.shunter(*container[probe]["exec"]["command"][1:]).returncode == 0
    worker.kill("SIGTERM")
    assert worker.wait() == 0
    assert queried() == {"running": 0, "waiting": 0, "stranded": 0, "paused": 0}
