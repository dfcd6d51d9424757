"""What needs a worker process of its own: signals, crashes, fork() and exit."""

import signal

import pytest

from tests.support.channels import counts, fill, listed, wait_for_messages, waiting
from tests.support.redis import free_port
from tests.support.wait import wait_until


def test_sigterm_lets_the_job_finish_and_returns_the_rest(worker, other, name):
    fill(other, name, 5)
    process = worker("print(message.body); input()", prefetch=5)
    assert process.stdout.readline() == "0\n"
    process.send_signal(signal.SIGTERM)
    assert process.communicate("\n", 30) == ("", "")
    assert process.returncode == 0
    assert [(message.body, message.attempt) for message in other.peek(name)] == [(n, 1) for n in range(1, 5)]


def test_sigterm_stops_an_idle_worker(worker, other, name):
    other.channel(name)
    process = worker("pass")
    wait_until(lambda: listed(other, name)["readers"])
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0


def test_a_message_that_keeps_killing_its_worker_dies_alone(worker, other, name):
    other.channel(name, max_attempts=2, backoff=0)
    fill(other, name, 200)
    done = set()
    for _ in range(5):
        process = worker("os.kill(os.getpid(), 9) if message.body == 100 else print(message.body)", prefetch=200)
        wait_until(lambda: process.poll() is not None or counts(other, name) == (0, 0))  # noqa: B023
        process.terminate()
        done |= set(map(int, process.stdout))
        wait_until(lambda: counts(other, name)[1] == 0)
        if process.wait() == 0:
            break
    assert done == set(range(200)) - {100}
    assert wait_until(lambda: listed(other, f"{name}.dead") and waiting(other, f"{name}.dead")) == [100]


@pytest.mark.slow
def test_a_worker_that_freezes_the_interpreter_keeps_its_message(worker, other, name):
    fill(other, name, 1)
    # PyDLL does not release the GIL.
    process = worker("print(message.attempt); import ctypes; ctypes.PyDLL(None).sleep(25)")
    assert process.stdout.readline() == "1\n"
    assert other.channel(name).receive(22) is None
    wait_until(lambda: counts(other, name) == (0, 0))
    process.terminate()
    assert process.communicate(timeout=30) == ("", "")


def test_a_script_that_never_closes_still_commits_its_acks(spawn, other, name):
    fill(other, name, 100)
    process = spawn("""
        loop = iter(Client().channel(NAME, prefetch=100))
        for _ in range(60):
            next(loop).ack()
    """)
    assert process.communicate(timeout=60) == ("", "")
    assert [(message.body, message.attempt) for message in other.peek(name, 0, 99)] == [(n, 1) for n in range(60, 100)]


def test_a_forked_child_gets_its_own_connection(spawn, other, name):
    fill(other, name, 2)
    process = spawn("""
        import warnings
        # From 3.12, Python says so of any process that has a thread.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
        with Client() as client, client.channel(NAME) as channel, client.channel() as private:
            held = channel.receive()
            if os.fork() == 0:
                try:
                    held.ack()
                except DeliveryLost:
                    channel.receive().ack()
                    client.send("child", private.name)
                sys.exit()
            os.wait()
            held.ack()
            print(private.receive(30).body)
    """)
    assert process.communicate(timeout=60) == ("child\n", "")
    assert counts(other, name) == (0, 0)


def test_a_forked_child_is_refused_its_parents_asyncio_client(spawn):
    process = spawn("""
        async def main():
            async with AsyncClient() as client:
                if os.fork() == 0:
                    try:
                        asyncio.run(client.call("PING"))
                    except RedMQError as error:
                        print(error)
                    os._exit(0)
                os.wait()
                print(await client.call("PING"))
        asyncio.run(main())
    """)
    refusal, pong = process.communicate(timeout=60)[0].splitlines()
    assert ("after fork()" in refusal, pong) == (True, "PONG")


def test_an_asyncio_client_that_never_connected_serves_each_child(spawn, other, name):
    process = spawn("""
        client = AsyncClient()
        for child in range(2):
            if os.fork() == 0:
                asyncio.run(client.send(child, NAME))
                os._exit(0)
            os.wait()
        asyncio.run(client.send("parent", NAME))
    """)
    assert process.wait(60) == 0
    assert waiting(other, name) == [0, 1, "parent"]


def test_a_child_first_used_while_the_broker_is_down_connects_later(spawn, proxy, server, other, name):
    process = spawn(f"""
        client = Client({proxy.url!r}, timeout=0.5)
        if os.fork() == 0:
            print("forked")
            input()
            for _ in range(60):
                try:
                    sys.exit(client.send("late", NAME).routed - 1)
                except Unavailable:
                    print("down")
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert process.stdout.readline() == "forked\n"
    proxy.target_port = free_port()
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "down\n"
    proxy.target_port = server.port
    assert process.wait(60) == 0
    assert waiting(other, name) == ["late"]


def test_a_job_that_keeps_calling_exit_ends_its_workers_and_reaches_the_dead_letters(worker, other, name):
    other.channel(name, max_attempts=2, backoff=0)
    fill(other, name, 1)
    for attempt in 1, 2:
        process = worker("sys.exit(3)")
        assert f"attempt {attempt} at message" in process.communicate(timeout=60)[1]
        assert process.returncode == 3
    assert wait_for_messages(other, f"{name}.dead", 1)[0].death.error == "SystemExit: 3"


def test_ctrl_c_during_a_job_uses_no_attempt(worker, other, name):
    fill(other, name, 1)
    assert worker("raise KeyboardInterrupt").wait(60) != 0
    wait_until(lambda: counts(other, name) == (1, 0))
    assert other.peek(name)[0].attempt == 1


def test_the_client_imports_neither_twisted_nor_the_server(spawn):
    process = spawn("print([name for name in sys.modules if name.startswith(('twisted', 'redmq_server'))])")
    assert process.communicate(timeout=60) == ("[]\n", "")
