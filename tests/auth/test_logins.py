import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest

from redmq_client import AccessDenied, AsyncClient, Client, Conflict, Invalid
from tests.auth.doors import Login


def test_a_wrong_password_and_an_unknown_user_are_refused_alike_slowly_and_logged(server, add_user, name):
    texts = set()
    for login in (add_user()._replace(password="hunter2"), Login(server, f"{name}\n\x1b[31m", "hunter2", name)):
        started = time.monotonic()
        with pytest.raises(AccessDenied) as refusal:
            login.client()
        assert time.monotonic() - started >= 1
        texts.add(str(refusal.value))
        assert f"Refused a login as {login.user!r} from 127.0.0.1" in server.log
    assert len(texts) == 1
    assert "hunter2" not in server.log + texts.pop()


def test_only_an_argon2_hash_is_stored_and_listings_have_none(server, owner, add_user, name):
    add_user()
    stored = b"".join(server.redis().hvals("redmq:topology:{%control}"))
    assert b"$argon2id$" in stored
    assert b"secret" not in stored
    assert name in str(owner.users())
    assert "argon2id" not in str(owner.users())


def test_a_changed_password_holds_at_once_on_every_front_end(add_user):
    old = add_user()
    with old.client() as user:
        user.set_password(old.user, "p@ss:/wörd")
    new = old._replace(password="p@ss:/wörd")
    new.client().close()
    new.amqp().close()
    assert new.http("GET", "whoami")["name"] == new.user
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        old.amqp()


def test_an_empty_password_and_a_bad_pattern_are_refused(client, name):
    with pytest.raises(Invalid, match="password"):
        client.add_user(name, "")
    with pytest.raises(Invalid, match="regular expression"):
        client.grant("guest", read="(")


def test_guest_can_be_deleted_for_good_but_not_the_last_administrator(start_server):
    server = start_server()
    with Client(server.url) as guest:
        with pytest.raises(Conflict, match="no administrator"):
            guest.delete_user("guest")
        guest.add_user("chief", "secret", administrator=True)
        guest.grant("chief")
    with Login(server, "chief", "secret", "/").client() as chief:
        chief.delete_user("guest")
    server.stop()
    server.start()
    with pytest.raises(AccessDenied):
        Client(server.url)


def test_a_login_that_waits_for_the_broker_is_not_timed_out(start_server):
    server = start_server("--login-seconds", "1", "--wait-seconds", "30")
    login, redis_pid = Login(server, "guest", "guest", "/"), server.redis().info()["process_id"]
    # A login first asks Redis for new users, so this holds it up as a long queue of password checks would.
    os.kill(redis_pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        attempts = [pool.submit(login.client), pool.submit(login.amqp)]
        time.sleep(1.6)
        os.kill(redis_pid, signal.SIGCONT)
        native, amqp = (attempt.result() for attempt in attempts)
    with native, amqp:
        assert (native.call("PING"), amqp.channel().is_open) == ("PONG", True)


def test_a_storm_of_a_thousand_logins_all_get_in_while_delivery_goes_on(server, owner, add_user):
    login = add_user()
    url = f"redmq://{login.user}:{login.password}@127.0.0.1:{server.port}/{login.vhost}"

    async def visit():
        async with AsyncClient(url) as client:
            return await client.call("PING")

    async def storm():
        deliveries = 0
        async with AsyncClient(f"{server.url}/{login.vhost}") as client, client.channel("jobs") as channel:
            visits = asyncio.gather(*(visit() for _ in range(1000)))
            while not visits.done():
                await channel.send("x", "jobs")
                await (await channel.receive(30)).ack()
                deliveries += 1
        return await visits, deliveries

    answers, deliveries = asyncio.run(storm())
    assert answers == ["PONG"] * 1000
    assert deliveries > 0
