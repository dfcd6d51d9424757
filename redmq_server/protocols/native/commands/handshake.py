"""What Redis clients say as they connect, and logging in."""

from typing import Any

from redmq_client.protocol.errors import Invalid, RedMQError
from redmq_server.protocols.native.client_state import ClientState, NoTransactions
from redmq_server.protocols.native.dispatch import UnknownCommand
from redmq_server.protocols.native.resp import OK, Status

# Redis clients choose what to say by the version, and this is the dialect that they will find here.
_REDIS_VERSION = "7.0.0"
_MAX_PROPERTY_CHARACTERS = 200


class NoProtocol(RedMQError):
    code = "NOPROTO"


class hello:
    """HELLO [2|3] [AUTH user password] [SETNAME name]"""

    needs = "nothing"

    async def run(self, connection: ClientState, version: str | None = None, *words: str) -> dict[str, Any]:
        if version not in (None, "2", "3"):
            raise NoProtocol("the protocol version must be 2 or 3")
        if len(words) > 5:
            # Repeated options would let one command ask for any number of logins.
            connection.refuse_guest()
            raise Invalid(f"the command is {self.__doc__}")
        while words:
            if words[0].upper() == "AUTH" and len(words) >= 3:
                await connection.log_in(words[1], words[2])
                words = words[3:]
            elif words[0].upper() == "SETNAME" and len(words) >= 2:
                connection.properties["name"] = words[1][:_MAX_PROPERTY_CHARACTERS]
                words = words[2:]
            else:
                raise Invalid(f"the command is {self.__doc__}")
        connection.resp = int(version or connection.resp)
        return {
            "server": "redmq",
            "version": _REDIS_VERSION,
            "proto": connection.resp,
            "id": connection.number,
            "mode": "standalone",
            "role": "master",
            "modules": [],
        }


class auth:
    """AUTH user password"""

    needs = "nothing"

    async def run(self, connection: ClientState, user: str, password: str | None = None) -> Status:
        if password is None:
            connection.refuse_guest()
            raise Invalid("AUTH needs a user as well as a password")
        await connection.log_in(user, password)
        return OK


class vhost:
    """VHOST name"""

    needs = "login"

    async def run(self, connection: ClientState, name: str) -> Status:
        await connection.enter(name)
        return OK


class client:
    """CLIENT SETINFO attribute value | SETNAME name | GETNAME | ID"""

    needs = "nothing"
    pure = True

    def run(self, connection: ClientState, subcommand: str, *words: str) -> object:
        match subcommand.upper(), *words:
            case "SETINFO", attribute, value if attribute.lower() in ("lib-name", "lib-ver"):
                key = "product" if attribute.lower() == "lib-name" else "version"
                connection.properties[key] = value[:_MAX_PROPERTY_CHARACTERS]
            case "SETNAME", name:
                connection.properties["name"] = name[:_MAX_PROPERTY_CHARACTERS]
            case ("GETNAME",):
                return connection.properties.get("name")
            case ("ID",):
                return connection.number
            case _:
                raise UnknownCommand(f"unknown subcommand {subcommand[:40]!r}; the command is {self.__doc__}")
        return OK


class ping:
    """PING [text]"""

    needs = "nothing"
    pure = binary = True

    def run(self, connection: ClientState, text: bytes | None = None) -> object:
        if connection.subscriptions and connection.resp == 2:
            return ["pong", text or b""]
        return Status("PONG") if text is None else text


class echo:
    """ECHO text"""

    needs = "nothing"
    pure = binary = True

    def run(self, connection: ClientState, text: bytes) -> bytes:
        return text


class select:
    """SELECT 0"""

    needs = "nothing"
    pure = True

    def run(self, connection: ClientState, database: str) -> Status:
        if database != "0":
            raise Invalid("RedMQ has no numbered databases; VHOST chooses a virtual host")
        return OK


class info:
    """INFO"""

    needs = "nothing"
    pure = True

    def run(self, connection: ClientState, *sections: str) -> str:
        lines = "# Server", "server_name:redmq", f"redis_version:{_REDIS_VERSION}", "redis_mode:standalone", "loading:0"
        return "".join(f"{line}\r\n" for line in lines)


class command:
    """COMMAND [LIST | COUNT | DOCS | INFO]"""

    needs = "login"
    pure = True

    def run(self, connection: ClientState, subcommand: str = "INFO", *names: str) -> object:
        wanted = {name.upper() for name in names}
        commands = [each for each in connection.commands.all.values() if not wanted or each.name in wanted]
        match subcommand.upper():
            case "LIST":
                return sorted(each.name for each in commands)
            case "COUNT":
                return len(commands)
            case "DOCS":
                return {each.name.lower(): {"summary": each.summary, "group": "generic"} for each in commands}
            case "INFO":
                arities = [(each.least + 1) * (1 if each.least == each.most else -1) for each in commands]
                return [[each.name.lower(), n, [], 0, 0, 0] for each, n in zip(commands, arities, strict=True)]
        raise UnknownCommand(f"unknown subcommand {subcommand[:40]!r}; the command is {self.__doc__}")


class multi:
    """MULTI"""

    needs = "nothing"
    pure = True

    def run(self, connection: ClientState) -> Status:
        # Were this refused, the commands that a client has pipelined behind it would run, and it would report failure.
        connection.in_transaction = True
        return OK


class Exec:
    """EXEC"""

    needs = "nothing"
    pure = True

    def run(self, connection: ClientState) -> None:
        connection.in_transaction = False
        raise NoTransactions


class discard:
    """DISCARD"""

    needs = "nothing"
    pure = True

    def run(self, connection: ClientState) -> Status:
        connection.in_transaction = False
        return OK


class Quit:
    """QUIT"""

    needs = "nothing"

    async def run(self, connection: ClientState) -> Status:
        await connection.leave()
        return OK


COMMANDS = (hello, auth, vhost, client, ping, echo, select, info, command, multi, Exec, discard, Quit)
