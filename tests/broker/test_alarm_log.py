"""An alarm that comes and goes is exact at every moment, and takes few lines of the log."""

import asyncio
import logging

import pytest

from redmq_server.alarms import ENDINGS, Alarms
from redmq_server.clock import AdjustableClock


@pytest.mark.parametrize("alarm", ["memory", "disk"])
def test_an_alarm_that_keeps_coming_back_is_summed_up_until_it_stops(caplog, alarm):
    async def main():
        alarms = Alarms(clock := AdjustableClock())
        for times in 100, 50, 0, 1:
            for _ in range(times):
                alarms.set(alarm, "Short")
                assert alarm in alarms.active
                alarms.set(alarm, None)
                assert not alarms.active
            clock.advance(61)
            await asyncio.sleep(0.01)

    with caplog.at_level(logging.INFO, "redmq_server.alarms"):
        asyncio.run(main())
    assert caplog.messages == [
        *["Short", ENDINGS[alarm]] * 3,
        "Short. This keeps coming and going, so the log will tell of it once a minute",
        f"The {alarm} alarm has begun 100 times in the last minute",
        f"The {alarm} alarm has begun 50 times in the last minute",
        ENDINGS[alarm],
        "Short",
        ENDINGS[alarm],
    ]
