"""The stock provider's options."""

import json
import runpy
import ssl

import pytest

from shunter.broker_config.broker import Brokers
from shunter.broker_config.option import all_options
from shunter.broker_config.options import celery
from shunter.sdk import ShunterError
from tests.airflow.stack import STOCK, setting

URL = "redis://127.0.0.1/1"
TEAMS_ON = setting("core", multi_team=True)
OWN_CONFIG = {"worker_concurrency": 5, "broker_use_ssl": {"ssl_ca_certs": "ca.pem", "ssl_cert_reqs": ssl.CERT_REQUIRED}}


@pytest.fixture
def scope(configure):
    from shunter.airflow.conf import read_scope

    def read(text="", variables=None, team=None):
        configure(text, variables)
        return read_scope(team)

    return read


def stock_options():
    module = runpy.run_path(f"{STOCK['PYTHONPATH']}/airflow/providers/celery/get_provider_info.py")
    return module["get_provider_info"]()["config"]["celery"]["options"]


def test_every_stock_option_is_read_or_named_with_the_reason(scope):
    from shunter.airflow.conf import NO_EFFECT, READ_HERE

    read = {option.key for option in all_options() if option.section == "celery"} | READ_HERE
    unread = stock_options().keys() - read
    assert unread and unread <= NO_EFFECT.keys()
    for key in unread:
        assert scope(f"[celery]\n{key} = 77").remarks == [f"[celery] {key} has no effect: {NO_EFFECT[key][1]}"]


def test_the_defaults_that_airflow_writes_into_a_new_file_draw_no_remark(scope):
    defaults = {key: option["default"] for key, option in stock_options().items()}
    lines = [f"{key} = {default.format()}" for key, default in defaults.items() if default is not None]
    found = scope("\n".join(["[celery]", *lines]))
    assert found.remarks == []
    found.settings().validate()


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        (
            "[celery]\nworker_concurency = 4",
            "has no effect: there is no such option here. Did you mean 'worker_concurr",
        ),
        ("[celery_broker_transport_options]\nvisibility_timeout = 21600", "21600 s, so a dead worker goes unnoticed"),
        ("[celery_broker_transport_options]\nsocket_timeout = 9", "socket_timeout applies only to the connection for"),
        ("[celery_result_backend_transport_options]\nretry_policy = 1", "retry_policy has no effect"),
        ("[logging]\ncelery_stdout_stderr_separation = True", "celery_stdout_stderr_separation has no effect"),
        ('[celery]\nextra_celery_config = {"worker_max_tasks_per_child": 1}', "no task: worker_max_tasks_per_child."),
    ],
)
def test_one_line_of_advice(scope, text, remark):
    [line] = scope(text).remarks
    assert remark in line


def test_celerys_own_spellings_are_honoured(scope):
    extra = {"broker_url": URL, "broker_transport_options": {"visibility_timeout": 45}, "result_expires": 60}
    found = scope("", setting("celery", extra_celery_config=json.dumps(extra), worker_autoscale="12,3"))
    broker = Brokers(found.settings()).main()
    assert (broker.address.url, broker.lease, broker.retention, found.remarks) == (URL, 45, 60, [])
    assert found.settings().get(celery.WORKER_CONCURRENCY) == 12

    found = scope("", setting("celery", broker_url=URL, celery_config_options=f"{__name__}.OWN_CONFIG"))
    assert found.settings().get(celery.WORKER_CONCURRENCY) == 5 and found.remarks == []
    assert Brokers(found.settings()).main().address.tls.ca_file == "ca.pem"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"extra_celery_config": "{oops"}, "extra_celery_config: expected a JSON object"),
        ({"celery_config_options": "absent.CONFIG"}, "absent.CONFIG failed"),
        ({"broker_url": "sqs://key:hunter2@"}, r"broker_url: expected .* in \$AIRFLOW__CELERY__BROKER_URL"),
        ({"broker_url_cmd": "sh -c 'echo hunter2; false'"}, "broker_url could not be read"),
        ({"broker_url_secret": "absent"}, "broker_url is not set"),
        ({}, r"broker_url is not set\. Set AIRFLOW__CELERY__BROKER_URL"),
    ],
)
def test_settings_that_cannot_be_used_are_explained(scope, values, complaint):
    with pytest.raises(ShunterError, match=complaint) as raised:
        Brokers(scope("", setting("celery", **values)).settings()).main()
    assert "hunter2" not in str(raised.value)


def test_results_default_to_airflows_database_and_for_a_team_to_its_broker(scope):
    variables = TEAMS_ON | setting("celery", broker_url=URL) | setting("celery", "red", broker_url=URL)
    variables |= setting("database", sql_alchemy_conn="postgresql://127.0.0.1/airflow")
    assert Brokers(scope("", variables).settings()).main().results.url == "db+postgresql+psycopg://127.0.0.1/airflow"
    assert Brokers(scope("", variables, "red").settings()).main().results is None


def test_celerys_variable_never_moves_a_team_to_the_global_broker(scope):
    variables = TEAMS_ON | setting("celery", "red", broker_url=URL) | {"CELERY_BROKER_URL": "redis://127.0.0.1/2"}
    assert scope("", variables, "red").settings().get(celery.BROKER_URL) == URL


@pytest.mark.parametrize("beside", [{}, STOCK], ids=["alone", "beside the stock provider"])
def test_airflow_config_list_masks_secrets(home, beside):
    (home.home / "airflow.cfg").write_text(
        "[celery]\nresult_backend = redis://:hunter2@127.0.0.1\nflower_basic_auth = me:hunter2\n"
        '[celery_broker_transport_options]\nsentinel_kwargs = {"password": "hunter2"}\n'
        '[celery_result_backend_transport_options]\nsentinel_kwargs = {"password": "hunter2"}\n'
        "[celery_queue_brokers]\ngpu = redis://:hunter2@127.0.0.1\n"
    )
    env = beside | setting("celery", broker_url="redis://:hunter2@127.0.0.1", worker_concurrency=77)
    shown = home.airflow("config", "list", "--show-values", "--hide-sensitive", env=env).stdout
    assert "worker_concurrency = 77" in shown and "gpu = < hidden >" in shown and "hunter2" not in shown
