"""Redis as people set it up: with a password, an ACL user, TLS, a unix socket or a key prefix."""

import re
import tempfile
from urllib.parse import quote

import pytest

from tests.harness import free_port
from tests.harness.site import ROOT
from tests.servers.certificates import Certificates
from tests.servers.checks import everything_connects, refused, tls_arguments

PASSWORD = "hunter2/#?@$ x"


def test_a_password_with_awkward_characters(site):
    server = site.redis(password=PASSWORD)
    site.use_celery(f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{server.port}/3")
    everything_connects(site)
    assert list(server.client.info("keyspace")) == ["db3"]
    assert not any("hunter2" in process.logs() for process in site.processes)


@pytest.mark.parametrize("login", [":not-hunter2@", ""], ids=["wrong", "missing"])
def test_a_bad_password_is_refused(site, login):
    site.use_celery(f"redis://{login}127.0.0.1:{site.redis(password=PASSWORD).port}/0")
    refused(site, "Check the user and password")


def documented_rules():
    [rules] = re.findall(r"^ACL SETUSER shunter (.*?)```", (ROOT / "docs/brokers.md").read_text(), re.M | re.S)
    return rules.replace("PASSWORD", "hunter2").split()


def use_acl_user(site, rules):
    server = site.redis(password="the-administrator")
    server.client.execute_command("ACL", "SETUSER", "shunter", *rules)
    site.use_celery(f"redis://shunter:hunter2@127.0.0.1:{server.port}/0", lease=6)
    site.set("celery_broker_transport_options", global_keyprefix="jobs:")
    return server


def test_the_documented_permissions_are_enough(site, ledger):
    server = use_acl_user(site, documented_rules())
    everything_connects(site)
    doomed = site.worker("-q", "other")
    run = site.start_run([ledger.held()] * 2, "-q", "other")
    ledger.wait_for_starts(2)
    doomed.kill()
    site.worker("-q", "other")
    ledger.wait_for_starts(4)
    for command in ("status", "why last", "queues pause other", "queues resume other", "cancel last 1", "logs last"):
        assert site.shunter(*command.split()).returncode == 0, command
    ledger.open_gate()
    assert sorted(row["state"] for row in run.finish(1).values()) == ["cancelled", "success"]
    assert [(entry["reason"], entry["object"]) for entry in server.client.acl_log()] == []


def test_the_documented_permissions_cover_every_path_of_the_scripts():
    scripts = "".join(path.read_text() for path in (ROOT / "broker_config/lua").glob("*.lua"))
    used = {f"+{name.lower()}" for name in re.findall(r"call\('([A-Z]+)'", scripts)}
    assert "+hset" in used
    assert used - set(documented_rules()) == set()


def test_a_missing_permission_is_named(site):
    use_acl_user(site, [*documented_rules(), "-evalsha"])
    refused(site, "evalsha", "docs/brokers.md")


def use_tls(site, certificates, mutual):
    port = free_port()
    site.redis("--tls-port", port, *tls_arguments(certificates), "--tls-auth-clients", "yes" if mutual else "no")
    site.use_celery(f"rediss://127.0.0.1:{port}/0")
    site.set("celery", ssl_cacert=certificates.ca)


def test_tls(site):
    use_tls(site, Certificates(site.folder / "tls"), mutual=False)
    everything_connects(site)


@pytest.mark.parametrize("ca", ["another", "the system's"])
def test_tls_with_the_wrong_ca_is_refused_at_once(site, ca):
    use_tls(site, Certificates(site.folder / "tls"), mutual=False)
    site.set("celery", ssl_cacert=Certificates(site.folder / "other").ca if ca == "another" else "")
    refused(site, "CERTIFICATE_VERIFY_FAILED", "ssl_cacert")


def test_a_certificate_for_another_host_is_refused_unless_that_check_is_off(site):
    use_tls(site, Certificates(site.folder / "tls", address="127.0.0.2"), mutual=False)
    refused(site, "mismatch", "ssl_check_hostname")
    site.set("celery", ssl_check_hostname=False)
    everything_connects(site)


def test_mutual_tls(site):
    certificates = Certificates(site.folder / "tls")
    use_tls(site, certificates, mutual=True)
    refused(site, "ssl_cert and ssl_key")
    site.set("celery", ssl_cert=certificates.cert, ssl_key=site.folder / "absent.pem")
    refused(site, "ssl_key", "absent.pem")
    site.set("celery", ssl_key=certificates.key)
    everything_connects(site)


def test_a_unix_socket(site):
    # pytest's own folders are too deep for a socket's name.
    with tempfile.TemporaryDirectory() as folder:
        server = site.redis("--unixsocket", f"{folder}/redis.sock", password="hunter2")
        site.use_celery(f"redis+socket://:hunter2@{folder}/redis.sock?virtual_host=2")
        everything_connects(site)
        assert list(server.client.info("keyspace")) == ["db2"]


def test_two_key_prefixes_share_a_redis_and_never_meet(site, broker):
    site.set("celery_broker_transport_options", global_keyprefix="one:")
    site.worker(name="stranger")
    site.set("celery_broker_transport_options", global_keyprefix="two:")
    everything_connects(site)
    assert {row["worker"] for row in site.run(["true"] * 40).values()} == {"connected@test"}
    assert "stranger" not in site.shunter("workers", "list").stdout
    assert {key[:4] for key in broker.client.scan_iter()} == {b"one:", b"two:"}
