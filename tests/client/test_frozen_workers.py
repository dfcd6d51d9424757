"""Workers that stop running while their connections stay open."""

import signal
import time

import msgspec
import pytest

from redmq_client.protocol.wire import RECALL_SECONDS, Hello, Report, encode
from tests.client.conftest import ASYNCIO, BLOCKING
from tests.protocols.native.helpers import Raw
from tests.support.channels import browse, counts, fill
from tests.support.wait import wait_until

COUNT = 6000
# The 64 that a report can cover in advance, and the one that was in hand when it was written.
MOST_KEPT = 65


def stalling(how):
    return f"if message.body == 3000: print('stalls'); {how}\n    if message.body >= 3000: print(message.body)"


@pytest.mark.parametrize(
    "program", [BLOCKING, pytest.param(ASYNCIO, marks=pytest.mark.slow)], ids=["blocking", "asyncio"]
)
def test_a_stopped_worker_loses_its_read_ahead_and_does_not_run_it_on_waking(spawn, other, name, program):
    fill(other, name, COUNT)
    work = stalling("os.kill(os.getpid(), __import__('signal').SIGSTOP)")
    process = spawn(program.format(work=f"    {work}", prefetch=1000))
    assert process.stdout.readline() == "stalls\n"
    assert counts(other, name)[1] > 400
    wait_until(lambda: counts(other, name)[1] <= MOST_KEPT, timeout=RECALL_SECONDS + 2)
    with other.channel(name) as channel:
        taken = [message.ack() or message for message in channel.messages(idle=0)]
    bodies = [message.body for message in taken]
    assert bodies == list(range(bodies[0], COUNT))
    assert bodies[0] > 3000
    assert {message.attempt for message in taken} == {1}
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: counts(other, name) == (0, 0))
    process.terminate()
    assert process.stdout.read().split() == list(map(str, range(3000, bodies[0])))
    assert process.stderr.read() == ""


@pytest.mark.slow
def test_a_fast_worker_that_meets_a_long_job_holding_the_gil_keeps_that_message(worker, other, name):
    fill(other, name, COUNT)
    process = worker(stalling(f"__import__('ctypes').PyDLL(None).sleep({RECALL_SECONDS + 4})"))
    assert process.stdout.readline() == "stalls\n"
    wait_until(lambda: counts(other, name)[1] <= MOST_KEPT)
    time.sleep(1)
    assert browse(other, name)[0].body > 3000
    wait_until(lambda: counts(other, name) == (0, 0))
    process.terminate()
    assert process.stdout.read().split() == list(map(str, range(3000, COUNT)))
    assert process.stderr.read() == ""


@pytest.mark.slow
def test_nothing_is_taken_from_a_live_worker_a_single_active_one_or_one_that_gives_no_reach(server, other, name):
    live, sole, unknown = names = [f"{name}.{kind}" for kind in ("live", "sole", "unknown")]
    other.channel(sole, single_active=True)
    for each in names:
        fill(other, each, 10)
    loop = iter(other.channel(live, prefetch=10))
    next(loop)
    with Raw(server.port) as silent:
        silent.ask("MUX", 1, encode(Hello(name)))
        silent.write(("MUXREAD", 1, sole), ("MUXREPORT", encode(Report(1, 0, 10, 0, reach=0))))
        silent.write(("MUXREAD", 2, unknown), ("MUXREPORT", msgspec.msgpack.encode([2, 0, 10, 0, [], []])))
        time.sleep(RECALL_SECONDS + 2)
        assert [counts(other, each) for each in names] == [(0, 10)] * 3
