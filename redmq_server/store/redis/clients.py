"""The redis-py clients that plugins get. redis-py is imported only when a plugin asks for one."""

import threading
from typing import Any

from redmq_server.store.redis.url import RedisUrl

# Handlers bound their own concurrency. Several together would pass redis-py's default of 100.
MAX_CONNECTIONS = 4096


class PluginClients:
    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self._lock = threading.Lock()
        self._blocking: Any = None
        self._asynchronous: Any = None
        # Everything to close, which includes the clients of sentinels.
        self._opened: list[Any] = []

    def blocking(self) -> Any:
        with self._lock:
            if self._blocking is None:
                import redis
                from redis.retry import Retry

                self._blocking = self._build(redis, Retry)
                self._opened.append(self._blocking)
            return self._blocking

    def asynchronous(self) -> Any:
        if self._asynchronous is None:
            import redis.asyncio
            from redis.asyncio.retry import Retry

            self._asynchronous = self._build(redis.asyncio, Retry)
            self._opened.append(self._asynchronous)
        return self._asynchronous

    async def close(self) -> None:
        for client in self._opened:
            if hasattr(client, "aclose"):
                await client.aclose()
            else:
                client.close()

    def _build(self, library: Any, retry: Any) -> Any:
        from redis.backoff import NoBackoff

        url = self._url
        # By default redis-py sends a command again when its reply is lost, which would double a plugin's write.
        common: dict[str, Any] = {"retry": retry(NoBackoff(), 0), "max_connections": MAX_CONNECTIONS}
        if tls := url.tls:
            common |= {
                "ssl": True,
                "ssl_ca_certs": tls.ca_certs,
                "ssl_certfile": tls.certfile,
                "ssl_keyfile": tls.keyfile,
                "ssl_cert_reqs": "required" if tls.verify else "none",
                "ssl_check_hostname": tls.check_hostname,
            }
        options = {**common, "username": url.login.username, "password": url.login.password}
        if url.kind == "cluster":
            nodes = [library.cluster.ClusterNode(*address) for address in url.addresses]
            return library.RedisCluster(startup_nodes=nodes, **options)
        if url.kind == "sentinel":
            # redis-py fails on a login that a sentinel does not want, so each is tried with it and without.
            login = url.sentinel_login
            group = library.Sentinel([], **options)
            logins = [{"username": login.username, "password": login.password}, *([{}] if login.optional else [])]
            group.sentinels = [
                library.Redis(**at._asdict(), **common, **each) for each in logins for at in url.addresses
            ]
            self._opened += group.sentinels
            return group.master_for(url.group, db=url.database)
        [(host, port)] = url.addresses
        place = {"host": host, "port": port} if port else {"unix_socket_path": host}
        return library.Redis(**place, db=url.database, **options)
