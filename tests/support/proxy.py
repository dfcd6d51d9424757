"""A TCP proxy on loopback that cuts or stalls the connections that pass through it."""

import contextlib
import socket
import threading

from tests.support.redis import HOST, free_port


class Proxy:
    """Forwards `.port` to `target_port` from the moment it is made. Close it, or use it in a `with` block."""

    def __init__(self, target_port):
        self.target_port = target_port
        self.port = free_port()
        self.connections = 0
        self._listener = socket.create_server((HOST, self.port))
        self._sockets = set()
        self._lock = threading.Lock()
        self._flowing = threading.Event()
        self._flowing.set()
        self._trap = None
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    @property
    def in_use(self):
        return bool(self._sockets)

    @property
    def sockets(self):
        """Those of the connections that are open now."""
        with self._lock:
            return set(self._sockets)

    def cut(self):
        """Drop every open connection. New ones are accepted as before."""
        with self._lock:
            sockets = list(self._sockets)
        _hang_up(*sockets)

    def cut_next_reply(self, after=b""):
        """Pass on half of the reply to the next request that contains `after`, then drop that connection.

        The target has then acted, and its client cannot know it. Returns an event that is set at the cut.
        """
        done = threading.Event()
        self._trap = (after, done)
        return done

    def disarm(self):
        """Call off a `cut_next_reply` that has not met its request."""
        self._trap = None

    def stall(self):
        """Keep connections open but forward nothing, as a dead network does."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        self.cut()
        self.resume()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection((HOST, self.target_port)) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                self._sockets |= {client, server}
            sprung = []
            replies = threading.Thread(target=self._pass_replies, args=(server, client, sprung), daemon=True)
            replies.start()
            self._pass_requests(client, server, sprung)
            replies.join()
            with self._lock:
                self._sockets -= {client, server}

    def _pass_requests(self, client, server, sprung):
        with contextlib.suppress(OSError):
            while data := self._receive(client):
                with self._lock:
                    if (trap := self._trap) and trap[0] in data:
                        sprung.append(trap[1])
                        self._trap = None
                server.sendall(data)
        _hang_up(client, server)

    def _pass_replies(self, server, client, sprung):
        with contextlib.suppress(OSError):
            while data := self._receive(server):
                if sprung:
                    client.sendall(data[: len(data) // 2])
                    break
                client.sendall(data)
        _hang_up(client, server)
        for done in sprung:
            done.set()

    def _receive(self, source):
        data = source.recv(2**16)
        self._flowing.wait()
        return data


def _hang_up(*sockets):
    # Unlike close, shutdown wakes a thread that is blocked on the socket.
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
