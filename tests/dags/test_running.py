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


def test_a_task_defers_and_then_asks(dags):
    dags.write(
        "waits.py",
        """
        @task
        def pause(event):
            return event or defer(TimeDeltaTrigger(0.1))

        @task
        def approve():
            ask("Ship it?", options=["yes", "no"])

        with DAG("waits"):
            pause() >> approve()
        """,
    )
    dags.serve("triggerer")
    run = dags.trigger("waits")
    dags.wait_for_state("awaiting_input")
    assert "Ship it?" in dags.site.shunter("dags", "questions").stdout
    assert dags.site.shunter("dags", "answer", "last", "approve", "yes").returncode == 0
    assert run.finish()["approve"]["result"] == "yes"
    assert "1 (success)" in dags.site.shunter("dags", "list").stdout
