"""A multiplexed client's reader of a stream."""

from redmq_client.protocol import wire
from redmq_server.broker import Start, StreamReader
from redmq_server.protocols.native.multiplexed_reader import MultiplexedReader, State, Surroundings
from redmq_server.protocols.native.resp import frame


class MultiplexedStreamReader(MultiplexedReader[StreamReader]):
    def __init__(
        self, number: int, around: Surroundings, stream: str, start: Start, generation: int, cursor: str | None
    ) -> None:
        self._stream = stream
        self._start = start
        self._generation = generation
        self._cursor = cursor
        super().__init__(number, around)

    def deliver(self, first_tag: int, elements: list[bytes]) -> None:
        # It has no place while it stands by, and "first" moves until it has had a message.
        if self.reader and not self._delivered and self._state is State.RUNNING:
            self._output.write(
                frame(wire.Offset(self._number, self.reader.offset_of(1), self.reader.record.generation))
            )
        super().deliver(first_tag, elements)

    async def _join(self) -> StreamReader:
        reader = await self._around.session.read_stream(
            self._stream, self, self._start, self._cursor, generation=self._generation
        )
        if reader.position is not None:
            self._output.write(frame(wire.Offset(self._number, reader.position, reader.record.generation)))
        return reader

    def _settle(self, reader: StreamReader, nack: wire.Nack) -> None:
        """Any other leaves the cursor before its message."""
        if nack.kind == "reject":
            reader.ack((nack.tag,))
