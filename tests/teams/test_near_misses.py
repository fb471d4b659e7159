import pytest

from shunter.broker_config.near_misses import near_misses
from shunter.broker_config.option import all_options
from shunter.broker_config.settings import variable_name

TEAMS = ["team_a"]
RIGHT = "AIRFLOW__TEAM_A___CELERY__BROKER_URL"


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("AIRFLOW__TEAM_A__CELERY__BROKER_URL", f"Rename it to {RIGHT}. A team's name is followed by three"),
        ("AIRFLOW__TEAM_A_CELERY__BROKER_URL", RIGHT),
        ("AIRFLOW__TEAM_A___CELERY___BROKER_URL", RIGHT),
        ("AIRFLOW__TEAM_A___CELERY_BROKER_URL", RIGHT),
        ("AIRFLOW___TEAM_A___CELERY__BROKER_URL", RIGHT),
        ("AIRFLOW__team_a___CELERY__BROKER_URL", RIGHT),
        ("AIRFLOW__TEAM_A___CELERY__BROKER_URI", RIGHT),
        ("AIRFLOW__TEAM_A___CELRY__BROKER_URL", RIGHT),
        ("AIRFLOW__TEAM_A____CELERY__BROKER_URL", "Did you mean 'team_a'?"),
        ("AIRFLOW__TEAMA___CELERY__BROKER_URL", "Did you mean 'team_a'?"),
        ("AIRFLOW__NEW__CELERY__BROKER_URL", "AIRFLOW__NEW___CELERY__BROKER_URL"),
        ("AIRFLOW__TEAM_A__CELERY_QUEUE_BROKERS__GPU", "AIRFLOW__TEAM_A___CELERY_QUEUE_BROKERS__GPU"),
        ("AIRFLOW__TEAM_A___CORE__EXECUTOR", "holds for the whole installation"),
        ("AIRFLOW_CORE_EXECUTOR", "AIRFLOW__CORE__EXECUTOR"),
        ("AIRFLOW__CELERY__VISIBILITY_TIMEOUT", "AIRFLOW__CELERY_BROKER_TRANSPORT_OPTIONS__VISIBILITY_TIMEOUT"),
    ],
)
def test_a_variable_that_is_nearly_right_is_caught(load, name, remedy):
    [problem] = near_misses(load(**{name: "hunter2"}), TEAMS)
    assert problem.startswith(f"${name} ")
    assert remedy in problem
    assert "hunter2" not in problem


@pytest.mark.parametrize(
    ("section", "key", "remedy"),
    [
        ("team_a.celery", "broker_url", "Rename it to [team_a=celery]"),
        ("celery=team_a", "broker_url", "Rename it to [team_a=celery]"),
        ("team_a", "broker_url", "Rename it to [team_a=celery]"),
        ("team_b=celery", "broker_url", "Did you mean 'team_a'?"),
        ("team_a=celery", "worker_concurency", "worker_concurrency in [team_a=celery]"),
        ("celery", "broker-url_cmd", "broker_url_cmd in [celery]"),
        ("core", "worker_concurrency", "worker_concurrency in [celery]"),
        ("celery_queue_broker", "gpu", "gpu in [celery_queue_brokers]"),
        ("team_a=database", "sql_alchemy_conn", "holds for the whole installation"),
    ],
)
def test_a_section_or_key_that_is_nearly_right_is_caught(load, section, key, remedy):
    [problem] = near_misses(load(f"[{section}]\n{key} = x"), TEAMS)
    assert remedy in problem


def test_right_names_and_airflows_own_are_left_alone(load):
    names = [
        variable_name(team, option.section, option.key + suffix)
        for option in all_options()
        for team in [None, *TEAMS * option.per_team]
        for suffix in ("", "_cmd", "_secret")
    ]
    names += ["AIRFLOW_CONFIG", "AIRFLOW_CONN_DB", "AIRFLOW__WORKERS__SECRETS_BACKEND", "AIRFLOW__CORE__FERNET_KEY"]
    names += ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_ASYNC", "AIRFLOW__CELERY_QUEUE_BROKERS__PARALLELISM"]
    text = "[api]\nssl_cert = x\n[celery]\nworker_autoscale = 4\n[team_a=kubernetes_executor]\nnamespace = a"
    assert near_misses(load(text, **dict.fromkeys(names, "x")), TEAMS) == []
