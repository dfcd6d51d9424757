import socket

import hiredis

from redmq_client.protocol.wire import pack

NOT_YET = object()


class Raw:
    """A bare RESP connection. Errors are returned as text that starts with a dash, and the end as EOFError."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), 30)
        self._reader = hiredis.Reader(replyError=lambda text: f"-{text}", notEnoughData=NOT_YET)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def write(self, *commands):
        self.socket.sendall(b"".join(each if isinstance(each, bytes) else pack(*each) for each in commands))

    def read(self):
        while (reply := self._reader.gets()) is NOT_YET:
            try:
                data = self.socket.recv(2**16)
            except ConnectionResetError:
                data = b""
            if not data:
                return EOFError
            self._reader.feed(data)
        return reply

    def ask(self, *words):
        self.write(words)
        return self.read()
