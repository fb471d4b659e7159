"""Tasks that wait for a person."""


def test_questions_need_no_slot_and_no_triggerer_and_outlast_the_scheduler(dags):
    dags.write(
        "asks.py",
        """
        @task
        def approve(event, build=None):
            return [event, build] if event else ask("Ship it?", options=["yes", "no"], kwargs={"build": 7})

        @task
        def name():
            ask("Which <b>name</b>?")

        @task
        def late(default):
            ask("Anyone?", default=default, timeout=0.1)

        with DAG("asks"):
            approve(), name(), late("nobody"), late(None), late(False)
        """,
    )
    dags.site.set("core", parallelism=1)
    _, scheduler = dags.serve()
    run = dags.trigger("asks")
    dags.wait_for_state("failed", 2)
    dags.wait_for_state("awaiting_input", 2)
    scheduler.kill()
    asked = [(each["task"], each["question"], each["options"]) for each in dags.listing("questions")]
    assert asked == [("approve", "Ship it?", ["yes", "no"]), ("name", "Which <b>name</b>?", None)]
    assert "shunter dags answer 1 approve yes|no" in dags.site.shunter("why", "last", "approve").stdout
    for name, text, status, said in [
        ("approve", "maybe", 2, "expected one of 'yes', 'no'"),
        ("approve", "yes", 0, "has its answer"),
        ("approve", "no", 2, "is waiting for an answer"),
        ("name", "$(é)", 0, "has its answer"),
    ]:
        done = dags.site.shunter("dags", "answer", "last", name, text)
        assert done.returncode == status and said in done.stderr
    dags.start("scheduler")
    results = run.finish(1)
    assert [results[name]["result"] for name in ("approve", "name", "late")] == [["yes", 7], "$(é)", "nobody"]
    assert results["name"]["reason"].startswith("answered by ")
    assert results["late__1"]["reason"] == "timed out after waiting 0.1 s for an answer"
    assert "expected text for the question and the default" in results["late__2"]["reason"]
