"""How long delivery took to come back after a fault."""

import bisect
import math


class Recovery:
    """Finds when delivery was back after each of a rising series of moments.

    It is back once every sender has had a message confirmed that it sent after that moment, and that message and all
    the sender's earlier confirmed ones have reached a reader of each of these channels.
    """

    def __init__(self, history, channels):
        self._history = history
        # For each channel and sender: how many numbers are accounted for, and the latest arrival among them.
        self._progress = {(channel.name, sender): (0, 0.0) for channel in channels for sender in channel.senders}

    def seconds_after(self, moment):
        """Infinity if, as far as the history goes, it is not back."""
        back = moment
        for (channel, sender), (start, latest) in self._progress.items():
            confirmed, arrivals = self._history.confirmed[sender], self._history.arrivals(channel, sender)
            fresh = confirmed.find(1, bisect.bisect_right(self._history.sent_at[sender], moment))
            times = [arrivals[number] for number in range(start, fresh + 1) if confirmed[number]]
            if fresh < 0 or 0.0 in times:
                return math.inf
            latest = max([latest, *times])
            self._progress[channel, sender] = max(start, fresh + 1), latest
            back = max(back, latest)
        return back - moment
