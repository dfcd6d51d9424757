"""Import and export of topology and users, in the format of RabbitMQ's definitions files."""

from redmq_server.definitions.document import MAX_FILE_BYTES
from redmq_server.definitions.exporting import export_definitions
from redmq_server.definitions.importing import Report, import_definitions

__all__ = ["MAX_FILE_BYTES", "Report", "export_definitions", "import_definitions"]
