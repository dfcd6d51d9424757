"""Noticing a reader whose machine has vanished, without asking anything of the reader's program.

A worker may be too busy to answer for an hour, but its kernel answers for it. Keep-alive covers a quiet
connection. It does not run while data is unacknowledged, and TCP_USER_TIMEOUT would also end a connection whose
reader is merely not reading, so that case is read from TCP_INFO.
"""

import contextlib
import socket
import struct
from collections.abc import Callable

from redmq_server.clock import Clock, Timer

_KEEP_ALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}
_LOOK_SECONDS = 2.0
_SILENT_LOOKS = 5
# From Linux's struct tcp_info: retransmits, unacknowledged segments, and milliseconds since the last ack.
_TCP_INFO = struct.Struct("=2xB21xI28xI")


class Liveness:
    def __init__(self, sock: socket.socket, clock: Clock, dead: Callable[[], None]) -> None:
        self._socket = sock
        self._clock = clock
        self._dead = dead
        self._timer: Timer | None = None
        self._silent_looks = 0
        with contextlib.suppress(OSError):
            for name, value in _KEEP_ALIVE.items():
                if hasattr(socket, name):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def wrote(self) -> None:
        if self._timer is None and hasattr(socket, "TCP_INFO"):
            self._timer = self._clock.call_later(_LOOK_SECONDS, self._look)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _look(self) -> None:
        self._timer = None
        try:
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        except OSError:
            return
        retransmits, unacknowledged, since_ack = _TCP_INFO.unpack(info)
        self._silent_looks = self._silent_looks + 1 if retransmits and since_ack > _LOOK_SECONDS * 500 else 0
        if self._silent_looks >= _SILENT_LOOKS:
            self._dead()
        elif unacknowledged:
            self.wrote()
