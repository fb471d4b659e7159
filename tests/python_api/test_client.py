"""The Python API behaves like any concurrent.futures executor."""

import asyncio
import concurrent.futures as futures
import functools
import itertools
import os
import sys
import traceback

import pytest

from shunter import Client, ShunterError, Task, TaskFailed
from tests import functions
from tests.harness import Process, wait_until
from tests.harness.processes import is_alive


@pytest.fixture
def local(site):
    client = Client(config=site.settings())
    yield client
    client.shutdown(cancel_futures=True)


@pytest.fixture
def client(either_executor, request):
    return request.getfixturevalue("local")


def test_functions_and_commands_give_their_results(client, tmp_path):
    value = {"text": "é\0", "numbers": [2**70, 0.1, None, True]}
    assert client.submit(functions.echo, value).result() == value
    assert client.submit(functools.partial(functions.add, 1), b=2).result() == 3
    assert client.submit(functions.add_later, 1, 2).result() == 3
    assert client.submit(functions.nothing).result() is None
    assert client.submit(Task(call="tests.functions:add", args=[4])).result() == 4
    assert len({os.getpid(), *(client.submit(functions.pid).result() for _ in range(2))}) == 3
    done = client.submit('echo "$1"; echo warned >&2', "a; exit 1").result()
    assert (done.stdout, done.stderr, done.exit_code) == ("a; exit 1\n", "warned\n", 0)
    assert client.submit(["echo", "$HOME"], tmp_path, 7).result().stdout == f"$HOME {tmp_path} 7\n"
    assert os.fsencode(client.submit(r"printf '\377'").result().stdout) == b"\xff"


def test_map_with_a_buffer_reads_its_input_as_it_goes(local):
    numbers = itertools.count()
    results = local.options(retries=1).map(functions.add, numbers, buffersize=2)
    assert list(itertools.islice(results, 10)) == list(range(10))
    assert next(numbers) == 12


def test_map_keeps_order_and_as_completed_does_not(client, ledger):
    assert list(client.map(functions.add, range(200), range(200))) == list(range(0, 400, 2))
    assert [each.stdout for each in client.map(["echo"], "ab")] == ["a\n", "b\n"]
    slow, quick = client.submit(ledger.held()), client.submit("true")
    completed = futures.as_completed([slow, quick], timeout=60)
    assert next(completed) is quick
    ledger.open_gate()
    assert next(completed) is slow


