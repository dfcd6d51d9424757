"""What reaches beyond one virtual host: users, grants, policies, limits, imports and the brokers' reports."""

from redmq_server.broker.admin.admin import Admin
from redmq_server.broker.admin.editor import SERVER

__all__ = ["SERVER", "Admin"]
