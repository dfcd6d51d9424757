"""Import and export of topology and users, in the format of RabbitMQ's definitions files."""

from redmq_server.protocols.rabbitmq.document import MAX_FILE_BYTES
from redmq_server.protocols.rabbitmq.export_file import export_definitions
from redmq_server.protocols.rabbitmq.importing import Report, import_definitions
from redmq_server.protocols.rabbitmq.version import RABBITMQ_VERSION

__all__ = ["MAX_FILE_BYTES", "RABBITMQ_VERSION", "Report", "export_definitions", "import_definitions"]
