"""Which URLs and which Redis servers a broker accepts at start-up, and what it says of the rest."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from redmq_server.model.errors import StartupError
from redmq_server.store.redis.settings import Settings
from redmq_server.store.redis.startup import check_kind
from redmq_server.store.redis.url import Address, parse_url
from tests.store.links import DrivenLink, append, list_key, refusal, waits
from tests.support.redis import HOST, SLOTS, Node, RedisServer, Sentinel, free_port, has_waitaof, wait_for_redis

NO_CONFIG = 'rename-command CONFIG ""'


def assert_works(url, name="a", **options):
    with DrivenLink(url, **options) as link:
        assert link.run(append(name, 1)) == [1]
        assert link.link.blocking_client().llen(list_key(name)) == 1
        return link.link.description


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        (["maxmemory-policy allkeys-lru"], "maxmemory-policy noeviction"),
        (["appendfsync everysec"], "appendfsync always"),
        (["appendonly no"], "appendonly yes"),
        (["no-appendfsync-on-rewrite yes"], "no-appendfsync-on-rewrite no"),
        (['rename-command BGREWRITEAOF ""'], "aof-load-truncated no"),
        (["user default on nopass ~* &* +@all -bgrewriteaof"], "+bgrewriteaof"),
        ([NO_CONFIG, "maxmemory-policy allkeys-random"], "maxmemory-policy noeviction"),
        ([NO_CONFIG, "appendonly no"], "appendonly yes"),
        (['rename-command INFO ""', "appendonly no"], "appendonly yes"),
        (['rename-command INFO ""'], "run INFO"),
    ],
)
def test_a_redis_that_may_lose_messages_is_refused_with_both_ways_on(tmp_path, settings, cure):
    with RedisServer(tmp_path, *settings) as redis:
        text = refusal(redis.url)
        assert cure in text and "--allow-volatile-redis" in text
        assert_works(redis.url, allow_volatile=True)


@pytest.mark.parametrize("setting", ["maxmemory-policy volatile-lru", 'rename-command CLIENT ""'])
def test_a_redis_that_shows_no_risk_is_accepted(tmp_path, setting):
    with RedisServer(tmp_path, setting) as redis:
        assert_works(redis.url)


def test_a_redis_that_is_still_loading_is_waited_for(tmp_path):
    with RedisServer(tmp_path, "key-load-delay 100") as redis, ThreadPoolExecutor() as pool:
        redis.command("EVAL", "for i = 1, 4000 do redis.call('SET', i, i) end", 0)
        redis.kill()
        restarted = pool.submit(redis.start)
        wait_for_redis(lambda: redis.info("persistence")["loading"] or restarted.done(), "Redis to start")
        assert_works(redis.url)


def test_a_replica_is_pointed_out_and_must_be_waited_for(tmp_path):
    with RedisServer(tmp_path) as redis:
        assert_works(f"{redis.url}?wait_for_replicas=false")
        with RedisServer(tmp_path, f"replicaof {HOST} {redis.port}") as replica:
            wait_for_redis(redis.online_replicas, "the replica")
            assert "confirms do not wait" in refusal(f"{redis.url}?wait_for_replicas=false")
            assert_works(f"{redis.url}?wait_for_replicas=false", "b", allow_volatile=True)
            assert f"is a replica of {HOST}:{redis.port}" in refusal(replica.url)


@pytest.mark.parametrize("culprit", ["primary", "replica"])
def test_a_replica_excuses_nothing(tmp_path, culprit):
    with RedisServer(tmp_path) as primary, RedisServer(tmp_path, f"replicaof {HOST} {primary.port}") as replica:
        wait_for_redis(primary.online_replicas, "the replica")
        server = primary if culprit == "primary" else replica
        server.command("CONFIG", "SET", "appendonly", "no")
        assert f"{HOST}:{server.port} may lose confirmed messages: it keeps no append-only file" in refusal(primary.url)


def test_a_replica_whose_settings_cannot_be_read_is_refused(tmp_path):
    with RedisServer(tmp_path, 'rename-command WAITAOF ""' if has_waitaof() else "") as primary:
        with RedisServer(tmp_path, f"replicaof {HOST} {primary.port}", f"replica-announce-port {free_port()}"):
            wait_for_redis(primary.online_replicas, "the replica")
            assert "settings cannot be read" in refusal(primary.url)


def test_a_plain_url_for_a_primary_that_sentinels_watch_is_refused(tmp_path):
    with RedisServer(tmp_path) as primary, RedisServer(tmp_path, f"replicaof {HOST} {primary.port}"):
        with Sentinel(tmp_path, f"sentinel monitor main {HOST} {primary.port} 1"):
            wait_for_redis(lambda: primary.online_replicas() and primary.command("PUBSUB", "CHANNELS"), "the group")
            assert "redis+sentinel://" in refusal(primary.url)


def test_durability_that_can_be_neither_seen_nor_enforced_is_refused(tmp_path):
    with RedisServer(tmp_path, NO_CONFIG, 'rename-command WAITAOF ""' if has_waitaof() else "") as redis:
        assert "+config|get" in refusal(redis.url)
        assert_works(redis.url, allow_volatile=True)


@pytest.mark.skipif(not has_waitaof(), reason="WAITAOF needs Redis 7.2")
def test_where_config_is_blocked_waitaof_holds_each_confirm_until_it_is_on_disk(tmp_path):
    with RedisServer(tmp_path, "appendfsync no", "user app on >secret ~* +@all -config") as redis:
        with DrivenLink(redis.url.replace("//", "//app:secret@")) as link:
            write = link.start(append("a", 1))
            assert waits(write)
            redis.command("CONFIG", "SET", "appendfsync", "everysec")
            assert write.result(30) == [1]


@pytest.mark.parametrize(
    ("info", "sound"),
    [
        ({"redis_version": "7.0.15"}, False),
        ({"redis_version": "7.2.0"}, True),
        ({"redis_version": "7.4.2"}, False),
        ({"redis_version": "8.0.0"}, True),
        ({"redis_version": "7.2.4", "valkey_version": "8.1.0"}, False),
    ],
)
def test_waitaof_is_not_trusted_on_releases_that_answer_early(info, sound):
    assert Settings(info, {}, False).waitaof_is_sound == sound


def test_a_failing_append_only_file_is_a_risk():
    [risk] = Settings({"aof_enabled": "1", "aof_last_write_status": "err"}, {}, False).risks
    assert "disk" in risk.cure


@pytest.mark.parametrize(("version", "accepted"), [("6.0.16", False), ("6.2.0", True), ("10.0.1", True)])
def test_redis_must_be_6_2_or_later(version, accepted):
    url = parse_url("redis://localhost")
    with contextlib.nullcontext() if accepted else pytest.raises(StartupError, match=f"{version}.*6.2 or later"):
        check_kind(url, url.addresses[0], Settings({"redis_version": version}, {}, False))


@pytest.mark.parametrize("form", ["redis://:hunter2@{}", "redis+sentinel://:hunter2@{}/name", "redis+cluster://{}"])
def test_an_unreachable_redis_is_named(form):
    address = f"{HOST}:{free_port()}"
    assert refusal(form.format(address)) == f"Cannot use Redis at {address}: connection refused."


def test_the_wrong_kind_of_server_is_pointed_out(tmp_path):
    with RedisServer(tmp_path) as plain, Node(tmp_path) as node, Sentinel(tmp_path) as sentinel:
        assert f"redis+cluster://{HOST}:{node.port}" in refusal(node.url)
        assert f"redis+sentinel://{HOST}:{sentinel.port}" in refusal(sentinel.url)
        assert "no slots" in refusal(f"redis+cluster://{HOST}:{node.port}")
        assert "cluster support disabled" in refusal(f"redis+cluster://{HOST}:{plain.port}")
        assert "not a sentinel that watches 'x'" in refusal(f"redis+sentinel://{HOST}:{sentinel.port}/x")
        assert "database 99" in refusal(f"{plain.url}/99")


def test_users_and_passwords(tmp_path):
    users = (
        "user app on >p@ss/w+rd ~redmq:* resetchannels &redmq:* +@all -@admin +config|get +bgrewriteaof",
        "user weak on >secret ~* +@all -@scripting",
    )
    with RedisServer(tmp_path, "requirepass hunter2", *users) as redis:
        at = f"{HOST}:{redis.port}"
        assert assert_works(f"redis://:hunter2@{at}/2") == f"redis://{at}/2"
        assert assert_works(f"redis://app:p%40ss%2Fw+rd@{at}") == f"redis://{at}"
        assert assert_works(f"redis://{at}?password=hunter2", "b") == f"redis://{at}"
        assert refusal(f"redis://:guess@{at}") == f"Cannot use Redis at {at}: it refused the user or password."
        assert "needs a password" in refusal(redis.url)
        assert "Lua scripts" in refusal(f"redis://weak:secret@{at}")


@pytest.fixture
def certificates(tmp_path):
    """The files of an authority and of a certificate from it, and the settings with which Redis uses them."""
    authority = trustme.CA()
    ca, own = tmp_path / "ca.pem", tmp_path / "own.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(own)
    return ca, own, (f"tls-cert-file {own}", f"tls-key-file {own}", f"tls-ca-cert-file {ca}")


def test_tls_verifies_the_server_and_can_present_a_certificate(tmp_path, certificates):
    (ca, own, tls), port = certificates, free_port()
    with RedisServer(tmp_path, f"tls-port {port}", *tls):
        assert_works(f"rediss://{HOST}:{port}?ssl_ca_certs={ca}&ssl_certfile={own}")
        assert_works(f"rediss://{HOST}:{port}?ssl_cert_reqs=none&ssl_certfile={own}", "b")
        assert "not trusted" in refusal(f"rediss://{HOST}:{port}?ssl_certfile={own}")
        assert "mismatch" in refusal(f"rediss://localhost:{port}?ssl_ca_certs={ca}&ssl_certfile={own}")
        assert "missing.pem" in refusal(f"rediss://{HOST}:{port}?ssl_ca_certs={tmp_path}/missing.pem")


def test_tls_to_sentinels_and_their_primary(tmp_path, certificates):
    (ca, own, tls), port, sentinel_port = certificates, free_port(), free_port()
    watch = f"sentinel monitor main {HOST} {port} 1", "tls-replication yes", "requirepass theirs"
    with RedisServer(tmp_path, f"tls-port {port}", *tls), Sentinel(tmp_path, f"tls-port {sentinel_port}", *tls, *watch):
        url = f"rediss+sentinel://{HOST}:{sentinel_port}/main?ssl_ca_certs={ca}&ssl_certfile={own}"
        assert "needs a password" in refusal(url)
        assert_works(f"{url}&sentinel_password=theirs")


@pytest.mark.slow
def test_tls_to_a_cluster(tmp_path, certificates):
    (ca, own, tls), port = certificates, free_port()
    with Node(tmp_path, f"tls-port {port}", *tls, "tls-cluster yes", f"cluster-announce-ip {HOST}") as node:
        node.command("CLUSTER", "ADDSLOTS", *range(SLOTS))
        assert_works(f"rediss+cluster://{HOST}:{port}?ssl_ca_certs={ca}&ssl_certfile={own}")


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("hunter2@localhost:6379", "must begin with"),
        ("redis://:hunter2/x@localhost", "percent-encode"),
        ("redis://:12?hunter2@localhost", "percent-encode"),
        ("redis://user:hunter2", "host or port"),
        ("redis://:hunter2@localhost/one", "database"),
        ("redis://:hunter2@a,b", "several hosts"),
        ("redis://localhost?pasword=hunter2", "not one of"),
        ("redis://localhost?ssl_ca_certs=hunter2", "rediss"),
        ("redis://localhost?wait_for_replicas=hunter2", "true or false"),
        ("redis+sentinel://:hunter2@localhost", "name the primary"),
        ("redis+cluster://:hunter2@localhost/1", "database 0"),
        ("unix://hunter2.sock", "whole path"),
    ],
)
def test_a_malformed_url_is_explained_and_never_quoted(text, hint):
    with pytest.raises(StartupError, match=hint) as caught:
        parse_url(text)
    assert "hunter2" not in str(caught.value)


def test_a_url_with_everything():
    url = parse_url("rediss+sentinel://ann:hun#ter2@a,[::1]:7/main/4?sentinel_password=hunter3")
    assert url.addresses == (Address("a", 26379), Address("::1", 7))
    assert (url.login.username, url.login.password, url.sentinel_login.password) == ("ann", "hun#ter2", "hunter3")
    assert str(url) == "rediss+sentinel://a:26379,[::1]:7/main/4"
    assert "ter2" not in repr(url) and "hunter3" not in repr(url)
