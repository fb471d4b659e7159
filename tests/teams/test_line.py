"""The `[core] executor` line: its rules, its aliases, and a task's choice."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shunter.broker_config.settings import Settings
from shunter.executor import CeleryExecutor, LocalExecutor
from shunter.executor.line import Entry, parse_line
from shunter.executor.routing import Executors
from shunter.sdk import ShunterError
from tests.teams import support

IDLE, FOR_TEAMS = "tests.teams.support.Idle", "tests.teams.support.IdleForTeams"
TEAMS = ["team_a", "team_b", "team1", "x-2"]
ALIASED = "global_celery:CeleryExecutor;team1=team_celery:CeleryExecutor"


def executors(line, multi_team=True):
    environ = {"AIRFLOW__CORE__EXECUTOR": line, "AIRFLOW__CORE__MULTI_TEAM": str(multi_team)}
    return Executors(Settings(environ, path=None, sections={}, home=None), lambda: TEAMS)


def test_the_default_is_one_local_executor(load):
    found = Executors(load(), list)
    assert found.entries == [Entry("LocalExecutor")]
    with found.instance(found.choose(None, None)) as instance:
        assert isinstance(instance, LocalExecutor)


def test_a_team_may_use_its_own_executors_and_the_global_ones():
    found = executors(f"LocalExecutor;team_a=CeleryExecutor;team_b={FOR_TEAMS}")
    assert found.choose("team_a", None) == Entry("CeleryExecutor", team="team_a")
    assert found.choose("team_a", "LocalExecutor") == found.choose(None, None) == Entry("LocalExecutor")
    assert found.choose("team_b", None) == found.choose("team_b", "IdleForTeams") == Entry(FOR_TEAMS, team="team_b")


def test_the_first_in_a_block_is_its_default():
    found = executors("CeleryExecutor,LocalExecutor;team_a=LocalExecutor,CeleryExecutor")
    assert found.choose(None, None) == Entry("CeleryExecutor")
    assert found.choose("team_a", None) == Entry("LocalExecutor", team="team_a")


@pytest.mark.parametrize(
    "choice",
    [
        None,
        "team_celery",
        "CeleryExecutor",
        "shunter.executor.celery.CeleryExecutor",
        "airflow.providers.celery.executors.celery_executor.CeleryExecutor",
    ],
)
def test_these_choices_mean_the_teams_instance(choice):
    assert executors(ALIASED).choose("team1", choice) == Entry("CeleryExecutor", "team_celery", "team1")


def test_the_global_alias_and_a_team_without_a_block_get_the_global_instance():
    found = executors(ALIASED)
    assert found.choose("team1", "global_celery") == Entry("CeleryExecutor", "global_celery")
    assert found.choose("team_a", None) == Entry("CeleryExecutor", "global_celery")


@pytest.mark.parametrize("team", [None, "team_a"])
def test_another_teams_executor_cannot_be_picked(team):
    with pytest.raises(ShunterError, match="can use global_celery, not 'team_celery'"):
        executors(ALIASED).choose(team, "team_celery")


def test_an_alias_works_for_a_class_path():
    found = executors(f"LocalExecutor,mine:{IDLE}")
    assert found.choose(None, "mine") == found.choose(None, IDLE) == Entry(IDLE, "mine")
    assert type(found.instance(found.choose(None, "mine"))) is support.Idle


def test_each_entry_has_one_instance_with_its_own_teams_settings():
    found = executors(ALIASED)
    ours, theirs = (found.instance(entry) for entry in found.entries)
    assert isinstance(ours, CeleryExecutor)
    assert (ours.settings.team, theirs.settings.team) == (None, "team1")
    assert found.instance(found.choose("team1", "CeleryExecutor")) is theirs


@pytest.mark.parametrize(
    ("line", "finding", "fix"),
    [
        (";", "at least one global executor, found ';'", "Write LocalExecutor"),
        ("team_a=CeleryExecutor", "found 'team_a=CeleryExecutor' first", "Begin the line"),
        ("team_a=CeleryExecutor;LocalExecutor", "found 'team_a=CeleryExecutor' first", "with the global block"),
        ("LocalExecutor;team_a=LocalExecutor;CeleryExecutor", "'CeleryExecutor' comes after", "Move it"),
        ("LocalExecutor;CeleryExecutor", "'CeleryExecutor' is a second global block", "with `,`"),
        ("LocalExecutor;team_c=CeleryExecutor", "no team 'team_c'. Did you mean", "shunter teams create team_c"),
        (f"LocalExecutor;team_a={IDLE}", f"'team_a={IDLE}' names a class without supports_multi", "Move it"),
        ("LocalExecutor;team_a=LocalExecutor;team_a=CeleryExecutor", "'team_a' has a second block", "Join"),
        ("LocalExecutor;team_a=CeleryExecutor,b:CeleryExecutor", "CeleryExecutor appears twice", "Keep one"),
        ("LocalExecutor,shunter.executor.LocalExecutor", "LocalExecutor appears twice", "Keep one"),
        ("a:LocalExecutor;team_a=a:CeleryExecutor", "alias 'a' is used a second time", "Rename"),
        ("CeleryExecutor:LocalExecutor", "'CeleryExecutor:LocalExecutor' is the name of another", "Choose"),
        (f"IdleForTeams:LocalExecutor;team_a={FOR_TEAMS}", "is the name of another", "Choose"),
        ("LocalExecutor,team_a=CeleryExecutor", "expected `;` before each team's block", "Add it"),
        ("LocalExecutor\nteam_a=CeleryExecutor", "expected `;` before each team's block", "Add it"),
        ("LocalExecutor;Team_A=CeleryExecutor", "found 'Team_A'", "Did you mean 'team_a'?"),
        ("LocalExecutor;team_a=", "name is missing in 'team_a='", "Add it"),
        ("a:b:LocalExecutor", "found 'a:b:LocalExecutor'", "Alias:Executor"),
        ("celeryexecutor", "found 'celeryexecutor'", "Did you mean 'CeleryExecutor'?"),
        ("KubernetesExecutor", "found 'KubernetesExecutor'. Executors", "or the dotted path of a class"),
        ("no.such.Executor", "cannot import the executor no.such.Executor", "Install it"),
        ("os.path.join", "os.path.join is not one", "subclass of shunter.executor.Executor"),
        ("shunter.executor.Executor", "lacks adopt, cancel, shutdown, submit", "Define them"),
    ],
)
def test_a_broken_rule_is_quoted_with_its_source_and_its_fix(line, finding, fix):
    with pytest.raises(ShunterError, match=r"^\[core\] executor in \$AIRFLOW__CORE__EXECUTOR: ") as caught:
        executors(line)
    assert finding in str(caught.value)
    assert fix in str(caught.value)


def test_a_teams_block_is_an_error_while_teams_are_off():
    with pytest.raises(ShunterError, match=r"team 'team_a', but teams are off. Set \[core\] multi_team = True"):
        executors("LocalExecutor;team_a=CeleryExecutor", multi_team=False)


def test_the_line_by_which_airflow_uses_our_executor_is_read():
    ours = "CeleryExecutor:shunter.airflow.CeleryExecutor"
    assert executors(f"{ours};team_a={ours}").choose("team_a", "CeleryExecutor").team == "team_a"


def test_an_unset_line_does_not_leave_a_teams_broker_or_a_queue_unused(load):
    found = Executors(load("[core]\nmulti_team = True\n[team_a=celery]\nbroker_url = redis://127.0.0.1:1/0"), list)
    with pytest.raises(ShunterError, match="Add `executor = LocalExecutor;team_a=CeleryExecutor`"):
        found.destination("team_a", None, None)
    with pytest.raises(ShunterError, match=r"the queue 'gpu' would go unused.*Add `executor = CeleryExecutor`"):
        found.destination(None, None, "gpu")
    assert executors("LocalExecutor").destination(None, None, "gpu").entry == Entry("LocalExecutor")


@st.composite
def sound_lines(draw, classes=("LocalExecutor", "CeleryExecutor", FOR_TEAMS)):
    """Entries, and one way to type them."""
    entries, blocks = [], []

    def spaced(word):
        return draw(st.sampled_from(["", " ", "\t", "\n  "])) + word + draw(st.sampled_from(["", " ", "\n"]))

    for team in [None, *draw(st.lists(st.sampled_from(TEAMS), unique=True))]:
        words = []
        for name in draw(st.lists(st.sampled_from(classes), min_size=1, unique=True)):
            alias = f"alias-{len(entries)}" if draw(st.booleans()) else None
            entries.append(Entry(name, alias, team))
            words.append((f"{spaced(alias)}:" if alias else "") + spaced(name))
        blocks.append((f"{spaced(team)}=" if team else "") + ",".join(words))
    return entries, ";".join(blocks) + draw(st.sampled_from(["", ";", " ; "]))


@given(sound_lines())
def test_spaces_line_breaks_and_a_last_semicolon_change_nothing(case):
    entries, line = case
    assert parse_line(line) == entries


@given(sound_lines(), st.data())
def test_a_repeated_block_or_executor_is_always_refused(case, data):
    entries, line = case
    entry = data.draw(st.sampled_from(entries))
    with pytest.raises(ShunterError, match=r"second|comes after"):
        parse_line(f"{line};{entry.team or ''}={entry.executor}")
    with pytest.raises(ShunterError, match="appears twice"):
        parse_line(f"{line.rstrip('; ')},{entries[-1].executor}")


@given(st.lists(st.sampled_from([*";,=:. \n", "LocalExecutor", "a.B", "team_a", "é"]) | st.text(max_size=2)))
def test_any_text_is_refused_or_keeps_every_rule_and_loses_no_executor(pieces):
    line = "".join(pieces)
    with suppress(ShunterError):
        entries = parse_line(line)
        teams = [entry.team for entry in entries]
        assert teams[0] is None
        assert teams == sorted(teams, key=teams.index)
        assert len({(entry.team, entry.executor) for entry in entries}) == len(entries)
        assert len(entries) == sum(block.count(",") + 1 for block in line.split(";") if block.strip())


@given(sound_lines(), st.sampled_from([None, *TEAMS]))
def test_no_choice_reaches_another_team_and_a_stored_choice_finds_the_same_entry(case, team):
    entries, line = case
    found = executors(line)
    for choice in {name for entry in entries for name in (entry.alias, entry.executor, entry.class_name)}:
        usable = [
            entry
            for scope in (team, None)
            for entry in entries
            if entry.team == scope and choice in (None, entry.alias, entry.executor, entry.class_name)
        ]
        if usable:
            assert found.choose(team, choice) == found.choose(team, usable[0].label) == usable[0]
        else:
            with pytest.raises(ShunterError):
                found.choose(team, choice)
