"""Dags from their files to their results."""


def test_values_pass_downstream_and_fan_out(dags, either_executor):
    dags.write(
        "etl.py",
        """
        @dag(params={"factor": 2})
        def etl():
            @task
            def extract():
                print("extracting")
                return {"numbers": [1, 2, 3], "unit": "kg"}

            @task
            def scale(number, params, map_index):
                return [map_index, number * params["factor"]]

            @task.bash
            def report(pairs, unit):
                return f"echo first; echo {sum(pair[1] for pair in pairs)} {unit}"

            found = extract()
            report(scale.expand(number=found["numbers"]), unit=found["unit"])

        etl()
        """,
    )
    dags.serve()
    results = dags.run("etl", "--conf", '{"factor": 10}')
    assert list(results)[-2:] == ["scale", "report"]
    assert results["extract"]["stdout"] == "extracting\n"
    assert results["scale"]["result"] == [[0, 10], [1, 20], [2, 30]]
    assert (results["report"]["stdout"], results["report"]["result"]) == ("first\n60 kg\n", "60 kg")
    assert results["report"]["executor"] == either_executor
    assert results["report"].keys() == dags.site.run(["true"])["1"].keys()


def test_options_and_failures(dags):
    dags.write(
        "odd.py",
        """
        @task(retries=2, retry_delay=0)
        def flaky(attempt):
            assert attempt == 2

        @task(execution_timeout=timedelta(seconds=0.5))
        def slow():
            time.sleep(600)

        @task
        def same(value):
            return value

        @task
        def opaque():
            return object()

        @task.bash
        def shell():
            return "exit 3"

        def named(name):
            return same.override(task_id=name)

        with DAG("odd"):
            flaky(), opaque()
            [slow(), shell()] >> named("after")(1)
            number = same(1)
            named("no_list").expand(value=number)
            named("no_item")(number["key"])
            named("gathered")(named("none").expand(value=[]))
            named("many").expand(value=range(4))
        """,
    )
    dags.site.set("core", max_map_length=3)
    dags.serve()
    results = dags.run("odd", status=1)
    assert (results["flaky"]["state"], results["flaky"]["attempts"]) == ("success", 2)
    assert (results["after"]["state"], results["gathered"]["result"]) == ("upstream_failed", [])
    assert results["shell"]["exit_code"] == 3
    for name, cause in {
        "slow": "timed out",
        "opaque": "JSON",
        "no_list": "expected a list for 'value', found int",
        "no_item": "has no item 'key'",
        "many": "may make 3 tasks, found 4",
    }.items():
        assert results[name]["state"] == "failed" and cause in results[name]["reason"], results[name]


def test_annotations_may_name_what_only_a_type_checker_imports(dags):
    dags.define("typed", "@task\ndef echo(value: Unimported) -> Unimported:\n    return value\necho(7)")
    dags.serve()
    assert dags.run("typed")["echo"]["result"] == 7


def test_a_large_dag_gives_each_task_its_own_arguments(dags):
    """Its tasks' processes leave the Dag's function early."""
    dags.write(
        "wide.py",
        """
        @dag
        def wide():
            @task
            def double(number):
                return 2 * number

            @task
            def total(numbers):
                return sum(numbers)

            total([double(number) for number in range(100)])

        wide()
        """,
    )
    dags.serve()
    results = dags.run("wide")
    assert (results["double__7"]["result"], results["total"]["result"]) == (14, 9900)
