"""An append-only file whose last write did not reach the disk whole."""

import shutil
import subprocess
import tracemalloc

import pytest

from redmq_server.model.errors import StartupError
from redmq_server.service.torn_write import set_aside_torn_write
from tests.service.helpers import redis_process, send, take
from tests.support.server import Server
from tests.support.wait import wait_until


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words)


def transaction(*commands):
    return command(b"MULTI") + b"".join(commands) + command(b"EXEC")


WHOLE = command(b"SELECT", b"0") + transaction(command(b"SET", b"a", b"\0\0\0"), command(b"SET", b"b", b""))
PUSH = command(b"RPUSH", b"list", b"a body\r\n\0\0 of some length")


@pytest.fixture
def mend(tmp_path):
    """Gives what is then in the file, and what was set aside."""

    def mend(content):
        path = tmp_path / "appendonly.aof"
        path.write_bytes(content)
        set_aside_torn_write(path, tmp_path, shutil.which("redis-server"))
        aside = b""
        for found in tmp_path.glob("torn-write-*"):
            aside += found.read_bytes()
            found.unlink()
        return path.read_bytes(), aside

    return mend


@pytest.mark.parametrize("write", [PUSH, transaction(PUSH, PUSH)], ids=["command", "transaction"])
def test_a_write_that_is_cut_at_any_byte_is_set_aside_with_the_zeros_behind_it(mend, write):
    for cut in range(len(write)):
        for zeros in (0, len(write) - cut, 4096):
            tail = write[:cut] + bytes(zeros)
            assert mend(WHOLE + tail) == (WHOLE, tail)


def test_a_cut_body_that_holds_commands_is_not_taken_for_later_writes(mend):
    tail = command(b"RPUSH", b"list", WHOLE + b"and more")[:-5] + bytes(100)
    assert mend(WHOLE + tail) == (WHOLE, tail)


@pytest.mark.parametrize(
    "damage",
    [bytes(512), PUSH[:20] + bytes(512), b"garbage", command(b"SET", b"a", bytes(9000))[:100], b"*2\r\n$99999\r\n"],
    ids=["zeros", "half a write and zeros", "garbage", "a long write cut in its zeros", "a wrong length"],
)
@pytest.mark.parametrize("zeros", [0, 512])
def test_damage_before_a_whole_write_is_refused_and_left_as_it_is(mend, tmp_path, damage, zeros):
    content = WHOLE + damage + transaction(PUSH) + bytes(zeros)
    with pytest.raises(StartupError, match=r"damaged at byte \d+.*redis-check-aof"):
        mend(content)
    assert (tmp_path / "appendonly.aof").read_bytes() == content


def test_a_long_write_and_many_zeros_are_set_aside_in_little_memory(tmp_path):
    path = tmp_path / "appendonly.aof"
    with path.open("wb") as file:
        file.write(WHOLE + b"*2\r\n$3\r\nGET\r\n$100000000\r\n" + b"x" * 2**25)
        file.truncate(2**27)
    tracemalloc.start()
    try:
        assert set_aside_torn_write(path, tmp_path, "unused")
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()
    assert path.read_bytes() == WHOLE


def append(server, tail):
    with max(server.data_dir.rglob("*.aof"), key=lambda path: path.stat().st_mtime_ns).open("ab") as file:
        file.write(tail)


def test_the_server_starts_and_says_what_it_set_aside_but_stops_at_damage(start_server):
    server = start_server()
    # Redis alone would refuse the first two. The last ends like a command, so that only Redis notices it.
    tails = [bytes(512), transaction(PUSH)[:40] + bytes(512), command(b"MULTI") + PUSH]
    for number, tail in enumerate(tails):
        send(server.url, "jobs", number)
        server.stop()
        append(server, tail)
        server.start()
        [aside] = server.data_dir.glob("torn-write-*")
        assert aside.read_bytes() == tail and f"{len(tail)} bytes" in server.log and str(aside) in server.log
        aside.unlink()
    assert take(server.url, "jobs", 3) == [0, 1, 2]
    server.stop()
    append(server, bytes(512) + PUSH)
    assert "is damaged at byte" in server.refusal().splitlines()[-1]


def test_a_redis_that_is_restarted_under_a_running_server_is_mended_too(start_server):
    server = start_server()
    send(server.url, "jobs", "kept")
    redis = redis_process(server)
    redis.suspend()
    append(server, PUSH[:30] + bytes(512))
    redis.kill()
    wait_until(lambda: "is running again" in server.log)
    assert take(server.url, "jobs", 1) == ["kept"]


@pytest.mark.parametrize(
    "tail", [bytes(512), WHOLE + PUSH[:30] + bytes(512), WHOLE + command(b"MULTI")], ids=["zeros", "half", "open"]
)
def test_a_single_file_that_starts_with_a_snapshot_as_in_redis_6_is_mended(start_server, tmp_path, tail):
    server = start_server()
    send(server.url, "jobs", WHOLE + bytes(100))
    restored = Server(tmp_path / "restored")
    (restored.data_dir / "redis").mkdir(parents=True)
    snapshot = ["redis-cli", "-s", "data/redis/redis.sock", "--rdb", restored.data_dir / "redis/appendonly.aof"]
    subprocess.run(snapshot, cwd=server.directory, check=True, capture_output=True)
    append(restored, tail)
    with restored:
        assert take(restored.url, "jobs", 1) == [WHOLE + bytes(100)]
    assert [path.read_bytes() for path in restored.data_dir.glob("torn-write-*")] == [tail.removeprefix(WHOLE)]
