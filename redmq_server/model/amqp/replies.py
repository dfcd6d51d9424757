"""AMQP's reply codes, and the error that carries one."""

from enum import IntEnum
from typing import Any


class Reply(IntEnum):
    NO_ROUTE = 312
    CONNECTION_FORCED = 320
    ACCESS_REFUSED = 403
    NOT_FOUND = 404
    RESOURCE_LOCKED = 405
    PRECONDITION_FAILED = 406
    FRAME_ERROR = 501
    SYNTAX_ERROR = 502
    COMMAND_INVALID = 503
    CHANNEL_ERROR = 504
    UNEXPECTED_FRAME = 505
    RESOURCE_ERROR = 506
    NOT_ALLOWED = 530
    NOT_IMPLEMENTED = 540
    INTERNAL_ERROR = 541


class AmqpError(Exception):
    """Something that the peer is told by closing its channel or its connection.

    `method` is the class and method id to blame, where that is not the method being handled.
    """

    def __init__(self, reply: Reply, text: str, method: tuple[int, int] | None = None) -> None:
        super().__init__(f"{reply.name} - {text}")
        self.reply = reply
        self.method = method

    @property
    def ends_connection(self) -> bool:
        return not 400 <= self.reply < 500

    def close_fields(self, method: tuple[int, int]) -> dict[str, Any]:
        """The fields of the close that reports it, when `method` was being handled."""
        class_id, method_id = self.method or method
        return {"reply_code": self.reply, "reply_text": str(self), "class_id": class_id, "method_id": method_id}
