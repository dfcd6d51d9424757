"""Jobs that raise what is not an `Exception`, and the cancellations that they resemble."""

import asyncio
import contextlib
import logging

import pytest

from redmq_client import AsyncClient
from tests.support.channels import counts, fill, wait_for_messages


class Abort(BaseException):
    pass


async def await_a_cancelled_task(message):
    task = asyncio.create_task(asyncio.sleep(60))
    task.cancel()
    await task


async def do_so_within_the_message(message):
    async with message:
        await await_a_cancelled_task(message)


async def cancel_own_task(message):
    asyncio.current_task().cancel()
    await asyncio.sleep(60)


async def cancel_own_task_and_return(message):
    asyncio.current_task().cancel()


async def abort(message):
    raise Abort


def failures_logged(caplog):
    return sum(record.levelno == logging.ERROR for record in caplog.records)


@pytest.mark.parametrize(
    "job", [await_a_cancelled_task, do_so_within_the_message, cancel_own_task, cancel_own_task_and_return, abort]
)
def test_an_asyncio_job_is_logged_retried_and_dead_lettered(server, other, name, caplog, job):
    async def main():
        async with AsyncClient(server.url) as client, client.channel(name, max_attempts=2, backoff=0) as channel:
            worker = asyncio.create_task(channel.consume(job))
            letters = await asyncio.to_thread(wait_for_messages, other, f"{name}.dead", 1)
            assert not worker.done()
            channel.stop()
            await worker
            return letters

    fill(other, name, 1)
    assert [letter.death.attempts for letter in asyncio.run(main())] == [2]
    assert failures_logged(caplog) == 2


@pytest.mark.parametrize("error", [asyncio.CancelledError(), GeneratorExit(), BaseExceptionGroup("jobs", [Abort()])])
def test_a_blocking_job_is_logged_retried_and_dead_lettered(other, name, caplog, background, error):
    def job(message):
        raise error

    fill(other, name, 1)
    channel = other.channel(name, max_attempts=2, backoff=0)
    worker = background(channel.consume, job)
    assert wait_for_messages(other, f"{name}.dead", 1)[0].death.attempts == 2
    channel.stop()
    worker.result(30)
    assert failures_logged(caplog) == 2


@pytest.mark.parametrize(("swallowed", "left"), [((), 3), (asyncio.CancelledError, 1)])
def test_cancelling_consume_ends_it_even_if_its_jobs_swallow_that(server, other, name, caplog, swallowed, left):
    async def main():
        started = asyncio.Barrier(3)

        async def job(message):
            async with message:
                with contextlib.suppress(swallowed):
                    await started.wait()
                    await asyncio.sleep(60)

        async with AsyncClient(server.url) as client, client.channel(name) as channel:
            worker = asyncio.create_task(channel.consume(job, threads=2))
            await started.wait()
            worker.cancel()
            await asyncio.wait([worker], timeout=20)
            assert worker.cancelled()

    fill(other, name, 3)
    asyncio.run(main())
    assert counts(other, name) == (left, 0)
    assert {message.attempt for message in other.peek(name)} == {1}
    assert failures_logged(caplog) == 0
