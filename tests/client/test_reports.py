"""How often a reader reports to the broker."""

from redmq_client.protocol import wire
from tests.support.channels import fill


def test_the_end_of_a_limited_loop_is_not_reported_a_message_at_a_time(other, name, monkeypatch):
    fill(other, name, 1000)
    commands, pack = [], wire.pack
    monkeypatch.setattr(wire, "pack", lambda *words: commands.append(words[0]) or pack(*words))
    with other.channel(name, prefetch=1000) as channel:
        assert [message.ack() or message.body for message in channel.messages(limit=1000)] == list(range(1000))
    assert 0 < commands.count(b"MUXREPORT") < 250
