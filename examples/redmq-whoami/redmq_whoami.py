"""A native command that tells a client who it is logged in as.

pip install ./examples/redmq-whoami
redmq serve
redis-cli -p 6672 WHOAMI
"""

from redmq_server import router


@router.command
class whoami:
    def run(self, connection):
        return connection.user
