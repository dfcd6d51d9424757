"""An archive that is away, full or damaged delays only the messages in it, and the broker says so."""

import pika
import pytest

from redmq_client import Client, Full, Unavailable
from tests.archive.backlog import COUNT, MEMORY, alarms, drain, files, fill, number, redmq, send, wait_until_empty
from tests.support.channels import listed, ready
from tests.support.volume import ServerOnVolume, Volume
from tests.support.wait import wait_until


def drain_until_held_up(server, name, cause):
    """A loop that ends when the channel is empty must not end quietly."""
    taken = []
    with Client(server.url, timeout=3) as client, client.channel(name) as channel:
        with pytest.raises(Unavailable, match=cause):
            for message in channel.messages(idle=0.2):
                taken.append(number(message))
                message.ack()
    return taken


def check_others_are_served(client):
    send(client, "other", range(20))
    assert drain(client, "other", 20) == list(range(20))


def test_a_damaged_segment_is_named_and_holds_its_place_until_it_is_put_back(start_broker, folder):
    server = start_broker()
    with Client(server.url) as client:
        fill(client, "jobs")
        path = folder / (name := files(folder)[5])
        sound = path.read_bytes()
        path.write_bytes(sound[:999] + bytes([sound[999] ^ 1]) + sound[1000:])
        taken = drain_until_held_up(server, "jobs", name)
        assert f"segment {name} is damaged" in alarms(server)["segments"]
        assert "'jobs' in '/'" in alarms(server)["segments"]
        assert ready(client, "jobs") == COUNT - len(taken)
        with Client(server.url, timeout=1) as hasty, pytest.raises(Unavailable, match=name):
            hasty.peek("jobs")
        with pika.BlockingConnection(pika.URLParameters(server.amqp_url)) as connection:
            with pytest.raises(pika.exceptions.AMQPError, match=name):
                connection.channel().basic_get("jobs")
        check_others_are_served(client)
        path.write_bytes(sound)
        assert taken + drain(client, "jobs", COUNT - len(taken)) == list(range(COUNT))
        wait_until(lambda: not alarms(server))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"priority": 1}])
def test_a_start_names_a_missing_segment_which_can_then_be_given_up(start_server, options):
    server = start_server("--redis-max-memory", MEMORY)
    with Client(server.url) as client:
        fill(client, "jobs", **options)
    server.stop()
    folder, command = server.data_dir / "archive", ("abandon-segment", "--data-dir", server.data_dir, "--yes")
    sound, name = files(folder)[4:6]
    (folder / name).unlink()
    server.start()
    wait_until(lambda: f"segment {name} is missing, with messages of 'jobs' in '/'" in server.log)

    assert redmq(*command, sound) == (1, f"Error: Segment {sound} was not given up: it can be read.\n")
    assert "is not the name of a segment" in redmq(*command, "../group.json")[1]
    status, said = redmq(*command, name)
    lost = int(said.split()[-2].replace(",", ""))
    assert (status, said) == (0, f"Gave up {name}: 'jobs' in '/' has lost {lost:,} messages.\n")
    with Client(server.url) as client:
        assert ready(client, "jobs") == COUNT - lost
        taken = drain(client, "jobs", COUNT - lost)
        gap = next(at for at, each in enumerate(taken) if each != at)
        assert taken == [*range(gap), *range(gap + lost, COUNT)]
        assert listed(client, "jobs")["bytes"] == 0
    assert not alarms(server)
    wait_until_empty(server.redis(), folder)


@pytest.mark.slow
def test_while_the_folder_is_away_others_are_served_and_nothing_is_written_in_its_place(start_broker, folder, tmp_path):
    server = start_broker()
    with Client(server.url) as client:
        fill(client, "jobs")
        folder.rename(tmp_path / "unmounted")
        folder.mkdir()
        taken = drain_until_held_up(server, "jobs", "has failed")
        assert "so readers wait" in alarms(server)["archive"]
        assert "segments" not in alarms(server)
        with pytest.raises(Full):
            send(client, "jobs", range(COUNT, 2 * COUNT))
        check_others_are_served(client)
        assert not list(folder.iterdir())
        waiting = ready(client, "jobs")
        (tmp_path / "unmounted").rename(folder)
        assert taken + drain(client, "jobs", waiting) == list(range(len(taken) + waiting))
        wait_until(lambda: not alarms(server))


@pytest.mark.slow
def test_no_message_that_has_expired_is_delivered_while_expiry_waits_for_the_archive(start_broker, folder, tmp_path):
    with Client((server := start_broker()).url) as client:
        client.channel("jobs", dead_letter=False).close()
        fill(client, "jobs", ttl=6)
        folder.rename(tmp_path / "away")
        send(client, "jobs", [1], priority=5, ttl=6)
        send(client, "jobs", [2], priority=5, ttl=3600)
        send(client, "clock", [0], ttl=6)
        wait_until(lambda: ready(client, "clock") == 0)
        assert drain_until_held_up(server, "jobs", "has failed") == [2]
        (tmp_path / "away").rename(folder)
        wait_until(lambda: ready(client, "jobs") == 0)


@pytest.mark.slow
def test_a_backlog_grows_until_the_disk_is_full_and_can_then_be_drained(tmp_path):
    with Volume(tmp_path, 128 * 2**20) as volume, ServerOnVolume(volume, "--redis-max-memory", "8mb") as server:
        with Client(server.url) as client:
            with pytest.raises(Full, match="disk"):
                send(client, "jobs", range(10 * COUNT))
            count = ready(client, "jobs")
            assert count > 2 * COUNT
            assert drain(client, "jobs", count) == list(range(count))
            wait_until(lambda: not alarms(server))
            check_others_are_served(client)
        assert "ran out of disk" not in server.log
