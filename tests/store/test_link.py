"""The link to one Redis, and to fakeredis."""

import threading
from concurrent.futures import wait

import pytest
from redis import Redis

from redmq_client.protocol.errors import Unavailable
from redmq_server.store.redis import ReplyError, Script, ScriptCall
from tests.store.links import ECHO, DrivenLink, Writer, append, appended, list_key
from tests.support.proxy import Proxy
from tests.support.redis import HOST, RedisServer
from tests.support.wait import wait_until

PUBLISH = Script("return redis.call('PUBLISH', ARGV[1], ARGV[2])")


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as redis:
        yield redis


@pytest.fixture
def link(redis):
    with DrivenLink(redis.url) as link:
        yield link


@pytest.fixture(params=["redis", "memory"])
def either(request):
    with DrivenLink(request.getfixturevalue("redis").url if request.param == "redis" else None) as link:
        yield link


@pytest.fixture
def proxy(redis):
    with Proxy(redis.port) as proxy:
        yield proxy


@pytest.fixture
def proxied(proxy):
    with DrivenLink(f"redis://{HOST}:{proxy.port}") as link:
        yield link


def test_replies_come_raw_and_in_order_with_a_lua_error_in_its_place(either):
    mixed = ScriptCall(Script("return {1, 'a', {2}, false}"), [], [])
    failing = ScriptCall(Script("return redis.error_reply('BUSYGROUP is not a refusal')"), [], [])
    first, error, nothing, last = either.run(mixed, failing, ScriptCall(Script("return nil"), [], []), append("a", 1))
    assert (first, nothing, last) == ([1, b"a", [2], None], None, 1)
    assert isinstance(error, ReplyError) and "not a refusal" in str(error)
    assert either.run() == []


def test_megabytes_pass_both_ways(link):
    arguments = [bytes(range(256)) * 2**15, *(b"%d" % number for number in range(20_000))]
    assert link.run(ScriptCall(ECHO, [], arguments)) == [arguments]


def test_a_subscriber_hears_until_it_unsubscribes(either):
    subscriber, heard = either.listen(b"redmq:news")
    either.run(ScriptCall(PUBLISH, [], [b"redmq:news", b"one"]))
    assert heard.get(timeout=30) == b"one"
    either.call(subscriber.unsubscribe, b"redmq:news")
    either.wait(subscriber.subscribe(b"redmq:other"))
    either.run(ScriptCall(PUBLISH, [], [b"redmq:news", b"two"]))
    either.link.blocking_client().publish("redmq:other", "three")
    assert heard.get(timeout=30) == b"three"


def test_plugins_see_the_same_data(either):
    either.run(append("a", 1))
    assert either.link.blocking_client().llen(list_key("a")) == 1

    async def look():
        return await either.link.async_client().llen(list_key("a"))

    assert either.wait(look()) == 1


def test_a_run_is_one_command_for_each_call(redis, link):
    link.run(append("a", 1))
    redis.command("CONFIG", "RESETSTAT")
    link.run(append("a", 2), append("b", 1))
    calls = redis.info("commandstats")
    assert calls["cmdstat_evalsha"]["calls"] == 2
    assert not {"cmdstat_eval", "cmdstat_wait"} & calls.keys()


def test_a_call_whose_reply_was_cut_is_repeated(redis, proxy, proxied):
    cut = proxy.cut_next_reply(after=list_key("a"))
    assert proxied.run(append("a", 1)) == [1]
    assert cut.wait(30)
    assert appended(redis, "a") == [1]


def test_writes_go_on_through_cuts_and_forgotten_scripts(redis, proxy, proxied):
    with Writer(proxied, "a", "b") as writer:
        for _ in range(5):
            proxy.cut()
            writer.advance()
            redis.command("SCRIPT", "FLUSH")
            writer.advance()
    writer.assert_intact(redis)


def test_a_restart_is_waited_out(redis, link):
    _, heard = link.listen(b"redmq:news")
    with Writer(link, "a") as writer:
        redis.kill()
        wait_until(lambda: not link.link.reachable)
        with pytest.raises(Unavailable):
            link.wait(link.link.memory())
        redis.start()
        writer.advance()
    assert link.link.reachable
    writer.assert_intact(redis)
    assert heard.get(timeout=30) is None
    redis.command("PUBLISH", "redmq:news", "again")
    assert heard.get(timeout=30) == b"again"


@pytest.mark.parametrize(
    ("refuse", "relent"),
    [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
        ("REPLICAOF 127.0.0.1 {port}", "REPLICAOF NO ONE"),
    ],
    ids=["OOM", "NOREPLICAS", "READONLY"],
)
def test_a_refused_call_waits_and_holds_up_no_other_lane(redis, link, refuse, relent):
    for lane in "commit", "browse":
        link.run(ScriptCall(ECHO, [], []), lane=lane)
    redis.command(*refuse.format(port=redis.port).split())
    write = link.start(append("a", 1))
    wait_until(lambda: not link.link.reachable)
    assert link.run(ScriptCall(ECHO, [], [b"x"]), lane="browse") == [[b"x"]]
    assert not write.done()
    redis.command(*relent.split())
    assert write.result(30) == [1]


def test_another_clients_endless_script_is_waited_out(redis, link):
    def spin():
        with pytest.raises(Exception, match="killed"):
            redis.command("EVAL", "while true do end", 0)

    redis.command("CONFIG", "SET", "lua-time-limit", 10)
    with Writer(link, "a") as writer:
        (thread := threading.Thread(target=spin)).start()
        wait_until(lambda: not link.link.reachable)
        redis.command("SCRIPT", "KILL")
        thread.join()
        writer.advance()
    writer.assert_intact(redis)


def test_a_connection_that_was_given_up_cannot_deliver_its_call_late(redis, proxy):
    def on_commit_lane():
        with redis.client() as client:
            return [each["id"] for each in client.client_list() if each["cmd"] in ("eval", "evalsha")]

    with Proxy(proxy.port) as name, DrivenLink(f"redis://{HOST}:{name.port}") as link:
        link.run(append("a", 1))
        [old] = on_commit_lane()
        # The network swallows the next call and our side's goodbye, so Redis still has the old connection.
        proxy.stall()
        name.target_port = redis.port
        write = link.start(append("a", 2))
        link.hurry_until(write.done)
        assert old not in on_commit_lane()


def test_a_cancelled_run_leaves_its_reply_to_no_one_else(redis, link):
    link.run(ScriptCall(ECHO, [], []))
    redis.pause()
    cancelled = link.start(ScriptCall(ECHO, [], [b"first"]))
    wait([cancelled], timeout=0.1)
    cancelled.cancel()
    second = link.start(ScriptCall(ECHO, [], [b"second"]))
    redis.resume()
    assert second.result(30) == [[b"second"]]


def test_a_silent_network_is_noticed(proxy, proxied):
    _, heard = proxied.listen(b"redmq:news")
    with Writer(proxied, "a") as writer:
        proxy.stall()
        proxied.hurry_until(lambda: not proxied.link.reachable)
        proxied.hurry_until(lambda: proxy.connections >= 8)
        proxy.resume()
        writer.advance()
    assert heard.get(timeout=30) is None


def test_a_unix_socket_with_a_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "a b.sock"
    with RedisServer(path.parent, f'unixsocket "{path}"') as redis:
        with DrivenLink(f"unix://{str(path).replace(' ', '%20')}?db=3") as link:
            link.run(append("a", 1))
            assert link.link.database == 3
            assert link.link.blocking_client().llen(list_key("a")) == 1
        assert Redis(HOST, redis.port, db=3).llen(list_key("a")) == 1
