"""The same Dags under the stock executor and workers, and under ours."""

from tests.airflow.examples import FILES
from tests.airflow.stack import wait_until

FEATURES = {
    "flaky": ("success", 2),
    "fails": ("failed", 1),
    "never": ("upstream_failed", 0),
    "killed": ("failed", 1),
    "times_out": ("failed", 1),
    "deferred": ("success", 1),
    "rescheduled": ("success", 1),
}


def example_dags(stack):
    found = stack.api("dags?limit=100&bundle_name=examples")["dags"]
    return len({dag["relative_fileloc"] for dag in found}) == len(FILES) and [dag["dag_id"] for dag in found]


def run_all(stack, dags, logical_date):
    runs = {dag: stack.trigger(dag, logical_date) for dag in [*dags, "features"]}
    states = {dag: run.finish(timeout=800) for dag, run in runs.items()}
    features = runs["features"]
    wait_until(lambda: len(features.notes("callbacks")) == 4, "the callbacks")
    assert {each["callback"] for each in features.notes("callbacks")} == {"retry", "success", "failure", "dag failure"}
    assert states["features"] == FEATURES
    return states, {each["worker"] for each in features.notes("pokes")}


def test_example_dags_end_as_under_the_stock_executor(stack):
    dags = wait_until(lambda: example_dags(stack), "the examples to be parsed", pause=2)
    # Two Tuesdays of the same parity, as some examples branch on the date.
    stack.scheduler(stock=True)
    stock_worker = stack.stock_worker("-c", 8)
    stock, workers = run_all(stack, dags, "2026-03-03T00:00:00Z")
    assert workers == {None}
    stack.end(stock_worker)

    stack.scheduler()
    stack.worker("-c", 8)
    ours, workers = run_all(stack, dags, "2026-03-17T00:00:00Z")
    assert None not in workers
    assert ours == stock

    ends = [end for tasks in ours.values() for end in tasks.values()]
    print(f"{len(ours)} Dags, {len(ends)} tasks")
    assert {state for state, _ in ends} >= {"success", "skipped", "failed", "upstream_failed"}
    assert ours["tutorial_taskflow_api"]["load"] == ours["example_dynamic_task_mapping"]["add_one[2]"] == ("success", 1)
