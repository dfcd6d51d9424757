"""Counting a pubsub channel's subscribers, by which a broker sees that another's connections have closed."""

import contextlib

from tests.store.links import DrivenLink
from tests.support.redis import RedisServer
from tests.support.wait import wait_until

NAME = b"redmq:inbox:test"


def count(link):
    return link.wait(link.link.count_subscribers(NAME))


def test_a_link_is_counted_until_it_closes(any_redis):
    with DrivenLink(any_redis.url) as link:
        with DrivenLink(any_redis.url) as other:
            other.listen(NAME)
            assert count(link) == 1
        wait_until(lambda: count(link) == 0)


def test_subscribers_on_every_node_of_a_cluster_are_counted(cluster):
    with DrivenLink(cluster.url) as link, contextlib.ExitStack() as stack:
        for server in cluster.servers:
            stack.enter_context(server.client().pubsub()).subscribe(NAME)
        wait_until(lambda: count(link) == len(cluster.servers))


def test_there_is_no_count_while_subscribers_may_be_finding_their_way_back(tmp_path):
    with RedisServer(tmp_path) as redis, DrivenLink(redis.url) as link:
        assert count(link) == 0
        redis.kill()
        assert count(link) is None
        redis.start()
        assert count(link) is None
