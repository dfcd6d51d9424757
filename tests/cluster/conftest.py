from tests.support.topologies import any_redis, cluster, connect, shared_cluster

__all__ = ["any_redis", "cluster", "connect", "shared_cluster"]
