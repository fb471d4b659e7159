"""Where a value comes from, for the installation and for a team."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shunter.broker_config.broker import Brokers
from shunter.broker_config.celery_app import make_app
from shunter.broker_config.option import TEXT, all_options
from shunter.broker_config.options import celery, core
from shunter.broker_config.settings import Settings, variable_name
from shunter.broker_config.team_names import check_team_name
from shunter.sdk import ShunterError

ON = {"AIRFLOW__CORE__MULTI_TEAM": "True"}
VAULT = {
    "AIRFLOW__SECRETS__BACKEND": "tests.teams.support.Vault",
    "AIRFLOW__SECRETS__BACKEND_KWARGS": json.dumps({"broker": "redis://:hunter2@vault/0", "slots": "hunter2"}),
}


def test_a_teams_variable_comes_before_its_section_and_that_before_the_default(load):
    text = "[team_a=celery]\nbroker_url = redis://file/0\nmax_redeliveries = 7"
    team = load(text, **ON, AIRFLOW__TEAM_A___CELERY__BROKER_URL="redis://variable/0").for_team("team_a")
    assert team.get(celery.BROKER_URL) == "redis://variable/0"
    assert team.get(celery.MAX_REDELIVERIES) == 7
    assert team.get(celery.WORKER_CONCURRENCY) == 16


def test_a_team_never_falls_back_to_a_global_value(load):
    settings = load("[celery]\nworker_concurrency = 32", **ON, AIRFLOW__CELERY__BROKER_URL="redis://global/0")
    assert settings.get(celery.WORKER_CONCURRENCY) == 32
    assert settings.for_team("team_a").get(celery.WORKER_CONCURRENCY) == 16
    with pytest.raises(ShunterError, match=r"no broker_url.*AIRFLOW__TEAM_A___CELERY__BROKER_URL.*\[team_a=celery\]"):
        Brokers(settings.for_team("team_a")).main()


SCOPES = [None, "a", "a_b", "a-b", "celery"]
PLACES = st.tuples(st.sampled_from(["variable", "file"]), st.sampled_from(SCOPES))


@pytest.mark.parametrize("option", [each for each in all_options() if each is not core.MULTI_TEAM], ids=str)
def test_every_option_ignores_the_scopes_that_are_not_its_own(option):
    assert_lookup_order(option, {(kind, scope) for kind in ("variable", "file") for scope in SCOPES if scope != "a"})


@given(st.sampled_from([each for each in all_options() if each is not core.MULTI_TEAM]), st.sets(PLACES))
def test_the_lookup_order_holds_wherever_values_are_set(option, places):
    assert_lookup_order(option, places)


def assert_lookup_order(option, places):
    environ, sections = dict(ON), {}
    for kind, scope in places:
        if kind == "file":
            sections[f"{scope}={option.section}" if scope else option.section] = {option.key: f"file of {scope}"}
        else:
            name = f"AIRFLOW__{scope + '___' if scope else ''}{option.section}__{option.key}".upper()
            environ[name] = f"variable of {scope}"
    settings = Settings(environ, Path("airflow.cfg"), sections, Path("home"))
    for team in SCOPES:
        scope = team if option.per_team else None
        wanted = [f"{kind} of {scope}" for kind in ("variable", "file") if (kind, scope) in places]
        assert settings.for_team(team).find(option).value == [*wanted, option.default][0]


@given(st.text("aB1_-= ", min_size=1, max_size=6))
def test_a_valid_name_can_be_read_back_from_its_variable(name):
    try:
        check_team_name(name)
    except ShunterError:
        assert "__" in name or set(name) & set("B= ")
    else:
        settings = Settings({variable_name(name, "celery", "broker_url"): "x"}, Path(), {}, Path())
        assert settings.configured_teams() == {name}


@pytest.mark.parametrize("slip", ["TEAM_A", "team-a", "taem_a", "team_a "])
def test_a_misspelled_team_gets_no_broker_and_is_told_the_nearest_name(load, slip):
    settings = load(**ON, AIRFLOW__TEAM_A___CELERY__BROKER_URL="redis://a/0")
    with pytest.raises(ShunterError, match=r"Did you mean 'team_a'\?"):
        Brokers(settings.for_team(slip)).main()


def test_a_missing_broker_points_at_a_variable_with_two_underscores(load):
    settings = load(**ON, AIRFLOW__TEAM_A__CELERY__BROKER_URL="redis://a/0")
    with pytest.raises(ShunterError, match=r"Rename \$AIRFLOW__TEAM_A__CELERY__BROKER_URL to AIRFLOW__TEAM_A___"):
        Brokers(settings.for_team("team_a")).main()


def test_naming_a_team_is_an_error_while_teams_are_off(load):
    with pytest.raises(ShunterError, match="teams are off"):
        load().for_team("team_a")


def test_a_teams_transport_options_may_be_in_the_environment_alone(load):
    start = "AIRFLOW__TEAM_A___CELERY_BROKER_TRANSPORT_OPTIONS__"
    variables = {f"{start}VISIBILITY_TIMEOUT": "7", f"{start}SOCKET_TIMEOUT": "9", f"{start}GLOBAL_KEYPREFIX": "a:"}
    text = "[team_a=celery]\nbroker_url = redis://a/0\n[celery_broker_transport_options]\nmax_connections = 3"
    team = load(text, **ON, **variables).for_team("team_a")
    broker = Brokers(team).main()
    options = make_app(team, broker).conf.broker_transport_options
    assert (broker.lease, options["socket_timeout"], options["global_keyprefix"]) == (7, 9, "a:")
    assert "max_connections" not in options


@pytest.mark.parametrize("option", [each for each in all_options() if each.type is not TEXT], ids=str)
def test_a_wrong_value_names_its_setting_itself_and_its_source(load, option):
    team = "team_a" if option.per_team else None
    name, wrong = variable_name(team, option.section, option.key), "wrong,\x1b"
    with pytest.raises(ShunterError) as caught:
        load(**{**ON, name: wrong}).for_team(team).validate()
    assert str(caught.value).startswith(f"{option}: expected ")
    assert f"found {'***' if option.secret else wrong!r} in ${name}" in str(caught.value)


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "1,000"])
def test_a_wrong_value_in_the_file_names_the_section_and_the_file(load, value):
    settings = load(f"[team_a=core]\nparallelism = {value}", **ON)
    with pytest.raises(ShunterError) as caught:
        settings.for_team("team_a").validate()
    assert f"found '{value}' in [team_a=core] of {settings.path}" in str(caught.value)


@pytest.mark.parametrize("url", ["sqs://me:hunter2@host", "redis://:hunter2@host:port/0", "redis://:hunter2"])
def test_a_wrong_url_is_shown_without_its_password(load, url):
    with pytest.raises(ShunterError, match=r"\*\*\*") as caught:
        load(f"[celery_queue_brokers]\ngpu = {url}").validate()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("[celery]\nbroker_url = redis://host/0?password=hunter2", "before the host"),
        ("[celery]\nbroker_url = rediss://host/0?ssl_ca_cert=/file", "ssl_ca_certs"),
        ("[celery]\nbroker_url = redis+socket:///file?virtual_host=x", "a database number"),
        ("[celery]\nresult_backend = db+postgresql://me:a@hunter2@host/name", "%40"),
        ("[database]\nsql_alchemy_conn = postgresql://host:5432/name?password=a@hunter2", "%40"),
    ],
)
def test_a_url_that_would_be_misread_is_refused(load, line, expected):
    with pytest.raises(ShunterError, match=expected) as caught:
        load(line).validate()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("variable", ["${WORD}", "$WORD"])
def test_a_variable_that_is_not_set_never_becomes_a_password(load, variable):
    settings = load(f"[celery]\nbroker_url = redis://:{variable}@host/0")
    settings.validate()
    with pytest.raises(ShunterError, match=r"WORD}?, which is not set"):
        settings.get(celery.BROKER_URL)


def test_a_command_gives_a_global_value_and_runs_once(load, tmp_path):
    settings = load(f"[celery]\nbroker_url_cmd = sh -c 'echo ran >> {tmp_path}/runs; echo redis://command/0'")
    settings.validate()
    assert not (tmp_path / "runs").exists()
    assert settings.get(celery.BROKER_URL) == settings.for_team(None).get(celery.BROKER_URL) == "redis://command/0"
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_secret_gives_a_global_value(load):
    assert load("[celery]\nbroker_url_secret = broker", **VAULT).get(celery.BROKER_URL) == "redis://:hunter2@vault/0"


def test_variables_outrank_the_file_and_a_value_outranks_a_command_and_a_secret(load):
    ways = [("", "redis://{}/0"), ("_cmd", "echo redis://{}/0"), ("_secret", "{}")]
    places = [(kind, suffix, value) for kind in ("variable", "file") for suffix, value in ways]
    vault = VAULT | {"AIRFLOW__SECRETS__BACKEND_KWARGS": json.dumps({f"h{n}": f"redis://h{n}/0" for n in range(6)})}
    for first in range(6):
        text, variables = "[celery]\n", dict(vault)
        for number, (kind, suffix, value) in list(enumerate(places))[first:]:
            if kind == "file":
                text += f"broker_url{suffix} = {value.format(f'h{number}')}\n"
            else:
                variables[f"AIRFLOW__CELERY__BROKER_URL{suffix.upper()}"] = value.format(f"h{number}")
        assert load(text, **variables).get(celery.BROKER_URL) == f"redis://h{first}/0"


@pytest.mark.parametrize(
    ("line", "variables", "cause"),
    [
        ("_cmd = sh -c 'echo hunter2; echo hunter2 >&2; exit 3'", {}, "exited with code 3"),
        ("_cmd = true hunter2", {}, "printed nothing"),
        ("_cmd = no-such-program hunter2", {}, "cannot be run"),
        ("_cmd = echo 'hunter2", {}, "cannot be run"),
        ("_cmd = echo hunter2", {}, "expected a whole number"),
        ("_secret = slots", VAULT, "expected a whole number"),
        ("_secret = slots", {}, "needs a secrets backend"),
        ("_secret = absent", VAULT, "has no value named 'absent'"),
        ("_secret = explode", VAULT, "failed (RuntimeError)"),
        ("_secret = slots", {"AIRFLOW__SECRETS__BACKEND": "no.such.Vault"}, "No module named 'no'"),
    ],
)
def test_a_failed_command_or_secret_gives_its_cause_and_no_secret(load, line, variables, cause):
    with pytest.raises(ShunterError, match=r"parallelism_(cmd|secret) in \[core\] of") as caught:
        load(f"[core]\nparallelism{line}", **variables).get(core.PARALLELISM)
    assert cause in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_teams_commands_and_secrets_are_skipped_and_it_is_told(load, tmp_path):
    text = f"""
        [celery]
        broker_url_cmd = touch {tmp_path}/ran
        [team_a=celery]
        broker_url_cmd = touch {tmp_path}/ran
        [team_a=celery_queue_brokers]
        gpu_cmd = touch {tmp_path}/ran
    """
    team = load(text, **ON, **VAULT, AIRFLOW__TEAM_A___CELERY__RESULT_BACKEND_SECRET="broker").for_team("team_a")
    assert team.get(celery.RESULT_BACKEND) == ""
    with pytest.raises(ShunterError, match=r"broker_url_cmd in \[team_a=celery\] .* is skipped"):
        Brokers(team).for_queue("gpu")
    told = [sentence.split()[0] for sentence in team.skipped()]
    assert told == ["broker_url_cmd", "$AIRFLOW__TEAM_A___CELERY__RESULT_BACKEND_SECRET", "gpu_cmd"]
    assert not (tmp_path / "ran").exists()


def test_variables_in_a_value_are_expanded_and_unknown_ones_stay(load, tmp_path):
    settings = load("[celery]\nbroker_url = redis://:${WORD}$x@h/0\nssl_key = $AIRFLOW_HOME/key", WORD="w")
    assert settings.get(celery.BROKER_URL) == "redis://:w$x@h/0"
    assert settings.get(celery.SSL_KEY) == f"{tmp_path}/key"


def test_a_queue_has_its_own_broker_within_its_scope_alone(load):
    text = """
        [celery]
        broker_url = redis://main/0
        [celery_queue_brokers]
        GPU = redis://upper/0
        gpu = redis://lower/0
        top_secret = redis://secret/0
        big-disk = redis://file/0
        fetched_cmd = echo redis://command/0
        [team_a=celery]
        broker_url = redis://a/0
        [team_a=celery_queue_brokers]
        etl = redis://a-etl/0
    """
    settings = load(text, **ON, AIRFLOW__CELERY_QUEUE_BROKERS__BIG_DISK="redis://variable/0")

    def hosts(team):
        queues = ("GPU", "gpu", "top_secret", "big-disk", "fetched", "etl")
        return [Brokers(settings.for_team(team)).for_queue(queue).address.url[8:-2] for queue in queues]

    assert hosts(None) == ["upper", "lower", "secret", "variable", "command", "main"]
    assert hosts("team_a") == ["a", "a", "a", "a", "a", "a-etl"]
