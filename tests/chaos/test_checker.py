from tests.chaos.checker import check

ONCE = ["1 start a w1@test", "2 end a w1@test"]
AGAIN = ["30 start a w2@test", "31 end a w2@test"]
RECORDED = {"a": ["success"]}


def counts(lines, recorded=RECORDED, announced=None):
    return check(lines, ["a"], recorded, announced or {}).counts


def fault(kind, target, begin):
    return [f"{begin} begin {kind} {target}", f"{begin + 1} over {kind} {target}"]


def test_a_task_without_an_end_or_a_record_is_lost():
    assert counts(ONCE) == (0, 0, 0)
    assert counts(ONCE[:1]) == counts(ONCE, recorded={}) == counts(ONCE, recorded={"a": ["failed"]}) == (1, 0, 0)


def test_two_records_or_two_announcements_are_two_final_states():
    assert counts(ONCE, recorded={"a": ["success", "success"]}) == (0, 1, 0)
    assert counts(ONCE, announced={("a", "redis 1"): {"w1", "w2"}}) == (0, 1, 0)


def test_only_a_timely_fault_of_its_own_worker_explains_a_repeat():
    assert counts([*ONCE, *fault("kill-worker", "w1", 2.5), *AGAIN]) == (0, 0, 0)
    for other in (
        [],
        fault("kill-worker", "w1", 20),
        fault("kill-worker", "w3", 2.5),
        fault("freeze-worker", "w1", 2.5),
        fault("empty-redis", "redis", 2.5),
        fault("kill-submitter", "submitter", 2.5),
    ):
        assert counts([*ONCE, *other, *AGAIN]) == (0, 0, 1)


def test_a_freeze_explains_only_a_start_at_the_moment_of_thawing():
    def frozen(begin, over):
        return counts([f"{begin} begin freeze-worker-past-lease w2", *ONCE, f"{over} over freeze w2", *AGAIN])

    assert frozen(0, 29.9) == (0, 0, 0)
    assert frozen(0, 20) == frozen(5, 29.9) == (0, 0, 1)