def test_asyncio_can_await_and_cancel(local, ledger):
    async def main():
        sums = await asyncio.gather(*(asyncio.wrap_future(local.submit(functions.add, n, 1)) for n in range(3)))
        assert await asyncio.get_running_loop().run_in_executor(local, functions.add, 2, 2) == 4
        held = asyncio.wrap_future(local.submit(ledger.held()))
        await asyncio.to_thread(ledger.wait_for_starts, 1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(held, 0.01)
        return sums

    assert asyncio.run(main()) == [1, 2, 3]
    wait_until(lambda: not is_alive(ledger.lines("start")[0].pid), "the cancelled task to end")


def test_a_remote_exception_arrives_as_itself_with_its_traceback(client):
    with pytest.raises(functions.Refused, match=r"^not today$") as caught:
        client.submit(functions.refuse, "not today").result()
    assert "in refuse\n    raise Refused(message)" in "".join(traceback.format_exception(caught.value))
    missing = client.submit(os.stat, "no-such-file").exception()
    assert isinstance(missing, FileNotFoundError) and missing.errno == 2
    assert "no-such-file" in "".join(traceback.format_exception_only(missing))


def test_other_failures_are_task_failed(local, site):
    failed = local.submit("echo out; echo err >&2; exit 3").exception()
    assert isinstance(failed, TaskFailed)
    assert (failed.exit_code, failed.stdout, failed.stderr) == (3, "out\n", "err\n")
    for future, cause in [
        (local.options(timeout=0.1).submit(functions.nap, 60), "timed out"),
        (local.submit(Task(call="no_such_module:f")), "cannot import"),
        (local.submit(sys.exit, "bye"), "bye"),
        (local.submit(Task(call="wave:open", args=[__file__])), "RIFF"),
    ]:
        assert isinstance(future.exception(), TaskFailed) and cause in str(future.exception())
    assert "must be JSON" in str(local.submit(os.urandom, 1).exception())


def test_cancel_stops_a_running_task_and_wakes_those_who_wait(client, ledger):
    held = client.submit(ledger.held())
    later = client.options(after=held).submit(ledger.command())
    pid = ledger.wait_for_starts(1)[0].pid
    assert held.cancel() and held.cancel() and held.cancelled()
    assert futures.wait([held, later], timeout=60).not_done == set()
    wait_until(lambda: not is_alive(pid), "the task to end")
    assert len(ledger.starts) == 1
    done = client.submit("true")
    assert done.result() and not done.cancel()


def test_after_orders_tasks_whether_or_not_the_first_has_ended(client, ledger):
    ended, failed = client.submit("true"), client.submit("false")
    futures.wait([ended, failed])
    held = client.submit(ledger.held())
    last = client.options(after=[ended, held]).submit(ledger.command())
    with pytest.raises(TaskFailed, match=repr(failed.id)):
        client.options(after=[failed]).submit(ledger.command()).result()
    ledger.wait_for_starts(1)
    assert list(ledger.starts) == [held.id]
    ledger.open_gate()
    last.result()
    assert list(ledger.ends) == [held.id, last.id]


def test_options_add_up_and_leave_the_client_as_it_was(site, celery_broker, tmp_path):
    site.worker("-q", "a", name="a")
    site.worker("-q", "b", name="b")
    site.set("shunter", retry_delay=0)
    with Client(config=site.settings(), queue="a") as client:
        there = client.options(queue="b", env={"A": "1"}).options(cwd=site.home, retries=1)
        done = there.submit('test "$SHUNTER_ATTEMPT" = 2 && echo "$A" "${PWD##*/}"').result()
        assert (done.worker, done.stdout) == ("b@test", "1 home\n")
        assert client.submit("true").result().worker == "a@test"
    assert f"run {client.run}: 2 succeeded" in site.shunter("resume", "last").stderr


def test_arguments_are_taken_at_submit(local):
    value = [1]
    future = local.submit(functions.echo, value)
    value.append(2)
    assert future.result() == [1]


@pytest.mark.parametrize(
    ("submit", "cause"),
    [
        (lambda client: client.submit(lambda: 1), "top level of a module"),
        (lambda client: client.submit([].append, 1), "top level of a module"),
        (lambda client: client.submit(functions.echo, b"bytes"), "must be JSON"),
        (lambda client: client.submit(functions.echo, {1: 2}), "keys are strings"),
        (lambda client: client.submit(functions.echo, "x" * (1 << 20)), "1 MiB"),
        (lambda client: client.submit("true", timeout=1), "See options"),
        (lambda client: client.submit(42), "expected a function"),
        (lambda client: client.submit(["echo", None]), "must be text"),
        (lambda client: client.options(retries="2").submit("true"), "whole number"),
        (lambda client: client.submit(Task(call="os:getcwd", args="ab")), "'args' must be a list"),
        (lambda client: client.submit(Task(call="os:getcwd", kwargs=[1])), "'kwargs' must be a dict"),
        (lambda client: client.submit(Task(call=os.getcwd)), "'call' must be text"),
        (lambda client: client.submit(Task("true", env=["A=b"])), "'env' must be a dict"),
        (lambda client: client.submit(Task("true", args=None)), "'args' must be a list"),
        (lambda client: client.submit(Task("true", after=None)), "'after' must be a list"),
        (lambda client: client.submit(Task("true", executor=["LocalExecutor"])), "'executor' must be printable"),
        (lambda client: client.options(queue="gpu").submit("true"), "would go unused"),
        (lambda client: client.options(after=[futures.Future()]).submit("true"), "futures of this client"),
        (lambda client: client.options(after=futures.Future()).submit("true"), "futures of this client"),
    ],
)
def test_what_cannot_travel_is_refused_at_submit(local, submit, cause):
    with pytest.raises(ShunterError, match=cause):
        submit(local)
    assert local.run is None


def test_leaving_the_block_waits_even_after_an_error(site):
    with pytest.raises(KeyError), Client(config=site.settings()) as client:
        future = client.submit("sleep 0.2")
        raise KeyError
    assert future.done() and future.result().exit_code == 0
    with pytest.raises(RuntimeError, match="after shutdown"):
        client.submit("true")


def test_threads_and_callbacks_may_submit(local):
    with futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: local.submit(functions.add, n).result(), range(40))) == list(range(40))
    chained = futures.Future()
    local.submit("sleep 0.1").add_done_callback(lambda _: chained.set_result(local.submit(functions.add, 1)))
    assert chained.result(60).result(60) == 1


def script(site, text):
    argv = [sys.executable, "-c", f"from shunter import Client\n{text}"]
    return site.keep(Process("script", argv, site.folder / "script", env=site.env, cwd=site.folder))


def test_a_script_that_forgets_to_wait_still_finishes_its_tasks(site, ledger):
    process = script(site, f"Client().submit({ledger.command('sleep 0.3')!r})")
    assert (process.wait(), process.logs(), ledger.ends) == (0, "", {"1": 1})


def test_a_function_of_the_script_itself_is_refused_with_the_way_out(site):
    process = script(site, "def work(): pass\nClient().submit(work)")
    assert process.wait() == 1 and "Move it to a module" in process.stderr()


@pytest.mark.parametrize("waiting", ["future.result()", "pass", "list(client.map(held, [1]))"])
def test_ctrl_c_cancels_and_the_run_can_be_resumed(site, ledger, waiting):
    text = f"held = {ledger.held()!r}\nwith Client() as client:\n future = client.submit(held)\n {waiting}"
    process = script(site, text)
    started = ledger.wait_for_starts(2 if "map" in waiting else 1)
    process.kill("SIGINT")
    assert process.wait() != 0
    assert "shunter resume 1" in process.stderr()
    assert not any(is_alive(line.pid) for line in started)
    ledger.open_gate()
    assert site.shunter("resume", "last").returncode == 0
    assert ledger.ends == {line.task: 1 for line in started}
